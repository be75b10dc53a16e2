//! The hosts and rows of one table that findings above a note name.

use std::collections::HashSet;

use super::overview::findings_of;
use crate::analysis::{Assessment, NamedFigure, lineup};
use crate::model::{Cell, KeyRole};
use crate::table::{Row, Table};

pub struct Named<'a> {
    hosts: HashSet<&'a str>,
    /// Each has the keys of a finding's figure, and its host where the table has that key.
    rows: HashSet<(Option<&'a str>, Vec<Cell>)>,
}

impl<'a> Named<'a> {
    pub fn in_table(table: &Table, assessment: &'a Assessment) -> Named<'a> {
        let mut named = Named { hosts: HashSet::new(), rows: HashSet::new() };
        for finding in findings_of(table, assessment) {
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
        let keys = || NamedFigure::keys_of(table, row).into_values().collect();
        !rows.is_empty() && rows.contains(&(host.as_deref(), keys()))
    }

    /// Whether a host of the row is named.
    pub fn has_host_of(&self, table: &Table, row: &Row) -> bool {
        lineup::hosts_of(table, row).iter().any(|host| self.has_host(host))
    }
}
