//! Decides what one candidate comes to: a result, some results for the sorter, or nothing.

use kindred_format::CommitNumber;
use kindred_format::entity::{EncodedProperties, Properties};
use kindred_format::index::code::ABSENT;
use kindred_format::key::{EncodedKey, Key};

use super::sorter::{Held, Sorter};
use super::{Context, Execution, State};
use crate::query::cursor::Gap;
use crate::query::evaluate::{Row, TooManyResults};
use crate::query::invalid;
use crate::{Error, Result};

/// After this many candidates in a row to values that a distinct query has given, it seeks past them.
const SKIPS_BEFORE_SEEK: u64 = 32;

/// An entity with more values than this is not evaluated again for each of its entries.
const MANY_VALUES: usize = 16;

impl Execution {
    /// Deals with the current candidate, and says whether the execution now stands on a result of it.
    #[inline]
    pub(super) fn meet_candidate(&mut self) -> Result<bool> {
        let candidate = &self.candidates.current().candidate;
        let is_past_end = |end: &Gap| end.is_below(&candidate.rank);
        let is_result =
            self.context.candidates_are_results && candidate.is_complete && !candidate.has_absent;
        let given = self.work.skipped + self.work.results;
        // Ranks rise, so once a result has been given, a candidate that is another lies above it.
        let may_be_behind = self.context.needs_order && (!is_result || given == self.given_at_pass);
        if !self.sorter.is_empty() && candidate.rank != self.tie {
            self.state = State::DrainingBeforeCandidate;
        } else if self.end.as_ref().is_some_and(is_past_end) {
            self.wanted = 0;
        } else if may_be_behind && self.floor.is_above(&candidate.rank) {
            self.skips += 1;
            if self.skips == SKIPS_BEFORE_SEEK * self.candidates.walks.len() as u64
                && given > self.given_at_seek
            {
                self.candidates.seek(&self.context, &self.floor);
                self.given_at_seek = given;
            }
        } else if is_result && self.is_repeating_unordered() {
        } else if is_result {
            self.stand_on_candidate();
            return Ok(true);
        } else if self.deferred.has(candidate.path()) {
            self.sort_deferred()?;
        } else {
            self.skips = 0;
            return self.evaluate_candidate();
        }
        Ok(false)
    }

    /// With no order, the first pass has given every result that needs no sorter.
    #[inline]
    fn is_repeating_unordered(&self) -> bool {
        self.given_at_pass > 0 && !self.context.needs_order
    }

    #[inline]
    fn stand_on_candidate(&mut self) {
        let (query, walk) = (&self.context.query, self.candidates.current());
        self.floor.move_after(&walk.candidate.rank);
        self.key.clear();
        self.key.extend_from_slice(&query.partition);
        self.key.extend_from_slice(walk.candidate.path());
        let is_wanted =
            query.selection.is_none() && self.work.skipped == self.offset && !self.work.is_counting;
        let record =
            (is_wanted && self.context.plan.accesses[0].index.is_none()).then(|| walk.record());
        self.content =
            record.and_then(|record| Some((record.commit, Properties::from_body(record.body?))));
    }

    #[inline(never)]
    fn evaluate_candidate(&mut self) -> Result<bool> {
        let is_repeating = self.is_repeating_unordered();
        let Self { context, evaluator, sorter, floor, work, key, .. } = self;
        let (query, walk) = (&context.query, self.candidates.current());
        let (candidate, access) = (&walk.candidate, &context.plan.accesses[walk.access]);
        key.clear();
        key.extend_from_slice(&query.partition);
        key.extend_from_slice(candidate.path());

        let is_selecting = !query.selected().is_empty() && !work.is_counting;
        let covering = access.covering.as_ref().filter(|_| candidate.is_complete && !is_selecting);
        let mut fetched = None;
        let entity = match (access.index, covering) {
            (_, Some(places)) => {
                let code =
                    |&place: &usize| Some(candidate.code(place)).filter(|&code| code != [ABSENT]);
                evaluator.read_codes(places.iter().map(code));
                None
            }
            (None, _) => Some(walk.record()).and_then(|record| Some((record.commit, record.body?))),
            (Some(_), None) => {
                let (version, properties) = &*fetched.insert(context.fetch(key, work)?);
                Some((*version, properties.body()))
            }
        };
        if let Some((_, body)) = entity {
            if access.needs_entity && context.source.moment.has_expired(key, body) {
                return Ok(false);
            }
            evaluator.read(query, key, body)?;
        }
        evaluator
            .evaluate(query, candidate.path())
            .map_err(|TooManyResults| too_many_results(key))?;

        let start = (context.needs_order || is_repeating).then_some(&*floor);
        let is_due = |position: &[u8]| is_due(position, &candidate.rank, start, &self.end);
        let rows = evaluator.rows.iter().map(|row| (row, evaluator.position(row)));
        let is_deferred = evaluator.code_count() > MANY_VALUES
            && access.index.is_some()
            && self.deferred.has_room(sorter.budget_bytes / 2);
        let mut rows = rows.filter(|(_, position)| is_deferred || is_due(position)).peekable();
        if rows.peek().is_none() && !is_deferred {
            return Ok(false);
        }

        let selector =
            entity.filter(|_| is_selecting).map(|(_, body)| evaluator.selector(query, body));
        let wants_entity = query.selection.is_none() && !work.is_counting;
        let content = |row: &Row, keeps_entity: bool| match (&selector, entity) {
            (Some(select), _) => Some((CommitNumber::ZERO, select(row))),
            (None, Some((version, body))) if keeps_entity => {
                Some((version, Properties::from_body(body)))
            }
            _ => None,
        };
        if is_deferred {
            let held = |row: &'_ Row| Held {
                identifying_bytes: row.identifying_bytes,
                content: content(row, false).map(Box::new),
            };
            self.deferred.keep(
                candidate.path(),
                rows.map(|(row, position)| (position.into(), held(row))).collect(),
            );
            drop(selector);
            return self.sort_deferred().map(|()| false);
        }
        let is_alone = candidate.is_precise
            || !context.needs_order && candidate.is_complete && context.plan.accesses.len() == 1;
        if is_alone && evaluator.rows.len() == 1 && is_repeating {
            return Ok(false);
        } else if is_alone && evaluator.rows.len() == 1 {
            let (row, position) = rows.next().expect("it was just seen");
            self.content = content(row, wants_entity && work.skipped == self.offset);
            drop(rows);
            floor.move_after(&position[..row.identifying_bytes]);
            return Ok(true);
        }
        let mut has_sorted = false;
        for (row, position) in rows {
            if sorter.would_keep(position, self.wanted) {
                let keeps_entity = wants_entity && sorter.has_room_for_entities();
                has_sorted = true;
                let content = content(row, keeps_entity).map(Box::new);
                sorter.insert(
                    position,
                    Held { identifying_bytes: row.identifying_bytes, content },
                    self.wanted,
                );
            }
            check_budget(sorter, self.wanted, context)?;
        }
        drop(selector);
        if has_sorted && access.index.is_none() {
            context.sieve.cut_off_at(query, &evaluator.forms, sorter.cutoff(self.wanted));
        }
        self.await_tie();
        Ok(false)
    }

    /// Gives the sorter the kept results that the current candidate stands for.
    fn sort_deferred(&mut self) -> Result<()> {
        let (candidate, mut has_sorted) = (&self.candidates.current().candidate, false);
        let start =
            (self.context.needs_order || self.is_repeating_unordered()).then_some(&self.floor);
        while let Some((position, held)) =
            self.deferred.take_next(candidate.path(), &candidate.rank)
        {
            if is_due(&position, &candidate.rank, start, &self.end)
                && self.sorter.would_keep(&position, self.wanted)
            {
                self.sorter.insert(&position, held, self.wanted);
                has_sorted = true;
            }
            check_budget(&self.sorter, self.wanted, &self.context)?;
        }
        if has_sorted {
            self.skips = 0;
            self.await_tie();
        }
        Ok(())
    }

    /// Has the sorter keep its results for as long as other candidates can share the current one's rank.
    fn await_tie(&mut self) {
        let candidate = &self.candidates.current().candidate;
        candidate.rank.clone_into(&mut self.tie);
        if candidate.is_precise {
            self.state = State::Draining;
        }
    }
}

/// Whether a candidate of `rank` stands for the result at `position`, and that is still to be given.
#[inline]
fn is_due(position: &[u8], rank: &[u8], start: Option<&Gap>, end: &Option<Gap>) -> bool {
    position.starts_with(rank)
        && start.is_none_or(|start| !start.is_above(position))
        && end.as_ref().is_none_or(|end| end.is_above(position))
}

#[inline]
fn check_budget(sorter: &Sorter, wanted: u64, context: &Context) -> Result<()> {
    if !sorter.needs_too_many_passes(wanted) {
        return Ok(());
    }
    Err(Error::SortTooLarge {
        budget_bytes: sorter.budget_bytes,
        indexes: context.missing_indexes(),
    })
}

#[cold]
pub(super) fn too_many_results(key: &[u8]) -> Error {
    let key = Key::from_encoded(key).map(|key| key.to_string()).unwrap_or_default();
    invalid(format!(
        "the selected arrays of {key} make more than 20000 combinations; select fewer of them"
    ))
}
