//! Stores to damage, and the checks that every repair must pass.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use kindred_db::testing::{TestOptions, Upkeep};
use kindred_db::{Compression, Db, Index, Key, Properties, Rules};
use kindred_harness::{SimDisk, contents};
use kindred_offline::{Offline, Outcome, RepairOptions, Report, Risk};

pub const STORE: &str = "/store";

pub type State = BTreeMap<Key, Properties>;

pub fn offline(disk: &SimDisk) -> Offline {
    Offline::on(Arc::new(disk.clone()), STORE.as_ref()).unwrap()
}

pub fn try_repair(disk: &SimDisk, options: RepairOptions) -> kindred_offline::Result<Report> {
    offline(disk).repair(&options)
}

pub fn key(group: usize, item: usize) -> Key {
    Key::id("Group", group as i64 + 1).unwrap().child_id("Item", item as i64 + 1).unwrap()
}

pub fn entity(rng: &mut Rng, text_len: usize) -> Properties {
    Properties::new()
        .with("stamp", rng.i64(..))
        .with("text", (0..text_len).map(|_| rng.alphabetic()).collect::<String>())
}

pub fn set(disk: &SimDisk, name: &str, contents: Option<Vec<u8>>) {
    disk.set_file(format!("{STORE}/{name}"), contents);
}

/// A copy of `disk` on which `edit` has changed the file `name`.
pub fn edited(disk: &SimDisk, name: &str, edit: impl FnOnce(&mut Vec<u8>)) -> SimDisk {
    let (disk, mut bytes) = (disk.fork(), disk.files(STORE).remove(name).unwrap());
    edit(&mut bytes);
    set(&disk, name, Some(bytes));
    disk
}

pub fn names(disk: &SimDisk, suffix: &str) -> Vec<String> {
    disk.files(STORE).into_keys().filter(|name| name.ends_with(suffix)).collect()
}

/// A closed store of one run, with `count` entities of about 100 bytes in one segment.
pub fn one_segment(count: usize) -> (SimDisk, String, State) {
    one_segment_with(Compression::None, count)
}

pub fn one_segment_with(compression: Compression, count: usize) -> (SimDisk, String, State) {
    let (disk, mut rng) = (SimDisk::new(1), Rng::with_seed(1));
    let db = disk.options().compression(compression).open(STORE).unwrap();
    db.flush().unwrap();
    db.put_many((0..count).map(|n| (key(n / 10, n % 10), entity(&mut rng, 70)))).unwrap();
    let state = contents(db.scan(..)).unwrap();
    db.close().unwrap();
    let name = names(&disk, ".seg").pop().unwrap();
    (disk, name, state)
}

/// A store that has lived: several runs, overwrites, deletes, and perhaps a merge that is half done.
pub struct Veteran {
    pub disk: SimDisk,
    pub state: State,
    /// The keys that each commit wrote.
    pub commits: BTreeMap<u64, Vec<Key>>,
    pub ids: Vec<Key>,
    /// Files that the store once had.
    pub obsolete: BTreeMap<String, Vec<u8>>,
}

impl Veteran {
    pub fn new(seed: u64, is_killed: bool) -> Self {
        let (disk, mut rng) = (SimDisk::new(seed), Rng::with_seed(seed));
        let db = disk
            .options()
            .rules(Rules::Modern)
            .compression(if seed % 4 < 2 { Compression::None } else { Compression::Zstd })
            .write_buffer_bytes(60_000)
            .segment_bytes(25_000)
            .open(STORE)
            .unwrap();
        let (mut commits, mut ids, mut obsolete) = (BTreeMap::new(), Vec::new(), BTreeMap::new());
        for step in 0..rng.usize(500..900) {
            let mut tx = db.begin().unwrap();
            let keys: Vec<Key> =
                (0..rng.usize(1..4)).map(|_| key(rng.usize(..150), rng.usize(..8))).collect();
            for key in &keys {
                if rng.u8(..4) == 0 {
                    tx.delete(key)
                } else {
                    tx.put(key, &entity(&mut rng, 100)).map(drop)
                }
                .unwrap();
            }
            commits.insert(tx.commit().unwrap().get(), keys);
            // In some stores the index is ready in the end, and in some it is half built.
            if step == 300 && !seed.is_multiple_of(3) {
                db.declare_indexes([Index::new("Item", ["stamp"])]).unwrap();
            } else if step == 400 || seed % 3 == 1 {
                db.indexing_step().unwrap();
            }
            if step % 90 == 0 {
                ids.extend(db.allocate_ids(&Key::incomplete("Ticket").unwrap(), 50).unwrap());
                obsolete.extend(disk.files(STORE));
            }
            if step % 60 == 0 {
                db.flush_step().and_then(|_| db.compaction_step()).unwrap();
            }
        }
        let state = contents(db.scan(..)).unwrap();
        db.idle_step().unwrap();
        if is_killed {
            disk.kill(db)
        } else {
            db.close().unwrap()
        }
        let present = disk.files(STORE);
        obsolete.retain(|name, _| !present.contains_key(name));
        Self { disk, state, commits, ids, obsolete }
    }

    /// Checks that every difference in `found` lies inside `report`, and gives the keys that differ.
    pub fn differences(&self, found: &State, report: &Report) -> Vec<Key> {
        let all: std::collections::BTreeSet<&Key> = self.state.keys().chain(found.keys()).collect();
        let differing: Vec<Key> =
            all.into_iter().filter(|key| self.state.get(key) != found.get(key)).cloned().collect();
        let lost =
            report.lost_commits.iter().flat_map(|&[first, last]| self.commits.range(first..=last));
        let in_lost_commits: Vec<&Key> = lost.flat_map(|(_, keys)| keys).collect();
        let is_rebuilt = report.actions.iter().any(|action| action == "rebuild the manifest");
        for key in differing.iter().filter(|key| !in_lost_commits.contains(key)) {
            let risk = if found.contains_key(key) || is_rebuilt { Risk::Stale } else { Risk::Lost };
            let is_named =
                |range: &&kindred_offline::Affected| range.risk == risk && range.contains(key);
            assert!(
                report.affected.iter().any(|range| is_named(&range)),
                "{key} is not reported as {risk:?} in {report:#?}"
            );
        }
        assert!(differing.is_empty() || report.outcome == Outcome::Lossy);
        differing
    }
}

/// Repairs the store, checks all that holds of any repair, and gives the report and the store.
pub fn repair_and_check(disk: &SimDisk, options: RepairOptions) -> (Report, Db) {
    let (before, changes) = (disk.data_files(STORE), disk.changes());
    let planned = offline(disk).plan_repair(&options).unwrap();
    assert!(disk.changes() == changes, "planning changed a file");
    let report = try_repair(disk, options).unwrap();
    let mut unplaced = report.clone();
    unplaced.kept_in = None;
    assert_eq!(unplaced, planned);
    disk.cut_power();

    let (after, kept) = (
        disk.files(STORE),
        disk.files(format!("{STORE}/{}", report.kept_in.as_deref().unwrap_or("none"))),
    );
    for (name, bytes) in &before {
        assert!(
            after.get(name) == Some(bytes) || kept.get(name) == Some(bytes),
            "the original of {name} is gone"
        );
    }
    let again = offline(disk).verify().unwrap();
    assert_eq!(again.outcome, Outcome::Clean, "{again:#?} after {report:#?}");
    let db = disk.options().create(false).open(STORE).unwrap();
    db.wait_for_indexes().unwrap();
    assert_eq!(kindred_db::internals::check_indexes(&db).unwrap(), []);
    (report, db)
}
