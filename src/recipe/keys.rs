//! The keys of steps, in a struct for each verb and for each group that several verbs share.

use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::setting::{
    Assertion, Command, Condition, Dynamic, Name, Nodes, OneOrMore, OrTable, PatternOr, PerGpu,
    Reference, Setting, Verification,
};
use super::syntax::{Layout, Metric, Peers, Range, Variables, Words};
use crate::table::{Decimal, Pattern, Pool};
use crate::template::Expression;

/// The key that every step takes.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WhenKey {
    /// An expression. False leaves out the step, or this point of its sweep, and what uses it.
    pub when: Option<Expression>,
}

/// The key of every step but a source.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FromKey {
    /// The step whose tree this one starts from, or whose output an extract step reads.
    pub from: Option<Name>,
}

/// The keys of every step but a table, which has the points of its run step.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PointKeys {
    /// Steps that must succeed first, if they are planned. A run step or service takes on the sweep of
    /// each that is one too. A table stands for all the points that it reads.
    pub after: Vec<Name>,
    /// Values to repeat the step over. Keys multiply, and a key such as "m,n,k" zips its names.
    pub sweep: IndexMap<Name, OrTable<Range>>,
}

/// A git repository.
#[derive(Deserialize, JsonSchema)]
pub struct CloneKeys {
    /// Verb: a git repository to fetch, by URL or by path from the recipe.
    pub clone: Setting<String>,
    /// The commit, branch or tag to check out. Defaults to the repository's HEAD. "WORKTREE" is a
    /// local checkout with its uncommitted changes.
    pub checkout: Option<Setting<String>>,
    /// False leaves the submodules out.
    pub submodules: Option<Setting<bool>>,
}

/// Files beside the recipe.
#[derive(Deserialize, JsonSchema)]
pub struct FilesKeys {
    /// Verb: a file or folder, relative to the recipe, less what git ignores.
    pub files: Setting<String>,
}

/// A file from elsewhere.
#[derive(Deserialize, JsonSchema)]
pub struct DownloadKeys {
    /// Verb: a file to fetch, unpacked if it is an archive. Without `sha256`, a run tells the hash.
    pub download: Setting<String>,
    /// The SHA-256 that the download must have.
    pub sha256: Option<Setting<String>>,
}

/// The keys of every step that runs a command.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JobKeys {
    /// Environment variables. One whose value is none is unset.
    pub env: Variables,
    /// By variable, such as PATH: folders to put before those that it has.
    pub prepend_path: IndexMap<Name, Words>,
    /// Text for the command's standard input, which is otherwise empty.
    pub stdin: Option<Setting<String>>,
    /// How long the command may take, such as "30m".
    pub timeout: Option<Setting<Duration>>,
    /// The name of the container to run in. A template that gives none means the host.
    pub container: Option<Setting<Option<String>>>,
    /// The sub-folder to work in, or cmake's source folder.
    pub workdir: Option<Setting<String>>,
    /// Files to make in the step's folder first: their text, by path.
    pub write: IndexMap<Name, Setting<String>>,
    /// Programs that must be on the step's PATH. For a build they join the key.
    pub tools: Option<Words>,
    /// Expressions that the machine must satisfy before a run with this step starts. Unlike the
    /// recipe's own `requires`, they do not stop `pipe plan`.
    pub requires: Vec<Condition>,
    /// Variables of the caller that the build or container sees. They join the key.
    pub pass_env: Option<Words>,
}

/// The keys of every build.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BuildKeys {
    /// Files that must exist after the build.
    pub outputs: Option<Words>,
    /// Files or folders outside the build's tree whose content joins the key.
    pub inputs: Option<Words>,
    /// The build works from any path, on any machine with the same CPU and GPU architecture whose
    /// libraries suffice. A fleet builds it once, and `pipe bundle --builds` packs it.
    pub portable: Option<Setting<bool>>,
}

/// A build by cmake.
#[derive(Deserialize, JsonSchema)]
pub struct CmakeKeys {
    /// Verb: configure into `build/` with these definitions, then build. Cached.
    pub cmake: IndexMap<Name, Dynamic>,
    /// The cmake targets to build. Defaults to all.
    pub targets: Option<Words>,
}

/// A build by make.
#[derive(Deserialize, JsonSchema)]
pub struct MakeKeys {
    /// Verb: parallel `make` with these targets and variables. Cached.
    pub make: Words,
}

/// A build by any other command.
#[derive(Default, Deserialize, JsonSchema)]
pub struct ScriptKeys {
    /// Verb: any other build command. Cached.
    pub build: Command,
}

/// A measurement.
#[derive(Default, Deserialize, JsonSchema)]
pub struct RunKeys {
    /// Verb: a measurement. Never cached, and alone on the machine.
    pub run: Command,
    /// A command that runs before each execution, in its folder, and is not timed.
    pub prepare: Option<Command>,
    /// How many executions give rows. Defaults to 1.
    pub repeat: Option<Setting<u32>>,
    /// Go on repeating for this long, such as "10m". 0 means only `repeat` times.
    pub duration: Option<Setting<Duration>>,
    /// Executions before the repeats, which give no rows.
    pub warmup: Option<Setting<u32>>,
    /// The time to wait between executions, such as "10s".
    pub pause: Option<Setting<Duration>>,
    /// How many times a failed execution is tried again. Every retry is reported.
    pub retries: Option<Setting<u32>>,
    /// Patterns that must each match a line of either stream.
    #[serde(default)]
    pub expect: Vec<Pattern>,
    /// Patterns that must match no line of either stream.
    #[serde(default)]
    pub reject: Vec<Pattern>,
    /// Patterns for lines that are shown as warnings under the table.
    #[serde(default)]
    pub warn: Vec<Pattern>,
    /// Shared libraries, by a name such as "libfoo.so". The record says which file was loaded, and
    /// the execution fails if that lies outside the folder given. An empty folder allows any.
    #[serde(default)]
    pub libraries: IndexMap<Name, Setting<String>>,
    /// Things to keep in the run's record, such as a version: by name, a pattern whose first group
    /// finds it in the output.
    #[serde(default)]
    pub record: IndexMap<Name, Pattern>,
    /// A command that runs afterwards, also on failure, timeout and Ctrl-C.
    pub cleanup: Option<Command>,
    /// False lets the step run beside builds and other such steps.
    pub exclusive: Option<Setting<bool>>,
    /// A sweep variable whose points run at once.
    pub together: Option<Setting<Option<String>>>,
    /// Run once for each GPU, with only that one visible, and add the keys `device` and `bus_id`.
    pub per_gpu: Option<Setting<PerGpu>>,
    /// How many GPUs the command uses, from the first. The output says so if the machine has more.
    pub gpus: Option<Setting<u32>>,
    /// Run once across several machines: a number, "all", "pairs", "search" for a few rounds of pairs,
    /// or "good" for the hosts that the searches before it have not named.
    pub nodes: Option<Setting<Nodes>>,
    /// How many tasks start on each machine of a step with `nodes`. Defaults to 1.
    pub tasks_per_node: Option<Setting<u32>>,
    /// False if the tasks of a step with `nodes` find one another by address, and need no launcher.
    pub mpi: Option<bool>,
    /// True if the tasks of a step with `nodes` use NCCL, whose RAS is then asked if the step times out.
    pub ras: Option<bool>,
}

/// A service.
#[derive(Default, Deserialize, JsonSchema)]
pub struct ServeKeys {
    /// Verb: a service that is alive while the steps `after` it run. Needs `ready`.
    pub serve: Command,
    /// A pattern for the line with which the service says that it is ready.
    pub ready: Option<Pattern>,
    /// A command that runs afterwards, also on failure, timeout and Ctrl-C.
    pub cleanup: Option<Command>,
}

/// A table.
#[derive(Deserialize, JsonSchema)]
pub struct TableKeys {
    /// Verb: a table from the output of the run step `from`. A regex gives a row for each line
    /// that matches, with its named groups as fields.
    pub extract: PatternOr<Layout>,
    /// Read this file in the execution's folder, not the output streams.
    pub file: Option<Setting<String>>,
    /// A pattern for the start of a row. Other lines are no rows, and one that starts so but cannot
    /// be read gets a warning.
    pub row: Option<Pattern>,
    /// Patterns whose latest match adds its fields to later rows.
    #[serde(default)]
    pub carry: Vec<Pattern>,
    /// Patterns whose next match adds its fields to the rows before it.
    #[serde(default)]
    pub carry_back: Vec<Pattern>,
    /// A pattern for what a launcher or logger puts before each line, or '' for nothing. By default
    /// common prefixes are recognised.
    pub prefix: Option<Pattern>,
    /// The decimal sign of the log's numbers. The other sign then separates thousands.
    pub decimal: Option<Decimal>,
    /// Further fields, each an expression over the others.
    #[serde(default)]
    pub field: IndexMap<Name, Expression>,
    /// An expression that a row must satisfy to be kept. In a derived table it sees the medians.
    #[serde(rename = "where")]
    pub filter: Option<Expression>,
    /// Expressions that each kept row must satisfy, or its execution fails.
    #[serde(default)]
    pub verify: Vec<Verification>,
    /// The fields or params that identify a row. Sweep variables are keys already. A derived table
    /// with `keys` has a row for each group, whose other columns are lists.
    #[serde(default)]
    pub keys: Vec<Name>,
    /// How rows of one execution with equal keys become one. Without it they fail the execution.
    pub pool: Option<Pool>,
    /// The field that has the seconds since the program began its work. Rows with equal keys are then
    /// samples of one figure over time, which is plotted and must not sink.
    pub elapsed: Option<Name>,
    /// The sweep variable that tells how a figure is obtained, such as by which library. Hosts that
    /// differ in it are not held against one another.
    pub method: Option<Name>,
    /// The number of rows that each execution must give.
    pub rows: Option<Setting<Option<u32>>>,
    /// The number of rows that the program is asked for. An execution with fewer fails.
    pub planned_rows: Option<Setting<Option<u32>>>,
    #[serde(skip)]
    pub columns: ColumnKeys,
}

/// A table that is made from others.
#[derive(Deserialize, JsonSchema)]
pub struct DeriveKeys {
    /// Verb: a table made from this one, or from these, which are joined on the keys that they share.
    pub derive: OneOrMore,
    #[serde(rename = "where")]
    #[schemars(skip)]
    pub filter: Option<Expression>,
    #[schemars(skip)]
    pub keys: Option<Vec<Name>>,
    #[serde(skip)]
    pub columns: ColumnKeys,
}

/// The keys of every table.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ColumnKeys {
    /// The units of keys. A key in "B" is shown as 8 GiB.
    pub unit: IndexMap<Name, String>,
    /// The figures, by name. Defaults to every named group that is not a key, or to the metrics of the
    /// tables that it is derived from.
    pub metric: IndexMap<Name, Metric>,
    /// Text to show under the table, unless it comes out empty.
    pub note: Option<Setting<String>>,
    /// Expressions that every summary row must satisfy. A miss exits 3.
    pub assert: Vec<Assertion>,
    /// Names each value of a key that is worse than the median of all. Exits 3.
    pub peers: Option<Box<Peers>>,
    /// Published figures, shown as a percentage. `--within` makes them a gate.
    pub reference: Vec<Reference>,
}
