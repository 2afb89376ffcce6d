//! Entities in key order.

use std::fmt;
use std::iter::FusedIterator;
use std::ops::Bound;

use kindred_format::entity::{EncodedProperties, Properties};
use kindred_format::key::{EncodedKey, Key, Partition, stored};
use kindred_format::space;

use super::{Model, rules};
use crate::query::Source;
use crate::record::{Direction, KeyBuffer, KeyRange, successor};
use crate::tree::{Merge, View};
use crate::{Entity, Result};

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
    finished: bool,
}

impl Scan {
    pub(super) fn new(source: Source, range: KeyRange) -> Self {
        Self { source, range, front: None, back: None, finished: false }
    }

    /// Roughly how many entities the whole scan gives, for showing progress. It reads none of them,
    /// and also counts old versions that have not been merged away.
    pub fn estimated_len(&self) -> u64 {
        let view = &self.source.moment.view;
        view.check_process().map_or(0, |()| view.estimate(&self.range, None))
    }

    /// Keeps the entities of `M`'s kind, and loads each as an `M`.
    pub fn models<M: Model>(self) -> impl DoubleEndedIterator<Item = Result<(Key, M)>> {
        let of_kind =
            self.filter(|found| !matches!(found, Ok(entity) if entity.key.kind() != M::KIND));
        of_kind.map(|found| {
            found.and_then(|entity| entity.to_model().map(|model| (entity.key, model)))
        })
    }

    /// Inlined, its ways to fail make the compiler copy each entity piecemeal, which slows a scan by a sixth.
    #[inline(never)]
    fn advance(&mut self, direction: Direction) -> Result<bool> {
        self.source.moment.view.check_process()?;
        let near = if direction == Direction::Forward { &mut self.front } else { &mut self.back };
        near.get_or_insert_with(|| self.source.merge(self.range.clone(), direction, None))
            .advance_to_live()
    }

    #[inline(always)]
    fn step(&mut self, direction: Direction) -> Option<Result<Entity>> {
        // It stays set unless an entity is found.
        if std::mem::replace(&mut self.finished, true) {
            return None;
        }
        match self.advance(direction) {
            Ok(true) => {}
            Ok(false) => return None,
            Err(error) => return Some(Err(error)),
        }
        let (merge, far) = match direction {
            Direction::Forward => (self.front.as_ref()?, &self.back),
            Direction::Backward => (self.back.as_ref()?, &self.front),
        };
        let record = merge.record();
        // The far end stands on the last entity that it gave.
        if far.as_ref().is_some_and(|far| far.key() == record.key) {
            return None;
        }
        let properties = Properties::from_body(record.body.unwrap_or_default());
        Some(match Key::from_encoded(record.key) {
            Some(key) if key.is_complete() => {
                self.finished = false;
                Ok(Entity { key, version: record.commit, properties })
            }
            _ => Err(merge.damaged("an entry's key is malformed")),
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
pub(super) fn between(view: &View, start: Bound<&Key>, end: Bound<&Key>) -> Result<KeyRange> {
    let at = |key| {
        rules::complete_key(&view.settings, key).map(|key| KeyBuffer::from_slice(key.encoded()))
    };
    let all = KeyRange::prefixed(&[space::ENTITIES]);
    let start = match start {
        Bound::Included(key) => at(key)?,
        Bound::Excluded(key) => successor(&at(key)?),
        Bound::Unbounded => all.start,
    };
    let end = match end {
        Bound::Included(key) => successor(&at(key)?),
        Bound::Excluded(key) => at(key)?,
        Bound::Unbounded => all.end,
    };
    Ok(KeyRange { start, end })
}

pub(super) fn of_tree(view: &View, ancestor: &Key) -> Result<KeyRange> {
    Ok(KeyRange::prefixed(rules::complete_key(&view.settings, ancestor)?.encoded()))
}

pub(super) fn of_namespace(namespace: &str) -> Result<KeyRange> {
    Ok(KeyRange::prefixed(&stored::partition_prefix(Partition::new("", "", namespace)?)))
}
