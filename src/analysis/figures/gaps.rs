//! Figures that only some of their executions or pooled lines gave.

use itertools::Itertools;

use crate::analysis::finding::{self, Finding, Kind};
use crate::table::{Row, Table};

/// A finding if the figure stands for only a part of what was run.
pub fn in_figure(table: &Table, row: &Row, metric: usize) -> Option<Finding> {
    let (gap, place) = (row.gap(metric)?, finding::place(table, row));
    let evidence = if row.values[metric].len() == row.samples && row.samples < row.executions {
        format!("the row{place} is {gap}")
    } else {
        format!("{}{place} is {gap}", table.heading.metrics[metric].name)
    };
    let finding =
        Finding::suspect(Kind::Missing, evidence).action("Look at those executions' logs");
    Some(finding.at_figure(table, row, metric, None))
}

/// The figures that some executions or pooled lines lack.
pub fn in_table(table: &Table) -> Vec<Finding> {
    let figures = table.rows.iter().cartesian_product(0..table.heading.metrics.len());
    figures.filter_map(|(row, metric)| in_figure(table, row, metric)).collect()
}
