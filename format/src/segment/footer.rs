//! The footer, which ends the data pages and locates every section.

use super::directory::{BUCKET_BYTES, Directory, MAX_PROBES};
use crate::bytes::{Reader, Writer};
use crate::checksum::{CHECKSUM_BYTES, Salt};
use crate::header::HEADER_BYTES;
use crate::{CommitNumber, Damage};

/// The size of the footer.
pub const FOOTER_BYTES: usize = 128;

/// A section that one checksum covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

    fn end(&self) -> Option<u64> {
        self.offset.checked_add(self.len.into())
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

/// A segment's footer. Its sections lie in order, between the header and the footer itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Footer {
    /// The dictionary, which starts where the entries end.
    pub dictionary: Section,
    /// The list of kinds.
    pub kinds: Section,
    /// The block index.
    pub block_index: Section,
    /// The hash directory, if there is one.
    pub directory: Option<Directory>,
    /// The totals.
    pub summary: Summary,
}

impl Footer {
    /// The offset after the last entry.
    #[inline]
    pub fn entries_end(&self) -> u64 {
        self.dictionary.offset
    }

    pub(super) fn put(&self, out: &mut Vec<u8>, salt: Salt, offset: u64) {
        let start = out.len();
        for section in [self.dictionary, self.kinds, self.block_index] {
            out.put_u64(section.offset);
            out.put_u32(section.len);
            out.put_u32(section.checksum);
        }
        let directory = self.directory.unwrap_or(Directory { offset: 0, buckets: 0, probes: 0 });
        out.put_u64(directory.offset);
        out.put_u32(directory.buckets);
        out.put_u32(directory.probes);
        self.summary.put(out);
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
        let mut end = HEADER_BYTES as u64;
        let mut section = || {
            let (offset, len, checksum) = (reader.u64()?, reader.u32()?, reader.u32()?);
            let section = Section { offset, len, checksum };
            end = section.end().filter(|_| offset >= end)?;
            Some(section)
        };
        let (dictionary, kinds, block_index) = (section()?, section()?, section()?);
        let (offset, buckets, probes) = (reader.u64()?, reader.u32()?, reader.u32()?);
        let directory = (buckets > 0).then_some(Directory { offset, buckets, probes });
        if directory.is_some() {
            let valid = offset >= end && (1..=MAX_PROBES).contains(&probes);
            end = offset.checked_add(u64::from(buckets) * BUCKET_BYTES as u64).filter(|_| valid)?;
        }
        let summary = Summary::read(&mut reader)?;
        (end <= own_offset).then_some(Self { dictionary, kinds, block_index, directory, summary })
    }
}
