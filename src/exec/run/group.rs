//! Runs one execution of each point of a group, all at once, under the quiet lock and with telemetry.

use std::time::{Duration, Instant};

use super::across::Participants;
use super::evidence::Evidence;
use super::one::PointRun;
use super::sampling::{is_sampled, measured_gpus};
use super::service::Services;
use super::turn::Turn;
use crate::exec::used_trees;
use crate::exec::work::Work;
use crate::lock::Mode;
use crate::machine::telemetry::{self, OwnWork};
use crate::model::{Disturbance, Execution, Telemetry};
use crate::plan::NodeId;
use crate::process::{EndOn, thread};
use crate::store::usage::User;

/// What an execution needs to be alive beside it. Either holds the quiet lock already.
#[derive(Clone, Copy)]
pub struct Surroundings<'a, 'scope, 'env> {
    pub services: Option<&'a Services<'scope, 'env>>,
    pub participants: Option<&'a Participants<'a>>,
}

impl Surroundings<'_, '_, '_> {
    /// Why the execution cannot count: a service has died, or another host has dropped out.
    pub fn failure(&self) -> Option<String> {
        let of_services = self.services.and_then(Services::failure);
        of_services.or_else(|| self.participants?.fleet_host.why_cancelled())
    }

    fn end_on(&self) -> EndOn<'_> {
        self.services.map_or(EndOn::Signal, |services| EndOn::Cancelled(&services.has_died))
    }
}

pub fn run_group(
    work: &Work,
    evidence: &Evidence,
    group: &[NodeId],
    turn: Turn,
    surroundings: Surroundings,
) -> Vec<Execution> {
    let Surroundings { services, participants } = surroundings;
    let mut members: Vec<PointRun> =
        group.iter().map(|node| PointRun::new(work, evidence, *node, turn)).collect();
    let is_exclusive = work.plan.run(group[0]).is_exclusive;

    let mut hold = Ok(None);
    if services.is_none() && participants.is_none() {
        let mode = if is_exclusive { Mode::Alone } else { Mode::Shared };
        hold = members[0].task.hold_quiet(mode).map(Some);
    }
    let started = Instant::now();
    let is_contested = matches!(&hold, Ok(Some(hold)) if hold.is_contested)
        || services.is_some_and(Services::is_contested)
        || participants.is_some_and(|participants| participants.is_contested);
    let trees = used_trees::borrow(work, group, User::Run, &members[0].task);
    for member in &mut members {
        member.record.not_quiet = is_contested;
        if work.engine.quiet.is_private {
            member.record.disturbances.push(Disturbance::PrivateLock);
        }
        member.outcome = match hold.as_ref().and(trees.as_ref()) {
            Ok(_) => member.prepare(participants),
            Err(error) => Err(error.clone()),
        };
    }

    let mut telemetry = Telemetry::default();
    if !is_sampled(work, turn) {
        execute_all(&mut members, surroundings.end_on());
    } else {
        let own_work = OwnWork {
            has_container: members.iter().any(|member| member.record.image.is_some()),
            has_service: services.is_some() || !is_exclusive,
        };
        let execute = || execute_all(&mut members, surroundings.end_on());
        telemetry = telemetry::watch(measured_gpus(work, group), own_work, execute);
    }
    let failure = surroundings.failure();
    let mut executions: Vec<Execution> =
        members.into_iter().map(|member| member.finish(&telemetry, failure.as_deref())).collect();
    if let Ok(trees) = trees {
        // The next step that uses a tree fails if this cannot be removed by then.
        let warnings = trees.give_back().unwrap_or_else(|error| vec![error.headline()]);
        executions[0].warnings.extend(warnings);
    }
    if work.plan.run(group[0]).duration.is_some() {
        let seconds = started.elapsed().as_secs_f64();
        executions.iter_mut().for_each(|execution| execution.turn_seconds = Some(seconds));
    }
    executions
}

/// Gives the CPU time that the members have used.
fn execute_all(members: &mut [PointRun], end_on: EndOn) -> Duration {
    let (first, others) = members.split_first_mut().expect("a group has a point");
    let refusal = std::thread::scope(|threads| {
        for member in others {
            thread::start_in(threads, move || member.execute(end_on))?;
        }
        first.execute(end_on);
        Ok(())
    });
    if refusal.is_err() {
        // Those that did run had less load beside them than the recipe asks for.
        for member in members.iter_mut() {
            member.outcome = refusal.clone();
            member.record.not_measured = true;
        }
    }
    Duration::from_secs_f64(members.iter().filter_map(|member| member.record.user_seconds).sum())
}
