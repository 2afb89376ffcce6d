//! Which keys the gaps in a segment may have held.
//!
//! The entries on both sides bound them. But a segment of recent writes has few of the keys between its
//! neighbours, so whatever is left of its block index and its directory is used to rule others out.

use std::sync::Arc;

use super::{Gap, Image, Walk};
use crate::bytes::{Reader, Writer};
use crate::key::stored;
use crate::segment::{BUCKET_BYTES, BlockIndex, Bucket, Directory, Kinds};
use crate::space;

/// More would rule out too few keys to be worth their space.
const MAX_TAGS: usize = 1 << 14;

/// Stored keys of one space, among which entries are lost. The pieces of one share its kinds and tags.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LostRange {
    /// Where the damage starts in its file.
    pub offset: u64,
    /// No lost key is below this.
    pub start: Vec<u8>,
    /// All are below this.
    pub end: Vec<u8>,
    /// Their escaped kinds, or none if those are unknown.
    pub kinds: Arc<[Vec<u8>]>,
    /// Their [tags](Directory::tag), and those of the groups that they start, in order. None if those are unknown.
    pub tags: Arc<[u16]>,
}

impl LostRange {
    /// The tag of the space that it lies in.
    pub fn space(&self) -> u8 {
        self.start.first().copied().unwrap_or_default()
    }

    /// Whether `key` lies between the bounds.
    pub fn contains(&self, key: &[u8]) -> bool {
        *self.start <= *key && *key < *self.end
    }

    /// Whether an entry of `key`, which has `hash`, may be lost.
    pub fn may_hold(&self, key: &[u8], hash: u64) -> bool {
        self.contains(key)
            && self.has_tag_of(hash)
            && stored::kind(key).is_none_or(|kind| self.may_hold_kind(kind))
    }

    /// Whether an entity of the escaped `kind` may be lost.
    pub fn may_hold_kind(&self, kind: &[u8]) -> bool {
        self.kinds.is_empty() || self.kinds.iter().any(|own| own == kind)
    }

    /// Whether a member of the group of `root`, which has `hash` and overlaps the range, may be lost.
    pub fn may_hold_group(&self, root: &[u8], hash: u64) -> bool {
        self.start.starts_with(root) || self.has_tag_of(hash)
    }

    fn has_tag_of(&self, hash: u64) -> bool {
        self.tags.is_empty() || self.tags.binary_search(&Directory::tag(hash)).is_ok()
    }

    /// The part from `start` on and below `end`, if there is any.
    pub fn within(&self, start: &[u8], end: &[u8]) -> Option<Self> {
        let (start, end) = (start.max(&self.start), end.min(&self.end));
        (start < end).then(|| Self { start: start.to_vec(), end: end.to_vec(), ..self.clone() })
    }

    pub(crate) fn put(&self, previous: Option<&Self>, out: &mut Vec<u8>) {
        out.put_u64(self.offset);
        out.put_sized(&self.start);
        out.put_sized(&self.end);
        let is_like =
            |it: &Self| Arc::ptr_eq(&it.kinds, &self.kinds) && Arc::ptr_eq(&it.tags, &self.tags);
        if previous.is_some_and(is_like) {
            return out.put_varint(0);
        }
        out.put_varint(1 + self.kinds.len() as u64);
        self.kinds.iter().for_each(|kind| out.put_sized(kind));
        out.put_sized(&Vec::from_iter(self.tags.iter().flat_map(|tag| tag.to_le_bytes())));
    }

    pub(crate) fn read(previous: Option<&Self>, reader: &mut Reader<'_>) -> Option<Self> {
        let (offset, start, end) = (reader.u64()?, reader.sized()?, reader.sized()?);
        let (kinds, tags) = match reader.varint()?.checked_sub(1) {
            None => previous.map(|it| (Arc::clone(&it.kinds), Arc::clone(&it.tags)))?,
            Some(count) => {
                let kinds = (0..count).map(|_| reader.sized().map(<[u8]>::to_vec));
                let kinds = kinds.collect::<Option<_>>()?;
                let (tags, []) = reader.sized()?.as_chunks() else { return None };
                let tags = Arc::<[u16]>::from_iter(tags.iter().copied().map(u16::from_le_bytes));
                tags.is_sorted().then_some((kinds, tags))?
            }
        };
        let space =
            *start.first().filter(|space| (space::CATALOG..=space::INDEXES).contains(*space))?;
        let is_valid = start < end && end <= &[space + 1][..];
        is_valid.then(|| Self { offset, start: start.to_vec(), end: end.to_vec(), kinds, tags })
    }
}

impl Image {
    /// The keys that the gaps of `walk` may have held, in order.
    pub fn lost_ranges(&self, walk: &Walk) -> Vec<LostRange> {
        let sections = self.footer.and_then(|footer| {
            let kinds = Kinds::decode(self.section(footer.kinds)?)?;
            Some((BlockIndex::decode(self.section(footer.block_index)?)?, kinds))
        });
        let mut tags = self.tags_in(&walk.gaps).map(Vec::into_iter);
        let mut ranges = Vec::new();
        for gap in &walk.gaps {
            let mut range = LostRange {
                offset: gap.bytes.start,
                start: gap.after.as_deref().map(successor).unwrap_or_default(),
                end: gap.before.clone().unwrap_or(vec![space::SUBTREE_END]),
                kinds: Arc::default(),
                tags: Arc::default(),
            };
            let kinds = sections.as_ref().and_then(|(index, all)| narrow(&mut range, *index, all));
            let tags = tags.as_mut().and_then(Iterator::next).filter(|it| it.len() <= MAX_TAGS);
            // What is known to be empty rules out a whole space.
            let has_listed = tags.as_ref().is_none_or(|tags| !tags.is_empty());
            let has_entities = has_listed && kinds.as_ref().is_none_or(|kinds| !kinds.is_empty());
            let of_space = |space: u8| range.within(&[space], &[space + 1]);
            let (kinds, tags) = (kinds.unwrap_or_default().into(), tags.unwrap_or_default().into());
            let catalog = of_space(space::CATALOG).filter(|_| has_listed);
            ranges.extend(catalog.map(|part| LostRange { tags: Arc::clone(&tags), ..part }));
            let entities = of_space(space::ENTITIES).filter(|_| has_entities);
            ranges.extend(entities.map(|part| LostRange { kinds, tags, ..part }));
            ranges.extend(of_space(space::INDEXES));
        }
        ranges
    }

    /// For each gap, the tags of the slots that lead into it, if the whole directory can be read.
    fn tags_in(&self, gaps: &[Gap]) -> Option<Vec<Vec<u16>>> {
        let Directory { offset, buckets, .. } = self.footer?.directory?;
        let mut all = vec![Vec::new(); gaps.len()];
        for offset in (offset..).step_by(BUCKET_BYTES).take(buckets as usize) {
            let bucket = Bucket::decode(self.slice(offset, BUCKET_BYTES)?, self.salt, offset);
            for (tag, entry) in bucket.ok()?.slots() {
                let position = gaps.partition_point(|gap| gap.offsets.end <= entry);
                if gaps.get(position).is_some_and(|gap| gap.offsets.contains(&entry)) {
                    all.get_mut(position)?.push(tag);
                }
            }
        }
        for tags in &mut all {
            tags.sort_unstable();
            tags.dedup();
        }
        Some(all)
    }
}

/// Narrows `range` to the blocks that it overlaps, and gives their kinds if all of those are listed.
fn narrow(range: &mut LostRange, index: BlockIndex<'_>, kinds: &Kinds) -> Option<Vec<Vec<u8>>> {
    let (mut mask, mut bounds) = (0, None);
    for position in index.seek(&range.start)?..index.block_count() {
        let block = index.block(position)?;
        if *block.first_key >= *range.end {
            break;
        }
        mask |= block.kind_mask;
        bounds.get_or_insert((block.first_key, block.last_key)).1 = block.last_key;
    }
    let (start, end) =
        bounds.map(|(first, last)| (first.to_vec(), successor(last))).unwrap_or_default();
    range.start = start.max(std::mem::take(&mut range.start));
    range.end = end.min(std::mem::take(&mut range.end));
    kinds.in_mask(mask)
}

fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}
