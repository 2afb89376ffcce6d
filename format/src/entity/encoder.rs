//! Encodes a list of properties in one pass, straight into its place.

use smallvec::SmallVec;

use super::check::is_surely_legal;
use super::encoding::{put_content, put_descriptor};
use super::{Property, Value};
use crate::bytes::Writer;

/// The order in which a list of properties is stored. The next list mostly has the same names, so
/// one that is kept sorts them only once.
#[derive(Clone, Debug, Default)]
pub struct NameOrder(SmallVec<[usize; 16]>);

/// A list of properties, in order of name.
pub struct Sorted<'a, 'b, N> {
    properties: &'a [(N, Property<'b>)],
    order: &'a [usize],
}

impl NameOrder {
    /// Sorts `properties`. Of several with one name, the last stays.
    #[inline]
    pub fn sort<'a, 'b, N: AsRef<str>>(
        &'a mut self,
        properties: &'a [(N, Property<'b>)],
    ) -> Sorted<'a, 'b, N> {
        // Names are short and mostly differ at once, so a loop beats a call to `memcmp`.
        let name = |at: &usize| properties.get(*at).map_or("", |(name, _)| name.as_ref()).bytes();
        let still_holds = self.0.len() == properties.len()
            && self.0.iter().all(|&position| position < properties.len())
            && self.0.is_sorted_by(|left, right| name(left).lt(name(right)));
        if !still_holds {
            self.0.clear();
            self.0.extend(0..properties.len());
            self.0
                .sort_unstable_by(|left, right| name(left).cmp(name(right)).then(right.cmp(left)));
            self.0.dedup_by(|later, earlier| name(later).eq(name(earlier)));
        }
        Sorted { properties, order: &self.0 }
    }
}

impl<'b, N: AsRef<str>> Sorted<'_, 'b, N> {
    #[inline(always)]
    fn iter(&self) -> impl Iterator<Item = (&str, &Property<'b>)> {
        let listed = self.order.iter().filter_map(|&position| self.properties.get(position));
        listed.map(|(name, property)| (name.as_ref(), property))
    }

    /// About how many bytes the shape and the values take.
    #[inline]
    pub(super) fn likely_len(&self) -> usize {
        let len = |(name, property): &(N, Property<'_>)| match &property.value {
            Value::String(text) => name.as_ref().len() + 5 + text.len(),
            Value::Blob(bytes) => name.as_ref().len() + 5 + bytes.len(),
            _ => name.as_ref().len() + 12,
        };
        self.properties.iter().map(len).sum()
    }

    /// Appends the shape, and says whether the properties may break a rule other than that on size.
    #[inline]
    pub(crate) fn put_shape(&self, out: &mut Vec<u8>) -> bool {
        let mut needs_check = false;
        for (name, Property { value, unindexed, meaning }) in self.iter() {
            out.put_sized(name.as_bytes());
            put_descriptor(out, value, *unindexed, *meaning);
            needs_check |= !is_surely_legal(name, value);
        }
        needs_check
    }

    #[inline]
    pub(crate) fn put_values(&self, out: &mut Vec<u8>) {
        self.iter().for_each(|(_, property)| put_content(out, &property.value, property.unindexed));
    }
}
