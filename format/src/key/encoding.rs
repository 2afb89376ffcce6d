//! The bytes of a key, whose order is the order of keys.
//!
//! Every part delimits itself, so an ancestor's encoding is a prefix of its descendants' and of no
//! other key's. Each key has exactly one encoding.

use smallvec::SmallVec;

use crate::bytes::{Reader, find_zero};

/// Holds the usual key without an allocation.
pub(crate) type KeyBytes = SmallVec<[u8; INLINE_BYTES]>;
pub(super) const INLINE_BYTES: usize = 56;

/// The first byte of an entity's stored key.
pub(crate) const TAG: u8 = 0x02;

pub(super) const DEFAULT_PARTITION: u8 = 0x01;
const NAMESPACE_PARTITION: u8 = 0x02;
pub(crate) const FULL_PARTITION: u8 = 0x03;

const INCOMPLETE: u8 = 0x00;
/// An id of `n` bytes has the tag `ID_BASE + n`, or `ID_BASE - n` if it is negative.
const ID_BASE: u8 = 0x18;
pub(super) const NAME: u8 = 0x30;

pub(super) const END_OF_TEXT: u8 = 0x00;
/// Precedes `0x01` for a zero byte, and `0x02` for itself.
pub(super) const ESCAPE: u8 = 0x01;

/// What follows a kind. A name is still escaped.
#[derive(Clone, Copy)]
pub(super) enum RawId<'a> {
    Incomplete,
    Id(i64),
    Name(&'a [u8]),
}

pub(super) fn put_partition(out: &mut KeyBytes, [project, database, namespace]: [&str; 3]) {
    out.push(TAG);
    if !project.is_empty() || !database.is_empty() {
        out.push(FULL_PARTITION);
        [project, database, namespace].into_iter().for_each(|text| put_text(out, text));
    } else if !namespace.is_empty() {
        out.push(NAMESPACE_PARTITION);
        put_text(out, namespace);
    } else {
        out.push(DEFAULT_PARTITION);
    }
}

#[inline(always)]
pub(crate) fn needs_escapes(text: &[u8]) -> bool {
    const ONES: u64 = u64::MAX / 0xff;
    let Some(last_word) = text.last_chunk() else { return text.iter().any(|&byte| byte <= ESCAPE) };
    let bytes_below_two = |word: &[u8; 8]| {
        let word = u64::from_le_bytes(*word);
        word.wrapping_sub(2 * ONES) & !word & ONES << 7
    };
    text.as_chunks()
        .0
        .iter()
        .fold(bytes_below_two(last_word), |found, word| found | bytes_below_two(word))
        != 0
}

/// Whether `raw` is ASCII without escapes.
#[inline(always)]
pub(super) fn is_plain(raw: &[u8]) -> bool {
    plain_len(raw) == raw.len()
}

#[inline]
pub(super) fn put_text(out: &mut KeyBytes, text: &str) {
    if needs_escapes(text.as_bytes()) {
        for byte in text.bytes() {
            if byte <= ESCAPE {
                out.extend([ESCAPE, byte + 1]);
            } else {
                out.push(byte);
            }
        }
    } else {
        out.extend_from_slice(text.as_bytes());
    }
    out.push(END_OF_TEXT);
}

pub(super) fn put_name(out: &mut KeyBytes, name: &str) {
    out.push(NAME);
    put_text(out, name);
}

/// Whether `key` holds two underscores, or what looks like the start of a name and then a digit.
#[inline]
pub(super) fn has_suspect_pair(key: &[u8]) -> bool {
    let pairs = key.iter().zip(key.get(1..).unwrap_or_default());
    let triples = pairs.zip(key.get(2..).unwrap_or_default());
    triples.fold(false, |found, ((&first, &second), third)| {
        let starts_name = (first == END_OF_TEXT) & (second == NAME);
        found | (starts_name & third.is_ascii_digit()) | ((first == b'_') & (second == b'_'))
    })
}

pub(super) fn put_incomplete(out: &mut KeyBytes) {
    out.push(INCOMPLETE);
}

#[inline]
pub(super) fn put_id(out: &mut KeyBytes, id: i64) {
    let (tag, digits, width) = spell_id(id);
    out.push(tag);
    out.extend(digits.into_iter().take(width));
}

/// An id's tag, and its bytes, which are the first so many of eight.
#[inline(always)]
pub(super) fn spell_id(id: i64) -> (u8, [u8; 8], usize) {
    let width = id_width(id);
    let tag = if id < 0 { ID_BASE - width } else { ID_BASE + width };
    (tag, (id << (64 - 8 * width)).to_be_bytes(), width.into())
}

/// The bytes left after dropping those that only repeat the sign.
#[inline]
fn id_width(id: i64) -> u8 {
    let magnitude = if id < 0 { !id } else { id };
    (magnitude | 1).ilog2() as u8 / 8 + 1
}

pub(crate) fn unescape(raw: &[u8]) -> Option<String> {
    let mut text = Vec::with_capacity(raw.len());
    let mut bytes = raw.iter().copied();
    while let Some(byte) = bytes.next() {
        text.push(match byte {
            ESCAPE => bytes.next().filter(|code| matches!(code, 1 | 2))? - 1,
            plain => plain,
        });
    }
    String::from_utf8(text).ok()
}

#[inline(always)]
fn text<'a>(reader: &mut Reader<'a>) -> Option<&'a [u8]> {
    let len = find_zero(reader.rest())?;
    let raw = reader.take(len)?;
    reader.u8()?;
    Some(raw)
}

/// Reads the space tag and the partition: project, database and namespace.
#[inline]
pub(super) fn partition<'a>(reader: &mut Reader<'a>) -> Option<[&'a [u8]; 3]> {
    reader.u8().filter(|&tag| tag == TAG)?;
    untagged_partition(reader)
}

#[inline]
fn untagged_partition<'a>(reader: &mut Reader<'a>) -> Option<[&'a [u8]; 3]> {
    match reader.u8()? {
        DEFAULT_PARTITION => Some([&[]; 3]),
        NAMESPACE_PARTITION => Some([&[], &[], text(reader).filter(|raw| !raw.is_empty())?]),
        FULL_PARTITION => Some([text(reader)?, text(reader)?, text(reader)?])
            .filter(|[project, database, _]| !project.is_empty() || !database.is_empty()),
        _ => None,
    }
}

/// Reads one path element: its escaped kind, and what identifies it.
#[inline(always)]
pub(super) fn element<'a>(reader: &mut Reader<'a>) -> Option<(&'a [u8], RawId<'a>)> {
    let kind = text(reader)?;
    let id = match reader.u8()? {
        INCOMPLETE => RawId::Incomplete,
        NAME => RawId::Name(text(reader)?),
        tag => RawId::Id(number(tag, reader)?),
    };
    Some((kind, id))
}

#[inline(always)]
fn number(tag: u8, reader: &mut Reader<'_>) -> Option<i64> {
    if tag == ID_BASE + 1 {
        return reader.u8().filter(|&id| id != 0).map(i64::from);
    }
    let (width, negative) = (tag.abs_diff(ID_BASE), tag < ID_BASE);
    let digits = reader.take(usize::from(width))?;
    let id = digits.iter().fold(-i64::from(negative), |id, &b| id << 8 | i64::from(b));
    (id != 0 && (id < 0) == negative && id_width(id) == width).then_some(id)
}

/// Where the elements of a valid key lie.
pub(super) struct PlainPath {
    pub root_len: u16,
    pub last_element_start: u16,
    pub depth: u8,
}

/// Checks in one pass the usual key: complete, in the default partition, too short to pass any
/// limit, and with plain texts that do not start with an underscore. `None` says nothing.
#[inline]
pub(super) fn plain_path(key: &[u8]) -> Option<PlainPath> {
    let plain_text = |reader: &mut Reader<'_>| {
        let rest = reader.rest();
        let len = plain_len(rest);
        let is_whole =
            rest.get(len) == Some(&END_OF_TEXT) && len > 0 && rest.first() != Some(&b'_');
        is_whole.then(|| *reader = Reader::new(rest.get(len + 1..).unwrap_or_default()))
    };
    let mut reader =
        Reader::new(key.strip_prefix(&[TAG, DEFAULT_PARTITION]).filter(|path| path.len() < 256)?);
    let mut path = PlainPath { root_len: 0, last_element_start: 0, depth: 0 };
    loop {
        path.last_element_start = (key.len() - reader.rest().len()) as u16;
        plain_text(&mut reader)?;
        match reader.u8()? {
            INCOMPLETE => return None,
            NAME => plain_text(&mut reader)?,
            tag => _ = number(tag, &mut reader)?,
        }
        if path.depth == 0 {
            path.root_len = (key.len() - reader.rest().len()) as u16;
        }
        path.depth += 1;
        if reader.is_empty() {
            return Some(path);
        }
    }
}

/// How many bytes at the start are ASCII that needs no escape.
#[inline(always)]
fn plain_len(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 0xff;
    let (words, tail) = bytes.as_chunks();
    for (position, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        // A byte below two borrows, and so sets its top bit. That can mark only later ones wrongly.
        let unusual = (word.wrapping_sub(2 * ONES) | word) & ONES << 7;
        if unusual != 0 {
            return 8 * position + unusual.trailing_zeros() as usize / 8;
        }
    }
    8 * words.len() + tail.iter().take_while(|&&byte| byte as i8 > ESCAPE as i8).count()
}

#[inline]
pub(crate) fn root_len(key: &[u8]) -> Option<usize> {
    let mut reader = Reader::new(key);
    partition(&mut reader)?;
    element(&mut reader)?;
    Some(key.len() - reader.rest().len())
}

/// The parts of an entity's key that a segment treats specially.
pub(crate) struct Outline<'a> {
    /// The length of the start that many keys share: the partition and the root's kind.
    pub common_len: usize,
    pub root_len: usize,
    /// The escaped kind of the last element.
    pub kind: &'a [u8],
}

#[inline]
pub(crate) fn outline(key: &[u8]) -> Option<Outline<'_>> {
    let mut reader = Reader::new(key);
    partition(&mut reader)?;
    let path_start = key.len() - reader.rest().len();
    let (mut kind, _) = element(&mut reader)?;
    let common_len = path_start + kind.len() + 1;
    let root_len = key.len() - reader.rest().len();
    while !reader.is_empty() {
        (kind, _) = element(&mut reader)?;
    }
    Some(Outline { common_len, root_len, kind })
}

/// The length of the start that many entries of an index share: its root and the partition.
#[inline]
pub(crate) fn index_common_len(entry: &[u8], root_len: usize) -> Option<usize> {
    let mut reader = Reader::new(entry.get(root_len..)?);
    untagged_partition(&mut reader)?;
    Some(entry.len() - reader.rest().len())
}
