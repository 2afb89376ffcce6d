//! Checks that a segment's footer and its other sections tell the truth about its entries.
//!
//! In a file whose checksums all hold, only a fault in the writer, or in its memory, can break this.

use std::hint::black_box;

use kindred_db::Key;
use kindred_format::header::HEADER_BYTES;
use kindred_format::key::{EncodedKey, stored};
use kindred_format::segment::salvage::Place;
use kindred_format::segment::{
    BUCKET_BYTES, Block, BlockIndex, Bucket, Dictionary, Directory, FrameTable, Framing, Kinds,
    Summary,
};
use kindred_format::{Damage, StoreId, space};

use super::{Found, Image};

/// Lookups are made this many at a time, so that their cache misses overlap.
const LOOKUP_BATCH: usize = 256;

pub(super) struct SectionCheck<'a> {
    image: &'a Image,
    /// Gone at the first disagreement.
    sections: Result<Sections<'a>, Damage>,
}

struct Sections<'a> {
    store: StoreId,
    kinds: Kinds,
    index: BlockIndex<'a>,
    directory: Option<(Directory, Vec<Bucket<'a>>)>,
    frames: Option<FrameTable<'a>>,
    frames_entered: usize,
    frames_end: u64,
    blocks_entered: usize,
    /// The block that the walk is in, with its counts less those of the entries so far.
    block: Option<Block<'a>>,
    block_end: u64,
    last_kind: (String, u64),
    slots: usize,
    /// The hash, offset and place in the file of each entry that has yet to be looked up in the directory.
    to_look_up: Vec<(u64, u64, u64)>,
}

impl<'a> Sections<'a> {
    fn read(image: &'a Image) -> Result<Self, Damage> {
        let store = image.store().ok_or(Damage::at(0, "the header is not this segment's"))?;
        let footer_offset = image.geometry.map_or(0, |geometry| geometry.footer_offset());
        let footer = image.footer.ok_or(Damage::at(footer_offset, "the footer is malformed"))?;
        let malformed = |offset| Damage::at(offset, "a section is malformed");
        image
            .section(footer.dictionary)
            .and_then(Dictionary::decode)
            .ok_or(malformed(footer.dictionary.offset))?;
        let read_buckets = |directory: Directory| {
            let offsets =
                (directory.offset..).step_by(BUCKET_BYTES).take(directory.buckets as usize);
            let read = |offset| {
                Bucket::decode(
                    image.slice(offset, BUCKET_BYTES).unwrap_or_default(),
                    image.salt,
                    offset,
                )
            };
            Ok((directory, offsets.map(read).collect::<Result<_, Damage>>()?))
        };
        Ok(Self {
            store,
            kinds: image
                .section(footer.kinds)
                .and_then(Kinds::decode)
                .ok_or(malformed(footer.kinds.offset))?,
            index: image
                .section(footer.block_index)
                .and_then(BlockIndex::decode)
                .ok_or(malformed(footer.block_index.offset))?,
            directory: footer.directory.map(read_buckets).transpose()?,
            frames: footer
                .framing
                .map(|Framing { table, .. }| {
                    image.section(table).and_then(FrameTable::decode).ok_or(malformed(table.offset))
                })
                .transpose()?,
            frames_entered: 0,
            frames_end: HEADER_BYTES as u64,
            blocks_entered: 0,
            block: None,
            block_end: HEADER_BYTES as u64,
            last_kind: (String::new(), 0),
            slots: 0,
            to_look_up: Vec::new(),
        })
    }

    #[inline]
    fn is_in_block_index(&mut self, found: &Found<'_>, key: Option<&Key>) -> Option<()> {
        if self.block.is_none() {
            let starts_here = |block: &Block<'_>| {
                block.first_key == found.key && block.bytes.start == self.block_end
            };
            self.block = Some(self.index.block(self.blocks_entered).filter(starts_here)?);
            self.blocks_entered += 1;
        }
        let block = self.block.as_mut()?;
        if let Some(kind) = key.map(Key::kind) {
            if kind != self.last_kind.0 {
                kind.clone_into(&mut self.last_kind.0);
                self.last_kind.1 = self.kinds.bit(&stored::escape(kind)).map_or(0, |bit| 1 << bit);
            }
            (block.kind_mask & self.last_kind.1 != 0).then_some(())?;
        }
        block.entries = block.entries.checked_sub(1)?;
        block.tombstones = block.tombstones.checked_sub(found.body.is_none().into())?;
        if block.entries == 0 {
            (block.tombstones == 0
                && block.last_key == found.key
                && block.bytes.end == found.offsets.end)
                .then_some(())?;
            (self.block, self.block_end) = (None, found.offsets.end);
        }
        Some(())
    }

    fn look_up_batch(&mut self) -> Result<(), Damage> {
        let batch = self.to_look_up.drain(..);
        let Some((directory, buckets)) = &self.directory else { return Ok(()) };
        let probe = |hash| {
            directory
                .probe(hash)
                .map(|offset| buckets[(offset - directory.offset) as usize / BUCKET_BYTES])
        };
        // No branch depends on these loads, so they all go out at once.
        let homes = batch.as_slice().iter().filter_map(|&(hash, ..)| probe(hash).next());
        black_box(homes.filter(|bucket| bucket.is_full()).count());

        self.slots += batch.len();
        for (hash, entry_offset, place) in batch {
            let has_it =
                |bucket: &Bucket<'_>| bucket.candidates(hash).any(|offset| offset == entry_offset);
            let found = probe(hash).find_map(|bucket| {
                if has_it(&bucket) { Some(true) } else { (!bucket.is_full()).then_some(false) }
            });
            if found != Some(true) {
                return Err(Damage::at(place, "the directory does not lead to an entry"));
            }
        }
        Ok(())
    }

    #[inline]
    fn add(&mut self, found: &Found<'_>) -> Result<(), Damage> {
        let Found { entity: key, starts_group, previous_key, .. } = *found;
        let (root, offset) =
            (key.map_or_else(|| space::root(found.key), Key::encoded_root), found.bytes.start);
        let is_index_entry = space::is_index_entry(found.key);
        if starts_group == ((key.is_some() || is_index_entry) && previous_key.starts_with(root)) {
            return Err(Damage::at(offset, "an entry is wrong about the start of its group"));
        }
        if self.frames.is_some() && found.offsets.end > self.frames_end {
            return Err(Damage::at(offset, "an entry lies outside the frames"));
        }
        self.is_in_block_index(found, key)
            .ok_or_else(|| Damage::at(offset, "the block index disagrees with an entry"))?;
        if is_index_entry {
            return Ok(());
        }
        self.to_look_up.push((self.store.hash(found.key), found.offsets.start, offset));
        if starts_group && root != found.key {
            self.to_look_up.push((self.store.hash(root), found.offsets.start, offset));
        }
        if self.to_look_up.len() >= LOOKUP_BATCH { self.look_up_batch() } else { Ok(()) }
    }
}

impl<'a> SectionCheck<'a> {
    pub fn new(image: &'a Image) -> Self {
        Self { image, sections: Sections::read(image) }
    }

    /// Takes in the next entry.
    #[inline]
    pub fn add(&mut self, found: &Found<'_>) {
        if let Ok(sections) = &mut self.sections
            && let Err(damage) = sections.add(found)
        {
            self.sections = Err(damage);
        }
    }

    /// Takes in the next frame, which must start where the last one ended.
    pub fn add_frame(&mut self, Place { stored, offsets }: &Place) {
        let Ok(sections) = &mut self.sections else { return };
        let listed = sections.frames.and_then(|table| table.frame(sections.frames_entered));
        let last_end = std::mem::replace(&mut sections.frames_end, offsets.end);
        sections.frames_entered += 1;
        if listed != Some((offsets.clone(), stored.clone())) || offsets.start != last_end {
            self.sections =
                Err(Damage::at(stored.start, "a frame disagrees with the table of frames"));
        }
    }

    pub fn finish(self, summary: &Summary) -> Option<Damage> {
        let (sections, footer) = match self
            .sections
            .and_then(|mut sections| sections.look_up_batch().map(|()| sections))
        {
            Ok(sections) => (sections, self.image.footer?),
            Err(damage) => return Some(damage),
        };
        if sections.block.is_some()
            || sections.blocks_entered != sections.index.block_count()
            || sections.block_end != footer.items_end()
            || sections.frames_entered != sections.frames.map_or(0, FrameTable::frame_count)
        {
            return Some(Damage::at(
                footer.block_index.offset,
                "the block index lists entries that are not there",
            ));
        }
        if let Some((directory, buckets)) = &sections.directory
            && buckets.iter().map(|bucket| bucket.used_slots()).sum::<usize>() != sections.slots
        {
            return Some(Damage::at(
                directory.offset,
                "the directory has slots that lead to no entry",
            ));
        }
        (!summary.agrees_with(&footer.summary)).then(|| {
            Damage::at(
                self.image.geometry.map_or(0, |geometry| geometry.footer_offset()),
                "the footer's totals are wrong",
            )
        })
    }
}
