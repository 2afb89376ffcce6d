//! The whole engine, on a simulated disk.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::repeat;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arbitrary::Unstructured;
use kindred_db::testing::{TestOptions, Upkeep};
use kindred_db::{
    CommitNumber, Compression, Db, Entity, Error, Index, Key, Properties, Query, ReadMode, Result,
    Scope, SettingsChange, Value,
};
use kindred_format::segment::{Geometry, PAGE_BYTES};
use kindred_harness::{Script, SimDisk, Trouble, World, contents, follow};
use kindred_offline::{Error as OfflineError, Offline, Outcome, RepairOptions};

use crate::{allocation, with_checksum_mode};

const STORE: &str = "/store";

type State = BTreeMap<Key, Properties>;

/// Operations against the model, with crashes among them, and perhaps a fault at one I/O step.
pub fn operations(data: &[u8]) {
    let Some((&[seed, trouble, step], script)) = data.split_first_chunk() else { return };
    let (seed, script) = (u64::from(seed), Script::from_bytes(&script[..script.len().min(1000)]));
    match Trouble::ALL.get(usize::from(trouble % 8)) {
        Some(&kind) => {
            _ = script.run_into(kind, u64::from(trouble >> 6) << 8 | u64::from(step), seed)
        }
        None => World::simulated(&SimDisk::new(seed), &script).run(&script.ops),
    }
}

/// A killed store with two runs and a log. The compressed one has a history too.
struct Victim {
    disk: SimDisk,
    /// After the last flush, and after each commit in the log.
    states: BTreeMap<CommitNumber, State>,
    /// If it keeps a history: a state that only that has.
    past: Option<(CommitNumber, State)>,
    /// The largest buffer in honest use holds the rest of a segment, or the largest legal frame.
    most_bytes: usize,
}

fn keys() -> impl Iterator<Item = Key> {
    (1..=4).flat_map(|root| {
        (1..=4).map(move |child| {
            Key::id("A", root).and_then(|root| root.child_id("B", child)).unwrap()
        })
    })
}

/// The victim that the first byte of `data` chooses.
fn victim(data: &[u8]) -> &'static Victim {
    static VICTIMS: LazyLock<[Victim; 2]> = LazyLock::new(|| {
        [new_victim(Compression::None, 1 << 20), new_victim(Compression::Zstd, 24 << 20)]
    });
    &VICTIMS[usize::from(data.first().is_some_and(|mode| mode & 0x40 != 0))]
}

fn new_victim(compression: Compression, most_bytes: usize) -> Victim {
    let disk = SimDisk::new(1);
    let db = disk.options().compression(compression).open(STORE).unwrap();
    let entity = |n: i64| {
        Properties::new().with("n", n).with(
            "list",
            Value::array([Properties::new().with("text", "x".repeat(n as usize * 30))]),
        )
    };
    let keeps_history = compression == Compression::Zstd;
    let period = Duration::from_hours(if keeps_history { 1000 } else { 0 });
    db.configure(&SettingsChange::new().history(period)).unwrap();
    let now = || (db.stats().unwrap().last_commit, contents(db.scan(..)).unwrap());
    db.create_index(Index::new("B", ["n"])).unwrap();
    db.put_many(keys().zip((0..).map(entity))).unwrap();
    let past = keeps_history.then(now);
    db.flush().unwrap();
    db.delete_many(keys().step_by(3)).unwrap();
    db.put(&Key::incomplete("C").unwrap(), &entity(1)).unwrap();
    db.flush().unwrap();
    let mut states = BTreeMap::from([now()]);
    for key in keys().step_by(5) {
        db.transact(|tx| tx.delete_tree(&key.root()).and_then(|_| tx.put(&key, &entity(2))))
            .unwrap();
        states.extend([now()]);
    }
    db.idle_step().unwrap();
    disk.kill(db);
    Victim { disk, states, past, most_bytes }
}

/// Changes the victim's files as `input` says, and says whether the log was among them, and `HEAD`.
fn damage(disk: &SimDisk, input: &mut Unstructured<'_>) -> arbitrary::Result<(bool, bool)> {
    let (mut files, mut has_touched_log, mut has_touched_head) = (disk.files(STORE), false, false);
    files.retain(|name, _| holds_data(name));
    let names: Vec<String> = files.keys().cloned().collect();
    while !input.is_empty() {
        let (name, other) = (input.choose(&names)?, input.choose(&names)?);
        let (mut bytes, offset) = (files[name].clone(), usize::from(input.arbitrary::<u16>()?));
        let start = offset % (bytes.len() + 1);
        let len = usize::from(input.arbitrary::<u8>()?);
        let (removes, rest) = (len == 255 && offset == 0, &mut bytes[start..]);
        match input.int_in_range(0..=7)? {
            0 => rest.iter_mut().take(32 * len).for_each(|byte| *byte = 0),
            1 => rest
                .iter_mut()
                .zip(files[other].iter().skip(start))
                .take(64 * len)
                .for_each(|(byte, new)| *byte = *new),
            2 => bytes.truncate(start),
            _ => rest
                .iter_mut()
                .zip(input.bytes((len % 9).min(input.len()))?)
                .for_each(|(byte, new)| *byte = *new),
        }
        has_touched_log |= name.ends_with(".wal");
        has_touched_head |= name == "HEAD";
        disk.set_file(format!("{STORE}/{name}"), (!removes).then(|| bytes.clone()));
        files.insert(name.clone(), bytes);
    }
    Ok((has_touched_log, has_touched_head))
}

fn holds_data(name: &str) -> bool {
    !["LOCK", "LIVE", "RESERVE"].contains(&name)
}

/// Whether some segment differs from the victim's in more than its parity is sure to heal.
fn is_past_parity(victim: &SimDisk, disk: &SimDisk) -> bool {
    let now = disk.files(STORE);
    victim.files(STORE).iter().filter(|(name, _)| name.ends_with(".seg")).any(|(name, whole)| {
        let stripes = Geometry::for_file_bytes(whole.len() as u64).unwrap().stripes as usize;
        let Some(bytes) = now.get(name) else { return true };
        let pages = whole.chunks(PAGE_BYTES).zip(bytes.chunks(PAGE_BYTES).chain(repeat(&[][..])));
        let mut bad = pages.enumerate().filter(|(_, (whole, page))| whole != page);
        let mut struck = BTreeSet::new();
        !bad.all(|(page, _)| struck.insert(page % stripes))
    })
}

/// Opens, uses and heals a damaged store. While checksums are in force, each answer is right or an error, no
/// write fails, and what parity can heal costs nothing.
pub fn damaged_store(data: &[u8]) {
    let victim = victim(data);
    let disk = victim.disk.fork();
    with_checksum_mode(data, |edits, has_checksums| {
        let Ok((has_touched_log, has_touched_head)) = damage(&disk, &mut Unstructured::new(edits))
        else {
            return;
        };
        let mode = [ReadMode::Mapped, ReadMode::Unmapped][usize::from(data[0] >> 1 & 1)];
        allocation::bounded(victim.most_bytes, || {
            let options =
                disk.options().read_mode(mode).write_buffer_bytes(100_000).segment_bytes(3000);
            let is_healable = has_checksums && !is_past_parity(&victim.disk, &disk);
            let Some(db) = judged(options.open(STORE)) else { return };
            // Only a log that has lost its end together with `HEAD` cannot be told from a crash.
            let last_commit = db.stats().unwrap().last_commit;
            let is_whole = victim.states.keys().next_back() == Some(&last_commit);
            assert!(!has_checksums || is_whole || has_touched_log && has_touched_head);
            let mut expected = has_checksums.then(|| victim.states[&last_commit].clone());
            let read = |expected: &Option<State>| {
                assert!(read_everything(&db, expected.as_ref()) || !is_healable);
            };
            let write = |outcome: Result<()>| assert!(judged(outcome).is_some() || !has_checksums);
            read(&expected);
            victim.past.iter().for_each(|past| read_past(&db, past, expected.as_ref()));
            assert!(judged(db.backup("/copy")).is_some() || !is_healable);
            write(db.create_index(Index::new("B", ["list.text"])));
            write(db.scrub().and_then(|()| db.compact()));
            read(&expected);

            // Whatever was lost is known again once it has been written.
            let state = State::from_iter(
                keys().zip(0..).map(|(key, n)| (key, Properties::new().with("n", -n))),
            );
            write(db.put_many(&state).and_then(|_| db.compact()));
            for (key, properties) in state.iter().filter(|_| has_checksums) {
                assert_eq!(db.get(key).unwrap().as_deref(), Some(properties));
            }
            expected.iter_mut().for_each(|expected| expected.extend(state.clone()));
            read(&expected);
            write(db.put(&Key::incomplete("C").unwrap(), &Properties::new()).map(drop));
            write(db.close());
            let verified = Offline::on(Arc::new(disk.clone()), STORE.as_ref()).unwrap().verify();
            assert!(!is_healable || verified.unwrap().outcome == Outcome::Clean);
        });
    });
}

/// Inspects and repairs a damaged store. It then verifies and works, and while checksums are in
/// force every difference lies inside the report.
pub fn repair(data: &[u8]) {
    let victim = victim(data);
    let disk = victim.disk.fork();
    with_checksum_mode(data, |edits, has_checksums| {
        let Ok((has_touched_log, _)) = damage(&disk, &mut Unstructured::new(edits)) else { return };
        allocation::bounded(victim.most_bytes, || {
            let offline = Offline::on(Arc::new(disk.clone()), STORE.as_ref()).unwrap();
            let options = RepairOptions { prefix_only: data[0] & 2 != 0 };
            let planned = match offline.plan_repair(&options) {
                Err(
                    OfflineError::NothingLeft(_)
                    | OfflineError::TwoStores(_)
                    | OfflineError::Store(Error::TooNew { .. } | Error::NotAStore { .. }),
                ) => return,
                other => other.unwrap(),
            };
            offline.inspect(&mut |_, _| {}).unwrap();
            offline.history(&keys().next().unwrap()).unwrap();
            for name in disk.files(STORE).keys().filter(|name| holds_data(name)) {
                let file = Offline::on(Arc::new(disk.clone()), format!("{STORE}/{name}").as_ref())
                    .unwrap();
                match file.inspect_file(&mut |_, _| {}) {
                    // Only its first bytes say what kind of file that is.
                    Err(OfflineError::UnknownFile(_)) if name.ends_with(".past") => {}
                    // Alone, it has no manifest to show that a forged header is damage.
                    Err(OfflineError::Store(Error::TooNew { .. })) if !has_checksums => {}
                    other => drop(other.unwrap()),
                }
            }

            let report = offline.repair(&options).unwrap();
            if has_checksums || report.rebuilt_indexes == planned.rebuilt_indexes {
                let mut unplaced = report.clone();
                unplaced.kept_in = None;
                assert_eq!(unplaced, planned);
            } else {
                // An index that is wrong under right checksums shows only once the files are healed.
                assert_eq!(
                    (report.outcome, &report.affected),
                    (planned.outcome, &planned.affected)
                );
            }
            let again = offline.verify().unwrap();
            assert_eq!(again.outcome, Outcome::Clean, "{:?}", again.findings);
            let db = disk.options().open(STORE).unwrap();
            let found = contents(db.scan(..)).unwrap();
            assert!(read_everything(&db, Some(&found)));
            db.compact().unwrap();
            let expected = victim.states.values().next_back().unwrap();
            for key in
                found.keys().chain(expected.keys()).filter(|_| has_checksums && !has_touched_log)
            {
                assert!(
                    found.get(key) == expected.get(key)
                        || report.affected.iter().any(|range| range.contains(key)),
                    "{key}"
                );
            }
        });
    });
}

/// An earlier state, and the feed from there to `now`, are right or an error.
fn read_past(db: &Db, (commit, then): &(CommitNumber, State), now: Option<&State>) {
    let found = judged(db.snapshot_at(*commit).and_then(|it| contents(it.scan(..))));
    assert!(now.is_none() || found.is_none_or(|found| found == *then));
    let mut state = then.clone();
    let followed = db
        .changes(*commit, &Scope::all())
        .and_then(|mut it| follow(&mut it, &mut state, |_, _| {}));
    assert!(judged(followed).is_none() || now.is_none_or(|now| state == *now));
}

fn judged<T>(outcome: Result<T>) -> Option<T> {
    let is_explained = |error: &Error| match error {
        Error::Stopped { cause, .. } => matches!(**cause, Error::Damaged { .. }),
        Error::NotInHistory { .. } => true,
        other => {
            matches!(other, Error::Damaged { .. } | Error::TooNew { .. } | Error::IdsExhausted)
        }
    };
    outcome.inspect_err(|error| assert!(is_explained(error), "{error}")).ok()
}

/// Says whether all of it could be read.
fn read_everything(db: &Db, expected: Option<&State>) -> bool {
    let mut is_whole = true;
    let mut check = |found: Result<State>, is_wanted: &dyn Fn(&Key) -> bool| match judged(found) {
        Some(found) => assert!(
            expected.is_none_or(|all| all.iter().filter(|(key, _)| is_wanted(key)).eq(&found))
        ),
        None => is_whole = false,
    };
    let pair = |found: Result<Entity>| found.map(|entity| (entity.key, entity.properties));
    check(contents(db.scan(..)), &|_| true);
    check(db.scan(..).and_then(|scan| scan.rev().map(pair).collect()), &|_| true);
    for query in [Query::kind("B").order_by_desc("n"), Query::kind("B").order_by_desc("__key__")] {
        check(db.query(query).and_then(|results| results.map(pair).collect()), &|key| {
            key.kind() == "B"
        });
    }
    for key in keys() {
        let got = db.get(&key).inspect_err(|error| {
            let is_named =
                matches!(error, Error::Damaged { keys: Some(keys), .. } if keys.contains(&key));
            assert!(is_named || expected.is_none(), "{key}: {error}");
        });
        check(got.and_then(|found| found.into_iter().map(Ok).map(pair).collect()), &|other| {
            *other == key
        });
        check(contents(db.scan_tree(&key.root())), &|other| other.root() == key.root());
    }
    is_whole
}
