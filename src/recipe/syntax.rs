//! The keys of a recipe file. The schema is generated from these types, and their doc comments are
//! what editors show.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::setting::{
    Case, CaseTable, Command, Condition, Dynamic, Name, OrTable, Percent, Setting, Using,
};
use crate::model::{Better, Stat};
use crate::table::Pattern;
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
    /// A recipe to start from: a built-in's name, LIBRARY/NAME, or a path relative to this file. Tables merge key
    /// by key, and other values replace.
    pub extends: Option<Name>,
    /// Leave the recipe out of `pipe run all` and of a folder. It runs when it is named.
    pub on_request: bool,
    /// Judge each run of this recipe as `--strict` does.
    pub strict: bool,
    /// The hosts must be alike even in what does no harm, such as their firmware.
    pub uniform: bool,
    /// The recipes that this suite runs, by the name that each gets in tables and for `--set`.
    #[serde(rename = "use")]
    pub members: IndexMap<Name, Using<Member>>,
    /// Files, relative to this one, that add params, containers and steps.
    pub include: Vec<Name>,
    /// Values that `--set NAME=VALUE` can override.
    pub params: IndexMap<Name, OrTable<ParamTable>>,
    /// Named values, which no `--set` changes.
    #[serde(rename = "let")]
    #[schemars(with = "IndexMap<Name, NamedValue>")]
    pub named: IndexMap<Name, Dynamic>,
    /// Environment variables for every step.
    pub env: Using<Variables>,
    /// Commits and image digests, as written by `pipe pin`.
    pub pins: Pins,
    /// Containers that steps can run in, by name.
    pub container: IndexMap<Name, Using<Container>>,
    /// Health checks, by name. They add to the built-in ones, or change them.
    pub check: super::health::CheckTables,
    /// What each host must be made of, such as `gpu.count = 8`. `pipe spec` prints a host's own.
    pub spec: super::spec::SpecTable,
    /// The steps, by name. Each has exactly one verb.
    pub step: IndexMap<Name, StepTable>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ParamTable {
    /// The value without `--set`. Its type decides how `--set` is read.
    pub default: Option<Dynamic>,
    /// In place of `default`: the first of these that applies gives it.
    #[schemars(with = "Option<Vec<Case>>")]
    pub cases: Option<Dynamic>,
    /// What the param is for, shown by `pipe list RECIPE`.
    pub help: Option<String>,
    /// The only values that the param may have.
    pub choices: Option<Vec<Dynamic>>,
    /// Whether its value is masked in records, logs and messages. By default its name decides.
    pub secret: Option<bool>,
}

/// A recipe that a suite runs.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table such as { recipe = \"fio\" }")]
pub struct Member {
    /// A built-in's name, LIBRARY/NAME, or a path relative to this file. Defaults to the table's name.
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
    /// The reason to give where `when` is false, such as "it has one GPU". Defaults to the expression.
    pub otherwise: Option<String>,
    /// The folder of the file that names its recipe, from the suite's folder.
    #[serde(skip)]
    pub folder: std::path::PathBuf,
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

/// The place of a step in a file. Its keys depend on its verb, and are read later.
#[derive(Deserialize)]
#[serde(expecting = "a table with a verb such as `run`")]
pub struct StepTable {}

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
    /// What a finding calls it, in an operator's words, such as "memory bandwidth".
    pub title: Option<String>,
    /// The unit. A unit captured in the field `NAME_unit` is converted to it.
    pub unit: Option<String>,
    /// Which way is better. Defaults to higher for a rate and lower for a time.
    pub better: Option<Better>,
    /// An expression for the value, which can use earlier metrics. Defaults to the field of its name.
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
    /// The metrics that are compared. By default all are.
    #[serde(default)]
    pub metrics: Vec<Name>,
    /// An expression. False leaves the gate out.
    pub when: Option<Expression>,
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
#[expect(dead_code, reason = "the type is only for the schema")]
enum NamedValue {
    Cases(CaseTable),
    Plain(Dynamic),
}
