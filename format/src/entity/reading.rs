//! Reads properties where they lie. Only what is asked for is decoded.

use std::fmt;

use super::encoding::{self, Body, Fields};
use super::{Property, Value};
use crate::bytes::text;

impl<'a> Body<'a> {
    /// The value of the property `name`.
    #[inline]
    pub fn get(&self, name: &str) -> Option<Value<'a>> {
        self.find(name.as_bytes())?.value()
    }

    /// The property `name`, if it is a string.
    #[inline]
    pub fn get_str(&self, name: &str) -> Option<&'a str> {
        text(self.find(name.as_bytes()).filter(|raw| raw.type_code == encoding::STRING)?.content)
    }

    /// The property `name`, if it is a number.
    #[inline]
    pub fn get_f64(&self, name: &str) -> Option<f64> {
        let raw = self.find(name.as_bytes())?;
        match raw.type_code {
            encoding::DOUBLE => Some(f64::from_le_bytes(raw.content.try_into().ok()?)),
            _ => raw.value()?.as_f64(),
        }
    }

    /// The value of the property `name` with its marks.
    pub fn property(&self, name: &str) -> Option<Property<'a>> {
        self.find(name.as_bytes())?.property()
    }

    /// Every property, in order of name.
    #[inline]
    pub fn iter(&self) -> PropertiesIter<'a> {
        PropertiesIter { fields: self.fields(), shape: text(self.shape).unwrap_or_default() }
    }
}

/// Names and their values in order of name, from [`Properties::iter`](super::Properties::iter).
#[derive(Clone)]
#[must_use]
pub struct PropertiesIter<'a> {
    fields: Fields<'a>,
    /// The shape, if it is text as a whole, which it mostly is. Its names then need no other check.
    shape: &'a str,
}

impl<'a> Iterator for PropertiesIter<'a> {
    type Item = (&'a str, Property<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let name = { self.fields.shape }.sized()?;
        let start = name.as_ptr().addr().wrapping_sub(self.shape.as_ptr().addr());
        let known = self.shape.get(start..start.wrapping_add(name.len()));
        Some((known.or_else(|| str::from_utf8(name).ok())?, self.fields.next_property()?))
    }
}

impl fmt::Debug for PropertiesIter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PropertiesIter").finish_non_exhaustive()
    }
}
