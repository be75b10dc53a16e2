//! Decides what runs when. Sources, builds and steps that need no quiet run side by side until none
//! is ready; then one batch of measurements has the machine; and so on in turn.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Condvar, Mutex};

use indexmap::IndexMap;

use super::build::slots::{JobSlots, Ticket};
use super::build::{self, Builds};
use super::run::done::EarlierWork;
use super::run::evidence::Evidence;
use super::run::order;
use super::run::service::Services;
use super::source;
use super::work::Work;
use crate::plan::{Action, NodeId};
use crate::process::thread;
use crate::record::snapshot::Snapshot;

/// Threads beyond `-j`, for sources and for steps with `exclusive = false`.
const MOST_EXTRA_THREADS: usize = 64;
const MOST_SOURCE_THREADS: usize = 4;

/// The points of one run step that need the same services, and so take their repeats in turn.
struct Batch {
    nodes: Vec<NodeId>,
    services: Vec<NodeId>,
}

/// What each kind of step keeps from one node to the next.
struct Stages<'a> {
    snapshot: Snapshot,
    builds: Builds<'a>,
    history: &'a EarlierWork,
    evidence: Evidence<'a>,
}

pub fn run(work: &Work) {
    let plan = work.plan;
    let history = &work.recorder.with_run(|run| EarlierWork::read(plan, run));
    let stages = &Stages {
        snapshot: Snapshot::for_plan(plan),
        builds: Builds::new(work),
        history,
        evidence: Evidence::new(work, history),
    };

    let mut batches: IndexMap<(usize, Vec<NodeId>), Vec<NodeId>> = IndexMap::new();
    let mut side_by_side = Vec::new();
    for node in plan.graph.node_indices() {
        match &plan.graph[node].action {
            Action::Serve(_) => {}
            Action::Run(run) => {
                let services = plan.services_of(node);
                let is_alone = run.is_exclusive || run.together.is_some() || run.across.is_some();
                if is_alone || !services.is_empty() {
                    batches.entry((plan.graph[node].step, services)).or_default().push(node);
                } else {
                    side_by_side.push(node);
                }
            }
            _ => side_by_side.push(node),
        }
    }
    let mut batches: VecDeque<Batch> =
        batches.into_iter().map(|((_, services), nodes)| Batch { nodes, services }).collect();

    std::thread::scope(|threads| {
        let mut services = Services::new(work, &stages.evidence, threads);
        while !work.engine.must_stop() {
            // A service lives on while any step that needs it can run.
            let mut next = None;
            if services.any_running() {
                next = batches.iter().position(|batch| {
                    batch.services.iter().any(|service| services.is_running(*service))
                        && is_ready(work, batch)
                });
            }
            if next.is_none() {
                services.keep_only(&[]);
                run_side_by_side(work, stages, &mut side_by_side);
                next = batches.iter().position(|batch| is_ready(work, batch));
            }
            let Some(batch) = next.and_then(|position| batches.remove(position)) else { break };
            run_batch(work, stages, batch, &mut services);
        }
    });
    stages.builds.remember_keys(work);
}

fn is_ready(work: &Work, batch: &Batch) -> bool {
    let mut earlier =
        batch.nodes.iter().chain(&batch.services).flat_map(|node| work.plan.earlier(*node));
    earlier.all(|node| batch.services.contains(&node) || work.is_settled(node))
}

fn run_batch(work: &Work, stages: &Stages, batch: Batch, services: &mut Services) {
    let mut runnable = Vec::new();
    for node in batch.nodes {
        match [node].iter().chain(&batch.services).find_map(|node| work.obstacle(*node)) {
            Some(cause) => work.block(node, cause),
            None => runnable.push(node),
        }
    }
    order::batch(work, stages.history, &stages.evidence, &runnable, Some(services));
}

/// A node that can start. A build is also in line for jobs.
struct Runnable<'a> {
    node: NodeId,
    ticket: Option<Ticket<'a>>,
}

/// Runs all of `pending` that can run without a batch running first, and leaves the rest in it.
fn run_side_by_side(work: &Work, stages: &Stages, pending: &mut Vec<NodeId>) {
    let plan = work.plan;
    let jobs = JobSlots::new(work.options().jobs);
    let runnable = |node: NodeId| {
        let is_build = matches!(plan.graph[node].action, Action::Build(_));
        Runnable { node, ticket: is_build.then(|| jobs.ticket()) }
    };
    let threads = thread_count(work, pending);
    let pending = Mutex::new(pending);
    let take_ready = || {
        let is_ready = |node: &mut NodeId| plan.earlier(*node).all(|it| work.is_settled(it));
        Vec::from_iter(pending.lock().unwrap().extract_if(.., is_ready).map(runnable))
    };
    run_on_threads(threads, take_ready().into(), |Runnable { node, ticket }| {
        if work.engine.must_stop() {
            return Vec::new();
        }
        run_node(work, stages, node, ticket);
        take_ready()
    });
}

fn thread_count(work: &Work, nodes: &[NodeId]) -> usize {
    let (mut builds, mut runs, mut sources) = (0, 0, 0);
    for node in nodes {
        match work.plan.graph[*node].action {
            Action::Build(_) => builds += 1,
            Action::Run(_) => runs += 1,
            _ => sources += 1,
        }
    }
    builds.min(work.options().jobs)
        + runs.min(MOST_EXTRA_THREADS)
        + sources.min(MOST_SOURCE_THREADS)
}

struct Queue<T> {
    ready: VecDeque<T>,
    running: usize,
    has_panicked: bool,
}

/// Calls `run` on each item, and on each that `run` returns, on up to `threads` threads. After a
/// panic nothing more starts, and the panic reaches the caller once the running items have ended.
fn run_on_threads<T: Send>(threads: usize, ready: VecDeque<T>, run: impl Fn(T) -> Vec<T> + Sync) {
    let queue = Mutex::new(Queue { ready, running: 0, has_panicked: false });
    let changed = Condvar::new();
    let worker = || {
        let must_wait = |queue: &mut Queue<T>| queue.ready.is_empty() && queue.running > 0;
        loop {
            let mut state = changed.wait_while(queue.lock().unwrap(), must_wait).unwrap();
            let Some(item) = state.ready.pop_front() else { return changed.notify_all() };
            state.running += 1;
            drop(state);
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| run(item)));
            let mut state = queue.lock().unwrap();
            state.running -= 1;
            match outcome {
                Ok(_) if state.has_panicked => {}
                Ok(freed) => {
                    for item in freed {
                        state.ready.push_back(item);
                        changed.notify_one();
                    }
                }
                Err(cause) => {
                    state.has_panicked = true;
                    state.ready.clear();
                    drop(state);
                    changed.notify_all();
                    panic::resume_unwind(cause);
                }
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..threads {
            // Fewer threads do the same work.
            if thread::start_in(scope, worker).is_err() {
                break;
            }
        }
        worker();
    });
}

fn run_node(work: &Work, stages: &Stages, node: NodeId, ticket: Option<Ticket>) {
    if let Some(cause) = work.obstacle(node) {
        return work.block(node, cause);
    }
    match (&work.plan.graph[node].action, ticket) {
        (Action::Build(planned), Some(ticket)) => {
            work.settle(node, build::make(work, &stages.builds, node, planned, ticket))
        }
        (Action::Run(_), _) => order::batch(work, stages.history, &stages.evidence, &[node], None),
        _ => work.settle(node, source::make(work, &stages.snapshot, node)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_in_one_worker_ends_the_others_and_reaches_the_caller() {
        let started = Mutex::new(Vec::new());
        let outcome = panic::catch_unwind(|| {
            run_on_threads(4, VecDeque::from([1]), |number| {
                started.lock().unwrap().push(number);
                assert!(number < 3, "an injected fault");
                vec![number + 1]
            })
        });
        assert!(outcome.is_err());
        assert_eq!(*started.lock().unwrap(), [1, 2, 3]);
    }
}
