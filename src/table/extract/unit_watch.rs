//! Finds the unit that a log shows for a number, where no field has it.
//!
//! A unit that may be another number's counts only if it is a multiple of the metric's unit.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::numeral::CapturedNumber;
use crate::table::pattern::regex;
use crate::table::units;

/// The first word after the number, or else a unit in brackets before it, as in `lat (usec): avg=5`.
/// It is empty if there is none.
pub(super) fn unit_beside(number: &CapturedNumber) -> String {
    let after = units::with_slash(number.after());
    let (gap, rest) = after.split_at(gap_length(&after));
    let word = Some(next_word(rest)).filter(|word| !is_least(word, number.line));
    let word = word.unwrap_or_default();
    let is_past_numbers = gap.contains(|c: char| c.is_ascii_digit());
    // The `ms` of `rate 5, ms 12` is a label.
    let is_in_a_name = |c: char| c.is_alphanumeric() || c == '-';
    let fills_cell = !rest[word.len()..].trim_start().starts_with(is_in_a_name);
    let is_own = if is_past_numbers {
        units::is_unit(word) && continues_list(gap)
    } else {
        !word.is_empty() && gap.trim().is_empty() || fills_cell && units::is_unit(word)
    };

    let start = number.span.end + gap.len();
    if is_own && !(start..start + word.len()).any(number.is_captured) {
        return word.to_owned();
    }
    let in_brackets = last_brackets(number.before()).filter(|(start, unit)| {
        units::is_known(unit) && !is_least(unit, number.line) && !(number.is_captured)(*start)
    });
    match in_brackets {
        Some((_, unit)) if !is_own => unit.to_owned(),
        _ if (is_own || is_past_numbers || fills_cell) && is_multiple(word, number.unit) => {
            word.to_owned()
        }
        _ => String::new(),
    }
}

/// Whether `word` is a multiple of the metric's unit.
pub(super) fn is_multiple(word: &str, unit: Option<&str>) -> bool {
    !word.is_empty() && unit.is_some_and(|unit| units::is_rescaled(word, unit))
}

/// The units in a title of the line `header`, such as `time (us)`, `time_us` or `Rate MB/s`. Those in
/// brackets come last.
pub(super) fn units_in_title(title: &str, header: &str) -> Vec<String> {
    let title = units::with_slash(title).replace('[', "(").replace(']', ")");
    let is_marked = |word: &str| title.contains(&format!("({word})"));
    let is_unit = |word: &&str| {
        let is_clear = is_marked(word) || word.len() > 1 && !["min", "second"].contains(word);
        is_clear && units::is_unit(word) && !is_least(word, header)
    };
    let words = title.split(|c: char| !c.is_alphanumeric() && c != '/');
    words.filter(is_unit).sorted_by_key(|word| is_marked(word)).map(String::from).collect()
}

/// Whether the word is a `min` that means the least, as another statistic stands in such a place too.
fn is_least(word: &str, line: &str) -> bool {
    static STATISTIC: LazyLock<Regex> = LazyLock::new(|| {
        let other = r"(?:max|avg|mean|median)\b";
        regex(&format!(r"(?i)(?:[(\[]|[0-9] ){other}|{other}.* min +[0-9]"))
    });
    word == "min" && STATISTIC.is_match(line)
}

/// Whether the numbers in `gap` form one list with the number before: `/0.2/0.3` or `± 0.1`.
fn continues_list(gap: &str) -> bool {
    static LIST: LazyLock<Regex> =
        LazyLock::new(|| regex(r"^(?:[ (]*(?:/|±|\+/?-) *[0-9][0-9.,eE+-]*[%) ]*)+[^0-9]*$"));
    LIST.is_match(gap)
}

/// How many bytes of signs and numbers stand before the first word of `text`.
fn gap_length(text: &str) -> usize {
    let starts_word = |(at, sign): &(usize, char)| {
        let (before, after) = (&text[..*at], &text[at + sign.len_utf8()..]);
        match sign {
            '%' => before.trim().is_empty(),
            '/' => before.trim().is_empty() && after.starts_with(char::is_alphabetic),
            'e' | 'E' if before.ends_with(char::is_numeric) => {
                after.starts_with(char::is_alphabetic)
            }
            _ => sign.is_alphabetic(),
        }
    };
    text.char_indices().find(starts_word).map_or(text.len(), |(at, _)| at)
}

/// What stands in the last brackets of `text`, and where it starts.
fn last_brackets(text: &str) -> Option<(usize, &str)> {
    let close = text.rfind([')', ']'])?;
    let start = text[..close].rfind(['(', '['])? + 1;
    Some((start, &text[start..close]))
}

/// The word at the start of `text`, with the one after it if it is a multiplier, as in `M items/s`.
/// The label of another figure is no word.
fn next_word(text: &str) -> &str {
    let length = |text: &str| {
        let is_part = |c: char| c.is_alphabetic() || c == '/' || c == '%';
        text.find(|c| !is_part(c)).unwrap_or(text.len())
    };
    let (word, rest) = text.split_at(length(text));
    if word.is_empty() || rest.starts_with([':', '=', '_']) {
        return "";
    }
    match rest.strip_prefix(' ').filter(|_| units::is_multiplier(word)) {
        Some(rest) if rest.starts_with(|c: char| c.is_ascii_digit()) => "",
        Some(rest) => text[..word.len() + 1 + length(rest)].trim_end(),
        None => word,
    }
}
