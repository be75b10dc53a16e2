//! Explains a pattern that matched nothing, by the lines that came nearest.

use regex::bytes::{RegexSet, RegexSetBuilder};
use regex_syntax::ast::Ast;
use regex_syntax::ast::parse::Parser;

use super::LogFile;
use crate::error::Error;
use crate::table::Pattern;

const LINES_SEARCHED: usize = 100_000;
const LINES_SHOWN: usize = 3;

/// Lines to put under the message. A line is near by how much of the pattern's start and of its end
/// it matches.
pub fn nearest_lines(pattern: &Pattern, logs: &[LogFile]) -> String {
    let source = pattern.source();
    let cuts = cuts(source);
    let starts = set(cuts.iter().map(|cut| &source[..*cut]));
    let ends = set(cuts.iter().map(|cut| &source[*cut..]).filter(|_| !source.starts_with("(?x")));
    let mut best: Vec<(usize, usize, String)> = Vec::new();
    for log in logs {
        let _ = log.each_line(None, |line| {
            let text = line.content().as_bytes();
            let reach = starts.matches(text).iter().count();
            let score = reach + ends.matches(text).iter().count();
            let position = best.partition_point(|(other, ..)| *other >= score);
            if position < LINES_SHOWN && !text.trim_ascii().is_empty() {
                best.insert(position, (score, reach, line.quoted()));
                best.truncate(LINES_SHOWN);
            }
            if line.number < LINES_SEARCHED { Ok(()) } else { Err(Error::failed("enough")) }
        });
    }
    let top = best.first().map_or(0, |(score, ..)| *score);
    best.retain(|(score, ..)| score * 2 >= top);
    let Some((_, reach, _)) = best.first() else { return "\nthe output is empty".to_owned() };
    let mut text = "\nthe nearest lines:".to_owned();
    best.iter().for_each(|(.., line)| text += &format!("\n  {line}"));
    if let Some(cut) = reach.checked_sub(1).map(|index| cuts[index]) {
        let rest = crate::text::printable(source[cut..].trim());
        text += &format!("\nthe first stops matching at `{}`", crate::text::shorten(&rest, 60));
    }
    text
}

/// Where the pattern can be cut into two patterns.
fn cuts(source: &str) -> Vec<usize> {
    let Ok(Ast::Concat(parts)) = &Parser::new().parse(source) else { return Vec::new() };
    let cuts: Vec<usize> = parts.asts.iter().skip(1).map(|part| part.span().start.offset).collect();
    cuts.iter().copied().step_by(cuts.len().div_ceil(60).max(1)).collect()
}

fn set<'a>(patterns: impl Iterator<Item = &'a str> + Clone) -> RegexSet {
    let ascii = RegexSetBuilder::new(patterns.clone()).unicode(false).build();
    ascii.or_else(|_| RegexSet::new(patterns)).unwrap_or_default()
}
