//! The clauses of a statement.

use super::columns::{Column, Content};
use super::parser::Parser;
use super::tokens::Token;
use super::{Binding, Statement};
use crate::Result;
use crate::query::builder::Grouping;
use crate::query::{Cursor, Query};
use crate::record::Direction;

enum Position {
    Count(u64),
    Cursor(Cursor),
}

impl Parser<'_> {
    pub fn statement(mut self) -> Result<Statement> {
        let (query, change) = if self.eat("AGGREGATE")? {
            let columns = self.list(|inner| match inner.is_at_figure() {
                true => inner.column(),
                false => Err(inner.expected("COUNT, COUNT_UP_TO, SUM, AVG, MIN or MAX")),
            })?;
            self.expect("OVER")?;
            let start = self.start;
            let query = self
                .in_parentheses(|inner| inner.expect("SELECT").and_then(|()| inner.selection()))?;
            if query.has_figures() || !self.figures.is_empty() {
                return Err(self.fault_at(start, "this query must give entities, and no figures"));
            }
            self.names_of(columns).map(|_| (query, None))?
        } else if self.eat("UPDATE")? {
            self.update().map(|(query, change)| (query, Some(change)))?
        } else if self.eat("DELETE")? {
            self.delete().map(|(query, change)| (query, Some(change)))?
        } else {
            self.expect("SELECT")?;
            (self.selection()?, None)
        };
        self.eat(";")?;
        if self.token != Token::End {
            return Err(self.expected(
                "the end, or the next of FROM, WHERE, GROUP BY, HAVING, ORDER BY, LIMIT and OFFSET",
            ));
        }
        let (aliases, aggregates) = self.figures.into_iter().unzip();
        Ok(Statement { query, aggregates, aliases, change })
    }

    /// The names of `columns`, whose figures are added to the statement's.
    fn names_of(&mut self, columns: Vec<Column>) -> Result<Vec<String>> {
        let mut numbered = (1..).map(|number| format!("property_{number}"));
        let name = |Column { start, content, alias }| match (self.aggregate(&content), content) {
            (Some(aggregate), _) => {
                let name = alias.or_else(|| (!self.is_grouped).then(|| numbered.next())?);
                self.add_figure(start, name.unwrap_or_else(|| aggregate.to_string()), aggregate)
            }
            (None, Content::Property(path)) => Ok(self.resolve(&path)),
            (None, _) => unreachable!("what is no property is a figure"),
        };
        columns.into_iter().map(name).collect()
    }

    /// What follows SELECT.
    fn selection(&mut self) -> Result<Query> {
        let is_distinct = !self.is_followed_by(",") && self.eat("DISTINCT")?;
        let distinct_on = (is_distinct && self.is_call("ON")).then(|| {
            self.take()?;
            self.in_parentheses(|inner| inner.list(Self::path))
        });
        let (distinct_on, start) = (distinct_on.transpose()?, self.start);
        let columns = match &self.token {
            Token::Symbol("*") if !is_distinct || distinct_on.is_some() => {
                self.take().map(|_| Vec::new())?
            }
            Token::Word(_) | Token::Name(_) | Token::Text(_)
                if !self.is("FROM") || self.is_followed_by("FROM") || self.is_followed_by(",") =>
            {
                self.list(Self::column)?
            }
            _ => {
                return Err(self.expected(if is_distinct {
                    "property names"
                } else {
                    "* or property names"
                }));
            }
        };
        if self.eat("FROM")? {
            self.kind = Some(self.name("a kind")?);
        }
        let mut query = self.filtered()?;
        self.is_grouped = self.eat("GROUP")?;
        let names = self.names_of(columns)?;
        let has_only_figures = !self.is_grouped && !self.figures.is_empty();
        if has_only_figures && (is_distinct || names.len() > self.figures.len()) {
            return Err(self.fault_at(start, "properties beside figures need GROUP BY"));
        } else if self.is_grouped && (is_distinct || names.is_empty()) {
            return Err(self.fault_at(
                start,
                "with GROUP BY, select what is grouped by and figures, with no DISTINCT",
            ));
        }

        let selected = if has_only_figures { &[][..] } else { &names };
        let mut grouping = Grouping::default();
        if self.is_grouped {
            self.expect("BY")?;
            grouping.by = self.list(|inner| inner.name_or_number(selected))?;
            grouping.having =
                self.eat("HAVING")?.then(|| self.filters()).transpose()?.unwrap_or_default();
        }
        self.order(&mut query, |inner| inner.name_or_number(selected))?;
        self.bounds(&mut query)?;
        if self.is_grouped {
            query.grouping =
                Some(Grouping { figures: std::mem::take(&mut self.figures), ..grouping }.into());
        }
        query.distinct_on = match distinct_on {
            Some(paths) => paths.iter().map(|path| self.resolve(path)).collect(),
            None if is_distinct => names.clone(),
            None => Vec::new(),
        };
        query.selection = (!selected.is_empty()).then_some(names);
        Ok(query)
    }

    /// The entities of the kind that has been read, as far as any WHERE keeps them.
    pub fn filtered(&mut self) -> Result<Query> {
        let filters = self.eat("WHERE")?.then(|| self.filters()).transpose()?.unwrap_or_default();
        let (kind, partition) = (self.kind.clone(), self.gql.partition.clone());
        Ok(Query { kind, partition, filters, ..Query::kindless() })
    }

    pub fn order(
        &mut self,
        query: &mut Query,
        name: impl Fn(&mut Self) -> Result<String>,
    ) -> Result<()> {
        if self.eat("ORDER")? {
            self.expect("BY")?;
            query.order = self.list(|inner| {
                let name = name(inner)?;
                let descends = !inner.eat("ASC")? && inner.eat("DESC")?;
                Ok((name, if descends { Direction::Backward } else { Direction::Forward }))
            })?;
        }
        Ok(())
    }

    /// Reads any LIMIT and OFFSET.
    pub fn bounds(&mut self, query: &mut Query) -> Result<()> {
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
        Ok(())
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

    pub fn count(&mut self) -> Result<u64> {
        let start = self.start;
        let count =
            self.simple_value("a number")?.value.as_i64().and_then(|count| count.try_into().ok());
        count
            .ok_or_else(|| self.fault_at(start, "this must be a whole number that is not negative"))
    }
}
