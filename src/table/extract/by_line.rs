//! Layouts that are read line by line: a regex, a header with rows under it, and a matrix.

use regex::bytes::{CaptureLocations, Regex};

use super::lines::{Line, LogFile};
use super::matrix::Matrix;
use super::rows::Builder;
use super::{Field, Layout, MATRIX_FIELDS, field_name};
use crate::error::{Error, Result};
use crate::table::Pattern;

pub(super) fn read(builder: &mut Builder, logs: &[LogFile]) -> Result<()> {
    let extractor = builder.extractor;
    let matchers =
        |patterns: &[Pattern]| patterns.iter().map(|each| Matcher::new(each, builder)).collect();
    let (mut carry, mut carry_back): (Vec<_>, Vec<_>) =
        (matchers(&extractor.carry), matchers(&extractor.carry_back));
    let mut own = match &extractor.layout {
        Layout::Regex(pattern) => Some(Matcher::new(pattern, builder)),
        _ => None,
    };
    let mut carried = vec![Field::Absent; builder.wanted.len()];
    for group in carry.iter().chain(&carry_back).flat_map(|matcher| &matcher.groups) {
        carried[group.slot] = Field::missing();
    }
    let mut sink = Sink { builder, carried, held: (!carry_back.is_empty()).then(Vec::new) };
    // For each `carry_back` pattern, how many of the held rows it has already served.
    let mut served = vec![0; carry_back.len()];
    let mut grid = Grid::default();

    for log in logs {
        grid.columns.clear();
        grid.matrix = Matrix::default();
        let warning = log.each_line(extractor.prefix.as_ref(), |line| {
            for matcher in &mut carry {
                if let Some(text) = matcher.find(&line)? {
                    sink.explain_carry(&line, matcher, text);
                    matcher
                        .fields(text)
                        .for_each(|(slot, field)| sink.carried[slot] = field.into_owned());
                }
            }
            match &mut own {
                Some(matcher) => {
                    if let Some(text) = matcher.find(&line)? {
                        sink.row(&line, matcher.fields(text))?;
                    }
                }
                None => grid.line(&line, &mut sink)?,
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
        sink.builder.warnings.extend(warning?);
    }
    for (mut row, number, quote) in sink.held.unwrap_or_default() {
        sink.builder.add(&mut row, number, &|| quote.clone())?;
    }
    match grid.header.filter(|_| builder.rows.is_empty() && builder.filtered == 0) {
        Some((header, width)) => {
            let next = grid.after_header.map(|line| format!("\n  {line}")).unwrap_or_default();
            Err(Error::failed(format!(
                "no rows: no line under the header has {width} cells\n  {header}{next}"
            ))
            .help("check `separator`, or name the cells with `columns`"))
        }
        None => Ok(()),
    }
}

/// Joins a line's own fields with the carried ones, and passes the row on.
struct Sink<'a, 'b> {
    builder: &'a mut Builder<'b>,
    carried: Vec<Field<'static>>,
    /// With `carry_back`, rows wait here for the end of the log.
    held: Option<Vec<(Vec<Field<'static>>, usize, String)>>,
}

impl Sink<'_, '_> {
    fn row<'t>(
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
            self.builder.warnings.push(warning);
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
}

impl Matcher {
    fn new(pattern: &Pattern, builder: &Builder) -> Matcher {
        let groups = pattern.regex(true).capture_names().enumerate().filter_map(|(index, name)| {
            let slot = builder.slot(name?)?;
            Some(Group { index, slot, is_measured: builder.is_measured(slot) })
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
            self.check_whole_numbers(text, line)?;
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

    /// Refuses a match such as `234.5` out of `1,234.5`, or `1` out of `1e+06`.
    fn check_whole_numbers(&self, text: &str, line: &Line) -> Result<()> {
        let (bytes, whole) = (text.as_bytes(), self.span(0).unwrap_or_default());
        for group in self.groups.iter().filter(|group| group.is_measured) {
            let Some((start, end)) = self.span(group.index) else { continue };
            let (before, number, after) = (&bytes[..start], &bytes[start..end], &bytes[end..]);
            let digits =
                |bytes: &[u8]| bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let follows_group = || {
                self.groups
                    .iter()
                    .any(|other| self.span(other.index).is_some_and(|at| at.1 == start))
            };
            let lost_start = digits(number) > 0
                && match before {
                    [.., b'0'..=b'9'] => !follows_group(),
                    _ if start != whole.0 => false,
                    [.., b'0'..=b'9', b','] => {
                        digits(number) == 3 || digits(number) == number.len()
                    }
                    [.., b'0'..=b'9', b'.' | b'e']
                    | [.., b'0'..=b'9', b'e' | b'E', b'+' | b'-'] => true,
                    [b'-'] | [.., b' ' | b'=' | b':', b'-'] => true,
                    _ => false,
                };
            let lost_end = end == whole.1
                && number.last().is_some_and(u8::is_ascii_digit)
                && match after {
                    [b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => true,
                    [b'e' | b'E', b'0'..=b'9', ..] => true,
                    [b'.', b'0'..=b'9', ..] => digits(number) == number.len(),
                    [b',', b'0'..=b'9', ..] => {
                        digits(number) == number.len() && !before.ends_with(b",")
                    }
                    _ => false,
                };
            if lost_start || lost_end {
                let part = String::from_utf8_lossy(number);
                return Err(Error::failed(format!(
                    "the pattern took `{part}`, which is only part of a number\n  {}",
                    line.quoted()
                ))
                .help("capture all of it, as with \\S+, or also match the separator next to it")
                .at(self.pattern.place()));
            }
        }
        Ok(())
    }
}

/// Follows a header or a matrix through the log.
#[derive(Default)]
struct Grid {
    /// The current header's cells, or none outside a table.
    columns: Vec<String>,
    slots: Vec<Option<usize>>,
    /// Whether the header stood behind a prefix, and so its rows do.
    has_prefix: bool,
    /// The last header, the cells that its rows need, and the line after it, for a message.
    header: Option<(String, usize)>,
    after_header: Option<String>,
    matrix: Matrix,
}

impl Grid {
    fn line(&mut self, line: &Line, sink: &mut Sink) -> Result<()> {
        let (pattern, separator, names) = match &sink.builder.extractor.layout {
            Layout::Header { pattern, separator, columns } => {
                (pattern, separator, columns.as_ref())
            }
            Layout::Matrix { pattern, separator } => {
                let Some(cells) = self.matrix.row(line, pattern, separator.as_deref())? else {
                    return Ok(());
                };
                let slots = MATRIX_FIELDS.map(|name| sink.builder.slot(name));
                return self.matrix.columns.iter().zip(&cells[1..]).try_for_each(
                    |(column, value)| sink.row(line, fields(&slots, &[cells[0], column, value])),
                );
            }
            _ => return Ok(()),
        };
        let is_header = line.matches(pattern);
        if !is_header && self.columns.is_empty() {
            return Ok(());
        }
        let text = line.body.filter(|_| self.has_prefix).unwrap_or(line.text);
        let cells = split(text, separator.as_deref());
        if is_header {
            self.start(line, separator.as_deref(), names, sink.builder);
            self.header = Some((line.quoted(), self.columns.len()));
        } else if cells
            .iter()
            .all(|cell| cell.chars().all(|c| "-=+|:_─━┼".contains(c)) && *cell != "-")
        {
            // A blank line or a rule.
        } else if cells.len() == self.columns.len() {
            sink.row(line, fields(&self.slots, &cells))?;
        } else {
            self.after_header.get_or_insert_with(|| line.quoted());
        }
        Ok(())
    }

    fn start(
        &mut self,
        line: &Line,
        separator: Option<&str>,
        names: Option<&Vec<String>>,
        builder: &mut Builder,
    ) {
        let text = line.body.unwrap_or(line.text);
        let cells = split(text.trim_start().trim_start_matches('#'), separator);
        self.columns =
            names.cloned().unwrap_or_else(|| cells.iter().map(|cell| cell.to_string()).collect());
        (self.has_prefix, self.after_header) = (line.body.is_some(), None);
        self.slots = builder.slots_for(&self.columns);
    }
}

impl Builder<'_> {
    /// The slot that each column fills. Of columns with one name, the second is `NAME_2`.
    pub(super) fn slots_for(&mut self, columns: &[String]) -> Vec<Option<usize>> {
        let names: Vec<String> = columns.iter().map(|column| field_name(column)).collect();
        let numbered = |(index, name): (usize, &String)| match names[..index]
            .iter()
            .filter(|n| *n == name)
            .count()
        {
            0 => name.clone(),
            earlier => format!("{name}_{}", earlier + 1),
        };
        self.available = names.iter().take(2000).enumerate().map(numbered).collect();
        let slot = |((name, plain), column): ((&String, &String), &String)| {
            // Each sign as its own `_`, and the name just as it is written, serve too.
            let signs = column.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let others = [column, &signs].into_iter().filter(|_| name == plain);
            [name].into_iter().chain(others).find_map(|name| self.slot(name))
        };
        self.available.iter().zip(&names).zip(columns).map(slot).collect()
    }
}

pub(super) fn fields<'t>(
    slots: &[Option<usize>],
    cells: &[&'t str],
) -> impl Iterator<Item = (usize, Field<'t>)> {
    slots.iter().zip(cells).filter_map(|(slot, cell)| Some(((*slot)?, Field::Text((*cell).into()))))
}

/// A line's cells. A separator between double quotes belongs to its cell, and one of several spaces
/// stands for at least that many.
pub fn split<'t>(text: &'t str, separator: Option<&str>) -> Vec<&'t str> {
    let Some(separator) = separator else { return text.split_whitespace().collect() };
    if separator.len() > 1 && separator.bytes().all(|byte| byte == b' ') {
        return text.split(separator).map(str::trim).filter(|cell| !cell.is_empty()).collect();
    }
    let (mut cells, mut start) = (Vec::new(), 0);
    for end in text.match_indices(separator).map(|(at, _)| at).chain([text.len()]) {
        let cell = text[start..end].trim();
        if !cell.starts_with('"')
            || cell.matches('"').count().is_multiple_of(2)
            || end == text.len()
        {
            cells.push(
                cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell),
            );
            start = end + separator.len();
        }
    }
    cells
}
