//! Turns filters into *branches*: an entity matches the query if it meets all of one branch.

use std::ops::Range;
use std::sync::Arc;

use kindred_format::entity::{Property, Value, quantity};
use kindred_format::index::{Collator, KEY_PROPERTY, code};
use kindred_format::key::{EncodedKey, Key, Partition, stored};
use smallvec::SmallVec;

use super::{Slot, Slots};
use crate::query::filter::{Comparison, Node};
use crate::query::intervals::Intervals;
use crate::query::pattern::Pattern;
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
    /// Properties, each with whether it must have no value or must have one.
    pub missing: Vec<(Slot, bool)>,
    size_bytes: usize,
}

#[derive(Clone, PartialEq)]
pub(in crate::query) struct Condition {
    pub slot: Slot,
    /// Sorted sets of codes. Some value must be in each.
    pub equalities: Vec<Vec<KeyBuffer>>,
    /// What the inequalities leave. Some value must be in it.
    pub range: Option<Intervals>,
    /// That same value must pass these.
    pub patterns: Vec<Arc<Pattern>>,
}

impl Condition {
    /// Whether a value with `code` can be the one that a result is sorted by, or selected for.
    #[inline]
    pub fn admits(&self, code: &[u8]) -> bool {
        match &self.range {
            Some(range) => range.contains(code) && self.patterns.iter().all(|it| it.passes(code)),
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
        let (conditions, missing) = (Vec::new(), Vec::new());
        Self { keys, ancestor: None, parent_len: None, conditions, missing, size_bytes: 0 }
    }

    /// How many tests of properties it has.
    pub fn test_count(&self) -> usize {
        let count = |own: &Condition| {
            own.equalities.len() + usize::from(own.range.is_some()) + own.patterns.len()
        };
        self.conditions.iter().map(count).sum::<usize>() + self.missing.len()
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
        if !other.keys.is_all() {
            self.keys = self.keys.intersection(&other.keys);
        }
        self.missing.extend(other.missing);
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
            own.patterns.extend(added.patterns);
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
    /// The namespace of the handle, if that is bound to one.
    pub confinement: Option<&'a str>,
    /// Whether a text that spells a time also stands for that time.
    pub reads_times: bool,
}

impl Expansion<'_> {
    /// The branches of what all of `filters` match.
    pub fn all(&mut self, filters: &[Filter]) -> Result<Vec<Branch>> {
        let Some((first, others)) = filters.split_first() else {
            return Ok(vec![Branch::everything()]);
        };
        let mut branches = self.expand(first)?;
        for filter in others {
            let mut added = self.expand(filter)?;
            check_size(
                branches.len() * added.len(),
                size_bytes(&branches) * added.len() + size_bytes(&added) * branches.len(),
            )?;
            if let ([only], 1) = (&mut branches[..], added.len()) {
                only.narrow(added.remove(0));
                continue;
            }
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
            Node::Invalid(reason) => Err(invalid(reason)),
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
        let mut branch = Branch::everything();
        if property == KEY_PROPERTY {
            let path = |operand: &Property<'_>| match &operand.value {
                Value::Key(key) => self.path_of(key),
                other => Err(refuse(&format!(
                    "the value must be a key, such as KEY('Order:5') in GQL, and is of the type {}",
                    other.type_name()
                ))),
            };
            let mut paths: Codes = operands.iter().map(path).collect::<Result<_>>()?;
            branch.size_bytes = paths.iter().map(|path| size_of_operand(path)).sum();
            check_size(1, branch.size_bytes)?;
            match op {
                Op::HasAncestor | Op::HasParent => {
                    let ancestor = paths.swap_remove(0);
                    branch.keys = Intervals::union([KeyRange::prefixed(&ancestor)]);
                    branch.parent_len = (*op == Op::HasParent).then_some(ancestor.len());
                    branch.ancestor = Some(ancestor);
                }
                Op::Like | Op::NotLike | Op::Missing => {
                    return Err(refuse("a key cannot be tested so"));
                }
                _ => branch.keys = matching(*op, &paths, KeyRange::only, |_| KeyRange::all()),
            }
            return Ok(branch);
        }

        let slot = self.slots.of(property)?;
        let mut condition =
            Condition { slot, equalities: Vec::new(), range: None, patterns: Vec::new() };
        match (op, &value.value) {
            (Op::HasAncestor | Op::HasParent, _) => {
                return Err(refuse("the property must be __key__"));
            }
            (Op::Missing, &Value::Boolean(is_missing)) => {
                branch.missing.push((slot, is_missing));
                if !(is_missing && self.collator.is_natural()) {
                    return Ok(branch);
                }
                condition.equalities.push(vec![KeyBuffer::from_slice(&[code::NULL])]);
            }
            (Op::Missing, _) => return Err(refuse("the value must be true or false")),
            (Op::Like | Op::NotLike, Value::String(text)) => {
                let pattern = Pattern::new(text, *op == Op::Like).map_err(|it| refuse(&it))?;
                let range = pattern.range();
                self.slots.forms[slot.0].add_pattern(text);
                branch.size_bytes = range.ranges().iter().map(|it| size_of_operand(&it.end)).sum();
                condition.range = Some(range);
                condition.patterns.push(pattern.into());
            }
            (Op::Like | Op::NotLike, _) => return Err(refuse("the pattern must be text")),
            _ => {
                let mut codes = self.codes_of(slot, operands, *op, &mut branch.size_bytes)?;
                let universe = |code: Option<&[u8]>| match (op, code) {
                    (_, None) => tagged(code::NULL..code::AFTER),
                    (Op::Ne | Op::NotIn, _) => tagged(self.collator.unequal()),
                    (_, Some(code)) => tagged(self.collator.reach(code)),
                };
                if let Op::Eq | Op::In = op {
                    codes.sort_unstable();
                    codes.dedup();
                    condition.equalities.push(codes.into_vec());
                } else {
                    condition.range = Some(matching(*op, &codes, KeyRange::prefixed, universe));
                }
            }
        }
        branch.conditions.push(condition);
        Ok(branch)
    }

    fn codes_of(
        &mut self,
        slot: Slot,
        operands: &[Property<'_>],
        op: Op,
        size_bytes: &mut usize,
    ) -> Result<Codes> {
        let (mut codes, mut code) = (Codes::new(), Vec::with_capacity(32));
        for operand in operands {
            self.slots.forms[slot.0].add_operand(operand);
            for meant in [Some(operand), self.twin_of(operand, op).as_ref()].into_iter().flatten() {
                code.clear();
                self.collator.put(&mut code, meant);
                *size_bytes += size_of_operand(&code);
                codes.push(KeyBuffer::from_slice(&code));
            }
            check_size(1, *size_bytes)?;
        }
        Ok(codes)
    }

    /// What else `operand` stands for. To a bound handle, a key is the same with and without its namespace.
    fn twin_of(&self, operand: &Property<'_>, op: Op) -> Option<Property<'static>> {
        match (&operand.value, operand.meaning) {
            (Value::String(text), None) if self.reads_times => quantity::spelled_time(text)
                .map(|_| quantity::marked(text.to_string(), quantity::TIME)),
            (Value::Key(key), _) if matches!(op, Op::Eq | Op::In | Op::Ne | Op::NotIn) => {
                let own = self.confinement?;
                let other = if key.namespace() == own { "" } else { own };
                ["", own]
                    .contains(&key.namespace())
                    .then(|| key.in_namespace(other).ok())?
                    .map(Into::into)
            }
            _ => None,
        }
    }

    fn path_of(&self, key: &Key) -> Result<KeyBuffer> {
        if !key.is_complete() {
            return Err(Error::unusable(
                key,
                "it has neither a name nor an id, so it names no entity",
            ));
        }
        let local = self.collator.project.as_deref().and_then(|project| key.relative_to(project));
        let local = local.as_ref().unwrap_or(key);
        let is_implied = || self.confinement.is_some() && local.partition() == Partition::DEFAULT;
        match stored::split(local.encoded()) {
            Some((partition, path)) if partition == self.partition || is_implied() => {
                Ok(KeyBuffer::from_slice(path))
            }
            _ => Err(Error::unusable(
                key,
                "the query looks in another namespace, database or project",
            )),
        }
    }
}

type Codes = SmallVec<[KeyBuffer; 1]>;

fn size_of_operand(code: &[u8]) -> usize {
    size_of::<KeyRange>() + 2 * code.len()
}

fn tagged(tags: Range<u8>) -> KeyRange {
    const { assert!(code::AFTER == kindred_format::space::SUBTREE_END) };
    KeyRange {
        start: KeyBuffer::from_slice(&[tags.start]),
        end: KeyBuffer::from_slice(&[tags.end]),
    }
}

/// All that compares so with `operands`. `equal` gives the range of each, and `universe` what it can reach.
fn matching(
    op: Op,
    operands: &[KeyBuffer],
    equal: fn(&[u8]) -> KeyRange,
    universe: impl Fn(Option<&[u8]>) -> KeyRange,
) -> Intervals {
    let side = |operand: &KeyBuffer| {
        let (KeyRange { start, end }, universe) = (equal(operand), || universe(Some(operand)));
        match op {
            Op::Lt => KeyRange { end: start, ..universe() },
            Op::Le => KeyRange { end, ..universe() },
            Op::Gt => KeyRange { start: end, ..universe() },
            Op::Ge => KeyRange { start, ..universe() },
            _ => KeyRange { start, end },
        }
    };
    let named = Intervals::union(operands.iter().map(side));
    match op {
        Op::Ne | Op::NotIn => named.complement(&universe(operands.first().map(|it| &it[..]))),
        _ => named,
    }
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
