//! Parts a line that is really several, as when ranks write at once and a newline comes late.

use super::lines::Line;
use super::matcher::Matcher;
use crate::table::units;

/// The lines that this one is made of, or nothing if it is one. It is several if it repeats itself,
/// and the pattern finds rows in the parts.
pub(super) fn parts<'t>(line: &Line<'t>, matcher: &mut Matcher) -> Option<Vec<Line<'t>>> {
    let with_prefix = line.body.and(Some(line.text)).filter(|text| text.starts_with('['));
    for text in with_prefix.into_iter().chain([line.body.unwrap_or(line.text)]) {
        let offset = line.text.len() - text.len();
        for find_starts in [after_same_start, after_same_end, at_same_label] {
            let starts = find_starts(text);
            if starts.is_empty() {
                continue;
            }
            let (mut parts, mut from) = (Vec::new(), 0);
            for start in starts {
                let length = line.text[from..offset + start].trim_end().len();
                parts.push(line.part(from..from + length));
                from = offset + start;
            }
            parts.push(line.part(from..line.text.len()));
            if are_lines(&parts, line, matcher) {
                return Some(parts);
            }
        }
    }
    None
}

/// Whether the line is two of which the first ends in a number and the second starts with one, as in
/// `0 bw 5.51 bw 6`. Nothing can tell where they part.
pub(super) fn is_fused(line: &Line, matcher: &mut Matcher) -> bool {
    let text = line.body.unwrap_or(line.text);
    let Some((label, from)) = first_label(text).filter(|(label, _)| !units::is_unit(label.trim()))
    else {
        return false;
    };
    let Some(again) = text[from..].find(label).map(|at| line.text.len() - text.len() + from + at)
    else {
        return false;
    };
    if !line.text[..again].ends_with(|c: char| c.is_ascii_digit()) {
        return false;
    }
    let parts = [line.part(0..again - 1), line.part(again - 1..line.text.len())];
    let word = label.trim_matches(|c: char| !c.is_alphabetic());
    if words(parts[0].text) != words(parts[1].text) || !matcher.pattern.source().contains(word) {
        return false;
    }
    let keys = parts.map(|part| Some(matcher.find(&part).ok()??).map(|text| matcher.keys(text)));
    matches!(keys, [Some(first), Some(second)] if first != second)
}

/// Whether a row has come in the middle of another, as in `rank 1 rank 2 bw 5`. The rest of the first
/// is then on a line of its own, and nothing can tell whose figure is whose.
pub(super) fn is_interleaved(line: &Line, matcher: &mut Matcher) -> bool {
    let text = line.body.unwrap_or(line.text);
    let Some(again) = after_same_start(text).first().copied() else { return false };
    let without_digits = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
    if !without_digits(&text[again..]).starts_with(without_digits(&text[..again]).trim()) {
        return false;
    }
    let again = line.text.len() - text.len() + again;
    let parts = [line.part(0..again), line.part(again..line.text.len())];
    let keys = parts.map(|part| Some(matcher.find(&part).ok()??).map(|text| matcher.keys(text)));
    matches!(keys, [None, Some(keys)] if !keys.is_empty())
}

/// In a line that starts with a number: the words between that and the next, and where they end.
fn first_label(text: &str) -> Option<(&str, usize)> {
    let rest = text.trim_start().strip_prefix(|c: char| c.is_ascii_digit())?;
    let rest = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let label = &rest[..rest.find(|c: char| c.is_ascii_digit())?];
    let has_word = label.bytes().filter(u8::is_ascii_alphabetic).nth(1).is_some();
    has_word.then_some((label, text.len() - rest.len() + label.len()))
}

/// Where a number and the line's first label come again: `0: bw 5 GB/s1: bw 6 GB/s`.
fn at_same_label(text: &str) -> Vec<usize> {
    let Some((label, from)) = first_label(text) else { return Vec::new() };
    let mut starts = Vec::new();
    for (at, _) in text[from..].match_indices(label) {
        let before = text[..from + at].trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        // `5 ms 6 ms` are two columns.
        let is_column = units::is_unit(label.trim_matches([' ', '\t', ',', ';', '|']))
            && label.ends_with([' ', '\t', ',', ';', '|']);
        if before.len() < from + at && !is_column {
            starts.push(before.len());
        }
    }
    starts
}

fn are_lines(parts: &[Line], whole: &Line, matcher: &mut Matcher) -> bool {
    let mut rows = Vec::new();
    for part in parts {
        if let Ok(Some(text)) = matcher.find(part) {
            rows.push(matcher.keys(text));
        }
    }
    let has_no_gap = parts.iter().map(|it| it.text.len()).sum::<usize>() == whole.text.len();
    let is_glued = has_no_gap && parts[0].text.ends_with(|c: char| c.is_ascii_alphanumeric());
    // A loose pattern also matches both parts of `GPU 0 to GPU 1: 50 GB/s`.
    let are_alike = parts.iter().all(|part| numbers(part.text) == numbers(parts[0].text));
    match rows.as_slice() {
        [] => false,
        // A row straight after some other line, where the pattern cannot find it.
        [keys] => is_glued && !keys.is_empty() && !whole.matches(&matcher.pattern),
        _ if !is_glued && !are_alike => false,
        [first, others @ ..] if others.iter().any(|keys| keys != first) => true,
        // Not `time 5 ms, cpu time 4 ms`, whose first part ends unlike a line.
        _ => {
            let last = ending(&parts[parts.len() - 1]);
            parts.iter().map(ending).all(|end| end == last || units::is_unit(end))
        }
    }
}

fn words(text: &str) -> usize {
    text.split_whitespace().count()
}

fn numbers(text: &str) -> usize {
    let parts = text.split(|c: char| !c.is_ascii_digit() && c != '.');
    parts.filter(|part| part.contains(|c: char| c.is_ascii_digit())).count()
}

/// The words after a line's last number.
fn ending<'t>(line: &Line<'t>) -> &'t str {
    let end = line.text.rsplit(|c: char| c.is_ascii_digit()).next().unwrap_or_default();
    end.trim_matches([' ', '\t', ';'])
}

/// Where the text before the line's first number comes again: `rank 0 bw 5rank 1 bw 6`.
fn after_same_start(text: &str) -> Vec<usize> {
    let Some(first) = text.bytes().position(|byte| byte.is_ascii_digit()) else {
        return Vec::new();
    };
    let start = text[..first].trim();
    if start != "[" && !start.contains(char::is_alphabetic) {
        return Vec::new();
    }
    let mut starts = Vec::new();
    for (at, _) in text[first..].match_indices(start) {
        let (before, after) = text.split_at(first + at);
        let is_before_number =
            after[start.len()..].trim_start().starts_with(|c: char| c.is_ascii_digit());
        let is_times_sign = start == "x" && before.ends_with([' ', '\t']);
        if is_before_number && !is_times_sign {
            starts.push(first + at);
        }
    }
    starts
}

/// Where the text after the line's last number has come before, with a name straight after it:
/// `copy 5 GB/sadd 6 GB/s`.
fn after_same_end(text: &str) -> Vec<usize> {
    let bytes = text.as_bytes();
    let Some(last) = bytes.iter().rposition(u8::is_ascii_digit) else { return Vec::new() };
    if !text.trim_start().starts_with(char::is_alphabetic) {
        return Vec::new();
    }
    let end = &bytes[last + 1..];
    let (mut starts, mut from) = (Vec::new(), 0);
    for digit in (0..last).filter(|at| bytes[*at].is_ascii_digit()) {
        let start = digit + 1 + end.len();
        if !bytes[digit + 1..].starts_with(end)
            || !bytes.get(start).is_some_and(u8::is_ascii_alphabetic)
        {
            continue;
        }
        // A digit and a letter also meet inside a name, an exponent and a figure with its unit.
        let word = text[start..].split([' ', '\t', ',', ';']).next().unwrap_or_default();
        let is_exponent = word.len() > 1 && format!("1{word}").parse::<f64>().is_ok();
        let number =
            text[from..=digit].rsplit([' ', '\t', '=', ':', ',']).next().unwrap_or_default();
        let follows_number =
            number.len() <= digit - from && !number.starts_with(char::is_alphabetic);
        if follows_number && !is_exponent && !units::is_unit(word) {
            starts.push(start);
            from = start;
        }
    }

    if starts.first().is_some_and(|first| words(&text[..*first]) != words(&text[from..])) {
        starts.clear();
    }
    starts
}
