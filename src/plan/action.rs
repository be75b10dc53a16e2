//! What one point of a step does, with every template filled in.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::error::{Error, Result};
use crate::machine::gpu::Vendor;
use crate::model::Grouping;
use crate::recipe::keys::RunKeys;
use crate::recipe::setting::{Command, Dynamic, FromValue};
use crate::template::{Scope, shell};

pub enum Action {
    Clone(Box<Checkout>),
    /// The path as written, from the recipe's folder.
    Files(PathBuf),
    Download(Box<Download>),
    Build(Box<Build>),
    Run(Box<Run>),
    Serve(Box<Job>),
}

#[derive(Clone)]
pub struct Checkout {
    pub url: String,
    pub revision: String,
    /// The commit from `[pins]`.
    pub pinned: Option<String>,
    pub submodules: bool,
    /// The key of this checkout in `[pins.git]`.
    pub pin_name: String,
}

pub struct Download {
    pub url: String,
    /// Empty if the recipe lacks it, and the file is fetched only to tell it.
    pub sha256: String,
}

#[derive(Default)]
pub struct Build {
    pub job: Job,
    pub outputs: Vec<PathBuf>,
    /// Those that lie outside the folders of other steps, which the key covers anyway.
    pub inputs: Vec<PathBuf>,
    /// It can use several of the jobs that `-j` allows.
    pub is_parallel: bool,
    pub is_portable: bool,
    /// Why its commands cannot be worked out on this machine. Only a bundle's copy can serve then.
    pub unplanned: Option<Error>,
}

pub struct Run {
    /// As they are written, for those that hold no template, such as `expect`.
    pub keys: Arc<RunKeys>,
    pub job: Job,
    pub repeat: u32,
    /// It repeats until its executions and pauses have lasted this long.
    pub duration: Option<Duration>,
    pub warmup: u32,
    pub retries: u32,
    pub pause: Duration,
    pub is_exclusive: bool,
    /// The variable whose points run at once.
    pub together: Option<String>,
    /// The one GPU that it sees, by index.
    pub device: Option<usize>,
    /// The GPUs that it measures, by index, if the recipe says which.
    pub gpus: Option<Vec<usize>>,
    /// Shared libraries by name, each with the folder that it must come from, if any.
    pub libraries: Vec<(String, Option<PathBuf>)>,
    pub across: Option<Across>,
}

/// Where the tasks of a step with `nodes` start.
pub struct Across {
    pub hosts: Vec<String>,
    pub tasks_per_node: u32,
    pub is_mpi: bool,
    /// Present if the head chooses the hosts. Outside a round, `hosts` are only an example.
    pub grouping: Option<Grouping>,
}

impl Across {
    pub fn task_count(&self) -> usize {
        self.hosts.len() * self.tasks_per_node as usize
    }
}

/// Commands and all that surrounds them.
#[derive(Default)]
pub struct Job {
    pub commands: Vec<CommandLine>,
    /// Without a value, the variable is unset.
    pub env: Vec<(String, Option<String>)>,
    pub pass_env: Vec<String>,
    pub stdin: Option<String>,
    pub timeout: Option<Duration>,
    pub container: Option<Box<Container>>,
    pub workdir: PathBuf,
    pub write: Vec<(PathBuf, String)>,
    pub tools: Vec<String>,
    /// Those of `tools` that can be looked for before any step has a folder.
    pub installed_tools: Vec<String>,
    pub prepare: Option<CommandLine>,
    pub cleanup: Option<CommandLine>,
    /// By variable, the folders that go before those of the image. Each command has them added.
    pub before_image: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum CommandLine {
    Words(Vec<String>),
    Script(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Container {
    pub image: String,
    /// The digest or ID from `[pins]`.
    pub pinned: Option<String>,
    /// Whose GPUs it is given.
    pub gpus: Option<Vendor>,
    pub setup: Option<CommandLine>,
    pub ipc: Option<String>,
    pub network: Option<String>,
    pub privileged: bool,
    pub devices: Vec<String>,
    pub group_add: Vec<String>,
    pub cap_add: Vec<String>,
    pub security_opt: Vec<String>,
    pub mounts: Vec<String>,
    pub env: Vec<(String, Option<String>)>,
    pub user: Option<String>,
    pub args: Vec<String>,
}

impl fmt::Display for CommandLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            CommandLine::Words(words) => f.write_str(&shell::join(words)),
            CommandLine::Script(script) => f.write_str(script.trim()),
        }
    }
}

impl CommandLine {
    pub fn render(command: &Command, scope: Scope) -> Result<CommandLine> {
        let line = match &*command.0 {
            Dynamic::One(template) => CommandLine::Script(template.script(scope)?),
            list => {
                let words = Vec::from_value(&list.value(scope)?);
                CommandLine::Words(words.map_err(|error| error.at(list.place()))?)
            }
        };
        let text = line.to_string();
        let fault = match &line {
            CommandLine::Words(words) if words.first().is_none_or(String::is_empty) => "is empty",
            _ if text.is_empty() => "is empty",
            _ if text.contains('\0') => "holds a NUL character",
            _ => {
                crate::secrets::learn("", &text);
                return Ok(line);
            }
        };
        Err(Error::usage(format!("the command {fault}")).at(command.0.place()))
    }

    /// The words of a command that needs no shell.
    pub fn plain_words(&self) -> Option<Vec<String>> {
        match self {
            CommandLine::Words(words) => Some(words.clone()),
            CommandLine::Script(script) => shell::plain_words(script),
        }
    }
}

impl Action {
    /// Whether it is a source or a build.
    pub fn makes_tree(&self) -> bool {
        !matches!(self, Action::Run(_) | Action::Serve(_))
    }

    pub fn job(&self) -> Option<&Job> {
        match self {
            Action::Build(build) => Some(&build.job),
            Action::Run(run) => Some(&run.job),
            Action::Serve(job) => Some(job),
            _ => None,
        }
    }
}

impl Run {
    /// Whether the step's processes descend from `pipe`, which can then tell what they used.
    pub fn has_own_processes(&self) -> bool {
        self.job.container.is_none() && self.across.is_none()
    }
}

impl Checkout {
    /// The commit, if it is known without asking the repository.
    pub fn commit(&self) -> Option<String> {
        let is_hash = |text: &&String| {
            matches!(text.len(), 40 | 64) && text.bytes().all(|b| b.is_ascii_hexdigit())
        };
        self.pinned.iter().chain([&self.revision]).find(is_hash).map(|hash| hash.to_lowercase())
    }
}

/// Whether an image is a file or folder whose path may be relative.
pub fn is_image_path(image: &str) -> bool {
    let is_file = image.ends_with(".sif") || image.ends_with(".sqsh");
    image.starts_with('.') || is_file && !image.contains(':')
}
