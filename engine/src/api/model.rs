//! Entities with a fixed shape.

use kindred_format::CommitNumber;
use kindred_format::entity::{Body, EncodedProperties, Properties};
use kindred_format::key::Key;
use kindred_format::typed::{self, MismatchError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Entity, EntityRef, Error, Result};

/// A serde type whose values are stored as entities of one kind.
///
/// | Rust | stored as |
/// |---|---|
/// | `bool`, integers, floats, `String`, `char` | boolean, 64-bit signed integer, double, string; a number that does not fit is an error |
/// | [`Key`], [`Timestamp`](crate::Timestamp), [`GeoPoint`](crate::GeoPoint) | the same |
/// | `Option`, `()` | the value, or null |
/// | bytes with `#[serde(with = "serde_bytes")]` | blob; without that, a `Vec<u8>` is an array of integers |
/// | `Vec`, sets, tuples | array; an inner array becomes the property `[]` of an embedded entity |
/// | structs and maps | embedded entity |
/// | an enum's unit variant | its name, as a string |
/// | any other variant | an embedded entity with one property, named after the variant |
/// | `rust_decimal`'s and `bigdecimal`'s numbers | their text, marked so that it compares and adds up as a number |
/// | `chrono`'s, `jiff`'s and `time`'s dates, times and durations | their text, marked so that it compares as a time or as seconds |
/// | `SystemTime`, `Duration` | an embedded entity, which compares likewise |
/// | other types with a form for people, such as `Uuid` and `IpAddr` | that form, which is usually a string |
///
/// A field that is an `Option` or has `#[serde(default)]` may be missing from an entity, so a type
/// can gain such fields. [`Db::backfill`](crate::Db::backfill) then stores them, for queries to find.
///
/// A save keeps the stored properties that the type has no field for, in embedded entities too. To read them,
/// collect them with `#[serde(flatten)]` in a field of type [`Properties`]. A save marks only
/// [`UNINDEXED`](Self::UNINDEXED) as unindexed.
///
/// A field that the type has and leaves out is removed. In an array, a changed element keeps the unknown
/// properties of the stored element with which it shares most values.
///
/// A time in ISO 8601, or a decimal with a point, is marked even if it comes from a `#[serde(with)]`.
///
/// ```
/// use kindred_db::{Db, Key, KeyFields, Model, Properties};
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Default, Serialize, Deserialize)]
/// struct Pet {
///     #[serde(skip)]
///     key: Option<Key>,
///     name: String,
///     #[serde(flatten)]
///     extras: Properties,
/// }
///
/// impl Model for Pet {
///     const KIND: &str = "Pet";
///
///     fn key_fields(&mut self) -> KeyFields<'_> {
///         KeyFields::new().key(&mut self.key)
///     }
/// }
///
/// # let folder = tempfile::tempdir()?;
/// # let db = Db::open(folder.path())?;
/// let mut pet = Pet { name: "Rex".into(), ..Pet::default() };
/// pet.extras.set("tricks", 3);
/// let key = db.persist(&mut pet)?;
/// assert_eq!(pet.key, Some(key.clone()));
/// assert_eq!(db.get(&key)?.unwrap().get_i64("tricks"), Some(3));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Model: Serialize + DeserializeOwned {
    /// The kind, by convention the type's own name. It is spelled out so that it outlives a rename.
    const KIND: &'static str;

    /// The properties that are saved as unindexed.
    const UNINDEXED: &'static [&'static str] = &[];

    /// The fields that carry the entity's key or its parent's. Loading fills them in, and so does
    /// [`persist`](crate::Db::persist). Mark them `#[serde(skip)]`, since a key is not a property.
    fn key_fields(&mut self) -> KeyFields<'_> {
        KeyFields::new()
    }
}

/// Points to the fields in which a [`Model`] carries keys.
#[derive(Debug, Default)]
#[must_use]
pub struct KeyFields<'a> {
    key: Option<&'a mut Option<Key>>,
    urlsafe: Option<&'a mut Option<String>>,
    parent: Option<&'a mut Option<Key>>,
    version: Option<&'a mut Option<CommitNumber>>,
}

impl<'a> KeyFields<'a> {
    /// No fields.
    pub fn new() -> Self {
        Self::default()
    }

    /// The field with the entity's own key.
    pub fn key(self, field: &'a mut Option<Key>) -> Self {
        Self { key: Some(field), ..self }
    }

    /// The field with the entity's own key as a URL-safe string.
    pub fn urlsafe(self, field: &'a mut Option<String>) -> Self {
        Self { urlsafe: Some(field), ..self }
    }

    /// The field with the parent's key. An entity without a key yet is created under that parent.
    pub fn parent(self, field: &'a mut Option<Key>) -> Self {
        Self { parent: Some(field), ..self }
    }

    /// The field with the entity's version. While it has one, [`persist`](crate::Db::persist) fails with
    /// [`Error::VersionMismatch`] if the entity has been written since. Outside a transaction it then fills in the new one.
    pub fn version(self, field: &'a mut Option<CommitNumber>) -> Self {
        Self { version: Some(field), ..self }
    }

    #[doc(hidden)]
    pub fn read_version(&self) -> Option<CommitNumber> {
        *self.version.as_deref()?
    }

    /// The key that the fields stand for, which is incomplete if the entity has none yet.
    #[doc(hidden)]
    pub fn read(&self, kind: &str) -> Result<Key> {
        if self.key.is_none() && self.urlsafe.is_none() {
            let reason = "the model has no key field, so every call would create another entity; \
                          name one in Model::key_fields, or use save, add or add_child";
            return Err(Error::unusable(&Key::incomplete(kind)?, reason));
        }
        let own = self.key.as_deref().and_then(Option::clone);
        let urlsafe = self
            .urlsafe
            .as_deref()
            .and_then(Option::as_deref)
            .map(Key::from_urlsafe)
            .transpose()?;
        let parent = self.parent.as_deref().and_then(Option::as_ref);
        match (own, urlsafe) {
            (Some(own), Some(urlsafe)) if own != urlsafe => {
                Err(Error::unusable(&own, "the model's URL-safe field holds another key"))
            }
            (Some(key), _) | (None, Some(key))
                if parent.is_some() && key.parent().as_ref() != parent =>
            {
                Err(Error::unusable(
                    &key,
                    "the model's parent field differs, and a parent never changes",
                ))
            }
            (Some(key), _) | (None, Some(key)) => Ok(key),
            (None, None) => Ok(parent
                .map_or_else(|| Key::incomplete(kind), |parent| parent.child_incomplete(kind))?),
        }
    }

    #[inline]
    #[doc(hidden)]
    pub fn fill(self, key: &Key, version: CommitNumber) {
        // A transaction's own write has no version yet.
        let known = self.version.filter(|_| version != CommitNumber::ZERO);
        known.into_iter().for_each(|field| *field = Some(version));
        self.key.into_iter().for_each(|field| *field = Some(key.clone()));
        self.urlsafe.into_iter().for_each(|field| *field = Some(key.to_urlsafe()));
        self.parent.into_iter().for_each(|field| *field = key.parent());
    }
}

#[cold]
fn mismatch<M: Model>(key: &Key, cause: MismatchError) -> Error {
    Error::Mismatch { key: key.clone().into(), model: M::KIND, cause }
}

#[cold]
fn wrong_kind<M: Model>(key: &Key) -> Error {
    let problem =
        format!("expected a key of the kind {:?}, found the kind {:?}", M::KIND, key.kind());
    mismatch::<M>(key, serde::de::Error::custom(problem))
}

#[inline]
#[doc(hidden)]
pub fn check_kind<M: Model>(key: &Key) -> Result<()> {
    if key.kind() == M::KIND { Ok(()) } else { Err(wrong_kind::<M>(key)) }
}

#[doc(hidden)]
pub fn encode<M: Model>(key: &Key, model: &M) -> Result<Properties> {
    check_kind::<M>(key)?;
    typed::to_properties(model, M::UNINDEXED).map_err(|cause| mismatch::<M>(key, cause))
}

/// Gives what a model has encoded the properties of the stored entity that the model does not know, if there are any.
pub type KeepUnknown = fn(&Properties, &Properties) -> Option<Properties>;

impl Entity {
    /// The entity as the type `M`, which must be of its kind. Of a [selection](crate::Query::select), it must have
    /// no field that was not selected, since saving it would then erase that property.
    pub fn to_model<M: Model>(&self) -> Result<M> {
        if let Some(selected) = &self.selected {
            let is_left_out = |field: &&&str| !selected.iter().any(|name| name == *field);
            let lacking =
                typed::field_names::<M>().map_or(Some(&"…"), |all| all.iter().find(is_left_out));
            if let Some(field) = lacking {
                let problem = format!(
                    "the query did not select all its fields, such as `{field}`, so saving it would erase them; \
                     query whole entities, or read this one with to_serde"
                );
                return Err(mismatch::<M>(&self.key, serde::de::Error::custom(problem)));
            }
        }
        decode(&self.key, self.version, self.properties.body())
    }
}

impl EntityRef<'_> {
    /// The entity as the type `M`, which must be of its kind.
    pub fn to_model<M: Model>(&self) -> Result<M> {
        decode(&self.key()?, self.version, self.body)
    }
}

pub(super) fn decode<M: Model>(key: &Key, version: CommitNumber, body: Body<'_>) -> Result<M> {
    check_kind::<M>(key)?;
    let mut model: M = typed::from_body(body).map_err(|cause| mismatch::<M>(key, cause))?;
    model.key_fields().fill(key, version);
    Ok(model)
}
