//! What a store already has of the kinds of an input, which that should not contradict unawares.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use kindred_db::{Db, Id, Key, Property, Query, Value};

use super::KeyRule;
use super::key_rule::NumericKeys;

const SAMPLED_ENTITIES: usize = 100;

/// It goes by the first entities of a kind.
#[derive(Default)]
pub struct Precedent {
    /// The kind's properties, each with the names of the types that it has, other than null.
    pub(super) types: BTreeMap<String, BTreeSet<&'static str>>,
    /// What numbers are in the keys of the kind, and of the parents' kind, if they are all one thing.
    pub(super) numeric_keys: [Option<NumericKeys>; 2],
}

impl Precedent {
    /// Of the kinds that `rule` names.
    pub fn of(db: &Db, namespace: &str, rule: &KeyRule) -> Result<Self> {
        let mut precedent = Self::default();
        for (position, kind) in [&rule.kind, &rule.parent_kind].into_iter().enumerate() {
            let Some(kind) = kind.as_deref() else { continue };
            let mut seen = BTreeSet::new();
            let mut note = |id: Option<Id<'_>>| match id {
                Some(Id::Number(_)) => seen.insert(NumericKeys::Ids),
                Some(Id::Name(name)) if super::key_rule::id_in(name).is_some() => {
                    seen.insert(NumericKeys::Names)
                }
                _ => false,
            };
            for entity in
                db.query(Query::kind(kind).namespace(namespace).limit(SAMPLED_ENTITIES as u64))?
            {
                let entity = entity?;
                note(entity.key.path().last().map(|own| own.id));
                for (name, Property { value, .. }) in entity.iter().filter(|_| position == 0) {
                    let types = precedent.types.entry(name.to_owned()).or_default();
                    types.extend((value != Value::Null).then(|| value.type_name()));
                }
            }
            // Children may have come before their parents.
            let starts = [Key::id(kind, i64::MIN)?, Key::name(kind, "1")?];
            for start in starts.into_iter().filter(|_| position == 1 || rule.parent.is_none()) {
                let first = db.scan(start.in_namespace(namespace)?..)?.next().transpose()?;
                let key = first.map(|entity| entity.key).filter(|key| key.namespace() == namespace);
                note(
                    key.as_ref()
                        .and_then(|key| key.path().next())
                        .filter(|root| root.kind == kind)
                        .map(|root| root.id),
                );
            }
            precedent.numeric_keys[position] = seen.pop_first().filter(|_| seen.is_empty());
        }
        Ok(precedent)
    }
}
