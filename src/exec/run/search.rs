//! A step whose hosts the head chooses round by round, as one of those hosts sees it. `fleet::search` is
//! the other side.

use super::across::{ChosenGroup, Searching};
use super::evidence::Evidence;
use super::order;
use super::service::Services;
use crate::analysis;
use crate::error::Result;
use crate::exec::progress::task::Task;
use crate::exec::step_id;
use crate::exec::work::{Settled, Work};
use crate::model::{Event, Grouping, HOST, Run, Trial};
use crate::plan::NodeId;

/// Runs these points with each group that this host is put in, and settles them. A group that fails is a
/// result of the search, and keeps no later step from running.
pub fn take_part(
    work: &Work,
    evidence: &Evidence,
    nodes: &[NodeId],
    grouping: Grouping,
    services: &mut Services,
) {
    let fleet_host = work.engine.fleet_host.expect("preflight refuses such a step without a fleet");
    let id = work.id(nodes[0]);
    let mut searching = Searching {
        position: work.plan.graph[nodes[0]].step,
        within: own_limit(work, &id.step),
        clique: work.recorder.with_run(clique),
        gpu_model: work.recorder.with_run(|run| run.text_fact("gpu.name").map(String::from)),
        recipe: id.recipe,
        step: id.step,
        grouping,
        trial: None,
    };
    let mut outcome = Ok(());
    while outcome.is_ok() && !work.engine.must_stop() {
        let task = Task::start(work.engine, &searching.step, "waiting for the next round");
        let Ok(Some(group)) = fleet_host.next_group(searching.clone()) else { break };
        drop(task);
        let trial = run_round(work, evidence, nodes, group, services);
        outcome = trial.map(|trial| searching.trial = trial);
    }
    for &node in nodes {
        match &outcome {
            Ok(()) => work.settle(node, Settled::Ran),
            Err(error) => work.block(node, error.headline()),
        }
    }
}

/// Gives the trial if this host has led it.
fn run_round(
    work: &Work,
    evidence: &Evidence,
    nodes: &[NodeId],
    ChosenGroup { round, hosts }: ChosenGroup,
    services: &mut Services,
) -> Result<Option<Trial>> {
    let plan = work.plan.for_round(round, &hosts)?;
    let ids = Vec::from_iter(nodes.iter().map(|node| step_id(&plan, *node)));
    let specs = plan.tables_on(&ids[0].step);
    for spec in &specs {
        let (recipe, table) = (spec.heading.recipe.clone(), spec.heading.step.clone());
        work.emit(Event::Points { recipe, table, points: spec.points.clone() });
    }
    order::batch(&work.with_plan(&plan), evidence, nodes, Some(services));

    let leads = work.engine.fleet_host.is_some_and(|own| own.host == hosts.0[0]);
    let trial = |run: &Run| analysis::trial_of_round(run, &specs, &ids, hosts);
    Ok(leads.then(|| work.recorder.with_run(trial)))
}

/// How far behind its peers a pair may be, if the recipe or its suite says so.
fn own_limit(work: &Work, step: &str) -> Option<f64> {
    let of_suite = work.recorder.with_run(|run| run.membership(&work.plan.recipe().name).within);
    let gates = work.plan.tables_on(step).into_iter().flat_map(|spec| &spec.gates.peers);
    let own = gates.filter(|peers| peers.over == HOST).map(|peers| peers.within);
    own.chain(of_suite).reduce(f64::min)
}

/// A machine with no NVLink to others gives zeros for its cluster.
fn clique(run: &Run) -> Option<String> {
    let clique = run.health.as_ref()?.before.gpus.first()?.fabric.clique.clone()?;
    let (cluster, _) = clique.split_once('.')?;
    cluster.contains(|it| it != '0' && it != '-').then_some(clique)
}
