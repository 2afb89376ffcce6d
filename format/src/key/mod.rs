//! Keys: paths of kinds with names or ids, within a partition.
//!
//! A [`Key`] is its own encoding, checked when it is made, so storage never converts one.

pub(crate) mod encoding;
mod error;
mod partition;
mod short;
pub mod stored;
mod text;
mod urlsafe;

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use self::encoding::{KeyBytes, RawId};
pub use self::error::KeyError;
pub use self::partition::Partition;
use self::short::ShortKey;
use crate::bytes::Reader;
use crate::limits::{MAX_KEY_BYTES, MAX_PATH_ELEMENTS, MAX_TEXT_BYTES};

/// The address of an entity: a path of elements, root first.
///
/// Keys sort element by element: by kind, then ids before names. A parent comes directly before
/// its descendants. `Display` and `FromStr` use the written form.
///
/// ```
/// # use kindred_format::key::Key;
/// let order = Key::name("Customer", "alice")?.child_id("Order", 17)?;
/// assert_eq!(order.to_string(), "Customer:alice/Order:17");
/// assert_eq!(order.root(), "Customer:alice".parse()?);
/// assert_eq!((order.kind(), order.as_id()), ("Order", Some(17)));
/// # Ok::<(), kindred_format::key::KeyError>(())
/// ```
pub struct Key {
    bytes: KeyBytes,
    root_len: u16,
    last_element_start: u16,
    depth: u8,
    complete: bool,
    unescaped: Option<Box<Unescaped>>,
}

/// The rare texts that differ from their encoding, kept so that accessors can lend a `&str`.
#[derive(Clone, Default)]
struct Unescaped(Vec<(Vec<u8>, String)>);

/// One step of a key's path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Element<'a> {
    /// The kind of the entity.
    pub kind: &'a str,
    /// What tells it from its siblings of that kind.
    pub id: Id<'a>,
}

/// What follows the kind in a path element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Id<'a> {
    /// Nothing yet: the store gives the entity a number when it is put.
    Incomplete,
    /// A numeric id, which is never 0.
    Number(i64),
    /// A name that the application chose.
    Name(&'a str),
}

/// Whether `text` has the form `__*__`, which is kept for Kindred's and Datastore's own use.
#[inline]
pub fn is_reserved(text: &[u8]) -> bool {
    text.len() >= 4 && text.starts_with(b"__") && text.ends_with(b"__")
}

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
    #[inline]
    pub fn from_path<'a>(
        partition: Partition<'_>,
        path: impl IntoIterator<Item = Element<'a>>,
    ) -> Result<Self, KeyError> {
        let (mut path, mut short) = (path.into_iter(), ShortKey::new());
        if partition.texts().iter().any(|text| !text.is_empty()) {
            return Self::in_empty(partition).extended(path);
        }
        match path.find(|&element| short.push(element).is_none()) {
            Some(unusual) => short.into_key().extended([unusual].into_iter().chain(path)),
            None if short.has_path() => Ok(short.into_key()),
            None => Err(KeyError::Empty { part: "path" }),
        }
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
    fn without_path(bytes: KeyBytes) -> Self {
        Self {
            bytes,
            root_len: 0,
            last_element_start: 0,
            depth: 0,
            complete: true,
            unescaped: None,
        }
    }

    fn push(&mut self, Element { kind, id }: Element<'_>) -> Result<(), KeyError> {
        let start = self.bytes.len();
        self.admit_text("kind", kind)?;
        encoding::put_text(&mut self.bytes, kind);
        match id {
            Id::Incomplete => encoding::put_incomplete(&mut self.bytes),
            Id::Number(0) => return Err(KeyError::ZeroId),
            Id::Number(id) => encoding::put_id(&mut self.bytes, id),
            Id::Name(name) => {
                self.admit_text("name", name)?;
                if is_reserved(name.as_bytes()) {
                    return Err(KeyError::ReservedName(name.to_owned()));
                }
                encoding::put_name(&mut self.bytes, name);
            }
        }
        self.note_element(start..self.bytes.len(), id != Id::Incomplete)?;
        self.check_size()
    }

    #[inline]
    fn admit_text(&mut self, part: &'static str, text: &str) -> Result<(), KeyError> {
        if text.is_empty() {
            return Err(KeyError::Empty { part });
        }
        if text.len() > MAX_TEXT_BYTES {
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
    fn note_element(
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
    fn check_size(&self) -> Result<(), KeyError> {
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

    /// Checks and adopts an encoded key.
    #[doc(hidden)]
    #[inline]
    pub fn from_encoded(bytes: &[u8]) -> Option<Self> {
        match encoding::plain_path(bytes) {
            Some(encoding::PlainPath { root_len, last_element_start, depth }) => Some(Self {
                root_len,
                last_element_start,
                depth,
                ..Self::without_path(KeyBytes::from_slice(bytes))
            }),
            None => Self::from_any_encoded(bytes),
        }
    }

    fn from_any_encoded(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader::new(bytes);
        let partition = encoding::partition(&mut reader)?;
        if partition.iter().any(|text| !text.is_empty()) {
            let [project, database, namespace] = partition.map(|raw| str::from_utf8(raw).ok());
            Partition::new(project?, database?, namespace?).ok()?;
        }
        let mut key = Self::without_path(KeyBytes::from_slice(bytes));
        loop {
            let start = bytes.len() - reader.rest().len();
            let (kind, id) = encoding::element(&mut reader)?;
            key.admit_raw_text(kind)?;
            if let RawId::Name(name) = id {
                key.admit_raw_text(name).filter(|()| !is_reserved(name))?;
            }
            let end = bytes.len() - reader.rest().len();
            key.note_element(start..end, !matches!(id, RawId::Incomplete)).ok()?;
            if reader.is_empty() {
                return key.check_size().ok().map(|()| key);
            }
        }
    }

    #[inline]
    fn admit_raw_text(&mut self, raw: &[u8]) -> Option<()> {
        if encoding::is_plain(raw) {
            return (1..=MAX_TEXT_BYTES).contains(&raw.len()).then_some(());
        }
        self.admit_unusual_text(raw)
    }

    #[cold]
    fn admit_unusual_text(&mut self, raw: &[u8]) -> Option<()> {
        self.admit_text("text", &encoding::unescape(raw)?).ok()
    }

    /// The stored key: the space tag, the partition and the path.
    #[doc(hidden)]
    #[inline]
    pub fn encoded(&self) -> &[u8] {
        &self.bytes
    }

    /// The stored key of this key's root.
    #[doc(hidden)]
    #[inline]
    pub fn encoded_root(&self) -> &[u8] {
        self.bytes.get(..usize::from(self.root_len)).unwrap_or_default()
    }

    /// Whether some part may be reserved or start with a digit. If not, no part need be looked at.
    #[doc(hidden)]
    #[inline]
    pub fn may_break_a_naming_rule(&self) -> bool {
        encoding::has_suspect_pair(&self.bytes)
    }

    /// The elements of the path, root first.
    pub fn path(&self) -> impl Iterator<Item = Element<'_>> {
        let mut reader = Reader::new(&self.bytes);
        encoding::partition(&mut reader);
        std::iter::from_fn(move || self.read_element(&mut reader))
    }

    fn read_element<'a>(&'a self, reader: &mut Reader<'a>) -> Option<Element<'a>> {
        let (kind, id) = encoding::element(reader)?;
        let id = match id {
            RawId::Incomplete => Id::Incomplete,
            RawId::Id(id) => Id::Number(id),
            RawId::Name(name) => Id::Name(self.text(name)),
        };
        Some(Element { kind: self.text(kind), id })
    }

    fn text<'a>(&'a self, raw: &'a [u8]) -> &'a str {
        let mut unescaped = self.unescaped.iter().flat_map(|texts| &texts.0);
        match unescaped.find(|(escaped, _)| escaped == raw) {
            Some((_, text)) => text,
            None => str::from_utf8(raw).unwrap_or_default(),
        }
    }

    fn last(&self) -> Element<'_> {
        self.bytes
            .get(usize::from(self.last_element_start)..)
            .and_then(|bytes| self.read_element(&mut Reader::new(bytes)))
            .unwrap_or(Element { kind: "", id: Id::Incomplete })
    }

    /// The kind of the entity itself, which is the last element's.
    pub fn kind(&self) -> &str {
        self.last().kind
    }

    /// The entity's name, if it has one.
    pub fn as_name(&self) -> Option<&str> {
        if let Id::Name(name) = self.last().id { Some(name) } else { None }
    }

    /// The entity's numeric id, if it has one.
    #[inline]
    pub fn as_id(&self) -> Option<i64> {
        let last = self.bytes.get(usize::from(self.last_element_start)..)?;
        if let (_, RawId::Id(id)) = encoding::element(&mut Reader::new(last))? {
            Some(id)
        } else {
            None
        }
    }

    /// Whether the last element has a name or an id.
    #[inline]
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    /// The key without its last element, or `None` for a root.
    pub fn parent(&self) -> Option<Self> {
        Self::from_encoded(self.bytes.get(..usize::from(self.last_element_start))?)
    }

    /// The first element alone: the key that names this key's entity group.
    pub fn root(&self) -> Self {
        Self::from_encoded(self.encoded_root()).unwrap_or_else(|| self.clone())
    }

    /// Whether this key is `ancestor` or lies under it.
    pub fn starts_with(&self, ancestor: &Self) -> bool {
        self.bytes.starts_with(&ancestor.bytes)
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
}

impl Clone for Key {
    #[inline]
    fn clone(&self) -> Self {
        // `from_slice` is one copy, where the derived clone goes byte by byte.
        Self {
            bytes: KeyBytes::from_slice(&self.bytes),
            unescaped: self.unescaped.clone(),
            ..*self
        }
    }
}

impl PartialEq for Key {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.encoded() == other.encoded()
    }
}

impl Eq for Key {}

impl PartialOrd for Key {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Key {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.encoded().cmp(other.encoded())
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.encoded().hash(state);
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

    #[test]
    fn the_quick_check_of_a_key_agrees_with_the_full_one() {
        let parts = |key: Key| {
            (key.root_len, key.last_element_start, key.depth, key.complete, key.to_string())
        };
        for text in ["A:1", "Customer:c0123456789abcdef/Order:300/Line:-2", "A:x_a__/B:b"] {
            let key: Key = text.parse().unwrap();
            assert!(encoding::plain_path(key.encoded()).is_some(), "{text}");
            for (position, byte) in
                (0..key.encoded().len()).flat_map(|at| (0..=255).map(move |byte| (at, byte)))
            {
                let mut changed = key.encoded().to_vec();
                changed[position] = byte;
                for bytes in [&changed[..], &changed[..=position]] {
                    assert_eq!(
                        Key::from_encoded(bytes).map(parts),
                        Key::from_any_encoded(bytes).map(parts)
                    );
                }
            }
        }
    }
}
