//! The bytes of a shard's versions, packed into chunks that are freed together.
//!
//! Each version leads to the one before it. Some also *jump* further back, over 2^(level + 1) - 1
//! versions, so that an old one is reached in a number of steps that grows with the logarithm.

use std::num::NonZeroU64;

use kindred_format::CommitNumber;
use kindred_format::entity::Body;

const MIN_CHUNK_BYTES: usize = 512;
const MAX_CHUNK_BYTES: usize = 64 << 10;

// A node is these fields, then its suffix, shape and values. Above level 0, its jump comes before it.
const COMMIT: usize = 0;
const OLDER: usize = 8;
const SHAPE_LEN: usize = 16;
const VALUES_LEN: usize = 20;
const SUFFIX_LEN: usize = 24;
const LEVEL: usize = 26;
const NODE_HEADER_BYTES: usize = 27;
const JUMP_BYTES: usize = 8;

/// In place of the length of a shape.
const TOMBSTONE: u32 = u32::MAX;

/// Where a node is: one more than its chunk's index, and its offset there.
#[derive(Clone, Copy, Debug)]
pub(super) struct Address(NonZeroU64);

/// One version of a key.
pub(super) struct Node<'a> {
    /// What follows the group's root in the key.
    pub suffix: &'a [u8],
    pub commit: CommitNumber,
    pub body: Option<Body<'a>>,
}

#[derive(Default)]
pub(super) struct Arena {
    chunks: Vec<Vec<u8>>,
    /// The chunk that small nodes go into.
    open_chunk: usize,
    used_bytes: usize,
}

#[inline]
fn field<const N: usize>(node: &[u8], at: usize) -> [u8; N] {
    *node[at..].first_chunk().expect("a node has its whole header")
}

impl Arena {
    pub fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    /// Adds a version that supersedes `older`. The format's limits make every length fit its field.
    #[inline]
    pub fn push(
        &mut self,
        suffix: &[u8],
        commit: CommitNumber,
        body: Option<Body<'_>>,
        older: Option<Address>,
    ) -> Address {
        let Body { shape, values } = body.unwrap_or_default();
        let shape_len = if body.is_some() { shape.len() as u32 } else { TOMBSTONE };
        let mut header = [0; NODE_HEADER_BYTES];
        header[COMMIT..OLDER].copy_from_slice(&commit.get().to_ne_bytes());
        header[OLDER..SHAPE_LEN].copy_from_slice(&older.map_or(0, |a| a.0.get()).to_ne_bytes());
        header[SHAPE_LEN..VALUES_LEN].copy_from_slice(&shape_len.to_ne_bytes());
        header[VALUES_LEN..SUFFIX_LEN].copy_from_slice(&(values.len() as u32).to_ne_bytes());
        header[SUFFIX_LEN..LEVEL].copy_from_slice(&(suffix.len() as u16).to_ne_bytes());
        let jump = older.and_then(|older| self.jump_after(older));
        header[LEVEL] = jump.map_or(0, |(level, _)| level);

        let jump_len = if jump.is_some() { JUMP_BYTES } else { 0 };
        let len = jump_len + NODE_HEADER_BYTES + suffix.len() + shape.len() + values.len();
        let index = self.chunk_with_room(len);
        let chunk = &mut self.chunks[index];
        jump.inspect(|(_, target)| chunk.extend_from_slice(&target.0.get().to_ne_bytes()));
        let address = (index as u64 + 1) << 32 | chunk.len() as u64;
        chunk.extend_from_slice(&header);
        [suffix, shape, values].iter().for_each(|part| chunk.extend_from_slice(part));
        self.used_bytes += len;
        Address(NonZeroU64::new(address).expect("chunks count from one"))
    }

    /// The level and the target of a node that supersedes `older`. Two jumps of one level, and the
    /// step to them, make a jump of the next.
    #[inline]
    fn jump_after(&self, older: Address) -> Option<(u8, Address)> {
        let (level, middle) = self.jump(older)?;
        let (_, target) = self.jump(middle).filter(|&(other, _)| other == level)?;
        Some((level + 1, target))
    }

    /// A node's level, and how far back it leads at once, unless it is its key's first.
    #[inline]
    fn jump(&self, address: Address) -> Option<(u8, Address)> {
        let level = self.bytes(address)[LEVEL];
        let before = || NonZeroU64::new(address.0.get() - JUMP_BYTES as u64).map(Address);
        let target = if level == 0 { self.link(address, OLDER) } else { self.link(before()?, 0) };
        Some((level, target?))
    }

    #[inline]
    fn link(&self, address: Address, at: usize) -> Option<Address> {
        NonZeroU64::new(u64::from_ne_bytes(field(self.bytes(address), at))).map(Address)
    }

    #[inline]
    fn commit(&self, address: Address) -> CommitNumber {
        CommitNumber::new(u64::from_ne_bytes(field(self.bytes(address), COMMIT)))
    }

    /// The furthest step back from a node that is later than `at`, which passes none that is not.
    fn step_towards(&self, address: Address, at: CommitNumber) -> Option<Address> {
        let (_, target) = self.jump(address)?;
        if self.commit(target) > at { Some(target) } else { self.link(address, OLDER) }
    }

    #[inline]
    fn chunk_with_room(&mut self, len: usize) -> usize {
        let open = self.chunks.get(self.open_chunk);
        if open.is_some_and(|chunk| chunk.capacity() - chunk.len() >= len) {
            return self.open_chunk;
        }
        let chunk_bytes = self.used_bytes.clamp(MIN_CHUNK_BYTES, MAX_CHUNK_BYTES);
        // A large node gets a chunk of its own, so that little is wasted at the ends of the others.
        if len > chunk_bytes / 8 {
            self.chunks.push(Vec::with_capacity(len));
        } else {
            self.open_chunk = self.chunks.len();
            self.chunks.push(Vec::with_capacity(chunk_bytes));
        }
        self.chunks.len() - 1
    }

    #[inline]
    fn bytes(&self, Address(address): Address) -> &[u8] {
        &self.chunks[(address.get() >> 32) as usize - 1][address.get() as u32 as usize..]
    }

    #[inline]
    pub fn suffix(&self, address: Address) -> &[u8] {
        let node = self.bytes(address);
        &node[NODE_HEADER_BYTES..][..usize::from(u16::from_ne_bytes(field(node, SUFFIX_LEN)))]
    }

    /// The newest version no later than `at`, among the one at `address` and those it superseded.
    #[inline]
    pub fn node_as_of(&self, mut address: Address, at: CommitNumber) -> Option<Node<'_>> {
        while self.commit(address) > at {
            address = self.step_towards(address, at)?;
        }
        let (node, suffix) = (self.bytes(address), self.suffix(address));
        let shape_len = u32::from_ne_bytes(field(node, SHAPE_LEN));
        let body = (shape_len != TOMBSTONE).then(|| {
            let values_len = u32::from_ne_bytes(field(node, VALUES_LEN)) as usize;
            let content = &node[NODE_HEADER_BYTES + suffix.len()..];
            let (shape, rest) = content.split_at(shape_len as usize);
            Body { shape, values: &rest[..values_len] }
        });
        Some(Node { suffix, commit: self.commit(address), body })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_of_100_000_versions_is_found_in_under_50_steps() {
        let (mut arena, mut newest) = (Arena::default(), None);
        for commit in (2..=200_000).step_by(2).map(CommitNumber::new) {
            newest = Some(arena.push(b"key", commit, None, newest));
        }
        for at in (0..200_003).step_by(7).map(CommitNumber::new) {
            let found = arena.node_as_of(newest.unwrap(), at).map_or(0, |node| node.commit.get());
            assert_eq!(found, (at.get() & !1).min(200_000));
            let path = std::iter::successors(newest, |&node| arena.step_towards(node, at));
            assert!(path.take_while(|&node| arena.commit(node) > at).count() < 50);
        }
    }
}
