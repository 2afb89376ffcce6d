//! A repair that is killed, loses power or meets a fault at any step can be run again.

use fastrand::Rng;
use kindred_harness::{Fault, contents};
use kindred_offline::{Outcome, RepairOptions};

use crate::fixtures::*;
use crate::salvage::harm;

#[test]
fn a_repair_cut_short_at_any_step_comes_to_the_same_store_and_the_same_loss() {
    let (options, mut points) = (RepairOptions::default(), 0);
    for seed in 0..14 {
        let (store, mut rng) = (Veteran::new(seed % 4, seed % 2 == 1), Rng::with_seed(seed));
        let damaged = store.disk.fork();
        (0..3).for_each(|_| harm(&store, &damaged, &mut rng));
        let originals = damaged.data_files(STORE);
        let (expected_report, db) = repair_and_check(&damaged.fork(), options);
        let expected = contents(db.scan(..)).unwrap();

        for step in 0.. {
            println!("seed {seed}, step {step}");
            let disk = damaged.fork();
            disk.plan(step, if rng.u8(..4) == 0 { Fault::DiskFull } else { Fault::Death });
            let mut told = try_repair(&disk, options).ok();
            if disk.struck().is_none() {
                break;
            }
            for _ in 0..rng.usize(1..3) {
                disk.clear_faults();
                if rng.bool() {
                    disk.cut_power();
                }
                // In between, the engine either refuses the store or reads what it would have before.
                if let Ok(db) = disk.options().read_only(true).open(STORE) {
                    assert!(
                        contents(db.scan(..))
                            .map_or(true, |found| found == expected || found == store.state)
                    );
                }
                disk.plan(rng.u64(..400), Fault::Death);
                told = told.or(try_repair(&disk, options).ok());
            }
            disk.clear_faults();
            let report = told.unwrap_or_else(|| try_repair(&disk, options).unwrap());
            try_repair(&disk, options).unwrap();
            assert!(contents(disk.options().open(STORE).unwrap().scan(..)).unwrap() == expected);

            // Only a repair that had nothing left to do but return leaves its report to the kept folder.
            let kept = disk
                .files(format!("{STORE}/{}", expected_report.kept_in.as_deref().unwrap_or("none")));
            if expected_report.outcome == Outcome::Lossy {
                let saved = serde_json::from_slice(&kept["report.json"]).unwrap();
                let report = if report.outcome == Outcome::Clean { saved } else { report };
                assert_eq!(
                    (&report.affected, &report.lost_commits),
                    (&expected_report.affected, &expected_report.lost_commits)
                );
                let after = disk.files(STORE);
                assert!(
                    originals.iter().all(|(name, bytes)| after.get(name) == Some(bytes)
                        || kept.get(name) == Some(bytes))
                );
            }
            points += 1;
        }
    }
    assert!(points > 1500, "{points}");
}
