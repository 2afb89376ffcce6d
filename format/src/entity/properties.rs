//! A set of named values, read and changed in its encoded form.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;

use smallvec::SmallVec;

use super::check::is_surely_legal;
use super::encoding::{self, Body};
use super::{EntityError, PropertiesIter, Property, Value, encoder};
use crate::bytes::{Writer, is_same, sized_len};
use crate::limits::{MAX_ENTITY_BYTES, MAX_NESTING};

/// Lets a number be changed without a new allocation.
const SPARE_BYTES: usize = 12;

/// An entity's properties, in order of name.
///
/// Names and values are checked against the rules and limits when the entity is put. Each lookup
/// or change walks the names, so build a wide entity with `collect` rather than one at a time.
/// Two sets are equal if they would be stored alike, so here a NaN equals itself.
///
/// To serde it is a map of the values, without their marks. Only a format that describes itself can
/// read that back, and through JSON a key, timestamp, geo point or blob comes back as a plainer type.
///
/// ```
/// # use kindred_format::entity::{Properties, Value};
/// let mut order = Properties::new().with("total", 19.5).with("tags", Value::array(["gift"]));
/// order.set("status", "paid");
/// assert_eq!(order.get("total"), Some(Value::Double(19.5)));
/// assert_eq!(order.get_str("status"), Some("paid"));
/// assert_eq!(order.get("discount"), None);
/// ```
#[derive(Clone, Default)]
pub struct Properties {
    /// The shape, then the values.
    bytes: Vec<u8>,
    shape_len: usize,
    /// Unset while each property has been seen to be legal as it was added.
    pub(super) needs_check: bool,
}

impl Properties {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn from_parts(bytes: Vec<u8>, shape_len: usize) -> Self {
        Self { bytes, shape_len, needs_check: true }
    }

    /// Of several properties with one name, the last stays.
    #[inline]
    fn from_slice<N: AsRef<str>>(properties: &[(N, Property<'_>)]) -> Self {
        let likely_len = |(name, property): &(N, Property<'_>)| match &property.value {
            Value::String(text) => name.as_ref().len() + 5 + text.len(),
            Value::Blob(bytes) => name.as_ref().len() + 5 + bytes.len(),
            _ => name.as_ref().len() + 12,
        };
        let (mut bytes, mut order) =
            (Vec::with_capacity(properties.iter().map(likely_len).sum()), SmallVec::new());
        encoder::sort(properties, &mut order);
        let (needs_check, shape_len) =
            (encoder::put_shape(&mut bytes, properties, &order), bytes.len());
        encoder::put_values(&mut bytes, properties, &order);
        Self { bytes, shape_len, needs_check }
    }

    /// Checks every name and value against the rules and the limits, as a put does.
    #[inline]
    pub fn check(&self) -> Result<(), EntityError> {
        if self.needs_check || self.size_bytes() > MAX_ENTITY_BYTES {
            self.body().check()
        } else {
            Ok(())
        }
    }

    /// The size that counts towards the limit on an entity: that of its names, types and values.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// The value of the property `name`. No other property is decoded.
    #[inline]
    pub fn get(&self, name: &str) -> Option<Value<'_>> {
        self.body().get(name)
    }

    /// The property `name`, if it is a string.
    #[inline]
    pub fn get_str(&self, name: &str) -> Option<&str> {
        self.body().get_str(name)
    }

    /// The property `name`, if it is an integer.
    #[inline]
    pub fn get_i64(&self, name: &str) -> Option<i64> {
        self.body().get_i64(name)
    }

    /// The property `name`, if it is a number. An integer gives the nearest double.
    #[inline]
    pub fn get_f64(&self, name: &str) -> Option<f64> {
        self.body().get_f64(name)
    }

    /// The value of the property `name` with its marks.
    pub fn property(&self, name: &str) -> Option<Property<'_>> {
        self.body().property(name)
    }

    /// Every property, in order of name.
    #[inline]
    pub fn iter(&self) -> PropertiesIter<'_> {
        self.body().iter()
    }

    /// The number of properties.
    pub fn len(&self) -> usize {
        self.body().fields().count()
    }

    /// Whether there are no properties.
    pub fn is_empty(&self) -> bool {
        self.shape_len == 0
    }

    /// Adds or replaces a property, and hands the set on.
    #[must_use]
    pub fn with<'a>(mut self, name: &str, value: impl Into<Property<'a>>) -> Self {
        self.set(name, value);
        self
    }

    /// Adds or replaces a property.
    pub fn set<'a>(&mut self, name: &str, value: impl Into<Property<'a>>) {
        let Property { value, unindexed, meaning } = value.into();
        let (old_shape, old_value) = self.locate(name);
        self.needs_check |= !is_surely_legal(name, &value);

        let end = self.bytes.len();
        encoding::put_descriptor(&mut self.bytes, &value, unindexed, meaning);
        let value_start = self.bytes.len();
        encoding::put_content(&mut self.bytes, &value, unindexed);
        let (descriptor_len, value_len) = (value_start - end, self.bytes.len() - value_start);
        let shape_len = sized_len(name.len()) + descriptor_len;
        if (shape_len, value_len) == (old_shape.len(), old_value.len()) {
            self.bytes.copy_within(end..value_start, old_shape.end - descriptor_len);
            self.bytes.copy_within(value_start.., old_value.start);
            return self.bytes.truncate(end);
        }

        // With the name before them and the old property gone, each part is rotated into its place.
        self.bytes.put_sized(name.as_bytes());
        self.rotate(end..self.bytes.len(), shape_len - descriptor_len);
        self.cut(old_shape.clone(), old_value.clone());
        let end = end - old_shape.len() - old_value.len();
        self.rotate(old_shape.start..end + shape_len, shape_len);
        self.rotate(old_value.start - old_shape.len() + shape_len..self.bytes.len(), value_len);
        self.shape_len += shape_len;
    }

    /// Removes a property, and says whether it was there.
    pub fn remove(&mut self, name: &str) -> bool {
        let (shape, value) = self.locate(name);
        let found = !shape.is_empty();
        self.cut(shape, value);
        found
    }

    /// The bytes that `name` has in the shape and in the values: empty ranges, at the places where
    /// it belongs, if it is absent.
    fn locate(&self, name: &str) -> (Range<usize>, Range<usize>) {
        let position = |fields: &encoding::Fields<'_>| {
            let (shape, values) = (fields.shape.rest().len(), fields.values.rest().len());
            (self.shape_len - shape, self.bytes.len() - values)
        };
        let mut fields =
            self.body().after_usual(|found| Some(found) < name.as_bytes().first()).fields();
        loop {
            let start = position(&fields);
            let end = match fields.next() {
                Some((found, _)) if is_same(found, name.as_bytes()) => position(&fields),
                Some((found, _)) if found.iter().lt(name.as_bytes()) => continue,
                _ => start,
            };
            return (start.0..end.0, start.1..end.1);
        }
    }

    fn cut(&mut self, shape: Range<usize>, value: Range<usize>) {
        self.shape_len -= shape.len();
        self.bytes.drain(value);
        self.bytes.drain(shape);
    }

    fn rotate(&mut self, range: Range<usize>, tail_len: usize) {
        if let Some(bytes) = self.bytes.get_mut(range) {
            bytes.rotate_right(tail_len);
        }
    }
}

/// The methods of [`Properties`] that only Kindred's own crates call. `kindred-db` does not export
/// this trait, which keeps them out of its API.
pub trait EncodedProperties {
    /// Copies a body that a checksum confirms. It is not decoded here: should it be malformed
    /// after all, reads stop at the fault, and [`Body::check`] reports it.
    fn from_body(body: Body<'_>) -> Self;

    /// The encoded form.
    fn body(&self) -> Body<'_>;
}

#[doc(hidden)]
impl EncodedProperties for Properties {
    #[inline]
    fn from_body(body: Body<'_>) -> Self {
        let mut bytes = Vec::with_capacity(body.size() + SPARE_BYTES);
        bytes.extend_from_slice(body.shape);
        bytes.extend_from_slice(body.values);
        Self::from_parts(bytes, body.shape.len())
    }

    #[inline]
    fn body(&self) -> Body<'_> {
        let (shape, values) = self.bytes.split_at_checked(self.shape_len).unwrap_or_default();
        Body { shape, values }
    }
}

/// Adds or replaces each property, as [`set`](Properties::set) does.
impl<'a, N: AsRef<str>, V: Into<Property<'a>>> Extend<(N, V)> for Properties {
    fn extend<I: IntoIterator<Item = (N, V)>>(&mut self, properties: I) {
        properties.into_iter().for_each(|(name, value)| self.set(name.as_ref(), value));
    }
}

/// Of several properties with one name, the last stays.
impl<'a, N: AsRef<str>, V: Into<Property<'a>>> FromIterator<(N, V)> for Properties {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(properties: I) -> Self {
        let properties = properties.into_iter().map(|(name, value)| (name, value.into()));
        Self::from_slice(&properties.collect::<SmallVec<[_; 8]>>())
    }
}

impl<'a, N: AsRef<str>, V: Into<Property<'a>>, const LEN: usize> From<[(N, V); LEN]>
    for Properties
{
    #[inline]
    fn from(properties: [(N, V); LEN]) -> Self {
        Self::from_slice(&properties.map(|(name, value)| (name, value.into())))
    }
}

impl<'a> IntoIterator for &'a Properties {
    type Item = (&'a str, Property<'a>);
    type IntoIter = PropertiesIter<'a>;

    #[inline]
    fn into_iter(self) -> PropertiesIter<'a> {
        self.iter()
    }
}

impl PartialEq for Properties {
    fn eq(&self, other: &Self) -> bool {
        self.body() == other.body()
    }
}

impl Eq for Properties {}

impl Hash for Properties {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.bytes, self.shape_len).hash(state);
    }
}

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut map = f.debug_map();
        if !self.body().nests_within(MAX_NESTING) {
            return map.finish_non_exhaustive();
        }
        for (name, property) in self.iter() {
            if property.unindexed || property.meaning.is_some() {
                map.entry(&name, &property);
            } else {
                map.entry(&name, &property.value);
            }
        }
        map.finish()
    }
}
