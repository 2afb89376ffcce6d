//! A file system in memory that can lose power, and fail any call.
//!
//! At a power cut it keeps, drops or tears each unsynced sector on its own, may fill new space with garbage, and
//! keeps or drops each unsynced create, rename and removal. It can fail any call with `EIO` before or after its
//! effect, fill up with a short write, run out of descriptors, and lose a failed sync's pages while the next sync
//! succeeds.
//!
//! Its files can be mapped, and a copy into one can fail part of the way. Bytes can rot, and pages become
//! unreadable. It has processes, with their own locks and sockets, of which any can die alone. It can refuse to
//! remove or replace a file that is in use, as Windows may.

mod directory;
mod sockets;
mod state;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::sync::{Arc, Weak};

use fastrand::Rng;
use kindred_db::Options;
use kindred_db::internals::{Accept, Directory, FileSystem, LockMode};
use kindred_db::testing::TestOptions;
use parking_lot::Mutex;

use self::directory::SimDirectory;
use self::sockets::Pipe;
use self::state::{FileState, Node, PAGE_BYTES, ROOT, Volume};

const EIO: i32 = if cfg!(windows) { 1117 } else { 5 };
const EMFILE: i32 = if cfg!(windows) { 4 } else { 24 };
const ENOSPC: i32 = if cfg!(windows) { 112 } else { 28 };

/// What goes wrong at one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The process is gone: this call and all later ones do nothing.
    Death,
    /// This call gives `EIO`, having done nothing. A sync loses its pages, and the next succeeds.
    Error,
    /// This call gives `EIO`, having done its work, or for a write some of it.
    ErrorAfterEffect,
    /// From this call on, all that needs space gives `ENOSPC`. The first write is a short one.
    DiskFull,
    /// From this call on, all that opens or creates a file gives `EMFILE`.
    NoDescriptors,
}

/// The kinds of call, each of which is one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Call {
    Create,
    Write,
    Sync,
    SyncFolder,
    Rename,
    Remove,
    Open,
    Read,
}

/// A simulated disk, as one process has it. Clones share both.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<Machine>>, Process);

type Process = u64;

/// The process that a disk starts with.
const FIRST: Process = 0;

struct Machine {
    volume: Volume,
    rng: Rng,
    steps: u64,
    planned: Option<(u64, Fault)>,
    /// A fault that has struck, with the call that it struck.
    struck: Option<(Fault, Call)>,
    /// Each by a number of its own.
    locks: BTreeMap<u64, (Process, Node, LockMode)>,
    flags: BTreeMap<u64, (Process, Node, u64)>,
    /// By folder.
    listeners: BTreeMap<usize, (Process, Arc<Accept>)>,
    pipes: Vec<([Process; 2], Weak<Pipe>)>,
    last_number: u64,
    /// After so many more of their calls, one of the processes other than the first dies.
    calls_to_death: Option<u64>,
    dead: BTreeSet<Process>,
    bytes_read: u64,
    changes: u64,
    /// Otherwise a second passes with each step.
    stopped_clock: Option<i64>,
}

/// How much of its work a failing call does.
enum Effect {
    None,
    Some,
}

impl Machine {
    /// Counts a step, and says how it fails, if it does.
    fn fate(&mut self, process: Process, call: Call) -> Option<(io::Error, Effect)> {
        if !self.survives(process) {
            return Some((io::Error::from_raw_os_error(EIO), Effect::None));
        }
        let is_due = self.planned.take_if(|(step, _)| *step <= self.steps);
        self.steps += 1;
        self.changes +=
            u64::from(matches!(call, Call::Create | Call::Write | Call::Rename | Call::Remove));
        self.struck = is_due.map(|(_, fault)| (fault, call)).or(self.struck);
        let error = io::Error::from_raw_os_error;
        match (self.struck?.0, call) {
            (Fault::Death, _) => Some((error(EIO), Effect::None)),
            (Fault::DiskFull, Call::Write) if is_due.is_some() => {
                Some((error(ENOSPC), Effect::Some))
            }
            (Fault::DiskFull, Call::Create | Call::Write) => Some((error(ENOSPC), Effect::None)),
            (Fault::DiskFull, Call::Sync) if is_due.is_some() => {
                Some((error(ENOSPC), Effect::None))
            }
            (Fault::NoDescriptors, Call::Create | Call::Open) => {
                Some((error(EMFILE), Effect::None))
            }
            (Fault::Error, _) if is_due.is_some() => Some((error(EIO), Effect::None)),
            (Fault::ErrorAfterEffect, _) if is_due.is_some() => Some((error(EIO), Effect::Some)),
            _ => None,
        }
    }

    fn is_dead(&self, process: Process) -> bool {
        matches!(self.struck, Some((Fault::Death, _))) || self.dead.contains(&process)
    }

    /// Counts a call of `process`, and says whether that lives to make it.
    fn survives(&mut self, process: Process) -> bool {
        if let Some(calls) =
            self.calls_to_death.filter(|_| process != FIRST && !self.dead.contains(&process))
        {
            self.calls_to_death = calls.checked_sub(1);
            if calls == 0 {
                self.end(process);
            }
        }
        !self.dead.contains(&process)
    }

    fn end(&mut self, process: Process) {
        self.dead.insert(process);
        self.locks.retain(|_, (holder, ..)| *holder != process);
        self.flags.retain(|_, (holder, ..)| *holder != process);
        self.listeners.retain(|_, (listener, _)| *listener != process);
        let own = self.pipes.extract_if(.., |(ends, _)| ends.contains(&process));
        own.filter_map(|(_, pipe)| pipe.upgrade()).for_each(|pipe| pipe.close());
    }

    fn new_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}

impl SimDisk {
    /// An empty disk, whose random numbers and crashes follow from `seed`.
    pub fn new(seed: u64) -> Self {
        Self::with_volume(Volume::new(), Rng::with_seed(seed))
    }

    fn with_volume(volume: Volume, rng: Rng) -> Self {
        let (locks, flags, listeners, pipes, dead) = Default::default();
        let machine = Machine {
            volume,
            rng,
            steps: 0,
            planned: None,
            struck: None,
            locks,
            flags,
            listeners,
            pipes,
            last_number: FIRST,
            calls_to_death: None,
            dead,
            bytes_read: 0,
            changes: 0,
            stopped_clock: None,
        };
        Self(Arc::new(Mutex::new(machine)), FIRST)
    }

    /// The same disk, for another process on its machine.
    pub fn spawn(&self) -> Self {
        Self(Arc::clone(&self.0), self.0.lock().new_number())
    }

    /// Has whichever [spawned](Self::spawn) process makes the call after `calls` more die before it. Sending counts too.
    pub fn plan_death(&self, calls: u64) {
        self.0.lock().calls_to_death = Some(calls);
    }

    /// Whether a [planned death](Self::plan_death) is still to come.
    pub fn is_death_planned(&self) -> bool {
        self.0.lock().calls_to_death.is_some()
    }

    /// Ends this process alone, at once. Its locks and sockets go, and none of its calls does anything.
    pub fn die(&self) {
        self.0.lock().end(self.1);
    }

    /// Whether this process has died alone.
    pub fn has_died(&self) -> bool {
        self.0.lock().dead.contains(&self.1)
    }

    /// Another disk with what this one holds, as if its process had been killed now.
    pub fn fork(&self) -> Self {
        let mut machine = self.0.lock();
        let fork = Self::with_volume(machine.volume.clone(), machine.rng.fork());
        fork.0.lock().steps = machine.steps;
        fork
    }

    /// Options for a store on this disk that does its upkeep only when asked or forced to.
    pub fn options(&self) -> Options {
        Options::new().file_system(Arc::new(self.clone())).background_threads(false)
    }

    /// The number of calls so far.
    pub fn steps(&self) -> u64 {
        self.0.lock().steps
    }

    /// The number of calls so far that could have changed a file or a name.
    pub fn changes(&self) -> u64 {
        self.0.lock().changes
    }

    /// Has the clock stand at `unix_micros`, or with `None` run again.
    pub fn stop_clock(&self, unix_micros: Option<i64>) {
        self.0.lock().stopped_clock = unix_micros;
    }

    /// Has the disk refuse to remove, replace or shorten a file that anyone has open or mapped, as Windows may.
    pub fn keep_files_in_use(&self) {
        self.0.lock().volume.keeps_files_in_use = true;
    }

    /// Gives the disk this size. Each file takes whole pages of it, for as long as it is named or in use.
    pub fn resize(&self, bytes: usize) {
        self.0.lock().volume.capacity_bytes = Some(bytes);
    }

    /// How much of the disk is taken.
    pub fn used_bytes(&self) -> usize {
        self.0.lock().volume.used_bytes()
    }

    /// The bytes read so far, other than through mappings.
    pub fn bytes_read(&self) -> u64 {
        self.0.lock().bytes_read
    }

    /// Makes `fault` strike after `steps` more calls have succeeded.
    pub fn plan(&self, steps: u64, fault: Fault) {
        let mut machine = self.0.lock();
        machine.planned = Some((machine.steps + steps, fault));
    }

    /// The fault that has struck and has not been cleared, with the call that it struck.
    pub fn struck(&self) -> Option<(Fault, Call)> {
        self.0.lock().struck
    }

    /// Ends the fault that has struck, and calls off one that has not.
    pub fn clear_faults(&self) {
        let mut machine = self.0.lock();
        (machine.planned, machine.struck) = (None, None);
    }

    /// Drops `process` as if it had been killed: nothing that it does on the way reaches the disk.
    /// A planned fault stays planned, and these calls do not count towards it.
    pub fn kill<T>(&self, process: T) {
        let mut machine = self.0.lock();
        let (planned, steps) = (machine.planned.take(), machine.steps);
        let struck = machine.struck.replace((Fault::Death, Call::Read));
        drop(machine);
        drop(process);
        let mut machine = self.0.lock();
        (machine.planned, machine.steps, machine.struck) = (planned, steps, struck);
    }

    /// Loses some of all that has not been synced. No store may be open.
    pub fn cut_power(&self) {
        let Machine { volume, rng, .. } = &mut *self.0.lock();
        volume.cut_power(rng);
    }

    /// The name and contents of each file in `folder`.
    pub fn files(&self, folder: impl AsRef<Path>) -> BTreeMap<String, Vec<u8>> {
        let volume = &mut self.0.lock().volume;
        let folder = volume.folder(ROOT, folder.as_ref());
        let names = folder.map(|folder| volume.folders[folder].cached.clone()).unwrap_or_default();
        let read = |(name, node): (OsString, Node)| match node {
            Node::File(file) => {
                Some((name.into_string().ok()?, Vec::clone(&volume.files[file].cached)))
            }
            Node::Folder(_) => None,
        };
        names.into_iter().filter_map(read).collect()
    }

    /// The same, less those that hold no data and that a crash may leave in any state.
    pub fn data_files(&self, folder: impl AsRef<Path>) -> BTreeMap<String, Vec<u8>> {
        let mut files = self.files(folder);
        files.retain(|name, _| !["LOCK", "LIVE", "HEAD", "RESERVE"].contains(&name.as_str()));
        files
    }

    /// Replaces, creates or with `None` removes a file, durably, as another program might.
    pub fn set_file(&self, path: impl AsRef<Path>, contents: Option<Vec<u8>>) {
        let (volume, path) = (&mut self.0.lock().volume, path.as_ref());
        let _ = volume.unlink(ROOT, path);
        if let Some(bytes) = contents {
            volume.create(ROOT, path, FileState::with_contents(bytes)).expect("the folder exists");
        }
        volume.place(ROOT, path).expect("the folder exists").0.sync();
    }

    /// Makes the page with one byte of a file unreadable, as a bad sector does, if there is such a file.
    pub fn spoil(&self, path: impl AsRef<Path>, offset: usize) {
        self.change_file(path.as_ref(), |file| _ = file.unreadable.insert(offset / PAGE_BYTES));
    }

    /// Changes some bytes of a file in place, as a failing disk does, if there is such a file.
    pub fn overwrite(&self, path: impl AsRef<Path>, offset: usize, bytes: &[u8]) {
        self.change_file(path.as_ref(), |file| file.overwrite(offset, bytes));
    }

    /// The same, by flipping the bits that are set in `errors`.
    pub fn corrupt(&self, path: impl AsRef<Path>, offset: usize, errors: &[u8]) {
        self.change_file(path.as_ref(), |file| {
            let flipped =
                file.cached.iter().skip(offset).zip(errors).map(|(byte, error)| byte ^ error);
            file.overwrite(offset, &Vec::from_iter(flipped));
        });
    }

    /// Shortens a file in place, if there is such a file.
    pub fn truncate(&self, path: impl AsRef<Path>, len: usize) {
        self.change_file(path.as_ref(), |file| file.truncate(len));
    }

    fn change_file(&self, path: &Path, change: impl FnOnce(&mut FileState)) {
        let volume = &mut self.0.lock().volume;
        if let Ok(file) = volume.file(ROOT, path) {
            change(&mut volume.files[file]);
        }
    }

    fn call<T>(
        &self,
        call: Call,
        work: impl FnOnce(&mut Machine) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut machine = self.0.lock();
        match machine.fate(self.1, call) {
            None => work(&mut machine),
            Some((error, Effect::Some)) => work(&mut machine).and(Err(error)),
            Some((error, Effect::None)) => Err(error),
        }
    }
}

impl FileSystem for SimDisk {
    fn working_directory(&self) -> Arc<dyn Directory> {
        Arc::new(SimDirectory { disk: self.clone(), folder: ROOT })
    }

    fn random(&self) -> io::Result<u64> {
        Ok(self.0.lock().rng.u64(..))
    }

    fn unix_micros(&self) -> i64 {
        let machine = self.0.lock();
        machine.stopped_clock.unwrap_or(1_800_000_000_000_000 + 1_000_000 * machine.steps as i64)
    }
}
