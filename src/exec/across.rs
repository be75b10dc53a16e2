//! Steps across nodes, as one of their hosts sees them. `fleet::coordinator` is the other side.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Work;
use super::execution::Turn;
use super::launcher::{Launcher, Participants};
use super::task::Task;
use crate::error::{Error, Result};
use crate::lock::Mode;
use crate::plan::action::Run;
use crate::plan::{Action, NodeId, Plan};
use crate::process::stop;
use crate::text;

/// What a host tells the head. A rendezvous is one execution across nodes.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Arrived(Arrival),
    Locked { rendezvous: String, is_contested: bool },
    Unable { rendezvous: String, cause: String },
    Led { rendezvous: String, outcome: Outcome },
}

#[derive(Serialize, Deserialize)]
pub struct Arrival {
    pub rendezvous: String,
    pub recipe: String,
    /// The step's position in its recipe.
    pub step: usize,
    /// The leader first.
    pub hosts: Vec<String>,
    /// The sender's record, in which the tasks work if it leads.
    pub folder: String,
}

/// What the head tells a host.
#[derive(Clone, Serialize, Deserialize)]
pub struct Instruction {
    pub rendezvous: String,
    pub kind: InstructionKind,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum InstructionKind {
    /// Take the quiet lock, and make sure of seeing the leader's record.
    Lock {
        folder: String,
    },
    /// Launch the tasks on these hosts, as they call themselves, which are so many machines.
    Lead {
        own_names: Vec<String>,
        machines: usize,
        is_contested: bool,
    },
    Finished(Outcome),
    /// With why it cannot take place, or go on.
    Cancelled(String),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Outcome {
    pub is_ok: bool,
    /// `--until` calls for another execution.
    pub is_unsettled: bool,
}

/// This machine as one of a fleet.
pub struct FleetHost {
    pub host: String,
    pub(super) launcher: Launcher,
    report: Box<dyn Fn(Report) + Send + Sync>,
    inbox: Mutex<Inbox>,
    has_pending: Condvar,
    /// Ends the tasks of the rendezvous that this host leads.
    pub(super) is_cancelled: AtomicBool,
}

#[derive(Default)]
struct Inbox {
    /// Instructions for any other come too late.
    rendezvous: String,
    pending: VecDeque<InstructionKind>,
}

impl FleetHost {
    pub fn new(
        host: String,
        launcher: Launcher,
        report: Box<dyn Fn(Report) + Send + Sync>,
    ) -> FleetHost {
        let (inbox, has_pending, is_cancelled) = Default::default();
        FleetHost { host, launcher, report, inbox, has_pending, is_cancelled }
    }

    pub fn hear(&self, instruction: Instruction) {
        let mut inbox = self.inbox.lock().unwrap();
        if inbox.rendezvous == instruction.rendezvous {
            self.is_cancelled
                .fetch_or(matches!(instruction.kind, InstructionKind::Cancelled(_)), SeqCst);
            inbox.pending.push_back(instruction.kind);
            self.has_pending.notify_one();
        }
    }

    fn arrive(&self, arrival: Arrival) {
        let mut inbox = self.inbox.lock().unwrap();
        *inbox = Inbox { rendezvous: arrival.rendezvous.clone(), pending: VecDeque::new() };
        self.is_cancelled.store(false, SeqCst);
        (self.report)(Report::Arrived(arrival));
    }

    fn next_instruction(&self) -> Result<InstructionKind> {
        let mut inbox = self.inbox.lock().unwrap();
        loop {
            stop::check()?;
            if let Some(kind) = inbox.pending.pop_front() {
                return Ok(kind);
            }
            inbox = self.has_pending.wait_timeout(inbox, Duration::from_millis(250)).unwrap().0;
        }
    }

    /// Why the present rendezvous has been called off.
    pub(super) fn why_cancelled(&self) -> Option<String> {
        self.inbox.lock().unwrap().pending.iter().find_map(|kind| match kind {
            InstructionKind::Cancelled(cause) => Some(cause.clone()),
            _ => None,
        })
    }
}

/// How the executions across nodes of one step's points have ended.
#[derive(Default)]
pub(super) struct Outcomes {
    /// Why a point did not run.
    cancelled: RefCell<HashMap<NodeId, String>>,
    /// As its leader said, who alone has the figures.
    unsettled: RefCell<HashSet<NodeId>>,
}

impl Outcomes {
    pub(super) fn why_not_run(&self, node: NodeId) -> Option<String> {
        self.cancelled.borrow().get(&node).cloned()
    }

    pub(super) fn is_unsettled(&self, node: NodeId) -> bool {
        self.unsettled.borrow().contains(&node)
    }

    /// Takes part in one turn of a group of points, and says whether it went well. If this host
    /// leads, `lead` executes it. With `is_held`, a service holds the quiet lock already.
    pub(super) fn attend(
        &self,
        work: &Work,
        group: &[NodeId],
        turn: Turn,
        is_held: bool,
        lead: impl FnOnce(&Participants) -> Outcome,
    ) -> bool {
        let outcome = match meet(work, group[0], turn, is_held, lead) {
            Ok(outcome) => outcome,
            Err(error) => {
                self.cancelled
                    .borrow_mut()
                    .extend(group.iter().map(|node| (*node, error.headline())));
                Outcome { is_ok: false, is_unsettled: false }
            }
        };
        let mut unsettled = self.unsettled.borrow_mut();
        unsettled.retain(|node| !group.contains(node));
        unsettled.extend(group.iter().filter(|_| outcome.is_unsettled));
        outcome.is_ok
    }
}

fn meet(
    work: &Work,
    node: NodeId,
    turn: Turn,
    is_held: bool,
    lead: impl FnOnce(&Participants) -> Outcome,
) -> Result<Outcome> {
    let fleet_host = work.engine.fleet_host.expect("preflight refuses such a step without a fleet");
    let Some((run, hosts)) = across(work.plan, node) else { unreachable!("the step has `nodes`") };
    if !hosts.contains(&fleet_host.host) {
        return Ok(Outcome { is_ok: true, is_unsettled: false });
    }
    let id = work.id(node);
    let rendezvous = text::digest(format!("{:?}", (&id.recipe, &id.step, &id.variables, turn)));
    let task = Task::start(work.engine, &id.label(), "waiting for the other hosts");
    fleet_host.arrive(Arrival {
        rendezvous: rendezvous.clone(),
        recipe: id.recipe,
        step: work.plan.graph[node].step,
        hosts: hosts.to_vec(),
        folder: work.recorder.folder.display().to_string(),
    });
    // In this order, so that no task is left when the lock is given up.
    let (mut _hold, mut _tasks) = (None, None);
    loop {
        match fleet_host.next_instruction()? {
            InstructionKind::Lock { folder } if !Path::new(&folder).exists() => {
                let cause = format!(
                    "{} and {} do not share a store; point PIPE_CACHE at a shared folder on all hosts",
                    fleet_host.host, hosts[0]
                );
                (fleet_host.report)(Report::Unable { rendezvous: rendezvous.clone(), cause });
            }
            InstructionKind::Lock { folder } => {
                let mode = if run.is_exclusive { Mode::Alone } else { Mode::Shared };
                _hold = (!is_held).then(|| task.hold_quiet(mode)).transpose()?;
                _tasks = Some(super::launcher::TaskMark::of(&folder, &rendezvous));
                let is_contested = _hold.as_ref().is_some_and(|hold| hold.is_contested);
                task.set_status("holding still");
                (fleet_host.report)(Report::Locked {
                    rendezvous: rendezvous.clone(),
                    is_contested,
                });
            }
            InstructionKind::Lead { own_names, machines, is_contested } => {
                drop(task);
                let mark = super::launcher::TaskMark::of(
                    &work.recorder.folder.to_string_lossy(),
                    &rendezvous,
                );
                let outcome = lead(&Participants {
                    fleet_host,
                    own_names,
                    machines,
                    is_contested,
                    tasks: mark,
                });
                (fleet_host.report)(Report::Led { rendezvous, outcome });
                return Ok(outcome);
            }
            InstructionKind::Finished(outcome) => return Ok(outcome),
            InstructionKind::Cancelled(cause) => return Err(Error::failed(cause)),
        }
    }
}

fn across(plan: &Plan, node: NodeId) -> Option<(&Run, &[String])> {
    let Action::Run(run) = &plan.graph[node].action else { return None };
    run.across.as_ref().map(|(hosts, _)| (&**run, hosts.as_slice()))
}

/// What keeps a step with `nodes` from running here.
pub(super) fn check(plan: &Plan, node: NodeId, fleet_host: Option<&FleetHost>) -> Result<()> {
    let Some((run, hosts)) = across(plan, node) else { return Ok(()) };
    let name = plan.step(node).0;
    let clash = match run {
        _ if run.job.container.is_some() => Some("`container`"),
        _ if run.device.is_some() => Some("`per_gpu`"),
        _ if run.together.as_deref() == Some("hosts") => Some("`together = \"hosts\"`"),
        _ => None,
    };
    match (clash, fleet_host) {
        (Some(key), _) => {
            Err(Error::usage(format!("step `{name}` cannot have both `nodes` and {key}")))
        }
        (_, None) => Err(crate::plan::needs_a_fleet().during(format!("step `{name}`"))),
        (_, Some(fleet_host)) if hosts[0] == fleet_host.host => {
            fleet_host.launcher.find(&run.job).map(drop)
        }
        _ => Ok(()),
    }
}
