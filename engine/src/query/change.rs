//! What `UPDATE` and `DELETE` do to each result of a query.

use std::fmt;

use bigdecimal::{BigDecimal, Zero};
use kindred_format::entity::quantity::{self, DECIMAL, TIME, TIME_PARTS};
use kindred_format::entity::{Embedded, Properties, Property, Value};
use kindred_format::key::{Key, is_reserved};
use kindred_format::limits::MAX_NESTING;
use serde::Serialize;

use super::compile::Slots;
use super::{Query, invalid};
use crate::Result;

/// What [`Db::change`](crate::Db::change) does to each result of a query: it sets some properties, or deletes it.
///
/// A property may be a dotted path. One that is set stays unindexed if it was, and stays a double, a decimal or a time
/// if it is given a number or the text of a time.
///
/// ```
/// # use kindred_db::{Change, Db, Key, Op, Properties, Query};
/// # let folder = tempfile::tempdir()?;
/// # let db = Db::open(folder.path())?;
/// let order = db.put(&Key::id("Order", 1)?, &Properties::new().with("status", "open"))?;
/// let open = Query::kind("Order").filter("status", Op::Eq, "open");
/// assert_eq!(db.change(&open, &Change::new().set("status", "late").add("reminders", 1))?, 1);
/// assert_eq!(db.get(&order)?.unwrap().get_i64("reminders"), Some(1));
/// assert_eq!(db.change(&open, &Change::delete())?, 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use = "a change does nothing until a store makes it"]
pub struct Change {
    deletes: bool,
    /// Each is worked out from the entity as it was.
    assignments: Vec<(String, Expression)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Expression {
    Missing,
    Value(Property<'static>),
    Property(String),
    Arithmetic(Operator, Box<[Self; 2]>),
    /// The first that is not null.
    Coalesce(Vec<Self>),
    Decimal(Box<Self>),
    Time(Box<Self>),
    /// Why a value could not be taken.
    Invalid(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["+", "-", "*", "/"][*self as usize])
    }
}

/// A value, or none for a missing property, or else what is wrong.
type Outcome = Result<Option<Property<'static>>, String>;

impl Change {
    /// A change of nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Deletes each entity. Its descendants stay.
    pub fn delete() -> Self {
        Self { deletes: true, ..Self::new() }
    }

    /// Gives `property` a value, of any type that a model's field can have.
    pub fn set(self, property: &str, value: impl Serialize) -> Self {
        self.assign(property, Expression::of(&value))
    }

    /// Adds the number `amount` to `property`, which counts as 0 if it is missing or null.
    pub fn add(self, property: &str, amount: impl Serialize) -> Self {
        let old = vec![Expression::Property(property.to_owned()), Expression::Value(0.into())];
        let terms = [Expression::Coalesce(old), Expression::of(&amount)];
        self.assign(property, Expression::Arithmetic(Operator::Add, terms.into()))
    }

    /// Takes `property` away.
    pub fn remove(self, property: &str) -> Self {
        self.assign(property, Expression::Missing)
    }

    pub(super) fn assign(mut self, property: &str, expression: Expression) -> Self {
        self.assignments.push((property.to_owned(), expression));
        self
    }

    /// Fails if it can be made to no results of `query`, whatever they are.
    pub(crate) fn check(&self, query: &Query) -> Result<()> {
        if query.selection.is_some() || query.has_figures() {
            return Err(invalid(
                "a change needs a query for whole entities, with no selection or figures",
            ));
        } else if let Some(kind) = query.kind_name().filter(|it| is_reserved(it.as_bytes())) {
            return Err(invalid(format!("{kind} describes the store, and cannot be changed")));
        } else if self.deletes && !self.assignments.is_empty() {
            return Err(invalid("a change that deletes cannot also set properties"));
        }
        let mut names = Slots::default();
        for (place, (name, _)) in self.assignments.iter().enumerate() {
            if names.of(name)?.0 != place {
                return Err(invalid(format!("`{name}` is set twice")));
            }
        }
        Ok(())
    }

    /// Each property that it sets, with the value if that is a constant, and each that it needs a value of.
    #[cfg(feature = "internals")]
    #[doc(hidden)]
    pub fn parts(&self) -> (Vec<(&str, Option<&Property<'static>>)>, Vec<&str>) {
        let (mut set, mut read, mut left) = (Vec::new(), Vec::new(), Vec::new());
        for (name, expression) in &self.assignments {
            set.push((
                &name[..],
                if let Expression::Value(value) = expression { Some(value) } else { None },
            ));
            left.push(expression);
        }
        while let Some(expression) = left.pop() {
            match expression {
                Expression::Property(name) => read.push(&name[..]),
                Expression::Arithmetic(_, terms) => left.extend(&**terms),
                Expression::Decimal(inner) | Expression::Time(inner) => left.push(inner),
                Expression::Coalesce(choices) => left.extend(choices.last()),
                _ => {}
            }
        }
        (set, read)
    }

    /// What becomes of the entity under `key`, which is nothing if it is deleted.
    pub(crate) fn applied_to(&self, key: &Key, stored: &Properties) -> Result<Option<Properties>> {
        if self.deletes {
            return Ok(None);
        }
        let mut changed = stored.clone();
        for (name, expression) in &self.assignments {
            let retypes = matches!(expression, Expression::Decimal(_));
            let assign = |new| set(&mut changed, name, (new, retypes), 0);
            let done = expression.for_property(stored, name).and_then(assign);
            done.map_err(|problem| invalid(format!("cannot set `{name}` of {key}: {problem}")))?;
        }
        Ok(Some(changed))
    }
}

/// The two parts of a dotted `path`, unless `properties` has one of that very name.
fn split<'a>(properties: &Properties, path: &'a str) -> Option<(&'a str, &'a str)> {
    path.split_once('.').filter(|_| properties.get(path).is_none())
}

fn get(properties: &Properties, path: &str, depth: usize) -> Outcome {
    let Some((outer, inner)) = split(properties, path).filter(|_| depth < MAX_NESTING) else {
        return Ok(properties.property(path).map(Property::into_owned));
    };
    match properties.get(outer) {
        Some(Value::Entity(embedded)) => get(&embedded.properties, inner, depth + 1),
        Some(Value::Array(_)) => Err(format!("`{outer}` is an array, so `{path}` is no one value")),
        _ => Ok(None),
    }
}

fn set(
    properties: &mut Properties,
    path: &str,
    (new, retypes): (Option<Property<'static>>, bool),
    depth: usize,
) -> Result<(), String> {
    let Some((outer, inner)) = split(properties, path).filter(|_| depth < MAX_NESTING) else {
        match (new, properties.property(path)) {
            (None, _) => _ = properties.remove(path),
            (Some(new), None) => properties.set(path, new),
            (Some(new), Some(old)) => properties.set(path, in_place_of(new, &old, retypes)),
        }
        return Ok(());
    };
    let mut holder = match properties.property(outer).filter(|it| it.value != Value::Null) {
        None if new.is_none() => return Ok(()),
        found => found.map_or_else(|| Embedded::default().into(), Property::into_owned),
    };
    let Value::Entity(embedded) = &mut holder.value else {
        return Err(format!(
            "`{outer}` is of the type {}, and no embedded entity",
            holder.value.type_name()
        ));
    };
    set(&mut embedded.properties, inner, (new, retypes), depth + 1)
        .map(|()| properties.set(outer, holder))
}

/// `new` in the type of `old`. A double becomes a decimal only if the change `retypes` it in so many words.
fn in_place_of(new: Property<'static>, old: &Property<'_>, retypes: bool) -> Property<'static> {
    let text = new.value.as_str().filter(|_| new.meaning.is_none());
    let time = text.filter(|text| quantity::spelled_time(text).is_some());
    let typed = match (old.meaning, time) {
        (Some(DECIMAL), _) => as_decimal(&new),
        (Some(meaning @ (TIME | TIME_PARTS)), Some(text)) => {
            Some(quantity::marked(text.to_owned(), meaning))
        }
        (None, None) if matches!(old.value, Value::Double(_)) => {
            let whole = new.value.as_i64().filter(|it| it.unsigned_abs() < 1 << 53);
            let decimal = new.value.as_str().filter(|_| new.meaning == Some(DECIMAL) && !retypes);
            let rounded = decimal.and_then(|it| it.parse().ok()).filter(|it: &f64| it.is_finite());
            whole.map(|it| it as f64).or(rounded).map(Property::from)
        }
        (_, Some(text)) if old.value.as_timestamp().is_some() => {
            let micros =
                quantity::spelled_time(text).and_then(|it| it.div_euclid(1000).try_into().ok());
            micros.and_then(|it| crate::Timestamp::from_unix_micros(it).ok()).map(Property::from)
        }
        _ => None,
    };
    let mut new = typed.unwrap_or(new);
    new.unindexed |=
        old.unindexed || matches!(old.value.as_array(), Some([first, ..]) if first.unindexed);
    new
}

fn as_decimal(property: &Property<'_>) -> Option<Property<'static>> {
    quantity::to_decimal(&property.value)
}

fn as_time(property: &Property<'_>) -> Option<Property<'static>> {
    let text = property.value.as_str().filter(|_| property.meaning.is_none())?;
    quantity::spelled_time(text).map(|_| quantity::marked(text.to_owned(), TIME))
}

/// `property` with each value that `convert` can take converted.
fn converted(
    mut property: Property<'static>,
    convert: fn(&Property<'_>) -> Option<Property<'static>>,
) -> Property<'static> {
    if let Value::Array(elements) = property.value {
        property.value =
            Value::array(elements.into_iter().map(|element| converted(element, convert)));
    } else if let Some(Property { value, meaning, .. }) = convert(&property) {
        (property.value, property.meaning) = (value, meaning);
    }
    property
}

impl Expression {
    fn of(value: &impl Serialize) -> Self {
        Property::from_serde(value)
            .map_or_else(|cause| Self::Invalid(cause.to_string()), Self::Value)
    }

    /// The new value for `path`. Where that is a decimal, so is each number that is given: `1 - 0.07` is then 0.93.
    fn for_property(&self, entity: &Properties, path: &str) -> Outcome {
        let is_decimal =
            |found: &Outcome| matches!(found, Ok(Some(it)) if it.meaning == Some(DECIMAL));
        if !is_decimal(&get(entity, path, 0)) {
            let plain = self.of_entity(entity, false);
            if !is_decimal(&plain) {
                return plain;
            }
        }
        self.of_entity(entity, true)
    }

    fn of_entity(&self, entity: &Properties, is_exact: bool) -> Outcome {
        let not_null = |inner: &Self| {
            Ok::<_, String>(inner.of_entity(entity, is_exact)?.filter(|it| it.value != Value::Null))
        };
        Ok(match self {
            Self::Missing => None,
            Self::Value(value @ Property { value: Value::Double(_), .. }) if is_exact => {
                Some(converted(value.clone(), as_decimal))
            }
            Self::Value(value) => Some(value.clone()),
            Self::Property(path) if is_reserved(path.as_bytes()) => {
                return Err(format!("{path} is no property"));
            }
            Self::Property(path) => get(entity, path, 0)?,
            Self::Arithmetic(operator, terms) => {
                Some(match not_null(&terms[0])?.zip(not_null(&terms[1])?) {
                    Some((left, right)) => operator.apply(&left, &right)?,
                    None => Value::Null.into(),
                })
            }
            Self::Coalesce(choices) => {
                let first = choices.iter().find_map(|choice| not_null(choice).transpose());
                Some(first.transpose()?.unwrap_or(Value::Null.into()))
            }
            Self::Decimal(inner) => {
                inner.of_entity(entity, is_exact)?.map(|value| converted(value, as_decimal))
            }
            Self::Time(inner) => {
                inner.of_entity(entity, is_exact)?.map(|value| converted(value, as_time))
            }
            Self::Invalid(reason) => return Err(reason.clone()),
        })
    }
}

impl Operator {
    fn apply(self, left: &Property<'_>, right: &Property<'_>) -> Result<Property<'static>, String> {
        let is_decimal = |term: &Property<'_>| term.meaning == Some(DECIMAL);
        if let Some(misfit) =
            [left, right].into_iter().find(|it| it.value.as_f64().is_none() && !is_decimal(it))
        {
            return Err(format!(
                "{self} takes numbers, and not the type {}",
                misfit.value.type_name()
            ));
        }
        let result = match (&left.value, &right.value) {
            (&Value::Integer(left), &Value::Integer(right)) => {
                self.of_integers(left, right).map(Property::from)
            }
            _ if is_decimal(left) || is_decimal(right) => self.of_decimals(left, right),
            (left, right) => self.of_doubles(left, right).map(Property::from),
        };
        result.ok_or_else(|| match self {
            Self::Divide => "this divides by zero, or gives a decimal that does not end".to_owned(),
            _ => format!("the result of {self} is too large"),
        })
    }

    fn of_integers(self, left: i64, right: i64) -> Option<i64> {
        [i64::checked_add, i64::checked_sub, i64::checked_mul, i64::checked_div][self as usize](
            left, right,
        )
    }

    fn of_doubles(self, left: &Value<'_>, right: &Value<'_>) -> Option<f64> {
        let (left, right) = (left.as_f64()?, right.as_f64()?);
        let result = [left + right, left - right, left * right, left / right][self as usize];
        (result.is_finite() || !left.is_finite() || !right.is_finite()).then_some(result)
    }

    fn of_decimals(self, left: &Property<'_>, right: &Property<'_>) -> Option<Property<'static>> {
        let exact = |term| as_decimal(term)?.value.as_str()?.parse::<BigDecimal>().ok();
        let (left, right) = (exact(left)?, exact(right)?);
        let result = match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide if right.is_zero() => return None,
            Self::Divide => Some(&left / &right).filter(|quotient| quotient * &right == left)?,
        };
        as_decimal(&result.to_plain_string().into())
    }
}
