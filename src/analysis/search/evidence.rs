//! What a search reasons with: pairs that went well or badly, and what can be to blame for the bad ones.

use super::layout::Host;

/// From this share on, nearly all of some pairs are bad.
const NEARLY_ALL: f64 = 0.9;

/// One trial of a pair, on one rail.
#[derive(Clone, Copy)]
pub struct Edge {
    /// Its position among the trials.
    pub trial: usize,
    pub ends: [Host; 2],
    pub is_bad: bool,
}

impl Edge {
    pub fn other_than(&self, host: Host) -> Host {
        if self.ends[0] == host { self.ends[1] } else { self.ends[0] }
    }
}

pub fn count_bad(edges: &[Edge]) -> usize {
    edges.iter().filter(|edge| edge.is_bad).count()
}

pub fn are_nearly_all_bad(edges: &[Edge]) -> bool {
    !edges.is_empty() && count_bad(edges) as f64 >= NEARLY_ALL * edges.len() as f64
}

/// The edges of each of so many hosts.
pub fn by_host(edges: &[Edge], hosts: usize) -> Vec<Vec<Edge>> {
    let mut all = vec![Vec::new(); hosts];
    for edge in edges {
        edge.ends.iter().for_each(|host| all[*host].push(*edge));
    }
    all
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    /// Every pair is bad, so no host is more to blame than another.
    Everything,
    /// The pairs that meet in this domain are bad.
    Switch(usize),
    /// The hosts of this domain are bad only with those outside it.
    Uplink(usize),
    /// The hosts of each side are good among themselves, and bad with all others.
    Apart(Vec<Vec<Host>>),
    Host(Host),
    /// These two are bad only with each other.
    Link([Host; 2]),
}

pub struct Culprit {
    pub cause: Cause,
    /// The pairs that it takes part in, good and bad.
    pub edges: Vec<Edge>,
}
