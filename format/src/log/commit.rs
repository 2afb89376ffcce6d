//! The payload of a commit record: the groups that it read or wrote, and its writes to each.

use crate::bytes::{Reader, Writer, patch};
use crate::entity::Body;
use crate::limits::{MAX_ENTITY_BYTES, MAX_STORED_KEY_BYTES};
use crate::{CommitNumber, space};

/// Encodes a commit. Groups come in key order, and so do the writes within each.
#[derive(Debug, Default)]
pub struct CommitBuilder {
    bytes: Vec<u8>,
    /// Where the current group's writes start, just after their length.
    writes_start: usize,
}

/// The place of a group's previous commit, which is known only once the group is locked.
#[derive(Clone, Copy, Debug)]
pub struct PreviousField(usize);

impl CommitBuilder {
    /// A builder with room for `bytes`.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), writes_start: 0 }
    }

    /// Starts the group whose root has the stored key `root`.
    #[inline]
    pub fn group(&mut self, root: &[u8]) -> PreviousField {
        self.bytes.put_sized(root);
        let previous = PreviousField(self.bytes.len());
        self.bytes.put_u64(0);
        self.bytes.put_u32(0);
        self.writes_start = self.bytes.len();
        previous
    }

    /// Adds a put, or with no body a delete, of the key that is the current root plus `suffix`.
    #[inline]
    pub fn write(&mut self, suffix: &[u8], body: Option<Body<'_>>) {
        self.bytes.put_sized(suffix);
        self.bytes.put_varint(body.map_or(0, |body| body.inline_len() as u64));
        if let Some(body) = body {
            body.put_inline(&mut self.bytes);
        }
        let writes_len = (self.bytes.len() - self.writes_start) as u32;
        patch(&mut self.bytes, self.writes_start.saturating_sub(4), writes_len.to_le_bytes());
    }

    /// Records the last commit before this one that changed a group.
    #[inline]
    pub fn set_previous(&mut self, field: PreviousField, previous: CommitNumber) {
        patch(&mut self.bytes, field.0, previous.get().to_le_bytes());
    }

    /// Goes back to when the commit had `len` bytes, and a group had just ended.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len);
    }

    /// The commit so far.
    #[inline]
    pub fn commit(&self) -> Commit<'_> {
        Commit { bytes: &self.bytes }
    }
}

/// A well-formed payload.
#[derive(Clone, Copy, Debug)]
pub struct Commit<'a> {
    bytes: &'a [u8],
}

/// One group's part in a commit.
#[derive(Clone, Copy, Debug)]
pub struct Group<'a> {
    /// The stored key of the group's root.
    pub root: &'a [u8],
    /// The last earlier commit that changed the group, or zero if no live log held one.
    pub previous: CommitNumber,
    writes: &'a [u8],
}

/// A put or a delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Write<'a> {
    /// What follows the root in the stored key.
    pub suffix: &'a [u8],
    /// The new properties, or `None` for a delete.
    pub body: Option<Body<'a>>,
}

impl<'a> Commit<'a> {
    /// Checks the structure of a payload: its lengths, its roots and their order.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader::new(bytes);
        let mut last_root: &[u8] = &[];
        while !reader.is_empty() {
            let group = read_group(&mut reader).filter(|group| group.root > last_root)?;
            group.check()?;
            last_root = group.root;
        }
        Some(Self { bytes })
    }

    /// The payload's bytes.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The groups, in key order.
    #[inline]
    pub fn groups(&self) -> impl Iterator<Item = Group<'a>> + use<'a> {
        let mut reader = Reader::new(self.bytes);
        std::iter::from_fn(move || read_group(&mut reader))
    }
}

impl<'a> Group<'a> {
    /// Whether the commit only read this group.
    #[inline]
    pub fn is_read_only(&self) -> bool {
        self.writes.is_empty()
    }

    /// The writes, in key order.
    #[inline]
    pub fn writes(&self) -> impl Iterator<Item = Write<'a>> + use<'a> {
        let mut reader = Reader::new(self.writes);
        std::iter::from_fn(move || read_write(&mut reader))
    }

    fn check(&self) -> Option<()> {
        let has_descendants = space::shared_root(self.root).is_some();
        let mut reader = Reader::new(self.writes);
        let mut last_suffix = None;
        while !reader.is_empty() {
            let Write { suffix, body } = read_write(&mut reader)?;
            let valid = last_suffix < Some(suffix)
                && (has_descendants || suffix.is_empty())
                && self.root.len() + suffix.len() <= MAX_STORED_KEY_BYTES
                && body.is_none_or(|body| body.size() <= MAX_ENTITY_BYTES);
            last_suffix = Some(valid.then_some(suffix)?);
        }
        (space::root(self.root) == self.root).then_some(())
    }
}

#[inline]
fn read_group<'a>(reader: &mut Reader<'a>) -> Option<Group<'a>> {
    let root = reader.sized()?;
    let previous = CommitNumber::new(reader.u64()?);
    let writes_len = usize::try_from(reader.u32()?).ok()?;
    Some(Group { root, previous, writes: reader.take(writes_len)? })
}

#[inline]
fn read_write<'a>(reader: &mut Reader<'a>) -> Option<Write<'a>> {
    let suffix = reader.sized()?;
    let body = match reader.sized()? {
        [] => None,
        inline => Some(Body::from_inline(inline)?),
    };
    Some(Write { suffix, body })
}
