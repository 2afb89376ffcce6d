//! Every example in `SPEC.md` is what the code writes.

use std::collections::BTreeMap;

use kindred_format::checksum::Salt;
use kindred_format::entity::{GeoPoint, Properties, Property, Timestamp, Value};
use kindred_format::header::{FileKind, Header};
use kindred_format::key::Key;
use kindred_format::log::{CommitBuilder, Payload, RecordHeader, RecordKind};
use kindred_format::manifest::{LogRef, Manifest, SegmentRef};
use kindred_format::segment::{Built, SegmentBuilder};
use kindred_format::{CommitNumber, FileNumber, StoreId};

const SPEC: &str = include_str!("../../../SPEC.md");
const STORE: StoreId = StoreId(0x0f0e_0d0c_0b0a_0908_0706_0504_0302_0100);
const SALT: Salt = Salt(0x1716_1514_1312_1110);

/// The bytes of each block that opens with "```hex NAME". A line is an offset and bytes, and then a
/// comment. Bytes that no line gives are zero, and a line with no bytes gives the length.
fn examples() -> BTreeMap<&'static str, Vec<u8>> {
    let parse = |block: &'static str| {
        let (name, lines) = block.split("```").next().unwrap().split_once('\n').unwrap();
        let mut bytes = Vec::new();
        for line in lines.lines() {
            let mut words = line.split('#').next().unwrap().split_whitespace();
            let offset: usize = words.next().unwrap().trim_end_matches(':').parse().unwrap();
            assert!(offset >= bytes.len(), "{line}");
            bytes.resize(offset, 0);
            bytes.extend(words.map(|word| u8::from_str_radix(word, 16).unwrap()));
        }
        (name, bytes)
    };
    SPEC.split("```hex ").skip(1).map(parse).collect()
}

fn key(text: &str) -> Key {
    text.parse().unwrap()
}

fn numbered(n: i64) -> Properties {
    Properties::new().with("n", n)
}

fn entity() -> Vec<u8> {
    let mut marked = Property::unindexed("hi");
    marked.meaning = 15.try_into().ok();
    let properties = Properties::new()
        .with(
            "a",
            Value::array([Value::Null, true.into(), (-3).into(), Value::Blob(vec![0xff].into())]),
        )
        .with("d", 19.5)
        .with("e", numbered(300))
        .with("g", GeoPoint::new(1.0, -2.0).unwrap())
        .with("k", key("A:1"))
        .with("s", marked)
        .with("t", Timestamp::from_unix_micros(1_000_000).unwrap());
    let mut bytes = Vec::new();
    properties.body().put_inline(&mut bytes);
    bytes
}

fn log() -> Vec<u8> {
    let mut file =
        Header { kind: FileKind::Log, store: STORE, number: FileNumber(3), salt: SALT }.encode();
    let (root, child) = (key("A:1"), key("A:1/B:2"));
    let mut builder = CommitBuilder::default();
    let previous = builder.group(root.encoded());
    builder.set_previous(previous, CommitNumber::new(5));
    builder.write(&[], Some(numbered(7).body()));
    builder.write(&child.encoded()[root.encoded().len()..], None);
    builder.group(key("A:2").encoded());
    let commit = (RecordKind::Commit(CommitNumber::new(6)), 5, builder.commit().bytes());
    for (kind, durable, payload) in [commit, (RecordKind::Marker, 6, &[][..])] {
        let offset = file.len() as u64;
        let header =
            RecordHeader { kind, durable: CommitNumber::new(durable), unix_micros: 1_000_000 };
        header.put(&mut file, Payload::new(payload), SALT, offset);
    }
    file
}

fn segment() -> Built {
    let mut builder = SegmentBuilder::new(Header {
        kind: FileKind::Segment,
        store: STORE,
        number: FileNumber(2),
        salt: SALT,
    });
    builder.add(key("A:1/B:1").encoded(), CommitNumber::new(2), Some(numbered(1).body()));
    builder.add(key("A:1/B:2").encoded(), CommitNumber::new(3), Some(numbered(2).body()));
    builder.add(key("A:2").encoded(), CommitNumber::new(4), None);
    builder.finish()
}

fn manifest() -> Vec<u8> {
    let Built { geometry, summary, first_key, last_key, .. } = segment();
    let segment = SegmentRef {
        number: FileNumber(2),
        salt: SALT,
        geometry,
        summary,
        reclaimable_bytes: 26,
        first_key,
        last_key,
    };
    let manifest = Manifest {
        store: STORE,
        generation: FileNumber(9),
        flushed: CommitNumber::new(5),
        next_file: FileNumber(4),
        logs: vec![LogRef { number: FileNumber(3), salt: SALT }],
        runs: vec![vec![segment]],
    };
    manifest.encode(SALT)
}

#[test]
fn the_examples_are_what_the_code_writes() {
    let segment = segment().tail;
    let (pages, parity) = segment.split_at(2 * 4096);
    assert_eq!(pages, parity, "in the example, each stripe has one other page");
    let written = BTreeMap::from([
        ("key", key("Customer:alice/Order:17").encoded().to_vec()),
        ("unusual-key", key(r#"shop::A:-300/B:"\u0000"/C"#).encoded().to_vec()),
        ("entity", entity()),
        ("log", log()),
        ("segment", pages.to_vec()),
        ("manifest", manifest()),
    ]);
    assert_eq!(examples(), written);
}

#[test]
fn the_check_values_are_right() {
    let checksum = format!("0x{:08x}", SALT.checksum(64, b"123456789"));
    let hash = format!("0x{:016x}", STORE.hash(key("A:1").encoded()));
    assert!(SPEC.contains(&checksum) && SPEC.contains(&hash), "{checksum} {hash}");
}
