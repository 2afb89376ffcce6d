//! The notes that follow a legal command which is probably a mistake.

use std::fs;

use crate::shell::Shell;

const ORDERS: &str = "id,zip,total,placed on,shipped\n\
    1,01234,19.5,2024-05-01,2024-05-02\n2,90210,40,2024-07-01,\n3,90210,87.25,2024-08-01,\n";

fn shop() -> Shell {
    let sh = Shell::new();
    let imported = sh.pipe(ORDERS, "import s - --kind Order --key id");
    assert!(imported.stderr.contains("`IS MISSING` finds: `shipped`."), "{imported:?}");
    sh
}

#[test]
fn a_query_that_cannot_mean_what_it_says_gets_one_note_and_still_runs() {
    let sh = shop();
    for (gql, results, note) in [
        ("SELECT * FROM order", 0, "No entity here has the kind `order`"),
        ("SELECT * FROM Order ORDER BY totl", 3, "no `totl` in the entities of `Order`: their"),
        ("SELECT SUM(totl) FROM Order", 1, "`shipped`, `total`, `zip`."),
        ("SELECT * FROM Order WHERE `placed on` > 'June'", 0, "write DATETIME("),
        ("SELECT * FROM Order WHERE id = 1 OR total IN ('40')", 1, "leave out the quotes"),
    ] {
        let outcome = sh.query("s", gql, &[]);
        assert!(outcome.stderr.contains(note), "{gql}: {outcome:?}");
        assert_eq!((outcome.stderr.lines().count(), outcome.ok().lines().count()), (1, results));
    }
    for gql in ["SELECT SUM(zip) FROM Order", "SELECT * FROM Order WHERE zip != 90210"] {
        sh.query("s", gql, &[]).fails(1, "`zip`");
    }
    sh.run("configure s --collation datastore").ok();
    for (gql, results, note) in [
        ("SELECT SUM(zip) FROM Order", 1, "only numbers are added up"),
        ("SELECT * FROM Order WHERE zip != 90210", 3, "put the value in quotes"),
        ("SELECT * FROM Order ORDER BY shipped", 1, "`shipped` is missing from 2 of"),
        ("SELECT * FROM Order WHERE shipped IS NULL", 0, "That is not null"),
    ] {
        let outcome = sh.query("s", gql, &[]);
        assert!(outcome.stderr.contains(note), "{gql}: {outcome:?}");
        assert_eq!(outcome.ok().lines().count(), results);
    }
}

#[test]
fn a_sound_query_gets_no_note_even_if_it_finds_nothing() {
    let sh = shop();
    sh.pipe(r#"{"__key__":"Card:1","owner":{"age":7},"tags":["a"]}"#, "import s - --namespace n")
        .ok();
    for (gql, results) in [
        ("SELECT * FROM Order WHERE total > 40 AND zip IN ('90210') ORDER BY total", 1),
        ("SELECT * FROM Order WHERE `placed on` > DATETIME('2024-06-01')", 2),
        ("SELECT __key__ FROM Order WHERE shipped > DATETIME('2030-01-01')", 0),
        ("SELECT * FROM Order WHERE `placed on` > '2024-06-01'", 2),
        ("SELECT * FROM Order WHERE shipped IS NULL ORDER BY total", 2),
        ("SELECT zip, MAX(shipped) AS last FROM Order GROUP BY zip ORDER BY last", 2),
        ("SELECT * FROM __kind__", 1),
        (
            "SELECT * FROM Card WHERE ANCESTOR IS KEY(NAMESPACE('n'), Card, 1) AND owner.age = 7 AND tags = 'a'",
            1,
        ),
    ] {
        let outcome = sh.query("s", gql, &[]);
        assert_eq!(
            (&*outcome.stderr.clone(), outcome.ok().lines().count()),
            ("", results),
            "{gql}"
        );
    }
}

#[test]
fn a_property_that_only_late_entities_have_gets_no_note_once_it_is_found() {
    let sh = Shell::new();
    let rows = "{}\n".repeat(300) + r#"{"late":1}"#;
    sh.pipe(rows, "import s - --kind A").ok();
    assert_eq!(sh.query("s", "SELECT * FROM A WHERE late = 1", &[]).stderr, "");
    assert!(sh.query("s", "SELECT * FROM A WHERE late = 2", &[]).stderr.contains("the first 100"));
}

#[test]
fn a_store_that_is_exported_and_imported_answers_as_it_did() {
    let sh = shop();
    let gql = "SELECT total FROM Order WHERE total > 40";
    let expected = "{\"__key__\":\"Order:3\",\"total\":87.25}\n";
    sh.pipe(sh.run("export s").ok(), "import lines -").ok();
    sh.run("export s --format datastore --output folder").ok();
    sh.run("import managed folder").ok();
    for store in ["s", "lines", "managed"] {
        assert_eq!(sh.query(store, gql, &[]).ok(), expected, "{store}");
    }

    sh.run("configure s --collation datastore").ok();
    assert!(sh.query("s", gql, &[]).stderr.contains("--collation natural"));
}

#[test]
fn an_import_says_when_a_column_would_change_its_type() {
    let sh = shop();
    let more = "id,zip,total\n4,10001,20\n";
    let notes = sh.pipe(more, "import s - --kind Order --key id --dry-run").stderr;
    assert!(notes.contains("`zip` is of the type integer here and string in the store"), "{notes}");
    assert!(!notes.contains("`total`") && !notes.contains("empty cell"), "{notes}");
    let declared = sh.pipe(more, "import s - --kind Order --key id --type zip=string");
    assert!(!declared.stderr.contains("in the store"), "{declared:?}");
}

#[test]
fn an_index_on_a_name_that_nothing_has_is_made_with_a_note() {
    let sh = shop();
    assert!(sh.run("index add s Order total DESC").stderr.contains("no `DESC` in"));
    assert!(sh.run("index add s order total").stderr.contains("the kind `order`"));
    assert_eq!(sh.run("index add s Order zip total").stderr, "");
    assert_eq!(sh.run("index list s").ok().lines().count(), 3);
}

#[test]
fn a_store_in_the_place_of_the_file_to_import_is_called_a_store() {
    let sh = shop();
    fs::write(sh.path("orders.csv"), ORDERS).unwrap();
    sh.run("import orders.csv s --kind Order").fails(2, "s is a store");
}

#[test]
fn large_entities_do_not_hide_the_type_of_a_stores_keys_from_an_import() {
    let sh = Shell::new();
    let large = format!(r#"{{"__key__":"A:first","text":"{}"}}"#, "x".repeat(2 << 20));
    let entities = large + r#"{"__key__":"B:1/A:7"}"#;
    sh.pipe(entities, "import s -").ok();
    sh.pipe("id,n\n7,1\nx,2\n", "import s - --kind A --key id").fails(1, "has such keys as ids");
}

#[test]
fn a_change_that_looks_like_a_mistake_is_refused_unless_it_is_forced() {
    let sh = shop();
    let before = sh.run("scan s").ok();
    for (gql, note) in [
        ("UPDATE Order SET total = totl * 2", "no `totl`"),
        ("DELETE FROM Order WHERE shiped IS NULL", "no `shiped`"),
        ("DELETE FROM Order WHERE total != '40'", "leave out the quotes"),
        ("UPDATE Order SET shipped = '2026-01-31' WHERE shipped IS NULL", "write DATETIME("),
    ] {
        assert!(sh.query("s", gql, &["--dry-run"]).stderr.contains(note), "{gql}");
        sh.query("s", gql, &[]).fails(1, note);
    }
    assert_eq!(sh.run("scan s").ok(), before);
    assert_eq!(
        sh.query("s", "UPDATE Order SET fee = COALESCE(fee, 0) WHERE fee IS NULL", &[]).stderr,
        ""
    );
    assert_eq!(sh.query("s", "UPDATE Order SET zip = 1", &["--force"]).ok(), "{\"updated\":3}\n");
}
