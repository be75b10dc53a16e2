//! Makes the trials of a search from its executions and its tables.

use indexmap::IndexMap;

use super::standard::Rail;
use crate::analysis::finding::Finding;
use crate::analysis::part::Part;
use crate::model::{Execution, ExecutionStatus, HostGroup, KeyRole, Trial, TrialFigure};
use crate::table::Table;

pub struct Trials {
    pub all: Vec<Trial>,
    /// For each figure of each trial.
    pub origins: Vec<Vec<Origin>>,
}

/// The positions at which a figure stands.
#[derive(Clone, Copy)]
pub struct Origin {
    pub table: usize,
    pub row: usize,
    pub metric: usize,
}

pub fn rail_of(part: &Option<Part>) -> Rail {
    match part {
        Some(Part::Nic(name)) => Some(name.clone()),
        _ => None,
    }
}

/// Whether a finding says that the figures of one group are bad.
pub fn is_against_a_group(finding: &Finding) -> bool {
    finding.group.is_some() && finding.kind.is_of_figures() && finding.is_serious()
}

impl Trials {
    /// `findings` are what the tables' gates have found.
    pub fn new<'a>(
        executions: impl IntoIterator<Item = &'a Execution>,
        tables: &[&Table],
        findings: &[Finding],
    ) -> Trials {
        let mut all = IndexMap::<HostGroup, (Trial, Vec<Origin>)>::new();
        for execution in executions {
            let has_failed = execution.verdict == ExecutionStatus::Failed;
            if let Some(hosts) = execution.id.hosts()
                && (has_failed || execution.verdict == ExecutionStatus::Ok)
            {
                let (trial, _) = all.entry(hosts.clone()).or_default();
                trial.hosts = hosts;
                trial.has_failed |= has_failed;
                trial.blamed.extend(execution.diagnosis.stalled.iter().map(|it| it.host.clone()));
            }
        }
        for (position, table) in tables.iter().enumerate() {
            add_figures(&mut all, position, table);
        }
        for finding in findings.iter().filter(|finding| is_against_a_group(finding)) {
            if let Some((trial, _)) = finding.group.as_ref().and_then(|hosts| all.get_mut(hosts)) {
                trial.misses.push(rail_of(&finding.part));
            }
        }
        let (all, origins) = all.into_values().unzip();
        Trials { all, origins }
    }
}

/// Only a metric with a better direction can be slow.
fn add_figures(
    all: &mut IndexMap<HostGroup, (Trial, Vec<Origin>)>,
    position: usize,
    table: &Table,
) {
    let Some(key) = table.key_with(KeyRole::Hosts) else { return };
    for (index, row) in table.rows.iter().enumerate() {
        let Some((trial, origins)) = all.get_mut(&HostGroup::from_cell(&row.keys[key])) else {
            continue;
        };
        let (place, nic) =
            (table.place_of(row, table.common_keys()), rail_of(&Part::in_row(table, row)));
        for (metric, about) in table.heading.metrics.iter().enumerate() {
            if let Some((value, better)) = row.median(metric).zip(about.better) {
                let name = format!("{} of {}{place}", about.name, table.heading.step);
                trial.figures.push(TrialFigure { name, nic: nic.clone(), value, better });
                origins.push(Origin { table: position, row: index, metric });
            }
        }
    }
}
