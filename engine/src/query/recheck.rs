//! Tells whether a query of a transaction would still give what it gave.

use kindred_format::CommitNumber;
use kindred_format::key::{EncodedKey, Key};

use super::{Execution, Purpose, Query, Source};
use crate::Result;
use crate::tree::Moment;

/// A query that has been run, and what it was run on.
pub(crate) struct Asked {
    query: Query,
    source: Source,
    sort_budget_bytes: u64,
}

/// Stands for the keys and versions of some results, in any order.
#[derive(Default)]
pub(crate) struct Digest {
    sum: u64,
    /// A result that has been written since the query was first run.
    pub newer: Option<Key>,
}

impl PartialEq for Digest {
    fn eq(&self, other: &Self) -> bool {
        self.sum == other.sum
    }
}

impl Asked {
    pub fn new(query: &Query, source: Source, sort_budget_bytes: u64) -> Self {
        Self { query: query.without_figures(), source, sort_budget_bytes }
    }

    /// Runs it on the store after another commit, with the same writes of its own, and at the same time of day.
    pub fn digest(&self, state: &Moment) -> Result<Digest> {
        let (first, mut digest) = (&self.source.moment, Digest::default());
        let moment = Moment { unix_micros: first.unix_micros, ..state.clone() };
        let source = Source { moment, ..self.source.clone() };
        let hash = |bytes: &[u8]| state.view.store.hash(bytes);
        let execution =
            Execution::new(&self.query, source, self.sort_budget_bytes, Purpose::Summing);
        let read = execution.and_then(|mut execution| {
            execution.for_each(|key, mut version, body| {
                if self.query.selection.is_some() {
                    version = state.version(key)?.unwrap_or(CommitNumber::ZERO);
                }
                // What the store lists of itself has no version.
                let content =
                    if version == CommitNumber::ZERO { hash(body.values) } else { version.get() };
                let both = [hash(key), content].map(u64::to_le_bytes);
                digest.sum = digest.sum.wrapping_add(hash(both.as_flattened()));
                if version > first.at && digest.newer.is_none() {
                    digest.newer = Key::from_encoded(key);
                }
                Ok(())
            })
        });
        match read {
            // The transaction may have gone on after such a refusal.
            Err(refusal) if refusal.remedy() == crate::Remedy::FixCall => {
                Ok(Digest { sum: u64::MAX, newer: None })
            }
            read => read.map(|()| digest),
        }
    }
}
