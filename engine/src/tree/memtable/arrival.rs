//! Whether a table's groups have come in key order, as those with rising ids do. Its records are then
//! written out as they lie, with no sorting. The store's own records may come between them.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use kindred_format::CommitNumber;

use super::image::{Image, Span};
use crate::record::KeyBuffer;
use crate::sync::locks::Mutex;

#[derive(Default)]
pub(super) struct Arrival {
    is_unordered: AtomicBool,
    /// The last commit so far, with its last root.
    last: Mutex<Option<(CommitNumber, Span)>>,
    catalog_keys: Mutex<BTreeSet<KeyBuffer>>,
}

impl Arrival {
    #[inline]
    pub fn is_ordered(&self) -> bool {
        !self.is_unordered.load(Ordering::Relaxed)
    }

    /// Takes in a commit, with its first and last root. One that is overtaken by a later one ends the order.
    pub fn note(&self, commit: CommitNumber, first_root: &[u8], last_root: Span, image: &Image) {
        let before = self.last.lock().replace((commit, last_root));
        if before.is_some_and(|(earlier, root)| earlier > commit || image.get(root) >= first_root) {
            self.is_unordered.store(true, Ordering::Relaxed);
        }
    }

    #[cold]
    pub fn note_catalog_key(&self, key: &[u8]) {
        self.catalog_keys.lock().insert(key.into());
    }

    pub fn catalog_keys(&self) -> BTreeSet<KeyBuffer> {
        self.catalog_keys.lock().clone()
    }
}
