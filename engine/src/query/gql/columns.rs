//! What a `SELECT` gives: properties, figures, or both for each group.

use super::parser::Parser;
use super::tokens::Token;
use crate::Result;
use crate::query::Aggregate;

const MAX_FIGURES: usize = 100;

/// The functions that take a property.
const FUNCTIONS: [(&str, Function); 5] = [
    ("COUNT", Aggregate::CountOf),
    ("SUM", Aggregate::Sum),
    ("AVG", Aggregate::Average),
    ("MIN", Aggregate::Min),
    ("MAX", Aggregate::Max),
];

type Function = fn(String) -> Aggregate;

pub(super) type Path = Vec<String>;

/// A column whose property is not known for sure until the kind has been read.
pub(super) struct Column {
    pub start: usize,
    pub content: Content,
    pub alias: Option<String>,
}

pub(super) enum Content {
    Property(Path),
    Count(Aggregate),
    Of(Function, Path),
}

impl Parser<'_> {
    pub fn is_at_figure(&self) -> bool {
        self.is_call("COUNT_UP_TO") || FUNCTIONS.iter().any(|(name, _)| self.is_call(name))
    }

    pub fn column(&mut self) -> Result<Column> {
        let (start, content) = (self.start, self.content()?);
        let may_have_alias = !matches!(content, Content::Property(_));
        let alias = (may_have_alias && self.eat("AS")?).then(|| self.name("a name")).transpose()?;
        Ok(Column { start, content, alias })
    }

    fn content(&mut self) -> Result<Content> {
        if self.is_call("COUNT_UP_TO") {
            self.take()?;
            return Ok(Content::Count(Aggregate::CountUpTo(self.in_parentheses(Self::count)?)));
        }
        let Some((name, function)) = FUNCTIONS.into_iter().find(|(name, _)| self.is_call(name))
        else {
            let (start, is_not, path) = (self.start, self.is("NOT"), self.path()?);
            return match self.is("(") {
                true if is_not => Err(self.fault_at(
                    start,
                    "GQL has no NOT before a condition; write !=, NOT IN or NOT LIKE",
                )),
                true => Err(self.fault_at(
                    start,
                    "GQL has no such function; store what it would give in a property",
                )),
                false => Ok(Content::Property(path)),
            };
        };
        self.take()?;
        self.in_parentheses(|inner| match name {
            "COUNT"
                if inner.eat("*")? || inner.token == Token::Number("1") && inner.take().is_ok() =>
            {
                Ok(Content::Count(Aggregate::Count))
            }
            "COUNT" if !inner.is_followed_by(")") && inner.eat("DISTINCT")? => {
                Ok(Content::Of(Aggregate::CountDistinct, inner.path()?))
            }
            _ => Ok(Content::Of(function, inner.path()?)),
        })
    }

    /// The figure that `content` is, unless it is a property.
    pub fn aggregate(&self, content: &Content) -> Option<Aggregate> {
        match content {
            Content::Property(_) => None,
            Content::Count(aggregate) => Some(aggregate.clone()),
            Content::Of(function, path) => Some(function(self.resolve(path))),
        }
    }

    pub fn add_figure(
        &mut self,
        start: usize,
        name: String,
        aggregate: Aggregate,
    ) -> Result<String> {
        if self.figures.iter().any(|(known, _)| *known == name) {
            Err(self.fault_at(
                start,
                format!("two figures are named {name:?}; give one another name with AS"),
            ))
        } else if self.figures.len() == MAX_FIGURES {
            Err(self.fault_at(start, format!("a statement can have at most {MAX_FIGURES} figures")))
        } else {
            self.figures.push((name.clone(), aggregate));
            Ok(name)
        }
    }

    /// The name of a property or, after GROUP BY, of a figure, which is added if it is new.
    pub fn property_or_figure(&mut self) -> Result<String> {
        let (start, content) = (self.start, self.content()?);
        let Some(aggregate) = self.aggregate(&content) else {
            let Content::Property(path) = content else { unreachable!("it is no figure") };
            return Ok(self.resolve(&path));
        };
        match self.figures.iter().find(|(_, known)| *known == aggregate) {
            _ if !self.is_grouped => Err(self.fault_at(
                start,
                "a figure belongs after SELECT, or after GROUP BY in HAVING or ORDER BY",
            )),
            Some((name, _)) => Ok(name.clone()),
            None => self.add_figure(start, aggregate.to_string(), aggregate),
        }
    }

    /// The same, or the number of one of `columns`.
    pub fn name_or_number(&mut self, columns: &[String]) -> Result<String> {
        let Token::Number(digits) = self.token else { return self.property_or_figure() };
        let column =
            digits.parse::<usize>().ok().and_then(|number| columns.get(number.checked_sub(1)?));
        let column =
            column.ok_or_else(|| self.expected("a name, or the number of a selected column"))?;
        self.take().map(|_| column.clone())
    }
}
