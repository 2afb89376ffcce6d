//! `UPDATE` and `DELETE`.

use super::parser::Parser;
use crate::Result;
use crate::query::change::{Expression, Operator};
use crate::query::{Change, Query};

/// Bounds how deeply the expressions of one statement can be nested, too.
const MAX_TERMS: usize = 200;

/// Those that bind least come first.
const OPERATORS: [[Operator; 2]; 2] =
    [[Operator::Add, Operator::Subtract], [Operator::Multiply, Operator::Divide]];

impl Parser<'_> {
    /// What follows UPDATE.
    pub fn update(&mut self) -> Result<(Query, Change)> {
        self.kind = Some(self.name("a kind")?);
        self.expect("SET")?;
        let assignments = self.list(|inner| {
            let property = inner.property()?;
            inner.expect("=")?;
            Ok((property, inner.expression(0)?))
        })?;
        let assign =
            |change: Change, (name, expression): (String, _)| change.assign(&name, expression);
        Ok((self.entities()?, assignments.into_iter().fold(Change::new(), assign)))
    }

    /// What follows DELETE.
    pub fn delete(&mut self) -> Result<(Query, Change)> {
        self.expect("FROM")?;
        self.kind = Some(self.name("a kind")?);
        Ok((self.entities()?, Change::delete()))
    }

    fn entities(&mut self) -> Result<Query> {
        let mut query = self.filtered()?;
        self.order(&mut query, Self::property)?;
        self.bounds(&mut query).map(|()| query)
    }

    fn expression(&mut self, level: usize) -> Result<Expression> {
        let Some(operators) = OPERATORS.get(level) else { return self.term() };
        let mut left = self.expression(level + 1)?;
        while let Some(&operator) = operators.iter().find(|it| self.is(&it.to_string())) {
            self.take()?;
            left = Expression::Arithmetic(operator, [left, self.expression(level + 1)?].into());
        }
        Ok(left)
    }

    fn term(&mut self) -> Result<Expression> {
        self.terms += 1;
        if self.terms > MAX_TERMS {
            return Err(self
                .fault_at(self.start, format!("a statement can have at most {MAX_TERMS} terms")));
        }
        let inner = |parser: &mut Self| parser.in_parentheses(|inner| inner.expression(0));
        if self.is("(") {
            inner(self)
        } else if self.is_call("COALESCE") {
            self.take()?;
            self.in_parentheses(|inner| inner.list(|it| it.expression(0))).map(Expression::Coalesce)
        } else if self.is_call_on_name("DECIMAL") {
            self.take().and_then(|_| inner(self)).map(|it| Expression::Decimal(it.into()))
        } else if self.is_call_on_name("DATETIME") {
            self.take().and_then(|_| inner(self)).map(|it| Expression::Time(it.into()))
        } else if self.is_at_value() {
            self.value().map(Expression::Value)
        } else if self.eat("MISSING")? {
            Ok(Expression::Missing)
        } else {
            self.property().map(Expression::Property)
        }
    }
}
