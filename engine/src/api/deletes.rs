//! Deletes of any size, in bounded memory.

use kindred_format::key::{EncodedKey, Key, stored};

use super::transaction::retry;
use super::{Db, scan};
use crate::Result;
use crate::record::{Direction, KeyRange, successor};
use crate::tree::Merge;

const MAX_BATCH_KEYS: usize = 4096;

impl Db {
    /// Deletes the entity under `ancestor` and all its descendants, atomically, and says how many
    /// there were. While it commits a tree of over some 65,000, other writers wait.
    pub fn delete_tree(&self, ancestor: &Key) -> Result<u64> {
        retry::delete_tree(&self.store, ancestor)
    }

    /// Deletes every entity of `kind` in `namespace`, and says how many there were. Their descendants
    /// stay. The default namespace is `""`.
    ///
    /// It takes many commits, in key order, so other writers go on and a full disk does not stop it.
    /// After an error or a crash the first entities are gone, and another call deletes the rest.
    pub fn delete_kind(&self, namespace: &str, kind: &str) -> Result<u64> {
        Key::incomplete(kind)?;
        self.delete_in_batches(scan::of_namespace(namespace)?, Some(&stored::escape(kind)))
    }

    /// Deletes every entity in `namespace`, as [`delete_kind`](Self::delete_kind) does those of a kind.
    pub fn delete_namespace(&self, namespace: &str) -> Result<u64> {
        self.delete_in_batches(scan::of_namespace(namespace)?, None)
    }

    fn delete_in_batches(&self, mut rest: KeyRange, kind: Option<&[u8]>) -> Result<u64> {
        self.store.check_process()?;
        let (mut deleted, mut batch_keys) = (0, MAX_BATCH_KEYS);
        loop {
            let keys = self.first_keys(&rest, kind, batch_keys)?;
            match (self.delete_many(&keys), keys.last()) {
                (Ok(()), Some(last)) => rest.start = successor(last.encoded()),
                (Ok(()), None) => return Ok(deleted),
                (Err(error), _) if error.is_too_large() && keys.len() > 1 => {
                    batch_keys = keys.len() / 2;
                    continue;
                }
                (Err(error), _) => return Err(error),
            }
            deleted += keys.len() as u64;
            batch_keys = MAX_BATCH_KEYS.min(batch_keys + batch_keys.div_ceil(16));
        }
    }

    /// Each batch has a snapshot of its own, so that the space of earlier ones can be freed.
    fn first_keys(&self, range: &KeyRange, kind: Option<&[u8]>, count: usize) -> Result<Vec<Key>> {
        let now = self.store.acknowledged()?;
        let merge = Merge::new(now.view.store, range.clone(), Direction::Forward).of_kind(kind);
        let (mut merge, mut keys) = (now.add_to(merge), Vec::new());
        while keys.len() < count && merge.advance_to_live()? {
            let key = Key::from_encoded(merge.key()).filter(|key| range.contains(key.encoded()));
            keys.push(key.ok_or_else(|| merge.damaged("an entry's key is malformed"))?);
        }
        Ok(keys)
    }
}
