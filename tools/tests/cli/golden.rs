//! Stores that a release has written open, whole, in every later one. See `../golden/README.md`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use kindred_db::testing::Plans;
use kindred_db::{Db, Entity, Error, Index, IndexState, Key, Op, Options};
use kindred_db::{Properties, Query, ReadMode};
use serde_json::Value as Json;

use crate::shell::Shell;

pub const VERSION_1: [&str; 4] = ["v1/closed", "v1/crashed", "v1/indexed", "v1/compressed"];
const VERSION_2: [&str; 3] = ["v2/closed", "v2/crashed", "v2/compressed"];

/// Each folder, with the CRC-32 of each of its files' path and bytes.
const CHECKSUMS: [(&str, u32); 2] = [("v1", 0x71ec_6845), ("v2", 0x4bfb_9f56)];

/// Those that have a list of their entities.
fn stores() -> impl Iterator<Item = &'static str> {
    VERSION_1.into_iter().chain(VERSION_2)
}

fn golden(name: &str) -> PathBuf {
    std::path::absolute(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(name))
        .unwrap()
}

/// A shell with a copy of the store, called `s`.
pub fn copy_of(name: &str) -> Shell {
    let sh = Shell::new();
    fs::create_dir(sh.path("s")).unwrap();
    for (file, bytes) in sh.files(golden(name).to_str().unwrap()) {
        fs::write(sh.path("s").join(file), bytes).unwrap();
    }
    sh
}

/// As text, since parsed numbers would take -0.0 for 0.0.
fn canonical(mut entity: Json) -> String {
    entity.sort_all_objects();
    entity.to_string()
}

/// Each entity that the store was given, and its version.
pub fn expected(name: &str) -> (Vec<String>, Vec<u64>) {
    let lines = fs::read_to_string(golden(&format!("{name}.jsonl"))).unwrap();
    let split = |line| {
        let mut entity: Json = serde_json::from_str(line).unwrap();
        let version = entity.as_object_mut().unwrap().remove("version").unwrap();
        (canonical(entity), version.as_u64().unwrap())
    };
    lines.lines().map(split).unzip()
}

/// Compares every entity, as a scan in each direction finds it and as a get does.
#[track_caller]
fn assert_whole(sh: &Shell, name: &str) {
    let (entities, versions) = expected(name);
    let export = sh.run("export s").ok();
    let exported = export.lines().map(|line| canonical(serde_json::from_str(line).unwrap()));
    assert_eq!(Vec::from_iter(exported), entities, "{name}");
    for mode in [ReadMode::Mapped, ReadMode::Unmapped] {
        let db = Options::new().read_only(true).read_mode(mode).open(sh.path("s")).unwrap();
        let all: Vec<Entity> = db.scan(..).unwrap().map(Result::unwrap).collect();
        assert_eq!(Vec::from_iter(all.iter().map(|entity| entity.version.get())), versions);
        assert!(db.scan(..).unwrap().rev().map(Result::unwrap).eq(all.iter().rev().cloned()));
        for entity in &all {
            assert_eq!(db.get(&entity.key).unwrap().as_ref(), Some(entity), "{name}");
        }
        for gone in ["Customer:c1", "A:255", "Torn:1", "Session:3"] {
            assert_eq!(db.get(&gone.parse().unwrap()).unwrap(), None, "{name}");
        }
    }
    sh.run("verify s").ok();
}

#[test]
fn the_golden_stores_are_the_bytes_that_were_released() {
    for (name, checksum) in CHECKSUMS {
        let mut files = BTreeMap::new();
        for entry in walkdir::WalkDir::new(golden(name)).into_iter().map(Result::unwrap) {
            let path = entry
                .path()
                .strip_prefix(golden(name))
                .unwrap()
                .to_str()
                .unwrap()
                .replace('\\', "/");
            files.extend(
                entry.file_type().is_file().then(|| (path, fs::read(entry.path()).unwrap())),
            );
        }
        let all = Vec::from_iter(
            files.into_iter().flat_map(|(path, bytes)| [path.into_bytes(), bytes].concat()),
        );
        assert_eq!(crc32fast::hash(&all), checksum, "{name} has changed; restore it from git");
    }
}

#[test]
fn every_entity_is_there_before_and_after_recovery_and_compaction() {
    for name in stores() {
        let sh = copy_of(name);
        let before = sh.files("s");
        assert_whole(&sh, name);
        assert!(sh.files("s") == before, "reading changed {name}");

        let db = Db::open(sh.path("s")).unwrap();
        db.wait_for_indexes().and(db.close()).unwrap();
        assert_whole(&sh, name);
        sh.run("compact s").ok();
        assert_whole(&sh, name);
    }
}

#[test]
fn the_crashed_stores_have_commits_that_only_their_logs_hold() {
    for (name, key) in [("v1/crashed", "Customer:\"4711\""), ("v2/crashed", "Session:3")] {
        let sh = copy_of(name);
        assert!(sh.run("verify s").ok().contains("a torn write"));
        let history = sh.run(&format!("history s {key}")).ok();
        assert!(history.contains(".wal") && !history.contains(".seg"), "{history}");
    }
}

#[test]
fn settings_and_ids_carry_over() {
    let settings = [
        r#""classic","collation":"natural","compression":"none""#,
        r#""modern","collation":"natural","compression":"none""#,
        r#""classic","collation":"natural","compression":"none""#,
        r#""modern","collation":"datastore","compression":"zstd""#,
        r#""modern","collation":"natural","compression":"none""#,
        r#""modern","collation":"natural","compression":"none""#,
        r#""modern","collation":"datastore","compression":"zstd""#,
    ];
    for (name, settings) in stores().zip(settings) {
        let sh = copy_of(name);
        let shown = sh.run("configure s").ok();
        assert!(shown.contains(settings) && shown.contains(r#""project":"example""#), "{shown}");

        let db = Db::open(sh.path("s")).unwrap();
        let new = db.put(&Key::incomplete("New").unwrap(), &Properties::new()).unwrap();
        assert!(new.as_id() > Some(5002), "{name} handed out {new} again");
        db.reserve_ids(1..=99_999).unwrap();
        let next = db.put(&Key::incomplete("New").unwrap(), &Properties::new()).unwrap();
        assert!(next.as_id() > Some(200_000), "{name} handed out the reserved {next}");
    }
}

#[test]
fn stored_indexes_are_built_again_and_queries_give_the_same_meanwhile() {
    for name in ["v1/indexed", "v1/compressed"] {
        let sh = copy_of(name);
        let db = Options::new().read_only(true).open(sh.path("s")).unwrap();
        let statuses = db.indexes().unwrap();
        assert!(statuses.iter().all(|own| own.state == IndexState::Building));

        let all = db.scan(..).unwrap().map(Result::unwrap);
        let mut open =
            Vec::from_iter(all.filter(|entity| entity.get_str("status") == Some("open")));
        open.sort_by(|left, right| {
            left.get_f64("total").partial_cmp(&right.get_f64("total")).unwrap()
        });
        let query =
            Query::kind("Order").filter("status", Op::Eq, "open").order_by("total").limit(5);
        assert_eq!(Vec::from_iter(db.query(&query).unwrap().map(Result::unwrap)), open[..5]);
        assert_eq!(db.explain(&query).unwrap().indexes_used, []);

        let db = db.close().and_then(|()| Db::open(sh.path("s"))).unwrap();
        db.wait_for_indexes().unwrap();
        assert_eq!(
            db.indexes().unwrap().iter().filter(|own| own.state == IndexState::Ready).count(),
            statuses.len()
        );
        assert_eq!(Vec::from_iter(db.query(&query).unwrap().map(Result::unwrap)), open[..5]);
        let used = db.explain(&query).unwrap().indexes_used;
        db.close().unwrap();
        sh.run("verify s").ok();
        assert_eq!(used, [Index::new("Order", ["status", "total"])], "{name}");
    }
}

#[test]
fn indexes_of_version_2_are_read_as_they_are_and_still_hold_values_unique() {
    for name in VERSION_2 {
        let sh = copy_of(name);
        let db = Options::new().read_only(true).open(sh.path("s")).unwrap();
        let query =
            Query::kind("Order").filter("status", Op::Eq, "open").order_by_desc("total").limit(5);
        let results = |query: &Query| Vec::from_iter(db.query(query).unwrap().map(Result::unwrap));
        assert_eq!(db.explain(&query).unwrap().indexes_used.len(), 1, "{name}");
        assert_eq!(
            (results(&query).len(), results(&query)),
            (5, results(&query.clone().by_scan()))
        );

        let db = db.close().and_then(|()| Db::open(sh.path("s"))).unwrap();
        let twin = Properties::new().with("email", "c0@example.com");
        let outcome = db.put(&Key::name("Customer", "twin").unwrap(), &twin);
        assert!(matches!(outcome, Err(Error::Duplicate { .. })), "{name}: {outcome:?}");
    }
}

#[test]
fn a_stored_history_gives_each_entity_from_its_own_commit_on() {
    let sh = copy_of("v2/closed");
    let db = Db::open(sh.path("s")).unwrap();
    let all = Vec::from_iter(db.scan(..).unwrap().map(Result::unwrap));
    let mut versions = Vec::from_iter(all.iter().map(|entity| entity.version));
    versions.sort();
    versions.dedup();
    assert!(versions.len() > 5);
    for at in versions {
        let then = db.snapshot_at(at).unwrap();
        for entity in &all {
            let found = then.get(&entity.key).unwrap();
            match entity.version <= at {
                true => assert_eq!(found.as_ref(), Some(entity)),
                false => assert!(found.is_none_or(|earlier| earlier.get("stale").is_some())),
            }
        }
    }
}

#[test]
#[cfg(feature = "replicate")]
fn a_stored_replica_is_restored() {
    let (sh, replica) = (Shell::new(), golden("v2/closed.replica"));
    let mut restore = sh.command("restore");
    restore.arg(replica).arg("s");
    crate::shell::Outcome::of(restore, "").ok();
    assert_whole(&sh, "v2/closed");
}

#[test]
fn what_a_store_has_lost_stays_lost_and_the_rest_is_read() {
    let sh = copy_of("v2/lost");
    let db = Db::open(sh.path("s")).unwrap();
    for _ in 0..2 {
        for id in 1..=300 {
            match (db.get(&Key::id("A", id).unwrap()), id) {
                (Err(Error::Damaged { .. }), 75..=94 | 113..=132) => {}
                (Ok(Some(entity)), ..75 | 95..113 | 133..) => {
                    assert_eq!(entity.get_i64("n"), Some(id))
                }
                (other, _) => panic!("A:{id} gives {other:?}"),
            }
        }
        db.put(&Key::id("B", 1).unwrap(), &Properties::new()).and_then(|_| db.compact()).unwrap();
    }
}

#[test]
fn a_cursor_that_a_program_kept_still_finds_its_place() {
    let sh = copy_of("v1/indexed");
    let cursor = "AQMCKWn7vz-pL_________9DdXN0b21lcgAwYzkAT3JkZXIAGQIAVYjm0w".parse().unwrap();
    let page = Query::kind("Order").order_by_desc("total").start_at(cursor).limit(2);
    let keys = Db::open(sh.path("s")).unwrap().query(page).unwrap().keys();
    let keys = Vec::from_iter(keys.map(|key| key.unwrap().to_string()));
    assert_eq!(keys, ["Customer:c9/Order:1", "Customer:c8/Order:4"]);
}

#[test]
fn stored_parity_gives_back_the_exact_bytes() {
    for name in stores() {
        let sh = copy_of(name);
        let segments = || sh.files("s").into_iter().filter(|(file, _)| file.ends_with(".seg"));
        let before = Vec::from_iter(segments());
        for (file, mut bytes) in segments() {
            bytes[100..4000].fill(0x55);
            fs::write(sh.path("s").join(file), bytes).unwrap();
        }
        sh.run("verify s").fails(3, "will heal it with no loss");
        sh.run("repair s").ok();
        assert!(segments().eq(before), "{name}");
    }
}
