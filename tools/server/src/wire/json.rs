//! Protobuf's JSON mapping: names in camel case, long integers as strings, defaults left out.

use std::fmt::Display;
use std::str::FromStr;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde_json::Map;
pub(super) use serde_json::Value as Node;

use crate::fault::{invalid, require};
use crate::{Fault, Result};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// A message or a field that has a JSON form.
pub trait Json: Sized {
    fn read(node: Node) -> Result<Self>;
    fn write(&self) -> Node;
}

pub(super) fn parse(bytes: &[u8]) -> Result<Node> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice(bytes).map_err(|error| invalid(error).within("the body is not JSON"))
}

pub(super) fn print(node: &Node) -> Vec<u8> {
    serde_json::to_vec(node).expect("a tree of JSON can be written")
}

pub(super) fn members(node: Node) -> Result<Map<String, Node>> {
    if let Node::Object(members) = node { Ok(members) } else { Err(invalid("expected an object")) }
}

/// Gives `read` each field under its name in snake case. It says whether it knows the name.
pub(super) fn read_fields(
    node: Node,
    read: &mut dyn FnMut(&str, Node) -> Result<bool>,
) -> Result<()> {
    for (given, node) in members(node)? {
        let mut name = String::new();
        for letter in given.chars() {
            name.extend(letter.is_ascii_uppercase().then_some('_'));
            name.push(letter.to_ascii_lowercase());
        }
        // Null leaves a field unset, except the one whose value it is.
        if !node.is_null() || name == "null_value" {
            let is_known = read(&name, node).map_err(|fault| fault.within(&given))?;
            require!(is_known, "there is no field {given:?}");
        }
    }
    Ok(())
}

/// An object of the fields that are set, given under their names in snake case.
pub(super) fn object(fields: Vec<(&str, Option<Node>)>) -> Node {
    let camel_case = |name: &str| {
        let mut words = name.split('_');
        let first = words.next().unwrap_or_default().to_owned();
        words.fold(first, |name, word| name + &word[..1].to_ascii_uppercase() + &word[1..])
    };
    Map::from_iter(
        fields
            .into_iter()
            .filter_map(|(name, node)| Some((node?, name)))
            .map(|(node, name)| (camel_case(name), node)),
    )
    .into()
}

pub(super) fn unknown_enum(given: impl Display, names: &[(i32, &str)]) -> Fault {
    let names: Vec<&str> = names.iter().map(|&(_, name)| name).collect();
    invalid(format_args!("{given} is none of {}", names.join(", ")))
}

pub(super) fn enum_number(node: Node, names: &[(i32, &str)]) -> Result<Node> {
    match names.iter().find(|&&(number, name)| node == name || node == number) {
        Some(&(number, _)) => Ok(number.into()),
        None => Err(unknown_enum(node, names)),
    }
}

pub(super) fn enum_name(node: Node, names: &[(i32, &str)]) -> Node {
    names.iter().find(|&&(number, _)| node == number).map_or(node, |&(_, name)| name.into())
}

/// A number may be written as a string too.
fn number<T: FromStr>(node: Node, what: &str) -> Result<T> {
    let text = if let Node::String(text) = node { text } else { node.to_string() };
    text.parse().map_err(|_| invalid(format_args!("expected {what}, and found {text}")))
}

impl Json for i32 {
    fn read(node: Node) -> Result<Self> {
        number(node, "an integer of 32 bits")
    }

    fn write(&self) -> Node {
        (*self).into()
    }
}

impl Json for i64 {
    fn read(node: Node) -> Result<Self> {
        number(node, "an integer of 64 bits")
    }

    fn write(&self) -> Node {
        self.to_string().into()
    }
}

impl Json for f64 {
    fn read(node: Node) -> Result<Self> {
        number(node, "a number")
    }

    fn write(&self) -> Node {
        match *self {
            Self::INFINITY => "Infinity".into(),
            Self::NEG_INFINITY => "-Infinity".into(),
            number if number.is_nan() => "NaN".into(),
            number => number.into(),
        }
    }
}

impl Json for bool {
    fn read(node: Node) -> Result<Self> {
        node.as_bool().ok_or_else(|| invalid("expected true or false"))
    }

    fn write(&self) -> Node {
        (*self).into()
    }
}

impl Json for String {
    fn read(node: Node) -> Result<Self> {
        if let Node::String(text) = node { Ok(text) } else { Err(invalid("expected a string")) }
    }

    fn write(&self) -> Node {
        self.as_str().into()
    }
}

/// Either alphabet is read.
impl Json for Vec<u8> {
    fn read(node: Node) -> Result<Self> {
        let text = String::read(node)?.replace('-', "+").replace('_', "/");
        BASE64.decode(text).map_err(|error| invalid(error).within("expected base64"))
    }

    fn write(&self) -> Node {
        BASE64.encode(self).into()
    }
}

impl<T: Json> Json for Vec<T> {
    fn read(node: Node) -> Result<Self> {
        let Node::Array(nodes) = node else { return Err(invalid("expected an array")) };
        let read =
            |(index, node)| T::read(node).map_err(|fault| fault.within(format_args!("[{index}]")));
        nodes.into_iter().enumerate().map(read).collect()
    }

    fn write(&self) -> Node {
        self.iter().map(T::write).collect()
    }
}

impl<T: Json> Json for Option<T> {
    fn read(node: Node) -> Result<Self> {
        T::read(node).map(Some)
    }

    fn write(&self) -> Node {
        self.as_ref().map_or(Node::Null, T::write)
    }
}

impl<T: Json> Json for Box<T> {
    fn read(node: Node) -> Result<Self> {
        T::read(node).map(Box::new)
    }

    fn write(&self) -> Node {
        T::write(self)
    }
}
