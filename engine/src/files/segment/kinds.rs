//! Which of a segment's blocks hold each kind, so that a rare kind is found without a long search.

use kindred_format::segment::{BlockIndex, Kinds};

/// The block index's kind masks, turned into one set of blocks for each kind.
pub(super) struct KindMap {
    pub kinds: Kinds,
    /// By a kind's bit. A set ends with its last word that is not zero.
    blocks: [Vec<u64>; u64::BITS as usize],
}

impl KindMap {
    pub fn new(kinds: Kinds, index: BlockIndex<'_>) -> Option<Self> {
        let mut blocks = [const { Vec::new() }; u64::BITS as usize];
        for block in 0..index.block_count() {
            let mut mask = index.block(block)?.kind_mask;
            while mask != 0 {
                let set = &mut blocks[mask.trailing_zeros() as usize];
                set.resize(block / 64 + 1, 0);
                set[block / 64] |= 1 << (block % 64);
                mask &= mask - 1;
            }
        }
        Some(Self { kinds, blocks })
    }

    /// The blocks that may hold the escaped `kind`.
    pub fn blocks_of(&self, kind: &[u8]) -> BlockSet<'_> {
        BlockSet(self.kinds.bit(kind).map_or(&[], |bit| &self.blocks[bit]))
    }
}

#[derive(Clone, Copy)]
pub(super) struct BlockSet<'a>(&'a [u64]);

impl<'a> BlockSet<'a> {
    /// The first block of each word that has some of the blocks `start..end`, and those blocks.
    fn words(self, start: usize, end: usize) -> impl DoubleEndedIterator<Item = (usize, u64)> + 'a {
        let below = |count: usize| if count < 64 { (1u64 << count) - 1 } else { u64::MAX };
        let words = (start / 64..end.div_ceil(64).min(self.0.len())).map(move |word| {
            let first = word * 64;
            (first, self.0[word] & below(end - first) & !below(start.saturating_sub(first)))
        });
        words.filter(|&(_, bits)| bits != 0)
    }

    pub fn first_from(self, start: usize) -> Option<usize> {
        let (first, bits) = self.words(start, usize::MAX).next()?;
        Some(first + bits.trailing_zeros() as usize)
    }

    pub fn last_below(self, end: usize) -> Option<usize> {
        let (first, bits) = self.words(0, end).next_back()?;
        Some(first + bits.ilog2() as usize)
    }

    pub fn count(self, start: usize, end: usize) -> usize {
        self.words(start, end).map(|(_, bits)| bits.count_ones() as usize).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_is_searched_across_the_ends_of_its_words() {
        let (members, set) = ([0, 63, 64, 200], BlockSet(&[1 | 1 << 63, 1, 0, 1 << 8]));
        for at in 0..300 {
            assert_eq!(set.first_from(at), members.into_iter().find(|&block| block >= at));
            assert_eq!(set.last_below(at), members.into_iter().rfind(|&block| block < at));
            let within = members.iter().filter(|block| (at / 3..at).contains(block));
            assert_eq!(set.count(at / 3, at), within.count());
        }
    }
}
