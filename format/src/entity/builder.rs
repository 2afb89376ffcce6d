//! Gathers properties: in any order, to be sorted once, or in order.

use std::ops::Range;

use smallvec::SmallVec;

use super::encoding::{put_content, put_descriptor, read_descriptor};
use super::{EncodedProperties, Properties, Property, Value};
use crate::bytes::{Reader, Writer};

/// Where one property lies in the scratch buffer: its sized name, then descriptor and value.
struct Slot {
    start: usize,
    name: Range<usize>,
    end: usize,
}

pub(crate) struct Builder {
    scratch: Vec<u8>,
    slots: SmallVec<[Slot; 12]>,
}

impl Builder {
    #[inline]
    pub fn new() -> Self {
        Self { scratch: Vec::with_capacity(256), slots: SmallVec::new() }
    }

    /// Adds the property `name`, whose descriptor and value `write` appends.
    #[inline]
    pub fn add<T>(&mut self, name: &str, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let start = self.scratch.len();
        self.scratch.put_sized(name.as_bytes());
        let name = self.scratch.len() - name.len()..self.scratch.len();
        let outcome = write(&mut self.scratch);
        self.slots.push(Slot { start, name, end: self.scratch.len() });
        outcome
    }

    /// Sorts the properties. Of those with one name, the last added stays.
    pub fn finish(self) -> Properties {
        self.finish_noting_repeats(|_| {})
    }

    /// Like [`finish`](Self::finish), and tells `note` of each name that was added again.
    #[inline]
    pub fn finish_noting_repeats(self, mut note: impl FnMut(&[u8])) -> Properties {
        let Self { scratch, mut slots } = self;
        let part = |range: Range<usize>| scratch.get(range).unwrap_or_default();
        // Names are short and mostly differ at once, so a loop beats a call to `memcmp`.
        let order = |a: &Slot, b: &Slot| part(a.name.clone()).iter().cmp(part(b.name.clone()));
        slots.sort_unstable_by(|a, b| order(a, b).then(b.start.cmp(&a.start)));
        slots.dedup_by(|a, b| order(a, b).is_eq().then(|| note(part(a.name.clone()))).is_some());

        let mut bytes = Vec::with_capacity(scratch.len());
        for slot in &mut slots {
            let mut rest = Reader::new(part(slot.name.end..slot.end));
            read_descriptor(&mut rest);
            let value_start = slot.end - rest.rest().len();
            bytes.extend_from_slice(part(slot.start..value_start));
            slot.start = value_start;
        }
        let shape_len = bytes.len();
        slots.iter().for_each(|slot| bytes.extend_from_slice(part(slot.start..slot.end)));
        Properties::from_parts(bytes, shape_len)
    }
}

/// Makes one set of properties after another, from those that come in order of name.
/// A set that is out of order fails [`Body::check`](super::Body::check).
#[derive(Debug, Default)]
pub struct InOrder {
    shape: Vec<u8>,
    values: Vec<u8>,
    /// Whether a value is of a type that can be illegal.
    has_doubtful_value: bool,
    /// The last shape that has passed the check.
    legal_shape: Vec<u8>,
}

impl InOrder {
    /// Adds a property.
    #[inline]
    pub fn push(&mut self, name: &str, Property { value, unindexed, meaning }: &Property<'_>) {
        self.shape.put_sized(name.as_bytes());
        put_descriptor(&mut self.shape, value, *unindexed, *meaning);
        put_content(&mut self.values, value, *unindexed);
        self.has_doubtful_value |=
            matches!(value, Value::Key(_) | Value::Entity(_) | Value::Array(_));
    }

    /// Gives the set, and starts the next.
    #[inline]
    pub fn take(&mut self) -> Properties {
        let body = super::Body { shape: &self.shape, values: &self.values };
        let mut properties = Properties::from_body(body);
        // Sets of one shape and of plain values are legal alike, but for their size, which is always checked.
        if !std::mem::take(&mut self.has_doubtful_value)
            && (self.shape == self.legal_shape || body.check().is_ok())
        {
            properties.needs_check = false;
            std::mem::swap(&mut self.shape, &mut self.legal_shape);
        }
        self.shape.clear();
        self.values.clear();
        properties
    }
}
