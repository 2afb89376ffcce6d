//! One way to get at a segment's bytes, whether or not the file is mapped.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use kindred_format::Damage;
use memmap2::Advice;

use super::prefetch::prefetch;
use super::writer::WRITE_BYTES;
use crate::files::OpenFile;
use crate::fs::Mapping;
use crate::{Error, ReadMode, Result};

/// A walk of a mapped file that goes further than this starts to read ahead.
const SHORT_WALK_BYTES: u64 = 16 << 10;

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
    Mapped(Mapping),
    Unmapped(OpenFile),
}

/// What a reader has at hand. It stays empty for a plain segment that is mapped.
#[derive(Default)]
pub(super) struct Window {
    /// The bytes last read from a file that is not mapped, and where they start.
    bytes: Vec<u8>,
    start: u64,
    read_ahead: u64,
    /// Where a walk of a mapped file can go before it has to read ahead again.
    advised: Range<u64>,
    /// The frame last entered in a compressed segment.
    pub unpacked: Option<Arc<Unpacked>>,
}

/// The items of one frame.
pub(super) struct Unpacked {
    pub start: u64,
    pub bytes: Vec<u8>,
}

impl Window {
    /// Reading ahead starts small, for a single entry, and grows as a scan goes on.
    const READ_AHEAD: std::ops::RangeInclusive<u64> = 512..=128 << 10;

    #[inline]
    fn get(&self, offset: u64, len: usize) -> Option<&[u8]> {
        part_of(&self.bytes, offset.checked_sub(self.start)?, len)
    }

    #[inline]
    pub fn unpacked_items(&self, offset: u64, len: usize) -> Option<&[u8]> {
        let frame = self.unpacked.as_deref()?;
        part_of(&frame.bytes, offset.checked_sub(frame.start)?, len)
    }
}

impl Storage {
    /// Takes over `file`, which must be `len` bytes long.
    pub fn new(file: OpenFile, len: u64, mode: ReadMode) -> Result<Self> {
        let actual_len = file.len()?;
        if actual_len != len {
            let problem = "the file is not as long as the manifest says";
            return Err(file.fault(Damage::at(actual_len.min(len), problem)));
        }
        let path = file.path().to_owned();
        let access = match mode {
            ReadMode::Mapped => Access::Mapped(file.map()?),
            ReadMode::Unmapped => Access::Unmapped(file),
        };
        Ok(Self { access, len, path })
    }

    #[cold]
    pub fn damaged(&self, damage: Damage) -> Error {
        Error::in_file(&self.path, damage)
    }

    /// The `len` bytes at `offset`, read into `window` if they are not at hand.
    #[inline(always)]
    pub fn read<'a>(&'a self, window: &'a mut Window, offset: u64, len: usize) -> Result<&'a [u8]> {
        match &self.access {
            Access::Mapped(map)
                if len <= LONG_READ_BYTES
                    && let Some(bytes) = part_of(map, offset, len) =>
            {
                Ok(bytes)
            }
            _ => self.read_slowly(window, offset, len),
        }
    }

    #[inline(never)]
    fn read_slowly<'a>(
        &'a self,
        window: &'a mut Window,
        offset: u64,
        len: usize,
    ) -> Result<&'a [u8]> {
        self.will_need(offset..self.len.min(offset.saturating_add(len as u64)));
        if let Access::Unmapped(file) = &self.access
            && window.get(offset, len).is_none()
            && let Some(available) = self.len.checked_sub(offset).filter(|&n| n >= len as u64)
        {
            let (least, most) = Window::READ_AHEAD.into_inner();
            window.read_ahead = (2 * window.read_ahead).clamp(least, most);
            window.start = offset;
            let wanted = window.read_ahead.clamp(len as u64, available.max(len as u64));
            file.read_into(&mut window.bytes, offset, wanted)?;
        }
        self.at_hand(window, offset, len)
            .ok_or_else(|| self.damaged(Damage::at(offset, "a structure runs past the file's end")))
    }

    /// Keeps the system from reading around each page before `end`, which would make a lookup in a
    /// cold file cost a hundred pages. Walks then have to [`read_ahead`](Self::read_ahead).
    pub fn expect_lookups(&self, end: u64) {
        if let Access::Mapped(map) = &self.access {
            // A huge page must not be split between two kinds of advice.
            map.advise(Advice::Random, 0..end - end % WRITE_BYTES as u64);
        }
    }

    /// Starts reading `bytes` from the disk, if the file is mapped.
    fn will_need(&self, bytes: Range<u64>) {
        let Access::Mapped(map) = &self.access else { return };
        for start in bytes.clone().step_by(ADVICE_BYTES as usize) {
            map.advise(Advice::WillNeed, start..bytes.end.min(start + ADVICE_BYTES));
        }
    }

    /// Notes that a walk has come to `offset`, and reads further ahead the longer it goes on.
    #[inline(always)]
    pub fn read_ahead(&self, window: &mut Window, offset: u64) {
        if !window.advised.contains(&offset) {
            window.advised = self.advise_from(&window.advised, offset.min(self.len));
        }
    }

    #[inline(never)]
    fn advise_from(&self, last: &Range<u64>, offset: u64) -> Range<u64> {
        let around = |reach| offset.saturating_sub(reach)..offset + reach;
        let near = around(ADVICE_BYTES);
        if last.is_empty() || near.end < last.start || last.end < near.start {
            return around(SHORT_WALK_BYTES);
        }
        let reach = (2 * (last.end - last.start)).min(MAX_ADVISED_BYTES);
        let Range { start, end } = around(reach);
        self.will_need(if offset < last.start { start..offset } else { offset..end });
        // The next advice is given while half of this is still ahead.
        around(reach / 2)
    }

    #[inline(always)]
    pub fn prefetch(&self, offset: u64, len: usize) {
        if let Access::Mapped(map) = &self.access
            && let Some(bytes) = part_of(map, offset, len)
        {
            prefetch(bytes);
        }
    }

    /// Bytes within those that [`read`](Self::read) last gave for `window`.
    #[inline]
    pub fn at_hand<'a>(&'a self, window: &'a Window, offset: u64, len: usize) -> Option<&'a [u8]> {
        match &self.access {
            Access::Mapped(map) => part_of(map, offset, len),
            Access::Unmapped(_) => window.get(offset, len),
        }
    }
}

#[inline(always)]
fn part_of(bytes: &[u8], offset: u64, len: usize) -> Option<&[u8]> {
    bytes.get(usize::try_from(offset).ok()?..)?.get(..len)
}
