//! A replica's copies of segments. A name has the salt too, since copies of a store number their files alike.

use std::collections::BTreeMap;

use kindred_format::StoreId;
use kindred_format::header::{FileKind, Header};
use kindred_format::manifest::{Manifest, SegmentRef};
use kindred_format::segment::salvage::Image;

use crate::bucket::{Listed, SEGMENTS};
use crate::{Replica, Result};

pub(crate) fn name(segment: &SegmentRef) -> String {
    format!("{SEGMENTS}/{}-{:016x}.seg", segment.number, segment.salt.0)
}

/// Those that a restore needs. A damaged one that the store has only kept is not among them.
pub(crate) fn live(manifest: &Manifest) -> impl Iterator<Item = &SegmentRef> {
    manifest.runs.iter().flatten()
}

pub(crate) struct Fetched {
    pub bytes: Vec<u8>,
    /// Whether it took the segment's parity to get them.
    pub is_healed: bool,
}

impl Replica {
    pub(crate) fn segments(&self) -> Result<BTreeMap<String, Listed>> {
        self.list(SEGMENTS, |text| {
            let (number, salt) = text.strip_suffix(".seg")?.split_once('-')?;
            let is_own = number.parse::<u64>().is_ok()
                && salt.len() == 16
                && u64::from_str_radix(salt, 16).is_ok();
            is_own.then(|| format!("{SEGMENTS}/{text}"))
        })
    }

    /// The bytes that the segment was written with.
    pub(crate) fn fetch_segment(&self, store: StoreId, described: &SegmentRef) -> Result<Fetched> {
        let (name, &SegmentRef { number, salt, geometry, summary, .. }) =
            (name(described), described);
        let bytes = self.get(&name, geometry.file_bytes())?;
        let is_short = (bytes.len() as u64) < geometry.file_bytes();
        let image = Image::new(bytes, Some((salt, geometry)));
        let is_it = image.header == Some(Header { kind: FileKind::Segment, store, number, salt })
            && image.footer.is_some_and(|footer| summary.agrees_with(&footer.summary));
        if !(image.is_exact && is_it) {
            return Err(self.damaged(&name, "is damaged beyond its parity"));
        }
        Ok(Fetched { is_healed: is_short || !image.mended.is_empty(), bytes: image.bytes })
    }
}

/// Whether a store had lost entities when it had `manifest`.
pub(crate) fn has_lost_entities(manifest: &Manifest) -> bool {
    let mut ranges = manifest.damage.losses.iter().flat_map(|loss| &loss.ranges);
    ranges.any(|range| range.space() == kindred_format::space::ENTITIES)
}
