//! A set of named values, read and changed in its encoded form.

use std::fmt;
use std::ops::Range;

use super::builder::Builder;
use super::encoding::{self, Body, RawValue};
use super::{Property, Value};
use crate::bytes::{Reader, Writer};
use crate::limits::MAX_NESTING;

/// An entity's properties, in order of name.
///
/// Names and values are checked against the rules and limits when the entity is put. Each lookup
/// or change walks the names, so build a wide entity with `collect` rather than one at a time.
/// Two sets are equal if they would be stored alike, so here a NaN equals itself.
///
/// ```
/// # use kindred_format::entity::{Properties, Value};
/// let mut order = Properties::new().with("total", 19.5).with("tags", Value::array(["gift"]));
/// order.set("status", "paid");
/// assert_eq!(order.get("total"), Some(Value::Double(19.5)));
/// assert_eq!(order.get_str("status"), Some("paid"));
/// assert_eq!(order.get("discount"), None);
/// ```
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Properties {
    /// The shape, then the values.
    bytes: Vec<u8>,
    shape_len: usize,
}

impl Properties {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn from_parts(bytes: Vec<u8>, shape_len: usize) -> Self {
        Self { bytes, shape_len }
    }

    /// Copies a body that a checksum vouches for. It is not decoded here: should it be malformed
    /// after all, reads stop at the fault, and [`Body::check`] reports it.
    #[doc(hidden)]
    #[inline]
    pub fn from_body(body: Body<'_>) -> Self {
        let mut bytes = Vec::with_capacity(body.size());
        bytes.extend_from_slice(body.shape);
        bytes.extend_from_slice(body.values);
        Self { bytes, shape_len: body.shape.len() }
    }

    /// The encoded form.
    #[doc(hidden)]
    #[inline]
    pub fn body(&self) -> Body<'_> {
        let (shape, values) = self.bytes.split_at_checked(self.shape_len).unwrap_or_default();
        Body { shape, values }
    }

    #[inline]
    fn find(&self, name: &str) -> Option<RawValue<'_>> {
        self.body().find(name.as_bytes())
    }

    /// The value of the property `name`. No other property is decoded.
    #[inline]
    pub fn get(&self, name: &str) -> Option<Value<'_>> {
        self.find(name)?.value()
    }

    /// The property `name`, if it is a string.
    #[inline]
    pub fn get_str(&self, name: &str) -> Option<&str> {
        let raw = self.find(name).filter(|raw| raw.type_code == encoding::STRING)?;
        str::from_utf8(raw.content).ok()
    }

    /// The property `name`, if it is an integer.
    #[inline]
    pub fn get_i64(&self, name: &str) -> Option<i64> {
        self.get(name)?.as_i64()
    }

    /// The property `name`, if it is a double.
    #[inline]
    pub fn get_f64(&self, name: &str) -> Option<f64> {
        let raw = self.find(name).filter(|raw| raw.type_code == encoding::DOUBLE)?;
        Some(f64::from_le_bytes(raw.content.try_into().ok()?))
    }

    /// The value of the property `name` with its marks.
    pub fn property(&self, name: &str) -> Option<Property<'_>> {
        self.find(name)?.property()
    }

    /// Every property, in order of name.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&str, Property<'_>)> {
        let fields = self.body().fields();
        fields.map_while(|(name, raw)| Some((str::from_utf8(name).ok()?, raw.property()?)))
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
        let (old_shape, old_value) = self.locate(name);
        self.cut(old_shape.clone(), old_value.clone());

        // Append the name, descriptor and value, and then rotate each part into its place.
        let end = self.bytes.len();
        self.bytes.put_sized(name.as_bytes());
        let descriptor_start = self.bytes.len();
        encoding::put_property(&mut self.bytes, &value.into());
        let mut appended = Reader::new(self.bytes.get(descriptor_start..).unwrap_or_default());
        encoding::read_descriptor(&mut appended);
        let value_len = appended.rest().len();
        let shape_len = self.bytes.len() - end - value_len;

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
        let mut fields = self.body().fields();
        loop {
            let start = position(&fields);
            let end = match fields.next() {
                Some((found, _)) if found < name.as_bytes() => continue,
                Some((found, _)) if found == name.as_bytes() => position(&fields),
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

/// Of several properties with one name, the last stays.
impl<'a, N: AsRef<str>, V: Into<Property<'a>>> FromIterator<(N, V)> for Properties {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(properties: I) -> Self {
        let mut builder = Builder::new();
        for (name, value) in properties {
            builder.add(name.as_ref(), |out| encoding::put_property(out, &value.into()));
        }
        builder.finish()
    }
}

impl<'a, N: AsRef<str>, V: Into<Property<'a>>, const LEN: usize> From<[(N, V); LEN]>
    for Properties
{
    fn from(properties: [(N, V); LEN]) -> Self {
        properties.into_iter().collect()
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
