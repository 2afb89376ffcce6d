//! What a scan or a query reads: one moment of the store, under any writes of the reader's own.

use kindred_format::CommitNumber;
use kindred_format::entity::{EncodedProperties, Properties};
use kindred_format::key::{EncodedKey, Key};

use crate::Result;
use crate::record::{Direction, KeyRange, range_holding};
use crate::tree::{Merge, Moment, RecordBuffer};

#[derive(Clone)]
pub(crate) struct Source {
    pub moment: Moment,
    /// Puts and deletes that the store does not have, in key order.
    pub own_writes: Vec<(Key, Option<Properties>)>,
    /// Trees of which the reader has deleted all that the store has, in order.
    pub deleted_trees: Vec<KeyRange>,
}

impl From<Moment> for Source {
    #[inline]
    fn from(moment: Moment) -> Self {
        Self { moment, own_writes: Vec::new(), deleted_trees: Vec::new() }
    }
}

impl Source {
    fn own_from(&self, start: &[u8]) -> usize {
        self.own_writes.partition_point(|(key, _)| key.encoded() < start)
    }

    #[inline]
    pub fn own_writes_in(&self, range: &KeyRange) -> &[(Key, Option<Properties>)] {
        self.own_writes
            .get(self.own_from(&range.start)..self.own_from(&range.end))
            .unwrap_or_default()
    }

    /// Like a walk, it gives an entity even if that has [expired](Moment::has_expired).
    #[inline]
    pub fn get(&self, key: &[u8]) -> Result<Option<(CommitNumber, Properties)>> {
        match self.own_writes.get(self.own_from(key)).filter(|(own, _)| own.encoded() == key) {
            Some((_, own)) => Ok(own.clone().map(|properties| (CommitNumber::ZERO, properties))),
            None if range_holding(&self.deleted_trees, key).is_some() => Ok(None),
            None => self.moment.get(key),
        }
    }

    /// Walks `range`, or what it has of the escaped `kind`, through [`Merge::advance_to_live`].
    #[inline]
    pub fn merge(&self, range: KeyRange, direction: Direction, kind: Option<&[u8]>) -> Merge {
        let own = self.own_writes_in(&range);
        let mut merge = Merge::new(self.moment.view.store, range, direction).of_kind(kind);
        if !own.is_empty() {
            let mut buffer = RecordBuffer::default();
            let push = |(key, properties): &(Key, Option<Properties>)| {
                let body = properties.as_ref().map(Properties::body);
                buffer.push(key.encoded(), body);
            };
            match direction {
                Direction::Forward => own.iter().for_each(push),
                Direction::Backward => own.iter().rev().for_each(push),
            }
            merge.add_buffered(buffer);
        }
        if !self.deleted_trees.is_empty() {
            merge.hide(self.deleted_trees.clone());
        }
        self.moment.add_live_to(merge)
    }
}
