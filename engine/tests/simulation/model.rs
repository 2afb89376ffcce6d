//! Random operations give the same answers from a store with tiny files as from a `BTreeMap`.
//!
//! They cover transactions, batches, bulk loads, scans both ways, snapshots, indexes that are built and dropped,
//! flushes, merges that are left half done, flipped bits, scrubs, backups, reopens and crashes. A script runs the
//! background threads' steps itself, so a seed gives the same files every time.

use kindred_harness::{Op, Script, SimDisk, World};

#[test]
fn a_store_agrees_with_the_model_across_flushes_compactions_snapshots_and_reopens() {
    for seed in 0..150 {
        println!("seed {seed}");
        let mut script = Script::from_seed(seed, 600);
        script.has_constraints = seed % 5 == 0;
        World::simulated(&SimDisk::new(seed), &script).run(&script.ops);
    }
}

#[test]
fn it_agrees_too_when_runs_pile_up_and_merges_are_left_half_done() {
    for seed in 200..240 {
        println!("seed {seed}");
        let mut script = Script::from_seed(seed, 2500);
        script.ops.retain(|op| {
            !matches!(op, Op::Compact | Op::Reopen | Op::Kill | Op::CutPower | Op::Backup)
        });
        // Indexes multiply the tiny segments, and the time with their square.
        script.ops.retain(|op| seed % 8 == 0 || !matches!(op, Op::DeclareIndex(_)));
        World::simulated(&SimDisk::new(seed), &script).run(&script.ops);
    }
}

#[test]
fn it_agrees_too_on_real_files_with_background_threads() {
    for seed in 300..308 {
        println!("seed {seed}");
        let (folder, script) = (tempfile::tempdir().unwrap(), Script::from_seed(seed, 500));
        World::real(folder.path(), &script).run(&script.ops);
    }
}

#[test]
fn a_seed_gives_the_same_files_every_time() {
    let files = || {
        let (disk, script) = (SimDisk::new(7), Script::from_seed(7, 400));
        World::simulated(&disk, &script).run(&script.ops);
        (disk.steps(), disk.files("/store"))
    };
    let (first, second) = (files(), files());
    assert!(first.1.len() > 3 && first == second);
}
