//! Finds, with no topology, the hosts that are good among themselves and bad with the rest.

use std::collections::HashSet;

use indexmap::IndexMap;
use petgraph::unionfind::UnionFind;

use super::evidence::{Cause, Culprit, Edge};
use super::layout::Host;

/// The sets of hosts that good pairs join. Each is known by one of its hosts.
pub struct Sides {
    side: Vec<Host>,
    sizes: Vec<usize>,
    pub largest: Host,
}

impl Sides {
    pub fn new(edges: &[Edge], hosts: usize) -> Sides {
        let mut sets = UnionFind::new(hosts);
        for Edge { ends: [a, b], .. } in edges.iter().filter(|edge| !edge.is_bad) {
            sets.union(*a, *b);
        }
        let (side, mut sizes) = (sets.into_labeling(), vec![0; hosts]);
        side.iter().for_each(|side| sizes[*side] += 1);
        let largest = (0..hosts).max_by_key(|side| sizes[*side]).unwrap_or_default();
        Sides { side, sizes, largest }
    }

    pub fn of(&self, host: Host) -> Host {
        self.side[host]
    }

    /// Whether no pair with this host has gone well.
    pub fn is_alone(&self, host: Host) -> bool {
        self.sizes[self.side[host]] == 1
    }

    fn hosts(&self, side: Host) -> Vec<Host> {
        (0..self.side.len()).filter(|host| self.side[*host] == side).collect()
    }

    /// The sides that are cut off from the largest, or all as one culprit if none is the largest. It takes
    /// the pairs that lead out of them from `edges`.
    pub fn blame(&self, edges: &mut Vec<Edge>) -> Vec<Culprit> {
        // A host that is bad with everybody tells nothing of its partner's side.
        let mut witnesses = IndexMap::<Host, [HashSet<Host>; 2]>::new();
        for Edge { ends: [a, b], .. } in edges.iter().copied() {
            if self.of(a) != self.of(b) && !self.is_alone(a) && !self.is_alone(b) {
                for (own, other) in [(a, b), (b, a)] {
                    let [inside, outside] = witnesses.entry(self.of(own)).or_default();
                    inside.insert(own);
                    outside.insert(other);
                }
            }
        }
        witnesses.retain(|_, hosts| hosts.iter().all(|hosts| hosts.len() > 1));
        let mut apart = Vec::from_iter(witnesses.into_keys());
        apart.sort_by_key(|side| (self.sizes[*side], *side));
        let is_as_large = |side: &&Host| self.sizes[**side] == self.sizes[self.largest];
        let sets = if apart.iter().filter(is_as_large).count() > 1 {
            vec![apart]
        } else {
            apart.into_iter().filter(|side| *side != self.largest).map(|side| vec![side]).collect()
        };

        let mut culprits = Vec::new();
        for set in sets {
            let leads_out = |edge: &mut Edge| {
                let [a, b] = edge.ends.map(|host| self.of(host));
                a != b && (set.contains(&a) || set.contains(&b))
            };
            let own = Vec::from_iter(edges.extract_if(.., leads_out));
            let mut sides = Vec::from_iter(set.iter().map(|side| self.hosts(*side)));
            sides.sort();
            if !own.is_empty() {
                culprits.push(Culprit { cause: Cause::Apart(sides), edges: own });
            }
        }
        culprits
    }
}
