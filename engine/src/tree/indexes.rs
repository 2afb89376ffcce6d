//! A store's indexes, arranged for the writers that keep them up.

use std::collections::BTreeMap;

use kindred_format::entity::{Body, quantity};
use kindred_format::index::{Collator, IndexCatalog, StoredIndex, code};
use kindred_format::key::stored;
use kindred_format::space;
use smallvec::SmallVec;

use crate::record::{KeyBuffer, joined};

/// Every change of the catalog makes a new one, so its address says whether there has been any.
#[derive(Default)]
pub(crate) struct Indexes {
    pub catalog: IndexCatalog,
    /// The numbers in the catalog's list of the indexes that are kept, by escaped kind.
    by_kind: BTreeMap<KeyBuffer, Vec<usize>>,
    may_expire: bool,
    has_unique: bool,
}

impl Indexes {
    pub fn new(catalog: IndexCatalog) -> Self {
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        for (number, index) in catalog
            .indexes
            .iter()
            .enumerate()
            .filter(|(_, index)| index.is_kept() && !catalog.is_outdated)
        {
            by_kind.entry(stored::escape(index.definition.kind())).or_default().push(number);
        }
        let kept = || by_kind.values().flatten().map(|&number| &catalog.indexes[number].definition);
        let (may_expire, has_unique) =
            (kept().any(|it| it.is_expiry()), kept().any(|it| it.is_unique()));
        Self { catalog, by_kind, may_expire, has_unique }
    }

    #[inline]
    pub fn may_expire(&self) -> bool {
        self.may_expire
    }

    #[inline]
    pub fn has_unique(&self) -> bool {
        self.has_unique
    }

    /// The properties by which entities of the escaped `kind` expire.
    #[inline]
    pub fn expiry_of(&self, kind: &[u8]) -> impl Iterator<Item = &String> {
        let numbers = self.may_expire.then(|| self.by_kind.get(kind)).flatten();
        let all =
            numbers.into_iter().flatten().map(|&number| &self.catalog.indexes[number].definition);
        all.filter(|index| index.is_expiry()).flat_map(|index| index.properties())
    }

    /// Whether the entity under the stored `key` has a time of expiry, or text that spells one, by `unix_micros`.
    #[inline]
    pub fn has_expired(&self, key: &[u8], body: Body<'_>, unix_micros: i64) -> bool {
        self.may_expire && self.has_time_by(key, body, 1000 * i128::from(unix_micros))
    }

    fn has_time_by(&self, key: &[u8], body: Body<'_>, nanos: i128) -> bool {
        let mut has_expired = false;
        for name in self.expiry_of(stored::kind(key).unwrap_or_default()) {
            Collator::default().visit_values(body, name, &mut |property| {
                has_expired |= quantity::nanos_of(&property).is_some_and(|time| time <= nanos);
            });
        }
        has_expired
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

/// The parts of an index entry's key.
pub(crate) struct EntryParts<'a> {
    /// Without the tag of a space.
    pub partition: &'a [u8],
    pub codes: SmallVec<[&'a [u8]; 4]>,
    pub path: &'a [u8],
}

impl<'a> EntryParts<'a> {
    pub fn of(index: &StoredIndex, entry: &'a [u8]) -> Option<Self> {
        let untagged = entry.get(space::INDEX_ROOT_BYTES..)?;
        let partition_len = stored::split(&joined(&[space::ENTITIES], untagged))?.0.len() - 1;
        let (partition, mut rest) = untagged.split_at(partition_len);
        if index.definition.is_by_ancestor() {
            rest = rest.get(stored::elements(rest).last()?.1 + 1..)?;
        }
        let next_code = |_| rest.split_off(..code::indexed_len(rest)?.0);
        let codes = index.definition.properties().iter().map(next_code).collect::<Option<_>>()?;
        Some(Self { partition, codes, path: rest })
    }

    /// The stored key of the entity that the entry is for.
    pub fn entity(&self) -> KeyBuffer {
        joined(&joined(&[space::ENTITIES], self.partition), self.path)
    }
}

/// The stored key of the entity that `entry` is for.
pub(crate) fn entity_of(index: &StoredIndex, entry: &[u8]) -> Option<KeyBuffer> {
    EntryParts::of(index, entry).map(|parts| parts.entity())
}
