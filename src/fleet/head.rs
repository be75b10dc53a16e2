//! Runs the hosts of a fleet, and writes how each has ended to the record.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use itertools::Itertools;

use super::boot::BootStage;
use super::builds::head::SharedBuilds;
use super::coordinator::Coordinator;
use super::messages::{BuildReply, FromNode, Order, ToNode};
use super::search::{News, Searches};
use super::session::{Heard, HostEnding, Session};
use super::transport::Readiness;
use super::{FleetPlan, Payload, Transport, builds, relay, wire};
use crate::error::{Error, Exit};
use crate::exec::{Instruction, Notice, Observer, Peer, TaskId};
use crate::model::{self, Event};
use crate::process::{Link, stop};
use crate::record::{self, Recorder};
use crate::{secrets, text};

const TICK: Duration = Duration::from_millis(200);
/// While a link is closing, whose end wakes nobody.
const SHORT_TICK: Duration = Duration::from_millis(5);
/// How often a link that was turned away is opened, with a longer pause each time.
const MOST_ATTEMPTS: u32 = 5;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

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
    builds: SharedBuilds,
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
    let searches = recorder.with_run(Searches::new);
    let mut head = Head {
        plan,
        transport,
        recorder,
        observer,
        unstarted: (0..names.len()).collect(),
        waiting: IndexMap::new(),
        sessions: IndexMap::new(),
        builds: SharedBuilds::default(),
        coordinator: Coordinator::new(names.clone(), plan.recipes.clone(), searches),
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
            let (task, label) = (host as TaskId, self.names[host].clone());
            self.observer.notice(Notice::Started { task, label, activity: "running".into() });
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
                Readiness::Failed(reason) => {
                    self.end(host, HostEnding::failed(Error::failed(reason)))
                }
            }
        }
    }

    fn connect(&mut self, host: usize, attempt: u32) {
        self.show(host, BootStage::Connecting.doing());
        let sender = self.sender.clone();
        let hear =
            move |heard| sender.send((host, heard)).map_err(|_| io::Error::other("too late"));
        let (name, folder) = (&self.names[host], &self.recorder.folder);
        match Session::open(self.plan, self.transport, name, attempt, folder, hear) {
            Ok(session) => drop(self.sessions.insert(host, session)),
            Err(error) => self.end(host, HostEnding::failed(error)),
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
        self.coordinator.searches.is_stopped = true;
        for (host, _) in std::mem::take(&mut self.waiting) {
            self.end(host, HostEnding::failed(Error::failed("interrupted")));
        }
        for session in self.sessions.values_mut() {
            match session.stage {
                BootStage::Running if !at_once => session.tell(&ToNode::Stop),
                _ => session.interrupt(),
            }
        }
    }

    fn show(&self, host: usize, line: &str) {
        self.observer.notice(Notice::Output { task: host as TaskId, line: text::printable(line) });
    }

    fn enter_stage(&mut self, host: usize, stage: BootStage) {
        let (plan, session) = (self.plan, &mut self.sessions[&host]);
        session.note_stage(stage);
        if stage == BootStage::Copying {
            session.outbox.send_file(plan.program.path.clone(), plan.program.length);
        } else if stage == BootStage::Running {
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

    fn hear(&mut self, host: usize, heard: Heard) {
        let Some(session) = self.sessions.get_mut(&host) else { return };
        let message = match heard {
            Heard::End(fault) => return session.note_end(fault),
            Heard::BootStage(stage) => return self.enter_stage(host, stage),
            Heard::Message(message) => message,
        };
        match message {
            FromNode::Hello(identity) => self.greet(host, identity),
            FromNode::Clock(time) => session.note_clock(time),
            FromNode::WantBundle => {
                let Payload { path, length, .. } = self.plan.bundle.clone();
                session.outbox.send_with(&ToNode::Bundle(length), path, 0..length);
            }
            FromNode::Status(status) => {
                session.step = status.step;
                self.show(host, &status.line);
            }
            FromNode::Notice(notice) => self.pass_on(host, notice),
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

    /// `--topology` wins over what a scheduler says.
    fn greet(&mut self, host: usize, identity: Peer) {
        let name = &self.names[host];
        let switches = if self.plan.switches.is_empty() {
            [self.transport.switches(name), identity.switches.clone()].concat()
        } else {
            self.plan.switches.get(name).cloned().unwrap_or_default()
        };
        self.coordinator.searches.note_switches(name, switches);
        self.coordinator.greet(host, identity);
        self.instruct(Vec::new());
    }

    /// Shows what a node has said as its host's.
    fn pass_on(&self, host: usize, notice: Notice) {
        let name = &self.names[host];
        let printable = |lines: &str, start: &str| {
            lines.lines().map(|line| format!("{start}{}", text::printable(line))).join("\n")
        };
        let record = record::host_folder(&self.recorder.folder, name);
        self.observer.notice(match relay::incoming(notice, &record) {
            Notice::Waiting { reason, .. } => {
                Notice::Waiting { task: host as TaskId, reason: text::printable(&reason) }
            }
            Notice::Message(lines) => Notice::Message(printable(&lines, "")),
            Notice::Detail(lines) => Notice::Detail(printable(&lines, "")),
            Notice::Printed(lines) => Notice::Printed(printable(&lines, &format!("{name}: "))),
            Notice::Failed(mut failure) => {
                failure.label.add_host(name);
                Notice::Failed(failure)
            }
            _ => return,
        });
    }

    fn instruct(&mut self, instructions: Vec<(usize, Instruction)>) {
        for news in self.coordinator.searches.take_news() {
            match news {
                News::ForRecord(event) => drop(self.recorder.emit(*event)),
                News::ForUser(line) => self.observer.notice(Notice::Message(line)),
            }
        }
        for (host, instruction) in instructions {
            if let Some(session) = self.sessions.get(&host) {
                session.tell(&ToNode::Instruction(instruction));
            }
        }
    }

    fn reply(&self, replies: Vec<(usize, BuildReply)>) {
        for (host, reply) in replies {
            if let Some(session) = self.sessions.get(&host) {
                builds::head::send(reply, &session.outbox);
            }
        }
    }

    fn end(&mut self, host: usize, ending: HostEnding) {
        let replies = self.builds.leave(host);
        self.reply(replies);
        let name = self.names[host].clone();
        self.transport.release(&name);
        let has_failed = ending.error.is_some() || ending.exit == Some(Exit::Failed);
        let outcome = if has_failed { None } else { Some(("done".to_owned(), ending.time)) };
        self.observer.notice(Notice::Ended { task: host as TaskId, outcome });
        // A host that we have stopped ourselves is not at fault.
        let error = ending.error.filter(|_| stop::requested().is_none());
        if let Some(error) = &error {
            self.observer.notice(Notice::failed(&name, error, Vec::from_iter(ending.log)));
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
            clock_lead_s: ending.clock_lead_s,
        }));
    }
}
