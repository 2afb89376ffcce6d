//! GQL, the query language of Cloud Datastore. A statement becomes the [`Query`] that it stands for.

mod changes;
mod columns;
mod conditions;
mod parser;
mod statement;
mod tokens;
mod values;

use std::collections::BTreeMap;
use std::str::FromStr;

use kindred_format::entity::{Properties, Property};
use kindred_format::key::Partition;
use serde::Serialize;

use self::parser::Parser;
use super::{Aggregate, Change, Cursor, Query, invalid};
use crate::{Error, Result};

const MAX_GQL_BYTES: usize = 1 << 20;

/// A GQL text, with the values of its parameters. A bound value is never read as GQL, so bind all
/// that comes from users. For a text with no parameters, `text.parse::<Query>()` does the same.
///
/// The manual's `docs/queries.md` has the grammar. These spellings work too:
///
/// - `a IN ARRAY(1, 2)`, `1 IN a`, `k HAS DESCENDANT __key__`, and text in double quotes. Keywords are in any
///   case.
/// - A key may start with `PROJECT('p'),` and `NAMESPACE('n'),`.
/// - With groups, `HAVING` and `ORDER BY` take figures. `GROUP BY 1` and `ORDER BY 2` count the selected
///   columns.
/// - App Engine's `ANCESTOR IS k`, `:name`, `LIMIT 5, 20` and `DATETIME('2026-01-31 12:00:00')`. Its `DATETIME`,
///   `DATE` and `TIME` are in UTC, and take a text or numbers.
///
/// After `SET`, `COALESCE` gives the first value that is not null. `DECIMAL(a)` and `DATETIME(a)` convert what
/// they can, and leave other values as they are.
///
/// ```
/// # use kindred_db::{Gql, Op, Query};
/// let text = "SELECT * FROM Order WHERE status = @status ORDER BY total DESC LIMIT @1";
/// let query = Gql::new(text).bind("status", "open").bind("1", 20).query()?;
///
/// let built = Query::kind("Order").filter("status", Op::Eq, "open").order_by_desc("total");
/// assert_eq!(query, built.limit(20));
/// # Ok::<(), kindred_db::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Gql<'a> {
    text: &'a str,
    bindings: BTreeMap<String, Binding>,
    partition: Option<[String; 3]>,
    allows_literals: bool,
}

#[derive(Clone, Debug)]
enum Binding {
    Value {
        value: Property<'static>,
        size_bytes: usize,
    },
    Cursor(Cursor),
    /// Why a value could not be taken.
    Invalid(String),
}

/// What a GQL text asks for.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Statement {
    /// The entities, or their groups.
    pub query: Query,
    /// The figures to give in place of the entities, if there are no groups. Pass them to [`Db::aggregate`](crate::Db::aggregate).
    pub aggregates: Vec<Aggregate>,
    /// The name of each figure: the one after `AS`, or else `property_1`, `property_2` and so on.
    pub aliases: Vec<String>,
    /// What an `UPDATE` or a `DELETE` does to the entities. Pass it to [`Db::change`](crate::Db::change).
    pub change: Option<Change>,
}

impl<'a> Gql<'a> {
    /// A text of at most 1 MiB, which is not read until it is parsed.
    pub fn new(text: &'a str) -> Self {
        Self { text, bindings: BTreeMap::new(), partition: None, allows_literals: true }
    }

    /// Gives the parameter `@name` a value. The name of `@1` is `"1"`.
    pub fn bind(mut self, name: &str, value: impl Serialize) -> Self {
        let binding = |value: Property<'static>| {
            let elements = value.value.as_array().map_or(0, size_of_val);
            let size_bytes = elements + Properties::new().with("v", value.clone()).size_bytes();
            Binding::Value { value, size_bytes }
        };
        let refusal = |cause: crate::MismatchError| Binding::Invalid(cause.to_string());
        self.bindings
            .insert(name.to_owned(), Property::from_serde(&value).map_or_else(refusal, binding));
        self
    }

    /// Makes `@name` a cursor, at which the query starts with `OFFSET @name` or ends with `LIMIT @name`.
    pub fn bind_cursor(mut self, name: &str, cursor: Cursor) -> Self {
        self.bindings.insert(name.to_owned(), Binding::Cursor(cursor));
        self
    }

    /// Looks in `namespace`, which is then also that of each `KEY(…)` that names none.
    pub fn namespace(self, namespace: &str) -> Self {
        let [project, database, _] = self.partition.unwrap_or_default();
        Self { partition: Some([project, database, namespace.to_owned()]), ..self }
    }

    /// The same for a namespace of another project or database.
    pub fn partition(self, partition: Partition<'_>) -> Self {
        Self { partition: Query::kindless().partition(partition).partition, ..self }
    }

    /// With `false`, refuses values that are written in the text rather than bound.
    pub fn allow_literals(self, allows_literals: bool) -> Self {
        Self { allows_literals, ..self }
    }

    /// Reads the text. An error is an [`Error::InvalidGql`], with the line and the column.
    pub fn parse(&self) -> Result<Statement> {
        if self.text.len() > MAX_GQL_BYTES {
            return Err(fault(
                self.text,
                0,
                "the text has more than 1 MiB; bind large values as parameters",
            ));
        }
        Parser::new(self)?.statement()
    }

    /// The same, for a text that changes nothing. Run one that has figures with [`Db::rows`](crate::Db::rows).
    pub fn query(&self) -> Result<Query> {
        let Statement { query, aggregates, aliases, change: None } = self.parse()? else {
            return Err(invalid("the GQL changes entities; use Gql::parse and Db::change"));
        };
        Ok(aliases.iter().zip(aggregates).fold(query, |query, (name, it)| query.figure(name, it)))
    }
}

/// The names of the parameters in `text`.
#[cfg(feature = "internals")]
pub fn parameters(text: &str) -> Result<std::collections::BTreeSet<&str>> {
    let (mut names, mut from) = (std::collections::BTreeSet::new(), 0);
    loop {
        let (token, _, end) = tokens::next(text, from)?;
        match token {
            tokens::Token::End => return Ok(names),
            tokens::Token::Parameter(name) => _ = names.insert(name),
            _ => {}
        }
        from = end;
    }
}

impl FromStr for Query {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Gql::new(text).query()
    }
}

#[cold]
fn fault(text: &str, offset: usize, reason: impl Into<String>) -> Error {
    let lines = text[..offset].split('\n');
    let column = lines.clone().next_back().unwrap_or_default().chars().count() + 1;
    Error::InvalidGql { reason: reason.into(), line: lines.count(), column, offset }
}
