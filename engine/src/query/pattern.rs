//! The patterns of `LIKE`.

use kindred_format::index::code;

use super::intervals::Intervals;
use crate::record::{KeyBuffer, KeyRange};

/// A match takes at most so many steps for each byte of a text.
const MAX_PATTERN_BYTES: usize = 1000;

/// Each letter of a prefix doubles the ranges that are read.
const MAX_PREFIX_LETTERS: usize = 6;

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    /// In lower case.
    Byte(u8),
    AnyCharacter,
    AnyText,
}

#[derive(PartialEq)]
pub(super) struct Pattern {
    pieces: Vec<Piece>,
    /// Whether the texts that fit it pass, or the others.
    wants_fit: bool,
}

impl Pattern {
    pub fn new(text: &str, wants_fit: bool) -> Result<Self, String> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err(format!("a pattern can have at most {MAX_PATTERN_BYTES} bytes"));
        }
        let (mut bytes, mut pieces) =
            (text.bytes().map(|byte| byte.to_ascii_lowercase()), Vec::new());
        while let Some(byte) = bytes.next() {
            pieces.push(match byte {
                b'%' => Piece::AnyText,
                b'_' => Piece::AnyCharacter,
                b'\\' => Piece::Byte(bytes.next().ok_or("the pattern ends with a lone backslash")?),
                _ => Piece::Byte(byte),
            });
        }
        Ok(Self { pieces, wants_fit })
    }

    /// The codes that may pass: those of the texts that start with its prefix, in either case.
    pub fn range(&self) -> Intervals {
        let mut prefixes = vec![KeyBuffer::from_slice(&[code::TEXT])];
        for piece in self.pieces.iter().filter(|_| self.wants_fit) {
            // The two least bytes are escaped in a code.
            let &Piece::Byte(byte @ 2..) = piece else { break };
            let cases = [byte, byte.to_ascii_uppercase()];
            let (count, is_letter) = (prefixes.len(), cases[0] != cases[1]);
            if is_letter && count == 1 << MAX_PREFIX_LETTERS {
                break;
            } else if is_letter {
                prefixes.extend_from_within(..);
            }
            (0..).zip(&mut prefixes).for_each(|(place, prefix)| prefix.push(cases[place / count]));
        }
        Intervals::union(prefixes.iter().map(|prefix| KeyRange::prefixed(prefix)))
    }

    pub fn passes(&self, code: &[u8]) -> bool {
        code::text_of(code).is_some_and(|text| self.fits(&text) == self.wants_fit)
    }

    fn fits(&self, mut text: &[u8]) -> bool {
        // Only the last `%` ever has to take more.
        let (mut pieces, mut retry) = (&self.pieces[..], None);
        loop {
            (pieces, text) = match (pieces, text) {
                ([], []) | ([Piece::AnyText], _) => return true,
                ([Piece::AnyText, later @ ..], _) => *retry.insert((later, text)),
                ([Piece::AnyCharacter, later @ ..], [_, ..]) => (later, after_character(text)),
                ([Piece::Byte(byte), later @ ..], [first, rest @ ..])
                    if *byte == first.to_ascii_lowercase() =>
                {
                    (later, rest)
                }
                _ => match retry {
                    Some((later, from @ [_, ..])) => *retry.insert((later, after_character(from))),
                    _ => return false,
                },
            };
        }
    }
}

fn after_character(text: &[u8]) -> &[u8] {
    &text[1 + text[1..].iter().take_while(|&byte| byte & 0xc0 == 0x80).count()..]
}
