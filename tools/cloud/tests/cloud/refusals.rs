//! On a kind too large to fetch, a query is served by Datastore's indexes or refused by name.

use kindred_cloud::{Error, Options, Store};
use kindred_db::{
    Aggregate, Collation, Index, Key, Properties, Property, Query, Statement, Timestamp, Value,
};
use kindred_format::entity::quantity::{DECIMAL, marked};

use crate::fixtures::*;

fn fill(store: &Store) {
    let order = |id: i64| {
        let mut properties = with_n(id)
            .with("status", ["open", "paid", "sent"][id as usize % 3])
            .with("total", (id * 7 % 300) as f64 / 2.0)
            .with("made", Timestamp::from_unix_micros(1_800_000_000_000_000 + id).unwrap())
            .with("tags", Value::array([id % 2, 2 + id % 5]))
            .with("mixed", if id == 150 { Value::Double(0.5) } else { id.into() })
            .with("hidden", if id == 150 { Property::unindexed(id) } else { id.into() })
            .with("title", if id == 150 { "x".repeat(1501) } else { format!("t{id}") })
            .with("price", marked(format!("{id}.50"), DECIMAL));
        if id != 150 {
            properties.set("sparse", id);
        }
        (Key::id("Order", id).unwrap(), properties)
    };
    store.put_many((1..=300).map(order)).unwrap();
}

fn run(store: &Store, gql: &str) -> kindred_cloud::Result<String> {
    let Statement { query, aggregates, .. } = kindred_db::Gql::new(gql).parse()?;
    if !aggregates.is_empty() {
        return store.aggregate(query, &aggregates).map(|figures| format!("{figures:?}"));
    }
    // A late page costs no more than the first.
    let (mut page, mut keys) = (query, String::new());
    for _ in 0..4 {
        let mut results = store.query(&page)?;
        keys.extend(contents(results.by_ref())?.iter().map(|(key, _)| format!("{key} ")));
        page = page.start_at(results.cursor());
    }
    Ok(keys)
}

#[test]
fn usual_queries_fetch_little_and_the_others_say_why_they_cannot() {
    let twin = Store::from(local(Collation::Natural));
    fill(&twin);
    for service in Service::all() {
        let store = service.open("?scan_limit=12");
        fill(&store);
        for served in [
            "* FROM Order LIMIT 20",
            "__key__ FROM Order ORDER BY __key__ DESC LIMIT 20",
            "* FROM Order WHERE n = 200.0",
            "* FROM Order WHERE mixed IN ARRAY(0.5, 290)",
            "* FROM Order WHERE title = 't290' OR n = 280",
            "* FROM Order WHERE tags = 6 AND status = 'paid' LIMIT 4",
            "* FROM Order WHERE status = 'open' ORDER BY made DESC LIMIT 20",
            "* FROM Order WHERE total > 100 AND total <= 120 LIMIT 20",
            "* FROM Order WHERE n > 250.5 LIMIT 5",
            "* FROM Order WHERE made > '2027-01-15T08:00:00.0002Z' LIMIT 20",
            "* FROM Order ORDER BY status LIMIT 40",
            "* FROM Order ORDER BY total DESC, title LIMIT 20",
            "* FROM Order ORDER BY sparse DESC LIMIT 20",
            "* FROM Order WHERE sparse != NULL ORDER BY sparse LIMIT 20",
            "* FROM Order WHERE status != 'open' ORDER BY n LIMIT 20",
            "COUNT(*) FROM Order WHERE tags = 1",
            "COUNT(*), SUM(n), AVG(sparse) FROM Order WHERE total < 100",
        ] {
            let gql = format!("SELECT {served}");
            let wanted = run(&twin, &gql).unwrap();
            assert!(!wanted.is_empty());
            assert_eq!(run(&store, &gql).map_err(|error| error.to_string()), Ok(wanted), "{gql}");
        }
        for (refused, words) in [
            ("* FROM Order ORDER BY mixed LIMIT 1", "`mixed` has values of several types"),
            ("* FROM Order ORDER BY sparse LIMIT 1", "some entities may lack `sparse`"),
            ("* FROM Order WHERE sparse IS NULL", "`sparse` is compared with null"),
            ("* FROM Order WHERE hidden = 150", "`hidden` has had unindexed values"),
            ("* FROM Order WHERE title > 'u'", "`title` has had values of over 1,500 bytes"),
            ("* FROM Order ORDER BY price LIMIT 1", "`price` has had decimals"),
            ("* FROM Order WHERE status LIKE '%x'", "`status` LIKE"),
            ("SUM(total) FROM Order", "figures about `total`"),
        ] {
            let gql = format!("SELECT {refused}");
            assert_refused(run(&store, &gql), words);
            assert_eq!(run(&service.open(""), &gql).unwrap(), run(&twin, &gql).unwrap(), "{gql}");
        }
    }
}

#[test]
fn what_has_no_notes_is_seen_in_its_first_entity_and_at_the_ends_of_its_index() {
    let service = Service::served();
    let store = service.open("");
    let numbers = [Value::Integer(3), Value::Double(2.5), Value::Integer(1)];
    store
        .put_many((1..).zip(numbers).map(|(id, n)| {
            (
                Key::id("A", id).unwrap(),
                Properties::new().with("n", n).with("price", marked("9.50", DECIMAL)),
            )
        }))
        .unwrap();
    let notes = store.query(Query::kindless().namespace("kindred-notes")).unwrap().keys();
    store.delete_many(notes.map(Result::unwrap)).unwrap();
    assert_eq!(run(&store, "SELECT * FROM A ORDER BY n").unwrap(), "A:3 A:2 A:1 ");
    assert_eq!(run(&store, "SELECT * FROM A WHERE price = 9.5").unwrap(), "A:1 A:2 A:3 ");
}

#[test]
fn what_datastore_cannot_do_is_refused_by_name() {
    let service = Service::served();
    let (store, a) = (service.open(""), key("A:1"));
    let text = |len| Properties::new().with("text", "x".repeat(len));
    assert_refused(
        store.create_index(Index::new("A", ["n"]).unique()),
        "make the value the name of a key",
    );
    assert_refused(store.create_index(Index::expiry("A", "n")), "TTL");
    assert_refused(
        store.query(Query::kind("A").group_by(["n"]).figure("c", Aggregate::Count)),
        "GROUP BY",
    );
    assert_refused(store.put(&a, &text(1_048_576)), "longer than 1048487");
    assert_refused(store.put(&a, &Properties::new().with("_kindred_marks", 1)), "Kindred's own");
    assert_refused(
        store.put_many((1..=11).map(|id| (Key::id("A", id).unwrap(), text(1_000_000)))),
        "split it up",
    );
    assert_eq!(store.count(Query::kindless()).unwrap(), 0);
}

#[test]
fn a_url_names_a_database_and_a_wrong_one_says_why() {
    for service in Service::all() {
        let [default, named] = ["/(default)", "/shop/"].map(|suffix| service.open(suffix));
        let properties = Properties::new().with("other", key("B:1"));
        named.put(&key("A:1"), &properties).unwrap();
        assert_eq!(default.get(&key("A:1")).unwrap(), None);
        let found = named.query(Query::kind("A").filter("other", kindred_db::Op::Eq, key("B:1")));
        assert_eq!(found.and_then(contents).unwrap(), [(key("A:1"), properties)]);
    }
    for (url, words) in [
        ("s3://bucket", "starts otherwise"),
        ("datastore:/a", "starts otherwise"),
        ("datastore://localhost:8081", "DATASTORE_EMULATOR_HOST"),
        ("datastore://", "no project"),
        ("datastore://a b", "project id"),
        ("datastore://a/b/c", "database id"),
        ("datastore://a?collation=best", "best"),
        ("datastore://a?limit=1", "only parameters"),
    ] {
        let error = Options::new().emulator("127.0.0.1:1").open(url).unwrap_err();
        assert!(
            matches!(error, Error::InvalidSettings { .. }) && error.to_string().contains(words),
            "{error}"
        );
    }
}
