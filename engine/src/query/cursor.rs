//! A place among a query's results, as users keep it.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::invalid;
use crate::{Error, Result};

const VERSION: u8 = 1;
const IS_AFTER: u8 = 0x01;
const STARTS_DESCENDING: u8 = 0x02;
const HAS_HINT: u8 = 0x04;
const HEADER_BYTES: usize = 6;

/// A gap between two results of a query, from which a later run of it can start or at which it can end.
///
/// It holds the sort values and the key of the result beside it, and nothing of the store. So it
/// survives writes, that result's deletion, reopening, and new indexes. It is not secret, and can be
/// forged: a forged one gives only results that the query itself would.
///
/// It suits any query with the same kind, namespace and sort orders, or with every one reversed, `__key__` included.
/// `Display`, `FromStr` and serde use text that is safe in a URL.
///
/// ```
/// # use kindred_db::{Cursor, Db, Key, Properties, Query};
/// # let folder = tempfile::tempdir()?;
/// # let db = Db::open(folder.path())?;
/// # db.put_many((1..=5).map(|id| (Key::id("Post", id).unwrap(), Properties::new())))?;
/// let page = Query::kind("Post").limit(3);
/// let mut first = db.query(&page)?;
/// assert_eq!(first.by_ref().count(), 3);
/// let link = first.cursor().to_string();
///
/// assert_eq!(db.query(page.start_at(link.parse()?))?.count(), 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Cursor {
    /// Tells orders apart, and is the same for an order and its reverse.
    pub(super) order_checksum: u32,
    pub(super) starts_descending: bool,
    pub(super) gap: Gap,
    /// Where Cloud Datastore can start to look for the gap, in under 64 KiB. A store has no use for it.
    pub(super) hint: Vec<u8>,
}

/// The place just before or just after all positions that start with some bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Gap {
    pub position: Vec<u8>,
    pub is_after: bool,
}

impl Gap {
    /// Whether the gap lies above every position that starts with `start`.
    #[inline]
    pub fn is_above(&self, start: &[u8]) -> bool {
        match start.starts_with(&self.position) {
            true => self.is_after,
            false => start < &self.position[..] && !self.position.starts_with(start),
        }
    }

    /// Whether the gap lies below every position that starts with `start`.
    #[inline]
    pub fn is_below(&self, start: &[u8]) -> bool {
        match start.starts_with(&self.position) {
            true => !self.is_after,
            false => start > &self.position[..],
        }
    }

    #[inline]
    pub fn move_after(&mut self, position: &[u8]) {
        position.clone_into(&mut self.position);
        self.is_after = true;
    }

    /// The same gap in the reverse order.
    pub fn reversed(&self) -> Self {
        Self {
            position: self.position.iter().map(|byte| !byte).collect(),
            is_after: !self.is_after,
        }
    }
}

impl Cursor {
    /// The cursor as bytes, which are shorter than its text.
    pub fn to_bytes(&self) -> Vec<u8> {
        let flags = u8::from(self.gap.is_after) * IS_AFTER
            + u8::from(self.starts_descending) * STARTS_DESCENDING
            + u8::from(!self.hint.is_empty()) * HAS_HINT;
        let mut bytes =
            [&[VERSION, flags], &self.order_checksum.to_le_bytes()[..], &self.gap.position]
                .concat();
        if !self.hint.is_empty() {
            bytes.extend(self.hint.iter().chain(&(self.hint.len() as u16).to_le_bytes()));
        }
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let decode = || {
            let (content, checksum) = bytes.split_last_chunk()?;
            let (&[VERSION, flags, a, b, c, d], rest) =
                content.split_first_chunk::<HEADER_BYTES>()?
            else {
                return None;
            };
            let (position, hint) = match flags & HAS_HINT {
                0 => (rest, &[][..]),
                _ => {
                    let (rest, len) = rest.split_last_chunk()?;
                    let len = Some(u16::from_le_bytes(*len).into()).filter(|len| *len > 0)?;
                    rest.split_at(rest.len().checked_sub(len)?)
                }
            };
            let is_intact = crc32fast::hash(content) == u32::from_le_bytes(*checksum)
                && flags & !(IS_AFTER | STARTS_DESCENDING | HAS_HINT) == 0;
            is_intact.then(|| Self {
                order_checksum: u32::from_le_bytes([a, b, c, d]),
                starts_descending: flags & STARTS_DESCENDING != 0,
                gap: Gap { position: position.to_vec(), is_after: flags & IS_AFTER != 0 },
                hint: hint.to_vec(),
            })
        };
        decode().ok_or_else(not_a_cursor)
    }
}

#[cold]
pub(super) fn not_a_cursor() -> Error {
    invalid("the cursor is cut short, changed, or not one of Kindred's; start from the first page")
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_URL_SAFE_NO_PAD.encode(self.to_bytes()))
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cursor({self})")
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text.trim().trim_end_matches('='));
        Self::from_bytes(&bytes.map_err(|_| not_a_cursor())?)
    }
}

impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Cursor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
