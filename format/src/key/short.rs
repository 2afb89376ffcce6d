//! Builds the usual key in place: short, complete, in the default partition, and with no escapes.
//!
//! All of it is inlined, so that the work on constant kinds is done by the compiler.

use super::encoding::{self, END_OF_TEXT, INLINE_BYTES, KeyBytes, NAME};
use super::{Element, Id, Key, is_reserved};

/// The last id is written as eight bytes, of which only some are kept.
const SPARE_BYTES: usize = 8;

pub(super) struct ShortKey {
    bytes: [u8; INLINE_BYTES + SPARE_BYTES],
    len: usize,
    root_len: usize,
    last_element_start: usize,
    depth: u8,
    is_plainly_named: bool,
}

/// Whether `element` surely breaks no rule on names, in any store.
#[inline(always)]
pub(super) fn is_plainly_named(Element { kind, id }: Element<'_>) -> bool {
    let has_digit =
        matches!(id, Id::Name(name) if name.bytes().next().is_some_and(|it| it.is_ascii_digit()));
    !has_digit && !kind.starts_with('_')
}

impl ShortKey {
    /// The default partition, with no path yet.
    #[inline(always)]
    pub fn new() -> Self {
        let mut bytes = [0; _];
        [bytes[0], bytes[1]] = [encoding::TAG, encoding::DEFAULT_PARTITION];
        Self { bytes, len: 2, root_len: 0, last_element_start: 0, depth: 0, is_plainly_named: true }
    }

    /// Adds `element` if it is a usual one, and fits. Otherwise the key stays as it was.
    #[inline(always)]
    pub fn push(&mut self, Element { kind, id }: Element<'_>) -> Option<()> {
        let kind_end = self.put_text(self.len, kind)?;
        let end = match id {
            Id::Number(id) if id != 0 => {
                let (tag, digits, width) = encoding::spell_id(id);
                self.put(kind_end, &[tag])?;
                self.put(kind_end + 1, &digits)?;
                kind_end + 1 + width
            }
            Id::Name(name) if !is_reserved(name.as_bytes()) => {
                self.put(kind_end, &[NAME])?;
                self.put_text(kind_end + 1, name)?
            }
            _ => return None,
        };
        (end <= INLINE_BYTES).then(|| {
            self.is_plainly_named &= is_plainly_named(Element { kind, id });
            self.root_len = if self.depth == 0 { end } else { self.root_len };
            (self.last_element_start, self.len, self.depth) = (self.len, end, self.depth + 1);
        })
    }

    #[inline(always)]
    fn put(&mut self, at: usize, part: &[u8]) -> Option<usize> {
        self.bytes.get_mut(at..)?.get_mut(..part.len())?.copy_from_slice(part);
        Some(at + part.len())
    }

    #[inline(always)]
    fn put_text(&mut self, at: usize, text: &str) -> Option<usize> {
        let end = self.put(at, text.as_bytes())?;
        (!text.is_empty() && !encoding::needs_escapes(text.as_bytes())).then_some(())?;
        self.put(end, &[END_OF_TEXT])
    }

    #[inline(always)]
    pub fn has_path(&self) -> bool {
        self.depth > 0
    }

    #[inline(always)]
    pub fn into_key(self) -> Key {
        let inline = self.bytes.first_chunk().copied().unwrap_or([0; _]);
        Key {
            root_len: self.root_len as u16,
            last_element_start: self.last_element_start as u16,
            depth: self.depth,
            is_plainly_named: self.is_plainly_named,
            ..Key::without_path(KeyBytes::from_buf_and_len(inline, self.len))
        }
    }
}
