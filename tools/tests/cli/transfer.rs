//! Import and export.

use std::fs;

use crate::shell::{Shell, outside_data};

const EVERY_TYPE: &str = concat!(
    r#"{"key":{"partitionId":{"projectId":"p"},"path":[{"id":"-7","kind":"A"},{"kind":"B","name":"1"}]},"properties":{"#,
    r#""a":{"arrayValue":{"values":[{"nullValue":null},{"booleanValue":true,"excludeFromIndexes":true}]}},"#,
    r#""b":{"blobValue":"+/8=","meaning":22},"d":{"doubleValue":-0.0},"#,
    r#""e":{"entityValue":{"key":{"partitionId":{"projectId":"p"},"path":[{"kind":"C"}]},"properties":{"n":{"doubleValue":"NaN"}}}},"#,
    r#""g":{"geoPointValue":{"latitude":-90.0,"longitude":0.1}},"i":{"integerValue":"-9223372036854775808"},"#,
    r#""k":{"keyValue":{"partitionId":{"databaseId":"d","namespaceId":"n","projectId":"q"},"path":[{"id":"1","kind":"A"}]}},"#,
    r#""s":{"stringValue":"\u0000é"},"t0":{"timestampValue":"0001-01-01T00:00:00Z"},"#,
    r#""t1":{"timestampValue":"1969-12-31T23:59:59.990Z"},"t2":{"timestampValue":"9999-12-31T23:59:59.999999Z"}}}"#,
    "\n",
    r#"{"key":{"partitionId":{"projectId":"other"},"path":[{"id":"1","kind":"A"}]}}"#,
    "\n",
);

#[test]
fn real_datastore_entities_pass_through_unchanged() {
    let Some(exports) = outside_data("exports") else { return };
    let mut checked = 0;
    for export in fs::read_dir(exports).unwrap() {
        let (sh, expected) = (
            Shell::new(),
            fs::read_to_string(export.unwrap().path().join("expected.jsonl")).unwrap(),
        );
        sh.pipe(&*expected, "import s -").ok();
        // The files are in no particular order, and an export is in key order.
        let sorted =
            |text: &str| text.lines().map(String::from).collect::<std::collections::BTreeSet<_>>();
        assert_eq!(sorted(&sh.run("export s").ok()), sorted(&expected));
        checked += 1;
    }
    assert!(checked >= 4);
}

#[test]
fn every_type_and_mark_passes_through_unchanged() {
    let sh = Shell::new();
    let imported = sh.pipe(EVERY_TYPE, "import s -");
    assert!(
        imported.stderr.contains("modern rules and datastore collation")
            && imported.stderr.contains("\"p\"")
    );
    sh.run("export s --format jsonl --output out.jsonl").ok();
    assert_eq!(fs::read_to_string(sh.path("out.jsonl")).unwrap(), EVERY_TYPE);

    let plain = sh.run("export s --plain");
    assert!(
        plain
            .stdout
            .starts_with(r#"{"__key__":"A:-7/B:\"1\"","a":[null,true],"b":"+/8=","d":-0.0,"#),
        "{plain:?}"
    );
    assert!(plain.stderr.contains("8 values have types or marks"), "{plain:?}");
}

#[test]
fn other_spellings_of_datastore_json_give_the_same_values() {
    let sh = Shell::new();
    let entity = |id: &str, values: [&str; 4]| {
        let properties = ["a", "b", "c", "d"]
            .iter()
            .zip(values)
            .map(|(name, value)| format!("\"{name}\":{{{value}}}"));
        format!(
            r#"{{"key":{{"path":[{{"id":{id},"kind":"A"}}]}},"properties":{{{}}}}}"#,
            properties.collect::<Vec<_>>().join(",")
        )
    };
    let loose = [
        r#""integerValue":5"#,
        r#""blobValue":"-_8""#,
        r#""nullValue":"NULL_VALUE","excludeFromIndexes":false"#,
        r#""timestampValue":"1970-01-01T00:59:59.9999999+01:00""#,
    ];
    let canonical = [
        r#""integerValue":"5""#,
        r#""blobValue":"+/8=""#,
        r#""nullValue":null"#,
        r#""timestampValue":"1969-12-31T23:59:59.999999Z""#,
    ];
    sh.pipe(entity("1", loose), "import s -").ok();
    assert_eq!(sh.run("export s").ok().trim(), entity("\"1\"", canonical));
}

#[test]
fn the_sample_passes_through_in_plain_form() {
    let (sh, sample) = (Shell::new(), include_str!("../../../engine/examples/shop.jsonl"));
    assert!(sh.pipe(sample, "import s -").stderr.contains("natural collation"));
    assert_eq!(sh.run("export s --plain").ok(), sample);
}

#[test]
fn a_file_as_people_save_it_gives_the_same_entities() {
    let clean = "{\"__key__\":\"A:1\",\"s\":\"é\"}\n{\"__key__\":\"A:2\"}\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', " \n\n\t"),
        clean.trim().into(),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let sh = Shell::new();
        fs::write(sh.path("in.jsonl"), bytes).unwrap();
        assert_eq!(sh.run("import s in.jsonl").ok(), "{\"imported\":2}\n");
        assert_eq!(sh.run("scan s").ok(), clean);
    }
}

#[test]
fn records_without_keys_get_them_from_a_property_or_from_the_store() {
    let sh = Shell::new();
    sh.pipe("{\"id\":7}\n{\"id\":\"07\"}", "import s - --kind A --key id --namespace n").ok();
    sh.pipe("{\"new\":true}\n{\"__key__\":\"B:1\"}", "import s - --kind B").ok();
    assert_eq!(sh.keys("scan s"), ["B:1", "B:3", "n::A:7", "n::A:\"07\""]);
}

#[test]
fn a_fault_on_any_line_names_it_and_nothing_is_imported() {
    let sh = Shell::new();
    let key = r#""key":{"path":[{"kind":"A","id":"1"}]}"#;
    let with_value =
        |value: &str| format!(r#"{{{key},"properties":{{"p":{{{value}}}}}}}"#).into_bytes();
    for (line, message) in [
        (b"{\"a\":1}".to_vec(), "--kind"),
        (b"{\"a\":-Infinity}".to_vec(), "JSON has no NaN or Infinity"),
        (b"{\"a\":1}\r{\"a\":2}".to_vec(), "carriage return alone"),
        (b"[{\"a\":1}]".to_vec(), "this is a JSON array"),
        (b"{\"__key__\":\"A:2\",".to_vec(), "one whole JSON object"),
        (b"{\"__key__\":\"A:2\",\"s\":\"\xe9\"}".to_vec(), "not UTF-8"),
        (format!(r#"{{{key},"extra":1}}"#).into_bytes(), "cannot have the member `extra`"),
        (with_value(r#""textValue":"a""#), "property `p`: `textValue` is not a type"),
        (with_value(r#""integerValue":"1","stringValue":"a""#), "exactly one member"),
        (with_value(r#""integerValue":"1.5""#), "expected a signed 64-bit integer"),
        (with_value(r#""timestampValue":"2024-05-01T12:00:00""#), "is written like"),
        (with_value(r#""geoPointValue":{"latitude":91}"#), "latitude from -90 to 90"),
        (
            with_value(r#""arrayValue":{"values":[{"arrayValue":{}}]}"#),
            "cannot directly hold an array",
        ),
    ] {
        let outcome = sh
            .pipe([b"{\"__key__\":\"A:1\"}\n\n", &line[..]].concat(), "import s -")
            .fails(1, message);
        assert!(outcome.stderr.contains("standard input, line 3: "), "{outcome:?}");
    }
    sh.run("import s missing.jsonl").fails(1, "cannot read missing.jsonl");
    assert!(!sh.path("s").exists());
}
