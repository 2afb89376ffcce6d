//! One way to find a branch's candidates: ranges of the entities themselves, or of one index.
//!
//! The entities are treated as an index that has no properties.

use kindred_format::index::{StoredIndex, code};
use kindred_format::key::stored::END_OF_PATH;
use kindred_format::limits::MAX_INDEXED_CODE_BYTES;
use smallvec::SmallVec;

use crate::query::compile::{Branch, Compiled, Condition, Slot};
use crate::query::intervals::Intervals;
use crate::record::{Direction, KeyBuffer, KeyRange, followed_by, joined};

/// The most ranges that a query walks side by side. Beyond it, it walks from the first to the last.
const MAX_SPANS: usize = 10_000;

/// One range of stored keys, all of which start with `prefix`.
#[derive(Clone, PartialEq)]
pub(in crate::query) struct Span {
    /// Ends with the codes of the fixed properties.
    pub prefix: KeyBuffer,
    pub range: KeyRange,
}

/// A *place* is the number of one of the index's properties, or their count for the key.
#[derive(Clone, PartialEq)]
pub(in crate::query) struct Access {
    /// The index's number in the catalog's list, or `None` for the entities.
    pub index: Option<usize>,
    pub key_place: usize,
    /// The bytes of each stored key before the first code.
    pub start_bytes: usize,
    /// How many properties have one value in each span.
    pub fixed: usize,
    pub spans: Vec<Span>,
    /// The place of each of the query's first columns, as far as a walk can give them in order.
    pub ordered: SmallVec<[usize; 4]>,
    /// The place of each of the query's slots, if the index has them all.
    pub covering: Option<SmallVec<[usize; 4]>>,
    /// Whether an entry says too little of its entity, which may have expired or have a mixture.
    pub needs_entity: bool,
    /// Whether it leads only to entities that the branch matches.
    pub is_tight: bool,
    /// Whether each span is no wider than the filters that it serves.
    pub has_exact_spans: bool,
    /// Whether any filter narrows it.
    pub is_narrowed: bool,
}

fn within(
    prefix: &[u8],
    intervals: &Intervals,
    room: usize,
    bound: fn(&KeyRange) -> KeyRange,
) -> Vec<Span> {
    let hull = (intervals.ranges().len() > room).then(|| intervals.hull());
    let span = |range: &KeyRange| {
        let KeyRange { start, end } = bound(range);
        let range = KeyRange { start: joined(prefix, &start), end: joined(prefix, &end) };
        Span { prefix: KeyBuffer::from_slice(prefix), range }
    };
    hull.as_ref().unwrap_or(intervals).ranges().iter().map(span).collect()
}

/// The range of an index's codes that holds every whole code in `range`.
fn as_indexed(KeyRange { start, end }: &KeyRange) -> KeyRange {
    let end = match code::cut(end) {
        cut if cut.len() < end.len() => followed_by(cut, code::AFTER),
        _ => KeyBuffer::from_slice(end),
    };
    KeyRange { start: KeyBuffer::from_slice(code::cut(start)), end }
}

impl Access {
    /// The entities whose paths are in `keys`.
    pub fn scan(query: &Compiled, keys: &Intervals, is_tight: bool) -> Self {
        let room = MAX_SPANS / query.branches.len().max(1);
        Self {
            index: None,
            key_place: 0,
            start_bytes: query.partition.len(),
            fixed: 0,
            spans: within(&query.partition, keys, room, KeyRange::clone),
            has_exact_spans: keys.ranges().len() <= room,
            ordered: query.order.columns[0].slot.is_none().then_some(0).into_iter().collect(),
            covering: None,
            needs_entity: false,
            is_tight,
            is_narrowed: !keys.is_all(),
        }
    }

    /// The entries of `index` that `branch` can match, unless the index lacks some of its entities.
    pub fn through(
        query: &Compiled,
        branch: &Branch,
        number: usize,
        index: &StoredIndex,
        may_expire: bool,
    ) -> Option<Self> {
        let names = index.definition.properties();
        let slots: SmallVec<[_; 4]> = names.iter().map(|name| query.slots.find(name)).collect();
        if slots
            .first()
            .is_some_and(|first| !first.is_some_and(|slot| query.requires(branch, slot)))
        {
            return None;
        }
        let mut start = KeyBuffer::from_slice(&index.id.root());
        start.extend_from_slice(&query.partition[1..]);
        let mut scope = Intervals::all();
        if index.definition.is_by_ancestor() {
            let ancestor = branch.ancestor.as_ref()?;
            start.extend_from_slice(&followed_by(ancestor, END_OF_PATH));
            scope = Intervals::union([KeyRange::prefixed(ancestor)]);
        }
        let (start_bytes, room) = (start.len(), MAX_SPANS / query.branches.len());
        let condition_at = |place: usize| slots.get(place)?.and_then(|slot| branch.condition(slot));

        let (mut prefixes, mut fixed) = (vec![start], 0);
        while let Some(set) = condition_at(fixed).and_then(|condition| {
            let count_in =
                |slots: &[_]| slots.iter().filter(|&&other| other == Some(condition.slot)).count();
            // The last place of a property is kept for its inequalities.
            let is_needed = condition.range.is_some() && count_in(&slots[fixed + 1..]) == 0;
            condition.equalities.get(count_in(&slots[..fixed])).filter(|_| !is_needed)
        }) && prefixes.len() * set.len() <= room
        {
            let extend = |prefix: &KeyBuffer| {
                let prefix = KeyBuffer::from_slice(prefix);
                set.iter().map(move |member| joined(&prefix, code::cut(member)))
            };
            (prefixes, fixed) = (prefixes.iter().flat_map(extend).collect(), fixed + 1);
            prefixes.dedup();
        }

        let range = condition_at(fixed).and_then(|condition| condition.range.as_ref());
        let is_by_key = fixed == names.len();
        let (everything, room) = (Intervals::all(), room / prefixes.len().max(1));
        let spans = prefixes.iter().flat_map(|prefix| match range {
            None if is_by_key => within(prefix, &branch.keys, room, KeyRange::clone),
            range => within(prefix, range.unwrap_or(&everything), room, as_indexed),
        });

        let (mut ordered, mut next_free) = (SmallVec::new(), fixed);
        for column in &query.order.columns {
            let has_one_set = |own: &Condition| own.range.is_none() && own.equalities.len() == 1;
            let fixed_place = slots[..fixed].iter().position(|&slot| slot == column.slot);
            let place =
                match fixed_place.filter(|&place| condition_at(place).is_some_and(has_one_set)) {
                    Some(place) => place,
                    None if column.slot.is_none() && next_free == names.len() => next_free,
                    None if column.slot.is_some() && slots.get(next_free) == Some(&column.slot) => {
                        next_free
                    }
                    None => break,
                };
            ordered.push(place);
            next_free += usize::from(place == next_free);
            if column.slot.is_none() {
                break;
            }
        }

        let may_be_mixed = |(place, slot): (usize, &Option<Slot>)| {
            index.spelled >> place & 1 == 1
                && slot.is_some_and(|it| query.slots.forms[it.0].is_watched())
        };
        let needs_entity = may_expire
            || query.branches.iter().any(|branch| !branch.missing.is_empty())
            || slots.iter().enumerate().skip(fixed + 1).any(may_be_mixed);
        let served = fixed + usize::from(range.is_some());
        let bounded = range.unwrap_or(&branch.keys).ranges();
        let is_uncut = |own: &KeyRange| own.start.len().max(own.end.len()) < MAX_INDEXED_CODE_BYTES;
        let place_of = |name: &String| names.iter().position(|own| own == name);
        Some(Self {
            index: Some(number),
            key_place: names.len(),
            start_bytes,
            fixed,
            spans: spans.collect(),
            has_exact_spans: bounded.len() <= room && bounded.iter().all(is_uncut),
            ordered,
            covering: query
                .slots
                .names
                .iter()
                .map(place_of)
                .collect::<Option<_>>()
                .filter(|_| !needs_entity),
            needs_entity,
            is_tight: served == branch.test_count() && (is_by_key || branch.keys == scope),
            is_narrowed: served > 0 || scope != everything,
        })
    }

    /// Whether a walk gives the entities in the very order of their results.
    pub fn is_fully_ordered(&self) -> bool {
        self.ordered.last() == Some(&self.key_place)
    }

    /// Whether an entry that has all its entity's values is a result as it stands, with its rank for
    /// a position, so that the evaluator has nothing to add.
    pub fn gives_results(&self, query: &Compiled) -> bool {
        matches!(&query.branches[..], [only] if only.parent_len.is_none())
            && self.is_tight
            && self.has_exact_spans
            && !self.needs_entity
            && self.ordered.len() == query.order.columns.len()
            && query.order.distinct_len.is_none()
            && query.selected().is_empty()
    }

    /// Whether a walk's order says anything about that of the results.
    pub fn is_partly_ordered(&self) -> bool {
        self.ordered.iter().any(|&place| place >= self.fixed)
    }

    /// The direction in which each place is walked. One that gives no order follows the one before.
    pub fn directions(&self, query: &Compiled) -> SmallVec<[Direction; 4]> {
        let mut direction = Direction::Forward;
        let of_place = |place| {
            let column = self.ordered.iter().position(|&own| own == place && place >= self.fixed);
            direction = column.map_or(direction, |column| query.order.columns[column].direction);
            direction
        };
        (0..=self.key_place).map(of_place).collect()
    }
}
