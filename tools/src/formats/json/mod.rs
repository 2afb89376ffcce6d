//! Entities as JSON, in two forms: plain JSON for people, and Datastore's, which loses nothing.

pub mod datastore;
mod node;
pub mod plain;
mod reader;
mod source;
pub mod types;

use std::borrow::Cow;
use std::collections::BTreeSet;

use anyhow::{Context, Result};
use kindred_db::{Key, Properties, Property};
use kindred_format::entity::quantity;
use serde_json::{Map, Value as Json};

pub use self::node::{Members, Node};
pub use self::reader::Objects;
pub use self::source::JsonSource;
use super::{Form, Names, Origin};

/// The member of a plain object that holds its key.
pub const KEY: &str = "__key__";

/// An entity as a file gives it.
#[derive(Debug, PartialEq)]
pub struct Record {
    /// Its key, unless it is plain and has none.
    pub key: Option<Key>,
    /// Its properties.
    pub properties: Properties,
    /// Which form it was in.
    pub form: Form,
    /// What it says of the store that it was exported from.
    pub origin: Option<Origin>,
}

impl Record {
    /// Reads an object in either form. Key values of the project `own_project` lose their project
    /// id, as the keys of its entities do in the store.
    pub fn read(node: Node<'_>, own_project: &str) -> Result<Self> {
        Self::read_with(node, own_project, |name, node, _| {
            plain::check_name(name).and_then(|()| plain::read_value(node)).map(Property::from)
        })
    }

    /// The same, with `read_member` for each member of a plain object, whose name and description it may change.
    fn read_with(
        node: Node<'_>,
        own_project: &str,
        mut read_member: impl FnMut(
            &mut Cow<'_, str>,
            Node<'_>,
            Option<&mut Json>,
        ) -> Result<Property<'static>>,
    ) -> Result<Self> {
        let mut members = node.check_size()?.object()?;
        let origin = members.take(Origin::MEMBER, |node| Origin::parse(node.text()))?;
        if datastore::is_entity(&members) {
            // No flag of the import mends a member here, so none is to be offered.
            let entity = datastore::read_entity(members, own_project)
                .map_err(|it| anyhow::anyhow!("{it:#}"))?;
            let met = entity.key.as_ref().map_or("", |key| key.partition().project());
            let origin = origin.or_else(|| {
                Origin::implied_by(
                    node.text(),
                    if own_project.is_empty() { met } else { own_project },
                )
            });
            return Ok(Self {
                key: entity.key,
                properties: entity.properties,
                form: Form::Exact,
                origin,
            });
        }
        let key = plain::take_key(&mut members)?;
        let listed = members.take(types::TYPES, |node| {
            serde_json::from_str(node.text())
                .with_context(|| format!("\"{}\" must be an object", types::TYPES))
        });
        let (mut by_given_name, mut listed): (Map<_, _>, _) =
            (listed?.unwrap_or_default(), Map::new());
        let mut rounded = BTreeSet::new();
        let members = members.properties(|name, node| {
            let mut description = by_given_name.remove(&**name);
            let property = read_member(name, node, description.as_mut())?;
            listed.extend(description.map(|it| (name.to_string(), it)));
            rounded.extend(node.has_double(quantity::is_rounded).then(|| name.to_string()));
            Ok(property)
        })?;
        let (count, mut properties) = (members.len(), Properties::from_iter(members));
        anyhow::ensure!(properties.len() == count, "--rename gives two members one name");
        if !listed.is_empty() {
            properties.check()?;
            properties = types::restore(&listed, &properties, &|name| rounded.contains(name))?;
        }
        // The others show that they were listed, so they need not speak for every record of the file.
        let plain = properties
            .iter()
            .filter(|(name, it)| listed.contains_key(*name) && types::is_plain(it));
        let declared = plain.take(listed.len()).map(|(name, _)| name.to_owned()).collect();
        let form = Form::Plain(Names { declared, rounded, ..Names::default() });
        Ok(Self { key, properties, form, origin })
    }
}
