//! Fits the verdict's table on one screen.

use std::collections::HashSet;

use console::measure_text_width;
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::NO_BREAK;
use super::lines::{self, VerdictLine};
use crate::analysis::Verdict;
use crate::hostlist::brief;
use crate::render::{Tone, grid};
use crate::text::count;

/// How many lines a file or a pipe gets.
const MOST_LINES: usize = 40;
/// The lines of the screen that the headline, the last line and the next prompt need.
const MARGIN: usize = 6;
/// A longer list of hosts has a line of its own.
const WIDEST_HOSTS: usize = 24;
/// The most lines of one text.
const MOST_WRAPPED: usize = 3;

#[derive(Clone, Copy)]
pub struct Screen {
    pub rows: usize,
    pub columns: usize,
}

impl Screen {
    /// None unless stderr is a terminal.
    pub fn for_stderr() -> Option<Screen> {
        let (rows, columns) = console::Term::stderr().size_checked()?;
        Some(Screen { rows: rows.into(), columns: columns.into() })
    }
}

/// The table as lines of text. What has no room loses first its actions, then all but each host's first
/// fault, then all but the start of that, and at last the hosts that are least bad are only listed.
pub fn table(lines: &[VerdictLine], screen: Option<Screen>) -> Vec<String> {
    let height =
        screen.map_or(MOST_LINES, |screen| screen.rows.saturating_sub(MARGIN).clamp(6, MOST_LINES));
    let width = screen.map_or(usize::MAX, |screen| screen.columns);
    let terse = |lines: &[VerdictLine]| -> Vec<VerdictLine> {
        lines.iter().map(|line| VerdictLine { action: String::new(), ..line.clone() }).collect()
    };
    let firsts = first_of_each_host(lines);
    for choice in [lines.to_vec(), terse(lines), firsts.clone(), terse(&firsts)] {
        let text = lay_out(&choice[..choice.len().min(height + 1)], width, MOST_WRAPPED);
        if text.len() <= height {
            return text;
        }
    }
    let lines = if screen.is_some() { terse(&firsts) } else { firsts };
    let mut text = Vec::new();
    for shown in (1..=lines.len().min(height)).rev() {
        text = lay_out(&lines[..shown], width, 1);
        text.extend(list_of_rest(&lines[shown..], width));
        if text.len() <= height {
            break;
        }
    }
    text
}

fn first_of_each_host(lines: &[VerdictLine]) -> Vec<VerdictLine> {
    let mut seen = HashSet::new();
    let mut firsts: Vec<VerdictLine> = Vec::new();
    let mut others: IndexMap<&[String], usize> = IndexMap::new();
    for line in lines {
        let new = line.hosts.iter().filter(|host| seen.insert(*host)).count();
        if new > 0 || line.hosts.is_empty() {
            firsts.push(line.clone());
        } else {
            *others.entry(&line.hosts).or_default() += 1;
        }
    }
    for line in &mut firsts {
        if let Some(others) = others.get(line.hosts.as_slice()) {
            line.evidence += &format!("; {}", count(*others, "more fault"));
        }
    }
    firsts
}

fn list_of_rest(lines: &[VerdictLine], width: usize) -> Vec<String> {
    let mut by_verdict: IndexMap<Verdict, IndexSet<&str>> = IndexMap::new();
    for line in lines {
        by_verdict.entry(line.verdict).or_default().extend(line.hosts.iter().map(String::as_str));
    }
    let mut text = Vec::new();
    for (verdict, hosts) in by_verdict {
        let line = format!("and {} more {}: {}", hosts.len(), verdict.name(), brief(hosts));
        // A list is cut between names, so that no name or number is cut.
        let fitting = line
            .rmatch_indices(',')
            .find(|(end, _)| *end + 2 <= width)
            .filter(|_| line.len() > width);
        text.push(fitting.map_or(line.clone(), |(end, _)| format!("{},…", &line[..end])));
    }
    if !text.is_empty() {
        let hint = "`pipe report` and `pipe show --format markdown` have every finding";
        text.extend(wrap(hint, width));
    }
    text
}

/// Side by side if the columns fit, and else with each line's text wrapped beside its host.
fn lay_out(lines: &[VerdictLine], width: usize, most_wrapped: usize) -> Vec<String> {
    let wide = grid::lines_for_stderr(&lines::columns(lines));
    if wide.iter().all(|line| measure_text_width(line) <= width) {
        return wide;
    }
    let names: Vec<String> = lines.iter().map(VerdictLine::host_list).collect();
    let widths = names.iter().map(|name| measure_text_width(name));
    let names_width = widths.filter(|it| *it <= WIDEST_HOSTS).max().unwrap_or(0);
    let verdict_width = lines.iter().map(|line| line.verdict.name().len()).max().unwrap_or(0);
    let indent = names_width + verdict_width + 4;

    let mut text = Vec::new();
    for (line, mut name) in lines.iter().zip(names) {
        if measure_text_width(&name) > names_width {
            text.extend(wrap(&std::mem::take(&mut name).replace(',', ", "), width));
        }
        let verdict =
            Tone::from(line.verdict).on_stderr(format!("{:verdict_width$}", line.verdict.name()));
        let mut start = format!("{name:names_width$}  {verdict}  ");
        let paragraphs =
            [joined([&line.part, &line.evidence], ": "), joined([&line.cause, &line.action], ". ")];
        for paragraph in paragraphs.iter().take(most_wrapped) {
            for piece in wrap_to(paragraph, width.saturating_sub(indent).max(20), most_wrapped) {
                text.push(format!("{start}{piece}"));
                start = " ".repeat(indent);
            }
        }
    }
    text
}

fn joined(parts: [&String; 2], between: &str) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).join(between)
}

/// Breaks lines between words only, and never between a number and its unit.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    wrap_to(text, width, MOST_WRAPPED)
}

fn wrap_to(text: &str, width: usize, most_lines: usize) -> Vec<String> {
    let tied = super::tie_numbers(text);
    let options = textwrap::Options::new(width.saturating_sub(2))
        .break_words(false)
        .word_separator(textwrap::WordSeparator::AsciiSpace)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let pieces = textwrap::wrap(&tied, options).into_iter().filter(|piece| !piece.is_empty());
    let mut lines: Vec<String> = pieces.map(|piece| piece.replace(NO_BREAK, " ")).collect();
    if lines.len() > most_lines {
        lines.truncate(most_lines);
        lines[most_lines - 1] += " …";
    }
    lines
}
