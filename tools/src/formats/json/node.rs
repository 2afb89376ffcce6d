//! JSON that is parsed one level at a time.
//!
//! A number keeps its text, so that one which is too large is refused rather than rounded, and an
//! object keeps all its members, so that a repeated name is refused rather than dropped.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kindred_db::limits::MAX_NESTING;
use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::streams::output::quoted_start;

/// Datastore's form takes up to six levels of JSON for each of an entity's.
const MAX_DEPTH: usize = 6 * (MAX_NESTING + 3);

/// A value takes some tens of bytes of memory until its entity is encoded, however short its text. An
/// object or an array counts twice.
const MAX_VALUES: usize = 1 << 22;
const MAX_MEMBERS: usize = 1 << 20;

/// A shorter record cannot take much time or memory.
const LARGE_RECORD_BYTES: usize = 64 << 10;

/// The property that an error is in.
#[derive(Debug, thiserror::Error)]
#[error("property {}", quoted_start(.0))]
pub(super) struct InProperty(pub String);

/// A well-formed JSON value.
#[derive(Clone, Copy, Debug)]
pub struct Node<'a> {
    text: &'a str,
    depth: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

/// An object's members, whose names are distinct, in order of name.
#[derive(Debug)]
pub struct Members<'a>(Vec<(Cow<'a, str>, Node<'a>)>);

/// Why `text`, which starts on `first_line`, is not JSON, with the way out if the reason is a usual one.
pub(super) fn explain(text: &[u8], error: &serde_json::Error, first_line: u64) -> String {
    let rest = text.get(offset_of(text, error).saturating_sub(1)..).unwrap_or_default();
    let hint = if rest.starts_with(b"NaN") || rest.starts_with(b"Infinity") {
        "; JSON has no NaN or Infinity, so write null, or use Datastore's form"
    } else {
        ""
    };
    let place = match error.line() {
        0 | 1 => String::new(),
        line => format!("line {}, ", first_line + line as u64 - 1),
    };
    let cause = error.to_string();
    let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
    format!("{cause} at {place}column {}{hint}", error.column())
}

/// How much of `text` had been read when `error` was found.
pub(super) fn offset_of(text: &[u8], error: &serde_json::Error) -> usize {
    let lines = text.split_inclusive(|&byte| byte == b'\n').take(error.line().saturating_sub(1));
    lines.map(<[u8]>::len).sum::<usize>() + error.column()
}

fn deeper(depth: usize) -> Result<usize> {
    ensure!(depth < MAX_DEPTH, "values cannot be nested more than {MAX_NESTING} levels deep");
    Ok(depth + 1)
}

impl<'a> Node<'a> {
    /// Checks that `text` is one JSON value.
    pub fn parse(text: &'a str) -> Result<Self> {
        let raw: &RawValue = serde_json::from_str(text).map_err(|error| {
            anyhow!("this is not JSON: {}", explain(text.as_bytes(), &error, 1))
        })?;
        Ok(Self::from_checked(raw.get()))
    }

    /// `text` is known to be one JSON value, with no white space around it.
    pub(super) fn from_checked(text: &'a str) -> Self {
        Self { text, depth: 0 }
    }

    pub(super) fn shape(self) -> Shape {
        match self.text.as_bytes().first() {
            Some(b'n') => Shape::Null,
            Some(b't' | b'f') => Shape::Boolean,
            Some(b'"') => Shape::String,
            Some(b'[') => Shape::Array,
            Some(b'{') => Shape::Object,
            _ => Shape::Number,
        }
    }

    fn unexpected(self, expected: &str) -> anyhow::Error {
        anyhow!("expected {expected}, found {}", quoted_start(self.text))
    }

    pub(super) fn text(self) -> &'a str {
        self.text
    }

    /// Refuses a record with too many levels or values, in one pass and before any is read.
    pub(super) fn check_size(self) -> Result<Self> {
        if self.text.len() < LARGE_RECORD_BYTES {
            return Ok(self);
        }
        let (mut depth, mut values) = (self.depth, 0);
        for byte in self.between_strings().flat_map(str::bytes) {
            match byte {
                b',' => values += 1,
                b'[' | b'{' => (depth, values) = (deeper(depth)?, values + 1),
                b']' | b'}' => depth -= 1,
                _ => {}
            }
        }
        ensure!(values < MAX_VALUES, "the record has more than the limit of {MAX_VALUES} values");
        Ok(self)
    }

    /// The pieces of its text that lie outside strings.
    fn between_strings(self) -> impl Iterator<Item = &'a str> {
        let mut is_escaped = false;
        let is_quote = move |next| {
            let was_escaped = is_escaped;
            is_escaped = next == '\\' && !was_escaped;
            next == '"' && !was_escaped
        };
        self.text.split(is_quote).step_by(2)
    }

    fn child(self, raw: &'a RawValue) -> Result<Self> {
        Ok(Self { text: raw.get(), depth: deeper(self.depth)? })
    }

    pub(super) fn boolean(self) -> Result<bool> {
        self.text.parse().map_err(|_| self.unexpected("true or false"))
    }

    /// The text of a string.
    pub fn string(self) -> Result<String> {
        let Shape::String = self.shape() else { return Err(self.unexpected("a string")) };
        serde_json::from_str(self.text)
            .with_context(|| format!("{} is not Unicode text", quoted_start(self.text)))
    }

    pub(super) fn is_integer(self) -> bool {
        self.text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-')
    }

    /// Whether it is or holds a double whose text and value pass `test`.
    pub fn has_double(self, test: impl Fn(&str, f64) -> bool) -> bool {
        let ends_number = |next| !matches!(next, '0'..='9' | '+' | '-' | '.' | 'e' | 'E');
        let mut words = self.between_strings().flat_map(|piece| piece.split(ends_number));
        let passes = |word: &str| {
            word.contains(['.', 'e', 'E']) && word.parse().is_ok_and(|double| test(word, double))
        };
        self.shape() != Shape::String && words.any(passes)
    }

    /// A number, or a string that holds one.
    fn digits(self) -> &'a str {
        self.text.trim_matches('"')
    }

    pub(super) fn integer(self) -> Result<i64> {
        self.digits().parse().map_err(|_| match self.is_integer() {
            true => anyhow!(
                "{} does not fit a signed 64-bit integer, though it would be text in quotes",
                quoted_start(self.text)
            ),
            false => self.unexpected("a signed 64-bit integer"),
        })
    }

    pub(super) fn double(self) -> Result<f64> {
        let value: f64 = self.digits().parse().map_err(|_| self.unexpected("a number"))?;
        let has_overflowed =
            value.is_infinite() && self.text.contains(|c: char| c.is_ascii_digit());
        ensure!(!has_overflowed, "{} is too large for a double", quoted_start(self.text));
        Ok(value)
    }

    /// Reads each element of an array, as it is met.
    pub fn elements<T>(self, mut read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        let Shape::Array = self.shape() else { return Err(self.unexpected("an array")) };
        let mut all = Ok(Vec::new());
        let take = |raw| {
            match (&mut all, self.child(raw).and_then(&mut read)) {
                (Ok(all), Ok(element)) => all.push(element),
                (_, failed) => all = failed.map(|_| Vec::new()),
            }
            all.is_ok()
        };
        // The text is well-formed, so this fails only by being left early.
        let _ = serde_json::Deserializer::from_str(self.text).deserialize_seq(EachElement(take));
        all
    }

    /// The members of an object.
    pub fn object(self) -> Result<Members<'a>> {
        let Shape::Object = self.shape() else { return Err(self.unexpected("a JSON object")) };
        let members = serde_json::Deserializer::from_str(self.text).deserialize_map(MemberList);
        let mut members = members.context("a member's name is not Unicode text")?;
        ensure!(
            members.len() <= MAX_MEMBERS,
            "an object has more than the limit of {MAX_MEMBERS} members"
        );
        members.sort_by(|left, right| left.0.cmp(&right.0));
        if let Some([(name, _), _]) =
            members.array_windows().find(|[left, right]| left.0 == right.0)
        {
            bail!("the name {} comes twice in one object", quoted_start(name));
        }
        members
            .into_iter()
            .map(|(name, raw)| Ok((name, self.child(raw)?)))
            .collect::<Result<_>>()
            .map(Members)
    }
}

impl<'a> Members<'a> {
    pub(super) fn get(&self, name: &str) -> Option<Node<'a>> {
        self.0.iter().find(|(found, _)| found == name).map(|(_, node)| *node)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| &**name)
    }

    /// Removes the member `name` and reads it, unless it is absent or null.
    pub fn take<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(Node<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        let position = self.0.iter().position(|(found, _)| found == name);
        let node = position.map(|position| self.0.remove(position).1);
        let node = node.filter(|node| !matches!(node.shape(), Shape::Null));
        node.map(read).transpose()
    }

    /// Fails if a member has not been taken, since it would be lost without a word.
    pub fn finish(self, what: &str) -> Result<()> {
        self.names().next().map_or(Ok(()), |name| {
            Err(anyhow!("{what} cannot have the member {}", quoted_start(name)))
        })
    }

    /// Reads each member as a property, and names the one that fails.
    pub(super) fn properties<T>(
        self,
        mut read: impl FnMut(&mut Cow<'a, str>, Node<'a>) -> Result<T>,
    ) -> Result<Vec<(Cow<'a, str>, T)>> {
        let read = |(mut name, node): (Cow<'a, str>, Node<'a>)| match read(&mut name, node) {
            Ok(value) => Ok((name, value)),
            Err(error) => Err(error.context(InProperty(name.into()))),
        };
        self.0.into_iter().map(read).collect()
    }

    pub(super) fn into_vec(self) -> Vec<(Cow<'a, str>, Node<'a>)> {
        self.0
    }
}

#[derive(serde::Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

struct MemberList;

impl<'a> Visitor<'a> for MemberList {
    type Value = Vec<(Cow<'a, str>, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let members = std::iter::from_fn(|| map.next_entry().transpose())
            .map(|entry| entry.map(|(Name(name), raw)| (name, raw)))
            .take(MAX_MEMBERS + 1)
            .collect::<Result<_, _>>()?;
        while map.next_entry::<IgnoredAny, IgnoredAny>()?.is_some() {}
        Ok(members)
    }
}

/// Passes on elements for as long as its function gives true.
struct EachElement<F>(F);

impl<'a, F: FnMut(&'a RawValue) -> bool> Visitor<'a> for EachElement<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut elements: A) -> Result<(), A::Error> {
        while elements.next_element()?.is_some_and(&mut self.0) {}
        Ok(())
    }
}
