//! The values that queries and indexes see under a property's name.

use crate::bytes::Reader;
use crate::entity::encoding::{self, ARRAY, ENTITY, RawValue};
use crate::entity::{Body, Property};
use crate::limits::MAX_NESTING;

/// Visits each value that `body` has under `path`, leaving out the unindexed.
///
/// An array stands for its elements. `a.b` is both a property of that very name, and `b` in the
/// embedded entities under `a`.
#[inline]
pub fn visit_values<'a>(body: Body<'a>, path: &str, visit: &mut impl FnMut(Property<'a>)) {
    visit_within(body, path.as_bytes(), 0, visit);
}

fn visit_within<'a>(
    body: Body<'a>,
    path: &[u8],
    depth: usize,
    visit: &mut impl FnMut(Property<'a>),
) {
    for (name, value) in body.fields() {
        if name.first() != path.first() {
            continue;
        }
        match path.strip_prefix(name) {
            // Names are in order, so the whole path comes after every part of it.
            Some([]) => return indexed(value).filter_map(|raw| raw.property()).for_each(visit),
            Some([b'.', inner_path @ ..]) if depth < MAX_NESTING => {
                for raw in indexed(value).filter(|raw| raw.type_code == ENTITY) {
                    if let Some((_, inner)) = encoding::read_embedded(raw.content) {
                        visit_within(inner, inner_path, depth + 1, visit);
                    }
                }
            }
            _ => {}
        }
    }
}

#[inline]
fn indexed(value: RawValue<'_>) -> impl Iterator<Item = RawValue<'_>> {
    let is_array = value.type_code == ARRAY;
    let mut elements = Reader::new(if is_array { value.content } else { &[] });
    let elements = std::iter::from_fn(move || encoding::read_element(&mut elements));
    (!is_array).then_some(value).into_iter().chain(elements).filter(|raw| !raw.unindexed)
}
