//! Bounds the number of connections. A new one takes the place of one that is doing nothing, so clients
//! that only hold theirs, or send half a request, keep nobody out.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// This leaves the store some of the usual 1,024 descriptors.
const MAX_CONNECTIONS: usize = 512;

/// A connection has this long to send its request, or to take its answer, however many others wait.
const MIN_IDLE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Connections(Vec<Weak<Connection>>);

pub(super) struct Connection {
    activity: Mutex<Activity>,
    /// Tells it to close.
    pub evicted: Notify,
}

/// In the order of eviction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Activity {
    calls: usize,
    has_called: bool,
    idle_since: Instant,
}

/// Keeps a connection from being evicted.
pub(super) struct Call<'a>(&'a Connection);

impl Connections {
    /// Waits until there is a place, or one can be made.
    pub async fn admit(&mut self) -> Arc<Connection> {
        while self.0.len() >= MAX_CONNECTIONS && !self.make_room() {
            tokio::time::sleep(MIN_IDLE / 20).await;
        }
        let activity = Activity { calls: 0, has_called: false, idle_since: Instant::now() }.into();
        let connection = Arc::new(Connection { activity, evicted: Notify::new() });
        self.0.push(Arc::downgrade(&connection));
        connection
    }

    fn make_room(&mut self) -> bool {
        self.0.retain(|connection| connection.strong_count() > 0);
        if self.0.len() < MAX_CONNECTIONS {
            return true;
        }
        let all = self.0.iter().enumerate();
        let all =
            Vec::from_iter(all.filter_map(|(at, it)| Some((*it.upgrade()?.activity.lock(), at))));
        // A flood of silent connections that are still young must not push out the clients that came before it.
        let is_flooded = all.iter().filter(|(it, _)| !it.has_called).count() > MAX_CONNECTIONS / 2;
        let idle = all.into_iter().filter(|(it, _)| {
            it.calls == 0 && it.idle_since.elapsed() >= MIN_IDLE && !(is_flooded && it.has_called)
        });
        let Some((_, position)) = idle.min() else { return false };
        self.0
            .swap_remove(position)
            .upgrade()
            .inspect(|connection| connection.evicted.notify_one());
        true
    }
}

impl Connection {
    /// For a request that has arrived whole.
    pub fn begin_call(&self) -> Call<'_> {
        self.activity.lock().calls += 1;
        Call(self)
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let mut activity = self.0.activity.lock();
        *activity =
            Activity { calls: activity.calls - 1, has_called: true, idle_since: Instant::now() };
    }
}
