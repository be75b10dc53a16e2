//! What the engine tells whoever shows its progress.

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Problem};
use crate::model::{Cell, StepId};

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

    pub fn for_step(id: &StepId) -> Label {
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
