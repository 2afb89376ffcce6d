//! Gives all that a table holds in key order, for writing it out.
//!
//! Each pass goes through memory in order, or asks for it well ahead, since a table is larger than the
//! processor's caches.

use std::ops::Range;

use kindred_format::CommitNumber;
use kindred_format::space::is_catalog;

use super::Memtable;
use super::image::{Image, Span};
use super::shard::Shard;
use super::versions::Version;
use crate::Result;
use crate::record::{Record, hint};

/// So many groups ahead of the one in hand, memory is asked for its bytes.
const LOOKAHEAD: usize = 8;

/// A few roots, or roots with this much in common, are compared whole.
const FEW_GROUPS: usize = 8;
const MAX_HINTED_BYTES: usize = 128;

struct Listed {
    /// Some bytes of the root, by which it is being sorted.
    hint: u128,
    root: Span,
    versions: Range<u32>,
}

impl Memtable {
    /// Visits the version that each key had after the commit `at`, in order.
    pub fn for_each(
        &self,
        at: CommitNumber,
        mut visit: impl FnMut(Record<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some(commits) = self.unindexed_commits() else {
            return self.for_each_indexed(at, visit);
        };
        // A reader may have the others indexed meanwhile.
        self.for_each_indexed(
            at,
            |record| if is_catalog(record.key) { visit(record) } else { Ok(()) },
        )?;
        let mut key = Vec::new();
        for (number, commit) in commits.take_while(|(number, _)| *number <= at) {
            for group in commit.groups() {
                group.root.clone_into(&mut key);
                for write in group.writes() {
                    key.truncate(group.root.len());
                    key.extend_from_slice(write.suffix);
                    visit(Record { key: &key, commit: number, body: write.body })?;
                }
            }
        }
        Ok(())
    }

    fn for_each_indexed(
        &self,
        at: CommitNumber,
        mut visit: impl FnMut(Record<'_>) -> Result<()>,
    ) -> Result<()> {
        let count =
            |count: fn(&Shard) -> usize| self.shards.iter().map(|shard| count(&shard.read())).sum();
        let mut groups = Vec::with_capacity(count(|shard| shard.groups.len()));
        let mut versions = Vec::<Version>::with_capacity(count(|shard| shard.versions.len()));
        for shard in &self.shards {
            let shard = shard.read();
            for group in &shard.groups {
                let (start, keys) = (versions.len() as u32, &group.keys);
                let addresses = keys.between(keys.start(), keys.end());
                addresses.for_each(|address| versions.extend(shard.versions.as_of(address, at)));
                let versions = start..versions.len() as u32;
                groups.push(Listed { hint: 0, root: group.root, versions });
            }
        }
        sort(&mut groups, 0, &self.image);

        let versions_of =
            |group: &Listed| &versions[group.versions.start as usize..group.versions.end as usize];
        let mut key = Vec::new();
        for (position, group) in groups.iter().enumerate() {
            if let Some(later) = groups.get(position + 2 * LOOKAHEAD) {
                crate::fs::prefetch(versions_of(later).as_ptr().cast(), 1);
            }
            if let Some(later) = groups.get(position + LOOKAHEAD) {
                self.image.prefetch(later.root);
                let first = versions_of(later).iter().take(LOOKAHEAD);
                first.for_each(|version| self.image.prefetch(version.write));
            }
            let (root, versions) = (self.image.get(group.root), versions_of(group));
            key.clear();
            key.extend_from_slice(root);
            for (position, version) in versions.iter().enumerate() {
                versions
                    .get(position + LOOKAHEAD)
                    .inspect(|later| self.image.prefetch(later.write));
                let write = version.read(&self.image);
                key.truncate(root.len());
                key.extend_from_slice(write.suffix);
                visit(Record { key: &key, commit: version.commit, body: write.body })?;
            }
        }
        Ok(())
    }
}

/// Sorts by root groups whose roots agree in their first `shared_len` bytes.
fn sort(groups: &mut [Listed], shared_len: usize, image: &Image) {
    if groups.len() <= FEW_GROUPS || shared_len >= MAX_HINTED_BYTES {
        return groups.sort_unstable_by_key(|group| image.get(group.root));
    }
    for position in 0..groups.len() {
        groups.get(position + 2 * LOOKAHEAD).inspect(|later| image.prefetch(later.root));
        let root = image.get(groups[position].root);
        groups[position].hint =
            u128::from(hint(root, shared_len)) << 64 | u128::from(hint(root, shared_len + 8));
    }
    // This sort finds what is in order already, as each shard's groups are if their keys rise.
    groups.sort_by_key(|group| group.hint);
    let ties = groups.chunk_by_mut(|one, other| one.hint == other.hint).filter(|tie| tie.len() > 1);
    ties.for_each(|tie| sort(tie, shared_len + size_of::<u128>(), image));
}
