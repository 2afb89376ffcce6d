//! Turns sorted entries into a segment's bytes, handing them out as it goes.

use super::block_index::{Block, BlockIndexBuilder};
use super::dictionary::{BASE_FRAGMENT, DictionaryBuilder};
use super::directory::{BUCKET_BYTES, DirectoryBuilder};
use super::framer::Framer;
use super::{Entry, FOOTER_BYTES, Footer, Framing, Geometry, Item, Kinds};
use super::{PAGE_BYTES, PageGuard, Section, Shape, StoredCommit, Summary};
use crate::bytes::is_same;
use crate::catalog::Compression;
use crate::entity::Body;
use crate::header::Header;
use crate::key::encoding;
use crate::{CommitNumber, space};

/// A block ends once it has this many bytes, and enough that its index record is small beside it.
const BLOCK_BYTES: u64 = 4096;
const MIN_BLOCK_BYTES_PER_KEY_BYTE: u64 = 32;

/// Index entries are small, and a query reads a block of them in each run to find its start.
const INDEX_BLOCK_BYTES: u64 = 1024;

/// A commit below this is short enough as it is, and no guide to the others.
const LEAST_BASE: CommitNumber = CommitNumber::new(1 << 32);

/// Builds one segment.
pub struct SegmentBuilder {
    header: Header,
    /// The bytes not yet handed out, which start at `drained_bytes` in the file.
    pending: Vec<u8>,
    drained_bytes: u64,
    /// In a compressed segment, items go here first.
    framer: Option<Framer>,
    guard: PageGuard,
    dictionary: DictionaryBuilder,
    base: Option<CommitNumber>,
    kinds: Kinds,
    block_index: BlockIndexBuilder,
    directory: DirectoryBuilder,
    block: OpenBlock,
    summary: Summary,
    first_key: Vec<u8>,
    last_key: Vec<u8>,
    last_root_len: usize,
    last_key_fragment: usize,
    last_shape_fragment: usize,
}

#[derive(Default)]
struct OpenBlock {
    start: u64,
    first_key: Vec<u8>,
    entries: u64,
    tombstones: u64,
    kind_mask: u64,
}

/// The end of a finished segment, and what a manifest says of it.
#[derive(Debug)]
pub struct Built {
    /// The bytes that [`SegmentBuilder::drain`] has not handed out.
    pub tail: Vec<u8>,
    /// How the file divides into pages.
    pub geometry: Geometry,
    /// The totals.
    pub summary: Summary,
    /// The key of the first entry.
    pub first_key: Vec<u8>,
    /// The key of the last entry.
    pub last_key: Vec<u8>,
}

impl SegmentBuilder {
    /// Starts the segment that has `header`.
    pub fn new(header: Header, compression: Compression) -> Self {
        Self {
            header,
            pending: header.encode(),
            drained_bytes: 0,
            framer: (compression == Compression::Zstd).then(Framer::new),
            guard: PageGuard::new(header.salt),
            dictionary: DictionaryBuilder::new(header.store),
            base: None,
            kinds: Kinds::default(),
            block_index: BlockIndexBuilder::default(),
            directory: DirectoryBuilder::default(),
            block: OpenBlock::default(),
            summary: Summary { oldest_commit: CommitNumber::new(u64::MAX), ..Summary::default() },
            first_key: Vec::new(),
            last_key: Vec::new(),
            last_root_len: 0,
            last_key_fragment: 0,
            last_shape_fragment: 0,
        }
    }

    /// How many bytes the file has so far.
    #[inline]
    pub fn stored_offset(&self) -> u64 {
        self.drained_bytes + self.pending.len() as u64
    }

    /// The offset of the next item.
    #[inline]
    fn offset(&self) -> u64 {
        self.framer.as_ref().map_or(self.stored_offset(), Framer::offset)
    }

    /// About how large the file would be if it ended now, and were not compressed.
    #[inline]
    pub fn size_bytes(&self) -> u64 {
        self.offset() + self.block_index.len() as u64 + 9 * self.summary.entries
    }

    /// The number of entries so far.
    #[inline]
    pub fn entries(&self) -> u64 {
        self.summary.entries
    }

    /// The key of the last entry, or nothing before the first.
    #[inline]
    pub fn last_key(&self) -> &[u8] {
        &self.last_key
    }

    /// Adds a put, or with no body a tombstone. `key` must be above [`last_key`](Self::last_key).
    pub fn add(&mut self, key: &[u8], commit: CommitNumber, body: Option<Body<'_>>) {
        let outline = encoding::outline(key);
        let is_index_entry = space::is_index_entry(key);
        let (common_len, root_len) = match &outline {
            Some(outline) => (outline.common_len, outline.root_len),
            None if is_index_entry => (
                encoding::index_common_len(key, space::INDEX_ROOT_BYTES).unwrap_or(0),
                space::root(key).len(),
            ),
            None => (0, key.len()),
        };
        let root = key.get(..root_len).unwrap_or(key);
        let starts_group =
            !self.last_key.get(..self.last_root_len).is_some_and(|last| is_same(last, root));
        if self.block.entries == 0 {
            self.block.start = self.offset();
            key.clone_into(&mut self.block.first_key);
        }
        self.renew_codebook();

        let (common, uncommon) = key.split_at_checked(common_len).unwrap_or((&[], key));
        self.last_key_fragment = self.fragment(common, self.last_key_fragment);
        let key_fragment = self.last_key_fragment;
        let key_rest = if key_fragment == 0 { key } else { uncommon };
        let content = body.map(|Body { shape, values }| {
            self.last_shape_fragment = self.fragment(shape, self.last_shape_fragment);
            match self.last_shape_fragment {
                0 => (Shape::Inline(shape), values),
                id => (Shape::Fragment(id), values),
            }
        });

        let stored_commit = self.stored_commit(key, commit);

        let offset = self.offset();
        let entry = Entry { commit: stored_commit, starts_group, key_fragment, key_rest, content };
        let items = self.framer.as_mut().map_or(&mut self.pending, |framer| &mut framer.items);
        Item::Entry(entry).put(items, self.header.salt, offset);
        // Index entries are only ever read in ranges.
        if !is_index_entry {
            self.directory.add(self.header.store.hash(key), offset);
            if starts_group && root_len < key.len() {
                self.directory.add(self.header.store.hash(root), offset);
            }
        }

        self.block.kind_mask |= outline.map_or(0, |outline| self.kinds.note(outline.kind));
        self.count(key, commit, body.is_none());
        self.last_root_len = root_len;
        let least_bytes = if is_index_entry { INDEX_BLOCK_BYTES } else { BLOCK_BYTES };
        let block_bytes = least_bytes.max(MIN_BLOCK_BYTES_PER_KEY_BYTE * key.len() as u64);
        if self.offset() - self.block.start >= block_bytes {
            self.end_block();
        }
        self.end_frame_if(Framer::is_full);
    }

    #[inline]
    fn renew_codebook(&mut self) {
        if let Some(framer) = &mut self.framer
            && let Some(codebook) =
                framer.train().filter(|codebook| self.dictionary.has_room(codebook))
        {
            let id = self.dictionary.add(&codebook);
            framer.adopt(id, codebook);
            self.define_if_due(id);
        }
    }

    /// The dictionary's number for `bytes`, after writing its definition if one is due.
    #[inline]
    fn fragment(&mut self, bytes: &[u8], guess: usize) -> usize {
        let id = self.dictionary.id(bytes, guess);
        self.define_if_due(id);
        id
    }

    /// The base is the commit of the first entry that is likely to be typical.
    #[inline]
    fn stored_commit(&mut self, key: &[u8], commit: CommitNumber) -> StoredCommit {
        if self.base.is_none() && commit >= LEAST_BASE && !space::is_catalog(key) {
            self.dictionary.set_base(*self.base.insert(commit));
        }
        let stored = StoredCommit::of(commit, self.base);
        if let StoredCommit::FromBase(_) = stored {
            self.define_if_due(BASE_FRAGMENT);
        }
        stored
    }

    #[inline]
    fn define_if_due(&mut self, id: usize) {
        let offset = self.offset();
        if let Some(fragment) = self.dictionary.take_definition(id, offset) {
            let items = self.framer.as_mut().map_or(&mut self.pending, |framer| &mut framer.items);
            Item::Definition { id, fragment }.put(items, self.header.salt, offset);
        }
    }

    #[inline]
    fn count(&mut self, key: &[u8], commit: CommitNumber, is_tombstone: bool) {
        if self.summary.entries == 0 {
            self.first_key = key.to_vec();
        }
        key.clone_into(&mut self.last_key);
        self.block.entries += 1;
        self.block.tombstones += u64::from(is_tombstone);
        self.summary.entries += 1;
        self.summary.tombstones += u64::from(is_tombstone);
        self.summary.oldest_commit = self.summary.oldest_commit.min(commit);
        self.summary.newest_commit = self.summary.newest_commit.max(commit);
    }

    fn end_block(&mut self) {
        let OpenBlock { start, ref first_key, entries, tombstones, kind_mask } = self.block;
        let (bytes, last_key) = (start..self.offset(), &self.last_key);
        self.block_index.add(&Block { bytes, first_key, last_key, entries, tombstones, kind_mask });
        (self.block.entries, self.block.tombstones, self.block.kind_mask) = (0, 0, 0);
    }

    #[inline]
    fn end_frame_if(&mut self, is_due: impl Fn(&Framer) -> bool) {
        let offset = self.stored_offset();
        if let Some(framer) = self.framer.as_mut().filter(|framer| is_due(framer)) {
            framer.end_frame(&mut self.pending, self.header.salt, offset);
        }
    }

    /// Passes the file's next bytes to `write` in whole multiples of `chunk_bytes`, itself a
    /// multiple of the page size, if that many are ready.
    #[inline]
    pub fn drain<E>(
        &mut self,
        chunk_bytes: usize,
        write: impl FnOnce(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.pending.len() < chunk_bytes {
            return Ok(());
        }
        let ready_len = self.pending.len() / chunk_bytes * chunk_bytes;
        let ready = self.pending.get(..ready_len).unwrap_or_default();
        self.guard.add(ready);
        write(ready)?;
        self.pending.drain(..ready_len);
        self.drained_bytes += ready_len as u64;
        Ok(())
    }

    /// Ends the segment, which must have an entry.
    pub fn finish(mut self) -> Built {
        if self.block.entries > 0 {
            self.end_block();
        }
        self.end_frame_if(|framer| !framer.items.is_empty());
        let Self { header: Header { salt, .. }, pending: mut tail, drained_bytes, .. } = self;
        let offset = |tail: &Vec<u8>| drained_bytes + tail.len() as u64;
        let mut section = |bytes: &[u8]| {
            let offset = offset(&tail);
            tail.extend_from_slice(bytes);
            Section { offset, len: bytes.len() as u32, checksum: salt.checksum(offset, bytes) }
        };
        let dictionary = section(self.dictionary.section());
        let kinds = section(&self.kinds.encode());
        let block_index = section(&self.block_index.finish());
        let framing = self.framer.map(|framer| Framing {
            items_end: framer.offset(),
            table: section(&framer.finish(dictionary.offset)),
        });

        // What was drained is whole pages, so alignment within the tail is alignment in the file.
        tail.resize(tail.len().next_multiple_of(BUCKET_BYTES), 0);
        let directory_offset = offset(&tail);
        let directory = self.directory.finish(&mut tail, salt, directory_offset);

        tail.resize((tail.len() + FOOTER_BYTES).next_multiple_of(PAGE_BYTES) - FOOTER_BYTES, 0);
        let (summary, footer_offset) = (self.summary, offset(&tail));
        let footer = Footer { dictionary, kinds, block_index, framing, directory, summary };
        footer.put(&mut tail, salt, footer_offset);

        self.guard.add(&tail);
        let geometry = self.guard.finish(&mut tail);
        Built { tail, geometry, summary, first_key: self.first_key, last_key: self.last_key }
    }
}
