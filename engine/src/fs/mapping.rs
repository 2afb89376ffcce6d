//! Files that are mapped into memory.
//!
//! Bytes are only ever copied out and in, and none is lent. So another program that changes the file,
//! or a page that the [guard](Guard) replaces, changes nothing that has been checked.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::{fs, io, ptr};

#[cfg(unix)]
use memmap2::Advice;
use memmap2::{MmapOptions, MmapRaw};

use super::memory::populate;
use super::system::Guard;
use super::system::file::writes_in_place;
use super::{Mapping, SharedWords, WritableMapping, prefetch, prefetch_next_record};

pub(super) struct OsMapping {
    /// It is unmapped before its guard frees what has taken its place.
    map: MmapRaw,
    guard: Guard,
}

impl OsMapping {
    pub fn for_reading(file: &fs::File) -> io::Result<Box<dyn Mapping>> {
        Ok(Box::new(Self::guarded(MmapOptions::new().map_raw_read_only(file)?)?))
    }

    pub fn for_writing(file: &fs::File, len: usize) -> Option<Box<dyn WritableMapping>> {
        let map = writes_in_place(file).then(|| MmapOptions::new().len(len).map_raw(file))?;
        Some(Box::new(map.and_then(Self::guarded).ok()?))
    }

    pub fn for_sharing(
        file: &fs::File,
        len: usize,
        may_write: bool,
    ) -> Option<Box<dyn SharedWords>> {
        let mut options = MmapOptions::new();
        let map = match may_write {
            true => options.len(len).map_raw(file),
            false => options.len(len).map_raw_read_only(file),
        };
        Some(Box::new(OsWords { mapping: map.and_then(Self::guarded).ok()?, may_write }))
    }

    fn guarded(map: MmapRaw) -> io::Result<Self> {
        let start = map.as_ptr().addr();
        // SAFETY: the two live together, and an `MmapRaw` gives out no reference.
        Ok(Self { guard: unsafe { Guard::new(start..start + map.len()) }?, map })
    }

    /// The address of the `len` bytes at `offset`, if all of them are mapped.
    #[inline(always)]
    fn address(&self, offset: u64, len: usize) -> Option<*mut u8> {
        let offset = usize::try_from(offset).ok()?;
        (len <= self.map.len().checked_sub(offset)?)
            .then(|| self.map.as_mut_ptr().wrapping_add(offset))
    }

    #[cfg(unix)]
    fn advise(&self, advice: Advice, bytes: Range<u64>) {
        let end = bytes.end.min(self.map.len() as u64);
        if bytes.start < end {
            let _ =
                self.map.advise_range(advice, bytes.start as usize, (end - bytes.start) as usize);
        }
    }
}

impl Mapping for OsMapping {
    fn len(&self) -> u64 {
        self.map.len() as u64
    }

    fn read(&self, buffer: &mut [u8], offset: u64) {
        let Some(source) = self.address(offset, buffer.len()) else { return buffer.fill(0) };
        // SAFETY: the source is mapped, and the guard makes all of it readable. `buffer` lies elsewhere.
        let copy =
            || unsafe { ptr::copy_nonoverlapping(source, buffer.as_mut_ptr(), buffer.len()) };
        self.guard.copy(copy);
    }

    fn prefetch(&self, offset: u64, len: usize) {
        self.address(offset, len).inspect(|&start| prefetch(start, len));
    }

    #[cfg(unix)]
    fn expect_lookups(&self, bytes: Range<u64>) {
        self.advise(Advice::Random, bytes);
    }

    #[cfg(unix)]
    fn will_need(&self, bytes: Range<u64>) {
        self.advise(Advice::WillNeed, bytes);
    }
}

impl WritableMapping for OsMapping {
    fn write(&self, bytes: &[u8], offset: u64) -> bool {
        let target = self.address(offset, bytes.len()).filter(|_| !self.guard.has_faulted());
        let Some(target) = target else { return false };
        // SAFETY: the target is mapped for writing, and the guard makes all of it writable. `bytes` lie
        // elsewhere. To Rust it is another program's memory: nothing here reads it.
        self.guard
            .copy(|| unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), target, bytes.len()) });
        prefetch_next_record(target.wrapping_add(bytes.len()), bytes.len());
        !self.guard.has_faulted()
    }

    fn will_write(&self, bytes: Range<u64>) {
        populate(&self.map, bytes);
    }

    #[cfg(unix)]
    fn has_been_written(&self) {
        // SAFETY: nothing here reads the mapping, and the file keeps what has been written to it.
        let _ = unsafe { self.map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
    }
}

struct OsWords {
    mapping: OsMapping,
    may_write: bool,
}

impl OsWords {
    /// Gives what `access` does with the word at `offset`, unless some page is not the file's any more.
    #[inline(always)]
    fn with<T>(&self, offset: u64, access: impl FnOnce(&AtomicU64) -> T) -> Option<T> {
        let address = self.mapping.address(offset, size_of::<u64>())?.cast::<u64>();
        let (guard, mut outcome) = (&self.mapping.guard, None);
        if address.addr().is_multiple_of(align_of::<AtomicU64>()) {
            // SAFETY: the word is mapped and aligned, and the guard keeps it accessible. To an atomic, a page
            // that is replaced is only another writer.
            guard.copy(|| outcome = Some(access(unsafe { AtomicU64::from_ptr(address) })));
        }
        outcome.filter(|_| !guard.has_faulted())
    }

    /// Makes a call on the low half of a word. That needs no permission to write it.
    #[cfg(all(target_os = "linux", not(like_macos)))]
    fn futex(&self, offset: u64, operation: i32, value: u32, time: *const libc::timespec) {
        let low_half = offset + if cfg!(target_endian = "big") { 4 } else { 0 };
        if let Some(address) = self.mapping.address(low_half, size_of::<u32>()) {
            // SAFETY: these operations write no memory, and the system checks both addresses.
            unsafe { libc::syscall(libc::SYS_futex, address, operation, value, time) };
        }
    }
}

impl SharedWords for OsWords {
    fn load(&self, offset: u64) -> Option<u64> {
        // Only a relaxed load is sure to work on memory that cannot be written.
        self.with(offset, |word| word.load(Ordering::Relaxed)).inspect(|_| fence(Ordering::Acquire))
    }

    fn store(&self, offset: u64, value: u64) -> bool {
        self.may_write && self.with(offset, |word| word.store(value, Ordering::Release)).is_some()
    }

    fn raise(&self, offset: u64, value: u64) -> bool {
        self.may_write
            && self.with(offset, |word| word.fetch_max(value, Ordering::AcqRel)).is_some()
    }

    #[cfg(all(target_os = "linux", not(like_macos)))]
    fn wait(&self, offset: u64, seen: u64, time: std::time::Duration) {
        let time =
            libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos() as _ };
        self.futex(offset, libc::FUTEX_WAIT, seen as u32, &raw const time);
    }

    #[cfg(all(target_os = "linux", not(like_macos)))]
    fn wake(&self, offset: u64) {
        self.futex(offset, libc::FUTEX_WAKE, i32::MAX as u32, ptr::null());
    }
}
