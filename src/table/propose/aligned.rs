//! Proposals for a table that is aligned under a header, and whose cells hold more than a number:
//! a unit (`1.64 ns`), a ratio (`641.0 (1.0)`) or further counters.

use itertools::Itertools;

use super::names::{Names, Title, is_unit};
use super::{MOST_METRICS, Proposal, ProposedMetric, Repeats, SampleLine, literal};
use crate::table::extract::phrases;
use crate::table::number::{self, Decimal, Number};

/// How many lines under a header its first row may stand.
const FIRST_ROW_REACH: usize = 3;

struct AlignedRow<'a> {
    number: usize,
    label: &'a str,
    /// Each later cell's number, and the word after it.
    cells: Vec<(&'a str, &'a str)>,
}

fn row<'a>(line: &SampleLine<'a>, width: usize) -> Option<AlignedRow<'a>> {
    let phrases: Vec<&str> = phrases(line.text, "  ").collect();
    if phrases.len() < width || line.is_progress || !phrases[0].starts_with(char::is_alphabetic) {
        return None;
    }
    let mut cells = Vec::new();
    for phrase in &phrases[1..width] {
        let mut words = phrase.split(' ');
        let number = words.next().filter(|word| word.starts_with(|c: char| c.is_ascii_digit()))?;
        cells.push((number, words.next().unwrap_or_default()));
    }
    Some(AlignedRow { number: line.number, label: phrases[0], cells })
}

pub fn proposal(log: &[SampleLine], names: &Names) -> Option<Proposal> {
    for (at, header) in log.iter().enumerate() {
        let titles: Vec<&str> = phrases(header.text, "  ").collect();
        if titles.len() < 3 || !titles.iter().all(|title| title.starts_with(char::is_alphabetic)) {
            continue;
        }
        let mut near = log[at + 1..].iter().take(FIRST_ROW_REACH);
        if near.any(|line| row(line, titles.len()).is_some()) {
            let rows: Vec<AlignedRow> =
                log[at + 1..].iter().filter_map(|line| row(line, titles.len())).collect();
            return under_header(&titles, &rows, names.clone());
        }
    }
    None
}

fn under_header(titles: &[&str], rows: &[AlignedRow], mut names: Names) -> Option<Proposal> {
    // As in `Name (time in us)`.
    let (first_title, remark) = titles[0].split_once(" (").unwrap_or((titles[0], ""));
    let shared = remark.strip_suffix(')').and_then(|remark| remark.rsplit_once(' '));
    let shared = shared.filter(|(_, unit)| is_unit(unit));
    let key = names.give(&Title::parse(first_title), "name");
    let mut parts = vec![format!(r"^\s*(?<{key}>\S.*?)")];
    let mut proposal = Proposal { keys: vec![key], ..Proposal::default() };
    for (index, title) in titles[1..].iter().enumerate() {
        let (numbers, words): (Vec<&str>, Vec<&str>) =
            rows.iter().map(|row| row.cells[index]).unzip();
        let mut title = Title::parse(title);
        let has_unit = is_unit(words[0]) && words.iter().all(|word| is_unit(word) || *word == "%");
        let is_read = |cell: &&str| number::read(cell, Some(Decimal::Point)) != Number::Text;
        title.unit = match shared {
            _ if has_unit => Some(words[0].to_owned()),
            Some((_, unit)) if title.is_statistic() && title.unit.is_none() => {
                Some(unit.to_owned())
            }
            _ => None,
        };
        let is_metric =
            title.better().is_some() && title.unit.is_some() && numbers.iter().all(is_read);
        let name = (is_metric && proposal.metrics.len() < MOST_METRICS)
            .then(|| names.give(&title, "value"));
        let mut part = match &name {
            Some(name) if has_unit => format!(r"\s+(?<{name}>\d\S*) (?<{name}_unit>\S+)"),
            Some(name) => format!(r"\s+(?<{name}>\d\S*)"),
            None if has_unit => r"\s+\d\S* \S+".to_owned(),
            None => r"\s+\d\S*".to_owned(),
        };
        let is_last = index + 2 == titles.len();
        if !is_last && (shared.is_some() || words.iter().any(|word| word.starts_with('('))) {
            part += r"(?: \(\S+\))?";
        }
        parts.push(part);
        let Some(name) = name else { continue };
        if !has_unit {
            proposal.fields.push((format!("{name}_unit"), "unit".to_owned()));
        } else if proposal.filter.is_none() {
            proposal.filter = Some(format!("{name}_unit != '%'"));
        }
        proposal.has_commas |= numbers.iter().any(|number| number.contains(','));
        proposal.metrics.push(ProposedMetric { name, title, value: None });
    }
    if let Some((words, _)) = shared {
        let (title, words) = (literal(first_title), literal(words));
        proposal.carry.push(format!(r"^\s*{title} \({words} (?<unit>\S+)\)"));
    }
    proposal.repeats = Repeats::unless(rows.iter().map(|row| row.label).all_unique());
    proposal.lines = rows.iter().map(|row| row.number).collect();
    proposal.score = 4.0 * titles.len() as f64 * (rows.len() as f64).sqrt();
    proposal.layout = format!("'{}'", parts.concat());
    Some(proposal)
}
