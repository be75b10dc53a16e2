//! What a picture of a search shows.

use itertools::Itertools;

use super::evidence::Cause;
use super::state::{Blame, State};
use crate::analysis::groups::grouped_by;
use crate::table::Table;

pub struct FabricMap {
    /// The names of the search's tables that have figures of speed.
    pub tables: Vec<String>,
    pub leaves: Vec<Leaf>,
    /// The pairs that were bad on any rail.
    pub bad_pairs: Vec<[String; 2]>,
}

/// The hosts that are under the same switches.
pub struct Leaf {
    /// None where nothing is known of them.
    pub name: Option<String>,
    pub hosts: Vec<String>,
    /// A finding names it, or a switch above it.
    pub is_bad: bool,
}

impl FabricMap {
    pub(super) fn new(tables: &[&Table], state: &State, blames: &[Blame]) -> FabricMap {
        let layout = &state.layout;
        let mut leaves = Vec::new();
        for (domains, hosts) in grouped_by(0..layout.len(), |host| layout.domains_of(*host)) {
            let is_above = |blame: &Blame| matches!(&blame.cause, Cause::Switch(it) | Cause::Uplink(it) if domains.contains(it));
            leaves.push(Leaf {
                name: domains.last().and_then(|domain| layout.domains[*domain].name.clone()),
                hosts: layout.group(&hosts).0,
                is_bad: blames.iter().any(is_above),
            });
        }
        let bad = state.judged.rails.values().flatten().filter(|edge| edge.is_bad);
        let bad = bad.map(|edge| edge.ends).unique();
        let has_speed =
            |table: &&&Table| table.heading.metrics.iter().any(|it| it.better.is_some());
        FabricMap {
            tables: tables.iter().filter(has_speed).map(|table| table.heading.name()).collect(),
            leaves,
            bad_pairs: bad.map(|pair| pair.map(|host| layout.name(host).to_owned())).collect(),
        }
    }
}
