//! The groups of a table that hold each kind, so that a rare kind is found without a long search.

use std::sync::OnceLock;

use super::roots::Roots;
use crate::sync::Mutex;

/// The kinds that have a slot of their own. All further kinds share one more.
const MAX_LISTED: usize = 63;

/// Numbers a kind within one table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct KindSlot(u8);

impl KindSlot {
    #[inline]
    pub fn mask(self) -> u64 {
        1 << self.0
    }
}

struct Listed {
    escaped: Box<[u8]>,
    roots: Mutex<Roots>,
}

/// Slots are filled in order.
pub(super) struct Kinds([OnceLock<Box<Listed>>; MAX_LISTED + 1]);

impl Default for Kinds {
    fn default() -> Self {
        Self([const { OnceLock::new() }; MAX_LISTED + 1])
    }
}

impl Kinds {
    fn filled(&self) -> impl Iterator<Item = &Listed> {
        self.0.iter().map_while(|slot| slot.get().map(Box::as_ref))
    }

    /// The slot of the kind `escaped`, unless the table surely has no such key.
    #[inline]
    pub fn find(&self, escaped: &[u8]) -> Option<KindSlot> {
        let mut filled = self.filled().enumerate();
        let (slot, _) =
            filled.find(|(slot, kind)| *kind.escaped == *escaped || *slot == MAX_LISTED)?;
        Some(KindSlot(slot as u8))
    }

    #[inline]
    pub fn note(&self, escaped: &[u8]) -> KindSlot {
        let listed = || Listed { escaped: escaped.into(), roots: Mutex::default() }.into();
        let slot = self.0.iter().position(|slot| *slot.get_or_init(listed).escaped == *escaped);
        KindSlot(slot.unwrap_or(MAX_LISTED) as u8)
    }

    pub fn roots(&self, KindSlot(slot): KindSlot) -> &Mutex<Roots> {
        &self.0[usize::from(slot)].get().expect("a slot is filled before it is given out").roots
    }

    /// All the table's kinds, unless it may have more than it lists.
    pub fn all(&self) -> Option<impl Iterator<Item = &[u8]>> {
        self.0[MAX_LISTED].get().is_none().then(|| self.filled().map(|kind| &*kind.escaped))
    }
}
