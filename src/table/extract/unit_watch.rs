//! Watches the unit of a number that is not converted. If it changes, the numbers cannot stand in
//! one column.

use std::ops::Range;

use foldhash::HashSet;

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
    let (before, after) = (&line[..span.start], line[span.end..].trim_ascii_start());
    let after = past_spread(after).unwrap_or(after);
    let start = line.len() - after.len();
    let word = next_word(after);
    if !word.is_empty() {
        // `min` is less often minutes than the least of something.
        let is_least = word == "min" && ["max", "avg", "mean"].iter().any(|it| line.contains(it));
        let is_taken = (start.saturating_sub(1).max(span.end)..start + word.len()).any(is_captured);
        return if is_least || is_taken { "" } else { word };
    }
    if let Some(inside) = after.strip_prefix(['(', '[']).map(next_word)
        && units::is_unit(inside)
        && after[1 + inside.len()..].starts_with([')', ']'])
        && !is_captured(start + 1)
    {
        return &after[..inside.len() + 2];
    }
    unit_in_brackets(before)
        .filter(|unit| !is_captured(unit.start + 1))
        .map_or("", |unit| &line[unit])
}

/// Where the last brackets of `text` stand, if they hold a unit.
pub(super) fn unit_in_brackets(text: &str) -> Option<Range<usize>> {
    let close = memchr::memrchr2(b')', b']', text.as_bytes())?;
    let open = text[..close].rfind(['(', '['])?;
    units::is_known(&text[open + 1..close]).then_some(open..close + 1)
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

/// The units that a table's numbers have had so far, by field.
#[derive(Clone, Default)]
pub struct UnitsSeen(Vec<Vec<Seen>>);

#[derive(Clone)]
struct Seen {
    word: String,
    /// Hashes of the keys of the rows that had it. Kept only for words that are surely units.
    rows: Option<HashSet<u64>>,
    is_of_earlier_execution: bool,
}

/// One number's unit, or the word that may be it.
pub(super) struct Sighting<'a> {
    pub field: usize,
    pub word: &'a str,
    /// A field gave it, so that it is surely a unit.
    pub is_certain: bool,
    /// The unit of the metric that takes the number as it stands.
    pub stated: Option<&'a str>,
    /// A hash of the row's keys.
    pub row: u64,
}

impl UnitsSeen {
    pub(super) fn is_new(&self, field: usize, word: &str) -> bool {
        self.0
            .get(field)
            .is_none_or(|all| all.len() < MOST_WORDS && all.iter().all(|it| it.word != word))
    }

    /// Whether the field has been seen, and never with a word. That is the usual case, and needs no more.
    pub(super) fn is_always_bare(&self, field: usize) -> bool {
        self.0.get(field).is_some_and(|all| matches!(&all[..], [only] if only.word.is_empty()))
    }

    /// An earlier unit of the field that may measure the same thing as `word`, though one of the two is
    /// not known.
    pub(super) fn doubtful(&self, field: usize, word: &str) -> Option<&str> {
        let is_doubtful = |other: &&str| {
            let (are_units, are_known) = (
                units::is_unit(word) && units::is_unit(other),
                units::is_known(word) && units::is_known(other),
            );
            are_units
                && !are_known
                && units::factor(word, other).is_none()
                && ![word, other].contains(&"%")
        };
        self.0.get(field)?.iter().map(|seen| bare(&seen.word)).find(is_doubtful)
    }

    /// Notes a unit, and says how it conflicts with an earlier one, if it does.
    pub(super) fn note(&mut self, sighting: &Sighting) -> Option<String> {
        let Sighting { field, word, is_certain, stated, row } = *sighting;
        let is_new = self.is_new(field, word);
        self.0.resize_with(self.0.len().max(field + 1), Vec::new);
        let all = &mut self.0[field];
        let is_stated =
            |word: &str| stated.is_some_and(|stated| units::factor(word, stated) == Some(1.0));
        for earlier in all.iter().filter(|earlier| earlier.word != word) {
            let had_this_row = earlier.rows.as_ref().is_some_and(|rows| rows.contains(&row));
            if !is_new && !had_this_row {
                continue;
            }
            let (ours, theirs) = (bare(word), bare(&earlier.word));
            // Rows with other keys may well be of another kind: a time here, a rate there.
            let must_agree = had_this_row || is_stated(ours) || is_stated(theirs);
            let differs =
                !ours.is_empty() && !theirs.is_empty() && units::factor(ours, theirs) != Some(1.0);
            if units::is_rescaled(ours, theirs) || must_agree && differs {
                let place = if earlier.is_of_earlier_execution { "execution" } else { "line" };
                let theirs = if theirs.is_empty() { "none" } else { theirs };
                return Some(format!("an earlier {place} has {theirs}"));
            }
        }
        if is_new {
            let rows = (is_certain || units::is_unit(bare(word))).then(HashSet::default);
            all.push(Seen { word: word.to_owned(), rows, is_of_earlier_execution: false });
        }
        all.iter_mut().find(|seen| seen.word == word)?.rows.as_mut()?.insert(row);
        None
    }

    pub(super) fn end_execution(&mut self) {
        for seen in self.0.iter_mut().flatten() {
            seen.is_of_earlier_execution = true;
        }
    }
}

/// A unit without the brackets in which it stood before its number.
pub(super) fn bare(word: &str) -> &str {
    word.trim_matches(['(', ')', '[', ']'])
}
