//! Puts a recipe's steps in order, and works out what each takes from those before it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use indexmap::IndexSet;
use itertools::Itertools;
use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};

use super::setting::Name;
use super::{Recipe, Step, zipped};
use crate::error::{Error, Result};
use crate::model::{GPU_VARIABLES, HOSTS};
use crate::template::Ref;

/// Works out what each step needs and which variables it sees, and sorts the steps.
pub fn link(recipe: &mut Recipe) -> Result<()> {
    let mut graph = DiGraph::<(), ()>::new();
    for _ in 0..recipe.steps.len() {
        graph.add_node(());
    }
    for index in 0..recipe.steps.len() {
        let step = &recipe.steps[index];
        let used = recipe.uses_of(step).filter_map(|used| match &used.target {
            Ref::StepDir(name) | Ref::StepCommit(name) => Some(name.as_str()),
            other => other.table(),
        });
        let derived_from = step.derived().into_iter().flat_map(|derived| &derived.derive.0);
        let named = step.from.iter().chain(derived_from).map(|name| &**name).chain(used);
        let known = named.filter(|name| recipe.steps.contains_key(*name));
        let needs = Vec::from_iter(known.unique().map(String::from));
        let earlier = needs.iter().map(String::as_str).chain(step.after.iter().map(|name| &**name));
        for earlier in earlier.filter_map(|name| recipe.steps.get_index_of(name)) {
            graph.add_edge(NodeIndex::new(earlier), NodeIndex::new(index), ());
        }
        recipe.steps[index].needs = needs;
    }

    let order = written_order(&graph);
    let cycle = petgraph::algo::kosaraju_scc(&graph)
        .into_iter()
        .find(|group| group.len() > 1 || graph.contains_edge(group[0], group[0]));
    let outcome = cycle.map_or(Ok(()), |group| {
        let name = |node: &NodeIndex| recipe.steps.get_index(node.index()).map(|(name, _)| name);
        let names: Vec<&Name> = group.iter().filter_map(name).collect();
        let message = match names.iter().take(10).map(|name| format!("`{name}`")).join(", ") {
            one if names.len() == 1 => format!("step {one} depends on itself"),
            many => format!("steps {many} depend on one another"),
        };
        Err(Error::usage(message).at(&names[0].place))
    });
    let mut unsorted: Vec<_> = std::mem::take(&mut recipe.steps).into_iter().map(Some).collect();
    for index in order.into_iter().chain(0..unsorted.len()) {
        let Some((name, mut step)) = unsorted[index].take() else { continue };
        step.joins = joins_of(&step, recipe);
        step.variables = variables_of(&step, recipe);
        recipe.steps.insert(name, step);
    }
    outcome
}

/// A topological order that keeps to the order of the file wherever it can.
fn written_order(graph: &DiGraph<(), ()>) -> Vec<usize> {
    let needs = |node| graph.neighbors_directed(node, Direction::Incoming).count();
    let mut waiting: Vec<usize> = graph.node_indices().map(needs).collect();
    let mut ready: BinaryHeap<_> =
        (0..waiting.len()).filter(|&i| waiting[i] == 0).map(Reverse).collect();
    let mut order = Vec::new();
    while let Some(Reverse(index)) = ready.pop() {
        order.push(index);
        for next in graph.neighbors(NodeIndex::new(index)).map(NodeIndex::index) {
            waiting[next] -= 1;
            ready.extend((waiting[next] == 0).then_some(Reverse(next)));
        }
    }
    order
}

fn joins_of(step: &Step, recipe: &Recipe) -> Vec<String> {
    let mut joins = IndexSet::new();
    for name in step.after.iter().filter(|_| step.verb.is_live()) {
        let Some(earlier) = recipe.steps.get(name).filter(|it| it.verb.is_live()) else { continue };
        if earlier.verb.is_service() || !passed_on(earlier, step).is_empty() {
            joins.insert(name.text.clone());
        }
        let is_service = |name: &&String| recipe.steps[name.as_str()].verb.is_service();
        joins.extend(earlier.joins.iter().filter(is_service).cloned());
    }
    Vec::from_iter(joins)
}

/// The groups of variables that `later` takes on from a step that it needs or joins. From a run step it
/// takes none that tell where it ran, none whose points ran at once, and none that it sweeps itself.
fn passed_on(earlier: &Step, later: &Step) -> Vec<Vec<String>> {
    let Some(run) = earlier.run().filter(|_| later.table().is_none()) else {
        return if earlier.verb.is_table() { Vec::new() } else { earlier.variables.clone() };
    };
    let together = run.together.as_ref().and_then(|together| together.fixed().flatten());
    let mut groups = earlier.variables.clone();
    groups.retain(|group| !run.is_side_by_side(group, together.as_ref()));
    groups.iter_mut().for_each(|group| group.retain(|name| !later.sweeps(name)));
    groups.retain(|group| !group.is_empty());
    groups
}

fn variables_of(step: &Step, recipe: &Recipe) -> Vec<Vec<String>> {
    let mut groups: Vec<Vec<String>> = Vec::new();
    let earlier =
        step.needs.iter().chain(&step.joins).filter_map(|it| recipe.steps.get(it.as_str()));
    for mut group in earlier.flat_map(|earlier| passed_on(earlier, step)) {
        group.retain(|name| !groups.iter().flatten().any(|known| known == name));
        groups.extend((!group.is_empty()).then_some(group));
    }
    if let Some(run) = step.run() {
        groups.extend(run.nodes.as_ref().map(|_| vec![HOSTS.to_owned()]));
        groups.extend(run.per_gpu.as_ref().map(|_| GPU_VARIABLES.map(String::from).to_vec()));
    }
    groups.extend(step.sweep.keys().map(|key| zipped(key).map(String::from).collect()));
    groups
}
