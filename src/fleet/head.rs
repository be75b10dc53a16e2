//! Runs the hosts of a fleet, and writes how each has ended to the record.

use std::collections::VecDeque;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::boot::Stage;
use super::builds::head::Builds;
use super::builds::{self};
use super::coordinator::Coordinator;
use super::session::{Ending, Heard, Session};
use super::transport::Readiness;
use super::wire::{self, FromNode, Order, ToNode};
use super::{Payload, Transport};
use crate::error::{Error, Exit};
use crate::exec::{Failure, Instruction, Label, Notice, Observer, TaskId};
use crate::model::{self, Event, Launcher};
use crate::process::{Link, stop};
use crate::record::{self, Recorder};
use crate::{secrets, text};

const TICK: Duration = Duration::from_millis(200);
/// While a link is closing, whose end wakes nobody.
const SHORT_TICK: Duration = Duration::from_millis(5);
/// How often a link that was turned away is opened, with a longer pause each time.
const MOST_ATTEMPTS: u32 = 5;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// What the head does with the hosts that a transport gives it.
#[derive(Clone, Serialize, Deserialize)]
pub struct FleetPlan {
    pub prelude: Vec<String>,
    pub program: Payload,
    pub bundle: Payload,
    /// The recipes' names, in the order in which they run.
    pub recipes: Vec<String>,
    /// The options of the run that apply on a node.
    pub options: serde_json::Value,
    /// Whether a node goes on beside another `pipe`'s measurement.
    pub no_wait: bool,
    /// Present if the hosts only add executions to those that they have.
    pub round: Option<model::FurtherRound>,
    /// Absent where none reaches the other hosts.
    pub launcher: Option<Launcher>,
    pub most_at_once: usize,
    pub patience: Duration,
}

/// A host whose turn has come, and that has no link yet.
struct Waiting {
    attempts: u32,
    not_before: Instant,
}

/// Hosts are known by their position in `names`.
struct Head<'a> {
    plan: &'a FleetPlan,
    transport: &'a mut dyn Transport,
    recorder: &'a Recorder,
    observer: &'a dyn Observer,
    names: Vec<String>,
    unstarted: VecDeque<usize>,
    waiting: IndexMap<usize, Waiting>,
    sessions: IndexMap<usize, Session>,
    coordinator: Coordinator,
    builds: Builds,
    sender: mpsc::Sender<(usize, Heard)>,
}

/// Runs every host once. A host's failure is in the record.
pub fn run(
    plan: &FleetPlan,
    names: Vec<String>,
    transport: &mut dyn Transport,
    recorder: &Recorder,
    observer: &dyn Observer,
) {
    // Under sbatch, this process has not seen the command line.
    secrets::learn_from_words(&plan.prelude);
    Link::allow_many();
    // A record that cannot be written says so when it is finished.
    let _ = recorder.emit(Event::Hosts { names: names.clone() });
    let (sender, receiver) = mpsc::channel();
    let mut head = Head {
        plan,
        transport,
        recorder,
        observer,
        unstarted: (0..names.len()).collect(),
        waiting: IndexMap::new(),
        sessions: IndexMap::new(),
        builds: Builds::default(),
        coordinator: Coordinator::new(names.clone(), plan.recipes.clone()),
        names,
        sender,
    };
    head.run(&receiver);
    for image in transport.images() {
        let _ = recorder.emit(Event::Image(image));
    }
}

impl Head<'_> {
    fn run(&mut self, receiver: &mpsc::Receiver<(usize, Heard)>) {
        let mut last_heartbeat = Instant::now();
        let mut stops_passed_on = 0;
        while !(self.unstarted.is_empty() && self.waiting.is_empty() && self.sessions.is_empty()) {
            if stop::requests() > stops_passed_on {
                stops_passed_on = stop::requests();
                self.stop(stop::is_repeated());
            }
            self.take_next_hosts();
            self.connect_ready_hosts();

            let is_closing = self.sessions.values().any(Session::is_closing);
            let first = receiver.recv_timeout(if is_closing { SHORT_TICK } else { TICK });
            for (host, heard) in first.into_iter().chain(receiver.try_iter().take(1000)) {
                self.hear(host, heard);
            }
            if last_heartbeat.elapsed() >= wire::heartbeat_interval(self.plan.patience) {
                self.sessions.values().for_each(|session| session.tell(&ToNode::Alive));
                last_heartbeat = Instant::now();
            }
            self.close_ended_sessions();
        }
    }

    fn take_next_hosts(&mut self) {
        while self.waiting.len() + self.sessions.len() < self.plan.most_at_once
            && let Some(host) = self.unstarted.pop_front()
        {
            let (task, label) = (host as TaskId, &self.names[host]);
            self.observer.notice(Notice::Started { task, label, activity: &"running".into() });
            self.waiting.insert(host, Waiting { attempts: 0, not_before: Instant::now() });
        }
    }

    fn connect_ready_hosts(&mut self) {
        let mut connecting = self.sessions.values().filter(|it| it.is_connecting()).count();
        for (host, waiting) in std::mem::take(&mut self.waiting) {
            if connecting >= self.transport.most_connecting() || waiting.not_before > Instant::now()
            {
                self.waiting.insert(host, waiting);
                continue;
            }
            match self.transport.readiness(&self.names[host]) {
                Readiness::Ready => {
                    connecting += 1;
                    self.connect(host, waiting.attempts + 1);
                }
                Readiness::Waiting(reason) => {
                    self.observer.notice(Notice::Waiting { task: host as TaskId, reason });
                    self.waiting.insert(host, waiting);
                }
                Readiness::Failed(reason) => self.end(host, Ending::failed(Error::failed(reason))),
            }
        }
    }

    fn connect(&mut self, host: usize, attempt: u32) {
        self.show(host, Stage::Connecting.doing());
        let sender = self.sender.clone();
        let hear = move |heard| sender.send((host, heard)).is_ok();
        let (name, folder) = (&self.names[host], &self.recorder.folder);
        match Session::open(self.plan, self.transport, name, attempt, folder, hear) {
            Ok(session) => drop(self.sessions.insert(host, session)),
            Err(error) => self.end(host, Ending::failed(error)),
        }
    }

    fn close_ended_sessions(&mut self) {
        let patience = self.plan.patience;
        let ended = self.sessions.extract_if(.., |_, session| session.is_over(patience));
        for (host, session) in ended.collect::<Vec<_>>() {
            let can_retry = session.attempt < MOST_ATTEMPTS && stop::requested().is_none();
            if can_retry && session.was_turned_away(self.transport) {
                // Hosts that were turned away together must not come back together.
                let stagger = RETRY_PAUSE * (host % 8) as u32 / 4;
                let not_before = Instant::now() + (RETRY_PAUSE + stagger) * session.attempt;
                self.waiting.insert(host, Waiting { attempts: session.attempt, not_before });
            } else {
                let ending = session.ending(self.transport, &self.names[host]);
                self.end(host, ending);
            }
        }
    }

    /// Nodes get time to clean up and send what they have, unless the stop is `at_once`.
    fn stop(&mut self, at_once: bool) {
        self.unstarted.clear();
        for (host, _) in std::mem::take(&mut self.waiting) {
            self.end(host, Ending::failed(Error::failed("interrupted")));
        }
        for session in self.sessions.values_mut() {
            match session.stage {
                Stage::Running if !at_once => session.tell(&ToNode::Stop),
                _ => session.interrupt(),
            }
        }
    }

    fn show(&self, host: usize, line: &str) {
        self.observer.notice(Notice::Output { task: host as TaskId, line: text::printable(line) });
    }

    fn hear(&mut self, host: usize, heard: Heard) {
        let Some(session) = self.sessions.get_mut(&host) else { return };
        match heard {
            Heard::End(fault) => session.note_end(fault),
            Heard::Stage(stage) => self.enter_stage(host, stage),
            Heard::Message(message) => self.handle(host, message),
        }
    }

    fn enter_stage(&mut self, host: usize, stage: Stage) {
        let (plan, session) = (self.plan, &mut self.sessions[&host]);
        session.note_stage(stage);
        if stage == Stage::Copying {
            session.outbox.send_file(plan.program.path.clone(), plan.program.length);
        } else if stage == Stage::Running {
            session.tell(&ToNode::Order(Box::new(Order {
                host: self.names[host].clone(),
                hosts: self.names.clone(),
                bundle: plan.bundle.id.clone(),
                options: plan.options.clone(),
                no_wait: plan.no_wait,
                round: plan.round.clone(),
                launcher: plan.launcher,
                patience: plan.patience,
            })));
        }
        self.show(host, stage.doing());
    }

    fn handle(&mut self, host: usize, message: FromNode) {
        let (name, session) = (&self.names[host], &mut self.sessions[&host]);
        match message {
            FromNode::Hello(identity) => self.coordinator.greet(host, identity),
            FromNode::WantBundle => {
                let Payload { path, length, .. } = self.plan.bundle.clone();
                session.outbox.send_with(&ToNode::Bundle(length), path, 0..length);
            }
            FromNode::Status(status) => {
                session.step = status.step;
                self.show(host, &status.line);
            }
            FromNode::Waiting(reason) => {
                let reason = text::printable(&reason);
                self.observer.notice(Notice::Waiting { task: host as TaskId, reason })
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
                let instructions = self.coordinator.hear(host, report);
                self.instruct(instructions);
            }
            FromNode::Build(request) => {
                let replies = self.builds.hear(host, *request);
                self.reply(replies);
            }
            FromNode::Done(done) => session.note_done(done),
            FromNode::Entry(..) | FromNode::Alive => {}
        }
    }

    fn instruct(&self, instructions: Vec<(usize, Instruction)>) {
        for (host, instruction) in instructions {
            if let Some(session) = self.sessions.get(&host) {
                session.tell(&ToNode::Instruction(instruction));
            }
        }
    }

    fn reply(&self, replies: Vec<(usize, builds::Reply)>) {
        for (host, reply) in replies {
            if let Some(session) = self.sessions.get(&host) {
                builds::head::send(reply, &session.outbox);
            }
        }
    }

    fn end(&mut self, host: usize, ending: Ending) {
        let replies = self.builds.leave(host);
        self.reply(replies);
        let name = self.names[host].clone();
        self.transport.release(&name);
        let has_failed = ending.error.is_some() || ending.exit == Some(Exit::Failed);
        let outcome = if has_failed { None } else { Some(("done", ending.time)) };
        self.observer.notice(Notice::Ended { task: host as TaskId, outcome });
        // A host that we have stopped ourselves is not at fault.
        let error = ending.error.filter(|_| stop::requested().is_none());
        if let Some(error) = &error {
            let logs = ending.log.as_slice();
            self.observer.notice(Notice::Failed(Failure {
                label: &Label::named(&name),
                error,
                command: None,
                logs,
            }));
        }
        let instructions = self.coordinator.leave(host, has_failed);
        self.instruct(instructions);
        let failure = error.map(|error| text::printable(&secrets::mask(&error.headline())));
        let exit = ending.exit.map(Exit::code);
        let _ = self.recorder.emit(Event::Host(model::HostEnd {
            name,
            exit,
            failure,
            earlier_run: None,
        }));
    }
}
