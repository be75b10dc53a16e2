//! `pipe bisect`

use std::path::PathBuf;

use super::flags::{BuildFlags, ValueFlags, Wrapper, parse_wrapper};
use crate::analysis::compare::DEFAULT_WITHIN;
use crate::app::bisect::{self, BisectRequest};
use crate::app::library::Library;
use crate::error::{Exit, Result};
use crate::model::Options;
use crate::render::progress::Progress;
use crate::store::redirects::Redirects;
use crate::{render, text};

/// Find the first commit that makes a figure worse, and print its hash. Exits 1 if there is none
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe bisect bench.toml v1.4..main
  pipe bisect nccl v2.27.7-1..v2.28.3-1 --source nccl_src --metric busbw

A bisection that was stopped goes on when you give the same command again.")]
pub struct Arguments {
    /// A recipe file or a built-in recipe's name
    recipe: PathBuf,
    /// A revision that is good, and a later one that is worse
    #[arg(value_name = "GOOD..BAD", value_parser = parse_range)]
    range: (String, String),
    /// The `clone` step whose commits are searched, if the recipe has several
    #[arg(long, value_name = "STEP")]
    source: Option<String>,
    /// Go only by this table, and run only what it needs
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    /// Go only by these metrics
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    metric: Vec<String>,
    /// The largest change between the ends that counts as the same [default: 5%]
    #[arg(long, value_name = "PERCENT", value_parser = text::parse_percent)]
    within: Option<f64>,
    #[command(flatten)]
    values: ValueFlags,
    /// The record's folder: a new one, or that of the same bisection [default: results/DATE-TIME-NAME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Measure even while another pipe is at work
    #[arg(long)]
    no_wait: bool,
    /// Do not sample the GPUs and the CPU load during measurements
    #[arg(long)]
    no_telemetry: bool,
    /// Put this before the command of each measurement, such as 'taskset -c 0-3'
    #[arg(long, value_name = "COMMAND", value_parser = parse_wrapper)]
    wrap: Option<Wrapper>,
    /// Bash that prepares the environment, such as 'module load cuda'
    #[arg(long, value_name = "COMMAND")]
    prelude: Vec<String>,
    /// Show the steps' output as it comes
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    pub build: BuildFlags,
}

/// As for git, an end that is left out is `HEAD`.
fn parse_range(text: &str) -> Result<(String, String), String> {
    let expected = "expected two revisions, as in v1.4..main";
    let (good, bad) = text.split_once("..").ok_or(expected)?;
    if good.starts_with('-') || bad.starts_with(['.', '-']) || text.contains(char::is_control) {
        return Err(expected.to_owned());
    }
    let [good, bad] = [good, bad].map(|end| if end.is_empty() { "HEAD" } else { end }.to_owned());
    Ok((good, bad))
}

pub fn run(arguments: Arguments, mirrors: Redirects) -> Result<Exit> {
    crate::fleet::prelude::enter(&arguments.prelude)?;
    let Arguments { out, no_wait, no_telemetry, wrap, verbose, build, .. } = arguments;
    let library = Library::default();
    let request = BisectRequest {
        loaded: library.one(&arguments.recipe)?,
        good: arguments.range.0,
        bad: arguments.range.1,
        source: arguments.source,
        table: arguments.table,
        metrics: arguments.metric,
        within: arguments.within.unwrap_or(DEFAULT_WITHIN),
        options: arguments.values.added_to(Options {
            no_wait,
            no_telemetry,
            wrap: wrap.unwrap_or_default(),
            verbose,
            mirrors,
            ..build.into()
        }),
        out,
    };
    let ended = Progress::during(|progress| bisect::run(request, progress))?;
    if let Some(error) = ended.error.filter(|error| !matches!(error.exit, Exit::Signal(_))) {
        render::show_error(&error);
    }
    render::bisect::print(&ended.finished.record, &ended.finished.assessment)?;
    ended.finished.exit()
}
