//! The pairs that settle what the survey has left open.

use std::collections::HashSet;

use petgraph::unionfind::UnionFind;

use super::evidence::{Cause, Edge, by_host, count_bad};
use super::explain::Explanation;
use super::layout::{Host, Layout};
use super::pairing::Pairing;
use super::state::State;

/// A host is cleared once it has so many good pairs, and as many again for each bad one.
const GOOD_TO_CLEAR: usize = 3;
/// How many other bad hosts a bad host is tried with, in case they are only cut off together.
const MEETINGS: usize = 2;

pub fn choose(state: &State, pairing: &mut Pairing) {
    let untested = state.untested();
    let mut rails = Vec::new();
    for (rail, explanation) in &state.rails {
        rails.push(OnRail::new(&state.layout, explanation, &state.judged.rails[rail]));
    }
    for rail in &rails {
        rail.try_suspects(pairing);
        untested.iter().for_each(|host| rail.give_partner(*host, *host, pairing));
    }
    rails.iter().for_each(|rail| rail.bring_outsiders_together(pairing));
    state.unexplained().for_each(|(_, edge)| pairing.reverse(edge.ends));
    // With no pair that counts, there is no rail either.
    pairing.join_in_order(&untested);
}

struct OnRail<'a> {
    layout: &'a Layout,
    explanation: &'a Explanation,
    edges: &'a [Edge],
    /// By host, the pairs that no culprit takes part in.
    left: Vec<Vec<Edge>>,
    /// By host, whether it would spoil any pair.
    is_named: Vec<bool>,
    /// The domains that no good pair can lead out of.
    cut_off: Vec<usize>,
}

impl<'a> OnRail<'a> {
    fn new(layout: &'a Layout, explanation: &'a Explanation, edges: &'a [Edge]) -> OnRail<'a> {
        let (mut is_named, mut cut_off) = (vec![false; layout.len()], Vec::new());
        for culprit in &explanation.culprits {
            match &culprit.cause {
                Cause::Uplink(domain) => cut_off.push(*domain),
                Cause::Apart(_) | Cause::Link(_) => {}
                cause => cause.hosts(layout).into_iter().for_each(|host| is_named[host] = true),
            }
        }
        let left = by_host(&explanation.left, layout.len());
        OnRail { layout, explanation, edges, left, is_named, cut_off }
    }

    fn try_suspects(&self, pairing: &mut Pairing) {
        for (host, own) in self.left.iter().enumerate() {
            let bad = count_bad(own);
            if let Some(last) = own.iter().rfind(|edge| edge.is_bad)
                && own.len() - bad < GOOD_TO_CLEAR * (1 + bad)
            {
                self.give_partner(host, last.other_than(host), pairing);
            }
        }
    }

    /// Gives a host the best partner there is. That is a good one near `place`, so that the pair is like
    /// the one that was bad.
    fn give_partner(&self, host: Host, place: Host, pairing: &mut Pairing) {
        if !pairing.is_free(host) {
            return;
        }
        let (layout, sides) = (self.layout, &self.explanation.sides);
        let is_possible = |other: &Host| {
            !self.is_named[*other]
                && !self.cut_off.iter().any(|domain| layout.crosses([host, *other], *domain))
                && pairing.can_join(host, *other)
        };
        let is_good = |other: &Host| !sides.is_alone(*other) && count_bad(&self.left[*other]) == 0;
        let is_in_largest = |other: &Host| sides.of(*other) == sides.largest;
        let is_alike = |other: &Host| layout.class([host, *other]) == layout.class([host, place]);
        let near = (1..layout.len()).flat_map(|away| [place + away, place.wrapping_sub(away)]);
        let possible = near.filter(|other| *other < layout.len()).filter(is_possible);
        let good = possible.clone().filter(is_good);
        let sure = good.clone().filter(is_in_largest);
        let mut best_first = sure.clone().filter(is_alike).chain(sure).chain(good).chain(possible);
        if let Some(other) = best_first.next() {
            pairing.join(host, other);
        }
    }

    /// Hosts that are bad with the rest may be good with one another, and then none of them is to blame.
    fn bring_outsiders_together(&self, pairing: &mut Pairing) {
        let sides = &self.explanation.sides;
        let mut outsiders = Vec::new();
        for culprit in &self.explanation.culprits {
            match &culprit.cause {
                Cause::Host(host) if sides.is_alone(*host) => outsiders.push(*host),
                Cause::Apart(all) => outsiders.extend(all.concat()),
                _ => {}
            }
        }
        outsiders.sort();
        let (mut met, mut meetings) = (HashSet::new(), vec![0; self.layout.len()]);
        for Edge { ends: [a, b], .. } in self.edges.iter().copied().filter(|edge| edge.is_bad) {
            for (own, other) in [(a, b), (b, a)] {
                met.insert([sides.of(own), sides.of(other)]);
                meetings[own] += usize::from(sides.is_alone(other));
            }
        }
        let have_met = |a: Host, b: Host| met.contains(&[sides.of(a), sides.of(b)]);
        let is_due = |a: Host, b: Host| {
            let are_both_alone = sides.is_alone(a) && sides.is_alone(b);
            let has_had_enough = are_both_alone && meetings[a].min(meetings[b]) >= MEETINGS;
            !have_met(a, b) && !has_had_enough
        };

        // Each pair of the round is to join two sides that no other pair of it joins.
        let mut joined = UnionFind::new(self.layout.len());
        for &host in &outsiders {
            let largest = (0..self.layout.len()).filter(|it| sides.of(*it) == sides.largest);
            let has_met_largest = have_met(host, sides.largest);
            let mut others =
                largest.take_while(|_| !has_met_largest).chain(outsiders.iter().copied());
            let fits = |other: &Host| {
                pairing.can_join(host, *other)
                    && is_due(host, *other)
                    && !joined.equiv(sides.of(host), sides.of(*other))
            };
            if pairing.is_free(host)
                && let Some(other) = others.find(fits)
            {
                joined.union(sides.of(host), sides.of(other));
                pairing.join(host, other);
            }
        }
    }
}
