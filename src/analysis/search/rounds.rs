//! Chooses the pairs of the next round. Three rounds survey the fabric, and the others follow up on them.

use std::collections::BTreeSet;

use super::evidence::Cause;
use super::follow_up;
use super::layout::Host;
use super::pairing::Pairing;
use super::state::{Knowledge, State};
use crate::model::HostGroup;

/// With a last run on all the good hosts, that makes ten.
pub const MOST_ROUNDS: usize = 9;
/// If so many pairs have all failed, the fault lies with the step, and more rounds would only take time.
const PROOF_OF_FAILURE: usize = 8;

pub struct NextRound {
    pub purpose: &'static str,
    pub suspects: Vec<String>,
    pub groups: Vec<HostGroup>,
}

/// None once the search is over. `done` is the number of rounds so far.
pub fn next_round(known: Knowledge, done: usize) -> Option<NextRound> {
    let has_only_failures = known.trials.iter().all(|trial| trial.has_failed);
    if done >= MOST_ROUNDS || has_only_failures && known.trials.len() >= PROOF_OF_FAILURE {
        return None;
    }
    let state = State::new(known);
    let mut pairing = Pairing::new(&state, known.trials);
    let mut purpose = survey(&state, done, &mut pairing);
    if pairing.pairs.is_empty() {
        purpose = "suspects and their new partners";
        follow_up::choose(&state, &mut pairing);
    }
    let groups = Vec::from_iter(pairing.pairs.iter().map(|pair| state.layout.group(pair)));
    (!groups.is_empty()).then(|| NextRound { purpose, suspects: suspects(&state), groups })
}

/// Pairs all hosts, if this is one of the first rounds, and says how.
fn survey(state: &State, done: usize, pairing: &mut Pairing) -> &'static str {
    let layout = &state.layout;
    let mut hosts = Vec::from_iter((0..layout.len()).filter(|host| pairing.is_free(*host)));
    let purpose = match done {
        0 => {
            let same_leaf = |a: &Host, b: &Host| layout.domains_of(*a) == layout.domains_of(*b);
            hosts.chunk_by(same_leaf).for_each(|leaf| pairing.join_in_order(leaf));
            "neighbours"
        }
        // All traffic then crosses the top of the fabric at once.
        1 => {
            let half = hosts.len().div_ceil(2);
            hosts = (0..hosts.len()).map(|at| hosts[at / 2 + at % 2 * half]).collect();
            "hosts that are far apart"
        }
        2 => {
            hosts.sort_by_cached_key(|host| crate::text::digest(layout.name(*host)));
            "hosts drawn by lot"
        }
        _ => return "",
    };
    // Of an odd number, another host sits out each time.
    hosts.sort_by_key(|host| pairing.times_tried(*host));
    pairing.join_in_order(&hosts);
    purpose
}

fn suspects(state: &State) -> Vec<String> {
    let mut hosts = BTreeSet::from_iter(state.unexplained().flat_map(|(_, edge)| edge.ends));
    for blame in state.blames().iter().filter(|blame| blame.cause != Cause::Everything) {
        hosts.extend(blame.cause.hosts(&state.layout));
    }
    state.layout.group(&Vec::from_iter(hosts)).0
}

/// Those of the present hosts that have done well, and that no cause concerns.
pub fn good_hosts(known: Knowledge) -> Vec<String> {
    let state = State::new(known);
    let mut is_bad = state.named();
    state.untested().into_iter().for_each(|host| is_bad[host] = true);
    let good = (0..is_bad.len()).filter(|host| !is_bad[*host] && !state.is_out[*host]);
    state.layout.group(&Vec::from_iter(good)).0
}
