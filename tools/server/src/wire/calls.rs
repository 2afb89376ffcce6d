//! The request and the response of each method.

use super::{AggregationQuery, AggregationResultBatch, ArrayValue, Entity, EntityResult};
use super::{ExplainMetrics, ExplainOptions, GqlQuery, Key, PartitionId, Query};
use super::{QueryResultBatch, Time, Value};

enums! {
    ReadConsistency {
        0 Unspecified "READ_CONSISTENCY_UNSPECIFIED",
        1 Strong "STRONG",
        2 Eventual "EVENTUAL",
    }
    Mode {
        0 Unspecified "MODE_UNSPECIFIED",
        1 Transactional "TRANSACTIONAL",
        2 NonTransactional "NON_TRANSACTIONAL",
    }
    OnConflict {
        0 Unspecified "STRATEGY_UNSPECIFIED",
        1 ServerValue "SERVER_VALUE",
        3 Fail "FAIL",
    }
    ServerValue {
        1 RequestTime "REQUEST_TIME",
    }
}

messages! {
    ReadOptions {
        1 read_consistency: i32 [int32] as ReadConsistency,
        2 transaction: Option<Vec<u8>> [bytes = "vec", optional],
        3 new_transaction: Option<TransactionOptions> [message, optional],
        4 read_time: Option<Time> [message, optional],
    }
    TransactionOptions {
        1 read_write: Option<ReadWrite> [message, optional],
        2 read_only: Option<ReadOnly> [message, optional],
    }
    ReadWrite {
        1 previous_transaction: Vec<u8> [bytes = "vec"],
    }
    ReadOnly {
        1 read_time: Option<Time> [message, optional],
    }
    PropertyMask {
        1 paths: Vec<String> [string, repeated],
    }
    LookupRequest {
        1 read_options: ReadOptions [message, required],
        3 keys: Vec<Key> [message, repeated],
        5 property_mask: Option<PropertyMask> [message, optional],
        8 project_id: String [string],
        9 database_id: String [string],
    }
    LookupResponse {
        1 found: Vec<EntityResult> [message, repeated],
        2 missing: Vec<EntityResult> [message, repeated],
        3 deferred: Vec<Key> [message, repeated],
        5 transaction: Vec<u8> [bytes = "vec"],
        7 read_time: Option<Time> [message, optional],
    }
    RunQueryRequest {
        1 read_options: ReadOptions [message, required],
        2 partition_id: PartitionId [message, required],
        3 query: Option<Query> [message, optional],
        7 gql_query: Option<GqlQuery> [message, optional],
        8 project_id: String [string],
        9 database_id: String [string],
        10 property_mask: Option<PropertyMask> [message, optional],
        12 explain_options: Option<ExplainOptions> [message, optional],
    }
    RunQueryResponse {
        1 batch: QueryResultBatch [message, required],
        2 query: Option<Query> [message, optional],
        5 transaction: Vec<u8> [bytes = "vec"],
        9 explain_metrics: Option<ExplainMetrics> [message, optional],
    }
    RunAggregationQueryRequest {
        1 read_options: ReadOptions [message, required],
        2 partition_id: PartitionId [message, required],
        3 aggregation_query: Option<AggregationQuery> [message, optional],
        7 gql_query: Option<GqlQuery> [message, optional],
        8 project_id: String [string],
        9 database_id: String [string],
        11 explain_options: Option<ExplainOptions> [message, optional],
    }
    RunAggregationQueryResponse {
        1 batch: AggregationResultBatch [message, required],
        2 query: Option<AggregationQuery> [message, optional],
        5 transaction: Vec<u8> [bytes = "vec"],
        9 explain_metrics: Option<ExplainMetrics> [message, optional],
    }
    BeginTransactionRequest {
        8 project_id: String [string],
        9 database_id: String [string],
        10 transaction_options: TransactionOptions [message, required],
    }
    BeginTransactionResponse {
        1 transaction: Vec<u8> [bytes = "vec"],
    }
    RollbackRequest {
        1 transaction: Vec<u8> [bytes = "vec"],
        8 project_id: String [string],
        9 database_id: String [string],
    }
    CommitRequest {
        1 transaction: Option<Vec<u8>> [bytes = "vec", optional],
        5 mode: i32 [int32] as Mode,
        6 mutations: Vec<Mutation> [message, repeated],
        8 project_id: String [string],
        9 database_id: String [string],
        10 single_use_transaction: Option<TransactionOptions> [message, optional],
    }
    Mutation {
        4 insert: Option<Box<Entity>> [message, optional],
        5 update: Option<Box<Entity>> [message, optional],
        6 upsert: Option<Box<Entity>> [message, optional],
        7 delete: Option<Box<Key>> [message, optional],
        8 base_version: Option<i64> [int64, optional],
        9 property_mask: Option<PropertyMask> [message, optional],
        10 conflict_resolution_strategy: i32 [int32] as OnConflict,
        11 update_time: Option<Time> [message, optional],
        12 property_transforms: Vec<PropertyTransform> [message, repeated],
    }
    PropertyTransform {
        1 property: String [string],
        2 set_to_server_value: Option<i32> [int32, optional] as ServerValue,
        3 increment: Option<Box<Value>> [message, optional],
        4 maximum: Option<Box<Value>> [message, optional],
        5 minimum: Option<Box<Value>> [message, optional],
        6 append_missing_elements: Option<ArrayValue> [message, optional],
        7 remove_all_from_array: Option<ArrayValue> [message, optional],
    }
    CommitResponse {
        3 mutation_results: Vec<MutationResult> [message, repeated],
        4 index_updates: i32 [int32],
        8 commit_time: Option<Time> [message, optional],
    }
    MutationResult {
        3 key: Option<Key> [message, optional],
        4 version: i64 [int64],
        5 conflict_detected: bool [bool],
        6 update_time: Option<Time> [message, optional],
        8 transform_results: Vec<Value> [message, repeated],
    }
    // Asks to allocate ids, or to reserve them.
    IdsRequest {
        1 keys: Vec<Key> [message, repeated],
        8 project_id: String [string],
        9 database_id: String [string],
    }
    AllocateIdsResponse {
        1 keys: Vec<Key> [message, repeated],
    }
    Empty {}
    // `google.rpc.Status`.
    Status {
        1 code: i32 [int32],
        2 message: String [string],
    }
}
