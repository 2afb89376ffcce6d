//! The versions that clients see.

use kindred_db::{CommitNumber, Timestamp};

use kindred_wire::Time;

/// Even for an entity, and odd for an absence. So an absence lies between all earlier and all later
/// entities, and a condition on one can be told from a condition on an entity that has been deleted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Version(i64);

impl Version {
    pub fn of_entity(written_by: CommitNumber) -> Self {
        Self(written_by.get().cast_signed().saturating_mul(2))
    }

    pub fn of_absence(seen_after: CommitNumber) -> Self {
        Self(Self::of_entity(seen_after).0 | 1)
    }

    pub fn from_number(number: i64) -> Self {
        Self(number)
    }

    pub fn number(self) -> i64 {
        self.0
    }

    fn is_of_entity(self) -> bool {
        self.0 != 0 && self.0 % 2 == 0
    }

    /// The version of an entity whose [`update_time`](Self::update_time) is `time`.
    pub fn at(time: Timestamp) -> Self {
        Self(time.unix_micros().saturating_mul(2))
    }

    /// A commit's number is its time, in microseconds since 1970.
    pub fn update_time(self) -> Option<Time> {
        self.is_of_entity().then(|| Time::from_micros(self.0 / 2))
    }

    /// Whether it is still the version of an entity that `written_by` wrote, or of an absence.
    pub fn is_current(self, written_by: Option<CommitNumber>) -> bool {
        written_by.map_or(!self.is_of_entity(), |commit| self == Self::of_entity(commit))
    }
}
