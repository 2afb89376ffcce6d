//! Turns filters into *branches*: an entity matches the query if it meets all of one branch.

use std::ops::Range;

use kindred_format::entity::{Property, Value};
use kindred_format::index::code::{self, ANY_TAG};
use kindred_format::index::{Collator, KEY_PROPERTY};
use kindred_format::key::{EncodedKey, Key, stored};

use super::{Slot, Slots};
use crate::query::filter::{Comparison, MAX_FILTER_DEPTH, Node};
use crate::query::intervals::Intervals;
use crate::query::{Filter, Op, invalid};
use crate::record::{KeyBuffer, KeyRange};
use crate::{Error, Result};

const MAX_COMPARISONS: usize = 1000;
const MAX_BRANCHES: usize = 1000;

/// Bounds the memory of all branches together. Each repeats the filters that it shares with others.
const MAX_FILTER_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub(in crate::query) struct Branch {
    /// The paths that match.
    pub keys: Intervals,
    /// The longest path that a filter names as ancestor or parent.
    pub ancestor: Option<KeyBuffer>,
    /// The length of the path of the direct parent, if a filter names it.
    pub parent_len: Option<usize>,
    /// At most one for each property.
    pub conditions: Vec<Condition>,
    size_bytes: usize,
}

#[derive(Clone, PartialEq)]
pub(in crate::query) struct Condition {
    pub slot: Slot,
    /// Sorted sets of codes. Some value must be in each.
    pub equalities: Vec<Vec<KeyBuffer>>,
    /// What the inequalities leave. Some value must be in it.
    pub range: Option<Intervals>,
}

impl Condition {
    /// Whether a value with `code` can be the one that a result is sorted by, or selected for.
    #[inline]
    pub fn admits(&self, code: &[u8]) -> bool {
        match &self.range {
            Some(range) => range.contains(code),
            None => self.equalities.iter().any(|set| is_in(set, code)),
        }
    }
}

#[inline]
pub(in crate::query) fn is_in(set: &[KeyBuffer], code: &[u8]) -> bool {
    set.binary_search_by(|member| member[..].cmp(code)).is_ok()
}

impl Branch {
    fn everything() -> Self {
        let keys = Intervals::all();
        Self { keys, ancestor: None, parent_len: None, conditions: Vec::new(), size_bytes: 0 }
    }

    #[inline]
    pub fn condition(&self, slot: Slot) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.slot == slot)
    }

    /// Whether it names its keys one by one.
    pub fn is_lookup(&self) -> bool {
        self.keys.ranges().iter().all(|range| *range == KeyRange::only(&range.start))
    }

    fn narrow(&mut self, other: Self) {
        self.keys = self.keys.intersection(&other.keys);
        if self.parent_len.zip(other.parent_len).is_some_and(|(ours, theirs)| ours != theirs) {
            self.keys = Intervals::default();
        }
        self.parent_len = self.parent_len.or(other.parent_len);
        self.ancestor =
            self.ancestor.take().into_iter().chain(other.ancestor).max_by_key(|path| path.len());
        self.size_bytes += other.size_bytes;
        for added in other.conditions {
            let Some(own) = self.conditions.iter_mut().find(|own| own.slot == added.slot) else {
                self.conditions.push(added);
                continue;
            };
            for set in added.equalities {
                if !own.equalities.contains(&set) {
                    own.equalities.push(set);
                }
            }
            own.range = match (own.range.take(), added.range) {
                (Some(ours), Some(theirs)) => Some(ours.intersection(&theirs)),
                (ours, theirs) => ours.or(theirs),
            };
        }
    }
}

pub(super) struct Expansion<'a> {
    pub collator: &'a Collator,
    /// The stored bytes of the partition that the query looks in.
    pub partition: &'a [u8],
    pub slots: &'a mut Slots,
    pub comparisons: usize,
}

impl Expansion<'_> {
    /// The branches of what all of `filters` match.
    pub fn all(&mut self, filters: &[Filter]) -> Result<Vec<Branch>> {
        let Some((first, others)) = filters.split_first() else {
            return Ok(vec![Branch::everything()]);
        };
        let mut branches = self.expand(first)?;
        for filter in others {
            let added = self.expand(filter)?;
            check_size(
                branches.len() * added.len(),
                size_bytes(&branches) * added.len() + size_bytes(&added) * branches.len(),
            )?;
            let mut product = Vec::with_capacity(branches.len() * added.len());
            for branch in branches {
                for (mut branch, other) in std::iter::repeat_n(branch, added.len()).zip(&added) {
                    branch.narrow(other.clone());
                    product.push(branch);
                }
            }
            branches = product;
        }
        Ok(branches)
    }

    fn expand(&mut self, filter: &Filter) -> Result<Vec<Branch>> {
        match &filter.node {
            Node::Comparison(comparison) => Ok(vec![self.compare(comparison)?]),
            Node::All(parts) => self.all(parts),
            Node::Any(parts) => parts.iter().try_fold(Vec::new(), |mut branches, part| {
                branches.extend(self.expand(part)?);
                check_size(branches.len(), size_bytes(&branches)).map(|()| branches)
            }),
            Node::TooDeep => Err(invalid(format!(
                "AND and OR cannot be nested more than {MAX_FILTER_DEPTH} levels deep"
            ))),
        }
    }

    fn compare(&mut self, Comparison { property, op, value }: &Comparison) -> Result<Branch> {
        self.comparisons += 1;
        if self.comparisons > MAX_COMPARISONS {
            return Err(invalid(format!(
                "a query can have at most {MAX_COMPARISONS} comparisons; IN takes many values in one"
            )));
        }
        let refuse = |problem: &str| invalid(format!("in the filter {property} {op} …, {problem}"));
        let operands = match (&value.value, op) {
            (Value::Array(elements), Op::In | Op::NotIn) => elements,
            (_, Op::In | Op::NotIn) => return Err(refuse("the value must be an array")),
            _ => std::slice::from_ref(value),
        };
        if operands.iter().any(|operand| matches!(operand.value, Value::Array(_))) {
            return Err(refuse(
                "a value cannot be an array, since arrays are matched element by element; use IN, or a filter for each",
            ));
        }
        let is_key = property == KEY_PROPERTY;
        let (mut code, mut size_bytes) = (Vec::new(), 0);
        let mut encode = |operand: &Property<'_>| {
            code.clear();
            match &operand.value {
                Value::Key(key) if is_key => code.extend(self.path_of(key)?),
                other if is_key => {
                    return Err(refuse(&format!(
                        "the value must be a key, such as KEY('Order:5') in GQL, and is of the type {}",
                        other.type_name()
                    )));
                }
                _ => self.collator.put(&mut code, operand),
            }
            size_bytes += size_of::<KeyRange>() + 2 * code.len();
            check_size(1, size_bytes).map(|()| KeyBuffer::from_slice(&code))
        };
        let mut operands: Vec<KeyBuffer> =
            operands.iter().map(&mut encode).collect::<Result<_>>()?;

        let mut branch = Branch { size_bytes, ..Branch::everything() };
        match op {
            Op::HasAncestor | Op::HasParent if is_key => {
                let ancestor = operands.swap_remove(0);
                branch.keys = Intervals::union([KeyRange::prefixed(&ancestor)]);
                branch.parent_len = (*op == Op::HasParent).then_some(ancestor.len());
                branch.ancestor = Some(ancestor);
            }
            Op::HasAncestor | Op::HasParent => return Err(refuse("the property must be __key__")),
            _ if is_key => branch.keys = matching(*op, &operands, KeyRange::only, KeyRange::all()),
            Op::Eq | Op::In => {
                operands.sort_unstable();
                operands.dedup();
                let slot = self.slots.of(property)?;
                branch.conditions.push(Condition { slot, equalities: vec![operands], range: None });
            }
            _ => {
                let is_exclusion = matches!(op, Op::Ne | Op::NotIn);
                let tags = if is_exclusion { ANY_TAG } else { self.collator.reach(&operands[0]) };
                let range = Some(matching(*op, &operands, KeyRange::prefixed, tagged(tags)));
                let slot = self.slots.of(property)?;
                branch.conditions.push(Condition { slot, equalities: Vec::new(), range });
            }
        }
        Ok(branch)
    }

    fn path_of(&self, key: &Key) -> Result<KeyBuffer> {
        if !key.is_complete() {
            return Err(Error::unusable(
                key,
                "it has neither a name nor an id, so it names no entity",
            ));
        }
        let local = self.collator.project.as_deref().and_then(|project| key.relative_to(project));
        match stored::split(local.as_ref().unwrap_or(key).encoded()) {
            Some((partition, path)) if partition == self.partition => {
                Ok(KeyBuffer::from_slice(path))
            }
            _ => Err(Error::unusable(
                key,
                "the query looks in another namespace, database or project",
            )),
        }
    }
}

fn tagged(tags: Range<u8>) -> KeyRange {
    const { assert!(code::AFTER == kindred_format::space::SUBTREE_END) };
    KeyRange {
        start: KeyBuffer::from_slice(&[tags.start]),
        end: KeyBuffer::from_slice(&[tags.end]),
    }
}

/// The part of `universe` that compares so with `operands`, each of which `equal` gives the range of.
fn matching(
    op: Op,
    operands: &[KeyBuffer],
    equal: fn(&[u8]) -> KeyRange,
    universe: KeyRange,
) -> Intervals {
    let equals = operands.iter().map(|operand| equal(operand));
    let side = |KeyRange { start, end }| match op {
        Op::Lt => KeyRange { end: start, ..universe.clone() },
        Op::Le => KeyRange { end, ..universe.clone() },
        Op::Gt => KeyRange { start: end, ..universe.clone() },
        Op::Ge => KeyRange { start, ..universe.clone() },
        _ => KeyRange { start, end },
    };
    let named = Intervals::union(equals.map(side));
    if matches!(op, Op::Ne | Op::NotIn) { named.complement(&universe) } else { named }
}

fn size_bytes(branches: &[Branch]) -> usize {
    branches.iter().map(|branch| branch.size_bytes).sum()
}

fn check_size(branches: usize, size_bytes: usize) -> Result<()> {
    if branches > MAX_BRANCHES {
        Err(invalid(format!(
            "the ORs multiply out to more than {MAX_BRANCHES} alternatives; use IN for the values of one property"
        )))
    } else if size_bytes > MAX_FILTER_BYTES {
        Err(invalid(format!(
            "the filters take more than {MAX_FILTER_BYTES} bytes; split the query up"
        )))
    } else {
        Ok(())
    }
}
