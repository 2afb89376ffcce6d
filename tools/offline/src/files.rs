//! Reading files that may have bad sectors, and replacing files without losing them.

use std::ops::Range;

use kindred_db::Error;
use kindred_db::internals::{FileName, Folder, OpenFile};
use kindred_format::FileError;
use kindred_format::header::{HEADER_BYTES, Header};
use kindred_format::segment::PAGE_BYTES;

use crate::Result;

/// More than any file that Kindred writes holds. The rest of a longer one is not looked at.
const MAX_FILE_BYTES: u64 = 4 << 30;

const EIO: i32 = 5;

/// A file as far as it could be read.
pub(crate) struct Contents {
    /// A page that the disk does not deliver is zeros here.
    pub bytes: Vec<u8>,
    pub file_bytes: u64,
    /// From the first such page to the last.
    pub unreadable: Option<Range<u64>>,
}

fn is_bad_sector(error: &Error) -> bool {
    matches!(error, Error::Io { cause, .. } if cause.raw_os_error() == Some(EIO))
}

/// Reads the first `limit` bytes of a file, into the memory of `buffer`.
pub(crate) fn read(
    folder: &Folder,
    name: FileName,
    limit: u64,
    mut buffer: Vec<u8>,
) -> Result<Contents> {
    let file = folder.open_file(name)?;
    let file_bytes = file.len()?;
    let len = file_bytes.min(limit).min(MAX_FILE_BYTES);
    let unreadable = match file.read_into(&mut buffer, 0, len) {
        Err(error) if is_bad_sector(&error) => read_by_pages(&file, len, &mut buffer)?,
        other => other.map(|()| None)?,
    };
    Ok(Contents { bytes: buffer, file_bytes, unreadable })
}

fn read_by_pages(file: &OpenFile, len: u64, bytes: &mut Vec<u8>) -> Result<Option<Range<u64>>> {
    let (mut page, mut unreadable) = (Vec::new(), None::<Range<u64>>);
    for offset in (0..len).step_by(PAGE_BYTES) {
        let end = len.min(offset + PAGE_BYTES as u64);
        match file.read_into(&mut page, offset, end - offset) {
            Err(error) if is_bad_sector(&error) => unreadable.get_or_insert(offset..end).end = end,
            other => other.map(|()| bytes.extend_from_slice(&page))?,
        }
        bytes.resize(end as usize, 0);
    }
    Ok(unreadable)
}

pub(crate) fn read_all(folder: &Folder, name: FileName) -> Result<Contents> {
    read(folder, name, u64::MAX, Vec::new())
}

/// The header of a file, unless it is damaged, and the file's length. A newer format is an error.
pub(crate) fn identify(folder: &Folder, name: FileName) -> Result<(Option<Header>, u64)> {
    let Contents { bytes, file_bytes, .. } = read(folder, name, HEADER_BYTES as u64, Vec::new())?;
    match Header::decode(&bytes) {
        Err(too_new @ FileError::TooNew { .. }) => {
            Err(folder.open_file(name)?.fault(too_new).into())
        }
        other => Ok((other.ok(), file_bytes)),
    }
}

/// The header that `file` starts with, or would with one byte changed, which is found by trying all.
pub(crate) fn guess_header(file: &[u8]) -> Option<Header> {
    let header: &[u8; HEADER_BYTES] = file.first_chunk()?;
    let mut changes =
        (0..HEADER_BYTES).flat_map(|position| (0..=u8::MAX).map(move |error| (position, error)));
    changes.find_map(|(position, error)| {
        let mut changed = *header;
        changed[position] ^= error;
        Header::decode(&changed).ok()
    })
}

/// Creates and syncs a file.
pub(crate) fn create(folder: &Folder, name: FileName, bytes: &[u8]) -> Result<()> {
    let file = folder.create_file(name)?;
    Ok(file.write(bytes, 0).and_then(|()| file.sync())?)
}

/// Puts `bytes` under `name` atomically and durably.
pub(crate) fn replace(folder: &Folder, name: FileName, bytes: &[u8]) -> Result<()> {
    folder.remove(FileName::RepairDraft)?;
    create(folder, FileName::RepairDraft, bytes)?;
    folder.rename(FileName::RepairDraft, name)?;
    Ok(folder.sync()?)
}

/// Makes sure that `kept` durably has the files `names`. One that it has already is an earlier
/// original, and stays.
pub(crate) fn keep(
    folder: &Folder,
    kept: &Folder,
    names: impl Iterator<Item = FileName>,
) -> Result<()> {
    kept.create()?;
    let present = kept.list()?.unwrap_or_default().names;
    for name in names.filter(|name| !present.contains(name)) {
        // A link needs no space, and keeps even what cannot be read. Some file systems have none.
        if folder.link_into(name, kept).is_err() {
            replace(kept, name, &read_all(folder, name)?.bytes)?;
        }
    }
    Ok(kept.sync()?)
}
