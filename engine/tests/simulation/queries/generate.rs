//! Random entities, indexes and queries, from few enough values that they often meet.

use fastrand::Rng;
use kindred_db::{GeoPoint, Index, Key, Op, Properties, Property, Timestamp, Value};

use super::naive::{Datum, KEY, Spec, Test, Tree};

const NAMES: [&str; 4] = ["a", "b", "c", "e.x"];

pub struct Generator {
    pub rng: Rng,
    pool: Vec<Datum>,
    roots: i64,
}

fn every_sort_of_value() -> Vec<Datum> {
    let long = |len: usize, end: &str| Value::from("x".repeat(len) + end);
    let integers = [i64::MIN, -1, 0, 1, 2, 3, (1 << 53) + 1, i64::MAX].map(Value::from);
    let doubles =
        [f64::NEG_INFINITY, -0.0, 0.0, 1.0, 1.5, (1u64 << 53) as f64, i64::MAX as f64, f64::NAN]
            .map(Value::from);
    let texts = ["", "a", "a\0", "a\u{1}", "ab", "é"].map(Value::from);
    // An index holds 256 bytes of a code, of which one is its tag and one its end.
    let long_texts = [
        long(254, ""),
        long(255, ""),
        long(255, "a"),
        long(256, ""),
        long(300, "a"),
        long(300, "b"),
    ];
    let others = [
        Value::Null,
        false.into(),
        true.into(),
        Value::blob(vec![b'a']),
        Value::blob(vec![0xff]),
        Timestamp::from_unix_micros(2).unwrap().into(),
        GeoPoint::new(1.0, -2.0).unwrap().into(),
        GeoPoint::new(1.0, 2.0).unwrap().into(),
        Key::id("A", 1).unwrap().into(),
        Key::id("A", 1).unwrap().child_name("B", "b").unwrap().into(),
    ];
    [&integers[..], &doubles, &texts, &long_texts, &others].concat()
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let (mut rng, mut pool) = (Rng::with_seed(seed), every_sort_of_value());
        // Neighbours are of a type, so that range filters find something under either collation.
        let (start, len) = (rng.usize(..pool.len()), [2, 4, 7, pool.len()][rng.usize(..4)]);
        pool.rotate_left(start);
        pool.truncate(len);
        Self { roots: [2, 6, 60][rng.usize(..3)], rng, pool }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    fn several<T>(&mut self, counts: &[usize], mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.pick(counts)).map(|_| make(self)).collect()
    }

    fn names(&mut self, counts: &[usize]) -> Vec<&'static str> {
        let mut names = NAMES.to_vec();
        self.rng.shuffle(&mut names);
        names.truncate(self.pick(counts));
        names
    }

    fn namespace(&mut self) -> &'static str {
        if self.one_in(12) { "other" } else { "" }
    }

    fn key_in(&mut self, namespace: &str, depths: &[usize]) -> Key {
        let mut key = Key::id(self.pick(&["A", "A", "B"]), self.rng.i64(1..=self.roots)).unwrap();
        for _ in 0..self.pick(depths) {
            let kind = if self.one_in(40) { "Rare" } else { self.pick(&["A", "A", "A", "B"]) };
            let id = self.rng.i64(1..=120 / self.roots);
            key = if id % 3 == 0 {
                key.child_name(kind, &format!("n{id}"))
            } else {
                key.child_id(kind, id * 9)
            }
            .unwrap();
        }
        key.in_namespace(namespace).unwrap()
    }

    pub fn key(&mut self) -> Key {
        let namespace = self.namespace();
        self.key_in(namespace, &[0, 1, 1, 1, 2])
    }

    fn value(&mut self) -> Datum {
        self.pool[self.rng.usize(..self.pool.len())].clone()
    }

    fn element(&mut self) -> Property<'static> {
        if self.one_in(15) { Property::unindexed(self.value()) } else { self.value().into() }
    }

    fn property(&mut self) -> Property<'static> {
        if self.one_in(5) {
            Value::array(self.several(&[0, 1, 2, 2, 3, 3, 3, 19], Self::element)).into()
        } else {
            self.element()
        }
    }

    pub fn entity(&mut self) -> Properties {
        let mut entity =
            Properties::new().with("filler", Value::blob(vec![0; self.pick(&[0, 100, 900])]));
        for name in self.names(&[2, 4, 4, 4]) {
            let embedded = |own: &mut Self| Properties::new().with("x", own.element());
            match name {
                "e.x" if self.one_in(2) => entity.set("e", embedded(self)),
                "e.x" if self.one_in(2) => {
                    entity.set("e", Value::array(self.several(&[1, 2], embedded)))
                }
                _ => entity.set(name, self.property()),
            }
        }
        entity
    }

    pub fn index(&mut self) -> Index {
        let mut names = self.names(&[0, 1, 1, 1, 2, 2, 2, 3]);
        if names.len() == 2 && self.one_in(5) {
            names[1] = names[0];
        }
        let index = Index::new("A", names);
        if self.one_in(4) { index.by_ancestor() } else { index }
    }

    fn test(&mut self, namespace: &str) -> Tree {
        use Op::{Eq, Ge, Gt, HasAncestor, HasParent, In, Le, Lt, Ne, NotIn};
        let (name, op) = match self.one_in(4) {
            true => (
                KEY,
                self.pick(&[
                    HasAncestor,
                    HasAncestor,
                    HasAncestor,
                    HasParent,
                    Eq,
                    In,
                    NotIn,
                    Ne,
                    Lt,
                    Le,
                    Gt,
                    Ge,
                ]),
            ),
            false => {
                (self.pick(&NAMES), self.pick(&[Eq, Eq, Eq, Eq, In, In, NotIn, Ne, Lt, Le, Gt, Ge]))
            }
        };
        let operand = |own: &mut Self| {
            if name == KEY { own.key_in(namespace, &[0, 0, 1]).into() } else { own.value() }
        };
        let operands = self
            .several(if matches!(op, In | NotIn) { &[0, 1, 2, 2, 3, 3, 5] } else { &[1] }, operand);
        Tree::Test(Test { name, op, operands })
    }

    fn tree(&mut self, namespace: &str, depth: usize) -> Tree {
        match depth {
            0 => Tree::All(self.several(&[0, 1, 1, 1, 2, 2, 3], |own| own.tree(namespace, 1))),
            1 if self.one_in(6) => Tree::Any(self.several(&[2, 3], |own| own.tree(namespace, 2))),
            2 if self.one_in(3) => Tree::All(self.several(&[2], |own| own.test(namespace))),
            _ => self.test(namespace),
        }
    }

    pub fn query(&mut self) -> Spec {
        let namespace = self.namespace();
        let mut order: Vec<_> = self
            .names(&[0, 0, 1, 1, 1, 2, 2, 3])
            .into_iter()
            .map(|name| (name, self.rng.bool()))
            .collect();
        let distinct = match self.one_in(6) {
            true if order.is_empty() => self.names(&[1, 2]),
            true => {
                order[..self.rng.usize(1..=order.len())].iter().map(|(name, _)| *name).collect()
            }
            false => Vec::new(),
        };
        if self.one_in(4) && (distinct.is_empty() || !order.is_empty()) {
            order.insert(self.rng.usize(distinct.len()..=order.len()), (KEY, self.rng.bool()));
        }
        Spec {
            kind: if self.one_in(5) {
                self.pick(&[None, Some("B"), Some("Rare")])
            } else {
                Some("A")
            },
            namespace,
            filter: self.tree(namespace, 0),
            order,
            selection: self.one_in(3).then(|| self.names(&[0, 1, 1, 2])),
            distinct,
        }
    }
}
