//! Queries, built or read from GQL.

use std::collections::BTreeMap;

use kindred_db::internals::gql_parameters;
use kindred_db::{Change, Gql, Op, Query, Statement};
use pyo3::prelude::*;

use crate::calls::{Result, guarded, misuse};
use crate::from_python::to_property;
use crate::key::PyKey;
use crate::link::given;
use crate::values::Place;

const OPERATORS: [(&str, Op); 12] = [
    ("=", Op::Eq),
    ("==", Op::Eq),
    ("!=", Op::Ne),
    ("<", Op::Lt),
    ("<=", Op::Le),
    (">", Op::Gt),
    (">=", Op::Ge),
    ("in", Op::In),
    ("not in", Op::NotIn),
    ("like", Op::Like),
    ("not like", Op::NotLike),
    ("missing", Op::Missing),
];

#[pyclass(name = "Query", module = "kindred._native", frozen, eq)]
#[derive(PartialEq)]
pub struct PyQuery {
    query: Query,
    change: Option<Change>,
}

impl PyQuery {
    pub fn to_read(&self) -> Result<&Query> {
        let refusal = || misuse("the GQL changes entities; run it with `execute`");
        self.change.is_none().then_some(&self.query).ok_or_else(refusal)
    }

    pub fn to_change(&self) -> Result<(&Query, &Change)> {
        let refusal = || misuse("`execute` takes an UPDATE or a DELETE; run this with `query`");
        Ok((&self.query, self.change.as_ref().ok_or_else(refusal)?))
    }

    fn with(&self, edit: impl FnOnce(Query) -> Query) -> Self {
        Self { query: edit(self.query.clone()), change: self.change.clone() }
    }
}

#[pymethods]
impl PyQuery {
    #[new]
    fn new(
        kind: Option<&str>,
        ancestor: Option<&PyKey>,
        parent: Option<&PyKey>,
        namespace: Option<&str>,
    ) -> Self {
        let query =
            given(kind.map_or_else(Query::kindless, Query::kind), namespace, Query::namespace);
        let query = given(query, ancestor.map(|key| &key.0), Query::ancestor);
        Self { query: given(query, parent.map(|key| &key.0), Query::parent), change: None }
    }

    #[staticmethod]
    fn gql(text: &str, values: BTreeMap<String, Bound<'_, PyAny>>) -> Result<Self> {
        guarded(|| {
            let (mut gql, used) = (Gql::new(text), gql_parameters(text)?);
            for (name, value) in &values {
                if !used.contains(name.as_str()) {
                    return Err(misuse(format!(
                        "the GQL has no parameter @{name}, for which a value is given"
                    )));
                }
                gql = gql.bind(name, to_property(value, Place::top(name))?);
            }
            Ok(match gql.parse()? {
                Statement { query, change: change @ Some(_), .. } => Self { query, change },
                Statement { query, aggregates, aliases, .. } => {
                    let figures = aliases.iter().zip(aggregates);
                    Self {
                        query: figures.fold(query, |query, (name, it)| query.figure(name, it)),
                        change: None,
                    }
                }
            })
        })
    }

    fn filter(&self, name: &str, operator: &str, value: &Bound<'_, PyAny>) -> Result<Self> {
        let Some(&(_, op)) = OPERATORS.iter().find(|(text, _)| text.eq_ignore_ascii_case(operator))
        else {
            let known = OPERATORS.map(|(text, _)| text);
            return Err(misuse(format!("there is no operator {operator:?}; use one of {known:?}")));
        };
        guarded(|| {
            to_property(value, Place::top(name))
                .map(|value| self.with(|it| it.filter(name, op, value)))
        })
    }

    #[pyo3(signature = (name, *, descending = false))]
    fn order_by(&self, name: &str, descending: bool) -> Self {
        self.with(|query| if descending { query.order_by_desc(name) } else { query.order_by(name) })
    }

    #[pyo3(signature = (*names))]
    fn select(&self, names: Vec<String>) -> Self {
        self.with(|query| if names.is_empty() { query.keys_only() } else { query.select(names) })
    }

    fn limit(&self, count: u64) -> Self {
        self.with(|query| query.limit(count))
    }

    fn offset(&self, count: u64) -> Self {
        self.with(|query| query.offset(count))
    }

    fn start_at(&self, cursor: Option<&str>) -> Result<Self> {
        let cursor = cursor.map(str::parse).transpose()?;
        Ok(self.with(|query| given(query, cursor, Query::start_at)))
    }

    fn end_at(&self, cursor: Option<&str>) -> Result<Self> {
        let cursor = cursor.map(str::parse).transpose()?;
        Ok(self.with(|query| given(query, cursor, Query::end_at)))
    }
}
