//! Runs recipes on this machine.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::library::{self, Loaded};
use super::planning::{self, Values};
use super::{describe, health, masked, pin, resume};
use crate::analysis::Criteria;
use crate::error::{Error, Exit, Result};
use crate::exec::{
    self, Engine, Failure, Finished, FleetHost, Label, Measure, Notice, Observer, Replay,
};
use crate::machine::facts::Facts;
use crate::machine::quiet::Quiet;
use crate::model::{self, Round, RuntimeKind, Until, step_label};
use crate::plan::{Plan, Selection};
use crate::process::stop;
use crate::process::thread::cpu_count;
use crate::record::snapshot::Snapshot;
use crate::record::{Record, Recorder};
use crate::secrets;
use crate::store::Store;

/// How a run is carried out. A fleet's hosts are sent these.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RunOptions {
    /// The record's folder.
    #[serde(skip)]
    pub out: Option<PathBuf>,
    pub locked: bool,
    pub fail_fast: bool,
    pub no_wait: bool,
    pub no_telemetry: bool,
    /// The image of the steps that name no container.
    pub image: Option<String>,
    /// Expressions over the facts that each host must satisfy.
    pub assert: Vec<String>,
    /// The program and arguments that go before each measurement.
    pub wrap: Option<Vec<String>>,
    pub verbose: bool,
    pub build: BuildOptions,
}

/// How sources and builds are made.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct BuildOptions {
    /// By default, the number of CPUs of the machine that builds.
    pub jobs: Option<u16>,
    pub rebuild: bool,
    pub offline: bool,
    pub runtime: Option<RuntimeKind>,
}

impl BuildOptions {
    pub fn for_engine(&self) -> exec::Options {
        exec::Options {
            jobs: self.jobs.map_or_else(cpu_count, usize::from),
            rebuild: self.rebuild,
            offline: self.offline,
            runtime: self.runtime,
            ..exec::Options::default()
        }
    }
}

/// A run that is ready to be planned.
#[derive(Default)]
pub struct Request {
    /// The recipes as the command line has them.
    pub names: Vec<PathBuf>,
    pub loaded: Vec<Loaded>,
    pub placement: model::Placement,
    pub values: Values,
    pub selection: Selection,
    pub criteria: Criteria,
    pub until: Option<Until>,
    /// The table that will be printed, so that a wrong name is refused before anything runs.
    pub table: Option<String>,
    pub options: RunOptions,
    pub replay: Replay,
    /// The record to go on with, in place of a new one.
    pub resumed: Option<Record>,
    pub baseline: Option<model::Baseline>,
    /// Present for a retest.
    pub earlier: Option<super::retest::Earlier>,
}

impl Request {
    /// The same run with only the executions of a round.
    pub fn for_round(&self, round: &Round) -> Request {
        let mut loaded = self.loaded.clone();
        loaded.retain(|one| round.has_recipe(&one.recipe.name));
        let mut values = self.values.clone();
        let recipes = || loaded.iter().flat_map(|one| one.recipe.with_suites());
        values.set.retain(|(name, _)| recipes().any(|recipe| recipe.param_set_by(name).is_some()));
        let only = round.steps.iter().map(|(_, step)| step.clone()).collect();
        let selection =
            Selection { only, repeat: Some(round.executions), ..self.selection.clone() };
        let mut options = self.options.clone();
        options.build.rebuild = false;
        Request { loaded, values, selection, options, ..Request::default() }
    }

    /// What the record keeps of it.
    pub fn recorded_options(&self) -> model::Options {
        let in_full = |name: &PathBuf| {
            std::path::absolute(name)
                .ok()
                .filter(|_| name.is_file() || name.components().count() > 1)
        };
        let set = self
            .values
            .set
            .iter()
            .map(|(name, value)| (name.clone(), secrets::mask_value(name, value)));
        let mut placement = self.placement.clone();
        placement.prelude = secrets::mask_words(&placement.prelude);
        placement.sbatch = secrets::mask_words(&placement.sbatch);
        model::Options {
            recipes: self.names.iter().map(|name| in_full(name).unwrap_or(name.clone())).collect(),
            set: set.collect(),
            assert: self.options.assert.clone(),
            no_telemetry: self.options.no_telemetry,
            locked: self.options.locked,
            offline: self.options.build.offline,
            placement,
            only: self.selection.only.clone(),
            repeat: self.selection.repeat,
            within: self.criteria.within,
            strict: self.criteria.strict || library::any_is_strict(&self.loaded),
            duration_s: self.selection.duration.map(|time| time.as_secs_f64()),
            wrap: self.options.wrap.clone().unwrap_or_default(),
            image: self.options.image.clone(),
            baseline: self.baseline.clone(),
            until: self.until,
            fact: self.values.fact.clone(),
            runtime: self.options.build.runtime,
        }
    }
}

/// Plans, checks and runs. An error means that nothing ran; what fails later is in the record.
pub fn run(request: Request, observer: &dyn Observer) -> Result<Finished> {
    let criteria = request.criteria;
    let (recorder, unready) = execute(request, observer, None)?;
    if let Some(error) = unready.as_ref().filter(|_| stop::requested().is_none()) {
        let label = &Label::named("images");
        observer.notice(Notice::Failed(Failure { label, error, command: None, logs: &[] }));
    }
    Ok(conclude(recorder, criteria, unready.as_ref()))
}

/// Runs, and then measures again the figures that are in doubt.
pub fn run_until_settled(request: Request, observer: &dyn Observer) -> Result<Finished> {
    let Request { loaded, values, selection, options, criteria, .. } = &request;
    let first = Request {
        loaded: loaded.clone(),
        values: values.clone(),
        selection: selection.clone(),
        options: options.clone(),
        ..Request::default()
    };
    let criteria = *criteria;
    exec::settle(run(request, observer)?, criteria, &mut ThisMachine { first, observer }, observer)
}

struct ThisMachine<'a> {
    first: Request,
    observer: &'a dyn Observer,
}

impl Measure for ThisMachine<'_> {
    fn measure(&mut self, round: &Round, first: &Record, folder: &Path) -> Result<()> {
        let mut request = self.first.for_round(round);
        request.options.out = Some(folder.to_owned());
        request.replay = masked::replay(first, &request.loaded, request.options.no_wait)?;
        run(request, self.observer)?.exit().map(drop)
    }
}

pub fn conclude(recorder: Recorder, criteria: Criteria, unready: Option<&Error>) -> Finished {
    let so_far = stop::requested().or(unready.map(|error| error.exit)).unwrap_or(Exit::Ok);
    exec::conclude(recorder, criteria, so_far, jiff::Timestamp::now())
}

/// Gives the unfinished record, and the error that kept the images from being ready, if one did.
pub(super) fn execute(
    request: Request,
    observer: &dyn Observer,
    fleet_host: Option<&FleetHost>,
) -> Result<(Recorder, Option<Error>)> {
    let recorded_options = request.recorded_options();
    let Request {
        loaded,
        values,
        selection,
        criteria,
        until,
        table,
        options,
        replay,
        resumed,
        earlier,
        ..
    } = request;
    let facts = Arc::new(Facts::new(&values.fact)?.seeing(super::health::sight(&loaded)));
    let names: Vec<&str> = loaded.iter().map(|one| one.recipe.name.as_str()).collect();
    let quiet = Quiet::new(&names.join(", "), options.no_wait);
    let for_engine = exec::Options {
        fail_fast: options.fail_fast,
        no_telemetry: options.no_telemetry,
        wrap: recorded_options.wrap.clone(),
        verbose: options.verbose,
        until,
        ..options.build.for_engine()
    };
    let store = match Store::open() {
        // Checks store nothing, and Slurm runs its health program without a HOME.
        Err(_) if loaded.iter().all(|one| one.recipe.steps.is_empty()) => {
            Store::at(&std::env::temp_dir())?
        }
        store => store?,
    };
    let mut engine = Engine::new(store, quiet, facts.clone(), for_engine, observer);
    engine.resolver.replay = replay;
    engine.resolver.bundles = library::bundles(&loaded);
    engine.fleet_host = fleet_host;

    let _image_in_place_of_host =
        options.image.as_deref().map(|it| engine.look_in(it)).transpose()?;
    let selection = Selection { image: options.image.clone(), ..selection };
    let planned = planning::plan(loaded, &facts, &values, &selection, &|plan| {
        if options.locked {
            pin::check_locked(plan)?;
        }
        engine.preflight(plan, fleet_host)
    })?;
    let tables = || planned.plans.iter().flat_map(|(_, plan)| &plan.tables);
    planning::check_table(table.as_deref(), tables().map(|table| &table.spec.heading))?;
    planning::check_within(criteria.within, tables().next().is_some())?;
    engine.quiet.check()?;

    let recorder = match resumed {
        Some(mut record) => {
            resume::check_unchanged(&record, &planned, &engine)?;
            record.run.options.within = recorded_options.within;
            record.run.options.strict |= recorded_options.strict;
            Recorder::resume(record)?
        }
        None => {
            let health = health::before(&planned, &options, &facts)?;
            let mut start = describe::run(&planned, recorded_options, &facts);
            start.health = health;
            start.retest = earlier.map(|earlier| earlier.retest);
            Recorder::create(options.out.as_deref(), start)?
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
    health::after(&recorder, &facts);
    Ok((recorder, unready))
}

fn announce(plan: &Plan, is_one_of_many: bool, observer: &dyn Observer) {
    const MOST_SKIPS: usize = 10;
    let say = |line: String| observer.notice(Notice::Message(&line));
    if is_one_of_many && !plan.recipe().steps.is_empty() {
        observer.notice(Notice::Recipe(&plan.recipe().name));
    }
    for warning in &plan.warnings() {
        observer.notice(Notice::Warning(warning));
    }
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
