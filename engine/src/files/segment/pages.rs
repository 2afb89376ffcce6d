//! Reads whole pages for a long walk. One checksum for each page is far cheaper than one for each entry.
//!
//! If a page fails, or its checksum cannot be had, its entries are checked one by one as in any other read.

use kindred_format::segment::{CHECKSUMS_PER_PAGE, ChecksumPage, PAGE_BYTES};

use super::Segment;
use super::window::Window;
use crate::Result;

const PAGE: u64 = PAGE_BYTES as u64;

impl Segment {
    /// Makes `window` hold the `len` bytes of items at `offset`, and more up to the end of a page.
    pub(super) fn read_pages(&self, window: &mut Window, offset: u64, len: usize) -> Result<()> {
        let kept_len = if window.is_checked { window.stored_from(offset).len() } else { 0 };
        let start = if kept_len > 0 { window.end() } else { offset - offset % PAGE };
        let wanted_end = (offset + len as u64).max(start + *self.storage.read_ahead().end() as u64);
        let end = wanted_end.next_multiple_of(PAGE).min(self.geometry.data_bytes());
        if end < offset + len as u64 {
            return self.storage.refill(window, offset, len);
        }
        let read = |buffer: &mut [u8]| self.storage.read_exact(buffer, start);
        window.fill(kept_len, (start, (end - start) as usize), read)?;
        window.is_checked = (start / PAGE..end / PAGE).all(|page| {
            let Some(stored) = self.page_checksum(window, page as usize) else { return false };
            self.salt.confirms(page * PAGE, &window.stored_from(page * PAGE)[..PAGE_BYTES], stored)
        });
        Ok(())
    }

    fn page_checksum(&self, window: &mut Window, page: usize) -> Option<u32> {
        let offset = self.geometry.data_bytes() + (page / CHECKSUMS_PER_PAGE) as u64 * PAGE;
        let (held_offset, checksums) = &mut **window.checksums.get_or_insert_default();
        if std::mem::replace(held_offset, offset) != offset {
            let mut bytes = [0; PAGE_BYTES];
            checksums.clear();
            self.storage.read_exact(&mut bytes, offset).ok()?;
            let found =
                ChecksumPage::decode(&bytes, offset).filter(|found| found.salt == self.salt);
            checksums.extend(found?.checksums());
        }
        checksums.get(page % CHECKSUMS_PER_PAGE).copied()
    }
}
