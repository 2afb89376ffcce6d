//! Import and export.

use std::fs;
use std::process::Stdio;

use serde_json::json;

use crate::shell::{Shell, outside_data, without_new_ids};

pub const EVERY_TYPE: &str = concat!(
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
    assert!(plain.stdout.contains(r#""__types__":{"a":[null,"unindexed"],"b":"blob meaning=22","#));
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
        clean.replace('\n', "\r"),
        clean.trim().into(),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let sh = Shell::new();
        fs::write(sh.path("in.jsonl"), bytes).unwrap();
        assert_eq!(
            sh.run("import s in.jsonl").ok(),
            "{\"imported\":2,\"added\":2,\"replaced\":0,\"merged\":0}\n"
        );
        assert_eq!(sh.run("scan s").ok(), clean);
    }
}

#[test]
fn records_without_keys_get_them_from_a_property_or_from_the_store() {
    let sh = Shell::new();
    sh.pipe("{\"id\":7}\n{\"id\":\"07\"}", "import s - --kind A --key id --namespace n").ok();
    sh.pipe("{\"new\":true}\n{\"__key__\":\"B:1\"}", "import s - --kind B").ok();
    assert_eq!(without_new_ids(&sh.keys("scan s").join(" ")), "B:1 B:new n::A:7 n::A:\"07\"");

    let records = r#"[{"Id":1,"up":"P:ann"},{"id":2,"up":""},{"id":3}]"#;
    sh.pipe(records, "import t - --kind A --key id --parent typo").fails(1, "no record in");
    sh.pipe(records, "import t - --kind A --key id --parent up").ok();
    assert_eq!(sh.keys("scan t"), ["A:2", "A:3", "P:ann/A:1"]);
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
        (b"// a comment".to_vec(), "must be a JSON object"),
        (b"{\"__key__\":\"A:2\",".to_vec(), "cut short"),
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

#[test]
fn an_array_and_indented_objects_give_the_same_entities_as_lines() {
    // Enough that objects, and numbers inside them, lie across the reader's buffers.
    let objects: Vec<_> =
        (1..=20_000).map(|id| json!({"__key__": format!("A:{id}"), "x": -1.5e-7})).collect();
    let lines: String = objects.iter().map(|object| format!("{object}\n")).collect();
    let indented = objects.iter().map(|object| format!("{object:#}\n")).collect();
    for text in [json!(objects).to_string(), format!("{:#}", json!(objects)), indented] {
        let sh = Shell::new();
        sh.pipe(text, "import s -").ok();
        assert_eq!(sh.run("scan s").ok(), lines);
    }
    let sh = Shell::new();
    for (text, message) in [
        ("[{},\n{},{\"a\":1e999}]", "line 2, element 3: property `a`"),
        (
            "[{},\n{\"a\":\n\nNaN}]",
            "line 2, element 2: this is not JSON: expected value at line 4, column 1",
        ),
        ("[{},5]", "element 2: each record must be a JSON object, and here is `5]`"),
        ("[{} {}]", "a comma or the array's `]`"),
        ("[{},", "cut short"),
        ("[{}", "cut short"),
    ] {
        sh.pipe(text, "import s - --kind A").fails(1, message);
    }
    sh.pipe(r#"{"users":[{},{}]}"#, "import s - --kind A").fails(1, "--records 'users'");
    sh.pipe("[]", "import s - --decimal comma").fails(2, "only for CSV and TSV");
}

#[test]
fn a_repeated_key_is_reported_and_loses_nothing_without_consent() {
    let sh = Shell::new();
    let text = "id,n\n2,a\n1,b\n2,c\n1,b\n2,d\n";
    let import =
        |flags: &str| sh.pipe(text, &format!("import s - --kind A --key id --skip id{flags}"));
    let refusal = import("").fails(1, "2 records repeat a key with other values; give --repeated");
    assert!(refusal.stderr.contains("line 4: the key A:2 is repeated from standard input, line 2"));
    assert!(refusal.stderr.contains("1 exact copy") && !sh.path("s").exists(), "{refusal:?}");
    for (which, kept, added) in [("first", "a", 2), ("last", "d", 0)] {
        assert_eq!(
            import(&format!(" --repeated {which}")).ok(),
            format!(
                "{{\"imported\":2,\"added\":{added},\"replaced\":{},\"merged\":0}}\n",
                2 - added
            )
        );
        assert_eq!(sh.run("get s A:2").ok(), format!("{{\"__key__\":\"A:2\",\"n\":\"{kept}\"}}\n"));
    }
    // The second key turns out to be the first, once the store has its project id.
    let with_project =
        r#"{"key":{"partitionId":{"projectId":"p"},"path":[{"id":"1","kind":"A"}]}}"#;
    sh.pipe(format!("{{\"__key__\":\"A:1\",\"n\":1}}\n{with_project}"), "import t -")
        .fails(1, "A:1 is repeated");
}

#[test]
fn whatever_the_store_would_refuse_is_found_before_anything_is_written() {
    let sh = Shell::new();
    sh.run("init s --rules classic").ok();
    sh.run("index add s A a b").ok();
    let before = sh.run("stats s").ok();
    let many: Vec<u32> = (0..150).collect();
    for (last, message) in [
        (json!({"__key__": "A:\"1st\""}), "may not begin with a digit"),
        (json!({"__key__": "A:z", "a": many, "b": many}), "20000"),
        (json!({"__key__": "A", "a": many, "b": many}), "20000"),
    ] {
        let good: String = (1..=9000)
            .map(|id| format!("{{\"__key__\":\"A:{id}\",\"a\":1,\"b\":\"{id:040}\"}}\n"))
            .collect();
        let refusal = sh.pipe(format!("{good}{last}"), "import s -").fails(1, message);
        assert!(refusal.stderr.contains("line 9001"), "{refusal:?}");
        assert_eq!(sh.run("stats s").ok(), before);
    }
    let files = sh.files("s");
    assert_eq!(
        sh.pipe("a\n1\n", "import s - --kind A --dry-run").ok(),
        "{\"imported\":0,\"checked\":1,\"added\":1,\"replaced\":0,\"merged\":0}\n"
    );
    sh.pipe("a\n1\n", "import t - --kind A --dry-run").ok();
    assert!(sh.files("s") == files && !sh.path("t").exists());
}

#[test]
fn an_import_that_is_killed_can_be_run_again() {
    const ROWS: usize = 100_000;
    let rows: String = (1..=ROWS).map(|id| format!("{id},row {id:050}\n")).collect();
    for flags in [" --key id --write-buffer 256KiB", " --key id", ""] {
        let sh = Shell::new();
        fs::write(sh.path("t.csv"), format!("id,text\n{rows}")).unwrap();
        let line = format!("import s t.csv --kind A{flags}");
        let mut child =
            sh.command(&line).stderr(Stdio::null()).stdout(Stdio::null()).spawn().unwrap();
        let segments = || {
            let paths = fs::read_dir(sh.path("s"))
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path());
            paths.filter(|path| path.extension().is_some_and(|end| end == "seg")).count()
        };
        while segments() < 2 && child.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        child.kill().and_then(|()| child.wait()).unwrap();
        sh.run("verify s").ok();
        let arrived = sh.keys("scan s").len();
        assert!(flags.contains("--write-buffer") || [0, ROWS].contains(&arrived), "{arrived}");
        sh.run(&line).ok();
        assert_eq!(sh.keys("scan s").len(), if flags.is_empty() { arrived + ROWS } else { ROWS });
    }
}

#[test]
fn an_export_can_be_of_a_kind_or_a_subtree_in_every_format() {
    let sh = Shell::new();
    let keys = ["A:1", "A:1/B:1", "A:2/B:2", "n::B:3"];
    sh.pipe(keys.map(|key| format!("{{\"__key__\":\"{key}\"}}\n")).concat(), "import s -").ok();
    let selections = [("--kind B", &keys[1..]), ("A:1", &keys[..2]), ("A:1 --kind B", &keys[1..2])];
    for (number, (selection, expected)) in selections.into_iter().enumerate() {
        for format in ["jsonl", "csv", "datastore"] {
            sh.run(&format!("export s {selection} --format {format} --output {format}{number}"))
                .ok();
            sh.run(&format!("import from-{format}{number} {format}{number}")).ok();
            assert_eq!(sh.keys(&format!("scan from-{format}{number}")), expected);
        }
    }
    sh.run("export s --kind b").fails(1, "no entity has the kind \"b\"");
    sh.run("export s --format datastore").fails(2, "--output");
    sh.run("export s --format datastore --output datastore0").fails(1, "already exists");
}

#[test]
fn an_export_that_fails_leaves_nothing_and_replaces_nothing() {
    let sh = Shell::new();
    let rows: String = (1..=3000).map(|id| format!("{id},row {id:050}\n")).collect();
    sh.pipe(format!("id,text\n{rows}"), "import s - --kind A --key id").ok();
    let (name, mut segment) = sh
        .files("s")
        .into_iter()
        .max_by_key(|(name, bytes)| (name.ends_with(".seg"), bytes.len()))
        .unwrap();
    let middle = segment.len() / 2;
    segment[middle..][..20_000].fill(0);
    fs::write(sh.path("s").join(name), segment).unwrap();
    fs::write(sh.path("old"), "as it was").unwrap();
    for flags in ["jsonl --output old", "csv --output new", "datastore --output new"] {
        sh.run(&format!("export s --format {flags}")).fails(3, "was not written");
    }
    assert_eq!(fs::read_dir(sh.path("")).unwrap().count(), 2);
    assert_eq!(fs::read_to_string(sh.path("old")).unwrap(), "as it was");
}

#[test]
fn a_large_import_gives_the_same_store_through_segments_as_through_commits() {
    let record = |n: u32| match n % 5 {
        0 => json!({"__key__": "A", "n": n}),
        1 => json!({"__key__": format!("A:{}/A", 1 + n % 7), "n": n}),
        2 => json!({"__key__": format!("n::B:b{}", n % 900), "n": n}),
        _ => json!({"__key__": format!("A:{}", 9000 - n), "n": n, "text": "x".repeat(1500)}),
    };
    let lines: String = (0..8000).map(|n| format!("{}\n", record(n))).collect();
    let sh = Shell::new();
    let stores = [("s", ""), ("t", " --write-buffer 1MiB")].map(|(store, flags)| {
        sh.pipe(
            "{\"__key__\":\"A:8997\"}\n{\"__key__\":\"A:2/C:1\"}",
            &format!("import {store} -"),
        )
        .ok();
        sh.pipe(&*lines, &format!("import {store} - --repeated last{flags}")).ok();
        sh.run(&format!("verify {store}")).ok();
        without_new_ids(&sh.run(&format!("scan {store}")).ok())
    });
    assert!(stores[0] == stores[1]);
    assert_eq!(stores[0].lines().count(), 4 * 1600 + 180 + 1);
    assert!(stores[0].contains("{\"__key__\":\"A:8997\",\"n\":3,"));
    let commits = |store| {
        let db = kindred_db::Db::open(sh.path(store)).unwrap();
        let versions = db.scan(..).unwrap().map(|entity| entity.unwrap().version);
        std::collections::BTreeSet::from_iter(versions).len()
    };
    assert!(commits("s") < commits("t"), "both went the same way");
}

#[test]
fn no_id_comes_back_that_the_store_or_the_source_of_its_import_has_held() {
    let sh = Shell::new();
    let add = |store| sh.run(&format!("put {store} User {{}}")).ok();
    let used = [add("source"), add("source"), add("source")];
    sh.run(&format!("delete source {}", used[2].trim())).ok();
    sh.pipe(sh.run("export source").ok(), "import copy -").ok();
    assert!(!used.contains(&add("copy")));

    sh.pipe("id\n1\n2\n", "import table - --kind User --key id").ok();
    sh.run("delete table User:1").ok();
    assert_eq!(without_new_ids(&add("table")), "\"User:new\"\n");
}
