//! Dotted paths into embedded entities, and the masks that are made of them.

use std::collections::BTreeMap;

use kindred_db::limits::MAX_NESTING;
use kindred_db::{Embedded, Properties, Property, Value};
pub(super) use kindred_format::index::KEY_PROPERTY as KEY;

use kindred_wire::limits::is_reserved;
use kindred_wire::{self as wire, Result};
use kindred_wire::{invalid, require};

const MAX_MASK_PATHS: usize = 20_000;

/// The names along `path`, in which a backslash makes the next character part of a name.
pub(super) fn split(path: &str) -> Result<Vec<String>> {
    let (mut names, mut name, mut characters) = (Vec::new(), String::new(), path.chars());
    while let Some(character) = characters.next() {
        match character {
            '.' => names.push(std::mem::take(&mut name)),
            '\\' => {
                name.push(characters.next().ok_or_else(|| {
                    invalid(format_args!("the path {path:?} ends in a backslash"))
                })?)
            }
            _ => name.push(character),
        }
        require!(
            names.len() <= MAX_NESTING,
            "the path {path:?} goes deeper than {MAX_NESTING} levels"
        );
    }
    names.push(name);
    require!(
        names.iter().all(|name| !name.is_empty() && !is_reserved(name)),
        "the path {path:?} has an empty or a reserved name"
    );
    Ok(names)
}

/// `property`, changed by `edit` as an embedded entity. Any other value gives way to an empty one.
fn edit_inside(
    property: Option<Property<'_>>,
    edit: impl FnOnce(&mut Properties) -> Result<()>,
) -> Result<Property<'static>> {
    let is_entity = |property: &Property<'_>| property.value.as_entity().is_some();
    let mut property =
        property.filter(is_entity).map_or_else(|| Embedded::default().into(), Property::into_owned);
    if let Value::Entity(inner) = &mut property.value {
        edit(&mut inner.properties)?;
    }
    Ok(property)
}

/// Replaces the value at the end of `names` with what `change` makes of it.
pub(super) fn replace(
    properties: &mut Properties,
    names: &[String],
    change: impl FnOnce(Option<Property<'_>>) -> Property<'static>,
) -> Result<()> {
    let changed = match names {
        [] => return Ok(()),
        [name] => change(properties.property(name)),
        [name, deeper @ ..] => {
            edit_inside(properties.property(name), |inner| replace(inner, deeper, change))?
        }
    };
    properties.set(&names[0], changed);
    Ok(())
}

/// Names, each with a mask of what lies inside it, or with `None` for all of it.
#[derive(Default)]
pub(super) struct Mask(BTreeMap<String, Option<Mask>>);

impl Mask {
    pub fn parse(given: Option<&wire::PropertyMask>) -> Result<Option<Self>> {
        let Some(wire::PropertyMask { paths }) = given else { return Ok(None) };
        require!(paths.len() <= MAX_MASK_PATHS, "a mask can have at most {MAX_MASK_PATHS} paths");
        let mut mask = Self::default();
        for path in paths.iter().filter(|path| *path != KEY) {
            mask.add(&split(path)?);
        }
        Ok(Some(mask))
    }

    fn add(&mut self, names: &[String]) {
        let [name, deeper @ ..] = names else { return };
        match self.0.entry(name.clone()).or_insert_with(|| Some(Self::default())) {
            Some(inner) if !deeper.is_empty() => inner.add(deeper),
            whole => *whole = None,
        }
    }

    /// What the mask covers of `properties`.
    pub fn keep(&self, properties: &Properties) -> Properties {
        let kept = properties.iter().filter_map(|(name, mut property)| {
            match (self.0.get(name)?, &mut property.value) {
                (None, _) => {}
                (Some(mask), Value::Entity(inner)) => {
                    inner.properties = mask.keep(&inner.properties)
                }
                (Some(_), _) => return None,
            }
            Some((name, property))
        });
        kept.collect()
    }

    /// `old`, with all that the mask covers as it is in `new`, or deleted if that lacks it.
    pub fn merge(&self, old: &Properties, new: &Properties) -> Result<Properties> {
        let (mut merged, mut given) =
            (BTreeMap::from_iter(old.iter()), BTreeMap::from_iter(new.iter()));
        for (name, mask) in &self.0 {
            let (old, new) = (merged.remove(&name[..]), given.remove(&name[..]));
            let property = match mask {
                None => new,
                Some(mask) => mask
                    .merge_inside(old, new)
                    .map_err(|fault| fault.within(format_args!("property {name:?}")))?,
            };
            merged.extend(property.map(|property| (&name[..], property)));
        }
        Ok(merged.into_iter().collect())
    }

    fn merge_inside<'a>(
        &self,
        old: Option<Property<'a>>,
        new: Option<Property<'a>>,
    ) -> Result<Option<Property<'a>>> {
        require!(
            old.iter().chain(&new).all(|property| property.value.as_array().is_none()),
            "a mask cannot reach into an array"
        );
        let inside = |property: &Option<Property<'_>>| {
            Some(property.as_ref()?.value.as_entity()?.properties.clone())
        };
        let (old_inside, new_inside) = (inside(&old), inside(&new));
        // The marks and the key are the old entity's, if there is one.
        let shell = match (&old_inside, &new_inside) {
            (Some(_), _) => old,
            (None, Some(_)) => new,
            (None, None) => return Ok(old),
        };
        let merged =
            self.merge(&old_inside.unwrap_or_default(), &new_inside.unwrap_or_default())?;
        let replaced = edit_inside(shell, |inner| {
            *inner = merged;
            Ok(())
        })?;
        Ok(Some(replaced))
    }
}
