//! An open segment. Bytes are copied out, then checked, and only then used.
//!
//! Opening reads only the header and the footer. The other sections are checked on first use. A read
//! that meets damage is made again on a [stand-in](super::healing).

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use kindred_format::catalog::Compression;
use kindred_format::checksum::Salt;
use kindred_format::entity::Body;
use kindred_format::header::{HEADER_BYTES, Header};
use kindred_format::manifest::SegmentRef;
use kindred_format::segment::{self, BlockIndex, Dictionary};
use kindred_format::segment::{
    ENTRY_PREFIX_BYTES, Entry, FOOTER_BYTES, Footer, Geometry, Item, Kinds, Section,
};
use kindred_format::{CommitNumber, Damage};

use super::blocks::{BlockOutline, Blocks};
use super::filter::Filter;
use super::frames::{FrameCache, Frames};
use super::healing::{Healer, Origin};
use super::kept;
use super::kinds::KindMap;
use super::storage::Storage;
use super::window::Window;
use crate::files::FileName;
use crate::record::KeyRange;
use crate::{Error, ReadMode, Result};

pub(crate) struct Segment {
    pub(super) storage: Storage,
    pub(super) footer: Footer,
    pub(super) salt: Salt,
    pub(super) geometry: Geometry,
    /// What the geometry comes to, or less if the file was found shorter. No claim makes a store take more space.
    pub file_bytes: u64,
    pub(super) items_end: u64,
    /// From the manifest. It counts before what an entry says.
    pub(super) sole_commit: Option<CommitNumber>,
    /// Most entries are no longer than this.
    pub(super) usual_entry_bytes: usize,
    pub(super) filter: Filter,
    frames: Option<Box<Frames>>,
    dictionary: OnceLock<Dictionary>,
    block_outline: OnceLock<BlockOutline>,
    kind_map: OnceLock<Box<KindMap>>,
    /// A stand-in has none.
    pub(super) origin: Option<Box<Origin>>,
}

/// A checked entry, with its fragments looked up.
pub(super) struct Resolved<'a> {
    pub entry: Entry<'a>,
    pub commit: CommitNumber,
    pub key_start: &'a [u8],
    pub body: Option<Body<'a>>,
}

/// A walk whose reads have grown to this size goes on by whole pages.
const LONG_WALK_BYTES: usize = 8 << 10;

const MAX_USUAL_ENTRY_BYTES: u64 = 512;

const MALFORMED_INDEX: &str = "the block index is malformed";

impl Segment {
    /// Opens the segment that a manifest describes as `described`. A file that is missing, or is another, is an error.
    pub fn open(
        healer: &Arc<Healer>,
        described: &SegmentRef,
        mode: ReadMode,
        cache: &Arc<FrameCache>,
    ) -> Result<Self> {
        let SegmentRef { number, salt, geometry, summary, .. } = *described;
        let file = healer.folder.open_file(FileName::Segment(number))?;
        let (len, footer_offset) = (file.len()?, geometry.footer_offset());
        // These two are read with system calls, which is cheaper than faulting their pages in.
        let header = file.read(0, len.min(HEADER_BYTES as u64));
        let has_header = header.as_ref().is_ok_and(|bytes| Header::decode(bytes).is_ok());
        let expected = super::header(healer.store, number, salt);
        let header = header.and_then(|it| expected.confirm(&it).map_err(|error| file.fault(error)));
        let footer = file.read(footer_offset, FOOTER_BYTES as u64).and_then(|bytes| {
            Footer::decode(&bytes, salt, footer_offset).map_err(|damage| file.fault(damage))
        });
        let problem = "the file is not as long as the manifest says";
        let usable_len = len.min(geometry.file_bytes());
        let wrong_len =
            (len != geometry.file_bytes()).then(|| file.fault(Damage::at(usable_len, problem)));
        let fault = header.clone().err().or(wrong_len).or(footer.clone().err());
        if let Some(refusal) = fault.as_ref().filter(|fault| !fault.is_damage()) {
            return Err(refusal.clone());
        } else if footer.as_ref().is_ok_and(|footer| !summary.agrees_with(&footer.summary)) {
            let problem = "the footer disagrees with the manifest";
            return Err(file.fault(Damage::at(footer_offset, problem)));
        }

        let storage = Storage::new(file, usable_len, mode)?;
        let origin = Origin::new(healer, described);
        let footer = match footer {
            Ok(footer) => footer,
            Err(_) => match origin.examine(&storage)? {
                found if has_header && found.is_empty() => header.map(|()| Footer::default())?,
                // With a blank footer every read fails, and goes to the stand-in.
                found => found.original_footer().unwrap_or_default(),
            },
        };
        let mut segment = Self::new(storage, (salt, geometry, footer), described, cache);
        (segment.origin, segment.file_bytes) = (Some(origin.into()), segment.file_bytes.min(len));
        fault.inspect(|fault| segment.report(fault));
        Error::require_support(segment.compression(), healer.folder.path()).map(|()| segment)
    }

    pub(super) fn new(
        storage: Storage,
        (salt, geometry, footer): (Salt, Geometry, Footer),
        &SegmentRef { number, summary, .. }: &SegmentRef,
        cache: &Arc<FrameCache>,
    ) -> Self {
        storage.expect_lookups(footer.stored_items_end());
        let frames = footer.framing.map(|framing| {
            Box::new(Frames { framing, number, cache: Arc::clone(cache), table: OnceLock::new() })
        });
        let (dictionary, block_outline, kind_map) = Default::default();
        let mean_bytes = footer.items_end() / footer.summary.entries.max(1);
        let usual_entry_bytes = (mean_bytes + mean_bytes / 8).min(MAX_USUAL_ENTRY_BYTES) as usize;
        Self {
            storage,
            items_end: footer.items_end(),
            sole_commit: summary.sole_commit(),
            footer,
            salt,
            geometry,
            file_bytes: geometry.file_bytes(),
            usual_entry_bytes,
            filter: Filter::default(),
            frames,
            dictionary,
            block_outline,
            kind_map,
            origin: None,
        }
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

    /// Makes `window` hold the `len` bytes of items at `offset`, which lie in one block.
    #[inline(always)]
    pub(super) fn hold_items(&self, window: &mut Window, offset: u64, len: usize) -> Result<()> {
        if window.items_from(offset).len() >= len {
            Ok(())
        } else {
            self.fetch_items(window, offset, len)
        }
    }

    /// Makes `window` hold the items at `bytes`, or those in the first of their frames, and gives them.
    pub(super) fn hold_part<'a>(
        &self,
        window: &'a mut Window,
        bytes: Range<u64>,
    ) -> Result<&'a [u8]> {
        let len = usize::try_from(bytes.end - bytes.start).unwrap_or(usize::MAX);
        window.read_ahead = 0;
        self.hold_items(window, bytes.start, if self.frames.is_some() { 1 } else { len })?;
        let held = window.items_from(bytes.start);
        Ok(held.get(..len).unwrap_or(held))
    }

    /// Reads the block at `bytes` into `window`, for a walk that goes backward.
    pub(super) fn hold_earlier_block(&self, window: &mut Window, bytes: Range<u64>) -> Result<()> {
        if self.frames.is_some() {
            return Ok(());
        }
        self.storage.walk(window, bytes.start, |window| self.hold_part(window, bytes).map(drop))
    }

    #[inline(never)]
    fn fetch_items(&self, window: &mut Window, offset: u64, len: usize) -> Result<()> {
        let Some(frames) = &self.frames else {
            if window.read_ahead < LONG_WALK_BYTES {
                return self.storage.refill(window, offset, len);
            }
            return self
                .storage
                .walk(window, offset, |window| self.read_pages(window, offset, len));
        };
        self.enter_frame(frames, window, offset)?;
        match window.items_from(offset).len() >= len {
            true => Ok(()),
            false => Err(self.damaged_item(offset, "an entry runs outside its frame")),
        }
    }

    pub(super) fn read_section(&self, section: Section) -> Result<Vec<u8>> {
        let bytes = self.storage.read_to_vec(section.offset, section.len as usize)?;
        section.confirm(&bytes, self.salt).map_err(|damage| self.storage.damaged(damage))?;
        Ok(bytes)
    }

    /// What `decode` makes of a section, which is damaged if that is nothing.
    fn decode_section<T>(
        &self,
        section: Section,
        problem: &'static str,
        decode: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Result<T> {
        decode(&self.read_section(section)?).ok_or_else(|| self.damaged(section.offset, problem))
    }

    #[inline(always)]
    pub(super) fn dictionary(&self) -> Result<&Dictionary> {
        kept(&self.dictionary, || {
            self.decode_section(
                self.footer.dictionary,
                "the dictionary is malformed",
                Dictionary::decode,
            )
        })
    }

    /// It has been loaded once an entry has been read.
    #[inline(always)]
    pub(super) fn loaded_dictionary(&self) -> Option<&Dictionary> {
        self.dictionary.get()
    }

    #[inline(always)]
    pub(super) fn base(&self) -> Option<CommitNumber> {
        self.loaded_dictionary()?.base
    }

    /// Whether `key` is known, without a read, to be that of the last entry.
    pub fn is_known_to_end_with(&self, key: &[u8]) -> bool {
        self.block_outline.get().is_some_and(|outline| outline.last_key() == key)
    }

    /// Whether the usual entry is copied with no call, and fits in `len` bytes.
    #[inline(always)]
    pub(super) fn has_entries_within(&self, len: usize) -> bool {
        self.frames.is_none() && self.storage.is_mapped() && self.usual_entry_bytes <= len
    }

    pub(super) fn blocks(&self) -> Result<Blocks<'_>> {
        let load =
            || self.decode_section(self.footer.block_index, MALFORMED_INDEX, BlockOutline::new);
        Ok(Blocks::new(self, kept(&self.block_outline, load)?))
    }

    pub(super) fn kind_map(&self) -> Result<&KindMap> {
        let load = || {
            let kinds = self.decode_section(
                self.footer.kinds,
                "the list of kinds is malformed",
                Kinds::decode,
            )?;
            let map = |section: &[u8]| KindMap::new(kinds, BlockIndex::decode(section)?);
            self.decode_section(self.footer.block_index, MALFORMED_INDEX, map).map(Box::new)
        };
        kept(&self.kind_map, load).map(Box::as_ref)
    }

    /// All the segment's kinds, escaped, unless it may have more than it lists, or the list cannot be read.
    pub fn listed_kinds(&self) -> Option<&[Box<[u8]>]> {
        self.kind_map().inspect_err(|fault| self.report(fault)).ok()?.kinds.all()
    }

    /// About how many entries a walk of `range` steps onto, if it looks for the escaped `kind`.
    pub fn estimate(&self, range: &KeyRange, kind: Option<&[u8]>) -> Result<u64> {
        let of_kind =
            kind.map(|kind| self.kind_map().map(|map| map.blocks_of(kind))).transpose()?;
        let mut blocks = self.blocks()?;
        let last = blocks.seek(&range.end)?.min(blocks.count() - 1);
        let first = blocks.seek(&range.start)?.min(last);
        let count = of_kind.map_or(last + 1 - first, |set| set.count(first, last + 1));
        // The range starts and ends somewhere within a block.
        let quarters = (4 * count as u64).saturating_sub(3);
        Ok(quarters.saturating_mul(blocks.get(first.midpoint(last))?.entries) / 4)
    }

    /// See [`Blocks::piece_ends`]. Damage is left for a walk to report.
    pub fn piece_ends(&self) -> impl Iterator<Item = &[u8]> {
        self.blocks().into_iter().flat_map(|blocks| blocks.piece_ends())
    }

    /// Checks and reads the item at `offset`. Gives the entry, unless the item is a definition, and
    /// the offset after it.
    #[inline(always)]
    pub(super) fn read_item<'a>(
        &'a self,
        window: &'a mut Window,
        offset: u64,
    ) -> Result<(Option<Resolved<'a>>, u64)> {
        self.hold_items(window, offset, ENTRY_PREFIX_BYTES)?;
        let len = self.item_len(window.items_from(offset), offset)?;
        self.hold_items(window, offset, len)?;
        let resolved =
            self.resolve(&window.items_from(offset)[..len], offset, window.is_checked)?;
        Ok((resolved, offset + len as u64))
    }

    /// The length that the item at `offset` claims, given its first bytes.
    #[inline(always)]
    pub(super) fn item_len(&self, prefix: &[u8], offset: u64) -> Result<usize> {
        match segment::item_len(prefix, offset) {
            Ok(len) if offset >= HEADER_BYTES as u64 && offset + len as u64 <= self.items_end => {
                Ok(len)
            }
            Ok(_) => Err(self.damaged_item(offset, "an entry runs outside its section")),
            Err(damage) => Err(self.damaged_item(offset, damage.problem)),
        }
    }

    /// Reads the `item` at `offset`, and first checks it unless it `is_checked`.
    #[inline(always)]
    pub(super) fn resolve<'a>(
        &'a self,
        item: &'a [u8],
        offset: u64,
        is_checked: bool,
    ) -> Result<Option<Resolved<'a>>> {
        let damaged = |damage: Damage| self.damaged_item(damage.offset, damage.problem);
        if !is_checked {
            Item::check(item, self.salt, offset).map_err(damaged)?;
        }
        let entry = match Item::unchecked(item) {
            Some(Item::Entry(entry)) => entry,
            Some(Item::Definition { .. }) => return Ok(None),
            None => return Err(self.damaged_item(offset, "an entry is malformed")),
        };
        let segment::Resolved { commit, key_start, body } =
            entry.resolve(self.dictionary()?, offset).map_err(damaged)?;
        Ok(Some(Resolved { entry, commit: self.sole_commit.unwrap_or(commit), key_start, body }))
    }

    /// Asks memory for the `len` bytes of items at `offset`, if they are mapped.
    #[inline(always)]
    pub fn prefetch_items(&self, offset: u64, len: usize) {
        if self.frames.is_none() {
            self.storage.prefetch(offset, len);
        }
    }
}
