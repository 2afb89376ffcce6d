//! What is read out and written back changes only where it has been edited.

use std::fs;

use serde_json::{Value as Json, json};

use crate::shell::Shell;
use crate::transfer::EVERY_TYPE;

const FLIGHT: &str = concat!(
    r#"{"key":{"path":[{"id":"1","kind":"F"}]},"properties":{"at":{"timestampValue":"2013-01-01T10:00:00Z"},"#,
    r#""crew":{"arrayValue":{"values":[{"keyValue":{"path":[{"id":"1","kind":"P"}]}},{"stringValue":"P:2"}]}},"#,
    r#""delay":{"doubleValue":2.0},"gate":{"nullValue":null},"#,
    r#""legs":{"arrayValue":{"values":[{"entityValue":{"properties":{"at":{"timestampValue":"2013-01-02T00:00:00Z"},"#,
    r#""km":{"doubleValue":5.0}}},"excludeFromIndexes":true}]}},"map":{"blobValue":"AP8="},"n":{"integerValue":"1"},"#,
    r#""note":{"excludeFromIndexes":true,"meaning":15,"stringValue":"late"},"#,
    r#""to":{"geoPointValue":{"latitude":40.0,"longitude":-74.0}},"zip":{"stringValue":"12345"}}}"#,
    "\n",
);

fn with_flight() -> Shell {
    let sh = Shell::new();
    sh.pipe(FLIGHT, "import s -").ok();
    sh
}

/// What jq leaves of a line: it writes whole doubles as integers.
fn edited(line: &str, edit: impl Fn(&mut Json)) -> String {
    let mut entity = serde_json::from_str(line).unwrap();
    edit(&mut entity);
    entity.to_string().replace(".0,", ",").replace(".0}", "}")
}

#[test]
fn an_edit_of_plain_json_changes_nothing_else_whether_or_not_it_keeps_the_types() {
    let expected =
        FLIGHT.replace(r#""integerValue":"1""#, r#""integerValue":"2""#).replace("01T10", "09T10");
    for keeps_types in [true, false] {
        for command in ["put s F:1 -", "apply s", "import s -"] {
            let sh = with_flight();
            let line = edited(&sh.query("s", "SELECT * FROM F", &[]).ok(), |flight| {
                (flight["n"], flight["at"]) = (json!(2), json!("2013-01-09T10:00:00Z"));
                flight
                    .as_object_mut()
                    .unwrap()
                    .retain(|name, _| keeps_types || name != "__types__");
            });
            sh.pipe(
                if command == "apply s" { format!("{{\"put\":[{line}]}}") } else { line },
                command,
            )
            .ok();
            assert_eq!(sh.run("export s").ok(), expected, "{command}, {keeps_types}");
        }
    }
}

#[test]
fn a_plain_export_gives_a_new_store_every_type_and_mark() {
    for entities in [FLIGHT, EVERY_TYPE] {
        let sh = Shell::new();
        sh.pipe(entities, "import s -").ok();
        sh.pipe(sh.run("export s --plain").ok(), "import copy -").ok();
        assert_eq!(sh.run("export copy").ok(), entities);
    }
}

#[test]
fn the_listed_types_bind_and_can_be_changed() {
    let sh = with_flight();
    let line = sh.run("get s F:1").ok();
    sh.pipe(edited(&line, |it| it["at"] = json!("soon")), "put s F:1 -")
        .fails(1, "not of the type timestamp");
    sh.pipe(edited(&line, |it| it["crew"] = json!(["P:1"])), "put s F:1 -")
        .fails(1, "does not fit");
    let as_text = edited(&line, |it| it["__types__"]["at"] = json!("string"));
    sh.pipe(&*as_text, "import s -")
        .fails(1, "`at` would change from the type timestamp to string");
    sh.pipe(as_text, "put s F:1 -").ok();
    assert!(sh.run("export s").ok().contains(r#""at":{"stringValue""#));
}

#[test]
fn a_table_that_is_imported_back_leaves_its_entities_as_they_were() {
    let sh = with_flight();
    let texts = r#"{"__key__":"T:1","zip":"12345","ver":"1.10","tags":["a","b"],"addr":{"city":"Leeds"},"no":"NA"}
        {"__key__":"T:2","zip":"90210","ver":"1.1","tags":[],"addr":{"city":"York"},"no":"7"}"#;
    sh.pipe(texts, "import s -").ok();
    let before = sh.run("export s").ok();
    sh.run("export s --output out.csv").ok();
    sh.run("import s out.csv").ok();
    assert_eq!(sh.run("export s").ok(), before);
    sh.run("import copy out.csv").ok();
    assert!(
        sh.run("get copy T:2").ok().contains(r#""no":"7","tags":"[]","ver":"1.1","zip":"90210""#)
    );
}

#[test]
fn an_import_takes_no_property_and_no_type_from_a_stored_entity_unasked() {
    let counts = |added, replaced, merged| {
        format!("\"added\":{added},\"replaced\":{replaced},\"merged\":{merged}}}\n")
    };
    let sh = Shell::new();
    let import = |text: &str, flags: &str| {
        sh.pipe(text, format!("import s - --kind C --key id {flags}").trim())
    };
    let first = "id,name,city,total\n1,Ann,Leeds,5\n2,Bob,York,6\n";
    assert!(import(first, "").ok().ends_with(&counts(2, 0, 0)));
    assert!(import(&first.replace(",6", ",7.5"), "").ok().ends_with(&counts(0, 2, 0)));

    let (before, totals) = (sh.run("export s").ok(), "id,total\n1,9\n3,1\n");
    for flags in ["", "--dry-run"] {
        let stop = import(totals, flags)
            .fails(1, "line 2: the store has C:1, whose property `city` would be lost");
        assert!(stop.stderr.contains("--merge") && stop.stderr.contains("--replace"));
    }
    import(&first.replace(",6", ",six"), "")
        .fails(1, "`total` would change from the type double to string");
    assert!(import(totals, "--merge --dry-run").ok().ends_with(&counts(1, 0, 1)));
    assert_eq!(sh.run("export s").ok(), before);

    assert!(import(totals, "--merge").ok().ends_with(&counts(1, 0, 1)));
    assert!(
        sh.run("get s C:1")
            .ok()
            .ends_with("\"city\":\"Leeds\",\"id\":1,\"name\":\"Ann\",\"total\":9.0}\n")
    );
    assert!(import(totals, "--replace").ok().ends_with(&counts(0, 2, 0)));
    assert_eq!(sh.run("get s C:1").ok(), "{\"__key__\":\"C:1\",\"id\":1,\"total\":9}\n");

    sh.run("index add s C name").ok();
    import("id,total\n2,1\n", "--merge").ok();
    assert!(
        sh.query("s", "SELECT * FROM C WHERE name = 'Bob'", &[]).ok().contains("\"total\":1.0")
    );
}

#[test]
fn an_import_of_an_export_has_its_collation_and_its_project() {
    let mixed = r#"{"__key__":"A:1","v":1} {"__key__":"A:2","v":2.5} {"__key__":"A:3","v":"x"} {"__key__":"A:4","v":0.5}"#;
    for settings in
        ["", " --project p", " --collation datastore", " --collation datastore --project p"]
    {
        for format in ["", " --plain", " --format datastore"] {
            let sh = Shell::new();
            sh.run(&format!("init s{settings}")).ok();
            sh.pipe(mixed, "import s -").ok();
            sh.run(&format!("export s --output out{format}")).ok();
            sh.run("import copy out").ok();
            let found = |store| sh.query(store, "SELECT * FROM A WHERE v >= 1", &[]).ok();
            assert_eq!(found("copy"), found("s"), "{settings}{format}");
            assert_eq!(sh.run("configure copy").ok(), sh.run("configure s").ok(), "{format}");
        }
    }
}

#[test]
fn an_export_of_an_unknown_name_fails_and_leaves_the_old_file() {
    let sh = Shell::new();
    sh.pipe(r#"{"__key__":"Order:1"} {"__key__":"n::C:1"}"#, "import s -").ok();
    fs::write(sh.path("out.csv"), "old").unwrap();
    for selection in ["--kind Orders", "--namespace m", "Order:2", "--project q"] {
        sh.run(&format!("export s {selection} --output out.csv")).fails(1, "no entity has");
        assert_eq!(
            sh.run(&format!("export s {selection} --format csv")).fails(1, "no entity has").stdout,
            ""
        );
    }
    assert_eq!(fs::read_to_string(sh.path("out.csv")).unwrap(), "old");
    assert_eq!(sh.run("export s --namespace n --kind Order").ok(), "");
}

#[test]
fn an_index_file_keeps_its_directions() {
    let item = |columns: &str| format!("- kind: A\n  properties:\n{columns}");
    let descending = |name| format!("  - name: {name}\n    direction: desc\n");
    let items = [
        item("  - name: a\n  - name: b\n"),
        item(&format!("  - name: a\n{}", descending("b"))),
        item(&descending("__key__")),
    ];
    let sh = Shell::new();
    sh.run("init s").ok();
    for (given, flags, listed) in [
        (&items[1..], "", &items[1..]),
        (&items[..1], "", &items[..]),
        (&items[1..2], " --prune", &items[1..2]),
    ] {
        sh.pipe(format!("indexes:\n{}", given.concat()), &format!("index apply s -{flags}")).ok();
        assert_eq!(sh.run("index list s --yaml").ok(), format!("indexes:\n{}", listed.concat()));
    }
}

#[test]
fn an_export_for_the_cloud_has_no_key_twice_and_counts_size_as_datastore_does() {
    let sh = Shell::new();
    sh.run("init s --project p").ok();
    sh.pipe(r#"{"put":[{"__key__":"A:1"},{"__key__":"q::\"\"::\"\"::A:1"}]}"#, "apply s").ok();
    sh.run("export s --format datastore --output both").fails(1, "choose a project with --project");
    assert!(!sh.path("both").exists());

    // The export repeats a name for each element, and Datastore counts 32 bytes for each embedded entity.
    for (folder, value, is_too_large) in [("a", json!(1), false), ("b", json!({}), true)] {
        sh.pipe(
            json!({"n".repeat(if is_too_large { 1 } else { 100 }): vec![value; 33_000]})
                .to_string(),
            "put s A:2 -",
        )
        .ok();
        let export = sh.run(&format!("export s --format datastore --project p --output {folder}"));
        assert_eq!(
            (export.status, export.stderr.contains("larger than")),
            (Some(0), is_too_large),
            "{export:?}"
        );
    }
}
