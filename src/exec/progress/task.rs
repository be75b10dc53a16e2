//! One piece of work that the user sees going on.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use super::echo::Echo;
use super::notice::{Activity, Notice, TaskId};
use crate::error::Result;
use crate::exec::Engine;
use crate::lock::{LockFile, Mode};
use crate::machine::quiet::Hold;
use crate::process::{self, EndOn, Launch, Log};

/// Work that the user sees going on, until it is dropped.
pub struct Task<'a> {
    engine: &'a Engine<'a>,
    id: TaskId,
    started: Instant,
    outcome: Option<String>,
    echo: Echo<'a>,
}

impl<'a> Task<'a> {
    pub fn start(engine: &'a Engine, label: &str, activity: impl Into<Activity>) -> Task<'a> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        engine.observer.notice(Notice::Started {
            task: id,
            label: label.to_owned(),
            activity: activity.into(),
        });
        Task { engine, id, started: Instant::now(), outcome: None, echo: Echo::new(engine, label) }
    }

    pub fn succeed(mut self, outcome: impl Into<String>) {
        self.outcome = Some(outcome.into());
    }

    /// Takes a piece of the output of the task's process.
    pub fn show(&self, output: &[u8]) {
        self.echo.add(output);
        self.show_latest(output);
    }

    pub fn show_latest(&self, output: &[u8]) {
        if let Some(line) = process::latest_line(output) {
            self.set_status(&line);
        }
    }

    /// Puts this in the task's live line, in place of its latest output.
    pub fn set_status(&self, line: &str) {
        self.engine.observer.notice(Notice::Output { task: self.id, line: line.to_owned() });
    }

    pub fn waiting(&self, reason: String) {
        self.engine.observer.notice(Notice::Waiting { task: self.id, reason });
    }

    pub fn hold_quiet(&self, mode: Mode) -> Result<Hold> {
        let hold =
            self.engine.quiet.hold(mode, &|others| self.waiting(format!("waiting for {others}")));
        self.set_status("");
        hold
    }

    /// A share of the quiet lock, and the claim on entries of the store. Neither is held while the
    /// other is waited for, so no chain of waits can close.
    pub fn claim(&self, names: &[&str]) -> Result<(Hold, LockFile)> {
        loop {
            let hold = self.hold_quiet(Mode::Shared)?;
            if let Some(claim) = self.engine.resolver.store.try_claim(names)? {
                return Ok((hold, claim));
            }
            drop(hold);
            self.engine.resolver.store.wait_for(names, &mut || {
                self.waiting("waiting for another step that is making the same thing".to_owned())
            })?;
        }
    }

    /// Claims the store's entries of these `names`, and calls `make` unless `find` then shows that
    /// another step has been quicker.
    pub fn make_once<T>(
        self,
        names: &[&str],
        outcome: &str,
        find: impl FnOnce() -> Result<Option<T>>,
        make: impl FnOnce(&Task) -> Result<T>,
    ) -> Result<T> {
        let _claim = self.claim(names)?;
        let made = find()?.map_or_else(|| make(&self), Ok)?;
        self.succeed(outcome);
        Ok(made)
    }

    /// Runs one of `pipe`'s own commands, such as `git fetch`. A failure is told in the program's words.
    pub fn run(&self, launch: &Launch, log: &mut Log) -> Result<()> {
        let mut said = Vec::new();
        let ended = launch.run(std::slice::from_mut(log), EndOn::Signal, &mut |output| {
            self.show(output);
            said.extend_from_slice(output);
            said.drain(..said.len().saturating_sub(4096));
        });
        let Err(mut error) = ended?.ending.check() else { return Ok(()) };
        process::stop::check()?;
        if let Some(cause) = cause_in(&String::from_utf8_lossy(&said)) {
            error.problems[0].message = crate::secrets::mask(&cause);
        }
        Err(error)
    }
}

/// The lines of a program's output that say why it failed, the likeliest first.
fn cause_in(output: &str) -> Option<String> {
    const MOST_LINES: usize = 4;
    let is_error = |line: &str| {
        ["fatal", "error", "curl:"].iter().any(|start| line.to_lowercase().starts_with(start))
    };
    let lines: Vec<&str> =
        output.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()).collect();
    let first = *lines.iter().find(|line| is_error(line)).or(lines.last())?;
    let mut chosen = vec![first];
    for line in lines {
        let is_relevant = is_error(line) || line.contains("denied") || line.contains("failed");
        if is_relevant && line != first && chosen.len() < MOST_LINES {
            chosen.push(line);
        }
    }
    Some(chosen.join("\n"))
}

impl Drop for Task<'_> {
    fn drop(&mut self) {
        self.echo.flush();
        let outcome = self.outcome.take().map(|outcome| (outcome, self.started.elapsed()));
        self.engine.observer.notice(Notice::Ended { task: self.id, outcome });
    }
}
