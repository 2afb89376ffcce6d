//! Sets of codes or of paths, as ranges of bytes.

use kindred_format::space::SUBTREE_END;
use smallvec::{SmallVec, smallvec};

use crate::record::{KeyBuffer, KeyRange};

/// Ranges that are in order, apart from each other, and not empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Intervals(SmallVec<[KeyRange; 1]>);

impl Intervals {
    pub fn all() -> Self {
        Self(smallvec![KeyRange::all()])
    }

    #[inline]
    pub fn is_all(&self) -> bool {
        matches!(self.ranges(), [only] if only.start.is_empty() && only.end[..] == [SUBTREE_END])
    }

    /// All that lies in any of `ranges`.
    pub fn union(ranges: impl IntoIterator<Item = KeyRange>) -> Self {
        let mut ranges: SmallVec<[KeyRange; 1]> =
            ranges.into_iter().filter(|range| !range.is_empty()).collect();
        ranges.sort_unstable_by(|left, right| left.start.cmp(&right.start));
        ranges.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches && later.end > earlier.end {
                std::mem::swap(&mut earlier.end, &mut later.end);
            }
            touches
        });
        Self(ranges)
    }

    pub fn ranges(&self) -> &[KeyRange] {
        &self.0
    }

    /// The one range from the least to the greatest of the set.
    pub fn hull(&self) -> Self {
        let ends = self.0.first().zip(self.0.last());
        Self::union(
            ends.map(|(first, last)| KeyRange {
                start: first.start.clone(),
                end: last.end.clone(),
            }),
        )
    }

    #[inline]
    pub fn contains(&self, bytes: &[u8]) -> bool {
        let position = self.0.partition_point(|range| range.end[..] <= *bytes);
        self.0.get(position).is_some_and(|range| range.start[..] <= *bytes)
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let (mut ours, mut theirs, mut common) = (self.ranges(), other.ranges(), SmallVec::new());
        while let ([our, our_rest @ ..], [their, their_rest @ ..]) = (ours, theirs) {
            common.extend(Some(our.intersection(their)).filter(|range| !range.is_empty()));
            if our.end < their.end { ours = our_rest } else { theirs = their_rest }
        }
        Self(common)
    }

    /// All of `universe` that is not in this set.
    pub fn complement(&self, universe: &KeyRange) -> Self {
        let starts = [&universe.start].into_iter().chain(self.0.iter().map(|range| &range.end));
        let ends = self.0.iter().map(|range| &range.start).chain([&universe.end]);
        let gap = |(start, end): (&KeyBuffer, &KeyBuffer)| {
            KeyRange { start: start.clone(), end: end.clone() }.intersection(universe)
        };
        Self::union(starts.zip(ends).map(gap))
    }
}
