//! Which indexes a store must have, and that they give what its entities say.

use kindred_db::internals::check_indexes;
use kindred_db::testing::Plans;
use kindred_db::{Db, Index, IndexState, Key, Op, Query, Result, Snapshot};

use crate::oracle::State;

const COUNT: usize = 4;

fn index(number: usize) -> Index {
    match number {
        0 => Index::new("Item", ["tags", "stamp"]),
        1 => Index::new("Item", ["stamp"]),
        2 => Index::new("Group", ["stamp"]),
        _ => Index::new("Part", ["stamp", "filler"]).by_ancestor(),
    }
}

pub(crate) struct Declared {
    /// Whether the store has each index, or `None` after a change whose outcome is unknown.
    has: [Option<bool>; COUNT],
}

impl Declared {
    pub fn none() -> Self {
        Self { has: [Some(false); COUNT] }
    }

    pub fn change(&mut self, db: &Db, number: u8, is_wanted: bool) -> Result<()> {
        let number = usize::from(number) % COUNT;
        let outcome = match is_wanted {
            true => db.declare_indexes([index(number)]),
            false => db.drop_index(&index(number)).map(drop),
        };
        self.has[number] = outcome.is_ok().then_some(is_wanted);
        outcome
    }

    /// Checks a store that has just been opened, and takes what it has from then on.
    pub fn check_recovered(&mut self, db: &Db) -> Result<()> {
        let found = db.indexes()?;
        for (number, has) in self.has.iter_mut().enumerate() {
            let is_there = found.iter().any(|status| status.index == index(number));
            assert!(
                has.replace(is_there).is_none_or(|had| had == is_there),
                "{} has come or gone",
                index(number)
            );
        }
        Ok(())
    }
}

/// Checks the entries of every index, as far as it has been built, and a query through each.
pub(crate) fn check(db: &Db, state: &State) -> Result<()> {
    assert_eq!(check_indexes(db)?, []);
    assert!(db.indexes()?.iter().all(|status| !matches!(status.state, IndexState::Failed { .. })));
    check_queries(&db.snapshot()?, state)
}

pub(crate) fn check_queries(snapshot: &Snapshot, state: &State) -> Result<()> {
    for index in (0..COUNT).map(index) {
        let mut query = Query::kind(index.kind()).order_by_desc("stamp").by_index(&index);
        let is_listed =
            |(key, _): &(&Key, _)| key.kind() == index.kind() && key.namespace().is_empty();
        let stamped =
            state.iter().filter(is_listed).map(|(key, entity)| (entity.get_i64("stamp"), key));
        let mut expected = Vec::from_iter(stamped);
        if let Some(root) =
            expected.first().map(|(_, key)| key.root()).filter(|_| index.is_by_ancestor())
        {
            query = query.ancestor(&root);
            expected.retain(|(_, key)| key.starts_with(&root));
        } else if index.properties()[0] == "tags" {
            query = query.filter("tags", Op::Eq, 1);
            expected.retain(|(stamp, _)| stamp.is_some_and(|stamp| tags(stamp).contains(&1)));
        }
        expected.sort_unstable_by(|left, right| right.cmp(left));
        let expected = Vec::from_iter(expected.into_iter().map(|(_, key)| key.clone()));
        assert_eq!(snapshot.query(query)?.keys().collect::<Result<Vec<_>>>()?, expected, "{index}");
    }
    Ok(())
}

/// None, one or two, of which a later version of the entity often keeps some.
pub(crate) fn tags(stamp: i64) -> Vec<i64> {
    [stamp % 2, stamp % 5].into_iter().take(stamp as usize % 3).collect()
}
