//! Starts and stops the services that measurements need.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Duration;

use super::evidence::Evidence;
use super::folder::WorkFolder;
use crate::error::{Error, Result};
use crate::exec::launch::{self, mask_written_files};
use crate::exec::progress::echo::Echo;
use crate::exec::progress::task::Task;
use crate::exec::used_trees;
use crate::exec::work::{Settled, Work};
use crate::lock::Mode;
use crate::machine::quiet::Hold;
use crate::model::{Event, Fault};
use crate::plan::action::Job;
use crate::plan::{Action, NodeId};
use crate::process::{EndOn, Ending, Launch, Log, stop, thread};
use crate::store::usage::User;
use crate::{limits, secrets, text};

const DEFAULT_READY_LIMIT: Duration = Duration::from_secs(600);

/// The services that are alive. While any is, this run has the machine to itself.
pub struct Services<'scope, 'env> {
    work: &'env Work<'env>,
    evidence: &'env Evidence<'env>,
    threads: &'scope Scope<'scope, 'env>,
    running: Vec<Running<'scope, 'env>>,
    /// Those that the present batch needs.
    wanted: Vec<NodeId>,
    hold: Option<Hold>,
    /// Set when a service dies, which ends the execution that needs it.
    pub has_died: Arc<AtomicBool>,
}

struct Running<'scope, 'env> {
    service: Arc<Service<'env>>,
    thread: ScopedJoinHandle<'scope, ()>,
}

impl Running<'_, '_> {
    /// The process has ended, and its thread, which first reads the last output, is still at work.
    fn is_ending(&self) -> bool {
        !self.thread.is_finished()
            && self.service.pid.get().copied().is_some_and(Launch::has_exited)
    }
}

/// Also after a panic, which would otherwise wait for the services' threads for ever.
impl Drop for Services<'_, '_> {
    fn drop(&mut self) {
        self.keep_only(&[]);
    }
}

impl<'scope, 'env> Services<'scope, 'env> {
    pub fn new(
        work: &'env Work<'env>,
        evidence: &'env Evidence<'env>,
        threads: &'scope Scope<'scope, 'env>,
    ) -> Self {
        Services {
            work,
            evidence,
            threads,
            running: Vec::new(),
            wanted: Vec::new(),
            hold: None,
            has_died: Arc::default(),
        }
    }

    /// `--no-wait` started them beside another `pipe`.
    pub fn is_contested(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.is_contested)
    }

    pub fn is_running(&self, node: NodeId) -> bool {
        self.running.iter().any(|running| running.service.node == node)
    }

    /// Stops the others, the latest first.
    pub fn keep_only(&mut self, wanted: &[NodeId]) {
        let wanted = if self.has_died.load(Ordering::SeqCst) { &[] } else { wanted };
        while let Some(position) =
            self.running.iter().rposition(|running| !wanted.contains(&running.service.node))
        {
            let Running { service, thread } = self.running.remove(position);
            service.cancel.store(true, Ordering::SeqCst);
            let _ = thread.join();
        }
        if self.running.is_empty() {
            self.hold = None;
            self.has_died.store(false, Ordering::SeqCst);
        }
    }

    /// Has exactly these services alive and ready, or says which one failed.
    pub fn provide(&mut self, wanted: &[NodeId]) -> Result<(), String> {
        self.keep_only(wanted);
        self.wanted = wanted.to_vec();
        for &node in wanted {
            if !self.is_running(node)
                && self.failure_of(&[node]).is_none()
                && let Err(error) = self.start(node)
            {
                fail(self.work, node, &error, None, None);
            }
            let interruption = stop::check().err().map(|error| error.headline());
            if let Some(cause) = self.failure_of(&[node]).or(interruption) {
                self.keep_only(&[]);
                return Err(cause);
            }
        }
        Ok(())
    }

    /// Names the first of the services last provided that has failed.
    pub fn failure(&self) -> Option<String> {
        self.failure_of(&self.wanted)
    }

    fn failure_of(&self, services: &[NodeId]) -> Option<String> {
        // A client that ends just after its service must not pass for one that it outlived.
        while self.running.iter().any(Running::is_ending) {
            std::thread::sleep(Duration::from_millis(2));
        }
        services.iter().find_map(|node| self.work.failure(*node))
    }

    fn start(&mut self, node: NodeId) -> Result<()> {
        let work = self.work;
        let task = Task::start(work.engine, &work.plan.label(node), "starting");
        if self.hold.is_none() {
            self.hold = Some(task.hold_quiet(Mode::Alone)?);
        }
        let Action::Serve(job) = work.action(node, work.jobs())? else {
            unreachable!("the node is a service")
        };
        let limit = job.timeout.unwrap_or(DEFAULT_READY_LIMIT);
        let (cancel, pid) = Default::default();
        let service =
            Arc::new(Service { work, evidence: self.evidence, node, job: *job, cancel, pid });
        let (own, has_died) = (service.clone(), self.has_died.clone());
        let (said_ready, readiness) = mpsc::channel();
        let thread = thread::start_in(self.threads, move || own.live(task, said_ready, &has_died))?;
        if readiness.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
            service.cancel.store(true, Ordering::SeqCst);
            let _ = readiness.recv();
        }
        self.running.push(Running { service, thread });
        Ok(())
    }
}

fn fail(work: &Work, node: NodeId, error: &Error, command: Option<&str>, log: Option<&Log>) {
    let label = work.plan.label(node);
    let logs = Vec::from_iter(log.filter(|log| !log.is_empty()).map(|log| log.path.clone()));
    let reason = work.report(node, error, command, &logs);
    work.settle(node, Settled::Failed(format!("the service `{label}` failed")));
    if stop::requested().is_none() {
        work.emit(Event::Fault(Fault { id: work.id(node), reason, blocked: false }));
    }
}

struct Service<'a> {
    work: &'a Work<'a>,
    evidence: &'a Evidence<'a>,
    node: NodeId,
    job: Job,
    cancel: AtomicBool,
    pid: OnceLock<i32>,
}

impl Service<'_> {
    /// Runs the service to its end. `said_ready` is used or dropped once its start is settled.
    fn live(&self, task: Task, said_ready: mpsc::Sender<()>, has_died: &AtomicBool) {
        let Service { work, node, job, .. } = self;
        let folder = WorkFolder::new(work, *node, &work.id(*node).file_stem());
        let mut log = Log::new(work.log_path(&format!("{}.log", folder.stem)));
        let trees = used_trees::borrow(work, &[*node], User::Run, &task);
        let mut starting = Some((task, &said_ready));
        let ending = (trees.as_ref().map_err(Error::clone))
            .and_then(|_| folder.fill(work, job))
            .and_then(|()| self.run(&folder, &mut log, &mut starting));
        let was_ready = starting.take().is_none();
        let outcome = ending.and_then(|ending| self.judge(ending, was_ready));
        let command = secrets::mask(&job.commands[0].to_string());
        if let Err(error) = &outcome {
            fail(work, *node, error, Some(&command), Some(&log));
            has_died.store(true, Ordering::SeqCst);
        }
        let cleaned = launch::clean_up(work, *node, job, &folder.path, &folder.stem);
        if let Err(error) = cleaned.and(mask_written_files(job, &folder.path)) {
            fail(work, *node, &error, None, None);
        }
        folder.tidy(work);
        // The next step that uses a tree removes what is left, or fails.
        let _ = trees.and_then(|trees| trees.give_back());
    }

    /// A service ends well only if `pipe` ends it.
    fn judge(&self, ending: Ending, was_ready: bool) -> Result<()> {
        match ending {
            Ending::Interrupted => Ok(()),
            Ending::Cancelled if was_ready => Ok(()),
            Ending::Cancelled => {
                let limit = text::duration(self.job.timeout.unwrap_or(DEFAULT_READY_LIMIT));
                let help =
                    "check the `ready` pattern. If the program buffers its output, try stdbuf -oL";
                Err(Error::failed(format!("it did not print its `ready` line within {limit}"))
                    .help(help))
            }
            _ => {
                let when = if was_ready { "while it was needed" } else { "before it was ready" };
                let how =
                    ending.check().err().map_or("exit 0".to_owned(), |error| error.headline());
                Err(Error::failed(format!("it ended {when}: {how}")))
            }
        }
    }

    fn run(
        &self,
        folder: &WorkFolder,
        log: &mut Log,
        starting: &mut Option<(Task, &mpsc::Sender<()>)>,
    ) -> Result<Ending> {
        let Service { work, evidence, node, job, cancel, pid } = self;
        let keys = work.plan.step(*node).1.service();
        let pattern = keys.and_then(|keys| keys.ready.as_ref()).expect("a service has `ready`");
        let mut ready = launch::ready(work, *node, job, &job.commands[0], &folder.path)?;
        evidence.note_job(*node, job, &folder.path)?;
        ready.launch.timeout = None;
        let mut line = Vec::new();
        let echo = Echo::new(work.engine, &work.plan.label(*node));
        let mut on_output = |output: &[u8]| {
            echo.add(output);
            let Some((task, _)) = starting else { return };
            task.show_latest(output);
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
        let (ended, census) = evidence.count_processes(*node, job, |tell_census| {
            let on_start = |started| tell_census(*pid.get_or_init(|| started));
            ready.launch.run_telling(logs, end_on, &on_start, &mut on_output)
        });
        evidence.note_census(*node, census, &folder.path);
        echo.flush();
        Ok(ended?.ending)
    }
}
