//! App Engine's URL-safe key strings: base64url of a protocol buffer `Reference`.
//!
//! The message has six fields and uses groups, so it is spelled out here rather than bringing a
//! protocol buffer library into every program that embeds a store.

use base64::Engine;
use base64::alphabet::URL_SAFE;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::{Element, Id, Key, KeyError, Partition};
use crate::bytes::{Reader, Writer};
use crate::limits::MAX_KEY_BYTES;

/// Writes no padding, and reads strings with or without it.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &URL_SAFE,
    GeneralPurposeConfig::new()
        .with_encode_padding(false)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

// Field tags: the field number times eight, plus the wire type.
const APP: u64 = 13 << 3 | 2;
const PATH: u64 = 14 << 3 | 2;
const NAMESPACE: u64 = 20 << 3 | 2;
const DATABASE: u64 = 23 << 3 | 2;
const ELEMENT_START: u64 = 1 << 3 | 3;
const ELEMENT_END: u64 = 1 << 3 | 4;
const KIND: u64 = 2 << 3 | 2;
const ID: u64 = 3 << 3;
const NAME: u64 = 4 << 3 | 2;

impl Key {
    /// The key as a string that is safe in a URL, in App Engine's encoding.
    /// [`from_urlsafe`](Self::from_urlsafe) gives the same key back.
    ///
    /// The string is encoded, not encrypted: whoever holds it can read the path, and make others.
    pub fn to_urlsafe(&self) -> String {
        self.to_urlsafe_for_app(self.partition().project())
    }

    /// The string that the App Engine application `app`, such as `"s~example"`, has for this key.
    pub fn to_urlsafe_for_app(&self, app: &str) -> String {
        let mut path = Vec::new();
        for element in self.path() {
            path.put_varint(ELEMENT_START);
            put_field(&mut path, KIND, element.kind.as_bytes());
            match element.id {
                Id::Incomplete => {}
                Id::Number(id) => [ID, id as u64].into_iter().for_each(|n| path.put_varint(n)),
                Id::Name(name) => put_field(&mut path, NAME, name.as_bytes()),
            }
            path.put_varint(ELEMENT_END);
        }
        let mut message = Vec::new();
        put_field(&mut message, APP, app.as_bytes());
        put_field(&mut message, PATH, &path);
        let partition = self.partition();
        for (tag, text) in [(NAMESPACE, partition.namespace()), (DATABASE, partition.database())] {
            if !text.is_empty() {
                put_field(&mut message, tag, text.as_bytes());
            }
        }
        BASE64.encode(message)
    }

    /// Parses a URL-safe key string. The application id becomes the key's project id, less any
    /// prefix such as `s~`. A store treats keys of its own project as keys without one.
    pub fn from_urlsafe(text: &str) -> Result<Self, KeyError> {
        if text.len() > 2 * MAX_KEY_BYTES {
            return Err(KeyError::TooLarge);
        }
        let message = BASE64.decode(text).map_err(|_| KeyError::NotUrlsafe)?;
        let ([app, database, namespace], path) =
            read_reference(Reader::new(&message)).ok_or(KeyError::NotUrlsafe)?;
        let project = app.split_once('~').map_or(app, |(_, project)| project);
        Self::from_path(Partition::new(project, database, namespace)?, path)
    }
}

fn put_field(out: &mut Vec<u8>, tag: u64, bytes: &[u8]) {
    out.put_varint(tag);
    out.put_sized(bytes);
}

fn read_text<'a>(reader: &mut Reader<'a>) -> Option<&'a str> {
    str::from_utf8(reader.sized()?).ok()
}

fn read_reference(mut message: Reader<'_>) -> Option<([&str; 3], Vec<Element<'_>>)> {
    let (mut app, mut database, mut namespace, mut path) = (None, "", "", None);
    while !message.is_empty() {
        match message.varint()? {
            APP => app = Some(read_text(&mut message)?),
            PATH => path = Some(read_path(Reader::new(message.sized()?))?),
            NAMESPACE => namespace = read_text(&mut message)?,
            DATABASE => database = read_text(&mut message)?,
            _ => return None,
        }
    }
    Some(([app?, database, namespace], path?))
}

fn read_path(mut message: Reader<'_>) -> Option<Vec<Element<'_>>> {
    let mut path = Vec::new();
    while !message.is_empty() {
        message.varint().filter(|&tag| tag == ELEMENT_START)?;
        let (mut kind, mut id) = (None, Id::Incomplete);
        loop {
            match (message.varint()?, id) {
                (KIND, _) => kind = Some(read_text(&mut message)?),
                // App Engine writes an incomplete key with the id 0.
                (ID, Id::Incomplete) => match message.varint()? {
                    0 => {}
                    number => id = Id::Number(number as i64),
                },
                (NAME, Id::Incomplete) => id = Id::Name(read_text(&mut message)?),
                (ELEMENT_END, _) => break,
                _ => return None,
            }
        }
        path.push(Element { kind: kind?, id });
    }
    Some(path)
}
