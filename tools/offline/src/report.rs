//! What verification finds, and what a repair does and loses.

use std::ops::{Bound, Range, RangeBounds};

use kindred_db::Key;
use kindred_db::internals::FileName;
use kindred_format::key::EncodedKey;
use kindred_format::space;
use serde::{Deserialize, Serialize};

/// What a repair comes to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// Nothing is wrong.
    #[default]
    Clean,
    /// All damage is mended, and nothing is lost.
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
    /// The first and last key of the entities that it touches, if any are known. `None` is open.
    pub keys: Option<(Option<Key>, Option<Key>)>,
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
    /// Some are gone.
    Lost,
    /// Some may show an older value, or be back after a delete.
    Stale,
}

/// A range of keys, with both bounds inclusive, in which the store may differ from what it was.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// What the repair comes to.
    pub outcome: Outcome,
    /// The ranges that may differ, in key order.
    pub affected: Vec<Affected>,
    /// The first and last of each range of commits that are unreadable or held back.
    pub lost_commits: Vec<[u64; 2]>,
    /// How many entries of segments are unreadable, as far as that is known.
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

/// A range of stored keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: Bound<Vec<u8>>,
    pub end: Bound<Vec<u8>>,
}

impl Span {
    pub const ALL: Self = Self { start: Bound::Unbounded, end: Bound::Unbounded };

    pub fn inclusive(first: &[u8], last: &[u8]) -> Self {
        Self { start: Bound::Included(first.to_vec()), end: Bound::Included(last.to_vec()) }
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        (self.start.as_ref().map(Vec::as_slice), self.end.as_ref().map(Vec::as_slice)).contains(key)
    }

    /// Whether all of the span is below `key`.
    pub fn ends_below(&self, key: &[u8]) -> bool {
        !(Bound::Unbounded, self.end.as_ref().map(Vec::as_slice)).contains(key)
    }

    /// The part from `first` to `last`, if it is not empty.
    pub fn within(&self, first: &[u8], last: &[u8]) -> Option<Self> {
        let starts_above =
            |key: &[u8]| !(self.start.as_ref().map(Vec::as_slice), Bound::Unbounded).contains(key);
        (!self.ends_below(first) && !starts_above(last)).then(|| Self {
            start: if starts_above(first) {
                self.start.clone()
            } else {
                Bound::Included(first.to_vec())
            },
            end: if self.ends_below(last) {
                self.end.clone()
            } else {
                Bound::Included(last.to_vec())
            },
        })
    }

    /// Makes `span` reach `key` too.
    pub fn extend(span: &mut Option<Self>, key: &[u8]) {
        let Self { start, end } = span.get_or_insert_with(|| Self::inclusive(key, key));
        match (start, end) {
            (Bound::Included(first), _) if key < &first[..] => key.clone_into(first),
            (_, Bound::Included(last)) if key > &last[..] => key.clone_into(last),
            _ => {}
        }
    }

    /// Inclusive bounds on the span's entities, unless it holds only the store's own records or
    /// only index entries.
    pub fn entities(&self) -> Option<(Option<Key>, Option<Key>)> {
        let key = |bound: &Bound<Vec<u8>>| match bound {
            Bound::Included(key) | Bound::Excluded(key) => Key::from_encoded(key),
            Bound::Unbounded => None,
        };
        (!self.ends_below(&[space::ENTITIES]) && !self.is_in_indexes())
            .then(|| (key(&self.start), key(&self.end)))
    }

    pub fn is_in_indexes(&self) -> bool {
        matches!(&self.start, Bound::Included(key) | Bound::Excluded(key) if space::is_index_entry(key))
    }

    /// What it means to lose these keys. Index entries can be made again from their entities.
    pub fn verdict_of_loss(&self) -> Verdict {
        if self.is_in_indexes() { Verdict::Healable } else { Verdict::Lossy }
    }

    pub fn affected(&self, risk: Risk) -> Option<Affected> {
        self.entities().map(|(first, last)| Affected { first, last, risk })
    }
}
