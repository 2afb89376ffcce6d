//! Checks a query, and settles what it means: its branches, and the whole order of its results.

mod branches;
mod cursors;

use kindred_format::entity::Value;
use kindred_format::index::{Collator, KEY_PROPERTY};
use kindred_format::key::{EncodedKey, Key, Partition, is_reserved, stored};
use kindred_format::limits::MAX_NAME_BYTES;

use self::branches::Expansion;
pub(super) use self::branches::{Branch, Condition, is_in};
use super::filter::Comparison;
use super::mixture::{AllForms, Forms};
pub(super) use super::position::Slot;
use super::position::{Column, Order};
use super::{Query, invalid};
use crate::record::{Direction, KeyBuffer};
use crate::{Result, Settings};

/// The most sort orders, selected properties or distinct ones.
const MAX_LISTED_PROPERTIES: usize = 1000;

/// The names of a query's properties.
#[derive(Default)]
pub(super) struct Slots {
    pub names: Vec<String>,
    /// What the query itself says of each one's type.
    pub forms: AllForms,
}

impl Slots {
    pub fn find(&self, name: &str) -> Option<Slot> {
        self.names.iter().position(|known| known == name).map(Slot)
    }

    pub fn name(&self, Slot(position): Slot) -> &str {
        &self.names[position]
    }

    pub fn of(&mut self, name: &str) -> Result<Slot> {
        check_name("property name", name)?;
        if is_reserved(name.as_bytes()) {
            return Err(invalid(format!(
                "{name} is no property; of such names only __key__ can be used"
            )));
        }
        Ok(self.find(name).unwrap_or_else(|| {
            self.names.push(name.to_owned());
            self.forms.push(Forms::default());
            Slot(self.names.len() - 1)
        }))
    }

    /// `None` for the key.
    fn of_column(&mut self, name: &str) -> Result<Option<Slot>> {
        (name != KEY_PROPERTY).then(|| self.of(name)).transpose()
    }
}

fn check_name(what: &str, name: &str) -> Result<()> {
    match name.len() {
        1..=MAX_NAME_BYTES => Ok(()),
        _ => Err(invalid(format!("a {what} must have 1 to {MAX_NAME_BYTES} bytes"))),
    }
}

pub(super) struct Compiled {
    pub collator: Collator,
    /// What every stored key in the query's partition starts with.
    pub partition: KeyBuffer,
    pub kind: Option<String>,
    pub escaped_kind: Option<KeyBuffer>,
    pub slots: Slots,
    pub branches: Vec<Branch>,
    pub order: Order,
    /// The properties that results are made of, or `None` for whole entities.
    pub selection: Option<Vec<Slot>>,
}

impl Compiled {
    pub fn new(query: &Query, collator: Collator) -> Result<Self> {
        query.kind.as_deref().map_or(Ok(()), |kind| check_name("kind", kind))?;
        let selected = query.selection.as_deref().unwrap_or_default();
        if query.order.len().max(selected.len()).max(query.distinct_on.len())
            > MAX_LISTED_PROPERTIES
        {
            return Err(invalid(format!(
                "a query can sort by or select at most {MAX_LISTED_PROPERTIES} properties"
            )));
        }
        let (partition, mut slots) = (partition_of(query, &collator)?, Slots::default());
        let is_natural_to_user = collator.is_natural() && !query.is_for_server;
        let confinement = query.partition.as_ref().filter(|_| query.is_confined);
        let mut expansion = Expansion {
            collator: &collator,
            partition: &partition,
            slots: &mut slots,
            comparisons: 0,
            confinement: confinement.map(|[.., namespace]| &namespace[..]),
            reads_times: is_natural_to_user,
        };
        let branches = expansion.all(&query.filters)?;

        let mut selection = Vec::new();
        for name in selected {
            selection.extend(slots.of_column(name)?);
        }
        selection.sort_by_key(|&slot| slots.name(slot));
        selection.dedup();
        let order = order_of(query, &branches, &selection, &mut slots)?;
        for (name, forms) in slots.names.iter().zip(&mut slots.forms) {
            let mut compared = query.order.iter().map(|(own, _)| own).chain(&query.distinct_on);
            forms.settle(is_natural_to_user, compared.any(|own| own == name));
        }
        Ok(Self {
            collator,
            partition,
            kind: query.kind.clone(),
            escaped_kind: query.kind.as_deref().map(stored::escape),
            slots,
            branches,
            order,
            selection: query.selection.is_some().then_some(selection),
        })
    }

    pub fn selected(&self) -> &[Slot] {
        self.selection.as_deref().unwrap_or_default()
    }

    /// Whether an index that starts with `slot` may be of use to `branch`. It then lists all its entities.
    pub fn requires(&self, branch: &Branch, slot: Slot) -> bool {
        branch.condition(slot).is_some()
            || self.order.columns.iter().any(|column| column.slot == Some(slot))
    }
}

impl Query {
    /// An ancestor of every result, if each alternative of the filter names one in the same group.
    pub(crate) fn common_ancestor(&self, settings: &Settings) -> Result<Option<Key>> {
        let compiled = Compiled::new(&self.without_figures(), Collator::of(settings))?;
        let mut ancestors = compiled.branches.iter().map(|branch| branch.ancestor.as_deref());
        let common = ancestors.next().flatten().and_then(|first| {
            ancestors.try_fold(first, |common, other| {
                let ends = stored::elements(common).map(|(_, end)| &common[..end]);
                ends.filter(|start| other.is_some_and(|other| other.starts_with(start))).last()
            })
        });
        Ok(common.and_then(|path| Key::from_encoded(&[&compiled.partition, path].concat())))
    }
}

fn partition_of(query: &Query, collator: &Collator) -> Result<KeyBuffer> {
    fn first_key(Comparison { property, value, .. }: &Comparison) -> Option<&Key> {
        match &value.value {
            _ if property != KEY_PROPERTY => None,
            Value::Array(elements) => elements.first()?.value.as_key(),
            value => value.as_key(),
        }
    }
    let key = || query.filters.iter().find_map(|filter| filter.find_map(&first_key));
    let partition = match &query.partition {
        Some([project, database, namespace]) => Partition::new(project, database, namespace)?,
        None => key().map_or(Partition::DEFAULT, Key::partition),
    };
    let local = match collator.project.as_deref() == Some(partition.project()) {
        true => Partition::new("", partition.database(), partition.namespace())?,
        false => partition,
    };
    if query.is_confined && !local.project().is_empty() {
        return Err(invalid(
            "a handle that is bound to a namespace cannot look in another project",
        ));
    }
    Ok(KeyBuffer::from_slice(&stored::partition_prefix(local)))
}

/// How many values of `slot` every result has in common, if equality filters fix them all.
fn fixed_values(branches: &[Branch], slot: Slot) -> Option<usize> {
    let first = branches.first()?.condition(slot)?;
    let is_fixed = first.range.is_none()
        && first.equalities.iter().all(|set| set.len() == 1)
        && branches.iter().all(|branch| branch.condition(slot) == Some(first));
    is_fixed.then_some(first.equalities.len())
}

/// The columns are the sort orders or else the inequalities, then the selection, and then the key.
fn order_of(
    query: &Query,
    branches: &[Branch],
    selection: &[Slot],
    slots: &mut Slots,
) -> Result<Order> {
    let mut columns: Vec<Column> = Vec::new();
    let add = |columns: &mut Vec<Column>, slot: Option<Slot>, direction| {
        // Results that are all alike in a column are not ordered by it.
        let is_constant = slot.is_some_and(|slot| {
            fixed_values(branches, slot)
                .is_some_and(|count| count == 1 || !selection.contains(&slot))
        });
        if !is_constant && columns.iter().all(|column| column.slot != slot) {
            columns.push(Column { slot, direction });
        }
    };
    for (name, direction) in &query.order {
        let slot = slots.of_column(name)?;
        add(&mut columns, slot, *direction);
        if slot.is_none() {
            break;
        }
    }

    let mut distinct = Vec::new();
    for name in &query.distinct_on {
        add(&mut distinct, slots.of_column(name)?, Direction::Forward);
    }
    let is_distinct = |slot: Option<Slot>| distinct.iter().any(|column| column.slot == slot);
    let has_range = |&slot: &Slot| {
        branches.iter().all(|branch| branch.condition(slot).is_some_and(|own| own.range.is_some()))
    };
    let conditions = branches.first().filter(|_| columns.is_empty()).map(|first| &first.conditions);
    let mut implied: Vec<Slot> = conditions
        .into_iter()
        .flatten()
        .map(|condition| condition.slot)
        .filter(has_range)
        .collect();
    implied.sort_by_key(|&slot| slots.name(slot));
    let (leading, trailing): (Vec<_>, Vec<_>) =
        implied.into_iter().map(Some).partition(|&slot| is_distinct(slot));
    let mut distinct_by_name: Vec<_> = distinct.iter().map(|column| column.slot).collect();
    distinct_by_name.sort_by_key(|slot| (slot.is_none(), slot.map(|slot| slots.name(slot))));

    let selected = selection.iter().copied().map(Some);
    for slot in
        leading.into_iter().chain(distinct_by_name).chain(trailing).chain(selected).chain([None])
    {
        add(&mut columns, slot, Direction::Forward);
    }
    if let Some(early) = columns[..distinct.len()].iter().find(|column| !is_distinct(column.slot)) {
        let name = early.slot.map_or(KEY_PROPERTY, |slot| slots.name(slot));
        return Err(invalid(format!(
            "the distinct properties must come first in the sort order, and {name} is not one of them"
        )));
    }
    Ok(Order { columns, distinct_len: (!query.distinct_on.is_empty()).then_some(distinct.len()) })
}
