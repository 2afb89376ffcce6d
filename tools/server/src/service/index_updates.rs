//! How many entries of Datastore's built-in indexes a write would change: one for the entity's kind,
//! and two for each indexed value.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use kindred_db::{Properties, Property, Value};
use kindred_format::index::Collator;

pub(super) fn count(old: Option<&Properties>, new: Option<&Properties>) -> usize {
    if old == new {
        return 0;
    }
    let [before, after] = [(old, new), (new, old)].map(|(own, other)| {
        let (mut entries, mut path) = (Vec::new(), Vec::with_capacity(128));
        let mut others = other.into_iter().flatten().peekable();
        for (name, property) in own.filter(|it| it.check().is_ok()).into_iter().flatten() {
            while others.next_if(|(other, _)| *other < name).is_some() {}
            // Most properties stay as they are.
            if others.peek().is_none_or(|(other, same)| *other != name || *same != property) {
                path.clear();
                path.extend(name.bytes().chain([b'.']));
                add(&mut entries, &mut path, &property);
            }
        }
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
