//! Decides what runs when. Sources, builds and steps that need no quiet run side by side until none
//! is ready; then one batch of measurements has the machine; and so on in turn. Recipes are measured
//! one after another, once the sources and builds of all have been made.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc;

use indexmap::IndexMap;

use super::build::Installed;
use super::build::slots::{JobSlots, Ticket};
use super::build::{self, Builds};
use super::run::evidence::Evidence;
use super::run::service::Services;
use super::run::{order, search};
use super::work::{Pass, Work};
use super::{Engine, source};
use crate::plan::{Action, NodeId, Plan, PlanNode};
use crate::process::thread;
use crate::record::Recorder;
use crate::record::snapshot::Snapshot;

/// Threads beyond `-j`, for sources and for steps with `exclusive = false`.
const MOST_EXTRA_THREADS: usize = 64;
const MOST_SOURCE_THREADS: usize = 4;

/// The points of one run step that need the same services and set-ups, and so take their repeats in turn.
struct Batch {
    nodes: Vec<NodeId>,
    services: Vec<NodeId>,
}

/// One plan's work, and what each kind of its steps keeps from one node to the next.
struct Stages<'a> {
    work: &'a Work<'a>,
    snapshot: Snapshot,
    builds: Builds<'a>,
    evidence: Evidence<'a>,
}

/// A node of one of the plans.
type Pending<'a> = (&'a Stages<'a>, NodeId);

impl<'a> Stages<'a> {
    fn new(work: &'a Work<'a>, installed: &'a Installed) -> Stages<'a> {
        let snapshot = Snapshot::for_plan(work.plan);
        Stages {
            work,
            snapshot,
            builds: Builds::new(work, installed),
            evidence: Evidence::new(work),
        }
    }

    fn obstacle(&self, node: NodeId) -> Option<String> {
        self.work.obstacle(node).or_else(|| self.builds.installed.obstacle(self.work, node))
    }
}

/// `on_start` is called when a plan's turn has come.
pub fn run(engine: &Engine, plans: &[&Plan], recorder: &Recorder, on_start: &dyn Fn(&Plan)) {
    let work = |plan, pass| Work::new(engine, plan, recorder).in_pass(pass);
    let pass = if plans.len() > 1 { Pass::InTurn } else { Pass::Only };
    let installed = Installed::default();
    for (position, plan) in plans.iter().enumerate() {
        let own = work(plan, pass);
        let stages = Stages::new(&own, &installed);
        if position == 0 && plans.len() > 1 {
            let later = Vec::from_iter(plans[1..].iter().map(|plan| work(plan, Pass::Ahead)));
            make_trees(
                &stages,
                &Vec::from_iter(later.iter().map(|work| Stages::new(work, &installed))),
            );
        }
        on_start(plan);
        run_plan(&stages);
    }
}

/// Makes all sources and builds that need no measurement.
fn make_trees<'a>(first: &'a Stages<'a>, later: &'a [Stages<'a>]) {
    let mut pending = Vec::new();
    for stages in [first].into_iter().chain(later) {
        let graph = &stages.work.plan.graph;
        let nodes = graph.node_indices().filter(|node| graph[*node].action.makes_tree());
        pending.extend(nodes.map(|node| (stages, node)));
    }
    run_side_by_side(&mut pending);
}

fn run_plan<'a>(stages: &'a Stages<'a>) {
    let (work, plan) = (stages.work, stages.work.plan);
    let mut batches = IndexMap::<_, Vec<NodeId>>::new();
    let mut side_by_side = Vec::new();
    for node in plan.graph.node_indices().filter(|node| !work.is_settled(*node)) {
        match &plan.graph[node].action {
            Action::Serve(_) => {}
            Action::Run(run) => {
                let services = plan.services_of(node);
                let is_alone = run.is_exclusive || run.together.is_some() || run.across.is_some();
                if is_alone || !services.is_empty() {
                    let PlanNode { step, set_ups, .. } = &plan.graph[node];
                    batches.entry((*step, set_ups, services)).or_default().push(node);
                } else {
                    side_by_side.push((stages, node));
                }
            }
            _ => side_by_side.push((stages, node)),
        }
    }
    let mut batches: VecDeque<Batch> =
        batches.into_iter().map(|((.., services), nodes)| Batch { nodes, services }).collect();

    std::thread::scope(|threads| {
        let mut services = Services::new(work, &stages.evidence, threads);
        let mut was_set_up = false;
        while !work.engine.must_stop() {
            // A service lives on while any step that needs it can run.
            let mut next = batches.iter().position(|batch| {
                batch.services.iter().any(|service| services.is_running(*service))
                    && is_ready(work, batch)
            });
            if next.is_none() {
                services.keep_only(&[]);
                run_side_by_side(&mut side_by_side);
                // What follows a set-up comes before any other step, which could disturb its state.
                let is_set_up = |batch: &Batch| !plan.graph[batch.nodes[0]].set_ups.is_empty();
                let ready = || (0..batches.len()).filter(|it| is_ready(work, &batches[*it]));
                let following = ready().find(|it| was_set_up && is_set_up(&batches[*it]));
                next = following.or_else(|| ready().next());
            }
            let Some(batch) = next.and_then(|position| batches.remove(position)) else { break };
            was_set_up = !plan.graph[batch.nodes[0]].set_ups.is_empty();
            run_batch(work, stages, batch, &mut services);
        }
    });
    stages.builds.remember_keys(work);
    stages.evidence.conclude();
}

fn is_ready(work: &Work, batch: &Batch) -> bool {
    let mut earlier =
        batch.nodes.iter().chain(&batch.services).flat_map(|node| work.plan.earlier(*node));
    earlier.all(|node| batch.services.contains(&node) || work.is_settled(node))
}

fn run_batch(work: &Work, stages: &Stages, batch: Batch, services: &mut Services) {
    let mut runnable = Vec::new();
    for node in batch.nodes {
        match [node].iter().chain(&batch.services).find_map(|node| stages.obstacle(*node)) {
            Some(cause) => work.block(node, cause),
            None => runnable.push(node),
        }
    }
    match runnable.first().and_then(|node| work.plan.graph[*node].action.grouping()) {
        Some(grouping) => search::take_part(work, &stages.evidence, &runnable, grouping, services),
        None => order::batch(work, &stages.evidence, &runnable, Some(services)),
    }
}

/// Runs all of `pending` that can run without a batch running first, and leaves the rest in it.
/// After a panic nothing more starts, and it reaches the caller once the running nodes have ended.
fn run_side_by_side(pending: &mut Vec<Pending>) {
    let Some(engine) = pending.first().map(|(stages, _)| stages.work.engine) else { return };
    let job_count = engine.resolver.jobs;
    let jobs = JobSlots::new(job_count);
    let ticket_for = |(stages, node): Pending| {
        matches!(stages.work.plan.graph[node].action, Action::Build(_)).then(|| jobs.ticket())
    };
    let is_ready = |(Stages { work, .. }, node): &mut Pending| {
        work.plan.earlier(*node).all(|it| work.is_settled(it))
    };
    let most_threads = thread_count(pending, job_count);
    let (has_ended, endings) = mpsc::channel();
    let (mut ready, mut running) = (VecDeque::new(), 0);
    std::thread::scope(|threads| {
        loop {
            // A build is in line for jobs as soon as it is ready.
            ready.extend(pending.extract_if(.., is_ready).map(|node| (node, ticket_for(node))));
            if running < most_threads
                && !engine.must_stop()
                && let Some((node, ticket)) = ready.pop_front()
            {
                let has_ended = &has_ended;
                let run = AssertUnwindSafe(move || run_node(node, ticket));
                match thread::start_in(threads, move || has_ended.send(panic::catch_unwind(run))) {
                    Ok(_) => running += 1,
                    // Fewer threads do the same work.
                    Err(_) => run_node(node, ticket_for(node)),
                }
            } else if running > 0 {
                let ending = endings.recv().expect("a sender is alive");
                ending.unwrap_or_else(|cause| panic::resume_unwind(cause));
                running -= 1;
            } else {
                break;
            }
        }
    });
}

fn thread_count(nodes: &[Pending], jobs: usize) -> usize {
    let (mut builds, mut runs, mut sources) = (0, 0, 0);
    for (stages, node) in nodes {
        match stages.work.plan.graph[*node].action {
            Action::Build(_) => builds += 1,
            Action::Run(_) => runs += 1,
            _ => sources += 1,
        }
    }
    builds.min(jobs) + runs.min(MOST_EXTRA_THREADS) + sources.min(MOST_SOURCE_THREADS)
}

fn run_node((stages, node): Pending, ticket: Option<Ticket>) {
    let work = stages.work;
    if let Some(cause) = stages.obstacle(node) {
        return work.block(node, cause);
    }
    match (&work.plan.graph[node].action, ticket) {
        (Action::Build(planned), Some(ticket)) => {
            work.settle(node, build::make(work, &stages.builds, node, planned, ticket))
        }
        (Action::Run(_), _) => order::batch(work, &stages.evidence, &[node], None),
        _ => work.settle(node, source::make(work, &stages.snapshot, node)),
    }
}
