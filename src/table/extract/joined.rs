//! A line gives one row. This finds the lines that hold a second, which would be lost.

use regex::bytes::{Captures, Regex};

use super::lines::LogLine;
use crate::error::{Error, Result};
use crate::table::{Pattern, units};

/// How many places inside a word are tried as the start of a second row.
const MOST_TRIES: usize = 64;

/// Refuses a line in which a second row starts right at the end of other text, as when ranks write at
/// once: `rank 0 bw 5rank 1 bw 6`. `keys` has the indices of the groups that are keys.
pub(super) fn refuse_glued_rows(
    line: &LogLine,
    text: &str,
    pattern: &Pattern,
    keys: &[usize],
) -> Result<()> {
    if pattern.loose().and_then(|loose| second_row(line, text, pattern, loose, keys)).is_none() {
        return Ok(());
    }
    let message = format!("two rows have run together in one line\n  {}", line.quoted());
    Err(Error::failed(message).help(
        "let each process write a file of its own and print the files in turn, as with \
         `srun --output` or `mpirun --output-filename`",
    ))
}

/// Where the second row starts.
fn second_row(
    line: &LogLine,
    text: &str,
    pattern: &Pattern,
    loose: &Regex,
    keys: &[usize],
) -> Option<usize> {
    let text = text.as_bytes();
    let mut from = loose.shortest_match(text)?;
    for _ in 0..MOST_TRIES {
        let second = loose.captures_at(text, from)?;
        let first = loose.captures(text)?;
        let (span, start) = (first.get_match().range(), second.get_match().start());
        if pattern.is_anchored() && span.start > 0 {
            return None;
        }
        let gap = String::from_utf8_lossy(text.get(span.end..start).unwrap_or_default());
        let before = text[start - 1];
        let is_after_prefix = line.body.is_some() && before == b':';
        let is_glued = before.is_ascii_alphanumeric() || b"%.)]}".contains(&before);
        if !is_glued && !is_after_prefix {
            // A pattern that ends in `$` matches neither of two rows with a space between them.
            let is_next = start > span.end && gap.trim().is_empty();
            return (is_next && !line.matches(pattern)).then_some(start);
        } else if start_alike(&text[span.start..], &text[start..]) {
            // Not the `bw 6` of `bw 5 busbw 6`.
            let ends_row = gap.is_empty() || units::is_unit(gap.trim());
            return (ends_row || keys_differ(&first, &second, keys)).then_some(start);
        }
        from = start + 1;
    }
    None
}

/// Whether both start with a letter, with a digit, or with the same sign.
fn start_alike(one: &[u8], other: &[u8]) -> bool {
    let (one, other) = (one[0], other[0]);
    one == other && !one.is_ascii_whitespace()
        || one.is_ascii_alphabetic() && other.is_ascii_alphabetic()
        || one.is_ascii_digit() && other.is_ascii_digit()
}

fn keys_differ(first: &Captures, second: &Captures, keys: &[usize]) -> bool {
    keys.iter().any(|key| {
        first.get(*key).map(|it| it.as_bytes()) != second.get(*key).map(|it| it.as_bytes())
    })
}

/// For a pattern with no `^` that matches `text` again: an error if that match would count as a
/// row, and otherwise a warning.
pub(super) fn check_further_match(
    line: &LogLine,
    text: &str,
    pattern: &Pattern,
    keys: &[usize],
    is_pooled: bool,
) -> Result<Option<String>> {
    let (regex, text) = (pattern.regex(line.is_ascii), text.as_bytes());
    // A `.*` in the first match can reach over the second, which only a repeated word shows.
    let end = match pattern.loose() {
        Some(_) => regex.shortest_match(text),
        None => regex.find(text).map(|first| first.end()),
    };
    let second = end.and_then(|end| regex.captures_at(text, end));
    let Some(second) = second.filter(|second| !second.get_match().is_empty()) else {
        return Ok(None);
    };
    let advice = "to read only the first match, start the pattern with ^ or ^.*?";
    if is_pooled || regex.captures(text).is_some_and(|first| keys_differ(&first, &second, keys)) {
        let message = format!("the pattern matches again later in a line\n  {}", line.quoted());
        let help = format!("{advice}; to read each, part the line with `extract.command`");
        return Err(Error::failed(message).help(help).at(pattern.place()));
    }
    Ok(Some(format!("the pattern matches again later in a line; {advice}: {}", line.quoted())))
}
