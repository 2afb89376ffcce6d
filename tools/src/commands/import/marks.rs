//! The mark that hides a value from queries. Firestore's emulator sets it on everything that it exports.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use kindred_db::{Properties, Property, Value};

use crate::formats::managed::USER_MEANING;
use crate::streams::output::{listed, message};

/// Clears the marks that `--searchable` names, and notes which there are.
pub struct Marks<'a> {
    /// An empty list means all properties.
    searchable: Option<&'a [String]>,
    unmet: BTreeSet<&'a str>,
    has_indexed: bool,
    has_unindexed: bool,
}

impl<'a> Marks<'a> {
    pub fn new(searchable: Option<&'a [String]>) -> Self {
        let unmet = searchable.into_iter().flatten().map(String::as_str).collect();
        Self { searchable, unmet, has_indexed: false, has_unindexed: false }
    }

    /// `properties` have been checked, so their nesting is bounded.
    #[inline]
    pub fn apply(&mut self, properties: &mut Properties) {
        let Some(names) = self.searchable else {
            if !self.has_indexed {
                properties.iter().for_each(|(_, property)| self.note(&property));
            }
            return;
        };
        let change = |(name, property)| {
            self.unmet.remove(name);
            let is_named = names.is_empty() || names.iter().any(|named| named == name);
            (name, if is_named { cleared(property) } else { property })
        };
        *properties = properties.iter().map(change).collect();
    }

    fn note(&mut self, property: &Property<'_>) {
        match &property.value {
            Value::Array(elements) => elements.iter().for_each(|element| self.note(element)),
            _ if property.unindexed => self.has_unindexed = true,
            _ => self.has_indexed = true,
        }
    }

    pub fn finish(self) -> Result<()> {
        ensure!(
            self.unmet.is_empty(),
            "no entity has the property {} that --searchable names; for one in an embedded entity, name the outer one",
            listed(&Vec::from_iter(self.unmet))
        );
        if self.has_unindexed && !self.has_indexed {
            message(
                "Every property is marked unindexed, so under Datastore's collation no filter or sort order \
                 will see any. Import with --searchable to clear the marks.",
            );
        }
        Ok(())
    }
}

fn cleared(mut property: Property<'_>) -> Property<'_> {
    property.unindexed = false;
    match &mut property.value {
        Value::Array(elements) => *elements = elements.drain(..).map(cleared).collect(),
        // A user's parts are always marked, and it would otherwise not be exported as a user.
        Value::Entity(embedded) if property.meaning.map(u32::from) != Some(USER_MEANING) => {
            embedded.properties =
                embedded.properties.iter().map(|(name, inner)| (name, cleared(inner))).collect();
        }
        _ => {}
    }
    property
}
