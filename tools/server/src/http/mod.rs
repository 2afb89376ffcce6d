//! One port for gRPC and HTTP, until a signal comes.

mod connections;
mod grpc;
mod guard;
mod routes;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};

use self::connections::{Connection, Connections};
use self::routes::Routes;
use crate::Datastore;

const MAX_STREAMS: u32 = 128;
const STREAM_WINDOW_BYTES: u32 = 128 << 10;

/// Large requests that wait for their turn must not use up the window of those that have it.
const CONNECTION_WINDOW_BYTES: u32 = 2 * MAX_STREAMS * STREAM_WINDOW_BYTES;

/// The threads for calls that may take long. Commits that wait on these share their syncs.
const MAX_CALL_THREADS: usize = 64;

/// How long requests that are under way get to finish.
const GRACE: Duration = Duration::from_secs(2);

/// What a server allows, and what it knows of its store.
#[derive(Clone, Debug)]
pub struct Config {
    /// Whether `POST /reset` and `POST /shutdown` work.
    pub allows_reset: bool,
    /// The names, beside `localhost` and addresses, by which requests may call the server.
    pub hosts: Vec<String>,
    /// Whether commits return without waiting for the disk.
    pub is_buffered: bool,
    /// Tells whoever runs the server of a fault in its store.
    pub log: fn(&str),
}

/// A server that takes connections, and has yet to answer them.
pub struct Server {
    listener: TcpListener,
    routes: Arc<Routes>,
    runtime: Runtime,
}

impl Server {
    /// Starts the threads that are to answer.
    pub fn new(
        listener: std::net::TcpListener,
        datastore: Datastore,
        config: Config,
    ) -> io::Result<Self> {
        let workers = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8);
        let runtime = Builder::new_multi_thread()
            .worker_threads(workers)
            .max_blocking_threads(MAX_CALL_THREADS)
            .enable_all()
            .build()?;
        let entered = runtime.enter();
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        drop(entered);
        Ok(Self { listener, routes: Arc::new(Routes::new(datastore, config)), runtime })
    }

    /// What tells [`run`](Self::run) to stop, from any thread.
    pub fn stopper(&self) -> impl Fn() + Send + use<> {
        let routes = Arc::downgrade(&self.routes);
        move || _ = routes.upgrade().map(|routes| routes.shutdown.notify_one())
    }

    /// Answers requests until it is told to stop. The caller then closes the store.
    pub fn run(self) {
        let Self { listener, routes, runtime } = self;
        runtime.spawn(sweep(Arc::clone(&routes)));
        runtime.block_on(async {
            let (graceful, mut connections) = (GracefulShutdown::new(), Connections::default());
            let mut builder = auto::Builder::new(TokioExecutor::new());
            builder
                .http2()
                .max_concurrent_streams(MAX_STREAMS)
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
            loop {
                let (stream, connection) = tokio::select! {
                    accepted = accept(&listener, &mut connections) => accepted,
                    () = routes.shutdown.notified() => break,
                };
                let (routes, own) = (Arc::clone(&routes), Arc::clone(&connection));
                let service = service_fn(move |request| {
                    let (routes, own) = (Arc::clone(&routes), Arc::clone(&own));
                    async move { Ok::<_, Infallible>(routes.answer(request, &own).await) }
                });
                let served = graceful
                    .watch(builder.serve_connection(TokioIo::new(stream), service).into_owned());
                tokio::spawn(async move {
                    tokio::select! {
                        // A broken connection concerns only its client.
                        _ = served => {}
                        () = connection.evicted.notified() => {}
                    }
                });
            }
            drop(listener);
            let _ = tokio::time::timeout(GRACE, graceful.shutdown()).await;
        });
        runtime.shutdown_timeout(GRACE);
    }
}

async fn accept(
    listener: &TcpListener,
    connections: &mut Connections,
) -> (TcpStream, Arc<Connection>) {
    loop {
        match listener
            .accept()
            .await
            .and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream))
        {
            Ok(stream) => return (stream, connections.admit().await),
            // Descriptors have run out for now, or the client has already left.
            Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

async fn sweep(routes: Arc<Routes>) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let routes = Arc::clone(&routes);
        // A sweep fails only if the store does, which the check reports.
        let look = move || (routes.datastore.sweep(Instant::now()), routes.check_health());
        let _ = tokio::task::spawn_blocking(look).await;
    }
}
