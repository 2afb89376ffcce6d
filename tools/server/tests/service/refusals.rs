//! What Datastore refuses is refused, with its cause, and changes nothing.

use kindred_server::Method;
use kindred_wire::{Code, Encoding};
use serde_json::{Value as Json, json};

use crate::fixtures::*;

fn nested(levels: usize) -> Json {
    value((0..levels).fold(json!(1), |inner, _| json!({"a": inner})))
}

fn unindexed_text(len: usize) -> Json {
    json!({"stringValue": "x".repeat(len), "excludeFromIndexes": true})
}

#[test]
fn an_entity_is_taken_up_to_each_limit_and_refused_beyond_it() {
    let served = Served::new();
    let put = |value: Json| {
        served.write(json!([{"upsert": {"key": key("A:1"), "properties": {"v": value}}}]))
    };
    let before = served.db.snapshot().unwrap().last_commit();
    for (value, words) in [
        (value("x".repeat(1501).into()), "exclude it from indexes"),
        (value(json!({"inner": ["x".repeat(1501)]})), "\"inner\""),
        (unindexed_text(1_048_488), "longer than 1048487"),
        (
            json!({"arrayValue": {"values": [unindexed_text(600_000), unindexed_text(600_000)]}}),
            "1048572",
        ),
        (value(vec![0; 20_001].into()), "20000 indexed values"),
        (nested(21), "20 levels"),
        (value(json!([[1]])), "directly hold an array"),
        (value(json!({"__a__": 1})), "reserved"),
        (value(json!({"": 1})), "1 to 1500"),
        (json!({"arrayValue": {}, "excludeFromIndexes": true}), "mark its elements"),
        (json!({"integerValue": "1", "meaning": 18}), "projection"),
        (json!({"keyValue": key("A")}), "needs a name or an id"),
        (json!({"geoPointValue": {"latitude": 91}}), "latitude"),
        (json!({"timestampValue": "yesterday"}), "timestampValue"),
        (json!({"integerValue": "9223372036854775808"}), "integerValue: number too large"),
        (json!({"integerValue": "1", "stringValue": "1"}), "duplicate field `stringValue`"),
        (json!({"stringvalue": "1"}), "unknown field `stringvalue`"),
        (json!({}), "no type"),
    ] {
        assert_fails(put(value), Code::InvalidArgument, words);
    }
    assert_eq!(
        (served.db.snapshot().unwrap().last_commit(), served.db.settings().unwrap().project),
        (before, None)
    );

    let excluded = json!({"entityValue": {"properties": typed(json!({"a": "x".repeat(1501)}))}, "excludeFromIndexes": true});
    for legal in [
        value("x".repeat(1500).into()),
        unindexed_text(1_048_487),
        value(vec![0; 20_000].into()),
        nested(20),
        excluded,
    ] {
        put(legal.clone()).unwrap();
        assert!(served.get("A:1")["v"] == legal);
    }
}

#[test]
fn a_request_that_breaks_the_protocol_is_an_invalid_argument() {
    let (served, empty) = (Served::new(), entity("A:1", json!({})));
    let commit = |mutation| (Method::Commit, json!({"mode": 2, "mutations": [mutation]}));
    let lookup = |key| (Method::Lookup, json!({"keys": [key]}));
    let query = |query| (Method::RunQuery, json!({"query": query}));
    let counts = |aggregations| {
        (
            Method::RunAggregationQuery,
            json!({"aggregationQuery": {"nestedQuery": {}, "aggregations": aggregations}}),
        )
    };
    for ((method, request), words) in [
        (commit(json!({})), "exactly one of insert"),
        (commit(json!({"insert": empty, "delete": key("A:1")})), "mutations[0]: duplicate field"),
        (commit(json!({"insert": {}})), "no key"),
        (commit(json!({"update": entity("A", json!({}))})), "cannot be updated"),
        (commit(json!({"delete": key("__kind__:A")})), "read-only"),
        (
            commit(json!({"upsert": empty, "conflictResolutionStrategy": "FAIL"})),
            "needs base_version",
        ),
        (commit(json!({"upsert": empty, "propertyMask": {"paths": ["a..b"]}})), "empty"),
        (
            commit(
                json!({"upsert": empty, "propertyTransforms": [{"property": "a", "increment": value(json!("1"))}]}),
            ),
            "operand",
        ),
        (
            commit(
                json!({"upsert": empty, "propertyTransforms": [{"property": "a.".repeat(5000)}]}),
            ),
            "deeper",
        ),
        ((Method::Commit, json!({"mutations": [{"upsert": empty}]})), "NON_TRANSACTIONAL"),
        ((Method::Commit, json!({"mode": "SOON"})), "unknown variant `SOON`"),
        (lookup(key("A")), "neither a name nor an id"),
        (lookup(key("A:0")), "0"),
        (lookup(json!({})), "path"),
        (
            lookup(json!({"path": [{"kind": "A", "id": 1, "name": "a"}]})),
            "path[0]: duplicate field",
        ),
        (
            lookup(json!({"partitionId": {"projectId": "q"}, "path": key("A:1")["path"]})),
            "cannot reach into \"q\"",
        ),
        ((Method::Lookup, json!({"keys": vec![key("A:1"); 1001]})), "1000 keys"),
        ((Method::Lookup, json!({"projectId": ""})), "no project"),
        (
            (
                Method::Lookup,
                json!({"readOptions": {"readConsistency": "STRONG", "newTransaction": {}}}),
            ),
            "at most one",
        ),
        ((Method::AllocateIds, json!({"keys": [key("A:1")]})), "not yet have"),
        ((Method::ReserveIds, json!({"keys": [key("A")]})), "must end in"),
        ((Method::RunQuery, json!({})), "query and gql_query"),
        (
            (Method::RunQuery, json!({"gqlQuery": {"queryString": "SELECT * FROM A WHERE n = 1"}})),
            "column 27",
        ),
        (query(json!({"limit": -1})), "negative"),
        (query(json!({"startCursor": "AAAA"})), "cursor"),
        (query(json!({"kind": [{"name": "A"}, {"name": "B"}]})), "one kind"),
        (query(json!({"filter": {"compositeFilter": {"op": "OR"}}})), "at least one"),
        (counts(json!([])), "1 to 5"),
        (counts(json!([{"count": {}, "alias": "property_1"}, {"count": {}}])), "two aggregations"),
        (counts(json!([{"count": {"upTo": -1}}])), "negative"),
    ] {
        assert_fails(served.call(method, request), Code::InvalidArgument, words);
    }
    for (encoding, body) in
        [(Encoding::Json, "[".repeat(100_000)), (Encoding::Protobuf, "\u{32}\u{7f}".repeat(9))]
    {
        let fault = served
            .datastore
            .call(Method::Commit, encoding, Some("p"), body.as_bytes())
            .unwrap_err();
        assert_eq!(fault.code, Code::InvalidArgument);
    }
    assert_eq!(served.db.scan(..).unwrap().count(), 0);
}

#[test]
fn a_query_that_datastore_refuses_is_refused_though_the_engine_could_run_it() {
    let served = Served::new();
    let list = |count| format!("ARRAY({})", vec!["1"; count].join(", "));
    let inequalities =
        |count| Vec::from_iter((0..count).map(|n| format!("p{n} > 1"))).join(" AND ");
    for (clauses, words) in [
        (format!("* FROM A WHERE a IN {}", list(31)), "1 to 30"),
        (format!("* FROM A WHERE a NOT IN {}", list(11)), "1 to 10"),
        (format!("* FROM A WHERE {}", inequalities(11)), "at most 10"),
        ("* FROM A WHERE a != 1 AND b != 1".into(), "only one"),
        ("* FROM A WHERE a NOT IN ARRAY(1) OR b = 1".into(), "with OR or IN"),
        ("* FROM A WHERE __key__ HAS ANCESTOR KEY(A, 1) OR b = 1".into(), "same ancestor"),
        ("* FROM A WHERE __key__ HAS PARENT KEY(A, 1)".into(), "no HAS PARENT"),
        ("a FROM A WHERE a = 1".into(), "cannot be projected"),
        ("* WHERE a = 1".into(), "without a kind"),
        ("* ORDER BY __key__ DESC".into(), "without a kind"),
    ] {
        assert_fails(
            served.gql(&format!("SELECT {clauses}"), json!({})),
            Code::InvalidArgument,
            words,
        );
    }
    for legal in [format!("a IN {}", list(30)), format!("a NOT IN {}", list(10)), inequalities(10)]
    {
        served.gql(&format!("SELECT * FROM A WHERE {legal}"), json!({})).unwrap();
    }
}

#[test]
fn a_small_commit_cannot_ask_for_endless_work_or_memory() {
    let served = Served::new();
    served.write(json!([{"upsert": {"key": key("A:1"), "properties": {"v": unindexed_text(1_000_000)}}}])).unwrap();
    let update = |field: &str, given: Json| {
        let mut mutation = json!({"update": {"key": key("A:1")}, "propertyMask": {}});
        mutation[field] = given;
        served.write(json!([mutation]))
    };
    let increments = vec![json!({"property": "n", "increment": value(json!(1))}); 300];
    assert_fails(
        update("propertyTransforms", increments.into()),
        Code::InvalidArgument,
        "would rewrite",
    );
    let deep_paths = json!({"paths": vec![["a"; 21].join("."); 10_001]});
    assert_fails(update("propertyMask", deep_paths), Code::InvalidArgument, "200000 dots");
}
