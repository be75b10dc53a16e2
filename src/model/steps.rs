//! What a record holds of each step, and of the tools and images that the steps used.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{BuildOrigin, Cell, SharedRows, Telemetry, is_default, label};

/// A step or point that the plan leaves out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Skip {
    pub step: String,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub variables: IndexMap<String, Cell>,
    pub reason: String,
}

pub fn step_label(step: &str, variables: &IndexMap<String, Cell>) -> String {
    if variables.is_empty() { step.to_owned() } else { format!("{step}[{}]", label(variables)) }
}

/// One point of one step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepId {
    pub recipe: String,
    pub step: String,
    pub point: usize,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub variables: IndexMap<String, Cell>,
}

impl StepId {
    pub fn label(&self) -> String {
        step_label(&self.step, &self.variables)
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tool {
    pub name: String,
    pub path: String,
    pub sha256: String,
    pub version: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Image {
    pub name: String,
    pub runtime: String,
    pub id: String,
    /// Absent for an image that came from no registry.
    pub digest: Option<String>,
    /// The image that `setup` made of it.
    pub setup_id: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Source {
    #[serde(flatten)]
    pub id: StepId,
    /// A URL, or the path of `files`.
    pub location: String,
    #[serde(skip_serializing_if = "is_default")]
    pub revision: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub commit: Option<String>,
    /// A hash of the tags that lead to the commit or its ancestors.
    #[serde(skip_serializing_if = "is_default")]
    pub tags: Option<String>,
    /// The SHA-256 of a download, or the hash of `files`.
    #[serde(skip_serializing_if = "is_default")]
    pub content: Option<String>,
    /// The copy of `files`, from the record's folder.
    #[serde(skip_serializing_if = "is_default")]
    pub copy: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub log: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub failure: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Build {
    #[serde(flatten)]
    pub id: StepId,
    pub key: String,
    pub commands: Vec<String>,
    pub cached: bool,
    /// The hash of each of its `inputs` that lies outside the store, by path.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, String>,
    /// The values of its `pass_env`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub variables_passed: BTreeMap<String, String>,
    /// A hash of the files outside the store that it has read.
    #[serde(skip_serializing_if = "is_default")]
    pub read: String,
    /// Why `pipe` could not see all that it read.
    #[serde(skip_serializing_if = "is_default")]
    pub unwatched: Option<String>,
    /// For a portable build, which need not have been made on this machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Box<BuildOrigin>>,
    /// Why an earlier build did not serve.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub seconds: f64,
    #[serde(skip_serializing_if = "is_default")]
    pub log: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub failure: Option<String>,
}

/// A program or script that a run step or service names, or was seen to run.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Program {
    pub recipe: String,
    pub step: String,
    pub path: String,
    pub sha256: String,
    /// Where the loader finds each library under the step's environment, or those that it was seen to load.
    pub libraries: Vec<String>,
    /// Present if it was seen to run: the CPU time that it had used by then.
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_ms: Option<u64>,
    /// It was looked up on the step's PATH, though the command changes that first.
    #[serde(skip_serializing_if = "is_default")]
    pub doubtful: bool,
}

/// The packages of a Python that a run step or service has used.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Packages {
    pub recipe: String,
    pub python: String,
    pub versions: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ExecutionStatus {
    Ok,
    Failed,
    /// Another try took its place.
    Retried,
    #[default]
    Interrupted,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Execution {
    #[serde(flatten)]
    pub id: StepId,
    /// From 1 for each point; 0 for a warm-up.
    pub execution: u32,
    pub verdict: ExecutionStatus,
    /// What went wrong, in a line.
    pub failure: Option<String>,
    /// What the recipe knows of that failure, if it is a miss of a `verify`.
    #[serde(skip_serializing_if = "is_default")]
    pub diagnosis: Diagnosis,
    /// The process succeeded, so that any failure lies in its output.
    pub ran_well: bool,
    pub command: String,
    /// The recipe's variables. One without a value was unset.
    pub env: IndexMap<String, Option<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<String>,
    pub started: Timestamp,
    pub seconds: f64,
    /// For a step with a `duration`: the seconds that it took with `pipe`'s own work around it.
    #[serde(skip_serializing_if = "is_default")]
    pub turn_seconds: Option<f64>,
    pub exit_code: Option<i32>,
    /// These three are absent for a container, whose processes `pipe` does not see.
    pub user_seconds: Option<f64>,
    pub system_seconds: Option<f64>,
    pub peak_memory_kib: Option<u64>,
    /// Paths from the record's folder.
    pub stdout: String,
    pub stderr: String,
    pub folder: Option<String>,
    /// What the step's `record` patterns found.
    pub recorded: IndexMap<String, String>,
    /// The file that was loaded for each of the step's `libraries`.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub libraries: IndexMap<String, String>,
    /// By extract step.
    pub rows: IndexMap<String, SharedRows>,
    pub warnings: Vec<String>,
    /// Those of the warnings that say that part of its output could not be read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<String>,
    /// Another `pipe` may have been at work beside it.
    pub not_quiet: bool,
    /// Other reasons to doubt its figures.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disturbances: Vec<Disturbance>,
    /// Its command never started, or the disk was full. A resumed run tries it again.
    #[serde(skip_serializing_if = "is_default")]
    pub not_measured: bool,
    pub telemetry: Telemetry,
}

/// What a `verify` says of its miss, beside the message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Diagnosis {
    pub action: Option<String>,
    /// It shows a defect of the part, which a later execution that goes well does not clear.
    pub is_lasting: bool,
    /// The UUID of the GPU at fault, where the step's variables do not tell.
    pub gpu: Option<String>,
    /// For a collective that has timed out, those that NCCL's RAS says the others were waiting for.
    #[serde(skip_serializing_if = "is_default")]
    pub stalled: Vec<Stalled>,
}

/// The ranks of one host that have held up a collective.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stalled {
    pub host: String,
    pub ranks: Vec<usize>,
    /// The GPU of each, by the driver's numbering.
    pub devices: Vec<usize>,
    /// They did not answer at all. Otherwise they had launched fewer operations than the others.
    pub is_silent: bool,
}

impl Stalled {
    /// `rank 2 on GPU 0 gave no answer`
    pub fn describe(&self) -> String {
        let (ranks, devices) = (self.ranks.iter().join(", "), self.devices.iter().join(", "));
        let what = if self.is_silent { "gave no answer" } else { "stayed behind" };
        let plural = if self.ranks.len() > 1 { "s" } else { "" };
        format!("rank{plural} {ranks} on GPU{plural} {devices} {what}")
    }
}

/// Something outside a step that may have changed its figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Disturbance {
    /// The step, a service or `pipe` itself was stopped or held up.
    Paused,
    /// `/tmp` was private to the job, so the quiet lock could not keep other runs away.
    PrivateLock,
    /// From a later version of the same format.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Fault {
    #[serde(flatten)]
    pub id: StepId,
    pub reason: String,
    /// It did not run, because of another step's failure.
    pub blocked: bool,
}

/// Further executions of some run steps, for figures that are in doubt.
#[derive(Clone, Serialize, Deserialize)]
pub struct FurtherRound {
    /// Each after the name of its recipe.
    pub steps: Vec<(String, String)>,
    pub executions: u32,
}

impl FurtherRound {
    pub fn has(&self, id: &StepId) -> bool {
        self.steps.iter().any(|(recipe, step)| *recipe == id.recipe && *step == id.step)
    }

    pub fn has_recipe(&self, name: &str) -> bool {
        self.steps.iter().any(|(recipe, _)| recipe == name)
    }
}
