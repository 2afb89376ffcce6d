//! The values that queries and indexes see under a property's name.

use super::Collator;
use crate::bytes::Reader;
use crate::entity::encoding::{self, ARRAY, ENTITY, RawValue};
use crate::entity::{Body, Property};
use crate::limits::MAX_NESTING;

impl Collator {
    /// Visits each value that `body` has under `path`. Datastore's collation leaves out the unindexed.
    ///
    /// An array stands for its elements. `a.b` is both a property of that very name, and `b` in the
    /// embedded entities under `a`.
    #[inline]
    pub fn visit_values<'a>(
        &self,
        body: Body<'a>,
        path: &str,
        visit: &mut impl FnMut(Property<'a>),
    ) {
        if path.bytes().any(|byte| byte == b'.') {
            return self.visit_within(body, path.as_bytes(), 0, visit);
        }
        match body.find(path.as_bytes()) {
            Some(raw) if raw.type_code == ARRAY => {
                self.seen(raw).filter_map(|raw| raw.property()).for_each(visit)
            }
            Some(raw) if self.is_natural() || !raw.unindexed => {
                raw.property().into_iter().for_each(visit)
            }
            _ => {}
        }
    }

    fn visit_within<'a>(
        &self,
        body: Body<'a>,
        path: &[u8],
        depth: usize,
        visit: &mut impl FnMut(Property<'a>),
    ) {
        for (name, value) in body.after_usual(|first| Some(first) < path.first()).fields() {
            match path.strip_prefix(name) {
                // Names are in order, so the whole path comes after every part of it.
                Some([]) => {
                    return self.seen(value).filter_map(|raw| raw.property()).for_each(visit);
                }
                Some([b'.', inner_path @ ..]) if depth < MAX_NESTING => {
                    for raw in self.seen(value).filter(|raw| raw.type_code == ENTITY) {
                        if let Some((_, inner)) = encoding::read_embedded(raw.content) {
                            self.visit_within(inner, inner_path, depth + 1, visit);
                        }
                    }
                }
                _ => {}
            }
        }
    }

    #[inline]
    fn seen<'a>(&self, value: RawValue<'a>) -> impl Iterator<Item = RawValue<'a>> {
        let (is_array, sees_all) = (value.type_code == ARRAY, self.is_natural());
        let mut elements = Reader::new(if is_array { value.content } else { &[] });
        let elements = std::iter::from_fn(move || encoding::read_element(&mut elements));
        let all = (!is_array).then_some(value).into_iter().chain(elements);
        all.filter(move |raw| sees_all || !raw.unindexed)
    }
}
