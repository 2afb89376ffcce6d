//! The two copies of the manifest, and which of them to believe.

use kindred_db::internals::{FileName, Folder, Listing};
use kindred_format::manifest::{MAX_MANIFEST_BYTES, Manifest};
use kindred_format::{Damage, FileError, FileNumber};

use super::{Inventory, named_files};
use crate::report::{Finding, Verdict};
use crate::{Error, Result, files};

pub(crate) struct Copy {
    pub name: FileName,
    /// `None` if the file is missing.
    pub bytes: Option<Vec<u8>>,
    pub decoded: Result<Manifest, Damage>,
}

pub(crate) struct Manifests {
    /// The one to believe, if either, is first.
    pub copies: [Copy; 2],
}

impl Copy {
    pub fn read(folder: &Folder, name: FileName) -> Result<Self> {
        let contents = files::read(folder, name, MAX_MANIFEST_BYTES + 1)?;
        let decoded = match Manifest::decode(&contents.bytes) {
            Ok(_) if contents.unreadable.is_some() => {
                Err(Damage::at(0, "the disk cannot read the file"))
            }
            Ok(manifest)
                if (manifest.generation.0 | manifest.flushed.get() | manifest.next_file.0)
                    >> 60
                    != 0 =>
            {
                Err(Damage::at(0, "its counters are higher than any store's can be"))
            }
            Ok(manifest) => Ok(manifest),
            Err(FileError::Damaged(damage)) => Err(damage),
            Err(too_new) => return Err(folder.open_file(name)?.fault(too_new).into()),
        };
        Ok(Self { name, bytes: Some(contents.bytes), decoded })
    }
}

impl Manifests {
    pub fn read(folder: &Folder, listing: &Listing, inventory: &Inventory) -> Result<Self> {
        let read = |name| match listing.names.contains(&name) {
            true => Copy::read(folder, name),
            false => {
                Ok(Copy { name, bytes: None, decoded: Err(Damage::at(0, "the file is missing")) })
            }
        };
        let mut copies = [read(FileName::Manifest)?, read(FileName::ManifestCopy)?];

        let headers = || inventory.files.values().filter_map(|(header, _)| *header);
        let own_files =
            |manifest: &Manifest| headers().filter(|header| header.store == manifest.store).count();
        let present = |manifest: &Manifest| {
            named_files(manifest).iter().filter(|name| inventory.files.contains_key(name)).count()
        };
        let merit = |copy: &Copy| {
            copy.decoded
                .as_ref()
                .ok()
                .map(|manifest| (own_files(manifest), manifest.generation, present(manifest)))
        };
        copies.sort_by_key(|copy| std::cmp::Reverse(merit(copy)));

        let is_confirmed = matches!(&copies, [first, second] if first.decoded.is_ok() && first.decoded == second.decoded);
        let strangers = headers().count();
        if is_confirmed
            && strangers == 1
            && copies[0].decoded.as_ref().is_ok_and(|manifest| own_files(manifest) == 0)
        {
            return Err(Error::TwoStores(folder.path().to_owned()));
        }
        let [first, second] = &mut copies;
        let foreign = Err(Damage::at(0, "the file belongs to another store"));
        match (&first.decoded, &second.decoded) {
            (Ok(best), other) if strangers > 0 && own_files(best) == 0 => {
                second.decoded = if other.is_ok() { foreign.clone() } else { other.clone() };
                first.decoded = foreign;
            }
            (Ok(best), Ok(other)) if best.store != other.store => second.decoded = foreign,
            (Ok(best), Ok(other)) if best.generation == other.generation && best != other => {
                second.decoded = Err(Damage::at(0, "it contradicts the other copy"));
            }
            _ => {}
        }
        Ok(Self { copies })
    }

    pub fn best(&self) -> Option<&Manifest> {
        self.copies[0].decoded.as_ref().ok()
    }

    /// Whether the repair that has the number `mark` has already written its manifest.
    pub fn is_after(&self, mark: FileNumber) -> bool {
        self.best().is_some_and(|manifest| manifest.next_file > mark)
    }

    pub fn bytes(&self) -> u64 {
        self.copies
            .iter()
            .filter_map(|copy| copy.bytes.as_ref())
            .map(|bytes| bytes.len() as u64)
            .sum()
    }

    /// The copy that has to be replaced, and the bytes of its intact twin.
    pub fn twin_to_restore(&self) -> Option<(FileName, &[u8])> {
        let [first, second] = &self.copies;
        first
            .bytes
            .as_deref()
            .filter(|_| first.decoded.is_ok() && second.decoded.is_err())
            .map(|bytes| (second.name, bytes))
    }

    pub fn findings(&self) -> Vec<Finding> {
        let verdict = if self.best().is_some() { Verdict::Healable } else { Verdict::Lossy };
        let finding = |copy: &Copy| match &copy.decoded {
            Err(Damage { offset, problem }) => {
                Some(Finding::new(copy.name, *offset..*offset, verdict, *problem))
            }
            Ok(manifest) if Some(manifest) == self.best() => None,
            Ok(_) => Some(Finding::new(
                copy.name,
                0..0,
                Verdict::Normal,
                "the copy is older than its twin, as a crash leaves it",
            )),
        };
        self.copies.iter().filter_map(finding).collect()
    }
}
