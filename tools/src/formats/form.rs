//! What a format cannot show of an entity is taken from the stored one, so that what is read out and
//! written back changes only where it has been edited.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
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
    /// Some records of each of those.
    Mixed,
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
    /// Those whose type some records state and others do not.
    pub disputed: BTreeSet<String>,
}

impl Form {
    /// Makes this the form of a file that also has a record in the form `other`.
    pub fn join(&mut self, other: Self) {
        match (self, other) {
            (Self::Exact, Self::Exact) => {}
            (Self::Plain(all), Self::Plain(more)) => {
                all.disputed.extend(all.declared.symmetric_difference(&more.declared).cloned());
                all.declared.retain(|name| more.declared.contains(name));
                all.rounded.extend(more.rounded);
            }
            (own, _) => *own = Self::Mixed,
        }
    }

    /// `new`, with the types and marks of `stored` wherever its values can have them.
    ///
    /// Where the records of a file differ in what they state, `new` must need nothing from `stored`.
    pub fn complete(&self, new: Properties, stored: &Properties) -> Result<Properties> {
        match self {
            Self::Exact => Ok(new),
            _ if stored.check().is_err() => Ok(new),
            Self::Mixed if Self::Plain(Names::default()).complete(new.clone(), stored)? == new => {
                Ok(new)
            }
            Self::Mixed => bail!(
                "the stored entity has types or marks that this record lacks, and the input mixes plain \
                 JSON with Datastore's; import each form by itself"
            ),
            Self::Plain(names) | Self::Table(names) => {
                let is_rounded = |name: &str| names.rounded.contains(name);
                let all = self.complete_all(&new, stored, &names.declared, &is_rounded)?;
                let mut disputed =
                    new.iter().filter(|(name, it)| names.disputed.contains(*name) && is_plain(it));
                match disputed.find(|(name, it)| all.property(name).as_ref() != Some(it)) {
                    Some((name, _)) => bail!(
                        "property {} is stored with another type or mark, and only some records list it in \
                         \"__types__\"; list it in each, or import those records by themselves",
                        quoted_start(name)
                    ),
                    None => Ok(all),
                }
            }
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
