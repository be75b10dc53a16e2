//! Steps across nodes, as one of their hosts sees them. `fleet::meetings` is the other side.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::execution::Turn;
use super::launcher::{Launcher, Party};
use super::task::Task;
use super::{Engine, Work};
use crate::error::{Error, Result};
use crate::lock::Mode;
use crate::plan::action::Run;
use crate::plan::{Action, NodeId, Plan};
use crate::process::stop;
use crate::text;

/// What a host tells the head. A meeting is one execution across nodes.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Arrived(Arrival),
    Holding { meeting: String, is_contested: bool },
    Unable { meeting: String, cause: String },
    Led { meeting: String, outcome: Outcome },
}

#[derive(Serialize, Deserialize)]
pub struct Arrival {
    pub meeting: String,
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
pub struct Cue {
    pub meeting: String,
    pub call: Call,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Call {
    /// Take the quiet lock, and make sure of seeing the leader's record.
    Hold {
        folder: String,
    },
    /// Launch the tasks on these hosts, as they call themselves, which are so many machines.
    Lead {
        own_names: Vec<String>,
        machines: usize,
        is_contested: bool,
    },
    Over(Outcome),
    /// With why it cannot take place, or go on.
    Off(String),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Outcome {
    pub is_ok: bool,
    /// `--until` calls for another execution.
    pub is_unsettled: bool,
}

/// This machine as one of a fleet.
pub struct Crew {
    pub host: String,
    pub(super) launcher: Launcher,
    report: Box<dyn Fn(Report) + Send + Sync>,
    inbox: Mutex<Inbox>,
    has_mail: Condvar,
    /// Ends the tasks of the meeting that this host leads.
    pub(super) is_off: AtomicBool,
}

#[derive(Default)]
struct Inbox {
    /// Cues for any other come too late.
    meeting: String,
    calls: VecDeque<Call>,
}

impl Crew {
    pub fn new(
        host: String,
        launcher: Launcher,
        report: Box<dyn Fn(Report) + Send + Sync>,
    ) -> Crew {
        let (inbox, has_mail, is_off) = Default::default();
        Crew { host, launcher, report, inbox, has_mail, is_off }
    }

    pub fn hear(&self, cue: Cue) {
        let mut inbox = self.inbox.lock().unwrap();
        if inbox.meeting == cue.meeting {
            self.is_off.fetch_or(matches!(cue.call, Call::Off(_)), SeqCst);
            inbox.calls.push_back(cue.call);
            self.has_mail.notify_one();
        }
    }

    fn arrive(&self, arrival: Arrival) {
        let mut inbox = self.inbox.lock().unwrap();
        *inbox = Inbox { meeting: arrival.meeting.clone(), calls: VecDeque::new() };
        self.is_off.store(false, SeqCst);
        (self.report)(Report::Arrived(arrival));
    }

    fn next_call(&self) -> Result<Call> {
        let mut inbox = self.inbox.lock().unwrap();
        loop {
            stop::check()?;
            if let Some(call) = inbox.calls.pop_front() {
                return Ok(call);
            }
            inbox = self.has_mail.wait_timeout(inbox, Duration::from_millis(250)).unwrap().0;
        }
    }

    /// Why the present meeting has been called off.
    pub(super) fn why_off(&self) -> Option<String> {
        self.inbox.lock().unwrap().calls.iter().find_map(|call| match call {
            Call::Off(cause) => Some(cause.clone()),
            _ => None,
        })
    }
}

/// What has become of the meetings of one step's points.
#[derive(Default)]
pub(super) struct Minutes {
    /// Why a point did not run.
    called_off: RefCell<HashMap<NodeId, String>>,
    /// As its leader said, who alone has the figures.
    unsettled: RefCell<HashSet<NodeId>>,
}

impl Minutes {
    pub(super) fn why_not_run(&self, node: NodeId) -> Option<String> {
        self.called_off.borrow().get(&node).cloned()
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
        lead: impl FnOnce(&Party) -> Outcome,
    ) -> bool {
        let outcome = match meet(work, group[0], turn, is_held, lead) {
            Ok(outcome) => outcome,
            Err(error) => {
                self.called_off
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
    lead: impl FnOnce(&Party) -> Outcome,
) -> Result<Outcome> {
    let crew = work.engine.crew.expect("preflight refuses such a step without a fleet");
    let Some((run, hosts)) = across(work.plan, node) else { unreachable!("the step has `nodes`") };
    if !hosts.contains(&crew.host) {
        return Ok(Outcome { is_ok: true, is_unsettled: false });
    }
    let id = work.id(node);
    let meeting = text::digest(format!("{:?}", (&id.recipe, &id.step, &id.variables, turn)));
    let task = Task::start(work.engine, &id.label(), "meeting the other hosts");
    crew.arrive(Arrival {
        meeting: meeting.clone(),
        recipe: id.recipe,
        step: work.plan.graph[node].step,
        hosts: hosts.to_vec(),
        folder: work.recorder.folder.display().to_string(),
    });
    // In this order, so that no task is left when the lock is given up.
    let (mut _hold, mut _tasks) = (None, None);
    loop {
        match crew.next_call()? {
            Call::Hold { folder } if !Path::new(&folder).exists() => {
                let cause = format!(
                    "{} and {} do not share a store; point PIPE_CACHE at a shared folder on all hosts",
                    crew.host, hosts[0]
                );
                (crew.report)(Report::Unable { meeting: meeting.clone(), cause });
            }
            Call::Hold { folder } => {
                let mode = if run.is_exclusive { Mode::Alone } else { Mode::Shared };
                _hold = (!is_held).then(|| task.hold_quiet(mode)).transpose()?;
                _tasks = Some(super::launcher::Tasks::of(&folder, &meeting));
                let is_contested = _hold.as_ref().is_some_and(|hold| hold.is_contested);
                task.show(b"holding still");
                (crew.report)(Report::Holding { meeting: meeting.clone(), is_contested });
            }
            Call::Lead { own_names, machines, is_contested } => {
                drop(task);
                let mark =
                    super::launcher::Tasks::of(&work.recorder.folder.to_string_lossy(), &meeting);
                let outcome = lead(&Party { crew, own_names, machines, is_contested, tasks: mark });
                (crew.report)(Report::Led { meeting, outcome });
                return Ok(outcome);
            }
            Call::Over(outcome) => return Ok(outcome),
            Call::Off(cause) => return Err(Error::failed(cause)),
        }
    }
}

fn across(plan: &Plan, node: NodeId) -> Option<(&Run, &[String])> {
    let Action::Run(run) = &plan.graph[node].action else { return None };
    run.across.as_ref().map(|(hosts, _)| (&**run, hosts.as_slice()))
}

impl Engine<'_> {
    /// What keeps a step with `nodes` from running here.
    pub(super) fn check_across(&self, plan: &Plan, node: NodeId) -> Result<()> {
        let Some((run, hosts)) = across(plan, node) else { return Ok(()) };
        let name = plan.step(node).0;
        let clash = match run {
            _ if run.job.container.is_some() => Some("`container`"),
            _ if run.device.is_some() => Some("`per_gpu`"),
            _ if run.together.as_deref() == Some("hosts") => Some("`together = \"hosts\"`"),
            _ => None,
        };
        match (clash, self.crew) {
            (Some(key), _) => {
                Err(Error::usage(format!("step `{name}` cannot have both `nodes` and {key}")))
            }
            (_, None) => Err(crate::plan::needs_a_fleet().during(format!("step `{name}`"))),
            (_, Some(crew)) if hosts[0] == crew.host => crew.launcher.find(&run.job).map(drop),
            _ => Ok(()),
        }
    }
}
