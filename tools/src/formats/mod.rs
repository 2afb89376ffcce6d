//! The files that entities come in and go out in. Each format's reader and writer sit side by side.

mod fields;
mod form;
pub mod index_file;
pub mod json;
mod key_rule;
pub mod managed;
mod origin;
mod precedent;
pub mod table;

use anyhow::{Context, Result};
use kindred_db::{Key, Properties, Property};
use kindred_format::entity::EncodedProperties;
use kindred_format::entity::quantity::{self, Quantity};

pub use self::fields::{FieldOptions, Type};
pub use self::form::{Form, Names};
pub use self::key_rule::KeyRule;
pub use self::origin::Origin;
pub use self::precedent::Precedent;

/// Where a record is in its input: two numbers that only its [`Source`] can put into words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place(pub u64, pub u64);

/// What is done with each entity of an input.
pub type Take<'a> = &'a mut dyn FnMut(Place, Key, Properties) -> Result<()>;

/// An input that can be read any number of times.
pub trait Source: Send {
    /// Passes on each entity. Any error names its place. Key values of the project `own_project` lose
    /// their project id, as the keys of its entities do in the store.
    fn read(&mut self, own_project: &str, take: Take<'_>) -> Result<()>;

    /// The file and the line or offset.
    fn describe(&self, place: Place) -> String;

    /// How much it shows of what has been read.
    fn form(&self) -> Form;

    /// The settings of the store that it is an export of, if what has been read states them.
    fn origin(&self) -> Option<&Origin> {
        None
    }
}

/// Makes sure that an entity decodes completely and is not nested without end, before it is walked.
fn check_stored(key: &Key, properties: &Properties) -> Result<()> {
    properties.body().check().with_context(|| format!("the stored entity {key} breaks the format"))
}

/// The name of the type that `property` compares as.
pub fn compared_type(property: &Property<'_>) -> &'static str {
    match quantity::of(property) {
        Some(Quantity::Decimal(_)) => "decimal",
        Some(Quantity::Time(_)) => "timestamp",
        None => property.value.type_name(),
    }
}

/// Whether a filter with a value of one type can match the other, under natural collation.
pub fn are_comparable(type_name: &str, other: &str) -> bool {
    type_name == other
        || [type_name, other].iter().all(|name| matches!(*name, "integer" | "double" | "decimal"))
}
