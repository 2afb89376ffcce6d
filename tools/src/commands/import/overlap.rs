//! Records whose keys the store already has. Unless a flag says so, none takes a property or a type from it.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use kindred_db::internals::unless_lost;
use kindred_db::{Collation, CommitNumber, Db, Key, Properties, Value};
use kindred_format::entity::{Body, EncodedProperties};

use crate::args::Import;
use crate::formats::{Form, are_comparable};
use crate::streams::output::quoted_start;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Policy {
    Careful,
    Merge,
    Replace,
}

pub struct Overlap {
    policy: Policy,
    form: Form,
    collation: Collation,
}

impl Overlap {
    pub fn new(args: &Import, form: Form, db: &Db) -> Result<Self> {
        let policy = match (args.merge, args.replace) {
            (true, _) => Policy::Merge,
            (_, true) => Policy::Replace,
            _ => Policy::Careful,
        };
        Ok(Self { policy, form, collation: db.settings()?.collation })
    }

    /// What the record `new` makes of the entity that `db` has under `key`, and the version of that, if there is one.
    pub fn with_stored(
        &self,
        db: &Db,
        key: &Key,
        new: Body<'_>,
    ) -> Result<(Properties, Option<CommitNumber>)> {
        let new = Properties::from_body(new);
        match unless_lost(db.get(key))? {
            Some(stored) => Ok((self.outcome(key, new, &stored)?, Some(stored.version))),
            None => Ok((new, None)),
        }
    }

    /// What the entity becomes that is `stored` now.
    pub fn outcome(&self, key: &Key, new: Properties, stored: &Properties) -> Result<Properties> {
        if self.policy == Policy::Replace || new == *stored {
            return Ok(new);
        }
        stored.check()?;
        let new = self.form.complete(new, stored)?;
        match self.policy {
            Policy::Merge => Ok(stored.iter().chain(new.iter()).collect()),
            _ => match self.loss(&new, stored) {
                Some((name, loss)) => bail!(
                    "the store has {key}, whose property {} would {loss}; give --merge to set only the \
                     properties that the input has, or --replace to store its records as they are",
                    quoted_start(&name)
                ),
                None => Ok(new),
            },
        }
    }

    /// The first property of `stored` that `new` lacks or has with another type, and what would befall it.
    fn loss(&self, new: &Properties, stored: &Properties) -> Option<(String, String)> {
        let new = BTreeMap::from_iter(new.iter());
        stored.iter().find_map(|(name, old)| {
            match (&old.value, new.get(name).map(|own| &own.value)) {
                (_, None) => Some((name.to_owned(), "be lost".into())),
                (Value::Entity(old), Some(Value::Entity(new))) => self
                    .loss(&new.properties, &old.properties)
                    .map(|(inner, loss)| (format!("{name}.{inner}"), loss)),
                (old, Some(new)) => self.change(old, new).map(|loss| (name.to_owned(), loss)),
            }
        })
    }

    fn change(&self, old: &Value<'_>, new: &Value<'_>) -> Option<String> {
        let types = |value: &Value<'_>| {
            let mut names = match value {
                Value::Array(elements) => {
                    Vec::from_iter(elements.iter().map(|it| it.value.type_name()))
                }
                single => vec![single.type_name()],
            };
            names.retain(|name| *name != "null");
            names.sort_unstable();
            names.dedup();
            names
        };
        let is_alike = |one: &str, other: &str| {
            one == other || self.collation == Collation::Natural && are_comparable(one, other)
        };
        let (from, to) = match (old, new) {
            (Value::Array(_), Value::Array(_)) | (Value::Null, _) | (_, Value::Null) => {
                (types(old), types(new))
            }
            _ => (vec![old.type_name()], vec![new.type_name()]),
        };
        let strange = to.into_iter().find(|own| !from.iter().any(|other| is_alike(own, other)))?;
        Some(format!(
            "change from the type {} to {strange}, unless --type says otherwise",
            from.first()?
        ))
    }
}
