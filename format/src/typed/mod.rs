//! Rust types to and from encoded properties, through serde and with no form in between.
//!
//! Keys, timestamps and geo points have no serde type, so they travel as newtypes with reserved
//! names. Where serde buffers a value without knowing its type, as `flatten` does, they travel as
//! maps with one entry under the same name, which no stored property can have.

mod de;
mod error;
mod impls;
mod names;
mod origin;
mod ser;
mod unknown;

use std::num::NonZeroU32;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::error::MismatchError;
pub use self::ser::to_properties;
pub use self::unknown::{field_names, keep_unknown};
use crate::entity::{Body, EncodedProperties, Properties, Property, Value, quantity};

const KEY: &str = "__key__";
const TIMESTAMP: &str = "__timestamp__";
const GEO_POINT: &str = "__geo_point__";
const UNTYPED_ENTITY: &str = "__entity__";

/// The meanings that change how a value compares, each with the name of the newtype that carries it.
const MEANINGS: [(NonZeroU32, &str); 4] = [
    (quantity::DECIMAL, "__decimal__"),
    (quantity::TIME, "__time__"),
    (quantity::TIME_PARTS, "__time_parts__"),
    (quantity::USER, "__user__"),
];

/// An array cannot hold an array, so an inner one becomes this one property of an embedded entity.
pub const INNER_ARRAY: &str = "[]";

impl Properties {
    /// The fields of a struct, or the entries of a map.
    pub fn from_serde<T: Serialize + ?Sized>(value: &T) -> Result<Self, MismatchError> {
        to_properties(value, &[])
    }

    /// Reads the properties into a struct or a map, which may borrow text and bytes from them.
    ///
    /// ```
    /// # use kindred_format::entity::Properties;
    /// #[derive(serde::Deserialize)]
    /// struct Order<'a> { status: &'a str, coupon: Option<String> }
    ///
    /// let properties = Properties::new().with("status", "paid").with("total", 19.5);
    /// let order: Order = properties.to_serde()?;
    /// assert_eq!((order.status, order.coupon), ("paid", None));
    /// # Ok::<(), kindred_format::typed::MismatchError>(())
    /// ```
    pub fn to_serde<'a, T: Deserialize<'a>>(&'a self) -> Result<T, MismatchError> {
        from_body(self.body())
    }
}

impl Property<'_> {
    /// What a model would store for a field that holds `value`. An integer that is too large for that
    /// gives a decimal.
    pub fn from_serde<T: Serialize + ?Sized>(
        value: &T,
    ) -> Result<Property<'static>, MismatchError> {
        ser::to_property(value)
    }
}

impl Value<'_> {
    /// Reads the value as a model's field would. This is how a sum of decimals becomes one.
    pub fn to_serde<T: DeserializeOwned>(&self) -> Result<T, MismatchError> {
        de::from_value(self)
    }
}

/// Reads `body` into a struct or a map, which may borrow text and bytes from it.
pub fn from_body<'a, T: Deserialize<'a>>(body: Body<'a>) -> Result<T, MismatchError> {
    T::deserialize(de::ValueDeserializer::entity(body))
}
