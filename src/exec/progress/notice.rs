//! What the engine tells whoever shows its progress.

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::{Error, Problem};
use crate::model::{Cell, StepId};

pub type TaskId = u64;

pub trait Observer: Sync {
    fn notice(&self, notice: Notice);
}

#[derive(Serialize, Deserialize)]
pub enum Notice {
    Started {
        task: TaskId,
        label: String,
        activity: Activity,
    },
    /// The task's latest line of output.
    Output {
        task: TaskId,
        line: String,
    },
    /// Whole lines of a step's output, each with its label, under `--verbose`.
    Printed(String),
    /// For whom it waits. This may be said many times over.
    Waiting {
        task: TaskId,
        reason: String,
    },
    /// With no outcome it has failed or was stopped, which is told separately.
    Ended {
        task: TaskId,
        outcome: Option<(String, Duration)>,
    },
    /// A source or build that the store already has.
    Cached {
        label: String,
    },
    Blocked {
        label: String,
        reason: String,
    },
    Failed(Failure),
    Message(String),
    /// It points into a recipe, so it is sent on as a message.
    #[serde(skip)]
    Warning(Problem),
    /// One of several recipes starts.
    Recipe(String),
    /// The run ends with an overview, so a terminal need keep no line of work that goes well.
    EndsWithOverview,
    /// A message that an overview makes needless.
    Detail(String),
}

impl Notice {
    /// A failure of something that is no step, such as an image or a host.
    pub fn failed(name: &str, error: &Error, logs: Vec<PathBuf>) -> Notice {
        let label = Label::named(name);
        Notice::Failed(Failure { label, error: error.clone(), command: None, logs })
    }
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

#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub label: Label,
    #[serde(serialize_with = "write_error", deserialize_with = "read_error")]
    pub error: Error,
    pub command: Option<String>,
    pub logs: Vec<PathBuf>,
}

fn write_error<S: Serializer>(error: &Error, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&crate::secrets::mask(&error.to_string()))
}

fn read_error<'a, D: Deserializer<'a>>(input: D) -> Result<Error, D::Error> {
    String::deserialize(input).map(Error::failed)
}
