//! The operating system's file system.

use std::ffi::OsString;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::{fs, io};

use kindred_format::entity::Timestamp;

use super::{File, FileSystem, LockGuard, LockMode, Mapping};

pub struct OsFileSystem;

impl FileSystem for OsFileSystem {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        fs::File::open(dir)?.sync_all()
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(fs::File::create_new(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        // Opening a pipe that has a file's name would wait for ever.
        if !fs::metadata(path)?.is_file() {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(Box::new(fs::File::open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn link(&self, existing: &Path, new: &Path) -> io::Result<()> {
        fs::hard_link(existing, new)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn lock(&self, path: &Path, mode: LockMode) -> io::Result<LockGuard> {
        let exclusive = mode == LockMode::Exclusive;
        let file = fs::File::options().read(true).write(exclusive).create(exclusive).open(path)?;
        if exclusive { file.try_lock() } else { file.try_lock_shared() }?;
        Ok(Box::new(HeldLock(file)))
    }

    fn random(&self) -> io::Result<u64> {
        Ok(getrandom::u64()?)
    }

    fn unix_micros(&self) -> i64 {
        Timestamp::now().unix_micros()
    }
}

struct HeldLock(fs::File);

impl Drop for HeldLock {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread is spawning shares the descriptor.
        let _ = self.0.unlock();
    }
}

impl File for fs::File {
    fn len(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        FileExt::read_exact_at(self, buffer, offset)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        FileExt::write_all_at(self, bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    #[allow(unsafe_code)]
    fn map(&self) -> io::Result<Mapping> {
        // SAFETY: a mapping is sound while nobody changes the file. Only finished segments are
        // mapped, Kindred never writes or shortens one, and the store's lock keeps other Kindred
        // processes away. `ReadMode::Unmapped` serves those who cannot vouch for other programs.
        unsafe { memmap2::Mmap::map(self) }.map(Mapping::Os)
    }
}
