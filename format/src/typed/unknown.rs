//! Keeps, when a type is saved, the stored properties that it does not know.
//!
//! Serde does not say what a type knows, so the type is tried. It knows a property if that is still there
//! after a load and a save, or if a value that fits no field makes loading fail.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Serialize, forward_to_deserialize_any};

use super::{MismatchError, from_body, to_properties};
use crate::entity::{EncodedProperties, GeoPoint, Properties, Property, Value};
use crate::limits::MAX_NESTING;

/// A changed element of an array is compared with so many on each side of its place.
const MAX_CANDIDATES: usize = 16;

/// `new`, which a `T` gave, with all that `stored` has and a `T` does not know. `None` if there is no such thing.
pub fn keep_unknown<T: Serialize + DeserializeOwned>(
    stored: &Properties,
    new: &Properties,
) -> Option<Properties> {
    let is_flat = || {
        let is_nested = |it: &Property<'_>| matches!(it.value, Value::Entity(_));
        stored.iter().all(|(_, own)| {
            !is_nested(&own) && !own.value.as_array().is_some_and(|all| all.iter().any(is_nested))
        })
    };
    if stored.body().shape == new.body().shape && is_flat()
        || !stored.body().nests_within(MAX_NESTING)
    {
        return None;
    }
    let loaded = from_body::<T>(stored.body()).ok();
    let seen = loaded.and_then(|it| to_properties(&it, &[]).ok()).unwrap_or_default();
    let merged = |choose: &mut Choice<'_>| merge([stored, &seen, new], choose);
    let ignores = |is_tried: &dyn Fn(usize) -> bool| {
        let mut numbers = 0..;
        let misfit = &mut |_: &Property<'_>| {
            numbers.next().filter(|&it| is_tried(it)).map(|_| GeoPoint::default().into())
        };
        from_body::<T>(merged(misfit).body()).is_ok()
    };
    // A type that cannot load what it saves tells nothing, and then nothing is dropped.
    let (keeps_all, mut numbers) = (ignores(&|_| true) || !ignores(&|_| false), 0..);
    let kept = merged(&mut |property| {
        let number = numbers.next();
        (keeps_all || ignores(&|it| Some(it) == number)).then(|| property.clone().into_owned())
    });
    (kept != *new).then_some(kept)
}

/// Is asked, always in the same order, what to put for each stored property that a load and a save lose.
type Choice<'a> = dyn FnMut(&Property<'_>) -> Option<Property<'static>> + 'a;

/// `seen` is what a load and a save make of `stored`.
fn merge([stored, seen, new]: [&Properties; 3], choose: &mut Choice<'_>) -> Properties {
    let (seen, mut merged) = (BTreeMap::from_iter(seen), BTreeMap::from_iter(new));
    for (name, stored) in stored {
        match (seen.get(name), merged.get_mut(name)) {
            (None, None) => merged.extend(choose(&stored).map(|kept| (name, kept))),
            (Some(seen), Some(new)) => merge_value(&stored, seen, new, choose),
            _ => {}
        }
    }
    merged.into_iter().collect()
}

fn merge_value(
    stored: &Property<'_>,
    seen: &Property<'_>,
    new: &mut Property<'_>,
    choose: &mut Choice<'_>,
) {
    // What the program has not changed keeps a meaning that serde has dropped, or stays a timestamp.
    let has_lost_type = stored.meaning.is_some() && seen.meaning.is_none()
        || stored.value.as_timestamp().is_some() && seen.meaning.is_some();
    if has_lost_type && (&seen.value, seen.meaning) == (&new.value, new.meaning) {
        *new = Property { unindexed: new.unindexed, ..stored.clone().into_owned() };
        return;
    }
    match (&stored.value, &seen.value, &mut new.value) {
        (Value::Entity(stored), Value::Entity(seen), Value::Entity(new)) => {
            new.properties = merge([&stored.properties, &seen.properties, &new.properties], choose);
        }
        (Value::Array(stored), Value::Array(seen), Value::Array(new))
            if stored.len() == seen.len() =>
        {
            for (origin, new) in origins(seen, new).into_iter().zip(new) {
                let earlier = origin.and_then(|it| stored.get(it).zip(seen.get(it)));
                if let Some((stored, seen)) = earlier.filter(|(one, other)| is_read_as(one, other))
                {
                    merge_value(stored, seen, new, choose);
                }
            }
        }
        _ => {}
    }
}

/// Which of `seen` each of `new` was. One that is unchanged is known wherever it has moved. One that has
/// changed is taken for the one that it shares most values with, if it shares any or has only one.
fn origins(seen: &[Property<'_>], new: &[Property<'_>]) -> Vec<Option<usize>> {
    let content = |element: &Property<'_>| Properties::from([("", element.value.clone())]);
    let mut places = HashMap::<_, VecDeque<_>>::new();
    (0..).zip(seen).for_each(|(place, it)| places.entry(content(it)).or_default().push_back(place));
    let mut found = Vec::from_iter(new.iter().map(|it| places.get_mut(&content(it))?.pop_front()));
    let mut left = BTreeSet::from_iter(places.into_values().flatten());
    let mut pairs = Vec::new();
    for (place, element) in
        new.iter().enumerate().filter(|(place, _)| found.get(*place) == Some(&None))
    {
        let near = left
            .range(..place)
            .rev()
            .take(MAX_CANDIDATES)
            .chain(left.range(place..).take(MAX_CANDIDATES));
        for &origin in near {
            let shared = seen.get(origin).and_then(|it| shared_values(it, element));
            let is_alike =
                shared.map_or(origin == place && seen.len() == new.len(), |count| count > 0);
            pairs.extend(is_alike.then_some((
                Reverse(shared),
                origin.abs_diff(place),
                place,
                origin,
            )));
        }
    }
    pairs.sort_unstable();
    for (.., place, origin) in pairs {
        if let Some(own @ None) = found.get_mut(place) {
            *own = left.take(&origin);
        }
    }
    found
}

/// How many values two embedded entities have in common, unless they have too few for that to tell.
fn shared_values(one: &Property<'_>, other: &Property<'_>) -> Option<usize> {
    let (one, other) = (&one.value.as_entity()?.properties, &other.value.as_entity()?.properties);
    let others = BTreeMap::from_iter(other);
    let is_shared = |(name, own): &(&str, Property<'_>)| {
        own.value != Value::Null && others.get(name) == Some(own)
    };
    (others.len() > 1).then(|| one.iter().filter(is_shared).count())
}

/// Whether two elements in one place are the same one. A set may have put another there.
fn is_read_as(stored: &Property<'_>, seen: &Property<'_>) -> bool {
    let agrees = |stored: &Value<'_>, seen: &Value<'_>| {
        matches!(stored, Value::Entity(_) | Value::Array(_))
            || stored.type_name() != seen.type_name()
            || stored == seen
    };
    match (&stored.value, &seen.value) {
        (Value::Entity(stored), Value::Entity(seen)) => {
            let seen = BTreeMap::from_iter(&seen.properties);
            let mut all = stored.properties.iter();
            all.all(|(name, own)| seen.get(name).is_none_or(|it| agrees(&own.value, &it.value)))
        }
        (stored, seen) => agrees(stored, seen),
    }
}

/// The names that `T` reads, if it is a plain struct.
pub fn field_names<T: DeserializeOwned>() -> Option<&'static [&'static str]> {
    let mut names = None;
    let _ = T::deserialize(Inquiry(&mut names));
    names
}

struct Inquiry<'a>(&'a mut Option<&'static [&'static str]>);

impl<'de> de::Deserializer<'de> for Inquiry<'_> {
    type Error = MismatchError;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, MismatchError> {
        Err(MismatchError::other("it was only an inquiry"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, MismatchError> {
        *self.0 = Some(fields);
        self.deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
