//! Literals and parameters.

use std::ops::Range;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use kindred_format::entity::{GeoPoint, Property, Timestamp, Value, quantity};
use kindred_format::key::{Element, Id, Key, Partition};

use super::Binding;
use super::parser::Parser;
use super::tokens::Token;
use crate::Result;

/// Bounds the memory of a text that names one large parameter many times.
const MAX_BOUND_BYTES: usize = 64 << 20;

const FUNCTIONS: [&str; 8] =
    ["KEY", "DECIMAL", "DATETIME", "DATE", "TIME", "BLOB", "GEOPT", "ARRAY"];

impl Parser<'_> {
    pub fn is_at_value(&self) -> bool {
        match self.token {
            Token::Text(_) | Token::Number(_) | Token::Parameter(_) | Token::Symbol("+" | "-") => {
                true
            }
            _ => {
                ["NULL", "TRUE", "FALSE"].iter().any(|word| self.is(word))
                    || FUNCTIONS.iter().any(|name| self.is_call(name))
            }
        }
    }

    pub fn value(&mut self) -> Result<Property<'static>> {
        if self.is_call("ARRAY") { self.take().and_then(|_| self.array()) } else { self.element() }
    }

    /// Values in parentheses.
    pub fn array(&mut self) -> Result<Property<'static>> {
        let elements = self.in_parentheses(|inner| {
            if inner.is(")") { Ok(Vec::new()) } else { inner.list(Self::element) }
        });
        Ok(Value::array(elements?).into())
    }

    /// Any value but an array.
    fn element(&mut self) -> Result<Property<'static>> {
        let read = match FUNCTIONS.into_iter().find(|name| self.is_call(name)) {
            Some("DECIMAL") => return self.take().and_then(|_| self.in_parentheses(Self::decimal)),
            Some("KEY") => Self::key,
            Some("DATETIME") => |parser: &mut Self| parser.timestamp(0..6),
            Some("DATE") => |parser: &mut Self| parser.timestamp(0..3),
            Some("TIME") => |parser: &mut Self| parser.timestamp(3..6),
            Some("BLOB") => Self::blob,
            Some("GEOPT") => Self::geo_point,
            Some(_) => return Err(self.fault_at(self.start, "an array cannot hold an array")),
            None => {
                return self.simple_value(
                    "a value, such as 'text' in quotes, 12, TRUE, NULL, DATETIME(…), KEY(…) or @name",
                );
            }
        };
        self.take()?;
        self.in_parentheses(read).map(Property::from)
    }

    /// A parameter, or a literal that is not a function.
    pub fn simple_value(&mut self, what: &str) -> Result<Property<'static>> {
        let start = self.start;
        let is_negative = self.eat("-")?;
        let is_signed = is_negative || self.eat("+")?;
        let literal = match &self.token {
            Token::Number(digits) => {
                number(&format!("{}{digits}", if is_negative { "-" } else { "" }))
                    .map_err(|problem| self.fault_at(start, problem))?
            }
            _ if is_signed => return Err(self.expected("a number")),
            Token::Parameter(name) => return self.parameter(name),
            Token::Text(text) => text.clone().into(),
            _ if self.is("NULL") => Value::Null,
            _ if self.is("TRUE") || self.is("FALSE") => self.is("TRUE").into(),
            _ => return Err(self.expected(what)),
        };
        if !self.gql.allows_literals {
            return Err(self.fault_at(
                start,
                "values are not allowed in this text; bind a parameter, such as @name",
            ));
        }
        self.take().map(|_| literal.into())
    }

    fn parameter(&mut self, name: &str) -> Result<Property<'static>> {
        let problem = match self.gql.bindings.get(name) {
            Some(Binding::Value { value, size_bytes })
                if self.bound_bytes + size_bytes <= MAX_BOUND_BYTES =>
            {
                self.bound_bytes += size_bytes;
                return self.take().map(|_| value.clone());
            }
            Some(Binding::Value { .. }) => "takes the bound values past 64 MiB",
            Some(Binding::Cursor(_)) => "is a cursor, which belongs after OFFSET or LIMIT",
            Some(Binding::Invalid(reason)) => &format!("cannot be used: {reason}"),
            None => "has not been given a value",
        };
        Err(self.fault_at(self.start, format!("the parameter @{name} {problem}")))
    }

    /// Reads a text, and gives what `convert` makes of it.
    fn text<T, E: ToString>(&mut self, convert: impl FnOnce(&str) -> Result<T, E>) -> Result<T> {
        let (start, value) = (self.start, self.simple_value("text in quotes")?.value);
        let text =
            value.as_str().ok_or_else(|| self.fault_at(start, "this must be text in quotes"))?;
        convert(text).map_err(|problem| self.fault_at(start, problem))
    }

    /// A text, or a number for each of `fields`, which count from the year to the second. What is left
    /// out is as at the start of 1970, in UTC.
    fn timestamp(&mut self, fields: Range<usize>) -> Result<Value<'static>> {
        let start = self.start;
        let given =
            self.list(|inner| Ok(inner.simple_value("text in quotes, or a number")?.value))?;
        let numbers: Option<Vec<i64>> = given.iter().map(Value::as_i64).collect();
        let text = match (&given[..], numbers) {
            ([Value::String(time)], _) if fields.start > 0 => format!("1970-01-01T{time}"),
            ([Value::String(text)], _) => text.replacen(' ', "T", 1),
            (_, Some(numbers)) if numbers.len() == fields.len() => {
                let mut all = [1970, 1, 1, 0, 0, 0];
                all[fields].copy_from_slice(&numbers);
                let [year, month, day, hour, minute, second] = all;
                format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}")
            }
            _ => {
                return Err(self.fault_at(
                    start,
                    format_args!("this must be text in quotes, or {} integers", fields.len()),
                ));
            }
        };
        let completed = |problem| {
            ["Z", ":00Z", "T00:00:00Z"]
                .iter()
                .find_map(|end| format!("{text}{end}").parse().ok())
                .ok_or(problem)
        };
        text.parse::<Timestamp>()
            .or_else(completed)
            .map(Value::from)
            .map_err(|problem| self.fault_at(start, problem))
    }

    fn decimal(&mut self) -> Result<Property<'static>> {
        self.text(|text| match quantity::is_decimal(text) {
            true => Ok(quantity::marked(text.to_owned(), quantity::DECIMAL)),
            false => Err("a decimal is written as in DECIMAL('-9.50')"),
        })
    }

    fn blob(&mut self) -> Result<Value<'static>> {
        let decode = |text: &str| {
            BASE64_URL_SAFE_NO_PAD
                .decode(text.trim_end_matches('=').replace('+', "-").replace('/', "_"))
        };
        self.text(|text| decode(text).map_err(|_| "a blob is written in base64")).map(Value::blob)
    }

    fn geo_point(&mut self) -> Result<Value<'static>> {
        let start = self.start;
        let degrees = self.list(|inner| {
            let value = inner.simple_value("a number")?.value;
            Ok(value.as_f64())
        });
        let [Some(latitude), Some(longitude)] = degrees?[..] else {
            return Err(self.fault_at(start, "GEOPT takes a latitude and a longitude"));
        };
        GeoPoint::new(latitude, longitude)
            .map(Value::from)
            .map_err(|problem| self.fault_at(start, problem))
    }

    fn key(&mut self) -> Result<Value<'static>> {
        let (start, mut texts) = (self.start, self.gql.partition.clone().unwrap_or_default());
        for (function, text) in ["PROJECT", "DATABASE", "NAMESPACE"].into_iter().zip(&mut texts) {
            if self.is_call(function) {
                self.take()?;
                *text = self.in_parentheses(|inner| inner.text(str::parse))?;
                self.expect(",")?;
            }
        }
        let partition = Partition::new(&texts[0], &texts[1], &texts[2])
            .map_err(|problem| self.fault_at(start, problem))?;
        if matches!(self.token, Token::Text(_)) && self.is_followed_by(")") {
            let key = self.text(whole_key)?;
            return Ok(if key.partition() == Partition::DEFAULT {
                key.in_partition(partition)
            } else {
                key
            }
            .into());
        }
        let path = self.list(|inner| {
            let kind = match inner.token {
                Token::Text(_) | Token::Parameter(_) => inner.text(str::parse)?,
                _ => inner.name("a kind")?,
            };
            inner.expect(",")?;
            let (start, id) =
                (inner.start, inner.simple_value("a name in quotes, or an id")?.value);
            let is_id = matches!(id, Value::String(_) | Value::Integer(_));
            if is_id {
                Ok((kind, id))
            } else {
                Err(inner.fault_at(start, "this must be a name in quotes, or an id"))
            }
        })?;
        let elements = path.iter().map(|(kind, id)| Element {
            kind,
            id: id.as_i64().map_or_else(|| Id::Name(id.as_str().unwrap_or_default()), Id::Number),
        });
        Key::from_path(partition, elements)
            .map(Value::from)
            .map_err(|problem| self.fault_at(start, problem))
    }
}

/// A key in its written form, which has a colon, or in the URL-safe one, which has none.
fn whole_key(text: &str) -> Result<Key, String> {
    if text.contains(':') {
        text.parse().map_err(|problem: crate::KeyError| problem.to_string())
    } else {
        Key::from_urlsafe(text)
            .map_err(|_| "a key is written KEY(Kind, 'name') or KEY('Kind:name')".into())
    }
}

fn number(text: &str) -> Result<Value<'static>, String> {
    if text.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit()) {
        let problem =
            "this integer does not fit in 64 bits; write a double such as 1e19, or DECIMAL('…')";
        return text.parse().map(Value::Integer).map_err(|_| problem.into());
    }
    let double = text.parse().ok().filter(|double: &f64| double.is_finite());
    let double =
        double.ok_or("this is no number; a name that starts with a digit needs `backquotes`")?;
    // It may be meant for a decimal, which would silently lose digits or fail to match.
    if quantity::is_rounded(text, double) {
        let nearest = quantity::shortest(double);
        return Err(format!(
            "a double cannot hold this number; write {nearest} for the nearest, or DECIMAL('…') to keep its digits"
        ));
    }
    Ok(double.into())
}
