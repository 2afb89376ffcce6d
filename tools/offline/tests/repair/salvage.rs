//! Damage beyond parity: what is saved, and how exactly the loss is told.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use kindred_db::testing::TestOptions;
use kindred_db::{Compression, Db, Error, Key, Rules, SettingsChange};
use kindred_format::entity::EncodedProperties;
use kindred_format::header::{HEADER_BYTES, Header};
use kindred_format::manifest::Manifest;
use kindred_format::segment::{Dictionary, Frame, Item, item_len};
use kindred_format::segment::{Footer, PageGuard};
use kindred_harness::{SimDisk, contents};
use kindred_offline::{Outcome, RepairOptions, Risk};

use crate::fixtures::*;

/// Does one of the bad things that happen to files. A log keeps its last record, since losing that
/// cannot be told from a crash.
pub fn harm(store: &Veteran, disk: &SimDisk, rng: &mut Rng) {
    let files = disk.files(STORE);
    let candidates: Vec<&String> =
        files.keys().filter(|name| *name != "LOCK" && *name != "LIVE").collect();
    let (name, other) = (*rng.choice(&candidates).unwrap(), *rng.choice(&candidates).unwrap());
    let mut bytes = files[name].clone();
    let last_record = bytes.windows(4).rposition(|tag| tag == b"KMRK" || tag == b"KCMT");
    let is_log = bytes.starts_with(b"KINDREDL");
    let end = if is_log {
        last_record.filter(|_| bytes.windows(4).any(|tag| tag == b"KMRK")).unwrap_or(0)
    } else {
        bytes.len()
    };
    let start = rng.usize(..=end);
    let range = start..end.min(start + rng.usize(1..if is_log { 2000 } else { 20_000 }));
    match rng.u8(..10) {
        0..3 => bytes[range].fill(0),
        3..5 => rng.fill(&mut bytes[range]),
        5 if !is_log => bytes.truncate(start),
        6 => return set(disk, name, None),
        7 => set(disk, other, Some(std::mem::replace(&mut bytes, files[other].clone()))),
        8 => {
            return rng
                .choice(&store.obsolete)
                .into_iter()
                .for_each(|(name, old)| set(disk, name, Some(old.clone())));
        }
        _ => {
            return ["MANIFEST", "MANIFEST.copy"]
                .iter()
                .for_each(|name| set(disk, name, rng.bool().then(Vec::new)));
        }
    }
    set(disk, name, Some(bytes));
}

#[test]
fn after_heavy_damage_every_difference_is_reported_and_the_store_verifies_and_works() {
    let mut outcomes = std::collections::BTreeMap::<Outcome, usize>::new();
    for seed in 0..12 {
        let store = Veteran::new(seed, seed % 2 == 1);
        for round in 0..60 {
            println!("seed {seed}, round {round}");
            let (disk, mut rng) = (store.disk.fork(), Rng::with_seed(seed << 16 | round));
            (0..rng.usize(1..4)).for_each(|_| harm(&store, &disk, &mut rng));
            let (report, db) =
                repair_and_check(&disk, RepairOptions { prefix_only: round % 5 == 0 });
            let found = contents(db.scan(..)).unwrap();
            store.differences(&found, &report);
            *outcomes.entry(report.outcome).or_default() += 1;

            let fresh = db.allocate_ids(&Key::incomplete("Ticket").unwrap(), 1).unwrap();
            assert!(store.ids.iter().all(|old| *old < fresh[0]), "an id may be handed out again");
            db.compact().unwrap();
            assert!(
                contents(db.scan(..)).unwrap() == found
                    && db.settings().unwrap().rules == Rules::Modern
            );
        }
    }
    assert!(outcomes.len() == 3 && outcomes.values().all(|&count| count > 20), "{outcomes:?}");
}

/// The entities of the one segment that a repair loses, checking that the report names them tightly.
fn lost_share(edit: impl FnOnce(&mut Vec<u8>)) -> f64 {
    let (disk, name, state) = one_segment(20_000);
    let (report, db) = repair_and_check(&edited(&disk, &name, edit), RepairOptions::default());
    let found = contents(db.scan(..)).unwrap();
    assert!(found.iter().all(|(key, properties)| state.get(key) == Some(properties)));
    let lost = state.len() - found.len();
    let reported = |key: &&Key| report.affected.iter().any(|range| range.contains(key));
    assert!(state.keys().filter(|key| !found.contains_key(key)).all(|key| reported(&key)));
    // Bounds are inclusive, so each range has the intact neighbour at either end.
    assert!(
        state.keys().filter(reported).count() <= lost + 2 * report.affected.len(),
        "{report:#?}"
    );
    assert!(
        report.affected.iter().all(|range| range.risk == Risk::Lost)
            && report.lost_entries == lost as u64
    );
    assert_eq!(report.outcome, if lost == 0 { Outcome::Healed } else { Outcome::Lossy });
    lost as f64 / state.len() as f64
}

#[test]
fn destroying_a_fifth_of_a_segment_loses_about_a_fifth_of_its_entities() {
    let mut rng = Rng::with_seed(1);
    for fifth in 0..5 {
        let share = lost_share(|bytes| {
            let len = bytes.len() / 5;
            let part = &mut bytes[fifth * len..][..len];
            if fifth % 2 == 0 { part.fill(0) } else { rng.fill(part) }
        });
        // The last fifth is partly index and parity.
        assert!(
            if fifth < 4 { 0.2..0.235 } else { 0.05..0.2 }.contains(&share),
            "{fifth}: {share}"
        );
    }
    let scattered = lost_share(|bytes| {
        bytes
            .chunks_mut(5 * 4096)
            .for_each(|chunk| chunk.iter_mut().take(4096).for_each(|byte| *byte = 0))
    });
    assert!((0.19..0.23).contains(&scattered), "{scattered}");
}

#[test]
fn a_truncated_segment_gives_up_every_entity_that_is_left() {
    assert!((0.42..0.5).contains(&lost_share(|bytes| bytes.truncate(bytes.len() / 2))));
    assert_eq!(lost_share(|bytes| bytes.truncate(bytes.len() * 92 / 100)), 0.0);
    assert_eq!(lost_share(Vec::clear), 1.0);
}

#[test]
fn deleted_entities_that_come_back_are_told_apart_from_lost_ones() {
    let (disk, _, state) = one_segment(1000);
    disk.options().open(STORE).unwrap().delete_many(state.keys().skip(200).take(100)).unwrap();
    set(&disk, &names(&disk, ".seg").pop().unwrap(), None);
    let (report, db) = repair_and_check(&disk, RepairOptions::default());
    assert!(contents(db.scan(..)).unwrap() == state);
    let affected = report.affected.into_iter().map(|range| (range.first, range.last, range.risk));
    let stale = (Some(key(20, 0)), Some(key(29, 9)), Risk::Stale);
    assert_eq!((report.outcome, Vec::from_iter(affected)), (Outcome::Lossy, vec![stale]));
}

#[test]
fn swapped_files_and_left_over_ones_cost_nothing() {
    let store = Veteran::new(3, true);
    let (disk, files) = (store.disk.fork(), store.disk.files(STORE));
    store.obsolete.iter().for_each(|(name, bytes)| set(&disk, name, Some(bytes.clone())));
    assert_eq!(offline(&disk).verify().unwrap().outcome, Outcome::Clean);
    let rotated = [names(&store.disk, ".seg"), names(&store.disk, ".wal")].concat();
    rotated
        .iter()
        .zip(rotated.iter().cycle().skip(1))
        .for_each(|(name, other)| set(&disk, name, Some(files[other].clone())));
    let (report, db) = repair_and_check(&disk, RepairOptions::default());
    assert!(
        report.outcome == Outcome::Healed && contents(db.scan(..)).unwrap() == store.state,
        "{report:#?}"
    );
}

#[test]
fn without_a_manifest_each_key_gets_its_newest_version_and_only_deletes_are_undone() {
    for seed in 0..10 {
        let store = Veteran::new(seed, seed % 2 == 1);
        let disk = store.disk.fork();
        store.obsolete.iter().for_each(|(name, bytes)| set(&disk, name, Some(bytes.clone())));
        ["MANIFEST", "MANIFEST.copy"].iter().for_each(|name| set(&disk, name, None));
        let (report, db) = repair_and_check(&disk, RepairOptions::default());
        let differing = store.differences(&contents(db.scan(..)).unwrap(), &report);
        assert!(
            differing.iter().all(|key| !store.state.contains_key(key))
                && report.warnings[0].contains("may be back")
        );
    }
}

#[test]
fn without_a_manifest_a_bulk_load_still_replaces_what_was_merged_while_it_ran() {
    let (disk, _, mut state) = one_segment(100);
    let (db, newer) = (disk.options().open(STORE).unwrap(), entity(&mut Rng::with_seed(9), 5));
    let [loaded, put] = [key(0, 0), key(0, 1)];
    db.bulk_load([&loaded], |batch, key| {
        db.put(&put, &newer).and_then(|_| db.compact()).and_then(|()| batch.put(key, &newer))
    })
    .unwrap();
    state.extend([loaded, put].map(|key| (key, newer.clone())));
    let disk = disk.fork();
    remove_manifests(&disk);
    let (_, db) = repair_and_check(&disk, RepairOptions::default());
    assert!(contents(db.scan(..)).unwrap() == state);
}

#[test]
fn without_a_manifest_a_bulk_load_that_failed_hides_no_later_write() {
    let (disk, rng) = (one_segment(100).0, &mut Rng::with_seed(9));
    let (db, later, mut crashed) =
        (disk.options().segment_bytes(8 << 10).open(STORE).unwrap(), entity(rng, 5), None);
    let fillers = (1..100).map(|id| Key::id("Zone", id).unwrap());
    let keys = Vec::from_iter([key(0, 0), key(0, 1)].into_iter().chain(fillers));
    let outcome = kindred_db::internals::bulk_load(&db, |put| {
        db.put(&keys[1], &later).and_then(|_| db.compact())?;
        keys.iter().try_for_each(|key| put(key, entity(rng, 200).body()))?;
        crashed = Some(disk.fork());
        Ok::<_, Error>(())
    });
    assert!(matches!(outcome, Err(Error::Conflict { .. })));
    let disk = crashed.unwrap();
    remove_manifests(&disk);
    let (_, db) = repair_and_check(&disk, RepairOptions::default());
    assert_eq!(db.get(&keys[1]).unwrap().unwrap().properties, later);
}

#[test]
fn a_loaded_entity_keeps_its_version_through_damage_a_merge_and_the_history() {
    let (disk, rng) = (SimDisk::new(0), &mut Rng::with_seed(9));
    let db = disk.options().open(STORE).unwrap();
    db.configure(&SettingsChange::new().history(Duration::from_secs(3600))).unwrap();
    let keys = Vec::from_iter(BTreeSet::from_iter((0..500).map(|group| key(group, 0))));
    let version = db.bulk_load(&keys, |batch, key| batch.put(key, &entity(rng, 200))).unwrap();
    let check = |db: &Db| {
        assert_eq!(db.get(&keys[499]).unwrap().unwrap().version, version);
        let last = Vec::from_iter(db.scan(keys[400].clone()..).unwrap().map(Result::unwrap));
        assert!(last.len() == 100 && last.iter().all(|entity| entity.version == version));
    };
    check(&db);
    assert!(db.snapshot_at(version).unwrap().get(&keys[0]).unwrap().is_some());
    db.close().unwrap();
    assert_eq!(offline(&disk).verify().unwrap().outcome, Outcome::Clean);

    let name = names(&disk, ".seg").pop().unwrap();
    for damaged in [100..101, 100..20_000] {
        let harmed =
            edited(&disk, &name, |bytes| bytes[damaged].iter_mut().for_each(|it| *it ^= 1));
        let (report, repaired) = repair_and_check(&harmed.fork(), RepairOptions::default());
        check(&repaired);
        let is_warned = report.warnings.iter().any(|it| it.contains("before this repair"));
        assert_eq!(is_warned, repaired.snapshot_at(version).is_err());
        let db = harmed.options().open(STORE).unwrap();
        let _ = db.get(&keys[0]);
        db.compact().unwrap();
        check(&db);
    }

    let db = disk.options().open(STORE).unwrap();
    db.put(&keys[0], &entity(rng, 5)).and_then(|_| db.compact()).unwrap();
    check(&db);
    db.close().unwrap();
    let traced = offline(&disk).history(&keys[1]).unwrap().versions;
    assert_eq!(Vec::from_iter(traced.iter().map(|it| it.commit)), [version]);
}

#[test]
fn later_damage_to_a_file_that_is_set_aside_does_not_count_as_lost() {
    let (disk, name, state) = one_segment(2000);
    let disk = edited(&disk, &name, |bytes| bytes[20_000..60_000].fill(0));
    let db = disk.options().open(STORE).unwrap();
    let lost = state.keys().filter(|key| db.get(key).is_err()).count() as u64;
    db.compact().and_then(|()| db.close()).unwrap();
    assert!((1..=lost).contains(&offline(&disk).verify().unwrap().lost_entries));
    let disk = edited(&disk, &name, |bytes| bytes[100_000..140_000].fill(0));
    assert!(offline(&disk).verify().unwrap().lost_entries <= lost);
}

#[test]
fn an_old_manifest_is_not_believed_over_newer_files() {
    let (disk, _, mut state) = one_segment(100);
    let old = disk.files(STORE)["MANIFEST"].clone();
    let newer = entity(&mut Rng::with_seed(9), 5);
    disk.options().open(STORE).unwrap().put(&key(0, 0), &newer).unwrap();
    state.insert(key(0, 0), newer);
    ["MANIFEST", "MANIFEST.copy"].iter().for_each(|name| set(&disk, name, Some(old.clone())));
    let (report, db) = repair_and_check(&disk, RepairOptions::default());
    assert!(
        report.findings.iter().any(|finding| finding.problem.contains("older than"))
            && contents(db.scan(..)).unwrap() == state
    );
}

#[test]
fn ids_are_not_handed_out_again_when_their_record_is_lost_twice() {
    let (disk, mut highest) = (one_segment(10).0, None);
    for _ in 0..3 {
        let db = disk.options().open(STORE).unwrap();
        let fresh = db.allocate_ids(&Key::incomplete("Ticket").unwrap(), 1000).unwrap();
        assert!(fresh.first() > highest.as_ref());
        highest = fresh.last().cloned();
        db.compact().and_then(|()| db.close()).unwrap();
        names(&disk, ".seg").iter().for_each(|name| set(&disk, name, None));
        let (report, _) = repair_and_check(&disk, RepairOptions::default());
        assert!(report.warnings.iter().any(|warning| warning.contains("settings are lost")));
    }
}

fn remove_manifests(disk: &SimDisk) {
    ["MANIFEST", "MANIFEST.copy"].iter().for_each(|name| set(disk, name, None));
}

#[test]
fn a_damaged_header_is_healed_before_a_file_is_given_up_on() {
    let (disk, name, state) = one_segment(500);
    let (files, first) = (disk.files(STORE), names(&disk, ".seg").remove(0));
    let alone = edited(&disk, &name, |bytes| bytes[..64].fill(0));
    let swapped = alone.fork();
    set(&swapped, &first, Some(alone.files(STORE)[&name].clone()));
    set(&swapped, &name, Some(files[&first].clone()));
    set(&alone, &first, None);
    remove_manifests(&alone);
    for disk in [alone, swapped] {
        assert!(
            contents(repair_and_check(&disk, RepairOptions::default()).1.scan(..)).unwrap()
                == state
        );
    }
}

#[test]
fn manifests_of_another_store_do_not_get_the_only_segment_dropped() {
    let (disk, _, state) = one_segment(500);
    disk.options().open(STORE).unwrap().compact().unwrap();
    let other = SimDisk::new(2);
    other.options().open(STORE).unwrap().close().unwrap();
    ["MANIFEST", "MANIFEST.copy"]
        .iter()
        .for_each(|name| set(&disk, name, other.files(STORE).remove(*name)));
    assert!(
        try_repair(&disk, RepairOptions::default())
            .unwrap_err()
            .to_string()
            .contains("different stores")
    );
    remove_manifests(&disk);
    assert!(
        contents(repair_and_check(&disk, RepairOptions::default()).1.scan(..)).unwrap() == state
    );
}

#[test]
fn a_mark_that_outlives_its_repair_costs_nothing_whatever_has_become_of_the_manifests() {
    let (disk, name, _) = one_segment(2000);
    let disk = edited(&disk, &name, |bytes| bytes[8000..60_000].fill(0));
    let (first, db) = repair_and_check(&disk, RepairOptions::default());
    let repaired = disk.files(STORE);
    db.put(&key(900, 0), &entity(&mut Rng::with_seed(1), 5)).unwrap();
    let state = contents(db.scan(..)).unwrap();
    db.close().unwrap();
    set(&disk, &format!("{}.repair", &first.kept_in.unwrap()["repair-".len()..]), Some(Vec::new()));
    for puts_old_ones_back in [false, true] {
        let disk = disk.fork();
        ["MANIFEST", "MANIFEST.copy"]
            .iter()
            .for_each(|name| set(&disk, name, puts_old_ones_back.then(|| repaired[*name].clone())));
        let report = try_repair(&disk, RepairOptions::default()).unwrap();
        assert!(report.affected.contains(&first.affected[0]), "{report:#?}");
        assert!(contents(disk.options().open(STORE).unwrap().scan(..)).unwrap() == state);
    }
}

#[test]
fn sections_that_lie_under_right_checksums_are_found_and_rebuilt() {
    let (disk, name, state) = one_segment(500);
    let described = Manifest::decode(&disk.files(STORE)["MANIFEST"]).unwrap().runs[0][0].clone();
    let (salt, footer_offset) = (described.salt, described.geometry.footer_offset() as usize);
    let footer = Footer::decode(
        &disk.files(STORE)[&name][footer_offset..][..128],
        salt,
        footer_offset as u64,
    )
    .unwrap();
    let (bucket, index) = (footer.directory.unwrap().offset as usize, footer.block_index);
    // The definition of the start that the keys share.
    let definition = disk.files(STORE)[&name]
        .windows(9)
        .position(|bytes| bytes == b"\x03\x02\x02\x01Group")
        .unwrap();
    for (position, problem) in [
        (definition, "an item is malformed"),
        (bucket, "the directory"),
        (index.offset as usize + 5, "the block index"),
        (footer_offset + 72, "totals"),
    ] {
        let disk = edited(&disk, &name, |bytes| {
            bytes[position] ^= 1;
            let index_bytes = index.offset as usize..index.offset as usize + index.len as usize;
            for (covered, at) in [
                (bucket..bucket + 60, bucket + 60),
                (index_bytes, footer_offset + 44),
                (footer_offset..footer_offset + 124, footer_offset + 124),
            ] {
                let checksum = salt.checksum(covered.start as u64, &bytes[covered]);
                bytes[at..at + 4].copy_from_slice(&checksum.to_le_bytes());
            }
            bytes.truncate(footer_offset + 128);
            let mut guard = PageGuard::new(salt);
            guard.add(bytes);
            guard.finish(bytes);
        });
        let (report, db) = repair_and_check(&disk, RepairOptions::default());
        assert!(
            report.outcome == Outcome::Healed && report.findings[0].problem.contains(problem),
            "{report:#?}"
        );
        assert!(contents(db.scan(..)).unwrap() == state);
    }
}

#[test]
fn a_file_that_is_partly_overwritten_by_a_lost_one_gives_up_both() {
    let (disk, name, state) = one_segment(20);
    let first = names(&disk, ".seg").remove(0);
    let disk = edited(&disk, &first, |bytes| {
        bytes[..4096].copy_from_slice(&disk.files(STORE)[&name][..4096])
    });
    set(&disk, &name, None);
    let (report, db) = repair_and_check(&disk, RepairOptions::default());
    assert!(
        report.outcome == Outcome::Healed && contents(db.scan(..)).unwrap() == state,
        "{report:#?}"
    );
}

#[test]
fn a_compressed_segment_loses_only_the_frames_that_are_damaged() {
    let (disk, name, state) = one_segment_with(Compression::Zstd, 6000);
    let file = &disk.files(STORE)[&name];
    let (salt, mut frames, mut start) =
        (Header::decode(file).unwrap().salt, Vec::new(), HEADER_BYTES);
    let mut dictionary = Dictionary::default();
    while let Some(len) = Frame::claimed_len(&file[start..]) {
        let frame = Frame::decode(&file[start..start + len], salt, start as u64).unwrap();
        let (items, mut entries) = (frame.unpack(&dictionary).unwrap(), 0);
        let mut rest = &items[..];
        while let Some((item, after)) = item_len(rest, 0).ok().map(|len| rest.split_at(len)) {
            match Item::unchecked(item).unwrap() {
                Item::Entry(_) => entries += 1,
                Item::Definition { id, fragment } => dictionary.define(id, fragment),
            }
            rest = after;
        }
        frames.push((start..start + len, entries, frame.has_item_checksums()));
        start += len;
    }
    let (with_codebook, ..) = frames.iter().find(|(.., has_none)| !has_none).unwrap();
    assert!((70_000..200_000).contains(&with_codebook.start) && start > 350_000);
    // The last has lost its header, its footer, its dictionary and its parity too.
    for (hole, len) in
        [(50_000..70_000, usize::MAX), (250_000..290_000, usize::MAX), (0..100, 300_000)]
    {
        let is_intact = |frame: &Range<usize>| {
            (frame.end <= hole.start || hole.end <= frame.start) && frame.end <= len
        };
        let intact: usize =
            frames.iter().filter(|(frame, ..)| is_intact(frame)).map(|frame| frame.1).sum();
        let damaged = edited(&disk, &name, |bytes| {
            bytes[hole].fill(0);
            bytes.truncate(len);
        });
        let (report, db) = repair_and_check(&damaged, RepairOptions::default());
        let found = contents(db.scan(..)).unwrap();
        assert_eq!(found.len(), intact);
        assert!(found.iter().all(|(key, properties)| state.get(key) == Some(properties)));
        let (reported, spared): (Vec<&Key>, Vec<&Key>) =
            state.keys().partition(|key| report.affected.iter().any(|range| range.contains(key)));
        assert!(spared.iter().all(|key| found.contains_key(key)));
        // Bounds are inclusive, so each range has the intact neighbour at either end.
        assert!(reported.len() <= 6000 - found.len() + 2 * report.affected.len());
    }
}
