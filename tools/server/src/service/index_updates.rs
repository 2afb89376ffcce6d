//! How many entries of Datastore's built-in indexes a write would change: one for the entity's kind,
//! and two for each indexed value.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use kindred_db::{Properties, Property, Value};
use kindred_format::index::Collator;

pub(super) fn count(old: Option<&Properties>, new: Option<&Properties>) -> usize {
    let [before, after] = [old, new].map(|properties| {
        let mut entries = Vec::new();
        properties
            .filter(|it| it.check().is_ok())
            .inspect(|it| add_all(&mut entries, &mut Vec::new(), it));
        entries.sort_unstable();
        entries.dedup();
        entries
    });
    let kept = before.iter().filter(|entry| after.binary_search(entry).is_ok()).count();
    usize::from(old.is_some() != new.is_some()) + 2 * (before.len() + after.len() - 2 * kept)
}

/// An entry is the hash of its path and its value's code.
fn add_all(entries: &mut Vec<u64>, path: &mut Vec<u8>, properties: &Properties) {
    let len = path.len();
    for (name, property) in properties {
        path.extend(name.bytes().chain([b'.']));
        add(entries, path, &property);
        path.truncate(len);
    }
}

fn add(entries: &mut Vec<u64>, path: &mut Vec<u8>, property: &Property<'_>) {
    match &property.value {
        _ if property.unindexed => {}
        Value::Array(elements) => elements.iter().for_each(|element| add(entries, path, element)),
        Value::Entity(inner) => add_all(entries, path, &inner.properties),
        _ => {
            let len = path.len();
            Collator::default().put(path, property);
            entries.push(BuildHasherDefault::<DefaultHasher>::new().hash_one(&path));
            path.truncate(len);
        }
    }
}
