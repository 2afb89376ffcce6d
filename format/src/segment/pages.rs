//! Page checksums and parity, from which a damaged page can be rebuilt exactly.
//!
//! Page `n` of the file is in stripe `n % stripes`, whether it holds data, checksums or parity, and
//! the pages of each stripe XOR to zero. So any `stripes` pages in a row can all be rebuilt.

use super::FOOTER_BYTES;
use crate::bytes::{Reader, Writer};
use crate::checksum::{CHECKSUM_BYTES, Salt};

/// The size of a page.
pub const PAGE_BYTES: usize = 4096;

/// A checksum page ends with the salt, the geometry and its own checksum.
pub const CHECKSUMS_PER_PAGE: usize = (PAGE_BYTES - 20) / CHECKSUM_BYTES;

/// Stripe counts are powers of two, so that parity gathered for this many can be folded into
/// fewer once the length of the file is known.
const MAX_STRIPES: usize = 256;

/// A stripe has at least this many data pages, which keeps parity to about 2% at most.
const MIN_PAGES_PER_STRIPE: usize = 48;

/// How a segment divides into pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// The pages from the header to the footer. There is at least one.
    pub data_pages: u32,
    /// The number of stripes, and so of parity pages. There is at least one.
    pub stripes: u32,
}

impl Geometry {
    /// The layout that this release gives a segment with `data_pages`.
    fn for_data_pages(data_pages: u32) -> Self {
        let stripes = (data_pages as usize / MIN_PAGES_PER_STRIPE).clamp(2, MAX_STRIPES);
        Self { data_pages, stripes: 1 << stripes.ilog2() }
    }

    /// The layout of a whole segment that this release wrote, from its length alone.
    pub fn for_file_bytes(file_bytes: u64) -> Option<Self> {
        let pages = u32::try_from(file_bytes / PAGE_BYTES as u64).ok()?;
        let most_overhead = pages / CHECKSUMS_PER_PAGE as u32 + 1 + MAX_STRIPES as u32;
        let mut layouts =
            (pages.saturating_sub(most_overhead).max(1)..pages).map(Self::for_data_pages);
        layouts.find(|geometry| geometry.file_bytes() == file_bytes)
    }

    /// The length of the data pages.
    pub fn data_bytes(self) -> u64 {
        u64::from(self.data_pages) * PAGE_BYTES as u64
    }

    /// Where the footer is.
    pub fn footer_offset(self) -> u64 {
        self.data_bytes().saturating_sub(FOOTER_BYTES as u64)
    }

    /// The offset of the data page whose checksum lies `position` bytes after the data pages.
    pub fn page_checked_at(self, position: usize) -> Option<u64> {
        let slot = position % PAGE_BYTES / CHECKSUM_BYTES;
        let page = (position / PAGE_BYTES * CHECKSUMS_PER_PAGE + slot) as u64;
        (slot < CHECKSUMS_PER_PAGE && page < self.data_pages.into())
            .then(|| page * PAGE_BYTES as u64)
    }

    /// The length of the whole file.
    pub fn file_bytes(self) -> u64 {
        let checksum_pages = self.data_pages.div_ceil(CHECKSUMS_PER_PAGE as u32);
        self.data_bytes()
            + (u64::from(checksum_pages) + u64::from(self.stripes)) * PAGE_BYTES as u64
    }
}

/// A checksum page that has passed its own checksum.
#[derive(Clone, Copy, Debug)]
pub struct ChecksumPage<'a> {
    /// The segment's salt.
    pub salt: Salt,
    /// The segment's layout.
    pub geometry: Geometry,
    checksums: &'a [[u8; CHECKSUM_BYTES]],
}

impl<'a> ChecksumPage<'a> {
    /// Checks the page at `offset` with the salt that it holds itself.
    pub fn decode(page: &'a [u8], offset: u64) -> Option<Self> {
        let mut fields = Reader::new(page);
        let checksums = fields.take(CHECKSUMS_PER_PAGE * CHECKSUM_BYTES)?.as_chunks().0;
        let salt = Salt(fields.u64()?);
        let geometry = Geometry { data_pages: fields.u32()?, stripes: fields.u32()? };
        salt.unseal(offset, page).map(|_| Self { salt, geometry, checksums })
    }

    /// The checksums of the data pages that it covers, and then zeros.
    pub fn checksums(&self) -> impl Iterator<Item = u32> + use<'a> {
        self.checksums.iter().map(|bytes| u32::from_le_bytes(*bytes))
    }
}

/// Takes in a segment's data pages, and gives the pages that protect them.
pub struct PageGuard {
    salt: Salt,
    checksums: Vec<u32>,
    parity: Vec<[u8; PAGE_BYTES]>,
    pages_absorbed: usize,
}

impl PageGuard {
    /// Starts on a segment that has `salt`.
    pub fn new(salt: Salt) -> Self {
        Self { salt, checksums: Vec::new(), parity: Vec::new(), pages_absorbed: 0 }
    }

    /// Takes in the next data pages. `bytes` is a whole number of them.
    pub fn add(&mut self, bytes: &[u8]) {
        for page in bytes.as_chunks().0 {
            self.checksums.push(self.salt.checksum(self.next_offset(), page));
            self.absorb(page);
        }
    }

    fn next_offset(&self) -> u64 {
        self.pages_absorbed as u64 * PAGE_BYTES as u64
    }

    fn absorb(&mut self, page: &[u8; PAGE_BYTES]) {
        match self.parity.get_mut(self.pages_absorbed % MAX_STRIPES) {
            Some(parity) => xor_into(parity, page),
            None => self.parity.push(*page),
        }
        self.pages_absorbed += 1;
    }

    /// Appends the checksum pages and the parity pages.
    pub fn finish(mut self, out: &mut Vec<u8>) -> Geometry {
        let geometry = Geometry::for_data_pages(self.checksums.len() as u32);
        let stripes = geometry.stripes as usize;

        for checksums in std::mem::take(&mut self.checksums).chunks(CHECKSUMS_PER_PAGE) {
            let start = out.len();
            checksums.iter().for_each(|&checksum| out.put_u32(checksum));
            out.resize(start + CHECKSUMS_PER_PAGE * CHECKSUM_BYTES, 0);
            out.put_u64(self.salt.0);
            out.put_u32(geometry.data_pages);
            out.put_u32(geometry.stripes);
            self.salt.seal(self.next_offset(), out, start);
            if let Some(page) = out.last_chunk() {
                self.absorb(page);
            }
        }

        for page_number in self.pages_absorbed..self.pages_absorbed + stripes {
            let mut parity = [0; PAGE_BYTES];
            let parts = self.parity.iter().skip(page_number % stripes).step_by(stripes);
            parts.for_each(|part| xor_into(&mut parity, part));
            out.extend_from_slice(&parity);
        }
        geometry
    }
}

#[inline]
pub(super) fn xor_into(target: &mut [u8], other: &[u8]) {
    target.iter_mut().zip(other).for_each(|(target, byte)| *target ^= byte);
}
