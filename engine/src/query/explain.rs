//! What a query did, for people.

use std::fmt;

use kindred_format::index::Index;

/// How a query was run, from [`Db::explain`](crate::Db::explain). `Display` gives all of it as text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The steps of the plan, in words that may change from one release to the next.
    pub plan: Vec<String>,
    /// The indexes that were read.
    pub indexes_used: Vec<Index>,
    /// The indexes that would save reading or sorting, and that the store does not have ready.
    pub indexes_to_add: Vec<Index>,
    /// How many index entries were read.
    pub index_entries_read: u64,
    /// How many entities were read, of any kind, deleted ones included.
    pub entities_read: u64,
    /// The most memory that sorting and grouping took.
    pub sort_bytes: u64,
    /// How many results were given.
    pub results: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Work {
    pub is_counting: bool,
    pub index_entries_read: u64,
    pub entities_read: u64,
    pub sort_bytes: u64,
    pub skipped: u64,
    pub results: u64,
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Plan: {}", self.plan.join("; "))?;
        let Self { index_entries_read, entities_read, results, .. } = self;
        write!(
            f,
            "Index entries read: {index_entries_read}. Entities read: {entities_read}. Results: {results}."
        )?;
        if !self.indexes_to_add.is_empty() {
            f.write_str("\nThis would help, in index.yaml:\n\nindexes:")?;
        }
        self.indexes_to_add
            .iter()
            .try_for_each(|index| write!(f, "\n{}", index.to_yaml().trim_end()))
    }
}
