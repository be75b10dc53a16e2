//! `pipe run`

use std::path::{Path, PathBuf};

use super::flags::{PartFlags, RunFlags, ValueFlags};
use super::fleet::FleetFlags;
use super::output::OutputFlags;
use crate::analysis::Criteria;
use crate::app::fleet::FleetEnd;
use crate::app::library::Library;
use crate::app::request::RunRequest;
use crate::error::{Exit, Result};
use crate::exec::Finished;
use crate::model::{Options, Until};
use crate::record::Record;
use crate::render::junit::Junit;
use crate::render::progress::Progress;
use crate::render::tables::View;
use crate::store::redirects::Redirects;
use crate::template::shell;
use crate::{app, files, render, text};

/// Run recipes and print their tables
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe run memory
  pipe run recipes/nccl.toml --set algo=Ring --repeat 3
  pipe run all --within 5%       all built-in recipes that fit, against published figures
  pipe run hbm --hosts 'node[01-64]'       find the slow host, through ssh
  pipe run hbm --slurm --nodes 64 --gpus-per-node 8
  pipe run hbm --kubernetes --nodes all --image nvidia/cuda:12.8.1-devel-ubuntu24.04")]
pub struct Arguments {
    /// A recipe file, a built-in recipe's name, a bundle, `all`, or a folder, of which those that fit run
    #[arg(value_name = "RECIPE", required_unless_present_any = ["resume", "retest"])]
    recipes: Vec<PathBuf>,
    #[command(flatten)]
    values: ValueFlags,
    #[command(flatten)]
    part: PartFlags,
    /// Exit 3 if a published figure is missed, or a host is behind its peers, by more than this, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = text::parse_percent)]
    within: Option<f64>,
    /// Exit 3 in place of 5 for what is suspect, and ask for every recipe of a folder and every node of --nodes all
    #[arg(long)]
    strict: bool,
    /// Also apply the [spec] and the [check.NAME] tables of this file
    #[arg(long, value_name = "FILE", conflicts_with = "resume")]
    checks: Vec<PathBuf>,
    /// Take the medians of this run's passing hosts as the references, for each GPU model
    #[arg(long, value_name = "RUN", conflicts_with = "resume")]
    baseline: Option<PathBuf>,
    /// Measure the same again on a run's hosts that did not pass, and keep the others' results
    #[arg(long, value_name = "RUN", conflicts_with = "resume")]
    retest: Option<PathBuf>,
    /// Repeat each measurement until its 95% interval is within this of its mean, such as 1%
    #[arg(long, value_name = "PERCENT", value_parser = text::parse_percent, conflicts_with = "resume")]
    until: Option<f64>,
    /// With --until, the most executions of each point
    #[arg(long, value_name = "N", default_value_t = 30, requires = "until", value_parser = clap::value_parser!(u32).range(3..=100_000))]
    max_repeat: u32,
    /// Do only what is missing from a run that was stopped
    #[arg(long, value_name = "RUN", conflicts_with_all = ["out", "only", "repeat", "duration", "image", "fact", "assert", "fleet", "rebuild"])]
    resume: Option<PathBuf>,
    /// Take further flags from [profile.NAME] of the config file
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    #[command(flatten)]
    pub run: RunFlags,
    #[command(flatten)]
    view: OutputFlags,
    #[command(flatten)]
    fleet: FleetFlags,
}

pub fn run(mut arguments: Arguments, mirrors: Redirects) -> Result<Exit> {
    let retested = arguments.retest.as_deref().map(|run| Record::find(Some(run))).transpose()?;
    let mut placement = arguments.fleet.placement();
    let stopped = arguments.resume.as_deref().map(app::resume_fleet::find).transpose()?.flatten();
    if let Some(old) = retested.as_ref().or(stopped.as_ref()) {
        let earlier = app::retest::options(old)?;
        placement = arguments.fleet.take_earlier(earlier)?;
        if arguments.recipes.is_empty() {
            arguments.recipes.clone_from(&earlier.recipes);
        }
    }
    arguments.fleet.enter()?;

    let library = Library::sharing_machine(arguments.run.no_wait, render::say);
    let view = View::try_from(arguments.view)?;
    let (junit, out) = (arguments.run.junit.clone(), arguments.run.out.clone());
    // These are recipes with no steps, and a retest takes them over as it does the others.
    app::health::files_of_checks(&library, &arguments.checks)?;
    for file in arguments.checks {
        if !arguments.recipes.contains(&file) {
            arguments.recipes.push(file);
        }
    }
    let loaded = library.all(&arguments.recipes)?;
    let options = arguments.values.added_to(arguments.part.added_to(Options {
        recipes: arguments.recipes,
        placement,
        image: arguments.fleet.image.clone(),
        until: arguments.until.map(|within| Until { within, most: arguments.max_repeat }),
        within: arguments.within,
        strict: arguments.strict,
        baseline: arguments.baseline.as_deref().map(app::baseline::load).transpose()?,
        mirrors,
        ..arguments.run.into()
    }));
    let mut request =
        RunRequest { out, table: view.table.clone(), ..RunRequest::new(loaded, options) };
    if let Some(run) = arguments.resume.as_ref().filter(|_| stopped.is_none()) {
        request = app::resume::request(run, request)?;
    }
    let mut fleet = arguments.fleet.options()?;
    if let Some(old) = stopped {
        let old = Progress::during(|progress| app::fleet::collected(old, progress))?;
        let hosts = app::resume_fleet::hosts(&old)?;
        app::retest::take_options(&old, &mut request, "resume")?;
        // A list of hosts has their addresses too.
        if let Some(fleet) = fleet.as_mut().filter(|it| it.placement.hosts.is_none()) {
            fleet.narrow_to(&hosts);
        }
        request.resumed = Some(old);
    }
    if let Some(old) = retested {
        app::retest::take_options(&old, &mut request, "retest")?;
        let old = Progress::during(|progress| app::fleet::collected(old, progress))?;
        let criteria = Criteria { within: request.options.within, strict: request.options.strict };
        let old = Finished::judge(old, criteria);
        if !app::retest::prepare(&old.record, &old.assessment, &mut request, fleet.as_mut())? {
            let name = old.record.name();
            render::say(format!("every host of {name} has passed, so none is tested again"));
            if let Some(out) = &request.out {
                render::say(render::warning(&format!("{} is not written", out.display())));
            }
            return report(&old, junit.as_deref(), &view);
        }
    }
    let ended = Progress::during(|progress| match &fleet {
        Some(fleet) => app::fleet::run(fleet, request, progress),
        None => Ok(FleetEnd::Finished(app::run::run_until_settled(request, progress)?.into())),
    });
    match ended? {
        FleetEnd::Finished(finished) => report(&finished, junit.as_deref(), &view),
        FleetEnd::Submitted { job, folder } => Ok(say_submitted(&job, &folder)),
    }
}

pub fn say_submitted(job: &str, folder: &Path) -> Exit {
    let folder = shell::quote(&files::shown(folder)).to_string();
    render::say(format!("submitted job {job}; `pipe show {folder}` collects it"));
    Exit::Ok
}

/// Writes the JUnit file, prints the tables and the verdict, and gives the exit status.
fn report(finished: &Finished, junit: Option<&Path>, view: &View) -> Result<Exit> {
    let exit = save(finished, junit);
    if !finished.assessment.tables.is_empty()
        && view.format == render::Format::Table
        && console::user_attended()
    {
        render::say("");
    }
    render::run::print(&finished.record, &finished.assessment, view).map(|()| exit)
}

/// Tells of what could not be written, and gives the exit status.
pub fn save(finished: &Finished, junit: Option<&Path>) -> Exit {
    let Finished { record, assessment, unsaved } = finished;
    let junit = junit.and_then(|path| Junit::default().run(record, assessment).save(path).err());
    let mut exit = assessment.exit;
    for error in unsaved.iter().chain(&junit) {
        render::show_error(error);
        exit = exit.worst(Exit::Failed);
    }
    exit
}
