//! What Datastore refuses and the engine would run. A query that works here must work there.

use std::collections::BTreeSet;

use crate::service::paths::KEY;
use kindred_wire::Result;
use kindred_wire::filter::FilterType;
use kindred_wire::limits::MAX_IN_VALUES;
use kindred_wire::require;
use kindred_wire::value::Content;
use kindred_wire::{self as wire, Direction, Junction, Operator, PropertyFilter};

const MAX_NOT_IN_VALUES: usize = 10;
const MAX_INEQUALITY_PROPERTIES: usize = 10;

#[derive(Default)]
struct Survey<'a> {
    comparisons: Vec<(Operator, &'a PropertyFilter)>,
    has_alternatives: bool,
}

impl<'a> Survey<'a> {
    /// Takes in `filter`, and gives the ancestor that it asks for.
    fn add(&mut self, filter: &'a wire::Filter) -> Result<Option<&'a wire::Value>> {
        let composite = match &filter.filter_type {
            Some(FilterType::CompositeFilter(composite)) => composite,
            Some(FilterType::PropertyFilter(comparison)) => {
                self.comparisons.push((comparison.op(), comparison));
                return Ok(comparison
                    .value
                    .as_ref()
                    .filter(|_| comparison.op() == Operator::HasAncestor));
            }
            None => return Ok(None),
        };
        let ancestors: Vec<_> =
            composite.filters.iter().map(|part| self.add(part)).collect::<Result<_>>()?;
        if composite.op() == Junction::Or && ancestors.len() > 1 {
            self.has_alternatives = true;
            require!(
                ancestors.iter().all(|own| *own == ancestors[0]),
                "all alternatives of an OR must have the same ancestor"
            );
        }
        Ok(ancestors.into_iter().flatten().next())
    }

    fn with(&self, operators: &'static [Operator]) -> impl Iterator<Item = &'a str> {
        let found = self.comparisons.iter().filter(|(operator, _)| operators.contains(operator));
        found.map(|&(_, comparison)| comparison.name())
    }
}

/// What a query's filters are like.
pub(super) struct Outline {
    pub has_ancestor: bool,
    pub has_alternatives: bool,
    /// The properties that have an inequality, in any alternative.
    pub ranged: BTreeSet<String>,
}

pub(super) fn check(query: &wire::Query) -> Result<Outline> {
    use Operator::*;
    let mut survey = Survey::default();
    let ancestor = query.filter.as_ref().map(|filter| survey.add(filter)).transpose()?.flatten();
    for (operator, comparison) in &survey.comparisons {
        let (most, word) =
            if *operator == In { (MAX_IN_VALUES, "IN") } else { (MAX_NOT_IN_VALUES, "NOT_IN") };
        let content = comparison.value.as_ref().and_then(|value| value.content.as_ref());
        if let (In | NotIn, Some(Content::ArrayValue(array))) = (operator, content) {
            require!((1..=most).contains(&array.0.values.len()), "{word} takes 1 to {most} values");
        }
    }
    require!(
        survey.with(&[NotEqual, NotIn]).count() <= 1,
        "a query can have only one NOT_EQUAL or NOT_IN"
    );
    require!(
        survey.with(&[NotIn]).count() == 0
            || !survey.has_alternatives && survey.with(&[In]).count() == 0,
        "NOT_IN cannot be used with OR or IN"
    );
    let inequalities =
        survey.with(&[LessThan, LessThanOrEqual, GreaterThan, GreaterThanOrEqual, NotEqual, NotIn]);
    let mut ranged = BTreeSet::from_iter(inequalities.map(String::from));
    require!(
        ranged.len() <= MAX_INEQUALITY_PROPERTIES,
        "a query can have inequalities on at most {MAX_INEQUALITY_PROPERTIES} properties"
    );
    let fixed = BTreeSet::from_iter(
        survey.with(&[Equal]).filter(|&name| name != KEY && !survey.has_alternatives),
    );
    for name in query.projection.iter().map(wire::OnProperty::name) {
        require!(
            !fixed.contains(name),
            "{name:?} has an equality filter, so it cannot be projected"
        );
    }
    if query.kind.is_empty() {
        let mut named = (survey.comparisons.iter().map(|(_, comparison)| comparison.name()))
            .chain(query.order.iter().map(wire::PropertyOrder::name))
            .chain(query.projection.iter().map(wire::OnProperty::name));
        let ascends =
            query.order.iter().all(|order| order.direction != Direction::Descending as i32);
        require!(
            ascends && named.all(|name| name == KEY),
            "a query without a kind can use only {KEY}, and only in ascending order"
        );
    }
    ranged.remove(KEY);
    Ok(Outline {
        has_ancestor: ancestor.is_some(),
        has_alternatives: survey.has_alternatives,
        ranged,
    })
}
