//! Fragments that many entries share: shapes, the starts of keys, a commit to count from, and codebooks.

use std::collections::HashSet;
use std::sync::OnceLock;

use hashbrown::HashTable;

use super::zstd::Codebook;
use crate::bytes::{Reader, Writer, is_same, patch, sized_len};
use crate::entity::Layout;
use crate::{CommitNumber, StoreId};

const MAX_FRAGMENTS: usize = 4096;
const MAX_BYTES: usize = 1 << 20;

/// The fragment with the *base*: the commit from which those of entries may be given as differences.
pub(super) const BASE_FRAGMENT: usize = 1;

/// How many fragments seen only once are remembered.
const MAX_CANDIDATES: usize = 1 << 16;

/// A fragment is defined again if it is used this far from its last definition, so that losing the
/// dictionary and one definition costs only the entries in between.
const REDEFINITION_DISTANCE: u64 = 64 << 10;

/// A segment's fragments, numbered from 1. Number 0 is the empty fragment.
#[derive(Debug)]
pub struct Dictionary {
    /// One is absent only in a dictionary that is being pieced together from definitions.
    fragments: Vec<Option<Known>>,
    /// The commit from which those of entries may be counted.
    pub base: Option<CommitNumber>,
}

#[derive(Debug, Default)]
struct Known {
    bytes: Box<[u8]>,
    /// Made when a scan first takes it for a shape.
    layout: OnceLock<Option<Layout>>,
    /// Made when a frame first takes it for one.
    codebook: OnceLock<Option<Codebook>>,
}

impl Default for Dictionary {
    fn default() -> Self {
        Self { fragments: vec![Some(Known::default())], base: None }
    }
}

impl Dictionary {
    /// Reads a dictionary section.
    pub fn decode(section: &[u8]) -> Option<Self> {
        let (mut reader, mut dictionary) = (Reader::new(section), Self::default());
        while !reader.is_empty() && dictionary.fragments.len() <= MAX_FRAGMENTS {
            dictionary.define(dictionary.fragments.len(), reader.sized()?);
        }
        (reader.is_empty() && section.len() <= MAX_BYTES).then_some(dictionary)
    }

    /// The fragment numbered `id`.
    #[inline]
    pub fn get(&self, id: usize) -> Option<&[u8]> {
        Some(&self.fragments.get(id)?.as_ref()?.bytes)
    }

    /// The shape numbered `id`, with its layout if it has one.
    #[inline(always)]
    pub fn shape(&self, id: usize) -> Option<(&[u8], Option<&Layout>)> {
        let Known { bytes, layout, .. } = self.fragments.get(id)?.as_ref()?;
        Some((bytes, layout.get_or_init(|| Layout::of(bytes)).as_ref()))
    }

    pub(super) fn codebook(&self, id: usize) -> Option<&Codebook> {
        let Known { bytes, codebook, .. } = self.fragments.get(id)?.as_ref()?;
        codebook.get_or_init(|| Codebook::new(bytes)).as_ref()
    }

    /// Takes in one fragment, such as a definition in a segment whose dictionary is lost.
    pub fn define(&mut self, id: usize, fragment: &[u8]) {
        if id == BASE_FRAGMENT {
            self.base = fragment.try_into().ok().map(u64::from_le_bytes).map(CommitNumber::new);
        }
        if (1..=MAX_FRAGMENTS).contains(&id) {
            self.fragments.resize_with(self.fragments.len().max(id + 1), || None);
            let known = || Known { bytes: fragment.into(), ..Known::default() };
            self.fragments.get_mut(id).into_iter().for_each(|slot| *slot = Some(known()));
        }
    }
}

struct Fragment {
    bytes: Box<[u8]>,
    defined_at: Option<u64>,
}

/// Admits a fragment the second time that it sees it, while there is room.
pub(super) struct DictionaryBuilder {
    store: StoreId,
    fragments: Vec<Fragment>,
    ids_by_hash: HashTable<(u64, usize)>,
    seen_once: HashSet<u64>,
    section: Vec<u8>,
}

impl DictionaryBuilder {
    pub fn new(store: StoreId) -> Self {
        let (base, mut section) = ([0; size_of::<u64>()], Vec::new());
        section.put_sized(&base);
        Self {
            store,
            fragments: vec![Fragment { bytes: base.into(), defined_at: None }],
            ids_by_hash: HashTable::new(),
            seen_once: HashSet::new(),
            section,
        }
    }

    /// Fills in the base, before its first use.
    pub fn set_base(&mut self, base: CommitNumber) {
        let bytes = base.get().to_le_bytes();
        self.fragments.iter_mut().take(BASE_FRAGMENT).for_each(|own| own.bytes = bytes.into());
        patch(&mut self.section, 1, bytes);
    }

    /// The number of `bytes`, or 0 if they have to be written out. `guess` is tried first.
    #[inline]
    pub fn id(&mut self, bytes: &[u8], guess: usize) -> usize {
        if self.holds(guess, bytes) { guess } else { self.look_up(bytes) }
    }

    #[inline]
    fn holds(&self, id: usize, bytes: &[u8]) -> bool {
        self.fragments
            .get(id.wrapping_sub(1))
            .is_some_and(|fragment| is_same(&fragment.bytes, bytes))
    }

    fn look_up(&mut self, bytes: &[u8]) -> usize {
        let hash = self.store.hash(bytes);
        if let Some(&(_, id)) = self.ids_by_hash.find(hash, |&(_, id)| self.holds(id, bytes)) {
            return id;
        }
        if bytes.is_empty() || !self.has_room(bytes) {
            return 0;
        }
        if self.seen_once.len() == MAX_CANDIDATES {
            self.seen_once.clear();
        }
        if self.seen_once.insert(hash) {
            return 0;
        }
        let id = self.add(bytes);
        self.ids_by_hash.insert_unique(hash, (hash, id), |&(hash, _)| hash);
        id
    }

    pub fn has_room(&self, bytes: &[u8]) -> bool {
        self.fragments.len() < MAX_FRAGMENTS
            && self.section.len() + sized_len(bytes.len()) <= MAX_BYTES
    }

    /// Admits `bytes`, for which there is room, and gives their number.
    pub fn add(&mut self, bytes: &[u8]) -> usize {
        self.fragments.push(Fragment { bytes: bytes.into(), defined_at: None });
        self.section.put_sized(bytes);
        self.fragments.len()
    }

    /// The fragment `id`, if a use of it at `offset` should be preceded by its definition.
    #[inline]
    pub fn take_definition(&mut self, id: usize, offset: u64) -> Option<&[u8]> {
        let fragment = self.fragments.get_mut(id.wrapping_sub(1))?;
        // A long fragment is repeated less often, so that definitions stay a small part of a file.
        let distance = REDEFINITION_DISTANCE.max(64 * fragment.bytes.len() as u64);
        if fragment.defined_at.is_some_and(|defined_at| offset - defined_at < distance) {
            return None;
        }
        fragment.defined_at = Some(offset);
        Some(&fragment.bytes)
    }

    pub fn section(&self) -> &[u8] {
        &self.section
    }
}
