//! What comparisons, histories and plots share to line up the rows of several hosts or runs.

use crate::model::{HostGroup, Stat};
use crate::table::{Row, Table, units};

/// What turns a figure in one unit into the other. None if they do not convert.
pub fn unit_factor(from: &Option<String>, to: &Option<String>) -> Option<f64> {
    match (from, to) {
        (Some(from), Some(to)) => units::factor(from, to),
        _ => (from == to).then_some(1.0),
    }
}

/// The hosts that a row is of. There are none unless the table is a fleet's.
pub fn hosts_of(table: &Table, row: &Row) -> Vec<String> {
    table.host_key().map(|key| HostGroup::from_cell(&row.keys[key]).0).unwrap_or_default()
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
