//! The written form of a key, `Customer:alice/Order:17`, which parses back to the same key.
//!
//! A namespace goes in front as `shop::`, and a whole partition as `project::database::shop::`.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::str::FromStr;

use super::{Element, Id, Key, KeyError, Partition};
use crate::limits::MAX_PATH_ELEMENTS;

fn is_bare(character: char) -> bool {
    character.is_alphanumeric() || "_-.@".contains(character)
}

fn looks_like_id(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}

fn write_text(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    if !text.is_empty() && text.chars().all(is_bare) && !looks_like_id(text) {
        return f.write_str(text);
    }
    // JSON leaves some control characters as they are, and keys end up in terminals and logs.
    serde_json::Value::from(text).to_string().chars().try_for_each(|character| {
        if character.is_control() {
            write!(f, "\\u{:04x}", u32::from(character))
        } else {
            f.write_char(character)
        }
    })
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let qualifiers = self.partition().texts();
        let omitted = match qualifiers {
            ["", "", ""] => 3,
            ["", "", _] => 2,
            _ => 0,
        };
        for qualifier in qualifiers.into_iter().skip(omitted) {
            write_text(f, qualifier)?;
            f.write_str("::")?;
        }
        for (index, element) in self.path().enumerate() {
            if index > 0 {
                f.write_char('/')?;
            }
            write_text(f, element.kind)?;
            match element.id {
                Id::Incomplete => {}
                Id::Number(id) => write!(f, ":{id}")?,
                Id::Name(name) => {
                    f.write_char(':')?;
                    write_text(f, name)?;
                }
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({self})")
    }
}

struct Parser<'a> {
    whole: &'a str,
    rest: &'a str,
}

/// What follows a kind, before it can be lent as an [`Id`].
enum ParsedId<'a> {
    Plain(Id<'a>),
    Name(Cow<'a, str>),
}

impl<'a> Parser<'a> {
    fn fault(&self, expected: &'static str) -> KeyError {
        let position = self.whole.chars().count() - self.rest.chars().count() + 1;
        KeyError::Syntax { position, expected }
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn text(&mut self, expected: &'static str) -> Result<Cow<'a, str>, KeyError> {
        if self.rest.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(self.rest).into_iter::<String>();
            let text = strings.next().and_then(Result::ok);
            let text = text.ok_or_else(|| self.fault("a whole JSON string"))?;
            self.rest = self.rest.get(strings.byte_offset()..).unwrap_or_default();
            return Ok(text.into());
        }
        let len = self.rest.find(|character| !is_bare(character)).unwrap_or(self.rest.len());
        if len == 0 {
            return Err(self.fault(expected));
        }
        let (text, rest) = self.rest.split_at(len);
        self.rest = rest;
        Ok(text.into())
    }

    fn id(&mut self) -> Result<ParsedId<'a>, KeyError> {
        if !self.eat(":") {
            return Ok(ParsedId::Plain(Id::Incomplete));
        }
        let start = self.rest;
        let text = self.text("a name or an id")?;
        if start.starts_with('"') || !looks_like_id(&text) {
            return Ok(ParsedId::Name(text));
        }
        text.parse().map(|id| ParsedId::Plain(Id::Number(id))).map_err(|_| {
            self.rest = start;
            self.fault("an id that fits in 64 bits, or quotes around a name of digits")
        })
    }
}

impl FromStr for Key {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let mut parser = Parser { whole: text, rest: text };
        let mut qualifiers = Vec::new();
        let mut kind = parser.text("a kind")?;
        while qualifiers.len() < 3 && parser.eat("::") {
            qualifiers.push(std::mem::replace(&mut kind, parser.text("a kind")?));
        }
        let partition = match qualifiers.as_slice() {
            [] => Partition::DEFAULT,
            [namespace] => Partition::new("", "", namespace)?,
            [project, database, namespace] => Partition::new(project, database, namespace)?,
            _ => return Err(parser.fault("NAMESPACE:: or PROJECT::DATABASE::NAMESPACE::")),
        };
        let mut path = vec![(kind, parser.id()?)];
        while parser.eat("/") {
            if path.len() == MAX_PATH_ELEMENTS {
                return Err(KeyError::TooDeep);
            }
            path.push((parser.text("a kind")?, parser.id()?));
        }
        if !parser.rest.is_empty() {
            return Err(parser.fault("'/', or double quotes around text with punctuation"));
        }
        let elements = path.iter().map(|(kind, id)| match id {
            ParsedId::Plain(id) => Element { kind, id: *id },
            ParsedId::Name(name) => Element { kind, id: Id::Name(name) },
        });
        Self::from_path(partition, elements)
    }
}
