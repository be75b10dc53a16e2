//! The gate `peers` over a key of one machine's table, such as `device`.

use super::{Rank, Standing, doubt, outliers};
use crate::analysis::figures::gaps;
use crate::analysis::finding::Finding;
use crate::analysis::groups::grouped;
use crate::analysis::remarks::{self, Gate};
use crate::model::Peers;
use crate::table::Table;
use crate::text::percent;

pub fn judge(peers: &Peers, table: &mut Table) -> Vec<Finding> {
    let (gate, standings) = among_peers(peers, table);
    let mut findings = doubt::notes(table, &standings);
    findings.extend(gate.close(table, &format!("no two rows differ only in `{}`", peers.over)));
    let note = outliers::ahead(table, &standings);
    remarks::warn_of_each(table, &note);
    findings.extend(note);
    findings
}

/// Names each value of the key once, by its worst row.
fn among_peers(peers: &Peers, table: &Table) -> (Gate, Vec<Standing>) {
    let mut gate =
        Gate::new(format!("each {} within {} of its peers", peers.over, percent(peers.within)));
    let moving = table.heading.moving_with(&peers.over);
    let shared: Vec<usize> = (0..table.roles.len()).filter(|key| !moving.contains(key)).collect();
    let mut standings = super::standings(table, &shared, Some(peers.within));
    standings.retain(|standing| peers.judges(&table.heading.metrics[standing.metric]));
    gate.count(standings.len());

    let behind = grouped(standings.iter().filter_map(|standing| {
        let row = &table.rows[standing.row];
        let finding = match standing.rank {
            Rank::Behind => outliers::finding_of(table, standing),
            _ => gaps::in_figure(table, row, standing.metric)?,
        };
        Some((table.heading.describe(&row.keys, moving.iter().copied()), finding))
    }));
    gate.misses_by_part(behind, table, Finding::all_evidence);
    for (position, metric) in table.heading.metrics.iter().enumerate() {
        let is_empty = table.rows.iter().all(|row| row.values[position].is_empty());
        if is_empty && peers.judges(metric) && !standings.is_empty() {
            gate.nothing_to_judge(&format!("no row has {}", metric.name), table);
        }
    }
    (gate, standings)
}
