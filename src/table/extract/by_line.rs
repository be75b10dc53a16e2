//! Layouts that are read line by line: a regex, a header with rows under it, and a matrix.

use regex::bytes::{CaptureLocations, Regex};

use super::beside::{Capture, UnitWatch};
use super::grid::Grid;
use super::lines::{Line, LogFile};
use super::rows::Builder;
use super::{Field, Header, Layout};
use crate::error::{Error, Result};
use crate::table::Pattern;

pub(super) fn read(builder: &mut Builder, logs: &[LogFile]) -> Result<()> {
    let extractor = builder.extractor;
    let matchers =
        |patterns: &[Pattern]| patterns.iter().map(|each| Matcher::new(each, builder)).collect();
    let (mut carry, mut carry_back): (Vec<_>, Vec<_>) =
        (matchers(&extractor.carry), matchers(&extractor.carry_back));
    let mut own = match &extractor.layout {
        Layout::Regex(pattern) | Layout::Header(Header { without_header: Some(pattern), .. }) => {
            Some(Matcher::new(pattern, builder))
        }
        _ => None,
    };
    let mut carried = vec![Field::Absent; builder.wanted.len()];
    for group in carry.iter().chain(&carry_back).flat_map(|matcher| &matcher.groups) {
        carried[group.slot] = Field::missing();
    }
    let held = (!carry_back.is_empty()).then(Vec::new);
    let mut sink = Sink { builder, carried, held, unread: None };
    // For each `carry_back` pattern, how many of the held rows it has already served.
    let mut served = vec![0; carry_back.len()];
    let mut grid = Grid::default();

    for log in logs {
        grid.leave_table();
        let warning = log.each_line(extractor.prefix.as_ref(), |line| {
            for matcher in &mut carry {
                if let Some(text) = matcher.find(&line)? {
                    sink.explain_carry(&line, matcher, text);
                    matcher
                        .fields(text)
                        .for_each(|(slot, field)| sink.carried[slot] = field.into_owned());
                }
            }
            grid.line(&line, &mut sink)?;
            if let Some(matcher) = own.as_mut().filter(|_| !grid.has_header()) {
                match matcher.find(&line)? {
                    Some(text) => sink.row(&line, matcher.fields(text))?,
                    None if extractor.row_start.as_ref().is_some_and(|it| line.matches(it)) => {
                        sink.pass_over(&line);
                    }
                    None => {}
                }
            }
            for (matcher, served) in carry_back.iter_mut().zip(&mut served) {
                if let Some(text) = matcher.find(&line)? {
                    sink.explain_carry(&line, matcher, text);
                    let held = sink.held.as_deref_mut().unwrap_or_default();
                    let first = std::mem::replace(served, held.len());
                    for (row, ..) in &mut held[first..] {
                        matcher
                            .fields(text)
                            .for_each(|(slot, field)| row[slot] = field.into_owned());
                    }
                }
            }
            Ok(())
        });
        sink.builder.gaps.extend(warning?);
    }
    if let Some(Unread { first, count }) = sink.unread {
        let lines = crate::text::count(count, "line");
        sink.builder.gaps.push(format!("left out {lines} like a row that cannot be read: {first}"));
    }
    for (mut row, number, quote) in sink.held.unwrap_or_default() {
        sink.builder.add(&mut row, number, &|| quote.clone())?;
    }
    grid.finish(builder)
}

/// Joins a line's own fields with the carried ones, and passes the row on.
pub(super) struct Sink<'a, 'b> {
    pub builder: &'a mut Builder<'b>,
    carried: Vec<Field<'static>>,
    /// With `carry_back`, rows wait here for the end of the log.
    held: Option<Vec<(Vec<Field<'static>>, usize, String)>>,
    unread: Option<Unread>,
}

/// The lines that look like rows and give none.
struct Unread {
    first: String,
    count: usize,
}

impl Sink<'_, '_> {
    pub fn pass_over(&mut self, line: &Line) {
        self.unread.get_or_insert_with(|| Unread { first: line.quoted(), count: 0 }).count += 1;
    }
    pub fn row<'t>(
        &mut self,
        line: &Line,
        own: impl Iterator<Item = (usize, Field<'t>)>,
    ) -> Result<()> {
        let mut row: Vec<Field> = self.carried.iter().map(Field::borrowed).collect();
        own.for_each(|(slot, field)| row[slot] = field);
        if line.is_unfinished && line.log.is_saved {
            let warning = format!(
                "the log ends without a newline, so this row may be cut short: {}",
                line.quoted()
            );
            self.builder.gaps.push(warning);
        }
        match &mut self.held {
            Some(held) => held.push((
                row.into_iter().map(Field::into_owned).collect(),
                line.number,
                line.quoted(),
            )),
            None => self.builder.add(&mut row, line.number, &|| line.quoted())?,
        }
        Ok(())
    }

    fn explain_carry(&self, line: &Line, matcher: &Matcher, text: &str) {
        if let Some(explain) = self.builder.setting.explain {
            let named = matcher.groups.iter().zip(matcher.texts(text));
            let named = named
                .map(|(group, text)| (&self.builder.wanted[group.slot], text.unwrap_or_default()));
            explain(&format!("{}\n    carry:  {}", line.quoted(), crate::table::label(named)));
        }
    }
}

/// A pattern, with the places of its latest match.
struct Matcher {
    pattern: Pattern,
    /// The ASCII and the Unicode form. A copy of a regex has its scratch space to itself.
    forms: [Option<(Regex, CaptureLocations)>; 2],
    latest: usize,
    groups: Vec<Group>,
}

struct Group {
    index: usize,
    slot: usize,
    is_measured: bool,
    /// Absent if the pattern captures the unit.
    unit: Option<UnitWatch>,
}

impl Matcher {
    fn new(pattern: &Pattern, builder: &Builder) -> Matcher {
        let groups = pattern.regex(true).capture_names().enumerate().filter_map(|(index, name)| {
            let (name, slot) = (name?, builder.slot(name?)?);
            let has_unit =
                pattern.groups().any(|other| other == "unit" || other == format!("{name}_unit"));
            let unit = (!has_unit).then(|| UnitWatch::new(builder.unit_of(slot).cloned()));
            Some(Group { index, slot, is_measured: builder.is_measured(slot), unit })
        });
        Matcher {
            pattern: pattern.clone(),
            forms: [None, None],
            latest: 0,
            groups: groups.collect(),
        }
    }

    /// The text that matches: the line, or else what follows its prefix.
    fn find<'t>(&mut self, line: &Line<'t>) -> Result<Option<&'t str>> {
        self.latest = usize::from(!line.is_ascii);
        let found = match line.body {
            None => self.search(line.text).then_some(line.text),
            Some(body) if !self.search(line.text) => self.search(body).then_some(body),
            Some(body) if line.log.is_saved => {
                let with_prefix: Vec<_> = self.texts(line.text).collect();
                if self.search(body) && !self.texts(body).eq(with_prefix) {
                    let message =
                        "the pattern matches this line differently with and without its prefix";
                    return Err(Error::failed(format!("{message}\n  {}", line.quoted())).help(
                        "set `prefix` to a pattern for what to cut off, or to '' if the program prints it",
                    ));
                }
                self.search(line.text).then_some(line.text)
            }
            Some(_) => Some(line.text),
        };
        if let Some(text) = found {
            self.check_figures(text, line)?;
        }
        Ok(found)
    }

    fn search(&mut self, text: &str) -> bool {
        let (regex, places) = self.forms[self.latest].get_or_insert_with(|| {
            let regex = self.pattern.regex(self.latest == 0);
            (regex.clone(), regex.capture_locations())
        });
        regex.is_match(text.as_bytes()) && regex.captures_read(places, text.as_bytes()).is_some()
    }

    fn span(&self, index: usize) -> Option<(usize, usize)> {
        self.forms[self.latest].as_ref()?.1.get(index)
    }

    fn texts<'t>(&self, text: &'t str) -> impl Iterator<Item = Option<&'t str>> {
        let of =
            |group: &Group| self.span(group.index).and_then(|(start, end)| text.get(start..end));
        self.groups.iter().map(move |group| of(group).map(str::trim_ascii))
    }

    fn fields<'t>(&self, text: &'t str) -> impl Iterator<Item = (usize, Field<'t>)> {
        let field = |text: Option<&'t str>| {
            text.map_or_else(Field::missing, |text| Field::Text(text.into()))
        };
        self.groups.iter().map(|group| group.slot).zip(self.texts(text).map(field))
    }

    /// Refuses a match that has only part of a number, or that leaves behind a unit that matters.
    fn check_figures(&mut self, text: &str, line: &Line) -> Result<()> {
        let (bytes, whole) = (text.as_bytes(), self.span(0).unwrap_or_default());
        for position in 0..self.groups.len() {
            let group = &self.groups[position];
            let Some((start, end)) = self.span(group.index).filter(|_| group.is_measured) else {
                continue;
            };
            let capture = Capture {
                before: &bytes[..start],
                number: &bytes[start..end],
                after: &bytes[end..],
            };
            let spans = || self.groups.iter().filter_map(|other| self.span(other.index));
            let is_part = match capture.is_run_on() {
                true => spans().all(|other| other.1 != start),
                false => start == whole.0 && capture.lacks_its_start(),
            };
            let is_part = is_part || end == whole.1 && capture.lacks_its_end();
            let is_left = |(_, gap): &(&str, usize)| {
                spans().all(|other| !(end..=end + gap).contains(&other.0))
            };
            let unit = capture.next_word().filter(is_left).and_then(|(word, _)| {
                Some((word, self.groups[position].unit.as_mut()?.conflict(word, &self.pattern)?))
            });
            let number = || String::from_utf8_lossy(capture.number);
            let (fault, help) = match unit {
                _ if is_part => (
                    format!("the pattern took `{}`, which is only part of a number", number()),
                    "capture all of it, as with \\S+, or also match the separator next to it",
                ),
                Some((word, conflict)) => (
                    format!(
                        "the pattern took `{}` without its unit {word}, and {conflict}",
                        number()
                    ),
                    "capture the unit too, as (?<NAME_unit>\\S+), and it is converted to the metric's",
                ),
                None => continue,
            };
            let error = Error::failed(format!("{fault}\n  {}", line.quoted()));
            return Err(error.help(help).at(self.pattern.place()));
        }
        Ok(())
    }
}
