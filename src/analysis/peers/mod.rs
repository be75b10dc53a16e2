//! Which figures are worse than their peers'. The `peers` gate, a fleet's outliers and the report's
//! plots all ask here. `docs/internals/statistics.md` gives the reasons for the rules.

pub mod doubt;
pub mod gate;
mod levels;
pub mod outliers;
pub mod pairs;
mod ranking;
#[cfg(test)]
mod simulation;

use super::groups::grouped_by;
use super::noise::{FEWEST_ROWS, Noise, USUAL_LIMIT, is_rounding};
use crate::model::{Better, KeyRole, Metric};
use crate::table::{Row, Table, units};
use levels::Units;
use ranking::{Peer, Rules};

/// With so many executions, more would settle nothing.
pub const MOST_EXECUTIONS: usize = 27;
/// In a table of many rows, one row must be so far behind to be measured again on a mere hint.
const LONE_ROW_HINT: f64 = 0.15;
/// A time of 0 is no rounding if a peer takes so many of its units.
const LONG_TIME: f64 = 5.0;

/// One metric of one row, beside its peers.
pub struct Standing {
    pub row: usize,
    pub metric: usize,
    /// A figure that one of the good peers has, from the middle of them.
    pub usual: f64,
    pub rank: Rank,
    /// More executions could change its rank, or that of its peers.
    pub is_in_doubt: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rank {
    /// Worse by more than the limit, or absent.
    Behind,
    Level,
    /// Clearly better than most peers, but not by enough to be their measure.
    Ahead,
}

/// The positions of the rows that are peers: those of one GPU model that agree in the `shared` keys.
pub fn groups(table: &Table, shared: &[usize]) -> Vec<Vec<usize>> {
    let measured = (0..table.rows.len()).filter(|index| table.rows[*index].samples > 0);
    let groups = grouped_by(measured, |index| {
        let row = &table.rows[*index];
        (&row.gpu_model, Vec::from_iter(shared.iter().map(|key| &row.keys[*key])))
    });
    groups.into_values().collect()
}

/// Where each figure stands that has a peer. `within` is the user's limit, which holds however noisy
/// the figure is.
pub fn standings(table: &Table, shared: &[usize], within: Option<f64>) -> Vec<Standing> {
    let mut groups = groups(table, shared);
    groups.retain(|group| group.len() > 1);
    let units = Units::new(table, shared);
    let dead = Vec::from_iter(groups.iter().map(|group| dead_rows(table, group)));

    let mut standings = Vec::new();
    for (position, metric) in table.heading.metrics.iter().enumerate() {
        let values = |row: &usize| table.rows[*row].values[position].as_slice();
        let noise = Noise::from_repeats(groups.iter().flatten().map(values))
            .or_else(|| units.noise_between_peers(&groups, position));
        let rules = Rules {
            metric,
            within,
            noise,
            figures: table.rows.len() * table.heading.metrics.len(),
            least_hint: if units.most_rows() < FEWEST_ROWS { USUAL_LIMIT } else { LONE_ROW_HINT },
        };
        let mut own = Vec::new();
        for (group, dead) in groups.iter().zip(&dead) {
            own.extend(rank_group(table, shared, group, dead, position, &rules));
        }
        if within.is_none() && metric.better.is_some() {
            units.rank_levels(&groups, &mut own, &rules);
        }
        standings.extend(own);
    }
    standings
}

/// Ranks one metric of the rows at the positions `group`.
fn rank_group(
    table: &Table,
    shared: &[usize],
    group: &[usize],
    dead: &[Vec<usize>],
    metric: usize,
    rules: &Rules,
) -> Vec<Standing> {
    let rows = Vec::from_iter(group.iter().map(|row| &table.rows[*row]));
    let living = rows.iter().zip(dead).filter(|(_, dead)| dead.is_empty());
    let mut measure: Vec<&Row> = living.map(|(row, _)| *row).collect();
    if measure.iter().all(|row| row.values[metric].is_empty()) {
        measure.clone_from(&rows);
    }
    let hosts_key = table.key_with(KeyRole::Hosts).filter(|key| !shared.contains(key));
    if let Some(key) = hosts_key.filter(|_| rows.len() > 2) {
        measure = pairs::among_better_hosts(measure, key, metric, rules.metric);
    }
    let peers = measure.iter().filter_map(|row| Peer::new(&row.values[metric]));
    let Some(standard) = rules.standard(peers.collect()) else { return Vec::new() };

    let mut standings = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let (rank, is_in_doubt) = match Peer::new(&row.values[metric]) {
            Some(peer) if !dead[index].contains(&metric) => standard.rank(&peer),
            _ => (Rank::Behind, false),
        };
        let usual = standard.usual();
        standings.push(Standing { row: group[index], metric, usual, rank, is_in_doubt });
    }
    standings
}

/// For each row, the rates and times that are 0 in it and not in all of its peers. However many such rows
/// there are, they are no measure for the others.
fn dead_rows(table: &Table, group: &[usize]) -> Vec<Vec<usize>> {
    let mut dead = vec![Vec::new(); group.len()];
    for (position, metric) in table.heading.metrics.iter().enumerate() {
        let figures = Vec::from_iter(group.iter().map(|row| table.rows[*row].median(position)));
        if figures.iter().flatten().any(|value| is_alive(metric, *value)) {
            for index in (0..group.len()).filter(|index| figures[*index] == Some(0.0)) {
                dead[index].push(position);
            }
        }
    }
    dead
}

fn is_alive(metric: &Metric, value: f64) -> bool {
    let is_time = metric.unit.as_deref().and_then(units::direction) == Some(Better::Lower);
    match metric.better {
        Some(Better::Higher) => value > 0.0 && !is_rounding(value, 0.0),
        Some(Better::Lower) => is_time && value >= LONG_TIME,
        None => false,
    }
}
