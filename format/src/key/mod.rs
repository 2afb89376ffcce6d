//! Keys: paths of kinds with names or ids, within a partition.
//!
//! A [`Key`] is its own encoding, checked when it is made, so storage never converts one.

mod build;
mod encoded;
pub(crate) mod encoding;
mod error;
mod partition;
mod short;
pub mod stored;
mod text;
mod urlsafe;

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

pub use self::encoded::EncodedKey;
use self::encoding::{KeyBytes, RawId};
pub use self::error::KeyError;
pub use self::partition::Partition;
use crate::bytes::Reader;

/// The address of an entity: a path of elements, root first.
///
/// Keys sort element by element: by kind, then ids before names. A parent comes directly before
/// its descendants. `Display`, `FromStr` and serde use the written form.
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
    /// Set only if no kind starts with an underscore, no name with a digit, and the partition is the default.
    is_plainly_named: bool,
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

/// What follows the kind in a path element. The entity model has no other sorts.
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
