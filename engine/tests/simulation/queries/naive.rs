//! What a query means, worked out from decoded values with no codes, plans or indexes.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use kindred_db::{Collation, Filter, Key, Op, Properties, Query, Value};

pub type Datum = Value<'static>;

pub const KEY: &str = "__key__";

#[derive(Clone, Debug)]
pub struct Test {
    pub name: &'static str,
    pub op: Op,
    pub operands: Vec<Datum>,
}

#[derive(Clone, Debug)]
pub enum Tree {
    Test(Test),
    All(Vec<Tree>),
    Any(Vec<Tree>),
}

#[derive(Clone, Debug)]
pub struct Spec {
    pub kind: Option<&'static str>,
    pub namespace: &'static str,
    pub filter: Tree,
    /// Each property, and whether it descends.
    pub order: Vec<(&'static str, bool)>,
    pub selection: Option<Vec<&'static str>>,
    pub distinct: Vec<&'static str>,
}

#[derive(Clone, Debug)]
pub struct Row {
    pub key: Key,
    pub properties: Properties,
    sort_values: Vec<Datum>,
}

impl Tree {
    fn to_filter(&self) -> Filter {
        match self {
            Self::Test(Test { name, op: op @ (Op::In | Op::NotIn), operands }) => {
                Filter::new(name, *op, Value::array(operands.clone()))
            }
            Self::Test(Test { name, op, operands }) => Filter::new(name, *op, operands[0].clone()),
            Self::All(parts) => Filter::all(parts.iter().map(Self::to_filter)),
            Self::Any(parts) => Filter::any(parts.iter().map(Self::to_filter)),
        }
    }

    fn branches(&self) -> Vec<Vec<Test>> {
        match self {
            Self::Test(test) => vec![vec![test.clone()]],
            Self::Any(parts) => parts.iter().flat_map(Self::branches).collect(),
            Self::All(parts) => parts.iter().fold(vec![Vec::new()], |so_far, part| {
                let extend = |start: Vec<Test>| {
                    part.branches().into_iter().map(move |end| [start.clone(), end].concat())
                };
                so_far.into_iter().flat_map(extend).collect()
            }),
        }
    }
}

impl Spec {
    pub fn to_query(&self) -> Query {
        let mut query = self.kind.map_or_else(Query::kindless, Query::kind);
        query = query
            .namespace(self.namespace)
            .matching(self.filter.to_filter())
            .distinct_on(&self.distinct);
        for &(name, descends) in &self.order {
            query = if descends { query.order_by_desc(name) } else { query.order_by(name) };
        }
        self.selection.iter().fold(query, Query::select)
    }
}

/// The values under `path`, of which a dot may be part of a name or lead into an embedded entity.
pub fn values(properties: &Properties, path: &str, is_natural: bool) -> Vec<Datum> {
    let mut found = Vec::new();
    for (name, property) in properties.iter() {
        let elements =
            property.value.as_array().map_or_else(|| vec![property.clone()], <[_]>::to_vec);
        for element in elements.into_iter().filter(|element| is_natural || !element.unindexed) {
            match (path.strip_prefix(&format!("{name}.")), element.value.as_entity()) {
                _ if name == path => found.push(element.value.into_owned()),
                (Some(inner), Some(embedded)) => {
                    found.extend(values(&embedded.properties, inner, is_natural))
                }
                _ => {}
            }
        }
    }
    found
}

pub struct Naive<'a> {
    spec: &'a Spec,
    is_natural: bool,
    branches: Vec<Vec<Test>>,
    columns: Vec<(&'static str, bool)>,
    /// How many columns tell results apart.
    identifying: usize,
}

fn is_equality(test: &Test) -> bool {
    matches!(test.op, Op::Eq | Op::In)
}

impl<'a> Naive<'a> {
    pub fn new(spec: &'a Spec, collation: Collation) -> Self {
        let (is_natural, branches) = (collation == Collation::Natural, spec.filter.branches());
        let mut naive = Self { spec, is_natural, branches, columns: Vec::new(), identifying: 0 };
        let ordered = spec
            .order
            .iter()
            .position(|(name, _)| *name == KEY)
            .map_or(spec.order.len(), |key| key + 1);
        let mut columns: Vec<_> = spec.order[..ordered]
            .iter()
            .copied()
            .filter(|(name, _)| !naive.is_constant(name))
            .collect();

        let sorted = |mut names: Vec<&'static str>| {
            names.sort_unstable();
            names
        };
        let is_ranged = |name: &&str| {
            let has_it = |branch: &Vec<Test>| {
                branch.iter().any(|test| test.name == *name && !is_equality(test))
            };
            *name != KEY && columns.is_empty() && naive.branches.iter().all(has_it)
        };
        let ranged = sorted(
            naive.branches.iter().flatten().map(|test| test.name).filter(is_ranged).collect(),
        );
        let leading = ranged.iter().copied().filter(|name| spec.distinct.contains(name));
        let rest = leading
            .chain(sorted(spec.distinct.clone()))
            .chain(ranged.clone())
            .chain(sorted(spec.selection.clone().unwrap_or_default()))
            .chain([KEY]);
        columns.extend(rest.map(|name| (name, false)));
        for (name, descends) in columns {
            if !naive.is_constant(name) && naive.columns.iter().all(|(known, _)| *known != name) {
                naive.columns.push((name, descends));
            }
        }
        let counts =
            |(name, _): &&(&str, bool)| spec.distinct.is_empty() || spec.distinct.contains(name);
        naive.identifying = naive.columns.iter().filter(counts).count();
        naive
    }

    /// Whether equality filters leave every result the same value to be sorted by.
    fn is_constant(&self, name: &str) -> bool {
        let fixed = |branch: &Vec<Test>| {
            let single = |test: &Test| {
                let operands = self.distinct(test.operands.clone());
                (is_equality(test) && operands.len() == 1).then(|| operands[0].clone())
            };
            let fixed: Option<Vec<_>> =
                branch.iter().filter(|test| test.name == name).map(single).collect();
            self.distinct(fixed.unwrap_or_default())
        };
        let first = fixed(&self.branches[0]);
        let is_selected = self.spec.selection.iter().flatten().any(|selected| *selected == name);
        name != KEY
            && (first.len() == 1 || first.len() > 1 && !is_selected)
            && self.branches.iter().all(|branch| self.are_same(&fixed(branch), &first))
    }

    fn are_same(&self, left: &[Datum], right: &[Datum]) -> bool {
        left.len() == right.len()
            && left.iter().zip(right).all(|(left, right)| self.compare(left, right).is_eq())
    }

    fn distinct(&self, values: Vec<Datum>) -> Vec<Datum> {
        values.into_iter().fold(Vec::new(), |mut kept, value| {
            let is_new = kept.iter().all(|known| self.compare(known, &value).is_ne());
            kept.extend(is_new.then_some(value));
            kept
        })
    }

    fn class(&self, value: &Datum) -> u8 {
        let (natural, datastore) = match value {
            Value::Null => (0, 0),
            Value::Boolean(_) => (1, 2),
            Value::Integer(_) => (2, 1),
            Value::Double(double) => (if double.is_nan() { 3 } else { 2 }, 4),
            Value::Timestamp(_) => (4, 1),
            Value::String(_) => (5, 3),
            Value::Blob(_) => (6, 3),
            Value::GeoPoint(_) => (7, 5),
            Value::Key(_) => (8, 6),
            other => unreachable!("{other:?} is not generated"),
        };
        if self.is_natural { natural } else { datastore }
    }

    fn compare(&self, left: &Datum, right: &Datum) -> Ordering {
        let whole =
            |value: &Datum| value.as_i64().or(value.as_timestamp().map(|time| time.unix_micros()));
        let bytes = |value: &Datum| {
            value.as_blob().or(value.as_str().map(str::as_bytes)).map(<[u8]>::to_vec)
        };
        let doubles = |left: f64, right: f64| {
            left.partial_cmp(&right).unwrap_or(left.is_nan().cmp(&right.is_nan()))
        };
        let mixed = |integer: i64, double: f64| {
            i128::from(integer).cmp(&(double.floor() as i128)).then(doubles(double.floor(), double))
        };
        self.class(left).cmp(&self.class(right)).then_with(|| match (left, right) {
            (Value::Boolean(left), Value::Boolean(right)) => left.cmp(right),
            (Value::Double(left), Value::Double(right)) => doubles(*left, *right),
            (Value::Integer(left), Value::Double(right)) => mixed(*left, *right),
            (Value::Double(left), Value::Integer(right)) => mixed(*right, *left).reverse(),
            (Value::GeoPoint(left), Value::GeoPoint(right)) => {
                doubles(left.latitude(), right.latitude())
                    .then(doubles(left.longitude(), right.longitude()))
            }
            (Value::Key(left), Value::Key(right)) => left.cmp(right),
            _ => (whole(left), bytes(left)).cmp(&(whole(right), bytes(right))),
        })
    }

    fn passes(&self, test: &Test, value: &Datum) -> bool {
        let is_listed = test.operands.iter().any(|operand| self.compare(value, operand).is_eq());
        let order = || {
            let operand = &test.operands[0];
            (!self.is_natural || self.class(value) == self.class(operand))
                .then(|| self.compare(value, operand))
        };
        let keys = || value.as_key().zip(test.operands[0].as_key()).unwrap();
        match test.op {
            Op::Eq | Op::In => is_listed,
            Op::Ne | Op::NotIn if self.is_natural && *value == Value::Null => {
                test.operands.is_empty()
            }
            Op::Ne | Op::NotIn => !is_listed,
            Op::Lt => order().is_some_and(Ordering::is_lt),
            Op::Le => order().is_some_and(Ordering::is_le),
            Op::Gt => order().is_some_and(Ordering::is_gt),
            Op::Ge => order().is_some_and(Ordering::is_ge),
            Op::HasAncestor => keys().0.starts_with(keys().1),
            _ => keys().0.parent().as_ref() == Some(keys().1),
        }
    }

    fn rows_of_branch(&self, branch: &[Test], key: &Key, entity: &Properties) -> Vec<Row> {
        let is_missing = |name| name != KEY && values(entity, name, self.is_natural).is_empty();
        let all = |name| match name {
            KEY => vec![key.into()],
            _ if self.is_natural && is_missing(name) => vec![Value::Null],
            _ => self.distinct(values(entity, name, self.is_natural)),
        };
        let matched = |name| {
            let (equalities, others): (Vec<_>, Vec<_>) =
                branch.iter().filter(|test| test.name == name).partition(|test| is_equality(test));
            let mut matched = all(name);
            matched.retain(|value| match others.is_empty() {
                true => {
                    equalities.is_empty() || equalities.iter().any(|test| self.passes(test, value))
                }
                false => others.iter().all(|test| self.passes(test, value)),
            });
            matched.sort_by(|left, right| self.compare(left, right));
            matched
        };
        let is_met = |test: &Test| {
            !matched(test.name).is_empty()
                && all(test.name).iter().any(|value| self.passes(test, value))
        };
        if !branch.iter().all(is_met) {
            return Vec::new();
        }
        let mut choices = vec![BTreeMap::new()];
        for &name in self.spec.selection.iter().flatten() {
            let extend = |choice: BTreeMap<&'static str, Datum>| {
                matched(name)
                    .into_iter()
                    .map(move |value| choice.clone().into_iter().chain([(name, value)]).collect())
            };
            choices = choices.into_iter().flat_map(extend).collect();
        }
        let row = |choice: BTreeMap<&'static str, Datum>| {
            let value = |&(name, descends): &(&'static str, bool)| {
                let mut matched = matched(name).into_iter();
                choice.get(name).cloned().or(if descends {
                    matched.next_back()
                } else {
                    matched.next()
                })
            };
            let sort_values = self.columns.iter().map(value).collect::<Option<_>>()?;
            let properties = if self.spec.selection.is_some() {
                choice.into_iter().filter(|(name, _)| !is_missing(name)).collect()
            } else {
                entity.clone()
            };
            Some(Row { key: key.clone(), properties, sort_values })
        };
        choices.into_iter().filter_map(row).collect()
    }

    fn order(&self, left: &Row, right: &Row, columns: usize) -> Ordering {
        let pairs =
            left.sort_values.iter().zip(&right.sort_values).zip(&self.columns).take(columns);
        let mut orders = pairs.map(|((left, right), (_, descends))| {
            if *descends { self.compare(right, left) } else { self.compare(left, right) }
        });
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }

    pub fn is_after(&self, row: &Row, other: &Row) -> bool {
        self.order(row, other, self.identifying).is_gt()
    }

    pub fn run(&self, state: &BTreeMap<Key, Properties>) -> Vec<Row> {
        let is_ours = |key: &Key| {
            key.namespace() == self.spec.namespace
                && self.spec.kind.is_none_or(|kind| kind == key.kind())
        };
        let mut rows = Vec::new();
        for (key, entity) in state.iter().filter(|(key, _)| is_ours(key)) {
            let mut own: Vec<Row> = self
                .branches
                .iter()
                .flat_map(|branch| self.rows_of_branch(branch, key, entity))
                .collect();
            own.sort_by(|left, right| self.order(left, right, usize::MAX));
            let first = rows.len();
            for row in own {
                let is_new =
                    rows[first..].iter().all(|known: &Row| known.properties != row.properties);
                rows.extend(is_new.then_some(row));
            }
        }
        rows.sort_by(|left, right| self.order(left, right, usize::MAX));
        rows.dedup_by(|later, earlier| !self.is_after(later, earlier));
        rows
    }
}
