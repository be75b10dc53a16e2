//! `pipe run`

use std::path::PathBuf;
use std::sync::Arc;

use minijinja::Value;
use serde::{Deserialize, Serialize};

use super::fleet::Fleet;
use super::recipes::{self, Library, Loaded, Part, Planned, Values};
use crate::container::Kind;
use crate::error::{Error, Exit, Result};
use crate::exec::{self, Engine, FleetHost, Notice, Observer, Replay};
use crate::machine::facts::{self, Facts};
use crate::machine::quiet::Quiet;
use crate::plan::{Action, Plan, Selection, step_label};
use crate::process::stop;
use crate::record::snapshot::{self, Snapshot};
use crate::record::{self, Record, Recorder, Run};
use crate::render::progress::Progress;
use crate::render::tables::View;
use crate::render::{self, verdict};
use crate::store::Store;
use crate::table::Table;
use crate::{secrets, text};

/// Run recipes and print their tables
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe run memory
  pipe run recipes/nccl.toml --set algo=Ring --repeat 3
  pipe run all --within 5%       all built-in recipes that fit, against published figures
  pipe run hbm --hosts 'node[01-64]'       find the slow host, through ssh
  pipe run hbm --slurm --nodes 64 --gpus-per-node 8")]
pub struct Arguments {
    /// A recipe file, a built-in recipe's name, a bundle, `all`, or a folder, of which those that fit run
    #[arg(value_name = "RECIPE", required_unless_present = "resume")]
    pub recipes: Vec<PathBuf>,
    #[command(flatten)]
    pub values: Values,
    #[command(flatten)]
    pub part: Part,
    /// Exit 3 if a published figure is missed, or a host is behind its peers, by more than this, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = text::parse_percent)]
    pub within: Option<f64>,
    /// Repeat each measurement until its 95% interval is within this of its mean, such as 1%
    #[arg(long, value_name = "PERCENT", value_parser = text::parse_percent, conflicts_with = "resume")]
    pub until: Option<f64>,
    /// With --until, the most executions of each point
    #[arg(long, value_name = "N", default_value_t = 30, requires = "until", value_parser = clap::value_parser!(u32).range(3..=100_000))]
    pub max_repeat: u32,
    /// Do only what is missing from a run that was stopped
    #[arg(long, value_name = "RUN", conflicts_with_all = ["out", "only", "repeat", "duration", "wrap", "fact", "rebuild"])]
    pub resume: Option<PathBuf>,
    #[command(flatten)]
    pub manner: Manner,
    #[command(flatten)]
    pub view: View,
    #[command(flatten)]
    pub fleet: Fleet,
}

/// How a run is carried out.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
pub struct Manner {
    /// The record's folder, which must be new or empty [default: results/DATE-TIME-NAME]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Also write the steps and gates to this file as JUnit XML
    #[arg(long, value_name = "FILE", value_parser = render::junit::target())]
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
    /// Do not sample the GPUs and the CPU load during measurements
    #[arg(long)]
    pub no_telemetry: bool,
    /// Put this before the command of each measurement, such as 'taskset -c 0-3' or 'perf stat'
    #[arg(long, value_name = "COMMAND", value_parser = parse_wrapper)]
    pub wrap: Option<Wrapper>,
    /// Show the steps' output as it comes
    #[arg(short, long)]
    pub verbose: bool,
    #[command(flatten)]
    pub building: Building,
}

/// A program and its arguments. Clap would take a plain `Vec` for a flag that is repeated.
type Wrapper = Vec<String>;

fn parse_wrapper(text: &str) -> Result<Wrapper, String> {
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
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
pub struct Building {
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
    pub runtime: Option<Kind>,
}

impl Building {
    pub fn options(&self) -> exec::Options {
        let jobs = self.jobs.map_or_else(facts::cpu_count, usize::from);
        exec::Options {
            jobs,
            rebuild: self.rebuild,
            offline: self.offline,
            runtime: self.runtime,
            ..exec::Options::default()
        }
    }
}

/// A run that is ready to be planned.
pub struct Request {
    pub loaded: Vec<Loaded>,
    pub values: Values,
    pub selection: Selection,
    pub within: Option<f64>,
    pub until: Option<record::Until>,
    pub manner: Manner,
    pub replay: Replay,
    /// The record to go on with, in place of a new one.
    pub resumed: Option<Record>,
}

impl Request {
    /// What the record keeps of it.
    pub fn options(&self) -> record::Options {
        record::Options {
            only: self.selection.only.clone(),
            repeat: self.selection.repeat,
            duration_s: self.selection.duration.map(|time| time.as_secs_f64()),
            wrap: self.manner.wrap.clone().unwrap_or_default(),
            strict: recipes::any_is_strict(&self.loaded),
            within: self.within,
            until: self.until,
            fact: self.values.fact.clone(),
            runtime: self.manner.building.runtime,
        }
    }
}

/// A run that has ended.
pub struct Finished {
    pub record: Record,
    pub tables: Vec<Table>,
    pub exit: Exit,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let (library, view) = (Library::default(), arguments.view.clone());
    let (fleet, names) = (arguments.fleet.clone(), arguments.recipes.clone());
    let request = match arguments.resume.clone() {
        Some(run) => super::resume::request(&run, arguments, &library)?,
        None => Request {
            loaded: library.all(&arguments.recipes)?,
            values: arguments.values,
            selection: arguments.part.selection(),
            within: arguments.within,
            until: arguments
                .until
                .map(|within| record::Until { within, most: arguments.max_repeat }),
            manner: arguments.manner,
            replay: Replay::default(),
            resumed: None,
        },
    };
    if fleet.is_wanted() {
        return fleet.run(request, &names, &view);
    }
    carry_out(request, &view)?.print(&view)
}

impl Finished {
    pub(super) fn save_junit(&mut self, path: Option<&std::path::Path>) {
        if let Some(Err(error)) =
            path.map(|path| render::junit::save(path, &self.record, &self.tables))
        {
            render::show_error(&error);
            self.exit = self.exit.worst(Exit::Failed);
        }
    }

    pub fn print(&self, view: &View) -> Result<Exit> {
        if !self.tables.is_empty()
            && view.format == render::Format::Table
            && console::user_attended()
        {
            render::say("");
        }
        let printed = render::hosts::print(&self.record, &self.tables, view);
        render::say(format!("\n{}", verdict::of_run(&self.record, &self.tables, self.exit)));
        printed.map(|()| self.exit)
    }
}

/// Plans, checks and runs. An error means that nothing ran; what fails later is in the record.
pub fn carry_out(request: Request, view: &View) -> Result<Finished> {
    let (within, junit) = (request.within, request.manner.junit.clone());
    let (recorder, unready) = Progress::during(|progress| execute(request, view, progress, None))?;
    unready.iter().filter(|_| stop::requested().is_none()).for_each(render::show_error);
    let mut finished = finish(recorder, within, unready.map_or(Exit::Ok, |error| error.exit));
    finished.save_junit(junit.as_deref());
    Ok(finished)
}

/// Gives the unfinished record, and the error that kept the images from being ready, if one did.
pub(super) fn execute(
    request: Request,
    view: &View,
    observer: &dyn Observer,
    fleet_host: Option<&FleetHost>,
) -> Result<(Recorder, Option<Error>)> {
    let facts = Arc::new(Facts::new(&request.values.fact)?);
    let names: Vec<&str> = request.loaded.iter().map(|one| one.recipe.name.as_str()).collect();
    let quiet = Quiet::new(&names.join(", "), request.manner.no_wait);
    let recorded_options = request.options();
    let Request { loaded, values, selection, within, until, manner, replay, resumed } = request;
    let options = exec::Options {
        fail_fast: manner.fail_fast,
        no_telemetry: manner.no_telemetry,
        wrap: recorded_options.wrap.clone(),
        verbose: manner.verbose,
        until,
        ..manner.building.options()
    };

    let mut engine = Engine::new(Store::open()?, quiet, facts.clone(), options, observer);
    (engine.resolver.replay, engine.fleet_host) = (replay, fleet_host);
    engine.resolver.bundles = recipes::bundles(&loaded);
    let planned = recipes::plan(loaded, &facts, &values, &selection, &|plan| {
        if manner.locked {
            super::pin::check_locked(plan)?;
        }
        engine.preflight(plan, fleet_host)
    })?;
    view.check(
        planned.plans.iter().flat_map(|(_, plan)| &plan.tables).map(|table| &table.spec.heading),
    )?;
    check_within(within, planned.plans.iter().any(|(_, plan)| !plan.tables.is_empty()))?;
    engine.quiet.check()?;
    let recorder = match resumed {
        Some(record) => {
            super::resume::check_unchanged(&record, &planned, &engine)?;
            Recorder::resume(record)?
        }
        None => {
            Recorder::create(manner.out.as_deref(), describe(&planned, recorded_options, &facts))?
        }
    };
    // Also for a resumed run, which may have been killed before its copies were whole.
    for (_, plan) in &planned.plans {
        Snapshot::of(plan).write(plan.recipe(), &recorder.folder)?;
    }
    let unready =
        planned.plans.iter().try_for_each(|(_, plan)| engine.prepare_images(plan, &recorder)).err();
    for (_, plan) in planned.plans.iter().filter(|_| unready.is_none()) {
        announce(plan, planned.plans.len() > 1, observer);
        engine.run(plan, &recorder);
    }
    // Freeing a large plan piece by piece takes longer than finishing its record.
    std::mem::forget(planned);
    Ok((recorder, unready))
}

pub(super) fn check_within(within: Option<f64>, has_table: bool) -> Result<()> {
    match within {
        Some(_) if !has_table => {
            Err(Error::usage("--within has nothing to judge: there is no table"))
        }
        _ => Ok(()),
    }
}

pub(super) fn finish(recorder: Recorder, within: Option<f64>, so_far: Exit) -> Finished {
    let so_far = stop::requested().unwrap_or(so_far);
    let (tables, has_failures) =
        recorder.with_run(|run| (run.tables(within), run.failures().next().is_some()));
    let saved = recorder.save_tables(&tables);
    let failure = if has_failures || saved.is_err() { Exit::Failed } else { Exit::Ok };
    let mut exit = so_far.worst(failure).worst(record::judge(&tables));
    let (record, written) = recorder.finish(exit);
    if let Err(error) = written.and(saved) {
        render::show_error(&error.during("the record is not whole"));
        exit = exit.worst(Exit::Failed);
    }
    Finished { record, tables, exit }
}

fn announce(plan: &Plan, is_one_of_many: bool, observer: &dyn Observer) {
    const MOST_SKIPS: usize = 10;
    let say = |line: String| observer.notice(Notice::Message(&line));
    if is_one_of_many {
        say(console::style(format!("== {}", text::printable(&plan.recipe().name)))
            .for_stderr()
            .bold()
            .to_string());
    }
    plan.warnings().iter().for_each(|warning| say(render::diagnostic(warning)));
    for skip in plan.skipped.iter().take(MOST_SKIPS) {
        say(format!("{}: left out, as {}", step_label(&skip.step, &skip.variables), skip.reason));
    }
    if plan.skipped.len() > MOST_SKIPS {
        say(format!(
            "{} more are left out; the record lists them",
            plan.skipped.len() - MOST_SKIPS
        ));
    }
}

/// This process's arguments, without secrets.
pub(super) fn command_line() -> Vec<String> {
    let argument = |argument: std::ffi::OsString| {
        let argument = argument.to_string_lossy();
        let (flag, rest) =
            argument.strip_prefix("--set=").map_or(("", &*argument), |rest| ("--set=", rest));
        rest.split_once('=').map_or(secrets::mask(&argument), |(name, value)| {
            format!("{flag}{name}={}", secrets::mask_value(name, value))
        })
    };
    std::env::args_os().map(argument).collect()
}

/// All that is known of a run before it starts.
fn describe(planned: &Planned, options: record::Options, facts: &Facts) -> Run {
    let gpu_problems = facts.gpus_if_quick().map(|gpus| gpus.problems.clone()).unwrap_or_default();
    let facts = facts.all();
    let name = recipes::run_name(planned.plans.iter().map(|(_, plan)| plan.recipe()));
    let mut nodes = planned.plans.iter().flat_map(|(_, plan)| plan.graph.node_weights());
    let builds_on_host = nodes
        .any(|node| matches!(&node.action, Action::Build(build) if build.job.container.is_none()));
    Run {
        format: record::FORMAT,
        pipe: env!("CARGO_PKG_VERSION").to_owned(),
        name,
        command: command_line(),
        started: jiff::Timestamp::now(),
        options,
        facts,
        variables: exec::performance_variables(),
        build_variables: builds_on_host.then(exec::build_variables).unwrap_or_default(),
        recipes: planned.plans.iter().map(|(loaded, plan)| describe_recipe(loaded, plan)).collect(),
        left_out: planned.left_out.clone(),
        members: planned.members.clone(),
        cpu_affinity: facts::cpu_affinity(),
        gpu_problems,
        ..Run::default()
    }
}

pub fn describe_recipe(loaded: &Loaded, plan: &Plan) -> record::Recipe {
    fn masked(name: &str, value: &Value) -> Value {
        match (value.as_str(), crate::template::items(value)) {
            (Some(text), _) => secrets::mask_value(name, text).into(),
            (_, Some(items)) => items.iter().map(|item| masked(name, item)).collect(),
            _ => value.clone(),
        }
    }
    let (recipe, context) = (plan.recipe(), &plan.context);
    record::Recipe {
        name: recipe.name.clone(),
        description: recipe.description.clone(),
        path: loaded.path.as_ref().map(|path| path.display().to_string()),
        copy: Snapshot::of(plan).place(&recipe.files[0].path).display().to_string(),
        hash: snapshot::hash(recipe),
        params: context
            .params()
            .iter()
            .map(|(name, value)| (name.clone(), masked(name, value)))
            .collect(),
        set: context
            .set
            .iter()
            .map(|(name, text)| (name.clone(), secrets::mask_value(name, text)))
            .collect(),
        derived: recipe
            .params
            .keys()
            .filter(|name| context.follows_facts(name))
            .map(|name| name.text.clone())
            .collect(),
        suites: snapshot::suites(context),
        skipped: plan.skipped.clone(),
        tables: plan.tables.iter().map(|table| table.spec.clone()).collect(),
    }
}
