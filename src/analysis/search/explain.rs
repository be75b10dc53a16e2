//! What is to blame for the bad pairs of one rail: first whatever spoils many hosts, and only then a host.

use std::collections::HashSet;

use super::evidence::{Cause, Culprit, Edge, are_nearly_all_bad, by_host, count_bad};
use super::layout::{Host, Layout};
use super::sides::Sides;
use super::switches;
use crate::analysis::groups::grouped_by;

/// How often stray bad pairs alone may name a host in one search.
const FALSE_BLAME: f64 = 0.002;

pub struct Explanation {
    pub culprits: Vec<Culprit>,
    /// The pairs that no culprit takes part in.
    pub left: Vec<Edge>,
    pub sides: Sides,
}

/// Blames only switches and sets of hosts.
pub fn by_sets(layout: &Layout, mut left: Vec<Edge>) -> Explanation {
    let mut culprits = switches::blame(layout, &mut left);
    let sides = Sides::new(&left, layout.len());
    culprits.extend(sides.blame(&mut left));
    Explanation { culprits, left, sides }
}

pub fn in_full(layout: &Layout, edges: &[Edge]) -> Explanation {
    if are_nearly_all_bad(edges) {
        let culprits = vec![Culprit { cause: Cause::Everything, edges: edges.to_vec() }];
        return Explanation { culprits, left: Vec::new(), sides: Sides::new(edges, layout.len()) };
    }
    let mut explanation = by_sets(layout, edges.to_vec());
    explanation.blame_hosts(layout.len());
    explanation.blame_links();
    explanation
}

impl Explanation {
    /// A host is named once it has been bad with two good partners, or with three if it has also done
    /// well, and more often than stray bad pairs would make any host.
    fn blame_hosts(&mut self, hosts: usize) {
        let (own, sides) = (by_host(&self.left, hosts), &self.sides);
        let share = |host: &Host| count_bad(&own[*host]) as f64 / own[*host].len() as f64;
        let mut suspects = Vec::from_iter((0..hosts).filter(|host| count_bad(&own[*host]) > 1));
        suspects.sort_by(|a, b| share(b).total_cmp(&share(a)));

        // The pairs between hosts that have both done well at some time show how often any pair is bad.
        let is_usual = |edge: &Edge| !edge.ends.iter().any(|host| sides.is_alone(*host));
        let usual = Vec::from_iter(self.left.iter().copied().filter(is_usual));
        let (mut usual_bad, mut usual_all) = (count_bad(&usual), usual.len());
        let mut is_named = vec![false; hosts];
        for host in suspects {
            let mut edges = own[host].clone();
            edges.retain(|edge| !is_named[edge.other_than(host)]);
            let mut telling = edges.clone();
            telling.retain(|edge| !sides.is_alone(edge.other_than(host)));
            let bad = telling.iter().filter(|edge| edge.is_bad);
            let partners = HashSet::<Host>::from_iter(bad.map(|edge| edge.other_than(host)));

            let among_usual = if sides.is_alone(host) { &[][..] } else { &telling };
            let others = (usual_bad - count_bad(among_usual), usual_all - among_usual.len());
            let rate = others.0 as f64 / others.1.max(1) as f64;
            let by_chance = chance(partners.len(), telling.len(), rate) * hosts as f64;
            let fewest = if sides.is_alone(host) { 2 } else { 3 };
            if partners.len() >= fewest && by_chance <= FALSE_BLAME {
                is_named[host] = true;
                (usual_bad, usual_all) = others;
                self.culprits.push(Culprit { cause: Cause::Host(host), edges: own[host].clone() });
            }
        }
        self.left.retain(|edge| !edge.ends.iter().any(|host| is_named[*host]));
    }

    /// A pair that was bad both ways round.
    fn blame_links(&mut self) {
        let in_order = |Edge { ends: [a, b], .. }: &Edge| [*a.min(b), *a.max(b)];
        let mut by_pair = grouped_by(self.left.iter().copied().filter(|it| it.is_bad), in_order);
        by_pair.retain(|_, edges| edges.len() > 1);
        self.left.retain(|edge| !by_pair.contains_key(&in_order(edge)));
        let links = by_pair.into_iter();
        self.culprits
            .extend(links.map(|(pair, edges)| Culprit { cause: Cause::Link(pair), edges }));
    }
}

/// No less than the chance that `bad` of `all` pairs are bad, if each is at this `rate`.
fn chance(bad: usize, all: usize, rate: f64) -> f64 {
    (0..bad).map(|taken| rate * (all - taken) as f64 / (taken + 1) as f64).product()
}

impl Cause {
    /// The hosts that it keeps from working with the others.
    pub fn hosts(&self, layout: &Layout) -> Vec<Host> {
        match self {
            Cause::Everything => (0..layout.len()).collect(),
            Cause::Switch(domain) | Cause::Uplink(domain) => layout.domains[*domain].hosts.clone(),
            Cause::Apart(sides) => sides.concat(),
            Cause::Host(host) => vec![*host],
            Cause::Link(pair) => pair.to_vec(),
        }
    }
}
