//! Runs the hosts of a fleet, and writes how each has ended to the record.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Route;
use super::boot::{Payload, Stage};
use super::coordinator::Coordinator;
use super::session::{Heard, Session};
use super::wire::{self, FromNode, Order, ToNode};
use crate::error::Result;
use crate::exec::{Failure, Instruction, Label, Launcher, Notice, Observer, TaskId};
use crate::process::{Link, stop};
use crate::record::{self, Event, Recorder};
use crate::{hostlist, secrets, text};

const TICK: Duration = Duration::from_millis(200);
/// While a link is closing, whose end wakes nobody.
const SHORT_TICK: Duration = Duration::from_millis(5);

/// All that the head needs.
#[derive(Serialize, Deserialize)]
pub struct FleetPlan {
    /// As `route` takes them.
    pub hosts: Vec<String>,
    pub route: Route,
    pub prelude: Vec<String>,
    pub program: Payload,
    pub bundle: Payload,
    /// The recipes' names, in the order in which they run.
    pub recipes: Vec<String>,
    /// The flags of `pipe run` that apply on a node.
    pub flags: serde_json::Value,
    pub launcher: Launcher,
    pub most_at_once: usize,
    pub patience: Duration,
}

impl FleetPlan {
    pub fn names(&self) -> Vec<String> {
        self.hosts.iter().map(|host| hostlist::name_of(host).to_owned()).collect()
    }
}

struct Head<'a> {
    plan: &'a FleetPlan,
    names: Vec<String>,
    recorder: &'a Recorder,
    observer: &'a dyn Observer,
    /// By the host's position.
    sessions: IndexMap<usize, Session>,
    coordinator: Coordinator,
}

/// Runs every host once. A host's failure is in the record.
pub fn run(plan: &FleetPlan, recorder: &Recorder, observer: &dyn Observer) {
    Link::allow_many();
    let names = plan.names();
    // A record that cannot be written says so when it is finished.
    let _ = recorder.emit(Event::Hosts { names: names.clone() });
    let coordinator = Coordinator::new(names.clone(), plan.recipes.clone());
    let mut head = Head { plan, names, recorder, observer, sessions: IndexMap::new(), coordinator };
    let (sender, heard) = mpsc::channel();
    let (mut unstarted, mut last_beat) = (0..plan.hosts.len(), Instant::now());
    let mut stops_passed_on = 0;
    loop {
        while stop::requested().is_none()
            && head.sessions.len() < plan.most_at_once
            && let Some(index) = unstarted.next()
        {
            head.start(index, sender.clone());
        }
        if head.sessions.is_empty() {
            return;
        }
        let tick = if head.sessions.values().any(Session::is_closing) { SHORT_TICK } else { TICK };
        for (index, heard) in
            heard.recv_timeout(tick).into_iter().chain(heard.try_iter().take(1000))
        {
            head.hear(index, heard);
        }
        if last_beat.elapsed() >= wire::beat(plan.patience) {
            head.sessions.values().for_each(|session| session.tell(&ToNode::Alive));
            last_beat = Instant::now();
        }
        if std::mem::replace(&mut stops_passed_on, stop::requests()) < stops_passed_on {
            head.stop(stop::is_urgent());
        }
        let over = head.sessions.extract_if(.., |_, session| session.is_over(plan.patience));
        for (index, session) in over.collect::<Vec<_>>() {
            let (log, time) = (session.log.clone(), session.started.elapsed());
            let (exit, outcome) = session.outcome(&plan.route);
            head.end(index, exit, outcome, time, &Vec::from_iter(log.exists().then_some(log)));
        }
    }
}

impl Head<'_> {
    fn start(&mut self, index: usize, sender: mpsc::Sender<(usize, Heard)>) {
        let (task, label) = (index as TaskId, &self.names[index]);
        self.observer.notice(Notice::Started { task, label, activity: &"running".into() });
        self.observer.notice(Notice::Output { task, line: Stage::Connecting.doing().to_owned() });
        match Session::open(self.plan, index, &self.recorder.folder, sender) {
            Ok(session) => drop(self.sessions.insert(index, session)),
            Err(error) => self.end(index, None, Err(error), Duration::ZERO, &[]),
        }
    }

    /// Nodes get time to clean up and send what they have, unless the stop is `at_once`.
    fn stop(&mut self, at_once: bool) {
        for session in self.sessions.values_mut() {
            match session.stage {
                Stage::Running if !at_once => session.tell(&ToNode::Stop),
                _ => session.give_up("interrupted".to_owned()),
            }
        }
    }

    fn hear(&mut self, index: usize, heard: Heard) {
        let Some(session) = self.sessions.get_mut(&index) else { return };
        let (plan, name, task) = (self.plan, &self.names[index], index as TaskId);
        let show =
            |line: &str| self.observer.notice(Notice::Output { task, line: text::printable(line) });
        let message = match heard {
            Heard::End(fault) => return session.note_end(fault),
            Heard::Message(message) => message,
            Heard::Stage(stage) => {
                session.note_stage(stage);
                match stage {
                    Stage::Copying => {
                        session.outbox.send_file(plan.program.path.clone(), plan.program.length)
                    }
                    Stage::Running => session.tell(&ToNode::Order(Box::new(Order {
                        host: name.clone(),
                        hosts: self.names.clone(),
                        bundle: plan.bundle.id.clone(),
                        flags: plan.flags.clone(),
                        launcher: plan.launcher,
                        patience: plan.patience,
                    }))),
                    _ => {}
                }
                return show(stage.doing());
            }
        };
        match message {
            FromNode::Hello(identity) => self.coordinator.greet(index, identity),
            FromNode::WantBundle => {
                let Payload { path, length, .. } = plan.bundle.clone();
                session.outbox.send_with(&ToNode::Bundle(length), path, 0..length);
            }
            FromNode::Status(line) => show(&line),
            FromNode::Waiting(reason) => {
                self.observer.notice(Notice::Waiting { task, reason: text::printable(&reason) })
            }
            FromNode::Message(lines) => {
                let lines: Vec<String> = lines.lines().map(text::printable).collect();
                self.observer.notice(Notice::Message(&lines.join("\n")))
            }
            FromNode::Printed(lines) => {
                for line in lines.lines().map(text::printable) {
                    self.observer.notice(Notice::Printed(&format!("{name}: {line}")));
                }
            }
            FromNode::Failed(mut failed) => {
                failed.label.add_host(name);
                failed.tell(self.observer, &record::host_folder(&self.recorder.folder, name));
            }
            FromNode::Report(report) => {
                let instructions = self.coordinator.hear(index, report);
                self.instruction(instructions);
            }
            FromNode::Done { exit, error } => session.note_done(exit, error),
            FromNode::File { .. } | FromNode::Alive => {}
        }
    }

    fn instruction(&self, instructions: Vec<(usize, Instruction)>) {
        for (index, instruction) in instructions {
            self.sessions
                .get(&index)
                .into_iter()
                .for_each(|to| to.tell(&ToNode::Instruction(instruction.clone())));
        }
    }

    fn end(
        &mut self,
        index: usize,
        exit: Option<u8>,
        outcome: Result<()>,
        time: Duration,
        logs: &[std::path::PathBuf],
    ) {
        let name = self.names[index].clone();
        let word = (outcome.is_ok() && exit != Some(1)).then_some(("done", time));
        self.observer.notice(Notice::Ended { task: index as TaskId, outcome: word });
        // A host that we have stopped ourselves is not at fault.
        let error = outcome.err().filter(|_| stop::requested().is_none());
        if let Some(error) = &error {
            self.observer.notice(Notice::Failed(Failure {
                label: &Label::named(&name),
                error,
                command: None,
                logs,
            }));
        }
        let instructions = self.coordinator.leave(index, word.is_none());
        self.instruction(instructions);
        let failure = error.map(|error| text::printable(&secrets::mask(&error.headline())));
        let _ = self.recorder.emit(Event::Host(record::HostEnd { name, exit, failure }));
    }
}

/// `gemm[host=a m=8]` for `gemm[m=8]`. A step across nodes names its hosts already.
pub fn on_host(label: &str, host: &str) -> String {
    match label.split_once('[') {
        Some((_, variables)) if variables.contains("hosts=") => label.to_owned(),
        Some((step, variables)) => format!("{step}[host={host} {variables}"),
        None => format!("{label}[host={host}]"),
    }
}
