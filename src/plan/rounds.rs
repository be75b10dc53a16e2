//! The steps whose hosts the head chooses. Each round of one has a plan of its own, with the same nodes.

use super::{Action, NodeId, Plan, Selection};
use crate::error::{Error, Result};
use crate::model::{Grouping, HostGroup, Spec};

impl Action {
    pub fn grouping(&self) -> Option<Grouping> {
        let Action::Run(run) = self else { return None };
        run.across.as_ref()?.grouping
    }
}

impl Plan {
    /// Rounds count from 1, and no two have a point of the same number.
    pub fn for_round(&self, round: usize, hosts: &HostGroup) -> Result<Plan> {
        let selection = Selection { round: Some((round, hosts.clone())), ..self.selection.clone() };
        let plan = Plan::unchecked(self.context.clone(), &selection)?;
        let steps = |plan: &Plan| Vec::from_iter(plan.graph.node_weights().map(|node| node.step));
        if steps(&plan) != steps(self) {
            return Err(Error::failed(
                "its points must not depend on the hosts that a search chooses",
            ));
        }
        Ok(plan)
    }

    /// The tables that rest on a run step.
    pub fn tables_on(&self, step: &str) -> Vec<&Spec> {
        let all = self.specs();
        let reads = |spec: &&Spec| spec.roots(&all).iter().any(|root| root.from == step);
        all.iter().copied().filter(reads).collect()
    }

    /// The tables as a record starts with them. Those of such steps get their points round by round.
    pub fn first_specs(&self) -> Vec<Spec> {
        let all = self.specs();
        let steps = Vec::from_iter(self.chosen_nodes().map(|node| self.step(node).0));
        let first = |spec: &&Spec| {
            let mut own = (*spec).clone();
            if spec.roots(&all).iter().any(|root| steps.contains(&root.from.as_str())) {
                own.points.clear();
            }
            own
        };
        all.iter().map(first).collect()
    }

    fn chosen_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.graph.node_indices().filter(|node| self.graph[*node].action.grouping().is_some())
    }

    /// All the points of such a step run in each round, so they must be able to run in one batch.
    pub(super) fn check_rounds(&self) -> Result<()> {
        let nodes = Vec::from_iter(self.chosen_nodes());
        let state = |node: &NodeId| (&self.graph[*node].set_ups, self.services_of(*node));
        for [a, b] in nodes.array_windows() {
            if self.graph[*a].step == self.graph[*b].step && state(a) != state(b) {
                let (name, step) = self.step(*a);
                let message = format!(
                    "`{name}` searches, so it can neither be nor follow a swept set-up or service"
                );
                return Err(Error::usage(message).at(&step.verb_place));
            }
        }
        Ok(())
    }
}
