//! Rebuilds damaged pages from parity.
//!
//! The XOR of a stripe's pages, its *syndrome*, is the XOR of all the errors in it. With one bad
//! page, that is the page's own error. Nothing is taken as mended until a checksum agrees.

use std::collections::BTreeSet;
use std::ops::Range;

use super::items::{Items, Piece};
use crate::checksum::Salt;
use crate::header::HEADER_BYTES;
use crate::segment::pages::xor_into;
use crate::segment::{CHECKSUMS_PER_PAGE, ChecksumPage, Geometry, PAGE_BYTES};

type Page = [u8; PAGE_BYTES];

pub(super) struct Pages<'a> {
    bytes: &'a mut Vec<u8>,
    salt: Salt,
    geometry: Geometry,
    /// One for each stripe, or none if too much of the file is missing for parity to help.
    syndromes: Vec<Page>,
    /// The numbers of the data and checksum pages that fail their checksums.
    bad: BTreeSet<usize>,
    mended: Vec<Range<u64>>,
}

fn offset_of(page: usize) -> u64 {
    page as u64 * PAGE_BYTES as u64
}

impl<'a> Pages<'a> {
    pub fn new(bytes: &'a mut Vec<u8>, salt: Salt, geometry: Geometry) -> Self {
        let missing = geometry.file_bytes().saturating_sub(bytes.len() as u64);
        let stripes = geometry.stripes as usize;
        let mut syndromes = Vec::new();
        // The second bound keeps a layout that is only claimed from taking much memory.
        if missing <= offset_of(stripes) && missing <= bytes.len() as u64 {
            bytes.resize(geometry.file_bytes() as usize, 0);
            syndromes.resize(stripes, [0; PAGE_BYTES]);
            for row in bytes.chunks(stripes.max(1).saturating_mul(PAGE_BYTES)) {
                xor_into(syndromes.as_flattened_mut(), row);
            }
        }
        Self { bytes, salt, geometry, syndromes, bad: BTreeSet::new(), mended: Vec::new() }
    }

    fn checksum_pages(&self) -> Range<usize> {
        let data_pages = self.geometry.data_pages as usize;
        data_pages..data_pages + data_pages.div_ceil(CHECKSUMS_PER_PAGE)
    }

    fn page(&self, number: usize) -> Option<&Page> {
        self.bytes.as_chunks().0.get(number)
    }

    fn syndrome(&self, page: usize) -> Option<&Page> {
        self.syndromes.get(page.checked_rem(self.syndromes.len())?)
    }

    pub fn heal(&mut self) {
        self.heal_pages();
        if !self.bad.is_empty() && !self.syndromes.is_empty() && self.heal_items() {
            self.heal_pages();
        }
    }

    fn heal_pages(&mut self) {
        self.bad.clear();
        let (salt, geometry, present) = (self.salt, self.geometry, self.bytes.len() / PAGE_BYTES);
        for (position, number) in
            self.checksum_pages().take_while(|&number| number < present).enumerate()
        {
            let decode = |page: &Page| {
                let page = ChecksumPage::decode(page, offset_of(number))?;
                (page.salt == salt && page.geometry == geometry)
                    .then(|| page.checksums().collect::<Vec<u32>>())
            };
            self.heal_page(number, |page| decode(page).is_some());
            let covered = position * CHECKSUMS_PER_PAGE..geometry.data_pages as usize;
            for (number, checksum) in
                covered.zip(self.page(number).and_then(decode).unwrap_or_default())
            {
                self.heal_page(number, |page| salt.confirms(offset_of(number), page, checksum));
            }
        }
    }

    fn heal_page(&mut self, number: usize, is_right: impl Fn(&Page) -> bool) {
        let Some(page) = self.page(number).filter(|page| !is_right(page)) else { return };
        let mut candidate = *page;
        if let Some(syndrome) = self.syndrome(number) {
            xor_into(&mut candidate, syndrome);
        }
        if is_right(&candidate) {
            self.mend(number * PAGE_BYTES, &candidate);
        } else {
            self.bad.insert(number);
        }
    }

    /// Replaces bytes with the right ones, and takes their errors out of the syndromes.
    fn mend(&mut self, start: usize, right: &[u8]) {
        let mut changed = None;
        let syndromes = self.syndromes.as_flattened_mut();
        let stored = self.bytes.get_mut(start..).unwrap_or_default();
        for (position, (stored, &byte)) in (start..).zip(stored.iter_mut().zip(right)) {
            let error = std::mem::replace(stored, byte) ^ byte;
            let place = position.checked_rem(syndromes.len()).filter(|_| error != 0);
            if let Some(syndrome) = place.and_then(|place| syndromes.get_mut(place)) {
                *syndrome ^= error;
                changed.get_or_insert(position as u64..0).end = position as u64 + 1;
            }
        }
        self.mended.extend(changed);
    }

    /// Two bad pages of one stripe cannot be rebuilt whole. But where their errors lie at different
    /// places in the page, the syndrome is still the error of each item, which has its own checksum.
    fn heal_items(&mut self) -> bool {
        let (mended_before, end) = (self.mended.len(), self.geometry.footer_offset() as usize);
        let (mut offset, mut effort) = (HEADER_BYTES, Items::new(self.bytes, self.salt).effort);
        loop {
            let bytes = self.bytes.get(..end).unwrap_or_default();
            let mut items = Items { effort, ..Items::new(bytes, self.salt) };
            while let Some((_, next)) = items.at(offset) {
                offset = next;
            }
            if let Some(right) = self.corrected_item(offset, end, &mut items.effort) {
                effort = items.effort;
                self.mend(offset, &right);
                continue;
            }
            let Some(next) = items.search(offset + 1) else {
                return self.mended.len() > mended_before;
            };
            (offset, effort) = (next, items.effort);
        }
    }

    /// The item or frame at `offset` with the syndromes of its bad pages taken out, if it is then whole.
    fn corrected_item(&self, offset: usize, end: usize, effort: &mut usize) -> Option<Vec<u8>> {
        let first_page = offset / PAGE_BYTES;
        let is_unchecked = |page: usize| {
            self.bad.contains(&(self.checksum_pages().start + page / CHECKSUMS_PER_PAGE))
        };
        // A page whose own checksum is lost may be bad or not, so both are tried, for its first and
        // for its later pages.
        [(true, true), (true, false), (false, true)].into_iter().find_map(|(in_first, in_later)| {
            let is_suspect = |page| {
                self.bad.contains(&page)
                    || is_unchecked(page) && if page == first_page { in_first } else { in_later }
            };
            let corrected = |len: usize| {
                let mut bytes = self.bytes.get(offset..end)?.get(..len)?.to_vec();
                for page in
                    (first_page..=(offset + len) / PAGE_BYTES).filter(|&page| is_suspect(page))
                {
                    let start = offset.max(page * PAGE_BYTES);
                    xor_into(
                        bytes.get_mut(start - offset..)?,
                        self.syndrome(page)?.get(start % PAGE_BYTES..)?,
                    );
                }
                Some(bytes)
            };
            let len =
                Piece::claimed_len(&corrected(Piece::PREFIX_BYTES.min(end.checked_sub(offset)?))?)?;
            *effort = effort.checked_sub(len.min(end))?;
            corrected(len).filter(|bytes| Piece::decode(bytes, self.salt, offset as u64).is_some())
        })
    }

    /// Whether the file is now exactly as it was written, what was mended, and what is still bad.
    pub fn finish(mut self) -> (bool, Vec<Range<u64>>, Vec<Range<u64>>) {
        let is_exact = self.bad.is_empty() && !self.syndromes.is_empty();
        if is_exact {
            // Every other page has passed a checksum, so what is left of a syndrome is in the parity.
            for number in self.checksum_pages().end..self.bytes.len() / PAGE_BYTES {
                if let Some((&(mut right), syndrome)) = self.page(number).zip(self.syndrome(number))
                    && *syndrome != [0; PAGE_BYTES]
                {
                    xor_into(&mut right, syndrome);
                    self.mend(number * PAGE_BYTES, &right);
                }
            }
        }
        let bad = self.bad.iter().map(|&page| offset_of(page)..offset_of(page + 1)).collect();
        (is_exact, joined(self.mended), joined(bad))
    }
}

/// Sorts `ranges`, and joins those that are all but adjacent.
fn joined(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|later, earlier| {
        let is_near = later.start <= earlier.end + 64;
        earlier.end = if is_near { earlier.end.max(later.end) } else { earlier.end };
        is_near
    });
    ranges
}
