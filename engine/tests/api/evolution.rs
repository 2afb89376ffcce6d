//! Models that change while their entities stay.

use std::collections::BTreeSet;

use kindred_db::{
    Batch, CommitNumber, Db, Error, Index, Key, KeyFields, Model, Op, Properties, Query, Value,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::fixtures::*;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Old {
    n: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    #[serde(default)]
    lines: Vec<OldLine>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct OldLine {
    item: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct New {
    n: i64,
    #[serde(default)]
    is_gift: bool,
}

impl Model for Old {
    const KIND: &str = "A";
}

impl Model for New {
    const KIND: &str = "A";
}

fn line(item: &str) -> Properties {
    Properties::new().with("item", item)
}

#[test]
fn every_save_keeps_what_its_model_does_not_know_and_removes_what_it_leaves_out() {
    type Save = fn(&Db, &Key, &Old) -> kindred_db::Result<()>;
    let saves: [Save; 6] = [
        |db, key, model| db.save(key, model).map(drop),
        |db, key, model| db.save_existing(key, model),
        |db, key, model| db.save_many([(key, model)]).map(drop),
        |db, key, model| db.transact(|tx| tx.save(key, model).map(drop)),
        |db, key, model| {
            let mut batch = Batch::new();
            batch.save(key, model).and_then(|()| db.write(&mut batch)).map(drop)
        },
        |db, key, model| db.bulk_load([model], |batch, model| batch.save(key, model)).map(drop),
    ];
    for save in saves {
        let (db, key) = (modern(), key("A:1"));
        let lines = [line("tea").with("size", 2), line("jam").with("size", 3)];
        let newer = numbered(1).with("is_gift", true).with("lines", Value::array(lines.clone()));
        db.put(&key, &newer.with("note", "soon")).unwrap();

        let mut model: Old = db.load(&key).unwrap().unwrap();
        (model.n, model.note) = (2, None);
        model.lines.remove(0);
        save(&db, &key, &model).unwrap();
        let expected =
            numbered(2).with("is_gift", true).with("lines", Value::array([lines[1].clone()]));
        assert_eq!(db.get(&key).unwrap().unwrap().properties, expected);

        db.put(&key, &numbered(3)).unwrap();
        assert_eq!(db.get(&key).unwrap().unwrap().properties, numbered(3));
    }
}

#[test]
fn a_save_in_a_batch_builds_on_the_earlier_writes_of_that_batch() {
    let (db, key) = (modern(), key("A:1"));
    let saved = || numbered(1).with("lines", Value::array([line("tea")]));
    db.put(&key, &saved()).unwrap();
    let model: Old = db.load(&key).unwrap().unwrap();
    let outcome = |earlier: &dyn Fn(&mut Batch) -> kindred_db::Result<()>| {
        let mut batch = Batch::new();
        db.put(&key, &saved().with("old", true)).unwrap();
        earlier(&mut batch).and_then(|()| batch.save(&key, &model)).unwrap();
        db.write(&mut batch).and_then(|_| db.get(&key)).unwrap().unwrap().properties
    };
    assert_eq!(outcome(&|batch| batch.delete(&key)), saved());
    let new = saved().with("new", true);
    assert_eq!(outcome(&|batch| batch.put(&key, &new)), new);
    assert_eq!(outcome(&|batch| batch.save(&key, &model)), saved().with("old", true));
}

#[test]
fn a_changed_element_keeps_what_it_had_and_a_new_one_inherits_nothing() {
    #[derive(Serialize, Deserialize)]
    struct Cart {
        lines: Vec<Line>,
    }
    #[derive(Serialize, Deserialize)]
    struct Line {
        item: String,
        n: i64,
    }
    impl Model for Cart {
        const KIND: &str = "A";
    }
    let (db, key) = (modern(), key("A:1"));
    let noted = |item: &str, n: i64| line(item).with("n", n).with("note", item);
    let cart = |lines: Vec<Properties>| Properties::new().with("lines", Value::array(lines));
    db.put(&key, &cart(vec![noted("a", 1), noted("b", 1), noted("c", 1)])).unwrap();
    let lines = [("z", 5), ("c", 2)].map(|(item, n)| Line { item: item.into(), n }).into();
    db.save(&key, &Cart { lines }).unwrap();
    assert_eq!(
        db.get(&key).unwrap().unwrap().properties,
        cart(vec![line("z").with("n", 5), noted("c", 2)])
    );
}

/// What is stored after `stored` is loaded as a `T`, edited and saved.
fn resaved<T: Serialize + DeserializeOwned>(stored: &Properties, edit: fn(&mut T)) -> Properties {
    #[derive(Serialize, Deserialize)]
    struct Holder<T> {
        lines: T,
    }
    impl<T: Serialize + DeserializeOwned> Model for Holder<T> {
        const KIND: &str = "A";
    }
    let (db, key) = (modern(), key("A:1"));
    db.put(&key, stored).unwrap();
    let mut model: Holder<T> = db.load(&key).unwrap().unwrap();
    edit(&mut model.lines);
    db.save(&key, &model).unwrap();
    db.get(&key).unwrap().unwrap().properties
}

fn of_lines(lines: impl IntoIterator<Item = Properties>) -> Properties {
    Properties::new().with("lines", Value::array(lines))
}

#[test]
fn an_element_keeps_what_it_had_though_a_field_rounds_it_or_a_set_moves_it() {
    #[derive(Serialize, Deserialize)]
    struct Rounded {
        x: f32,
    }
    let noted = |x: f64, note: i64| Properties::new().with("x", x).with("note", note);
    assert_eq!(
        resaved(&of_lines([noted(0.1, 1), noted(0.2, 2)]), |_: &mut Vec<Rounded>| {}),
        of_lines([noted(0.1_f32.into(), 1), noted(0.2_f32.into(), 2)])
    );

    #[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    struct Member {
        n: i64,
    }
    let noted = |n: i64| numbered(n).with("note", -n);
    assert_eq!(
        resaved(&of_lines([3, 1, 2].map(noted)), |set: &mut BTreeSet<Member>| _ = set.pop_first()),
        of_lines([2, 3].map(noted))
    );
}

#[test]
fn a_long_array_loses_only_the_field_that_its_elements_leave_out() {
    #[derive(Serialize, Deserialize)]
    struct Line {
        n: i64,
        #[serde(skip_serializing_if = "String::is_empty", default)]
        note: String,
    }
    let kept = |n: i64| numbered(n).with("size", n);
    let stored = of_lines((0..3000).map(|n| kept(n).with("note", "")));
    assert!(resaved(&stored, |_: &mut Vec<Line>| {}) == of_lines((0..3000).map(kept)));
}

#[test]
fn a_model_that_cannot_load_an_entity_still_keeps_what_it_does_not_know() {
    #[derive(Serialize, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Strict {
        n: i64,
        lines: Vec<OldLine>,
    }
    impl Model for Strict {
        const KIND: &str = "A";
    }
    let (db, key) = (modern(), key("A:1"));
    let stored = of_lines([line("tea").with("size", 2)]).with("is_gift", true);
    db.put(&key, &stored.clone().with("n", "one")).unwrap();
    db.save(&key, &Strict { n: 1, lines: vec![OldLine { item: "tea".into() }] }).unwrap();
    assert_eq!(db.get(&key).unwrap().unwrap().properties, stored.with("n", 1));
}

#[test]
fn of_two_names_for_one_key_in_a_batch_the_last_counts() {
    let own = modern().in_namespace("acme").unwrap();
    let named = own.put(&key("A:1"), &numbered(1).with("is_gift", true)).unwrap();
    let mut batch = Batch::new();
    batch.save(&key("A:1"), &Old::default()).and_then(|()| batch.delete(&named)).unwrap();
    own.write(&mut batch).unwrap();
    assert_eq!(own.get(&named).unwrap(), None);
}

#[test]
fn a_save_never_puts_back_an_older_value_of_what_it_does_not_know() {
    let (db, key) = (modern(), key("A:1"));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..2000).for_each(|n| drop(db.save(&key, &Old { n, ..Old::default() }).unwrap()))
        });
        for count in 0..2000 {
            let seen = db.transact(|tx| {
                let stored = tx.get(&key)?.map(|entity| entity.properties).unwrap_or_default();
                let seen = stored.get_i64("count").unwrap_or(0);
                tx.put(&key, &stored.with("count", seen + 1)).map(|_| seen)
            });
            assert_eq!(seen.unwrap(), count);
        }
    });
}

#[test]
fn a_selection_becomes_no_model_that_would_erase_the_rest() {
    let db = modern();
    db.put(&key("A:1"), &numbered(1).with("is_gift", true).with("note", "soon")).unwrap();
    let first = |query| db.query(query).unwrap().models::<New>().next().unwrap();
    assert_says(first(Query::kind("A").select(["n"])), "`is_gift`");
    assert_says(first(Query::kind("A").keys_only()), "did not select");

    let (key, model) = first(Query::kind("A").select(["n", "is_gift"])).unwrap();
    db.save(&key, &model).unwrap();
    assert_eq!(db.get(&key).unwrap().unwrap().get_str("note"), Some("soon"));
}

#[test]
fn scans_and_queries_give_the_same_models() {
    let db = modern();
    db.put_many(["A:1", "A:1/B:1", "A:2"].map(|text| (key(text), numbered(1)))).unwrap();
    let scanned = Vec::from_iter(db.scan(..).unwrap().models::<New>().map(Result::unwrap));
    let queried = db.query(Query::kindless()).unwrap().models::<New>();
    assert_eq!((scanned.len(), &scanned), (2, &Vec::from_iter(queried.map(Result::unwrap))));
    assert_says(
        db.query(Query::kind("B")).unwrap().models::<New>().next().unwrap(),
        "the kind \"B\"",
    );
}

#[test]
fn a_backfill_stores_defaults_beside_a_writer_and_resumes_after_a_failure() {
    let db = modern();
    db.create_index(Index::new("A", ["is_gift"])).unwrap();
    let old = |id| (Key::id("A", id).unwrap(), numbered(0).with("fax", "555").with("other", 1));
    db.put_many((1..=6000).map(old).chain([(key("x::A:1"), numbered(0))])).unwrap();
    db.put(&key("A:5000"), &Properties::new().with("n", "no number")).unwrap();
    let plain = Query::kind("A").filter("is_gift", Op::Eq, false);
    let backfill = || db.backfill(|_: &mut New, unknown| _ = unknown.remove("fax"));

    assert_says(backfill(), "A:5000");
    let done = db.count(&plain).unwrap();
    assert!((1..5000).contains(&done));
    db.put(&key("A:5000"), &numbered(0)).unwrap();
    assert_eq!(backfill().unwrap(), 6001 - done);
    assert_eq!((db.count(&plain).unwrap(), backfill().unwrap()), (6000, 0));
    assert_eq!(
        db.get(&key("A:7")).unwrap().unwrap().properties,
        numbered(0).with("is_gift", false).with("other", 1)
    );

    // A write between the backfill's read and its commit stays.
    let mut has_written = false;
    let edit = |model: &mut New, _: &mut Properties| {
        (!std::mem::replace(&mut has_written, true)).then(|| increment(&db, &key("A:1")).unwrap());
        model.is_gift = true;
    };
    assert_eq!(db.backfill(edit).unwrap(), 6001);
    assert_eq!(db.load(&key("A:1")).unwrap(), Some(New { n: 1, is_gift: true }));
}

#[test]
fn a_model_can_be_only_created_only_replaced_or_saved_at_its_version() {
    #[derive(Clone, Default, Serialize, Deserialize)]
    struct Page {
        #[serde(skip)]
        key: Option<Key>,
        #[serde(skip)]
        version: Option<CommitNumber>,
    }
    impl Model for Page {
        const KIND: &str = "Page";
        fn key_fields(&mut self) -> KeyFields<'_> {
            KeyFields::new().key(&mut self.key).version(&mut self.version)
        }
    }
    let (db, mut page) = (modern(), Page::default());
    assert!(matches!(db.save_existing(&key("Page:1"), &page), Err(Error::NotFound { .. })));
    let key = db.persist(&mut page).unwrap();
    assert!(matches!(db.save_new(&key, &page), Err(Error::AlreadyExists { .. })));
    assert_eq!(page.version, Some(db.get(&key).unwrap().unwrap().version));

    let mut stale: Page = db.load(&key).unwrap().unwrap();
    db.persist(&mut page).unwrap();
    assert!(matches!(db.persist(&mut stale), Err(Error::VersionMismatch { .. })));
    assert!(matches!(db.transact(|tx| tx.persist(&mut stale)), Err(Error::VersionMismatch { .. })));
    db.transact(|tx| tx.persist(&mut page).and_then(|_| tx.persist(&mut page))).unwrap();
}
