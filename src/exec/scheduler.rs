//! Decides what runs when. Sources, builds and steps that need no quiet run side by side until none
//! is ready; then one batch of measurements has the machine; and so on in turn.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex};

use indexmap::IndexMap;

use super::jobs::{Jobs, Ticket};
use super::service::Services;
use super::{Work, build, measure, source};
use crate::plan::{Action, NodeId, Plan};

/// Threads beyond `-j`, for sources and for steps with `exclusive = false`.
const MOST_EXTRA_THREADS: usize = 64;
const MOST_SOURCE_THREADS: usize = 4;

/// The points of one run step that need the same services, and so take their repeats in turn.
struct Batch {
    nodes: Vec<NodeId>,
    services: Vec<NodeId>,
}

pub fn run(work: &Work) {
    let plan = work.plan;
    let mut batches: IndexMap<(usize, Vec<NodeId>), Vec<NodeId>> = IndexMap::new();
    let mut side_by_side = Vec::new();
    for node in plan.graph.node_indices() {
        match &plan.graph[node].action {
            Action::Serve(_) => {}
            Action::Run(run) => match services_of(plan, node) {
                services
                    if services.is_empty()
                        && !run.is_exclusive
                        && run.together.is_none()
                        && run.across.is_none() =>
                {
                    side_by_side.push(node);
                }
                services => {
                    batches.entry((plan.graph[node].step, services)).or_default().push(node)
                }
            },
            _ => side_by_side.push(node),
        }
    }
    let mut batches: VecDeque<Batch> =
        batches.into_iter().map(|((_, services), nodes)| Batch { nodes, services }).collect();

    std::thread::scope(|threads| {
        let mut services = Services::new(work, threads);
        while !work.engine.must_stop() {
            // A service lives on while any step that needs it can run.
            let shares_a_service =
                |batch: &Batch| batch.services.iter().any(|service| services.is_running(*service));
            let next = services.any_running().then(|| {
                batches.iter().position(|batch| shares_a_service(batch) && is_ready(work, batch))
            });
            let next = next.flatten().or_else(|| {
                services.keep_only(&[]);
                run_side_by_side(work, &mut side_by_side);
                batches.iter().position(|batch| is_ready(work, batch))
            });
            let Some(batch) = next.and_then(|position| batches.remove(position)) else { break };
            run_batch(work, batch, &mut services);
        }
        services.keep_only(&[]);
    });
}

/// The services that must be alive for a node, those that others need first.
fn services_of(plan: &Plan, node: NodeId) -> Vec<NodeId> {
    let mut services = plan.all_used_by(node);
    services.retain(|used| matches!(plan.graph[*used].action, Action::Serve(_)));
    services
}

fn is_ready(work: &Work, batch: &Batch) -> bool {
    let mut earlier =
        batch.nodes.iter().chain(&batch.services).flat_map(|node| work.plan.earlier(*node));
    earlier.all(|node| batch.services.contains(&node) || work.settled[node.index()].get().is_some())
}

fn run_batch(work: &Work, batch: Batch, services: &mut Services) {
    let mut runnable = Vec::new();
    for node in batch.nodes {
        match [node].iter().chain(&batch.services).find_map(|node| work.obstacle(*node)) {
            Some(cause) => work.block(node, cause),
            None => runnable.push(node),
        }
    }
    measure::batch(work, &runnable, Some((services, &batch.services)));
}

struct Queue<'a> {
    ready: VecDeque<(NodeId, Option<Ticket<'a>>)>,
    /// For each pending node, how many earlier ones are not settled. Zero for any other.
    waiting_for: Vec<u32>,
    running: usize,
}

/// Runs all of `pending` that can run without a batch running first, and leaves the rest in it.
fn run_side_by_side(work: &Work, pending: &mut Vec<NodeId>) {
    let (plan, jobs) = (work.plan, Jobs::new(work.engine.options.jobs));
    let entry = |node: NodeId| {
        (node, matches!(plan.graph[node].action, Action::Build(_)).then(|| jobs.ticket()))
    };
    if pending.is_empty() {
        return;
    }
    let mut queue =
        Queue { ready: VecDeque::new(), waiting_for: vec![0; plan.graph.node_count()], running: 0 };
    for &node in pending.iter() {
        match plan
            .earlier(node)
            .filter(|earlier| work.settled[earlier.index()].get().is_none())
            .count()
        {
            0 => queue.ready.push_back(entry(node)),
            count => queue.waiting_for[node.index()] = count as u32,
        }
    }
    let count = |is_kind: fn(&Action) -> bool| {
        pending.iter().filter(|node| is_kind(&plan.graph[**node].action)).count()
    };
    let (builds, runs) = (
        count(|action| matches!(action, Action::Build(_))),
        count(|action| matches!(action, Action::Run(_))),
    );
    let threads = builds.min(work.engine.options.jobs)
        + runs.min(MOST_EXTRA_THREADS)
        + (pending.len() - builds - runs).min(MOST_SOURCE_THREADS);

    let (queue, changed) = (Mutex::new(queue), Condvar::new());
    let worker = || {
        let mut state = queue.lock().unwrap();
        loop {
            state = changed
                .wait_while(state, |state| state.ready.is_empty() && state.running > 0)
                .unwrap();
            let Some((node, ticket)) = state.ready.pop_front().filter(|_| !work.engine.must_stop())
            else {
                state.ready.clear();
                return changed.notify_all();
            };
            state.running += 1;
            drop(state);
            run_node(work, node, ticket);
            state = queue.lock().unwrap();
            state.running -= 1;
            // petgraph gives the latest edge first.
            let later: Vec<NodeId> = plan.graph.neighbors(node).collect();
            for later in later.into_iter().rev() {
                let waiting = &mut state.waiting_for[later.index()];
                if std::mem::replace(waiting, waiting.saturating_sub(1)) == 1 {
                    state.ready.push_back(entry(later));
                    changed.notify_one();
                }
            }
        }
    };
    std::thread::scope(|scope| {
        (1..threads).for_each(|_| drop(scope.spawn(worker)));
        worker();
    });
    pending.retain(|node| work.settled[node.index()].get().is_none());
}

fn run_node(work: &Work, node: NodeId, ticket: Option<Ticket>) {
    match (work.obstacle(node), ticket) {
        (Some(cause), _) => work.block(node, cause),
        (_, Some(ticket)) => work.settle(node, build::make(work, node, ticket)),
        _ if matches!(work.plan.graph[node].action, Action::Run(_)) => {
            measure::batch(work, &[node], None)
        }
        _ => work.settle(node, source::make(work, node)),
    }
}
