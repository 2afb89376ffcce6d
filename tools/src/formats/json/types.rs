//! The member `__types__`, which says beside the values what plain JSON cannot show of them.
//!
//! It mirrors the entity. A value's *description* is words such as `"timestamp unindexed"`; for an
//! embedded entity, an object that describes its members, and under `""` itself; and for an array,
//! what describes every element, or else a list with a description or null for each.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::ValueEnum;
use jiff::tz::TimeZone;
use kindred_db::{GeoPoint, Properties, Property, Value};
use kindred_format::entity::quantity::{self, DECIMAL, TIME};
use serde_json::{Map, Value as Json};

use super::node::InProperty;
use crate::formats::{Type, table};
use crate::keys;
use crate::streams::output::quoted_start;

pub(super) const TYPES: &str = "__types__";

const MAX_WORDS_BYTES: usize = 64;

/// The type of a value that plain JSON writes as one of another.
pub fn hidden_type(value: &Value<'_>) -> Option<Type> {
    match value {
        Value::Timestamp(_) => Some(Type::Timestamp),
        Value::Key(_) => Some(Type::Key),
        Value::Blob(_) => Some(Type::Blob),
        Value::GeoPoint(_) => Some(Type::Geo),
        Value::Double(number) if !number.is_finite() => Some(Type::Double),
        _ => None,
    }
}

/// Whether plain JSON shows all of `property`.
pub fn is_plain(property: &Property<'_>) -> bool {
    description(property, false).is_null()
}

/// The member's content, which is empty if JSON shows all there is.
pub(super) fn describe(properties: &Properties) -> Map<String, Json> {
    // Tools such as jq write 2.0 as 2, and a property that is listed takes nothing from the stored one.
    let listed = properties.iter().filter(|(_, property)| !is_plain(property));
    listed.map(|(name, property)| (name.to_owned(), description(&property, true))).collect()
}

fn description(property: &Property<'_>, names_doubles: bool) -> Json {
    let is_whole = matches!(property.value, Value::Double(number) if number.fract() == 0.0);
    let value_type =
        hidden_type(&property.value).or((names_doubles && is_whole).then_some(Type::Double));
    let words = [
        value_type.map(|it| it.to_string()),
        property.unindexed.then(|| "unindexed".into()),
        property.meaning.map(|meaning| match (meaning, quantity::of(property)) {
            (DECIMAL, Some(_)) => "decimal".into(),
            (TIME, Some(_)) => "time".into(),
            _ => format!("meaning={meaning}"),
        }),
    ];
    let words =
        Some(Vec::from_iter(words.into_iter().flatten()).join(" ")).filter(|it| !it.is_empty());
    match &property.value {
        Value::Array(elements) => {
            let mut each = Vec::from_iter(elements.iter().map(|it| description(it, names_doubles)));
            let is_uniform = each.iter().all(|own| *own == each[0]);
            if is_uniform { each.pop().unwrap_or_default() } else { each.into() }
        }
        Value::Entity(embedded) => {
            let members = embedded
                .properties
                .iter()
                .map(|(name, it)| (name.to_owned(), description(&it, names_doubles)));
            let mut members =
                Map::from_iter(members.filter(|(_, description)| !description.is_null()));
            if members.is_empty() {
                return words.into();
            }
            members.extend(words.map(|words| (String::new(), words.into())));
            members.into()
        }
        _ => words.into(),
    }
}

/// What is left of `description` for a value that has been read as the type which the user has `declared`.
pub(super) fn beside(description: &Json, declared: Type) -> Json {
    let is_mark = |word: &&str| *word == "unindexed" || word.starts_with("meaning=");
    match description {
        _ if declared == Type::Json => description.clone(),
        Json::Array(each) => each.iter().map(|own| beside(own, declared)).collect(),
        Json::String(words) => {
            let (mut marks, types): (Vec<_>, Vec<_>) = words.split_whitespace().partition(is_mark);
            // A meaning belongs to its type, and a decimal has its own.
            if declared == Type::Decimal || types.iter().any(|it| *it != declared.to_string()) {
                marks.retain(|it| *it == "unindexed");
            }
            marks.join(" ").into()
        }
        _ => Json::Null,
    }
}

/// Gives `properties`, which were read as plain JSON, the types and marks that `members` describe.
pub(super) fn restore(
    members: &Map<String, Json>,
    properties: &Properties,
    is_rounded: &dyn Fn(&str) -> bool,
) -> Result<Properties> {
    let restore = |(name, mut property)| {
        let restored = members
            .get(name)
            .map_or(Ok(()), |description| apply(description, &mut property, is_rounded(name)));
        restored.with_context(|| InProperty(String::from(name))).map(|()| (name, property))
    };
    properties.iter().map(restore).collect()
}

fn apply(description: &Json, property: &mut Property<'_>, is_rounded: bool) -> Result<()> {
    match (description, &mut property.value) {
        (Json::Null, _) => Ok(()),
        (Json::Array(each), Value::Array(elements)) if each.len() == elements.len() => {
            each.iter().zip(elements).try_for_each(|(own, element)| apply(own, element, is_rounded))
        }
        (Json::String(_) | Json::Object(_), Value::Array(elements)) => {
            elements.iter_mut().try_for_each(|element| apply(description, element, is_rounded))
        }
        (Json::Object(members), Value::Entity(embedded)) => {
            embedded.properties = restore(members, &embedded.properties, &|_| is_rounded)?;
            members
                .get("")
                .filter(|own| own.is_string())
                .map_or(Ok(()), |own| apply(own, property, is_rounded))
        }
        (Json::String(words), _) if words.len() <= MAX_WORDS_BYTES => {
            check_unrounded(&property.value, is_rounded && words.contains("decimal"))?;
            words.split_whitespace().try_for_each(|word| apply_word(word, property))
        }
        (_, Value::Null) => Ok(()),
        _ => bail!("it does not fit what \"{TYPES}\" has for it; change or remove that"),
    }
}

/// Refuses to make a decimal of a double that may have lost digits.
pub fn check_unrounded(value: &Value<'_>, is_rounded: bool) -> Result<()> {
    ensure!(
        !(is_rounded && matches!(value, Value::Double(_))),
        "it is a decimal, and the input has a number in this member with more digits than a double holds; \
         write decimals in quotes, or import them with --type NAME=decimal"
    );
    Ok(())
}

fn apply_word(word: &str, property: &mut Property<'_>) -> Result<()> {
    if let Some(Ok(meaning)) = word.strip_prefix("meaning=").map(str::parse) {
        property.meaning = Some(meaning);
    } else if ["decimal", "time"].contains(&word) && property.value != Value::Null {
        let time = || property.value.as_str().map(|text| quantity::marked(text.to_owned(), TIME));
        let marked = if word == "decimal" { quantity::to_decimal(&property.value) } else { time() };
        let marked = marked.filter(|it| quantity::of(it).is_some()).with_context(|| {
            format!("it is no {word}, as \"{TYPES}\" says; change the value, or that entry")
        })?;
        (property.value, property.meaning) = (marked.value, marked.meaning);
    } else if ["decimal", "time"].contains(&word) {
    } else if let Ok(wanted) = Type::from_str(word, false) {
        let converted = convert(&property.value, wanted).with_context(|| {
            format!("it is not of the type {wanted}, as \"{TYPES}\" says; change the value, or that entry")
        });
        property.value = converted?.value;
    } else {
        ensure!(word == "unindexed", "{} in \"{TYPES}\" is no type or mark", quoted_start(word));
        property.unindexed = true;
    }
    Ok(())
}

/// The value of the type `wanted` that `value` stands for, if it stands for one exactly. Null stays null.
pub fn convert(value: &Value<'_>, wanted: Type) -> Option<Property<'static>> {
    let text = value.as_str();
    let converted: Value<'static> = match (wanted, value) {
        (Type::Json, _)
        | (_, Value::Null)
        | (Type::String, Value::String(_))
        | (Type::Integer, Value::Integer(_))
        | (Type::Double, Value::Double(_))
        | (Type::Boolean, Value::Boolean(_)) => value.clone().into_owned(),
        (Type::Integer, &Value::Double(number)) => {
            (number.fract() == 0.0 && number.abs() < 1e15).then_some(number as i64)?.into()
        }
        (Type::Double, &Value::Integer(number)) => {
            Some(number as f64).filter(|&double| double as i128 == number.into())?.into()
        }
        (Type::Geo, Value::Entity(point)) if point.properties.len() == 2 => {
            let degrees = |name| point.properties.get_f64(name);
            GeoPoint::new(degrees("latitude")?, degrees("longitude")?).ok()?.into()
        }
        (Type::Integer, _) => text?.parse::<i64>().ok()?.into(),
        (Type::Double, _) => text?.parse::<f64>().ok()?.into(),
        (Type::Decimal, _) => return quantity::to_decimal(value),
        (Type::Boolean, _) => text?.parse::<bool>().ok()?.into(),
        (Type::Timestamp, _) => table::parse_iso(text?)?.timestamp(&TimeZone::UTC)?.into(),
        (Type::Key, _) => keys::parse(text?).ok().filter(kindred_db::Key::is_complete)?.into(),
        (Type::Blob, _) => Value::blob(BASE64_STANDARD.decode(text?).ok()?),
        (Type::String | Type::Geo, _) => return None,
    };
    Some(converted.into())
}
