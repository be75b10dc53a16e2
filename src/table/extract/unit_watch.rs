//! Watches the units that a log shows and that are not converted. If one changes, the numbers cannot
//! stand in one column.

use std::collections::BTreeMap;
use std::ops::Range;

use minijinja::Value;
use minijinja::value::ValueKind;

use super::sources::Slot;
use crate::table::units;

/// A program that prints more different words than this after its numbers is printing names.
const MOST_WORDS: usize = 32;

/// The word that may be the unit of the number at `span`: the next, or else a unit in brackets
/// before it, as in `lat (usec): avg=5`. It is empty if there is none, or if it is captured.
pub(super) fn unit_beside<'t>(
    line: &'t str,
    span: &Range<usize>,
    is_captured: &dyn Fn(usize) -> bool,
) -> &'t str {
    let word = word_beside(line, span, is_captured);
    // `min` is less often minutes than the least of something.
    let is_least = word == "min" && ["max", "avg", "mean"].iter().any(|it| line.contains(it));
    if is_least { "" } else { word }
}

fn word_beside<'t>(
    line: &'t str,
    span: &Range<usize>,
    is_captured: &dyn Fn(usize) -> bool,
) -> &'t str {
    let (before, after) = (&line[..span.start], line[span.end..].trim_ascii_start());
    let after = past_spread(after).unwrap_or(after);
    let start = line.len() - after.len();
    let word = next_word(after);
    if !word.is_empty() {
        let is_taken = (start.saturating_sub(1).max(span.end)..start + word.len()).any(is_captured);
        return if is_taken { "" } else { word };
    }
    if let Some(inside) = after.strip_prefix(['(', '[']).map(next_word)
        && units::is_unit(inside)
        && after[1 + inside.len()..].starts_with([')', ']'])
        && !is_captured(start + 1)
    {
        return inside;
    }
    unit_in_brackets(before).filter(|unit| !is_captured(unit.start)).map_or("", |unit| &line[unit])
}

/// The unit in a column's title, such as `time (us)` or `Rate MB/s`.
pub(super) fn unit_in_title(title: &str) -> Option<&str> {
    let rate = title.split_whitespace().find(|word| word.contains('/') && units::is_known(word));
    unit_in_brackets(title).map(|unit| &title[unit]).or(rate)
}

/// Where the unit stands, if the last brackets of `text` hold one.
fn unit_in_brackets(text: &str) -> Option<Range<usize>> {
    let close = text.rfind([')', ']'])?;
    let unit = text[..close].rfind(['(', '['])? + 1..close;
    units::is_known(&text[unit.clone()]).then_some(unit)
}

/// Adds each member at any depth of `json` whose name ends in `unit`: its path, and the unit.
pub(super) fn add_nested_units(json: &Value, path: &str, found: &mut Vec<(String, String)>) {
    let Ok(children) = json.try_iter() else { return };
    for (position, child) in children.enumerate() {
        let (name, child) = match json.kind() {
            ValueKind::Map => (format!(".{child}"), json.get_item(&child).unwrap_or_default()),
            ValueKind::Seq => (format!("[{position}]"), child),
            _ => return,
        };
        match child.as_str() {
            Some(unit) if names_a_unit(&name) => found.push((path.to_owned() + &name, unit.into())),
            None if child.as_object().is_some() => {
                add_nested_units(&child, &(path.to_owned() + &name), found)
            }
            _ => {}
        }
    }
}

pub(super) fn names_a_unit(name: &str) -> bool {
    name.to_ascii_lowercase().trim_end_matches('s').ends_with("unit")
}

/// The unit that a number shares with its spread, and what follows it, as in `1.5 ± 0.1 us`.
fn past_spread(text: &str) -> Option<&str> {
    let text = text.strip_prefix('(').unwrap_or(text);
    let spread = ["±", "+/-", "+-"].iter().find_map(|sign| text.strip_prefix(sign))?;
    let rest = spread.trim_start_matches(|c: char| c.is_ascii_digit() || " .,)".contains(c));
    (!rest.starts_with('%')).then_some(rest)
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

/// The words that have stood for each field's unit so far, by the place in which they stood.
#[derive(Clone, Default)]
pub struct UnitsSeen(BTreeMap<(Slot, String), Vec<SeenWord>>);

#[derive(Clone)]
struct SeenWord {
    word: String,
    is_of_earlier_execution: bool,
}

impl UnitsSeen {
    /// Notes a word, and says how it conflicts with an earlier one, if it does. `stated` is the unit
    /// of a metric that takes the number as it stands.
    pub(super) fn note(
        &mut self,
        field: Slot,
        place: &str,
        word: &str,
        stated: Option<&str>,
    ) -> Option<String> {
        let all = self.0.entry((field, place.to_owned())).or_default();
        if all.iter().any(|seen| seen.word == word)
            || all.len() > MOST_WORDS && !units::is_unit(word)
        {
            return None;
        }
        if let Some(earlier) = all.iter().find(|earlier| conflict(word, &earlier.word, stated)) {
            let when = if earlier.is_of_earlier_execution { "execution" } else { "line" };
            let theirs = if earlier.word.is_empty() { "none" } else { &earlier.word };
            return Some(format!("an earlier {when} has {theirs}"));
        }
        all.push(SeenWord { word: word.to_owned(), is_of_earlier_execution: false });
        None
    }

    pub(super) fn end_execution(&mut self) {
        for seen in self.0.values_mut().flatten() {
            seen.is_of_earlier_execution = true;
        }
    }
}

/// Whether two words are different units. A word that is not known is one if it takes the place of
/// the metric's unit.
fn conflict(one: &str, other: &str, stated: Option<&str>) -> bool {
    let both = [one, other];
    let is_stated = |word| stated.is_some_and(|stated| units::factor(word, stated) == Some(1.0));
    let are_units = both.into_iter().all(units::is_unit) || both.into_iter().any(is_stated);
    units::is_rescaled(one, other)
        || are_units && !both.contains(&"") && units::factor(one, other).is_none()
}
