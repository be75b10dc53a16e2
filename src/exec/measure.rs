//! The order of a run step's executions: warm-ups, then repeats that go round the points in turn.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use indexmap::IndexMap;

use super::across::{Outcome, Outcomes};
use super::execution::{self, Turn};
use super::launcher::Participants;
use super::service::Services;
use super::task::{Notice, Task};
use super::{Settled, Work};
use crate::plan::action::Run;
use crate::plan::{Action, NodeId};
use crate::process::stop;
use crate::record::{Event, Verdict};
use crate::table::stats;
use crate::text;

/// Points that run at once: one, unless the step has `together`.
type Group = Vec<NodeId>;

/// Runs all executions of these points of one step that the record lacks, and settles them.
pub(super) fn batch(
    work: &Work,
    nodes: &[NodeId],
    mut services: Option<(&mut Services, &[NodeId])>,
) {
    let Some(&first) = nodes.first() else { return };
    let earlier = Earlier::of(work, first);
    let mut groups = groups(work, nodes);
    let until = work.engine.options.until;
    let outcomes = Outcomes::default();
    let wants_more = |group: &Group| {
        until.is_some_and(|until| group.iter().any(|node| is_unsettled(work, *node, until.within)))
    };
    let is_due = |group: &Group, turn: Turn| match (turn, planned(work, group[0])) {
        (Turn::WarmUp(number), run) => number <= run.warmup,
        (Turn::Repeat(number), _) if earlier.has(work, group, number) => false,
        (Turn::Repeat(number), run) if number <= run.repeat => true,
        (_, run) if run.across.is_some() => outcomes.is_unsettled(group[0]),
        _ => wants_more(group),
    };
    let most = |groups: &[Group], count: fn(&Run) -> u32| {
        groups.iter().map(|group| count(planned(work, group[0]))).max().unwrap_or(0)
    };
    let repeats = (1..=most(&groups, |run| run.repeat).max(until.map_or(0, |until| until.most)))
        .map(Turn::Repeat);
    groups.retain(|group| repeats.clone().any(|turn| is_due(group, turn)));
    let turns = (1..=most(&groups, |run| run.warmup)).map(Turn::WarmUp).chain(repeats);
    let has_failed = |node: &NodeId| earlier.failed.contains(&work.plan.graph[*node].point);
    let mut failed: HashSet<NodeId> = nodes.iter().copied().filter(has_failed).collect();

    let mut obstacle = services
        .as_mut()
        .filter(|_| !groups.is_empty())
        .and_then(|(all, wanted)| all.provide(wanted).err());
    let services = services
        .as_ref()
        .filter(|(_, wanted)| !wanted.is_empty())
        .map(|(all, wanted)| (&**all, *wanted));
    let (mut unfinished, mut is_first) = (HashSet::<NodeId>::new(), true);
    for turn in turns {
        for group in groups.iter().filter(|group| is_due(group, turn)) {
            obstacle = obstacle.or_else(|| services.and_then(|(all, wanted)| all.failure(wanted)));
            if obstacle.is_some() || work.engine.must_stop() {
                unfinished.extend(group);
            } else {
                let pause = if std::mem::take(&mut is_first) {
                    Duration::ZERO
                } else {
                    planned(work, group[0]).pause
                };
                let run = |participants: Option<&Participants>| {
                    with_retries(work, group, turn, pause, services, participants)
                };
                let lead = |participants: &Participants| Outcome {
                    is_ok: run(Some(participants)).is_empty(),
                    is_unsettled: wants_more(group),
                };
                if planned(work, group[0]).across.is_none() {
                    failed.extend(run(None));
                } else if !outcomes.attend(work, group, turn, services.is_some(), lead) {
                    failed.extend(group);
                }
            }
        }
    }
    for &node in nodes {
        match obstacle.clone().filter(|_| unfinished.contains(&node)).or(outcomes.why_not_run(node))
        {
            Some(cause) => work.block(node, cause),
            None if failed.contains(&node) || unfinished.contains(&node) => {
                drop(work.settled[node.index()].set(work.failed(node)))
            }
            None => work.settle(node, Settled::Ran),
        }
    }
}

fn planned<'a>(work: &'a Work, node: NodeId) -> &'a Run {
    match &work.plan.graph[node].action {
        Action::Run(run) => run,
        _ => unreachable!("the node is a run step"),
    }
}

/// Whether a point has a figure whose interval is still too wide. One that has failed is given up.
fn is_unsettled(work: &Work, node: NodeId, within: f64) -> bool {
    let id = work.id(node);
    work.recorder.with_run(|run| {
        let mut figures: HashMap<_, Vec<f64>> = HashMap::new();
        for execution in run.executions.iter().filter(|execution| execution.id == id) {
            if execution.verdict == Verdict::Failed {
                return false;
            }
            for (table, rows) in execution.rows.iter().filter(|_| execution.verdict == Verdict::Ok)
            {
                for row in 0..rows.len() {
                    for (metric, value) in rows.values(row).enumerate() {
                        figures.entry((table, rows.keys(row), metric)).or_default().extend(value);
                    }
                }
            }
        }
        figures.values().any(|values| !stats::is_settled(values, within))
    })
}

fn groups(work: &Work, nodes: &[NodeId]) -> Vec<Group> {
    let zipped = &work.plan.step(nodes[0]).1.variables;
    let mut groups: IndexMap<_, Group> = IndexMap::new();
    for &node in nodes {
        let mut others = work.plan.variables(node);
        if let Some(together) = &planned(work, node).together {
            others.retain(|name, _| {
                !zipped.iter().any(|group| group.contains(name) && group.contains(together))
            });
        }
        groups.entry(Vec::from_iter(others)).or_default().push(node);
    }
    groups.into_values().collect()
}

/// What a resumed run has already measured of one step, by point.
struct Earlier {
    done: HashMap<usize, HashSet<u32>>,
    failed: HashSet<usize>,
}

impl Earlier {
    fn of(work: &Work, node: NodeId) -> Earlier {
        let (mut earlier, id) =
            (Earlier { done: HashMap::new(), failed: HashSet::new() }, work.id(node));
        work.recorder.with_run(|run| {
            for execution in run
                .executions
                .iter()
                .filter(|each| each.id.step == id.step && each.id.recipe == id.recipe)
            {
                if matches!(execution.verdict, Verdict::Ok | Verdict::Failed) {
                    earlier.done.entry(execution.id.point).or_default().insert(execution.execution);
                }
                earlier
                    .failed
                    .extend((execution.verdict == Verdict::Failed).then_some(execution.id.point));
            }
        });
        earlier
    }

    fn has(&self, work: &Work, group: &Group, number: u32) -> bool {
        group.iter().all(|node| {
            self.done.get(&work.plan.graph[*node].point).is_some_and(|done| done.contains(&number))
        })
    }
}

/// One turn of a group, and the points that failed in it. A group is tried again whole, so that each
/// point is always measured under the same load.
fn with_retries(
    work: &Work,
    group: &Group,
    turn: Turn,
    mut pause: Duration,
    services: Option<(&Services, &[NodeId])>,
    participants: Option<&Participants>,
) -> Vec<NodeId> {
    let run = planned(work, group[0]);
    for retry in 0.. {
        if !pause.is_zero() {
            let _pausing = Task::start(
                work.engine,
                work.plan.step(group[0]).0,
                format!("pausing {}", text::duration(pause)).as_str(),
            );
            if stop::sleep(pause).is_err() {
                return group.clone();
            }
        }
        let mut executions = execution::run_group(work, group, turn, services, participants);
        let has_failed = executions.iter().any(|execution| execution.verdict == Verdict::Failed);
        let can_go_on = !work.engine.must_stop()
            && participants
                .is_none_or(|participants| participants.fleet_host.why_cancelled().is_none())
            && services.is_none_or(|(all, wanted)| all.failure(wanted).is_none());
        let is_retried = has_failed && retry < run.retries && can_go_on;
        let is_cut_short =
            executions.iter().any(|execution| execution.verdict == Verdict::Interrupted);
        let not_ok =
            group.iter().zip(&executions).filter(|(_, execution)| execution.verdict != Verdict::Ok);
        let failed: Vec<NodeId> = not_ok.map(|(node, _)| *node).collect();
        for mut execution in executions.drain(..) {
            if is_retried || is_cut_short {
                execution.verdict =
                    if is_retried { Verdict::Retried } else { Verdict::Interrupted };
            }
            work.emit(Event::Execution(Box::new(execution)));
        }
        if !is_retried {
            failed.iter().take(1).for_each(|_| work.note_failure());
            return failed;
        }
        let message =
            format!("{}: retry {} of {}", work.plan.label(failed[0]), retry + 1, run.retries);
        work.engine.observer.notice(Notice::Message(&message));
        pause = run.pause;
    }
    unreachable!("the retries are bounded")
}
