//! Cuts GQL into tokens.

use super::fault;
use crate::Result;

/// The longer come first.
const SYMBOLS: [&str; 16] =
    ["<=", ">=", "!=", "<>", "<", ">", "=", "(", ")", ",", ".", "*", "/", "+", "-", ";"];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// A keyword or a name, whichever its place calls for.
    Word(&'a str),
    /// A name in backquotes.
    Name(String),
    Text(String),
    /// Without its sign.
    Number(&'a str),
    Parameter(&'a str),
    Symbol(&'static str),
    End,
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || "_$".contains(character)
}

fn word(text: &str) -> &str {
    &text[..text.find(|character| !is_in_word(character)).unwrap_or(text.len())]
}

/// Takes in letters too, so that `12abc` is one wrong number and not two tokens.
fn number(text: &str) -> &str {
    let mut previous = ' ';
    let ends_it = |character: char| {
        let is_exponent_sign = "+-".contains(character) && "eE".contains(previous);
        previous = character;
        !is_in_word(character) && character != '.' && !is_exponent_sign
    };
    &text[..text.find(ends_it).unwrap_or(text.len())]
}

/// The first token from the offset `from` on, with the offsets of its start and end.
pub(super) fn next(text: &str, from: usize) -> Result<(Token<'_>, usize, usize)> {
    let rest = text[from..].trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    let (start, mut characters) = (text.len() - rest.len(), rest.chars());
    let (token, len) = match (characters.next(), characters.next()) {
        (None, _) => (Token::End, 0),
        (Some(quote @ ('\'' | '"' | '`')), _) => {
            let (content, len) = quoted(text, start, quote)?;
            (if quote == '`' { Token::Name(content) } else { Token::Text(content) }, len)
        }
        (Some('@' | ':'), Some(first)) if is_in_word(first) => {
            let name = word(&rest[1..]);
            (Token::Parameter(name), 1 + name.len())
        }
        (Some('0'..='9'), _) | (Some('.'), Some('0'..='9')) => {
            (Token::Number(number(rest)), number(rest).len())
        }
        (Some(first), _) if is_in_word(first) => (Token::Word(word(rest)), word(rest).len()),
        (Some('‘' | '’' | '“' | '”'), _) => {
            return Err(fault(text, start, "this is a curly quote; use a straight one, ' or \""));
        }
        (Some(other), _) => match SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol)) {
            Some(symbol) => (Token::Symbol(symbol), symbol.len()),
            None => {
                let reason = format!(
                    "{other:?} has no meaning here; put text in 'quotes', and an unusual name in `backquotes`"
                );
                return Err(fault(text, start, reason));
            }
        },
    };
    Ok((token, start, start + len))
}

/// The content of what is quoted at `start`, and its length as it is written.
fn quoted(text: &str, start: usize, quote: char) -> Result<(String, usize)> {
    let (mut content, mut characters) =
        (String::new(), text[start..].char_indices().skip(1).peekable());
    while let Some((offset, character)) = characters.next() {
        match character {
            '\\' => match characters.next().map(|(_, escaped)| escaped) {
                Some(plain @ ('\\' | '\'' | '"' | '`')) => content.push(plain),
                // As in MySQL, these two keep their backslash.
                Some(wildcard @ ('%' | '_')) => content.extend(['\\', wildcard]),
                Some('0') => content.push('\0'),
                Some('b') => content.push('\u{8}'),
                Some('n') => content.push('\n'),
                Some('r') => content.push('\r'),
                Some('t') => content.push('\t'),
                Some('Z') => content.push('\u{1a}'),
                _ => {
                    return Err(fault(
                        text,
                        start + offset,
                        r"this is no escape; write a backslash as \\",
                    ));
                }
            },
            _ if character != quote => content.push(character),
            _ if characters.next_if(|&(_, next)| next == quote).is_some() => content.push(quote),
            _ => return Ok((content, offset + 1)),
        }
    }
    Err(fault(text, start, format!("this {quote} is never closed")))
}
