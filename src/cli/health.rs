//! `pipe health`

use std::path::PathBuf;

use super::flags::{self, ValueFlags};
use super::fleet::FleetFlags;
use super::output::{OUTPUTS, Output};
use crate::app::fleet::FleetEnd;
use crate::app::library::Library;
use crate::app::request::RunRequest;
use crate::error::{Error, Exit, Result};
use crate::exec::{Notice, Observer};
use crate::model::Options;
use crate::render::progress::Progress;
use crate::render::tables::View;
use crate::{app, render};

/// The other exports have only the figures of tables.
const UP_TO_PROMETHEUS: &[(&str, Output)] = OUTPUTS.split_at(5).0;

/// Check the GPUs, the network ports and the kernel log, without measuring
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe health
  pipe health --hosts 'node[01-64]' --assert 'gpu.count == 8'
  pipe health --quiet            for Slurm's HealthCheckProgram or a prolog")]
pub struct Arguments {
    /// Exit 3 unless this is true of each host's facts, such as 'gpu.count == 8'
    #[arg(long, value_name = "EXPRESSION")]
    assert: Vec<String>,
    /// Also apply the [spec] and the [check.NAME] tables of this file
    #[arg(long, value_name = "FILE")]
    checks: Vec<PathBuf>,
    /// Exit 3 for a suspect host, also with --quiet
    #[arg(long)]
    strict: bool,
    /// For schedulers: print only the reason for each host that does not pass, and exit 0 for a suspect one
    #[arg(short, long, conflicts_with = "format")]
    quiet: bool,
    /// How to print the result
    #[arg(long, default_value = "table", value_parser = flags::one_of(UP_TO_PROMETHEUS))]
    format: Output,
    /// Keep a record in this folder, which must be new or empty
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Also write the result to this file as JUnit XML
    #[arg(long, value_name = "FILE", value_parser = flags::junit_file())]
    pub junit: Option<PathBuf>,
    #[command(flatten)]
    values: ValueFlags,
    #[command(flatten)]
    fleet: FleetFlags,
}

struct Silent;

impl Observer for Silent {
    fn notice(&self, _: Notice) {}
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    arguments.fleet.enter()?;
    let (library, fleet) = (Library::default(), arguments.fleet.options()?);
    let mut temporary = None;
    if arguments.out.is_none() {
        if fleet.as_ref().is_some_and(|fleet| fleet.detach) {
            return Err(Error::usage("--detach needs --out, for the record that it leaves"));
        }
        let is_for_slurm = fleet.as_ref().is_some_and(|fleet| fleet.placement.slurm);
        temporary = Some(app::health::temporary_folder(is_for_slurm)?);
    }
    let options = arguments.values.added_to(Options {
        assert: arguments.assert,
        strict: arguments.strict,
        no_wait: true,
        ..Options::default()
    });
    let request = RunRequest {
        out: temporary.as_ref().map(|folder| folder.path().to_owned()).or(arguments.out),
        ..RunRequest::new(app::health::recipes(&library, &arguments.checks)?, options)
    };
    let check = |observer: &dyn Observer| match &fleet {
        Some(fleet) => app::fleet::run(fleet, request, observer),
        None => Ok(FleetEnd::Finished(app::run::run(request, observer)?.into())),
    };
    let ended = if arguments.quiet { check(&Silent) } else { Progress::during(|it| check(it)) };
    let mut finished = match ended? {
        FleetEnd::Finished(finished) => finished,
        FleetEnd::Submitted { job, folder } => return Ok(super::run::say_submitted(&job, &folder)),
    };

    let exit = super::run::save(&finished, arguments.junit.as_deref());
    if temporary.is_some() {
        finished.record.folder.clear();
    }
    if arguments.quiet {
        render::health::print_reasons(&finished.record, &finished.assessment)?;
    } else {
        let (format, export) = arguments.format;
        let view = View { format, export, ..View::default() };
        render::health::print(&finished.record, &finished.assessment, &view)?;
    }
    // A scheduler drains a node on any status but 0.
    Ok(if arguments.quiet && exit == Exit::Suspect { Exit::Ok } else { exit })
}
