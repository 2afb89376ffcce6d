//! The clauses of a statement.

use super::parser::Parser;
use super::tokens::Token;
use super::{Binding, Statement};
use crate::Result;
use crate::query::{Aggregate, Cursor, Query};
use crate::record::Direction;

const MAX_AGGREGATES: usize = 100;

type Path = Vec<String>;

/// An aggregate whose property is not known for sure until the kind has been read.
struct Figure {
    start: usize,
    function: Function,
    alias: Option<String>,
}

enum Function {
    Plain(Aggregate),
    Of(fn(String) -> Aggregate, Path),
}

enum Position {
    Count(u64),
    Cursor(Cursor),
}

impl Parser<'_> {
    pub fn statement(mut self) -> Result<Statement> {
        let (query, figures) = if self.eat("AGGREGATE")? {
            let figures = self.list(Self::figure)?;
            self.expect("OVER")?;
            (
                self.in_parentheses(|inner| {
                    inner.expect("SELECT").and_then(|()| inner.selection())
                })?,
                figures,
            )
        } else {
            self.expect("SELECT")?;
            if ["COUNT", "COUNT_UP_TO", "SUM", "AVG"].iter().any(|function| self.is_call(function))
            {
                let figures = self.list(Self::figure)?;
                (self.clauses()?, figures)
            } else {
                (self.selection()?, Vec::new())
            }
        };
        self.eat(";")?;
        if self.token != Token::End {
            return Err(
                self.expected("the end, or the next of FROM, WHERE, ORDER BY, LIMIT and OFFSET")
            );
        }

        let mut statement = Statement { query, aggregates: Vec::new(), aliases: Vec::new() };
        let mut default_aliases = (1..).map(|number| format!("property_{number}"));
        for Figure { start, function, alias } in figures {
            let alias = alias.or_else(|| default_aliases.next()).unwrap_or_default();
            if statement.aliases.contains(&alias) {
                return Err(self.fault_at(
                    start,
                    format!("two figures are named {alias:?}; give one another name with AS"),
                ));
            } else if statement.aliases.len() == MAX_AGGREGATES {
                return Err(self.fault_at(
                    start,
                    format!("a statement can have at most {MAX_AGGREGATES} figures"),
                ));
            }
            statement.aliases.push(alias);
            statement.aggregates.push(match function {
                Function::Plain(aggregate) => aggregate,
                Function::Of(aggregate, path) => aggregate(self.resolve(&path)),
            });
        }
        Ok(statement)
    }

    fn figure(&mut self) -> Result<Figure> {
        let start = self.start;
        let function = if self.eat("COUNT")? {
            self.in_parentheses(|inner| inner.expect("*"))
                .map(|()| Function::Plain(Aggregate::Count))?
        } else if self.eat("COUNT_UP_TO")? {
            Function::Plain(Aggregate::CountUpTo(self.in_parentheses(Self::count)?))
        } else if self.eat("SUM")? {
            Function::Of(Aggregate::Sum, self.in_parentheses(Self::path)?)
        } else if self.eat("AVG")? {
            Function::Of(Aggregate::Average, self.in_parentheses(Self::path)?)
        } else {
            return Err(self.expected("COUNT(*), COUNT_UP_TO, SUM or AVG"));
        };
        let alias = self.eat("AS")?.then(|| self.name("a name")).transpose()?;
        Ok(Figure { start, function, alias })
    }

    /// What follows SELECT.
    fn selection(&mut self) -> Result<Query> {
        let is_distinct = !self.is_followed_by(",") && self.eat("DISTINCT")?;
        let distinct_on = (is_distinct && self.is_call("ON")).then(|| {
            self.take()?;
            self.in_parentheses(|inner| inner.list(Self::path))
        });
        let distinct_on = distinct_on.transpose()?;
        let selected = match &self.token {
            Token::Symbol("*") if !is_distinct || distinct_on.is_some() => {
                self.take().map(|_| None)?
            }
            Token::Word(_) | Token::Name(_) | Token::Text(_)
                if !self.is("FROM") || self.is_followed_by("FROM") || self.is_followed_by(",") =>
            {
                Some(self.list(Self::selected)?)
            }
            _ => {
                return Err(self.expected(if is_distinct {
                    "property names"
                } else {
                    "* or property names"
                }));
            }
        };
        let query = self.clauses()?;
        let resolve =
            |paths: &Vec<Path>| Vec::from_iter(paths.iter().map(|path| self.resolve(path)));
        let distinct_on = distinct_on.as_ref().or(selected.as_ref().filter(|_| is_distinct));
        let distinct_on = distinct_on.map(resolve).unwrap_or_default();
        Ok(Query { selection: selected.as_ref().map(resolve), distinct_on, ..query })
    }

    fn selected(&mut self) -> Result<Path> {
        let reason = if self.is_call("MIN") || self.is_call("MAX") {
            "GQL has no MIN or MAX; use ORDER BY with LIMIT 1"
        } else if ["COUNT", "SUM", "AVG"].iter().any(|function| self.is_call(function)) {
            "GQL has no groups, so a query gives either properties or figures"
        } else {
            return self.path();
        };
        Err(self.fault_at(self.start, reason))
    }

    fn clauses(&mut self) -> Result<Query> {
        if self.eat("FROM")? {
            self.kind = Some(self.name("a kind")?);
        }
        let mut query = Query {
            kind: self.kind.clone(),
            partition: self.gql.partition.clone(),
            ..Query::kindless()
        };
        if self.eat("WHERE")? {
            query.filters = self.filters()?;
        }
        if self.eat("ORDER")? {
            self.expect("BY")?;
            query.order = self.list(|inner| {
                let property = inner.property()?;
                let descends = !inner.eat("ASC")? && inner.eat("DESC")?;
                Ok((property, if descends { Direction::Backward } else { Direction::Forward }))
            })?;
        }
        let mut has_offset = false;
        if self.eat("LIMIT")? {
            let start = self.start;
            let mut positions = match self.eat("FIRST")? {
                true => self.in_parentheses(|inner| inner.list(Self::position))?,
                false => vec![self.position()?],
            };
            // As in MySQL, `LIMIT 5, 10` passes over five results.
            has_offset = positions.len() == 1 && self.eat(",")?;
            if has_offset {
                let (offset, cursor) = self.one_of_each(start, std::mem::take(&mut positions))?;
                (query.offset, query.start) = (offset.unwrap_or(0), cursor);
                positions.push(self.position()?);
            }
            (query.limit, query.end) = self.one_of_each(start, positions)?;
        }
        if !has_offset && self.eat("OFFSET")? {
            let (start, mut positions) = (self.start, vec![self.position()?]);
            if self.eat("+")? {
                positions.push(self.position()?);
            }
            let (offset, cursor) = self.one_of_each(start, positions)?;
            (query.offset, query.start) = (offset.unwrap_or(0), cursor);
        }
        Ok(query)
    }

    fn one_of_each(
        &self,
        start: usize,
        positions: Vec<Position>,
    ) -> Result<(Option<u64>, Option<Cursor>)> {
        let (mut count, mut cursor) = (None, None);
        for position in positions {
            let is_second = match position {
                Position::Count(given) => count.replace(given).is_some(),
                Position::Cursor(given) => cursor.replace(given).is_some(),
            };
            if is_second {
                return Err(self.fault_at(start, "this takes at most one number and one cursor"));
            }
        }
        Ok((count, cursor))
    }

    fn position(&mut self) -> Result<Position> {
        if let Token::Parameter(name) = self.token
            && let Some(Binding::Cursor(cursor)) = self.gql.bindings.get(name)
        {
            return self.take().map(|_| Position::Cursor(cursor.clone()));
        }
        self.count().map(Position::Count)
    }

    fn count(&mut self) -> Result<u64> {
        let start = self.start;
        let count =
            self.simple_value("a number")?.value.as_i64().and_then(|count| count.try_into().ok());
        count
            .ok_or_else(|| self.fault_at(start, "this must be a whole number that is not negative"))
    }
}
