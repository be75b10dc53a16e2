//! Figures that only some of their executions or pooled lines gave.

use crate::analysis::finding::{self, Finding, Kind};
use crate::analysis::remarks;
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

/// The figures that some executions or pooled lines lack. The table gets a warning of them.
pub fn in_table(table: &mut Table) -> Vec<Finding> {
    let mut findings = Vec::new();
    for row in &table.rows {
        findings.extend((0..row.values.len()).filter_map(|metric| in_figure(table, row, metric)));
    }
    remarks::warn_of_first(table, findings)
}
