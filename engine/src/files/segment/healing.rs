//! Reads a damaged segment through a *stand-in*: the same entries, as a sound segment in memory.
//!
//! Every read tries the file first, so sound segments pay nothing. One that fails has the whole file examined. If
//! parity gives back its very bytes, those are the stand-in. Otherwise it is built of the entries that pass their own
//! checksums, and says which keys may be missing. No file changes here: replacing it is the owner's work.
//!
//! A guest tells the owner by raising a flag on the file, which needs only permission to read.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use kindred_format::catalog::Compression;
use kindred_format::key::stored;
use kindred_format::manifest::{Loss, SegmentRef};
use kindred_format::segment::salvage::{Image, Met};
use kindred_format::segment::{FOOTER_BYTES, Footer, SegmentBuilder};
use kindred_format::{FileNumber, StoreId};

use super::storage::Storage;
use super::{FrameCache, Segment};
use crate::error::DAMAGE_EVENTS;
use crate::files::{FileName, Folder, OpenFile};
use crate::fs::LockGuard;
use crate::record::HashedKey;
use crate::sync::locks::Mutex;
use crate::{Error, Result};

/// Past this, the stand-ins that were used longest ago are let go, and made again if need be.
const MAX_STAND_IN_BYTES: u64 = 256 << 20;

/// A stand-in does not share the store's cache, since its frames may differ from the file's.
const STAND_IN_CACHE_BYTES: u64 = 1 << 20;

/// Is told of a damaged segment. What it gives is kept for as long as the segment is.
type Alarm = Box<dyn Fn(FileNumber) -> LockGuard + Send + Sync>;

/// What the segments of one handle share.
pub(crate) struct Healer {
    pub folder: Folder,
    pub store: StoreId,
    pub alarm: OnceLock<Alarm>,
    /// The last to be used is last. The lock is held while one is made, so only one file is in memory for that.
    stand_ins: Mutex<VecDeque<(u64, Arc<StandIn>)>>,
    /// Numbers the origins. A file that is opened twice may have two live ranges, and so two losses.
    origins: AtomicU64,
    has_met_loss: AtomicBool,
}

impl Healer {
    pub fn new(folder: Folder, store: StoreId) -> Arc<Self> {
        let (alarm, stand_ins, origins, has_met_loss) = Default::default();
        Arc::new(Self { folder, store, alarm, stand_ins, origins, has_met_loss })
    }

    /// Whether any segment has ever had a [loss](Segment::loss).
    #[inline]
    pub fn has_met_loss(&self) -> bool {
        self.has_met_loss.load(Ordering::Acquire)
    }
}

pub(crate) struct StandIn {
    pub segment: Arc<Segment>,
    pub loss: Option<Arc<Loss>>,
    /// Whether it has the bytes that were written.
    is_exact: bool,
    entries: u64,
}

impl StandIn {
    pub fn path(&self) -> &Path {
        self.segment.storage.path()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries == 0
    }

    pub(super) fn original_footer(&self) -> Option<Footer> {
        self.is_exact.then_some(self.segment.footer)
    }

    pub(super) fn check_not_lost(&self, key: HashedKey<'_>) -> Result<()> {
        self.loss.as_ref().map_or(Ok(()), |loss| check_not_lost(loss, key, || self.path().into()))
    }
}

/// Fails if `loss`, which is that of `file`, may have had an entry of `key`.
pub(crate) fn check_not_lost(
    loss: &Loss,
    key: HashedKey<'_>,
    file: impl Fn() -> PathBuf,
) -> Result<()> {
    let range = loss.range_holding(key.bytes, key.hash);
    let partition = stored::split(key.bytes).map_or(&[][..], |(partition, _)| partition);
    range.map_or(Ok(()), |range| Err(Error::lost(file(), range, partition)))
}

/// The file behind a segment, and what has been found out about it.
pub(super) struct Origin {
    healer: Arc<Healer>,
    id: u64,
    /// As it was opened. Its live range can only have shrunk since.
    described: SegmentRef,
    is_damaged: AtomicBool,
    alarm: OnceLock<LockGuard>,
    loss: Mutex<Option<Arc<Loss>>>,
    was_examined: AtomicBool,
}

impl Origin {
    pub fn new(healer: &Arc<Healer>, described: &SegmentRef) -> Self {
        let (healer, described) = (Arc::clone(healer), described.clone());
        let (is_damaged, alarm, loss, was_examined) = Default::default();
        let id = healer.origins.fetch_add(1, Ordering::Relaxed);
        Self { healer, id, described, is_damaged, alarm, loss, was_examined }
    }

    fn open(&self) -> Result<Option<OpenFile>> {
        self.healer.folder.open_if_present(FileName::Segment(self.described.number))
    }

    /// The stand-in that there is, or else a new one.
    pub fn examine(&self, storage: &Storage) -> Result<Arc<StandIn>> {
        self.keep(|known| known.map_or_else(|| self.make(storage, self.open().unwrap_or(None)), Ok))
    }

    /// Gives the stand-in that `choose` takes, given the one that there is.
    fn keep(
        &self,
        choose: impl FnOnce(Option<Arc<StandIn>>) -> Result<Arc<StandIn>>,
    ) -> Result<Arc<StandIn>> {
        let mut all = self.healer.stand_ins.lock();
        let known = all.iter().position(|(other, _)| *other == self.id);
        let chosen = choose(known.and_then(|position| all.remove(position)).map(|(_, it)| it))?;
        self.was_examined.store(true, Ordering::Relaxed);
        self.loss.lock().clone_from(&chosen.loss);
        self.healer.has_met_loss.fetch_or(chosen.loss.is_some(), Ordering::Release);
        let size = |stand_in: &StandIn| stand_in.segment.geometry.file_bytes();
        while all.iter().map(|(_, it)| size(it)).sum::<u64>() + size(&chosen) > MAX_STAND_IN_BYTES
            && all.pop_front().is_some()
        {}
        all.push_back((self.id, Arc::clone(&chosen)));
        Ok(chosen)
    }

    /// A mapping keeps the zeros of a page that failed once, so the file is read afresh by its name. But that
    /// may have gone, or been given to another.
    fn make(&self, storage: &Storage, by_name: Option<OpenFile>) -> Result<Arc<StandIn>> {
        let limit = self.described.geometry.file_bytes();
        let named = by_name.map(|file| file.read_what_is_left(limit, Vec::new())).transpose()?;
        let named = named.map(|contents| self.make_of(contents.bytes, storage)).transpose()?;
        match named {
            Some(whole) if whole.loss.is_none() => Ok(whole),
            named => Ok(better(named, self.make_of(storage.read_what_is_left()?, storage)?)),
        }
    }

    fn make_of(&self, bytes: Vec<u8>, storage: &Storage) -> Result<Arc<StandIn>> {
        let SegmentRef { number, salt, geometry, summary, .. } = self.described;
        let image = Image::new(bytes, Some((salt, geometry)));
        let has_frames = image.footer.is_some_and(|footer| footer.framing.is_some());
        // With nothing to mend, the fault may have been written, and checksummed, with the rest.
        let is_exact = image.is_exact && !image.mended.is_empty() && image.footer.is_some();
        let (mut loss, mut entries, mut has_met_frames) = (None, summary.entries, false);
        let (bytes, geometry) = if is_exact {
            (image.bytes, geometry)
        } else {
            let header = super::header(self.healer.store, number, salt);
            let mut builder = SegmentBuilder::new(header, Compression::None);
            // A segment must have an entry. This one lies below every live range.
            builder.add(&[0], summary.newest_commit, None);
            let walk = image.walk(Some(&summary), |met| match met {
                Met::Entry(found) => builder.add(found.key, found.commit, found.body),
                Met::Frame(_) => has_met_frames = true,
            });
            (loss, entries) = (Loss::of(&self.described, &image, &walk), walk.summary.entries);
            drop(image);
            let built = builder.finish();
            (built.tail, built.geometry)
        };
        if has_frames || has_met_frames {
            Error::require_support(Compression::Zstd, self.healer.folder.path())?;
        }
        let (storage, offset) = (storage.with_contents(bytes), geometry.footer_offset());
        let footer = Footer::decode(&storage.read_to_vec(offset, FOOTER_BYTES)?, salt, offset);
        let footer = footer.map_err(|damage| storage.damaged(damage))?;
        let cache = Arc::new(FrameCache::new(STAND_IN_CACHE_BYTES));
        let segment =
            Segment::new(storage, (salt, geometry, footer), &self.described, &cache).into();
        Ok(Arc::new(StandIn { segment, loss: loss.map(Arc::new), is_exact, entries }))
    }
}

fn better(one: Option<Arc<StandIn>>, other: Arc<StandIn>) -> Arc<StandIn> {
    one.filter(|one| one.entries >= other.entries).unwrap_or(other)
}

impl Drop for Origin {
    fn drop(&mut self) {
        // A forked child may find the lock held for ever, and a stand-in that stays is only let go later.
        if *self.was_examined.get_mut()
            && let Some(mut all) = self.healer.stand_ins.try_lock()
        {
            all.retain(|(id, _)| *id != self.id);
        }
    }
}

impl Segment {
    /// Whether damage has been [reported](Self::report).
    pub fn is_damaged(&self) -> bool {
        self.origin.as_ref().is_some_and(|origin| origin.is_damaged.load(Ordering::Acquire))
    }

    /// What is missing from it, if it has been examined.
    pub fn loss(&self) -> Option<Arc<Loss>> {
        self.origin.as_ref()?.loss.lock().clone()
    }

    /// Has the file replaced, if `fault` is damage to it.
    #[cold]
    pub fn report(&self, fault: &Error) {
        let Some(origin) = self.origin.as_ref().filter(|_| fault.is_damage()) else { return };
        if !origin.is_damaged.swap(true, Ordering::AcqRel) {
            tracing::warn!(target: DAMAGE_EVENTS, "{}", fault.finding());
            let raised = origin.healer.alarm.get().map(|alarm| alarm(origin.described.number));
            origin.alarm.get_or_init(|| Box::new(raised));
        }
    }

    /// What to read in its place after `fault`, unless that is no damage.
    #[cold]
    pub fn stand_in(&self, fault: Error) -> Result<Arc<StandIn>> {
        match self.origin.as_ref().filter(|_| fault.is_damage()) {
            Some(origin) => {
                self.report(&fault);
                origin.examine(&self.storage)
            }
            None => Err(fault),
        }
    }

    /// The bytes that were written, checked against the checksums of their pages and healed by their parity.
    #[cfg(feature = "internals")]
    pub fn exact_bytes(&self) -> Result<Vec<u8>> {
        let origin = self.origin.as_ref().expect("no run of a store has a stand-in");
        let image = |bytes| Image::new(bytes, Some((self.salt, self.geometry)));
        // Read by its name, a file does not stay in this process's memory.
        let read = |file: OpenFile| file.read_what_is_left(self.geometry.file_bytes(), Vec::new());
        let named = origin.open()?.map(read).transpose()?.map(|contents| image(contents.bytes));
        let image = match named.filter(|image| image.is_exact) {
            Some(exact) => exact,
            None => image(self.storage.read_what_is_left()?),
        };
        let offset = image.bad.first().or(image.mended.first()).map(|bytes| bytes.start);
        let fault = self.damaged(offset.unwrap_or(0), "pages fail their checksums");
        if !image.is_exact || offset.is_some() {
            self.report(&fault);
        }
        if image.is_exact { Ok(image.bytes) } else { Err(fault) }
    }

    /// What to replace it with. Before any entry is given up, the disk gets a second chance.
    pub fn final_stand_in(&self) -> Result<Arc<StandIn>> {
        let origin = self.origin.as_ref().expect("no run of a store has a stand-in");
        origin.keep(|known| match known {
            Some(whole) if whole.loss.is_none() => Ok(whole),
            known => Ok(better(known, origin.make(&self.storage, origin.open()?)?)),
        })
    }
}
