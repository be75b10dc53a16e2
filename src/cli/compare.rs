//! `pipe compare`

use std::path::PathBuf;

use super::flags::junit_file;
use crate::analysis::Criteria;
use crate::analysis::compare::{DEFAULT_WITHIN, RunComparison, Terms};
use crate::app::compare::{self, Choice};
use crate::error::{Error, Exit, Result};
use crate::exec::Finished;
use crate::record::{self, Record};
use crate::render::junit::Junit;
use crate::render::tables::View;
use crate::{render, text};

/// Compare two runs, or the values of one key in a run. Exits 3 if a figure is worse or gone
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe compare                            the latest run against the one of that name before it
  pipe compare baseline latest --within 3%
  pipe compare baseline latest --format markdown
  pipe compare latest --by rev            each value of the key `rev` against its first")]
pub struct Arguments {
    /// A record's folder or name, a recipe's name for its latest run, or `latest`
    old: Option<PathBuf>,
    /// The run to set against it
    #[arg(conflicts_with = "by")]
    new: Option<PathBuf>,
    /// Compare within one run: each value of this key against its first, or against VALUE
    #[arg(long, value_name = "KEY[=VALUE]")]
    by: Option<String>,
    /// Also write the verdicts to this file as JUnit XML
    #[arg(long, value_name = "FILE", value_parser = junit_file())]
    pub junit: Option<PathBuf>,
    #[command(flatten)]
    flags: CompareFlags,
}

/// What is compared, how strictly, and how it is shown.
#[derive(clap::Args)]
pub struct CompareFlags {
    /// The largest change that counts as the same [default: 5%]
    #[arg(long, value_name = "PERCENT", value_parser = text::parse_percent)]
    within: Option<f64>,
    /// Exit 3 also if noise leaves it open whether a figure is worse
    #[arg(long)]
    strict: bool,
    /// Compare only these metrics
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    metric: Vec<String>,
    /// How to print tables
    #[arg(long, value_enum, default_value_t, help_heading = "Tables")]
    format: render::Format,
    /// Print only this table: STEP, RECIPE or RECIPE.STEP
    #[arg(long, value_name = "NAME", help_heading = "Tables")]
    table: Option<String>,
    /// Print each extracted row, in log order, in place of the summary
    #[arg(long, help_heading = "Tables")]
    samples: bool,
}

impl CompareFlags {
    pub fn split(self) -> (Choice, View) {
        let CompareFlags { within, strict, metric, format, table, samples } = self;
        let view = View { format, samples, table: table.clone(), ..View::default() };
        let terms = Terms { within: within.unwrap_or(DEFAULT_WITHIN), is_strict: strict };
        (Choice { table, metrics: metric, terms }, view)
    }
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let Arguments { old, new, by, junit, flags } = arguments;
    let (choice, view) = flags.split();
    let judge = |record| Finished::judge(record, Criteria::default());
    let (runs, sides) = if let Some(by) = by {
        let mut run = judge(Record::find(old.as_deref())?);
        (choice.by_key(&mut run, &by)?, vec![run])
    } else {
        let [old, new] = both_runs(old, new)?;
        let (mut old, mut new) = (judge(Record::open(&old)?), judge(Record::open(&new)?));
        (choice.between(&mut old, &mut new)?, vec![old, new])
    };
    print(&runs, "What differed", &view, sides)?;
    if let Some(path) = junit {
        Junit::default().comparison(&runs).save(&path)?;
    }
    Ok(runs.judgement().exit)
}

fn both_runs(old: Option<PathBuf>, new: Option<PathBuf>) -> Result<[PathBuf; 2]> {
    match (old, new) {
        (Some(old), Some(new)) => Ok([record::find(Some(&old))?, record::find(Some(&new))?]),
        (Some(_), None) => Err(Error::usage("one run is named, and nothing to compare it with")
            .help("name a second, such as `latest`, or compare within this one with --by KEY")),
        (None, _) => {
            let latest = Record::find(None)?;
            Ok([compare::baseline_for(&latest)?.folder, latest.folder])
        }
    }
}

/// Prints the comparison, or with `--samples` the values of its one or two `sides`.
pub fn print(runs: &RunComparison, title: &str, view: &View, sides: Vec<Finished>) -> Result<()> {
    if view.samples {
        let tables =
            sides.into_iter().map(|side| side.assessment.tables).reduce(compare::side_by_side);
        view.print(&Vec::from_iter(tables.iter().flatten()), None)?;
    } else {
        render::compare::print(runs, title, view)?;
    }
    render::compare::say_verdict(runs, view);
    Ok(())
}
