//! A fleet's long table in brief, for a terminal.

use std::collections::HashSet;

use crate::analysis::{Assessment, NamedFigure, Severity, peers};
use crate::model::{Cell, HostGroup, KeyRole, RowStatus};
use crate::table::{Row, Table};
use crate::text::count;

/// A terminal gets a longer table in brief.
const MOST_ROWS: usize = 32;
const MOST_NAMED_ROWS: usize = 12;

/// The median of all hosts, then the rows that findings name and the rows that failed. None if the table
/// is short, or not a fleet's.
pub fn shorten(table: &Table, assessment: &Assessment) -> Option<Table> {
    let key = table.host_key().filter(|_| table.rows.len() > MOST_ROWS)?;
    let common = table.common_keys();
    let mut rows = Vec::new();
    for group in peers::groups(table, &common) {
        let mut median =
            Row { samples: group.len(), status: RowStatus::Ok, ..table.rows[group[0]].clone() };
        for other in (0..median.keys.len()).filter(|at| !common.contains(at)) {
            median.keys[other] = Cell::Missing;
        }
        median.keys[key] = Cell::Text("(median)".into());
        for (metric, values) in median.values.iter_mut().enumerate() {
            *values = group.iter().filter_map(|row| table.rows[*row].median(metric)).collect();
        }
        rows.push(median);
    }
    let named = Named::in_table(table, assessment);
    let shown = table.rows.iter().filter(|row| !row.is_ok() || named.has_row(table, row));
    rows.extend(shown.take(MOST_NAMED_ROWS).cloned());

    let mut short = table.with_rows(rows);
    short.notes.push(format!(
        "this is the median over hosts, and rows that stand out; `pipe show --table {}` prints all {}",
        table.heading.name(),
        count(table.rows.len(), "row")
    ));
    Some(short)
}

/// The hosts and rows of one table that findings above a note name.
pub struct Named<'a> {
    hosts: HashSet<&'a str>,
    /// Each has the keys of a finding's figure, and its host where the table has that key.
    rows: HashSet<(Option<&'a str>, Vec<Cell>)>,
}

impl<'a> Named<'a> {
    pub fn in_table(table: &Table, assessment: &'a Assessment) -> Named<'a> {
        let name = Some(table.heading.name());
        let mut named = Named { hosts: HashSet::new(), rows: HashSet::new() };
        for finding in
            assessment.findings.iter().filter(|it| it.table == name && it.severity > Severity::Note)
        {
            named.hosts.extend(finding.host.as_deref());
            if let Some(figure) = &finding.figure {
                let host =
                    finding.host.as_deref().filter(|_| table.key_with(KeyRole::Host).is_some());
                named.rows.insert((host, figure.keys.values().cloned().collect()));
            }
        }
        named
    }

    pub fn has_host(&self, host: &str) -> bool {
        self.hosts.contains(host)
    }

    /// Whether it is the row by which a finding is told.
    pub fn has_row(&self, table: &Table, row: &Row) -> bool {
        let host = table.key_with(KeyRole::Host).map(|key| row.keys[key].to_string());
        let rows: &HashSet<(Option<&str>, Vec<Cell>)> = &self.rows;
        !rows.is_empty()
            && rows.contains(&(
                host.as_deref(),
                NamedFigure::keys_of(table, row).into_values().collect(),
            ))
    }

    /// Whether a host of the row is named.
    pub fn has_host_of(&self, table: &Table, row: &Row) -> bool {
        table.host_key().is_some_and(|key| {
            HostGroup::from_cell(&row.keys[key]).names().any(|it| self.has_host(it))
        })
    }
}
