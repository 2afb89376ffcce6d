//! Tells most absent keys from a word of memory, where the directory would take a miss and a checksum.
//!
//! Each bucket has a word, with three bits for the tag of every key that may have its home there. It is
//! filled in from checked buckets when a search from there first finds nothing. So a segment whose
//! searches all succeed has no filter.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use kindred_format::segment::Directory;

/// A word of zero is one that has not been filled in.
#[derive(Default)]
pub(super) struct Filter(OnceLock<Box<[AtomicU64]>>);

#[inline(always)]
fn bits(tag: u16) -> u64 {
    1 << (tag & 63) | 1 << (tag >> 5 & 63) | 1 << (tag >> 10)
}

impl Filter {
    #[inline(always)]
    fn word(&self, directory: Directory, hash: u64) -> u64 {
        self.0.get().map_or(0, |words| words[directory.home(hash)].load(Ordering::Relaxed))
    }

    /// Whether `directory` surely has no slot for `hash`.
    #[inline(always)]
    pub fn rules_out(&self, directory: Directory, hash: u64) -> bool {
        let (word, wanted) = (self.word(directory, hash), bits(Directory::tag(hash)));
        (word != 0) & (word & wanted != wanted)
    }

    #[inline]
    pub fn knows_home_of(&self, directory: Directory, hash: u64) -> bool {
        self.word(directory, hash) != 0
    }

    /// Takes in the `tags` of all the buckets that a search for `hash` visits.
    pub fn learn(&self, directory: Directory, hash: u64, tags: &[u16]) {
        let words = self.0.get_or_init(|| (0..directory.buckets).map(|_| 0.into()).collect());
        let word = tags.iter().fold(1, |word, &tag| word | bits(tag));
        words[directory.home(hash)].store(word, Ordering::Relaxed);
    }
}
