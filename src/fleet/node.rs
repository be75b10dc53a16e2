//! A node's end of its link: it takes an order, tells of its work, and stops when the head is gone.

use std::cell::Cell;
use std::io::{self, BufRead};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::builds::node::Exchange;
use super::messages::{Done, FromNode, Order, Status, ToNode};
use super::mirror::RecordSender;
use super::relay;
use super::wire::{self, LastContact, Outbox, TrackedReader};
use crate::error::{Context, Error, Exit, Result};
use crate::exec::{FleetHost, Notice, Observer, Peer, TaskId};
use crate::lock::Mode;
use crate::machine::{self, quiet};
use crate::process::{stop, thread};
use crate::store::Store;
use crate::store::collect::fleet::{Cache, CacheUse};
use crate::{files, secrets, text};

/// Telling of output is work beside a measurement, so it is rare.
const TICK: Duration = Duration::from_secs(1);

/// What a node has to carry out its order with.
pub struct Node {
    pub order: Order,
    pub fleet_host: FleetHost,
    /// Where its record goes.
    pub folder: PathBuf,
    outbox: Outbox,
    builds: Arc<Exchange>,
    mirror: Mutex<RecordSender>,
    tasks: Mutex<IndexMap<TaskId, ActiveTask>>,
    is_cut_off: AtomicBool,
}

struct ActiveTask {
    label: String,
    doing: String,
    latest: String,
}

/// Takes an order from the input, and calls `work` with the bundle that it names.
pub fn serve(work: impl FnOnce(&Node, &Path) -> Result<Exit>) -> Result<Exit> {
    let last_contact = LastContact::new();
    let outbox = Outbox::new(io::stdout(), last_contact.clone())?;
    let mut input = TrackedReader::buffered(io::stdin(), &last_contact);
    outbox.send_text(&format!("{}{}", wire::GREETING, wire::VERSION));
    outbox.send(&FromNode::Hello(identity()));
    outbox.send(&FromNode::Clock(jiff::Timestamp::now()));
    let Ok(Some(ToNode::Order(order))) = wire::read(&mut input) else {
        return Err(Error::usage("no order came").help("`pipe run` starts this command itself"));
    };
    let (store, _cache) = (Store::read_only()?, CacheUse::begin()?);
    let bundle = Cache::Bundles.folder(&store).join(crate::record::file_part(&order.bundle));
    let node = Arc::new(Node::new(*order, &store, outbox)?);
    let (answer, answers) = mpsc::channel();
    thread::start({
        let (node, bundle) = (node.clone(), bundle.clone());
        move || node.listen(input, &bundle, &answer)
    })?;
    thread::start({
        let node = node.clone();
        move || node.keep_in_touch(&last_contact)
    })?;

    let outcome = node.obtain(&bundle, &answers).and_then(|()| work(&node, &bundle));
    let outcome = node.mirror.lock().unwrap().finish().and(outcome);
    let exit = stop::requested().unwrap_or(*outcome.as_ref().unwrap_or_else(|error| &error.exit));
    let error = outcome.err().map(|error| secrets::mask(&error.to_string()));
    node.outbox.send(&FromNode::Clock(jiff::Timestamp::now()));
    node.outbox.send(&FromNode::Done(Done { exit_code: exit.code(), error }));
    // A record that the head may not have stays here.
    if node.await_answer(&answers).is_ok() {
        files::remove_tree(&node.folder)?;
    }
    Ok(Exit::Ok)
}

fn identity() -> Peer {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let (own_name, lock) = (machine::host_name(), quiet::lock_path());
    let address = std::env::var("PIPE_ADDRESS").ok().filter(|address| !address.is_empty());
    Peer {
        machine: text::digest(format!("{boot} {own_name} {}", lock.display())),
        address: address.unwrap_or_else(|| own_name.clone()),
        switches: super::topology::of_this_task(),
        own_name,
    }
}

impl Node {
    fn new(order: Order, store: &Store, outbox: Outbox) -> Result<Node> {
        let runs = Cache::Runs.folder(store);
        files::create_folder(&runs)?;
        let name = format!("{}-{}", crate::record::file_part(&order.host), text::unique());
        let folder = runs.canonicalize().cannot("find", &runs)?.join(name);
        let reports = outbox.clone();
        let report = Box::new(move |report| reports.send(&FromNode::Report(report)));
        let builds = Arc::new(Exchange::new(outbox.clone()));
        let mut fleet_host = FleetHost::new(order.host.clone(), order.launcher, report);
        if order.hosts.len() > 1 {
            fleet_host.builds = Some(builds.clone());
        }
        Ok(Node {
            fleet_host,
            builds,
            mirror: Mutex::new(RecordSender::new(folder.clone(), outbox.clone())),
            tasks: Mutex::default(),
            is_cut_off: AtomicBool::new(false),
            order,
            folder,
            outbox,
        })
    }

    /// The head is sent a failure's logs first, so that it can show their ends.
    fn tell(&self, notice: Notice) {
        let notice = relay::outgoing(notice, &self.folder);
        if let Notice::Failed(failure) = &notice {
            failure.logs.iter().for_each(|log| self.mirror.lock().unwrap().send(log));
        }
        self.outbox.send(&FromNode::Notice(notice));
    }

    fn obtain(&self, bundle: &Path, answers: &mpsc::Receiver<Result<()>>) -> Result<()> {
        let quiet = quiet::Quiet::new("taking the sources of a fleet's run", self.order.no_wait);
        quiet.check()?;
        let has_told = Cell::new(false);
        let _hold = quiet.hold(Mode::Shared, &|others| {
            if !has_told.replace(true) {
                self.tell(Notice::Waiting { task: 0, reason: format!("waiting for {others}") });
            }
        })?;
        if Cache::has(bundle) {
            return Ok(());
        }
        let line = "copying the recipes and their sources".to_owned();
        self.outbox.send(&FromNode::Status(Status { step: None, line }));
        self.outbox.send(&FromNode::WantBundle);
        self.await_answer(answers)
    }

    fn await_answer(&self, answers: &mpsc::Receiver<Result<()>>) -> Result<()> {
        loop {
            match answers.recv_timeout(TICK) {
                Ok(answer) => return answer,
                Err(mpsc::RecvTimeoutError::Timeout) if !self.is_cut_off.load(SeqCst) => {}
                Err(_) => return Err(Error::failed("the link to the head is lost")),
            }
        }
    }

    fn listen(&self, mut input: impl BufRead, bundle: &Path, answer: &mpsc::Sender<Result<()>>) {
        while let Ok(Some(message)) = wire::read(&mut input) {
            match message {
                ToNode::Bundle(length) => {
                    drop(answer.send(wire::save_file(&mut input, length, bundle)))
                }
                ToNode::Instruction(instruction) => self.fleet_host.hear(instruction),
                ToNode::Build(reply) => self.builds.hear(reply, &mut input),
                ToNode::Stop if stop::requested().is_none() => stop::request(libc::SIGINT),
                ToNode::Received => return drop(answer.send(Ok(()))),
                ToNode::Order(_) | ToNode::Alive | ToNode::Stop => {}
            }
        }
        self.cut_off();
    }

    /// Nobody waits for the results any more, so nothing must go on running.
    fn cut_off(&self) {
        self.is_cut_off.store(true, SeqCst);
        stop::request(libc::SIGHUP);
    }

    fn keep_in_touch(&self, last_contact: &LastContact) {
        let (beat, mut last_beat) = (wire::heartbeat_interval(self.order.patience), Instant::now());
        let mut told = Status::default();
        while last_contact.silence() < self.order.patience {
            std::thread::sleep(TICK.min(beat));
            let status = self.status();
            if status != told {
                self.outbox.send(&FromNode::Status(status.clone()));
                told = status;
            } else if last_beat.elapsed() >= beat {
                self.outbox.send(&FromNode::Alive);
                last_beat = Instant::now();
            }
        }
        self.cut_off();
    }

    fn status(&self) -> Status {
        let tasks = self.tasks.lock().unwrap();
        let Some(oldest) = tasks.values().next() else { return Status::default() };
        let line = secrets::mask(&format!("{}  {}", oldest.doing, oldest.latest));
        Status { step: Some(secrets::mask(&oldest.label)), line }
    }
}

impl Observer for Node {
    fn notice(&self, notice: Notice) {
        let set_latest = |task: TaskId, line: &str| {
            let mut tasks = self.tasks.lock().unwrap();
            tasks
                .get_mut(&task)
                .is_some_and(|task| std::mem::replace(&mut task.latest, line.into()) != line)
        };
        match notice {
            Notice::Started { task, label, activity } => {
                self.mirror.lock().unwrap().catch_up();
                let active = ActiveTask {
                    doing: format!("{label}: {activity}"),
                    label,
                    latest: String::new(),
                };
                // Why something is done again must outlast the live line.
                if activity.reason.is_some() {
                    let line = format!("{}: {}", self.order.host, active.doing);
                    self.tell(Notice::Message(line));
                }
                self.tasks.lock().unwrap().insert(task, active);
                self.outbox.send(&FromNode::Status(self.status()));
                // Before the task, so that no copying goes on beside a measurement, and the head
                // knows the step even if that takes the host down.
                self.outbox.flush(|| self.is_cut_off.load(SeqCst));
            }
            Notice::Output { task, line } => drop(set_latest(task, &line)),
            Notice::Waiting { task, ref reason } if !set_latest(task, reason) => {}
            Notice::Ended { task, .. } => drop(self.tasks.lock().unwrap().shift_remove(&task)),
            Notice::Cached { .. } | Notice::Blocked { .. } => {}
            notice => self.tell(notice),
        }
    }
}
