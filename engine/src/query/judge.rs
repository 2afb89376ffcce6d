//! The evaluator, for entities that come from outside any store. `kindred-cloud` finds them on Datastore.

use std::sync::Arc;

use kindred_format::entity::EncodedProperties;
use kindred_format::index::code::NULL;
use kindred_format::index::{Collator, KEY_PROPERTY};
use kindred_format::key::{EncodedKey, Key, Partition, stored};

use super::compile::Compiled;
use super::cursor::Gap;
use super::evaluate::Evaluator;
use super::parts::SortOrder;
use super::{Cursor, Query, invalid};
use crate::record::Direction;
use crate::{Collation, CommitNumber, Entity, Result};

/// Says which entities match a query and where they stand, and follows how far its results have got.
pub struct Judge {
    query: Compiled,
    evaluator: Evaluator,
    /// Any key in the query's partition.
    sample: Key,
    selected: Option<Arc<Vec<String>>>,
    floor: Gap,
    end: Option<Gap>,
    hint: Vec<u8>,
}

/// One result.
pub struct Verdict {
    /// Whole, or as it was selected.
    pub entity: Entity,
    /// Results come in the byte order of these.
    pub position: Vec<u8>,
    /// Whether its entity makes no other.
    pub is_only: bool,
    identifying_bytes: usize,
    sorted_bytes: Option<usize>,
}

impl Verdict {
    /// The part of its position that the sorted columns make, unless its entity has several values in one of them.
    pub fn sorted_start(&self) -> Option<&[u8]> {
        Some(&self.position[..self.sorted_bytes?])
    }
}

impl Judge {
    /// Keys of `project` are the same as those without one.
    pub fn new(given: &Query, collation: Collation, project: &str) -> Result<Self> {
        let query =
            Compiled::new(given, Collator { collation, project: Some(project.to_owned()) })?;
        let [start, end] =
            [&given.start, &given.end].map(|it| it.as_ref().map(|it| query.gap_of(it)).transpose());
        let any = Key::id("K", 1)?;
        let path = stored::split(any.encoded()).unwrap_or_default().1;
        let sample = Key::from_encoded(&[&query.partition, path].concat());
        Ok(Self {
            evaluator: Evaluator::new(&query),
            sample: sample.ok_or_else(|| invalid("its namespace is malformed"))?,
            selected: given.selection.clone().map(Arc::new),
            floor: start?.unwrap_or_default(),
            end: end?,
            hint: given.start.as_ref().map(|start| start.hint.clone()).unwrap_or_default(),
            query,
        })
    }

    /// Where the query looks.
    pub fn partition(&self) -> Partition<'_> {
        self.sample.partition()
    }

    /// The whole order of the results. One of these is the key.
    pub fn columns(&self) -> Vec<SortOrder<'_>> {
        let columns = self.query.order.columns.iter().map(|column| SortOrder {
            property: column.slot.map_or(KEY_PROPERTY, |slot| self.query.slots.name(slot)),
            is_descending: column.direction == Direction::Backward,
        });
        columns.collect()
    }

    /// Whether a result can have null in the first column.
    pub fn admits_null(&self) -> bool {
        self.query.order.columns[0].slot.is_some_and(|slot| {
            self.query
                .branches
                .iter()
                .any(|branch| branch.condition(slot).is_none_or(|it| it.admits(&[NULL])))
        })
    }

    /// What the positions of those results start with.
    pub fn null_start(&self) -> Vec<u8> {
        let mut start = Vec::new();
        self.query.order.columns[0].put(&mut start, &[NULL]);
        start
    }

    /// The results that `entity` makes, where candidates come in the order of the first `sorted_columns`.
    pub fn evaluate(&mut self, entity: &Entity, sorted_columns: usize) -> Result<Vec<Verdict>> {
        let Self { query, evaluator, selected, .. } = self;
        let (key, body) = (&entity.key, entity.body());
        let is_of_kind = query.kind.as_ref().is_none_or(|kind| kind == key.kind());
        let parts =
            stored::split(key.encoded()).filter(|(own, _)| is_of_kind && **own == *query.partition);
        let Some((_, path)) = parts else { return Ok(Vec::new()) };
        evaluator.read(query, key.encoded(), body)?;
        if evaluator.evaluate(query, path).is_err() {
            return Err(invalid(format!(
                "the arrays of {key} make too many results; select fewer of them"
            )));
        }
        let sorted = &query.order.columns[..sorted_columns];
        let has_several =
            sorted.iter().filter_map(|column| column.slot).any(|it| evaluator.has_several(it));
        let select = evaluator.selector(query, body);
        let verdicts = evaluator.rows.iter().map(|row| {
            let position = evaluator.position(row);
            let values = query.order.split(position).filter(|_| !has_several);
            let lens = |values: &[_]| sorted.iter().zip(values).map(column_bytes).sum();
            let entity = match selected {
                None => entity.clone(),
                Some(_) => Entity {
                    key: key.clone(),
                    version: CommitNumber::ZERO,
                    properties: select(row),
                    selected: selected.clone(),
                },
            };
            Verdict {
                entity,
                position: position.to_vec(),
                is_only: evaluator.rows.len() == 1,
                identifying_bytes: row.identifying_bytes,
                sorted_bytes: values.as_deref().map(lens),
            }
        });
        Ok(verdicts.collect())
    }

    /// Whether all positions with this `start` lie before the results that are still to come.
    pub fn is_passed(&self, start: &[u8]) -> bool {
        self.floor.is_above(start)
    }

    /// Whether they all lie beyond the end cursor.
    pub fn is_after_end(&self, start: &[u8]) -> bool {
        self.end.as_ref().is_some_and(|end| end.is_below(start))
    }

    /// Moves on past `verdict`, unless that has been passed, as one that is not distinct has.
    pub fn pass(&mut self, verdict: &Verdict) -> bool {
        let is_new = !self.is_passed(&verdict.position);
        if is_new {
            self.floor.move_after(&verdict.position[..verdict.identifying_bytes]);
        }
        is_new
    }

    /// That of the start cursor.
    pub fn hint(&self) -> &[u8] {
        &self.hint
    }

    /// The place after the last result that has been passed.
    pub fn cursor(&self, hint: &[u8]) -> Cursor {
        let hint = if hint.len() <= u16::MAX.into() { hint.to_vec() } else { Vec::new() };
        Cursor { hint, ..self.query.cursor_at(self.floor.clone()) }
    }
}

/// A path has one more byte at its end.
fn column_bytes((column, value): (&super::position::Column, &crate::record::KeyBuffer)) -> usize {
    value.len() + usize::from(column.slot.is_none())
}

/// `query` in whatever order suits it.
pub fn without_order(query: Query) -> Query {
    Query { order: Vec::new(), ..query }
}

/// The query for the entities that the figures of `query`, which has no groups, are about.
pub fn without_figures(query: &Query) -> Result<Query> {
    match query.grouping.as_ref().is_none_or(|grouping| grouping.having.is_empty()) {
        true => Ok(query.without_figures()),
        false => Err(invalid("HAVING needs GROUP BY")),
    }
}
