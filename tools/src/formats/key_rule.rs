//! How a record that has no key of its own gets one.

use anyhow::{Context, Result, bail, ensure};
use kindred_db::{Element, Id, Key, Partition, Properties, Value};

use super::Precedent;
use crate::keys;
use crate::streams::output::{listed, quoted_start};

/// The flags that say so.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Keys, for records that have no \"__key__\"")]
pub struct KeyRule {
    /// Their kind; without --key they get ids
    #[arg(long)]
    pub kind: Option<String>,
    /// The column or property with each one's name, or if it is an integer its id; several make one name
    #[arg(long, value_name = "COLUMN,…", requires = "kind")]
    pub key: Option<String>,
    /// The one with its parent's key, such as Customer:alice; if that is empty, it is a root
    #[arg(long, value_name = "COLUMN", requires = "kind")]
    pub parent: Option<String>,
    /// The parent is a root of this kind, and --parent has only its name or id
    #[arg(long, value_name = "KIND", requires = "parent")]
    pub parent_kind: Option<String>,
    /// What whole numbers in --key and --parent are [default: ids in a column of integers, names among text]
    #[arg(long, value_enum, value_name = "SORT", requires = "kind")]
    numeric_keys: Option<NumericKeys>,
    /// What they are in the store, for the kind and for the parents' kind.
    #[arg(skip)]
    stored: [Option<NumericKeys>; 2],
}

/// The id 17 and the name "17" are different keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(super) enum NumericKeys {
    Ids,
    Names,
}

impl KeyRule {
    /// The same, held to what the store has, except for the key or the parent whose type `is_declared`.
    pub(super) fn beside(&self, precedent: &Precedent, is_declared: [bool; 2]) -> Self {
        let stored = [0, 1].map(|at| precedent.numeric_keys[at].filter(|_| !is_declared[at]));
        Self { stored, ..self.clone() }
    }

    /// The columns that `--key` names, of a record that has `names`.
    pub(super) fn key_names(&self, names: &[impl AsRef<str>]) -> Vec<&str> {
        let is_one = self
            .key
            .as_deref()
            .is_some_and(|key| !key.contains(',') || names.iter().any(|name| name.as_ref() == key));
        self.key
            .iter()
            .flat_map(move |key| key.splitn(if is_one { 1 } else { usize::MAX }, ','))
            .collect()
    }

    /// What one of so many columns of `--key` gives.
    pub(super) fn role(&self, columns: usize, is_integer: bool) -> &'static str {
        match columns {
            1 if is_integer && self.numeric_keys != Some(NumericKeys::Names) => "the key's id",
            1 => "the key's name",
            _ => "part of the key's name",
        }
    }

    /// The key of a record with these values for `--key` and `--parent`.
    pub(super) fn make(&self, own: Option<Value<'_>>, parent: Option<Value<'_>>) -> Result<Key> {
        let kind =
            self.kind.as_deref().context("there is no \"__key__\"; name the kind with --kind")?;
        let is_given = |value: &Value<'_>| *value != Value::Null && value.as_str() != Some("");
        let parent = parent.filter(is_given).map(|value| self.parent(value));
        let parent = parent.transpose().with_context(|| cannot_be("the parent", &self.parent))?;
        let child = || {
            let own = own.map(|value| self.own(value)).transpose()?;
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
        let value = |wanted: &str| {
            anyhow::Ok(find_name(&names, wanted)?.and_then(|at| properties.get(names[at])))
        };
        let part = |wanted: &&str| {
            let missing = || {
                format!(
                    "there is no property {} for --key, only {}",
                    quoted_start(wanted),
                    listed(&names)
                )
            };
            value(wanted)?.with_context(missing).map(Some)
        };
        let own = match &self.key_names(&names)[..] {
            [] => None,
            [only] => part(only)?,
            several => joined(several.iter().map(part))?,
        };
        let parent = self.parent.as_deref().map(value).transpose()?.flatten();
        let has_parent = parent.is_some();
        Ok((self.make(own, parent)?, has_parent))
    }

    /// One odd cell must not turn updates into copies.
    fn own<'a>(&self, value: Value<'a>) -> Result<Value<'a>> {
        let (number, is_id) = match &value {
            Value::Integer(id) => (*id, true),
            Value::String(name) if self.numeric_keys.or(self.stored[0]).is_some() => {
                match id_in(name) {
                    Some(number) => (number, false),
                    None => return Ok(value),
                }
            }
            _ => return Ok(value),
        };
        let (ours, theirs) = match (self.numeric_keys, self.stored[0], is_id) {
            (None, Some(NumericKeys::Ids), false) => ("a name", "ids"),
            (None, Some(NumericKeys::Names), true) => ("an id", "names"),
            (given, ..) => return Ok(as_sort(value, given)),
        };
        bail!(
            "{number} would be {ours}, and the store has such keys as {theirs}; give --numeric-keys ids or \
             --numeric-keys names, or the column's --type"
        )
    }

    fn parent(&self, value: Value<'_>) -> Result<Key> {
        const WAY_OUT: &str = "write it like Customer:alice, or give its kind with --parent-kind";
        let parent = match (&value, &self.parent_kind) {
            (Value::Key(key), _) => Key::clone(key),
            (_, Some(kind)) => {
                // Only the way that the store has them can name a parent.
                let value = as_sort(value, self.stored[1].or(self.numeric_keys));
                Key::from_path(Partition::DEFAULT, [Element { kind, id: id_of(&value)? }])?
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

/// The id that is written as `name`, if one is.
pub(super) fn id_in(name: &str) -> Option<i64> {
    name.parse().ok().filter(|&id: &i64| id != 0 && id.to_string() == name)
}

fn as_sort(value: Value<'_>, sort: Option<NumericKeys>) -> Value<'_> {
    match (&value, sort) {
        (Value::Integer(id), Some(NumericKeys::Names)) => id.to_string().into(),
        (Value::String(name), Some(NumericKeys::Ids)) => id_in(name).map_or(value, Value::from),
        _ => value,
    }
}

/// The name that several values make: their texts with commas between, and a backslash before their
/// own commas and backslashes. There is none if one of them is missing.
pub(super) fn joined<'a>(
    parts: impl Iterator<Item = Result<Option<Value<'a>>>>,
) -> Result<Option<Value<'static>>> {
    let text = |part: Value<'_>| {
        super::json::plain::write_text(&part).replace('\\', "\\\\").replace(',', "\\,")
    };
    let texts = parts.map(|part| Ok(part?.map(text).filter(|text| !text.is_empty())));
    Ok(texts.collect::<Result<Option<Vec<_>>>>()?.map(|texts| texts.join(",").into()))
}

fn id_of<'a>(value: &'a Value<'_>) -> Result<Id<'a>> {
    match value {
        Value::String(name) => Ok(Id::Name(name)),
        Value::Integer(0) => bail!("0 cannot be an id; --numeric-keys names makes names of all"),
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
