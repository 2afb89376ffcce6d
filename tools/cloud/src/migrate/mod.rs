//! Makes one store the same as another, as `kindred migrate` does. **It carries no promise of stability.**
//!
//! It walks both in key order and writes what differs. So it needs no record of how far it has got: after a kill, the same
//! walk finds what is left. A marker in the destination only says that what is there came from this source.

mod follower;
mod pace;
mod sides;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kindred_db::internals::errors::{invalid_settings, unsupported};
use kindred_db::internals::store_id;
use kindred_db::{Db, Key, Mutation, Properties, Result, Snapshot};
use kindred_wire::limits::is_reserved;

use self::follower::Follower;
use self::pace::Pace;
use self::sides::{Finding, Side, Writer, differences};
use crate::Store;
use crate::remote::notes;
use crate::store::{Place, check_index};

/// How many entities an error names.
const MAX_NAMED: usize = 10;

const IF_UNUSED: &str =
    "if no program has written to the destination yet, run the same command with --replace";

/// The writes of this long are sent together.
const ROUND: Duration = Duration::from_millis(200);

pub struct Migration<'a> {
    pub source: &'a Store,
    pub destination: &'a Store,
    /// All, if it is empty.
    pub namespaces: &'a [String],
    /// With this, it follows the source's changes until that is set.
    pub stop: Option<&'a AtomicBool>,
    /// Whether entities that the destination has from elsewhere may be replaced and deleted.
    pub replaces: bool,
    /// Whether the source's unique and expiring indexes may be left behind.
    pub drops_constraints: bool,
    /// The writes a second to start at. The default is Google's advice for its service, and no limit elsewhere.
    pub rate: Option<u32>,
    pub report: &'a dyn Fn(Progress),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// So many of the source's entities have been walked past.
    Walked { stage: Stage, entities: u64, of: Option<u64> },
    /// For the first time, the destination is only moments behind.
    CaughtUp,
    /// It has all of the source's commits, and may be written to while the two are compared.
    Switched,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Checking,
    Copying,
    Comparing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Both have so many, and they are the same.
    pub entities: u64,
    pub written: u64,
    pub deleted: u64,
}

impl Migration<'_> {
    pub fn run(&self) -> Result<Outcome> {
        let is_service =
            matches!(&self.destination.0, Place::Remote(remote) if !remote.is_emulated());
        let mut writer = Writer::new(self.destination, Pace::new(self.rate, is_service));
        let entities = match &self.source.0 {
            Place::Local(db) => self.run_from_local(db, &mut writer)?,
            Place::Remote(_) if self.stop.is_some() => {
                return Err(unsupported(
                    "Datastore has no change feed to follow; stop its writers, and migrate without following",
                ));
            }
            Place::Remote(remote) => {
                let source = Side::Remote(remote.latest());
                let count = self.check(&source, || Ok(()))?;
                self.claim(&source)?;
                self.copy(&source, count, &mut writer, || Ok(()))?;
                let entities = self.compare(&source, &Side::latest(self.destination)?, count)?;
                self.release().map(|()| entities)?
            }
        };
        Ok(Outcome { entities, ..writer.outcome })
    }

    fn run_from_local(&self, db: &Db, writer: &mut Writer<'_>) -> Result<u64> {
        let indexes = db.indexes()?;
        let constraint = indexes.iter().find(|status| check_index(&status.index).is_err());
        if let Some(status) = constraint.filter(|_| !self.drops_constraints) {
            return Err(invalid_settings(format!(
                "the source has the index {}, which a migration does not copy and Datastore cannot keep; give --force \
                 once the program no longer relies on it",
                status.index
            )));
        }
        let (snapshot, mut follower) = Follower::new(db)?;
        let source = Side::Local(snapshot);
        let count = self.check(&source, || follower.keep_up())?;
        self.claim(&source)?;
        self.copy(&source, count, writer, || follower.keep_up())?;
        drop(source);

        let mut has_caught_up = false;
        let last = loop {
            let is_last = self.stop.is_none_or(|stop| stop.load(Ordering::Relaxed));
            let (snapshot, changed) = self.catch_up(&mut follower, count, writer)?;
            if is_last {
                break snapshot;
            } else if changed <= sides::BATCH_LEN * sides::LANES {
                if !std::mem::replace(&mut has_caught_up, true) {
                    (self.report)(Progress::CaughtUp);
                }
                std::thread::sleep(ROUND);
            }
        };
        let source = Side::Local(last.clone());
        // What has expired leaves a snapshot before the feed tells of it.
        if indexes.iter().any(|status| status.index.is_expiry()) {
            self.copy(&source, count, writer, || follower.keep_up())?;
        }
        let mut check_quiet = |advice: &str| match follower.has_changes(|key| self.covers(key))? {
            false => Ok(()),
            true => Err(invalid_settings(format!(
                "the source is still being written to, and the destination lacks its commits after {}; {advice}",
                last.last_commit()
            ))),
        };
        let again = "run the same command with --follow, and stop the writers before you stop that";
        check_quiet(again)?;
        if self.stop.is_none() {
            let entities = self.compare(&source, &Side::latest(self.destination)?, count)?;
            return check_quiet(again).and_then(|()| self.release()).map(|()| entities);
        }
        // From here on programs may write to the destination, which another run must not undo.
        self.release()?;
        let destination = Side::pinned(self.destination)?;
        (self.report)(Progress::Switched);
        let entities = self.compare(&source, &destination, count)?;
        check_quiet(IF_UNUSED).map(|()| entities)
    }

    /// Ends the [claim](Self::claim).
    fn release(&self) -> Result<()> {
        sides::persistently(self.destination, || self.destination.delete(&marker()?))
    }

    /// Makes the destination as the source is now. Gives that state, and how many entities had changed.
    fn catch_up(
        &self,
        follower: &mut Follower,
        count: u64,
        writer: &mut Writer<'_>,
    ) -> Result<(Snapshot, usize)> {
        let (snapshot, changed) = follower.take_changes()?;
        let Some(changed) = changed else {
            self.copy(&Side::Local(snapshot.clone()), count, writer, || follower.keep_up())?;
            return Ok((snapshot, usize::MAX));
        };
        for key in changed.iter().filter(|key| self.covers(key)) {
            let mutation =
                snapshot.get(key)?.map_or_else(|| Mutation::Delete(key.clone()), Mutation::Put);
            if writer.add(mutation)? {
                follower.keep_up()?;
            }
        }
        writer.flush().map(|()| (snapshot, changed.len()))
    }

    fn covers(&self, key: &Key) -> bool {
        self.covers_namespace(key.namespace())
    }

    fn covers_namespace(&self, namespace: &str) -> bool {
        namespace != notes::NAMESPACE
            && !is_reserved(namespace)
            && (self.namespaces.is_empty() || self.namespaces.iter().any(|own| own == namespace))
    }

    fn namespaces_of(&self, source: &Side, destination: Option<&Side>) -> Result<BTreeSet<String>> {
        let mut all = BTreeSet::from_iter(self.namespaces.iter().cloned());
        if all.is_empty() {
            all.extend(source.namespaces()?.ok_or_else(|| {
                unsupported("this emulator cannot list its namespaces; name each with --namespace, and the default one as ''")
            })?);
            all.extend(
                destination
                    .map(Side::namespaces)
                    .transpose()?
                    .flatten()
                    .unwrap_or_else(|| vec![String::new()]),
            );
        }
        all.retain(|namespace| self.covers_namespace(namespace));
        Ok(all)
    }

    /// Tells of progress, and gives `meanwhile` its turn, every so often.
    fn step(
        &self,
        stage: Stage,
        entities: u64,
        of: Option<u64>,
        meanwhile: &mut impl FnMut() -> Result<()>,
    ) -> Result<()> {
        if !entities.is_multiple_of(sides::BATCH_LEN as u64) {
            return Ok(());
        }
        (self.report)(Progress::Walked { stage, entities, of });
        meanwhile()
    }

    /// Fails if the destination would refuse any entity. Gives their number.
    fn check(&self, source: &Side, mut meanwhile: impl FnMut() -> Result<()>) -> Result<u64> {
        let (mut count, mut refused, mut causes) = (0, 0u64, String::new());
        for entity in source.all(self.namespaces_of(source, None)?) {
            let entity = entity?;
            let is_in_the_way = entity.key.namespace() == notes::NAMESPACE
                && self.namespaces.is_empty()
                && entity.key != marker()?;
            if !self.covers(&entity.key) && !is_in_the_way {
                continue;
            }
            self.step(Stage::Checking, count, None, &mut meanwhile)?;
            count += 1;
            if let Err(cause) = sides::check(self.destination, &entity) {
                refused += 1;
                if refused <= MAX_NAMED as u64 {
                    causes += &format!(" ({refused}) {cause}");
                }
            }
        }
        match refused {
            0 if count == 0 && (self.replaces || self.stop.is_none()) => Err(invalid_settings(
                "the source has no entities to copy; check its name, and any --namespace",
            )),
            0 => Ok(count),
            _ => Err(invalid_settings(format!(
                "nothing was written, since the destination would refuse {refused} of the {count} entities:{causes}"
            ))),
        }
    }

    /// Makes sure that all which the destination has may be replaced, and marks it so.
    fn claim(&self, source: &Side) -> Result<()> {
        let origin = match &self.source.0 {
            // A store shares its id with its copies.
            Place::Local(db) => {
                let folder = db.path().canonicalize().unwrap_or_else(|_| db.path().to_owned());
                format!(
                    "{:?} {:08x}",
                    store_id(db),
                    crc32fast::hash(folder.as_os_str().as_encoded_bytes())
                )
            }
            Place::Remote(remote) => format!("{:?}", remote.ids()),
        };
        let mut namespaces = self.namespaces.to_vec();
        namespaces.sort_unstable();
        let claim = Properties::new()
            .with("source", origin)
            .with("namespaces", kindred_db::Value::array(namespaces));
        let is_resumed =
            self.destination.get(&marker()?)?.is_some_and(|found| found.properties == claim);
        let destination = Side::latest(self.destination)?;
        if !is_resumed && !self.replaces {
            for namespace in self.namespaces_of(source, Some(&destination))? {
                if let Some(entity) = destination.scan(&namespace)?.next().transpose()? {
                    return Err(invalid_settings(format!(
                        "the destination has entities, such as {}, that no unfinished migration from this source left there; \
                         choose an empty one, or give --replace to lose all there that differs from the source",
                        entity.key
                    )));
                }
            }
        }
        let mut own = vec![(marker()?, claim)];
        // One namespace does not decide for the others.
        if self.destination.local().is_none() && self.namespaces.is_empty() {
            own.push(notes::settings(self.source.collation()?)?);
        }
        sides::persistently(self.destination, || {
            self.destination.put_many(own.iter().cloned()).map(drop)
        })
    }

    fn copy(
        &self,
        source: &Side,
        count: u64,
        writer: &mut Writer<'_>,
        mut meanwhile: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let (destination, mut walked) = (Side::latest(self.destination)?, 0);
        for namespace in self.namespaces_of(source, Some(&destination))? {
            for difference in differences(source, &destination, &namespace)? {
                let finding = difference?;
                self.step(Stage::Copying, walked, Some(count), &mut meanwhile)?;
                walked += u64::from(!matches!(finding, Finding::Differs(Mutation::Delete(_))));
                match finding {
                    Finding::Same(entity) => writer.keep(&entity)?,
                    Finding::Differs(mutation) => drop(writer.add(mutation)?),
                }
            }
        }
        writer.flush()
    }

    /// Gives the number of entities, if both have the same.
    fn compare(&self, source: &Side, destination: &Side, count: u64) -> Result<u64> {
        let (mut same, mut different, mut keys) = (0, 0u64, String::new());
        for namespace in self.namespaces_of(source, Some(destination))? {
            for difference in differences(source, destination, &namespace)? {
                self.step(Stage::Comparing, same + different, Some(count), &mut || Ok(()))?;
                match difference? {
                    Finding::Same(_) => same += 1,
                    Finding::Differs(mutation) => {
                        different += 1;
                        if different <= MAX_NAMED as u64 {
                            keys += &format!(" {}", mutation.key());
                        }
                    }
                }
            }
        }
        let advice = match self.stop {
            Some(_) => IF_UNUSED,
            None => "stop whatever writes to either, and run the same command again",
        };
        match different {
            0 => Ok(same),
            _ => Err(invalid_settings(format!(
                "after the copy, {different} entities differ between the two; {advice}:{keys}"
            ))),
        }
    }
}

fn marker() -> Result<Key> {
    notes::own_key("Migration", "unfinished")
}
