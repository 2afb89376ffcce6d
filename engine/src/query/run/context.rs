//! What the parts of a running query share.

use super::sieve::Sieve;
use super::sorter::Content;
use crate::query::Source;
use crate::query::compile::Compiled;
use crate::query::explain::Work;
use crate::query::plan::{Choice, Plan, Planner};
use crate::{Error, Result};

pub(in crate::query) struct Context {
    pub query: Compiled,
    pub plan: Plan,
    pub source: Source,
    pub needs_order: bool,
    pub(super) candidates_are_results: bool,
    pub(super) sieve: Sieve,
}

impl Context {
    /// Replaces the plan with one that uses no index.
    #[cold]
    pub(super) fn plan_scan(&mut self, wanted: Option<u64>, sort_budget_bytes: u64) {
        let (Self { query, source, needs_order, .. }, choice) = (&*self, &Choice::Scan);
        let needs_order = *needs_order;
        self.plan =
            Planner { query, source, choice, needs_order, wanted, sort_budget_bytes }.plan();
        (self.sieve, self.candidates_are_results) = (Sieve::new(&self.query), false);
    }

    #[inline]
    pub(super) fn fetch(&self, key: &[u8], work: &mut Work) -> Result<Content> {
        work.entities_read += 1;
        self.source.get(key)?.ok_or_else(|| {
            self.damaged(key, "an index has an entry for an entity that does not exist")
        })
    }

    #[cold]
    pub(super) fn damaged(&self, key: &[u8], problem: &'static str) -> Error {
        self.source.moment.damaged(key, problem)
    }
}
