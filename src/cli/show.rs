//! `pipe show`

use std::path::PathBuf;

use super::flags::junit_file;
use super::output::OutputFlags;
use crate::analysis::{Criteria, assess};
use crate::app::{self, planning};
use crate::error::{Exit, Result};
use crate::record::Record;
use crate::render::junit::Junit;
use crate::render::progress::Progress;
use crate::render::tables::View;
use crate::{render, text};

/// Print the tables and the verdict of a past run, and exit as it did
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe show
  pipe show nccl --format csv       the latest run of the recipe nccl
  pipe show delivery --bad-hosts    the hosts that did not pass")]
pub struct Arguments {
    /// A record's folder or name, or a recipe's name for its latest run [default: the latest]
    run: Option<PathBuf>,
    /// Exit 3 if a published figure is missed, or a host is behind its peers, by more than this, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = text::parse_percent)]
    within: Option<f64>,
    /// Exit 3 in place of 5 for what is suspect, and ask for every recipe of a folder and every node of --nodes all
    #[arg(long)]
    strict: bool,
    /// Take the medians of this run's passing hosts as the references, for each GPU model
    #[arg(long, value_name = "RUN")]
    baseline: Option<PathBuf>,
    /// Print only the hosts that did not pass, one a line
    #[arg(long, conflicts_with_all = ["format", "table", "samples", "pivot"])]
    bad_hosts: bool,
    /// Also write the steps, gates and hosts to this file as JUnit XML
    #[arg(long, value_name = "FILE", value_parser = junit_file())]
    pub junit: Option<PathBuf>,
    #[command(flatten)]
    view: OutputFlags,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let Arguments { run, within, strict, baseline, bad_hosts, junit, view } = arguments;
    let (record, view) = (Record::find(run.as_deref())?, View::try_from(view)?);
    let mut record = Progress::during(|progress| app::fleet::collected(record, progress))?;
    if let Some(baseline) = baseline {
        record.run.options.baseline = Some(app::baseline::load(&baseline)?);
    }
    let assessment = assess(&record, Criteria { within, strict });
    let tables = &assessment.tables;
    planning::check_table(view.table.as_deref(), tables.iter().map(|table| &table.heading))?;
    view.check_pivot(tables)?;
    planning::check_within(within, !tables.is_empty() || record.is_incomplete())?;
    if let Some(path) = junit {
        Junit::default().run(&record, &assessment).save(&path)?;
    }
    if bad_hosts {
        render::run::print_bad_hosts(&assessment)?;
    } else {
        render::run::print(&record, &assessment, &view)?;
    }
    Ok(assessment.exit_when_shown())
}
