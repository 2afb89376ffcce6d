//! One way to copy a segment's bytes out, whether or not the file is mapped.
//!
//! Nothing points into a mapping. The copy is checked and lent, so a file that changes or fails under a reader
//! cannot change an answer. The system is told not to read ahead among entries, so a cold get reads a page rather
//! than a hundred, and a walk asks for more the longer it goes on.

use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use kindred_format::Damage;

use super::window::Window;
use super::writer::WRITE_BYTES;
use crate::files::OpenFile;
use crate::fs::Mapping;
use crate::{Error, ReadMode, Result};

/// Reading ahead starts small, for a single entry, and doubles as a walk goes on. What is copied from a
/// mapping should stay in the processor's nearest cache, and a system call should be worth its cost.
const MAPPED_READ_AHEAD: RangeInclusive<usize> = 64..=12 << 10;
const UNMAPPED_READ_AHEAD: RangeInclusive<usize> = 512..=128 << 10;

/// A step of a walk that takes this long has probably waited for the disk. After so many bytes more, the
/// system is told to read ahead.
const SLOW_READ: Duration = Duration::from_micros(25);
const SHORT_WALK_BYTES: u64 = 4 << 10;

/// More than this of a mapped file is asked for at once, rather than faulted in page by page.
const LONG_READ_BYTES: usize = 32 << 10;

/// The most that the system is sure to read for one piece of advice.
const ADVICE_BYTES: u64 = 128 << 10;
const MAX_ADVISED_BYTES: u64 = 2 << 20;

pub(super) struct Storage {
    access: Access,
    len: u64,
    path: PathBuf,
}

enum Access {
    /// The descriptor is closed, so the number of segments is not bound by that of descriptors.
    Mapped(Box<dyn Mapping>),
    Unmapped(OpenFile),
}

struct InMemory(Vec<u8>);

impl Mapping for InMemory {
    fn len(&self) -> u64 {
        self.0.len() as u64
    }

    fn read(&self, buffer: &mut [u8], offset: u64) {
        buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
    }
}

impl Storage {
    /// Takes over `file`, which has at least `len` bytes. No read goes past them, whatever a manifest claims.
    pub fn new(file: OpenFile, len: u64, mode: ReadMode) -> Result<Self> {
        let path = file.path().to_owned();
        let access = match mode {
            ReadMode::Mapped => Access::Mapped(file.map()?),
            ReadMode::Unmapped => Access::Unmapped(file),
        };
        Ok(Self { access, len, path })
    }

    /// Has `bytes` in place of this one's file.
    pub fn with_contents(&self, bytes: Vec<u8>) -> Self {
        let (len, path) = (bytes.len() as u64, self.path.clone());
        Self { access: Access::Mapped(Box::new(InMemory(bytes))), len, path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The whole file, with zeros for what cannot be read.
    pub fn read_what_is_left(&self) -> Result<Vec<u8>> {
        let map = match &self.access {
            Access::Mapped(map) => map,
            Access::Unmapped(file) => {
                return Ok(file.read_what_is_left(self.len, Vec::new())?.bytes);
            }
        };
        let mut bytes = vec![0; map.len().min(self.len) as usize];
        map.read(&mut bytes, 0);
        Ok(bytes)
    }

    #[cold]
    pub fn damaged(&self, damage: Damage) -> Error {
        Error::in_file(&self.path, damage)
    }

    /// How many bytes the file has from `offset` on, which must be at least `len`.
    #[inline(always)]
    fn available(&self, offset: u64, len: usize) -> Result<usize> {
        match self.len.checked_sub(offset).map(|rest| rest.try_into().unwrap_or(usize::MAX)) {
            Some(rest) if rest >= len => Ok(rest),
            _ => Err(self.damaged(Damage::at(offset, "a structure runs past the file's end"))),
        }
    }

    #[inline(always)]
    pub fn read_exact(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.available(offset, buffer.len())?;
        match &self.access {
            Access::Mapped(map) => {
                if buffer.len() > LONG_READ_BYTES {
                    self.will_need(offset..offset + buffer.len() as u64);
                }
                map.read(buffer, offset);
                Ok(())
            }
            Access::Unmapped(file) => file.read_exact(buffer, offset),
        }
    }

    pub fn read_to_vec(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = self.available(offset, len).map(|_| vec![0; len])?;
        self.read_exact(&mut bytes, offset).map(|()| bytes)
    }

    /// The `len` bytes at `offset`, read into `window` if they are not there.
    #[inline]
    pub fn read<'a>(&self, window: &'a mut Window, offset: u64, len: usize) -> Result<&'a [u8]> {
        if window.stored_from(offset).len() < len {
            self.refill(window, offset, len)?;
        }
        Ok(&window.stored_from(offset)[..len])
    }

    /// Makes `window` start at `offset`, with at least `len` bytes.
    #[inline]
    pub fn refill(&self, window: &mut Window, offset: u64, len: usize) -> Result<()> {
        let (least, most) = self.read_ahead().into_inner();
        let read_ahead = window.read_ahead.clamp(least, most);
        window.read_ahead = 2 * read_ahead;
        let len = read_ahead.min(self.available(offset, len)?).max(len);
        window.fill(0, (offset, len), |buffer| self.read_exact(buffer, offset))
    }

    #[inline]
    pub fn is_mapped(&self) -> bool {
        matches!(self.access, Access::Mapped(_))
    }

    #[inline]
    pub fn read_ahead(&self) -> RangeInclusive<usize> {
        match self.access {
            Access::Mapped(_) => MAPPED_READ_AHEAD,
            Access::Unmapped(_) => UNMAPPED_READ_AHEAD,
        }
    }

    /// Runs `read`, a step of a long walk that has come to `offset`. Once one has had to wait for the disk,
    /// the system is told to read ahead, and further the longer the walk goes on. That would only slow a warm one.
    pub fn walk<T>(
        &self,
        window: &mut Window,
        offset: u64,
        read: impl FnOnce(&mut Window) -> T,
    ) -> T {
        if !window.is_cold {
            let (start, outcome) = (Instant::now(), read(window));
            window.is_cold = start.elapsed() > SLOW_READ;
            return outcome;
        }
        if !window.advised.contains(&offset) {
            window.advised = self.advise_from(&window.advised, offset.min(self.len));
        }
        read(window)
    }

    /// Keeps the system from reading around each page before `end`, which would make a lookup in a
    /// cold file cost a hundred pages. Walks then have to [tell it](Self::walk) to.
    pub fn expect_lookups(&self, end: u64) {
        if let Access::Mapped(map) = &self.access {
            // A huge page must not be split between two kinds of advice.
            map.expect_lookups(0..end - end % WRITE_BYTES as u64);
        }
    }

    /// Starts reading `bytes` from the disk, if the file is mapped.
    fn will_need(&self, bytes: Range<u64>) {
        let Access::Mapped(map) = &self.access else { return };
        for start in bytes.clone().step_by(ADVICE_BYTES as usize) {
            map.will_need(start..bytes.end.min(start + ADVICE_BYTES));
        }
    }

    fn advise_from(&self, last: &Range<u64>, offset: u64) -> Range<u64> {
        let around = |reach| offset.saturating_sub(reach)..offset + reach;
        let near = around(ADVICE_BYTES);
        if last.is_empty() || near.end < last.start || last.end < near.start {
            return around(SHORT_WALK_BYTES);
        }
        let reach = (2 * (last.end - last.start).max(2 * SHORT_WALK_BYTES)).min(MAX_ADVISED_BYTES);
        let Range { start, end } = around(reach);
        self.will_need(if offset < last.start { start..offset } else { offset..end });
        // The next advice is given while half of this is still ahead.
        around(reach / 2)
    }

    #[inline(always)]
    pub fn prefetch(&self, offset: u64, len: usize) {
        if let Access::Mapped(map) = &self.access {
            map.prefetch(offset, len);
        }
    }
}
