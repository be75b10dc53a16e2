//! Steps across nodes, as one of their hosts sees them. `fleet::coordinator` is the other side.
//!
//! The first host of an execution leads it: its record gets the output and the rows. The tasks of an
//! MPI program are started by a launcher (`mpi`), and any others by each host's own `pipe` (`direct`).

mod direct;
mod fleet_host;
mod hang;
mod messages;
mod mpi;
mod ras;
mod variables;

use std::path::Path;
use std::sync::atomic::AtomicBool;

use super::evidence::Evidence;
use super::sampling;
use super::turn::Turn;
use crate::container::Runtime;
use crate::error::{Error, Result};
use crate::exec::launch::Ready;
use crate::exec::progress::task::Task;
use crate::exec::work::Work;
use crate::lock::Mode;
use crate::model::Launcher;
use crate::plan::action::{Across, Run};
use crate::plan::{Action, NodeId, Plan};
use crate::process::{Log, thread};
use crate::text;
pub use fleet_host::FleetHost;
pub use hang::Inquiry;
pub use messages::{
    Arrival, ChosenGroup, Instruction, InstructionKind, Peer, Report, Searching, TaskResult,
    TurnOutcome,
};

/// The hosts of an execution that this one leads. All hold their quiet locks.
pub struct Participants<'a> {
    pub fleet_host: &'a FleetHost,
    pub is_contested: bool,
    rendezvous: &'a str,
    pub peers: Vec<Peer>,
}

/// The tasks of one execution, as its leader sees them.
pub enum Tasks<'a> {
    Mpi(mpi::MpiTasks<'a>),
    Direct(direct::DirectTasks<'a>),
}

impl Participants<'_> {
    /// Gives the process that the leader runs in `folder`.
    pub fn prepare(
        &self,
        work: &Work,
        node: NodeId,
        run: &Run,
        folder: &Path,
    ) -> Result<(Ready, Tasks<'_>)> {
        if across_of(run).is_mpi {
            let (ready, tasks) = mpi::prepare(self, work, node, run, folder)?;
            Ok((ready, Tasks::Mpi(tasks)))
        } else {
            let (ready, tasks) = direct::prepare(self, work, node, run, folder)?;
            Ok((ready, Tasks::Direct(tasks)))
        }
    }
}

impl Tasks<'_> {
    /// The command as the record has it, given that of one task.
    pub fn command(&self, of_one_task: &str) -> String {
        match self {
            Tasks::Mpi(tasks) => format!("{} {of_one_task}", tasks.launcher),
            Tasks::Direct(tasks) => tasks.first_command.clone(),
        }
    }

    /// Called just before the leader's process starts. Gives the flag that ends it early.
    pub fn start(&self) -> &AtomicBool {
        match self {
            Tasks::Mpi(tasks) => &tasks.participants.fleet_host.is_cancelled,
            Tasks::Direct(tasks) => tasks.start(),
        }
    }

    /// The outcome on all hosts, given that of the leader's process.
    pub fn finish(&self, own: Result<()>, logs: &mut [Log; 2], inquiry: &Inquiry) -> Result<()> {
        match self {
            Tasks::Mpi(tasks) => own.and_then(|()| tasks.check_started()),
            Tasks::Direct(tasks) => tasks.finish(own, logs, inquiry),
        }
    }
}

/// Takes part in one turn of a group of points. If this host leads, `lead` executes it. With
/// `is_held`, a service holds the quiet lock already.
pub fn take_part(
    work: &Work,
    evidence: &Evidence,
    group: &[NodeId],
    turn: Turn,
    is_held: bool,
    lead: impl FnOnce(&Participants) -> TurnOutcome,
) -> Result<TurnOutcome> {
    let fleet_host = work.engine.fleet_host.expect("preflight refuses such a step without a fleet");
    let run = run_across(work.plan, group[0]).expect("the step has `nodes`");
    let across = across_of(run);
    if !across.hosts.contains(&fleet_host.host) {
        return Ok(TurnOutcome { is_ok: true, is_unsettled: false });
    }
    let id = work.id(group[0]);
    let rendezvous = &text::digest(format!("{:?}", (&id.recipe, &id.step, &id.variables, turn)));
    let task = Task::start(work.engine, &id.label(), "waiting for the other hosts");
    fleet_host.arrive(Arrival {
        rendezvous: rendezvous.clone(),
        recipe: id.recipe,
        step: work.plan.graph[group[0]].step,
        hosts: across.hosts.clone(),
        folder: work.recorder.folder.display().to_string(),
    });

    // In this order, so that no task is left when the lock is given up.
    let mut _hold = None;
    let mut _presence = None;
    std::thread::scope(|threads| {
        let mut _sampling = None;
        loop {
            match fleet_host.next_instruction()? {
                InstructionKind::Lock { folder } => {
                    let mut is_contested = false;
                    if !is_held {
                        let mode = if run.is_exclusive { Mode::Alone } else { Mode::Shared };
                        is_contested = _hold.insert(task.hold_quiet(mode)?).is_contested;
                    }
                    if across.hosts[0] != fleet_host.host {
                        _sampling = sampling::follow(threads, work, group, turn);
                    }
                    let rendezvous = rendezvous.clone();
                    match mpi::Presence::announce(fleet_host, run, folder.as_ref(), &rendezvous) {
                        Ok(presence) => {
                            _presence = presence;
                            task.set_status("ready");
                            fleet_host.report(Report::Locked { rendezvous, is_contested });
                        }
                        Err(error) => fleet_host
                            .report(Report::Unable { rendezvous, cause: error.headline() }),
                    }
                }
                InstructionKind::Lead { peers, is_contested } => {
                    drop(task);
                    let outcome =
                        lead(&Participants { fleet_host, is_contested, rendezvous, peers });
                    fleet_host.report(Report::Led { rendezvous: rendezvous.clone(), outcome });
                    return Ok(outcome);
                }
                InstructionKind::RunTasks { point, endpoints } => {
                    let own = point.clone();
                    let follow =
                        move || direct::follow(work, evidence, group, turn, &own, &endpoints);
                    if let Err(error) = thread::start_in(threads, follow) {
                        let failure = Some(error.headline());
                        fleet_host.report_tasks(&point, failure, TaskResult::default());
                    }
                }
                InstructionKind::Finished(outcome) => return Ok(outcome),
                InstructionKind::Cancelled(cause) => return Err(Error::failed(cause)),
                InstructionKind::StopTasks { .. }
                | InstructionKind::TasksEnded(_)
                | InstructionKind::Group(_) => {}
            }
        }
    })
}

fn run_across(plan: &Plan, node: NodeId) -> Option<&Run> {
    match &plan.graph[node].action {
        Action::Run(run) if run.across.is_some() => Some(run),
        _ => None,
    }
}

fn across_of(run: &Run) -> &Across {
    run.across.as_ref().expect("the step has `nodes`")
}

/// What keeps a step with `nodes` from running here.
pub fn check<'a>(
    plan: &Plan,
    node: NodeId,
    fleet_host: Option<&FleetHost>,
    runtime: impl FnOnce() -> Result<&'a dyn Runtime>,
) -> Result<()> {
    let Some(run) = run_across(plan, node) else { return Ok(()) };
    let (name, across) = (plan.step(node).0, across_of(run));
    let clash = |key| Error::usage(format!("step `{name}` cannot have both `nodes` and {key}"));
    if run.device.is_some() {
        return Err(clash("`per_gpu`"));
    } else if run.together.as_deref() == Some("hosts") {
        return Err(clash("`together = \"hosts\"`"));
    }
    let Some(fleet_host) = fleet_host else {
        return Err(crate::plan::needs_a_fleet().during(format!("step `{name}`")));
    };
    if !across.is_mpi {
        return Ok(());
    }
    let Some(launcher) = fleet_host.launcher else {
        let message = format!("step `{name}` needs srun or mpirun, and neither can reach a pod");
        let help = "if its tasks find one another by address, give it `mpi = false`";
        return Err(Error::lacking(message).help(help));
    };
    if across.hosts[0] == fleet_host.host {
        mpi::find_launcher(launcher, &run.job)?;
    }
    if run.job.container.is_some() {
        runtime()?.check_mpi(launcher == Launcher::Srun)?;
    }
    Ok(())
}
