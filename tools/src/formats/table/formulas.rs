//! Keeps text from running as a formula, by an apostrophe before it that can be taken off again.
//!
//! A spreadsheet that expects semicolons or tabs ignores our quotes, and starts a cell after each of
//! those and each line break. So such pieces are guarded too, unless they could only do arithmetic.

use std::borrow::Cow;

const BREAKS: [char; 4] = [';', '\t', '\r', '\n'];
const OPERATORS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// The answer is the same with more or fewer apostrophes in front.
fn is_risky(piece: &str, is_first: bool) -> bool {
    let is_padding = |c: char| {
        matches!(c, '\'' | '"') || !BREAKS.contains(&c) && (c.is_whitespace() || c.is_control())
    };
    let start = piece.trim_start_matches(is_padding);
    if is_first {
        start.starts_with(OPERATORS) || start.starts_with(['\t', '\r', '\n'])
    } else {
        // The last piece runs on into the next cells, unless it ends where a quote cannot follow.
        let is_closed = start.ends_with(BREAKS)
            || start.ends_with(|last: char| last.is_alphanumeric() || last == '.');
        let may_call = !is_closed || start.contains(['(', '|', '!', '"']);
        start.starts_with('=') || start.starts_with(OPERATORS) && may_call
    }
}

fn change_risky<'a>(text: &'a str, change: impl Fn(&'a str) -> [&'a str; 2]) -> Cow<'a, str> {
    let pieces = || {
        text.split_inclusive(BREAKS)
            .enumerate()
            .map(|(at, piece)| (piece, is_risky(piece, at == 0)))
    };
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().fold(true, |is_whole, byte| is_whole & (byte != b';') & (byte >= b' '));
    if is_plain || !pieces().any(|(_, is_risky)| is_risky) {
        return text.into();
    }
    pieces()
        .flat_map(|(piece, is_risky)| if is_risky { change(piece) } else { ["", piece] })
        .collect()
}

pub fn guard(text: &str) -> Cow<'_, str> {
    change_risky(text, |piece| ["'", piece])
}

pub fn unguard(text: &str) -> Cow<'_, str> {
    change_risky(text, |piece| ["", piece.strip_prefix('\'').unwrap_or(piece)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_run_is_guarded() {
        for (text, guarded) in [
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", "' @SUM(A1)"),
            ("\t+1", "'\t+1"),
            ("'-1", "''-1"),
            ("a;=B1;-2+cmd|x", "a;'=B1;'-2+cmd|x"),
            ("list:\n- one,\n- two", "list:\n- one,\n- two"),
            ("x\n+", "x\n'+"),
            ("x;- a&", "x;'- a&"),
            ("'tis a-b", "'tis a-b"),
        ] {
            assert_eq!(guard(text), guarded);
        }
    }

    #[test]
    fn any_text_comes_back() {
        let (mut random, alphabet) = (fastrand::Rng::with_seed(1), b"=+-@'\" \t\n;(a");
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..7))
                .map(|_| char::from(*random.choice(alphabet).unwrap()))
                .collect();
            assert_eq!(unguard(&guard(&text)), text);
            assert!(!guard(&text).trim_start().starts_with(OPERATORS), "{text:?}");
        }
    }
}
