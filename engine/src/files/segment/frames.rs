//! The items of a compressed segment, and the cache that keeps them once they are unpacked.

use std::sync::{Arc, OnceLock};

use kindred_format::segment::{Frame, FrameTable, Framing};
use kindred_format::{Damage, FileNumber};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::Segment;
use super::kept;
use super::window::{Unpacked, Window};
use crate::Result;

const USUAL_FRAME_BYTES: u64 = 2 << 10;

/// What the cache spends on a frame beside its bytes.
const FRAME_OVERHEAD_BYTES: u64 = 160;

/// A segment, and the offset of a frame's first item.
type FrameId = (FileNumber, u64);

/// Shared by the segments of one store. It takes no memory until a compressed one is read.
pub(crate) struct FrameCache {
    capacity_bytes: u64,
    frames: OnceLock<Cache<FrameId, Arc<Unpacked>, BySize>>,
}

#[derive(Clone)]
struct BySize;

impl Weighter<FrameId, Arc<Unpacked>> for BySize {
    fn weight(&self, _: &FrameId, frame: &Arc<Unpacked>) -> u64 {
        frame.bytes.len() as u64 + FRAME_OVERHEAD_BYTES
    }
}

impl FrameCache {
    pub fn new(capacity_bytes: u64) -> Self {
        Self { capacity_bytes, frames: OnceLock::new() }
    }

    pub fn used_bytes(&self) -> u64 {
        self.frames.get().map_or(0, Cache::weight)
    }

    fn frames(&self) -> &Cache<FrameId, Arc<Unpacked>, BySize> {
        self.frames.get_or_init(|| {
            let expected_frames = (self.capacity_bytes / USUAL_FRAME_BYTES).clamp(1, 1 << 20);
            Cache::with_weighter(expected_frames as usize, self.capacity_bytes, BySize)
        })
    }
}

pub(super) struct Frames {
    pub framing: Framing,
    pub number: FileNumber,
    pub cache: Arc<FrameCache>,
    pub table: OnceLock<Vec<u8>>,
}

impl Segment {
    /// Makes `window` hold the frame with the item at `offset`.
    #[inline(never)]
    pub(super) fn enter_frame(
        &self,
        frames: &Frames,
        window: &mut Window,
        offset: u64,
    ) -> Result<()> {
        let (items, stored) = self
            .frame_table(frames)?
            .frame_holding(offset)
            .ok_or_else(|| self.damaged(frames.framing.table.offset, "no frame holds an entry"))?;
        let id = (frames.number, items.start);
        if let Some(cached) = frames.cache.frames().get(&id) {
            (window.unpacked, window.is_checked) = (Some(cached), true);
            return Ok(());
        }
        let len = usize::try_from(stored.end - stored.start).unwrap_or(usize::MAX);
        let dictionary = self.dictionary()?;
        let unpack = |bytes: &[u8]| match Frame::decode(bytes, self.salt, stored.start)? {
            frame if frame.items == items => frame.unpack(dictionary),
            _ => Err(Damage::at(stored.start, "a frame disagrees with the table of frames")),
        };
        let read = |window: &mut Window| {
            let bytes = self.storage.read(window, stored.start, len)?;
            unpack(bytes).map_err(|damage| self.storage.damaged(damage))
        };
        let is_walking = window.unpacked.is_some();
        let bytes =
            if is_walking { self.storage.walk(window, stored.start, read) } else { read(window) };
        // What the window has read is no items, so it must not be left to stand for them.
        let bytes = bytes.inspect_err(|_| *window = Window::default())?;
        window.is_checked = true;
        let unpacked = window.unpacked.insert(Arc::new(Unpacked { start: items.start, bytes }));
        frames.cache.frames().insert(id, Arc::clone(unpacked));
        Ok(())
    }

    /// Where in the file the frame with the item at `offset` lies.
    pub(super) fn frame_offset(&self, frames: &Frames, offset: u64) -> u64 {
        let frame = self.frame_table(frames).ok().and_then(|table| table.frame_holding(offset));
        frame.map_or(frames.framing.table.offset, |(_, stored)| stored.start)
    }

    fn frame_table<'a>(&'a self, frames: &'a Frames) -> Result<FrameTable<'a>> {
        let section = frames.framing.table;
        FrameTable::decode(kept(&frames.table, || self.read_section(section))?)
            .ok_or_else(|| self.damaged(section.offset, "the table of frames is malformed"))
    }
}
