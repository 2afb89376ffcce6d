//! Turns candidates into results, each given once no later candidate can come before it.

use std::collections::BTreeMap;

use kindred_db::internals::errors::unsupported;
use kindred_db::internals::{Judge, Verdict};
use kindred_db::{Cursor, Entity, Error, Key, Query, Result};
use kindred_wire::Direction;

use super::candidates::Candidates;
use super::plan::Plan;
use crate::remote::{Reader, notes};

const FIRST_BATCH_LEN: u64 = 100;
const MAX_BATCH_LEN: u64 = 1000;
const MAX_HELD_BYTES: usize = 256 << 20;

/// A transaction's puts, and as `None` its deletes.
pub type OwnWrites = BTreeMap<Key, Option<Entity>>;

struct Held {
    verdict: Verdict,
    /// Datastore's cursor at which a later run of the same request can start, once this has been given.
    resume: Option<Vec<u8>>,
}

pub struct Stream {
    reader: Reader,
    judge: Judge,
    plan: Plan,
    /// `None` after the last.
    candidates: Option<Candidates>,
    own_writes: OwnWrites,
    /// By position.
    held: BTreeMap<Vec<u8>, Held>,
    held_bytes: usize,
    /// The sorted columns of the last candidate. Every result below them has been seen.
    frontier: Vec<u8>,
    /// Datastore's cursors after the last candidate below the frontier, and after the last at it.
    around_frontier: [Vec<u8>; 2],
    /// The request's checksum and a cursor of Datastore's that lies before all further results. There is none for
    /// an order on arrays, where Datastore may put an entity at an earlier element than Kindred does.
    hint: Vec<u8>,
    /// Of the request as planned. The unsorted one that may replace it gives no hints.
    checksum: [u8; 4],
    offset: u64,
    /// With those that the offset passes over.
    wanted: u64,
    fetched: u64,
    fetched_since_result: u64,
}

impl Stream {
    pub fn new(reader: Reader, query: &Query, own_writes: OwnWrites) -> Result<Self> {
        let judge = judge(&reader, query)?;
        let plan = Plan::new(&reader, query, &judge, &[])?;
        Self::planned(reader, query, judge, plan, own_writes)
    }

    pub(super) fn planned(
        reader: Reader,
        query: &Query,
        judge: Judge,
        plan: Plan,
        own_writes: OwnWrites,
    ) -> Result<Self> {
        let (parts, checksum) = (query.parts(), plan.request.checksum());
        let start = judge.hint().strip_prefix(&checksum).filter(|_| plan.is_order_single);
        let hint = start.map(|start| [&checksum, start].concat()).unwrap_or_default();
        let start = start.unwrap_or_default().to_vec();
        let mut stream = Self {
            candidates: Some(Candidates::new(reader.clone(), plan.request.clone(), start.clone())),
            reader,
            judge,
            plan,
            own_writes: OwnWrites::new(),
            held: BTreeMap::new(),
            held_bytes: 0,
            frontier: Vec::new(),
            around_frontier: [start.clone(), start],
            hint,
            checksum,
            offset: parts.offset,
            wanted: parts.limit.map_or(u64::MAX, |limit| limit.saturating_add(parts.offset)),
            fetched: 0,
            fetched_since_result: 0,
        };
        if parts.limit == Some(0) {
            stream.wanted = 0;
            return Ok(stream);
        }
        for entity in own_writes.values().flatten() {
            for verdict in stream.judge.evaluate(entity, 0)? {
                stream.hold(verdict, None)?;
            }
        }
        stream.own_writes = own_writes;
        stream.check_for_lacking()?;
        // The first batch fixes the snapshot, and fails if an index is missing.
        stream.fetch()?;
        Ok(stream)
    }

    pub fn cursor(&self) -> Cursor {
        self.judge.cursor(&self.hint)
    }

    pub fn has_reached_limit(&self) -> bool {
        self.wanted == 0
    }

    pub fn next(&mut self) -> Result<Option<Entity>> {
        while self.wanted > 0 {
            let first = self.held.first_key_value().map(|(position, _)| position);
            if self.candidates.is_some() && !first.is_some_and(|position| self.is_settled(position))
            {
                self.fetch()?;
                continue;
            }
            let Some((position, Held { verdict, resume })) = self.held.pop_first() else { break };
            self.held_bytes -= position.len() + verdict.entity.size_bytes();
            if !self.judge.pass(&verdict) {
                continue;
            }
            if let Some(cursor) = resume.filter(|_| self.plan.is_order_single) {
                self.hint = [&self.checksum[..], &cursor].concat();
            }
            (self.wanted, self.fetched_since_result) = (self.wanted - 1, 0);
            match self.offset.checked_sub(1) {
                Some(rest) => self.offset = rest,
                None => return Ok(Some(verdict.entity)),
            }
        }
        Ok(None)
    }

    fn is_fully_sorted(&self) -> bool {
        self.plan
            .request
            .order
            .last()
            .is_some_and(|order| order.name() == kindred_format::index::KEY_PROPERTY)
    }

    fn is_settled(&self, position: &[u8]) -> bool {
        match position.starts_with(&self.frontier) {
            true => self.is_fully_sorted() && !self.frontier.is_empty(),
            false => position < &self.frontier[..],
        }
    }

    /// Takes in one more candidate.
    fn fetch(&mut self) -> Result<()> {
        let finds_only_results = self.plan.are_filters_exact && self.is_fully_sorted();
        let batch_len = match (self.plan.sorted_columns(), self.fetched) {
            (0, _) => MAX_BATCH_LEN,
            (_, 0) if finds_only_results => self.wanted.min(FIRST_BATCH_LEN),
            (_, fetched) => {
                fetched.max(self.wanted.saturating_add(1).min(FIRST_BATCH_LEN)).min(MAX_BATCH_LEN)
            }
        };
        let Some(candidates) = &mut self.candidates else { return Ok(()) };
        let Some((entity, cursor)) = candidates.next(batch_len as u16)? else {
            self.candidates = None;
            return self.check_for_lacking();
        };
        (self.fetched, self.fetched_since_result) =
            (self.fetched + 1, self.fetched_since_result + 1);
        if self.fetched_since_result > self.reader.remote.scan_limit {
            return Err(self.too_much());
        }
        let kind = entity.key.kind();
        let is_hidden = kind == "__namespace__" && entity.key.as_name() == Some(notes::NAMESPACE)
            || self.plan.request.kind.is_none() && kindred_wire::limits::is_reserved(kind);
        if is_hidden || self.own_writes.contains_key(&entity.key) {
            return Ok(());
        }
        for verdict in self.judge.evaluate(&entity, self.plan.sorted_columns())? {
            let resume = match verdict.sorted_start() {
                _ if self.plan.sorted_columns() == 0 => None,
                None => {
                    (self.plan.is_order_single, self.hint) = (false, Vec::new());
                    None
                }
                Some(start) if start < &self.frontier[..] => {
                    let key = &entity.key;
                    return Err(unsupported(format!(
                        "{key} comes in another place of the order than in Kindred, since the sorted property \
                         has values of several types; give them all one type"
                    )));
                }
                Some(start) => {
                    if start != self.frontier {
                        self.frontier = start.to_vec();
                        self.around_frontier.swap(0, 1);
                    }
                    self.around_frontier[1].clone_from(&cursor);
                    let is_whole = self.is_fully_sorted() && verdict.is_only;
                    Some(self.around_frontier[usize::from(is_whole)].clone())
                }
            };
            self.hold(verdict, resume)?;
        }
        self.check_for_lacking()?;
        if self.judge.is_after_end(&self.frontier) {
            (self.candidates, self.plan.unsorted) = (None, None);
        }
        Ok(())
    }

    fn hold(&mut self, verdict: Verdict, resume: Option<Vec<u8>>) -> Result<()> {
        let position = verdict.position.clone();
        let is_outside = self.judge.is_passed(&position) || self.judge.is_after_end(&position);
        if !is_outside && !self.held.contains_key(&position) {
            self.held_bytes += position.len() + verdict.entity.size_bytes();
            self.held.insert(position, Held { verdict, resume });
        }
        if self.held_bytes > MAX_HELD_BYTES {
            let obstacles = self.plan.obstacles.join("; ");
            return Err(unsupported(format!(
                "the query would have to sort over {MAX_HELD_BYTES} bytes here, since {obstacles}; narrow it down"
            )));
        }
        Ok(())
    }

    /// An entity that lacks the sorted property stands where null does, and is in no index on it. So before the results get
    /// there, two counts tell whether there is one. If there is, all candidates are fetched and sorted here.
    fn check_for_lacking(&mut self) -> Result<()> {
        let is_rising = self
            .plan
            .request
            .order
            .first()
            .is_some_and(|it| it.direction() == Direction::Ascending);
        let is_due = |_: &mut _| {
            is_rising
                || self.candidates.is_none()
                || self.frontier.starts_with(&self.judge.null_start())
        };
        let unsorted = self.plan.unsorted.take_if(is_due);
        let Some(unsorted) = unsorted.filter(|_| !self.judge.is_passed(&self.judge.null_start()))
        else {
            return Ok(());
        };
        let Plan { request, is_order_single, counts_each_once, .. } = &self.plan;
        if *is_order_single
            && *counts_each_once
            && request.count(&self.reader, None)? == unsorted.count(&self.reader, None)?
        {
            return Ok(());
        }
        let name = request.order[0].name();
        self.plan.obstacles.push(format!(
            "some entities may lack `{name}`, and Datastore would leave them out (store null there, or filter it with != null)"
        ));
        self.candidates = Some(Candidates::new(self.reader.clone(), unsorted.clone(), Vec::new()));
        self.plan.request = unsorted;
        self.frontier.clear();
        self.held.values_mut().for_each(|held| held.resume = None);
        self.fetched_since_result = 0;
        Ok(())
    }

    fn too_much(&self) -> Error {
        let since = match &self.plan.obstacles[..] {
            [] => "it has no cursor of Datastore's to start at, or its results are far apart"
                .to_owned(),
            obstacles => obstacles.join("; "),
        };
        let other_way = if self.plan.profiles.is_natural() {
            "accept Datastore's different answers for mixed, missing and unindexed values with ?collation=datastore, "
        } else {
            ""
        };
        unsupported(format!(
            "the query would fetch over {} entities for one answer, since {since}; narrow it down, {other_way}or raise ?scan_limit=",
            self.reader.remote.scan_limit
        ))
    }
}

pub(super) fn judge(reader: &Reader, query: &Query) -> Result<Judge> {
    if query.parts().is_grouped {
        return Err(unsupported(
            "Datastore has no GROUP BY; ask for the figures of each group with a filter",
        ));
    }
    if query.parts().kind == Some("__property__") {
        return Err(unsupported(
            "its __property__ lists only what is indexed, and its emulator's nothing",
        ));
    }
    Judge::new(query, reader.remote.collation, reader.remote.project())
}
