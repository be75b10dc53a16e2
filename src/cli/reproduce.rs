//! `pipe reproduce`

use std::path::PathBuf;

use super::compare::CompareFlags;
use super::flags::{RunFlags, ValueFlags};
use super::fleet::FleetFlags;
use crate::analysis::Criteria;
use crate::app;
use crate::app::fleet::FleetEnd;
use crate::app::library::Library;
use crate::app::request::RunRequest;
use crate::error::{Error, Exit, Result};
use crate::exec::Finished;
use crate::model::Options;
use crate::record::Record;
use crate::render::junit::Junit;
use crate::render::progress::Progress;
use crate::render::{self, say};
use crate::store::redirects::Redirects;

/// Run a record again with the same commits, images and params, and compare the two
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe reproduce results/20260101-120000-nccl
  pipe reproduce their-run --repeat 5 --within 3% --format markdown
  pipe reproduce their-run --bundle nccl.bundle      with no network
  pipe reproduce fleet-run --hosts 'node[01-04]'")]
pub struct Arguments {
    /// A record's folder or name, a recipe's name for its latest run, or `latest`
    run: PathBuf,
    /// Take the sources from this bundle, in place of their repositories
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    #[command(flatten)]
    values: ValueFlags,
    /// Execute every run step this many times [default: as in that run]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    repeat: Option<u32>,
    #[command(flatten)]
    pub flags: RunFlags,
    #[command(flatten)]
    compare: CompareFlags,
    #[command(flatten)]
    fleet: FleetFlags,
}

pub fn run(arguments: Arguments, mirrors: Redirects) -> Result<Exit> {
    let Arguments { run, bundle, values, repeat, flags, compare, fleet } = arguments;
    fleet.enter()?;
    let (junit, (choice, view)) = (flags.junit.clone(), compare.split());
    let (placement, image, fleet) = (fleet.placement(), fleet.image.clone(), fleet.options()?);
    if fleet.as_ref().is_some_and(|fleet| fleet.detach) {
        return Err(Error::usage("--detach would leave no results to compare"));
    } else if crate::bundle::is_bundle(&run) {
        return Err(Error::usage(format!("{} is a bundle, which has no results", run.display()))
            .help("name a record, and give the bundle with --bundle"));
    }
    let mut old = Finished::judge(Record::find(Some(&run))?, Criteria::default());
    let library = Library::sharing_machine(flags.no_wait, say);
    let bundle = bundle.map(|path| library.unpack(&path)).transpose()?;
    let mut new = Progress::during(|progress| {
        let out = flags.out.clone();
        let given = values.added_to(Options { repeat, placement, image, mirrors, ..flags.into() });
        let request =
            RunRequest { out, ..app::reproduce::request(&old.record, given, bundle, progress)? };
        choice.check(old.assessment.tables.iter().map(|table| &table.heading))?;
        let Some(fleet) = &fleet else { return app::run::run_until_settled(request, progress) };
        match app::fleet::run(fleet, request, progress)? {
            FleetEnd::Finished(finished) => Ok(*finished),
            FleetEnd::Submitted { job, .. } => {
                Err(Error::failed(format!("job {job} has not ended")))
            }
        }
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
    app::compare::keep_typical_hosts(&mut old, &new);
    let mut runs = choice.between(&mut old, &mut new)?;
    runs.add_verdict_of(&new.assessment);
    runs.refuse_large_gains(&old.assessment, &new.assessment)?;
    super::compare::print(&runs, "What could not be held equal", &view, vec![old, new])?;
    if let Some(path) = junit {
        cases.comparison(&runs).save(&path)?;
    }
    Ok(exit.worst(runs.judgement().exit))
}
