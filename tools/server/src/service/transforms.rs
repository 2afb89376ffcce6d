//! Changes to a property that the server works out from its current value.

use std::cmp::Ordering;
use std::collections::HashSet;

use kindred_db::{Embedded, Properties, Property, Timestamp, Value};

use super::{one_of, paths};
use kindred_wire::Scope;
use kindred_wire::property_transform::TransformType;
use kindred_wire::require;
use kindred_wire::{self as wire, Result};

pub(super) struct Transform<'a> {
    path: Vec<String>,
    action: Action<'a>,
}

enum Action<'a> {
    SetToRequestTime,
    Increment(Property<'a>),
    /// Takes the operand if it compares so with the current number.
    Extreme(Ordering, Property<'a>),
    AppendMissing(Vec<Property<'a>>),
    RemoveAll(Vec<Property<'a>>),
}

impl<'a> Transform<'a> {
    pub fn parse(scope: Scope<'a>, given: &'a wire::PropertyTransform) -> Result<Self> {
        let number = |operand: &'a wire::Value| {
            let operand = scope.property(operand)?;
            require!(
                operand.value.as_f64().is_some(),
                "a transform's operand must be an integer or a double"
            );
            Ok(operand)
        };
        let path = paths::split(&given.property)?;
        let action = match one_of(given.transform_type.as_ref(), "a transform's six operations")? {
            TransformType::SetToServerValue(which) => {
                require!(
                    *which == wire::ServerValue::RequestTime as i32,
                    "the only server value is REQUEST_TIME"
                );
                Action::SetToRequestTime
            }
            TransformType::Increment(operand) => Action::Increment(number(operand)?),
            TransformType::Maximum(operand) => Action::Extreme(Ordering::Greater, number(operand)?),
            TransformType::Minimum(operand) => Action::Extreme(Ordering::Less, number(operand)?),
            TransformType::AppendMissingElements(array) => {
                Action::AppendMissing(scope.elements(array)?)
            }
            TransformType::RemoveAllFromArray(array) => Action::RemoveAll(scope.elements(array)?),
        };
        Ok(Self { path, action })
    }

    /// Changes `properties`, and gives the transform's result.
    pub fn apply(
        &self,
        properties: &mut Properties,
        request_time: Timestamp,
    ) -> Result<Property<'static>> {
        let mut result = Value::Null;
        paths::replace(properties, &self.path, |current| {
            let changed = self.action.apply(current, request_time).into_owned();
            if changed.value.as_array().is_none() {
                result = changed.value.clone();
            }
            changed
        })?;
        Ok(result.into())
    }
}

impl<'a> Action<'a> {
    fn apply<'b>(&self, current: Option<Property<'b>>, request_time: Timestamp) -> Property<'b>
    where
        'a: 'b,
    {
        let elements = |current: Option<Property<'b>>| match current.map(|current| current.value) {
            Some(Value::Array(elements)) => elements,
            _ => Vec::new(),
        };
        match self {
            Self::SetToRequestTime => request_time.into(),
            Self::Increment(operand) | Self::Extreme(_, operand) => {
                let Some(mut current) = current.filter(|current| current.value.as_f64().is_some())
                else {
                    return operand.clone();
                };
                match self {
                    Self::Extreme(side, _) if wins(&operand.value, *side, &current.value) => {
                        current.value = operand.value.clone();
                    }
                    Self::Extreme(..) => {}
                    _ => current.value = sum(&current.value, &operand.value),
                }
                current
            }
            Self::AppendMissing(added) => {
                let mut elements = elements(current);
                let mut seen: HashSet<Properties> = elements.iter().map(identity).collect();
                elements
                    .extend(added.iter().filter(|element| seen.insert(identity(element))).cloned());
                Value::Array(elements).into()
            }
            Self::RemoveAll(removed) => {
                let removed: HashSet<Properties> = removed.iter().map(identity).collect();
                Value::array(
                    elements(current)
                        .into_iter()
                        .filter(|element| !removed.contains(&identity(element))),
                )
                .into()
            }
        }
    }
}

fn sum(left: &Value<'_>, right: &Value<'_>) -> Value<'static> {
    match (left, right) {
        (Value::Integer(left), Value::Integer(right)) => left.saturating_add(*right).into(),
        _ => left.as_f64().zip(right.as_f64()).map(|(left, right)| left + right).into(),
    }
}

/// Whether the number `operand` lies to `side` of `current`. A NaN wins over every other number.
fn wins(operand: &Value<'_>, side: Ordering, current: &Value<'_>) -> bool {
    // Numbers that round to one double may still differ, and are then both whole.
    let exact = |value: &Value<'_>| {
        value.as_i64().map(i128::from).or(value.as_f64().map(|double| double as i128))
    };
    match operand.as_f64().partial_cmp(&current.as_f64()) {
        Some(order) => order.then_with(|| exact(operand).cmp(&exact(current))) == side,
        None => operand.as_f64().is_some_and(f64::is_nan),
    }
}

/// The same for all elements that count as equal.
fn identity(element: &Property<'_>) -> Properties {
    Properties::from([("element", canonical(&element.value))])
}

/// Without marks, with one NaN, and with whole numbers as integers.
fn canonical<'a>(value: &Value<'a>) -> Value<'a> {
    match value {
        Value::Double(double) if double.is_nan() => f64::NAN.into(),
        Value::Double(double) if double.fract() == 0.0 => {
            i64::try_from(*double as i128).map_or(Value::Double(*double), Value::Integer)
        }
        Value::Array(elements) => {
            Value::array(elements.iter().map(|element| canonical(&element.value)))
        }
        Value::Entity(inner) => {
            let properties =
                inner.properties.iter().map(|(name, property)| (name, canonical(&property.value)));
            Embedded { key: inner.key.clone(), properties: properties.collect() }.into()
        }
        other => other.clone(),
    }
}
