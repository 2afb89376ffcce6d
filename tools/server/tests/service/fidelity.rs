//! Answers in which Datastore differs from the library, and requests that must cost or hide nothing.

use kindred_db::{Key, Properties, Rules};
use kindred_harness::{Fault, SimDisk};
use kindred_server::{Datastore, Method};
use kindred_wire::{self as wire, Code, Encoding};
use serde_json::{Value as Json, json};

use crate::fixtures::*;

fn integer(n: i64) -> Json {
    json!({"integerValue": n.to_string()})
}

fn upsert(served: &Served, path: &str, properties: Json) -> Json {
    served.write(json!([{"upsert": {"key": key(path), "properties": properties}}])).unwrap()
}

fn three_entities() -> Served {
    let served = Served::new();
    let tags = json!({"arrayValue": {"values": [integer(1), integer(2), integer(3)]}});
    let time = json!({"timestampValue": "1970-01-01T00:00:05Z"});
    upsert(&served, "T:a", json!({"h": integer(2), "c": integer(10), "tags": tags, "t": time}));
    upsert(&served, "T:b", json!({"h": integer(4)}));
    upsert(&served, "T:c", json!({}));
    served
}

fn names(response: &Json) -> Vec<&str> {
    let results = response["batch"]["entityResults"].as_array().map_or(&[][..], Vec::as_slice);
    results
        .iter()
        .map(|result| result["entity"]["key"]["path"][0]["name"].as_str().unwrap())
        .collect()
}

/// The figures are those of Firestore's emulator in Datastore mode.
#[test]
fn an_aggregation_is_over_the_rows_of_an_index() {
    let served = three_entities();
    for (aggregations, rest, expected) in [
        ("COUNT(*), SUM(h), SUM(c)", "", &[1, 2, 10][..]),
        ("COUNT(*), SUM(h), SUM(c)", "LIMIT 100", &[1, 2, 10]),
        ("COUNT(*), SUM(h)", "LIMIT 1", &[1, 2]),
        ("COUNT(*)", "", &[3]),
        ("SUM(t)", "", &[5_000_000]),
        ("COUNT(*)", "WHERE tags > 0", &[3]),
        ("COUNT(*)", "WHERE tags = 1", &[1]),
        ("COUNT(*)", "WHERE tags IN ARRAY(1, 2)", &[1]),
        ("COUNT(*)", "ORDER BY tags", &[3]),
        ("COUNT(*), SUM(tags), SUM(h)", "", &[3, 6, 6]),
        ("COUNT(*), SUM(h)", "WHERE h = 2", &[1, 2]),
        ("COUNT(*), SUM(h), SUM(tags)", "WHERE tags > 1", &[2, 4, 5]),
    ] {
        let text = format!("AGGREGATE {aggregations} OVER (SELECT * FROM T {rest})");
        let response = served.gql(&text, json!({})).unwrap();
        let figures = response["batch"]["aggregationResults"][0]["aggregateProperties"].as_object();
        assert!(
            figures.unwrap().values().cloned().eq(expected.iter().copied().map(integer)),
            "{text}: {response}"
        );
    }
    let average = served.gql("SELECT COUNT(*), AVG(t) AS a FROM T", json!({})).unwrap();
    assert_eq!(
        average["batch"]["aggregationResults"][0]["aggregateProperties"]["a"],
        json!({"doubleValue": 5e6})
    );
    assert_eq!(
        served.gql("SELECT SUM(__key__) FROM T", json!({})).unwrap_err().code,
        Code::InvalidArgument
    );
    assert_eq!(served.db.sum(kindred_db::Query::kind("T"), "t").unwrap(), 0.into());
}

#[test]
fn an_inequality_in_one_alternative_is_needed_in_all() {
    let (served, starred) = (Served::new(), json!({"booleanValue": true}));
    upsert(&served, "K:a", json!({"starred": starred}));
    upsert(&served, "K:b", json!({"priority": integer(5)}));
    upsert(&served, "K:c", json!({"starred": starred, "priority": integer(1)}));
    for (order, expected) in [("", ["c", "b"]), ("ORDER BY __key__", ["b", "c"])] {
        let text = format!("SELECT * FROM K WHERE starred = true OR priority >= 4 {order}");
        assert_eq!(names(&served.gql(&text, json!({})).unwrap()), expected);
    }
}

/// The counts are those of Datastore's emulator.
#[test]
fn a_commit_counts_its_index_updates_and_has_a_time_only_in_a_transaction() {
    let served = three_entities();
    for (properties, updates) in [
        (json!({"h": integer(4)}), json!(3)),
        (json!({"h": integer(4)}), Json::Null),
        (json!({"h": integer(5)}), json!(4)),
    ] {
        let response = upsert(&served, "T:d", properties);
        assert_eq!((&response["indexUpdates"], &response["commitTime"]), (&updates, &Json::Null));
        assert!(response["mutationResults"][0]["updateTime"].as_str().unwrap().starts_with("2027"));
    }
    let response = served.commit(&served.begin(), json!([{"delete": key("T:a")}])).unwrap();
    assert!(response["indexUpdates"] == 13 && response["commitTime"].is_string(), "{response}");
}

#[test]
fn sorting_by_scatter_gives_a_sample_of_keys() {
    let served = Served::new();
    served
        .db
        .put_many((0..5000).map(|n| {
            (Key::name("S", &format!("n{n:04}")).unwrap(), Properties::new().with("n", n))
        }))
        .unwrap();
    let sample = |limit| {
        served
            .gql(&format!("SELECT __key__ FROM S ORDER BY __scatter__ {limit}"), json!({}))
            .unwrap()
    };
    let (hundred, ten, open) = (sample("LIMIT 100"), sample("LIMIT 10"), sample(""));
    assert_eq!((names(&hundred).len(), &names(&hundred)[..10]), (100, &names(&ten)[..]));
    assert!((25..75).contains(&names(&hundred).iter().filter(|name| **name < "n2500").count()));
    assert!(
        (15..80).contains(&names(&open).len()) && open["batch"]["moreResults"] == "NO_MORE_RESULTS"
    );
    assert!(ten["batch"]["entityResults"][0]["entity"]["properties"].is_null());
}

#[test]
fn twenty_levels_of_entities_in_arrays_pass_in_either_encoding() {
    let nested = |levels| {
        let leaf = r#"{"arrayValue":{"values":[{"keyValue":{"path":[{"kind":"A","id":"1"}]}}]}}"#;
        let (open, close) =
            (r#"{"arrayValue":{"values":[{"entityValue":{"properties":{"p":"#, "}}}]}}");
        let value = format!("{}{leaf}{}", open.repeat(levels), close.repeat(levels));
        format!(
            r#"{{"mode":"NON_TRANSACTIONAL","mutations":[{{"upsert":{{"key":{},"properties":{{"p":{value}}}}}}}]}}"#,
            key("A:1")
        )
    };
    let served = Served::new();
    let commit = |encoding, body: &[u8]| {
        served
            .datastore
            .call(Method::Commit, encoding, Some("p"), body)
            .map(drop)
            .map_err(|it| it.code)
    };
    for (levels, outcome) in [(20, Ok(())), (21, Err(Code::InvalidArgument))] {
        let json = nested(levels);
        let request: wire::CommitRequest = Encoding::Json.decode(json.as_bytes()).unwrap();
        assert_eq!(commit(Encoding::Json, json.as_bytes()), outcome);
        assert_eq!(
            commit(Encoding::Protobuf, &Encoding::Protobuf.encode(&request).unwrap()),
            outcome
        );
    }
    assert_eq!(commit(Encoding::Json, nested(50_000).as_bytes()), Err(Code::InvalidArgument));

    let wrap = |tag: u8, inner: Vec<u8>| {
        let mut outer = vec![tag << 3 | 2];
        prost::encode_length_delimiter(inner.len(), &mut outer).unwrap();
        [outer, inner].concat()
    };
    let entity = (0..3000).fold(Vec::new(), |entity, _| wrap(3, wrap(2, wrap(6, entity))));
    assert_eq!(commit(Encoding::Protobuf, &wrap(6, wrap(6, entity))), Err(Code::InvalidArgument));
}

#[test]
fn a_request_of_empty_parts_is_refused_before_they_are_made() {
    let served = Served::new();
    let json = format!(r#"{{"mutations":[{}{{}}]}}"#, "{},".repeat(1 << 20));
    for (encoding, body) in
        [(Encoding::Protobuf, [6 << 3 | 2, 0].repeat(5 << 20)), (Encoding::Json, json.into())]
    {
        let refusal =
            served.datastore.call(Method::Commit, encoding, Some("p"), &body).unwrap_err();
        assert!(refusal.message.contains("too many parts"), "{refusal}");
    }
    let deletes =
        Json::from_iter((1..=30_000).map(|id| json!({"delete": key(&format!("A:{id}"))})));
    served.write(deletes).unwrap();
}

#[test]
fn a_misspelt_project_hides_no_stored_entity() {
    let db = SimDisk::new(1).options().open("/store").unwrap();
    db.put(&Key::name("T", "old").unwrap(), &Properties::new()).unwrap();
    for name in ["T:new", "T:newer"] {
        let served = Served { datastore: Datastore::new(db.clone()).unwrap(), db: db.clone() };
        let mutations = json!([{"upsert": {"key": key(name)}}]);
        served
            .call(
                Method::Commit,
                json!({"projectId": "typo", "mode": "NON_TRANSACTIONAL", "mutations": mutations}),
            )
            .unwrap();
        assert!(names(&served.gql("SELECT * FROM T", json!({})).unwrap()).contains(&"old"));
    }
    assert_eq!(db.settings().unwrap().project, None);
}

#[test]
fn a_store_that_takes_no_writes_is_not_healthy() {
    let disk = SimDisk::new(1);
    let served = Served::on(&disk, Rules::Modern);
    upsert(&served, "T:a", json!({}));
    served.datastore.check_health().unwrap();
    disk.plan(1, Fault::Error);
    served.write(json!([{"delete": key("T:a")}])).unwrap_err();
    let fault = served.datastore.check_health().unwrap_err();
    assert!(fault.code == Code::Unavailable && fault.message.contains("os error 5"), "{fault}");
}

#[test]
fn a_store_on_a_full_disk_is_not_healthy_until_there_is_room() {
    let disk = SimDisk::new(1);
    let served = Served::on(&disk, Rules::Modern);
    disk.resize(disk.used_bytes());
    let large = json!({"text": {"stringValue": "x".repeat(100_000), "excludeFromIndexes": true}});
    let put =
        |large: &Json| served.write(json!([{"upsert": {"key": key("T:a"), "properties": large}}]));
    assert_eq!(put(&large).unwrap_err().code, Code::ResourceExhausted);
    assert!(served.datastore.check_health().unwrap_err().message.contains("No space left"));
    disk.resize(1 << 30);
    served.datastore.check_health().unwrap();
    put(&large).unwrap();
}

#[test]
fn null_leaves_a_field_of_any_type_unset() {
    let served = Served::new();
    let key = json!({"partitionId": {"namespaceId": null}, "path": [{"kind": "A", "name": null, "id": 1}]});
    let upsert =
        json!({"upsert": {"key": key, "properties": null}, "conflictResolutionStrategy": null});
    served.write(json!([upsert])).unwrap();
    let query =
        json!({"kind": null, "filter": null, "offset": null, "limit": null, "startCursor": null});
    let found = served.call(Method::RunQuery, json!({"query": query})).unwrap();
    assert_eq!(found["batch"]["entityResults"].as_array().unwrap().len(), 1);
}
