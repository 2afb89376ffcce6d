//! Mutations, lookups, ids and projects.

use kindred_db::{Key, Properties, Rules};
use kindred_server::Method;
use kindred_wire::Code;
use serde_json::{Value as Json, json};

use crate::fixtures::*;

#[test]
fn every_type_and_mark_comes_back_as_it_went_in() {
    let (served, own) = (Served::new(), json!({"projectId": "p", "namespaceId": "n"}));
    let other = json!({"projectId": "q", "databaseId": "d"});
    let properties = json!({
        "null": {"nullValue": null},
        "false": {"booleanValue": false},
        "integers": value(json!([0, i64::MIN, i64::MAX])),
        "doubles": {"arrayValue": {"values": [{"doubleValue": "NaN"}, {"doubleValue": "-Infinity"}, {"doubleValue": 0.1}]}},
        "time": {"timestampValue": "1969-12-31T23:59:59.999999Z"},
        "own": {"keyValue": {"partitionId": own, "path": [{"kind": "A", "id": "-1"}]}},
        "other": {"keyValue": {"partitionId": other, "path": [{"kind": "A", "name": "1"}]}},
        "text": {"stringValue": "é".repeat(2000), "excludeFromIndexes": true, "meaning": 15},
        "blob": {"blobValue": "/+8="},
        "point": {"geoPointValue": {"latitude": 59.9}},
        "inner": {"entityValue": {"key": {"partitionId": own, "path": [{"kind": "B"}]}}},
        "empty": {"arrayValue": {}},
    });
    served.write(json!([{"insert": {"key": key("A:1"), "properties": properties}}])).unwrap();
    assert_eq!(served.get("A:1"), properties);
}

#[test]
fn a_failed_insert_or_update_fails_its_whole_commit() {
    let served = Served::new();
    served.put("A:1", json!({"n": 1}));
    let beside =
        |mutation| served.write(json!([{"upsert": entity("B:1", json!({"n": 2}))}, mutation]));
    assert_fails(beside(json!({"insert": entity("A:1", json!({}))})), Code::AlreadyExists, "A:1");
    assert_fails(beside(json!({"update": entity("A:2", json!({}))})), Code::NotFound, "A:2");
    assert_eq!(served.get("B:1"), Json::Null);
    beside(json!({"delete": key("A:2")})).unwrap();
    assert_eq!(served.get("B:1"), typed(json!({"n": 2})));
}

#[test]
fn mutations_of_one_key_apply_in_order_and_only_in_a_transaction() {
    let served = Served::new();
    let in_order = |operations: [&str; 2]| {
        let mutation = |(n, operation): (usize, &str)| json!({operation: if operation == "delete" { key("A:1") } else { entity("A:1", json!({"n": n})) }});
        Json::from_iter(operations.into_iter().enumerate().map(mutation))
    };
    let single_use = |mutations| {
        served.call(Method::Commit, json!({"singleUseTransaction": {}, "mutations": mutations}))
    };
    for legal in [["insert", "update"], ["delete", "insert"], ["upsert", "upsert"]] {
        single_use(in_order(legal)).unwrap();
        assert_eq!(served.get("A:1"), typed(json!({"n": 1})));
        assert_fails(served.write(in_order(legal)), Code::InvalidArgument, "changed twice");
    }
    assert_fails(
        single_use(in_order(["upsert", "insert"])),
        Code::InvalidArgument,
        "inserted after",
    );
    assert_fails(
        single_use(in_order(["delete", "update"])),
        Code::InvalidArgument,
        "updated after",
    );
}

#[test]
fn a_precondition_tells_a_changed_entity_and_a_deleted_one_from_one_that_is_still_absent() {
    let served = Served::new();
    let put_if = |field: &str, base: &Json| {
        let response = served.write(json!([{"upsert": entity("A:1", json!({})), field: base}]));
        response.unwrap()["mutationResults"][0].clone()
    };
    let absent = served.lookup("A:1", json!({})).unwrap()["missing"][0]["version"].clone();
    served.put("B:1", json!({}));
    let first = put_if("baseVersion", &absent);
    let second = put_if("updateTime", &first["updateTime"]);
    assert!(first["conflictDetected"].is_null() && second["conflictDetected"].is_null());
    assert_eq!(served.lookup("A:1", json!({})).unwrap()["found"][0]["version"], second["version"]);

    for (field, base) in [
        ("baseVersion", &absent),
        ("baseVersion", &first["version"]),
        ("updateTime", &first["updateTime"]),
    ] {
        let late = put_if(field, base);
        assert_eq!(
            (&late["conflictDetected"], &late["version"]),
            (&json!(true), &second["version"])
        );
    }
    let delete = |base: &Json| json!([{"delete": key("A:1"), "baseVersion": base, "conflictResolutionStrategy": "FAIL"}]);
    assert_fails(served.write(delete(&first["version"])), Code::FailedPrecondition, "base version");
    served.write(delete(&second["version"])).unwrap();
    assert_eq!(put_if("baseVersion", &second["version"])["conflictDetected"], true);
    assert!(served.lookup("A:1", json!({})).unwrap()["found"].is_null());
}

#[test]
fn a_mask_limits_what_is_written_and_what_is_read() {
    let served = Served::new();
    served.put("A:1", json!({"kept": 1, "gone": 2, "in": {"kept": 3, "set": 4, "gone": 5}, "a.b": 6, "list": [1]}));
    let masked = |paths: Json| {
        let given = entity(
            "A:1",
            json!({"kept": 0, "in": {"kept": 0, "set": 7}, "a.b": 8, "new": {"x": 9}}),
        );
        served.write(json!([{"update": given, "propertyMask": {"paths": paths}}]))
    };
    masked(json!([
        "gone",
        "in.set",
        "in.gone",
        "a\\.b",
        "new.x",
        "kept.deeper",
        "none.x",
        "__key__"
    ]))
    .unwrap();
    let expected =
        json!({"kept": 1, "in": {"kept": 3, "set": 7}, "a.b": 8, "new": {"x": 9}, "list": [1]});
    assert_eq!(served.get("A:1"), typed(expected));
    assert_fails(masked(json!(["list.x"])), Code::InvalidArgument, "into an array");

    let mask = json!({"paths": ["in.set", "new", "new.y", "kept.deeper"]});
    let expected = typed(json!({"in": {"set": 7}, "new": {"x": 9}}));
    let looked_up =
        served.call(Method::Lookup, json!({"keys": [key("A:1")], "propertyMask": mask}));
    assert_eq!(properties_found(looked_up), expected);
    let queried =
        served.call(Method::RunQuery, json!({"query": {}, "propertyMask": mask})).unwrap();
    assert_eq!(queried["batch"]["entityResults"][0]["entity"]["properties"], expected);
}

#[test]
fn each_transform_gives_what_the_protocol_says() {
    let served = Served::new();
    let (plain, nan) = (|plain| value(plain), json!({"doubleValue": "NaN"}));
    let array = |plain| value(plain)["arrayValue"].clone();
    let above_doubles = (1i64 << 53) + 1;
    for (before, operation, operand, after) in [
        (json!(1), "increment", plain(json!(2)), plain(json!(3))),
        (json!(1), "increment", plain(json!(0.5)), plain(json!(1.5))),
        (json!(i64::MAX - 1), "increment", plain(json!(5)), plain(json!(i64::MAX))),
        (json!("text"), "increment", plain(json!(2)), plain(json!(2))),
        (json!(3), "maximum", plain(json!(3.0)), plain(json!(3))),
        (json!(3), "maximum", plain(json!(3.5)), plain(json!(3.5))),
        (json!(3), "maximum", nan.clone(), nan.clone()),
        (json!(above_doubles), "minimum", plain(json!(2f64.powi(53))), plain(json!(2f64.powi(53)))),
        (json!(3), "minimum", plain(json!(4)), plain(json!(3))),
        (
            json!([1, null]),
            "appendMissingElements",
            array(json!([1.0, 2, 2, null])),
            plain(json!([1, null, 2])),
        ),
        (json!(7), "appendMissingElements", array(json!([1])), plain(json!([1]))),
        (
            json!([1, 2, 1.0, {"a": 1}]),
            "removeAllFromArray",
            array(json!([1, {"a": 1.0}])),
            plain(json!([2])),
        ),
    ] {
        served.put("A:1", json!({"in": {"v": before}}));
        let transforms = json!([{"property": "in.v", operation: operand}]);
        let mutation = json!({"update": {"key": key("A:1")}, "propertyMask": {}, "propertyTransforms": transforms});
        let results =
            served.write(json!([mutation])).unwrap()["mutationResults"][0]["transformResults"]
                .clone();
        assert_eq!(
            served.get("A:1")["in"]["entityValue"]["properties"]["v"],
            after,
            "{before} {operation}"
        );
        assert_eq!(
            results,
            json!([if after.get("arrayValue").is_some() { plain(Json::Null) } else { after }])
        );
    }
    let transforms = json!([{"property": "made.at", "setToServerValue": "REQUEST_TIME"}]);
    let start = kindred_db::Timestamp::now().unix_micros() / 1000 * 1000;
    served
        .write(json!([{"insert": {"key": key("A:2")}, "propertyTransforms": transforms}]))
        .unwrap();
    let time =
        served.get("A:2")["made"]["entityValue"]["properties"]["at"]["timestampValue"].clone();
    let micros = time.as_str().unwrap().parse::<kindred_db::Timestamp>().unwrap().unix_micros();
    assert!(micros >= start && micros % 1000 == 0, "{time}");
}

#[test]
fn an_id_is_never_one_that_is_reserved_allocated_or_named_in_the_same_commit() {
    const NOW: i64 = 1_800_000_000_000_000;
    let disk = kindred_harness::SimDisk::new(1);
    disk.stop_clock(Some(NOW - 1000));
    let served = Served::on(&disk, kindred_db::Rules::Modern);
    let at = |path: &str, lead: i64| format!("{path}:{}", NOW + lead);
    let reserved = [at("A", 2), at("A", 1), at("A", 4), "A:name".into()].map(|path| key(&path));
    served.call(Method::ReserveIds, json!({"keys": reserved})).unwrap();
    disk.stop_clock(Some(NOW + 1));
    let allocated =
        served.call(Method::AllocateIds, json!({"keys": [key("A"), key("B:1/C")]})).unwrap();
    assert_eq!(allocated["keys"][0]["path"], key(&at("A", 3))["path"]);
    assert_eq!(allocated["keys"][1]["path"], key(&at("B:1/C", 5))["path"]);
    let response = served
        .write(
            json!([{"insert": entity("A", json!({}))}, {"insert": entity(&at("A", 6), json!({}))}]),
        )
        .unwrap();
    let results = &response["mutationResults"];
    assert!(results[0]["key"]["path"][0]["id"].as_str().unwrap().parse::<i64>().unwrap() > NOW + 6);
    assert!(results[0]["updateTime"].as_str().unwrap().starts_with("2027-01-15T08:00:00"));
    assert!(results[1]["key"].is_null());
}

#[test]
fn projects_databases_and_namespaces_are_kept_apart_and_the_first_project_to_write_is_the_stores_own()
 {
    let served = Served::new();
    served.call(Method::Lookup, json!({"projectId": "mistyped", "keys": [key("A:1")]})).unwrap();
    let places = [["p", "", ""], ["p", "", "n"], ["p", "d", ""], ["q", "", ""], ["q", "d", "n"]];
    let in_place = |[project, database, _]: [&str; 3], mut request: Json| {
        (request["projectId"], request["databaseId"]) = (project.into(), database.into());
        request
    };
    for place in places {
        let mut entity = entity("A:1", json!({"place": place.join("/")}));
        entity["key"]["partitionId"] = json!({"namespaceId": place[2]});
        let request = json!({"mode": "NON_TRANSACTIONAL", "mutations": [{"insert": entity}]});
        served.call(Method::Commit, in_place(place, request)).unwrap();
    }
    for place in places {
        let request = json!({"partitionId": {"namespaceId": place[2]}, "query": {}});
        let results = served.call(Method::RunQuery, in_place(place, request)).unwrap()["batch"]["entityResults"].clone();
        assert_eq!(results.as_array().unwrap().len(), 1);
        assert_eq!(results[0]["entity"]["properties"], typed(json!({"place": place.join("/")})));
        assert_eq!(results[0]["entity"]["key"]["partitionId"]["projectId"], place[0]);
    }
    assert_eq!(served.db.settings().unwrap().project.as_deref(), Some("p"));
    assert_eq!(
        served.db.get(&Key::id("A", 1).unwrap()).unwrap().unwrap().get_str("place"),
        Some("p//")
    );
    served.datastore.reset().unwrap();
    assert_eq!(served.db.scan(..).unwrap().count(), 0);
}

#[test]
fn a_programs_own_store_is_served_under_its_classic_rules() {
    let served = Served::with_rules(Rules::Classic);
    served.db.put(&Key::id("A", 1).unwrap(), &Properties::new().with("n", 1)).unwrap();
    assert_eq!(served.get("A:1"), typed(json!({"n": 1})));
    let two_groups =
        json!([{"upsert": entity("A:2", json!({}))}, {"upsert": entity("A:3", json!({}))}]);
    assert_fails(
        served.commit(&served.begin(), two_groups.clone()),
        Code::InvalidArgument,
        "--rules modern",
    );
    served.write(two_groups).unwrap();
    assert_eq!(served.db.scan(..).unwrap().count(), 3);
}

#[test]
fn a_lookup_defers_what_would_not_fit_a_clients_message() {
    let served = Served::new();
    for id in 1..=5 {
        let properties =
            json!({"v": {"stringValue": "x".repeat(1_000_000), "excludeFromIndexes": true}});
        served
            .write(json!([{"upsert": {"key": key(&format!("A:{id}")), "properties": properties}}]))
            .unwrap();
    }
    let response = served
        .call(
            Method::Lookup,
            json!({"keys": Vec::from_iter((0..=5).map(|id| key(&format!("A:{}", 6 - id))))}),
        )
        .unwrap();
    assert_eq!(
        ["missing", "found", "deferred"].map(|name| response[name].as_array().unwrap().len()),
        [1, 3, 2]
    );
    let batch = &served.gql("SELECT *", json!({})).unwrap()["batch"];
    assert_eq!(
        (batch["entityResults"].as_array().unwrap().len(), &batch["moreResults"]),
        (3, &json!("NOT_FINISHED"))
    );
}
