//! What most tests start from.

use kindred_db::{Db, Entity, Key, Options, Properties, Result, Rules, Value};
use kindred_harness::SimDisk;

pub const STORE: &str = "/store";

pub fn key(text: &str) -> Key {
    text.parse().unwrap()
}

pub fn numbered(n: i64) -> Properties {
    Properties::new().with("n", n)
}

/// An entity of about `bytes`.
pub fn sized(bytes: usize) -> Properties {
    Properties::new().with("filler", Value::blob(vec![7; bytes]))
}

pub fn number(db: &Db, key: &Key) -> Option<i64> {
    db.get(key).unwrap()?.get_i64("n")
}

pub fn keys(scan: Result<impl Iterator<Item = Result<Entity>>>) -> Vec<String> {
    scan.unwrap().map(|entity| entity.unwrap().key.to_string()).collect()
}

/// A store in memory.
pub fn open(adjust: impl FnOnce(Options) -> Options) -> Db {
    adjust(SimDisk::new(1).options()).open(STORE).unwrap()
}

pub fn classic() -> Db {
    open(|options| options.rules(Rules::Classic))
}

pub fn modern() -> Db {
    open(|options| options.rules(Rules::Modern))
}

/// Runs `test` under each rule set.
pub fn under_both_rules(test: impl Fn(Db)) {
    test(classic());
    test(modern());
}

#[track_caller]
pub fn assert_says<T: std::fmt::Debug>(outcome: Result<T>, words: &str) -> kindred_db::Error {
    let error = outcome.unwrap_err();
    assert!(error.to_string().contains(words), "{error}");
    error
}

pub fn increment(db: &Db, counter: &Key) -> Result<()> {
    db.transact(|tx| {
        let count = tx.get(counter)?.and_then(|counter| counter.get_i64("n")).unwrap_or(0);
        tx.put(counter, &numbered(count + 1)).map(drop)
    })
}
