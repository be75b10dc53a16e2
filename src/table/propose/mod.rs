//! Proposes extract steps for a sample log. Each way of reading it gives its own proposals, and a
//! score says how much of what looks like a benchmark's result each one takes in.

mod aligned;
mod columns;
mod grids;
mod json;
mod lines;
mod names;
mod progress;
mod tokens;

use std::fmt;

use itertools::Itertools;

use super::extract::{LogFile, Prefix};
use crate::error::Result;
use crate::model::Better;
use names::{Names, Title};
use tokens::Token;

/// How much of a log is looked at.
const MOST_LINES: usize = 50_000;
/// The same for JSON, which cannot be read in part, and may have a line for each sample.
const MOST_LINES_OF_JSON: usize = 2_000_000;
/// A longer line is not split into tokens.
const LONGEST_LINE: usize = 600;
const MOST_METRICS: usize = 8;

#[derive(Clone, Default)]
pub struct Proposal {
    /// The numbers of the lines that it reads.
    pub lines: Vec<usize>,
    /// The first of those lines.
    pub sample: String,
    score: f64,
    /// The value of `extract`, in TOML.
    layout: String,
    prefix: Option<String>,
    carry: Vec<String>,
    keys: Vec<String>,
    /// Those of the keys that count bytes.
    byte_keys: Vec<String>,
    metrics: Vec<ProposedMetric>,
    /// Further fields, each with its expression.
    fields: Vec<(String, String)>,
    filter: Option<String>,
    repeats: Repeats,
    /// Its lines show how far the program has come.
    pub is_progress: bool,
    has_commas: bool,
    has_decimal_comma: bool,
}

impl Proposal {
    pub fn takes_median(&self) -> bool {
        self.repeats == Repeats::Samples
    }

    /// Whether any of its figures looks like a result, and not like a setting or a count.
    pub fn is_likely(&self) -> bool {
        self.score >= 1.0
    }
}

/// What several lines with the same keys are.
#[derive(Clone, Copy, Default, PartialEq)]
enum Repeats {
    #[default]
    None,
    Samples,
    /// Each was drawn over the one before.
    Updates,
}

impl Repeats {
    fn unless(is_unique: bool) -> Repeats {
        if is_unique { Repeats::None } else { Repeats::Samples }
    }
}

#[derive(Clone)]
struct ProposedMetric {
    name: String,
    title: Title,
    value: Option<String>,
}

struct SampleLine<'a> {
    number: usize,
    text: &'a str,
    tokens: Vec<Token<'a>>,
    /// A terminal would have drawn the next line over it.
    is_overwritten: bool,
    is_progress: bool,
}

/// The proposals for a log, the likeliest first. No field gets a name that `is_taken`.
pub fn proposals(log: &LogFile, is_taken: fn(&str) -> bool) -> Result<Vec<Proposal>> {
    let mut texts = Vec::new();
    log.scan(crate::limits::JSON_BYTES, None, None, |line| {
        if texts.len() < MOST_LINES_OF_JSON {
            texts.push(line.text.to_owned());
        }
        Ok(())
    })?;
    let prefix = Prefix::cut_for_draft(&mut texts);
    let (overwritten, names) = (progress::overwritten(log)?, Names::new(is_taken));
    let sample_line = |(text, number)| {
        let is_overwritten = overwritten.contains(&number);
        SampleLine { number, text, tokens: Vec::new(), is_overwritten, is_progress: is_overwritten }
    };
    let mut lines = texts.iter().map(String::as_str).zip(1..).map(sample_line).collect_vec();
    let mut all = json::proposals(&lines, &names);
    if all.is_empty() {
        lines.truncate(MOST_LINES);
        for line in
            lines.iter_mut().filter(|line| line.text.len() <= LONGEST_LINE && !line.is_overwritten)
        {
            line.tokens = tokens::split(line.text);
            line.is_progress = progress::shows_progress(line.text);
        }
        all.extend(aligned::proposal(&lines, &names));
        all.extend(grids::sizes_across(&lines, &names));
        all.extend(grids::delimited(&lines, &names));
        all.extend(grids::matrix(&lines));
        all.extend(lines::proposals(&lines, &names));
    }
    all.retain(|proposal| !proposal.metrics.is_empty());
    for proposal in &mut all {
        proposal.sample = texts[proposal.lines[0] - 1].trim().to_owned();
        proposal.prefix = prefix.clone();
    }
    all.sort_by(|a, b| b.score.total_cmp(&a.score));
    Ok(all)
}

/// The keys of an extract step, but for `from`.
impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text: &str| toml::Value::from(text).to_string();
        writeln!(f, "extract = {}", self.layout)?;
        if let Some(prefix) = &self.prefix {
            writeln!(f, "# What to cut from the start of each line.\nprefix = '{prefix}'")?;
        }
        match self.carry.as_slice() {
            [] => {}
            [one] => writeln!(f, "carry = ['{one}']")?,
            many => writeln!(f, "carry = [\n  '{}',\n]", many.join("',\n  '"))?,
        }
        if self.has_commas {
            writeln!(f, "decimal = \"{}\"", if self.has_decimal_comma { ',' } else { '.' })?;
        }
        for (name, expression) in &self.fields {
            writeln!(f, "field.{name} = {}", quoted(expression))?;
        }
        if let Some(filter) = &self.filter {
            writeln!(f, "where = {}", quoted(filter))?;
        }
        if !self.keys.is_empty() {
            writeln!(f, "keys = [\"{}\"]", self.keys.join("\", \""))?;
        }
        self.byte_keys.iter().try_for_each(|key| writeln!(f, "unit.{key} = \"B\""))?;
        f.write_str(match self.repeats {
            Repeats::None => "",
            Repeats::Samples => {
                "# Nothing tells some of the rows apart, so they are made one.\npool = \"median\"\n"
            }
            Repeats::Updates => {
                "# The program prints a line again as it goes on, so the last one counts.\npool = \"last\"\n"
            }
        })?;
        for ProposedMetric { name, title, value } in &self.metrics {
            let better = title.better().map(|better| match better {
                Better::Higher => "higher",
                Better::Lower => "lower",
            });
            let keys =
                [("value", value.as_deref()), ("unit", title.unit.as_deref()), ("better", better)];
            let pair = |(key, text): (_, Option<_>)| Some(format!(" {key} = {}", quoted(text?)));
            let pairs = keys.into_iter().filter_map(pair).join(",");
            let end = if pairs.is_empty() { "}" } else { " }" };
            writeln!(f, "metric.{name} = {{{pairs}{end}")?;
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
    let mut words =
        text.split_whitespace().map(|word| word.chars().map(escape).collect::<String>());
    let is_plain = !text.trim().contains("  ") && !text.contains('\t');
    words.join(if is_plain { " " } else { r"\s+" })
}

/// A pattern for `text`, in which a unit stands for any unit.
fn with_any_units(text: &str) -> String {
    let pattern = |word: &str| {
        let bare = word.trim_matches(['(', ')', '[', ']', ':', ',']);
        if bare.len() > 1 && names::is_unit(bare) { r"\S+".to_owned() } else { literal(word) }
    };
    text.split_whitespace().map(pattern).join(r"\s+")
}

/// How many different rows these columns make.
fn distinct<T: std::hash::Hash + Eq>(columns: &[&[T]]) -> usize {
    let rows = 0..columns.first().map_or(1, |column| column.len());
    let row = |index: usize| columns.iter().map(|column| &column[index]).collect::<Vec<_>>();
    rows.map(row).unique().count()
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
