//! Checks that a segment's footer, kinds, block index and directory tell the truth about its entries.
//!
//! In a file whose checksums all hold, only a fault in the writer, or in its memory, can break this.

use kindred_db::Key;
use kindred_format::segment::{
    BUCKET_BYTES, Block, BlockIndex, Bucket, Dictionary, Directory, Kinds, Summary,
};
use kindred_format::{Damage, StoreId};

use super::{Found, Image};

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
    blocks_entered: usize,
    /// The block that the walk is in, with its counts less those of the entries so far.
    block: Option<Block<'a>>,
    block_end: u64,
    last_kind: (String, u64),
    slots: usize,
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
            blocks_entered: 0,
            block: None,
            block_end: kindred_format::header::HEADER_BYTES as u64,
            last_kind: (String::new(), 0),
            slots: 0,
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
                self.last_kind.1 = self.kinds.mask(kind);
            }
            (block.kind_mask & self.last_kind.1 != 0).then_some(())?;
        }
        block.entries = block.entries.checked_sub(1)?;
        block.tombstones = block.tombstones.checked_sub(found.body.is_none().into())?;
        if block.entries == 0 {
            (block.tombstones == 0
                && block.last_key == found.key
                && block.bytes.end == found.bytes.end)
                .then_some(())?;
            (self.block, self.block_end) = (None, found.bytes.end);
        }
        Some(())
    }

    #[inline]
    fn is_in_directory(&mut self, key: &[u8], entry_offset: u64) -> bool {
        let Some((directory, buckets)) = &self.directory else { return true };
        let hash = self.store.hash(key);
        self.slots += 1;
        for offset in directory.probe(hash) {
            let bucket = buckets[(offset - directory.offset) as usize / BUCKET_BYTES];
            if bucket.candidates(hash).any(|candidate| candidate == entry_offset) {
                return true;
            } else if !bucket.is_full() {
                break;
            }
        }
        false
    }
}

impl<'a> SectionCheck<'a> {
    pub fn new(image: &'a Image) -> Self {
        Self { image, sections: Sections::read(image) }
    }

    /// Takes in the next entry, whose key is `key` if it is an entity's.
    #[inline]
    pub fn add(
        &mut self,
        found: &Found<'_>,
        key: Option<&Key>,
        starts_group: bool,
        previous_key: &[u8],
    ) {
        let Ok(sections) = &mut self.sections else { return };
        let root = key.map_or(found.key, Key::encoded_root);
        let problem = if starts_group == (key.is_some() && previous_key.starts_with(root)) {
            "an entry is wrong about the start of its group"
        } else if sections.is_in_block_index(found, key).is_none() {
            "the block index disagrees with an entry"
        } else if !sections.is_in_directory(found.key, found.bytes.start)
            || starts_group
                && root != found.key
                && !sections.is_in_directory(root, found.bytes.start)
        {
            "the directory does not lead to an entry"
        } else {
            return;
        };
        self.sections = Err(Damage::at(found.bytes.start, problem));
    }

    pub fn finish(self, summary: &Summary) -> Option<Damage> {
        let (sections, footer) = match self.sections {
            Ok(sections) => (sections, self.image.footer?),
            Err(damage) => return Some(damage),
        };
        if sections.block.is_some()
            || sections.blocks_entered != sections.index.block_count()
            || sections.block_end != footer.entries_end()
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
        (footer.summary != *summary).then(|| {
            Damage::at(
                self.image.geometry.map_or(0, |geometry| geometry.footer_offset()),
                "the footer's totals are wrong",
            )
        })
    }
}
