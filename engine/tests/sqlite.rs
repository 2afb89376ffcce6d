//! Random statements give what SQLite gives, with and without indexes, and within any memory budget.
//!
//! `KINDRED_SQLITE_STORES` sets how many random stores are tried.

use fastrand::Rng;
use kindred_db::{Db, Error, Gql, Index, Key, Properties, Property, Value};
use kindred_harness::SimDisk;
use rusqlite::types::Value as Cell;
use rusqlite::{Connection, params_from_iter};

/// Two of integers, one of doubles and two of text. `id` tells the rows apart.
const COLUMNS: [&str; 5] = ["a", "b", "x", "s", "t"];
const TEXTS: [&str; 12] =
    ["", "a", "A", "ab", "aB", "abc", "b%", "b_c", "é", "éa", "abcdefgh", "ABCDEFGx"];
const PATTERNS: [&str; 12] =
    ["a%", "%b", "%B%", "_", "__", "a_c", "é%", "_a", "abcdefg%", "%", "ab", "%a%c%"];

struct Trial {
    rng: Rng,
    /// With no index, with some, and with some and very little memory.
    stores: [Db; 3],
    sqlite: Connection,
    last_id: i64,
}

fn cell(value: Option<Value<'_>>) -> Cell {
    match value.unwrap_or(Value::Null) {
        Value::Null => Cell::Null,
        Value::Integer(integer) => integer.into(),
        Value::Double(double) => double.into(),
        Value::String(text) => text.into_owned().into(),
        other => panic!("{other:?} was never stored"),
    }
}

impl Trial {
    fn new(seed: u64) -> Self {
        let open = |budget_bytes| {
            let options = SimDisk::new(seed).options().write_buffer_bytes(30_000);
            options.sort_budget_bytes(budget_bytes).open("/store").unwrap()
        };
        let sqlite = Connection::open_in_memory().unwrap();
        sqlite.execute("CREATE TABLE T (id, a, b, x, s, t)", []).unwrap();
        let stores = [1 << 28, 1 << 28, 6000].map(open);
        let mut trial = Self { rng: Rng::with_seed(seed), stores, sqlite, last_id: 0 };
        trial.insert(60);
        for _ in 0..5 {
            let names = trial.columns(1..4);
            trial.stores[1..]
                .iter()
                .for_each(|db| db.create_index(Index::new("T", &names)).unwrap());
        }
        trial
    }

    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.rng.usize(..choices.len())]
    }

    fn columns(&mut self, count: std::ops::Range<usize>) -> Vec<&'static str> {
        let mut all = COLUMNS.to_vec();
        self.rng.shuffle(&mut all);
        all[..self.rng.usize(count)].to_vec()
    }

    /// Quarters add up exactly in any order.
    fn value(&mut self, column: &str) -> Value<'static> {
        match column {
            "a" => self.rng.i64(-2..3).into(),
            "b" => self.rng.i64(-20..20).into(),
            "x" => (f64::from(self.rng.i8(-9..9)) / 4.0).into(),
            _ => self.pick(&TEXTS).into(),
        }
    }

    fn literal(&mut self, column: &str) -> String {
        let other_number = self.pick(&COLUMNS[..3]);
        match self.value(if COLUMNS[..3].contains(&column) { other_number } else { column }) {
            Value::Integer(integer) => integer.to_string(),
            Value::Double(double) => format!("{double:?}"),
            text => format!("'{}'", text.as_str().unwrap()),
        }
    }

    fn insert(&mut self, count: usize) {
        for _ in 0..count {
            self.last_id += 1;
            let mut entity = Properties::new().with("id", self.last_id);
            for column in COLUMNS {
                match self.rng.u8(..10) {
                    0 => {}
                    1 => entity.set(column, Value::Null),
                    2 => entity.set(column, Property::unindexed(self.value(column))),
                    _ => entity.set(column, self.value(column)),
                }
            }
            let cells = ["id"].into_iter().chain(COLUMNS).map(|name| cell(entity.get(name)));
            self.sqlite
                .execute("INSERT INTO T VALUES (?, ?, ?, ?, ?, ?)", params_from_iter(cells))
                .unwrap();
            let key = Key::id("T", self.last_id).unwrap();
            self.stores.iter().for_each(|db| drop(db.put(&key, &entity).unwrap()));
        }
    }

    fn condition(&mut self, depth: usize) -> String {
        let (column, not) = (self.pick(&COLUMNS), self.pick(&["", "", "NOT "]));
        let [one, other] = [(); 2].map(|()| self.literal(column));
        match self.rng.u8(..if depth < 2 { 12 } else { 8 }) {
            0 => format!("{column} IS {not}NULL"),
            1 => format!("{column} {not}IN ({one}, {other})"),
            2 => format!("{column} {not}BETWEEN {one} AND {other}"),
            3 => format!("{} {not}LIKE '{}'", self.pick(&["s", "t"]), self.pick(&PATTERNS)),
            4..8 => {
                format!("{column} {} {one}", self.pick(&["=", "=", "!=", "<", "<=", ">", ">="]))
            }
            _ => {
                let join = self.pick(&["AND", "AND", "OR"]);
                format!("({} {join} {})", self.condition(depth + 1), self.condition(depth + 1))
            }
        }
    }

    fn filter(&mut self) -> String {
        if self.rng.u8(..4) == 0 { String::new() } else { format!("WHERE {}", self.condition(0)) }
    }

    fn order(&mut self, names: &[&str]) -> String {
        let each = Vec::from_iter(
            names.iter().map(|name| format!("{name} {}", self.pick(&["ASC", "DESC"]))),
        );
        let (limit, offset) = (self.rng.u8(..20), self.rng.u8(..4));
        let bounds = self.rng.bool().then(|| format!("LIMIT {limit} OFFSET {offset}"));
        format!("ORDER BY {} {}", each.join(", "), bounds.unwrap_or_default())
    }

    /// In GQL and in SQL, where a sum of nothing is null and not 0.
    fn figure(&mut self) -> [String; 2] {
        let (any, number) = (self.pick(&COLUMNS), self.pick(&COLUMNS[..3]));
        let same = match self.rng.u8(..7) {
            0 => return [format!("SUM({number})"), format!("COALESCE(SUM({number}), 0)")],
            1 => "COUNT(*)".to_owned(),
            2 => format!("AVG({number})"),
            3 => format!("COUNT(DISTINCT {any})"),
            _ => format!("{}({any})", self.pick(&["MIN", "MAX", "COUNT"])),
        };
        [same.clone(), same]
    }

    fn select(&mut self) -> [String; 2] {
        let (filter, columns) = (self.filter(), self.columns(1..3));
        let (list, [first, second]) = (columns.join(", "), [(); 2].map(|()| self.figure()));
        let figures = |dialect: usize| format!("{} AS f, {} AS g", first[dialect], second[dialect]);
        match self.rng.u8(..6) {
            0 => [0, 1].map(|dialect| format!("SELECT {} FROM T {filter}", figures(dialect))),
            1 => {
                let order = self.order(&columns);
                [(); 2].map(|()| format!("SELECT DISTINCT {list} FROM T {filter} {order}"))
            }
            2 | 3 => {
                let having = self.pick(&[
                    "",
                    "",
                    "HAVING COUNT(*) > 1",
                    "HAVING MAX(b) > 0 OR MIN(x) IS NULL",
                ]);
                let leading = self.pick(&["f", "g", "COUNT(*)", columns[0]]);
                let order = self.order(&[&[leading][..], &columns].concat());
                let text = |figures| {
                    format!(
                        "SELECT {figures}, {list} FROM T {filter} GROUP BY {list} {having} {order}"
                    )
                };
                [0, 1].map(|dialect| text(figures(dialect)))
            }
            _ => {
                let sorted = [self.columns(0..3), vec!["id"]].concat();
                let order = self.order(&sorted);
                [(); 2].map(|()| format!("SELECT {list}, id FROM T {filter} {order}"))
            }
        }
    }

    fn change(&mut self) -> String {
        let assignments = self.pick(&[
            "b = b + 1",
            "a = b / 7, b = a * 3",
            "x = x * 2 - a, s = t",
            "t = NULL, b = COALESCE(b, a, 0) - (1 - a)",
            "s = 'ab'",
        ]);
        match self.rng.u8(..4) {
            0 => format!("DELETE FROM T WHERE {} AND a = 1", self.condition(0)),
            _ => format!("UPDATE T SET {assignments} {}", self.filter()),
        }
    }

    /// Says how many rows there were.
    fn compare(&self, [gql, sql]: [String; 2]) -> usize {
        let by_value = |cell| {
            if let Cell::Integer(integer) = cell { Cell::Real(integer as f64) } else { cell }
        };
        let mut statement = self.sqlite.prepare(&sql).unwrap();
        let width = statement.column_count();
        let expected =
            statement.query_map([], |row| (0..width).map(|it| row.get(it).map(by_value)).collect());
        let expected: Vec<Vec<Cell>> = expected.unwrap().map(Result::unwrap).collect();
        for (number, db) in self.stores.iter().enumerate() {
            let mut rows = db.rows(Gql::new(&gql).query().expect(&gql)).expect(&gql);
            let columns = rows.columns().to_vec();
            let cells = |row: Properties| {
                columns.iter().map(|name| by_value(cell(row.get(name)))).collect()
            };
            let found: Vec<Vec<Cell>> = rows.by_ref().map(|row| cells(row.expect(&gql))).collect();
            assert_eq!(found, expected, "store {number}: {gql}\n{}", rows.explain());
            assert!(number < 2 || rows.explain().sort_bytes <= 6000, "{gql}");
        }
        expected.len()
    }

    fn change_all(&self, text: &str) {
        let (expected, statement) =
            (self.sqlite.execute(text, []).unwrap(), Gql::new(text).parse().unwrap());
        for db in &self.stores {
            let count = db.change(&statement.query, statement.change.as_ref().unwrap());
            assert_eq!(
                count.map_err(|error: Error| error.to_string()),
                Ok(expected as u64),
                "{text}"
            );
        }
        self.compare([(); 2].map(|()| "SELECT a, b, x, s, t, id FROM T ORDER BY id".to_owned()));
    }
}

#[test]
fn random_queries_and_changes_agree_with_sqlite() {
    let stores =
        std::env::var("KINDRED_SQLITE_STORES").map_or(12, |count| count.parse().expect("a number"));
    let mut telling = 0;
    for seed in 0..stores {
        println!("seed {seed}");
        let mut trial = Trial::new(seed);
        for _ in 0..8 {
            trial.insert(15);
            let change = trial.change();
            trial.change_all(&change);
            for _ in 0..25 {
                let select = trial.select();
                telling += u64::from(trial.compare(select) > 1);
            }
        }
    }
    assert!(telling > 80 * stores, "only {telling} queries gave several rows");
}
