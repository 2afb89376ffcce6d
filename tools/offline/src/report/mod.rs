//! What verification finds, and what a repair does and loses.

mod span;

use std::ops::Range;

use kindred_db::internals::FileName;
use kindred_db::{Key, KeyBounds};
use serde::{Deserialize, Serialize};

pub(crate) use self::span::Span;

/// What a repair comes to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// Nothing is wrong.
    #[default]
    Clean,
    /// All damage is mended, or from a verification or a plan would be, and nothing is lost.
    Healed,
    /// Some data could not be saved.
    Lossy,
}

/// What a finding means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// What a crash leaves, such as a torn tail. The next open deals with it.
    Normal,
    /// Damage that a repair mends with no loss.
    Healable,
    /// Damage that costs data.
    Lossy,
}

/// Something that is not as a clean close leaves it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// The file's name.
    pub file: String,
    /// Where in the file it starts.
    pub offset: u64,
    /// How many bytes it spans, or 0 if it is about the file as a whole.
    pub bytes: u64,
    /// What it means.
    pub verdict: Verdict,
    /// What is wrong.
    pub problem: String,
    /// The entities that it touches, if any are known.
    pub keys: Option<KeyBounds>,
}

impl Finding {
    pub(crate) fn new(
        file: FileName,
        bytes: Range<u64>,
        verdict: Verdict,
        problem: impl Into<String>,
    ) -> Self {
        let (offset, bytes) = (bytes.start, bytes.end.saturating_sub(bytes.start));
        Self { file: file.to_string(), offset, bytes, verdict, problem: problem.into(), keys: None }
    }

    pub(crate) fn touching(self, span: Option<&Span>) -> Self {
        Self { keys: span.and_then(Span::entities), ..self }
    }
}

/// What may have happened to the entities of a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Risk {
    /// Some may be gone.
    Lost,
    /// Some may show an older value, or be back after a delete.
    Stale,
}

/// A range of keys, with both bounds inclusive, in which the store may differ from what it was.
///
/// A bound is usually the last intact key before the damage, or the first after it. Where nothing shows what a
/// file held, the range is the whole store.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Affected {
    /// The first key, or `None` for the start of the store.
    pub first: Option<Key>,
    /// The last key, or `None` for the end of the store.
    pub last: Option<Key>,
    /// What may have happened there.
    pub risk: Risk,
}

impl Affected {
    /// Whether `key` lies in the range.
    pub fn contains(&self, key: &Key) -> bool {
        self.first.as_ref().is_none_or(|first| first <= key)
            && self.last.as_ref().is_none_or(|last| key <= last)
    }
}

/// The whole account. Every difference from the undamaged store lies in an `affected` range, or was
/// written by one of `lost_commits`.
///
/// Nothing says which keys an unreadable commit wrote. The fields are those of the JSON of `kindred repair`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// What the repair comes to.
    pub outcome: Outcome,
    /// The ranges that may differ, in key order.
    pub affected: Vec<Affected>,
    /// The first and last of each range of commits that are unreadable or held back.
    pub lost_commits: Vec<[u64; 2]>,
    /// How many entries of segments are unreadable, as far as that is known. Older versions and index entries count too.
    pub lost_entries: u64,
    /// How many of the lost commits are readable, and are held back in a file.
    pub held_back_commits: u64,
    /// The indexes that are built afresh, which the store does once it is opened for writing.
    pub rebuilt_indexes: Vec<String>,
    /// What else the operator has to know.
    pub warnings: Vec<String>,
    /// All that was found, by file and offset.
    pub findings: Vec<Finding>,
    /// The steps of the repair.
    pub actions: Vec<String>,
    /// The folder, within the store, that has the replaced files and this report.
    pub kept_in: Option<String>,
    /// How many bytes were checked.
    pub checked_bytes: u64,
}

impl Report {
    /// Gives it the outcome of its worst finding.
    pub(crate) fn conclude(&mut self) {
        self.outcome = match self.findings.iter().map(|finding| finding.verdict).max() {
            Some(Verdict::Lossy) => Outcome::Lossy,
            Some(Verdict::Healable) => Outcome::Healed,
            _ => Outcome::Clean,
        };
    }

    /// Stands for the report of an unfinished repair whose own report is gone.
    pub(crate) fn of_unknown_repair() -> Self {
        Self {
            outcome: Outcome::Lossy,
            affected: [Risk::Lost, Risk::Stale]
                .into_iter()
                .filter_map(|risk| Span::ALL.affected(risk))
                .collect(),
            warnings: vec!["An earlier repair was cut short, and its report is gone.".into()],
            ..Self::default()
        }
    }

    /// The account of this repair together with one before it.
    pub(crate) fn after(mut self, earlier: Self) -> Self {
        self.outcome = self.outcome.max(earlier.outcome);
        self.affected.extend(earlier.affected);
        self.affected.sort();
        self.lost_commits.splice(..0, earlier.lost_commits);
        self.lost_entries = self.lost_entries.saturating_add(earlier.lost_entries);
        if self.rebuilt_indexes.is_empty() {
            self.rebuilt_indexes = earlier.rebuilt_indexes;
        }
        self.warnings.splice(..0, earlier.warnings);
        self.warnings.extend(
            earlier
                .kept_in
                .map(|kept| format!("An earlier repair was finished first: see {kept}.")),
        );
        self
    }
}
