//! Files that the manifest does not name.
//!
//! A crash leaves such files, and they are removed. But so does putting back an old manifest, and
//! then they hold the newest data. After a manifest that names no log, no crash can leave a later
//! commit in a newer file.

use std::collections::BTreeSet;

use kindred_format::CommitNumber;
use kindred_format::header::{HEADER_BYTES, Header};
use kindred_format::log::{RecordKind, Scan};
use kindred_format::manifest::Manifest;
use kindred_format::segment::{FOOTER_BYTES, Footer, Geometry};

use super::{FileName, Folder, Listing};
use crate::{Error, Result};

/// The files that can go once `manifest` is durable. Fails if one shows that it is out of date.
pub(crate) fn find(
    folder: &Folder,
    listing: &Listing,
    manifest: &Manifest,
) -> Result<Vec<FileName>> {
    let logs = manifest.logs.iter().map(|log| FileName::Log(log.number));
    let segments = manifest.runs.iter().flatten().map(|segment| FileName::Segment(segment.number));
    let named: BTreeSet<FileName> = logs.chain(segments).collect();
    let unnamed = listing.names.difference(&named).filter(|name| name.number().is_some());
    let strays: Vec<FileName> = unnamed.copied().collect();
    let is_suspect =
        |name: &&FileName| manifest.logs.is_empty() && name.number() >= Some(manifest.next_file);
    for &name in strays.iter().filter(is_suspect) {
        if newest_commit(folder, name, manifest)? > Some(manifest.flushed) {
            let problem = "the manifest is older than other files in its folder";
            return Err(folder.damaged(FileName::Manifest, 0, problem));
        }
    }
    Ok(strays)
}

/// The newest commit in a file, if it belongs to the store and is whole enough to say.
fn newest_commit(
    folder: &Folder,
    name: FileName,
    manifest: &Manifest,
) -> Result<Option<CommitNumber>> {
    let file = match folder.open_file(name) {
        // It is a dangling link, or the like.
        Err(Error::Damaged { .. }) => return Ok(None),
        other => other?,
    };
    let len = file.len()?;
    let header = Header::decode(&file.read(0, len.min(HEADER_BYTES as u64))?);
    let Some(Header { salt, .. }) = header.ok().filter(|header| header.store == manifest.store)
    else {
        return Ok(None);
    };
    if let FileName::Log(_) = name {
        let bytes = file.read(0, len)?;
        let commits = Scan::new(&bytes, salt).filter_map(|found| match found.header.kind {
            RecordKind::Commit(number) => Some(number),
            RecordKind::Marker => None,
        });
        return Ok(commits.max());
    }
    let Some(offset) = Geometry::for_file_bytes(len).map(Geometry::footer_offset) else {
        return Ok(None);
    };
    let footer = Footer::decode(&file.read(offset, FOOTER_BYTES as u64)?, salt, offset);
    Ok(footer.ok().map(|footer| footer.summary.newest_commit))
}
