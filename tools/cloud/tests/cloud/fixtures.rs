//! The places that a store can be in.

use std::net::TcpListener;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::{self, JoinHandle};

use kindred_cloud::{Error, Options, Result, Store};
use kindred_db::{Collation, Db, Entity, Key, Properties};
use kindred_harness::SimDisk;
use kindred_server::{Config, Datastore, Server};

pub fn key(text: &str) -> Key {
    text.parse().unwrap()
}

pub fn with_n(n: i64) -> Properties {
    Properties::new().with("n", n)
}

pub fn local(collation: Collation) -> Db {
    static SEEDS: AtomicU32 = AtomicU32::new(1);
    let options = SimDisk::new(SEEDS.fetch_add(1, Ordering::Relaxed).into())
        .options()
        .rules(kindred_db::Rules::Modern);
    options
        .collation(collation)
        .durability(kindred_db::Durability::Buffered)
        .open("/store")
        .unwrap()
}

type Stop = Box<dyn Fn() + Send + Sync>;

/// An empty database behind the API.
pub struct Service {
    pub name: &'static str,
    pub host: String,
    pub url: String,
    running: Option<(Stop, JoinHandle<()>)>,
}

impl Service {
    pub fn served() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let config =
            Config { allows_reset: false, hosts: Vec::new(), is_buffered: true, log: |_| {} };
        let server =
            Server::new(listener, Datastore::new(local(Collation::Datastore)).unwrap(), config)
                .unwrap();
        let stop = std::sync::Mutex::new(server.stopper());
        let stop: Stop = Box::new(move || stop.lock().unwrap()());
        let running = Some((stop, thread::spawn(|| server.run())));
        Self { name: "kindred serve", host, url: "datastore://example".into(), running }
    }

    pub fn all() -> Vec<Self> {
        static PROJECTS: AtomicU32 = AtomicU32::new(0);
        let emulated = std::env::var("KINDRED_TEST_EMULATOR").ok().map(|host| {
            let url = format!(
                "datastore://test-{}-{}",
                std::process::id(),
                PROJECTS.fetch_add(1, Ordering::Relaxed)
            );
            Self { name: "Google's emulator", host, url, running: None }
        });
        [Self::served()].into_iter().chain(emulated).collect()
    }

    /// `suffix` follows the project in the URL.
    pub fn open(&self, suffix: &str) -> Store {
        println!("on {}", self.name);
        Options::new().emulator(&self.host).open(format!("{}{suffix}", self.url)).unwrap()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            stop();
            thread.join().unwrap();
        }
    }
}

/// Runs `test` on an empty store in each place.
pub fn everywhere(test: impl Fn(&Store) -> Result<()>) {
    println!("on a local store");
    test(&local(Collation::Natural).into()).unwrap();
    Service::all().iter().for_each(|service| test(&service.open("")).unwrap());
}

/// Versions differ from place to place.
pub fn contents(
    entities: impl IntoIterator<Item = Result<Entity>>,
) -> Result<Vec<(Key, Properties)>> {
    entities.into_iter().map(|found| found.map(|entity| (entity.key, entity.properties))).collect()
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, words: &str) {
    let error = outcome.map(drop).unwrap_err();
    assert!(
        matches!(error, Error::Unsupported { .. }) && error.to_string().contains(words),
        "{error}"
    );
}
