//! Runs recipes on this machine.

use std::path::Path;
use std::sync::Arc;

use super::request::{RunRequest, fetching};
use super::{describe, health, library, masked, pin, planning, resume};
use crate::error::{Error, Exit, Result};
use crate::exec::{self, Engine, Finished, FleetHost, Measure, Notice, Observer};
use crate::machine::facts::Facts;
use crate::machine::quiet::Quiet;
use crate::model::{FurtherRound, Options, step_label};
use crate::plan::{Action, Plan, Selection};
use crate::process::stop;
use crate::record::snapshot::Snapshot;
use crate::record::{Record, Recorder};
use crate::store::Store;

/// Plans, checks and runs. An error means that nothing ran; what fails later is in the record.
pub fn run(request: RunRequest, observer: &dyn Observer) -> Result<Finished> {
    let (recorder, unready) = execute(request, observer, None)?;
    if let Some(error) = unready.as_ref().filter(|_| stop::requested().is_none()) {
        observer.notice(Notice::failed("images", error, Vec::new()));
    }
    Ok(conclude(recorder, unready.as_ref()))
}

/// Runs, and then measures again the figures that are in doubt.
pub fn run_until_settled(request: RunRequest, observer: &dyn Observer) -> Result<Finished> {
    let (loaded, options) = (request.loaded.clone(), request.options.clone());
    let mut machine = ThisMachine { loaded, options, observer };
    exec::settle(run(request, observer)?, &mut machine, observer)
}

struct ThisMachine<'a> {
    loaded: Vec<library::Loaded>,
    options: Options,
    observer: &'a dyn Observer,
}

impl Measure for ThisMachine<'_> {
    fn measure(&mut self, round: &FurtherRound, first: &Record, folder: &Path) -> Result<()> {
        let mut request = RunRequest::new(self.loaded.clone(), self.options.clone());
        request.narrow_to(round);
        request.out = Some(folder.to_owned());
        request.replay = masked::replay(first, &request.loaded, request.options.no_wait)?;
        run(request, self.observer)?.exit().map(drop)
    }
}

pub fn conclude(recorder: Recorder, unready: Option<&Error>) -> Finished {
    let so_far = stop::requested().or(unready.map(|error| error.exit)).unwrap_or(Exit::Ok);
    exec::conclude(recorder, so_far, jiff::Timestamp::now())
}

/// Gives the unfinished record, and the error that kept the images from being ready, if one did.
pub(super) fn execute(
    request: RunRequest,
    observer: &dyn Observer,
    fleet_host: Option<&FleetHost>,
) -> Result<(Recorder, Option<Error>)> {
    let recorded_options = request.recorded_options();
    let RunRequest { loaded, options, out, table, replay, resumed, earlier, hosts, own_host } =
        request;
    let facts = Arc::new(Facts::new(&options.fact)?.seeing(super::health::sight(&loaded)));
    let names: Vec<&str> = loaded.iter().map(|one| one.recipe.name.as_str()).collect();
    let quiet = Quiet::new(&names.join(", "), options.no_wait);
    let store = match Store::open() {
        // Checks store nothing, and Slurm runs its health program without a HOME.
        Err(_) if loaded.iter().all(|one| one.recipe.steps.is_empty()) => {
            Store::at(&std::env::temp_dir())?
        }
        store => store?,
    };
    let mut engine = Engine::new(store, quiet, facts.clone(), options.clone(), observer);
    engine.resolver.replay = replay;
    engine.resolver.bundles = library::bundles(&loaded);
    engine.fleet_host = fleet_host;

    if let Some(image) = &options.image {
        facts.software.look_in(engine.look_in(image)?)?;
    }
    let selection = Selection { hosts, own_host, ..Selection::from(&options) };
    let planned = planning::plan(loaded, &facts, &options.set, &selection, &|plan| {
        if options.locked {
            pin::check_locked(plan)?;
        }
        engine.preflight(plan, fleet_host)?;
        offer_hashes(&engine, plan)
    })?;
    let tables = || planned.plans.iter().flat_map(|(_, plan)| plan.specs());
    planning::check_table(table.as_deref(), tables().map(|spec| &spec.heading))?;
    planning::check_within(options.within, tables().next().is_some())?;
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
            Recorder::create(out.as_deref(), start)?
        }
    };
    // Also for a resumed run, which may have been killed before its copies were whole.
    for (_, plan) in &planned.plans {
        Snapshot::for_plan(plan).write(plan.recipe(), &recorder.folder)?;
    }
    let unready =
        planned.plans.iter().try_for_each(|(_, plan)| engine.prepare_images(plan, &recorder)).err();
    if unready.is_none() {
        let plans = Vec::from_iter(planned.plans.iter().map(|(_, plan)| plan));
        let are_many = plans.len() > 1;
        if are_many && plans.iter().any(|plan| !plan.recipe().steps.is_empty()) {
            observer.notice(Notice::EndsWithOverview);
        }
        engine.run(&plans, &recorder, &|plan| announce(plan, are_many, observer));
    }
    health::after(&recorder, &facts);
    Ok((recorder, unready))
}

/// Fetches each download that has no `sha256`, and refuses it with the hash that it has.
fn offer_hashes(engine: &Engine, plan: &Plan) -> Result<()> {
    Error::gather(plan.graph.node_indices().filter_map(|node| match &plan.graph[node].action {
        Action::Download(file) if file.sha256.is_empty() => {
            let fetched = fetching(engine, plan.label(node), |fetch| fetch.download(file));
            Some(fetched.err()?.at(&plan.step(node).1.verb_place))
        }
        _ => None,
    }))
}

fn announce(plan: &Plan, is_one_of_many: bool, observer: &dyn Observer) {
    const MOST_SKIPS: usize = 10;
    let say = |line: String| observer.notice(Notice::Detail(line));
    if is_one_of_many && !plan.recipe().steps.is_empty() {
        observer.notice(Notice::Recipe(plan.recipe().name.clone()));
    }
    for warning in &plan.recipe().warnings {
        observer.notice(Notice::Warning(warning.clone()));
    }
    for skip in plan.skipped.iter().take(MOST_SKIPS) {
        say(format!("{}: left out, as {}", step_label(&skip.step, &skip.variables), skip.reason));
    }
    if let more @ 1.. = plan.skipped.len().saturating_sub(MOST_SKIPS) {
        say(format!("{more} more are left out; the record lists them"));
    }
}
