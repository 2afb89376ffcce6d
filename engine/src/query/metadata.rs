//! Which namespaces, kinds and properties a store has, and Datastore's three kinds that list them.

use std::collections::{BTreeMap, BTreeSet};

use kindred_format::entity::{Body, EncodedProperties, Properties, Value, quantity};
use kindred_format::key::{Element, EncodedKey, Id, Key, stored};
use kindred_format::limits::MAX_NESTING;
use kindred_format::space;

use super::compile::Compiled;
use super::{Source, invalid};
use crate::Result;
use crate::record::{Direction, KeyBuffer, KeyRange};
use crate::tree::{Merge, Moment};

fn current_key(merge: &Merge) -> Result<Key> {
    Key::from_encoded(merge.key()).ok_or_else(|| merge.damaged("an entry's key is malformed"))
}

/// A key from each partition that has an entity, in order.
fn partitions(moment: &Moment) -> Result<Vec<Key>> {
    let (mut rest, mut keys) = (KeyRange::prefixed(&[space::ENTITIES]), Vec::new());
    loop {
        let mut merge = moment.merge(rest.clone(), Direction::Forward);
        if !merge.advance_to_live()? {
            return Ok(keys);
        }
        let key = current_key(&merge)?;
        let next = KeyRange::prefixed(&stored::partition_prefix(key.partition())).end;
        if next <= rest.start {
            return Err(merge.damaged("an entry is out of order"));
        }
        rest.start = next;
        keys.push(key);
    }
}

/// The namespaces of one project and database that have an entity, in order.
pub(crate) fn namespaces(moment: &Moment, project: &str, database: &str) -> Result<Vec<String>> {
    let is_ours =
        |key: &Key| (key.partition().project(), key.partition().database()) == (project, database);
    Ok(partitions(moment)?
        .into_iter()
        .filter(is_ours)
        .map(|key| key.namespace().to_owned())
        .collect())
}

/// The kinds that have an entity among the stored keys that start with `partition`, in order.
pub(crate) fn kinds(moment: &Moment, partition: &[u8]) -> Result<Vec<String>> {
    let (range, mut kinds) = (KeyRange::prefixed(partition), BTreeSet::<KeyBuffer>::new());
    match moment.listed_kinds(&range) {
        Some(listed) => {
            for kind in listed {
                let merge = Merge::new(moment.view.store, range.clone(), Direction::Forward);
                let mut merge = moment.add_to(merge.of_kind(Some(&kind)));
                while merge.advance_to_live()? {
                    if stored::kind(merge.key()) == Some(&kind) {
                        kinds.insert(kind);
                        break;
                    }
                }
            }
        }
        None => {
            let mut merge = moment.merge(range, Direction::Forward);
            while merge.advance_to_live()? {
                kinds.extend(stored::kind(merge.key()).map(KeyBuffer::from_slice));
            }
        }
    }
    Ok(kinds.iter().filter_map(|kind| stored::unescape(kind)).collect())
}

type Representations = BTreeMap<String, BTreeSet<&'static str>>;

fn note_properties(body: Body<'_>, prefix: &str, depth: usize, found: &mut Representations) {
    let properties = Properties::from_body(body);
    for (name, property) in properties.iter() {
        let elements = property.value.as_array().unwrap_or(std::slice::from_ref(&property));
        for element in elements.iter().filter(|element| !element.unindexed) {
            let representation = match &element.value {
                Value::Null => "NULL",
                Value::Boolean(_) => "BOOLEAN",
                Value::Integer(_) | Value::Timestamp(_) => "INT64",
                Value::Double(_) => "DOUBLE",
                Value::String(_) | Value::Blob(_) => "STRING",
                Value::GeoPoint(_) => "POINT",
                Value::Key(_) => "REFERENCE",
                Value::Entity(_) if element.meaning == Some(quantity::USER) => "USER",
                Value::Entity(inner) if depth < MAX_NESTING => {
                    note_properties(
                        inner.properties.body(),
                        &format!("{prefix}{name}."),
                        depth + 1,
                        found,
                    );
                    continue;
                }
                Value::Entity(_) | Value::Array(_) => continue,
            };
            found.entry(format!("{prefix}{name}")).or_default().insert(representation);
        }
    }
}

/// Each kind's indexed properties, with the types that they have.
fn properties(moment: &Moment, partition: &[u8]) -> Result<BTreeMap<String, Representations>> {
    let (mut merge, mut kinds) = (moment.subtree(partition), BTreeMap::new());
    while merge.advance_to_live()? {
        if moment.has_expired(merge.key(), merge.record().body.unwrap_or_default()) {
            continue;
        }
        let found = kinds.entry(current_key(&merge)?.kind().to_owned()).or_default();
        note_properties(merge.record().body.unwrap_or_default(), "", 0, found);
    }
    Ok(kinds)
}

/// If the query is of a kind that lists what the store has, gives `source` the entities of that kind.
pub(super) fn provide(query: &Compiled, is_confined: bool, source: &mut Source) -> Result<()> {
    let Some(kind) =
        query.kind.as_deref().filter(|kind| kindred_format::key::is_reserved(kind.as_bytes()))
    else {
        return Ok(());
    };
    let sample = Key::from_encoded(&[&query.partition[..], b"k\0\x19\x01"].concat());
    let sample = sample.expect("a partition and a path make a key");
    let (partition, moment) = (sample.partition(), &source.moment);
    let named = |kind, name| Element { kind, id: Id::Name(name) };
    let mut entities = Vec::new();
    // A name that no key can have, such as a very long dotted path, is left out.
    let mut add = |path: &[Element<'_>], properties: Properties| {
        entities.extend(
            Key::from_path(partition, path.iter().copied()).map(|key| (key, Some(properties))),
        );
    };
    let names;
    let found;
    match kind {
        "__kind__" => {
            names = kinds(moment, &query.partition)?;
            names.iter().for_each(|name| add(&[named(kind, name)], Properties::new()));
        }
        "__namespace__" => {
            names = namespaces(moment, partition.project(), partition.database())?;
            for name in names.iter().filter(|name| !is_confined || *name == partition.namespace()) {
                let id = if name.is_empty() { Id::Number(1) } else { Id::Name(name) };
                add(&[Element { kind, id }], Properties::new());
            }
        }
        "__property__" => {
            found = properties(moment, &query.partition)?;
            for (owner, own) in &found {
                for (name, types) in own {
                    let types = Properties::from([(
                        "property_representation",
                        Value::array(types.iter().copied()),
                    )]);
                    add(&[named("__kind__", owner), named(kind, name)], types);
                }
            }
        }
        _ if kind.starts_with("__Stat_") => {}
        _ => {
            return Err(invalid(format!(
                "{kind} is no kind; of such names there are __kind__, __namespace__ and __property__"
            )));
        }
    }
    entities.sort_by(|(left, _), (right, _)| left.cmp(right));
    source.own_writes = entities;
    Ok(())
}
