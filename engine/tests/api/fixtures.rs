//! What most tests start from.

use kindred_db::{Db, Entity, Key, Options, Properties, Result, Rules, Value};
use kindred_format::manifest::Manifest;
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

/// The store's manifest.
pub fn manifest(disk: &SimDisk) -> Manifest {
    Manifest::decode(&disk.files(STORE)["MANIFEST"]).unwrap()
}

/// The path of the newest file whose name ends with `suffix` and that has `needle`, and where it has that.
pub fn find_in_files(disk: &SimDisk, suffix: &str, needle: &[u8]) -> (String, usize) {
    let files = disk.files(STORE).into_iter().rev().filter(|(name, _)| name.ends_with(suffix));
    let find = |(name, bytes): (String, Vec<u8>)| {
        let offset = bytes.windows(needle.len()).position(|window| window == needle)?;
        Some((format!("{STORE}/{name}"), offset))
    };
    files.filter_map(find).next().expect("some file has it")
}
