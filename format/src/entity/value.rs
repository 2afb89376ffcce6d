//! The eleven types of value, and the marks that a stored value carries.

use std::borrow::Cow;
use std::num::NonZeroU32;

use super::{GeoPoint, Properties, Timestamp};
use crate::key::Key;

/// A property's value. Text and bytes are borrowed from the entity that they were read from.
///
/// These are Datastore's eleven types, and there will be no others, so a `match` needs no `_` arm.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    /// No value, which differs from having no such property.
    Null,
    /// True or false.
    Boolean(bool),
    /// A signed 64-bit integer.
    Integer(i64),
    /// A 64-bit float, kept bit for bit.
    Double(f64),
    /// A moment in time.
    Timestamp(Timestamp),
    /// A reference to an entity, which need not exist.
    Key(Box<Key>),
    /// Unicode text.
    String(Cow<'a, str>),
    /// Any bytes.
    Blob(Cow<'a, [u8]>),
    /// A place on Earth.
    GeoPoint(GeoPoint),
    /// Properties nested in a property.
    Entity(Box<Embedded>),
    /// Values of any types, except arrays.
    Array(Vec<Property<'a>>),
}

/// An entity inside another. It has these two parts, as in Datastore, and will get no others.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Embedded {
    /// A key that is only data: it may be absent or incomplete, and nothing is stored under it.
    pub key: Option<Key>,
    /// The nested properties.
    pub properties: Properties,
}

/// A value with Datastore's two marks. Anything that converts to a [`Value`] converts to this.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Property<'a> {
    /// The value itself.
    pub value: Value<'a>,
    /// Hides the value from queries under Datastore's collation. Set on an array, it is stored on each element instead.
    pub unindexed: bool,
    /// Marks a text as a decimal or a time, or is App Engine's legacy type code, kept so that data passes
    /// through. An array cannot have one.
    pub meaning: Option<NonZeroU32>,
}

impl<'a> Property<'a> {
    /// A value that Datastore does not index.
    pub fn unindexed(value: impl Into<Value<'a>>) -> Self {
        Self { value: value.into(), unindexed: true, meaning: None }
    }

    /// Copies whatever is borrowed.
    pub fn into_owned(self) -> Property<'static> {
        Property { value: self.value.into_owned(), ..self }
    }
}

impl<'a, T: Into<Value<'a>>> From<T> for Property<'a> {
    #[inline]
    fn from(value: T) -> Self {
        Self { value: value.into(), unindexed: false, meaning: None }
    }
}

macro_rules! accessors {
    ($($(#[$doc:meta])* $name:ident -> $output:ty: $pattern:pat => $result:expr;)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name(&self) -> Option<$output> {
            if let $pattern = self { Some($result) } else { None }
        }
    )*};
}

impl<'a> Value<'a> {
    /// An array of `elements`.
    pub fn array(elements: impl IntoIterator<Item: Into<Property<'a>>>) -> Self {
        Self::Array(elements.into_iter().map(Into::into).collect())
    }

    /// A blob of `bytes`. No `Vec` converts by itself, since `vec![1, 2]` could as well be an array.
    #[inline]
    pub fn blob(bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self::Blob(bytes.into())
    }

    /// The value, if it is a number. An integer gives the nearest double.
    #[inline]
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Double(value) => Some(value),
            Self::Integer(value) => Some(value as f64),
            _ => None,
        }
    }

    accessors! {
        /// The value, if it is a boolean.
        as_bool -> bool: Self::Boolean(value) => *value;
        /// The value, if it is an integer.
        as_i64 -> i64: Self::Integer(value) => *value;
        /// The value, if it is a timestamp.
        as_timestamp -> Timestamp: Self::Timestamp(value) => *value;
        /// The value, if it is a key.
        as_key -> &Key: Self::Key(value) => value;
        /// The value, if it is a string.
        as_str -> &str: Self::String(value) => value;
        /// The value, if it is a blob.
        as_blob -> &[u8]: Self::Blob(value) => value;
        /// The value, if it is a geo point.
        as_geo_point -> GeoPoint: Self::GeoPoint(value) => *value;
        /// The value, if it is an embedded entity.
        as_entity -> &Embedded: Self::Entity(value) => value;
        /// The elements, if the value is an array.
        as_array -> &[Property<'a>]: Self::Array(value) => value;
    }

    /// The name of the value's type, as messages give it.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean(_) => "boolean",
            Self::Integer(_) => "integer",
            Self::Double(_) => "double",
            Self::Timestamp(_) => "timestamp",
            Self::Key(_) => "key",
            Self::String(_) => "string",
            Self::Blob(_) => "blob",
            Self::GeoPoint(_) => "geo point",
            Self::Entity(_) => "embedded entity",
            Self::Array(_) => "array",
        }
    }

    /// Copies whatever is borrowed.
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Boolean(value) => Value::Boolean(value),
            Self::Integer(value) => Value::Integer(value),
            Self::Double(value) => Value::Double(value),
            Self::Timestamp(value) => Value::Timestamp(value),
            Self::Key(value) => Value::Key(value),
            Self::String(value) => value.into_owned().into(),
            Self::Blob(value) => Value::blob(value.into_owned()),
            Self::GeoPoint(value) => Value::GeoPoint(value),
            Self::Entity(value) => Value::Entity(value),
            Self::Array(values) => Value::array(values.into_iter().map(Property::into_owned)),
        }
    }
}

macro_rules! conversions {
    ($($variant:ident: $($source:ty),*;)*) => {$($(
        impl<'a> From<$source> for Value<'a> {
            #[inline]
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*)*};
}

conversions! {
    Boolean: bool;
    Integer: i8, i16, i32, i64, u16, u32;
    Double: f32, f64;
    Timestamp: Timestamp;
    Key: Key;
    String: &'a str, &'a String, String, Cow<'a, str>;
    GeoPoint: GeoPoint;
    Entity: Embedded;
}

impl From<&Key> for Value<'_> {
    fn from(key: &Key) -> Self {
        key.clone().into()
    }
}

impl From<Properties> for Value<'_> {
    fn from(properties: Properties) -> Self {
        Embedded { key: None, properties }.into()
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
