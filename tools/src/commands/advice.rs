//! Says why a query may not mean what its author thinks. A misspelt name or a value of the wrong type
//! is legal, and only matches nothing.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use kindred_db::{Aggregate, Collation, Db, Filter, FilterParts, Partition, Query, Value};
use kindred_format::index::KEY_PROPERTY;
use kindred_format::key::is_reserved;

use super::sample::{Sample, Seen, note_on_absent_kind};
use crate::formats::are_comparable;
use crate::streams::output::quoted_start;

/// No more properties than this are looked into.
const MAX_PROPERTIES: usize = 20;

/// What a query does with one property.
#[derive(Default)]
struct Use {
    /// The types of the values that it is compared with.
    compared_with: BTreeSet<&'static str>,
    is_summed: bool,
}

#[derive(Default)]
struct Uses<'a> {
    properties: BTreeMap<&'a str, Use>,
    /// That of a key which `__key__` is compared with.
    partition: Option<Partition<'a>>,
}

impl<'a> Uses<'a> {
    fn of(&mut self, property: &'a str) -> &mut Use {
        self.properties.entry(property).or_default()
    }

    fn add_filter(&mut self, filter: &'a Filter) {
        match filter.parts() {
            FilterParts::Comparison { property, value, .. } => {
                for operand in value.value.as_array().unwrap_or(std::slice::from_ref(value)) {
                    if let (KEY_PROPERTY, Value::Key(key)) = (property, &operand.value) {
                        self.partition = Some(key.partition());
                    }
                    self.of(property).compared_with.insert(operand.value.type_name());
                }
            }
            FilterParts::All(parts) | FilterParts::Any(parts) => {
                parts.iter().for_each(|part| self.add_filter(part));
            }
            _ => {}
        }
    }
}

/// `has_results` is whether the query is known to have found anything.
pub fn on_query(
    db: &Db,
    query: &Query,
    aggregates: &[Aggregate],
    has_results: bool,
) -> Result<Vec<String>> {
    let (parts, mut uses) = (query.parts(), Uses::default());
    let Some(kind) = parts.kind.filter(|kind| !is_reserved(kind.as_bytes())) else {
        return Ok(Vec::new());
    };
    parts.filters.iter().for_each(|filter| uses.add_filter(filter));
    let selected = parts.selection.into_iter().flatten().map(String::as_str);
    for property in selected.chain(parts.order.iter().map(|order| order.property)) {
        uses.of(property);
    }
    for aggregate in aggregates {
        if let Aggregate::Sum(property) | Aggregate::Average(property) = aggregate {
            uses.of(property).is_summed = true;
        }
    }
    uses.properties.remove(KEY_PROPERTY);
    if has_results && uses.properties.is_empty() {
        return Ok(Vec::new());
    }

    let partition = parts.partition.or(uses.partition).unwrap_or(Partition::DEFAULT);
    let (sample, collation) = (Sample::of(db, partition, kind)?, db.settings()?.collation);
    if sample.entities.is_empty() {
        return Ok(vec![note_on_absent_kind(kind)]);
    }
    let note = |(path, used): (&&str, &Use)| match sample.seen(path) {
        Seen { holders: 0, .. } if has_results && !sample.is_whole => None,
        Seen { holders: 0, .. } => Some(sample.note_on_absent(path)),
        seen => on_types(&sample, path, used, &seen, collation)
            .or_else(|| on_gaps(&sample, path, used, &seen)),
    };
    Ok(uses.properties.iter().take(MAX_PROPERTIES).filter_map(note).collect())
}

fn on_types(
    sample: &Sample,
    path: &str,
    used: &Use,
    seen: &Seen,
    collation: Collation,
) -> Option<String> {
    let stored = *seen.types.first()?;
    let (name, place) = (quoted_start(path), sample.description());
    let is_foreign = |given: &&&str| {
        **given != "null" && !seen.types.iter().any(|stored| are_comparable(given, stored))
    };
    let mixes_numbers = |given: &&str| {
        seen.types.iter().any(|stored| stored != given && are_comparable(given, stored))
    };
    if let Some(given) = used.compared_with.iter().find(is_foreign) {
        let example = match stored {
            "timestamp" => "; write DATETIME('2026-01-31')",
            "key" => "; write KEY('Customer:alice')",
            "string" => "; put the value in quotes",
            "integer" | "double" | "boolean" if *given == "string" => "; leave out the quotes",
            _ => "",
        };
        Some(format!(
            "{name} is of the type {stored} in {place}, and is compared with the type {given}{example}."
        ))
    } else if used.is_summed && !seen.types.iter().any(|stored| are_comparable(stored, "double")) {
        Some(format!("{name} is of the type {stored} in {place}, and only numbers are added up."))
    } else if collation == Collation::Datastore && used.compared_with.iter().any(mixes_numbers) {
        Some(format!(
            "Under this store's collation every integer is below every double, and {name} is compared \
             across the two; `kindred configure STORE --collation natural` compares them by value."
        ))
    } else {
        None
    }
}

/// Nobody expects `total > 5` to match where there is no total. A sort, a selection and `IS NULL` surprise.
fn on_gaps(sample: &Sample, path: &str, used: &Use, seen: &Seen) -> Option<String> {
    let lacking = sample.entities.len() - seen.holders;
    let is_surprise = !used.is_summed && used.compared_with.iter().all(|given| *given == "null");
    (lacking > 0 && is_surprise).then(|| {
        format!(
            "{} is missing from {lacking} of {}. That is not null, and a query that names it leaves them out.",
            quoted_start(path),
            sample.description()
        )
    })
}
