//! Lines up the rows of several hosts or runs. Comparisons, histories and plots all do it here.

use indexmap::IndexMap;

use super::groups::grouped_by;
use crate::model::{Cell, Stat};
use crate::table::{Row, units};

/// What turns a figure in one unit into the other. None if they do not convert.
pub fn unit_factor(from: &Option<String>, to: &Option<String>) -> Option<f64> {
    match (from, to) {
        (Some(from), Some(to)) => units::factor(from, to),
        _ => (from == to).then_some(1.0),
    }
}

/// The rows that have the same `keys`, in the order in which they first appear.
pub fn group<'a>(
    rows: impl IntoIterator<Item = &'a Row>,
    keys: impl Fn(&Row) -> Vec<Cell>,
) -> IndexMap<Vec<Cell>, Vec<&'a Row>> {
    grouped_by(rows, |row| keys(row))
}

/// One metric of a row in one run.
#[derive(Clone, Copy)]
pub struct Level {
    pub median: f64,
    /// The least and the greatest, of the executions or of a fleet's machines.
    pub range: (f64, f64),
    pub reference: Option<f64>,
}

impl Level {
    /// From the row of each host, times `factor`. A row that has failed takes no part.
    pub fn pooled(rows: &[&Row], metric: usize, factor: f64) -> Option<Level> {
        let good = rows.iter().filter(|row| row.is_ok());
        let values: Vec<f64> = match rows {
            [_] => good.flat_map(|row| &row.values[metric]).copied().collect(),
            _ => good.filter_map(|row| row.median(metric)).collect(),
        };
        let stat = |stat: Stat| Some(stat.of(&values)? * factor);
        Some(Level {
            median: stat(Stat::Median)?,
            range: (stat(Stat::Min)?, stat(Stat::Max)?),
            reference: rows.iter().find_map(|row| row.reference(metric)).map(|it| it * factor),
        })
    }
}
