//! The payload of a commit record: the groups that it read or wrote, and its writes to each.

use crate::bytes::{Reader, Writer, patch};
use crate::entity::{Body, Encoder, EntityError, Property};
use crate::limits::{MAX_ENTITY_BYTES, MAX_STORED_KEY_BYTES};
use crate::{CommitNumber, space};

/// Encodes a commit. Groups come in key order, and so do the writes within each.
#[derive(Clone, Debug, Default)]
pub struct CommitBuilder {
    bytes: Vec<u8>,
    /// Where the current group's writes start, just after their length.
    writes_start: usize,
    root_len: usize,
    /// The length of the last body that was encoded here, which the next is likely to have.
    likely_len: usize,
}

/// The bytes between a group's root and its writes: its previous commit, and their length.
const GROUP_FIELDS_BYTES: usize = 12;

impl CommitBuilder {
    /// A builder with room for `bytes`.
    #[inline]
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), ..Self::default() }
    }

    /// Starts the group whose root has the stored key `root`.
    #[inline]
    pub fn group(&mut self, root: &[u8]) {
        self.bytes.put_sized(root);
        self.bytes.extend_from_slice(&[0; GROUP_FIELDS_BYTES]);
        (self.writes_start, self.root_len) = (self.bytes.len(), root.len());
    }

    /// The root of the current group, or nothing before the first.
    #[inline]
    pub fn root(&self) -> &[u8] {
        let end = self.writes_start.saturating_sub(GROUP_FIELDS_BYTES);
        self.bytes.get(end - self.root_len..end).unwrap_or_default()
    }

    /// Adds a put, or with no body a delete, of the key that is the current root plus `suffix`.
    #[inline]
    pub fn write(&mut self, suffix: &[u8], body: Option<Body<'_>>) {
        self.bytes.put_sized(suffix);
        self.bytes.put_varint(body.map_or(0, |body| body.inline_len() as u64));
        if let Some(body) = body {
            body.put_inline(&mut self.bytes);
        }
        self.end_write();
    }

    /// Like [`write`](Self::write), for a put of `properties`. If they break a rule, it adds nothing.
    #[inline]
    pub fn encode(
        &mut self,
        suffix: &[u8],
        encoder: &mut Encoder,
        properties: &[(&str, Property<'_>)],
    ) -> Result<(), EntityError> {
        let (start, mut needs_check) = (self.bytes.len(), false);
        match suffix {
            [] => self.bytes.push(0),
            _ => self.bytes.put_sized(suffix),
        }
        let put = |out: &mut Vec<u8>| needs_check = encoder.put_inline(out, properties);
        self.likely_len = self.bytes.put_sized_with(self.likely_len, put);
        if needs_check || self.likely_len > MAX_ENTITY_BYTES {
            let body =
                self.bytes.get(self.bytes.len() - self.likely_len..).and_then(Body::from_inline);
            body.unwrap_or_default().check().inspect_err(|_| self.bytes.truncate(start))?;
        }
        self.end_write();
        Ok(())
    }

    #[inline]
    fn end_write(&mut self) {
        let writes_len = (self.bytes.len() - self.writes_start) as u32;
        patch(&mut self.bytes, self.writes_start.saturating_sub(4), writes_len.to_le_bytes());
    }

    /// Records for each group the last commit before this one that changed it, for as long as
    /// `previous` has an answer. That is known only once the groups are locked.
    #[inline]
    pub fn set_previous(&mut self, mut previous: impl FnMut(Group<'_>) -> Option<CommitNumber>) {
        let mut start = 0;
        while let Some(mut reader) = self.bytes.get(start..).map(Reader::new)
            && let Some(group) = read_group(&mut reader)
            && let Some(previous) = previous(group)
        {
            start = self.bytes.len() - reader.rest().len();
            let field = start - group.writes.len() - GROUP_FIELDS_BYTES;
            patch(&mut self.bytes, field, previous.get().to_le_bytes());
        }
    }

    /// The state to which [`rewind`](Self::rewind) goes back.
    #[inline]
    pub fn mark(&self) -> Mark {
        Mark { len: self.bytes.len(), writes_start: self.writes_start, root_len: self.root_len }
    }

    /// Takes back all that has been added since `mark`.
    #[inline]
    pub fn rewind(&mut self, mark: Mark) {
        self.bytes.truncate(mark.len);
        (self.writes_start, self.root_len) = (mark.writes_start, mark.root_len);
        self.end_write();
    }

    /// The commit so far.
    #[inline]
    pub fn commit(&self) -> Commit<'_> {
        Commit { bytes: &self.bytes }
    }
}

/// How far a [`CommitBuilder`] had come. The default is its start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark {
    len: usize,
    writes_start: usize,
    root_len: usize,
}

/// A well-formed payload.
#[derive(Clone, Copy, Debug)]
pub struct Commit<'a> {
    pub(super) bytes: &'a [u8],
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

    /// The writes, each with its bytes, which [`Write::decode`] reads.
    #[inline]
    pub fn encoded_writes(&self) -> impl Iterator<Item = (Write<'a>, &'a [u8])> + use<'a> {
        let mut reader = Reader::new(self.writes);
        std::iter::from_fn(move || {
            let (rest, write) = (reader.rest(), read_write(&mut reader)?);
            Some((write, rest.get(..rest.len() - reader.rest().len())?))
        })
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

impl<'a> Write<'a> {
    /// The suffix alone of the write that `bytes` start with.
    #[inline(always)]
    pub fn suffix_of(bytes: &'a [u8]) -> Option<&'a [u8]> {
        Reader::new(bytes).sized()
    }

    /// Reads the write that `bytes` start with.
    #[inline(always)]
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        read_write(&mut Reader::new(bytes))
    }
}

#[inline(always)]
fn read_group<'a>(reader: &mut Reader<'a>) -> Option<Group<'a>> {
    let root = reader.sized()?;
    let previous = CommitNumber::new(reader.u64()?);
    let writes_len = usize::try_from(reader.u32()?).ok()?;
    Some(Group { root, previous, writes: reader.take(writes_len)? })
}

#[inline(always)]
fn read_write<'a>(reader: &mut Reader<'a>) -> Option<Write<'a>> {
    let suffix = reader.sized()?;
    let body = match reader.sized()? {
        [] => None,
        inline => Some(Body::from_inline(inline)?),
    };
    Some(Write { suffix, body })
}
