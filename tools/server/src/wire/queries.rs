//! Queries, their results, and their plans.

use prost::Message;
use serde::de::{Deserializer, IgnoredAny};

use super::json::{self, Json, Node};
use super::{Entity, Member, Room, Time, Value, Weigh};
use crate::Result;
use crate::fault::invalid;

enums! {
    Direction {
        0 Unspecified "DIRECTION_UNSPECIFIED",
        1 Ascending "ASCENDING",
        2 Descending "DESCENDING",
    }
    Junction {
        1 And "AND",
        2 Or "OR",
    }
    Operator {
        1 LessThan "LESS_THAN",
        2 LessThanOrEqual "LESS_THAN_OR_EQUAL",
        3 GreaterThan "GREATER_THAN",
        4 GreaterThanOrEqual "GREATER_THAN_OR_EQUAL",
        5 Equal "EQUAL",
        6 In "IN",
        9 NotEqual "NOT_EQUAL",
        11 HasAncestor "HAS_ANCESTOR",
        13 NotIn "NOT_IN",
    }
    ResultType {
        1 Full "FULL",
        2 Projection "PROJECTION",
        3 KeyOnly "KEY_ONLY",
    }
    MoreResults {
        1 NotFinished "NOT_FINISHED",
        2 AfterLimit "MORE_RESULTS_AFTER_LIMIT",
        3 NoMore "NO_MORE_RESULTS",
        4 AfterCursor "MORE_RESULTS_AFTER_CURSOR",
    }
}

messages! {
    Query {
        2 projection: Vec<OnProperty> [message, repeated],
        3 kind: Vec<KindExpression> [message, repeated],
        4 filter: Option<Filter> [message, optional],
        5 order: Vec<PropertyOrder> [message, repeated],
        6 distinct_on: Vec<PropertyReference> [message, repeated],
        7 start_cursor: Vec<u8> [bytes = "vec"],
        8 end_cursor: Vec<u8> [bytes = "vec"],
        10 offset: i32 [int32],
        12 limit: Option<i32> [message, optional],
        13 find_nearest: Option<Unread> [message, optional],
    }
    KindExpression {
        1 name: String [string],
    }
    PropertyReference {
        2 name: String [string],
    }
    // A projection, a sum or an average.
    OnProperty {
        1 property: PropertyReference [message, required],
    }
    PropertyOrder {
        1 property: PropertyReference [message, required],
        2 direction: i32 [int32] as Direction,
    }
    Filter {
        1 composite_filter: Option<CompositeFilter> [message, optional],
        2 property_filter: Option<Box<PropertyFilter>> [message, optional],
    }
    CompositeFilter {
        1 op: i32 [int32] as Junction,
        2 filters: Vec<Filter> [message, repeated],
    }
    PropertyFilter {
        1 property: PropertyReference [message, required],
        2 op: i32 [int32] as Operator,
        3 value: Value [message, required],
    }
    GqlQuery {
        1 query_string: String [string],
        2 allow_literals: bool [bool],
        4 positional_bindings: Vec<GqlParameter> [message, repeated],
        5 named_bindings: Vec<Member<GqlParameter>> [message, repeated],
    }
    GqlParameter {
        2 value: Option<Value> [message, optional],
        3 cursor: Option<Vec<u8>> [bytes = "vec", optional],
    }
    AggregationQuery {
        1 nested_query: Option<Query> [message, optional],
        3 aggregations: Vec<Aggregation> [message, repeated],
    }
    Aggregation {
        1 count: Option<Count> [message, optional],
        2 sum: Option<OnProperty> [message, optional],
        3 avg: Option<OnProperty> [message, optional],
        7 alias: String [string],
    }
    Count {
        1 up_to: Option<i64> [message, optional],
    }
    EntityResult {
        1 entity: Entity [message, required],
        3 cursor: Vec<u8> [bytes = "vec"],
        4 version: i64 [int64],
        5 update_time: Option<Time> [message, optional],
    }
    QueryResultBatch {
        1 entity_result_type: i32 [int32] as ResultType,
        2 entity_results: Vec<EntityResult> [message, repeated],
        3 skipped_cursor: Vec<u8> [bytes = "vec"],
        4 end_cursor: Vec<u8> [bytes = "vec"],
        5 more_results: i32 [int32] as MoreResults,
        6 skipped_results: i32 [int32],
        7 snapshot_version: i64 [int64],
        8 read_time: Option<Time> [message, optional],
    }
    AggregationResult {
        2 aggregate_properties: Vec<Member<Value>> [message, repeated],
    }
    AggregationResultBatch {
        1 aggregation_results: Vec<AggregationResult> [message, repeated],
        2 more_results: i32 [int32] as MoreResults,
        3 read_time: Option<Time> [message, optional],
    }
    ExplainOptions {
        1 analyze: bool [bool],
    }
    ExplainMetrics {
        1 plan_summary: PlanSummary [message, required],
        2 execution_stats: Option<ExecutionStats> [message, optional],
    }
    PlanSummary {
        1 indexes_used: Vec<Details> [message, repeated],
    }
    ExecutionStats {
        1 results_returned: i64 [int64],
        3 execution_duration: Span [message, required],
        4 read_operations: i64 [int64],
        5 debug_stats: Details [message, required],
    }
}

/// A message of which only the presence matters.
#[derive(Clone, PartialEq, Message)]
pub struct Unread {}

impl Weigh for Unread {}

impl Json for Unread {
    fn read<'de, D: Deserializer<'de>>(from: D, _: &Room) -> Result<Self, D::Error> {
        from.deserialize_ignored_any(IgnoredAny).map(|_| Self {})
    }

    fn write(&self) -> Node {
        json::object(Vec::new())
    }
}

/// A `google.protobuf.Struct` of strings.
#[derive(Clone, PartialEq, Message)]
pub struct Details {
    #[prost(message, repeated, tag = 1)]
    pub fields: Vec<Member<Detail>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Detail {
    #[prost(string, optional, tag = 3)]
    pub text: Option<String>,
}

/// No request has one of these, or a [`Span`].
impl Weigh for Details {}

impl Weigh for Span {}

impl Json for Details {
    fn read<'de, D: Deserializer<'de>>(from: D, room: &Room) -> Result<Self, D::Error> {
        Json::read(from, room).map(|fields| Self { fields })
    }

    fn write(&self) -> Node {
        self.fields.write()
    }
}

impl Json for Detail {
    fn read<'de, D: Deserializer<'de>>(from: D, room: &Room) -> Result<Self, D::Error> {
        Json::read(from, room).map(|text| Self { text })
    }

    fn write(&self) -> Node {
        self.text.write()
    }
}

/// A `google.protobuf.Duration` that is not negative.
#[derive(Clone, PartialEq, Message)]
pub struct Span {
    #[prost(uint64, tag = 1)]
    pub seconds: u64,
    #[prost(uint32, tag = 2)]
    pub nanos: u32,
}

impl From<std::time::Duration> for Span {
    fn from(duration: std::time::Duration) -> Self {
        Self { seconds: duration.as_secs(), nanos: duration.subsec_nanos() }
    }
}

impl Json for Span {
    fn read<'de, D: Deserializer<'de>>(from: D, _: &Room) -> Result<Self, D::Error> {
        json::scalar(from, |node| {
            let seconds = json::text(node)?.trim_end_matches('s').parse().map_err(invalid)?;
            std::time::Duration::try_from_secs_f64(seconds).map(Self::from).map_err(invalid)
        })
    }

    fn write(&self) -> Node {
        format!("{}.{:09}s", self.seconds, self.nanos).into()
    }
}
