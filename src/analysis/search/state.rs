//! All that the trials so far say, on every rail.

use indexmap::IndexMap;

use super::evidence::{Cause, Culprit, Edge};
use super::explain::{self, Explanation};
use super::layout::{Host, Layout};
use super::standard::{self, Counted, Judged, Rail};
use crate::analysis::groups::grouped_by;
use crate::model::{Topology, Trial};

/// What a search goes by.
#[derive(Clone, Copy)]
pub struct Knowledge<'a> {
    /// The hosts that can take part now. Those of earlier trials may have been lost.
    pub present: &'a [String],
    pub topology: &'a Topology,
    pub trials: &'a [Trial],
    /// The user's limit for a loss.
    pub within: Option<f64>,
}

pub struct State {
    pub layout: Layout,
    /// For each host, whether it is lost, or a failure has named it outright.
    pub is_out: Vec<bool>,
    pub judged: Judged,
    pub rails: IndexMap<Rail, Explanation>,
}

/// A cause, and the pairs that it takes part in. Without a rail it is of all of them.
pub struct Blame {
    pub cause: Cause,
    pub rail: Rail,
    pub edges: Vec<Edge>,
}

impl State {
    pub fn new(Knowledge { present, topology, trials, within }: Knowledge) -> State {
        let tried = trials.iter().flat_map(|trial| trial.hosts.names());
        let layout = Layout::new(present.iter().map(String::as_str).chain(tried), topology);
        let mut is_out = vec![true; layout.len()];
        present.iter().filter_map(|name| layout.find(name)).for_each(|host| is_out[host] = false);
        let blamed = trials.iter().flat_map(|trial| &trial.blamed);
        blamed.filter_map(|name| layout.find(name)).for_each(|host| is_out[host] = true);

        let pairs = trials.iter().enumerate();
        let pairs = pairs.filter_map(|(at, trial)| Some((at, layout.pair(&trial.hosts)?)));
        // Such a failure needs no other reason.
        let is_explained =
            |(at, pair): &Counted| trials[*at].has_failed && pair.iter().any(|host| is_out[*host]);
        let counted = Vec::from_iter(pairs.filter(|pair| !is_explained(pair)));
        let judged = standard::judge(&layout, trials, &counted, within);
        let rails = judged.rails.iter();
        let rails = rails.map(|(rail, edges)| (rail.clone(), explain::in_full(&layout, edges)));
        State { rails: rails.collect(), layout, is_out, judged }
    }

    /// What is to blame on every NIC that it was tried on is one fault, and not one for each.
    pub fn blames(&self) -> Vec<Blame> {
        let mut all = Vec::new();
        for (rail, explanation) in &self.rails {
            for Culprit { cause, edges } in &explanation.culprits {
                all.push(Blame { cause: cause.clone(), rail: rail.clone(), edges: edges.clone() });
            }
        }
        let nics = self.rails.keys().flatten().count();
        let mut blames = Vec::new();
        for (cause, found) in grouped_by(all, |blame| blame.cause.clone()) {
            if nics > 1 && found.iter().filter(|blame| blame.rail.is_some()).count() == nics {
                let edges = found.into_iter().flat_map(|blame| blame.edges).collect();
                blames.push(Blame { cause, rail: None, edges });
            } else {
                blames.extend(found);
            }
        }
        blames
    }

    /// For each host, whether some cause concerns it.
    pub fn named(&self) -> Vec<bool> {
        let mut is_named = vec![false; self.layout.len()];
        for culprit in self.rails.values().flat_map(|rail| &rail.culprits) {
            culprit.cause.hosts(&self.layout).into_iter().for_each(|host| is_named[host] = true);
        }
        is_named
    }

    /// The hosts of which nothing is known yet, as each of their pairs was spoilt by something else.
    pub fn untested(&self) -> Vec<Host> {
        let mut is_known = self.named();
        for edge in self.judged.rails.values().flatten().filter(|edge| !edge.is_bad) {
            edge.ends.iter().for_each(|host| is_known[*host] = true);
        }
        (0..is_known.len()).filter(|host| !is_known[*host] && !self.is_out[*host]).collect()
    }

    /// The bad pairs that nothing explains, each with its rail.
    pub fn unexplained(&self) -> impl Iterator<Item = (&Rail, &Edge)> {
        let all =
            self.rails.iter().flat_map(|(rail, own)| own.left.iter().map(move |it| (rail, it)));
        all.filter(|(_, edge)| edge.is_bad)
    }
}
