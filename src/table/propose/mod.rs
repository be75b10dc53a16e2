//! Proposes extract steps for a sample log. Each way of reading it gives its own proposals, and a
//! score says how much of what looks like a benchmark's result each one takes in.

mod columns;
mod grids;
mod json;
mod lines;
mod names;
mod tokens;

use std::fmt;

use super::Better;
use super::extract::LogFile;
use crate::error::Result;
use names::{Names, Title};
use tokens::Token;

/// How much of a log is looked at.
const MOST_LINES: usize = 50_000;
/// A longer line is not split into tokens.
const LONGEST_LINE: usize = 600;
const MOST_METRICS: usize = 8;

#[derive(Default)]
pub struct Proposal {
    /// The numbers of the lines that it reads.
    pub lines: Vec<usize>,
    /// The first of those lines.
    pub sample: String,
    score: f64,
    /// The value of `extract`, in TOML.
    layout: String,
    carry: Vec<String>,
    keys: Vec<String>,
    /// Those of the keys that count bytes.
    byte_keys: Vec<String>,
    metrics: Vec<Metric>,
    /// The keys do not tell all rows apart.
    is_pooled: bool,
    has_commas: bool,
    has_decimal_comma: bool,
}

impl Proposal {
    /// Whether any of its figures looks like a result, and not like a setting or a count.
    pub fn is_likely(&self) -> bool {
        self.score >= 1.0
    }
}

struct Metric {
    name: String,
    title: Title,
    value: Option<String>,
}

struct Line<'a> {
    number: usize,
    text: &'a str,
    tokens: Vec<Token<'a>>,
}

/// The proposals for a log, the likeliest first. No field gets a name that `is_taken`.
pub fn proposals(log: &LogFile, is_taken: fn(&str) -> bool) -> Result<Vec<Proposal>> {
    let mut texts = Vec::new();
    log.each_line(None, |line| {
        texts.extend((texts.len() < MOST_LINES).then(|| line.body.unwrap_or(line.text).to_owned()));
        Ok(())
    })?;
    let lines = texts.iter().zip(1..).map(|(text, number)| {
        let tokens = if text.len() <= LONGEST_LINE { tokens::split(text) } else { Vec::new() };
        Line { number, text, tokens }
    });
    let (lines, names) = (lines.collect::<Vec<_>>(), Names::new(is_taken));
    let mut all = json::proposals(&lines, &names);
    if all.is_empty() {
        all.extend(grids::delimited(&lines, &names));
        all.extend(grids::matrix(&lines));
        all.extend(lines::proposals(&lines, &names));
    }
    all.retain(|proposal| !proposal.metrics.is_empty());
    for proposal in &mut all {
        proposal.sample = texts[proposal.lines[0] - 1].trim().to_owned();
    }
    all.sort_by(|a, b| b.score.total_cmp(&a.score));
    Ok(all)
}

/// The keys of an extract step, but for `from`.
impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text: &str| toml::Value::from(text).to_string();
        writeln!(f, "extract = {}", self.layout)?;
        match self.carry.as_slice() {
            [] => {}
            [one] => writeln!(f, "carry = ['{one}']")?,
            many => writeln!(f, "carry = [\n  '{}',\n]", many.join("',\n  '"))?,
        }
        if self.has_commas {
            writeln!(f, "decimal = \"{}\"", if self.has_decimal_comma { ',' } else { '.' })?;
        }
        if !self.keys.is_empty() {
            writeln!(f, "keys = [\"{}\"]", self.keys.join("\", \""))?;
        }
        self.byte_keys.iter().try_for_each(|key| writeln!(f, "unit.{key} = \"B\""))?;
        if self.is_pooled {
            writeln!(f, "# Nothing tells some of the rows apart, so they are made one.")?;
            writeln!(f, "pool = \"median\"")?;
        }
        for Metric { name, title, value } in &self.metrics {
            let better = title.better().map(|better| match better {
                Better::Higher => "higher",
                Better::Lower => "lower",
            });
            let keys =
                [("value", value.as_deref()), ("unit", title.unit.as_deref()), ("better", better)];
            let keys: Vec<String> = keys
                .into_iter()
                .filter_map(|(key, text)| Some(format!(" {key} = {}", quoted(text?))))
                .collect();
            let end = if keys.is_empty() { "}" } else { " }" };
            writeln!(f, "metric.{name} = {{{}{end}", keys.join(","))?;
        }
        Ok(())
    }
}

/// A pattern for exactly this text, but for the width of its spaces, that fits a TOML literal string.
fn literal(text: &str) -> String {
    let escape = |c: char| match c {
        '\\' | '.' | '+' | '*' | '?' | '(' | ')' | '|' | '[' | ']' | '{' | '}' | '^' | '$' => {
            format!("\\{c}")
        }
        c if c == '\'' || c.is_ascii_control() => format!("\\x{:02x}", c as u32),
        c => c.to_string(),
    };
    let words = text.split_whitespace().map(|word| word.chars().map(escape).collect::<String>());
    let is_plain = !text.trim().contains("  ") && !text.contains('\t');
    words.collect::<Vec<_>>().join(if is_plain { " " } else { r"\s+" })
}

/// How many different rows these columns make.
fn distinct<T: std::hash::Hash + Eq>(columns: &[&[T]]) -> usize {
    let rows = 0..columns.first().map_or(1, |column| column.len());
    let row = |index: usize| columns.iter().map(|column| &column[index]).collect::<Vec<_>>();
    rows.map(row).collect::<std::collections::HashSet<_>>().len()
}

/// The positions of those columns, from the left, that each tell more rows apart; and whether all
/// `rows` then are.
fn telling<T: std::hash::Hash + Eq>(columns: &[&[T]], rows: usize) -> (Vec<usize>, bool) {
    let (mut positions, mut chosen, mut best) = (Vec::new(), Vec::new(), 1);
    for (position, column) in columns.iter().enumerate() {
        chosen.push(*column);
        let count = distinct(&chosen);
        if count > best {
            best = count;
            positions.push(position);
        } else {
            chosen.pop();
        }
    }
    (positions, best == rows)
}
