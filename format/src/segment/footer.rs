//! The footer, which ends the data pages and locates every section.

use super::directory::{BUCKET_BYTES, Directory, MAX_PROBES};
use crate::bytes::{Reader, Writer};
use crate::checksum::{CHECKSUM_BYTES, Salt};
use crate::header::HEADER_BYTES;
use crate::{CommitNumber, Damage};

/// The size of the footer.
pub const FOOTER_BYTES: usize = 128;

/// Leaves room to add any length to an offset.
const MAX_ITEMS_END: u64 = 1 << 62;

/// A section that one checksum covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Section {
    /// Where it starts.
    pub offset: u64,
    /// Its length.
    pub len: u32,
    pub(super) checksum: u32,
}

impl Section {
    /// Checks the section's bytes.
    pub fn confirm(&self, bytes: &[u8], salt: Salt) -> Result<(), Damage> {
        let intact = salt.confirms(self.offset, bytes, self.checksum);
        if intact { Ok(()) } else { Err(Damage::at(self.offset, "a section fails its checksum")) }
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.put_u64(self.offset);
        out.put_u32(self.len);
        out.put_u32(self.checksum);
    }

    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        Some(Self { offset: reader.u64()?, len: reader.u32()?, checksum: reader.u32()? })
    }
}

/// What a segment's entries add up to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The number of entries, tombstones included.
    pub entries: u64,
    /// The number of tombstones.
    pub tombstones: u64,
    /// The lowest commit number of any entry.
    pub oldest_commit: CommitNumber,
    /// The highest commit number of any entry.
    pub newest_commit: CommitNumber,
}

impl Summary {
    /// The commit of every entry, if they all have one. A manifest's counts before what the file says.
    pub fn sole_commit(&self) -> Option<CommitNumber> {
        Some(self.newest_commit).filter(|&newest| newest == self.oldest_commit)
    }

    /// The same totals, for entries that were all written by `commit`.
    pub fn at(self, commit: CommitNumber) -> Self {
        Self { oldest_commit: commit, newest_commit: commit, ..self }
    }

    /// Whether a manifest may say this of a segment whose footer has `stored`. A bulk load writes its
    /// files before it has its commit, so the manifest gives a later one than they do.
    pub fn agrees_with(&self, stored: &Self) -> bool {
        let is_loaded = stored.sole_commit().is_some_and(|commit| commit < self.newest_commit);
        *self == if is_loaded { stored.at(self.newest_commit) } else { *stored }
    }

    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        [self.entries, self.tombstones, self.oldest_commit.get(), self.newest_commit.get()]
            .into_iter()
            .for_each(|number| out.put_u64(number));
    }

    pub(crate) fn read(reader: &mut Reader<'_>) -> Option<Self> {
        let summary = Self {
            entries: reader.u64()?,
            tombstones: reader.u64()?,
            oldest_commit: CommitNumber::new(reader.u64()?),
            newest_commit: CommitNumber::new(reader.u64()?),
        };
        (summary.tombstones <= summary.entries && summary.oldest_commit <= summary.newest_commit)
            .then_some(summary)
    }
}

/// What the footer of a compressed segment adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Framing {
    /// The table of frames.
    pub table: Section,
    /// The offset after the last item, counted as if none were compressed.
    pub items_end: u64,
}

/// A segment's footer. Its sections lie in order, between the header and the footer itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footer {
    /// The dictionary, which starts where the entries end.
    pub dictionary: Section,
    /// The list of kinds.
    pub kinds: Section,
    /// The block index.
    pub block_index: Section,
    /// The frames, if the segment is compressed.
    pub framing: Option<Framing>,
    /// The hash directory, if there is one.
    pub directory: Option<Directory>,
    /// The totals.
    pub summary: Summary,
}

impl Footer {
    /// The offset after the last item, counted as the block index and the directory count.
    #[inline]
    pub fn items_end(&self) -> u64 {
        self.framing.map_or(self.stored_items_end(), |framing| framing.items_end)
    }

    /// The place in the file after the last item or frame.
    #[inline]
    pub fn stored_items_end(&self) -> u64 {
        self.dictionary.offset
    }

    pub(super) fn put(&self, out: &mut Vec<u8>, salt: Salt, offset: u64) {
        let start = out.len();
        [self.dictionary, self.kinds, self.block_index].iter().for_each(|section| section.put(out));
        let directory = self.directory.unwrap_or(Directory { offset: 0, buckets: 0, probes: 0 });
        out.put_u64(directory.offset);
        out.put_u32(directory.buckets);
        out.put_u32(directory.probes);
        self.summary.put(out);
        if let Some(Framing { table, items_end }) = self.framing {
            table.put(out);
            out.put_u64(items_end);
        }
        out.resize(start + FOOTER_BYTES - CHECKSUM_BYTES, 0);
        salt.seal(offset, out, start);
    }

    /// Checks and reads the footer at `offset`.
    pub fn decode(bytes: &[u8], salt: Salt, offset: u64) -> Result<Self, Damage> {
        let fields = salt
            .unseal(offset, bytes)
            .ok_or(Damage::at(offset, "the footer fails its checksum"))?;
        Self::parse(Reader::new(fields), offset)
            .ok_or(Damage::at(offset, "the footer is malformed"))
    }

    fn parse(mut reader: Reader<'_>, own_offset: u64) -> Option<Self> {
        let mut section = || Section::read(&mut reader);
        let (dictionary, kinds, block_index) = (section()?, section()?, section()?);
        let (offset, buckets, probes) = (reader.u64()?, reader.u32()?, reader.u32()?);
        let directory = (buckets > 0).then_some(Directory { offset, buckets, probes });
        let summary = Summary::read(&mut reader)?;
        let (table, items_end) = (Section::read(&mut reader)?, reader.u64()?);
        let framing = (table.len > 0).then_some(Framing { table, items_end });

        let sections = [dictionary, kinds, block_index].into_iter().chain(framing.map(|_| table));
        let mut places = sections
            .map(|section| (section.offset, section.len.into()))
            .chain(directory.map(|_| (offset, u64::from(buckets) * BUCKET_BYTES as u64)));
        let end = places.try_fold(HEADER_BYTES as u64, |end, (offset, len)| {
            offset.checked_add(len).filter(|_| offset >= end)
        })?;
        let is_valid = end <= own_offset
            && (directory.is_none() || (1..=MAX_PROBES).contains(&probes))
            && items_end < MAX_ITEMS_END;
        is_valid.then_some(Self { dictionary, kinds, block_index, framing, directory, summary })
    }
}
