//! What Kindred keeps in a namespace of its own: the collation, and a *note* of the forms that each property has had.
//!
//! An index cannot tell what it leaves out, nor an integer from the timestamp that it takes for the same. So the
//! commit that first gives a property such a form also notes that, and a query reads the notes before it relies on an index.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use kindred_db::internals::errors::unsupported;
use kindred_db::{Collation, Entity, Key, Properties, Property, Result, Value};
use kindred_format::entity::{marks, quantity};
use parking_lot::Mutex;

use super::{Reader, Remote};

pub const NAMESPACE: &str = "kindred-notes";

/// The paths inside one property share this many notes, since a map can have any number.
const NOTES_PER_PROPERTY: u32 = 64;
const MAX_NAME_BYTES: usize = 1400;

/// So that notes come back after a database has been emptied.
const TRUSTED_FOR: Duration = Duration::from_secs(60);
const MAX_KNOWN: usize = 100_000;

bitflags::bitflags! {
    /// A note has these as its integer `forms`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Forms: i64 {
        const UNINDEXED = 1;
        const LONG = 1 << 1;
        /// A decimal or a time that Datastore holds as text or as an entity.
        const QUANTITY = 1 << 2;
        const ARRAY = 1 << 3;
        const EMBEDDED = 1 << 4;
        const INTEGER = 1 << 5;
        const TIMESTAMP = 1 << 6;
        const BLOB = 1 << 7;
        /// Plain text that spells a number.
        const DIGITS = 1 << 8;
        const DOUBLE = 1 << 9;
        /// Plain text that spells a time.
        const TIME_TEXT = 1 << 10;
        const NEGATIVE_ZERO = 1 << 11;
        /// It has a dot in a name, or lies in an array of embedded entities.
        const OBSCURE_PATH = 1 << 12;
        /// Any other, so that only what other clients have written has no note.
        const PLAIN = 1 << 13;
    }
}

impl Forms {
    /// Those of one value, leaving aside what it contains.
    pub fn of(property: &Property<'_>) -> Self {
        let mut forms = match &property.value {
            _ if quantity::of(property).is_some() => Self::QUANTITY,
            Value::Array(_) => Self::ARRAY,
            Value::Entity(_) => Self::EMBEDDED,
            Value::Integer(_) => Self::INTEGER,
            Value::Double(zero) if zero.to_bits() == (-0f64).to_bits() => {
                Self::DOUBLE | Self::NEGATIVE_ZERO
            }
            Value::Double(_) => Self::DOUBLE,
            Value::Timestamp(_) => Self::TIMESTAMP,
            Value::Blob(_) => Self::BLOB,
            Value::String(text) if quantity::spells_number(text) => Self::DIGITS,
            Value::String(text) if quantity::spelled_time(text).is_some() => Self::TIME_TEXT,
            _ => Self::PLAIN,
        };
        forms.set(Self::UNINDEXED, property.unindexed);
        forms.set(Self::LONG, marks::is_long(&property.value));
        forms
    }

    fn of_name(name: &str) -> Self {
        if name.contains('.') { Self::OBSCURE_PATH } else { Self::empty() }
    }

    fn in_note(note: Option<&Entity>) -> Self {
        Self::from_bits_retain(note.and_then(|note| note.get_i64("forms")).unwrap_or(0))
    }
}

pub fn own_key(kind: &str, name: &str) -> Result<Key> {
    Ok(Key::name(kind, name)?.in_namespace(NAMESPACE)?)
}

fn note_name(path: &str) -> String {
    let (first, rest) = path.split_once('.').unzip();
    let first = first.unwrap_or(path);
    // With the dot it is neither empty nor reserved.
    let start = &first[..first.floor_char_boundary(MAX_NAME_BYTES)];
    match rest {
        Some(rest) => format!("{start}.{}", crc32fast::hash(rest.as_bytes()) % NOTES_PER_PROPERTY),
        None => format!("{start}."),
    }
}

/// A kind, and the name of one of its notes.
type Subject = (String, String);

fn note_key((kind, name): &Subject) -> Result<Key> {
    Ok(own_key("Kind", kind)?.child_name("Property", name)?)
}

/// The forms that have been noted of each of `paths`.
pub fn read(reader: &Reader, kind: &str, paths: &[&str]) -> Result<Vec<Forms>> {
    let keys = paths.iter().map(|path| note_key(&(kind.to_owned(), note_name(path))));
    let notes = reader.lookup(&keys.collect::<Result<Vec<_>>>()?)?;
    Ok(notes.iter().map(|note| Forms::in_note(note.as_ref())).collect())
}

/// The forms in the entities of one commit.
#[derive(Clone, Default)]
pub struct Survey(BTreeMap<Subject, Forms>);

impl Survey {
    pub fn add(&mut self, key: &Key, properties: &Properties) {
        if key.namespace() != NAMESPACE {
            properties
                .iter()
                .for_each(|(name, it)| self.add_value(key.kind(), name, &it, Forms::of_name(name)));
        }
    }

    pub fn forms(&self, kind: &str, path: &str) -> Forms {
        self.0.get(&(kind.to_owned(), note_name(path))).copied().unwrap_or_default()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    fn add_value(&mut self, kind: &str, path: &str, property: &Property<'_>, inherited: Forms) {
        let forms = Forms::of(property) | inherited;
        *self.0.entry((kind.to_owned(), note_name(path))).or_default() |= forms;
        let inherited = forms & (Forms::UNINDEXED | Forms::ARRAY | Forms::OBSCURE_PATH);
        match &property.value {
            Value::Array(elements) => {
                elements.iter().for_each(|it| self.add_value(kind, path, it, inherited))
            }
            Value::Entity(inner) => {
                for (name, property) in &inner.properties {
                    let mut inherited = inherited | Forms::of_name(name);
                    if inherited.contains(Forms::ARRAY) {
                        inherited |= Forms::OBSCURE_PATH;
                    }
                    self.add_value(kind, &format!("{path}.{name}"), &property, inherited);
                }
            }
            _ => {}
        }
    }

    /// Leaves only what `remote` does not know to be noted, and says whether there is any.
    pub fn has_news(&mut self, remote: &Remote) -> bool {
        let known = remote.shared.known.0.lock();
        self.0.retain(|subject, forms| {
            known.get(subject).is_none_or(|(noted, since)| {
                !noted.contains(*forms) || since.elapsed() > TRUSTED_FOR
            })
        });
        !self.0.is_empty()
    }

    /// The notes that have to be written with the entities, by the transaction that `reader` is in.
    pub fn amendments(&mut self, reader: &Reader) -> Result<Vec<(Key, Properties)>> {
        let keys: Vec<Key> = self.0.keys().map(note_key).collect::<Result<_>>()?;
        let mut amended = Vec::new();
        for ((note, key), forms) in reader.lookup(&keys)?.iter().zip(keys).zip(self.0.values_mut())
        {
            let noted = Forms::in_note(note.as_ref());
            *forms |= noted;
            if *forms != noted {
                let bits = Property::unindexed(forms.bits());
                amended.push((key, Properties::new().with("forms", bits)));
            }
        }
        Ok(amended)
    }

    /// Once those have been committed.
    pub fn remember(self, remote: &Remote) {
        let mut known = remote.shared.known.0.lock();
        if known.len() > MAX_KNOWN {
            known.clear();
        }
        known.extend(self.0.into_iter().map(|(subject, forms)| (subject, (forms, Instant::now()))));
    }
}

/// The notes that a handle has seen, each with when.
#[derive(Default)]
pub struct Known(Mutex<HashMap<Subject, (Forms, Instant)>>);

pub fn settings(collation: Collation) -> Result<(Key, Properties)> {
    Ok((own_key("Settings", "store")?, Properties::new().with("collation", collation.as_str())))
}

pub fn stored_collation(remote: &Remote) -> Result<Collation> {
    let stored = remote.latest().lookup(&[settings(Collation::Natural)?.0])?.remove(0);
    match stored.as_ref().and_then(|settings| settings.get_str("collation")) {
        Some(name) => name
            .parse()
            .map_err(|_| unsupported(format!("the database has the unknown collation {name:?}"))),
        None => Ok(Collation::Natural),
    }
}
