//! A blocked Bloom filter of the keys in a shard's large groups, where a search would miss the cache several times.

/// It has a word for so many bytes of its table.
const TABLE_BYTES_PER_WORD: u64 = 2048;
const MAX_WORDS: u64 = 1 << 16;

/// Two bits for each key's hash. It has no words until the first key is added, and then a power of two.
#[derive(Default)]
pub(super) struct KeyFilter(Vec<u64>);

/// Those that stand for `hash` in its word.
#[inline]
pub(super) fn bits(hash: u64) -> u64 {
    1 << (hash >> 32 & 63) | 1 << (hash >> 38 & 63)
}

impl KeyFilter {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    fn position(&self, hash: u64) -> usize {
        hash as usize & self.0.len().wrapping_sub(1)
    }

    /// Gives the bytes by which it has grown, to suit a table of `table_bytes`.
    #[inline]
    pub fn add(&mut self, hash: u64, table_bytes: u64) -> usize {
        let bytes_before = size_of_val(&self.0[..]);
        if self.0.is_empty() {
            let words = (table_bytes / TABLE_BYTES_PER_WORD).min(MAX_WORDS).next_power_of_two();
            self.0.resize(words as usize, 0);
        }
        let position = self.position(hash);
        self.0[position] |= bits(hash);
        size_of_val(&self.0[..]) - bytes_before
    }

    #[inline]
    pub fn may_have(&self, hash: u64) -> bool {
        self.0.get(self.position(hash)).is_some_and(|word| word & bits(hash) == bits(hash))
    }
}
