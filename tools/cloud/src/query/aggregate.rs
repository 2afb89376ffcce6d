//! Figures, from Datastore where its own are the same, and otherwise from the entities.

use kindred_db::internals::errors::unsupported;
use kindred_db::internals::{Figures, without_order};
use kindred_db::{Aggregate, Collation, Query, Result, Value};
use kindred_format::index::KEY_PROPERTY;
use kindred_wire::{self as wire, Operator, aggregation};

use super::candidates::Request;
use super::plan::Plan;
use super::profile::Type;
use super::stream::{OwnWrites, Stream, judge};
use crate::remote::Reader;
use crate::remote::notes::Forms;

/// A double holds every integer up to this.
const EXACT_IN_A_DOUBLE: u64 = 1 << 53;

pub fn aggregate(
    reader: Reader,
    query: &Query,
    aggregates: &[Aggregate],
    own_writes: OwnWrites,
) -> Result<Vec<Value<'static>>> {
    let (parts, collation) = (query.parts(), reader.remote.collation);
    judge(&reader, query)?;
    let (mut figures, query) = Figures::new(query, aggregates, collation)?;
    let summed = Vec::from_iter(aggregates.iter().filter_map(Aggregate::property));
    let is_plain = parts.start.or(parts.end).is_none()
        && parts.distinct_on.is_empty()
        && parts.selection.is_none_or(|names| names.iter().all(|name| name == KEY_PROPERTY));
    let takes_all = parts.limit.is_none() && parts.offset == 0;
    // Under Datastore's collation an order also leaves entities out.
    let is_order_idle =
        is_plain && collation == Collation::Natural && (summed.is_empty() || takes_all);
    let query = if is_order_idle { without_order(query) } else { query };
    let judge = judge(&reader, &query)?;
    let mut plan = Plan::new(&reader, &query, &judge, &summed)?;

    // Datastore's statistics, and the namespace of the notes, are left out here.
    let has_hidden = parts.kind.map_or(!plan.has_ancestor, wire::limits::is_reserved);
    let lists_the_results = !has_hidden
        && plan.are_filters_exact
        && plan.is_order_single
        && plan.unsorted.is_none()
        && (is_order_idle || plan.sorted_columns() == judge.columns().len());
    if is_plain && own_writes.is_empty() && lists_the_results && (summed.is_empty() || takes_all) {
        let asked = aggregates.iter().map(|aggregate| ask(&reader, &mut plan, aggregate, &query));
        if let Some(values) = asked.collect::<Result<_>>()? {
            return Ok(values);
        }
    }
    let mut causes = plan.obstacles.clone();
    causes.push(match summed.first() {
        Some(name) => format!("Datastore's figures about `{name}` are sure to agree only for a sum or a mean of plain integers"),
        None => "Datastore's count is sure to agree only in a kind or a tree, and without arrays, alternatives, a selection, a cursor or a transaction's own writes".to_owned(),
    });
    let scan_limit = reader.remote.scan_limit;
    let (mut stream, mut count) = (Stream::planned(reader, &query, judge, plan, own_writes)?, 0);
    while let Some(entity) = stream.next()? {
        count += 1;
        if count > scan_limit {
            return Err(unsupported(format!(
                "the figure would take over {scan_limit} entities, since {}; narrow the query down, or raise ?scan_limit=",
                causes.join("; ")
            )));
        }
        figures.add(&entity)?;
    }
    figures.finish()
}

/// Datastore's figure, if that is sure to be Kindred's. Each takes a request, since one would leave out the entities that
/// lack another's property.
fn ask(
    reader: &Reader,
    plan: &mut Plan,
    aggregate: &Aggregate,
    query: &Query,
) -> Result<Option<Value<'static>>> {
    let mut request = plan.request.clone();
    request.order.retain(|order| order.name() != KEY_PROPERTY);
    let name = match aggregate {
        Aggregate::Count => return count(reader, &request, query, u64::MAX).map(Some),
        Aggregate::CountUpTo(most) => return count(reader, &request, query, *most).map(Some),
        Aggregate::Sum(name) | Aggregate::Average(name)
            if plan.may_probe && !plan.has_key_range =>
        {
            name
        }
        _ => return Ok(None),
    };
    let is_of_integers = plan.profiles.sole_type(name)? == Ok(Type::Integer);
    if !is_of_integers || plan.profiles.has(name, Forms::ARRAY) {
        return Ok(None);
    }
    if request.order.iter().all(|order| order.name() != name) && !plan.equal_names.contains(name) {
        request.order.push(wire::PropertyOrder::new(name, false));
    }
    // One that overflows comes as a double, which may be rounded otherwise.
    let Some(sum) = request.integer(reader, aggregation::Operator::Sum(name[..].into()))? else {
        return Ok(None);
    };
    if let Aggregate::Sum(_) = aggregate {
        return Ok(Some(sum.into()));
    }
    request.filters.push(wire::Filter::comparing(
        name,
        Operator::GreaterThanOrEqual,
        Type::Integer.least(),
    ));
    let count = request.count(reader, None)?;
    Ok((sum.unsigned_abs() <= EXACT_IN_A_DOUBLE)
        .then(|| (count > 0).then(|| sum as f64 / count as f64).into()))
}

fn count(reader: &Reader, request: &Request, query: &Query, most: u64) -> Result<Value<'static>> {
    let parts = query.parts();
    let most = parts.limit.map_or(most, |limit| limit.min(most));
    let count = match i64::try_from(most.saturating_add(parts.offset)) {
        _ if most == 0 => 0,
        up_to => request.count(reader, up_to.ok())?,
    };
    Ok(count.cast_unsigned().saturating_sub(parts.offset).cast_signed().into())
}
