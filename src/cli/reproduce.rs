//! `pipe reproduce`

use std::path::PathBuf;

use super::compare::CompareFlags;
use super::flags::{RunFlags, ValueFlags};
use crate::analysis::Criteria;
use crate::app;
use crate::app::request::RunRequest;
use crate::error::{Exit, Result};
use crate::exec::Finished;
use crate::model::Options;
use crate::record::Record;
use crate::render::junit::Junit;
use crate::render::progress::Progress;
use crate::render::{self, say};

/// Run a record again with the same commits, images and params, and compare the two
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe reproduce results/20260101-120000-nccl
  pipe reproduce their-run --repeat 5 --within 3% --format markdown")]
pub struct Arguments {
    /// A record's folder or name, a recipe's name for its latest run, or `latest`
    run: PathBuf,
    #[command(flatten)]
    values: ValueFlags,
    /// Execute every run step this many times [default: as in that run]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    repeat: Option<u32>,
    #[command(flatten)]
    pub flags: RunFlags,
    #[command(flatten)]
    compare: CompareFlags,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let Arguments { run, values, repeat, flags, compare } = arguments;
    let (junit, (choice, view)) = (flags.junit.clone(), compare.split());
    let mut old = Finished::judge(Record::find(Some(&run))?, Criteria::default());
    let mut new = Progress::during(|progress| {
        let out = flags.out.clone();
        let given = values.added_to(Options { repeat, ..flags.into() });
        let request = RunRequest { out, ..app::reproduce::request(&old.record, given, progress)? };
        choice.check(old.assessment.tables.iter().map(|table| &table.heading))?;
        app::run::run_until_settled(request, progress)
    })?;
    let exit = super::run::save(&new, junit.as_deref());
    render::run::say_verdict(&new.record, &new.assessment);
    say("");
    if new.record.is_incomplete()
        || old.assessment.tables.is_empty() && new.assessment.tables.is_empty()
    {
        return Ok(exit);
    }
    let cases = Junit::default().run(&new.record, &new.assessment);
    let mut runs = choice.between(&mut old, &mut new)?;
    runs.add_verdict_of(&new.assessment);
    super::compare::print(&runs, "What could not be held equal", &view, [old, new])?;
    if let Some(path) = junit {
        cases.comparison(&runs).save(&path)?;
    }
    Ok(exit.worst(runs.judgement().exit))
}
