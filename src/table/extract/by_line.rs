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
    let extractor = builder.extractor;
    let (prefix, search) = (extractor.prefix.as_ref(), search(extractor));
    let matcher = |pattern: &Pattern| Matcher::new(pattern, builder);
    let mut carry = Vec::from_iter(extractor.carry.iter().map(matcher));
    let mut carry_back = Vec::from_iter(extractor.carry_back.iter().map(matcher));
    // How many of the held rows each of those has already served.
    let mut served = vec![0; carry_back.len()];
    let mut own = extractor.layout.row_pattern().map(matcher);
    let mut sink = Sink::new(builder, carry.iter().chain(&carry_back).flat_map(Matcher::slots));
    let mut grid = Grid::default();
    for log in logs {
        let warning = log.scan(LINE_BYTES, prefix, search.as_ref(), |line| {
            for matcher in &mut carry {
                if let Some(fields) = sink.carried_from(&line, matcher)? {
                    sink.carry(fields);
                }
            }
            grid.line(&line, &mut sink)?;
            if let Some(matcher) = own.as_mut().filter(|_| !grid.has_header()) {
                own_row(&line, matcher, &mut sink)?;
            }
            for (matcher, served) in carry_back.iter_mut().zip(&mut served) {
                if let Some(fields) = sink.carried_from(&line, matcher)? {
                    *served = sink.carry_back(fields, *served);
                }
            }
            Ok(())
        })?;
        sink.builder.gaps.extend(warning);
        grid.leave_table(&mut sink);
    }
    let matchers = own.into_iter().chain(carry).chain(carry_back);
    sink.builder.warnings.extend(matchers.filter_map(|matcher| matcher.doubt));
    sink.finish()?;
    grid.finish(builder)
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

/// Reads a row that no header or matrix gives.
fn own_row(line: &LogLine, matcher: &mut Matcher, sink: &mut Sink) -> Result<()> {
    let extractor = sink.builder.extractor;
    let found = matcher.find(line)?;
    let text = found.unwrap_or(line.content());
    let is_pooled = extractor.pool.is_some() || extractor.elapsed.is_some();
    joined::refuse_mixed_rows(line, text, matcher, is_pooled)?;
    if found.is_none() {
        if extractor.row_start.as_ref().is_some_and(|start| line.matches(start)) {
            sink.unread.push(line.quoted());
        }
        return Ok(());
    }
    if !matcher.pattern.is_anchored() {
        let warning = joined::check_further_match(line, text, matcher, is_pooled)?;
        matcher.doubt = matcher.doubt.take().or(warning);
    }
    sink.row(line, |row| matcher.fields(line, text, &mut |slot, field| row[slot] = field))
}
