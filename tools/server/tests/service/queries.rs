//! Batches and cursors, GQL, aggregations and plans.

use kindred_db::Index;
use kindred_server::Method;
use serde_json::{Value as Json, json};

use crate::fixtures::*;

/// `A:1` to `A:count`, whose `n` falls as the id rises.
fn numbered(count: i64) -> Served {
    let served = Served::new();
    let put = |id: i64| json!({"insert": entity(&format!("A:{id}"), json!({"n": -id, "odd": id % 2 == 1}))});
    served.write((1..=count).map(put).collect()).unwrap();
    served
}

fn ids(batch: &Json) -> Vec<i64> {
    let id =
        |result: &Json| result["entity"]["key"]["path"][0]["id"].as_str().unwrap().parse().unwrap();
    batch["entityResults"].as_array().into_iter().flatten().map(id).collect()
}

#[test]
fn more_results_says_exactly_what_follows_a_batch() {
    let served = numbered(600);
    let run = |mut query: Json| {
        query["kind"] = json!([{"name": "A"}]);
        served.call(Method::RunQuery, json!({"query": query})).unwrap()["batch"].clone()
    };
    let (first, last) = (run(json!({})), run(json!({"offset": 599})));
    let (after_5, after_600) = (&first["entityResults"][4]["cursor"], &last["endCursor"]);
    let by_n = json!([{"property": {"name": "n"}, "direction": "DESCENDING"}]);
    for (query, expected, more) in [
        (json!({}), 1..501, "NOT_FINISHED"),
        (json!({"startCursor": first["endCursor"]}), 501..601, "NO_MORE_RESULTS"),
        (json!({"limit": 500}), 1..501, "MORE_RESULTS_AFTER_LIMIT"),
        (json!({"limit": 0}), 1..1, "MORE_RESULTS_AFTER_LIMIT"),
        (json!({"offset": 590, "limit": 10}), 591..601, "NO_MORE_RESULTS"),
        (
            json!({"startCursor": after_5, "offset": 2, "limit": 1}),
            8..9,
            "MORE_RESULTS_AFTER_LIMIT",
        ),
        (json!({"endCursor": after_5}), 1..6, "MORE_RESULTS_AFTER_CURSOR"),
        (
            json!({"startCursor": last["skippedCursor"], "endCursor": after_600}),
            600..601,
            "NO_MORE_RESULTS",
        ),
        (json!({"order": by_n}), 1..601, "NO_MORE_RESULTS"),
    ] {
        let batch = run(query.clone());
        assert_eq!(
            (ids(&batch), &batch["moreResults"]),
            (expected.collect(), &json!(more)),
            "{query}"
        );
    }
    let beyond = run(json!({"offset": 700}));
    assert_eq!((&beyond["skippedResults"], &beyond["endCursor"]), (&json!(600), after_600));
}

#[test]
fn gql_comes_back_as_a_query_that_continues_it() {
    let served = numbered(20);
    let text = "SELECT __key__ FROM A WHERE n < @1 AND (odd = @odd OR __key__ = @key) ORDER BY n DESC LIMIT @2";
    let gql = json!({
        "queryString": text,
        "positionalBindings": [{"value": value(json!(-2))}, {"value": value(json!(3))}],
        "namedBindings": {"odd": {"value": value(json!(true))}, "key": {"value": {"keyValue": key("A:8")}}},
    });
    let mut response = served.call(Method::RunQuery, json!({"gqlQuery": gql})).unwrap();
    assert_eq!(
        (ids(&response["batch"]), &response["batch"]["entityResultType"]),
        (vec![3, 5, 7], &json!("KEY_ONLY"))
    );
    let cursor = response["batch"]["endCursor"].clone();
    response["query"]["startCursor"] = cursor.clone();
    assert_eq!(
        ids(&served.call(Method::RunQuery, json!({"query": response["query"]})).unwrap()["batch"]),
        [8, 9, 11]
    );

    let gql = json!({"queryString": "SELECT * FROM A ORDER BY n DESC OFFSET @1", "positionalBindings": [{"cursor": cursor}]});
    assert_eq!(
        ids(&served.call(Method::RunQuery, json!({"gqlQuery": gql})).unwrap()["batch"]),
        Vec::from_iter(8..=20)
    );
}

#[test]
fn a_projection_gives_index_values_and_the_metadata_kinds_list_the_store() {
    let served = Served::new();
    let properties =
        json!({"at": {"timestampValue": "1970-01-01T00:00:01Z"}, "tags": value(json!(["x", "y"]))});
    served.write(json!([{"insert": {"key": key("A:1"), "properties": properties}}])).unwrap();
    let results = |text, part: &str| {
        let batch = served.gql(text, json!({})).unwrap()["batch"].clone();
        Json::from_iter(
            batch["entityResults"]
                .as_array()
                .unwrap()
                .iter()
                .map(|result| result.pointer(part).cloned()),
        )
    };
    let row = |tag| json!({"at": {"integerValue": "1000000", "meaning": 18}, "tags": {"stringValue": tag, "meaning": 18}});
    assert_eq!(
        results("SELECT at, tags FROM A", "/entity/properties"),
        json!([row("x"), row("y")])
    );
    assert_eq!(
        results("SELECT DISTINCT ON (at) at, tags FROM A", "/entity/properties"),
        json!([row("x")])
    );
    assert_eq!(results("SELECT * FROM __kind__", "/entity/key/path/0/name"), json!(["A"]));
    assert_eq!(results("SELECT __key__ FROM __namespace__", "/entity/key/path/0/id"), json!(["1"]));
    assert_eq!(
        results("SELECT * FROM __property__", "/entity/key/path/1/name"),
        json!(["at", "tags"])
    );
}

#[test]
fn aggregations_are_named_as_asked_or_in_order() {
    let served = numbered(4);
    let response =
        served.gql("SELECT COUNT_UP_TO(3), SUM(n) AS total, AVG(n) FROM A", json!({})).unwrap();
    let again = served
        .call(Method::RunAggregationQuery, json!({"aggregationQuery": response["query"]}))
        .unwrap();
    let expected = json!([{"aggregateProperties": typed(json!({"property_1": 3, "total": -10, "property_2": -2.5}))}]);
    assert_eq!(
        [&response["batch"]["aggregationResults"], &again["batch"]["aggregationResults"]],
        [&expected; 2]
    );
}

#[test]
fn explain_names_the_index_that_is_used_or_wanted_and_runs_the_query_only_to_analyze_it() {
    let served = numbered(600);
    let explain = |analyze| {
        let gql =
            json!({"queryString": "SELECT * FROM A ORDER BY n LIMIT 2", "allowLiterals": true});
        served
            .call(
                Method::RunQuery,
                json!({"gqlQuery": gql, "explainOptions": {"analyze": analyze}}),
            )
            .unwrap()
    };
    let (planned, index) = (explain(false), Index::new("A", ["n"]));
    assert!(
        ids(&planned["batch"]).is_empty() && planned["explainMetrics"]["executionStats"].is_null()
    );
    assert_eq!(
        planned["explainMetrics"]["planSummary"]["indexesUsed"][0]["indexes_to_add"],
        index.to_yaml()
    );
    served.db.create_index(index).unwrap();
    let analyzed = explain(true);
    assert_eq!(ids(&analyzed["batch"]), [600, 599]);
    assert_eq!(
        analyzed["explainMetrics"]["planSummary"]["indexesUsed"][0]["properties"],
        "(n, __key__)"
    );
    assert_eq!(analyzed["explainMetrics"]["executionStats"]["resultsReturned"], "2");
}

#[test]
fn a_limited_sum_takes_the_least_values_unless_the_query_has_an_order() {
    let served = numbered(4);
    for (order, sum) in [("", -7), ("ORDER BY __key__", -3)] {
        let text = format!("AGGREGATE SUM(n) AS n OVER (SELECT * FROM A {order} LIMIT 2)");
        let results = served.gql(&text, json!({})).unwrap()["batch"]["aggregationResults"].clone();
        assert_eq!(results[0]["aggregateProperties"], typed(json!({"n": sum})));
    }
}

#[test]
fn the_admin_api_lists_each_declaration_of_an_index_page_by_page() {
    let served = Served::new();
    let plain = Index::new("A", ["x", "y"]);
    let indexes = [plain.clone(), plain.descending("y"), Index::new("B", ["z"]).by_ancestor()];
    served.db.create_indexes(indexes).unwrap();
    let list = |token: &Json| {
        served.call(Method::ListIndexes, json!({"pageSize": 2, "pageToken": token})).unwrap()
    };
    let first = list(&Json::Null);
    let second = list(&first["nextPageToken"]);
    assert!(second["nextPageToken"].is_null());
    let listed =
        [first, second].into_iter().flat_map(|page| page["indexes"].as_array().unwrap().clone());
    let describe = |index: Json| {
        let columns = index["properties"].as_array().unwrap().iter();
        let columns =
            String::from_iter(columns.map(|it| format!(" {} {}", it["name"], it["direction"])));
        format!("{} {} {}{columns}", index["kind"], index["ancestor"], index["state"])
            .replace('"', "")
    };
    let mut listed = Vec::from_iter(listed.map(describe));
    listed.sort();
    let expected = [
        "A NONE READY x ASCENDING y ASCENDING",
        "A NONE READY x ASCENDING y DESCENDING",
        "B ALL_ANCESTORS READY z ASCENDING",
    ];
    assert_eq!(listed, expected);
}
