//! What Datastore refuses and the engine would run. A query that works here must work there.

use std::collections::BTreeSet;

use crate::Result;
use crate::fault::require;
use crate::service::paths::KEY;
use crate::wire::{self, Content, Direction, Junction, Operator, PropertyFilter};

const MAX_IN_VALUES: usize = 30;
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
        if let Some(comparison) = filter.property_filter.as_deref() {
            let operator = Operator::of(comparison.op)?;
            self.comparisons.push((operator, comparison));
            return Ok((operator == Operator::HasAncestor).then_some(&comparison.value));
        }
        let Some(composite) = &filter.composite_filter else { return Ok(None) };
        let ancestors: Vec<_> =
            composite.filters.iter().map(|part| self.add(part)).collect::<Result<_>>()?;
        if Junction::of(composite.op)? == Junction::Or && ancestors.len() > 1 {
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
        found.map(|&(_, comparison)| &comparison.property.name[..])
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
        if let (In | NotIn, Some(Content::Array(array))) = (operator, &comparison.value.content) {
            require!((1..=most).contains(&array.values.len()), "{word} takes 1 to {most} values");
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
    for wire::OnProperty { property } in &query.projection {
        require!(
            !fixed.contains(&property.name[..]),
            "{:?} has an equality filter, so it cannot be projected",
            property.name
        );
    }
    if query.kind.is_empty() {
        let filtered = survey.comparisons.iter().map(|(_, comparison)| &comparison.property);
        let mut named = filtered
            .chain(query.order.iter().map(|order| &order.property))
            .chain(query.projection.iter().map(|projected| &projected.property));
        let ascends =
            query.order.iter().all(|order| order.direction != Direction::Descending as i32);
        require!(
            ascends && named.all(|property| property.name == KEY),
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
