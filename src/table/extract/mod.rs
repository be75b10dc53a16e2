//! From one execution's output to its rows.
//!
//! A layout finds each row's fields in the log (`by_line`, `json`, `command`), and `rows` turns the fields
//! into keys and values.

mod by_line;
mod cells;
mod checks;
mod columns;
mod command;
mod figure;
mod grid;
mod joined;
mod json;
mod json_documents;
mod json_node;
mod lines;
mod matcher;
mod matrix;
mod metrics;
mod nearest;
mod numeral;
mod prefix;
mod rows;
mod sink;
mod sources;
mod unit_check;
mod unit_watch;

use std::borrow::Cow;
use std::sync::Mutex;

use itertools::Itertools;
use minijinja::Value;

use super::{Decimal, Pattern, Pool};
use crate::error::{Error, Result};
use crate::model::{Cell, Diagnosis, Heading, Judged, Rows};
use crate::template::{Expression, Scope, Use};
pub use cells::{phrases, split as split_cells};
pub use checks::{Checks, Noted};
pub use lines::LogFile;
pub use prefix::Prefix;
use rows::Builder;
use sources::UnitsSeen;

pub const MATRIX_FIELDS: [&str; 3] = ["row", "column", "value"];

#[derive(Clone)]
pub enum Layout {
    Regex(Pattern),
    Header(Header),
    Matrix {
        pattern: Pattern,
        separator: Option<String>,
    },
    Json {
        pointer: String,
    },
    /// What a recipe's `command` has printed.
    Csv,
}

impl Layout {
    /// The pattern that some line must match.
    fn pattern(&self) -> Option<&Pattern> {
        match self {
            Layout::Regex(pattern)
            | Layout::Header(Header { pattern, .. })
            | Layout::Matrix { pattern, .. } => Some(pattern),
            Layout::Json { .. } | Layout::Csv => None,
        }
    }

    /// The pattern for rows, unless a header or a matrix gives them all.
    fn row_pattern(&self) -> Option<&Pattern> {
        match self {
            Layout::Regex(pattern) => Some(pattern),
            Layout::Header(header) => header.without_header.as_ref(),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Header {
    pub pattern: Pattern,
    pub separator: Option<String>,
    pub columns: Option<Vec<String>>,
    /// The column that takes the rest of the line, if it is the last.
    pub rest: Option<String>,
    /// For the rows that come before any header.
    pub without_header: Option<Pattern>,
}

/// One of a table's `verify`.
pub struct RowCheck {
    pub uses: Vec<Use>,
    pub judge: Box<Judge>,
}

/// Gives what is wrong with a row, if anything is.
type Judge = dyn Fn(Scope) -> Result<Judged<(String, Diagnosis)>> + Send + Sync;

pub struct Extractor {
    pub heading: Heading,
    pub layout: Layout,
    pub carry: Vec<Pattern>,
    pub carry_back: Vec<Pattern>,
    pub prefix: Option<Pattern>,
    pub decimal: Option<Decimal>,
    pub fields: Vec<(String, Expression)>,
    pub filter: Option<Expression>,
    /// What a line starts with if it is meant as a row.
    pub row_start: Option<Pattern>,
    pub checks: Vec<RowCheck>,
    /// For each metric, unless it is the field of its name.
    pub values: Vec<Option<Expression>>,
    pub pool: Option<Pool>,
    /// The field that makes rows with equal keys samples over time.
    pub elapsed: Option<String>,
    /// The units of the executions that it has read so far.
    pub units: Mutex<UnitsSeen>,
}

/// What is known of one execution besides its output.
pub struct Setting<'a> {
    /// Params, sweep variables and facts. An unknown name gives the undefined value.
    pub scope: Scope<'a>,
    /// What the program was asked to measure: the sweep variables that have a value.
    pub asked: &'a [(String, Cell)],
    pub expected_rows: Option<usize>,
    pub planned_rows: Option<usize>,
    /// The field of this name, in a row that has none of its own.
    pub gpu_joules: Option<f64>,
    /// Is told of each line that gives fields, and what became of it.
    pub explain: Option<&'a dyn Fn(&str)>,
}

/// The rows that were found, which stand even where the execution has failed.
pub struct Extraction {
    pub rows: Rows,
    pub outcome: Result<()>,
    /// Present if the outcome is a miss of a `verify`.
    pub diagnosis: Option<Diagnosis>,
    /// What was passed over, so that the rows may not be all that was measured.
    pub gaps: Vec<String>,
    pub warnings: Vec<String>,
}

/// A field of one row.
#[derive(Clone, Debug, Default)]
enum Field<'a> {
    /// The row has no field of this name, so a param or sweep variable can stand in.
    #[default]
    Absent,
    Text(Cow<'a, str>),
    Value(Value),
    /// Only part of a number, which is an error once anything reads it.
    Refused(Box<Error>),
}

impl Field<'_> {
    fn missing() -> Self {
        Field::Value(().into())
    }

    fn as_text(&self) -> Option<&str> {
        match self {
            Field::Text(text) => Some(text),
            Field::Value(value) => value.as_str(),
            Field::Absent | Field::Refused(_) => None,
        }
    }

    fn as_unit(&self) -> Option<&str> {
        self.as_text().filter(|unit| !unit.is_empty())
    }

    fn into_owned(self) -> Field<'static> {
        match self {
            Field::Absent => Field::Absent,
            Field::Text(text) => Field::Text(text.into_owned().into()),
            Field::Value(value) => Field::Value(value),
            Field::Refused(error) => Field::Refused(error),
        }
    }
}

/// An error with the line or item that it is about.
fn quoting(mut error: Error, quote: &str) -> Error {
    error.problems[0].message += &format!("\n  {quote}");
    error
}

/// Ends long work on a signal. Short work, of which `done` counts the rows, keeps its results.
fn obey_signals(done: usize) -> Result<()> {
    if done.is_multiple_of(4096) { crate::process::stop::check() } else { Ok(()) }
}

/// A column's or member's name as a field: lower case, with one `_` for each run of other signs.
pub fn field_name(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| !word.is_empty()).join("_").to_ascii_lowercase()
}

impl Extractor {
    /// Reads `logs` in order: an execution's stdout and stderr, or one file.
    pub fn extract(&self, logs: &[LogFile], setting: &Setting) -> Extraction {
        // Executions that ran at once are read in turn, so that each is held to the other's units.
        let mut earlier_units = self.units.lock().unwrap();
        let mut builder = Builder::new(self, setting, &earlier_units);
        let read = match (&self.layout, logs) {
            (Layout::Json { pointer }, [stdout, ..]) => json::read(&mut builder, stdout, pointer),
            (Layout::Csv, _) => command::read(&mut builder, logs),
            _ => by_line::read(&mut builder, logs),
        };
        let unconverted = builder.unconverted_units();
        let Builder { mut rows, origins, filtered, gaps, warnings, units, diagnosis, .. } = builder;
        if read.is_ok() {
            *earlier_units = units;
        }
        drop(earlier_units);
        let outcome = read.and_then(|()| {
            if rows.is_empty() {
                return Err(self.no_rows(logs, filtered));
            }
            let found = rows.len() + filtered;
            if self.elapsed.is_none() {
                match self.pool {
                    Some(pool) => rows = self.pooled(&rows, pool)?,
                    None => self.refuse_equal_keys(&rows, &origins)?,
                }
            }
            mismatch(&rows, found, setting).map_or(Ok(()), |message| Err(Error::failed(message)))
        });
        rows.units = unconverted;
        Extraction { rows, outcome, diagnosis, gaps, warnings }
    }

    fn no_rows(&self, logs: &[LogFile], filtered: usize) -> Error {
        if let Some(filter) = self.filter.as_ref().filter(|_| filtered > 0) {
            let message =
                format!("no rows: `{}` is true of none of the {filtered} found", filter.source);
            return Error::failed(message).at(&filter.place);
        }
        match (&self.layout, self.layout.pattern()) {
            (_, Some(pattern)) => {
                let nearest = nearest::nearest_lines(pattern, logs);
                Error::failed(format!("no rows: no line matches the pattern{nearest}"))
                    .at(pattern.place())
            }
            (Layout::Json { pointer }, _) => {
                Error::failed(format!("no rows: the list at `{pointer}` is empty"))
            }
            _ => Error::failed("no rows: the command printed none under its header"),
        }
    }

    /// `origins` has each row's line or item number.
    fn refuse_equal_keys(&self, rows: &Rows, origins: &[usize]) -> Result<()> {
        let mut seen = foldhash::HashMap::default();
        let repeat = (0..rows.len()).find_map(|row| Some((seen.insert(rows.keys(row), row)?, row)));
        let Some((first, second)) = repeat else { return Ok(()) };
        let keys = self.heading.describe(rows.keys(first), 0..self.heading.keys.len());
        let keys = if keys.is_empty() { "no key".into() } else { format!("the same keys, {keys}") };
        let unit = if matches!(self.layout, Layout::Json { .. }) { "items" } else { "lines" };
        let message =
            format!("two rows have {keys} ({unit} {} and {})", origins[first], origins[second]);
        Err(Error::failed(message).help(
            "add the field that tells them apart to `keys`, or make one value of them with `pool`",
        ))
    }

    /// One row for each set of keys.
    fn pooled(&self, rows: &Rows, pool: Pool) -> Result<Rows> {
        let mut pooled = Rows::default();
        for (keys, members) in rows.by_keys() {
            let mut values = vec![Vec::new(); self.values.len()];
            for row in &members {
                values.iter_mut().zip(rows.values(*row)).for_each(|(all, value)| all.extend(value));
            }
            if pool == Pool::Same && !values.iter().all(|values| values.iter().all_equal()) {
                let keys = self.heading.describe(keys, 0..keys.len());
                let message = format!("two rows have the same keys and other values: {keys}");
                return Err(Error::failed(message));
            }
            for metric in values.iter().positions(|it| (1..members.len()).contains(&it.len())) {
                pooled.partial.insert((pooled.len(), metric));
            }
            pooled.push(keys.iter().cloned(), values.iter().map(|values| pool.apply(values)));
        }
        Ok(pooled)
    }
}

/// Why the rows are not what was asked for. `found` counts them before `where` and `pool`.
fn mismatch(rows: &Rows, found: usize, setting: &Setting) -> Option<String> {
    if rows.values.iter().all(|value| value.is_nan()) {
        Some("no row has a value: all are missing, such as N/A or nan".to_owned())
    } else if let Some(planned) = setting.planned_rows.filter(|planned| found < *planned) {
        Some(format!("the program gave {found} of the {planned} rows that it was asked for"))
    } else {
        let expected = setting.expected_rows.filter(|expected| *expected != rows.len())?;
        let rows = crate::text::count(rows.len(), "row");
        Some(format!("{rows} where the recipe expects {expected}"))
    }
}
