//! The owner's side: announcing itself, and a thread for each guest's connection.
//!
//! Being able to reach the socket shows too little, since that works through a mount that is read-only, and
//! after the files have been protected. So a guest has to write its connection's token into `LIVE`.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use kindred_format::CommitNumber;

use super::connection::{Connection, is_slow};
use super::protocol::{MAX_REQUEST_BYTES, PROTOCOL, Reply, Welcome};
use super::wire::{self, Wire};
use crate::files::live::{LiveFile, Receipt, SEATS, Word};
use crate::files::{FileName, Flag, Folder};
use crate::fs::{Channel, Listener};
use crate::store::{Stats, Store};
use crate::sync::Mutex;
use crate::{ReadMode, Result};

/// A connection that says nothing for this long gives up its seat and its thread.
const MAX_SILENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Host {
    listener: Mutex<Listening>,
    /// Their threads are never those of a test's scheduler.
    seats: crate::sync::locks::Mutex<Seats>,
}

#[derive(Default)]
enum Listening {
    #[default]
    NotYet,
    Failed,
    On(#[expect(dead_code, reason = "dropping it closes the socket")] Listener),
    Never,
}

#[derive(Default)]
struct Seats {
    taken: BTreeMap<usize, Occupant>,
    is_closed: bool,
}

struct Occupant {
    channel: Arc<dyn Channel>,
    thread: JoinHandle<()>,
    may_be_evicted: Arc<AtomicBool>,
}

/// The owner's end of a guest's connection.
pub(super) struct Visit {
    connection: Connection,
    /// That of the last request.
    pub receipt: Receipt,
    /// Whether its guest could go on through another connection.
    pub may_be_evicted: Arc<AtomicBool>,
}

impl Visit {
    /// The next request. Unless the guest `may_pause`, its silence ends the visit.
    pub fn receive(&mut self, live: &LiveFile, may_pause: bool) -> io::Result<&[u8]> {
        let start = Instant::now();
        loop {
            let has_proof =
                || live.get(Word::Proof(self.receipt.seat)).ok() == Some(self.receipt.token);
            let arrived =
                self.connection.await_message().and_then(|_| match self.receipt.request {
                    0 if !has_proof() => Err(io::ErrorKind::PermissionDenied.into()),
                    _ => self.connection.receive(MAX_REQUEST_BYTES).map(drop),
                });
            match arrived {
                // What has been sent is still read, so the guest is left in no doubt.
                Err(error) if is_slow(&error) && !may_pause && start.elapsed() > MAX_SILENCE => {
                    self.connection.channel.refuse_more();
                }
                Err(error) if is_slow(&error) => {}
                arrived => break arrived?,
            }
        }
        self.receipt.request += 1;
        self.connection.receive(MAX_REQUEST_BYTES)
    }

    pub fn reply(&mut self, reply: &Reply) -> io::Result<()> {
        self.connection.send(reply, || false)
    }
}

impl Store {
    /// Tells guests that the store has an owner, and is as it was after the durable commit `last`. No commit is
    /// made until this has succeeded.
    pub(in crate::store) fn announce(&self, last: CommitNumber, epoch: u64) -> Result<()> {
        if self.journal.live().is_some() {
            return Ok(());
        }
        let folder = &self.folder;
        let live = LiveFile::create(folder, self.options.read_mode)?;
        live.void_after(last)?;
        if live.get(Word::Acknowledged)? > last.get() {
            live.set(Word::Rollbacks, live.get(Word::Rollbacks)?.wrapping_add(1))?;
        }
        live.set(Word::Acknowledged, last.get())?;
        live.set(Word::ProcessId, std::process::id().into())?;
        live.set(Word::Epoch, epoch)?;
        self.locks.lock().push(folder.raise(Flag::Owner)?);
        self.journal.announce_through(live);
        Ok(())
    }

    /// Fails if `LIVE` has been removed, so that no new guest would hear of a commit.
    pub(in crate::store) fn check_live_present(&self) -> Result<()> {
        self.journal.live().map_or(Ok(()), LiveFile::check_present)
    }

    /// Takes guests' requests from now on, if it does not yet. The store works without them.
    pub(in crate::store) fn listen(&self) {
        let mut listener = self.sharing.host.listener.lock();
        let is_due = matches!(*listener, Listening::NotYet | Listening::Failed);
        if !is_due || self.options.exclusive || self.journal.live().is_none() {
            return;
        }
        let store = self.this.clone();
        let accept = move |channel| _ = store.upgrade().map(|store| store.admit(channel));
        let folder = &self.folder;
        match folder.listen(FileName::Socket, FileName::Live, Box::new(accept)) {
            Ok(socket) => *listener = Listening::On(socket),
            Err(error) => {
                if let Listening::NotYet = std::mem::replace(&mut *listener, Listening::Failed) {
                    tracing::warn!(%error, "other processes cannot write to the store for now");
                }
            }
        }
    }

    /// A guest that is hung up on tries again.
    fn admit(self: Arc<Self>, channel: Arc<dyn Channel>) {
        let mut seats = self.sharing.host.seats.lock();
        let mut connection = Connection::new(Arc::clone(&channel));
        let receipt = match self.assign_seat(&seats) {
            Ok(Some(receipt)) => receipt,
            Ok(None) => return,
            Err(fault) => return drop(connection.send(&Err::<Welcome, _>(fault), || false)),
        };
        let (store, Receipt { seat, token, .. }) = (Arc::clone(&self), receipt);
        let welcome = Welcome { protocol: PROTOCOL, seat, token, epoch: self.view.load().epoch };
        let may_be_evicted = Arc::new(AtomicBool::new(true));
        let mut visit = Visit { connection, receipt, may_be_evicted: Arc::clone(&may_be_evicted) };
        let serve = move || {
            let _seat = Seated(&store, seat);
            let greeted = visit.connection.send(&Ok(welcome), || false);
            let _ = greeted.and_then(|()| store.serve(&mut visit));
        };
        if let Ok(thread) = thread::Builder::new().name("kindred-guest".into()).spawn(serve) {
            seats.taken.insert(seat, Occupant { channel, thread, may_be_evicted });
        }
    }

    /// The seat that has gone unused for longest is the least likely to be asked about. If all are taken, one
    /// connection is ended after its present request, which makes room for the guest's next attempt.
    fn assign_seat(&self, seats: &Seats) -> Result<Option<Receipt>> {
        let Some(live) = self.journal.live().filter(|_| !seats.is_closed) else { return Ok(None) };
        let token = self.folder.random()?;
        let mut all = Vec::from_iter(live.commits_of_seats()?.into_iter().zip(0..SEATS));
        all.sort_by_key(|&(commit, seat)| (commit, seat ^ (token as usize % SEATS)));
        let Some(&(_, seat)) = all.iter().find(|(_, seat)| !seats.taken.contains_key(seat)) else {
            let mut occupants = all.iter().filter_map(|(_, seat)| seats.taken.get(seat));
            let evicted = occupants.find(|it| it.may_be_evicted.swap(false, Ordering::Relaxed));
            evicted.inspect(|occupant| occupant.channel.refuse_more());
            return Err(self.owner_unavailable("is busy"));
        };
        live.assign(seat, token, self.journal.acknowledged())?;
        Ok(Some(Receipt { seat, token, request: 0 }))
    }

    pub(in crate::store) fn guest_connections(&self) -> usize {
        self.sharing.host.seats.lock().taken.len()
    }

    /// Takes no more requests. Those that have been sent are answered before the store is closed.
    pub(in crate::store) fn stop_listening(&self) -> impl FnOnce() + use<> {
        let host = &self.sharing.host;
        let listener = std::mem::replace(&mut *host.listener.lock(), Listening::Never);
        if let Listening::On(_) | Listening::Failed = listener {
            self.folder.discard(FileName::Socket);
        }
        let closed = Seats { taken: BTreeMap::new(), is_closed: true };
        let Seats { taken, .. } = std::mem::replace(&mut *host.seats.lock(), closed);
        taken.values().for_each(|occupant| occupant.channel.refuse_more());
        // A panic has been reported, and its guest has looked up what became of the request.
        move || taken.into_values().for_each(|occupant| _ = occupant.thread.join())
    }

    /// Leaves the owner's figures where guests find them, even those that may not write.
    pub(in crate::store) fn report(&self) {
        if let Some((live, stats)) = self.journal.live().zip(self.stats().ok()) {
            let mut bytes = Vec::new();
            (self.view.load().epoch, stats).put(&mut bytes);
            // They are only a little older if this fails. Once the locks have gone, the file is another owner's.
            let locks = self.locks.lock();
            let _ = (!locks.is_empty()).then(|| live.set_report(&bytes));
        }
    }
}

/// The figures of the owner of the store in `folder` as of its last tick, if there is one.
pub fn owner_stats(folder: &Folder) -> Result<Option<Stats>> {
    const READINGS: usize = 3;
    let live = LiveFile::has_owner(folder)?.then(|| LiveFile::open(folder, ReadMode::Unmapped));
    let Some(live) = live.transpose()?.flatten() else { return Ok(None) };
    for _ in 0..READINGS {
        if let Some((epoch, stats)) = live.report()?.as_deref().and_then(wire::decode::<(u64, _)>) {
            return Ok((epoch == live.get(Word::Epoch)?).then_some(stats));
        }
    }
    Ok(None)
}

/// Frees a seat when its thread ends.
struct Seated<'a>(&'a Store, usize);

impl Drop for Seated<'_> {
    fn drop(&mut self) {
        self.0.sharing.host.seats.lock().taken.remove(&self.1);
    }
}

/// Whether the owner takes a connection and then does not greet it in `time`, as when its process is stopped. Whoever
/// may not write cannot tell.
#[cfg(feature = "internals")]
pub fn is_owner_silent(folder: &Folder, time: Duration) -> bool {
    let (start, mut channel) = (Instant::now(), folder.connect(FileName::Socket));
    while start.elapsed() <= time {
        match &channel {
            Ok(channel) if channel.read(&mut [0]).is_err_and(|error| is_slow(&error)) => {}
            Err(busy) if is_slow(busy) => {
                thread::sleep(Duration::from_millis(1));
                channel = folder.connect(FileName::Socket);
            }
            _ => return false,
        }
    }
    true
}
