//! What a format cannot show of an entity is taken from the stored one, so that what is read out and
//! written back changes only where it has been edited.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use kindred_db::{Properties, Property, Value};
use kindred_format::entity::quantity;

use super::Type;
use super::json::plain::write_text;
use super::json::types::{check_unrounded, convert, hidden_type, is_plain};
use crate::streams::output::quoted_start;

/// How much a format shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form {
    /// Every type and mark, as Datastore's formats do.
    Exact,
    /// The types of JSON.
    Plain(Names),
    /// Only text.
    Table(Names),
}

/// The properties of a lossy format that cannot simply take their stored types.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names {
    /// Those whose type the user has stated.
    pub declared: BTreeSet<String>,
    /// Those with a number that has lost digits by being read as a double.
    pub rounded: BTreeSet<String>,
}

impl Form {
    /// `new`, with the types and marks of `stored` wherever its values can have them.
    pub fn complete(&self, new: Properties, stored: &Properties) -> Result<Properties> {
        match self {
            Self::Plain(Names { declared, rounded }) | Self::Table(Names { declared, rounded })
                if stored.check().is_ok() =>
            {
                self.complete_all(&new, stored, declared, &|name| rounded.contains(name))
            }
            _ => Ok(new),
        }
    }

    fn complete_all(
        &self,
        new: &Properties,
        stored: &Properties,
        declared: &BTreeSet<String>,
        is_rounded: &dyn Fn(&str) -> bool,
    ) -> Result<Properties> {
        let mut stored =
            BTreeMap::from_iter(stored.iter().filter(|(name, _)| !declared.contains(*name)));
        let mut all = Vec::from_iter(new.iter());
        for (name, property) in &mut all {
            let Some(model) = stored.remove(name) else { continue };
            // Then its record has listed its type.
            if matches!(self, Self::Plain(_)) && !is_plain(property) {
                continue;
            }
            self.complete_one(property, &model, is_rounded(name))
                .with_context(|| format!("property {}", quoted_start(name)))?;
        }
        let has_no_cell = |value: &Value<'_>| *value == Value::Null || value.as_str() == Some("");
        let unseen = stored
            .into_iter()
            .filter(|(_, it)| matches!(self, Self::Table(_)) && has_no_cell(&it.value));
        Ok(unseen.chain(all).collect())
    }

    fn complete_one(
        &self,
        new: &mut Property<'_>,
        stored: &Property<'_>,
        is_rounded: bool,
    ) -> Result<()> {
        let is_table = matches!(self, Self::Table(_));
        if stored.meaning == Some(quantity::DECIMAL) {
            check_unrounded(&new.value, is_rounded)?;
            // A double has dropped any zeros at the end.
            let is_same = |text: &&str| match new.value {
                Value::Double(own) => text.parse() == Ok(own) && !quantity::is_rounded(text, own),
                _ => false,
            };
            let same = stored.value.as_str().filter(is_same).map(|text| text.to_owned().into());
            if let Some(decimal) = same.or_else(|| Some(quantity::to_decimal(&new.value)?.value)) {
                new.value = decimal;
            }
        }
        if is_table && write_text(&new.value) == write_text(&stored.value) {
            *new = stored.clone().into_owned();
            return Ok(());
        }
        let wanted = match (&mut new.value, &stored.value) {
            (Value::Entity(own), Value::Entity(model)) => {
                own.properties = self.complete_all(
                    &own.properties,
                    &model.properties,
                    &BTreeSet::new(),
                    &|_| is_rounded,
                )?;
                None
            }
            (Value::Array(own), Value::Array(models)) => {
                let sort = |it: &Property<'_>| (it.value.type_name(), it.unindexed, it.meaning);
                let first =
                    models.first().filter(|first| models.iter().all(|it| sort(it) == sort(first)));
                let is_aligned = own.len() == models.len();
                for (position, element) in own.iter_mut().enumerate() {
                    let model = if is_aligned { models.get(position) } else { first };
                    model.map_or(Ok(()), |model| self.complete_one(element, model, is_rounded))?;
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
        Ok(())
    }
}
