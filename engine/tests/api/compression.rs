//! Compressed segments, and their cache.

use kindred_db::testing::{TestOptions, Upkeep};
use kindred_db::{Compression, Db, Entity, Key, Properties, Result, SettingsChange, Value};
use kindred_format::limits::MAX_ENTITY_BYTES;
use kindred_harness::{SimDisk, contents};

use crate::fixtures::*;

fn note(n: i64) -> (Key, Properties) {
    (Key::id("Note", n).unwrap(), sized(500).with("n", n))
}

fn stored_bytes(db: &Db) -> u64 {
    db.stats().unwrap().stored_bytes
}

#[test]
fn compacting_gives_every_segment_the_compression_of_the_store() {
    let db = open(|options| options.segment_bytes(400_000));
    db.put_many((1..=4000).map(note)).unwrap();
    db.compact().unwrap();
    let (state, plain_bytes) = (contents(db.scan(..)).unwrap(), stored_bytes(&db));
    for (compression, sizes) in [
        (Compression::Zstd, 0..plain_bytes / 5),
        (Compression::None, plain_bytes * 9 / 10..plain_bytes * 11 / 10),
    ] {
        db.configure(&SettingsChange::new().compression(compression)).unwrap();
        db.flush().unwrap();
        assert!(contents(db.scan(..)).unwrap() == state);
        db.compact().unwrap();
        assert!(contents(db.scan(..)).unwrap() == state);
        assert!(sizes.contains(&stored_bytes(&db)), "{compression}: {}", stored_bytes(&db));
    }
}

#[test]
fn the_cache_is_used_and_stays_within_its_size() {
    for (capacity, least_used) in [(0, 0), (1 << 20, 500_000)] {
        let db = open(|options| options.compression(Compression::Zstd).cache_bytes(capacity));
        db.put_many((1..=10_000).map(note)).unwrap();
        db.flush().unwrap();
        for (key, properties) in (1..=10_000).map(|n| note(n * 7919 % 10_000 + 1)) {
            assert_eq!(db.get(&key).unwrap().unwrap().properties, properties);
        }
        let used = db.stats().unwrap().cache_bytes;
        assert!((least_used..=capacity).contains(&used), "{used} of {capacity}");
    }
}

#[test]
fn any_range_is_read_both_ways_across_frames_that_have_a_codebook() {
    let (disk, mut rng) = (SimDisk::new(1), fastrand::Rng::with_seed(1));
    let db = disk.options().compression(Compression::Zstd).cache_bytes(0).open(STORE).unwrap();
    let varied = |n: i64| (note(n).0, sized(n as usize * 7919 % 700).with("n", n));
    db.put_many((1..=3000).map(varied)).and_then(|_| db.flush()).unwrap();
    let files = disk.files(STORE);
    assert!(
        files.values().flat_map(|bytes| bytes.windows(4)).filter(|tag| tag == b"KZSD").count()
            > 300
    );
    for first in (0..300).map(|_| rng.i64(1..2980)) {
        let expected = Vec::from_iter((first..first + 20).map(varied));
        let scan = || db.scan(note(first).0..note(first + 20).0).unwrap();
        let pair =
            |found: Result<Entity>| found.map(|entity| (entity.key, entity.properties)).unwrap();
        assert!(scan().map(pair).eq(expected.iter().cloned()));
        assert!(scan().rev().map(pair).eq(expected.into_iter().rev()));
    }
}

#[test]
fn the_largest_entity_comes_back_whether_or_not_it_shrinks() {
    let db = open(|options| options.compression(Compression::Zstd));
    let mut noise = vec![0; MAX_ENTITY_BYTES - 20];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let entities = [
        note(1),
        (key("Note:2"), sized(noise.len())),
        (key("Note:3"), Properties::new().with("noise", Value::blob(noise))),
    ];
    db.put_many(entities.clone()).unwrap();
    db.flush().unwrap();
    assert!(contents(db.scan(..)).unwrap() == entities.into());
    assert!(stored_bytes(&db) < MAX_ENTITY_BYTES as u64 * 11 / 10);
}

#[test]
fn garbage_is_reckoned_by_its_compressed_size() {
    let db = open(|options| options.compression(Compression::Zstd));
    for count in [10_000, 1000] {
        db.put_many((1..=count).map(note)).unwrap();
        db.flush().unwrap();
    }
    let stats = db.stats().unwrap();
    assert!((1..stats.stored_bytes / 5).contains(&stats.reclaimable_bytes), "{stats:?}");
    assert!(!db.compaction_step().unwrap());
}
