//! The bytes of a shard's versions, packed into chunks that are freed together.

use std::num::NonZeroU64;

use kindred_format::CommitNumber;
use kindred_format::entity::Body;

const MIN_CHUNK_BYTES: usize = 512;
const MAX_CHUNK_BYTES: usize = 64 << 10;

// A node is these fields, then its suffix, shape and values.
const COMMIT: usize = 0;
const OLDER: usize = 8;
const SHAPE_LEN: usize = 16;
const VALUES_LEN: usize = 20;
const SUFFIX_LEN: usize = 24;
const NODE_HEADER_BYTES: usize = 26;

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
        header[SUFFIX_LEN..].copy_from_slice(&(suffix.len() as u16).to_ne_bytes());

        let len = NODE_HEADER_BYTES + suffix.len() + shape.len() + values.len();
        let index = self.chunk_with_room(len);
        let chunk = &mut self.chunks[index];
        let address = (index as u64 + 1) << 32 | chunk.len() as u64;
        chunk.extend_from_slice(&header);
        [suffix, shape, values].iter().for_each(|part| chunk.extend_from_slice(part));
        self.used_bytes += len;
        Address(NonZeroU64::new(address).expect("chunks count from one"))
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
        loop {
            let node = self.bytes(address);
            let commit = CommitNumber::new(u64::from_ne_bytes(field(node, COMMIT)));
            if commit > at {
                address = Address(NonZeroU64::new(u64::from_ne_bytes(field(node, OLDER)))?);
                continue;
            }
            let suffix = self.suffix(address);
            let shape_len = u32::from_ne_bytes(field(node, SHAPE_LEN));
            let body = (shape_len != TOMBSTONE).then(|| {
                let values_len = u32::from_ne_bytes(field(node, VALUES_LEN)) as usize;
                let content = &node[NODE_HEADER_BYTES + suffix.len()..];
                let (shape, rest) = content.split_at(shape_len as usize);
                Body { shape, values: &rest[..values_len] }
            });
            return Some(Node { suffix, commit, body });
        }
    }
}
