//! Runs a script once for each of its I/O steps, with trouble at that step.

use std::panic::{self, AssertUnwindSafe};

use fastrand::Rng;
use kindred_db::{Durability, Error, Key};

use crate::{Call, Fault, Op, Script, SimDisk, World};

/// What happens at the step.
#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    /// The machine loses power.
    PowerCut,
    /// The call fails. The program goes on for a while, perhaps after a shortage has ended, and then
    /// closes the store or dies.
    Fault(Fault),
    /// The [owner](Script::owner) is killed, and its guest goes on as if nothing had happened.
    OwnerDeath,
}

impl Trouble {
    /// Every kind that needs no guest. A death that is not a power cut is a kill, after which the page cache lives on.
    pub const ALL: [Self; 6] = [
        Self::PowerCut,
        Self::Fault(Fault::Death),
        Self::Fault(Fault::Error),
        Self::Fault(Fault::ErrorAfterEffect),
        Self::Fault(Fault::DiskFull),
        Self::Fault(Fault::NoDescriptors),
    ];
}

/// Tries `trouble` at one in every `stride` I/O steps of `script`, and gives the number of those.
pub fn sweep(script: &Script, seed: u64, trouble: Trouble, stride: u64) -> u64 {
    let (mut points, mut rng) = (0, Rng::with_seed(seed));
    loop {
        let step = points * stride + rng.u64(..stride);
        match panic::catch_unwind(AssertUnwindSafe(|| script.run_into(trouble, step, seed))) {
            Ok(true) => points += 1,
            Ok(false) => return points,
            Err(_) => panic!("{trouble:?} at step {step} of the script with seed {seed}"),
        }
    }
}

impl Script {
    /// Runs into `trouble` at the I/O step `step`, and checks the aftermath. Says whether the script
    /// has that many steps.
    pub fn run_into(&self, trouble: Trouble, step: u64, seed: u64) -> bool {
        let (disk, mut rng) = (SimDisk::new(seed), Rng::with_seed(seed ^ step.rotate_left(32)));
        let mut world = World::simulated(&disk, self);
        let fault = match trouble {
            Trouble::OwnerDeath => return self.outlive_owner(&mut world, &disk, step),
            Trouble::PowerCut => Fault::Death,
            Trouble::Fault(fault) => fault,
        };
        disk.plan(step, fault);
        world.timeline.iter_mut().for_each(|it| it.may_have_gaps = fault == Fault::DiskFull);

        let mut ops = self.ops.iter().chain([&Op::Reopen]);
        while disk.struck().is_none() {
            let Some(op) = ops.next() else { return false };
            judge(world.perform(op), &disk);
        }
        // A failed sync takes what it covered with it, as a power cut would.
        let has_lost_pages =
            fault != Fault::Death && matches!(disk.struck(), Some((_, Call::Sync)));
        world.may_lose_unsynced |= has_lost_pages;
        if fault != Fault::Death {
            // A guest has to open the owner's new files.
            let may_fail = self.owner.is_some() && fault == Fault::NoDescriptors;
            // What a buffered owner has acknowledged may have gone from the log before its guest has read it.
            let may_be_cut_off = has_lost_pages && self.owner == Some(Durability::Buffered);
            let can_read = |world: &mut World| {
                match world.check_everything() {
                    Err(Error::Damaged { problem, .. })
                        if may_be_cut_off && problem.contains("acknowledged") =>
                    {
                        return false;
                    }
                    outcome if may_fail => judge(outcome, &disk),
                    outcome => outcome.expect("reads go on after a fault"),
                }
                true
            };
            let mut later = ops.by_ref().take(rng.usize(..8));
            while can_read(&mut world)
                && let Some(op) = later.next()
            {
                judge(world.perform(op), &disk);
            }
        }

        if matches!(fault, Fault::DiskFull | Fault::NoDescriptors) && !has_lost_pages && rng.bool()
        {
            disk.clear_faults();
            world.resume().expect("writing resumes after a shortage");
            ops.take(rng.usize(..8)).for_each(|op| judge(world.perform(op), &disk));
            world.check_everything().expect("the store can be read");
        }

        let ending = match trouble {
            Trouble::PowerCut => Op::CutPower,
            Trouble::Fault(Fault::Death) => Op::Kill,
            _ => [Op::Reopen, Op::Kill, Op::CutPower][rng.usize(..3)].clone(),
        };
        judge(world.perform(&ending), &disk);
        disk.clear_faults();
        if !matches!(ending, Op::Reopen) && rng.u8(..4) == 0 {
            world.check_read_only_open(&disk);
            judge(world.perform(&Op::CutPower), &disk);
        }
        recover(&mut world, &disk, &mut rng);
        true
    }

    fn outlive_owner(&self, world: &mut World, disk: &SimDisk, step: u64) -> bool {
        disk.plan_death(step);
        let (mut ops, mut ops_after) = (self.ops.iter().chain([&Op::Reopen]), 0);
        while ops_after < 4 {
            let Some(op) = ops.next() else { break };
            match (world.perform(op), op) {
                // Its input cannot be read again.
                (Err(Error::OwnerUnavailable { .. }), Op::BulkLoad(_)) => {}
                (outcome, _) => outcome.expect("a guest does not notice that its owner has died"),
            }
            ops_after += usize::from(!disk.is_death_planned());
        }
        if ops_after > 0 {
            world.check_everything().expect("the store can be read");
            world.run(&[Op::AllocateId, Op::CutPower]);
        }
        ops_after > 0
    }
}

/// An error is in order only once a fault has struck, and never says that the store is damaged.
fn judge(outcome: Result<(), Error>, disk: &SimDisk) {
    if let Err(error) = outcome {
        assert!(disk.struck().is_some(), "an error without a fault: {error}");
        let cause = match &error {
            Error::Stopped { cause, .. } | Error::OutcomeUnknown { cause, .. } => cause,
            other => other,
        };
        assert!(matches!(cause, Error::Io { .. }), "the error does not name the fault: {error}");
    }
}

/// Crashes up to three times during recovery. The store must then take writes that survive one more.
fn recover(world: &mut World, disk: &SimDisk, rng: &mut Rng) {
    let key = Key::name("Group", "afterwards").expect("the key is legal");
    for _ in 0..[0, 0, 1, 3][rng.usize(..4)] {
        disk.plan(rng.u64(..60), Fault::Death);
        judge(world.perform(&Op::Get(key.clone())), disk);
        judge(world.perform(if rng.bool() { &Op::CutPower } else { &Op::Kill }), disk);
        disk.clear_faults();
    }
    // Sometimes the power goes again at once: what the reopened store has shown must stay.
    let ops = [
        Op::Get(key.clone()),
        Op::CutPower,
        Op::AllocateId,
        Op::PutDuplicate,
        Op::Write((key, Some(20))),
        Op::Sync,
        Op::CutPower,
    ];
    world.run(&ops[2 * rng.usize(..2)..]);
}
