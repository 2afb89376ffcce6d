//! Datastore's managed exports, in and out.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::shell::{Shell, outside_data};
use crate::transfer::EVERY_TYPE;

const SHARDS: &str = "x/all_namespaces/all_kinds";

fn sorted(lines: &str) -> BTreeSet<&str> {
    lines.lines().collect()
}

/// What a new store holds after an import of `path`.
#[track_caller]
fn imported(path: &Path) -> String {
    let sh = Shell::new();
    sh.run(&format!("import s {}", path.display())).ok();
    sh.run("export s").ok()
}

/// A shell with the store `s` of these entities, and its export `x`.
fn exported(lines: &str) -> Shell {
    let sh = Shell::new();
    sh.pipe(lines, "import s -").ok();
    sh.run("export s --format datastore --output x").ok();
    sh
}

fn entity(id: u32, properties: &str) -> String {
    format!(
        "{{\"key\":{{\"path\":[{{\"id\":\"{id}\",\"kind\":\"A\"}}]}},\"properties\":{{{properties}}}}}\n"
    )
}

#[test]
fn real_exports_give_their_expected_entities_from_any_of_their_parts_and_survive_a_round_trip() {
    let Some(exports) = outside_data("exports") else { return };
    let mut checked = 0;
    for export in fs::read_dir(exports).unwrap().map(|entry| entry.unwrap().path()) {
        let expected = fs::read_to_string(export.join("expected.jsonl")).unwrap();
        for part in walkdir::WalkDir::new(&export).into_iter().map(Result::unwrap) {
            let name = part.file_name().to_str().unwrap();
            if part.path().is_dir() || name.ends_with("metadata") || name == "output-0" {
                assert_eq!(sorted(&imported(part.path())), sorted(&expected), "{part:?}");
                checked += 1;
            }
        }
        assert_eq!(sorted(&imported(&exported(&expected).path("x"))), sorted(&expected));
    }
    assert!(checked >= 22, "{checked}");
}

#[test]
fn every_type_and_mark_survives_a_round_trip() {
    let unindexed_blob = r#""blobValue":"+/8=","excludeFromIndexes":true,"meaning":22"#;
    let every_type = EVERY_TYPE.replace(r#""blobValue":"+/8=","meaning":22"#, unindexed_blob);
    let marked = entity(
        1,
        &[
            r#""a":{"arrayValue":{}},"b":{"blobValue":"AA=="}"#,
            r#""c":{"blobValue":"AA==","excludeFromIndexes":true,"meaning":16},"e":{"entityValue":{}}"#,
            r#""g":{"geoPointValue":{},"meaning":23},"i":{"integerValue":"9223372036854775807","meaning":7}"#,
            r#""u":{"entityValue":{"properties":{"auth_domain":{"excludeFromIndexes":true,"stringValue":"d"},"email":{"excludeFromIndexes":true,"stringValue":"e"}}},"meaning":20}"#,
            &format!(r#""z":{{"excludeFromIndexes":true,"meaning":15,"stringValue":"{}"}}"#, "z".repeat(70_000)),
        ]
        .join(","),
    );
    for lines in [&every_type, &marked, ""] {
        let sh = exported(lines);
        assert_eq!(imported(&sh.path("x")), lines);
        assert!(sh.path("x/x.overall_export_metadata").exists());
        sh.pipe(fs::read(sh.path(SHARDS).join("output-0")).unwrap(), "import piped -").ok();
        assert_eq!(sh.run("export piped").ok(), lines);
    }
}

#[test]
fn what_datastore_would_not_take_as_it_is_gets_a_word() {
    let sh = Shell::new();
    let (long, huge) = ("x".repeat(1501), "x".repeat(1 << 20));
    sh.pipe(
        format!(
            "{{\"__key__\":\"A:1\",\"a\":[\"{long}\",1]}}\n{{\"__key__\":\"A:2\",\"s\":\"{huge}\"}}"
        ),
        "import s -",
    )
    .ok();
    let said = sh.run("export s --format datastore --output x").stderr;
    for words in
        ["2 values were marked unindexed", "In 1 array", "1 entity is larger", "The first is A:2."]
    {
        assert!(said.contains(words), "{said}");
    }
    assert!(
        imported(&sh.path("x"))
            .contains(r#"[{"integerValue":"1"},{"excludeFromIndexes":true,"stringValue":"xx"#)
    );
}

#[test]
fn a_damaged_or_incomplete_export_is_refused_with_its_place() {
    let lines = (1..=3).map(|id| entity(id, r#""n":{"integerValue":"1"}"#)).collect::<String>();
    let sh = exported(&lines);
    let shard = sh.path(SHARDS).join("output-0");
    let whole = fs::read(&shard).unwrap();
    let record_len = whole.len() / 3;
    let mut flipped = whole.clone();
    flipped[record_len + 10] ^= 1;
    for (bytes, cause) in [
        (&flipped[..], format!("output-0, offset {record_len}: a record's checksum is wrong")),
        (
            &whole[..whole.len() - 1],
            format!("output-0, offset {}: a record reaches past", 2 * record_len),
        ),
        (&whole[..2 * record_len], "has 3 entities, and its shards hold 2".into()),
    ] {
        fs::write(&shard, bytes).unwrap();
        sh.run("import t x").fails(1, &cause);
    }
    fs::remove_file(&shard).unwrap();
    sh.run("import t x").fails(1, "output-0, which is missing");
    fs::create_dir(sh.path("empty")).unwrap();
    sh.run("import t empty").fails(1, "has no Datastore export in it");
    sh.run("export s --format datastore --output y").ok();
    sh.run("import t .").fails(1, "holds several exports");
    fs::remove_file(sh.path("x/x.overall_export_metadata")).unwrap();
    sh.run("import t .").fails(1, "is no part of the export");
    sh.run("import t y --kind A").fails(2, "has its own keys");

    let metadata = sh.path(SHARDS).join("all_namespaces_all_kinds.export_metadata");
    fs::write(metadata, b"\x12\x0a\x12\x08../../zz").unwrap();
    sh.run("import t x").fails(1, "outside its folder");
    assert!(!sh.path("t").exists());
}

#[test]
fn unindexed_properties_are_pointed_out_and_can_be_made_searchable() {
    let inner = r#"{"excludeFromIndexes":true,"integerValue":"1"}"#;
    let properties = format!(
        r#""a":{{"arrayValue":{{"values":[{inner}]}}}},"e":{{"entityValue":{{"properties":{{"n":{inner}}}}},"excludeFromIndexes":true}}"#
    );
    let sh = exported(&entity(1, &properties));
    for (store, flags, found) in
        [("t", "", [0, 0]), ("u", " --searchable=e", [0, 1]), ("v", " --searchable", [1, 1])]
    {
        let said = sh.run(&format!("import {store} x{flags}")).stderr;
        assert_eq!(said.contains("Every property is marked unindexed"), flags.is_empty(), "{said}");
        sh.run(&format!("configure {store} --collation datastore")).ok();
        let count = |name| {
            sh.pipe(format!("SELECT * FROM A WHERE {name} = 1"), &format!("query {store} -"))
                .ok()
                .lines()
                .count()
        };
        assert_eq!([count("a"), count("e.n")], found);
    }
    sh.run("import w x --searchable=typo").fails(1, "no entity has the property `typo`");
    assert!(!sh.pipe(EVERY_TYPE, "import w -").stderr.contains("unindexed"));
}

#[test]
fn decimals_and_times_keep_their_marks_in_a_property_even_where_an_array_is_reordered() {
    let (decimal, time) = (
        r#"{"meaning":19201,"stringValue":"9.50"}"#,
        r#"{"meaning":19202,"stringValue":"2026-01-31"}"#,
    );
    let hidden = r#"{"excludeFromIndexes":true,"stringValue":"1.5"}"#;
    let with = |elements: [&str; 2]| {
        let inner = format!(r#"{{"entityValue":{{"properties":{{"day":{time}}}}}}}"#);
        entity(
            1,
            &format!(r#""a":{{"arrayValue":{{"values":[{}]}}}},"b":{inner}"#, elements.join(",")),
        )
    };
    let sh = exported(&with([hidden, decimal]));
    assert_eq!(imported(&sh.path("x")), with([decimal, hidden]));
    let shard = fs::read(sh.path(SHARDS).join("output-0")).unwrap();
    assert!(String::from_utf8_lossy(&shard).contains("decimal 0 a"));
}
