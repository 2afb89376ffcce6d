//! Holes in logs.

use kindred_db::{CommitNumber, Db, Properties, Rules};
use kindred_format::head::Head;
use kindred_harness::SimDisk;
use kindred_offline::{Outcome, RepairOptions, Risk, Standing, Verdict};

use crate::fixtures::*;

/// A killed store in which commit 10 × `n` writes `n`. Commit 40 is to be damaged.
fn crashed() -> (SimDisk, String, Vec<usize>) {
    let disk = SimDisk::new(1);
    disk.stop_clock(Some(10));
    let db = disk.options().rules(Rules::Modern).open(STORE).unwrap();
    // The groups that each commit reads and writes.
    let commits: [(&[usize], &[usize]); 8] = [
        (&[], &[0]),
        (&[], &[1]),
        (&[], &[0]),
        (&[], &[1]),
        (&[], &[0]),
        (&[0], &[2]),
        (&[], &[2, 3]),
        (&[1], &[4]),
    ];
    for ((reads, writes), n) in commits.into_iter().zip(2..) {
        disk.stop_clock(Some(10 * n));
        let mut tx = db.begin().unwrap();
        tx.get_many(reads.iter().map(|&group| key(group, 0))).unwrap();
        tx.put_many(writes.iter().map(|&group| (key(group, 0), Properties::new().with("n", n))))
            .unwrap();
        assert_eq!(tx.commit().unwrap().get(), 10 * n as u64);
    }
    disk.stop_clock(None);
    disk.kill(db);
    let name = names(&disk, ".wal").remove(0);
    let starts = disk.files(STORE)[&name]
        .windows(4)
        .enumerate()
        .filter(|(_, tag)| tag == b"KCM2")
        .map(|(start, _)| start)
        .collect();
    (disk, name, starts)
}

/// The store as it would be had its last commit not been synced.
fn before_last_sync(disk: &SimDisk) -> SimDisk {
    edited(disk, "HEAD", |bytes| {
        *bytes = Head { durable: CommitNumber::new(80), ..Head::decode(bytes).unwrap() }.encode()
    })
}

fn numbers(db: &Db) -> Vec<Option<i64>> {
    (0..5).map(|group| db.get(&key(group, 0)).unwrap()?.get_i64("n")).collect()
}

#[test]
fn after_a_hole_each_group_that_is_still_whole_is_kept_and_the_rest_is_held_back() {
    let (disk, name, starts) = crashed();
    for position in starts[3]..starts[4] {
        let disk = edited(&disk, &name, |bytes| bytes[position] ^= 1);
        let standings: Vec<_> = offline(&disk)
            .history(&key(0, 0))
            .unwrap()
            .versions
            .iter()
            .map(|version| version.standing)
            .collect();
        assert_eq!(standings, [Standing::NotReplayed, Standing::Current]);

        let (report, db) = repair_and_check(&disk, RepairOptions::default());
        assert_eq!(numbers(&db), [Some(2), Some(5), None, None, Some(9)]);
        // Without its header, only the commit before it says where the loss starts.
        let first_lost = if position < starts[3] + 40 { 31 } else { 40 };
        assert_eq!(
            (report.outcome, &report.lost_commits[..]),
            (Outcome::Lossy, &[[first_lost, 40], [60, 80]][..])
        );
        assert_eq!(
            (report.findings[0].offset, report.findings[0].verdict),
            (starts[3] as u64, Verdict::Lossy)
        );
        assert!(
            report
                .affected
                .iter()
                .map(|range| (range.first.clone().unwrap(), range.risk))
                .eq([0, 2, 3].map(|group| (key(group, 0), Risk::Stale)))
        );
        let kept = disk.files(format!("{STORE}/{}", report.kept_in.unwrap()));
        let lines = serde_json::Deserializer::from_slice(&kept["held-back.jsonl"]).into_iter();
        let commits =
            lines.map(|line: Result<serde_json::Value, _>| line.unwrap()["commit"].clone());
        assert_eq!(Vec::from_iter(commits), [60, 70, 80]);
        assert!(db.stats().unwrap().last_commit.get() >= 90, "no commit number is used again");
    }
}

#[test]
fn on_request_only_the_prefix_before_a_hole_is_kept() {
    let (disk, name, starts) = crashed();
    let (report, db) = repair_and_check(
        &edited(&disk, &name, |bytes| bytes[starts[3]] ^= 1),
        RepairOptions { prefix_only: true },
    );
    assert_eq!(numbers(&db), [Some(2), Some(3), None, None, None]);
    assert_eq!((report.lost_commits, report.held_back_commits), (vec![[31, 90]], 5));
}

#[test]
fn a_torn_tail_is_told_from_damage_and_a_damaged_header_costs_nothing() {
    let (disk, name, starts) = crashed();
    let torn =
        offline(&before_last_sync(&edited(&disk, &name, |bytes| bytes[starts[8] + 50..].fill(0))))
            .verify()
            .unwrap();
    assert!(
        torn.outcome == Outcome::Clean
            && torn.findings[0].verdict == Verdict::Normal
            && torn.findings[0].offset == starts[8] as u64
    );

    let (report, db) = repair_and_check(
        &edited(&disk, &name, |bytes| bytes[..64].fill(0)),
        RepairOptions::default(),
    );
    assert_eq!(
        (report.outcome, numbers(&db)),
        (Outcome::Healed, [6, 5, 8, 8, 9].map(Some).to_vec())
    );
}

#[test]
fn a_log_that_has_lost_its_end_is_damage_and_its_commits_are_named() {
    let (disk, name, starts) = crashed();
    let end = disk.files(STORE)[&name].iter().rposition(|&byte| byte != 0).unwrap();
    for cut in starts[1]..=end {
        let disk = edited(&disk, &name, |bytes| match cut % 2 {
            0 => bytes.truncate(cut),
            _ => bytes[cut..].fill(0),
        });
        let refusal = disk.options().open(STORE).unwrap_err().to_string();
        assert!(refusal.contains(&name) && refusal.contains("was synced"), "{refusal}");
        let (report, _) = repair_and_check(&disk, RepairOptions::default());
        let last_kept = 10 * starts.iter().rposition(|&start| start <= cut).unwrap() as u64;
        let [[first, 90]] = report.lost_commits[..] else { panic!("{report:?}") };
        assert!(report.outcome == Outcome::Lossy && (1..=10).contains(&(first - last_kept)));
    }
}

#[test]
fn a_log_that_is_gone_or_ends_in_a_bad_sector_puts_everything_in_doubt() {
    let (disk, name, _) = crashed();
    let db = disk.options().open(STORE).unwrap();
    (0..100)
        .for_each(|n| drop(db.put(&key(n, 1), &Properties::new().with("n", n as i64)).unwrap()));
    disk.kill(db);
    let newer = names(&disk, ".wal").remove(0);
    assert_ne!(newer, name);
    let (missing, spoiled) = (disk.fork(), disk.fork());
    set(&missing, &newer, None);
    let end = disk.files(STORE)[&newer].iter().rposition(|&byte| byte != 0).unwrap();
    spoiled.spoil(format!("{STORE}/{newer}"), end);
    for disk in [missing, spoiled] {
        let (report, db) = repair_and_check(&disk, RepairOptions::default());
        assert!(
            report.outcome == Outcome::Lossy
                && report
                    .affected
                    .iter()
                    .any(|range| range.first.is_none() && range.last.is_none())
        );
        assert_eq!(numbers(&db), [6, 5, 8, 8, 9].map(Some));
    }
}

#[test]
fn a_log_with_a_wrong_salt_is_read_even_without_a_manifest_and_its_unconfirmed_end_is_mentioned() {
    let (disk, name, _) = crashed();
    let disk = edited(&disk, &name, |bytes| bytes[48] ^= 0x55);
    assert_eq!(offline(&disk).verify().unwrap().warnings, [""; 0]);
    let disk = before_last_sync(&disk);
    let warnings = offline(&disk).verify().unwrap().warnings;
    assert!(warnings.len() == 1 && warnings[0].contains("Commit 90 is the last"), "{warnings:?}");
    ["MANIFEST", "MANIFEST.copy"].iter().for_each(|name| set(&disk, name, None));
    assert_eq!(
        numbers(&repair_and_check(&disk, RepairOptions::default()).1),
        [6, 5, 8, 8, 9].map(Some)
    );
}

#[test]
fn a_record_that_confirms_an_impossible_commit_leaves_a_store_that_verifies() {
    let (disk, name, starts) = crashed();
    let disk = edited(&disk, &name, |bytes| {
        let salt = kindred_format::header::Header::decode(bytes).unwrap().salt;
        let header = &mut bytes[starts[8]..][..40];
        header[16..24].fill(0xff);
        let checksum = salt.checksum(starts[8] as u64, &header[..36]);
        header[36..].copy_from_slice(&checksum.to_le_bytes());
    });
    assert_eq!(
        numbers(&repair_and_check(&disk, RepairOptions::default()).1),
        [6, 5, 8, 8, 9].map(Some)
    );
}
