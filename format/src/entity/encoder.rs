//! Encodes a list of properties in one pass, straight into its place.

use std::ops::Range;

use smallvec::SmallVec;

use super::Property;
use super::check::is_surely_legal;
use super::encoding::{descriptor_byte, put_content, put_descriptor};
use crate::bytes::{Writer, is_same};

/// The positions of a list's properties, in order of name.
pub(super) type Order = SmallVec<[usize; 16]>;

/// Fills `order` for `properties`. Of several with one name, the last stays.
#[inline]
pub(super) fn sort(properties: &[(impl AsRef<str>, Property<'_>)], order: &mut Order) {
    // Names are short and mostly differ at once, so a loop beats a call to `memcmp`.
    let name = |at: &usize| properties.get(*at).map_or("", |(name, _)| name.as_ref()).bytes();
    order.clear();
    order.extend(0..properties.len());
    order.sort_unstable_by(|left, right| name(left).cmp(name(right)).then(right.cmp(left)));
    order.dedup_by(|later, earlier| name(later).eq(name(earlier)));
}

/// Appends the shape, and says whether the properties may break a rule other than that on size.
#[inline]
pub(super) fn put_shape(
    out: &mut Vec<u8>,
    properties: &[(impl AsRef<str>, Property<'_>)],
    order: &[usize],
) -> bool {
    let mut needs_check = false;
    for (name, Property { value, unindexed, meaning }) in
        order.iter().filter_map(|&at| properties.get(at))
    {
        out.put_sized(name.as_ref().as_bytes());
        put_descriptor(out, value, *unindexed, *meaning);
        needs_check |= !is_surely_legal(name.as_ref(), value);
    }
    needs_check
}

#[inline(always)]
pub(super) fn put_values<N>(out: &mut Vec<u8>, properties: &[(N, Property<'_>)], order: &[usize]) {
    for (_, property) in order.iter().filter_map(|&at| properties.get(at)) {
        put_content(out, &property.value, property.unindexed);
    }
}

/// Encodes one list after another. The next mostly has the same names and types, so those are sorted,
/// checked and encoded only when they change.
#[derive(Clone, Debug, Default)]
pub struct Encoder {
    /// The last list, in its own order.
    listed: Vec<Listed>,
    names: Vec<u8>,
    order: Order,
    /// With its length before it.
    shape: Vec<u8>,
    needs_check: bool,
}

#[derive(Clone, Debug)]
struct Listed {
    /// Its place in `Encoder::names`.
    name: Range<usize>,
    ends: u64,
    descriptor: u8,
}

/// The first and the last four bytes of a name. With its length, they tell all of one of four to eight.
#[inline(always)]
fn ends(name: &[u8]) -> Option<u64> {
    let (first, last) = name.first_chunk().zip(name.last_chunk()).filter(|_| name.len() <= 8)?;
    Some(u64::from(u32::from_le_bytes(*first)) << 32 | u64::from(u32::from_le_bytes(*last)))
}

impl Encoder {
    /// Appends the form that carries its own shape, and says whether that may break a rule other than that on size.
    #[inline]
    pub(crate) fn put_inline(
        &mut self,
        out: &mut Vec<u8>,
        properties: &[(&str, Property<'_>)],
    ) -> bool {
        let is_as_before = |((name, property), known): (&(&str, Property<'_>), &Listed)| {
            let is_same_name = match ends(name.as_bytes()) {
                Some(ends) => {
                    (ends == known.ends) & (name.len() == known.name.end - known.name.start)
                }
                None => self
                    .names
                    .get(known.name.clone())
                    .is_some_and(|known| is_same(known, name.as_bytes())),
            };
            is_same_name
                & property.meaning.is_none()
                & (descriptor_byte(&property.value, property.unindexed, None) == known.descriptor)
        };
        let is_known = !self.shape.is_empty() && self.listed.len() == properties.len();
        if !is_known || !properties.iter().zip(&self.listed).all(is_as_before) {
            self.learn(properties);
        }
        out.extend_from_slice(&self.shape);
        put_values(out, properties, &self.order);
        self.needs_check
    }

    #[inline(never)]
    fn learn(&mut self, properties: &[(&str, Property<'_>)]) {
        self.listed.clear();
        self.names.clear();
        for (name, Property { value, unindexed, meaning }) in properties {
            let place = self.names.len()..self.names.len() + name.len();
            let (ends, descriptor) =
                (ends(name.as_bytes()).unwrap_or(0), descriptor_byte(value, *unindexed, *meaning));
            self.listed.push(Listed { name: place, ends, descriptor });
            self.names.extend_from_slice(name.as_bytes());
        }
        sort(properties, &mut self.order);
        self.shape.clear();
        self.needs_check = put_shape(&mut self.shape, properties, &self.order);
        self.shape.size_from(0);
    }
}
