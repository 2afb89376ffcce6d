//! Makes keys from their parts, and refuses those that break a rule or a limit.

use super::encoding::{self, KeyBytes};
use super::short::{ShortKey, is_plainly_named};
use super::{Element, Id, Key, KeyError, Partition, is_reserved};
use crate::limits::{MAX_KEY_BYTES, MAX_NAME_BYTES, MAX_PATH_ELEMENTS};

impl Key {
    /// A root key with a name.
    #[inline]
    pub fn name(kind: &str, name: &str) -> Result<Self, KeyError> {
        Self::from_path(Partition::DEFAULT, [Element { kind, id: Id::Name(name) }])
    }

    /// A root key with a numeric id.
    #[inline]
    pub fn id(kind: &str, id: i64) -> Result<Self, KeyError> {
        Self::from_path(Partition::DEFAULT, [Element { kind, id: Id::Number(id) }])
    }

    /// A root key that gets its id when it is put.
    pub fn incomplete(kind: &str) -> Result<Self, KeyError> {
        Self::from_path(Partition::DEFAULT, [Element { kind, id: Id::Incomplete }])
    }

    /// The key of this key's child with a name.
    pub fn child_name(&self, kind: &str, name: &str) -> Result<Self, KeyError> {
        self.child(Element { kind, id: Id::Name(name) })
    }

    /// The key of this key's child with a numeric id.
    pub fn child_id(&self, kind: &str, id: i64) -> Result<Self, KeyError> {
        self.child(Element { kind, id: Id::Number(id) })
    }

    /// The key of a child that gets its id when it is put.
    pub fn child_incomplete(&self, kind: &str) -> Result<Self, KeyError> {
        self.child(Element { kind, id: Id::Incomplete })
    }

    fn child(&self, element: Element<'_>) -> Result<Self, KeyError> {
        let mut child = self.clone();
        child.push(element)?;
        Ok(child)
    }

    /// A key from its partition and its whole path, root first.
    #[inline(always)]
    pub fn from_path<'a>(
        partition: Partition<'_>,
        path: impl IntoIterator<Item = Element<'a>>,
    ) -> Result<Self, KeyError> {
        let (mut path, mut short) = (path.into_iter(), ShortKey::new());
        if partition.texts().iter().any(|text| !text.is_empty()) {
            return Self::in_empty(partition).extended(path);
        }
        while let Some(element) = path.next() {
            if short.push(element).is_none() {
                return short.into_key().extended([element].into_iter().chain(path));
            }
        }
        if short.has_path() { Ok(short.into_key()) } else { Err(KeyError::Empty { part: "path" }) }
    }

    /// This key with `id` in place of its last name or id.
    pub fn with_id(&self, id: i64) -> Result<Self, KeyError> {
        let last = Element { kind: self.kind(), id: Id::Number(id) };
        let ancestors = self.path().take(usize::from(self.depth) - 1);
        Self::from_path(self.partition(), ancestors.chain([last]))
    }

    /// Turns any non-empty text into a name that is legal under both rule sets, if it is short
    /// enough. Different texts give different names, and most texts are left as they are.
    ///
    /// ```
    /// # use kindred_format::key::Key;
    /// assert_eq!(Key::escape_name("ann@example.com"), "ann@example.com");
    /// assert_eq!(Key::escape_name("4711@example.com"), "~4711@example.com");
    /// assert_eq!(Key::unescape_name("~4711@example.com"), "4711@example.com");
    /// ```
    pub fn escape_name(text: &str) -> String {
        let starts_badly = text.starts_with(|first: char| first.is_ascii_digit() || first == '~');
        if starts_badly || is_reserved(text.as_bytes()) { format!("~{text}") } else { text.into() }
    }

    /// Gives back the text that [`escape_name`](Self::escape_name) made `name` from.
    pub fn unescape_name(name: &str) -> &str {
        name.strip_prefix('~').unwrap_or(name)
    }

    fn in_empty(partition: Partition<'_>) -> Self {
        let mut key = Self::without_path(KeyBytes::new());
        encoding::put_partition(&mut key.bytes, partition.texts());
        key
    }

    #[inline(never)]
    fn extended<'a>(
        mut self,
        path: impl IntoIterator<Item = Element<'a>>,
    ) -> Result<Self, KeyError> {
        path.into_iter().try_for_each(|element| self.push(element))?;
        if self.depth == 0 { Err(KeyError::Empty { part: "path" }) } else { Ok(self) }
    }

    #[inline]
    pub(super) fn without_path(bytes: KeyBytes) -> Self {
        Self {
            bytes,
            root_len: 0,
            last_element_start: 0,
            depth: 0,
            complete: true,
            is_plainly_named: false,
            unescaped: None,
        }
    }

    fn push(&mut self, Element { kind, id }: Element<'_>) -> Result<(), KeyError> {
        let start = self.bytes.len();
        self.is_plainly_named &= is_plainly_named(Element { kind, id });
        self.admit_text("kind", kind)?;
        encoding::put_text(&mut self.bytes, kind);
        match id {
            Id::Incomplete => encoding::put_incomplete(&mut self.bytes),
            Id::Number(0) => return Err(KeyError::ZeroId),
            Id::Number(id) => encoding::put_id(&mut self.bytes, id),
            Id::Name(name) => {
                self.admit_text("name", name)?;
                if is_reserved(name.as_bytes()) {
                    return Err(KeyError::ReservedName { name: name.to_owned() });
                }
                encoding::put_name(&mut self.bytes, name);
            }
        }
        self.note_element(start..self.bytes.len(), id != Id::Incomplete)?;
        self.check_size()
    }

    #[inline]
    pub(super) fn admit_text(&mut self, part: &'static str, text: &str) -> Result<(), KeyError> {
        if text.is_empty() {
            return Err(KeyError::Empty { part });
        }
        if text.len() > MAX_NAME_BYTES {
            return Err(KeyError::TextTooLong { part, bytes: text.len() });
        }
        if encoding::needs_escapes(text.as_bytes()) {
            let mut raw = KeyBytes::new();
            encoding::put_text(&mut raw, text);
            raw.pop();
            self.unescaped.get_or_insert_default().0.push((raw.to_vec(), text.to_owned()));
        }
        Ok(())
    }

    #[inline]
    pub(super) fn note_element(
        &mut self,
        span: std::ops::Range<usize>,
        complete: bool,
    ) -> Result<(), KeyError> {
        if !self.complete {
            return Err(KeyError::IncompleteParent);
        }
        if usize::from(self.depth) == MAX_PATH_ELEMENTS {
            return Err(KeyError::TooDeep);
        }
        let end = u16::try_from(span.end).map_err(|_| KeyError::TooLarge)?;
        if self.depth == 0 {
            self.root_len = end;
        }
        self.last_element_start = span.start as u16;
        self.depth += 1;
        self.complete = complete;
        Ok(())
    }

    #[inline]
    pub(super) fn check_size(&self) -> Result<(), KeyError> {
        // An id counts as eight bytes and may be stored in fewer, but never in fewer than none.
        if self.bytes.len() + 8 * usize::from(self.depth) <= MAX_KEY_BYTES {
            return Ok(());
        }
        let size = |element: Element<'_>| match element.id {
            Id::Name(name) => element.kind.len() + name.len(),
            Id::Number(_) | Id::Incomplete => element.kind.len() + 8,
        };
        let fits = self.path().map(size).sum::<usize>() <= MAX_KEY_BYTES;
        if fits { Ok(()) } else { Err(KeyError::TooLarge) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_way_to_build_a_key_agrees_with_the_full_one() {
        let parts = |key: Key| {
            (key.bytes.to_vec(), key.root_len, key.last_element_start, key.depth, key.to_string())
        };
        let long: Vec<String> = (0..60)
            .flat_map(|len| ["", "\0", "\u{1}", "é"].map(|end| "n".repeat(len) + end))
            .collect();
        let names =
            long.iter().map(String::as_str).chain(["__a__", "\u{1}bcdefghijklmnopq"]).map(Id::Name);
        let numbers = (0..63)
            .flat_map(|bit| [1 << bit, (1 << bit) - 1, -1 << bit, !(1 << bit)])
            .map(Id::Number);
        for id in names.chain(numbers).chain([Id::Incomplete, Id::Number(i64::MIN)]) {
            for kind in ["A", "", "A\0", "AKindThatAlmostFillsAKey"] {
                for depth in 0..4 {
                    let path = vec![Element { kind, id }; depth];
                    assert_eq!(
                        Key::from_path(Partition::DEFAULT, path.clone()).map(parts),
                        Key::in_empty(Partition::DEFAULT).extended(path).map(parts)
                    );
                }
            }
        }
    }
}
