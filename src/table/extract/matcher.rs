//! Matches one pattern against lines, and gives its groups as fields.

use std::ops::Range;

use regex::bytes::CaptureLocations;

use super::Field;
use super::lines::LogLine;
use super::numeral::CapturedNumber;
use super::rows::Builder;
use super::sources::Slot;
use super::unit_watch::unit_beside;
use crate::error::{Error, Result};
use crate::table::Pattern;
use crate::table::pattern_tree::Neighbours;

/// A pattern, with the places of its latest match.
pub(super) struct Matcher {
    pub pattern: Pattern,
    places: CaptureLocations,
    groups: Vec<Group>,
    /// The indices of the groups that are keys.
    pub keys: Vec<usize>,
    /// The first warning that a line may have been misread.
    pub doubt: Option<String>,
}

struct Group {
    index: usize,
    slot: Slot,
    /// Takes the word that stands beside the number, if a metric reads the group.
    word_slot: Option<Slot>,
    unit: Option<String>,
    spelled: Neighbours,
}

impl Matcher {
    pub fn new(pattern: &Pattern, builder: &Builder) -> Matcher {
        let (mut groups, mut keys) = (Vec::new(), Vec::new());
        for (index, name) in pattern.regex(true).capture_names().enumerate() {
            let Some(slot) = name.and_then(|name| builder.slot(name)) else { continue };
            let (word_slot, spelled) = (builder.word_slot(slot), pattern.neighbours(index));
            let unit = builder.expected_unit(slot).map(String::from);
            groups.push(Group { index, slot, word_slot, unit, spelled });
            keys.extend(builder.is_key(slot).then_some(index));
        }
        let places = pattern.regex(true).capture_locations();
        Matcher { pattern: pattern.clone(), places, groups, keys, doubt: None }
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.groups.iter().map(|group| group.slot)
    }

    /// The text that matches: the line, or else what follows its prefix.
    pub fn find<'t>(&mut self, line: &LogLine<'t>) -> Result<Option<&'t str>> {
        let Some(body) = line.body else {
            return Ok(self.search(line.text, line.is_ascii).then_some(line.text));
        };
        if !self.search(line.text, line.is_ascii) {
            return Ok(self.search(body, line.is_ascii).then_some(body));
        }
        if line.log.is_saved {
            let with_prefix: Vec<_> = self.texts(line.text).collect();
            if self.search(body, line.is_ascii) && !self.texts(body).eq(with_prefix) {
                let message =
                    "the pattern matches this line differently with and without its prefix";
                return Err(Error::failed(format!("{message}\n  {}", line.quoted())).help(
                    "set `prefix` to a pattern for what to cut off, or to '' if the program prints it",
                ));
            }
            self.search(line.text, line.is_ascii);
        }
        Ok(Some(line.text))
    }

    fn search(&mut self, text: &str, is_ascii: bool) -> bool {
        let regex = self.pattern.regex(is_ascii);
        // Most lines do not match, and fail sooner without captures.
        regex.is_match(text.as_bytes())
            && regex.captures_read(&mut self.places, text.as_bytes()).is_some()
    }

    fn span(&self, index: usize) -> Option<Range<usize>> {
        let (start, end) = self.places.get(index)?;
        Some(start..end)
    }

    fn captured_by<'t>(&self, group: &Group, text: &'t str) -> Option<&'t str> {
        Some(text.get(self.span(group.index)?)?.trim_ascii())
    }

    /// What each of the groups in `slots` has captured.
    pub fn texts<'t>(&self, text: &'t str) -> impl Iterator<Item = Option<&'t str>> {
        self.groups.iter().map(move |group| self.captured_by(group, text))
    }

    /// Gives each field of the latest match to `put`.
    pub fn fields<'t>(
        &mut self,
        line: &LogLine,
        text: &'t str,
        put: &mut impl FnMut(Slot, Field<'t>),
    ) {
        for group in &self.groups {
            let slot = group.slot;
            let Some(captured) = self.captured_by(group, text) else {
                put(slot, Field::missing());
                continue;
            };
            let Some(word_slot) = group.word_slot else {
                put(slot, Field::Text(captured.into()));
                continue;
            };
            let start = captured.as_ptr().addr() - text.as_ptr().addr();
            let number = CapturedNumber {
                line: text,
                span: start..start + captured.len(),
                matched: self.span(0).unwrap_or_default(),
                spelled: &group.spelled,
                is_captured: &|at| self.is_captured(at),
                unit: group.unit.as_deref(),
            };
            put(word_slot, Field::Text(unit_beside(&number).into()));
            if let Some(whole) = number.cut_from() {
                let whole = String::from_utf8_lossy(&text.as_bytes()[whole]);
                put(slot, Field::Refused(Box::new(self.part_of_a_number(captured, &whole))));
                continue;
            }
            put(slot, Field::Text(captured.into()));
            if self.doubt.is_none()
                && let Some(whole) = number.spaced_thousands()
            {
                self.doubt = Some(format!(
                    "the pattern took `{captured}`, but `{}` may be one number; \
                     if it is several, let the pattern match them all: {}",
                    &text[whole],
                    line.quoted()
                ));
            }
        }
    }

    fn is_captured(&self, position: usize) -> bool {
        let mut spans = self.groups.iter().filter_map(|group| self.span(group.index));
        spans.any(|span| span.contains(&position))
    }

    fn part_of_a_number(&self, taken: &str, whole: &str) -> Error {
        Error::failed(format!("the pattern took `{taken}`, which is only part of a number, `{whole}`"))
            .help("capture all of it, as with \\S+; if it is several, let the pattern match them all, with their separator next to the group")
            .at(self.pattern.place())
    }
}
