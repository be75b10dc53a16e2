//! A table: one row for each set of keys, with one value from each execution behind it.

use indexmap::IndexMap;

use super::gates::Finding;
use super::{Cell, Heading, Key, SharedRows, Spec, Stat};
use crate::table::outliers::Outlier;

pub const OK: &str = "ok";

/// What one execution gave to a table.
#[derive(Clone)]
pub struct Outcome {
    /// Its position in [`Spec::points`].
    pub point: usize,
    /// From 1 for each point. A warm-up, which only counts if it fails, is 0.
    pub execution: u32,
    pub rows: SharedRows,
    pub failure: Option<String>,
}

#[derive(Clone)]
pub struct Table {
    pub heading: Heading,
    pub rows: Vec<Row>,
    pub samples: Vec<Samples>,
    /// The verdicts of its gates.
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    /// In a fleet's table, the hosts that stand out.
    pub outliers: Vec<Outlier>,
}

#[derive(Clone)]
pub struct Row {
    pub keys: Vec<Cell>,
    /// For each metric, the values of the executions that have one.
    pub values: Vec<Vec<f64>>,
    /// How many executions gave this row.
    pub samples: usize,
    /// `ok`, or what went wrong.
    pub status: String,
    /// For each metric, the published figure.
    pub references: Vec<Option<f64>>,
}

impl Row {
    fn new(keys: Vec<Cell>, metrics: usize, status: &str) -> Row {
        let (values, references) = (vec![Vec::new(); metrics], vec![None; metrics]);
        Row { keys, values, samples: 0, status: status.to_owned(), references }
    }

    pub fn is_ok(&self) -> bool {
        self.status == OK
    }

    /// The values of the summary's columns for the metrics.
    pub fn figures(&self, heading: &Heading) -> impl Iterator<Item = Option<f64>> {
        let each = heading.metrics.iter().zip(&self.values);
        each.flat_map(|(metric, values)| {
            metric.columns().into_iter().map(|(_, stat)| stat.of(values))
        })
    }

    pub fn median(&self, metric: usize) -> Option<f64> {
        Stat::Median.of(&self.values[metric])
    }
}

/// The rows of one execution, in the order of its log.
#[derive(Clone)]
pub struct Samples {
    /// Keys that stand before each row's own, such as its host.
    pub leading: Vec<Cell>,
    pub rows: SharedRows,
    pub execution: u32,
    pub status: String,
}

impl Table {
    /// A table that has its samples, but no summary.
    pub fn of_samples(spec: &Spec, outcomes: &[Outcome]) -> Table {
        let samples =
            outcomes.iter().filter(|outcome| !outcome.rows.is_empty()).map(|outcome| Samples {
                leading: Vec::new(),
                rows: outcome.rows.clone(),
                execution: outcome.execution,
                status: outcome.failure.clone().unwrap_or_else(|| OK.to_owned()),
            });
        Table {
            heading: spec.heading.clone(),
            rows: Vec::new(),
            samples: samples.collect(),
            findings: Vec::new(),
            notes: Some(spec.note.clone()).into_iter().filter(|note| !note.is_empty()).collect(),
            warnings: Vec::new(),
            outliers: Vec::new(),
        }
    }

    /// `why_not_run` explains a point, by its position, that lacks some of its executions.
    pub fn new(spec: &Spec, outcomes: &[Outcome], why_not_run: &dyn Fn(usize) -> String) -> Table {
        let mut table = Table::of_samples(spec, outcomes);
        let mut by_point: Vec<Vec<&Outcome>> = vec![Vec::new(); spec.points.len()];
        outcomes.iter().for_each(|outcome| by_point[outcome.point].push(outcome));
        let metrics = spec.heading.metrics.len();
        for (position, (point, outcomes)) in spec.points.iter().zip(by_point).enumerate() {
            let status = status(&outcomes, point.repeat as usize, || why_not_run(position));
            let mut rows: IndexMap<&[Cell], Row> = IndexMap::new();
            for outcome in outcomes.iter().filter(|outcome| outcome.failure.is_none()) {
                for index in 0..outcome.rows.len() {
                    let keys = outcome.rows.keys(index);
                    let row = rows
                        .entry(keys)
                        .or_insert_with(|| Row::new(keys.to_vec(), metrics, &status));
                    row.samples += 1;
                    row.values
                        .iter_mut()
                        .zip(outcome.rows.values(index))
                        .for_each(|(all, one)| all.extend(one));
                }
            }
            if rows.is_empty() {
                table.rows.push(Row::new(point.keys.clone(), metrics, &status));
            }
            table.rows.extend(rows.into_values());
        }
        table
    }

    /// One table from several with the same columns, told apart by a new first key such as `host`.
    /// A part's findings, notes and warnings get its value in front.
    pub fn stack(key: &str, parts: Vec<(Cell, Table)>) -> Option<Table> {
        let mut heading = parts.first()?.1.heading.clone();
        heading.keys.insert(0, Key { name: key.to_owned(), unit: None });
        let (rows, samples, findings, notes, warnings, outliers) = Default::default();
        let mut all = Table { heading, rows, samples, findings, notes, warnings, outliers };
        for (value, mut part) in parts {
            part.rows.iter_mut().for_each(|row| row.keys.insert(0, value.clone()));
            part.samples.iter_mut().for_each(|samples| samples.leading.insert(0, value.clone()));
            for finding in &mut part.findings {
                finding.misses.iter_mut().for_each(|miss| *miss = format!("{value}: {miss}"));
            }
            all.rows.extend(part.rows);
            all.samples.extend(part.samples);
            part.findings.into_iter().for_each(|finding| finding.merge_into(&mut all.findings));
            part.notes.retain(|note| !all.notes.contains(note));
            all.notes.extend(part.notes);
            all.warnings.extend(part.warnings.iter().map(|warning| format!("{value}: {warning}")));
        }
        Some(all)
    }

    /// A row's keys for a message, or `the row` if it has none.
    pub fn name_of(&self, row: &Row) -> String {
        let name = self.heading.describe(&row.keys, 0..row.keys.len());
        if name.is_empty() { "the row".to_owned() } else { name }
    }
}

fn status(outcomes: &[&Outcome], planned: usize, why_not_run: impl Fn() -> String) -> String {
    let done = outcomes.iter().filter(|outcome| outcome.execution > 0).count();
    let failures: Vec<&&Outcome> =
        outcomes.iter().filter(|outcome| outcome.failure.is_some()).collect();
    let counted: Vec<_> = failures.iter().filter(|outcome| outcome.execution > 0).collect();
    let cause = |outcome: &Outcome| outcome.failure.clone().unwrap_or_default();
    match (counted.first(), failures.first()) {
        (Some(first), _) if counted.len() == done => cause(first),
        (Some(first), _) => format!("{} of {done} failed: {}", counted.len(), cause(first)),
        (None, Some(warmup)) => format!("warm-up failed: {}", cause(warmup)),
        _ if done == 0 => why_not_run(),
        _ if done < planned => format!("{done} of {planned} ran: {}", why_not_run()),
        _ => OK.to_owned(),
    }
}
