//! Keeps, when a type is saved, the stored properties that it does not know.
//!
//! Serde does not say what a type knows, so the type is tried. It knows a property if that is still there
//! after a load and a save, or if a value that fits no field makes loading fail.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Serialize, forward_to_deserialize_any};

use super::{MismatchError, from_body, to_properties};
use crate::entity::{EncodedProperties, GeoPoint, Properties, Property, Value, quantity};
use crate::limits::MAX_NESTING;

/// A changed element of an array is compared with so many on each side of its place.
const MAX_CANDIDATES: usize = 16;
/// More properties than this in one role are taken to be one field of the elements of a collection.
const MAX_TRIED_APART: usize = 16;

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
    let loaded = from_body::<T>(stored.body()).ok().and_then(|it| to_properties(&it, &[]).ok());
    let (seen, fields) = (loaded.as_ref().unwrap_or(new), field_names::<T>());
    let is_own = |name: &str| fields.is_none_or(|all| all.contains(&name));
    let (own, strangers) = stored.iter().partition::<Vec<_>, _>(|(name, _)| is_own(name));
    let own = Properties::from_iter(own);
    let merged = |choose: &mut Choice<'_>| merge([&own, seen, new], choose);

    let (mut lost, mut roles) = (Vec::new(), HashMap::new());
    merged(&mut |role, _| {
        let next = roles.len();
        lost.push((*roles.entry((role.0.to_vec(), role.1.to_owned())).or_insert(next), lost.len()));
        None
    });
    lost.sort_unstable();
    // Puts what `replace` gives for each of `chosen`.
    let with = |chosen: &[Lost], replace: fn(&Property<'_>) -> Property<'static>| {
        let (chosen, mut numbers) = (BTreeSet::from_iter(chosen.iter().map(|it| it.1)), 0..);
        merged(&mut |_, it| numbers.next().filter(|it| chosen.contains(it)).map(|_| replace(it)))
    };
    let ignores =
        |tried: &[Lost]| from_body::<T>(with(tried, |_| GeoPoint::default().into()).body()).is_ok();
    // A type that cannot load what it saves tells nothing, and then nothing is dropped.
    if !lost.is_empty() && ignores(&[]) {
        lost = those_ignored(&lost, &ignores);
    }
    let kept = with(&lost, |it| it.clone().into_owned());
    // A field that is only ever saved is not among the names, and its new value counts.
    let strangers = strangers.into_iter().filter(|(name, _)| seen.get(name).is_none());
    let kept = Properties::from_iter(strangers.chain(&kept));
    (kept != *new).then_some(kept)
}

/// A stored property that a load and a save lose: the number of its role, and its own.
type Lost = (usize, usize);

/// Is asked, always in the same order, what to put for each lost property. Its role is the shape that it was lost
/// from and its name.
type Choice<'a> = dyn FnMut((&[u8], &str), &Property<'_>) -> Option<Property<'static>> + 'a;

/// Halves `lost` until the type `ignores` a part, so that the trials are few however many there are.
fn those_ignored(lost: &[Lost], ignores: &dyn Fn(&[Lost]) -> bool) -> Vec<Lost> {
    match lost {
        _ if ignores(lost) => lost.to_vec(),
        [first, .., last] if first.0 != last.0 || lost.len() <= MAX_TRIED_APART => {
            let (low, high) = lost.split_at(lost.len() / 2);
            [low, high].map(|half| those_ignored(half, ignores)).concat()
        }
        _ => Vec::new(),
    }
}

/// `seen` is what a load and a save make of `stored`.
fn merge([stored, seen, new]: [&Properties; 3], choose: &mut Choice<'_>) -> Properties {
    let shape = seen.body().shape;
    let (seen, mut merged) = (BTreeMap::from_iter(seen), BTreeMap::from_iter(new));
    for (name, stored) in stored {
        match (seen.get(name), merged.get_mut(name)) {
            (None, None) => merged.extend(choose((shape, name), &stored).map(|kept| (name, kept))),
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
    let keeps_type = has_lost_type && (&seen.value, seen.meaning) == (&new.value, new.meaning);
    match (&stored.value, &seen.value, &mut new.value) {
        (Value::Entity(stored), Value::Entity(seen), Value::Entity(new)) => {
            new.properties = merge([&stored.properties, &seen.properties, &new.properties], choose);
        }
        (Value::Array(stored), Value::Array(seen), Value::Array(new)) => {
            let sources = sources(stored, seen);
            for (origin, new) in origins(seen, new).into_iter().zip(new) {
                let earlier =
                    origin.and_then(|it| stored.get((*sources.get(it)?)?).zip(seen.get(it)));
                if let Some((stored, seen)) = earlier {
                    merge_value(stored, seen, new, choose);
                }
            }
        }
        _ => {}
    }
    if keeps_type && stands_for(new, stored) {
        *new = Property { unindexed: new.unindexed, ..stored.clone().into_owned() };
    }
}

/// Whether `new` is `stored`, as exactly as its type allows.
fn stands_for(new: &Property<'_>, stored: &Property<'_>) -> bool {
    let unit = if new.value.as_timestamp().is_some() { 1000 } else { 1 };
    let time = |it| quantity::nanos_of(it).map(|nanos| nanos.div_euclid(unit));
    let number = || stored.value.as_str()?.parse().ok();
    new.value == stored.value
        || new.value.as_str().is_none_or(|_| new.meaning.is_some())
            && time(new).is_some_and(|it| Some(it) == time(stored))
        || new.value.as_f64().is_some_and(|it| Some(it) == number())
}

/// Which of `stored` each of `seen` was loaded from. A set may have moved it, and its fields may have rounded it.
fn sources(stored: &[Property<'_>], seen: &[Property<'_>]) -> Vec<Option<usize>> {
    let entities = seen.iter().filter_map(|it| it.value.as_entity());
    let names = BTreeSet::from_iter(entities.flat_map(|it| &it.properties).map(|(name, _)| name));
    let known_part = |element: &Property<'_>| match element.value.as_entity() {
        Some(all) => {
            Properties::from_iter(all.properties.iter().filter(|it| names.contains(it.0))).into()
        }
        None => element.clone().into_owned(),
    };
    let mut found = origins(&Vec::from_iter(stored.iter().map(known_part)), seen);
    let taken = BTreeSet::from_iter(found.iter().flatten().copied());
    for (place, source) in found.iter_mut().enumerate().filter(|_| stored.len() == seen.len()) {
        *source = source.or((!taken.contains(&place)).then_some(place));
    }
    found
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
