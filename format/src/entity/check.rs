//! The rules that every stored entity obeys. A body that passes decodes completely.

use super::encoding::{
    self, ARRAY, BLOB, Body, DOUBLE, ENTITY, INTEGER, KEY, NULL, RawValue, STRING, TIMESTAMP,
};
use super::{Timestamp, Value};
use crate::bytes::{Reader, is_ascii};
use crate::key::{EncodedKey, Key, is_reserved};
use crate::limits::{MAX_ENTITY_BYTES, MAX_NAME_BYTES, MAX_NESTING};

/// Properties that cannot be stored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{problem}", place(.property))]
pub struct EntityError {
    property: Option<String>,
    problem: EntityProblem,
}

fn place(property: &Option<String>) -> String {
    property.as_ref().map(|path| format!("property {path:?}: ")).unwrap_or_default()
}

/// A rule that properties can break.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EntityProblem {
    /// The entity is larger than the limit.
    #[error("the entity takes {bytes} bytes, and the limit is {MAX_ENTITY_BYTES}; split it up")]
    #[non_exhaustive]
    TooLarge {
        /// Its size.
        bytes: usize,
    },
    /// A property name is empty or too long.
    #[error("a property name must have 1 to {MAX_NAME_BYTES} bytes")]
    NameLength,
    /// A property name has the form `__*__`.
    #[error("names that start and end with two underscores are reserved")]
    ReservedName,
    /// Embedded entities are nested too deeply.
    #[error("embedded entities cannot be nested more than {MAX_NESTING} levels deep")]
    TooDeep,
    /// An array directly holds an array.
    #[error("an array cannot directly hold an array; wrap the inner one in an embedded entity")]
    NestedArray,
    /// An array has a mark that only its elements can have.
    #[error("an array cannot have a meaning or be unindexed itself; mark its elements")]
    MarkedArray,
    /// A key value has neither name nor id.
    #[error("a key that is stored as a value needs a name or an id")]
    IncompleteKey,
    /// The bytes are not an encoded entity.
    #[error("the encoded entity is malformed")]
    Malformed,
}

impl From<EntityProblem> for EntityError {
    #[cold]
    fn from(problem: EntityProblem) -> Self {
        Self { property: None, problem }
    }
}

impl EntityError {
    /// The dotted path of the property at fault, unless the whole entity is.
    pub fn property(&self) -> Option<&str> {
        self.property.as_deref()
    }

    /// The rule that is broken.
    pub fn problem(&self) -> &EntityProblem {
        &self.problem
    }

    #[cold]
    fn within(mut self, name: &[u8]) -> Self {
        let name: String = String::from_utf8_lossy(name).chars().take(100).collect();
        self.property = Some(match self.property {
            Some(inner) => format!("{name}.{inner}"),
            None => name,
        });
        self
    }
}

impl Body<'_> {
    /// Checks every name and value against the format and its limits.
    pub fn check(&self) -> Result<(), EntityError> {
        if self.size() > MAX_ENTITY_BYTES {
            return Err(EntityProblem::TooLarge { bytes: self.size() }.into());
        }
        check_body(self, 0)
    }

    /// Whether the body nests at most `levels` deep, whatever else may be wrong with it. A walk that
    /// recurses asks this first, since bytes from a file could otherwise exhaust the stack.
    pub(crate) fn nests_within(&self, levels: usize) -> bool {
        let fits = |value: RawValue<'_>| {
            let embedded =
                (value.type_code == ENTITY).then(|| encoding::read_embedded(value.content));
            embedded.flatten().is_none_or(|(_, body)| levels > 0 && body.nests_within(levels - 1))
        };
        self.fields().all(|(_, value)| {
            let mut elements =
                Reader::new(if value.type_code == ARRAY { value.content } else { &[] });
            fits(value) && std::iter::from_fn(|| encoding::read_element(&mut elements)).all(fits)
        })
    }
}

/// Whether a property obeys every rule once it is encoded, so that its bytes need no check.
#[inline]
pub(super) fn is_surely_legal(name: &str, value: &Value<'_>) -> bool {
    !matches!(value, Value::Key(_) | Value::Entity(_) | Value::Array(_))
        && (1..=MAX_NAME_BYTES).contains(&name.len())
        && !is_reserved(name.as_bytes())
}

#[inline]
fn is_utf8(bytes: &[u8]) -> bool {
    is_ascii(bytes) || str::from_utf8(bytes).is_ok()
}

#[inline]
fn require(holds: bool, otherwise: EntityProblem) -> Result<(), EntityError> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

/// Passes over the first fields for as long as they are legal at a glance: of the usual types, and with
/// ASCII names whose first letters rise. Gives the last such name, and what remains.
#[inline]
fn after_plainly_legal(mut body: Body<'_>) -> (&[u8], Body<'_>) {
    let (mut previous, is_text): (&[u8], _) = (&[], is_ascii(body.shape));
    while let ([name_len, rest @ ..], true) = (body.shape, is_text)
        && let Some((name, [descriptor, shape @ ..])) =
            rest.split_at_checked(usize::from(*name_len))
        && name.first() > previous.first()
        && !is_reserved(name)
        && let Some(len) = encoding::usual_len(*descriptor, body.values, 0)
        && let Some((value, values)) = body.values.split_at_checked(len)
        && is_plainly_legal(descriptor & !encoding::UNINDEXED, value)
    {
        (previous, body) = (name, Body { shape, values });
    }
    (previous, body)
}

#[inline(always)]
fn is_plainly_legal(type_code: u8, value: &[u8]) -> bool {
    let mut reader = Reader::new(value);
    match type_code {
        STRING => is_ascii(value),
        INTEGER => reader.varint().is_some(),
        TIMESTAMP => {
            reader.u64().is_some_and(|micros| Timestamp::from_unix_micros(micros as i64).is_ok())
        }
        other => other == DOUBLE,
    }
}

fn check_body(body: &Body<'_>, depth: usize) -> Result<(), EntityError> {
    require(depth <= MAX_NESTING, EntityProblem::TooDeep)?;
    let (mut previous, rest) = after_plainly_legal(*body);
    let mut fields = rest.fields();
    for (name, value) in &mut fields {
        check_name(name, previous)
            .and_then(|()| check_value(&value, depth))
            .map_err(|error| error.within(name))?;
        previous = name;
    }
    require(fields.shape.is_empty() && fields.values.is_empty(), EntityProblem::Malformed)
}

#[inline]
fn check_name(name: &[u8], previous: &[u8]) -> Result<(), EntityError> {
    require((1..=MAX_NAME_BYTES).contains(&name.len()), EntityProblem::NameLength)?;
    require(!is_reserved(name), EntityProblem::ReservedName)?;
    require(previous.iter().lt(name) && is_utf8(name), EntityProblem::Malformed)
}

#[inline(always)]
fn check_value(value: &RawValue<'_>, depth: usize) -> Result<(), EntityError> {
    match value.type_code {
        // Any bytes of the right length are one of these.
        NULL | DOUBLE | BLOB => Ok(()),
        INTEGER => require(Reader::new(value.content).varint().is_some(), EntityProblem::Malformed),
        STRING => require(is_utf8(value.content), EntityProblem::Malformed),
        _ => check_other_value(value, depth),
    }
}

fn check_other_value(value: &RawValue<'_>, depth: usize) -> Result<(), EntityError> {
    match value.type_code {
        KEY => {
            let key = Key::from_encoded(value.content).ok_or(EntityProblem::Malformed)?;
            require(key.is_complete(), EntityProblem::IncompleteKey)
        }
        ENTITY => {
            let (_, body) =
                encoding::read_embedded(value.content).ok_or(EntityProblem::Malformed)?;
            check_body(&body, depth + 1)
        }
        ARRAY => check_array(value, depth),
        _ => require(value.value().is_some(), EntityProblem::Malformed),
    }
}

fn check_array(array: &RawValue<'_>, depth: usize) -> Result<(), EntityError> {
    require(!array.unindexed && array.meaning.is_none(), EntityProblem::MarkedArray)?;
    let mut elements = Reader::new(array.content);
    while !elements.is_empty() {
        let element = encoding::read_element(&mut elements).ok_or(EntityProblem::Malformed)?;
        require(element.type_code != ARRAY, EntityProblem::NestedArray)?;
        check_value(&element, depth)?;
    }
    Ok(())
}
