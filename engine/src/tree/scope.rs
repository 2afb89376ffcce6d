//! The keys that a merge asks of each of its tables and runs.

use crate::record::{Direction, HashedKey, KeyBuffer, KeyRange};

/// What a merge is to walk.
pub(super) struct Scope {
    pub range: KeyRange,
    pub direction: Direction,
    /// Escaped. What surely has no entity of this kind may be passed over.
    pub kind: Option<KeyBuffer>,
    /// The length and hash of the root.
    pub group: Option<(usize, u64)>,
}

impl Scope {
    /// The same for a part of its range.
    pub fn with_range(&self, range: KeyRange) -> Self {
        Self { range, kind: self.kind.clone(), ..*self }
    }

    /// The root of the one group that the range lies in, if it does.
    #[inline]
    pub fn group(&self) -> Option<HashedKey<'_>> {
        self.group.map(|(len, hash)| HashedKey { bytes: &self.range.start[..len], hash })
    }
}
