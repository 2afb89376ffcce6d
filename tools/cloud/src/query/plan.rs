//! Decides how much of a query Datastore can be left to do.

use kindred_db::internals::errors::unsupported;
use kindred_db::internals::{FilterParts, Judge, SortOrder};
use kindred_db::{Filter, Op, Property, Query, Result, Value};
use kindred_format::index::KEY_PROPERTY as KEY;
use kindred_wire::limits::{MAX_IN_VALUES, is_reserved};
use kindred_wire::{self as wire, Junction, Operator, Scope};

use super::candidates::Request;
use super::operands::{check_plain, equals, nearest, unsigned_zero};
use super::profile::{Obstacle, Profiles};
use crate::remote::Reader;
use crate::remote::notes::Forms;

pub struct Plan {
    pub request: Request,
    /// The request without its order, if that may leave out entities which lack the first column.
    pub unsorted: Option<Request>,
    /// Whether the filters alone match in Datastore just what they do here, and
    /// [count each once](Self::counts_each_once).
    pub are_filters_exact: bool,
    /// Whether a count meets no entity twice through the filters,
    pub counts_each_once: bool,
    /// and through the order.
    pub is_order_single: bool,
    /// The properties of the equalities that Datastore is given.
    pub equal_names: Vec<String>,
    /// A look at the ends of a kind's index would make a transaction on one group conflict with writes to the others.
    pub may_probe: bool,
    pub has_ancestor: bool,
    pub has_key_range: bool,
    pub profiles: Profiles,
    /// Why Datastore does not do all of it.
    pub obstacles: Vec<String>,
}

/// A filter that Datastore is given.
struct Pushed {
    filter: wire::Filter,
    /// What its alternatives multiply out to.
    alternatives: usize,
    is_exact: bool,
    counts_each_once: bool,
}

fn conjuncts<'a>(filters: &'a [Filter], all: &mut Vec<&'a Filter>) {
    for filter in filters {
        if let FilterParts::All(parts) = filter.parts() {
            conjuncts(parts, all)
        } else {
            all.push(filter)
        }
    }
}

fn names_in<'a>(filter: &'a Filter, names: &mut Vec<&'a str>) {
    match filter.parts() {
        FilterParts::Comparison { property, .. } => names.push(property),
        FilterParts::All(parts) | FilterParts::Any(parts) => {
            parts.iter().for_each(|part| names_in(part, names))
        }
        FilterParts::Invalid(_) => {}
    }
}

impl Plan {
    /// Its profiles also know `summed`.
    pub fn new(reader: &Reader, query: &Query, judge: &Judge, summed: &[&str]) -> Result<Self> {
        let (parts, scope, columns) = (query.parts(), reader.remote.scope(), judge.columns());
        let partition = judge.partition();
        if !partition.project().is_empty() || ![scope.database, ""].contains(&partition.database())
        {
            return Err(unsupported(
                "a query cannot look in another project or database; open that one",
            ));
        }
        let request = Request {
            namespace: partition.namespace().to_owned(),
            kind: parts.kind.map(str::to_owned),
            ..Request::default()
        };
        let (mut filters, mut names) = (Vec::new(), summed.to_vec());
        conjuncts(parts.filters, &mut filters);
        filters.iter().for_each(|filter| names_in(filter, &mut names));
        names.extend(columns.iter().map(|column| column.property));
        names.retain(|name| *name != KEY);
        let is_keys_only = names.is_empty() && parts.selection.is_some();
        names.retain(|_| !parts.kind.is_some_and(is_reserved));
        let mut plan = Self {
            profiles: Profiles::read(reader, &request, &names)?,
            request: Request { is_keys_only, ..request },
            unsorted: None,
            are_filters_exact: true,
            counts_each_once: true,
            is_order_single: true,
            equal_names: Vec::new(),
            may_probe: true,
            has_ancestor: false,
            has_key_range: false,
            obstacles: Vec::new(),
        };

        let (mut equal_names, mut ranges, mut alternatives) = (Vec::new(), Vec::new(), 1);
        for filter in filters {
            match filter.parts() {
                FilterParts::Comparison {
                    op: op @ (Op::HasAncestor | Op::HasParent),
                    value,
                    ..
                } => {
                    plan.are_filters_exact &= op == Op::HasAncestor && !plan.has_ancestor;
                    if !std::mem::replace(&mut plan.has_ancestor, true) {
                        let ancestor = scope.wire_value(&value.value.clone().into());
                        plan.request.filters.push(wire::Filter::comparing(
                            KEY,
                            Operator::HasAncestor,
                            ancestor,
                        ));
                    }
                }
                FilterParts::Comparison {
                    property,
                    op: op @ (Op::Lt | Op::Le | Op::Gt | Op::Ge),
                    value,
                } => {
                    ranges.push((property, op, value));
                }
                _ => match plan.equalities(scope, filter) {
                    Some(pushed) if alternatives * pushed.alternatives <= MAX_IN_VALUES => {
                        alternatives *= pushed.alternatives;
                        plan.are_filters_exact &= pushed.is_exact && pushed.counts_each_once;
                        plan.counts_each_once &= pushed.counts_each_once;
                        plan.request.filters.push(pushed.filter);
                        names_in(filter, &mut equal_names);
                    }
                    Some(_) => {
                        plan.leave(format!("Datastore takes at most {MAX_IN_VALUES} alternatives"))
                    }
                    None => plan.are_filters_exact = false,
                },
            }
        }
        plan.may_probe = !plan.has_ancestor || reader.transaction().is_none();
        plan.equal_names = equal_names.into_iter().map(str::to_owned).collect();
        plan.sort(&columns)?;
        plan.narrow(scope, &columns, &ranges, judge.admits_null())?;
        Ok(plan)
    }

    /// By how many of the query's columns the candidates come in order.
    pub fn sorted_columns(&self) -> usize {
        self.request.order.len()
    }

    fn leave(&mut self, obstacle: String) {
        self.are_filters_exact = false;
        self.obstacles.push(obstacle);
    }

    fn passes<T>(&mut self, name: &str, outcome: Result<T, Obstacle>) -> Option<T> {
        outcome.map_err(|obstacle| self.obstacles.push(format!("`{name}` {obstacle}"))).ok()
    }

    /// `filter`, if it is made of equalities that Datastore can find.
    fn equalities(&mut self, scope: Scope<'_>, filter: &Filter) -> Option<Pushed> {
        let (junction, parts) = match filter.parts() {
            FilterParts::Comparison { property, op: Op::Eq, value } => {
                return self.one_of(scope, property, std::slice::from_ref(value));
            }
            FilterParts::Comparison { property, op: Op::In, value } => {
                return self.one_of(scope, property, value.value.as_array()?);
            }
            FilterParts::Comparison { property, op, .. } => {
                self.obstacles
                    .push(format!("`{property}` {op} … is checked here, entity by entity"));
                return None;
            }
            FilterParts::All(parts) => (Junction::And, parts),
            FilterParts::Any(parts) => (Junction::Or, parts),
            FilterParts::Invalid(_) => return None,
        };
        let pushed: Vec<Pushed> =
            parts.iter().map(|part| self.equalities(scope, part)).collect::<Option<_>>()?;
        let counts = pushed.iter().map(|part| part.alternatives);
        let alternatives = if junction == Junction::Or {
            counts.sum()
        } else {
            counts.fold(1, usize::saturating_mul)
        };
        (!pushed.is_empty()).then(|| Pushed {
            alternatives: alternatives.min(MAX_IN_VALUES + 1),
            is_exact: pushed.iter().all(|part| part.is_exact),
            // Nothing says how Datastore counts an entity that meets two alternatives.
            counts_each_once: false,
            filter: wire::Filter::joining(
                junction,
                pushed.into_iter().map(|part| part.filter).collect(),
            ),
        })
    }

    fn one_of(
        &mut self,
        scope: Scope<'_>,
        name: &str,
        operands: &[Property<'_>],
    ) -> Option<Pushed> {
        let (mut values, mut is_exact) = (Vec::new(), true);
        for operand in operands {
            if values.len() > MAX_IN_VALUES {
                break;
            }
            let found = match name {
                KEY => Ok((vec![operand.value.clone()], true)),
                _ => self
                    .profiles
                    .check_found(name)
                    .and_then(|()| equals(&self.profiles, name, operand)),
            };
            let (equal, finds_only_those) = self.passes(name, found)?;
            values
                .extend(Vec::from_iter(equal.into_iter().filter(|value| !values.contains(value))));
            is_exact &= finds_only_those;
        }
        let alternatives = values.len();
        let (operator, value) = match alternatives {
            0 => return None,
            1 => (Operator::Equal, values.remove(0)),
            _ => (Operator::In, Value::array(values)),
        };
        let has = |forms| self.profiles.has(name, forms);
        let may_hold_twins = has(Forms::INTEGER) && has(Forms::DOUBLE) || has(Forms::TIMESTAMP);
        let meets_only_one = alternatives == 1 || operands.len() == 1 && !may_hold_twins;
        let counts_each_once = meets_only_one || name == KEY || !has(Forms::ARRAY);
        let filter = wire::Filter::comparing(name, operator, scope.wire_value(&value.into()));
        Some(Pushed { filter, alternatives, is_exact, counts_each_once })
    }

    /// Asks for as many of `columns` as Datastore sorts alike. Under the natural collation that is one property at
    /// most, since it would leave out the entities that lack another.
    fn sort(&mut self, columns: &[SortOrder<'_>]) -> Result<()> {
        for (position, &SortOrder { property: name, is_descending }) in columns.iter().enumerate() {
            let is_natural = self.profiles.is_natural();
            let outcome = match name {
                KEY if is_descending
                    && (self.request.kind.is_none() || is_natural && position > 0) =>
                {
                    Err("descends, which Datastore is not asked to do here")
                }
                KEY => Ok(()),
                _ if self.equal_names.iter().any(|own| own == name) => {
                    Err("is both sorted by and compared for equality")
                }
                _ if !is_natural => self.profiles.check_listed(name),
                _ if position > 0 => {
                    Err("is sorted by after another property, and entities may lack it")
                }
                _ if !self.may_probe => {
                    Err("is sorted here, for an ancestor's query in a transaction")
                }
                _ => self.profiles.sole_type(name)?.map(drop),
            };
            if self.passes(name, outcome).is_none() {
                break;
            }
            self.request.order.push(wire::PropertyOrder::new(name, is_descending));
            self.is_order_single &= name == KEY || !self.profiles.has(name, Forms::ARRAY);
            if name == KEY {
                break;
            }
        }
        Ok(())
    }

    /// Adds the inequalities on the first column, which are the only ones that do not change Datastore's order.
    fn narrow(
        &mut self,
        scope: Scope<'_>,
        columns: &[SortOrder<'_>],
        ranges: &[(&str, Op, &Property<'_>)],
        admits_null: bool,
    ) -> Result<()> {
        let first =
            columns.first().map(|column| column.property).filter(|_| self.sorted_columns() > 0);
        let sole_type = match first.filter(|name| *name != KEY && self.profiles.is_natural()) {
            Some(name) => self.profiles.sole_type(name)?.ok(),
            None => None,
        };
        if sole_type.is_some() && admits_null {
            self.unsorted = Some(Request { order: Vec::new(), ..self.request.clone() });
        }
        let mut has_floor = false;
        for &(name, op, operand) in ranges {
            let bound = match sole_type {
                _ if first != Some(name) => None,
                Some(wanted) => nearest(operand, wanted),
                None => check_plain(operand).ok().map(|()| (unsigned_zero(&operand.value), true)),
            };
            let Some((value, is_exact)) = bound else {
                self.leave(format!("`{name}` {op} … is checked here, entity by entity"));
                continue;
            };
            let is_floor = matches!(op, Op::Gt | Op::Ge);
            let inclusive =
                if is_floor { Operator::GreaterThanOrEqual } else { Operator::LessThanOrEqual };
            let operator = Operator::of(op).filter(|_| is_exact).unwrap_or(inclusive);
            self.request.filters.push(wire::Filter::comparing(
                name,
                operator,
                scope.wire_value(&value.into()),
            ));
            self.are_filters_exact &= is_exact;
            has_floor |= is_floor;
            self.has_key_range |= name == KEY;
        }
        // Null is below every value there.
        if let (Some(name), Some(only), false) = (first, sole_type, has_floor || admits_null) {
            self.request.filters.push(wire::Filter::comparing(
                name,
                Operator::GreaterThanOrEqual,
                only.least(),
            ));
        }
        Ok(())
    }
}
