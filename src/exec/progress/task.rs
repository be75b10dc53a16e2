//! What the engine tells whoever shows its progress, and one piece of work that it tells of.

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::echo::Echo;
use crate::error::{Error, Problem, Result};
use crate::exec::Engine;
use crate::lock::{LockFile, Mode};
use crate::machine::quiet::Hold;
use crate::model::{Cell, StepId};
use crate::process::{self, EndOn, Launch, Log};

pub type TaskId = u64;

pub trait Observer: Sync {
    fn notice(&self, notice: Notice);
}

pub enum Notice<'a> {
    Started {
        task: TaskId,
        label: &'a str,
        activity: &'a Activity,
    },
    /// The task's latest line of output.
    Output {
        task: TaskId,
        line: String,
    },
    /// Whole lines of a step's output, each with its label, under `--verbose`.
    Printed(&'a str),
    /// For whom it waits. This may be said many times over.
    Waiting {
        task: TaskId,
        reason: String,
    },
    /// With no outcome it has failed or was stopped, which is told separately.
    Ended {
        task: TaskId,
        outcome: Option<(&'a str, Duration)>,
    },
    /// A source or build that the store already has.
    Cached {
        label: &'a str,
    },
    Blocked {
        label: &'a str,
        reason: &'a str,
    },
    Failed(Failure<'a>),
    Message(&'a str),
    Warning(&'a Problem),
    /// One of several recipes starts.
    Recipe(&'a str),
}

/// What a task does.
#[derive(Clone, Serialize, Deserialize)]
pub struct Activity {
    /// Such as `building` or `running 2/5`.
    pub doing: String,
    /// Why it does again what was done before, such as `nvcc changed`.
    pub reason: Option<String>,
}

impl Activity {
    pub fn again(doing: impl Into<String>, reason: String) -> Activity {
        Activity { doing: doing.into(), reason: Some(reason) }
    }
}

impl From<&str> for Activity {
    fn from(doing: &str) -> Activity {
        Activity { doing: doing.to_owned(), reason: None }
    }
}

impl Display for Activity {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match &self.reason {
            Some(reason) => write!(out, "{}, {reason}", self.doing),
            None => out.write_str(&self.doing),
        }
    }
}

/// What has failed: one point of a step, an image or a host.
#[derive(Clone, Serialize, Deserialize)]
pub struct Label {
    pub name: String,
    pub variables: IndexMap<String, Cell>,
}

impl Label {
    pub fn named(name: &str) -> Label {
        Label { name: name.to_owned(), variables: IndexMap::new() }
    }

    pub fn of_step(id: &StepId) -> Label {
        Label { name: id.step.clone(), variables: id.variables.clone() }
    }

    /// Puts the host before the other variables. A step across nodes names its hosts already.
    pub fn add_host(&mut self, host: &str) {
        if !self.variables.contains_key("hosts") {
            self.variables.shift_insert(0, "host".to_owned(), Cell::Text(host.into()));
        }
    }
}

impl Display for Label {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        out.write_str(&crate::model::step_label(&self.name, &self.variables))
    }
}

pub struct Failure<'a> {
    pub label: &'a Label,
    pub error: &'a Error,
    pub command: Option<&'a str>,
    pub logs: &'a [PathBuf],
}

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
        engine.observer.notice(Notice::Started { task: id, label, activity: &activity.into() });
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
        let outcome = self.outcome.as_deref().map(|outcome| (outcome, self.started.elapsed()));
        self.engine.observer.notice(Notice::Ended { task: self.id, outcome });
    }
}
