//! Which keys and entities a store accepts.

use std::borrow::Cow;

use kindred_format::catalog::{Rules, Settings};
use kindred_format::entity::Properties;
use kindred_format::key::{EncodedKey, Id, Key, is_reserved};

use crate::{ClassicRule, Error, Result};

/// `key` as the store holds it: without the store's own project id.
#[inline]
pub(super) fn localize<'a>(settings: &Settings, key: &'a Key) -> Cow<'a, Key> {
    let local = settings.project.as_deref().and_then(|project| key.relative_to(project));
    local.map_or(Cow::Borrowed(key), Cow::Owned)
}

/// A key that names an entity, whether or not it could be written.
#[inline]
pub(super) fn complete_key<'a>(settings: &Settings, key: &'a Key) -> Result<Cow<'a, Key>> {
    check_complete(key).map(|()| localize(settings, key))
}

#[inline]
pub(super) fn check_complete(key: &Key) -> Result<()> {
    if key.is_complete() {
        return Ok(());
    }
    Err(Error::unusable(key, "it has neither a name nor an id, so it names no entity"))
}

/// A key, perhaps still without its id, under which an entity may be put.
#[inline]
pub(super) fn writable_key<'a>(settings: &Settings, key: &'a Key) -> Result<Cow<'a, Key>> {
    if key.may_break_a_naming_rule() {
        check_names(settings.rules, key)?;
    }
    Ok(localize(settings, key))
}

pub(crate) fn check_names(rules: Rules, key: &Key) -> Result<()> {
    if is_reserved(key.namespace().as_bytes()) {
        return Err(Error::unusable(
            key,
            "namespaces that start and end with two underscores are reserved",
        ));
    }
    if key.path().any(|element| is_reserved(element.kind.as_bytes())) {
        return Err(Error::unusable(
            key,
            "kinds that start and end with two underscores are reserved",
        ));
    }
    if rules == Rules::Classic && has_leading_digit(key) {
        return Err(Error::classic(ClassicRule::NameStartsWithDigit, key));
    }
    Ok(())
}

pub(super) fn has_leading_digit(key: &Key) -> bool {
    let is_digit = |first: char| first.is_ascii_digit();
    key.path().any(|element| matches!(element.id, Id::Name(name) if name.starts_with(is_digit)))
}

#[inline]
pub(crate) fn check_entity(key: &Key, properties: &Properties) -> Result<()> {
    properties.check().map_err(|cause| Error::InvalidEntity { key: key.clone().into(), cause })
}
