//! What a format cannot show of an entity is taken from the stored one, so that what is read out and
//! written back changes only where it has been edited.

use std::collections::{BTreeMap, BTreeSet};

use kindred_db::{Properties, Property, Value};
use kindred_format::entity::quantity;

use super::Type;
use super::json::plain::write_text;
use super::json::types::{convert, hidden_type};

/// How much a format shows. The lossy ones have the names of the properties whose type the user has stated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form {
    /// Every type and mark, as Datastore's formats do.
    Exact,
    /// The types of JSON.
    Plain(BTreeSet<String>),
    /// Only text.
    Table(BTreeSet<String>),
}

impl Form {
    /// `new`, with the types and marks of `stored` wherever its values can have them.
    pub fn complete(&self, new: Properties, stored: &Properties) -> Properties {
        match self {
            Self::Plain(declared) | Self::Table(declared) if stored.check().is_ok() => {
                self.complete_all(&new, stored, declared)
            }
            _ => new,
        }
    }

    fn complete_all(
        &self,
        new: &Properties,
        stored: &Properties,
        declared: &BTreeSet<String>,
    ) -> Properties {
        let mut stored =
            BTreeMap::from_iter(stored.iter().filter(|(name, _)| !declared.contains(*name)));
        let mut all = Vec::from_iter(new.iter());
        for (name, property) in &mut all {
            stored.remove(name).inspect(|model| self.complete_one(property, model));
        }
        let has_no_cell = |value: &Value<'_>| *value == Value::Null || value.as_str() == Some("");
        let unseen = stored
            .into_iter()
            .filter(|(_, it)| matches!(self, Self::Table(_)) && has_no_cell(&it.value));
        unseen.chain(all).collect()
    }

    fn complete_one(&self, new: &mut Property<'_>, stored: &Property<'_>) {
        let is_table = matches!(self, Self::Table(_));
        if is_table && write_text(&new.value) == write_text(&stored.value) {
            *new = stored.clone().into_owned();
            return;
        }
        if let Some(decimal) =
            quantity::to_decimal(&new.value).filter(|_| stored.meaning == Some(quantity::DECIMAL))
        {
            new.value = decimal.value;
        }
        let wanted = match (&mut new.value, &stored.value) {
            (Value::Entity(own), Value::Entity(model)) => {
                own.properties =
                    self.complete_all(&own.properties, &model.properties, &BTreeSet::new());
                None
            }
            (Value::Array(own), Value::Array(models)) => {
                let sort = |it: &Property<'_>| (it.value.type_name(), it.unindexed, it.meaning);
                let first =
                    models.first().filter(|first| models.iter().all(|it| sort(it) == sort(first)));
                let is_aligned = own.len() == models.len();
                for (position, element) in own.iter_mut().enumerate() {
                    let model = if is_aligned { models.get(position) } else { first };
                    model.inspect(|model| self.complete_one(element, model));
                }
                None
            }
            // Tools such as jq write 2.0 as 2.
            (&mut Value::Integer(own), &Value::Double(model)) if own as f64 == model => {
                new.value = Value::Double(model);
                None
            }
            (Value::Integer(_), Value::Double(_)) => is_table.then_some(Type::Double),
            (Value::String(_) | Value::Entity(_), model) => hidden_type(model),
            _ => None,
        };
        if let Some(converted) = wanted.and_then(|wanted| convert(&new.value, wanted)) {
            new.value = converted.value;
        }
        if new.value.type_name() == stored.value.type_name() {
            (new.unindexed, new.meaning) = (stored.unindexed, stored.meaning);
        }
    }
}
