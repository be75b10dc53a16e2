//! The keys of a recipe file. The schema is generated from these types, and their doc comments are
//! what editors show.

use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::setting::{
    Assertion, Command, Condition, Dynamic, Name, Nodes, OrTable, PatternOr, PerGpu, Percent,
    Reference, Setting, Using, Verification,
};
use crate::model::{AssertSeverity, Better, Stat};
use crate::table::{Decimal, Pattern, Pool};
use crate::template::{Expression, NAMESPACES};

const COLUMNS: [&str; 5] = ["host", "hosts", "execution", "samples", "status"];
const LITERALS: [&str; 13] = [
    "true", "false", "none", "True", "False", "None", "and", "or", "not", "in", "is", "if", "else",
];

/// The names that no param, sweep variable or metric may have, and what has them.
pub(super) const RESERVED: [(&[&str], &str); 3] = [
    (&NAMESPACES, "a group of facts or other built-in names"),
    (&COLUMNS, "a column of every table"),
    (&LITERALS, "a word of the template language"),
];

pub fn is_reserved(name: &str) -> bool {
    RESERVED.iter().any(|(names, _)| names.contains(&name))
}

/// The metrics of `extract = { usage = true }`, with their units.
pub const USAGE_METRICS: [(&str, &str); 4] =
    [("wall_s", "s"), ("user_s", "s"), ("system_s", "s"), ("peak_mib", "MiB")];

pub type Variables = IndexMap<Name, Setting<Option<String>>>;
pub type Words = Setting<Vec<String>>;

/// A benchmark for `pipe`: what to fetch, build and run, and the tables to make of its output.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a recipe")]
#[schemars(title = "pipe recipe")]
pub struct File {
    /// The recipe's name in tables and records. Defaults to the file's stem.
    pub name: Option<Name>,
    /// One line on what the recipe measures.
    pub description: Option<String>,
    /// The version of the recipe format. Defaults to 1.
    pub format: Option<u32>,
    /// Expressions over facts and params that the machine must satisfy.
    pub requires: Vec<Condition>,
    /// The same for a run that has a build step. Unlike `requires`, they do not stop `pipe plan`.
    pub build_requires: Vec<Condition>,
    /// A recipe to start from: a built-in's name, or a path relative to this file. Tables merge key
    /// by key, and other values replace.
    pub extends: Option<Name>,
    /// Leave the recipe out of `pipe run all` and of a folder. It runs when it is named.
    pub on_request: bool,
    /// Judge each run of this recipe as `--strict` does.
    pub strict: bool,
    /// The recipes that this suite runs, by the name that each gets in tables and for `--set`.
    #[serde(rename = "use")]
    pub members: IndexMap<Name, Using<Member>>,
    /// Files, relative to this one, that add params, containers and steps.
    pub include: Vec<Name>,
    /// Values that `--set NAME=VALUE` can override.
    pub params: IndexMap<Name, OrTable<ParamTable>>,
    /// Environment variables for every step.
    pub env: Using<Variables>,
    /// Commits and image digests, as written by `pipe pin`.
    pub pins: Pins,
    /// Containers that steps can run in, by name.
    pub container: IndexMap<Name, Using<Container>>,
    /// Health checks, by name. They add to the built-in ones, or change them.
    pub check: super::health::CheckTables,
    /// The steps, by name. Each has exactly one verb.
    pub step: IndexMap<Name, Box<Using<Step>>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ParamTable {
    /// The value without `--set`. Its type decides how `--set` is read.
    pub default: Dynamic,
    /// What the param is for, shown by `pipe list RECIPE`.
    pub help: Option<String>,
    /// The only values that the param may have.
    pub choices: Option<Vec<Dynamic>>,
}

/// A recipe that a suite runs.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table such as { recipe = \"fio\" }")]
pub struct Member {
    /// A built-in's name, or a path relative to this file. Defaults to the table's name.
    pub recipe: Option<Name>,
    /// Values for its params. They can use the suite's params and the facts.
    pub set: IndexMap<Name, Dynamic>,
    /// Only these of its steps, what they need, and their tables.
    pub only: Vec<Name>,
    /// As `--within`, for this recipe alone, such as "20%".
    pub within: Option<Setting<Percent>>,
    /// A host that the recipe does not fit can still pass.
    pub optional: Option<Setting<bool>>,
    /// An expression. Where it is false, the recipe is not asked for.
    pub when: Option<Expression>,
}

/// An expression that must be true, and what to say if it is not.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConditionTable {
    /// The expression.
    pub test: Expression,
    /// What the user is told if it is false.
    pub message: Setting<String>,
}

/// An expression that each row must satisfy, and what a miss means.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VerifyTable {
    /// The expression.
    pub test: Expression,
    /// What the user is told if it is false.
    pub message: Setting<String>,
    /// What to do about a miss.
    pub action: Option<Setting<String>>,
    /// A miss shows a defect of the part, which a later execution that goes well does not clear.
    #[serde(default)]
    pub lasting: bool,
    /// The UUID of the GPU at fault, for a step that uses several.
    pub gpu: Option<Setting<String>>,
}

/// An expression that each summary row must satisfy, and what a miss means.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AssertTable {
    /// The expression.
    pub test: Expression,
    /// A `fault`, which is the default, exits 3. A miss that is only `suspect` exits 5.
    #[serde(default)]
    pub severity: AssertSeverity,
    /// What the user is told if it is false. Defaults to the values that it uses.
    pub message: Option<Name>,
    /// What to do about a miss.
    pub action: Option<Name>,
}

#[derive(Default, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table of pins")]
pub struct Pins {
    /// The commit of each branch or tag, by `"URL REVISION"`.
    pub git: IndexMap<String, String>,
    /// The digest or ID of each image, by its name.
    pub image: IndexMap<String, String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `image`")]
pub struct Container {
    /// The image's name. For Apptainer, also a .sif file or a folder.
    pub image: Setting<String>,
    /// Give the container this machine's GPUs, by the vendor's documented flags.
    pub gpus: Option<Setting<bool>>,
    /// A command that runs once, as root. The resulting image is cached.
    pub setup: Option<Command>,
    /// The IPC namespace, such as "host".
    pub ipc: Option<Setting<String>>,
    /// The network, such as "host" or "none".
    pub network: Option<Setting<String>>,
    /// Run with all privileges.
    pub privileged: Option<Setting<bool>>,
    /// Host devices to pass in, as `PATH` or `PATH:PATH_INSIDE`.
    pub devices: Option<Words>,
    /// Further groups. A name is looked up on the host.
    pub group_add: Option<Words>,
    /// Further capabilities, such as "SYS_PTRACE".
    pub cap_add: Option<Words>,
    /// Security options, such as "seccomp=unconfined".
    pub security_opt: Option<Words>,
    /// Host paths to mount, as `PATH`, `PATH:PATH_INSIDE` or either with `:ro`.
    pub mounts: Option<Words>,
    /// Environment variables inside the container.
    #[serde(default)]
    pub env: Variables,
    /// The user inside: "root", a name or `UID:GID`. Defaults to the caller.
    pub user: Option<Setting<String>>,
    /// Further arguments for the runtime, passed as they are.
    pub args: Option<Words>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table with a verb such as `run`")]
pub struct Step {
    /// Verb: a git repository to fetch, by URL or by path from the recipe.
    pub clone: Option<Setting<String>>,
    /// Verb: a file or folder, relative to the recipe, less what git ignores.
    pub files: Option<Setting<String>>,
    /// Verb: a file to fetch, unpacked if it is an archive. Needs `sha256`.
    pub download: Option<Setting<String>>,
    /// Verb: configure into `build/` with these definitions, then build. Cached.
    pub cmake: Option<IndexMap<Name, Dynamic>>,
    /// Verb: parallel `make` with these targets and variables. Cached.
    pub make: Option<Words>,
    /// Verb: any other build command. Cached.
    pub build: Option<Command>,
    /// Verb: a measurement. Never cached, and alone on the machine.
    pub run: Option<Command>,
    /// Verb: a service that is alive while the steps `after` it run. Needs `ready`.
    pub serve: Option<Command>,
    /// Verb: a table from the output of the run step `from`. A regex gives a row for each line
    /// that matches, with its named groups as fields.
    pub extract: Option<PatternOr<Layout>>,

    /// The step whose tree this one starts from, or whose output an extract step reads.
    pub from: Option<Name>,
    /// Steps that must succeed first, if they are planned.
    pub after: Vec<Name>,
    /// An expression. False leaves out the step, or this point of its sweep, and what uses it.
    pub when: Option<Expression>,
    /// Values to repeat the step over. Keys multiply, and a key such as "m,n,k" zips its names.
    pub sweep: IndexMap<Name, OrTable<Range>>,

    /// The commit, branch or tag to check out. Defaults to the repository's HEAD. "WORKTREE" is a
    /// local checkout with its uncommitted changes.
    pub checkout: Option<Setting<String>>,
    /// False leaves the submodules out.
    pub submodules: Option<Setting<bool>>,
    /// The SHA-256 that the download must have.
    pub sha256: Option<Setting<String>>,
    /// The cmake targets to build. Defaults to all.
    pub targets: Option<Words>,

    /// Environment variables. One whose value is none is unset.
    pub env: Variables,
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

    /// Files that must exist after the build.
    pub outputs: Option<Words>,
    /// Files or folders outside the build's tree whose content joins the key.
    pub inputs: Option<Words>,
    /// The build works from any path, on any machine with the same CPU and GPU architecture whose
    /// libraries suffice. A fleet builds it once, and `pipe bundle --builds` packs it.
    pub portable: Option<Setting<bool>>,
    /// Variables of the caller that the build or container sees. They join the key.
    pub pass_env: Option<Words>,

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
    pub expect: Vec<Pattern>,
    /// Patterns that must match no line of either stream.
    pub reject: Vec<Pattern>,
    /// Patterns for lines that are shown as warnings under the table.
    pub warn: Vec<Pattern>,
    /// Shared libraries, by a name such as "libfoo.so". The record says which file was loaded, and
    /// the execution fails if that lies outside the folder given. An empty folder allows any.
    pub libraries: IndexMap<Name, Setting<String>>,
    /// Things to keep in the run's record, such as a version: by name, a pattern whose first group
    /// finds it in the output.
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
    /// Run once across several machines: a number, "all" or "pairs".
    pub nodes: Option<Setting<Nodes>>,
    /// How many tasks start on each machine of a step with `nodes`. Defaults to 1.
    pub tasks_per_node: Option<Setting<u32>>,
    /// False if the tasks of a step with `nodes` find one another by address, and need no launcher.
    pub mpi: Option<bool>,
    /// A pattern for the line with which the service says that it is ready.
    pub ready: Option<Pattern>,

    /// Read this file in the execution's folder, not the output streams.
    pub file: Option<Setting<String>>,
    /// A pattern for the start of a row. Other lines are no rows, and one that starts so but cannot
    /// be read gets a warning.
    pub row: Option<Pattern>,
    /// Patterns whose latest match adds its fields to later rows.
    pub carry: Vec<Pattern>,
    /// Patterns whose next match adds its fields to the rows before it.
    pub carry_back: Vec<Pattern>,
    /// A pattern for what a launcher or logger puts before each line, or '' for nothing. By default
    /// common prefixes are recognised.
    pub prefix: Option<Pattern>,
    /// The decimal sign of the log's numbers. The other sign then separates thousands.
    pub decimal: Option<Decimal>,
    /// Further fields, each an expression over the others.
    pub field: IndexMap<Name, Expression>,
    /// An expression that a row must satisfy to be kept.
    #[serde(rename = "where")]
    pub filter: Option<Expression>,
    /// Expressions that each kept row must satisfy, or its execution fails.
    pub verify: Vec<Verification>,
    /// The fields or params that identify a row. Sweep variables are keys already.
    pub keys: Vec<Name>,
    /// The units of keys. A key in "B" is shown as 8 GiB.
    pub unit: IndexMap<Name, String>,
    /// The measured values, by name. Defaults to every named group that is not a key.
    pub metric: IndexMap<Name, Metric>,
    /// How rows of one execution with equal keys become one. Without it they fail the execution.
    pub pool: Option<Pool>,
    /// The number of rows that each execution must give.
    pub rows: Option<Setting<Option<u32>>>,
    /// The number of rows that the program is asked for. An execution with fewer fails.
    pub planned_rows: Option<Setting<Option<u32>>>,
    /// Text to show under the table, unless it comes out empty.
    pub note: Option<Setting<String>>,
    /// Expressions that every summary row must satisfy. A miss exits 3.
    pub assert: Vec<Assertion>,
    /// Names each value of a key that is worse than the median of all. Exits 3.
    pub peers: Option<Box<Peers>>,
    /// Published figures, shown as a percentage. `--within` makes them a gate.
    pub reference: Vec<Reference>,
}

/// Numbers from `start` to `end`, which is always included.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Range {
    /// The first value.
    pub start: Dynamic,
    /// The last value.
    pub end: Dynamic,
    /// What is added each time. Defaults to 1.
    pub step: Option<Dynamic>,
    /// What each value is multiplied by, in place of `step`.
    pub factor: Option<Dynamic>,
}

/// A layout of output other than one row to a matching line.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    /// A pattern for a header line. Each later line with as many cells is a row.
    pub header: Option<Pattern>,
    /// A pattern for the line of a matrix's column labels. Each cell below it is a row with the
    /// fields `row`, `column` and `value`. A blank line ends the matrix.
    pub matrix: Option<Pattern>,
    /// What separates the cells of a header or matrix. Defaults to white space. Two spaces mean two
    /// or more, for cells that hold single ones.
    pub separator: Option<String>,
    /// Field names to use in place of the header's own.
    pub columns: Option<Vec<Name>>,
    /// The name of a column that takes the rest of the line if it is the header's last.
    pub rest: Option<Name>,
    /// A pattern for the rows that come before any header, as in a log whose start is cut off.
    pub without_header: Option<Pattern>,
    /// A JSON pointer to the rows, such as "/jobs", or "" for the whole document.
    pub json: Option<Name>,
    /// A command that is given the output and prints CSV with a header.
    pub command: Option<Command>,
    /// One row for each execution, with the time and memory that the step's own processes used:
    /// `wall_s`, `user_s`, `system_s` and `peak_mib`.
    #[serde(default)]
    pub usage: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table such as { unit = \"GB/s\" }")]
pub struct Metric {
    /// The unit. A unit captured in the field `NAME_unit` is converted to it.
    pub unit: Option<String>,
    /// Which way is better. Defaults to higher for a rate and lower for a time.
    pub better: Option<Better>,
    /// An expression for the value. Defaults to the field of the metric's name.
    pub value: Option<Expression>,
    /// Summary columns `NAME_STAT`, in place of the median under the metric's own name.
    pub stats: Vec<Stat>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `over` and `within`")]
pub struct Peers {
    /// The key whose values are compared, such as "device".
    pub over: Name,
    /// How much worse than the median a value may be, such as "5%".
    pub within: Setting<Percent>,
    /// An expression. False leaves the gate out.
    pub when: Option<Expression>,
}
