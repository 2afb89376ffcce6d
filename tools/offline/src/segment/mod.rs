//! One segment, read whole into memory, healed there as far as it can be, and then walked.

mod items;
mod pages;
mod sections;
mod walk;

use std::ops::Range;

use kindred_db::internals::{FileName, Folder};
use kindred_format::StoreId;
use kindred_format::checksum::Salt;
use kindred_format::header::{FileKind, Header};
use kindred_format::manifest::SegmentRef;
use kindred_format::segment::{
    ChecksumPage, Dictionary, FOOTER_BYTES, Footer, Geometry, PAGE_BYTES, Section,
};

use self::pages::Pages;
pub(crate) use self::walk::{Found, Walk};
use crate::Result;
use crate::files::{self, Contents};

pub(crate) struct Image {
    /// The file, with all that has been mended.
    pub bytes: Vec<u8>,
    pub file_bytes: u64,
    pub unreadable: Option<Range<u64>>,
    pub salt: Salt,
    pub geometry: Option<Geometry>,
    /// The header after healing, if it is a segment's with this salt.
    pub header: Option<Header>,
    /// The bytes that were wrong and are now right, in order.
    pub mended: Vec<Range<u64>>,
    /// The pages that are still wrong, in order.
    pub bad: Vec<Range<u64>>,
    /// Whether `bytes` are known to be exactly those that were written.
    pub is_exact: bool,
    pub footer: Option<Footer>,
    dictionary: Dictionary,
}

impl Image {
    /// Reads the file `name` as the segment `described`, or else as whatever it says it is.
    pub fn load(
        folder: &Folder,
        name: FileName,
        described: Option<&SegmentRef>,
        buffer: Vec<u8>,
    ) -> Result<Self> {
        let limit = described.map_or(u64::MAX, |described| described.geometry.file_bytes());
        let Contents { bytes, file_bytes, unreadable } = files::read(folder, name, limit, buffer)?;
        let (salt, geometry) =
            described.map_or_else(|| identify(&bytes), |known| (known.salt, Some(known.geometry)));
        let mut image = Self {
            bytes,
            file_bytes,
            unreadable,
            salt,
            geometry,
            header: None,
            mended: Vec::new(),
            bad: Vec::new(),
            is_exact: false,
            footer: None,
            dictionary: Dictionary::default(),
        };
        if let Some(geometry) = geometry {
            let mut pages = Pages::new(&mut image.bytes, salt, geometry);
            pages.heal();
            (image.is_exact, image.mended, image.bad) = pages.finish();
        }
        image.header = Header::decode(&image.bytes)
            .ok()
            .filter(|header| header.kind == FileKind::Segment && header.salt == salt);
        image.footer = geometry.and_then(|geometry| {
            let offset = geometry.footer_offset();
            Footer::decode(image.slice(offset, FOOTER_BYTES)?, salt, offset).ok()
        });
        let stored =
            image.footer.and_then(|footer| Dictionary::decode(image.section(footer.dictionary)?));
        image.dictionary = stored.unwrap_or_else(|| image.items().definitions());
        Ok(image)
    }

    fn slice(&self, offset: u64, len: usize) -> Option<&[u8]> {
        self.bytes.get(usize::try_from(offset).ok()?..)?.get(..len)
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
        let len = end.map_or(self.bytes.len(), |end| end.min(self.bytes.len() as u64) as usize);
        items::Items::new(&self.bytes[..len], self.salt)
    }

    pub fn store(&self) -> Option<StoreId> {
        self.header.map(|header| header.store)
    }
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
            let has_footer = |geometry: &Geometry| {
                let offset = geometry.footer_offset();
                Footer::decode(&bytes[offset as usize..][..FOOTER_BYTES], salt, offset).is_ok()
            };
            (salt, Geometry::for_file_bytes(bytes.len() as u64).filter(has_footer))
        }
    }
}
