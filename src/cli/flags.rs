//! The flags that several commands share, and the plain options that they stand for.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{PathBufValueParser, PossibleValuesParser, TypedValueParser};
use indexmap::IndexMap;

use crate::model::{Options, RuntimeKind};
use crate::render::Format;

/// The values that a recipe is given.
#[derive(clap::Args)]
pub struct ValueFlags {
    /// Give a param a value, read as its default's type. RECIPE.NAME is the param of one recipe
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    pub set: Vec<(String, String)>,
    /// Use this value in place of a fact of the machine, such as gpu.count=8
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    pub fact: Vec<(String, String)>,
}

/// Which part of a recipe runs, and how often.
#[derive(clap::Args)]
pub struct PartFlags {
    /// Only this step, what it needs, and its tables
    #[arg(long, value_name = "STEP", value_delimiter = ',')]
    pub only: Vec<String>,
    /// Execute every run step this many times, whatever its `repeat`
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub repeat: Option<u32>,
    /// Repeat every run step for this long, such as 10m, whatever its `duration`
    #[arg(long, value_name = "DURATION", value_parser = crate::text::parse_duration)]
    pub duration: Option<Duration>,
}

impl ValueFlags {
    pub fn added_to(self, options: Options) -> Options {
        Options { set: self.set, fact: self.fact, ..options }
    }
}

impl PartFlags {
    pub fn added_to(self, options: Options) -> Options {
        let duration_s = self.duration.map(|time| time.as_secs_f64());
        Options { only: self.only, repeat: self.repeat, duration_s, ..options }
    }
}

/// How a run is carried out.
#[derive(clap::Args)]
pub struct RunFlags {
    /// The record's folder, which must be new or empty [default: results/DATE-TIME-NAME]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Also write the steps and gates to this file as JUnit XML
    #[arg(long, value_name = "FILE", value_parser = junit_file())]
    pub junit: Option<PathBuf>,
    /// Refuse a branch, tag or image that `pipe pin` has not pinned
    #[arg(long)]
    pub locked: bool,
    /// Start nothing more after a failure
    #[arg(long)]
    pub fail_fast: bool,
    /// Measure even while another pipe is at work, and mark the results
    #[arg(long)]
    pub no_wait: bool,
    /// Do not sample the GPUs and the CPU load, and leave out the built-in health checks
    #[arg(long)]
    pub no_telemetry: bool,
    /// Exit 3 unless this is true of each host's facts, such as 'gpu.count == 8'
    #[arg(long, value_name = "EXPRESSION")]
    pub assert: Vec<String>,
    /// Put this before the command of each measurement, such as 'taskset -c 0-3' or 'perf stat'
    #[arg(long, value_name = "COMMAND", value_parser = parse_wrapper)]
    pub wrap: Option<Wrapper>,
    /// Show the steps' output as it comes
    #[arg(short, long)]
    pub verbose: bool,
    #[command(flatten)]
    pub build: BuildFlags,
}

/// A program and its arguments. Clap would take a plain `Vec` for a flag that is repeated.
pub type Wrapper = Vec<String>;

pub fn parse_wrapper(text: &str) -> Result<Wrapper, String> {
    let mut words = shlex::split(text).ok_or("a quote is not closed")?;
    let program = words.first_mut().ok_or("it names no program")?;
    // Each measurement starts in a folder of its own.
    if program.contains('/') {
        let absolute = std::path::absolute(&*program).map_err(|error| error.to_string())?;
        *program = absolute.display().to_string();
    }
    Ok(words)
}

/// How sources and builds are made.
#[derive(clap::Args)]
pub struct BuildFlags {
    /// The most build jobs at once, over all builds [default: the number of CPUs]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    pub jobs: Option<u16>,
    /// Build again what the store has
    #[arg(long)]
    pub rebuild: bool,
    /// Use no network: branches and tags are as last seen
    #[arg(long)]
    pub offline: bool,
    /// The container runtime [default: the first that works]
    #[arg(long, value_enum)]
    pub runtime: Option<RuntimeKind>,
}

impl From<RunFlags> for Options {
    fn from(flags: RunFlags) -> Options {
        Options {
            locked: flags.locked,
            fail_fast: flags.fail_fast,
            no_wait: flags.no_wait,
            no_telemetry: flags.no_telemetry,
            assert: flags.assert,
            wrap: flags.wrap.unwrap_or_default(),
            verbose: flags.verbose,
            ..flags.build.into()
        }
    }
}

impl From<BuildFlags> for Options {
    fn from(BuildFlags { jobs, rebuild, offline, runtime }: BuildFlags) -> Options {
        Options { jobs, rebuild, offline, runtime, ..Options::default() }
    }
}

impl clap::ValueEnum for Format {
    fn value_variants<'a>() -> &'a [Format] {
        &[Format::Table, Format::Csv, Format::Json, Format::Markdown]
    }

    fn to_possible_value(&self) -> Option<clap::builder::PossibleValue> {
        Some(clap::builder::PossibleValue::new(match self {
            Format::Table => "table",
            Format::Csv => "csv",
            Format::Json => "json",
            Format::Markdown => "markdown",
        }))
    }
}

impl clap::ValueEnum for RuntimeKind {
    fn value_variants<'a>() -> &'a [RuntimeKind] {
        RuntimeKind::ALL
    }

    fn to_possible_value(&self) -> Option<clap::builder::PossibleValue> {
        Some(self.name().into())
    }
}

/// Reads one of these names, and gives what it stands for.
pub fn one_of<T: Copy + Send + Sync + 'static>(
    choices: &[(&'static str, T)],
) -> impl TypedValueParser<Value = T> + use<T> {
    let choices = IndexMap::<&str, T>::from_iter(choices.iter().copied());
    PossibleValuesParser::new(choices.keys()).map(move |name| choices[name.as_str()])
}

/// Reads `NAME=VALUE`.
pub fn assignment(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

/// Not so /dev/stdout, even where it leads to a file.
pub fn is_plain_file(path: &Path) -> bool {
    path.is_file() && !path.starts_with("/dev") && !path.starts_with("/proc")
}

/// Reads the path of `--junit`, and refuses one whose content would be lost, as after a slip.
pub fn junit_file() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| {
        let is_own = || crate::files::is_replaceable(&path, "<testsuites name=\"pipe\"");
        let is_taken = path.is_dir() || is_plain_file(&path) && !is_own();
        if is_taken { Err("it exists and is not an XML file that pipe wrote") } else { Ok(path) }
    })
}
