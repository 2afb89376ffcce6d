//! A naive evaluator, the scan plan and every index plan give the same results in the same order.
//!
//! `KINDRED_QUERY_STORES` sets how many random stores each of the two tests tries.
//!
//! That holds under both collations, across updates, deletes, builds, compaction and reopening. Pages are taken by
//! different plans, with writes between them.

mod generate;
mod naive;

use std::collections::BTreeMap;

use kindred_db::internals::check_indexes;
use kindred_db::testing::{Plans, TestOptions, Upkeep};
use kindred_db::{
    Collation, Cursor, Db, Entity, Index, Key, Options, Properties, Query, ReadMode, Results, Value,
};
use kindred_harness::SimDisk;

use self::generate::Generator;
use self::naive::{Naive, Row, Spec};

struct Trial {
    options: Options,
    db: Db,
    collation: Collation,
    state: BTreeMap<Key, Properties>,
    indexes: Vec<Index>,
    generator: Generator,
    /// How many runs read an index and gave several results.
    telling_runs: usize,
}

#[track_caller]
fn assert_gives(results: &mut Results, expected: &[Row], spec: &Spec) {
    // A selected value keeps its mark, which the naive evaluator does not follow.
    let compared = |Entity { key, properties, .. }| match spec.selection {
        Some(_) => (key, properties.iter().map(|(name, it)| (name, it.value)).collect()),
        None => (key, properties),
    };
    let found: Vec<_> = results.map(|found| compared(found.unwrap())).collect();
    let expected: Vec<_> =
        expected.iter().map(|row| (row.key.clone(), row.properties.clone())).collect();
    let position =
        (0..).find(|&at| found.get(at).is_none() || found.get(at) != expected.get(at)).unwrap();
    assert_eq!(
        found.get(position),
        expected.get(position),
        "result {position} of {spec:?}\n{}",
        results.explain()
    );
}

impl Trial {
    fn new(seed: u64, collation: Collation) -> Self {
        let mut generator = Generator::new(seed);
        let options = SimDisk::new(seed).options().collation(collation);
        let options = options
            .read_mode(if seed.is_multiple_of(4) { ReadMode::Unmapped } else { ReadMode::Mapped })
            .sort_budget_bytes(if seed % 3 == 1 { 40_000 } else { 1 << 28 })
            .write_buffer_bytes(generator.rng.u64(20_000..400_000))
            .segment_bytes(generator.rng.u64(20_000..200_000));
        let db = options.open("/store").unwrap();
        Self {
            options,
            db,
            collation,
            state: BTreeMap::new(),
            indexes: Vec::new(),
            generator,
            telling_runs: 0,
        }
    }

    fn write(&mut self, count: usize) {
        for _ in 0..count {
            let mut key = self.generator.key();
            if self.generator.rng.u8(..3) == 0 {
                key = self.state.range(&key..).next().map_or(key, |(next, _)| next.clone());
            }
            if self.generator.rng.u8(..6) == 0 {
                self.db.delete(&key).unwrap();
                self.state.remove(&key);
            } else {
                let entity = self.generator.entity();
                self.state.insert(self.db.put(&key, &entity).unwrap(), entity);
            }
            if self.generator.rng.u8(..8) == 0 {
                self.db.indexing_step().unwrap();
            }
        }
    }

    /// Changes the indexes and the entities together, and then perhaps the files.
    fn live_a_while(&mut self) {
        if self.indexes.len() > 6 {
            assert!(self.db.drop_index(&self.indexes.remove(0)).unwrap());
        }
        for index in [self.generator.index(), self.generator.index(), self.generator.index()] {
            self.db.declare_indexes([index.clone()]).unwrap();
            self.indexes.extend(Some(index).filter(|index| !self.indexes.contains(index)));
        }
        self.write(100);
        match self.generator.rng.u8(..5) {
            0 => self.db.compact().unwrap(),
            1 => self.db.flush().and_then(|()| self.db.compaction_step().map(drop)).unwrap(),
            2 => {
                self.db =
                    self.db.clone().close().and_then(|()| self.options.open("/store")).unwrap()
            }
            _ => {}
        }
        if self.generator.rng.u8(..4) > 0 {
            self.db.wait_for_indexes().unwrap();
        }
        assert_eq!(check_indexes(&self.db).unwrap(), []);
    }

    fn plans(&self, query: &Query) -> Vec<Query> {
        let through = self.indexes.iter().map(|index| query.clone().by_index(index));
        let is_served =
            |plan: &Query| !self.db.query(plan).unwrap().explain().indexes_used.is_empty();
        [query.clone(), query.clone().by_scan()]
            .into_iter()
            .chain(through.filter(is_served))
            .collect()
    }

    fn check_every_plan(&mut self, spec: &Spec) {
        let expected = Naive::new(spec, self.collation).run(&self.state);
        let rng = &mut self.generator.rng;
        let (offset, limit) = (rng.usize(..3) * rng.usize(..20), rng.usize(..12));
        let window = &expected[offset.min(expected.len())..(offset + limit).min(expected.len())];
        let is_natural = self.collation == Collation::Natural;
        let values =
            expected.iter().flat_map(|row| naive::values(&row.properties, "a", is_natural));
        let (numbers, others): (Vec<_>, Vec<_>) = values
            .filter(|value| *value != Value::Null)
            .partition(|value| value.as_f64().is_some());
        let mut sums = Vec::new();
        for plan in self.plans(&spec.to_query()) {
            let mut results = self.db.query(&plan).unwrap();
            assert_gives(&mut results, &expected, spec);
            self.telling_runs +=
                usize::from(expected.len() > 1 && !results.explain().indexes_used.is_empty());
            assert_eq!(self.db.count(&plan).unwrap(), expected.len() as u64, "{spec:?}");

            let limited = plan.clone().offset(offset as u64).limit(limit as u64);
            let mut results = self.db.query(&limited).unwrap();
            assert_gives(&mut results, window, spec);
            assert_eq!(self.db.count(&limited).unwrap(), window.len() as u64, "{spec:?}");
            if limit > 0 {
                let (before, after) = expected.split_at((offset + limit).min(expected.len()));
                assert_gives(
                    &mut self.db.query(plan.clone().end_at(results.cursor())).unwrap(),
                    before,
                    spec,
                );
                assert_gives(
                    &mut self.db.query(plan.clone().start_at(results.cursor())).unwrap(),
                    after,
                    spec,
                );
            }
            if spec.selection.is_none() {
                let has_mean = self.db.average(&plan, "a").ok().map(|mean| mean.is_some());
                assert_eq!(
                    has_mean,
                    (!is_natural || others.is_empty()).then_some(!numbers.is_empty()),
                    "{spec:?}"
                );
                sums.push(format!(
                    "{:?}",
                    [&plan, &limited].map(|query| self.db.sum(query, "a").ok())
                ));
            }
        }
        assert!(sums.iter().all(|sum| *sum == sums[0]), "{sums:?} for {spec:?}");
    }

    /// Takes each page by another plan, with writes between pages.
    fn check_paging(&mut self, spec: &Spec) {
        let naive = Naive::new(spec, self.collation);
        let mut place: Option<(String, Row)> = None;
        for _ in 0..6 {
            let mut plans = self.plans(&spec.to_query());
            let limit = self.generator.rng.usize(1..25);
            let mut page =
                plans.swap_remove(self.generator.rng.usize(..plans.len())).limit(limit as u64);
            let mut expected = naive.run(&self.state);
            if let Some((cursor, last)) = &place {
                page = page.start_at(cursor.parse::<Cursor>().unwrap());
                expected.retain(|row| naive.is_after(row, last));
            }
            expected.truncate(limit);
            let mut results = self.db.query(page).unwrap();
            self.write(2);
            assert_gives(&mut results, &expected, spec);
            let Some(last) = expected.pop() else { return };
            place = Some((results.cursor().to_string(), last));
        }
    }
}

fn agree(collation: Collation, first_seed: u64) {
    let stores =
        std::env::var("KINDRED_QUERY_STORES").map_or(12, |count| count.parse().expect("a number"));
    let mut telling_runs = 0;
    for seed in (first_seed..).take(stores) {
        println!("seed {seed}");
        let mut trial = Trial::new(seed, collation);
        trial.write(100);
        for _ in 0..5 {
            trial.live_a_while();
            for number in 0..30 {
                let spec = trial.generator.query();
                trial.check_every_plan(&spec);
                if number % 5 == 0 {
                    trial.check_paging(&spec);
                }
            }
        }
        telling_runs += trial.telling_runs;
    }
    println!("{telling_runs} runs read an index and gave several results");
    assert!(telling_runs > 50 * stores);
}

#[test]
fn every_plan_agrees_with_the_naive_evaluator_under_the_natural_collation() {
    agree(Collation::Natural, 0);
}

#[test]
fn every_plan_agrees_with_the_naive_evaluator_under_the_datastore_collation() {
    agree(Collation::Datastore, 1_000_000);
}
