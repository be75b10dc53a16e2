//! Starts and stops the services that measurements need.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Duration;

use super::execution::Place;
use super::task::Task;
use super::{Settled, Work};
use crate::error::{Error, Result};
use crate::lock::Mode;
use crate::machine::quiet::Hold;
use crate::plan::action::Job;
use crate::plan::{Action, NodeId};
use crate::process::{EndOn, Ending, Launch, Log, stop};
use crate::record::{Event, Fault};
use crate::store::usage::User;
use crate::{limits, secrets, text};

const DEFAULT_READY_LIMIT: Duration = Duration::from_secs(600);

/// The services that are alive. While any is, this run has the machine to itself.
pub struct Services<'scope, 'env> {
    work: &'env Work<'env>,
    threads: &'scope Scope<'scope, 'env>,
    running: Vec<Running<'scope>>,
    pub hold: Option<Hold>,
    /// Set when a service dies, which ends the execution that needs it.
    pub has_died: Arc<AtomicBool>,
}

struct Running<'scope> {
    node: NodeId,
    cancel: Arc<AtomicBool>,
    pid: Arc<OnceLock<i32>>,
    thread: ScopedJoinHandle<'scope, ()>,
}

impl Running<'_> {
    /// The process has ended, and its thread, which first reads the last output, is still at work.
    fn is_ending(&self) -> bool {
        !self.thread.is_finished() && self.pid.get().is_some_and(|pid| Launch::has_exited(*pid))
    }
}

/// Also after a panic, which would otherwise wait for the services' threads for ever.
impl Drop for Services<'_, '_> {
    fn drop(&mut self) {
        self.keep_only(&[]);
    }
}

impl<'scope, 'env> Services<'scope, 'env> {
    pub fn new(work: &'env Work<'env>, threads: &'scope Scope<'scope, 'env>) -> Self {
        Services { work, threads, running: Vec::new(), hold: None, has_died: Arc::default() }
    }

    pub fn any_running(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn is_running(&self, node: NodeId) -> bool {
        self.running.iter().any(|service| service.node == node)
    }

    /// Stops the others, the latest first.
    pub fn keep_only(&mut self, wanted: &[NodeId]) {
        let wanted = if self.has_died.load(Ordering::SeqCst) { &[] } else { wanted };
        while let Some(position) =
            self.running.iter().rposition(|service| !wanted.contains(&service.node))
        {
            let service = self.running.remove(position);
            service.cancel.store(true, Ordering::SeqCst);
            let _ = service.thread.join();
        }
        if self.running.is_empty() {
            self.hold = None;
            self.has_died.store(false, Ordering::SeqCst);
        }
    }

    /// Has exactly these services alive and ready, or says which one failed.
    pub fn provide(&mut self, wanted: &[NodeId]) -> Result<(), String> {
        self.keep_only(wanted);
        for &node in wanted {
            if !self.is_running(node) && self.failure(&[node]).is_none() {
                self.start(node);
            }
            if let Some(cause) =
                self.failure(&[node]).or(stop::requested().map(|_| "interrupted".to_owned()))
            {
                self.keep_only(&[]);
                return Err(cause);
            }
        }
        Ok(())
    }

    /// What has become of the first of these services that has failed.
    pub fn failure(&self, services: &[NodeId]) -> Option<String> {
        // A client that ends just after its service must not pass for one that it outlived.
        while self.running.iter().any(Running::is_ending) {
            std::thread::sleep(Duration::from_millis(2));
        }
        services.iter().find_map(|node| match self.work.settled[node.index()].get()? {
            Settled::Failed(cause) => Some(cause.clone()),
            _ => None,
        })
    }

    fn start(&mut self, node: NodeId) {
        let work = self.work;
        let task = Task::start(work.engine, &work.plan.label(node), "starting");
        let prepared = || {
            let hold = if self.hold.is_none() { Some(task.hold_quiet(Mode::Alone)?) } else { None };
            match work.action(node, work.engine.options.jobs)? {
                Action::Serve(job) => Ok((hold, job)),
                _ => unreachable!("the node is a service"),
            }
        };
        let (hold, job) = match prepared() {
            Ok(prepared) => prepared,
            Err(error) => return fail(work, node, &error, None, None),
        };
        self.hold = self.hold.take().or(hold);
        let limit = job.timeout.unwrap_or(DEFAULT_READY_LIMIT);
        let (cancel, has_died, (said_ready, readiness)) =
            (Arc::new(AtomicBool::new(false)), self.has_died.clone(), mpsc::channel());
        let pid = Arc::new(OnceLock::new());
        let service = Service { work, node, job: *job, cancel: cancel.clone(), pid: pid.clone() };
        let thread = self.threads.spawn(move || service.live(task, said_ready, &has_died));
        if readiness.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
            cancel.store(true, Ordering::SeqCst);
            let _ = readiness.recv();
        }
        self.running.push(Running { node, cancel, pid, thread });
    }
}

fn fail(work: &Work, node: NodeId, error: &Error, command: Option<&str>, log: Option<&Log>) {
    let label = work.plan.label(node);
    let reason = work.report(
        node,
        error,
        command,
        &Vec::from_iter(log.filter(|log| !log.is_empty()).map(|log| log.path.clone())),
    );
    work.settle(node, Settled::Failed(format!("the service `{label}` failed")));
    if stop::requested().is_none() {
        work.emit(Event::Fault(Fault { id: work.id(node), reason, blocked: false }));
    }
}

struct Service<'a> {
    work: &'a Work<'a>,
    node: NodeId,
    job: Job,
    cancel: Arc<AtomicBool>,
    pid: Arc<OnceLock<i32>>,
}

impl Service<'_> {
    /// Runs the service to its end. `said_ready` is used or dropped once its start is settled.
    fn live(&self, task: Task, said_ready: mpsc::Sender<()>, has_died: &AtomicBool) {
        let Service { work, node, job, .. } = self;
        let place = Place::new(work, &work.id(*node).file_stem());
        let mut log = Log::new(work.log_path(&format!("{}.log", place.stem)));
        let trees = work.use_trees(&[*node], User::Run, &task);
        let mut starting = Some((task, &said_ready));
        let ending = (trees.as_ref().map_err(Error::clone))
            .and_then(|_| place.fill(work, *node, job))
            .and_then(|()| self.run(&place, &mut log, &mut starting));
        let was_ready = starting.take().is_none();
        let outcome = ending.and_then(|ending| match (ending, was_ready) {
            (Ending::Cancelled, true) | (Ending::Interrupted, _) => Ok(()),
            (Ending::Cancelled, false) => {
                let limit = text::duration(job.timeout.unwrap_or(DEFAULT_READY_LIMIT));
                Err(Error::failed(format!("it did not say that it is ready within {limit}"))
                    .help("check `ready`; a program may also hold back its output when that is a pipe (try stdbuf -oL)"))
            }
            (ending, _) => {
                let how = ending.check().err().map_or("exit 0".to_owned(), |error| error.headline());
                Err(Error::failed(format!("it ended {}: {how}", if was_ready { "while it was needed" } else { "before it was ready" })))
            }
        });
        let command = secrets::mask(&job.commands[0].to_string());
        if let Err(error) = &outcome {
            fail(work, *node, error, Some(&command), Some(&log));
            has_died.store(true, Ordering::SeqCst);
        }
        if let Err(error) = work.clean_up(*node, job, &place.folder, &place.stem) {
            fail(work, *node, &error, None, None);
        }
        place.tidy(work, *node);
        // The next step that uses a tree removes what is left, or fails.
        let _ = trees.and_then(|trees| trees.give_back());
    }

    fn run(
        &self,
        place: &Place,
        log: &mut Log,
        starting: &mut Option<(Task, &mpsc::Sender<()>)>,
    ) -> Result<Ending> {
        let Service { work, node, job, cancel, pid } = self;
        let pattern = work.plan.step(*node).1.ready.as_ref().expect("a service has `ready`");
        let mut ready = work.ready(*node, job, &job.commands[0], &place.folder)?;
        work.note_programs(*node, job, &place.folder);
        ready.launch.timeout = None;
        let mut line = Vec::new();
        let mut on_output = |output: &[u8]| {
            let Some((task, _)) = starting else { return };
            task.show(output);
            line.extend_from_slice(output);
            let text = String::from_utf8_lossy(&line);
            let is_ready = console::strip_ansi_codes(&text)
                .split(['\n', '\r'])
                .any(|line| pattern.is_match(line));
            let unfinished = memchr::memrchr2(b'\n', b'\r', &line).map_or(0, |end| end + 1);
            line.drain(..unfinished.max(line.len().saturating_sub(limits::LINE_BYTES)));
            if let Some((task, said_ready)) = starting.take_if(|_| is_ready) {
                task.succeed("ready");
                let _ = said_ready.send(());
            }
        };
        let (logs, end_on) = (std::slice::from_mut(log), EndOn::Cancelled(cancel));
        let on_start = |started| _ = pid.set(started);
        Ok(ready.launch.run_telling(logs, end_on, &on_start, &mut on_output)?.ending)
    }
}
