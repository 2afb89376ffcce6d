//! A live store's files as they were after one commit, for the tools that read every byte of them.
//!
//! Manifests and logs are copied into memory, and the logs are cut after the last acknowledged commit, so no
//! write that is under way shows. Segments are mapped, which keeps them readable once they are merged away.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use kindred_format::CommitNumber;
use kindred_format::head::{HEAD_BYTES, Head};
use kindred_format::header::HEADER_BYTES;
use kindred_format::log::Scan;
use kindred_format::manifest::{MAX_MANIFEST_BYTES, Manifest};

use super::live::{LiveFile, Word};
use super::manifest::{self, Loaded};
use super::{FileName, Folder};
use crate::fs::{File, Mapping, SharedWords, WritableMapping};
use crate::{Error, ReadMode, Result};

const MAX_ATTEMPTS: usize = 1000;

pub(super) type Pins = BTreeMap<FileName, Pin>;

#[derive(Clone)]
pub(super) enum Pin {
    Bytes(Arc<Vec<u8>>),
    Mapped(Arc<dyn Mapping>),
}

impl Folder {
    /// Gives `read` files that do not change, whatever other processes do. It may be called a second time.
    pub fn read_steadily<T, E: From<Error>>(
        &self,
        read: impl Fn(&Self) -> Result<T, E>,
    ) -> Result<T, E> {
        // Without an owner there is no need of a manifest, and a new owner starts by writing one.
        let before = manifest::header(self);
        if !LiveFile::has_owner(self)? {
            let outcome = read(self);
            if manifest::header(self) == before {
                return outcome;
            }
        }
        let mut pins = Pins::new();
        for _ in 0..MAX_ATTEMPTS {
            if pin(self, &mut pins)? {
                return read(&self.with_pins(pins));
            }
        }
        Err(Error::Locked { path: self.path().to_owned() }.into())
    }
}

/// Says whether that could be done before a file went. The segments in `pins` are kept for the next attempt.
fn pin(folder: &Folder, pins: &mut Pins) -> Result<bool> {
    let live = LiveFile::has_owner(folder)?.then(|| LiveFile::open(folder, ReadMode::Unmapped));
    let last = live.transpose()?.flatten().map(|live| live.get(Word::Acknowledged)).transpose()?;
    let last = last.map(CommitNumber::new);
    let Loaded { manifest, header, .. } = manifest::current(folder)?;
    let read = |name, limit: u64| {
        folder.open_if_present(name)?.map(|file| file.read(0, file.len()?.min(limit))).transpose()
    };
    let head = match last {
        // What has been acknowledged must be there, synced or not.
        Some(durable) => Some(Head { store: manifest.store, salt: header.salt, durable }.encode()),
        None => read(FileName::Head, HEAD_BYTES as u64)?,
    };
    let mut copied = vec![(FileName::Head, head)];
    for name in [FileName::Manifest, FileName::ManifestCopy] {
        // A copy that is whole may be a later one by now.
        let own = |bytes: Vec<u8>| {
            Manifest::decode(&bytes).map_or(bytes, |_| manifest.encode(header.salt))
        };
        copied.push((name, read(name, MAX_MANIFEST_BYTES)?.map(own)));
    }
    let mut is_whole = true;
    for log in &manifest.logs {
        let mut bytes = read(FileName::Log(log.number), u64::MAX)?;
        if let Some((bytes, last)) = bytes.as_mut().zip(last) {
            let whole = Scan::new(bytes, log.salt).take_while(|found| found.header.number <= last);
            bytes.truncate(whole.last().map_or(HEADER_BYTES, |found| found.end as usize));
        }
        is_whole &= bytes.is_some();
        copied.push((FileName::Log(log.number), bytes));
    }
    let earlier = std::mem::take(pins);
    let live_count = manifest.runs.iter().flatten().count();
    for (position, segment) in manifest.segments().enumerate() {
        let name = FileName::Segment(segment.number);
        let map = || {
            let Some(file) = folder.open_if_present(name)? else { return Ok(None) };
            Ok::<_, Error>(Some(Pin::Mapped(file.map()?.into())))
        };
        let pin = earlier.get(&name).cloned().map_or_else(map, |pin| Ok(Some(pin)))?;
        // A damaged one that is only kept may have been removed.
        is_whole &= pin.is_some() || position >= live_count;
        pins.extend(pin.map(|pin| (name, pin)));
    }
    pins.extend(
        copied.into_iter().filter_map(|(name, bytes)| Some((name, Pin::Bytes(bytes?.into())))),
    );
    Ok(is_whole && last.is_some() || manifest::header(folder) == Some(header))
}

fn read_only<T>() -> io::Result<T> {
    Err(ErrorKind::ReadOnlyFilesystem.into())
}

impl File for Pin {
    fn len(&self) -> io::Result<u64> {
        Ok(match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Mapped(mapping) => mapping.len(),
        })
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        if offset.saturating_add(buffer.len() as u64) > self.len()? {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        match self {
            Self::Bytes(bytes) => buffer.copy_from_slice(&bytes[offset as usize..][..buffer.len()]),
            Self::Mapped(mapping) => mapping.read(buffer, offset),
        }
        Ok(())
    }

    fn allocated_bytes(&self) -> io::Result<u64> {
        self.len()
    }

    fn is_removed(&self) -> io::Result<bool> {
        Ok(false)
    }

    fn settle(&self) -> io::Result<()> {
        Ok(())
    }

    fn write_all_at(&self, _: &[u8], _: u64) -> io::Result<()> {
        read_only()
    }

    fn allocate(&self, _: Range<u64>) -> io::Result<()> {
        read_only()
    }

    fn truncate(&self, _: u64) -> io::Result<()> {
        read_only()
    }

    fn sync(&self) -> io::Result<()> {
        read_only()
    }

    fn map(&self) -> io::Result<Box<dyn Mapping>> {
        Err(ErrorKind::Unsupported.into())
    }

    fn map_for_writing(&self, _: u64) -> Option<Box<dyn WritableMapping>> {
        None
    }

    fn share(&self, _: u64, _: bool) -> Option<Box<dyn SharedWords>> {
        None
    }
}
