//! Decides whether an entity matches, and gives the position of each result that it makes.

use std::ops::Range;

use kindred_format::entity::{Body, Properties, Property};
use kindred_format::index::code::NULL;
use kindred_format::key::stored;
use kindred_format::limits::MAX_ENTITY_INDEX_ENTRIES;
use smallvec::SmallVec;

use super::compile::{Branch, Compiled, Slot, is_in};
use super::mixture::AllForms;
use crate::record::Direction;

/// Bounds the positions of one entity's results, whose selected arrays multiply.
const MAX_POSITION_BYTES: usize = 256 << 20;

/// An entity's selected arrays make more results than can be held.
pub(super) struct TooManyResults;

#[derive(Clone)]
struct Code {
    bytes: Range<usize>,
    /// Which of the property's values it is, in the order that the entity has them.
    ordinal: usize,
}

/// The ordinal of the null that stands for a missing property.
const MISSING: usize = usize::MAX;

/// One result of the entity that was last evaluated.
pub(super) struct Row {
    position: Range<usize>,
    /// How many bytes of the position identify it.
    pub identifying_bytes: usize,
    /// The number of the code that is taken for each selected property.
    chosen: SmallVec<[usize; 3]>,
}

/// Holds the values of one entity at a time.
#[derive(Default)]
pub(super) struct Evaluator {
    code_bytes: Vec<u8>,
    codes: Vec<Code>,
    /// For each slot, its distinct codes in order.
    slots: Vec<Range<usize>>,
    positions: Vec<u8>,
    pub rows: Vec<Row>,
    /// What has been seen of each slot, in the query and in all entities so far.
    pub forms: AllForms,
}

impl Evaluator {
    pub fn new(query: &Compiled) -> Self {
        Self { forms: query.slots.forms.clone(), ..Self::default() }
    }

    fn clear(&mut self) {
        self.code_bytes.clear();
        self.codes.clear();
        self.slots.clear();
    }

    /// Takes the values from the entity under the stored `key`. It fails at a [mixture](super::mixture).
    #[inline]
    pub fn read(&mut self, query: &Compiled, key: &[u8], body: Body<'_>) -> crate::Result<()> {
        self.clear();
        let Self { code_bytes, codes, slots, forms, .. } = self;
        for (name, forms) in query.slots.names.iter().zip(forms) {
            let first = codes.len();
            query.collator.visit_values(body, name, &mut |property| {
                let start = code_bytes.len();
                forms.add_value(&property);
                query.collator.put(code_bytes, &property);
                codes.push(Code { bytes: start..code_bytes.len(), ordinal: codes.len() - first });
            });
            forms.check(key, name)?;
            if codes.len() == first && query.collator.is_natural() {
                codes
                    .push(Code { bytes: code_bytes.len()..code_bytes.len() + 1, ordinal: MISSING });
                code_bytes.push(NULL);
            }
            if codes.len() > first + 1 {
                let mut own = codes.split_off(first);
                own.sort_by_key(|code| &code_bytes[code.bytes.clone()]);
                own.dedup_by_key(|code| &code_bytes[code.bytes.clone()]);
                codes.append(&mut own);
            }
            slots.push(first..codes.len());
        }
        Ok(())
    }

    /// Takes the one code, if any, that each slot has.
    #[inline]
    pub fn read_codes<'a>(&mut self, codes: impl Iterator<Item = Option<&'a [u8]>>) {
        self.clear();
        for code in codes {
            let (first, start) = (self.codes.len(), self.code_bytes.len());
            self.code_bytes.extend_from_slice(code.unwrap_or_default());
            self.codes
                .extend(code.map(|code| Code { bytes: start..start + code.len(), ordinal: 0 }));
            self.slots.push(first..self.codes.len());
        }
    }

    #[inline]
    pub fn code_count(&self) -> usize {
        self.codes.len()
    }

    #[cfg(feature = "internals")]
    pub fn has_several(&self, Slot(slot): Slot) -> bool {
        self.slots[slot].len() > 1
    }

    #[inline]
    fn code(&self, number: usize) -> &[u8] {
        &self.code_bytes[self.codes[number].bytes.clone()]
    }

    #[inline]
    pub fn position(&self, row: &Row) -> &[u8] {
        &self.positions[row.position.clone()]
    }

    /// The numbers of the codes of `slot` that `branch` lets a result be sorted by, in order.
    #[inline]
    fn candidates(&self, branch: &Branch, slot: Slot) -> impl DoubleEndedIterator<Item = usize> {
        let condition = branch.condition(slot);
        let admits =
            move |&number: &usize| condition.is_none_or(|own| own.admits(self.code(number)));
        self.slots[slot.0].clone().filter(admits)
    }

    #[inline]
    fn meets(&self, branch: &Branch, path: &[u8]) -> bool {
        let is_child = |parent_len| stored::elements(&path[parent_len..]).count() == 1;
        let is_missing =
            |Slot(slot)| self.slots[slot].clone().all(|it| self.codes[it].ordinal == MISSING);
        branch.conditions.iter().all(|condition| {
            let codes = || self.slots[condition.slot.0].clone().map(|number| self.code(number));
            condition.equalities.iter().all(|set| codes().any(|code| is_in(set, code)))
                && (condition.range.is_none() || codes().any(|code| condition.admits(code)))
        }) && branch.missing.iter().all(|&(slot, is_wanted)| is_missing(slot) == is_wanted)
            && branch.keys.contains(path)
            && branch.parent_len.is_none_or(is_child)
    }

    /// Finds the [`rows`](Self::rows) of the entity at `path`, whose values have been read.
    #[inline]
    pub fn evaluate(&mut self, query: &Compiled, path: &[u8]) -> Result<(), TooManyResults> {
        self.rows.clear();
        let mut positions = std::mem::take(&mut self.positions);
        positions.clear();
        for branch in &query.branches {
            if !self.meets(branch, path) {
                continue;
            }
            let earlier_rows = self.rows.len();
            self.add_rows(query, branch, path, &mut positions)?;
            if earlier_rows > 0 {
                // A result that several branches make has the first of their positions.
                let position = |row: &Row| &positions[row.position.clone()];
                self.rows
                    .sort_by(|a, b| a.chosen.cmp(&b.chosen).then(position(a).cmp(position(b))));
                self.rows.dedup_by(|later, earlier| later.chosen == earlier.chosen);
            }
        }
        self.positions = positions;
        Ok(())
    }

    #[inline]
    fn add_rows(
        &mut self,
        query: &Compiled,
        branch: &Branch,
        path: &[u8],
        positions: &mut Vec<u8>,
    ) -> Result<(), TooManyResults> {
        let selected = query.selected();
        let choices: SmallVec<[SmallVec<[usize; 2]>; 3]> =
            selected.iter().map(|&slot| self.candidates(branch, slot).collect()).collect();
        let combinations =
            choices.iter().fold(1usize, |count, own| count.saturating_mul(own.len()));
        'rows: for mut combination in 0..combinations {
            let choose = |own: &SmallVec<[usize; 2]>| {
                let chosen = own[combination % own.len()];
                combination /= own.len();
                chosen
            };
            let chosen: SmallVec<[usize; 3]> = choices.iter().map(choose).collect();
            let (start, mut identifying_bytes) = (positions.len(), 0);
            for (number, column) in query.order.columns.iter().enumerate() {
                let code_of = |slot| match selected.iter().position(|&other| other == slot) {
                    Some(place) => Some(chosen[place]),
                    None if column.direction == Direction::Forward => {
                        self.candidates(branch, slot).next()
                    }
                    None => self.candidates(branch, slot).next_back(),
                };
                match column.slot.map(code_of) {
                    None => column.put(positions, path),
                    Some(Some(code)) => column.put(positions, self.code(code)),
                    Some(None) => break 'rows,
                }
                if number < query.order.identifying_len() {
                    identifying_bytes = positions.len() - start;
                }
            }
            // One array is bounded by its entity. Several multiply.
            if combinations > MAX_ENTITY_INDEX_ENTRIES.max(self.codes.len())
                || positions.len() > MAX_POSITION_BYTES
            {
                return Err(TooManyResults);
            }
            self.rows.push(Row { position: start..positions.len(), identifying_bytes, chosen });
        }
        Ok(())
    }

    /// Gives a function that makes the selected properties of a row of the entity with `body`.
    pub fn selector<'a>(
        &'a self,
        query: &'a Compiled,
        body: Body<'a>,
    ) -> impl Fn(&Row) -> Properties {
        let values_of = |&slot| {
            let mut values = SmallVec::<[Property<'a>; 1]>::new();
            query
                .collator
                .visit_values(body, query.slots.name(slot), &mut |value| values.push(value));
            (query.slots.name(slot), values)
        };
        let values: SmallVec<[_; 3]> = query.selected().iter().map(values_of).collect();
        move |row| {
            let ordinals = row.chosen.iter().map(|&code| self.codes[code].ordinal);
            values
                .iter()
                .zip(ordinals)
                .filter_map(|((name, own), ordinal)| Some((name, own.get(ordinal)?.clone())))
                .collect()
        }
    }
}
