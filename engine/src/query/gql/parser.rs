//! The parser's place in the text, and the small steps that every part of the grammar takes.

use super::tokens::{self, Token};
use super::{Gql, fault};
use crate::query::Aggregate;
use crate::{Error, Result};

/// Words of SQL that GQL lacks, each with what to do instead.
const SQL_HABITS: [(&[&str], &str); 5] = [
    (&["+", "-", "*", "/"], "only UPDATE does arithmetic, so store the result in a property"),
    (&["HAVING"], "HAVING follows GROUP BY"),
    (&["JOIN", "INNER", "LEFT", "UNION"], "a query reads one kind, with no joins"),
    (&["ILIKE"], "write LIKE, which takes A to Z in either case"),
    (&["AS"], "only a figure, such as COUNT(*), can be given a name"),
];

pub(super) struct Parser<'a> {
    pub gql: &'a Gql<'a>,
    pub token: Token<'a>,
    /// The offsets of the token's start and end.
    pub start: usize,
    end: usize,
    /// The kind, once it has been read.
    pub kind: Option<String>,
    /// The size of the bound values that have been copied.
    pub bound_bytes: usize,
    /// How many terms the expressions have had.
    pub terms: usize,
    pub figures: Vec<(String, Aggregate)>,
    /// Whether GROUP BY has been read.
    pub is_grouped: bool,
}

impl<'a> Parser<'a> {
    pub fn new(gql: &'a Gql<'a>) -> Result<Self> {
        let (token, start, end) = tokens::next(gql.text, 0)?;
        let (kind, figures) = (None, Vec::new());
        Ok(Self {
            gql,
            token,
            start,
            end,
            kind,
            bound_bytes: 0,
            terms: 0,
            figures,
            is_grouped: false,
        })
    }

    /// Gives the current token, and moves to the next.
    pub fn take(&mut self) -> Result<Token<'a>> {
        let next;
        (next, self.start, self.end) = tokens::next(self.gql.text, self.end)?;
        Ok(std::mem::replace(&mut self.token, next))
    }

    /// Whether the current token is this keyword or symbol.
    pub fn is(&self, wanted: &str) -> bool {
        spells(&self.token, wanted)
    }

    pub fn is_followed_by(&self, wanted: &str) -> bool {
        tokens::next(self.gql.text, self.end).is_ok_and(|(next, ..)| spells(&next, wanted))
    }

    /// Whether the current token is the name of this function, and a parenthesis follows.
    pub fn is_call(&self, function: &str) -> bool {
        self.is(function) && self.is_followed_by("(")
    }

    /// The same, where no value starts the parentheses.
    pub fn is_call_on_name(&self, function: &str) -> bool {
        let after = |end| tokens::next(self.gql.text, end);
        let first = || after(self.end).and_then(|(.., end)| after(end));
        self.is_call(function)
            && matches!(first(), Ok((Token::Word(_) | Token::Name(_) | Token::Symbol("("), ..)))
    }

    pub fn eat(&mut self, wanted: &str) -> Result<bool> {
        Ok(self.is(wanted) && self.take().map(|_| true)?)
    }

    pub fn expect(&mut self, wanted: &str) -> Result<()> {
        if self.eat(wanted)? { Ok(()) } else { Err(self.expected(wanted)) }
    }

    /// Reads one or more items with commas between them.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",")? {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn in_parentheses<T>(&mut self, content: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let content = content(self)?;
        self.expect(")").map(|()| content)
    }

    pub fn name(&mut self, what: &str) -> Result<String> {
        let name = match &self.token {
            Token::Word(word) => (*word).to_owned(),
            Token::Name(name) if !name.is_empty() => name.clone(),
            Token::Text(_) => {
                return Err(self.expected(&format!("{what}, bare or in `backquotes`")));
            }
            _ => return Err(self.expected(what)),
        };
        self.take().map(|_| name)
    }

    /// The parts of a dotted name.
    pub fn path(&mut self) -> Result<Vec<String>> {
        let mut parts = vec![self.name("a property name")?];
        while self.eat(".")? {
            parts.push(self.name("a property name")?);
        }
        Ok(parts)
    }

    /// The property that `path` names. It may start with the kind, as a column may in SQL.
    pub fn resolve(&self, path: &[String]) -> String {
        match path {
            [kind, rest @ ..] if !rest.is_empty() && Some(kind) == self.kind.as_ref() => {
                rest.join(".")
            }
            _ => path.join("."),
        }
    }

    pub fn property(&mut self) -> Result<String> {
        self.path().map(|path| self.resolve(&path))
    }

    #[cold]
    pub fn fault_at(&self, offset: usize, reason: impl ToString) -> Error {
        fault(self.gql.text, offset, reason.to_string())
    }

    #[cold]
    pub fn expected(&self, what: &str) -> Error {
        let found = match self.token {
            Token::End => "the end".to_owned(),
            _ => format!(
                "{:?}",
                String::from_iter(self.gql.text[self.start..self.end].chars().take(40))
            ),
        };
        let habit = SQL_HABITS.iter().find(|(words, _)| words.iter().any(|word| self.is(word)));
        let advice = habit.map(|(_, advice)| format!("; {advice}")).unwrap_or_default();
        self.fault_at(self.start, format!("expected {what}, and found {found}{advice}"))
    }
}

fn spells(token: &Token<'_>, wanted: &str) -> bool {
    matches!(token, Token::Word(text) | Token::Symbol(text) if text.eq_ignore_ascii_case(wanted))
}
