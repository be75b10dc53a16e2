//! What a comparison needs of a table.

use std::collections::HashSet;

use indexmap::IndexSet;

use crate::model::{Cell, Heading, KeyRole};
use crate::table::Table;

/// The measured rows of a table, stored flat. They take a fifth of the table's memory, so that two runs
/// of a million rows can be compared without holding both tables.
pub struct Values {
    pub heading: Heading,
    pub roles: Vec<KeyRole>,
    /// All of a fleet's hosts, also those with no measured row.
    pub hosts: IndexSet<Cell>,
    rows: usize,
    keys: Vec<Cell>,
    values: Vec<f64>,
    /// Where the values of each row and metric start, and where the last ones end.
    starts: Vec<usize>,
    /// The row and metric of each figure that some executions lack.
    gaps: HashSet<(usize, usize)>,
}

impl Values {
    pub fn of(table: &Table) -> Values {
        let host_key = table.key_with(KeyRole::Host);
        let mut flat = Values {
            heading: table.heading.clone(),
            roles: table.roles.clone(),
            hosts: table.rows.iter().filter_map(|row| Some(row.keys[host_key?].clone())).collect(),
            rows: 0,
            keys: Vec::new(),
            values: Vec::new(),
            starts: vec![0],
            gaps: HashSet::new(),
        };
        for row in table.measured() {
            let gaps = (0..row.values.len()).filter(|metric| row.gap(*metric).is_some());
            flat.gaps.extend(gaps.map(|metric| (flat.rows, metric)));
            flat.rows += 1;
            flat.keys.extend_from_slice(&row.keys);
            for values in &row.values {
                flat.values.extend(values);
                flat.starts.push(flat.values.len());
            }
        }
        flat
    }

    pub(super) fn len(&self) -> usize {
        self.rows
    }

    pub(super) fn keys(&self, row: usize) -> &[Cell] {
        &self.keys[row * self.roles.len()..][..self.roles.len()]
    }

    pub(super) fn values(&self, row: usize, metric: usize) -> &[f64] {
        let figure = row * self.heading.metrics.len() + metric;
        &self.values[self.starts[figure]..self.starts[figure + 1]]
    }

    pub(super) fn has_gap(&self, row: usize, metric: usize) -> bool {
        self.gaps.contains(&(row, metric))
    }

    pub(super) fn host_key(&self) -> Option<usize> {
        self.roles.iter().position(|role| *role == KeyRole::Host)
    }
}
