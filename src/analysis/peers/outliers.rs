//! Names the hosts, pairs and GPUs that are worse than their peers.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::{Rank, Standing, doubt};
use crate::analysis::finding::{Finding, Kind};
use crate::analysis::noise::USUAL_LIMIT;
use crate::model::{Cell, HostGroup, KeyRole};
use crate::table::{Row, Table};
use crate::text::{count, percent};

const ACTION: &str = "Retest, and have it checked if it stays slow";

pub struct Outliers {
    /// One for each figure that is behind.
    pub behind: Vec<Finding>,
    pub notes: Vec<Finding>,
    pub standings: Vec<Standing>,
}

/// Where each figure of a fleet's table stands among those of the other hosts or pairs.
pub fn standings(table: &Table, within: Option<f64>) -> Vec<Standing> {
    super::standings(table, &table.common_keys(), within)
}

/// With `within`, all that is worse by more counts, however noisy.
pub fn among_hosts(table: &Table, within: Option<f64>) -> Outliers {
    let standings = standings(table, within);
    let mut behind = behind(table, &standings);
    let (lacking, mut notes): (Vec<_>, Vec<_>) =
        lacking_rows(table).into_iter().partition(Finding::is_serious);
    behind.extend(lacking);
    notes.extend(ahead(table, &standings));
    Outliers { behind, notes, standings }
}

/// The GPUs of one machine that are behind its others, in a table that `per_gpu` made.
pub fn among_gpus(table: &mut Table) -> Vec<Finding> {
    if table.key_with(KeyRole::BusId).is_none() {
        return Vec::new();
    }
    let shared = table.keys_without(&[KeyRole::Gpu, KeyRole::BusId]);
    let standings = super::standings(table, &shared, None);
    [behind(table, &standings), doubt::notes(table, &standings)].concat()
}

pub fn finding_of(table: &Table, standing: &Standing) -> Finding {
    let row = &table.rows[standing.row];
    Finding::behind(Kind::Outlier, table, row, standing.metric, standing.usual, "peers'")
        .action(ACTION)
}

fn behind(table: &Table, standings: &[Standing]) -> Vec<Finding> {
    let behind = standings.iter().filter(|standing| standing.rank == Rank::Behind);
    behind.map(|standing| finding_of(table, standing)).collect()
}

/// A note of the figure that is furthest ahead, as all the others may be slow.
pub fn ahead(table: &Table, standings: &[Standing]) -> Option<Finding> {
    let lead = |standing: &Standing| {
        let value = table.rows[standing.row].median(standing.metric).unwrap_or(standing.usual);
        -table.heading.metrics[standing.metric].shortfall(value, standing.usual)
    };
    let ahead = standings.iter().filter(|standing| standing.rank == Rank::Ahead);
    let best =
        ahead.max_by(|a, b| lead(a).total_cmp(&lead(b))).filter(|it| lead(it) > USUAL_LIMIT)?;
    let (row, metric) = (&table.rows[best.row], &table.heading.metrics[best.metric]);
    let lead = if lead(best).is_finite() { percent(lead(best)) } else { "far".to_owned() };
    let evidence = format!(
        "{}: {} is {lead} better than that of most peers, so those may be slow",
        table.name_of(row),
        metric.name
    );
    let finding = Finding::note(Kind::FastPeers, evidence).action("`assert` sets a floor");
    Some(Finding { part: None, ..finding.at_figure(table, row, best.metric, Some(best.usual)) })
}

/// Each host that has not failed but lacks rows that its peers have, as one that has lost a GPU does. Rows
/// that fewer than a quarter of the peers have give a note.
fn lacking_rows(table: &Table) -> Vec<Finding> {
    let Some(key) = table.host_key() else { return Vec::new() };
    let failed = table.rows.iter().filter(|row| !row.is_ok());
    let failed: HashSet<&Cell> = failed.map(|row| &row.keys[key]).collect();
    let groups = super::groups(table, &table.common_keys());
    let kind = |row: &Row| (row.gpu_model.clone(), table.heading.method_in(&row.keys).cloned());
    // By GPU model, method and host, the groups in which the host has a row.
    let mut by_model: IndexMap<_, IndexMap<&Cell, HashSet<usize>>> = IndexMap::new();
    for (index, group) in groups.iter().enumerate() {
        for row in
            group.iter().map(|row| &table.rows[*row]).filter(|row| !failed.contains(&row.keys[key]))
        {
            by_model.entry(kind(row)).or_default().entry(&row.keys[key]).or_default().insert(index);
        }
    }

    let mut lacking: IndexMap<&Cell, Vec<&Row>> = IndexMap::new();
    let mut rare = None;
    for (index, group) in groups.iter().enumerate() {
        let example = &table.rows[group[0]];
        let Some(hosts) = by_model.get(&kind(example)).filter(|hosts| hosts.len() > group.len())
        else {
            continue;
        };
        // A key may be a host's own, such as a serial number. Then no other host has only a part of its rows.
        let holder = hosts.get(&example.keys[key]);
        let is_lacking = |own: &HashSet<usize>| {
            !own.contains(&index)
                && (group.len() > 1 || holder.is_some_and(|all| own.is_subset(all)))
        };
        let mut without = hosts.iter().filter(|(_, own)| is_lacking(own));
        if 4 * group.len() >= hosts.len() {
            without.for_each(|(host, _)| lacking.entry(host).or_default().push(example));
        } else if rare.is_none()
            && holder.is_some_and(|all| without.any(|(_, own)| own.is_subset(all)))
        {
            rare = Some(example);
        }
    }

    let mut findings = Vec::new();
    for (host, rows) in lacking {
        let example = table.heading.describe(&rows[0].keys, table.common_keys());
        let evidence =
            format!("it lacks {} that its peers have, such as {example}", count(rows.len(), "row"));
        let finding = Finding::suspect(Kind::Missing, evidence).in_table(table);
        findings.push(match table.roles[key] {
            KeyRole::Hosts => Finding { group: Some(HostGroup::from_cell(host)), ..finding },
            _ => finding.on_host(&host.to_string()),
        });
    }
    if let Some(row) = rare {
        let evidence =
            format!("most hosts lack a row that a few have, such as {}", table.name_of(row));
        findings.push(Finding::note(Kind::Missing, evidence).in_table(table));
    }
    findings
}

#[cfg(test)]
pub(super) mod tests;
