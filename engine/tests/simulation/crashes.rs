//! A power cut, a kill or a failed call at every I/O step of a workload loses nothing.
//!
//! `KINDRED_CRASH_POINTS` sets how many steps each test tries, at least, and has it skip none. Otherwise it tries one in seven.
//!
//! A workload has the model test's operations, creation and recovery, with a synced, a written and a mapped log. At
//! one step it meets a power cut, a kill, `EIO`, `EIO` after the call took effect, or a full disk. Recovery is then
//! crashed up to three times more. The store must open, hold a prefix of whole commits with every acknowledged one,
//! have indexes that agree with it, and take writes that survive another power cut.
//!
//! Half of the workloads keep a history, whose states and feed are checked too. Most have a unique index and expiry. Some are a guest's, and one test
//! kills the owner at each of its steps, which the guest must not notice.

use kindred_db::{Durability, Key, Properties, ReadMode};
use kindred_harness::{Fault, Op, Script, SimDisk, Trouble, sweep};

/// A random script that is sure to pass through every stage of a store's life.
fn workload(seed: u64) -> Script {
    let mut script = Script::from_seed(seed, 24);
    // A log is synced, mapped or only written.
    (script.durability, script.read_mode) = match seed % 3 {
        0 => (Durability::Synced, script.read_mode),
        1 => (Durability::Buffered, ReadMode::Mapped),
        _ => (Durability::Buffered, ReadMode::Unmapped),
    };
    script.keeps_history = seed % 2 == seed / 1_000_000 % 2;
    script.keeps_files_in_use = seed % 5 % 3 == seed / 2_000_000 % 3;
    let mut rng = fastrand::Rng::with_seed(seed);
    script.has_constraints = rng.u8(..3) > 0;
    let large_put = |n| Op::Write((Key::id("Large", n).unwrap(), Some(7000)));
    let stages = [
        Op::Flush,
        Op::Compact,
        Op::Backup,
        Op::Reopen,
        Op::CutPower,
        Op::AllocateId,
        Op::IdleStep,
        Op::PutDuplicate,
        Op::DeleteExpired,
        Op::BulkLoad((1..=6).map(|id| (Key::id("Group", id).unwrap(), Some(60))).collect()),
        Op::DeleteTree(Key::id("Group", 1).unwrap()),
    ];
    for op in stages.into_iter().chain((1..=3).map(large_put)) {
        script.ops.insert(rng.usize(1..=script.ops.len()), op);
    }
    // A segment is replaced once a scrub, a merge or a close has found it damaged.
    let rot = Op::Rot { file: rng.u8(..), position: rng.u16(..300) };
    let place = rng.usize(script.ops.len() / 2..=script.ops.len());
    script.ops.splice(
        place..place,
        [Op::Flush, rot].into_iter().chain(seed.is_multiple_of(2).then_some(Op::Scrub)),
    );
    // Every other pair of workloads builds indexes over older entities, and drops one, amid the rest.
    let item = |n| (Key::id("Group", n % 3 + 1).unwrap().child_id("Item", n).unwrap(), 5);
    let build =
        [Op::PutMany((1..12).map(item).collect()), Op::DeclareIndex(0), Op::DeclareIndex(1)];
    let steps = |count| std::iter::repeat_n(Op::IndexingStep, count);
    let ops = build.into_iter().chain(steps(5)).chain([Op::DropIndex(0)]).chain(steps(3));
    let mut position = 0;
    for op in ops.filter(|_| seed % 4 < 2) {
        position = script.ops.len().min(position + rng.usize(1..5));
        script.ops.insert(position, op);
    }
    script
}

fn sweep_workloads(trouble: Trouble, first_seed: u64) {
    let (wanted, stride) = std::env::var("KINDRED_CRASH_POINTS")
        .map_or((750, 7), |points| (points.parse().expect("a number"), 1));
    let (mut points, mut seed) = (0, first_seed);
    while points < wanted || seed < first_seed + 3 {
        let mut script = workload(seed);
        // Every fourth is a guest's. A commit that a buffered owner fails to sync is seen, though it is in doubt.
        script.owner = match trouble {
            Trouble::OwnerDeath if seed % 2 == 1 => Some(Durability::Synced),
            Trouble::OwnerDeath => Some(Durability::Buffered),
            _ if seed % 4 != first_seed / 1_000_000 % 3 => None,
            Trouble::PowerCut => Some(Durability::Buffered),
            Trouble::Fault(_) => Some(script.durability),
        };
        let steps = sweep(&script, seed, trouble, stride);
        assert!(
            steps * stride > 300,
            "a workload of {steps} points cannot have covered every stage"
        );
        (points, seed) = (points + steps, seed + 1);
    }
    println!("{trouble:?}: {points} points in {} workloads", seed - first_seed);
}

#[test]
fn a_power_cut_at_any_step_keeps_every_acknowledged_commit() {
    sweep_workloads(Trouble::PowerCut, 1_000_000);
}

#[test]
fn a_kill_at_any_step_keeps_every_acknowledged_commit() {
    sweep_workloads(Trouble::Fault(Fault::Death), 2_000_000);
}

#[test]
fn an_io_error_at_any_step_keeps_every_acknowledged_commit() {
    sweep_workloads(Trouble::Fault(Fault::Error), 3_000_000);
}

#[test]
fn an_error_from_a_call_that_took_effect_keeps_every_acknowledged_commit() {
    sweep_workloads(Trouble::Fault(Fault::ErrorAfterEffect), 4_000_000);
}

#[test]
fn a_disk_that_fills_at_any_step_keeps_every_acknowledged_commit() {
    sweep_workloads(Trouble::Fault(Fault::DiskFull), 5_000_000);
}

#[test]
fn running_out_of_descriptors_at_any_step_keeps_every_acknowledged_commit() {
    sweep_workloads(Trouble::Fault(Fault::NoDescriptors), 6_000_000);
}

#[test]
fn a_guest_whose_owner_is_killed_at_any_step_makes_each_commit_once() {
    sweep_workloads(Trouble::OwnerDeath, 7_000_000);
}

#[test]
fn a_creation_that_is_killed_and_then_loses_power_leaves_a_store_that_opens() {
    let is_cut_short = |disk: &SimDisk, step| {
        disk.plan(step, Fault::Death);
        disk.kill(disk.options().open("/store"));
        let has_struck = disk.struck().is_some();
        disk.clear_faults();
        has_struck
    };
    for first in (0..).take_while(|&step| is_cut_short(&SimDisk::new(0), step)) {
        for (second, seed) in
            (0..60).flat_map(|step| (0..3).map(move |seed| (step, 3 * step + seed)))
        {
            let disk = SimDisk::new(seed);
            is_cut_short(&disk, first);
            is_cut_short(&disk, second);
            disk.cut_power();
            let opened = disk.options().open("/store");
            opened
                .unwrap_or_else(|error| panic!("steps {first} and {second}, seed {seed}: {error}"));
        }
    }
}

fn script_of(ops: impl IntoIterator<Item = Op>) -> Script {
    let mut script = Script::from_seed(1, 0);
    (script.ops, script.read_mode) = (Vec::from_iter(ops), ReadMode::Unmapped);
    script
}

#[test]
fn a_guests_load_that_finds_the_disk_full_does_not_stop_the_store() {
    let load =
        |id| Op::BulkLoad((id..id + 6).map(|id| (Key::id("A", id).unwrap(), Some(60))).collect());
    let mut script = script_of([load(1), load(2)]);
    script.owner = Some(Durability::Buffered);
    assert!(sweep(&script, 1, Trouble::Fault(Fault::DiskFull), 1) > 50);
}

#[test]
fn a_guests_sync_fails_if_a_failed_one_has_taken_its_commits() {
    let mut refusals = 0;
    for (seed, step, takes_over) in
        (0..8).flat_map(|seed| (0..4).map(move |step| (seed, step, seed % 2 == 0)))
    {
        let disk = SimDisk::new(seed);
        let open = || disk.options().durability(Durability::Buffered).open("/store").unwrap();
        let (owner, guest, key) = (open(), open(), Key::id("A", 1).unwrap());
        guest.put(&key, &Properties::new().with("text", "x".repeat(9000))).unwrap();
        disk.plan(step, Fault::Error);
        let _ = owner.sync();
        disk.clear_faults();
        drop(owner);
        let _next_owner = (!takes_over).then(open);
        let synced = guest.sync();
        let is_there = guest.get(&key).unwrap().is_some();
        assert_eq!([synced.is_ok(), guest.flush().is_ok(), guest.close().is_ok()], [is_there; 3]);
        refusals |= u8::from(!is_there) << u8::from(takes_over);
    }
    assert_eq!(refusals, 0b11, "no commit was lost under one of the two next owners");
}

#[test]
fn a_read_that_fails_once_in_a_scrub_costs_no_history() {
    let put = |id| Op::Write((Key::id("A", id).unwrap(), Some(60)));
    let mut script = script_of([put(1), Op::Flush, put(2), Op::Compact, Op::Scrub]);
    script.keeps_history = true;
    assert!(sweep(&script, 1, Trouble::Fault(Fault::Error), 1) > 50);
}
