//! Damaged, missing and misplaced files give the right answer or an error with the file and the offset, and never
//! a wrong answer or a "not found".

use std::collections::BTreeMap;

use kindred_db::testing::{TestOptions, Upkeep};
use kindred_db::{
    Compression, Db, Durability, Error, Key, Properties, ReadMode, Remedy, Result, Value,
};
use kindred_format::catalog::SETTINGS_KEY;
use kindred_format::entity::EncodedProperties;
use kindred_format::header::{FileKind, Header};
use kindred_format::key::EncodedKey;
use kindred_format::manifest::{Manifest, SegmentRef};
use kindred_format::segment::{Built, FOOTER_BYTES, PageGuard, SegmentBuilder};
use kindred_harness::{SimDisk, contents};

use crate::fixtures::*;

type State = BTreeMap<Key, Properties>;

fn all_keys() -> impl Iterator<Item = Key> {
    (1..=12).flat_map(|root| (1..=5).map(move |child| key(&format!("A:{root}/B:{child}"))))
}

/// A closed store of two runs, in which the newer deletes and overwrites some of the older.
fn closed_store() -> (SimDisk, State) {
    closed_store_with(Compression::None)
}

fn closed_store_with(compression: Compression) -> (SimDisk, State) {
    let disk = SimDisk::new(1);
    let db = disk.options().compression(compression).open(STORE).unwrap();
    db.put_many(all_keys().zip(0..).map(|(key, n)| (key, sized(80).with("n", n)))).unwrap();
    db.flush().unwrap();
    db.delete_many(all_keys().step_by(3)).unwrap();
    db.put_many(all_keys().step_by(7).map(|key| (key, numbered(-1)))).unwrap();
    let state = contents(db.scan(..)).unwrap();
    db.close().unwrap();
    (disk, state)
}

fn files_ending(disk: &SimDisk, suffix: &str) -> Vec<(String, Vec<u8>)> {
    disk.files(STORE).into_iter().filter(|(name, _)| name.ends_with(suffix)).collect()
}

fn with_file(disk: &SimDisk, name: &str, contents: Option<Vec<u8>>) -> SimDisk {
    let disk = disk.fork();
    disk.set_file(format!("{STORE}/{name}"), contents);
    disk
}

fn flipped(bytes: &[u8], position: usize) -> Option<Vec<u8>> {
    let mut bytes = bytes.to_vec();
    bytes[position] ^= 1 << (position % 8);
    Some(bytes)
}

/// The offset that the error gives in the file `name`.
#[track_caller]
fn blamed_offset(error: &Error, name: &str) -> u64 {
    match error {
        Error::Damaged { file, offset, .. }
            if file.ends_with(name) && error.remedy() == Remedy::Repair =>
        {
            *offset
        }
        _ => panic!("{name} is not blamed: {error}"),
    }
}

/// Opening must fail with damage in `name`, and leave the folder as it was.
#[track_caller]
fn assert_refused(disk: &SimDisk, name: &str) -> u64 {
    let before = disk.files(STORE);
    let offset = blamed_offset(&disk.options().open(STORE).unwrap_err(), name);
    assert!(disk.files(STORE) == before);
    offset
}

/// Reads everything in every way, checks each answer, and gives the errors.
fn read_everything(db: &Db, state: &State) -> Vec<Error> {
    let check = |found: Result<State>, prefix: Option<&Key>| {
        let expected =
            state.iter().filter(|(key, _)| prefix.is_none_or(|prefix| key.starts_with(prefix)));
        found.map(|found| assert_eq!(Vec::from_iter(&found), Vec::from_iter(expected))).err()
    };
    let gets = all_keys()
        .map(|key| db.get(&key).map(|found| assert_eq!(found.as_deref(), state.get(&key))).err());
    let groups = all_keys()
        .step_by(5)
        .map(|key| check(contents(db.scan_tree(&key.root())), Some(&key.root())));
    let backward = db
        .scan(..)
        .unwrap()
        .rev()
        .map(|found| found.map(|entity| (entity.key, entity.properties)))
        .collect();
    gets.chain(groups)
        .chain([check(contents(db.scan(..)), None), check(backward, None)])
        .flatten()
        .collect()
}

#[test]
fn a_change_to_any_byte_of_a_segment_is_read_past_and_healed() {
    assert_every_change_is_healed(Compression::None, 7000);
}

#[test]
fn a_change_to_any_byte_of_a_compressed_segment_is_read_past_and_healed() {
    assert_every_change_is_healed(Compression::Zstd, 2000);
}

fn assert_every_change_is_healed(compression: Compression, least_noticed: usize) {
    let ((disk, state), mut noticed) = (closed_store_with(compression), 0);
    for (name, bytes) in files_ending(&disk, ".seg") {
        // Only a scrub reads the three pages of checksums and parity at the end.
        let guards = bytes.len() - 3 * 4096;
        for position in (0..guards).chain((guards..bytes.len()).step_by(61)) {
            let mode = [ReadMode::Mapped, ReadMode::Unmapped][position % 2];
            let disk = with_file(&disk, &name, flipped(&bytes, position));
            let reader = disk.options().read_mode(mode).read_only(true).open(STORE).unwrap();
            assert!(read_everything(&reader, &state).is_empty(), "{name} at {position}");
            noticed += reader.stats().unwrap().damaged_files;
            if position % 61 == guards % 61 {
                let db = disk.options().read_mode(mode).open(STORE).unwrap();
                db.scrub().unwrap();
                assert_eq!((db.stats().unwrap().healings, disk.files(STORE).get(&name)), (1, None));
                assert!(read_everything(&db, &state).is_empty());
            }
        }
    }
    assert!(noticed > least_noticed, "{noticed}");
}

#[test]
fn a_long_walk_goes_on_through_damage_in_either_direction() {
    for compression in [Compression::None, Compression::Zstd] {
        let (disk, mut rng) = (SimDisk::new(1), fastrand::Rng::with_seed(1));
        let db = disk.options().compression(compression).open(STORE).unwrap();
        let mut text = || String::from_iter((0..400).map(|_| rng.alphabetic()));
        let entities = Vec::from_iter(
            (1..=1000)
                .map(|id| (Key::id("A", id).unwrap(), Properties::new().with("text", text()))),
        );
        db.put_many(entities.clone()).and_then(|_| db.close()).unwrap();
        let (name, bytes) = files_ending(&disk, ".seg").pop().unwrap();
        let noticed = (64..bytes.len()).step_by(2039).filter(|&position| {
            let disk = with_file(&disk, &name, flipped(&bytes, position));
            let db = disk.options().read_only(true).open(STORE).unwrap();
            let found = db.scan(..).unwrap().map(Result::unwrap).map(|it| (it.key, it.properties));
            let is_right = match position % 2 {
                0 => found.eq(entities.iter().cloned()),
                _ => found.rev().eq(entities.iter().rev().cloned()),
            };
            assert!(is_right, "a change at {position} has changed what is read");
            db.stats().unwrap().damaged_files == 1
        });
        assert!(noticed.count() > bytes.len() / 2039 * 3 / 4, "{compression}");
    }
}

/// The closed store with `entries`, in this order and under right checksums, as its newest segment.
fn forged_store(entries: &[(&[u8], Option<Properties>)], live: [&[u8]; 2]) -> SimDisk {
    let (disk, _) = closed_store();
    let mut manifest = Manifest::decode(&disk.files(STORE)["MANIFEST"]).unwrap();
    let segment = &mut manifest.runs[0][0];
    let SegmentRef { number, salt, .. } = *segment;
    let mut builder = SegmentBuilder::new(
        Header { kind: FileKind::Segment, store: manifest.store, number, salt },
        Compression::None,
    );
    for (key, properties) in entries {
        builder.add(key, manifest.flushed, properties.as_ref().map(Properties::body));
    }
    let (Built { tail, geometry, summary, .. }, [first_key, last_key]) =
        (builder.finish(), live.map(<[u8]>::to_vec));
    *segment = SegmentRef { geometry, summary, first_key, last_key, ..*segment };
    let disk =
        with_file(&with_file(&disk, &format!("{number}.seg"), Some(tail)), "MANIFEST.copy", None);
    with_file(&disk, "MANIFEST", Some(manifest.encode(salt)))
}

#[test]
fn entries_that_are_out_of_order_under_right_checksums_give_an_error() {
    let keys = ["Z:5", "Z:1", "Z:2", "Z:9"].map(key);
    let [first, lower, next, last] = keys.each_ref().map(Key::encoded);
    let disk = forged_store(
        &[(first, None), (lower, Some(sized(900))), (next, Some(sized(9))), (last, None)],
        [first, last],
    );
    assert_says(
        disk.options().segment_bytes(500).open(STORE).unwrap().compact(),
        "an entry is out of order",
    );

    let mut disk =
        forged_store(&[(last, None), (SETTINGS_KEY, Some(numbered(1)))], [SETTINGS_KEY, last]);
    let mut manifest = Manifest::decode(&disk.files(STORE)["MANIFEST"]).unwrap();
    manifest.runs.truncate(1);
    disk = with_file(&disk, "MANIFEST", Some(manifest.encode(manifest.runs[0][0].salt)));
    assert_says(disk.options().open(STORE), "own records is malformed");
}

#[test]
fn a_live_range_that_no_merge_could_get_past_is_refused() {
    let (disk, _) = closed_store();
    let mut manifest = Manifest::decode(&disk.files(STORE)["MANIFEST"]).unwrap();
    manifest.runs[0][0].last_key[0] = 0xff;
    let bytes = manifest.encode(manifest.runs[0][0].salt);
    assert_refused(
        &with_file(&with_file(&disk, "MANIFEST.copy", None), "MANIFEST", Some(bytes)),
        "MANIFEST",
    );
}

#[test]
fn a_missing_or_swapped_segment_is_refused() {
    let (disk, _) = closed_store();
    let [(name, _), (_, sibling)] = <[_; 2]>::try_from(files_ending(&disk, ".seg")).unwrap();
    let other_store = SimDisk::new(2);
    other_store.options().open(STORE).unwrap().close().unwrap();
    let foreign = files_ending(&other_store, ".seg").remove(0).1;
    for contents in [None, Some(sibling), Some(foreign)] {
        assert_refused(&with_file(&disk, &name, contents), &name);
    }
}

#[test]
fn a_segment_of_the_wrong_length_gives_what_it_still_has() {
    let (disk, state) = closed_store();
    let (name, bytes) = files_ending(&disk, ".seg").pop().unwrap();
    let all = bytes.len();
    for (len, loses) in [
        (0, true),
        (63, true),
        (64, true),
        (300, true),
        (3000, false),
        (all - 1, false),
        (all + 1, false),
    ] {
        let contents = Vec::from_iter(bytes.iter().copied().chain([0]).take(len));
        let disk = with_file(&disk, &name, Some(contents));
        for options in [disk.options().read_only(true), disk.options(), disk.options()] {
            let errors = read_everything(&options.open(STORE).unwrap(), &state);
            errors.iter().for_each(|error| _ = blamed_offset(error, &name));
            assert_eq!(!errors.is_empty(), loses, "{len}");
        }
        assert_eq!(
            disk.files(STORE).contains_key(&name),
            loses,
            "only a file that has lost entries is kept"
        );
    }
}

#[test]
fn a_segment_without_a_hash_directory_answers_everything() {
    let (mut disk, state) = closed_store();
    for segment in Manifest::decode(&disk.files(STORE)["MANIFEST"]).unwrap().runs.concat() {
        let name = format!("{}.seg", segment.number);
        let mut bytes = disk.files(STORE)[&name][..segment.geometry.data_bytes() as usize].to_vec();
        let offset = segment.geometry.footer_offset();
        let (fields, checksum) = bytes[offset as usize..].split_at_mut(FOOTER_BYTES - 4);
        fields[48..64].fill(0);
        checksum.copy_from_slice(&segment.salt.checksum(offset, fields).to_le_bytes());
        let mut guard = PageGuard::new(segment.salt);
        guard.add(&bytes);
        guard.finish(&mut bytes);
        disk = with_file(&disk, &name, Some(bytes));
    }
    assert!(read_everything(&disk.options().open(STORE).unwrap(), &state).is_empty());
}

#[test]
fn one_damaged_manifest_is_mended_from_its_twin_and_two_are_refused() {
    let (disk, state) = closed_store();
    let bytes = &disk.files(STORE)["MANIFEST"];
    for contents in
        (0..bytes.len()).map(|position| flipped(bytes, position)).chain([None, Some(Vec::new())])
    {
        for name in ["MANIFEST", "MANIFEST.copy"] {
            let disk = with_file(&disk, name, contents.clone());
            assert!(read_everything(&disk.options().open(STORE).unwrap(), &state).is_empty());
            assert!(disk.files(STORE)["MANIFEST"] == disk.files(STORE)["MANIFEST.copy"]);
        }
        assert_refused(
            &with_file(&with_file(&disk, "MANIFEST", contents.clone()), "MANIFEST.copy", contents),
            "MANIFEST",
        );
    }
}

#[test]
fn an_old_manifest_that_is_put_back_does_not_get_newer_data_swept_away() {
    for closes in [true, false] {
        let (disk, _) = closed_store();
        let (old, db) =
            (disk.files(STORE)["MANIFEST"].clone(), disk.options().open(STORE).unwrap());
        db.put(&key("New:1"), &numbered(1)).unwrap();
        if closes {
            db.close().unwrap()
        } else {
            disk.kill(db)
        }
        let one_old = with_file(&disk, "MANIFEST", Some(old.clone()));
        assert_refused(&with_file(&one_old, "MANIFEST.copy", Some(old)), "MANIFEST");
        assert_eq!(number(&one_old.options().open(STORE).unwrap(), &key("New:1")), Some(1));
    }
}

/// A killed store with a log of ten commits, and the length of that log's records.
fn crashed_store() -> (SimDisk, String, Vec<u8>, usize) {
    let disk = SimDisk::new(1);
    let db = disk.options().open(STORE).unwrap();
    (1..=9).for_each(|id| drop(db.put(&Key::id("A", id).unwrap(), &numbered(id)).unwrap()));
    disk.kill(db);
    let (name, bytes) = files_ending(&disk, ".wal").remove(0);
    let len = bytes.iter().rposition(|&byte| byte != 0).unwrap() + 1;
    (disk, name, bytes, len)
}

#[test]
fn damage_in_the_middle_of_a_log_is_never_taken_for_its_end() {
    for has_head in [false, true] {
        let (disk, name, bytes, len) = crashed_store();
        let disk = if has_head { disk } else { with_file(&disk, "HEAD", None) };
        let last_record = bytes.windows(4).rposition(|tag| tag == b"KCM2").unwrap();
        for position in 0..len + 50 {
            let disk = with_file(&disk, &name, flipped(&bytes, position));
            // No record confirms the very last one.
            if position < if has_head { len } else { last_record } {
                let offset = assert_refused(&disk, &name) as usize;
                assert!(offset <= position && position - offset < 200);
            } else {
                let expected = if position >= len { 9 } else { 8 };
                assert_eq!(keys(disk.options().open(STORE).unwrap().scan(..)).len(), expected);
            }
        }
    }
}

#[test]
fn a_log_that_is_cut_short_or_zeroed_after_a_sync_is_damage() {
    for (durability, loses_power) in [Durability::Synced, Durability::Buffered]
        .into_iter()
        .flat_map(|it| [(it, false), (it, true)])
    {
        let disk = SimDisk::new(1);
        let db = disk.options().durability(durability).open(STORE).unwrap();
        (1..=9).for_each(|id| drop(db.put(&Key::id("A", id).unwrap(), &numbered(id)).unwrap()));
        db.sync().unwrap();
        if loses_power {
            db.idle_step().unwrap();
        }
        disk.kill(db);
        if loses_power {
            disk.cut_power();
        }
        let (name, bytes) = files_ending(&disk, ".wal").remove(0);
        for len in 64..=bytes.iter().rposition(|&byte| byte != 0).unwrap() {
            let zeroed = [&bytes[..len], &vec![0; bytes.len() - len]].concat();
            for log in [bytes[..len].to_vec(), zeroed] {
                let disk = with_file(&disk, &name, Some(log));
                assert!(assert_refused(&disk, &name) <= len as u64);
                assert_says(disk.options().read_only(true).open(STORE), "a commit that was synced");
            }
        }
    }
}

#[test]
fn a_head_that_is_damaged_missing_or_of_another_store_costs_nothing() {
    let (disk, ..) = crashed_store();
    let (head, other) = (disk.files(STORE).remove("HEAD").unwrap(), SimDisk::new(2));
    let _later = other
        .options()
        .open(STORE)
        .inspect(|db| (0..99).for_each(|_| increment(db, &key("A:1")).unwrap()));
    let flips = (0..head.len()).map(|position| flipped(&head, position));
    for contents in flips.chain([None, Some(Vec::new()), other.files(STORE).remove("HEAD")]) {
        let db = with_file(&disk, "HEAD", contents).options().open(STORE).unwrap();
        assert_eq!(keys(db.scan(..)).len(), 9);
    }
}

#[test]
fn a_manifest_that_the_disk_cannot_read_is_mended_from_its_twin() {
    for name in ["MANIFEST", "MANIFEST.copy"] {
        let (disk, state) = closed_store();
        disk.spoil(format!("{STORE}/{name}"), 70);
        let reader = disk.options().read_only(true).open(STORE).unwrap();
        assert!(read_everything(&reader, &state).is_empty());
        drop(reader);
        disk.options().open(STORE).unwrap().close().unwrap();
        let other = if name == "MANIFEST" { "MANIFEST.copy" } else { "MANIFEST" };
        disk.spoil(format!("{STORE}/{other}"), 70);
        assert!(
            read_everything(&disk.options().read_only(true).open(STORE).unwrap(), &state)
                .is_empty()
        );
        disk.spoil(format!("{STORE}/{name}"), 70);
        assert_says(disk.options().open(STORE), if cfg!(windows) { "I/O" } else { "Input/output" });
    }
}

#[test]
fn a_missing_log_is_refused_and_an_obsolete_one_is_not_replayed() {
    let (disk, name, bytes, _) = crashed_store();
    assert_refused(&with_file(&disk, &name, None), &name);
    disk.options().open(STORE).unwrap().delete(&key("A:1")).unwrap();
    let disk = with_file(&disk, &name, Some(bytes));
    assert_eq!(keys(disk.options().open(STORE).unwrap().scan(..)).len(), 8);
    assert!(files_ending(&disk, ".wal").is_empty());
}

#[test]
fn records_pasted_after_the_tail_or_stored_in_a_value_are_not_replayed() {
    let (_, _, longer_log, longer_len) = crashed_store();
    // The same seed gives this store the very same id and salt, which is the worst case.
    let disk = SimDisk::new(1);
    let db = disk.options().open(STORE).unwrap();
    db.put(
        &key("Holder:1"),
        &Properties::new().with("log", Value::blob(&longer_log[..longer_len])),
    )
    .unwrap();
    disk.kill(db);
    let (name, bytes) = files_ending(&disk, ".wal").remove(0);

    let holder = 70 + bytes[70..].windows(4).position(|tag| tag == b"KCM2").unwrap();
    let torn = with_file(&with_file(&disk, "HEAD", None), &name, flipped(&bytes, holder + 5));
    assert!(keys(torn.options().open(STORE).unwrap().scan(..)).is_empty());
    let end = bytes.iter().rposition(|&byte| byte != 0).unwrap() + 1;
    let pasted = with_file(&disk, &name, Some([&bytes[..end], &longer_log[64..]].concat()));
    assert_eq!(keys(pasted.options().open(STORE).unwrap().scan(..)), ["Holder:1"]);
}
