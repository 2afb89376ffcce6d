//! The values that a filter must name on Datastore, for it to find all that it would in Kindred.

use kindred_db::{Property, Timestamp, Value};
use kindred_format::entity::quantity;

use super::profile::{NEGATIVE_ZERO, Obstacle, Profiles, Type};
use crate::remote::notes::Forms;

/// Whether Datastore's index can be searched for `operand` at all.
pub fn check_plain(operand: &Property<'_>) -> Result<(), Obstacle> {
    match Forms::of(operand)
        .intersects(Forms::QUANTITY | Forms::LONG | Forms::EMBEDDED | Forms::ARRAY)
    {
        true => {
            Err("is compared with a decimal, a long value or another that Datastore does not index")
        }
        false => Ok(()),
    }
}

pub fn unsigned_zero<'a>(value: &Value<'a>) -> Value<'a> {
    if let Value::Double(double) = value { Value::Double(double + 0.0) } else { value.clone() }
}

/// All that equals `operand` under the property `name`, and whether Datastore finds nothing else with those.
pub fn equals<'a>(
    profiles: &Profiles,
    name: &str,
    operand: &Property<'a>,
) -> Result<(Vec<Value<'a>>, bool), Obstacle> {
    let has = |forms| profiles.has(name, forms);
    if operand.value.as_f64() == Some(0.0) && has(Forms::NEGATIVE_ZERO) {
        return Err(NEGATIVE_ZERO);
    }
    let mut values = vec![unsigned_zero(&operand.value)];
    if !profiles.is_natural() {
        check_plain(operand)?;
        // Datastore's generations differ on an empty array, and on a blob with the bytes of a string.
        return match &operand.value {
            Value::String(_) if has(Forms::BLOB) => {
                Err("has had blobs, and is compared with a string")
            }
            Value::Blob(bytes) if str::from_utf8(bytes).is_ok() => {
                Err("is compared with a blob that is text")
            }
            value => Ok((values, *value != Value::Null || !has(Forms::ARRAY))),
        };
    }
    let as_type =
        |wanted| nearest(operand, wanted).filter(|(_, is_exact)| *is_exact).map(|(value, _)| value);
    match &operand.value {
        Value::Null => return Err("is compared with null, which also matches where it is missing"),
        // The engine refuses such a mixture, once it sees the values.
        Value::Integer(_) | Value::Double(_) if has(Forms::DIGITS) => {
            return Err("has had numbers as text");
        }
        Value::String(text)
            if quantity::spells_number(text)
                && operand.meaning.is_none()
                && has(Forms::INTEGER | Forms::DOUBLE) =>
        {
            return Err("has had numbers, and is compared with text");
        }
        Value::Timestamp(_) if has(Forms::TIME_TEXT) => return Err("has had times as text"),
        Value::Integer(_) => values.extend(as_type(Type::Double)),
        Value::Double(_) => values.extend(as_type(Type::Integer)),
        _ => check_plain(operand)
            .map(|()| values.extend(operand.value.as_str().and(as_type(Type::Timestamp))))?,
    }
    // An index does not tell an integer from a timestamp, or a string from a blob.
    let finds_others = |value: &Value<'_>| match value {
        Value::Integer(_) => has(Forms::TIMESTAMP),
        Value::Timestamp(_) => has(Forms::INTEGER),
        Value::String(_) => has(Forms::BLOB),
        other => matches!(other, Value::Blob(_)),
    };
    let is_exact = !values.iter().any(finds_others);
    Ok((values, is_exact))
}

/// A value of the type `wanted` with none between it and `operand`, and whether the two are equal.
pub fn nearest(operand: &Property<'_>, wanted: Type) -> Option<(Value<'static>, bool)> {
    match (&operand.value, wanted) {
        (&Value::Integer(integer), Type::Double) => {
            Some(((integer as f64).into(), integer as f64 as i128 == integer.into()))
        }
        (&Value::Double(double), Type::Integer) if !double.is_nan() => Some((
            (double as i64).into(),
            double.fract() == 0.0 && double as i128 == (double as i64).into(),
        )),
        (_, Type::Timestamp) => {
            let nanos = quantity::nanos_of(operand)?;
            let time = Timestamp::from_unix_micros(i64::try_from(nanos / 1000).ok()?).ok()?;
            Some((time.into(), nanos % 1000 == 0))
        }
        (value, _) if Type::of(value) == Some(wanted) && check_plain(operand).is_ok() => {
            Some((unsigned_zero(value).into_owned(), true))
        }
        _ => None,
    }
}
