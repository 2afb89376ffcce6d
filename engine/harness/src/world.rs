//! Performs a script's operations on a store and on the oracle, and compares them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Bound, RangeBounds};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kindred_db::internals::{delete_expired, is_guest};
use kindred_db::testing::{TestOptions, Upkeep};
use kindred_db::{Batch, Db, Durability, EntityRef, Error, Key, Options, Properties, Result};
use kindred_db::{Scan, Snapshot, Value};

use crate::indexes::{self, Declared};
use crate::oracle::{self, Oracle, State, Writes};
use crate::script::Write;
use crate::timeline::Timeline;
use crate::{Op, Script, SimDisk, constraints};

/// Every entity that `scan` gives.
pub fn contents(scan: Result<Scan>) -> Result<BTreeMap<Key, Properties>> {
    scan?.map(|found| found.map(|entity| (entity.key, entity.properties))).collect()
}

struct Backup {
    path: PathBuf,
    state: State,
    is_acknowledged: bool,
}

/// A store under test.
pub struct World {
    /// `None` on the real file system, where nothing can crash.
    disk: Option<SimDisk>,
    folder: PathBuf,
    options: Options,
    durability: Durability,
    db: Option<Db>,
    /// The options of an owner, if `db` is to be the guest of one, and that with its process.
    owner_options: Option<Options>,
    owner: Option<(Db, SimDisk)>,
    oracle: Oracle,
    declared: Declared,
    has_constraints: bool,
    pub(crate) timeline: Option<Timeline>,
    /// Whether, since the store was last opened, the system may have lost what was not synced.
    pub(crate) may_lose_unsynced: bool,
    /// Whether the commit in doubt may be one that a manifest makes. That can show before it is acknowledged.
    doubts_manifest: bool,
    snapshots: VecDeque<(Snapshot, State)>,
    backups: Vec<Backup>,
    allocated: BTreeSet<Key>,
    rotten: BTreeSet<String>,
    stamp: i64,
}

impl World {
    /// A store that has yet to be created on `disk`.
    pub fn simulated(disk: &SimDisk, script: &Script) -> Self {
        if script.keeps_files_in_use {
            disk.keep_files_in_use();
        }
        let options = script.configure(disk.options());
        let owner_options = script.owner.map(|durability| options.clone().durability(durability));
        Self {
            disk: Some(disk.clone()),
            options,
            owner_options,
            ..Self::real(Path::new("/"), script)
        }
    }

    /// A store that has yet to be created in `folder`, with its background threads.
    pub fn real(folder: &Path, script: &Script) -> Self {
        Self {
            disk: None,
            folder: folder.to_owned(),
            options: script.configure(Options::new()),
            durability: script.durability,
            db: None,
            owner_options: None,
            owner: None,
            oracle: Oracle::default(),
            declared: Declared::none(),
            has_constraints: script.has_constraints,
            timeline: script.keeps_history.then(Timeline::default),
            may_lose_unsynced: false,
            doubts_manifest: false,
            snapshots: VecDeque::new(),
            backups: Vec::new(),
            allocated: BTreeSet::new(),
            rotten: BTreeSet::new(),
            stamp: 0,
        }
    }

    /// Performs all of `ops`, none of which may fail, and checks the store at the end.
    pub fn run(&mut self, ops: &[Op]) {
        for (position, op) in ops.iter().chain([&Op::Reopen]).enumerate() {
            self.perform(op)
                .unwrap_or_else(|error| panic!("operation {position}, {op:?}: {error}"));
        }
        self.check_everything().expect("the store can be read");
        let db = self.db().expect("the store is open");
        db.wait_for_indexes()
            .and_then(|()| indexes::check(&db, &self.oracle.state))
            .expect("indexes can be built");
        self.check_backups();
        self.check_history(false);
    }

    /// Checks the feed, and some earlier states or all, if the store keeps a history.
    pub fn check_history(&mut self, is_thorough: bool) {
        let db = self.db().expect("the store opens");
        let checked =
            self.timeline.as_ref().map(|it| it.check(&db, &self.oracle.state, is_thorough));
        checked.transpose().expect("the history can be read");
    }

    /// The open store. Opening it checks that it has recovered all that it must.
    fn db(&mut self) -> Result<Db> {
        if let Some(db) = &self.db {
            return Ok(db.clone());
        }
        let path = self.folder.join("store");
        if let Some((disk, options)) = self.disk.as_ref().zip(self.owner_options.clone()) {
            self.end_owner();
            let (process, fault) = (disk.spawn(), disk.struck());
            let opened = options.file_system(Arc::new(process.clone())).open(&path);
            if let Err(error) = &opened {
                assert!(process.has_died() || disk.struck().is_some(), "no owner opens: {error}");
            }
            // One that meets a shortage as it opens takes no guests until its next tick.
            self.owner = opened.ok().map(|owner| (owner, process));
            if fault.or(disk.struck()).is_some() {
                self.end_owner();
            }
        }
        let db = self.options.open(path)?;
        let found = contents(db.scan(..))?;
        self.oracle.check_recovered(&found, self.may_lose_unsynced);
        self.declared.check_recovered(&db)?;
        indexes::check(&db, &found)?;
        self.oracle.restart_from(found);
        self.timeline.as_mut().map(|it| it.resume(&db, self.may_lose_unsynced)).transpose()?;
        self.has_constraints.then(|| constraints::ensure(&db)).transpose()?;
        (self.may_lose_unsynced, self.doubts_manifest) = (false, false);
        Ok(self.db.insert(db).clone())
    }

    fn end_owner(&self) {
        self.owner.iter().for_each(|(_, process)| process.die());
    }

    /// Has whichever handle is the owner do a step of upkeep.
    fn keep_up<T>(&self, db: &Db, step: impl Fn(&Db) -> Result<T>) -> Result<()> {
        match &self.owner {
            Some((owner, process)) if !process.has_died() => step(owner)
                .map(drop)
                .or_else(|error| if process.has_died() { Ok(()) } else { Err(error) }),
            // A guest takes over at this step.
            Some(_) => {
                db.idle_step().and_then(|()| if is_guest(db) { Ok(()) } else { step(db).map(drop) })
            }
            None => step(db).map(drop),
        }
    }

    /// Has an open store go on after a shortage has ended, which needs no reopening.
    pub(crate) fn resume(&mut self) -> Result<()> {
        let Some(db) = &self.db else { return Ok(()) };
        db.delete_many([] as [Key; 0]).map(|()| self.oracle.resolve_doubt())
    }

    /// Checks that a read-only open finds what it must, and changes no file. What it has shown stays.
    pub(crate) fn check_read_only_open(&mut self, disk: &SimDisk) {
        let path = self.folder.join("store");
        let before = disk.changes();
        let found = match self.options.clone().read_only(true).open(&path) {
            Ok(db) => contents(db.scan(..)).expect("a read-only store can be read"),
            Err(Error::NotAStore { .. }) => State::new(),
            Err(error) => panic!("a read-only open failed: {error}"),
        };
        self.oracle.check_recovered(&found, self.may_lose_unsynced);
        assert!(disk.changes() == before, "a read-only open changed a file");
        self.oracle.restart_from(found);
    }

    /// Checks that the store, if it is open, holds exactly the acknowledged commits.
    pub(crate) fn check_everything(&mut self) -> Result<()> {
        let Some(db) = &self.db else { return Ok(()) };
        if self.doubts_manifest && contents(db.scan(..))? != self.oracle.state {
            // What has been shown must stay.
            self.oracle.resolve_doubt();
            self.oracle.promise_durable();
        }
        check_scan(db.scan(..)?, self.oracle.state.iter(), 0)?;
        indexes::check_queries(&db.snapshot()?, &self.oracle.state)
    }

    /// A backup that was acknowledged opens, and one that opens is whole.
    pub(crate) fn check_backups(&self) {
        for Backup { path, state, is_acknowledged } in &self.backups {
            match self.options.clone().read_only(true).open(path) {
                Ok(copy) => {
                    assert!(contents(copy.scan(..)).expect("a backup can be read") == *state);
                    indexes::check(&copy, state).expect("a backup's indexes can be read");
                }
                Err(error) => {
                    assert!(!is_acknowledged, "an acknowledged backup does not open: {error}")
                }
            }
        }
    }

    /// Performs one operation. An error is the store's, and is for the caller to judge.
    pub fn perform(&mut self, op: &Op) -> Result<()> {
        match op {
            Op::Reopen => {
                // The owner goes before its guest or after it, by turns.
                let close_owner = |(owner, _): (Db, _)| drop(owner);
                self.owner.take_if(|_| self.stamp % 2 == 0).map(close_owner);
                let closed =
                    self.db.take().map(|db| db.close().map(|()| self.oracle.promise_durable()));
                self.owner.take().map(close_owner);
                closed.transpose()?;
                self.db().map(drop)
            }
            Op::Kill | Op::CutPower => {
                if let Some(disk) = &self.disk {
                    disk.kill((
                        self.db.take(),
                        std::mem::take(&mut self.snapshots),
                        self.owner.take(),
                    ));
                    if let Op::CutPower = op {
                        disk.cut_power();
                        self.may_lose_unsynced = true;
                    }
                }
                Ok(())
            }
            _ => {
                let db = self.db()?;
                self.perform_on(&db, op)?;
                // After a fault, the store may hold a commit that is in doubt.
                let is_sure = self.disk.as_ref().is_none_or(|disk| disk.struck().is_none());
                let timeline = self.timeline.as_mut().filter(|_| is_sure);
                timeline.map_or(Ok(()), |timeline| timeline.note(&db, &self.oracle.state))
            }
        }
    }

    fn perform_on(&mut self, db: &Db, op: &Op) -> Result<()> {
        let state = &self.oracle.state;
        match op {
            Op::Write(write) => self.write(db, write)?,
            Op::PutMany(puts) => {
                let puts: Vec<_> =
                    puts.iter().map(|(key, size)| (key.clone(), self.value(*size))).collect();
                let outcome = db.put_many(puts.iter().map(|(key, properties)| (key, properties)));
                self.settle(
                    outcome,
                    puts.into_iter().map(|(key, properties)| (key, Some(properties))).collect(),
                )?;
            }
            Op::Batch(writes) => {
                let (writes, mut batch) = (self.values(writes), Batch::new());
                add(&mut batch, &writes)?;
                self.settle(db.write(&mut batch), writes)?;
            }
            Op::BulkLoad(writes) => {
                let child = |(key, value): (Key, _)| {
                    (key.child_id("Loaded", 1).expect("it is legal"), value)
                };
                let writes =
                    Vec::from_iter(BTreeMap::from_iter(self.values(writes).into_iter().map(child)));
                let outcome = db.bulk_load(writes.chunks(4), add);
                self.doubts_manifest |= matches!(outcome, Err(Error::OutcomeUnknown { .. }));
                let (version, first) = (outcome.as_ref().ok().copied(), writes.first().cloned());
                self.settle(outcome, writes).map(|()| self.oracle.promise_durable())?;
                if let Some((key, Some(_))) = first {
                    assert_eq!(db.get(&key)?.map(|entity| entity.version), version);
                }
            }
            Op::Transact { reads, writes, rival } => {
                self.transact(db, reads, writes, rival.as_ref())?
            }
            Op::DeleteTree(ancestor) => {
                let doomed: Writes =
                    tree(state, ancestor).map(|(key, _)| (key.clone(), None)).collect();
                let outcome =
                    db.delete_tree(ancestor).map(|count| assert_eq!(count, doomed.len() as u64));
                self.doubts_manifest |= matches!(outcome, Err(Error::OutcomeUnknown { .. }));
                if doomed.is_empty() { outcome } else { self.settle(outcome, doomed) }?;
            }
            Op::AllocateId => {
                for key in db.allocate_ids(&Key::incomplete("Ticket")?, 3)? {
                    assert!(self.allocated.insert(key), "an id was handed out twice");
                }
            }
            Op::Get(key) => assert_eq!(db.get(key)?.as_deref(), state.get(key), "{key}"),
            Op::Scan { bounds: [start, end], inclusive, directions } => {
                let bound = |key, choice: u8| {
                    [Bound::Included(key), Bound::Excluded(key), Bound::Unbounded]
                        [usize::from(choice % 3)]
                };
                let range = (bound(start, *inclusive), bound(end, inclusive / 3));
                check_scan(
                    db.scan(range)?,
                    state.iter().filter(|(key, _)| range.contains(key)),
                    *directions,
                )?;
            }
            Op::ScanTree { ancestor, directions } => {
                check_scan(db.scan_tree(ancestor)?, tree(state, ancestor), *directions)?;
            }
            Op::DeclareIndex(number) => self.declared.change(db, *number, true)?,
            Op::DropIndex(number) => self.declared.change(db, *number, false)?,
            Op::IndexingStep => drop(db.indexing_step()?),
            Op::CheckQueries => indexes::check(db, state)?,
            Op::PutDuplicate if !self.has_constraints => {}
            Op::PutDuplicate => {
                let may_be_guest = self.owner_options.is_some();
                constraints::check_duplicate_refused(db, state, self.stamp as usize, may_be_guest)?
            }
            Op::DeleteExpired => delete_expired(db)?,
            Op::TakeSnapshot => {
                self.snapshots.push_front((db.snapshot()?, state.clone()));
                self.snapshots.truncate(3);
            }
            Op::CheckSnapshot => {
                for (snapshot, state) in &self.snapshots {
                    check_scan(snapshot.scan(..)?, state.iter(), 0b0110_1001)?;
                    indexes::check_queries(snapshot, state)?;
                    for key in state.keys().chain(self.oracle.state.keys()).step_by(5) {
                        assert_eq!(snapshot.get(key)?.as_deref(), state.get(key), "{key}");
                    }
                }
            }
            Op::FlushStep => self.keep_up(db, Db::flush_step)?,
            Op::CompactionStep => self.keep_up(db, Db::compaction_step)?,
            Op::IdleStep => self.keep_up(db, Db::idle_step).and_then(|()| db.idle_step())?,
            Op::Sync => db.sync().map(|()| self.oracle.promise_durable())?,
            Op::Flush => db.flush().map(|()| self.oracle.promise_durable())?,
            Op::Compact => db.compact().map(|()| self.oracle.promise_durable())?,
            Op::Scrub => db.scrub()?,
            Op::Rot { file, position } => self.rot(*file, *position),
            Op::Backup => {
                let path = self.folder.join(format!("backup-{}", self.backups.len()));
                let outcome = db.backup(&path);
                self.backups.push(Backup {
                    path,
                    state: state.clone(),
                    is_acknowledged: outcome.is_ok(),
                });
                outcome?;
            }
            Op::Reopen | Op::Kill | Op::CutPower => unreachable!("these need no open store"),
        }
        Ok(())
    }

    /// Flips a bit in one of the store's segments, and never two in the same.
    fn rot(&mut self, file: u8, position: u16) {
        let (Some(disk), store) = (&self.disk, self.folder.join("store")) else { return };
        let mut files = disk.files(&store);
        files.retain(|name, bytes| {
            name.ends_with(".seg") && !bytes.is_empty() && !self.rotten.contains(name)
        });
        if let Some((name, bytes)) = files.iter().nth(usize::from(file) % files.len().max(1)) {
            let position = usize::from(position) % bytes.len();
            disk.corrupt(store.join(name), position, &[1]);
            self.rotten.insert(name.clone());
        }
    }

    /// A value that no other write has.
    fn value(&mut self, size: usize) -> Properties {
        self.stamp += 1;
        let mut properties = Properties::new()
            .with("stamp", self.stamp)
            .with("tags", Value::array(indexes::tags(self.stamp)));
        if self.has_constraints {
            properties = constraints::constrained(properties, self.stamp);
        }
        if size == 0 {
            properties
        } else {
            properties.with("filler", Value::blob(vec![self.stamp as u8; size]))
        }
    }

    fn values(&mut self, writes: &[Write]) -> Writes {
        writes.iter().map(|(key, size)| (key.clone(), size.map(|size| self.value(size)))).collect()
    }

    /// Tells the oracle how a commit of `writes` ended. Any other error means that it had no effect.
    fn settle<T>(&mut self, outcome: Result<T>, writes: Writes) -> Result<()> {
        match &outcome {
            Ok(_) => self.oracle.acknowledge(writes),
            Err(Error::OutcomeUnknown { .. }) => self.oracle.doubt(writes),
            Err(_) => {}
        }
        if self.durability == Durability::Synced {
            self.oracle.promise_durable();
        }
        outcome.map(drop)
    }

    fn write(&mut self, db: &Db, (key, size): &Write) -> Result<()> {
        let properties = size.map(|size| self.value(size));
        let outcome = properties
            .as_ref()
            .map_or_else(|| db.delete(key), |properties| db.put(key, properties).map(drop));
        self.settle(outcome, vec![(key.clone(), properties)])
    }

    fn transact(
        &mut self,
        db: &Db,
        reads: &[Key],
        writes: &[Write],
        rival: Option<&Write>,
    ) -> Result<()> {
        let (mut tx, mut seen) = (db.begin()?, self.oracle.state.clone());
        // A guest may compare the group with its snapshot, and a delete of nothing leaves that the same.
        let is_change = self.owner_options.is_none()
            || rival.is_some_and(|(key, size)| size.is_some() || seen.contains_key(key));
        rival.map_or(Ok(()), |rival| self.write(db, rival))?;
        let writes = self.values(writes);
        for (key, properties) in &writes {
            match properties {
                Some(properties) => drop(tx.put(key, properties)?),
                None => tx.delete(key)?,
            }
        }
        oracle::apply(&mut seen, writes.clone());
        for key in reads {
            assert_eq!(tx.get(key)?.as_deref(), seen.get(key), "{key}");
            check_scan(tx.scan_tree(&key.root())?, tree(&seen, &key.root()), self.stamp as u8)?;
        }

        let mut touched = reads.iter().chain(writes.iter().map(|(key, _)| key));
        let may_conflict =
            rival.is_some_and(|(rival, _)| touched.any(|key| key.root() == rival.root()));
        let outcome = tx.commit();
        match &outcome {
            Ok(_) => assert!(!(may_conflict && is_change), "a conflict was missed"),
            Err(Error::Conflict { .. }) if may_conflict => return Ok(()),
            Err(error) => {
                assert!(!error.is_conflict(), "a commit to another group caused a conflict")
            }
        }
        self.settle(outcome, writes)
    }
}

fn add(batch: &mut Batch, writes: &[(Key, Option<Properties>)]) -> Result<()> {
    writes.iter().try_for_each(|(key, properties)| match properties {
        Some(properties) => batch.put_values(key, &Vec::from_iter(properties)),
        None => batch.delete(key),
    })
}

fn tree<'a>(
    state: &'a State,
    ancestor: &'a Key,
) -> impl DoubleEndedIterator<Item = (&'a Key, &'a Properties)> {
    state.range(ancestor..).filter(|(key, _)| key.starts_with(ancestor))
}

/// Walks both to their end, taking each step from the end that the next bit of `directions` names.
fn check_scan<'a>(
    mut scan: Scan,
    mut expected: impl DoubleEndedIterator<Item = (&'a Key, &'a Properties)>,
    mut directions: u8,
) -> Result<()> {
    let mut lends = false;
    loop {
        directions = directions.rotate_right(1);
        lends = !lends;
        let own = |lent: Option<EntityRef<'_>>| lent.map(|lent| lent.to_entity());
        let (found, expected) = match (directions & 1, lends) {
            (0, false) => (scan.next(), expected.next()),
            (0, true) => (own(scan.next_ref()?), expected.next()),
            (_, false) => (scan.next_back(), expected.next_back()),
            (_, true) => (own(scan.next_back_ref()?), expected.next_back()),
        };
        let found = found.transpose()?;
        assert_eq!(found.as_ref().map(|entity| (&entity.key, &entity.properties)), expected);
        if found.is_none() {
            return Ok(());
        }
    }
}
