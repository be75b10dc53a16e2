//! Makes the points of a swept set-up take turns: each waits until all that follows the one before it
//! has ended.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use itertools::Itertools;
use petgraph::Direction;
use petgraph::visit::EdgeRef;

use super::{Action, Edge, NodeId, Plan};
use crate::error::{Error, Result};
use crate::model::Cell;

/// The nodes of a run step that set up one state.
#[derive(Default)]
struct SetUp {
    nodes: Vec<NodeId>,
    followers: BTreeSet<NodeId>,
}

impl Plan {
    pub(super) fn take_turns(&mut self) -> Result<()> {
        let mut count = 0;
        for nodes in self.nodes.clone() {
            let set_ups = self.set_ups(&Vec::from_iter(nodes.clone().map(NodeId::new)));
            if set_ups.len() < 2 {
                continue;
            }
            for SetUp { nodes, followers } in &set_ups {
                for node in nodes.iter().chain(followers) {
                    self.graph[*node].set_ups.push(count);
                }
                count += 1;
            }
            for [earlier, later] in set_ups.array_windows() {
                let before = earlier.nodes.iter().chain(&earlier.followers);
                for (before, after) in before.cartesian_product(&later.nodes) {
                    self.add_edge(*before, *after, Edge::InTurn)?;
                }
            }
            if petgraph::algo::toposort(&self.graph, None).is_err() {
                let (name, step) = self.step(NodeId::new(nodes.start));
                let message = format!(
                    "the points of `{name}` cannot each run just before those that follow it"
                );
                let help =
                    "where a step is after two swept steps, put one of those `after` the other";
                return Err(Error::usage(message).help(help).at(&step.verb_place));
            }
        }
        Ok(())
    }

    /// The run nodes that come after this one and agree with it in their sweeps, however indirectly.
    pub fn followers(&self, node: NodeId) -> BTreeSet<NodeId> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![node]);
        while let Some(next) = pending.pop() {
            let edges = self.graph.edges_directed(next, Direction::Outgoing);
            let later = edges.filter(|edge| matches!(edge.weight(), Edge::Uses | Edge::After));
            let live = later.map(|edge| edge.target()).filter(|it| self.step(*it).1.verb.is_live());
            pending.extend(live.filter(|later| found.insert(*later)));
        }
        found.retain(|node| matches!(self.graph[*node].action, Action::Run(_)));
        found
    }

    /// The states that the nodes of one step set up, in the order in which they are to run.
    fn set_ups(&self, nodes: &[NodeId]) -> Vec<SetUp> {
        if nodes.len() < 2 || !matches!(self.graph[nodes[0]].action, Action::Run(_)) {
            return Vec::new();
        }
        let followers = Vec::from_iter(nodes.iter().map(|node| self.followers(*node)));
        let all = BTreeSet::from_iter(followers.iter().flatten().copied());
        if all.is_empty() {
            return Vec::new();
        }
        let side_by_side =
            BTreeSet::from_iter(all.iter().chain(nodes).flat_map(|it| self.at_once(*it)));
        let mut by_state: IndexMap<Vec<(String, Cell)>, SetUp> = IndexMap::new();
        for (node, followers) in nodes.iter().zip(followers) {
            let mut state = self.variables(*node);
            state.retain(|name, _| !side_by_side.contains(name.as_str()));
            let set_up = by_state.entry(Vec::from_iter(state)).or_default();
            set_up.nodes.push(*node);
            set_up.followers.extend(followers);
        }
        let mut set_ups = Vec::from_iter(by_state.into_values());
        set_ups.sort_by_cached_key(|SetUp { nodes, followers }| {
            let first_follower = followers.first().map_or(usize::MAX, |node| node.index());
            (self.graph[nodes[0]].set_ups.clone(), self.services_of(nodes[0]), first_follower)
        });
        set_ups
    }

    /// The variables of a run node whose values must all be set up at one time: those that say where it
    /// runs, and those of `together`.
    fn at_once(&self, node: NodeId) -> impl Iterator<Item = &str> {
        let run = self.run(node);
        let is_at_once =
            move |group: &&Vec<String>| run.keys.is_side_by_side(group, run.together.as_ref());
        self.step(node).1.variables.iter().filter(is_at_once).flatten().map(String::as_str)
    }
}
