//! Carries what Datastore refuses in a value: Kindred's own meanings, and an indexed string or blob that is too long.
//!
//! Such a value is sent plain, and unindexed if it is long. Its entity gets one more property, with a
//! line `MARK ELEMENT NAME` for each of them.

use std::collections::HashMap;
use std::num::NonZeroU32;

use super::quantity::{DECIMAL, TIME, TIME_PARTS};
use super::{MAX_DATASTORE_INDEXED_BYTES, Properties, Property, Value};

/// The name of that property.
pub const MARKS: &str = "_kindred_marks";
const MEANINGS: [(&str, NonZeroU32); 3] =
    [("decimal", DECIMAL), ("time", TIME), ("time-parts", TIME_PARTS)];
const LONG: &str = "long";

/// Datastore knows none above this.
const LAST_MEANING: u32 = 24;

/// Whether it is too long for Datastore to index.
pub fn is_long(value: &Value<'_>) -> bool {
    match value {
        Value::String(text) => text.len() > MAX_DATASTORE_INDEXED_BYTES,
        Value::Blob(bytes) => bytes.len() > MAX_DATASTORE_INDEXED_BYTES,
        _ => false,
    }
}

fn elements<'p, 'a>(property: &'p mut Property<'a>) -> &'p mut [Property<'a>] {
    match property {
        Property { value: Value::Array(elements), .. } => elements,
        single => std::slice::from_mut(single),
    }
}

/// Whether Datastore would refuse `meaning` as one that only Kindred knows.
pub fn is_own(meaning: NonZeroU32) -> bool {
    MEANINGS.iter().any(|(_, own)| *own == meaning)
}

fn line(word: &str, position: usize, name: &str) -> Property<'static> {
    Property::unindexed(format!("{word} {position} {name}"))
}

/// The line for the value at `position` under `name`, if its meaning is one of Kindred's own.
pub fn line_for_meaning(
    element: &Property<'_>,
    position: usize,
    name: &str,
) -> Option<Property<'static>> {
    let (word, _) = MEANINGS.iter().find(|(_, own)| Some(*own) == element.meaning)?;
    Some(line(word, position, name))
}

/// `properties` as Datastore takes them, or why it cannot.
pub fn set_aside(properties: &Properties) -> Result<Properties, String> {
    let (mut all, mut lines) = (Vec::from_iter(properties), Vec::new());
    for (name, property) in &mut all {
        if *name == MARKS {
            return Err(format!("the property name {MARKS} is Kindred's own there"));
        }
        for (position, element) in elements(property).iter_mut().enumerate() {
            if let Some(line) = line_for_meaning(element, position, name) {
                element.meaning = None;
                lines.push(line);
            } else if let Some(meaning) = element.meaning.filter(|it| it.get() > LAST_MEANING) {
                return Err(format!(
                    "property {name:?} has the meaning {meaning}, which Datastore does not know"
                ));
            }
            if is_long(&element.value) && !std::mem::replace(&mut element.unindexed, true) {
                lines.push(line(LONG, position, name));
            }
            if let Value::Entity(inner) = &mut element.value {
                inner.properties = set_aside(&inner.properties)?;
            }
        }
    }
    let marks = (!lines.is_empty()).then(|| (MARKS, Value::Array(lines).into()));
    Ok(all.into_iter().chain(marks).collect())
}

/// Undoes [`set_aside`]. A line whose value another client has changed to another type is ignored.
pub fn restore(properties: Properties) -> Properties {
    let mut all = Vec::from_iter(&properties);
    let lines =
        all.iter().position(|(name, _)| *name == MARKS).map(|position| all.remove(position).1);
    let mut marks = HashMap::<(&str, usize), Vec<&str>>::new();
    for line in lines.iter().filter_map(|lines| lines.value.as_array()).flatten() {
        let mut words = line.value.as_str().unwrap_or_default().splitn(3, ' ');
        if let (Some(word), Some(Ok(position)), Some(name)) =
            (words.next(), words.next().map(str::parse), words.next())
        {
            marks.entry((name, position)).or_default().push(word);
        }
    }
    let mut has_changed = lines.is_some();
    for (name, property) in &mut all {
        for (position, element) in elements(property).iter_mut().enumerate() {
            for word in marks.get(&(*name, position)).into_iter().flatten() {
                match MEANINGS.iter().find(|(own, _)| own == word) {
                    Some((_, meaning)) if element.value.as_str().is_some() => {
                        element.meaning = Some(*meaning)
                    }
                    None if *word == LONG && is_long(&element.value) => element.unindexed = false,
                    _ => {}
                }
            }
            if let Value::Entity(inner) = &mut element.value {
                inner.properties = restore(std::mem::take(&mut inner.properties));
                has_changed = true;
            }
        }
    }
    if has_changed { all.into_iter().collect() } else { properties }
}
