//! The manifest's two copies.
//!
//! Nothing is written or deleted on the strength of a manifest until both copies are durable. So
//! whichever valid copy has the higher generation describes files that are all there.

use kindred_format::Damage;
use kindred_format::manifest::{MAX_MANIFEST_BYTES, Manifest};

use super::{FileName, Folder, Listing};
use crate::{Error, Result};

const COPIES: [(FileName, FileName); 2] = [
    (FileName::Manifest, FileName::ManifestDraft),
    (FileName::ManifestCopy, FileName::ManifestCopyDraft),
];

pub(crate) struct Loaded {
    pub manifest: Manifest,
    /// Whether the other copy is the same, rather than older, missing or damaged.
    pub copies_agree: bool,
}

pub(crate) fn load(folder: &Folder, listing: &Listing) -> Result<Loaded> {
    let mut copies = Vec::new();
    let mut first_damage = None;
    for (name, _) in COPIES.into_iter().filter(|(name, _)| listing.names.contains(name)) {
        match read(folder, name) {
            Ok(manifest) => copies.push(manifest),
            Err(damage @ Error::Damaged { .. }) => first_damage = first_damage.or(Some(damage)),
            Err(other) => return Err(other),
        }
    }
    if let [first, second] = &copies[..]
        && (first.store != second.store || first.generation == second.generation && first != second)
    {
        return Err(folder.damaged(FileName::ManifestCopy, 0, "it contradicts the other copy"));
    }
    let copies_agree = matches!(&copies[..], [first, second] if first == second);
    let Some(manifest) = copies.into_iter().max_by_key(|manifest| manifest.generation) else {
        let missing = || folder.damaged(FileName::Manifest, 0, "the file and its copy are missing");
        return Err(first_damage.unwrap_or_else(missing));
    };
    if let Some(error) = first_damage {
        tracing::warn!(%error, "one copy of the manifest is damaged; using the other");
    }
    Ok(Loaded { manifest, copies_agree })
}

fn read(folder: &Folder, name: FileName) -> Result<Manifest> {
    let file = folder.open_file(name)?;
    let len = file.len()?;
    if len > MAX_MANIFEST_BYTES {
        return Err(file.fault(Damage::at(0, "the file is too large to be a manifest")));
    }
    Manifest::decode(&file.read(0, len)?).map_err(|error| file.fault(error))
}

/// Replaces both copies. The files that `manifest` names must have been synced. After an error,
/// either generation may be the one that is found, so the files of both must stay.
pub fn store(folder: &Folder, manifest: &Manifest) -> Result<()> {
    let bytes = manifest.encode(folder.new_salt()?);
    for (_, draft) in COPIES {
        let file = folder.create_file(draft)?;
        file.write(&bytes, 0)?;
        file.sync()?;
    }
    // The names of new logs and segments must be durable before a manifest that needs them is.
    folder.sync()?;
    for (name, draft) in COPIES {
        folder.rename(draft, name)?;
    }
    folder.sync()
}
