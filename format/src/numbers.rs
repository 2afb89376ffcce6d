//! The numbers that identify commits, files and stores.

use std::fmt;

/// A commit's place in the history of its store. Numbers rise, with gaps: each is the
/// [time](Self::time) of its commit, in microseconds since 1970.
///
/// An entity's *version* is the number of the commit that last wrote it. Since it comes from the clock,
/// it never stands for another write, even after a restore from a backup or a power cut.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
#[serde(transparent)]
pub struct CommitNumber(u64);

impl CommitNumber {
    /// The state before the first commit.
    pub const ZERO: Self = Self(0);

    /// No commit has this number or a higher one, which no clock reaches before the year 20,000.
    #[doc(hidden)]
    pub const END: Self = Self(1 << 59);

    /// Wraps a number that [`get`](Self::get) gave.
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// The bare number.
    pub const fn get(self) -> u64 {
        self.0
    }

    /// The least number that a later commit can have.
    #[must_use]
    pub const fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for CommitNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The number in the name of a log or a segment, or the generation of a manifest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileNumber(pub u64);

impl FileNumber {
    /// The number after this one.
    #[must_use]
    pub const fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for FileNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:06}", self.0)
    }
}

/// The random identity that every file of one store carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StoreId(pub u128);

impl StoreId {
    /// Hashes a stored key. The id seeds the hash, so whoever chooses keys cannot aim collisions.
    #[inline]
    pub fn hash(self, key: &[u8]) -> u64 {
        xxhash_rust::xxh3::xxh3_64_with_seed(key, self.0 as u64)
    }
}
