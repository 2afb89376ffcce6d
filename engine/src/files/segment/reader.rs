//! An open segment. No byte is used before its checksum has been checked.
//!
//! Opening reads only the header and the footer. The other sections are checked on first use.

use std::sync::{Arc, OnceLock};

use kindred_format::catalog::Compression;
use kindred_format::checksum::Salt;
use kindred_format::entity::Body;
use kindred_format::header::HEADER_BYTES;
use kindred_format::manifest::SegmentRef;
use kindred_format::segment::{self, BlockIndex, Dictionary};
use kindred_format::segment::{
    ENTRY_PREFIX_BYTES, Entry, FOOTER_BYTES, Footer, Item, Kinds, Section,
};
use kindred_format::{CommitNumber, Damage, StoreId};

use super::frames::{FrameCache, Frames};
use super::kinds::KindMap;
use super::storage::{Storage, Window};
use crate::files::{FileName, Folder};
use crate::record::KeyRange;
use crate::{Error, ReadMode, Result};

pub(crate) struct Segment {
    pub(super) storage: Storage,
    pub(super) footer: Footer,
    pub(super) salt: Salt,
    frames: Option<Box<Frames>>,
    dictionary: OnceLock<Dictionary>,
    block_index: OnceLock<Window>,
    kind_map: OnceLock<Box<KindMap>>,
}

/// A checked entry, with its fragments looked up.
pub(super) struct Resolved<'a> {
    pub entry: Entry<'a>,
    pub commit: CommitNumber,
    pub key_start: &'a [u8],
    pub body: Option<Body<'a>>,
}

impl Segment {
    /// Opens the segment that a manifest describes as `described`, and checks that it is that one.
    pub fn open(
        folder: &Folder,
        store: StoreId,
        described: &SegmentRef,
        mode: ReadMode,
        cache: &Arc<FrameCache>,
    ) -> Result<Self> {
        let SegmentRef { number, salt, geometry, summary, .. } = *described;
        let file = folder.open_file(FileName::Segment(number))?;
        // These two are read with system calls, which is cheaper than faulting their pages in.
        let header = file.read(0, file.len()?.min(HEADER_BYTES as u64))?;
        super::header(store, number, salt).confirm(&header).map_err(|error| file.fault(error))?;
        let footer_offset = geometry.footer_offset();
        let footer_bytes = file.read(footer_offset, FOOTER_BYTES as u64);
        let storage = Storage::new(file, geometry.file_bytes(), mode)?;

        let footer = Footer::decode(&footer_bytes?, salt, footer_offset)
            .map_err(|damage| storage.damaged(damage))?;
        if footer.summary != summary {
            let problem = "the footer disagrees with the manifest";
            return Err(storage.damaged(Damage::at(footer_offset, problem)));
        }
        storage.expect_lookups(footer.stored_items_end());
        let frames = footer.framing.map(|framing| {
            Box::new(Frames { framing, number, cache: Arc::clone(cache), table: OnceLock::new() })
        });
        let (dictionary, block_index, kind_map) = Default::default();
        let segment = Self { storage, footer, salt, frames, dictionary, block_index, kind_map };
        Error::require_support(segment.compression(), folder.path()).map(|()| segment)
    }

    pub fn compression(&self) -> Compression {
        if self.frames.is_some() { Compression::Zstd } else { Compression::None }
    }

    /// About what `item_bytes` of its items take in the file.
    pub fn stored_share(&self, item_bytes: u64) -> u64 {
        let stored = u128::from(item_bytes) * u128::from(self.footer.stored_items_end());
        item_bytes.min(stored.div_ceil(self.footer.items_end().max(1).into()) as u64)
    }

    #[cold]
    pub fn damaged(&self, offset: u64, problem: &'static str) -> Error {
        self.storage.damaged(Damage::at(offset, problem))
    }

    /// An error about the item at `offset`, with its place in the file or that of its frame.
    #[cold]
    pub fn damaged_item(&self, offset: u64, problem: &'static str) -> Error {
        let stored =
            self.frames.as_ref().map_or(offset, |frames| self.frame_offset(frames, offset));
        self.damaged(stored, problem)
    }

    /// The `len` bytes of items at `offset`, which lie in one block.
    #[inline(always)]
    pub(super) fn read_items<'a>(
        &'a self,
        window: &'a mut Window,
        offset: u64,
        len: usize,
    ) -> Result<&'a [u8]> {
        let Some(frames) = &self.frames else { return self.storage.read(window, offset, len) };
        if window.unpacked_items(offset, len).is_none() {
            self.enter_frame(frames, window, offset)?;
        }
        window
            .unpacked_items(offset, len)
            .ok_or_else(|| self.damaged_item(offset, "an entry runs outside its frame"))
    }

    /// Bytes within those that [`read_items`](Self::read_items) last gave for `window`.
    #[inline]
    pub(super) fn items_at_hand<'a>(
        &'a self,
        window: &'a Window,
        offset: u64,
        len: usize,
    ) -> Option<&'a [u8]> {
        match self.frames {
            None => self.storage.at_hand(window, offset, len),
            Some(_) => window.unpacked_items(offset, len),
        }
    }

    /// A section that is read in place, and so is checked once and kept in `kept`.
    #[inline]
    pub(super) fn kept_section<'a>(
        &'a self,
        section: Section,
        kept: &'a OnceLock<Window>,
    ) -> Result<&'a [u8]> {
        let window = match kept.get() {
            Some(window) => window,
            None => {
                let window = self.read_section(section)?;
                kept.get_or_init(|| window)
            }
        };
        Ok(self.storage.at_hand(window, section.offset, section.len as usize).unwrap_or_default())
    }

    fn read_section(&self, section: Section) -> Result<Window> {
        let mut window = Window::default();
        let bytes = self.storage.read(&mut window, section.offset, section.len as usize)?;
        section.confirm(bytes, self.salt).map_err(|damage| self.storage.damaged(damage))?;
        Ok(window)
    }

    #[inline]
    pub(super) fn dictionary(&self) -> Result<&Dictionary> {
        self.dictionary.get().map_or_else(|| self.load_dictionary(), Ok)
    }

    #[cold]
    fn load_dictionary(&self) -> Result<&Dictionary> {
        let section = self.footer.dictionary;
        let dictionary = self
            .storage
            .at_hand(&self.read_section(section)?, section.offset, section.len as usize)
            .and_then(Dictionary::decode)
            .ok_or_else(|| self.damaged(section.offset, "the dictionary is malformed"))?;
        Ok(self.dictionary.get_or_init(|| dictionary))
    }

    /// Asks the block index something, and takes `None` for an answer as damage.
    pub(super) fn ask_index<'a, T>(
        &'a self,
        question: impl FnOnce(BlockIndex<'a>) -> Option<T>,
    ) -> Result<T> {
        let section = self.footer.block_index;
        BlockIndex::decode(self.kept_section(section, &self.block_index)?)
            .and_then(question)
            .ok_or_else(|| self.damaged(section.offset, "the block index is malformed"))
    }

    pub(super) fn kind_map(&self) -> Result<&KindMap> {
        if let Some(map) = self.kind_map.get() {
            return Ok(map);
        }
        let section = self.footer.kinds;
        let kinds = self
            .storage
            .at_hand(&self.read_section(section)?, section.offset, section.len as usize)
            .and_then(Kinds::decode)
            .ok_or_else(|| self.damaged(section.offset, "the list of kinds is malformed"))?;
        let map = self.ask_index(|index| KindMap::new(kinds, index))?;
        Ok(self.kind_map.get_or_init(|| map.into()))
    }

    /// All the segment's kinds, escaped, unless it may have more than it lists.
    pub fn listed_kinds(&self) -> Result<Option<&[Box<[u8]>]>> {
        Ok(self.kind_map()?.kinds.all())
    }

    /// About how many entries a walk of `range` steps onto, if it looks for the escaped `kind`.
    pub fn estimate(&self, range: &KeyRange, kind: Option<&[u8]>) -> Result<u64> {
        let of_kind =
            kind.map(|kind| self.kind_map().map(|map| map.blocks_of(kind))).transpose()?;
        self.ask_index(|index| {
            let last = index.seek(&range.end)?.min(index.block_count() - 1);
            let first = index.seek(&range.start)?.min(last);
            let blocks = of_kind.map_or(last + 1 - first, |set| set.count(first, last + 1));
            // The range starts and ends somewhere within a block.
            let quarters = (4 * blocks as u64).saturating_sub(3);
            Some(quarters.saturating_mul(index.block(first.midpoint(last))?.entries) / 4)
        })
    }

    /// Checks and reads the item at `offset`. Gives the entry, unless the item is a definition, and
    /// the offset after it.
    #[inline(always)]
    pub(super) fn read_item<'a>(
        &'a self,
        window: &'a mut Window,
        offset: u64,
    ) -> Result<(Option<Resolved<'a>>, u64)> {
        let damaged = |damage: Damage| self.damaged_item(damage.offset, damage.problem);
        let prefix = self.read_items(window, offset, ENTRY_PREFIX_BYTES)?;
        let len = segment::item_len(prefix, offset).map_err(damaged)?;
        let end = offset + len as u64;
        if offset < HEADER_BYTES as u64 || end > self.footer.items_end() {
            return Err(self.damaged_item(offset, "an entry runs outside its section"));
        }
        let bytes = self.read_items(window, offset, len)?;
        let Item::Entry(entry) = Item::decode(bytes, self.salt, offset).map_err(damaged)? else {
            return Ok((None, end));
        };
        let segment::Resolved { commit, key_start, body } =
            entry.resolve(self.dictionary()?, offset).map_err(damaged)?;
        Ok((Some(Resolved { entry, commit, key_start, body }), end))
    }

    /// Prepares for a walk that has come to the item at `offset`. Frames see to that themselves.
    #[inline(always)]
    pub(super) fn read_ahead(&self, window: &mut Window, offset: u64) {
        if self.frames.is_none() {
            self.storage.read_ahead(window, offset);
        }
    }

    /// Asks memory for the `len` bytes of items at `offset`, if they are mapped.
    #[inline(always)]
    pub fn prefetch_items(&self, offset: u64, len: usize) {
        if self.frames.is_none() {
            self.storage.prefetch(offset, len);
        }
    }
}
