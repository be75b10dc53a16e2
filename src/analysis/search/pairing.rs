//! The pairs of one round, as they are chosen. No host is in two of them.

use std::collections::HashSet;

use super::layout::Host;
use super::state::State;
use crate::model::Trial;

pub struct Pairing {
    /// The leader first.
    pub pairs: Vec<[Host; 2]>,
    is_taken: Vec<bool>,
    /// The pairs of earlier rounds.
    tried: HashSet<[Host; 2]>,
    /// For each host, how often it has led, and how often it has followed.
    turns: Vec<[usize; 2]>,
}

impl Pairing {
    pub fn new(state: &State, trials: &[Trial]) -> Pairing {
        let tried =
            HashSet::<_>::from_iter(trials.iter().filter_map(|it| state.layout.pair(&it.hosts)));
        let mut turns = vec![[0; 2]; state.layout.len()];
        for [leader, follower] in &tried {
            turns[*leader][0] += 1;
            turns[*follower][1] += 1;
        }
        Pairing { pairs: Vec::new(), is_taken: state.is_out.clone(), tried, turns }
    }

    pub fn is_free(&self, host: Host) -> bool {
        !self.is_taken[host]
    }

    pub fn times_tried(&self, host: Host) -> usize {
        self.turns[host].iter().sum()
    }

    /// Whether both are free, and have never been a pair.
    pub fn can_join(&self, a: Host, b: Host) -> bool {
        let have_met = || self.tried.contains(&[a, b]) || self.tried.contains(&[b, a]);
        a != b && self.is_free(a) && self.is_free(b) && !have_met()
    }

    /// Hosts take turns in leading, as a fault may show only in one direction.
    pub fn join(&mut self, a: Host, b: Host) {
        let lead = |host: Host| self.turns[host][0] as isize - self.turns[host][1] as isize;
        self.add(if lead(b) < lead(a) { [b, a] } else { [a, b] });
    }

    /// Tries a pair again, the other way round, unless that has been done.
    pub fn reverse(&mut self, [a, b]: [Host; 2]) {
        if self.is_free(a) && self.is_free(b) && !self.tried.contains(&[b, a]) {
            self.add([b, a]);
        }
    }

    fn add(&mut self, pair: [Host; 2]) {
        pair.iter().for_each(|host| self.is_taken[*host] = true);
        self.pairs.push(pair);
    }

    /// Joins each host to the next of the list that it can have.
    pub fn join_in_order(&mut self, hosts: &[Host]) {
        for (position, &host) in hosts.iter().enumerate() {
            if self.is_free(host)
                && let Some(other) = hosts[position..].iter().find(|it| self.can_join(host, **it))
            {
                self.join(host, *other);
            }
        }
    }
}
