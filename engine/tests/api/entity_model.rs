//! The rules of the entity model, as `docs/entity-model.md` numbers them.

use std::sync::Barrier;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;

use kindred_db::{ClassicRule, Db, Element, Error, Id, Key, KeyError, KeyFields, Model, Partition};
use kindred_db::{Op, Properties, Query, Remedy, Result, Rules, SettingsChange};
use kindred_harness::{Fault, SimDisk};
use serde::{Deserialize, Serialize};

use crate::fixtures::*;

#[track_caller]
fn assert_breaks<T: std::fmt::Debug>(outcome: Result<T>, expected: ClassicRule) {
    let error = assert_says(outcome, "Rules::Modern lifts it");
    assert!(matches!(error, Error::ClassicRule { rule, .. } if rule == expected), "{error}");
    assert!(error.remedy() == Remedy::FixCall && !error.is_conflict());
}

#[test]
fn rule_01_a_key_is_a_path_and_names_one_entity() {
    under_both_rules(|db| {
        let order = Key::name("Customer", "alice").unwrap().child_id("Order", 17).unwrap();
        let path = [
            Element { kind: "Customer", id: Id::Name("alice") },
            Element { kind: "Order", id: Id::Number(17) },
        ];
        assert!(order.path().eq(path));
        db.put(&order, &numbered(1)).unwrap();
        db.put(&Key::from_path(Partition::DEFAULT, path).unwrap(), &numbered(2)).unwrap();
        assert_eq!((keys(db.scan(..)).len(), number(&db, &order)), (1, Some(2)));
    });
}

#[test]
fn rule_02_keys_that_differ_in_any_part_are_different_entities() {
    let db = modern();
    let all = ["A:a/C:c", "A:b/C:c", "A:a/D:c", "C:c", "C:17", "C:\"17\"", "shop::C:17"].map(key);
    db.put_many(all.iter().zip((0..).map(numbered))).unwrap();
    assert!(all.iter().map(|key| number(&db, key).unwrap()).eq(0..7));
}

#[test]
fn rule_03_a_name_is_any_text_that_is_not_reserved() {
    assert!(matches!(Key::name("A", "__x__"), Err(KeyError::ReservedName { .. })));
    under_both_rules(|db| {
        for name in ["__x", "Ключ/😀", "\0\u{1}", "a__b", "٣"] {
            let stored = db.put(&Key::name("A", name).unwrap(), &numbered(1)).unwrap();
            assert_eq!(
                db.scan_tree(&stored).unwrap().next().unwrap().unwrap().key.as_name(),
                Some(name)
            );
        }
        for reserved in ["__A__:1", "__A__:1/B:1", "__n__::A:1"] {
            assert_says(db.put(&key(reserved), &numbered(1)), "are reserved");
        }
    });
}

#[test]
fn rule_03_a_classic_name_may_not_begin_with_a_digit() {
    for text in ["A:7up", "A:7up/B:1", "A:1/B:\"0\"", "A:7up/B"] {
        assert_breaks(classic().put(&key(text), &numbered(1)), ClassicRule::NameStartsWithDigit);
        assert_breaks(
            classic().begin().unwrap().put(&key(text), &numbered(1)),
            ClassicRule::NameStartsWithDigit,
        );
        modern().put(&key(text), &numbered(1)).unwrap();
    }
    // The bytes of this id look like the start of a name and a digit.
    classic().put(&Key::id("A", 0x0100_3037).unwrap(), &numbered(1)).unwrap();
}

#[test]
fn rule_03_any_text_can_be_turned_into_a_legal_name_and_back() {
    let (db, texts) = (classic(), ["7@example.com", "~7@example.com", "__x__", "~", "ann"]);
    for text in texts {
        let stored =
            db.insert(&Key::name("User", &Key::escape_name(text)).unwrap(), &numbered(1)).unwrap();
        assert_eq!(Key::unescape_name(stored.as_name().unwrap()), text);
    }
}

#[test]
fn rule_04_a_put_without_name_or_id_gets_an_id() {
    under_both_rules(|db| {
        let root = db.put(&key("A"), &numbered(1)).unwrap();
        let child = db.transact(|tx| tx.put(&root.child_incomplete("B")?, &numbered(2))).unwrap();
        assert!(
            root.as_id().is_some()
                && child.as_id().is_some()
                && child.parent() == Some(root.clone())
        );
        assert_eq!((number(&db, &root), number(&db, &child)), (Some(1), Some(2)));
        assert_says(db.get(&key("A")), "neither a name nor an id");
    });
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Account {
    #[serde(skip)]
    key: Option<Key>,
    #[serde(skip)]
    urlsafe: Option<String>,
    #[serde(skip)]
    owner: Option<Key>,
    balance: i64,
}

impl Model for Account {
    const KIND: &str = "Account";

    fn key_fields(&mut self) -> KeyFields<'_> {
        KeyFields::new().key(&mut self.key).urlsafe(&mut self.urlsafe).parent(&mut self.owner)
    }
}

#[test]
fn rule_05_a_key_and_a_parent_never_change() {
    under_both_rules(|db| {
        let mut account = Account { owner: Some(key("Customer:alice")), ..Account::default() };
        let first = db.persist(&mut account).unwrap();
        assert_eq!(db.persist(&mut account).unwrap(), first);
        account.owner = Some(key("Customer:bob"));
        assert_says(db.persist(&mut account), "a parent never changes");
        assert_eq!(keys(db.scan(..)), [first.to_string()]);
    });
}

#[test]
fn rule_06_a_key_gives_its_parent_its_root_and_a_string_that_is_safe_in_a_url() {
    let root = Key::name("A", "a/b?ü").unwrap().in_namespace("shop").unwrap();
    let leaf = root.child_id("B", -5).unwrap().child_name("C", "c").unwrap();
    assert_eq!(
        (leaf.root(), leaf.parent().unwrap().parent(), root.parent()),
        (root.clone(), Some(root), None)
    );
    assert!(
        leaf.to_urlsafe().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    );
    assert_eq!(Key::from_urlsafe(&leaf.to_urlsafe()), Ok(leaf));
}

#[test]
fn rule_07_entities_of_a_kind_may_differ_unless_a_type_imposes_a_shape() {
    under_both_rules(|db| {
        db.put(&key("Account:1"), &Properties::new().with("balance", 5)).unwrap();
        db.put(&key("Account:2"), &Properties::new().with("colour", "red")).unwrap();
        assert_eq!(db.load::<Account>(&key("Account:1")).unwrap().unwrap().balance, 5);
        assert!(matches!(db.load::<Account>(&key("Account:2")), Err(Error::Mismatch { .. })));
        assert_says(
            db.save(&key("Other:1"), &Account::default()),
            "expected a key of the kind \"Account\"",
        );
    });
}

#[test]
fn rule_07_a_type_may_carry_its_keys_and_saving_fills_them_in() {
    under_both_rules(|db| {
        let mut account =
            Account { owner: Some(key("Customer:alice")), balance: 3, ..Account::default() };
        let stored = db.transact(|tx| tx.persist(&mut account)).unwrap();
        assert_eq!(
            stored.to_string(),
            format!("Customer:alice/Account:{}", stored.as_id().unwrap())
        );
        assert_eq!(
            (&account.key, &account.urlsafe),
            (&Some(stored.clone()), &Some(stored.to_urlsafe()))
        );
        assert_eq!(db.load(&stored).unwrap(), Some(account));

        let mut by_string = Account { urlsafe: Some(stored.to_urlsafe()), ..Account::default() };
        assert_eq!(db.persist(&mut by_string).unwrap(), stored);
    });
}

#[test]
fn rule_08_a_name_or_an_id_is_not_a_property() {
    under_both_rules(|db| {
        let stored = db.persist(&mut Account::default()).unwrap();
        assert_eq!(
            db.get(&stored).unwrap().unwrap().properties,
            Properties::new().with("balance", 0)
        );
        assert_says(db.put(&stored, &Properties::new().with("__key__", &stored)), "are reserved");
    });
}

#[test]
fn rule_08_queries_reach_the_key_in_filters_and_sort_orders() {
    under_both_rules(|db| {
        db.put_many(["A:1", "A:2", "A:x"].map(|text| (key(text), numbered(0)))).unwrap();
        let later = Query::kind("A").filter("__key__", Op::Gt, key("A:1"));
        assert_eq!(keys(db.query(later.order_by_desc("__key__"))), ["A:x", "A:2"]);
        for name in ["id", "name"] {
            assert_eq!(db.count(Query::kind("A").filter(name, Op::Missing, false)).unwrap(), 0);
        }
    });
}

#[test]
fn rule_09_a_query_of_a_kind_can_be_held_to_an_ancestor_or_a_direct_parent() {
    under_both_rules(|db| {
        let family = ["A:1", "A:1/A:2", "A:1/A:2/A:3", "A:1/B:1", "A:1/B:2/A:4", "A:2"];
        db.put_many(family.map(|text| (key(text), numbered(0)))).unwrap();
        let (all, root) = (Query::kind("A"), key("A:1"));
        assert_eq!(db.count(&all).unwrap(), 5);
        assert_eq!(
            keys(db.query(all.clone().ancestor(&root))),
            ["A:1", "A:1/A:2", "A:1/A:2/A:3", "A:1/B:2/A:4"]
        );
        assert_eq!(keys(db.query(all.clone().parent(&root))), ["A:1/A:2"]);
        assert_eq!(keys(db.query(all.clone().parent(&key("A:1/B:2")))), ["A:1/B:2/A:4"]);
        assert_says(db.query(all.filter("__parent__", Op::Gt, &root)), "is no property");
    });
}

/// Whether a commit to `other` makes a transaction on `own` conflict.
fn share_a_group(db: &Db, own: &str, other: &str) -> bool {
    let mut tx = db.begin().unwrap();
    tx.put(&key(own), &numbered(1)).unwrap();
    db.put(&key(other), &numbered(2)).unwrap();
    tx.commit().map_err(|error| assert!(error.is_conflict())).is_err()
}

#[test]
fn rule_10_a_root_and_all_under_it_are_one_group() {
    under_both_rules(|db| {
        assert!(share_a_group(&db, "A:1", "A:1/B:1/C:1"));
        assert!(!share_a_group(&db, "A:1", "A:2") && !share_a_group(&db, "A:1", "shop::A:1"));
    });
}

#[test]
fn rule_11_an_ancestor_need_not_exist() {
    under_both_rules(|db| {
        assert!(share_a_group(&db, "A:1/B:1", "A:1/B:2"));
        assert_eq!(
            (db.get(&key("A:1")).unwrap(), keys(db.scan_tree(&key("A:1")))),
            (None, vec!["A:1/B:2".into()])
        );
    });
}

#[test]
fn rule_12_deleting_an_entity_leaves_its_descendants() {
    under_both_rules(|db| {
        db.put_many([(key("A:1"), numbered(1)), (key("A:1/B:1"), numbered(2))]).unwrap();
        db.delete(&key("A:1")).unwrap();
        db.compact().unwrap();
        assert_eq!((number(&db, &key("A:1")), number(&db, &key("A:1/B:1"))), (None, Some(2)));
    });
}

#[test]
fn rule_13_a_group_is_stored_together() {
    let disk = SimDisk::new(1);
    let db = disk.options().open(STORE).unwrap();
    for (child, root) in (1..=20).flat_map(|child| ["a", "ab", "b"].map(|root| (child, root))) {
        db.put(
            &key(&format!("A:{root}/B:{child}")),
            &Properties::new().with("tag", format!("<{root}>")),
        )
        .unwrap();
    }
    db.close().unwrap();
    let (_, segment) =
        disk.files(STORE).into_iter().find(|(name, _)| name.ends_with(".seg")).unwrap();
    let text = String::from_utf8_lossy(&segment[..4096]);
    let mut order: Vec<_> =
        text.split(['<', '>']).filter(|piece| ["a", "ab", "b"].contains(piece)).collect();
    assert_eq!(order.len(), 60);
    order.dedup();
    assert_eq!(order, ["a", "ab", "b"]);
}

#[test]
fn rule_14_an_owner_and_all_it_owns_are_read_changed_and_deleted_in_one_transaction() {
    under_both_rules(|db| {
        db.put_many(
            ["A:1", "A:1/B:1", "A:1/B:1/C:1", "A:1/B:2", "A:2"]
                .map(|text| (key(text), numbered(1))),
        )
        .unwrap();
        let mut tx = db.begin().unwrap();
        tx.put(&key("A:1/B:3"), &numbered(3)).unwrap();
        assert_eq!(tx.delete_tree(&key("A:1/B:1")).unwrap(), 2);
        assert_eq!(keys(tx.scan_tree(&key("A:1"))), ["A:1", "A:1/B:2", "A:1/B:3"]);
        assert_eq!(tx.delete_tree(&key("A:1")).unwrap(), 3);
        tx.commit().unwrap();
        assert_eq!(keys(db.scan(..)), ["A:2"]);
    });
}

#[test]
fn rule_15_a_transaction_applies_all_of_its_writes_or_none() {
    under_both_rules(|db| {
        let write_both = |last: Properties| {
            db.transact(|tx| {
                tx.put(&key("A:1"), &numbered(1))?;
                assert_eq!(db.get(&key("A:1"))?, None);
                tx.put(&key("A:1/B:1"), &last)
            })
        };
        write_both(Properties::new().with("", 1)).unwrap_err();
        assert!(keys(db.scan(..)).is_empty());
        write_both(numbered(2)).unwrap();
        let versions: Vec<_> = db.scan(..).unwrap().map(|entity| entity.unwrap().version).collect();
        assert!(versions.len() == 2 && versions[0] == versions[1]);
    });
}

#[test]
fn rule_16_a_store_at_its_quota_refuses_puts_and_still_reads_deletes_and_compacts() {
    for rules in [Rules::Classic, Rules::Modern] {
        let db =
            open(|options| options.rules(rules).quota_bytes(300_000).write_buffer_bytes(50_000));
        let put = |id| db.put(&Key::id("A", id).unwrap(), &sized(1000));
        let (refused, error) = (1..).find_map(|id| Some((id, put(id).err()?))).unwrap();
        assert!(
            matches!(error, Error::QuotaExceeded { .. }) && error.remedy() == Remedy::FreeSpace,
            "{error}"
        );
        assert!((150..300).contains(&refused) && keys(db.scan(..)).len() as i64 == refused - 1);
        assert_says(db.transact(|tx| tx.put(&key("A:1"), &sized(1000))), "quota");

        db.delete_many((1..refused - 10).map(|id| Key::id("A", id).unwrap())).unwrap();
        db.compact().unwrap();
        put(refused).unwrap();
    }
}

#[test]
fn rule_16_a_fault_says_whether_the_write_may_have_happened() {
    let disk = SimDisk::new(1);
    let db = disk.options().open(STORE).unwrap();
    disk.plan(0, Fault::Error);
    let unknown =
        assert_says(db.put(&key("A:1"), &numbered(1)), "whether the commit was stored is unknown");
    let stopped =
        assert_says(db.put(&key("A:2"), &numbered(2)), "takes no writes until it is reopened");
    assert!(matches!((&unknown, &stopped), (Error::OutcomeUnknown { .. }, Error::Stopped { .. })));
    assert!(stopped.to_string().contains(".wal") && stopped.remedy() == Remedy::Reopen);
    assert!(keys(db.scan(..)).is_empty());
}

#[test]
fn rule_17_a_transaction_is_active_until_it_is_committed_rolled_back_or_dropped() {
    under_both_rules(|db| {
        let begin = |text| {
            let mut tx = db.begin().unwrap();
            tx.put(&key(text), &numbered(1)).unwrap();
            assert!(tx.is_active());
            tx
        };
        let (mut committed, mut rolled_back) = (begin("A:1"), begin("A:2"));
        drop(begin("A:3"));
        committed.commit().unwrap();
        rolled_back.rollback().unwrap();
        for mut tx in [committed, rolled_back] {
            assert!(!tx.is_active());
            assert!(matches!(tx.get(&key("A:1")), Err(Error::TransactionEnded)));
            assert!(matches!(tx.commit(), Err(Error::TransactionEnded)));
            tx.rollback().unwrap();
        }
        assert_eq!(keys(db.scan(..)), ["A:1"]);
    });
}

#[test]
fn rule_18_a_classic_transaction_stays_in_one_group() {
    type Step = fn(&mut kindred_db::Transaction) -> Result<()>;
    let first_steps: [Step; 2] =
        [|tx| tx.get(&key("A:7")).map(drop), |tx| tx.put(&key("A"), &numbered(1)).map(drop)];
    let second_steps: [Step; 5] = [
        |tx| tx.get(&key("B:1")).map(drop),
        |tx| tx.put(&key("B:1/C:1"), &numbered(1)).map(drop),
        |tx| tx.put(&key("A"), &numbered(1)).map(drop),
        |tx| tx.delete(&key("shop::A:7")),
        |tx| tx.scan_tree(&key("B:1")).map(drop),
    ];
    for (first, second) in
        first_steps.into_iter().flat_map(|first| second_steps.map(|second| (first, second)))
    {
        let mut attempts = 0;
        let outcome = classic().transact(|tx| {
            attempts += 1;
            first(tx).and_then(|()| second(tx))
        });
        assert_breaks(outcome, ClassicRule::OneGroup);
        assert_eq!(attempts, 1);
        modern().transact(|tx| first(tx).and_then(|()| second(tx))).unwrap();
    }
}

#[test]
fn rule_19_a_classic_transaction_cannot_run_a_query() {
    let (db, query) = (classic(), Query::kind("B").ancestor(&key("A:1")));
    for mut tx in [db.begin().unwrap(), db.begin_read_only().unwrap()] {
        assert_breaks(tx.query(&query), ClassicRule::NoQueries);
        assert_breaks(tx.count(&query), ClassicRule::NoQueries);
        assert!(tx.is_active());
    }
    let without_transactions = open(|options| options.transactions(false));
    assert_eq!(without_transactions.begin().unwrap().count(&query).unwrap(), 0);
}

#[test]
fn rule_19_a_modern_transaction_queries_its_own_writes_and_depends_on_the_group() {
    let (db, all) = (modern(), Query::kind("B").order_by_desc("n"));
    db.create_index(kindred_db::Index::new("B", ["n"]).by_ancestor()).unwrap();
    db.put_many(
        [("A:1/B:1", 1), ("A:1/B:2", 2), ("A:2/B:1", 9)].map(|(text, n)| (key(text), numbered(n))),
    )
    .unwrap();
    let of_one = all.clone().ancestor(&key("A:1"));

    let mut tx = db.begin().unwrap();
    tx.put(&key("A:1/B:3"), &numbered(0)).and_then(|_| tx.delete(&key("A:1/B:2"))).unwrap();
    assert_eq!(keys(tx.query(&of_one)), ["A:1/B:1", "A:1/B:3"]);
    assert_eq!(db.begin_read_only().unwrap().count(&all).unwrap(), 3);

    let mut tx = db.begin().unwrap();
    let count = tx.count(&of_one).unwrap();
    tx.put(&key("Tally:1"), &numbered(count as i64)).unwrap();
    db.put(&key("A:1/B:4"), &numbered(4)).unwrap();
    assert!(tx.commit().unwrap_err().is_conflict(), "a phantom went unnoticed");
}

#[test]
fn rule_20_a_classic_transaction_cannot_put_an_entity_twice() {
    let twice = |db: &Db, deletes_between: bool| {
        db.transact(|tx| {
            let stored = tx.put(&key("A"), &numbered(1))?;
            tx.delete_many(deletes_between.then_some(&stored))?;
            tx.put(&stored, &numbered(2))
        })
    };
    for deletes_between in [false, true] {
        assert_breaks(twice(&classic(), deletes_between), ClassicRule::OneWritePerEntity);
        let db = modern();
        assert_eq!(number(&db, &twice(&db, deletes_between).unwrap()), Some(2));
    }
    classic()
        .transact(|tx| tx.delete(&key("A:1")).and_then(|()| tx.put(&key("A:1"), &numbered(1))))
        .unwrap();
}

#[test]
fn rule_21_a_transaction_sees_one_snapshot_plus_its_own_writes() {
    under_both_rules(|db| {
        db.put_many(["A:1", "A:1/B:1", "A:1/B:2"].map(|text| (key(text), numbered(1)))).unwrap();
        let mut tx = db.begin().unwrap();
        db.put_many(["A:1", "A:1/B:3"].map(|text| (key(text), numbered(2)))).unwrap();
        db.compact().unwrap();
        tx.put(&key("A:1/B:1"), &numbered(3)).unwrap();
        tx.delete(&key("A:1/B:2")).unwrap();
        let seen = tx.get_many(["A:1", "A:1/B:1", "A:1/B:2", "A:1/B:3"].map(key)).unwrap();
        assert!(seen.into_iter().map(|entity| entity?.get_i64("n")).eq([
            Some(1),
            Some(3),
            None,
            None
        ]));
    });
}

#[test]
fn rule_22_a_transaction_begun_by_hand_is_tried_once_and_the_closure_form_retries() {
    under_both_rules(|db| {
        let mut tx = db.begin().unwrap();
        assert_eq!(tx.get(&key("A:1/Absent:1")).unwrap(), None);
        tx.put(&key("A:1"), &numbered(1)).unwrap();
        db.put(&key("A:1/B:1"), &numbered(2)).unwrap();
        let conflict = assert_says(tx.commit(), "changed the entity group A:1");
        assert!(
            conflict.is_conflict()
                && conflict.remedy() == Remedy::Retry
                && number(&db, &key("A:1")).is_none()
        );

        let mut attempts = 0;
        let outcome = db.transact(|tx| {
            attempts += 1;
            if attempts < 5 {
                db.put(&key("A:1/B:1"), &numbered(attempts))?;
            }
            tx.put(&key("A:1"), &numbered(attempts))
        });
        assert_eq!(number(&db, &outcome.unwrap()), Some(5));
    });
}

fn race<T: Send>(racers: usize, run: impl Fn(i64) -> T + Sync) -> Vec<T> {
    let start = Barrier::new(racers);
    thread::scope(|scope| {
        let spawn = |racer| {
            let (start, run) = (&start, &run);
            scope.spawn(move || {
                start.wait();
                run(racer as i64)
            })
        };
        (0..racers)
            .map(spawn)
            .collect::<Vec<_>>()
            .into_iter()
            .map(|racer| racer.join().unwrap())
            .collect()
    })
}

#[test]
fn rule_23_concurrent_increments_lose_no_update() {
    under_both_rules(|db| {
        race(4, |_| (0..500).for_each(|_| increment(&db, &key("Club:chess")).unwrap()));
        assert_eq!(number(&db, &key("Club:chess")), Some(2000));
    });
}

#[test]
fn rule_23_of_racing_get_or_create_calls_exactly_one_creates() {
    under_both_rules(|db| {
        for round in 1..=50 {
            let (account, both_missed, creators) =
                (Key::id("A", round).unwrap(), Barrier::new(2), AtomicU32::new(0));
            let entities = race(2, |racer| {
                let create = || {
                    both_missed.wait();
                    numbered(racer)
                };
                let entity = db.get_or_insert_with(&account, create).unwrap();
                creators
                    .fetch_add(u32::from(entity.get_i64("n") == Some(racer)), Ordering::Relaxed);
                entity
            });
            assert_eq!((&entities[0], creators.into_inner()), (&entities[1], 1));
            assert_eq!(db.get_or_insert_with(&account, || unreachable!()).unwrap(), entities[0]);
        }
    });
}

#[test]
fn rule_24_gets_and_puts_work_outside_a_transaction() {
    under_both_rules(|db| {
        let _unrelated = db.begin().unwrap();
        for n in 1..=2 {
            db.put_many([(key("A:1"), numbered(n)), (key("B:1"), numbered(-n))]).unwrap();
            assert_eq!((number(&db, &key("A:1")), number(&db, &key("B:1"))), (Some(n), Some(-n)));
        }
    });
}

#[test]
fn rule_25_with_transactions_switched_off_every_write_applies_at_once() {
    for rules in [Rules::Classic, Rules::Modern] {
        let db = open(|options| options.rules(rules).transactions(false));
        let mut tx = db.begin().unwrap();
        for (text, n) in [("A:1", 1), ("A:1", 2), ("B:1", 3), ("B:1/C:1", 4)] {
            tx.put(&key(text), &numbered(n)).unwrap();
            assert_eq!(number(&db, &key(text)), Some(n));
        }
        db.put(&key("A:1"), &numbered(5)).unwrap();
        assert_eq!(tx.get(&key("A:1")).unwrap().unwrap().get_i64("n"), Some(5));
        assert_eq!(tx.delete_tree(&key("B:1")).unwrap(), 2);
        tx.rollback().unwrap();
        tx.commit().unwrap();
        db.transact(|tx| tx.put(&key("D:1"), &numbered(6)).and(Err::<(), _>(Error::ReadOnly)))
            .unwrap_err();
        assert_eq!(keys(db.scan(..)), ["A:1", "D:1"]);
    }
}

#[test]
fn the_rule_set_is_stored_and_can_change_from_classic_to_modern() {
    let disk = SimDisk::new(1);
    disk.options().rules(Rules::Classic).open(STORE).unwrap().close().unwrap();
    let db = disk.options().open(STORE).unwrap();
    let two_groups = |db: &Db| db.transact(|tx| tx.get_many(["A:1", "B:1"].map(key)));
    assert_breaks(two_groups(&db), ClassicRule::OneGroup);
    db.configure(&SettingsChange::new().rules(Rules::Modern)).unwrap();
    two_groups(&db).unwrap();
    assert_says(db.configure(&SettingsChange::new().rules(Rules::Classic)), "cannot go back");
    disk.kill(db);
    disk.cut_power();

    assert_says(
        disk.options().rules(Rules::Classic).open(STORE),
        "has modern rules, and cannot go back",
    );
    two_groups(&disk.options().open(STORE).unwrap()).unwrap();
}
