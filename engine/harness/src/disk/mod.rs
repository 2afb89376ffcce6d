//! A file system in memory that can lose power, and fail any call.

mod state;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use kindred_db::Options;
use kindred_db::internals::{File, FileSystem, LockGuard, LockMode, Mapping};
use kindred_db::testing::TestOptions;
use parking_lot::Mutex;

use self::state::{Change, FileState, FolderState, Node, Volume};

const EIO: i32 = 5;
const ENOSPC: i32 = 28;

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
    Read,
}

/// A simulated disk. Clones share it.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<Machine>>);

struct Machine {
    volume: Volume,
    rng: Rng,
    steps: u64,
    planned: Option<(u64, Fault)>,
    /// A fault that has struck, with the call that it struck.
    struck: Option<(Fault, Call)>,
    /// The holders of each file's lock: a count of readers, or -1 for a writer.
    locks: BTreeMap<usize, isize>,
    bytes_read: u64,
}

/// How much of its work a failing call does.
enum Effect {
    None,
    Some,
}

impl Machine {
    /// Counts a step, and says how it fails, if it does.
    fn fate(&mut self, call: Call) -> Option<(io::Error, Effect)> {
        let is_due = self.planned.take_if(|(step, _)| *step <= self.steps);
        self.steps += 1;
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
            (Fault::Error, _) if is_due.is_some() => Some((error(EIO), Effect::None)),
            (Fault::ErrorAfterEffect, _) if is_due.is_some() => Some((error(EIO), Effect::Some)),
            _ => None,
        }
    }

    fn is_dead(&self) -> bool {
        matches!(self.struck, Some((Fault::Death, _)))
    }
}

impl SimDisk {
    /// An empty disk, whose random numbers and crashes follow from `seed`.
    pub fn new(seed: u64) -> Self {
        Self::with_volume(Volume::new(), Rng::with_seed(seed))
    }

    fn with_volume(volume: Volume, rng: Rng) -> Self {
        let locks = BTreeMap::new();
        Self(Arc::new(Mutex::new(Machine {
            volume,
            rng,
            steps: 0,
            planned: None,
            struck: None,
            locks,
            bytes_read: 0,
        })))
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
        let names =
            volume.folder(folder.as_ref()).map(|folder| folder.cached.clone()).unwrap_or_default();
        let read = |(name, node): (OsString, Node)| match node {
            Node::File(file) => {
                Some((name.into_string().ok()?, Vec::clone(&volume.files[file].cached)))
            }
            Node::Folder(_) => None,
        };
        names.into_iter().filter_map(read).collect()
    }

    /// Replaces, creates or with `None` removes a file, durably, as another program might.
    pub fn set_file(&self, path: impl AsRef<Path>, contents: Option<Vec<u8>>) {
        let (volume, path) = (&mut self.0.lock().volume, path.as_ref());
        let _ = volume.unlink(path);
        if let Some(bytes) = contents {
            volume.create(path, FileState::with_contents(bytes)).expect("the folder exists");
        }
        volume.place(path).expect("the folder exists").0.sync();
    }

    /// Makes every read of one byte of a file fail with `EIO`, as a bad sector does.
    pub fn spoil(&self, path: impl AsRef<Path>, offset: usize) {
        let volume = &mut self.0.lock().volume;
        let file = volume.file(path.as_ref()).expect("the file exists");
        volume.files[file].unreadable = Some(offset);
    }

    fn call<T>(
        &self,
        call: Call,
        work: impl FnOnce(&mut Machine) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut machine = self.0.lock();
        match machine.fate(call) {
            None => work(&mut machine),
            Some((error, Effect::Some)) => work(&mut machine).and(Err(error)),
            Some((error, Effect::None)) => Err(error),
        }
    }

    fn handle(&self, volume: &Volume, file: usize) -> Box<dyn File> {
        Box::new(SimFile {
            disk: self.clone(),
            file,
            _handle: Arc::clone(&volume.files[file].handles),
        })
    }
}

impl FileSystem for SimDisk {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.call(Call::Create, |Machine { volume, .. }| {
            volume.link(path, Node::Folder(volume.folders.len()))?;
            volume.folders.push(FolderState::default());
            Ok(())
        })
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        self.call(Call::Read, |machine| {
            Ok(machine.volume.folder(dir)?.cached.keys().cloned().collect())
        })
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.call(Call::SyncFolder, |machine| machine.volume.sync_folder(dir))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        self.call(Call::Create, |Machine { volume, .. }| {
            volume.create(path, FileState::default()).map(|file| self.handle(volume, file))
        })
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        self.call(Call::Read, |Machine { volume, .. }| Ok(self.handle(volume, volume.file(path)?)))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(from.parent(), to.parent(), "only renames within a folder are simulated");
        self.call(Call::Rename, |Machine { volume, .. }| {
            let node = volume.find(from)?;
            volume.unlinked.extend(volume.file(to));
            let (folder, name) = volume.place(to)?;
            folder.change(Change {
                removed: from.file_name().map(Into::into),
                added: Some((name, node)),
            });
            Ok(())
        })
    }

    fn link(&self, existing: &Path, new: &Path) -> io::Result<()> {
        self.call(Call::Create, |Machine { volume, .. }| volume.link(new, volume.find(existing)?))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.call(Call::Remove, |machine| machine.volume.unlink(path))
    }

    fn lock(&self, path: &Path, mode: LockMode) -> io::Result<LockGuard> {
        let creates = mode == LockMode::Exclusive && self.0.lock().volume.file(path).is_err();
        let file = self.call(
            if creates { Call::Create } else { Call::Read },
            |Machine { volume, .. }| {
                if creates { volume.create(path, FileState::default()) } else { volume.file(path) }
            },
        )?;
        let mut machine = self.0.lock();
        let holders = machine.locks.entry(file).or_default();
        let change = match (mode, *holders) {
            (LockMode::Exclusive, 0) => -1,
            (LockMode::Shared, 0..) => 1,
            _ => return Err(ErrorKind::WouldBlock.into()),
        };
        *holders += change;
        Ok(Box::new(SimLock { disk: self.clone(), file, change }))
    }

    fn random(&self) -> io::Result<u64> {
        Ok(self.0.lock().rng.u64(..))
    }

    fn unix_micros(&self) -> i64 {
        // A second passes with each step.
        1_800_000_000_000_000 + 1_000_000 * self.steps() as i64
    }
}

struct SimLock {
    disk: SimDisk,
    file: usize,
    change: isize,
}

impl Drop for SimLock {
    fn drop(&mut self) {
        *self.disk.0.lock().locks.entry(self.file).or_default() -= self.change;
    }
}

struct SimFile {
    disk: SimDisk,
    file: usize,
    _handle: Arc<()>,
}

impl File for SimFile {
    fn len(&self) -> io::Result<u64> {
        self.disk
            .call(Call::Read, |machine| Ok(machine.volume.files[self.file].cached.len() as u64))
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.disk.call(Call::Read, |machine| {
            machine.bytes_read += buffer.len() as u64;
            let wanted = offset as usize..offset as usize + buffer.len();
            if machine.volume.files[self.file].unreadable.is_some_and(|bad| wanted.contains(&bad)) {
                return Err(io::Error::from_raw_os_error(EIO));
            }
            let rest =
                machine.volume.files[self.file].cached.get(offset as usize..).unwrap_or_default();
            buffer.copy_from_slice(rest.get(..buffer.len()).ok_or(ErrorKind::UnexpectedEof)?);
            Ok(())
        })
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut machine = self.disk.0.lock();
        let (len, outcome) = match machine.fate(Call::Write) {
            None => (bytes.len(), Ok(())),
            Some((error, Effect::Some)) => (machine.rng.usize(..=bytes.len()), Err(error)),
            Some((error, Effect::None)) => return Err(error),
        };
        machine.volume.files[self.file].write(offset as usize, &bytes[..len]);
        outcome
    }

    fn sync(&self) -> io::Result<()> {
        let mut machine = self.disk.0.lock();
        let (fate, is_dead, evicted) =
            (machine.fate(Call::Sync), machine.is_dead(), machine.rng.bool());
        let file = &mut machine.volume.files[self.file];
        match fate {
            Some((_, Effect::None)) if is_dead => {}
            Some((_, Effect::None)) => file.give_up_on_unsynced(evicted),
            None | Some((_, Effect::Some)) => file.sync(),
        }
        fate.map_or(Ok(()), |(error, _)| Err(error))
    }

    fn map(&self) -> io::Result<Mapping> {
        let contents = self
            .disk
            .call(Call::Read, |machine| Ok(Arc::clone(&machine.volume.files[self.file].cached)));
        contents.map(Mapping::Simulated)
    }
}
