//! Transactions wait for each other.

use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use kindred_server::client::{Client, Transport};
use kindred_server::{Config, Datastore, Method, Server};
use kindred_wire::{Code, Encoding, Result};
use serde_json::{Value as Json, json};

use crate::fixtures::*;

fn write(path: &str, n: i64) -> Json {
    json!([{"upsert": entity(path, json!({"n": n}))}])
}

fn reading(served: &Served, path: &str, options: Json) -> Json {
    served.lookup(path, json!({"newTransaction": options})).unwrap()["transaction"].clone()
}

#[test]
fn a_lookup_keeps_later_writers_off_until_its_transaction_ends() {
    let served = Served::new();
    let [first, second] = [(); 2].map(|()| reading(&served, "A:1", json!({})));
    reading(&served, "A:2", json!({"readOnly": {}}));
    assert_fails(served.write(write("A:1", 1)), Code::Aborted, "too much contention");
    served.write(write("A:2", 1)).unwrap();
    served.commit(&first, json!([])).unwrap();
    assert_fails(served.write(write("A:1", 1)), Code::Aborted, "too much contention");
    served.call(Method::Rollback, json!({"transaction": second})).unwrap();
    served.write(write("A:1", 1)).unwrap();
}

#[test]
fn the_older_transaction_wins_and_a_retry_is_as_old_as_its_first_attempt() {
    for is_retry in [false, true] {
        let served = Served::new();
        let earlier = served.begin();
        served.call(Method::Rollback, json!({"transaction": earlier})).unwrap();
        let other = reading(&served, "A:1", json!({}));
        let previous = if is_retry { earlier } else { "".into() };
        let own = reading(&served, "A:1", json!({"readWrite": {"previousTransaction": previous}}));
        let outcomes =
            [(own, 1), (other, 2)].map(|(id, n)| served.commit(&id, write("A:1", n)).is_ok());
        assert_eq!(outcomes, [is_retry, !is_retry]);
        assert_eq!(served.get("A:1"), typed(json!({"n": if is_retry { 1 } else { 2 }})));
    }
}

#[test]
fn a_lookup_sees_later_commits_only_while_all_that_was_read_still_holds() {
    let served = Served::new();
    let older = served.begin();
    let own = reading(&served, "A:1", json!({}));
    let read = |path| properties_found(served.lookup(path, json!({"transaction": own})));
    served.write(write("A:2", 1)).unwrap();
    assert_eq!(read("A:2"), typed(json!({"n": 1})));
    served.commit(&older, json!([write("A:1", 1)[0], write("A:3", 1)[0]])).unwrap();
    assert_eq!(read("A:3"), Json::Null);
    assert_fails(served.commit(&own, write("A:4", 1)), Code::Aborted, "older transaction");
}

struct Worker {
    client: Client,
    /// The id of the attempt before, for a worker that sends it.
    previous: Option<Json>,
}

/// Gives the server's address, and what stops it.
fn listen(datastore: Datastore) -> (SocketAddr, impl FnOnce()) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let config = Config { allows_reset: false, hosts: Vec::new(), is_buffered: false, log: |_| {} };
    let server = Server::new(listener, datastore, config).unwrap();
    let (stop, running) = (server.stopper(), thread::spawn(|| server.run()));
    (address, move || {
        stop();
        running.join().unwrap();
    })
}

impl Worker {
    fn new(address: SocketAddr) -> Self {
        let client = Client::connect(address, Transport::Http(Encoding::Json), "p").unwrap();
        Self { client, previous: None }
    }

    fn call(&mut self, method: Method, request: Json) -> Result<Json> {
        Ok(serde_json::from_slice(&self.client.send(method, request.to_string().as_bytes())?)
            .unwrap())
    }

    /// Adds 1 to each of `counters`, which it reads one by one.
    fn increment(&mut self, counters: &[&str]) -> Result<()> {
        let options =
            json!({"transactionOptions": {"readWrite": {"previousTransaction": self.previous}}});
        let transaction = self.call(Method::BeginTransaction, options)?["transaction"].take();
        self.previous.iter_mut().for_each(|previous| *previous = transaction.clone());
        let mut mutations = Vec::new();
        for path in counters {
            let request = json!({"keys": [key(path)], "readOptions": {"transaction": transaction}});
            let found = properties_found(self.call(Method::Lookup, request));
            let count = found["n"]["integerValue"].as_str().map_or(0, |text| text.parse().unwrap());
            mutations.push(write(path, count + 1)[0].take());
        }
        self.call(Method::Commit, json!({"transaction": transaction, "mutations": mutations}))
            .map(drop)
    }
}

/// Has each of `workers` make `calls`, of three attempts each. Gives how many gave up, and the count of `A:1`.
fn race(
    workers: usize,
    calls: usize,
    sends_previous: bool,
    counters: fn(usize) -> [&'static str; 2],
) -> (usize, usize) {
    let (Served { db, datastore }, given_up) = (Served::new(), &AtomicUsize::new(0));
    let (address, stop) = listen(datastore);
    thread::scope(|scope| {
        for number in 0..workers {
            scope.spawn(move || {
                let mut worker = Worker::new(address);
                for _ in 0..calls {
                    worker.previous = sends_previous.then_some(Json::Null);
                    let mut attempts = (0..3).map(|_| worker.increment(&counters(number)));
                    if !attempts.any(|it| {
                        it.inspect_err(|fault| assert_eq!(fault.code, Code::Aborted)).is_ok()
                    }) {
                        given_up.fetch_add(1, Ordering::Relaxed);
                    }
                }
            });
        }
    });
    stop();
    let count = db.get(&"A:1".parse().unwrap()).unwrap().unwrap().get_i64("n").unwrap();
    (given_up.load(Ordering::Relaxed), count as usize)
}

#[test]
fn workers_on_one_counter_seldom_give_up_even_if_they_outnumber_the_threads() {
    for (workers, calls) in [(16, 50), (100, 4)] {
        let (given_up, count) = race(workers, calls, false, |_| ["A:1", "A:1"]);
        assert_eq!(given_up + count, workers * calls);
        assert!(given_up * 100 < workers * calls, "{given_up} calls of {workers} workers gave up");
    }
}

#[test]
fn workers_that_lock_in_opposite_orders_all_finish_and_lose_nothing() {
    let (given_up, count) =
        race(8, 25, true, |number| if number % 2 == 0 { ["A:1", "A:2"] } else { ["A:2", "A:1"] });
    assert_eq!(given_up + count, 200);
    assert!(given_up < 20, "{given_up}");
}

#[test]
fn large_commits_that_wait_do_not_keep_out_the_one_that_they_wait_for() {
    let (address, stop) = listen(Served::new().datastore);
    let text = json!({"stringValue": "x".repeat(300_000), "excludeFromIndexes": true});
    let large = &json!([{"upsert": {"key": key("A:1"), "properties": {"text": text}}}]);
    let mut holder = Worker::new(address);
    let lookup = json!({"keys": [key("A:1")], "readOptions": {"newTransaction": {}}});
    let transaction = holder.call(Method::Lookup, lookup).unwrap()["transaction"].take();
    thread::scope(|scope| {
        let commit = json!({"mode": "NON_TRANSACTIONAL", "mutations": large});
        for commit in vec![commit; 5] {
            scope.spawn(move || Worker::new(address).call(Method::Commit, commit).unwrap());
        }
        thread::sleep(std::time::Duration::from_millis(500));
        holder
            .call(Method::Commit, json!({"transaction": transaction, "mutations": large}))
            .unwrap();
    });
    stop();
}
