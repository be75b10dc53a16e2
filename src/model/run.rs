//! What a record holds: `run.json`, which is the sum of its events.
//!
//! This is a stored format, described in `docs/internals/record.md`. A new field needs a default;
//! any other change needs a new [`FORMAT`] and a migration.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use jiff::Timestamp;
use minijinja::Value;
use serde::{Deserialize, Serialize};

use super::{
    Build, Defect, Execution, ExecutionStatus, Fault, GpuProblem, GpuTrace, Image, Options,
    Program, Skip, Source, Spec, StepId, Tool, is_default,
};
use crate::error::Exit;

pub const FORMAT: u32 = 1;
/// The files of a record's folder.
pub const EVENTS: &str = "events.jsonl";
pub const SUMMARY: &str = "run.json";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub format: u32,
    /// The version of `pipe`.
    pub pipe: String,
    pub name: String,
    pub command: Vec<String>,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    /// Absent until the run has ended.
    pub exit: Option<u8>,
    /// The status that a signal, or a failure outside the record, called for. Records of 0.1 lack it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_exit: Option<u8>,
    pub options: Options,
    pub facts: IndexMap<String, Value>,
    /// The CPUs that `pipe` and its steps may run on, such as `0-15,32-47`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_affinity: Option<String>,
    /// The caller's variables that bear on performance.
    pub variables: IndexMap<String, String>,
    /// The further ones that its builds on the host are keyed by.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub build_variables: IndexMap<String, String>,
    pub recipes: Vec<Recipe>,
    /// Recipes of a folder that do not fit this machine, with the reason.
    pub left_out: IndexMap<String, String>,
    /// How to judge each recipe that a suite uses, by its name, whether it ran or was left out.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub members: IndexMap<String, Membership>,
    /// The recipes that use a GPU, among those that ran and those that were left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpu_recipes: Vec<String>,
    /// What the driver said was wrong with the GPUs when they were listed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpu_problems: Vec<GpuProblem>,
    /// Absent without telemetry, and on a host with nothing to check.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<super::Health>,
    pub tools: Vec<Tool>,
    pub images: Vec<Image>,
    pub sources: Vec<Source>,
    pub builds: Vec<Build>,
    pub programs: Vec<Program>,
    /// The size and time of each of the machine's libraries that they load, by its path.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub libraries: BTreeMap<String, String>,
    /// The SHA-256 of each library that they load, by its path.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub library_hashes: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<super::Packages>,
    pub executions: Vec<Execution>,
    /// The GPUs' state in executions across nodes that another host has led.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub followed: Vec<GpuTrace>,
    /// Steps that did not run, and services that failed.
    pub faults: Vec<Fault>,
    /// For a run across a fleet. Each has a record of its own in `hosts/`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<HostEnd>,
    /// For a run across a fleet, a hash of the recipes and sources that its hosts were sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Job>,
    /// The nodes that `--nodes all` could not have, each with the scheduler's reason.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub unavailable: IndexMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retest: Option<super::Retest>,
    /// The GPUs that had computed wrong results when a fleet was resumed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub defects_before_resume: Vec<Defect>,
    /// Where a fleet's hosts are, as far as that is known.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub topology: super::Topology,
    /// A fleet's steps whose hosts were chosen as it ran.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub searches: Vec<super::Search>,
    /// For `pipe bisect`. Each commit has a record of its own in `commits/`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bisect: Option<super::bisect::Bisect>,
}

/// How one host of a fleet has ended.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HostEnd {
    pub name: String,
    /// Absent unless its `pipe` has told it.
    pub exit: Option<u8>,
    /// What went wrong other than in a step.
    pub failure: Option<String>,
    /// The run that its results come from, if a retest has kept them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier_run: Option<String>,
    /// By how many seconds its clock is ahead of the head's. It is 0 for a lead too small to tell from a delay.
    #[serde(skip_serializing_if = "super::is_default")]
    pub clock_lead_s: i64,
}

/// The Slurm job of a run.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub id: String,
    /// Its state when the record was completed. Absent until then.
    pub state: Option<String>,
    pub failure: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Recipe {
    pub name: String,
    pub description: String,
    /// Where it was read from. Absent for a built-in recipe or a copy in a record.
    pub path: Option<String>,
    /// Its copy, from the record's folder.
    pub copy: String,
    /// A hash of its text and its includes'.
    pub hash: String,
    pub params: IndexMap<String, Value>,
    /// The `--set` values, as typed.
    pub set: IndexMap<String, String>,
    /// The params whose defaults come from facts or the environment.
    pub derived: Vec<String>,
    /// A hash of each step's commands as they came out, by which a resumed run notices a change.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub commands: IndexMap<String, String>,
    /// It has health checks and no step.
    #[serde(skip_serializing_if = "is_default")]
    pub only_checks: bool,
    pub skipped: Vec<Skip>,
    /// What is said of each requirement that a missing value has left open.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_checked: Vec<String>,
    pub tables: Vec<Spec>,
    /// The suite that used it, the suite that used that one, and so on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub suites: Vec<Suite>,
}

/// A suite as a record or a bundle keeps it, with one of its recipes.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Suite {
    pub name: String,
    /// Where it was read from. Absent for a built-in one, and in a bundle.
    pub path: Option<String>,
    /// Its copy, from the folder of the record or bundle.
    pub copy: String,
    /// The `--set` values of its own params, as typed.
    pub set: IndexMap<String, String>,
}

/// The `--set` values of a recipe and its suites, each under the name `RECIPE.NAME`.
pub fn qualified_set(
    recipe: &str,
    own: &IndexMap<String, String>,
    suites: &[Suite],
) -> Vec<(String, String)> {
    let of_suites = suites.iter().map(|suite| (suite.name.as_str(), &suite.set));
    let mut all = Vec::new();
    for (owner, set) in of_suites.chain([(recipe, own)]) {
        all.extend(set.iter().map(|(name, text)| (format!("{owner}.{name}"), text.clone())));
    }
    all
}

/// What a suite's `[use]` table says of how to judge a recipe.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Membership {
    /// Where the run has no `--within`.
    pub within: Option<f64>,
    /// A host that it does not fit can still pass. This is also so where its `when` is false.
    pub optional: bool,
}

/// Where and with what a portable build was made.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BuildOrigin {
    /// The same wherever these very files are.
    pub id: String,
    pub host: String,
    pub os: String,
    pub at: Timestamp,
    pub commands: Vec<String>,
    pub tools: Vec<Tool>,
    /// The ID of the image that it was made in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
}

impl Run {
    /// The part of the exit status that is not judged afresh each time. Absent until the run has ended.
    pub fn exit_before_verdict(&self) -> Option<Exit> {
        Some(match Exit::from_code(self.own_exit.unwrap_or(self.exit?)) {
            Exit::Bad | Exit::Suspect => Exit::Ok,
            other => other,
        })
    }

    pub fn specs(&self) -> impl Iterator<Item = &Spec> {
        self.recipes.iter().flat_map(|recipe| &recipe.tables)
    }

    /// The executions of the run step that a table reads.
    pub fn executions_of<'a>(&'a self, spec: &'a Spec) -> impl Iterator<Item = &'a Execution> {
        self.executions.iter().filter(|execution| spec.reads(&execution.id))
    }

    /// What its suite says of how to judge a recipe.
    pub fn membership(&self, recipe: &str) -> Membership {
        self.members.get(recipe).copied().unwrap_or_default()
    }

    pub fn search(&self, recipe: &str, step: &str) -> Option<&super::Search> {
        self.searches.iter().find(|search| search.recipe == recipe && search.step == step)
    }

    /// Whether a step of this fleet has `nodes = "search"`, and has begun.
    pub fn is_searched(&self, recipe: &str, step: &str) -> bool {
        self.search(recipe, step).is_some_and(|it| it.grouping == super::Grouping::Search)
    }

    pub fn has_recipe(&self, name: &str) -> bool {
        self.recipes.iter().any(|recipe| recipe.name == name)
    }

    /// A fact that is text, such as `gpu.name`.
    pub fn text_fact(&self, name: &str) -> Option<&str> {
        self.facts.get(name)?.as_str()
    }

    pub fn duration(&self) -> Option<std::time::Duration> {
        self.ended?.duration_since(self.started).try_into().ok()
    }

    /// All that was sampled of this machine's GPUs.
    pub fn gpu_traces(&self) -> impl Iterator<Item = &GpuTrace> {
        let own = self.executions.iter().flat_map(|execution| &execution.telemetry.gpus);
        own.chain(&self.followed)
    }

    /// Each step that failed, with the cause.
    pub fn failures(&self) -> impl Iterator<Item = (&StepId, &str)> {
        let sources =
            self.sources.iter().filter_map(|source| Some((&source.id, source.failure.as_deref()?)));
        let builds =
            self.builds.iter().filter_map(|build| Some((&build.id, build.failure.as_deref()?)));
        let failed =
            self.executions.iter().filter(|execution| execution.verdict == ExecutionStatus::Failed);
        let executions = failed
            .map(|execution| (&execution.id, execution.failure.as_deref().unwrap_or("failed")));
        let faults = self
            .faults
            .iter()
            .filter(|fault| !fault.blocked)
            .map(|fault| (&fault.id, fault.reason.as_str()));
        sources.chain(builds).chain(executions).chain(faults)
    }
}
