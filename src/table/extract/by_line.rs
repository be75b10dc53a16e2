//! Layouts that are read line by line: a regex, a header with rows under it, and a matrix.

use regex::bytes::Regex;

use super::grid::Grid;
use super::lines::{LogFile, LogLine};
use super::matcher::Matcher;
use super::rows::Builder;
use super::sink::Sink;
use super::{Extractor, Layout, joined};
use crate::error::Result;
use crate::limits::LINE_BYTES;
use crate::table::Pattern;

pub(super) fn read(builder: &mut Builder, logs: &[LogFile]) -> Result<()> {
    let prefix = builder.extractor.prefix.as_ref();
    let search = search(builder.extractor);
    let mut reader = LineReader::new(builder);
    for log in logs {
        reader.grid.leave_table(&mut reader.sink);
        let warning = log.scan(LINE_BYTES, prefix, search.as_ref(), |line| reader.line(&line))?;
        reader.sink.builder.gaps.extend(warning);
    }
    reader.finish()
}

/// Present if only a line that it matches can matter.
fn search(extractor: &Extractor) -> Option<Regex> {
    let Layout::Regex(pattern) = &extractor.layout else { return None };
    let others = extractor.carry.iter().chain(&extractor.carry_back).chain(&extractor.row_start);
    let all = others.chain([pattern]).map(Pattern::loose).collect::<Option<Vec<_>>>()?;
    match all.as_slice() {
        [only] => Some((*only).clone()),
        _ => Regex::new(&Vec::from_iter(all.iter().map(|it| it.as_str())).join("|")).ok(),
    }
}

struct LineReader<'a, 'b> {
    sink: Sink<'a, 'b>,
    grid: Grid,
    /// For the rows that no header or matrix gives.
    own: Option<Matcher>,
    carry: Vec<Matcher>,
    /// Each with the number of held rows that it has already served.
    carry_back: Vec<(Matcher, usize)>,
}

impl<'a, 'b> LineReader<'a, 'b> {
    fn new(builder: &'a mut Builder<'b>) -> LineReader<'a, 'b> {
        let extractor = builder.extractor;
        let matcher = |pattern: &Pattern| Matcher::new(pattern, builder);
        let carry: Vec<Matcher> = extractor.carry.iter().map(matcher).collect();
        let carry_back: Vec<Matcher> = extractor.carry_back.iter().map(matcher).collect();
        let own = extractor.layout.row_pattern().map(matcher);
        let carried = carry.iter().chain(&carry_back).flat_map(Matcher::slots);
        LineReader {
            sink: Sink::new(builder, carried),
            grid: Grid::default(),
            own,
            carry,
            carry_back: carry_back.into_iter().map(|matcher| (matcher, 0)).collect(),
        }
    }

    fn line(&mut self, line: &LogLine) -> Result<()> {
        for matcher in &mut self.carry {
            if let Some(fields) = self.sink.carried_from(line, matcher)? {
                self.sink.carry(fields);
            }
        }
        self.grid.line(line, &mut self.sink)?;
        if !self.grid.has_header() {
            self.own_row(line)?;
        }
        for (matcher, served) in &mut self.carry_back {
            if let Some(fields) = self.sink.carried_from(line, matcher)? {
                *served = self.sink.carry_back(fields, *served);
            }
        }
        Ok(())
    }

    fn own_row(&mut self, line: &LogLine) -> Result<()> {
        let Some(matcher) = &mut self.own else { return Ok(()) };
        let found = matcher.find(line)?;
        let text = found.or(line.body).unwrap_or(line.text);
        let is_pooled = self.sink.builder.extractor.pool.is_some()
            || self.sink.builder.extractor.elapsed.is_some();
        joined::refuse_mixed_rows(line, text, matcher, is_pooled)?;
        if found.is_none() {
            let row_start = &self.sink.builder.extractor.row_start;
            if row_start.as_ref().is_some_and(|start| line.matches(start)) {
                self.sink.unread.push(line.quoted());
            }
            return Ok(());
        }
        if !matcher.pattern.is_anchored() {
            let warning = joined::check_further_match(line, text, matcher, is_pooled)?;
            matcher.doubt = matcher.doubt.take().or(warning);
        }
        self.sink.row(line, |row| matcher.fields(line, text, &mut |slot, field| row[slot] = field))
    }

    fn finish(mut self) -> Result<()> {
        self.grid.leave_table(&mut self.sink);
        let carry_back = self.carry_back.into_iter().map(|(matcher, _)| matcher);
        for matcher in self.own.into_iter().chain(self.carry).chain(carry_back) {
            self.sink.builder.warnings.extend(matcher.doubt);
        }
        self.grid.finish(self.sink.finish()?)
    }
}
