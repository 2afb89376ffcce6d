//! What follows WHERE. AND binds more tightly than OR.

use kindred_format::entity::Value;
use kindred_format::index::KEY_PROPERTY;

use super::parser::Parser;
use crate::Result;
use crate::query::filter::{MAX_FILTER_DEPTH, Node};
use crate::query::{Filter, Op};

/// Each symbol with what it means after a property, and before one.
const COMPARISONS: [(&str, Op, Op); 7] = [
    ("=", Op::Eq, Op::Eq),
    ("!=", Op::Ne, Op::Ne),
    ("<>", Op::Ne, Op::Ne),
    ("<", Op::Lt, Op::Gt),
    ("<=", Op::Le, Op::Ge),
    (">", Op::Gt, Op::Lt),
    (">=", Op::Ge, Op::Le),
];

impl Parser<'_> {
    /// The filters that must all match.
    pub fn filters(&mut self) -> Result<Vec<Filter>> {
        let filter = self.alternatives(0)?;
        Ok(if let Node::All(parts) = filter.node { parts } else { vec![filter] })
    }

    fn alternatives(&mut self, depth: usize) -> Result<Filter> {
        let mut alternatives = Vec::new();
        while alternatives.is_empty() || self.eat("OR")? {
            let mut conditions = Vec::new();
            while conditions.is_empty() || self.eat("AND")? {
                conditions.push(self.condition(depth)?);
            }
            alternatives.push(Filter::all(conditions));
        }
        Ok(Filter::any(alternatives))
    }

    fn condition(&mut self, depth: usize) -> Result<Filter> {
        if self.is("(") && depth == MAX_FILTER_DEPTH {
            Err(self.fault_at(
                self.start,
                format!("parentheses cannot be nested more than {MAX_FILTER_DEPTH} deep"),
            ))
        } else if self.is("(") {
            self.in_parentheses(|inner| inner.alternatives(depth + 1))
        } else if self.is_at_value() {
            self.value_first()
        } else {
            self.property_first()
        }
    }

    fn comparison(&mut self) -> Result<Option<(Op, Op)>> {
        let found = COMPARISONS.into_iter().find(|(symbol, ..)| self.is(symbol));
        found.map(|(_, after, before)| self.take().map(|_| (after, before))).transpose()
    }

    fn property_first(&mut self) -> Result<Filter> {
        let is_ancestor = self.is("ANCESTOR");
        let property = self.property_or_figure()?;
        let op = if let Some((op, _)) = self.comparison()? {
            op
        } else if self.eat("IS")? {
            if is_ancestor && !["NULL", "NOT", "MISSING"].iter().any(|word| self.is(word)) {
                return Ok(Filter::comparing(KEY_PROPERTY, Op::HasAncestor, self.value()?));
            }
            let op = if self.eat("NOT")? { Op::Ne } else { Op::Eq };
            if self.eat("MISSING")? {
                return Ok(Filter::comparing(&property, Op::Missing, op == Op::Eq));
            }
            return self.expect("NULL").map(|()| Filter::comparing(&property, op, Value::Null));
        } else if self.eat("CONTAINS")? {
            Op::Eq
        } else if ["NOT", "IN", "LIKE", "BETWEEN"].iter().any(|word| self.is(word)) {
            return self.negatable(&property);
        } else if self.eat("HAS")? {
            if self.eat("PARENT")? {
                Op::HasParent
            } else {
                self.expect("ANCESTOR").map(|()| Op::HasAncestor)?
            }
        } else {
            return Err(self.expected(
                "=, !=, <, <=, >, >=, IN, LIKE, BETWEEN, IS NULL, CONTAINS or HAS ANCESTOR after a name, \
                 which needs `backquotes` if it has a space",
            ));
        };
        Ok(Filter::comparing(&property, op, self.value()?))
    }

    /// The conditions that NOT can start.
    fn negatable(&mut self, property: &str) -> Result<Filter> {
        let is_negated = self.eat("NOT")?;
        let test = |[plain, negated]: [Op; 2], value| {
            Filter::comparing(property, if is_negated { negated } else { plain }, value)
        };
        if self.eat("LIKE")? {
            Ok(test([Op::Like, Op::NotLike], self.value()?))
        } else if self.eat("BETWEEN")? {
            let least = test([Op::Ge, Op::Lt], self.value()?);
            self.expect("AND")?;
            let both = [least, test([Op::Le, Op::Gt], self.value()?)];
            Ok(if is_negated { Filter::any(both) } else { Filter::all(both) })
        } else {
            self.expect("IN")?;
            Ok(test([Op::In, Op::NotIn], if self.is("(") { self.array()? } else { self.value()? }))
        }
    }

    fn value_first(&mut self) -> Result<Filter> {
        let (start, value) = (self.start, self.value()?);
        let op = if let Some((_, op)) = self.comparison()? {
            op
        } else if self.eat("IN")? {
            Op::Eq
        } else if self.eat("HAS")? {
            self.expect("DESCENDANT").map(|()| Op::HasAncestor)?
        } else {
            return Err(self.expected("=, !=, <, <=, >, >=, IN or HAS DESCENDANT"));
        };
        if value.value.as_str().is_some() && self.is_at_value() {
            let reason = "quotes make this a value; a property's name is bare, or in `backquotes`";
            return Err(self.fault_at(start, reason));
        }
        Ok(Filter::comparing(&self.property_or_figure()?, op, value))
    }
}
