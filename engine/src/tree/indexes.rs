//! A store's indexes, arranged for the writers that keep them up.

use std::collections::BTreeMap;

use kindred_format::index::{IndexCatalog, StoredIndex, code};
use kindred_format::key::stored;
use kindred_format::space;

use crate::record::{KeyBuffer, joined};

/// Every change of the catalog makes a new one, so its address says whether there has been any.
#[derive(Default)]
pub(crate) struct Indexes {
    pub catalog: IndexCatalog,
    /// The numbers in the catalog's list of the indexes that are kept, by escaped kind.
    by_kind: BTreeMap<KeyBuffer, Vec<usize>>,
}

impl Indexes {
    pub fn new(catalog: IndexCatalog) -> Self {
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        for (number, index) in
            catalog.indexes.iter().enumerate().filter(|(_, index)| index.is_kept())
        {
            by_kind.entry(stored::escape(index.definition.kind())).or_default().push(number);
        }
        Self { catalog, by_kind }
    }

    #[inline]
    pub fn are_any_kept(&self) -> bool {
        !self.by_kind.is_empty()
    }

    /// The indexes that are kept for the entity whose stored key is `key`, in order of id.
    #[inline]
    pub fn kept_for(&self, key: &[u8]) -> impl ExactSizeIterator<Item = &StoredIndex> + use<'_> {
        let kind = if self.are_any_kept() { stored::kind(key) } else { None };
        let numbers = kind.and_then(|kind| self.by_kind.get(kind));
        numbers.map_or(&[][..], Vec::as_slice).iter().map(|&number| &self.catalog.indexes[number])
    }
}

/// The stored key of the entity that `entry` is for.
pub(crate) fn entity_of(index: &StoredIndex, entry: &[u8]) -> Option<KeyBuffer> {
    let tagged = joined(&[space::ENTITIES], entry.get(space::INDEX_ROOT_BYTES..)?);
    let (partition, mut rest) = stored::split(&tagged)?;
    if index.definition.is_by_ancestor() {
        rest = rest.get(stored::elements(rest).last()?.1 + 1..)?;
    }
    for _ in index.definition.properties() {
        rest = rest.get(code::indexed_len(rest)?.0..)?;
    }
    Some(joined(partition, rest))
}
