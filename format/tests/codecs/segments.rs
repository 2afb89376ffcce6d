use std::collections::BTreeMap;

use kindred_format::catalog::Compression;
use kindred_format::checksum::Salt;
use kindred_format::entity::{EncodedProperties, Properties};
use kindred_format::header::{FileKind, Header};
use kindred_format::key::stored;
use kindred_format::key::{EncodedKey, Key};
use kindred_format::segment::{self, BUCKET_BYTES, BlockIndex, Bucket, Dictionary, FOOTER_BYTES};
use kindred_format::segment::{Footer, Geometry, Item, Kinds, PAGE_BYTES, Section, SegmentBuilder};
use kindred_format::segment::{Frame, FrameTable, Resolved};
use kindred_format::{CommitNumber, FileNumber, StoreId};
use proptest::collection::btree_map;
use proptest::prelude::*;

use crate::strategies::{key, properties, seeded};

/// Counted commits, and times that lie close together or years apart.
fn commit_of(key: &Key) -> CommitNumber {
    let hash = StoreId(0).hash(key.encoded());
    let (start, spread) = [(1, 1 << 10), (1 << 50, 1 << 20), (1 << 50, 1 << 48)][hash as usize % 3];
    CommitNumber::new(start + (hash >> 8) % spread)
}

const SALT: Salt = Salt(99);
const STORE: StoreId = StoreId(7);

type Entries = BTreeMap<Key, Option<Properties>>;

struct Segment {
    file: Vec<u8>,
    geometry: Geometry,
    footer: Footer,
    /// The header, and then the items as a plain segment has them.
    items: Vec<u8>,
}

impl Segment {
    fn build(entries: &Entries, compression: Compression) -> Self {
        let header =
            Header { kind: FileKind::Segment, store: STORE, number: FileNumber(1), salt: SALT };
        let (mut builder, mut file) = (SegmentBuilder::new(header, compression), Vec::new());
        for (key, properties) in entries {
            builder.add(key.encoded(), commit_of(key), properties.as_ref().map(|p| p.body()));
            builder.drain(PAGE_BYTES, |bytes| std::io::Write::write_all(&mut file, bytes)).unwrap();
        }
        let built = builder.finish();
        file.extend(built.tail);
        assert_eq!(file.len() as u64, built.geometry.file_bytes());
        let offset = built.geometry.footer_offset();
        let footer =
            Footer::decode(&file[offset as usize..][..FOOTER_BYTES], SALT, offset).unwrap();
        let mut segment = Self { file, geometry: built.geometry, footer, items: Vec::new() };
        segment.items = segment.unpack();
        segment
    }

    fn unpack(&self) -> Vec<u8> {
        let Some(framing) = self.footer.framing else {
            return self.file[..self.footer.items_end() as usize].to_vec();
        };
        let table = FrameTable::decode(self.section(framing.table)).unwrap();
        let dictionary = Dictionary::decode(self.section(self.footer.dictionary)).unwrap();
        let mut items = self.file[..64].to_vec();
        while let Some((offsets, stored)) = table.frame_holding(items.len() as u64) {
            let bytes = &self.file[stored.start as usize..stored.end as usize];
            let frame = Frame::decode(bytes, SALT, stored.start).unwrap();
            assert_eq!((&frame.items, offsets.start), (&offsets, items.len() as u64));
            let mut start = items.len();
            items.extend(frame.unpack(&dictionary).unwrap());
            while !frame.has_item_checksums() && start < items.len() {
                let end = start + segment::item_len(&items[start..], 0).unwrap();
                let (item, checksum) = items[start..end].split_last_chunk_mut().unwrap();
                assert_eq!(
                    std::mem::replace(checksum, SALT.checksum(start as u64, item).to_le_bytes()),
                    [0; 4]
                );
                start = end;
            }
        }
        items
    }

    fn section(&self, section: Section) -> &[u8] {
        let bytes = &self.file[section.offset as usize..][..section.len as usize];
        section.confirm(bytes, SALT).unwrap();
        bytes
    }

    fn item(&self, offset: u64) -> (Item<'_>, u64) {
        let bytes = &self.items[offset as usize..];
        let len = segment::item_len(bytes, offset).unwrap();
        (Item::decode(&bytes[..len], SALT, offset).unwrap(), offset + len as u64)
    }

    fn candidates(&self, key: &[u8]) -> Vec<u64> {
        let (hash, mut found) = (STORE.hash(key), Vec::new());
        for offset in self.footer.directory.unwrap().probe(hash) {
            let bytes = &self.file[offset as usize..][..BUCKET_BYTES];
            let bucket = Bucket::decode(bytes, SALT, offset).unwrap();
            found.extend(bucket.candidates(hash));
            if !bucket.is_full() {
                break;
            }
        }
        found
    }

    /// Checks that blocks, directory, kinds and definitions all agree with `entries`.
    fn assert_holds(&self, entries: &Entries) {
        let dictionary = Dictionary::decode(self.section(self.footer.dictionary)).unwrap();
        let kinds = Kinds::decode(self.section(self.footer.kinds)).unwrap();
        let index = BlockIndex::decode(self.section(self.footer.block_index)).unwrap();
        let (mut offset, mut last_root) = (64, &[][..]);
        for (key, properties) in entries {
            let (entry, end) = loop {
                match self.item(offset) {
                    (Item::Entry(entry), end) => break (entry, end),
                    (Item::Definition { id, fragment }, end) => {
                        assert_eq!(dictionary.get(id), Some(fragment));
                        offset = end;
                    }
                }
            };
            let Resolved { commit, key_start, body } = entry.resolve(&dictionary, offset).unwrap();
            assert_eq!([key_start, entry.key_rest].concat(), key.encoded());
            assert_eq!(body, properties.as_ref().map(|p| p.body()));
            assert_eq!(commit, commit_of(key));
            assert_eq!(entry.starts_group, key.encoded_root() != last_root);
            assert!(self.candidates(key.encoded()).contains(&offset));
            assert!(!entry.starts_group || self.candidates(key.encoded_root()).contains(&offset));
            let block = index.block(index.seek(key.encoded()).unwrap()).unwrap();
            assert!(
                block.bytes.contains(&offset)
                    && block.kind_mask >> kinds.bit(&stored::escape(key.kind())).unwrap() & 1 == 1
            );
            (offset, last_root) = (end, key.encoded_root());
        }
        assert_eq!(offset, self.footer.items_end());
        assert_eq!(self.footer.summary.entries, entries.len() as u64);
    }

    /// Checks what repair relies on: a checksum for each page, and stripes that XOR to zero.
    fn assert_protected(&self) {
        let pages = self.file.as_chunks::<PAGE_BYTES>().0;
        let (data_pages, stripes) =
            (self.geometry.data_pages as usize, self.geometry.stripes as usize);
        for (number, page) in pages[..data_pages].iter().enumerate() {
            let stored = &pages[data_pages + number / 1019][number % 1019 * 4..][..4];
            assert_eq!(stored, SALT.checksum((number * PAGE_BYTES) as u64, page).to_le_bytes());
        }
        let mut sums = vec![[0u8; PAGE_BYTES]; stripes];
        for (number, page) in pages.iter().enumerate() {
            sums[number % stripes].iter_mut().zip(page).for_each(|(sum, byte)| *sum ^= byte);
        }
        assert!(sums.iter().flatten().all(|&byte| byte == 0));
    }
}

fn orders(count: i64) -> Entries {
    let order = |n: i64| {
        let key = Key::id("Customer", n / 10 + 1).unwrap().child_id("Order", n + 1).unwrap();
        (key, Some(Properties::new().with("a_long_property_name", n).with("note", "x".repeat(90))))
    };
    (0..count).map(order).collect()
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn a_segment_round_trips(entries in btree_map(key(), proptest::option::of(properties()), 1..200)) {
        for &compression in Compression::ALL {
            let segment = Segment::build(&entries, compression);
            segment.assert_holds(&entries);
            segment.assert_protected();
        }
    }
}

#[test]
fn a_large_segment_has_enough_stripes_at_a_small_cost() {
    for count in [35_000, 48_000, 120_000] {
        let entries = orders(count);
        let segment = Segment::build(&entries, Compression::None);
        segment.assert_holds(&entries);
        segment.assert_protected();
        // A damaged run of 32 KiB can touch nine pages.
        assert!(segment.file.len() > 4 << 20 && segment.geometry.stripes >= 9);
        assert!((segment.file.len() as f64) < 1.03 * segment.geometry.data_bytes() as f64);
    }
}

#[test]
fn a_common_shape_is_not_stored_with_each_entity() {
    let file = Segment::build(&orders(300), Compression::None).file;
    let copies = file.windows(20).filter(|window| window == b"a_long_property_name").count();
    assert_eq!(copies, 3, "its first use, one definition, and the dictionary");
}

#[test]
fn a_segment_says_which_kinds_it_lacks() {
    let segment = Segment::build(&orders(5), Compression::None);
    let kinds = Kinds::decode(segment.section(segment.footer.kinds)).unwrap();
    assert_eq!([kinds.bit(b"Order"), kinds.bit(b"Customer")], [Some(0), None]);
}
