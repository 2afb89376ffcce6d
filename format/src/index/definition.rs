//! What a user declares.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt::{self, Write};
use std::hash::{Hash, Hasher};

use crate::key::is_reserved;
use crate::limits::{MAX_INDEX_PROPERTIES, MAX_NAME_BYTES};

/// The name by which filters and sort orders reach an entity's key.
pub const KEY_PROPERTY: &str = "__key__";

/// An index on some properties of one kind, in every namespace.
///
/// Put the properties that queries compare for equality first, and then those that they sort by or
/// compare otherwise. An index serves each property ascending and descending.
///
/// ```
/// # use kindred_format::index::Index;
/// let index = Index::new("Order", ["status", "total"]);
/// assert_eq!(index.to_string(), "Order(status, total)");
/// assert_eq!(index.by_ancestor().to_string(), "Order(status, total) by ancestor");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Index {
    kind: String,
    properties: Vec<String>,
    by_ancestor: bool,
    pub(super) role: Role,
    pub(super) directions: Directions,
}

/// What an index does besides serving queries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Role {
    Plain,
    Unique,
    Expiry,
}

/// For each way in which an index has been declared, the positions of the columns that descend. The key
/// follows the last property. They are no part of what the index is, so all compare equal.
#[derive(Clone, Debug, Eq)]
pub(super) struct Directions(pub BTreeSet<Vec<u8>>);

impl PartialEq for Directions {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Ord for Directions {
    fn cmp(&self, _: &Self) -> Ordering {
        Ordering::Equal
    }
}

impl PartialOrd for Directions {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Directions {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// Has `index` also remember the directions that `same` was declared with.
pub fn add_directions(index: &mut Index, same: &Index) {
    index.directions.0.extend(same.directions.0.iter().cloned());
}

impl Index {
    /// An index on `properties`, which may be dotted paths. Every index ends with the key, so
    /// `__key__` and all after it are left out. With no properties it lists the kind in key order.
    pub fn new(kind: &str, properties: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let names = properties.into_iter().map(|name| name.as_ref().to_owned());
        let properties = names.take_while(|name| name != KEY_PROPERTY).collect();
        let directions = Directions([Vec::new()].into());
        Self {
            kind: kind.to_owned(),
            properties,
            by_ancestor: false,
            role: Role::Plain,
            directions,
        }
    }

    /// An index on `property` that makes each entity of `kind` expire at the time that it has there. An
    /// expired entity is never read, and is deleted in the background. One with null or nothing there stays.
    pub fn expiry(kind: &str, property: &str) -> Self {
        Self { role: Role::Expiry, ..Self::new(kind, [property]) }
    }

    /// Makes it refuse a write that gives two entities of one namespace the same values, or with
    /// [`by_ancestor`](Self::by_ancestor) two of one group. Any number may have null or nothing for one of its properties.
    #[must_use]
    pub fn unique(self) -> Self {
        Self { role: Role::Unique, ..self }
    }

    /// Whether it is [unique](Self::unique).
    pub fn is_unique(&self) -> bool {
        self.role == Role::Unique
    }

    /// Whether it makes entities [expire](Self::expiry).
    pub fn is_expiry(&self) -> bool {
        self.role == Role::Expiry
    }

    /// Notes that queries sort by `property`, or by `__key__`, in descending order. It stays the same
    /// index. The note is kept for [`to_yaml`](Self::to_yaml), since Cloud Datastore needs it.
    #[must_use]
    pub fn descending(mut self, property: &str) -> Self {
        let position = self.columns().enumerate().filter(|(_, name)| *name == property).last();
        let position = position.and_then(|(position, _)| u8::try_from(position).ok());
        let with = |way: &Vec<u8>| {
            Vec::from_iter(BTreeSet::from_iter(way.iter().copied().chain(position)))
        };
        self.directions.0 = self.directions.0.iter().map(with).collect();
        self
    }

    fn columns(&self) -> impl Iterator<Item = &str> {
        self.properties.iter().map(String::as_str).chain([KEY_PROPERTY])
    }

    /// Makes it an index for ancestor queries, which lists an entity under each of its ancestors.
    /// It pays only where an ancestor has many descendants.
    #[must_use]
    pub fn by_ancestor(self) -> Self {
        Self { by_ancestor: true, ..self }
    }

    /// The kind of the entities that it lists.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The properties that it orders them by.
    pub fn properties(&self) -> &[String] {
        &self.properties
    }

    /// Whether it is for ancestor queries.
    pub fn is_by_ancestor(&self) -> bool {
        self.by_ancestor
    }

    /// The index as items of the list in an `index.yaml` file: one for each mix of directions that it has
    /// been declared with.
    pub fn to_yaml(&self) -> String {
        let mut yaml = String::new();
        for columns in self.declarations() {
            yaml += &format!("- kind: {}\n", Name::in_yaml(&self.kind));
            yaml += if self.by_ancestor { "  ancestor: yes\n" } else { "" };
            yaml += if columns.is_empty() { "" } else { "  properties:\n" };
            for (name, is_descending) in columns {
                yaml += &format!("  - name: {}\n", Name::in_yaml(name));
                yaml += if is_descending { "    direction: desc\n" } else { "" };
            }
        }
        yaml
    }

    /// For each mix of directions, the columns that Datastore would list, each with whether it descends.
    #[doc(hidden)]
    pub fn declarations(&self) -> impl Iterator<Item = Vec<(&str, bool)>> {
        self.directions.0.iter().map(|descending| {
            let columns = (0..=u8::MAX).zip(self.columns());
            let columns = columns.map(|(position, name)| (name, descending.contains(&position)));
            columns.filter(|&(name, is_descending)| is_descending || name != KEY_PROPERTY).collect()
        })
    }
}

/// Why no store can have `index`, if none can.
pub fn fault_of(index: &Index) -> Option<String> {
    let mut names = std::iter::once(&index.kind).chain(&index.properties);
    if index.properties.len() > MAX_INDEX_PROPERTIES {
        Some(format!("an index can have at most {MAX_INDEX_PROPERTIES} properties"))
    } else if index.role != Role::Plain && index.properties.is_empty() {
        Some("it needs a property".into())
    } else if index.is_expiry() && (index.by_ancestor || index.properties.len() > 1) {
        Some("expiry goes by one property, and not by ancestor".into())
    } else if names.clone().any(|name| !(1..=MAX_NAME_BYTES).contains(&name.len())) {
        Some(format!("a kind or a property name must have 1 to {MAX_NAME_BYTES} bytes"))
    } else {
        let reserved = "names that start and end with two underscores are reserved";
        names.any(|name| is_reserved(name.as_bytes())).then(|| reserved.into())
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}(", Name::new(&self.kind))?;
        for (position, name) in self.properties.iter().enumerate() {
            write!(f, "{}{}", if position == 0 { "" } else { ", " }, Name::new(name))?;
        }
        f.write_str(match self.role {
            Role::Plain => ")",
            Role::Unique => ") unique",
            Role::Expiry => ") for expiry",
        })?;
        f.write_str(if self.by_ancestor { " by ancestor" } else { "" })
    }
}

/// A name, in quotes wherever it could be taken for anything else.
struct Name<'a> {
    text: &'a str,
    is_plain: bool,
}

impl<'a> Name<'a> {
    fn new(text: &'a str) -> Self {
        let is_plain = text.starts_with(|first: char| first.is_alphabetic() || first == '_')
            && text.chars().all(|other| other.is_alphanumeric() || "_.".contains(other));
        Self { text, is_plain }
    }

    fn in_yaml(text: &'a str) -> Self {
        const WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
        let is_word = WORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
        Self { text, is_plain: Self::new(text).is_plain && !is_word }
    }
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_plain {
            return f.write_str(self.text);
        }
        f.write_char('"')?;
        for character in self.text.chars() {
            match character {
                '"' | '\\' => write!(f, "\\{character}"),
                ' '..='~' => f.write_char(character),
                _ if character.is_alphanumeric() => f.write_char(character),
                _ => write!(f, "\\U{:08x}", u32::from(character)),
            }?;
        }
        f.write_char('"')
    }
}
