//! Names the hosts, pairs and GPUs that are worse than their peers.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};

use super::finding::{Finding, Kind};
use super::peers::{self, Rank, Rule, Standing, TwoPeers};
use crate::model::{Better, Cell, HostGroup, KeyRole};
use crate::table::{Row, Table};
use crate::text::{count, percent};

const ACTION: &str = "Retest, and have it checked if it stays slow";

pub struct Outliers {
    /// One for each figure that is behind.
    pub behind: Vec<Finding>,
    pub notes: Vec<Finding>,
    /// How many figures had peers.
    pub judged: usize,
}

/// Where each figure of a fleet's table stands among those of the other hosts or pairs.
pub fn standings(table: &Table, within: Option<f64>) -> Vec<Standing> {
    peers::standings(table, &table.common_keys(), Rule { within, of_two: TwoPeers::Better })
}

/// With `within`, all that is worse by more counts, however noisy.
pub fn of_hosts(table: &Table, within: Option<f64>) -> Outliers {
    let standings = standings(table, within);
    let mut behind = behind(table, &standings);
    behind.extend(lacking_rows(table));
    let notes = Vec::from_iter(ahead(table, &standings));
    Outliers { behind, notes, judged: standings.len() }
}

/// The GPUs of one machine that are behind its others, in a table that `per_gpu` made.
pub fn of_gpus(table: &Table) -> Vec<Finding> {
    if table.key_with(KeyRole::BusId).is_none() {
        return Vec::new();
    }
    let shared = table.keys_without(&[KeyRole::Gpu, KeyRole::BusId]);
    behind(
        table,
        &peers::standings(table, &shared, Rule { within: None, of_two: TwoPeers::Better }),
    )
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
    let best = ahead
        .max_by(|a, b| lead(a).total_cmp(&lead(b)))
        .filter(|it| lead(it) > peers::USUAL_LIMIT)?;
    let (row, metric) = (&table.rows[best.row], &table.heading.metrics[best.metric]);
    let lead = if lead(best).is_finite() { percent(lead(best)) } else { "far".to_owned() };
    let evidence = format!(
        "{}: {} is {lead} better than that of most peers, so those may be slow",
        table.name_of(row),
        metric.name
    );
    let finding = Finding::note(Kind::FastPeers, evidence).action("`assert` sets a floor");
    Some(Finding { part: None, ..finding.of_figure(table, row, best.metric, Some(best.usual)) })
}

/// A finding if a machine's table has rates, and they are all 0. No peer is needed to see that.
pub fn all_rates_zero(table: &Table) -> Option<Finding> {
    let metrics = &table.heading.metrics;
    let rates: Vec<usize> =
        (0..metrics.len()).filter(|it| metrics[*it].better == Some(Better::Higher)).collect();
    let mut values = table.rows.iter().flat_map(|row| rates.iter().flat_map(|it| &row.values[*it]));
    if values.any(|value| *value != 0.0) {
        return None;
    }
    let metric = *rates.first()?;
    let row = table.rows.iter().find(|row| !row.values[metric].is_empty())?;
    let evidence = format!("{} is {}", metrics[metric].name, metrics[metric].show(0.0));
    let finding = Finding::suspect(Kind::Outlier, evidence).of_figure(table, row, metric, None);
    Some(Finding { part: None, ..finding })
}

/// Each host that has not failed but lacks rows that most of its peers have, as one that has lost a GPU does.
fn lacking_rows(table: &Table) -> Vec<Finding> {
    let Some(key) = table.host_key() else { return Vec::new() };
    let failed: HashSet<&Cell> =
        table.rows.iter().filter(|row| !row.is_ok()).map(|row| &row.keys[key]).collect();
    let mut by_model: IndexMap<_, IndexSet<&Cell>> = IndexMap::new();
    for row in table.measured().filter(|row| !failed.contains(&row.keys[key])) {
        by_model.entry(&row.gpu_model).or_default().insert(&row.keys[key]);
    }

    let mut lacking: IndexMap<&Cell, Vec<&Row>> = IndexMap::new();
    for group in peers::groups(table, &table.common_keys()) {
        let example = &table.rows[group[0]];
        let Some(hosts) = by_model.get(&example.gpu_model) else { continue };
        // As with slow figures, two hosts that are a quarter of all are a measure for the others.
        if group.len() >= 2 && 4 * group.len() >= hosts.len() {
            let present: HashSet<&Cell> =
                group.iter().map(|row| &table.rows[*row].keys[key]).collect();
            for host in hosts.iter().filter(|host| !present.contains(*host)) {
                lacking.entry(host).or_default().push(example);
            }
        }
    }

    let mut findings = Vec::new();
    for (host, rows) in lacking {
        let example = table.heading.describe(&rows[0].keys, table.common_keys());
        let evidence =
            format!("it lacks {} that its peers have, such as {example}", count(rows.len(), "row"));
        let finding = Finding::suspect(Kind::Missing, evidence).of_table(table);
        findings.push(match table.roles[key] {
            KeyRole::Hosts => Finding { group: Some(HostGroup::of(host)), ..finding },
            _ => finding.on_host(&host.to_string()),
        });
    }
    findings
}

#[cfg(test)]
mod tests;
