//! The items of a segment's entry section.
//!
//! Each item has its own checksum and its own commit number, so it can be read, or salvaged,
//! without its neighbours.

use super::Dictionary;
use crate::bytes::{Reader, Writer, sized_len, unzigzag, varint_len, zigzag};
use crate::checksum::{CHECKSUM_BYTES, Salt};
use crate::entity::Body;
use crate::limits::{MAX_ENTITY_BYTES, MAX_STORED_KEY_BYTES};
use crate::{CommitNumber, Damage};

const PUT: u8 = 1;
const DELETE: u8 = 2;
const DEFINITION: u8 = 3;
const STARTS_GROUP: u8 = 0x10;
const COUNTS_FROM_BASE: u8 = 0x20;

/// How much of an item [`item_len`] needs to see.
pub const ENTRY_PREFIX_BYTES: usize = 4;

const MAX_CONTENT_BYTES: usize = MAX_ENTITY_BYTES + MAX_STORED_KEY_BYTES + 64;

/// What lies at some offset of the entry section.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    /// A version of a key.
    Entry(Entry<'a>),
    /// A spare copy of a dictionary fragment, for salvage. Readers skip it.
    Definition {
        /// The fragment's number.
        id: usize,
        /// Its bytes.
        fragment: &'a [u8],
    },
}

/// Where an entry's shape is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape<'a> {
    /// In the entry.
    Inline(&'a [u8]),
    /// In the dictionary, under this number, which is not 0.
    Fragment(usize),
}

/// How an entry gives the commit that wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoredCommit {
    /// As it is.
    Whole(CommitNumber),
    /// As what has to be added to the segment's base.
    FromBase(i64),
}

impl StoredCommit {
    /// The shorter way to give `commit`.
    #[inline]
    pub(super) fn of(commit: CommitNumber, base: Option<CommitNumber>) -> Self {
        let from_base = |base: CommitNumber| commit.get().wrapping_sub(base.get()).cast_signed();
        let shorter = base.map(from_base).map(Self::FromBase).filter(|it| it.code() < commit.get());
        shorter.unwrap_or(Self::Whole(commit))
    }

    /// The commit, unless it is counted from a `base` that there is not.
    #[inline(always)]
    pub fn resolve(self, base: Option<CommitNumber>) -> Option<CommitNumber> {
        match self {
            Self::Whole(commit) => Some(commit),
            Self::FromBase(difference) => {
                Some(CommitNumber::new(base?.get().wrapping_add_signed(difference)))
            }
        }
    }

    #[inline]
    fn code(self) -> u64 {
        match self {
            Self::Whole(commit) => commit.get(),
            Self::FromBase(difference) => zigzag(difference),
        }
    }
}

/// An entry's parts, with its fragments looked up.
#[derive(Clone, Copy, Debug)]
pub struct Resolved<'a> {
    /// The commit that wrote it.
    pub commit: CommitNumber,
    /// What comes before the entry's own part of the key.
    pub key_start: &'a [u8],
    /// `None` for a tombstone.
    pub body: Option<Body<'a>>,
}

/// A put or a tombstone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// The commit that wrote it.
    pub commit: StoredCommit,
    /// Whether no earlier entry of the segment is in its group.
    pub starts_group: bool,
    /// The dictionary fragment that the key starts with, or 0 for none.
    pub key_fragment: usize,
    /// The rest of the key.
    pub key_rest: &'a [u8],
    /// The shape and the values, or `None` for a tombstone.
    pub content: Option<(Shape<'a>, &'a [u8])>,
}

/// The length that the item at `offset` claims, given its first bytes. The claim is bounded, and
/// [`Item::decode`] then checks it.
#[inline(always)]
pub fn item_len(prefix: &[u8], offset: u64) -> Result<usize, Damage> {
    match lengths(prefix) {
        Some((prefix_len, len @ ..=MAX_CONTENT_BYTES)) => Ok(prefix_len + len + CHECKSUM_BYTES),
        _ => Err(Damage::at(offset, "an entry has an impossible length")),
    }
}

/// The width of the varint that an item starts with, and its value. Whether that takes one byte or two
/// is hard to predict, so no branch depends on it.
#[inline(always)]
fn lengths(item: &[u8]) -> Option<(usize, usize)> {
    if let [first, second, ..] = *item {
        let (has_second, second) = (usize::from(first >> 7), usize::from(second));
        if has_second & usize::from(second.wrapping_sub(1) >= 0x7f) == 0 {
            return Some((1 + has_second, usize::from(first & 0x7f) | (has_second * second) << 7));
        }
    }
    let mut reader = Reader::new(item);
    reader.length().map(|len| (item.len() - reader.rest().len(), len))
}

impl<'a> Item<'a> {
    /// Checks and reads the item that is exactly `bytes`.
    #[inline(always)]
    pub fn decode(bytes: &'a [u8], salt: Salt, offset: u64) -> Result<Self, Damage> {
        Self::check(bytes, salt, offset)?;
        Self::unchecked(bytes).ok_or_else(|| Damage::at(offset, "an entry is malformed"))
    }

    /// Checks the item that is exactly `bytes`.
    #[inline(always)]
    pub fn check(bytes: &[u8], salt: Salt, offset: u64) -> Result<(), Damage> {
        salt.unseal(offset, bytes)
            .map(drop)
            .ok_or_else(|| Damage::at(offset, "an entry fails its checksum"))
    }

    /// What `bytes` would be if they passed their checksum. A search among damaged bytes asks this
    /// first, because it costs the same whatever length they claim.
    #[inline(always)]
    pub fn unchecked(bytes: &'a [u8]) -> Option<Self> {
        Self::parse(bytes.get(..bytes.len().checked_sub(CHECKSUM_BYTES)?)?)
    }

    #[inline(always)]
    fn parse(sized: &'a [u8]) -> Option<Self> {
        let (prefix_len, len) = lengths(sized)?;
        let mut reader = Reader::new(sized.get(prefix_len..)?.get(..len)?);
        let flags = reader.u8()?;
        if flags == DEFINITION {
            return Some(Self::Definition { id: reader.length()?, fragment: reader.rest() });
        }
        let commit = match (flags & COUNTS_FROM_BASE, reader.wide_varint()?) {
            (0, number) => StoredCommit::Whole(CommitNumber::new(number)),
            (_, code) => StoredCommit::FromBase(unzigzag(code)),
        };
        let (key_fragment, key_rest) = (reader.length()?, reader.sized()?);
        let content = match flags & !(STARTS_GROUP | COUNTS_FROM_BASE) {
            PUT => Some(match reader.length()? {
                0 => (Shape::Inline(reader.sized()?), reader.rest()),
                id => (Shape::Fragment(id), reader.rest()),
            }),
            DELETE if reader.is_empty() => None,
            _ => return None,
        };
        let starts_group = flags & STARTS_GROUP != 0;
        Some(Self::Entry(Entry { commit, starts_group, key_fragment, key_rest, content }))
    }

    /// Appends the item, which will lie at `offset`.
    #[inline]
    pub(super) fn put(&self, out: &mut Vec<u8>, salt: Salt, offset: u64) {
        let start = out.len();
        match self {
            Self::Entry(entry) => entry.put(out),
            Self::Definition { id, fragment } => {
                out.push(DEFINITION);
                out.put_varint(*id as u64);
                out.extend_from_slice(fragment);
                out.size_from(start);
            }
        }
        salt.seal(offset, out, start);
    }
}

impl<'a> Entry<'a> {
    /// Looks up the fragments of the entry, which is at `offset`.
    #[inline(always)]
    pub fn resolve(&self, dictionary: &'a Dictionary, offset: u64) -> Result<Resolved<'a>, Damage> {
        let unknown = || Damage::at(offset, "an entry names no known fragment");
        let fragment = |id| dictionary.get(id).ok_or_else(unknown);
        let commit = self.commit.resolve(dictionary.base).ok_or_else(unknown)?;
        let body = match self.content {
            None => None,
            Some((Shape::Inline(shape), values)) => Some(Body { shape, values }),
            Some((Shape::Fragment(id), values)) => Some(Body { shape: fragment(id)?, values }),
        };
        Ok(Resolved { commit, key_start: fragment(self.key_fragment)?, body })
    }

    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        let content_len = match self.content {
            None => 0,
            Some((Shape::Inline(shape), values)) => 1 + sized_len(shape.len()) + values.len(),
            Some((Shape::Fragment(id), values)) => varint_len(id as u64) + values.len(),
        };
        let key_len = varint_len(self.key_fragment as u64) + sized_len(self.key_rest.len());
        out.put_varint((1 + varint_len(self.commit.code()) + key_len + content_len) as u64);
        let type_code = if self.content.is_some() { PUT } else { DELETE };
        let counting =
            if let StoredCommit::FromBase(_) = self.commit { COUNTS_FROM_BASE } else { 0 };
        out.push(type_code | counting | if self.starts_group { STARTS_GROUP } else { 0 });
        out.put_varint(self.commit.code());
        out.put_varint(self.key_fragment as u64);
        out.put_sized(self.key_rest);
        if let Some((shape, values)) = self.content {
            match shape {
                Shape::Inline(shape) => {
                    out.push(0);
                    out.put_sized(shape);
                }
                Shape::Fragment(id) => out.put_varint(id as u64),
            }
            out.extend_from_slice(values);
        }
    }
}
