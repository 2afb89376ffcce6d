//! One segment's file, [healed in memory](salvage::Image) as far as it can be, and held against its own sections.

mod sections;

use std::ops::{Bound, Deref, Range};

use kindred_db::internals::{Contents, FileName, Folder};
use kindred_format::manifest::SegmentRef;
use kindred_format::segment::Summary;
pub(crate) use kindred_format::segment::salvage::Found;
use kindred_format::segment::salvage::{self, Gap, Met, Walk};
use kindred_format::{Damage, StoreId};

use self::sections::SectionCheck;
use crate::Result;
use crate::report::Span;

pub(crate) struct Image {
    pub healed: salvage::Image,
    pub file_bytes: u64,
    pub unreadable: Option<Range<u64>>,
}

impl Deref for Image {
    type Target = salvage::Image;

    fn deref(&self) -> &salvage::Image {
        &self.healed
    }
}

impl Image {
    /// Reads the file `name` as the segment `described`, or else as whatever it says it is.
    pub fn load(
        folder: &Folder,
        name: FileName,
        described: Option<&SegmentRef>,
        buffer: Vec<u8>,
    ) -> Result<Self> {
        let limit = described.map_or(u64::MAX, |described| described.geometry.file_bytes());
        let Contents { bytes, file_bytes, unreadable } =
            folder.open_file(name)?.read_what_is_left(limit, buffer)?;
        let healed = salvage::Image::new(bytes, described.map(|it| (it.salt, it.geometry)));
        Ok(Self { healed, file_bytes, unreadable })
    }

    pub fn store(&self) -> Option<StoreId> {
        self.header.map(|header| header.store)
    }

    /// Visits each entry that can be trusted, and fits what a manifest has `listed`.
    pub fn entries(&self, listed: Option<&Summary>, mut visit: impl FnMut(&Found<'_>)) -> Walk {
        self.walk(listed, |met| {
            if let Met::Entry(found) = met {
                visit(found);
            }
        })
    }

    /// The same, and also gives the first way in which the other sections disagree with the entries.
    pub fn checked_entries(
        &self,
        listed: Option<&Summary>,
        mut visit: impl FnMut(&Found<'_>),
    ) -> (Walk, Option<Damage>) {
        let mut check = self.is_exact.then(|| SectionCheck::new(self));
        let walk = self.walk(listed, |met| match met {
            Met::Frame(place) => check.iter_mut().for_each(|check| check.add_frame(place)),
            Met::Entry(found) => {
                check.iter_mut().for_each(|check| check.add(found));
                visit(found);
            }
        });
        let disagreement = check.and_then(|check| check.finish(&walk.summary));
        (walk, disagreement)
    }
}

/// The keys that the entries in `gap` may have had.
pub(crate) fn keys_in(gap: &Gap) -> Span {
    let bound = |key: &Option<Vec<u8>>| key.clone().map_or(Bound::Unbounded, Bound::Excluded);
    Span { start: bound(&gap.after), end: bound(&gap.before) }
}
