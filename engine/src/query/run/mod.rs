//! Runs a plan: evaluates each candidate, and sorts those results that share a rank.
//!
//! An entity may be found by several candidates. Each of its results is taken only from a candidate whose
//! rank starts its position, and only above the last one given, so none comes twice.

mod candidates;
mod context;
mod deferred;
mod explain;
mod probe;
mod results;
mod sieve;
mod sorter;
mod walk;

use std::sync::Arc;

use kindred_format::CommitNumber;
use kindred_format::entity::{Body, EncodedProperties, Properties};
use kindred_format::index::Collator;
use kindred_format::key::{EncodedKey, Key};

use self::candidates::Candidates;
use self::context::Context;
use self::deferred::Deferred;
use self::sieve::Sieve;
use self::sorter::Content;
pub(super) use self::sorter::{Held, MAX_PASSES, Sorter};
use super::compile::Compiled;
use super::cursor::{Cursor, Gap};
use super::evaluate::Evaluator;
use super::explain::{Explanation, Work};
use super::plan::Planner;
use super::{Query, Source, invalid, metadata};
use crate::meter::Meters;
use crate::record::Record;
use crate::{Entity, Error, Result};

/// What the results are for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Listing,
    /// Their order matters only if it decides which they are.
    Summing,
    /// Only their number matters.
    Counting,
}

pub(crate) struct Execution {
    context: Context,
    candidates: Candidates,
    evaluator: Evaluator,
    sorter: Sorter,
    /// The rank of the results in the sorter.
    tie: Vec<u8>,
    state: State,
    /// Results below this have been given or passed over.
    floor: Gap,
    end: Option<Gap>,
    offset: u64,
    /// How many more results are wanted, with those that the offset passes over.
    wanted: u64,
    skips: u64,
    /// How many results there had been at the last seek. Another to the same place would not end.
    given_at_seek: u64,
    /// How many there had been when this pass over the candidates began.
    given_at_pass: u64,
    deferred: Deferred,
    /// The names of the selected properties, unless the results are whole.
    selected: Option<Arc<Vec<String>>>,
    /// The stored key of the result that the execution stands on, and what has been read of it.
    key: Vec<u8>,
    content: Option<Content>,
    is_result_untaken: bool,
    /// Whether the results are the whole entities of one range, in order of key.
    is_plain_walk: bool,
    /// Whether there is neither a cursor nor an offset to get past.
    starts_plainly: bool,
    #[cfg(feature = "internals")]
    limit: Option<u64>,
    work: Work,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Reading,
    /// The sorter is being emptied, and then the next candidate is read.
    Draining,
    /// The sorter is being emptied, and the current candidate has yet to be evaluated.
    DrainingBeforeCandidate,
}

/// Runs `attempt` again after it has met an index that has lost entries, which no later plan uses.
pub(crate) fn without_lost_indexes<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match attempt() {
            Err(lost) if lost.is_index_loss() => {}
            outcome => return outcome,
        }
    }
}

impl Execution {
    pub fn new(
        query: &Query,
        mut source: Source,
        sort_budget_bytes: u64,
        purpose: Purpose,
    ) -> Result<Box<Self>> {
        source.moment.view.check_process()?;
        if query.has_figures() {
            return Err(invalid(
                "the query gives groups or figures rather than entities; run it with `rows`",
            ));
        }
        let compiled = Compiled::new(query, Collator::of(&source.moment.view.settings))?;
        metadata::provide(&compiled, query.is_confined, &mut source)?;
        let gap =
            |cursor: &Option<Cursor>| cursor.as_ref().map(|own| compiled.gap_of(own)).transpose();
        let (start, end) = (gap(&query.start)?, gap(&query.end)?);
        let wanted = query.limit.map(|limit| limit.saturating_add(query.offset));
        let needs_order = match purpose {
            _ if start.is_some() || end.is_some() || compiled.order.distinct_len.is_some() => true,
            Purpose::Listing => true,
            Purpose::Summing => query.limit.is_some() || query.offset > 0,
            Purpose::Counting => false,
        };
        let choice = &query.choice;
        let plan = Planner {
            query: &compiled,
            source: &source,
            choice,
            needs_order,
            wanted,
            sort_budget_bytes,
        }
        .plan();
        let candidates_are_results =
            matches!(&plan.accesses[..], [only] if only.gives_results(&compiled));
        let is_plain_walk = candidates_are_results
            && purpose == Purpose::Listing
            && end.is_none()
            && compiled.selection.is_none()
            && matches!(&compiled.order.columns[..], [only] if only.slot.is_none())
            && matches!(&plan.accesses[..], [only] if only.index.is_none() && only.spans.len() == 1);
        let is_scanning = plan.accesses.iter().any(|access| access.index.is_none());
        let mut context = Context {
            sieve: if is_scanning { Sieve::new(&compiled) } else { Sieve::default() },
            query: compiled,
            plan,
            source,
            needs_order,
            candidates_are_results,
        };
        let mut evaluator = Evaluator::new(&context.query);
        match context.probe(&mut evaluator) {
            Err(lost) if lost.is_index_loss() => context.plan_scan(wanted, sort_budget_bytes),
            other => other?,
        }
        let floor =
            start.unwrap_or_else(|| Gap { position: Vec::with_capacity(96), is_after: false });
        Ok(Box::new(Self {
            candidates: Candidates::new(&context, &floor),
            context,
            evaluator,
            sorter: Sorter::new(sort_budget_bytes),
            tie: Vec::new(),
            state: State::Reading,
            floor,
            end,
            offset: query.offset,
            wanted: wanted.unwrap_or(u64::MAX),
            skips: 0,
            given_at_seek: 0,
            given_at_pass: 0,
            deferred: Deferred::default(),
            selected: query.selection.clone().map(Arc::new),
            key: Vec::new(),
            content: None,
            is_result_untaken: false,
            is_plain_walk,
            starts_plainly: query.start.is_none() && query.offset == 0,
            #[cfg(feature = "internals")]
            limit: query.limit,
            work: Work { is_counting: purpose == Purpose::Counting, ..Work::default() },
        }))
    }

    pub fn meters(&self) -> &Meters {
        &self.context.source.moment.view.meters
    }

    /// Passes over the results that the offset leaves out, and says how many there have been.
    #[inline]
    pub fn pass_offset(&mut self) -> Result<u64> {
        while self.work.skipped < self.offset && self.step()? {
            self.work.skipped += 1;
        }
        Ok(self.work.skipped)
    }

    /// Steps onto the next result, if there is one. It must not be called again after an error.
    #[inline]
    fn advance(&mut self) -> Result<bool> {
        self.pass_offset()?;
        let found = self.step()?;
        self.work.results += u64::from(found);
        self.is_result_untaken = found;
        Ok(found)
    }

    /// Steps onto the next result and takes it.
    #[inline]
    pub fn next_entity(&mut self) -> Result<Option<Entity>> {
        self.context.source.moment.view.check_process()?;
        if self.is_plain_walk && (self.work.results > 0 || self.starts_plainly) {
            return self.next_of_plain_walk();
        }
        if self.advance()? { self.take().map(Some) } else { Ok(None) }
    }

    /// Past the cursor and the offset, each live entity of such a walk is a result, and needs no candidate.
    #[inline]
    fn next_of_plain_walk(&mut self) -> Result<Option<Entity>> {
        let (context, walk) = (&self.context, &mut self.candidates.walks[0]);
        if self.wanted > 0 && walk.advance_record(context)? {
            let Record { key: stored, commit: version, body } = walk.record();
            let Some(key) = Key::from_encoded(stored).filter(Key::is_complete) else {
                return Err(context.damaged(stored, "an entry's key is malformed"));
            };
            self.floor.position.clear();
            let path = stored.get(context.query.partition.len()..).unwrap_or_default();
            context.query.order.columns[0].put(&mut self.floor.position, path);
            (self.floor.is_after, self.wanted) = (true, self.wanted - 1);
            self.work.results += 1;
            return Ok(Some(Entity {
                key,
                version,
                properties: Properties::from_body(body.unwrap_or_default()),
                selected: None,
            }));
        }
        self.wanted = 0;
        Ok(None)
    }

    /// Lends `visit` the stored key, the version and the body of each result. A count gets none of them.
    pub fn for_each(
        &mut self,
        mut visit: impl FnMut(&[u8], CommitNumber, Body<'_>) -> Result<()>,
    ) -> Result<()> {
        let Self { context, evaluator, .. } = self;
        let query = &context.query;
        let is_whole_scan = !context.needs_order
            && (self.offset, self.wanted) == (0, u64::MAX)
            && query.selection.is_none()
            && matches!(&context.plan.accesses[..], [only] if only.index.is_none());
        if !is_whole_scan {
            while self.advance()? {
                let (version, properties) =
                    if self.work.is_counting { Content::default() } else { self.take_content()? };
                visit(&self.key, version, properties.body())?;
            }
            return Ok(());
        }
        let access = &context.plan.accesses[0];
        let takes_all = query.slots.names.is_empty()
            && access.is_tight
            && access.has_exact_spans
            && query.branches.iter().all(|branch| branch.parent_len.is_none());
        for walk in &mut self.candidates.walks {
            while walk.advance_record(context)? {
                let Record { key, commit, body } = walk.record();
                if !takes_all {
                    evaluator.read(query, key, body.unwrap_or_default())?;
                    let path = key.get(query.partition.len()..).unwrap_or_default();
                    evaluator.evaluate(query, path).map_err(|_| results::too_many_results(key))?;
                }
                if takes_all || !evaluator.rows.is_empty() {
                    self.work.results += 1;
                    visit(key, commit, body.unwrap_or_default())?;
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn take_content(&mut self) -> Result<Content> {
        match self.content.take() {
            Some(content) => Ok(content),
            None if self.selected.is_some() => Ok(Content::default()),
            None => self.context.fetch(&self.key, &mut self.work),
        }
    }

    /// The result that the execution stands on.
    #[inline]
    fn take(&mut self) -> Result<Entity> {
        let (version, properties) = self.take_content()?;
        match Key::from_encoded(&self.key) {
            Some(key) if key.is_complete() => {
                self.is_result_untaken = false;
                Ok(Entity { key, version, properties, selected: self.selected.clone() })
            }
            _ => Err(self.context.damaged(&self.key, "an entry's key is malformed")),
        }
    }

    pub fn cursor(&self) -> Cursor {
        self.context.query.cursor_at(self.floor.clone())
    }

    /// After an error: the place from which a later run misses no result.
    pub fn cursor_before_failure(&self) -> Cursor {
        let is_after = self.floor.is_after && !self.is_result_untaken;
        self.context.query.cursor_at(Gap { is_after, ..self.floor.clone() })
    }

    #[cfg(feature = "internals")]
    pub fn has_reached_limit(&self) -> bool {
        self.limit == Some(self.work.results)
    }

    #[cfg(feature = "internals")]
    pub fn skipped(&self) -> u64 {
        self.work.skipped
    }

    pub fn selected(&self) -> Option<&[String]> {
        self.selected.as_deref().map(Vec::as_slice)
    }

    pub fn kind(&self) -> Option<&str> {
        self.context.query.kind.as_deref()
    }

    /// Fails if a property that the results are sorted by has plain text in the `stored` entity, where
    /// what `saved` gives has a decimal or a time.
    pub fn check_marks(
        &self,
        stored: &Entity,
        saved: impl FnOnce() -> Option<Properties>,
    ) -> Result<()> {
        let (query, mut evaluator) = (&self.context.query, Evaluator::new(&self.context.query));
        let is_plain_text = |name: &String| {
            let mut is_plain = false;
            query.collator.visit_values(stored.body(), name, &mut |value| {
                is_plain |= value.meaning.is_none() && value.value.as_str().is_some();
            });
            is_plain
        };
        let mut slots = query.slots.names.iter().zip(&query.slots.forms);
        let saved = slots
            .any(|(name, forms)| forms.is_watched() && is_plain_text(name))
            .then(saved)
            .flatten();
        let mut both = saved.iter().flat_map(|saved| [saved, &stored.properties]);
        both.try_for_each(|entity| evaluator.read(query, stored.key.encoded(), entity.body()))
    }

    pub fn explain(&self) -> Explanation {
        let mut work = Work { sort_bytes: self.sorter.peak_bytes as u64, ..self.work };
        for walk in &self.candidates.walks {
            match self.context.plan.accesses[walk.access].index {
                Some(_) => work.index_entries_read += walk.steps,
                None => work.entities_read += walk.steps,
            }
        }
        Explanation::new(&self.context, &work)
    }

    #[inline]
    fn step(&mut self) -> Result<bool> {
        while self.wanted > 0 {
            let found = match self.state {
                State::Reading => match self.candidates.advance(&self.context) {
                    Ok(true) => self.meet_candidate()?,
                    Ok(false) if self.sorter.is_empty() => break,
                    Ok(false) => {
                        self.state = State::Draining;
                        false
                    }
                    Err(fault) => self.go_on_without_index(fault).map(|()| false)?,
                },
                draining => match self.sorter.pop_first() {
                    Some((position, held)) => self.stand_on_sorted(&position, held)?,
                    None if self.sorter.take_overflow() => {
                        self.begin_another_pass();
                        false
                    }
                    None => {
                        self.state = State::Reading;
                        draining == State::DrainingBeforeCandidate && self.meet_candidate()?
                    }
                },
            };
            if found {
                self.wanted -= 1;
                return Ok(true);
            }
        }
        self.wanted = 0;
        Ok(false)
    }

    /// Has a scan find the rest, if `fault` is an index's. With no order there is no telling which those are, and
    /// the caller has to [start again](without_lost_indexes).
    #[cold]
    fn go_on_without_index(&mut self, fault: Error) -> Result<()> {
        if !(fault.is_index_loss() && self.context.needs_order) {
            return Err(fault);
        }
        self.context.plan_scan(Some(self.wanted), self.sorter.budget_bytes);
        self.candidates = Candidates::new(&self.context, &self.floor);
        self.sorter = Sorter::new(self.sorter.budget_bytes);
        self.tie.clear();
        self.begin_another_pass();
        Ok(())
    }

    /// Goes back for the results that the sorter had no room for.
    fn begin_another_pass(&mut self) {
        self.context.sieve.cut_off_at(&self.context.query, &[], None);
        self.candidates.seek(&self.context, &self.floor);
        (self.state, self.deferred) = (State::Reading, Deferred::default());
        self.given_at_pass = self.work.skipped + self.work.results;
    }

    fn stand_on_sorted(&mut self, position: &[u8], held: Held) -> Result<bool> {
        let Compiled { order, partition, .. } = &self.context.query;
        let place = order.columns.iter().position(|column| column.slot.is_none());
        let values = order.split(position).zip(place);
        let malformed = || self.context.damaged(partition, "an entry's key is malformed");
        let (values, place) = values.ok_or_else(malformed)?;
        self.key = [&partition[..], &values[place]].concat();
        self.content = held.content.map(|content| *content);
        self.floor.move_after(&position[..held.identifying_bytes]);
        Ok(true)
    }
}
