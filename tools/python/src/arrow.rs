//! Results as a table, for Arrow's C stream interface.
//!
//! Entities have no schema, so all are read before any column has a type. A column keeps its values exactly, or is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::*;
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, Field, Fields, Schema};
use kindred_db::internals::check_interrupt;
use kindred_db::{Properties, PropertiesIter, Property, Value};
use kindred_format::entity::quantity::BigDecimal;
use kindred_format::index::KEY_PROPERTY;

use crate::calls::{Failure, MismatchError, Result, misuse};
use crate::rows::{Row, parse_key};
use crate::times::{DAY_MICROS, Time};
use crate::values::{Place, inner_array, is_decimal};

/// Every row takes room in every column, so entities that each have names of their own would take the square of their size.
const FREE_CELLS: usize = 1 << 24;
const MAX_CELLS_PER_VALUE: usize = 200;

const MAX_DECIMAL_DIGITS: u8 = 38;

/// The values of a column, each with its row, in order. Nulls are left out.
type Cells<'a> = Vec<(usize, Property<'a>)>;

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Boolean,
    Integer,
    Double,
    Decimal,
    Moment,
    Naive,
    Date,
    Span,
    Text,
    Key,
    Blob,
    GeoPoint,
    Entity,
    Array,
}

impl Type {
    fn of(property: &Property<'_>) -> Self {
        match (&property.value, Time::of(property)) {
            (_, Some(Time::Moment(_))) | (Value::Timestamp(_), _) => Self::Moment,
            (_, Some(Time::Naive(_))) => Self::Naive,
            (_, Some(Time::Date(_))) => Self::Date,
            (_, Some(Time::Span(_))) => Self::Span,
            (Value::String(_), _) if is_decimal(property) => Self::Decimal,
            (Value::String(_) | Value::Null, _) => Self::Text,
            (Value::Boolean(_), _) => Self::Boolean,
            (Value::Integer(_), _) => Self::Integer,
            (Value::Double(_), _) => Self::Double,
            (Value::Key(_), _) => Self::Key,
            (Value::Blob(_), _) => Self::Blob,
            (Value::GeoPoint(_), _) => Self::GeoPoint,
            (Value::Entity(_), _) => Self::Entity,
            (Value::Array(_), _) => Self::Array,
        }
    }

    fn name(self) -> &'static str {
        let names = ["bool", "int", "float", "Decimal", "datetime", "naive datetime", "date"];
        let more = ["timedelta", "str", "Key", "bytes", "GeoPoint", "dict", "list"];
        [names, more].as_flattened()[self as usize]
    }

    /// The one type that holds the values of both.
    fn with(self, other: Self, place: Place<'_>) -> Result<Self> {
        match (self, other) {
            _ if self == other => Ok(self),
            (Self::Integer, wide @ (Self::Double | Self::Decimal))
            | (wide @ (Self::Double | Self::Decimal), Self::Integer) => Ok(wide),
            _ => Err(mismatch(place, &format!("both {} and {}", self.name(), other.name()))),
        }
    }
}

fn mismatch(place: Place<'_>, found: &str) -> Failure {
    let name = place.name.escape_debug();
    let advice = "select other properties, filter it, or make a list of the results";
    MismatchError::new_err(format!("`{name}` cannot be a column, since it has {found}; {advice}"))
        .into()
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        misuse(error)
    }
}

/// What `read` makes of the value in each of `len` rows.
fn spread<'a, T>(
    cells: &'a [(usize, Property<'a>)],
    len: usize,
    read: impl Fn(&'a Property<'a>) -> Option<T>,
) -> impl Iterator<Item = Option<T>> {
    let mut cells = cells.iter().peekable();
    (0..len)
        .map(move |row| cells.next_if(|(own, _)| *own == row).and_then(|(_, value)| read(value)))
}

fn micros(property: &Property<'_>) -> Option<i64> {
    let (Time::Moment(micros) | Time::Naive(micros) | Time::Date(micros) | Time::Span(micros)) =
        Time::of(property)?;
    Some(micros)
}

fn column(cells: &[(usize, Property<'_>)], len: usize, place: Place<'_>) -> Result<ArrayRef> {
    check_interrupt()?;
    let mut types = cells.iter().map(|(_, property)| Type::of(property));
    let Some(first) = types.next() else { return Ok(Arc::new(NullArray::new(len))) };
    let present =
        || Some(NullBuffer::from_iter(spread(cells, len, Some).map(|cell| cell.is_some())));
    Ok(match types.try_fold(first, |all, own| all.with(own, place))? {
        Type::Boolean => {
            Arc::new(BooleanArray::from_iter(spread(cells, len, |it| it.value.as_bool())))
        }
        Type::Integer => {
            Arc::new(Int64Array::from_iter(spread(cells, len, |it| it.value.as_i64())))
        }
        Type::Double => {
            let mut integers = cells.iter().filter_map(|(_, it)| it.value.as_i64());
            if let Some(large) =
                integers.find(|&number| number as f64 as i128 != i128::from(number))
            {
                return Err(mismatch(place, &format!("floats and {large}, which no float equals")));
            }
            Arc::new(Float64Array::from_iter(spread(cells, len, |it| it.value.as_f64())))
        }
        Type::Decimal => decimals(cells, len, place)?,
        Type::Moment => Arc::new(
            TimestampMicrosecondArray::from_iter(spread(cells, len, micros)).with_timezone("UTC"),
        ),
        Type::Naive => Arc::new(TimestampMicrosecondArray::from_iter(spread(cells, len, micros))),
        Type::Span => Arc::new(DurationMicrosecondArray::from_iter(spread(cells, len, micros))),
        Type::Date => Arc::new(Date32Array::from_iter(spread(cells, len, |it| {
            Some((micros(it)? / DAY_MICROS) as i32)
        }))),
        Type::Text => {
            Arc::new(LargeStringArray::from_iter(spread(cells, len, |it| it.value.as_str())))
        }
        Type::Key => Arc::new(LargeStringArray::from_iter(spread(cells, len, |it| {
            it.value.as_key().map(ToString::to_string)
        }))),
        Type::Blob => {
            Arc::new(LargeBinaryArray::from_iter(spread(cells, len, |it| it.value.as_blob())))
        }
        Type::GeoPoint => {
            let points =
                cells.iter().filter_map(|(row, it)| Some((*row, it.value.as_geo_point()?)));
            let parts = Vec::from_iter(points.map(|(row, it)| {
                (
                    row,
                    Properties::from([("latitude", it.latitude()), ("longitude", it.longitude())]),
                )
            }));
            let (fields, columns) =
                table(by_name(parts.iter().map(|(row, it)| (*row, it.iter()))), len, 0)?;
            Arc::new(StructArray::try_new(fields, columns, present())?)
        }
        Type::Entity => {
            let embedded = cells
                .iter()
                .filter_map(|(row, it)| Some((*row, it.value.as_entity()?.properties.iter())));
            let (fields, columns) = table(by_name(embedded), len, place.deeper()?)?;
            Arc::new(StructArray::try_new_with_length(fields, columns, present(), len)?)
        }
        Type::Array => {
            let arrays =
                || spread(cells, len, |it| it.value.as_array()).map(Option::unwrap_or_default);
            let offsets = OffsetBuffer::<i64>::from_lengths(arrays().map(<[_]>::len));
            let (mut elements, mut depth) = (Cells::new(), place.depth);
            for (row, element) in
                arrays().flatten().enumerate().filter(|(_, it)| it.value != Value::Null)
            {
                let inner = element.value.as_entity().and_then(inner_array);
                depth = if inner.is_some() { place.deeper()? } else { depth };
                elements.push((row, inner.unwrap_or_else(|| element.clone())));
            }
            let values =
                column(&elements, arrays().map(<[_]>::len).sum(), Place { depth, ..place })?;
            let field = Field::new_list_field(values.data_type().clone(), true);
            Arc::new(LargeListArray::try_new(field.into(), offsets, values, present())?)
        }
    })
}

fn decimals(cells: &[(usize, Property<'_>)], len: usize, place: Place<'_>) -> Result<ArrayRef> {
    let number = |it: &Property<'_>| -> Option<BigDecimal> {
        it.value.as_i64().map(Into::into).or_else(|| it.value.as_str()?.parse().ok())
    };
    let numbers = Vec::from_iter(spread(cells, len, number));
    let scale = numbers.iter().flatten().map(BigDecimal::fractional_digit_count).fold(0, i64::max);
    let too_long =
        || mismatch(place, &format!("decimals that need over {MAX_DECIMAL_DIGITS} digits"));
    let scale = i8::try_from(scale)
        .ok()
        .filter(|&it| it as u8 <= MAX_DECIMAL_DIGITS)
        .ok_or_else(too_long)?;
    let scaled = |number: BigDecimal| {
        let digits = i128::try_from(number.with_scale(scale.into()).into_bigint_and_scale().0).ok();
        digits
            .filter(|it| it.unsigned_abs() < 10u128.pow(MAX_DECIMAL_DIGITS.into()))
            .ok_or_else(too_long)
    };
    let array = numbers
        .into_iter()
        .map(|it| it.map(scaled).transpose())
        .collect::<Result<Decimal128Array>>()?;
    Ok(Arc::new(array.with_precision_and_scale(MAX_DECIMAL_DIGITS, scale)?))
}

fn by_name<'a>(
    rows: impl Iterator<Item = (usize, PropertiesIter<'a>)>,
) -> BTreeMap<&'a str, Cells<'a>> {
    let mut columns = BTreeMap::<_, Cells<'a>>::new();
    for (row, properties) in rows {
        for (name, property) in properties {
            columns
                .entry(name)
                .or_default()
                .extend((property.value != Value::Null).then_some((row, property)));
        }
    }
    columns
}

fn table<'a>(
    columns: impl IntoIterator<Item = (&'a str, Cells<'a>)>,
    len: usize,
    depth: usize,
) -> Result<(Fields, Vec<ArrayRef>)> {
    let columns = Vec::from_iter(columns);
    let values: usize = columns.iter().map(|(_, cells)| cells.len()).sum();
    if columns.len().saturating_mul(len) > FREE_CELLS + MAX_CELLS_PER_VALUE * values.max(len) {
        let count = columns.len();
        return Err(misuse(format!(
            "a table of {count} columns would be almost empty; select the ones you need"
        )));
    }
    let (mut fields, mut arrays) = (Vec::new(), Vec::new());
    for (name, cells) in columns {
        if name.contains('\0') {
            return Err(mismatch(Place::top(name), "a zero in its name"));
        }
        let array = column(&cells, len, Place { name, depth })?;
        fields.push(Field::new(name, array.data_type().clone(), true));
        arrays.push(array);
    }
    Ok((fields.into(), arrays))
}

/// A table of `rows`, with their keys first if they have them, and then `names` or else every property.
pub fn stream(
    rows: &[Row<'_>],
    has_keys: bool,
    names: Option<&[String]>,
) -> Result<FFI_ArrowArrayStream> {
    let mut found = by_name(rows.iter().map(|row| row.body.iter()).enumerate());
    let keys = rows.iter().filter_map(|row| parse_key(row.key).transpose()).enumerate();
    let keys = keys.map(|(row, key)| Ok((row, key?.to_string().into()))).collect::<Result<_>>()?;
    let mut columns = Vec::from_iter(has_keys.then_some((KEY_PROPERTY, keys)));
    match names {
        Some(names) => {
            let mut seen = BTreeSet::from_iter(has_keys.then_some(KEY_PROPERTY));
            let names = names.iter().map(String::as_str).filter(|&name| seen.insert(name));
            columns.extend(names.map(|name| (name, found.remove(name).unwrap_or_default())));
        }
        None => columns.extend(found),
    }
    let (fields, arrays) = table(columns, rows.len(), 0)?;
    let schema = Arc::new(Schema::new(fields));
    let batch = RecordBatch::try_new(Arc::clone(&schema), arrays)?;
    Ok(FFI_ArrowArrayStream::new(Box::new(RecordBatchIterator::new([Ok(batch)], schema))))
}
