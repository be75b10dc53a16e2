//! Layouts that are read line by line: a regex, a header with rows under it, and a matrix.

use indexmap::IndexMap;

use super::grid::Grid;
use super::lines::{Line, LogFile};
use super::matcher::Matcher;
use super::rows::{Builder, Slot};
use super::{Field, Header, Layout, joined};
use crate::error::Result;
use crate::table::Pattern;

/// How many different keys of further matches are kept, to tell a lost row from a column.
const FURTHER_MATCHES: usize = 1000;

pub(super) fn read(builder: &mut Builder, logs: &[LogFile]) -> Result<()> {
    let prefix = builder.extractor.prefix.as_ref();
    let mut reader = Reader::new(builder);
    for log in logs {
        reader.grid.leave_table(&mut reader.sink);
        let patterns = reader.all_patterns.clone().unwrap_or_default();
        let warning = log.each_line_for(&patterns, prefix, |line| reader.line(&line))?;
        reader.sink.builder.gaps.extend(warning);
    }
    reader.finish()
}

struct Reader<'a, 'b> {
    sink: Sink<'a, 'b>,
    grid: Grid,
    /// The pattern for rows, unless a header or a matrix gives them all.
    own: Option<Matcher>,
    /// Present if only a line that one of these matches can matter.
    all_patterns: Option<Vec<&'b Pattern>>,
    carry: Vec<Matcher>,
    /// Each with the number of held rows that it has already served.
    carry_back: Vec<(Matcher, usize)>,
    /// By their keys, the matches that came after a line's first: that line, unless it has happened
    /// on several.
    further: IndexMap<Vec<String>, Option<String>>,
}

impl<'a, 'b> Reader<'a, 'b> {
    fn new(builder: &'a mut Builder<'b>) -> Reader<'a, 'b> {
        let extractor = builder.extractor;
        let matcher = |pattern: &Pattern| Matcher::new(pattern, builder);
        let carry: Vec<Matcher> = extractor.carry.iter().map(matcher).collect();
        let carry_back: Vec<Matcher> = extractor.carry_back.iter().map(matcher).collect();
        let own = match &extractor.layout {
            Layout::Regex(pattern)
            | Layout::Header(Header { without_header: Some(pattern), .. }) => {
                Some(matcher(pattern))
            }
            _ => None,
        };
        let others =
            extractor.carry.iter().chain(&extractor.carry_back).chain(&extractor.row_start);
        let all_patterns = match &extractor.layout {
            Layout::Regex(pattern) => Some([pattern].into_iter().chain(others).collect()),
            _ => None,
        };
        let mut carried = builder.empty_row();
        for slot in carry.iter().chain(&carry_back).flat_map(Matcher::slots) {
            carried[slot] = Field::missing();
        }
        let held = (!carry_back.is_empty()).then(Vec::new);
        Reader {
            sink: Sink { builder, carried, held, unread: None },
            grid: Grid::default(),
            own,
            all_patterns,
            carry,
            carry_back: carry_back.into_iter().map(|matcher| (matcher, 0)).collect(),
            further: IndexMap::new(),
        }
    }

    fn line(&mut self, line: &Line) -> Result<()> {
        if self.all_patterns.as_ref().is_some_and(|all| !all.iter().any(|it| line.may_match(it))) {
            return Ok(());
        }
        let Some(own) = self.own.as_mut().filter(|_| !self.grid.has_header()) else {
            return self.single_line(line);
        };
        if let Some(parts) = joined::parts(line, own) {
            return parts.iter().try_for_each(|part| self.single_line(part));
        } else if joined::is_fused(line, own) || joined::is_interleaved(line, own) {
            self.sink.pass_over(line.quoted());
            return Ok(());
        }
        self.single_line(line)
    }

    fn single_line(&mut self, line: &Line) -> Result<()> {
        for matcher in &mut self.carry {
            if let Some(text) = matcher.find(line)? {
                for (slot, field) in self.sink.carried_fields(line, matcher, text)? {
                    self.sink.carried[slot] = field;
                }
            }
        }
        self.grid.line(line, &mut self.sink)?;
        if !self.grid.has_header() {
            self.own_row(line)?;
        }
        for (matcher, served) in &mut self.carry_back {
            let Some(text) = matcher.find(line)? else { continue };
            let fields = self.sink.carried_fields(line, matcher, text)?;
            let held = self.sink.held.as_deref_mut().unwrap_or_default();
            let first = std::mem::replace(served, held.len());
            for row in &mut held[first..] {
                for (slot, field) in &fields {
                    row.fields[*slot] = field.clone();
                }
            }
        }
        Ok(())
    }

    fn own_row(&mut self, line: &Line) -> Result<()> {
        let Some(matcher) = &mut self.own else { return Ok(()) };
        let Some(text) = matcher.find(line)? else {
            let row_start = &self.sink.builder.extractor.row_start;
            if row_start.as_ref().is_some_and(|start| line.matches(start)) {
                self.sink.pass_over(line.quoted());
            }
            return Ok(());
        };
        self.sink
            .row(line, |row| matcher.fields(line, text, &mut |slot, field| row[slot] = field))?;
        if matcher.pattern.is_anchored() || matcher.matched().end == text.len() {
            return Ok(());
        }
        let keys = matcher.keys(text);
        while self.further.len() < FURTHER_MATCHES && matcher.find_next(text) {
            let further = matcher.keys(text);
            if further != keys {
                let entry = self.further.entry(further);
                entry.and_modify(|line| *line = None).or_insert_with(|| Some(line.quoted()));
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        self.grid.leave_table(&mut self.sink);
        let Sink { builder, held, unread, .. } = self.sink;
        if let Some(Unread { first, count }) = unread {
            let lines = crate::text::count(count, "line");
            builder.gaps.push(format!("left out {lines} like a row that cannot be read: {first}"));
        }
        // Keys that come again on line after line are the name of a column, such as `stddev`.
        if let Some(line) = self.further.into_values().flatten().next() {
            builder.warnings.push(format!(
                "the pattern matches again later in a line, and only the first match is a row; \
                 if that is right, start the pattern with ^: {line}"
            ));
        }
        let carry_back = self.carry_back.into_iter().map(|(matcher, _)| matcher);
        for matcher in self.own.into_iter().chain(self.carry).chain(carry_back) {
            builder.warnings.extend(matcher.doubt);
        }
        for mut row in held.unwrap_or_default() {
            builder.add(&mut row.fields, row.line_number, &|| row.quote.clone())?;
        }
        self.grid.finish(builder)
    }
}

/// Joins a line's own fields with the carried ones, and passes the row on.
pub(super) struct Sink<'a, 'b> {
    pub builder: &'a mut Builder<'b>,
    carried: Vec<Field<'static>>,
    /// With `carry_back`, rows wait here for the end of the log.
    held: Option<Vec<HeldRow>>,
    unread: Option<Unread>,
}

struct HeldRow {
    fields: Vec<Field<'static>>,
    line_number: usize,
    quote: String,
}

/// The lines that look like rows and give none.
struct Unread {
    first: String,
    count: usize,
}

impl Sink<'_, '_> {
    pub fn pass_over(&mut self, quote: String) {
        self.unread.get_or_insert(Unread { first: quote, count: 0 }).count += 1;
    }

    /// Adds a row of the carried fields and of those that `fill` puts in.
    pub fn row<'t>(&'t mut self, line: &Line, fill: impl FnOnce(&mut [Field<'t>])) -> Result<()> {
        let mut row: Vec<Field> = self.carried.iter().map(Field::borrowed).collect();
        fill(&mut row);
        if line.is_unfinished && line.log.is_saved {
            self.builder.gaps.push(format!(
                "the log ends without a newline, so this row may be cut short: {}",
                line.quoted()
            ));
        }
        match &mut self.held {
            Some(held) => held.push(HeldRow {
                fields: row.into_iter().map(Field::into_owned).collect(),
                line_number: line.number,
                quote: line.quoted(),
            }),
            None => self.builder.add(&mut row, line.number, &|| line.quoted())?,
        }
        Ok(())
    }

    /// The fields of a `carry` or `carry_back` pattern that has matched `text`.
    fn carried_fields(
        &self,
        line: &Line,
        matcher: &mut Matcher,
        text: &str,
    ) -> Result<Vec<(Slot, Field<'static>)>> {
        if let Some(explain) = self.builder.setting.explain {
            let names = matcher.slots().map(|slot| self.builder.name(slot));
            let named = names.zip(matcher.texts(text).map(Option::unwrap_or_default));
            explain(&format!("{}\n    carry:  {}", line.quoted(), crate::model::label(named)));
        }
        let mut fields = Vec::new();
        matcher.fields(line, text, &mut |slot, field| fields.push((slot, field.into_owned())));
        for (_, field) in &fields {
            if let Field::Refused(error) = field {
                return Err(super::quoting((**error).clone(), &line.quoted()));
            }
        }
        Ok(fields)
    }
}
