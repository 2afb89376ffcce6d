//! Entities as JSON, in two forms: plain JSON for people, and Datastore's, which loses nothing.

pub mod datastore;
mod node;
pub mod plain;
mod reader;

use anyhow::Result;
use kindred_db::{Key, Properties};

pub use self::node::{Members, Node};
pub use self::reader::JsonSource;
#[cfg(feature = "testing")]
pub use self::reader::Objects;

/// The member of a plain object that holds its key.
pub const KEY: &str = "__key__";

/// An entity as a file gives it.
#[derive(Debug, PartialEq)]
pub struct Record {
    /// Its key, unless it is plain and has none.
    pub key: Option<Key>,
    /// Its properties.
    pub properties: Properties,
    /// Whether it was in Datastore's form.
    pub is_datastore: bool,
}

impl Record {
    /// Reads an object in either form. Key values of the project `own_project` lose their project
    /// id, as the keys of its entities do in the store.
    pub fn read(node: Node<'_>, own_project: &str) -> Result<Self> {
        let members = node.object()?;
        let is_datastore = datastore::is_entity(&members);
        let embedded = match is_datastore {
            true => datastore::read_entity(members, own_project)?,
            false => plain::read_entity(members)?,
        };
        Ok(Self { key: embedded.key, properties: embedded.properties, is_datastore })
    }
}

/// A double as JSON, which has no numbers for the three that are not finite.
fn double(value: f64) -> serde_json::Value {
    match value {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if value.is_nan() => "NaN".into(),
        _ => value.into(),
    }
}
