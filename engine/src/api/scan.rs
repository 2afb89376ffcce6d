//! Entities in key order.

use std::fmt;
use std::iter::FusedIterator;
use std::ops::{Bound, RangeBounds};

use kindred_format::key::{EncodedKey, Key};

use super::{Confinement, Model, Models};
use crate::entity::LentKey;
use crate::query::Source;
use crate::record::{Direction, KeyBuffer, KeyRange, Record, successor};
use crate::tree::{Merge, View};
use crate::{Entity, EntityRef, Result};

/// An iterator over entities in key order, all from one snapshot. [`rev`](Iterator::rev) gives them
/// backward. After an error it gives nothing more.
///
/// It holds no lock, and may outlive its store. Like a [`Snapshot`](crate::Snapshot), it keeps
/// files and memory from being freed while it lives.
#[must_use = "a scan reads nothing until it is iterated"]
pub struct Scan {
    source: Source,
    range: KeyRange,
    /// Each end is set up when it is first used. Both walk the whole range, until they meet.
    front: Option<Merge>,
    back: Option<Merge>,
    may_expire: bool,
    finished: bool,
}

impl Scan {
    pub(super) fn new(source: Source, range: KeyRange) -> Self {
        source.moment.view.meters.count_scan();
        let may_expire = source.moment.view.indexes.may_expire();
        Self { source, range, front: None, back: None, may_expire, finished: false }
    }

    /// Roughly how many entities the whole scan gives, for showing progress. It reads none of them,
    /// and also counts old versions that have not been merged away.
    pub fn estimated_len(&self) -> u64 {
        let moment = &self.source.moment;
        moment.view.check_process().map_or(0, |()| moment.estimate(&self.range, None))
    }

    /// Keeps the entities of `M`'s kind, and loads each as an `M`.
    pub fn models<M: Model>(self) -> Models<M, Self> {
        Models::new(self, |_, _| Ok(()))
    }

    /// Lends the next entity. This is [`next`](Iterator::next) with no allocation, and the two can be mixed.
    ///
    /// ```
    /// # use kindred_db::{Db, Key, Properties};
    /// # let folder = tempfile::tempdir()?;
    /// # let db = Db::open(folder.path())?;
    /// # db.put(&Key::id("Order", 1)?, &Properties::new().with("total", 19.5))?;
    /// let (mut scan, mut sum) = (db.scan(..)?, 0.0);
    /// while let Some(order) = scan.next_ref()? {
    ///     sum += order.get_f64("total").unwrap_or(0.0);
    /// }
    /// assert_eq!(sum, 19.5);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline(always)]
    pub fn next_ref(&mut self) -> Result<Option<EntityRef<'_>>> {
        Ok(if self.advance_forward()? { self.lend(&self.front) } else { None })
    }

    /// Like [`next_ref`](Self::next_ref), from the other end.
    #[inline]
    pub fn next_back_ref(&mut self) -> Result<Option<EntityRef<'_>>> {
        Ok(if self.advance(Direction::Backward)? { self.lend(&self.back) } else { None })
    }

    #[inline(always)]
    fn advance_forward(&mut self) -> Result<bool> {
        if let (Some(front), None, false) =
            (&mut self.front, &self.back, self.finished | self.may_expire)
            && self.source.moment.view.process.is_current()
            && front.advance_to_alike()
        {
            return Ok(true);
        }
        self.advance(Direction::Forward)
    }

    /// Inlined, its ways to fail make the compiler copy each entity piecemeal, which slows a scan by a sixth.
    #[inline(never)]
    fn advance(&mut self, direction: Direction) -> Result<bool> {
        // It stays set unless an entity is found.
        if std::mem::replace(&mut self.finished, true) {
            return Ok(false);
        }
        self.source.moment.view.check_process()?;
        let (near, far) = match direction {
            Direction::Forward => (&mut self.front, &self.back),
            Direction::Backward => (&mut self.back, &self.front),
        };
        let near =
            near.get_or_insert_with(|| self.source.merge(self.range.clone(), direction, None));
        // The far end stands on the last entity that it gave.
        while near.advance_to_live()? && far.as_ref().is_none_or(|far| far.key() != near.key()) {
            let has_expired = |Record { key, body, .. }| {
                self.source.moment.has_expired(key, body.unwrap_or_default())
            };
            if !(self.may_expire && has_expired(near.record())) {
                self.finished = false;
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[inline(always)]
    fn lend<'a>(&'a self, end: &'a Option<Merge>) -> Option<EntityRef<'a>> {
        let (Record { key, commit, body }, layout) = end.as_ref()?.record_with_layout();
        let key = LentKey::Stored { bytes: key, folder: &self.source.moment.view.folder };
        Some(EntityRef { key, version: commit, body: body?, layout })
    }

    #[inline(always)]
    fn step(&mut self, direction: Direction) -> Option<Result<Entity>> {
        match if direction == Direction::Forward {
            self.advance_forward()
        } else {
            self.advance(direction)
        } {
            Ok(true) => {}
            Ok(false) => return None,
            Err(error) => return Some(Err(error)),
        }
        let end = if direction == Direction::Forward { &self.front } else { &self.back };
        let (merge, entity) = (end.as_ref()?, self.lend(end)?);
        Some(match Key::from_encoded(merge.key()) {
            Some(key) if key.is_complete() => Ok(entity.with_key(key)),
            _ => {
                self.finished = true;
                Err(merge.damaged("an entry's key is malformed"))
            }
        })
    }
}

impl Iterator for Scan {
    type Item = Result<Entity>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.step(Direction::Forward)
    }
}

impl DoubleEndedIterator for Scan {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.step(Direction::Backward)
    }
}

impl FusedIterator for Scan {}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan").field("commit", &self.source.moment.at).finish_non_exhaustive()
    }
}

/// The stored keys of the entities between two bounds.
pub(super) fn between(
    view: &View,
    confinement: &Confinement,
    range: impl RangeBounds<Key>,
) -> Result<KeyRange> {
    let at = |key| {
        confinement
            .complete_key(&view.settings, key)
            .map(|key| KeyBuffer::from_slice(key.encoded()))
    };
    let all = confinement.all_keys()?;
    let start = match range.start_bound() {
        Bound::Included(key) => at(key)?,
        Bound::Excluded(key) => successor(&at(key)?),
        Bound::Unbounded => all.start,
    };
    let end = match range.end_bound() {
        Bound::Included(key) => successor(&at(key)?),
        Bound::Excluded(key) => at(key)?,
        Bound::Unbounded => all.end,
    };
    Ok(KeyRange { start, end })
}

pub(super) fn of_tree(view: &View, confinement: &Confinement, ancestor: &Key) -> Result<KeyRange> {
    Ok(KeyRange::prefixed(confinement.complete_key(&view.settings, ancestor)?.encoded()))
}
