//! CSV and TSV, in and out.

use std::fs;

use kindred_format::entity::quantity;
use serde_json::{Value as Json, json};

use crate::shell::{Outcome, Shell, without_new_ids};

const CLEAN: &str = "id,name,price,zip,active,day\n\
    1,\"Zoë, \"\"Z\"\"\",1234.5,01234,true,2025-03-04\n\
    2,Bob,5,98765,false,2025-11-25\n\
    3,,-7.25,00501,true,2024-01-13\n";

/// Imports into a new store, and gives what it then holds in Datastore's form.
fn import(bytes: impl AsRef<[u8]>, flags: &str) -> (Outcome, String) {
    let sh = Shell::new();
    fs::write(sh.path("t.csv"), bytes).unwrap();
    let outcome = sh.run(format!("import s t.csv --kind T {flags}").trim());
    assert_eq!(sh.path("s").exists(), outcome.status == Some(0), "{outcome:?}");
    (outcome, sh.run("export s").stdout)
}

#[track_caller]
fn entities(bytes: impl AsRef<[u8]>, flags: &str) -> Vec<Json> {
    let (outcome, lines) = import(bytes, flags);
    outcome.ok();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The values of the column `c`, with null for an absent one.
#[track_caller]
fn column(text: &str, flags: &str) -> Json {
    let content = |entity: &Json| entity["properties"]["c"].clone();
    entities(text, flags).iter().map(content).collect()
}

fn cells(cells: &[&str]) -> String {
    cells.iter().fold("other,c\n".into(), |text, cell| format!("{text}\"7\",\"{cell}\"\n"))
}

fn typed(name: &str, values: Json) -> Json {
    let wrap = |value: &Json| {
        if value.is_null() { Json::Null } else { json!({format!("{name}Value"): value}) }
    };
    values.as_array().unwrap().iter().map(wrap).collect()
}

#[test]
fn a_clean_file_gives_typed_entities_and_shows_the_types() {
    let found = entities(CLEAN, "--key id");
    let first = json!({
        "key": {"path": [{"id": "1", "kind": "T"}]},
        "properties": {
            "active": {"booleanValue": true},
            "day": {"timestampValue": "2025-03-04T00:00:00Z"},
            "id": {"integerValue": "1"},
            "name": {"stringValue": "Zoë, \"Z\""},
            "price": {"doubleValue": 1234.5},
            "zip": {"stringValue": "01234"},
        },
    });
    assert_eq!((&found[0], found.len()), (&first, 3));
    assert_eq!(found[2]["properties"].get("name"), None);
    let shown = import(CLEAN, "--key id").0.stderr;
    for line in [
        "id      integer, the key's id",
        "price   double",
        "zip     string",
        "day     timestamp, in UTC",
    ] {
        assert!(shown.contains(line), "{shown}");
    }
}

#[test]
fn a_column_has_the_type_that_loses_nothing() {
    for (given, name, values) in [
        (&["5", "5.5", ""][..], "double", json!([5.0, 5.5, null])),
        (&["9223372036854775807", "-1"], "integer", json!(["9223372036854775807", "-1"])),
        (&["1,234,567", "12"], "integer", json!(["1234567", "12"])),
        (&["1.234", "1e3", "NaN"], "double", json!([1.234, 1000.0, "NaN"])),
        (&["TRUE", "False"], "boolean", json!([true, false])),
        (
            &["13/04/2025", "03/04/2025"],
            "timestamp",
            json!(["2025-04-13T00:00:00Z", "2025-04-03T00:00:00Z"]),
        ),
        (&["4/13/2025 1:05 PM"], "timestamp", json!(["2025-04-13T13:05:00Z"])),
    ] {
        assert_eq!(column(&cells(given), ""), typed(name, values), "{given:?}");
    }
    for text in [
        &["01234", "5"][..],
        &["9223372036854775808", "1"],
        &["+4930123456"],
        &["555 123 456"],
        &["192.168.100.200"],
        &["12e9999"],
        &["nan", "inf"],
        &["yes", "no"],
        &[" padded "],
        &["13/04/2025", "04/13/2025"],
    ] {
        assert_eq!(column(&cells(text), ""), typed("string", json!(text)), "{text:?}");
    }
}

#[test]
fn a_cell_far_down_decides_its_column_and_is_named() {
    let text = cells(&[&["5"; 3000][..], &["many"]].concat());
    assert!(import(&text, "").0.stderr.contains("string, since line 3002 has `many`"));
    let values = column(&text, "--missing many");
    assert_eq!((&values[0], &values[3000]), (&json!({"integerValue": "5"}), &Json::Null));
    import(&text, "--type c=integer")
        .0
        .fails(1, "t.csv, line 3002: column `c`: `many` is not of the type integer");
}

#[test]
fn a_declared_type_overrides_the_inferred_one() {
    let decimal = |text| json!({"stringValue": text, "meaning": quantity::DECIMAL});
    assert_eq!(column("a;c\n1;1.234,50\n", "--type c=decimal"), json!([decimal("1234.50")]));
    import("c\nNaN", "--type c=decimal").0.fails(1, "not of the type decimal");
    let sh = Shell::new();
    let record = r#"{"__key__":"A:1","old":[0.10000000000000000001,"2.50",null]}"#;
    sh.pipe(record, "import s - --type old=decimal --rename old=c").ok();
    let stored: Json = serde_json::from_str(&sh.run("export s").ok()).unwrap();
    let elements = json!([decimal("0.10000000000000000001"), decimal("2.50"), {"nullValue": null}]);
    assert_eq!(stored["properties"]["c"]["arrayValue"]["values"], elements);

    for (cell, flags, expected) in [
        ("007", "--type c=integer", json!({"integerValue": "7"})),
        ("12.0", "--type 2=integer", json!({"integerValue": "12"})),
        ("1.25e2", "--type c=integer", json!({"integerValue": "125"})),
        ("1200e-2", "--type c=integer", json!({"integerValue": "12"})),
        ("19.50", "--type c=decimal", decimal("19.50")),
        ("-12345678901234567890.01", "--type c=decimal", decimal("-12345678901234567890.01")),
        (".5", "--type c=decimal", decimal("0.5")),
        ("7", "--type c=string", json!({"stringValue": "7"})),
        ("7", "--type c=double", json!({"doubleValue": 7.0})),
        ("Yes", "--type c=boolean", json!({"booleanValue": true})),
        ("AP8=", "--type c=blob", json!({"blobValue": "AP8="})),
        ("A:1", "--type c=key", json!({"keyValue": {"path": [{"id": "1", "kind": "A"}]}})),
        ("[true]", "--type c=json", json!({"arrayValue": {"values": [{"booleanValue": true}]}})),
        ("7", "--skip c", Json::Null),
    ] {
        assert_eq!(column(&cells(&[cell]), flags), json!([expected]), "{flags}");
    }
}

#[test]
fn the_types_that_a_record_lists_follow_a_rename_and_yield_to_a_declared_type() {
    let record = r#"{"__key__":"A:1","at":"2025-03-04T10:00:00Z","sum":2.0,"zip":"aGk=",
        "__types__":{"zip":"blob meaning=22","at":"timestamp","sum":"double unindexed"}}"#;
    for (flags, name, expected) in [
        ("--rename at=when", "when", json!("timestamp")),
        ("--type zip=blob", "zip", json!("blob meaning=22")),
        ("--type at=string", "at", Json::Null),
        ("--type sum=decimal", "sum", json!("unindexed decimal")),
    ] {
        let sh = Shell::new();
        sh.pipe(record, &format!("import s - {flags}")).ok();
        let stored: Json = serde_json::from_str(&sh.run("get s A:1").ok()).unwrap();
        assert_eq!(stored["__types__"][name], expected, "{flags}");
    }
}

#[test]
fn a_bare_number_that_becomes_a_decimal_keeps_its_digits_or_is_refused() {
    let sh = Shell::new();
    let record = |members: &str| format!(r#"{{"__key__":"A:1",{members}}}"#);
    let stored = || serde_json::from_str::<Json>(&sh.run("get s A:1").ok()).unwrap();
    let first = r#""t":"19.90","in":{"t":["1"]},"__types__":{"t":"decimal","in":{"t":"decimal"}}"#;
    sh.pipe(record(first), "import s -").ok();

    let refusal = "more digits than a double holds";
    for members in [
        r#""t":12345678901234567.89"#,
        r#""t":1e-400"#,
        r#""in":{"a":"\"\\","t":[1.000000000000000001]}"#,
        r#""new":0.10000000000000001,"__types__":{"new":"decimal"}"#,
    ] {
        sh.pipe(record(members), "import s - --merge").fails(1, refusal);
        sh.pipe(record(members), "put s A:1 -").fails(1, refusal);
    }
    sh.pipe("__key__,t\nA:1,0.10000000000000001\n", "import s - --merge").fails(1, refusal);
    let listed = r#"{"__key__":"A:2","t":0.10000000000000001,"__types__":{"t":"decimal"}}"#;
    sh.pipe(listed, "import s - --skip t").ok();
    let both = [record(r#""t":0.10000000000000001"#), listed.replace("0000000001", "")].join("\n");
    sh.pipe(both, "import s - --merge").fails(1, refusal);
    let bound = ["--bind-json", "t=0.10000000000000001"];
    sh.query("s", "UPDATE A SET t = @t", &bound).fails(2, "DECIMAL(@t)");

    sh.pipe("__key__,t\nA:1,19.90\n", "import s - --merge").ok();
    let members = r#""t":19.90,"in":{"a":"0.10000000000000001","t":[0.30000000000000004]}"#;
    sh.pipe(record(members), "import s - --merge").ok();
    assert_eq!([&stored()["t"], &stored()["in"]["t"][0]], ["19.90", "0.30000000000000004"]);
    sh.pipe(record(r#""u":2.5"#), "import s - --merge --rename u=t --type u=double").ok();
    assert_eq!(stored()["t"], 2.5);
}

#[test]
fn what_one_record_states_does_not_retype_another() {
    let sh = Shell::new();
    let record = |id: u8, members: &str| format!("{{\"__key__\":\"A:{id}\",{members}}}\n");
    let types = |id: u8| {
        serde_json::from_str::<Json>(&sh.run(&format!("get s A:{id}")).ok()).unwrap()["__types__"]
            .take()
    };
    let decimal = r#""t":"19.90","__types__":{"t":"decimal"}"#;
    sh.pipe(record(1, decimal), "import s -").ok();

    let (bare, double) = (record(1, r#""t":2.5"#), r#""t":2.5,"__types__":{"t":"double"}"#);
    let exact =
        r#"{"key":{"path":[{"kind":"A","id":"2"}]},"properties":{"t":{"doubleValue":1.5}}}"#;
    for (other, refusal) in
        [(record(2, double), "only some records"), (format!("{exact}\n"), "mixes plain")]
    {
        for input in [format!("{bare}{other}"), format!("{other}{bare}")] {
            sh.pipe(input, "import s - --merge").fails(1, refusal);
        }
        sh.pipe(record(1, decimal) + &other, "import s - --merge").ok();
        assert_eq!([types(1), types(2)], [json!({"t": "decimal"}), Json::Null]);
    }
    sh.pipe(record(1, double) + &record(2, double), "import s - --merge").ok();
    assert_eq!(types(1), Json::Null);
}

#[test]
fn times_without_a_zone_take_the_one_given() {
    if !fs::exists("/usr/share/zoneinfo/Europe/Berlin").unwrap() {
        return eprintln!("skipped: the system has no time zones");
    }
    let text = cells(&["2025-01-01 12:00", "2025-07-01 12:00", "2025-07-01T12:00:00Z"]);
    let moments = json!(["2025-01-01T11:00:00Z", "2025-07-01T10:00:00Z", "2025-07-01T12:00:00Z"]);
    assert_eq!(column(&text, "--time-zone Europe/Berlin"), typed("timestamp", moments));
}

#[test]
fn a_file_as_people_save_it_gives_the_clean_file_s_entities() {
    let german = "id;name;price;zip;active;day\r\n1;\"Zoë, \"\"Z\"\"\";1.234,5;01234;TRUE;04.03.2025\r\n\
        2;Bob;5;98765;FALSE;25.11.2025\r\n3;;-7,25;00501;TRUE;13.01.2024\r\n";
    let delimited = |by| CLEAN.replace(',', by).replace(&format!("Zoë{by}"), "Zoë,");
    let texts = [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n\n  \n,,,,,\n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.trim().into(),
        CLEAN.replace("id,", "ID,"),
        delimited("\t"),
        delimited("|"),
        delimited(" , "),
        format!("sep=;\n{}", delimited(";")),
        german.into(),
        format!("Bestellungen, März;;;;;\r\n;;;;;\r\n{german}"),
        format!("Orders\n{CLEAN}"),
        format!("Orders, all of them\n\n{CLEAN}"),
        format!("Report,,,,,\nExported:,2025-01-01,,,,\nBy:,Ann,,,,\n{CLEAN}"),
    ];
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let clean = entities(CLEAN, "--key id");
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(entities(&bytes, "--key id"), clean, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn what_can_be_read_in_two_ways_names_the_flag_that_settles_it() {
    let (header, rows) = CLEAN.split_once('\n').unwrap();
    let latin1 = CLEAN.chars().map(|character| character as u8).collect();
    let utf16 =
        CLEAN.replace('ë', "e").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    import(utf16, "").0.fails(1, "--encoding utf-16le");
    let text = |text: String| text.into_bytes();
    let clean = entities(CLEAN, "--key id");
    for (bytes, cause, flags) in [
        (latin1, "line 2: the text is not UTF-8", "--encoding windows-1252"),
        (
            text(CLEAN.replace("zip", "name")),
            "`name` is repeated, in columns 2 and 4",
            "--rename 4=zip",
        ),
        (
            text(CLEAN.replace("zip", "")),
            "line 2: column 4 has a value, and no name",
            "--rename 4=zip",
        ),
        (
            text(rows.into()),
            "line 1: `1` looks like a value",
            "--columns id,name,price,zip,active,day",
        ),
        (
            text(format!("{CLEAN}Total,,1232.25,,,\n")),
            "line 5: the row looks like totals",
            "--odd-rows skip",
        ),
        (
            text(format!("{CLEAN}Printed by Ann\n")),
            "line 5: the row has 1 cell of 6",
            "--odd-rows skip",
        ),
        (
            text(format!("{CLEAN}{header}\n")),
            "line 5: the row repeats the column names",
            "--odd-rows skip",
        ),
        (
            text(format!("{header}\n,,[EUR],,,\n{rows}")),
            "line 2: the row has text where others have numbers",
            "--odd-rows skip",
        ),
        (
            text(format!("Who,,What,,,When\n{CLEAN}")),
            "line 1: there is no column `id`",
            "--header-line 2",
        ),
        (
            text(CLEAN.replace("2025-03-04", "4/3/25")),
            "line 2: `4/3/25` is a date with",
            "--dates day-first",
        ),
        (
            text(CLEAN.replace("2025-03-04", "03/04/2025")),
            "line 2: `03/04/2025` is a date with",
            "--dates month-first",
        ),
    ] {
        let refusal = import(&bytes, "--key id").0.fails(1, cause);
        assert!(refusal.stderr.contains(flags.split(' ').next().unwrap()), "{refusal:?}");
        assert_eq!(entities(&bytes, &format!("--key id {flags}")), clean, "{cause}");
    }
    assert_eq!(entities(format!("{CLEAN}4\n"), "--odd-rows keep").len(), 4);
    assert_eq!(entities("name,n\nTotal,1\nShell,2\n", "").len(), 2);
}

#[test]
fn three_digits_after_a_mark_are_settled_by_the_rest_of_the_file_or_refused() {
    let (fraction, thousands) =
        (json!([{"doubleValue": 1.234}]), json!([{"integerValue": "1234"}]));
    for (text, expected) in [
        ("a,c\nx,1.234", &fraction),
        ("a;c\nx;1,234", &fraction),
        ("a;c\nx;1.234.567", &json!([{"integerValue": "1234567"}])),
        ("a;c\n0,5;192.168.100.200", &json!([{"stringValue": "192.168.100.200"}])),
        ("a;c\n0.5;1.234", &fraction),
        ("a,c\n0.5,\"1,234\"", &thousands),
    ] {
        assert_eq!(column(text, ""), *expected, "{text}");
    }
    for text in [
        "a;c\nx;1.234",
        "a;c\n0,5;1.234",
        "a,c\nx,\"1,234\"",
        "a\tc\n0,5\t1.234",
        "a;c\n1.10;1,234",
    ] {
        import(text, "").0.fails(1, "--decimal point or --decimal comma");
    }
    assert_eq!(column("a;c\nx;1.234", "--decimal point"), fraction);
    assert_eq!(column("a;c\nx;1.234", "--decimal comma"), thousands);
    assert_eq!(column("a,c\n0.5,\"1,2\"", "--decimal point"), json!([{"stringValue": "1,2"}]));
}

#[test]
fn a_faulty_row_is_named_by_its_line() {
    let start = "id,c\r\n1,\"two\r\nlines\"\r\n\r\n";
    for (row, cause) in [
        ("2,\"never closed\r\n3,x\r\n", "does not end with its partner"),
        ("2,\"Weird Al\" Yankovic\r\n", "--no-quotes"),
        ("2,x,y\r\n", "has 3 cells, and the header 2"),
        (",x\r\n", "`id` cannot give the key: it is empty"),
        ("0,x\r\n", "0 cannot be an id"),
    ] {
        let refusal = import(format!("{start}{row}"), "--key id").0.fails(1, cause);
        assert!(refusal.stderr.contains("t.csv, line 5: "), "{refusal:?}");
    }
    assert_eq!(column("a\tc\n1\t\"Al\" Y\n", "--no-quotes"), json!([{"stringValue": "\"Al\" Y"}]));
    import("", "").0.fails(1, "has no header and no rows");
    import("id\n1.0\n", "--key id").0.fails(1, "--type 1=integer for ids");
    import(b"PK\x03\x04", "").0.fails(1, "save the sheet as CSV");
    import(["c\n\"", &"x".repeat(17 << 20)].concat(), "")
        .0
        .fails(1, "line 2: the row is longer than the limit");
    import(",".repeat(20_000), "").0.fails(1, "more than the limit of 16384 cells");
}

#[test]
fn keys_come_from_columns_or_from_the_store() {
    let sh = Shell::new();
    sh.pipe("no,owner\n7,Customer:ann\n8,\n", "import s - --kind A --key no --parent owner").ok();
    sh.pipe(
        "no,owner\n07,12\n",
        "import s - --kind B --key no --parent owner --parent-kind P --skip owner",
    )
    .ok();
    sh.pipe("day\n2025-03-04\n", "import s - --kind C --key day --namespace n").ok();
    sh.pipe("n\n30\n10\n20\n", "import s - --kind D").ok();
    let keys =
        ["A:8", "Customer:ann/A:7", "D:new", "D:new", "D:new", "P:12/B:\"07\"", "n::C:2025-03-04"];
    assert_eq!(sh.keys("scan s").iter().map(|key| without_new_ids(key)).collect::<Vec<_>>(), keys);
    let rows = [30, 10, 20].map(|n| format!("{{\"__key__\":\"D:new\",\"n\":{n}}}\n"));
    assert_eq!(without_new_ids(&sh.query("s", "SELECT * FROM D", &[]).ok()), rows.concat());
    assert!(!sh.run("scan s P:12").ok().contains("owner"));
    sh.pipe("no,owner\n7,ann\n", "import s - --kind A --parent owner").fails(1, "--parent-kind");
    sh.pipe("no\n7\n", "import s -").fails(1, "--kind");
}

#[test]
fn a_column_in_another_letter_case_fills_the_property_that_the_store_has() {
    let sh = Shell::new();
    sh.pipe("id,fullName\n1,a\n", "import s - --kind T --key id").ok();
    let second = sh.pipe("ID,FULLNAME,New\n2,b,c\n", "import s - --kind T --key Id");
    assert!(second.stderr.contains("from `FULLNAME`"), "{second:?}");
    assert_eq!(
        sh.run("get s T:2").ok(),
        "{\"__key__\":\"T:2\",\"New\":\"c\",\"fullName\":\"b\",\"id\":2}\n"
    );
}

#[test]
fn exported_text_cannot_run_as_a_formula_and_comes_back_unchanged() {
    let sh = Shell::new();
    let lines = concat!(
        r#"{"__key__":"@T:1","=name":"=1+1","n":-5,"s":"a;=B1","x":-0.5}"#,
        "\n",
        r#"{"__key__":"@T:2","=name":"\t+cmd|x","ok":true,"s":" \"q\",\nr ","x":2.0}"#,
        "\n"
    );
    sh.pipe(lines, "import s -").ok();
    sh.run("export s --output out.CSV").ok();
    assert_eq!(
        fs::read_to_string(sh.path("out.CSV")).unwrap(),
        "__key__,'=name,n,ok,s,x\n'@T:1,'=1+1,-5,,\"a;'=B1\",-0.5\n'@T:2,\"'\t'+cmd|x\",,true,\" \"\"q\"\",\nr \",2.0\n"
    );
    sh.run("import again out.CSV").ok();
    assert_eq!(sh.run("scan again").ok(), lines);
    assert!(sh.run("export s --format csv --bom").ok().starts_with("\u{feff}__key__,"));
    // Another program's apostrophes are its own.
    assert_eq!(column("c\n'=1\n", ""), json!([{"stringValue": "'=1"}]));
}

#[test]
fn a_comma_that_may_be_no_decimal_mark_is_refused_until_a_flag_says() {
    import("a,c\nx,\"1,2\"", "").0.fails(1, "is either a number or text");
    for inexact in ["1e-400", "1.00000000000000001e2", "125e-1"] {
        import(format!("c\n{inexact}"), "--type c=integer").0.fails(1, "integer");
    }
    import("c\n1.000", "--type c=integer").0.fails(1, "either a fraction or thousands");
    import("a,c\n04/13/2025,03.04.2025", "").0.fails(1, "--dates");
    for text in ["a,c\nx,\"1,2\"", "c\n1,2"] {
        assert_eq!(column(text, "--decimal comma"), json!([{"doubleValue": 1.2}]));
    }
}

#[test]
fn a_header_is_never_taken_for_a_title_on_a_guess() {
    let names = |text, flags| {
        let first = entities(text, flags).swap_remove(0);
        first["properties"].as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ")
    };
    for (text, flags, expected) in [
        ("name\nSmith, John\nDoe, Jane\nRoe, Rick\n", "--format tsv", "name"),
        ("a, b, c\tn\nx, y, z\t5\n", "--format tsv", "a, b, c n"),
        ("tags\na;b\nc;d\ne;f\n", "--header-line 1", "tags"),
        ("a,b,c\nAl,a;b,x\nBo,c;d\nCy,e;f\nDi,g;h,y\n", "--odd-rows keep", "a b c"),
        ("Name:,Mail:\nAl,a\nBo,b\nCy,c\n", "", "Mail: Name:"),
        ("People\n\nname,mail\nAl,a\nBo,b\n", "", "mail name"),
        ("People\nname,mail\nAl,a\nBo,b\n", "--key name", "mail name"),
        ("# exported 2025, v2\nname,n\nAl,1\nBo,2\n", "", "n name"),
        ("\"Sales\" report\nid,n\n1,a\n", "--header-line 2", "id n"),
        ("id,a,b\nx,NA,NA\ny,1,2\nz,3,4\n", "--type a=string", "a id"),
        ("__key__,2024,\" a \"\nK:1,x,y\nK:2,1,2\n", "", " a  2024"),
    ] {
        assert_eq!(names(text, flags), expected, "{text}");
    }
    for text in [
        "name\nSmith, John\nDoe, Jane\nRoe, Rick\n",
        "name,\nAl,x\nBo,y\nCy,z\n",
        "name,city,\n\nAl,Rome,vip\nBo,Oslo,\nCy,Bern,\n",
        "Sales report\n\namount\n1\n2\n3\n",
        "Report,Sales\nRegion,North\n\nname,n\nAl,1\nBo,2\n",
    ] {
        import(text, "").0.fails(1, "--header-line");
    }
    import("id,v\n1,a\n\u{feff}id,v\n2,b\n", "").0.fails(1, "repeats the column names");
}

#[test]
fn a_key_does_not_change_between_id_and_name_unawares() {
    let sh = Shell::new();
    let (numbers, mixed) = ("id\n17\n", "id\n17\nA5\n");
    for (kind, first, second) in [("A", numbers, mixed), ("B", mixed, numbers)] {
        let line = format!("import s - --kind {kind} --key id");
        sh.pipe(first, &line).ok();
        sh.pipe(second, &line).fails(1, "the store has such keys as");
        sh.pipe(second, &format!("{line} --type id=string --replace")).ok();
    }
    sh.pipe("__key__\nann\n", "import s - --kind C").fails(1, "--rename __key__=NAME");
    sh.pipe("__key__\nann\n", "import s - --kind C --rename __key__=n --key n").ok();
    assert_eq!(sh.keys("scan s C:ann"), ["C:ann"]);
}
