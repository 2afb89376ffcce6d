//! Keeps two entities from having the same values in a unique index.
//!
//! Entries only point to those that may clash, since they cut long values short. The entities decide.

use std::collections::BTreeSet;
use std::ops::Range;

use kindred_format::entity::{Body, EncodedProperties, Properties};
use kindred_format::index::{Collator, Entry, StoredIndex, code};
use kindred_format::key::{EncodedKey, Key};
use kindred_format::log::Commit;

use super::GroupHash;
use crate::Result;
use crate::record::{Direction, KeyBuffer, KeyRange, joined, range_holding};
use crate::tree::{EntryParts, Indexes, Merge, Moment, entity_of};

/// The values that some entities are to have.
#[derive(Default)]
pub(crate) struct Claims<'a> {
    /// In key order. `None` is a delete.
    entities: Vec<(KeyBuffer, Option<Properties>)>,
    claims: Vec<Claim<'a>>,
    /// The entries that are claimed, without their entities' paths.
    values: Vec<u8>,
    size_bytes: usize,
}

struct Claim<'a> {
    index: &'a StoredIndex,
    value: Range<usize>,
    entity: usize,
}

impl<'a> Claims<'a> {
    /// Stands for all unique values in the group table, so that one commit at a time claims any.
    pub const LOCK: GroupHash = GroupHash(0);

    /// Whether `commit` puts an entity of a kind that has a unique index.
    #[inline]
    pub fn may_be_in(commit: Commit<'_>, indexes: &Indexes) -> bool {
        let has_unique =
            |key: KeyBuffer| indexes.kept_for(&key).any(|index| index.definition.is_unique());
        indexes.has_unique()
            && commit.groups().any(|group| {
                group.writes().any(|write| {
                    write.body.is_some() && has_unique(joined(group.root, write.suffix))
                })
            })
    }

    /// Notes that `key`, which is not below any so far, gets `body` and with it `entries` in `index`.
    /// Says whether that claims anything.
    pub fn add<'e>(
        &mut self,
        index: &'a StoredIndex,
        key: &[u8],
        body: Option<Body<'_>>,
        entries: impl Iterator<Item = Entry<'e>>,
    ) -> bool {
        if self.entities.last().is_none_or(|(last, _)| last[..] != *key) {
            self.entities.push((key.into(), body.map(Properties::from_body)));
            self.size_bytes += body.map_or(0, |body| body.size());
        }
        let (earlier, entity) = (self.claims.len(), self.entities.len() - 1);
        for entry in entries {
            let parts = EntryParts::of(index, entry.key).expect("the entry was just made");
            if !parts.codes.iter().any(|code| matches!(code, [code::NULL | code::ABSENT])) {
                let start = self.values.len();
                self.values.extend_from_slice(&entry.key[..entry.key.len() - parts.path.len()]);
                self.claims.push(Claim { index, value: start..self.values.len(), entity });
            }
        }
        self.claims.len() > earlier
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// An index, an entity that claims a value of it, and another that has or claims the same. What `now` has in
    /// `trees` is taken to be deleted.
    pub fn first_clash(
        &mut self,
        trees: &[KeyRange],
        now: &Moment,
    ) -> Result<Option<(&'a StoredIndex, Key, Key)>> {
        let Self { entities, claims, values, .. } = self;
        let value = |claim: &Claim<'_>| &values[claim.value.clone()];
        claims.sort_by_key(value);
        for alike in claims.chunk_by(|one, other| value(one) == value(other)) {
            let index = alike[0].index;
            let mut holders = Vec::new();
            let merge = Merge::new(
                now.view.store,
                KeyRange::prefixed(value(&alike[0])),
                Direction::Forward,
            );
            let mut merge = now.add_live_to(merge);
            while merge.advance_to_live()? {
                let key = entity_of(index, merge.key())
                    .ok_or_else(|| merge.damaged("an entry's key is malformed"))?;
                let is_written = entities.binary_search_by(|(own, _)| own.cmp(&key)).is_ok();
                if !is_written && range_holding(trees, &key).is_none() {
                    holders.push((key.clone(), now.get(&key)?.map(|(_, stored)| stored)));
                }
            }
            let mut earlier = Vec::new();
            let all = holders.iter().chain(alike.iter().map(|claim| &entities[claim.entity]));
            for (place, (key, entity)) in
                all.enumerate().filter(|_| holders.len() + alike.len() > 1)
            {
                let Some(body) =
                    entity.as_ref().map(Properties::body).filter(|&it| !now.has_expired(key, it))
                else {
                    continue;
                };
                let own = whole_codes(index, &now.view.indexes.catalog.collator, body);
                let is_same = |(_, other): &&(_, Vec<BTreeSet<_>>)| {
                    own.iter().zip(other).all(|(a, b)| !a.is_disjoint(b))
                };
                if place >= holders.len()
                    && let Some((holder, _)) = earlier.iter().find(is_same)
                {
                    let named = |key: &KeyBuffer| {
                        Key::from_encoded(key)
                            .ok_or_else(|| now.damaged(key, "an entry's key is malformed"))
                    };
                    return Ok(Some((index, named(key)?, named(holder)?)));
                }
                earlier.push((key.clone(), own));
            }
        }
        Ok(None)
    }
}

/// The codes of each of the index's properties, other than null.
fn whole_codes(index: &StoredIndex, collator: &Collator, body: Body<'_>) -> Vec<BTreeSet<Vec<u8>>> {
    let codes_of = |name: &String| {
        let mut codes = BTreeSet::new();
        collator.visit_values(body, name, &mut |value| {
            let mut code = Vec::new();
            collator.put(&mut code, &value);
            codes.extend(Some(code).filter(|code| *code != [code::NULL]));
        });
        codes
    };
    index.definition.properties().iter().map(codes_of).collect()
}
