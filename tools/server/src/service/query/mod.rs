//! `RunQuery` and `RunAggregationQuery`. GQL is first turned into the protocol's own form.

mod aggregation;
mod batch;
mod explain;
mod gql;
mod rules;
mod scatter;
mod translate;
