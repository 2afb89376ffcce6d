//! The versions of a shard's keys. Their bytes lie in the table's [image](super::image).
//!
//! Each version leads to the one before it. Some also *jump* further back, over 2^(level + 1) - 1
//! versions, so that an old one is reached in a number of steps that grows with the logarithm.

use std::num::NonZeroU32;

use kindred_format::CommitNumber;
use kindred_format::log::Write;

use super::image::{Image, Span};
use crate::fs::prefetch_end;

/// One more than a node's position.
#[derive(Clone, Copy, Debug)]
pub(super) struct Address(NonZeroU32);

/// One version of a key.
#[derive(Clone, Copy)]
pub(super) struct Version {
    pub commit: CommitNumber,
    pub write: Span,
}

struct Node {
    version: Version,
    older: Option<Address>,
    /// At level 0 it is `older`.
    jump: Option<Address>,
    level: u8,
    /// Its group's position in the shard.
    group: u32,
}

#[derive(Default)]
pub(super) struct Versions(Vec<Node>);

impl Version {
    #[inline(always)]
    pub fn suffix(self, image: &Image) -> &[u8] {
        Write::suffix_of(image.get(self.write)).expect("a version is made from a write")
    }

    #[inline(always)]
    pub fn read(self, image: &Image) -> Write<'_> {
        Write::decode(image.get(self.write)).expect("a version is made from a write")
    }
}

impl Versions {
    pub const NODE_BYTES: usize = size_of::<Node>();

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Of the versions after the first `seen`, those that are their keys' first, each after its group.
    pub fn firsts_after(&self, seen: usize) -> impl Iterator<Item = (u32, Version)> {
        self.0[seen..]
            .iter()
            .filter(|node| node.older.is_none())
            .map(|node| (node.group, node.version))
    }

    #[inline(always)]
    fn node(&self, Address(address): Address) -> &Node {
        &self.0[address.get() as usize - 1]
    }

    /// Adds a version that supersedes `older`.
    #[inline]
    pub fn push(&mut self, group: u32, version: Version, older: Option<Address>) -> Address {
        let (level, jump) = older.and_then(|older| self.jump_after(older)).unzip();
        self.0.push(Node {
            version,
            older,
            jump: jump.or(older),
            level: level.unwrap_or(0),
            group,
        });
        prefetch_end(&self.0);
        let address = u32::try_from(self.0.len()).ok().and_then(NonZeroU32::new);
        Address(address.expect("a table is full long before a shard has so many"))
    }

    /// The level and the target of a node that supersedes `older`. Two jumps of one level, and the
    /// step to them, make a jump of the next.
    #[inline]
    fn jump_after(&self, older: Address) -> Option<(u8, Address)> {
        let older = self.node(older);
        let middle = self.node(older.jump?);
        Some((older.level + 1, middle.jump.filter(|_| middle.level == older.level)?))
    }

    /// The furthest step back from a node that is later than `at`, which passes none that is not.
    fn step_towards(&self, address: Address, at: CommitNumber) -> Option<Address> {
        let Node { jump, older, .. } = *self.node(address);
        jump.filter(|&target| self.node(target).version.commit > at).or(older)
    }

    #[inline]
    pub fn newest(&self, address: Address) -> Version {
        self.node(address).version
    }

    /// The newest version no later than `at`, among the one at `address` and those it superseded.
    #[inline]
    pub fn as_of(&self, mut address: Address, at: CommitNumber) -> Option<Version> {
        while self.newest(address).commit > at {
            address = self.step_towards(address, at)?;
        }
        Some(self.newest(address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_of_100_000_versions_is_found_in_under_50_steps() {
        let (image, mut versions, mut newest) = (Image::new(1).unwrap(), Versions::default(), None);
        #[allow(unsafe_code)]
        // SAFETY: it is the only call on this image.
        let write = image.span_of(unsafe { image.take(&0.into(), 1) }.fill(&[], &[0]));
        for commit in (2..=200_000).step_by(2).map(CommitNumber::new) {
            newest = Some(versions.push(0, Version { commit, write }, newest));
        }
        for at in (0..200_003).step_by(7).map(CommitNumber::new) {
            let found = versions.as_of(newest.unwrap(), at).map_or(0, |found| found.commit.get());
            assert_eq!(found, (at.get() & !1).min(200_000));
            let path = std::iter::successors(newest, |&node| versions.step_towards(node, at));
            assert!(path.take_while(|&node| versions.newest(node).commit > at).count() < 50);
        }
    }
}
