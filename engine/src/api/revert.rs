//! Writes an earlier state back, as new commits.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use kindred_format::CommitNumber;
use kindred_format::key::{EncodedKey, Key};

use super::scope::ScopedKeys;
use super::writes::Write;
use super::{Db, Mutation, Scope};
use crate::record::{Direction, KeyRange, Record};
use crate::store::Expectation;
use crate::store::history::Point;
use crate::tree::{Merge, Moment};
use crate::{Error, Result};

/// A commit ends with the first group after this much, or within one that is so many times larger.
const BATCH_KEYS: usize = 4096;
const BATCH_BYTES: usize = 4 << 20;
const BATCHES_PER_GROUP: usize = 8;

/// After so many, a commit leaves out even the entities that someone keeps writing unchanged.
const MAX_CONFLICTS: u32 = 8;

/// What [`Db::revert`] has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reverted {
    /// How many entities it has put back as they were.
    pub restored: u64,
    /// How many it has deleted, since they were not there then.
    pub deleted: u64,
    /// How many it has left alone, because they have changed again since what it undoes.
    pub skipped: u64,
}

impl Db {
    /// Makes the entities in `scope` what they were at `point`, by new commits, while the store is in use. So a revert
    /// can itself be reverted. Settings and indexes stay as they are, and what has expired since stays gone.
    ///
    /// Up to some 4,000 entities take one commit. More take several, which split only a group of over some 32,000
    /// entities or 32 MiB. After an error or a crash, another call does the rest.
    ///
    /// ```
    /// # use kindred_db::{Db, Key, Properties, Scope, SettingsChange};
    /// # use std::time::Duration;
    /// # let folder = tempfile::tempdir()?;
    /// # let db = Db::open(folder.path())?;
    /// db.configure(&SettingsChange::new().history(Duration::from_secs(7 * 86_400)))?;
    /// let order = db.put(&Key::id("Order", 1)?, &Properties::new().with("total", 19.5))?;
    /// let before = db.snapshot()?.last_commit();
    /// db.delete_kind("", "Order")?;
    /// db.compact()?;
    ///
    /// assert!(db.snapshot_at(before)?.get(&order)?.is_some());
    /// assert_eq!(db.revert(before, &Scope::all().kind("Order"))?.restored, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn revert(&self, point: impl Into<Point>, scope: &Scope) -> Result<Reverted> {
        self.revert_states(point.into(), None, scope)
    }

    /// Like [`revert`](Self::revert), but undoes only what changed between `point` and `until`. An entity that
    /// has changed again since then stays as it is, and if it was among those changes counts as [skipped](Reverted::skipped).
    pub fn revert_until(
        &self,
        point: impl Into<Point>,
        until: impl Into<Point>,
        scope: &Scope,
    ) -> Result<Reverted> {
        self.revert_states(point.into(), Some(until.into()), scope)
    }

    fn revert_states(&self, point: Point, until: Option<Point>, scope: &Scope) -> Result<Reverted> {
        self.store.check_writable()?;
        let states = States::new(self, (point, until), scope)?;
        let mut revert =
            Revert { db: self, states: &states, done: Reverted::default(), has_cleared: false };
        revert.in_batches(&states.keys.range, |_| true).map(|()| revert.done)
    }
}

/// The states on both sides of the changes that a revert undoes.
pub(crate) struct States {
    before: Moment,
    after: Moment,
    keys: ScopedKeys,
}

/// What turns one entity back.
pub(crate) struct Difference {
    pub mutation: Mutation,
    /// The version that it replaces.
    pub found: Option<CommitNumber>,
}

/// How an entity stands now to a [`Difference`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    Due,
    /// It has been dealt with out of its turn, or has expired.
    Done,
    /// It has changed again.
    Overtaken,
}

impl States {
    pub fn new(db: &Db, (point, until): (Point, Option<Point>), scope: &Scope) -> Result<Self> {
        let before = db.store.moment_at(point)?;
        let after = match until {
            Some(until) if until.bound() < point.bound() => {
                let problem =
                    format!("has no changes from {point} until {until}, which is earlier");
                return Err(db.store.not_in_history(problem));
            }
            Some(until) => db.store.moment_at(until)?,
            None => db.store.acknowledged()?.clone(),
        };
        Ok(Self { keys: scope.keys(&*db.store.current_view()?, &db.confinement)?, before, after })
    }

    /// All that differs, in key order. It must not be asked again after an error.
    #[cfg(feature = "internals")]
    pub fn differences(&self) -> impl Iterator<Item = Result<Difference>> {
        self.differences_in(&self.keys.range)
    }

    /// Brings the version in `difference` up to date if the entity is as it was left, such as by a later revert.
    pub fn standing(&self, db: &Db, difference: &mut Difference) -> Result<Standing> {
        let key = difference.mutation.key();
        let now = db.get(key)?;
        let version = now.as_ref().map(|it| it.version);
        if version == difference.found {
            return Ok(Standing::Due);
        }
        if now.as_deref() == write_of(difference).properties {
            return Ok(Standing::Done);
        }
        let left = self.after.get(key.encoded())?.filter(|_| difference.found.is_some());
        if now.as_deref() != left.as_ref().map(|(_, properties)| properties) {
            return Ok(Standing::Overtaken);
        }
        difference.found = version;
        Ok(Standing::Due)
    }

    fn differences_in(
        &self,
        range: &KeyRange,
    ) -> impl Iterator<Item = Result<Difference>> + use<'_> {
        let range = range.intersection(&self.keys.range);
        let [mut old, mut new] = [&self.before, &self.after].map(|moment| {
            let merge =
                moment.merge(range.clone(), Direction::Forward).of_kind(self.keys.kind.as_deref());
            Side { merge, has_record: true, is_used: true }
        });
        let mut next = move || loop {
            old.refill(|it| {
                self.keys.contains(it.key)
                    && !has_expired(&self.before, it)
                    && !has_expired(&self.after, it)
            })?;
            new.refill(|it| self.keys.contains(it.key) && !has_expired(&self.after, it))?;
            let order = match (old.has_record, new.has_record) {
                (false, false) => return Ok(None),
                (true, true) => old.merge.key().cmp(new.merge.key()),
                (has_old, has_new) => has_new.cmp(&has_old),
            };
            (old.is_used, new.is_used) = (order.is_le(), order.is_ge());
            let (merge, record) = match order {
                Ordering::Equal if old.merge.record().body == new.merge.record().body => continue,
                Ordering::Greater => (&new.merge, Record { body: None, ..new.merge.record() }),
                _ => (&old.merge, old.merge.record()),
            };
            let mutation =
                Mutation::of(record).ok_or_else(|| merge.damaged("an entry's key is malformed"))?;
            return Ok(Some(Difference {
                mutation,
                found: new.is_used.then(|| new.merge.record().commit),
            }));
        };
        std::iter::from_fn(move || next().transpose())
    }
}

fn has_expired(moment: &Moment, record: Record<'_>) -> bool {
    moment.has_expired(record.key, record.body.unwrap_or_default())
}

struct Side {
    merge: Merge,
    has_record: bool,
    is_used: bool,
}

impl Side {
    /// Steps onto the next entity that `counts`, unless the last has yet to be used.
    fn refill(&mut self, counts: impl Fn(Record<'_>) -> bool) -> Result<()> {
        while self.has_record && self.is_used {
            self.has_record = self.merge.advance_to_live()?;
            self.is_used = self.has_record && !counts(self.merge.record());
        }
        Ok(())
    }
}

struct Revert<'a> {
    db: &'a Db,
    states: &'a States,
    done: Reverted,
    /// Whether the entities that may hold unique values, and that have to go, are gone.
    has_cleared: bool,
}

type Batch = BTreeMap<Key, Difference>;

impl Revert<'_> {
    fn in_batches(
        &mut self,
        range: &KeyRange,
        is_wanted: impl Fn(&Mutation) -> bool,
    ) -> Result<()> {
        let (mut batch, mut size_bytes) = (Batch::new(), 0);
        for difference in self.states.differences_in(range) {
            let difference = difference?;
            let key = difference.mutation.key();
            let is_same_group = batch
                .last_key_value()
                .is_some_and(|(last, _)| last.encoded_root() == key.encoded_root());
            let factor = if is_same_group { BATCHES_PER_GROUP } else { 1 };
            if batch.len() >= factor * BATCH_KEYS || size_bytes >= factor * BATCH_BYTES {
                self.commit(std::mem::take(&mut batch))?;
                size_bytes = 0;
            }
            if is_wanted(&difference.mutation) {
                size_bytes += write_of(&difference).size_bytes();
                batch.insert(key.clone(), difference);
            }
        }
        self.commit(batch)
    }

    fn commit(&mut self, mut batch: Batch) -> Result<()> {
        let mut conflicts = 0;
        while !batch.is_empty() {
            match self.db.write_all(&Vec::from_iter(batch.values().map(write_of))) {
                Ok(_) => break,
                Err(Error::Conflict { .. }) => {
                    conflicts += 1;
                    self.leave_out_changed(&mut batch, conflicts <= MAX_CONFLICTS)?
                }
                Err(Error::Duplicate { .. }) if !self.has_cleared => {
                    self.clear_unique_values(&batch)?
                }
                // Two entities may have to swap their values, in one commit.
                Err(Error::Duplicate { key, holder, index }) => {
                    let other =
                        self.states.differences_in(&KeyRange::only(holder.encoded())).next();
                    let mut other = other.transpose()?.filter(|_| !batch.contains_key(&holder));
                    let standing = other.as_mut().map(|it| self.states.standing(self.db, it));
                    match (standing.transpose()?, other) {
                        (Some(Standing::Due), Some(other)) => batch.insert(*holder, other),
                        _ => return Err(Error::Duplicate { key, holder, index }),
                    };
                }
                Err(error) if error.is_too_large() && batch.len() > 1 => {
                    let middle = batch.keys().nth(batch.len() / 2).expect("it has two").clone();
                    let rest = batch.split_off(&middle);
                    self.commit(std::mem::replace(&mut batch, rest))?;
                }
                Err(other) => return Err(other),
            }
        }
        let puts = batch.values().filter(|it| matches!(it.mutation, Mutation::Put(_))).count();
        self.done.restored += puts as u64;
        self.done.deleted += (batch.len() - puts) as u64;
        Ok(())
    }

    fn leave_out_changed(&mut self, batch: &mut Batch, keeps_rewritten: bool) -> Result<()> {
        for (key, mut difference) in std::mem::take(batch) {
            let found = difference.found;
            match self.states.standing(self.db, &mut difference)? {
                Standing::Due if keeps_rewritten || difference.found == found => {
                    batch.insert(key, difference);
                }
                Standing::Done => {}
                Standing::Due | Standing::Overtaken => self.done.skipped += 1,
            }
        }
        Ok(())
    }

    /// Makes the later deletes first, where an index is unique. Otherwise each would be found by a commit that fails.
    fn clear_unique_values(&mut self, batch: &Batch) -> Result<()> {
        self.has_cleared = true;
        let view = Arc::clone(&*self.db.store.current_view()?);
        let (States { keys, .. }, last) =
            (self.states, batch.keys().next_back().expect("it has failed"));
        let is_unique =
            |key: &Key| view.indexes.kept_for(key.encoded()).any(|it| it.definition.is_unique());
        let later = keys.range.beyond(&KeyRange::only(last.encoded()), Direction::Forward);
        self.in_batches(&later, |it| matches!(it, Mutation::Delete(key) if is_unique(key)))
    }
}

fn write_of(Difference { mutation, found }: &Difference) -> Write<'_> {
    let write = match mutation {
        Mutation::Put(entity) => Write::put(&entity.key, &entity.properties),
        Mutation::Delete(key) => Write::delete(key),
    };
    write.expecting(Expectation::Unchanged(*found))
}
