//! A segment that may be damaged: read whole into memory, healed there as far as it can be, and then walked.

mod items;
mod lost;
mod parity;
mod walk;

use std::ops::Range;

pub use self::items::Place;
pub use self::lost::LostRange;
use self::parity::Pages;
pub use self::walk::{Found, Gap, Met, Walk};
use super::{ChecksumPage, Dictionary, FOOTER_BYTES, Footer, Geometry, PAGE_BYTES, Section};
use crate::checksum::Salt;
use crate::header::{FileKind, Header};

/// A segment's bytes, and what is known of them.
pub struct Image {
    /// The file, with all that has been mended.
    pub bytes: Vec<u8>,
    /// The salt that it was checked with.
    pub salt: Salt,
    /// Its layout, if anything gives that.
    pub geometry: Option<Geometry>,
    /// The header after healing, if it is a segment's with this salt.
    pub header: Option<Header>,
    /// The bytes that were wrong and are now right, in order.
    pub mended: Vec<Range<u64>>,
    /// The pages that are still wrong, in order.
    pub bad: Vec<Range<u64>>,
    /// Whether `bytes` are known to be exactly those that were written.
    pub is_exact: bool,
    /// The footer after healing, if it is whole.
    pub footer: Option<Footer>,
    dictionary: Dictionary,
}

impl Image {
    /// Heals `bytes` as the segment with the `known` salt and layout, or else as whatever they say they are.
    pub fn new(mut bytes: Vec<u8>, known: Option<(Salt, Geometry)>) -> Self {
        let (salt, geometry) =
            known.map_or_else(|| identify(&bytes), |(salt, geometry)| (salt, Some(geometry)));
        let heal = |geometry| {
            let mut pages = Pages::new(&mut bytes, salt, geometry);
            pages.heal();
            pages.finish()
        };
        let (is_exact, mended, bad) = geometry.map(heal).unwrap_or_default();
        let header = Header::decode(&bytes)
            .ok()
            .filter(|header| header.kind == FileKind::Segment && header.salt == salt);
        let footer = geometry.and_then(|geometry| footer(&bytes, salt, geometry));
        let dictionary = Dictionary::default();
        let mut image =
            Self { bytes, salt, geometry, header, mended, bad, is_exact, footer, dictionary };
        let stored =
            footer.and_then(|footer| Dictionary::decode(image.section(footer.dictionary)?));
        image.dictionary = stored.unwrap_or_else(|| image.items().definitions());
        image
    }

    /// The `len` bytes at `offset`, if it has them.
    pub fn slice(&self, offset: u64, len: usize) -> Option<&[u8]> {
        slice(&self.bytes, offset, len)
    }

    /// A section's bytes, if they pass their checksum.
    pub fn section(&self, section: Section) -> Option<&[u8]> {
        self.slice(section.offset, section.len as usize)
            .filter(|bytes| section.confirm(bytes, self.salt).is_ok())
    }

    /// The bytes in which items may lie.
    fn items(&self) -> items::Items<'_> {
        let end = self
            .footer
            .map(|footer| footer.stored_items_end())
            .or(self.geometry.map(Geometry::footer_offset));
        let within = end.and_then(|end| self.bytes.get(..usize::try_from(end).ok()?));
        items::Items::new(within.unwrap_or(&self.bytes), self.salt)
    }
}

fn slice(bytes: &[u8], offset: u64, len: usize) -> Option<&[u8]> {
    bytes.get(usize::try_from(offset).ok()?..)?.get(..len)
}

fn footer(bytes: &[u8], salt: Salt, geometry: Geometry) -> Option<Footer> {
    let offset = geometry.footer_offset();
    Footer::decode(slice(bytes, offset, FOOTER_BYTES)?, salt, offset).ok()
}

/// The salt and the layout of a segment that no manifest describes.
fn identify(bytes: &[u8]) -> (Salt, Option<Geometry>) {
    let from_header = Header::decode(bytes).ok().map(|header| header.salt);
    // Any checksum page has both, and says by its place whether it is one.
    let from_page = bytes.chunks_exact(PAGE_BYTES).enumerate().rev().find_map(|(number, page)| {
        ChecksumPage::decode(page, (number * PAGE_BYTES) as u64).filter(|page| {
            let (data_pages, stripes) = (page.geometry.data_pages as usize, page.geometry.stripes);
            (data_pages..2 * data_pages).contains(&number)
                && stripes > 0
                && from_header.is_none_or(|salt| salt == page.salt)
        })
    });
    match from_page {
        Some(page) => (page.salt, Some(page.geometry)),
        None => {
            let salt = from_header.unwrap_or_else(|| Header::unchecked_salt(bytes));
            // The length gives a layout to a file that was cut short too, so the footer must agree.
            let has_footer = |&geometry: &Geometry| footer(bytes, salt, geometry).is_some();
            (salt, Geometry::for_file_bytes(bytes.len() as u64).filter(has_footer))
        }
    }
}
