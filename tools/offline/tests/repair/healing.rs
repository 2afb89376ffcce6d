//! Damage that is healed exactly, and stores that are left alone.

use fastrand::Rng;
use kindred_db::{Compression, Error};
use kindred_format::checksum::Salt;
use kindred_format::manifest::Manifest;
use kindred_harness::{Op, Script, SimDisk, World};
use kindred_offline::{Outcome, RepairOptions, Verdict};

use crate::fixtures::*;

/// Checks that verification finds the damage at `offset` of `name`, and that repair undoes it.
fn assert_healed_exactly(original: &SimDisk, damaged: &SimDisk, name: &str, offset: usize) {
    let report = try_repair(damaged, RepairOptions::default()).unwrap();
    assert!(
        report.outcome == Outcome::Healed && report.affected.is_empty(),
        "{name} at {offset}: {report:#?}"
    );
    let first = &report.findings[0];
    assert!(first.file == name && first.verdict == Verdict::Healable, "{first:?}");
    assert!(first.offset == offset as u64 || name.starts_with("MANIFEST"), "{offset}: {first:?}");
    assert!(damaged.files(STORE) == original.files(STORE), "{name} at {offset}");
}

#[test]
fn every_single_byte_change_to_any_file_is_found_and_healed_exactly() {
    let ((disk, ..), mut rng) = (one_segment(60), Rng::with_seed(1));
    let files = disk.data_files(STORE);
    assert_eq!(files.len(), 4);
    for (name, position) in files
        .iter()
        .flat_map(|(name, bytes)| (0..bytes.len()).map(move |position| (name, position)))
    {
        let damaged = edited(&disk, name, |bytes| bytes[position] ^= rng.u8(1..));
        assert_eq!(offline(&damaged).verify().unwrap().outcome, Outcome::Healed);
        assert_healed_exactly(&disk, &damaged, name, position);
    }
}

#[test]
fn a_change_anywhere_in_a_compressed_segment_is_found_and_healed_exactly() {
    let ((disk, name, _), mut rng) = (one_segment_with(Compression::Zstd, 300), Rng::with_seed(1));
    assert_eq!(offline(&disk).verify().unwrap().outcome, Outcome::Clean);
    for position in (0..disk.files(STORE)[&name].len()).step_by(23) {
        let damaged = edited(&disk, &name, |bytes| bytes[position] ^= rng.u8(1..));
        assert_healed_exactly(&disk, &damaged, &name, position);
    }
}

fn assert_heals_runs(
    entities: usize,
    most_bytes: usize,
    starts: impl Fn(usize) -> Vec<usize>,
) -> usize {
    let ((disk, name, _), mut rng) = (one_segment(entities), Rng::with_seed(2));
    let len = disk.files(STORE)[&name].len();
    for start in starts(len) {
        let run_len = if rng.u8(..4) > 0 { most_bytes } else { rng.usize(1..most_bytes) };
        let fill = [0, 0xff].get(rng.usize(..3)).copied();
        let damaged = edited(&disk, &name, |bytes| {
            bytes[start] ^= 1;
            bytes[start..]
                .iter_mut()
                .take(run_len)
                .skip(1)
                .for_each(|byte| *byte = fill.unwrap_or_else(|| rng.u8(..)));
        });
        assert_healed_exactly(&disk, &damaged, &name, start);
    }
    len
}

#[test]
fn any_run_of_up_to_4_kib_in_a_segment_is_healed_exactly() {
    for entities in [1, 60, 300] {
        assert_heals_runs(entities, 4096, |len| {
            (0..len).step_by(31).chain((0..len).step_by(4096)).collect()
        });
    }
}

#[test]
fn any_run_of_up_to_32_kib_in_a_segment_of_over_4_mib_is_healed_exactly() {
    // Every page at the two ends, where the header, footer, checksums and parity are, and some between.
    let starts = |len: usize| {
        (0..len)
            .step_by(4000)
            .filter(|&start| start < 20_000 || start + 130_000 > len || start % 67 == 0)
            .collect()
    };
    let len = assert_heals_runs(38_000, 32 << 10, starts);
    assert!((4 << 20..5 << 20).contains(&len), "{len}");
}

#[test]
fn parity_and_page_checksums_cost_at_most_3_percent_of_a_large_segment() {
    let (disk, ..) = one_segment(38_000);
    let geometry = Manifest::decode(&disk.files(STORE)["MANIFEST"]).unwrap().runs[0][0].geometry;
    let others = (4 << 20..80 << 20)
        .step_by(16 * 4096)
        .filter_map(kindred_format::segment::Geometry::for_file_bytes);
    for geometry in others.chain([geometry]) {
        assert!(
            geometry.stripes >= 9
                && (geometry.file_bytes() - geometry.data_bytes()) * 100
                    <= 3 * geometry.file_bytes()
        );
    }
}

#[test]
fn scattered_flips_in_one_stripe_are_healed_entry_by_entry() {
    let (disk, name, _) = one_segment(600);
    let damaged =
        edited(&disk, &name, |bytes| (0..6).for_each(|n| bytes[300 + n * (2 * 4096 + 500)] ^= 4));
    assert_healed_exactly(&disk, &damaged, &name, 300);
}

#[test]
fn a_finding_names_the_keys_that_the_damage_touches() {
    let (disk, name, state) = one_segment(600);
    let text = state[&key(30, 3)].get_str("text").unwrap().as_bytes();
    let position =
        disk.files(STORE)[&name].windows(text.len()).position(|window| window == text).unwrap();
    let findings = offline(&edited(&disk, &name, |bytes| bytes[position..][..150].fill(0)))
        .verify()
        .unwrap()
        .findings;
    assert_eq!((findings.len(), findings[0].offset, findings[0].bytes), (1, position as u64, 150));
    assert_eq!(
        findings[0].keys,
        Some(kindred_offline::KeyBounds { first: Some(key(30, 3)), last: Some(key(30, 4)) })
    );
}

#[test]
fn a_bad_sector_a_lost_tail_and_appended_bytes_are_healed_exactly() {
    let (disk, name, _) = one_segment(600);
    let len = disk.files(STORE)[&name].len();
    assert_healed_exactly(
        &disk,
        &edited(&disk, &name, |bytes| bytes.truncate(len - 5000)),
        &name,
        len - 5000,
    );
    assert_healed_exactly(&disk, &edited(&disk, &name, |bytes| bytes.extend([7; 10])), &name, len);
    for name in [&name[..], "MANIFEST"] {
        let damaged = disk.fork();
        damaged.spoil(format!("{STORE}/{name}"), 100);
        assert_healed_exactly(&disk, &damaged, name, 0);
    }
}

#[test]
fn whatever_a_power_cut_leaves_is_not_damage_and_repair_changes_no_byte_of_it() {
    let (mut stores, mut with_findings) = (0, 0);
    for seed in 0..6 {
        let mut script = Script::from_seed(seed, 30);
        script.ops.retain(|op| !matches!(op, Op::Rot { .. }));
        for step in 0.. {
            let disk = SimDisk::new(seed ^ step << 8);
            let mut world = World::simulated(&disk, &script);
            disk.plan(step, kindred_harness::Fault::Death);
            if script.ops.iter().chain([&Op::Reopen]).all(|op| world.perform(op).is_ok()) {
                break;
            }
            world.perform(&Op::CutPower).unwrap();
            disk.clear_faults();
            let before = disk.files(STORE);
            match try_repair(&disk, RepairOptions::default()) {
                Ok(report) => {
                    assert_eq!(
                        report.outcome,
                        Outcome::Clean,
                        "seed {seed}, step {step}: {report:#?}"
                    );
                    (stores, with_findings) =
                        (stores + 1, with_findings + usize::from(!report.findings.is_empty()));
                }
                Err(error) => assert!(
                    matches!(error, kindred_offline::Error::Store(Error::NotAStore { .. })),
                    "{error}"
                ),
            }
            assert!(disk.files(STORE) == before);
        }
    }
    assert!(stores > 1000 && with_findings > 300, "{stores} stores, {with_findings} with findings");
}

#[test]
fn empty_and_all_deleted_stores_are_healthy_even_without_their_lock_file() {
    let (disk, _, state) = one_segment(50);
    disk.options().open(STORE).unwrap().delete_many(state.keys()).unwrap();
    for disk in [disk, one_segment(0).0] {
        set(&disk, "LOCK", None);
        let before = disk.files(STORE);
        let report = try_repair(&disk, RepairOptions::default()).unwrap();
        assert!(
            report.outcome == Outcome::Clean
                && report.findings.is_empty()
                && disk.files(STORE) == before
        );
    }
}

#[test]
fn a_store_with_any_file_of_a_newer_format_is_refused_untouched() {
    let disk = edited(&Veteran::new(1, true).disk, "MANIFEST.copy", |bytes| bytes[100] ^= 1);
    for name in disk
        .files(STORE)
        .keys()
        .filter(|name| !["LOCK", "LIVE", "RESERVE"].contains(&name.as_str()))
    {
        let disk = edited(&disk, name, |bytes| {
            bytes[8] += 1;
            let checksum = Salt(0).checksum(0, &bytes[..60]);
            bytes[60..64].copy_from_slice(&checksum.to_le_bytes());
        });
        let before = disk.files(STORE);
        let error = try_repair(&disk, RepairOptions::default()).unwrap_err();
        assert!(
            error.to_string().contains("has a newer format") && disk.files(STORE) == before,
            "{error}"
        );
    }
}

#[test]
fn a_bad_checksum_page_does_not_stop_parity_from_healing_the_pages_that_it_covers() {
    let (disk, name, _) = one_segment(600);
    let checksum_page = disk.files(STORE)[&name].len() - 3 * 4096;
    let in_same_stripe = checksum_page % 8192 + 300;
    let damaged = edited(&disk, &name, |bytes| {
        [in_same_stripe, checksum_page + 2000].iter().for_each(|&at| bytes[at] ^= 1)
    });
    assert_healed_exactly(&disk, &damaged, &name, in_same_stripe);
}
