//! Blames the switches of the topology, or their uplinks, for the bad pairs that lead through them.

use std::collections::HashSet;

use itertools::Itertools;

use super::evidence::{Cause, Culprit, Edge, are_nearly_all_bad, count_bad};
use super::layout::Layout;

/// The least share of a switch's hosts that must be in its bad pairs.
const MOST_HOSTS: f64 = 0.8;
/// How many bad pairs it takes to make up for a good one that a culprit should have spoilt.
const WEIGHT_OF_GOOD: isize = 3;

/// The pairs that can tell of one domain.
#[derive(Clone, Default)]
struct Traffic {
    /// Those that meet in it, and in no smaller one.
    inside: Vec<Edge>,
    /// Those with one host in it.
    across: Vec<Edge>,
}

/// Takes the pairs that it explains out of `edges`.
pub fn blame(layout: &Layout, edges: &mut Vec<Edge>) -> Vec<Culprit> {
    let mut culprits = Vec::new();
    while let Some(culprit) = likeliest(layout, edges) {
        let explained = HashSet::<usize>::from_iter(culprit.edges.iter().map(|edge| edge.trial));
        edges.retain(|edge| !explained.contains(&edge.trial));
        culprits.push(culprit);
    }
    culprits
}

fn likeliest(layout: &Layout, edges: &[Edge]) -> Option<Culprit> {
    if layout.domains.len() < 2 || count_bad(edges) < 2 {
        return None;
    }
    let mut traffic = vec![Traffic::default(); layout.domains.len()];
    for edge in edges {
        traffic[layout.meeting_point(edge.ends)].inside.push(*edge);
        let domains = edge.ends.iter().flat_map(|host| layout.domains_of(*host));
        for domain in domains.filter(|domain| layout.crosses(edge.ends, **domain)) {
            traffic[*domain].across.push(*edge);
        }
    }
    // Between two switches, the one above them explains as much as either, and takes no side.
    let rank = |(domain, culprit): &(usize, Culprit)| {
        let bad = count_bad(&culprit.edges) as isize;
        let good = culprit.edges.len() as isize - bad;
        (bad - WEIGHT_OF_GOOD * good, layout.domains[*domain].hosts.len())
    };
    let all = traffic.into_iter().enumerate();
    let possible = all.filter_map(|(domain, own)| Some((domain, accuse(layout, domain, own)?)));
    possible.max_by_key(rank).map(|(_, culprit)| culprit)
}

fn accuse(layout: &Layout, domain: usize, Traffic { inside, across }: Traffic) -> Option<Culprit> {
    let is_bad = |edges: &[Edge]| are_nearly_all_bad(edges) && involve_most(layout, domain, edges);
    let (cause, edges) = if is_bad(&across) && are_nearly_all_bad(&inside) {
        (Cause::Switch(domain), [inside, across].concat())
    } else if is_bad(&across) {
        (Cause::Uplink(domain), across)
    } else if is_bad(&inside) && 10 * count_bad(&across) <= across.len() {
        // A few bad hosts can spoil all pairs inside, but they would be bad with those outside too.
        (Cause::Switch(domain), inside)
    } else {
        return None;
    };
    Some(Culprit { cause, edges })
}

/// Whether the bad pairs have most of the domain's hosts, and not just a few that were tried often.
fn involve_most(layout: &Layout, domain: usize, edges: &[Edge]) -> bool {
    let count = |only_bad: bool| {
        let hosts = edges.iter().filter(|edge| edge.is_bad || !only_bad).flat_map(|edge| edge.ends);
        hosts.filter(|host| layout.domains_of(*host).contains(&domain)).unique().count()
    };
    let (bad, tried, all) = (count(true), count(false), layout.domains[domain].hosts.len());
    // One host outside that is in every bad pair is the simpler reason.
    let bad_edges = Vec::from_iter(edges.iter().filter(|edge| edge.is_bad));
    let is_in_all = |host| bad_edges.iter().all(|edge| edge.ends.contains(host));
    let has_common_host = bad_edges.first().is_none_or(|first| first.ends.iter().any(is_in_all));
    !has_common_host && 2 * bad > all && bad as f64 >= MOST_HOSTS * tried as f64
}
