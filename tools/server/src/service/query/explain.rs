//! Kindred's own plan, in the protocol's form for plans.

use std::time::Instant;

use kindred_db::{Explanation, Index};

use kindred_wire::well_known::Struct;
use kindred_wire::{ExecutionStats, ExplainMetrics, PlanSummary};

fn details(fields: impl IntoIterator<Item = (&'static str, String)>) -> Struct {
    fields.into_iter().map(|(name, text)| (name.to_owned(), text.into())).collect()
}

/// The plan alone. Entities that are read in key order count as an index on the key.
pub(super) fn plan(explanation: &Explanation) -> ExplainMetrics {
    let to_add = String::from_iter(explanation.indexes_to_add.iter().map(Index::to_yaml));
    let entry = |properties: &[String], is_by_ancestor| {
        let columns = String::from_iter(properties.iter().map(|name| format!("{name}, ")));
        let fields = [
            ("properties", format!("({columns}__key__)")),
            ("query_scope", if is_by_ancestor { "Ancestor" } else { "Kind" }.to_owned()),
            ("plan", explanation.plan.join("; ")),
        ];
        details(
            fields
                .into_iter()
                .chain((!to_add.is_empty()).then(|| ("indexes_to_add", to_add.clone()))),
        )
    };
    let indexes_used = match &explanation.indexes_used[..] {
        [] => vec![entry(&[], false)],
        used => {
            used.iter().map(|index| entry(index.properties(), index.is_by_ancestor())).collect()
        }
    };
    ExplainMetrics { plan_summary: Some(PlanSummary { indexes_used }), execution_stats: None }
}

/// The plan, and the work that has given `results` since `start`.
pub(super) fn analysis(
    explanation: &Explanation,
    results: usize,
    start: Instant,
) -> ExplainMetrics {
    let Explanation { index_entries_read, entities_read, sort_bytes, .. } = explanation;
    let stats = ExecutionStats {
        results_returned: results as i64,
        execution_duration: Some(start.elapsed().into()),
        read_operations: (index_entries_read + entities_read).cast_signed(),
        debug_stats: Some(details([
            ("index_entries_scanned", index_entries_read.to_string()),
            ("documents_scanned", entities_read.to_string()),
            ("sort_bytes", sort_bytes.to_string()),
        ])),
    };
    ExplainMetrics { execution_stats: Some(stats), ..plan(explanation) }
}
