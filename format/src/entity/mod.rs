//! Entities' properties and their values.
//!
//! Properties are always held encoded, as a *shape* (sorted names and types) and the values in
//! that order. Reading one property skips over the others without decoding them.

pub(crate) mod builder;
mod check;
mod datastore_size;
mod encoder;
pub(crate) mod encoding;
pub mod marks;
mod properties;
pub mod quantity;
mod reading;
mod scalars;
mod value;

pub use self::builder::InOrder;
pub use self::check::{EntityError, EntityProblem};
pub use self::datastore_size::{MAX_DATASTORE_ENTITY_BYTES, MAX_DATASTORE_INDEXED_BYTES};
pub use self::datastore_size::{datastore_bytes, datastore_key_bytes};
pub use self::encoder::Encoder;
pub use self::encoding::Body;
pub use self::properties::{EncodedProperties, Properties};
pub use self::reading::{Layout, PropertiesIter};
pub use self::scalars::{GeoPoint, RangeError, Timestamp};
pub use self::value::{Embedded, Property, Value};
