//! A line gives one row. This finds the lines that hold a second, which would be lost.

use regex::bytes::{Captures, Regex};

use super::lines::LogLine;
use super::matcher::Matcher;
use super::numeral::form;
use crate::error::{Error, Result};
use crate::table::units;

/// How many places inside a word are tried as the start of a second row.
const MOST_TRIES: usize = 64;

/// How many bytes of a row can stand before another that interrupts it.
const LONGEST_START: usize = 120;

/// Refuses a line that ranks have written to at once: `rank 0 bw 5rank 1 bw 6`, or `rank 0 rank 1 bw 6`.
pub(super) fn refuse_mixed_rows(
    line: &LogLine,
    text: &str,
    matcher: &Matcher,
    is_pooled: bool,
) -> Result<()> {
    let (Some(loose), keys) = (matcher.pattern.loose(), &matcher.keys) else { return Ok(()) };
    let mut texts = line.body.into_iter().chain([line.text]);
    let is_interrupted =
        (is_pooled || !keys.is_empty()) && texts.any(|text| has_row_inside(text, loose, keys));
    if !is_interrupted && glued_row(line, text, matcher, loose).is_none() {
        return Ok(());
    }
    let message = format!("two rows have run together in one line\n  {}", line.quoted());
    Err(Error::failed(message).help(
        "let each process write a file of its own and print the files in turn, as with \
         `srun --output` or `mpirun --output-filename`",
    ))
}

/// Whether the line breaks off before its row is whole, and starts again with other numbers.
fn has_row_inside(text: &str, loose: &Regex, keys: &[usize]) -> bool {
    let (indent, text) = (text.len() - text.trim_ascii_start().len(), text.as_bytes());
    let may_start = |at: &usize| text[*at] == text[indent] || text[indent].is_ascii_digit();
    // Numbers alone are no start of a row, as any column may follow another like it.
    let Some(letter) = text.iter().position(u8::is_ascii_alphabetic) else { return false };
    (letter + 1..text.len().min(LONGEST_START)).filter(may_start).any(|at| {
        let (start, rest) = (text[indent..at].trim_ascii_end(), &text[at..]);
        let repeats_start = |other: &[u8]| {
            let mut other = form(other);
            form(start).all(|sign| other.next() == Some(sign))
        };
        if !start_alike(start, rest) || !repeats_start(rest) || rest.starts_with(start) {
            return false;
        }
        let inner = loose.captures_at(text, indent + start.len());
        let (Some(outer), Some(inner)) = (loose.captures(text), inner) else { return false };
        // A pattern can take in both, as the one name `gpu0 gpu1`.
        let is_captured = outer.iter().skip(1).flatten().any(|group| group.range().contains(&at));
        let is_one_row = is_captured || !keys_differ(&outer, &inner, keys);
        if is_one_row && outer.get_match().start() <= indent || loose.is_match(&text[..at]) {
            return false;
        }
        let inner_row = text[inner.get_match().start()..].trim_ascii_start();
        repeats_start(inner_row)
    })
}

/// Where a second row starts right at the end of other text.
fn glued_row(line: &LogLine, text: &str, matcher: &Matcher, loose: &Regex) -> Option<usize> {
    let (Matcher { pattern, keys, .. }, text) = (matcher, text.as_bytes());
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
    matcher: &Matcher,
    is_pooled: bool,
) -> Result<Option<String>> {
    let Matcher { pattern, keys, .. } = matcher;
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
