//! Which keys and entities a store accepts.

use kindred_format::catalog::Rules;
use kindred_format::entity::Properties;
use kindred_format::key::{Id, Key, is_reserved};

use crate::{ClassicRule, Error, Result};

#[inline]
#[doc(hidden)]
pub fn check_complete(key: &Key) -> Result<()> {
    if key.is_complete() {
        return Ok(());
    }
    Err(Error::unusable(key, "it has neither a name nor an id, so it names no entity"))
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

pub(crate) fn has_leading_digit(key: &Key) -> bool {
    let is_digit = |first: char| first.is_ascii_digit();
    key.path().any(|element| matches!(element.id, Id::Name(name) if name.starts_with(is_digit)))
}

#[inline]
pub(crate) fn check_entity(key: &Key, properties: &Properties) -> Result<()> {
    properties.check().map_err(|cause| Error::InvalidEntity { key: key.clone().into(), cause })
}
