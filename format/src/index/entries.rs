//! The entries that an entity has in an index: one for each combination of its values.

use std::ops::Range;

use super::StoredIndex;
use super::code::{self, Collator};
use crate::entity::encoding::NULL;
use crate::entity::{Body, Value, quantity};
use crate::key::stored;
use crate::limits::{MAX_ENTITY_INDEX_BYTES, MAX_ENTITY_INDEX_ENTRIES};

/// The body of an entry that is not the only combination of its entity: a null property `m`.
const ONE_OF_SEVERAL: Body<'static> = Body { shape: &[1, b'm', NULL], values: &[] };

/// Whether an entry with `body` has all the values that its entity has for the index's properties.
#[inline]
pub fn is_sole(body: Body<'_>) -> bool {
    body.shape.is_empty()
}

/// An entity would have more entries, or bytes of them, than the limits allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooManyEntries;

/// One entry of an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// Its stored key.
    pub key: &'a [u8],
    /// What is stored under that.
    pub body: Body<'static>,
}

/// Entries of one entity. Its buffers are used again after [`clear`](Self::clear).
#[derive(Debug, Default)]
pub struct Entries {
    bytes: Vec<u8>,
    /// The place of each key, and whether it is sole.
    places: Vec<(Range<usize>, bool)>,
    code_bytes: Vec<u8>,
    codes: Vec<Range<usize>>,
    /// For each property, which of `codes` are its own and which of those is in use.
    columns: Vec<(Range<usize>, usize)>,
    spelled: u128,
}

impl Entries {
    /// Forgets all entries.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.places.clear();
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.places.len()
    }

    /// What the last [`add`](Self::add) found for [`StoredIndex::spelled`].
    pub fn spelled(&self) -> u128 {
        self.spelled
    }

    /// The entries in the order that they were added.
    pub fn iter(&self) -> impl Iterator<Item = Entry<'_>> + Clone {
        self.places.iter().map(|(place, is_sole)| Entry {
            key: self.bytes.get(place.clone()).unwrap_or_default(),
            body: if *is_sole { Body::default() } else { ONE_OF_SEVERAL },
        })
    }

    /// Adds, in key order, the entries that an entity of the index's kind has in `index`. If the
    /// list would then be past the limits for one entity, it adds none.
    pub fn add(
        &mut self,
        index: &StoredIndex,
        collator: &Collator,
        key: &[u8],
        body: Body<'_>,
    ) -> Result<(), TooManyEntries> {
        let Some(([_, partition @ ..], path)) = stored::split(key) else { return Ok(()) };
        // Expiry must find unindexed times too, and tell them from integers.
        let natural = Collator::default();
        let collator = if index.definition.is_expiry() && !collator.is_natural() {
            &natural
        } else {
            collator
        };
        if !self.read_codes(index.definition.properties(), collator, body) {
            return Ok(());
        }
        let is_sole = self.columns.iter().all(|(codes, _)| codes.len() == 1);
        let (earlier_bytes, earlier_count) = (self.bytes.len(), self.places.len());
        let by_ancestor = index.definition.is_by_ancestor();
        let scopes = stored::elements(path).take(if by_ancestor { usize::MAX } else { 1 });
        for (_, ancestor_len) in scopes {
            loop {
                let start = self.bytes.len();
                self.bytes.extend_from_slice(&index.id.root());
                self.bytes.extend_from_slice(partition);
                if by_ancestor {
                    self.bytes.extend_from_slice(path.get(..ancestor_len).unwrap_or_default());
                    self.bytes.push(stored::END_OF_PATH);
                }
                for (_, chosen) in &self.columns {
                    let code =
                        self.codes.get(*chosen).and_then(|at| self.code_bytes.get(at.clone()));
                    self.bytes.extend_from_slice(code.unwrap_or_default());
                }
                self.bytes.extend_from_slice(path);
                self.places.push((start..self.bytes.len(), is_sole));
                if self.places.len() > MAX_ENTITY_INDEX_ENTRIES
                    || self.bytes.len() > MAX_ENTITY_INDEX_BYTES
                {
                    self.bytes.truncate(earlier_bytes);
                    self.places.truncate(earlier_count);
                    return Err(TooManyEntries);
                }
                if !self.next_combination() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Finds each property's distinct codes, in order, and says whether the entity is listed.
    fn read_codes(&mut self, properties: &[String], collator: &Collator, body: Body<'_>) -> bool {
        let Self { code_bytes, codes, columns, spelled, .. } = self;
        *spelled = 0;
        code_bytes.clear();
        codes.clear();
        columns.clear();
        for name in properties {
            let first = codes.len();
            collator.visit_values(body, name, &mut |property| {
                if let (Value::String(text), None) = (&property.value, property.meaning)
                    && (quantity::spells_number(text) || quantity::spelled_time(text).is_some())
                {
                    *spelled |= 1 << columns.len();
                }
                let start = code_bytes.len();
                collator.put(code_bytes, &property);
                code_bytes.truncate(start + crate::limits::MAX_INDEXED_CODE_BYTES);
                codes.push(start..code_bytes.len());
            });
            match codes.len() - first {
                0 if columns.is_empty() && !collator.is_natural() => return false,
                0 => {
                    codes.push(code_bytes.len()..code_bytes.len() + 1);
                    code_bytes.push(if collator.is_natural() { code::NULL } else { code::ABSENT });
                }
                1 => {}
                _ => {
                    let mut own = codes.split_off(first);
                    own.sort_unstable_by_key(|at| code_bytes.get(at.clone()));
                    own.dedup_by_key(|at| code_bytes.get(at.clone()));
                    // More than this many make too many entries whatever the others have.
                    codes.extend(own.into_iter().take(MAX_ENTITY_INDEX_ENTRIES + 1));
                }
            }
            columns.push((first..codes.len(), first));
        }
        true
    }

    /// Counts on like an odometer, and says whether there was a next combination.
    fn next_combination(&mut self) -> bool {
        self.columns.iter_mut().rev().any(|(codes, chosen)| {
            *chosen = if *chosen + 1 < codes.end { *chosen + 1 } else { codes.start };
            *chosen != codes.start
        })
    }
}
