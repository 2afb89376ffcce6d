//! How a record that has no key of its own gets one.

use anyhow::{Context, Result, bail, ensure};
use kindred_db::{Element, Id, Key, Partition, Properties, Value};

use crate::keys;
use crate::streams::output::{listed, quoted_start};

/// The flags that say so.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Keys, for records that have no \"__key__\"")]
pub struct KeyRule {
    /// Their kind; without --key they get ids
    #[arg(long)]
    pub kind: Option<String>,
    /// The column or property with each one's name, or if it is an integer its id
    #[arg(long, value_name = "COLUMN", requires = "kind")]
    pub key: Option<String>,
    /// The one with its parent's key, such as Customer:alice; if that is empty, it is a root
    #[arg(long, value_name = "COLUMN", requires = "kind")]
    pub parent: Option<String>,
    /// The parent is a root of this kind, and --parent has only its name or id
    #[arg(long, value_name = "KIND", requires = "parent")]
    pub parent_kind: Option<String>,
}

impl KeyRule {
    /// The key of a record with these values for `--key` and `--parent`.
    pub(super) fn make(&self, own: Option<Value<'_>>, parent: Option<Value<'_>>) -> Result<Key> {
        let kind =
            self.kind.as_deref().context("there is no \"__key__\"; name the kind with --kind")?;
        let is_given = |value: &Value<'_>| *value != Value::Null && value.as_str() != Some("");
        let parent = parent.filter(is_given).map(|value| self.parent(&value));
        let parent = parent.transpose().with_context(|| cannot_be("the parent", &self.parent))?;
        let child = || {
            let id = match &own {
                None if self.key.is_none() => Id::Incomplete,
                None => {
                    bail!("it is empty; fill it in, or leave out --key to give all records ids")
                }
                Some(value) => id_of(value)?,
            };
            let partition = parent.as_ref().map_or(Partition::DEFAULT, Key::partition);
            let path = parent.iter().flat_map(Key::path).chain([Element { kind, id }]);
            Ok(Key::from_path(partition, path)?)
        };
        child().with_context(|| cannot_be("the key", &self.key.clone().or(self.kind.clone())))
    }

    /// The key of a record that has these properties, and whether one of them is `--parent`.
    pub(super) fn apply(&self, properties: &Properties) -> Result<(Key, bool)> {
        let names: Vec<&str> = properties.iter().map(|(name, _)| name).collect();
        let value = |wanted: &Option<String>| {
            let position = wanted.as_deref().map(|wanted| find_name(&names, wanted)).transpose()?;
            anyhow::Ok(position.flatten().and_then(|position| properties.get(names[position])))
        };
        let own = value(&self.key)?;
        if let (Some(wanted), None) = (&self.key, &own) {
            bail!(
                "there is no property {} for --key, only {}",
                quoted_start(wanted),
                listed(&names)
            );
        }
        let parent = value(&self.parent)?;
        let has_parent = parent.is_some();
        Ok((self.make(own, parent)?, has_parent))
    }

    fn parent(&self, value: &Value<'_>) -> Result<Key> {
        const WAY_OUT: &str = "write it like Customer:alice, or give its kind with --parent-kind";
        let parent = match (value, &self.parent_kind) {
            (Value::Key(key), _) => Key::clone(key),
            (_, Some(kind)) => {
                Key::from_path(Partition::DEFAULT, [Element { kind, id: id_of(value)? }])?
            }
            (Value::String(text), None) => keys::parse(text)
                .with_context(|| format!("{} is not a key; {WAY_OUT}", quoted_start(text)))?,
            (_, None) => bail!("it is of the type {}; {WAY_OUT}", value.type_name()),
        };
        ensure!(parent.is_complete(), "{} has no kind; {WAY_OUT}", quoted_start(parent.kind()));
        Ok(parent)
    }
}

fn cannot_be(what: &str, name: &Option<String>) -> String {
    format!("{} cannot give {what}", quoted_start(name.as_deref().unwrap_or_default()))
}

fn id_of<'a>(value: &'a Value<'_>) -> Result<Id<'a>> {
    match value {
        Value::String(name) => Ok(Id::Name(name)),
        Value::Integer(id) => Ok(Id::Number(*id)),
        other => {
            bail!("it must be a string or an integer, and is of the type {}", other.type_name())
        }
    }
}

/// Which of `names` is `wanted`, or failing that differs from it only in letter case.
pub(super) fn find_name(names: &[impl AsRef<str>], wanted: &str) -> Result<Option<usize>> {
    let names = || names.iter().map(AsRef::as_ref).enumerate();
    if let Some((position, _)) = names().find(|(_, name)| *name == wanted) {
        return Ok(Some(position));
    }
    let folded = wanted.to_lowercase();
    let mut alike = names().filter(|(_, name)| name.to_lowercase() == folded);
    match (alike.next(), alike.next()) {
        (Some((_, one)), Some((_, other))) => bail!(
            "{} could be {} or {}; give it in the letter case of one",
            quoted_start(wanted),
            quoted_start(one),
            quoted_start(other)
        ),
        (found, _) => Ok(found.map(|(position, _)| position)),
    }
}
