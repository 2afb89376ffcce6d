//! The hash directory, which leads from a key, or a group's root, straight to an entry.
//!
//! A bucket is one cache line with its own checksum: an unchecked slot could hide a tombstone, and
//! so bring a deleted entity back.

use crate::Damage;
use crate::checksum::Salt;

/// The size and the alignment of a bucket.
pub const BUCKET_BYTES: usize = 64;

const SLOTS: usize = 10;
const OFFSETS_START: usize = 2 * SLOTS;
const CHECKSUM_START: usize = OFFSETS_START + 4 * SLOTS;

/// The most buckets that a lookup visits.
pub(super) const MAX_PROBES: u32 = 64;

/// Where a directory is, and how it is searched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Directory {
    /// The offset of the first bucket.
    pub offset: u64,
    /// The number of buckets, which is not 0.
    pub buckets: u32,
    /// How many buckets, from a key's own on, can hold its slot.
    pub probes: u32,
}

impl Directory {
    /// The position of the first bucket that can hold `hash`.
    #[inline]
    pub fn home(self, hash: u64) -> usize {
        home_bucket((hash >> 32) as u32, self.buckets) as usize
    }

    /// What a slot keeps of `hash`.
    #[inline]
    pub fn tag(hash: u64) -> u16 {
        hash as u16
    }

    /// The offsets of the buckets that can hold `hash`, in the order to try them.
    #[inline]
    pub fn probe(self, hash: u64) -> impl Iterator<Item = u64> {
        let mut bucket = home_bucket((hash >> 32) as u32, self.buckets);
        (0..self.probes).map(move |_| {
            let offset = self.offset + u64::from(bucket) * BUCKET_BYTES as u64;
            bucket = next_bucket(bucket, self.buckets);
            offset
        })
    }
}

#[inline]
fn home_bucket(hash_high: u32, buckets: u32) -> u32 {
    ((u64::from(hash_high) * u64::from(buckets)) >> 32) as u32
}

#[inline]
fn next_bucket(bucket: u32, buckets: u32) -> u32 {
    if bucket + 1 >= buckets { 0 } else { bucket + 1 }
}

/// A bucket that has passed its checksum.
#[derive(Clone, Copy, Debug)]
pub struct Bucket<'a>(&'a [u8; CHECKSUM_START]);

impl<'a> Bucket<'a> {
    /// Checks the bucket at `offset`.
    #[inline]
    pub fn decode(bytes: &'a [u8], salt: Salt, offset: u64) -> Result<Self, Damage> {
        let slots = salt.unseal(offset, bytes).and_then(|slots| slots.try_into().ok());
        slots.map(Self).ok_or_else(|| Damage::at(offset, "a directory bucket fails its checksum"))
    }

    /// The first candidate that `bytes` would give if they passed their checksum. It serves only as a hint.
    #[inline(always)]
    pub fn guess(bytes: &[u8; BUCKET_BYTES], hash: u64) -> Option<u64> {
        Bucket(bytes.first_chunk()?).candidates(hash).next()
    }

    /// A bit for each slot that has `tag`. Comparing all at once avoids a mispredicted branch, and
    /// sixteen are what the processor compares together.
    #[inline(always)]
    fn matches(self, tag: u16) -> u16 {
        let tags = self.0.as_chunks::<2>().0.first_chunk::<16>().unwrap_or(&[[0; 2]; 16]);
        let bit =
            |(slot, own): (usize, &[u8; 2])| u16::from(u16::from_le_bytes(*own) == tag) << slot;
        tags.iter().enumerate().map(bit).fold(0, |bits, bit| bits | bit) & ((1 << SLOTS) - 1)
    }

    #[inline]
    fn offsets(self) -> &'a [[u8; 4]] {
        self.0.split_at(OFFSETS_START).1.as_chunks().0
    }

    /// The offsets of the entries that `hash` may stand for.
    #[inline(always)]
    pub fn candidates(self, hash: u64) -> impl Iterator<Item = u64> {
        let mut matches = self.matches(Directory::tag(hash));
        std::iter::from_fn(move || {
            let offset = self.offsets().get(matches.trailing_zeros() as usize)?;
            matches &= matches - 1;
            // Slots fill from the front, so the first empty one is the end.
            Some(u64::from(u32::from_le_bytes(*offset))).filter(|&offset| offset != 0)
        })
    }

    /// The tag and the entry's offset in each slot that is in use.
    pub fn slots(self) -> impl Iterator<Item = (u16, u64)> {
        let slots = self.0.as_chunks().0.iter().zip(self.offsets()).take(self.used_slots());
        slots.map(|(tag, offset)| (u16::from_le_bytes(*tag), u32::from_le_bytes(*offset).into()))
    }

    /// How many of its slots are in use.
    pub fn used_slots(self) -> usize {
        self.offsets().iter().filter(|offset| **offset != [0; 4]).count()
    }

    /// Whether keys may have overflowed into the next bucket.
    #[inline]
    pub fn is_full(self) -> bool {
        self.offsets().last().is_some_and(|last| *last != [0; 4])
    }
}

#[derive(Clone, Copy)]
struct Slot {
    hash_high: u32,
    tag: u16,
    entry_offset: u32,
}

#[derive(Default)]
pub(super) struct DirectoryBuilder {
    slots: Vec<Slot>,
    /// Set if an entry lies beyond what a slot can address.
    overflowed: bool,
}

impl DirectoryBuilder {
    #[inline]
    pub fn add(&mut self, hash: u64, entry_offset: u64) {
        self.overflowed |= entry_offset > u64::from(u32::MAX);
        let (hash_high, entry_offset) = ((hash >> 32) as u32, entry_offset as u32);
        self.slots.push(Slot { hash_high, tag: Directory::tag(hash), entry_offset });
    }

    /// Appends the buckets, which will lie at `offset`. Appends nothing if some key cannot be
    /// placed within the probe limit: the block index then answers every lookup.
    pub fn finish(self, out: &mut Vec<u8>, salt: Salt, offset: u64) -> Option<Directory> {
        // Three slots in four are used, which keeps most lookups to one bucket.
        let buckets = u32::try_from(self.slots.len() * 4 / (3 * SLOTS) + 1).ok()?;
        let start = out.len();
        out.resize(start + buckets as usize * BUCKET_BYTES, 0);
        let table = out.get_mut(start..)?.as_chunks_mut::<BUCKET_BYTES>().0;
        let Some(probes) = self.place(table) else {
            out.truncate(start);
            return None;
        };
        for (bucket, offset) in table.iter_mut().zip((offset..).step_by(BUCKET_BYTES)) {
            let (slots, checksum) = bucket.split_at_mut(CHECKSUM_START);
            checksum.copy_from_slice(&salt.checksum(offset, slots).to_le_bytes());
        }
        Some(Directory { offset, buckets, probes })
    }

    fn place(&self, table: &mut [[u8; BUCKET_BYTES]]) -> Option<u32> {
        let buckets = table.len() as u32;
        let mut used = vec![0u8; table.len()];
        let mut most_probes = 1;
        for slot in &self.slots {
            let mut bucket = home_bucket(slot.hash_high, buckets);
            let mut probes = 1;
            while usize::from(*used.get(bucket as usize)?) == SLOTS {
                bucket = next_bucket(bucket, buckets);
                probes = Some(probes + 1).filter(|&probes| probes <= MAX_PROBES)?;
            }
            most_probes = most_probes.max(probes);
            let (bytes, used) = (table.get_mut(bucket as usize)?, used.get_mut(bucket as usize)?);
            let position = usize::from(*used);
            crate::bytes::patch(bytes, 2 * position, slot.tag.to_le_bytes());
            crate::bytes::patch(
                bytes,
                OFFSETS_START + 4 * position,
                slot.entry_offset.to_le_bytes(),
            );
            *used += 1;
        }
        (!self.overflowed).then_some(most_probes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colliding_keys_give_no_directory_rather_than_long_probes() {
        let mut builder = DirectoryBuilder::default();
        (0..1000).for_each(|n| builder.add(n, 64 + n));
        let mut out = vec![1, 2, 3];
        assert_eq!(builder.finish(&mut out, Salt(1), 64), None);
        assert_eq!(out, [1, 2, 3]);
    }

    #[test]
    fn an_entry_past_four_gibibytes_gives_no_directory() {
        let mut builder = DirectoryBuilder::default();
        builder.add(7, 1 << 32);
        assert_eq!(builder.finish(&mut Vec::new(), Salt(1), 64), None);
    }
}
