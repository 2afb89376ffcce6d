//! Rust types to and from encoded properties, through serde and with no form in between.
//!
//! Keys, timestamps and geo points have no serde type, so they travel as newtypes with reserved
//! names. Where serde buffers a value without knowing its type, as `flatten` does, they travel as
//! maps with one entry under the same name, which no stored property can have.

mod de;
mod error;
mod impls;
mod names;
mod ser;

use serde::{Deserialize, Serialize};

pub use self::error::MismatchError;
pub use self::ser::to_properties;
use crate::entity::{Body, EncodedProperties, Properties};

const KEY: &str = "__key__";
const TIMESTAMP: &str = "__timestamp__";
const GEO_POINT: &str = "__geo_point__";
const UNTYPED_ENTITY: &str = "__entity__";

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

/// Reads `body` into a struct or a map, which may borrow text and bytes from it.
pub fn from_body<'a, T: Deserialize<'a>>(body: Body<'a>) -> Result<T, MismatchError> {
    T::deserialize(de::ValueDeserializer::entity(body))
}
