//! The health of a host in a run, and `pipe health`, which is a run of nothing but checks.

use std::path::PathBuf;

use indexmap::IndexMap;

use super::library::{Library, Loaded};
use super::planning::Planned;
use crate::error::{Context as _, Error, Result};
use crate::machine::facts::Facts;
use crate::machine::gpu::Sight;
use crate::machine::health::has_parts;
use crate::model::inventory::Requirement;
use crate::model::{Check, Event, Health, Options, Run, Subject};
use crate::plan::Context;
use crate::process::stop;
use crate::recipe::health;
use crate::record::Recorder;

/// The built-in recipe that has the built-in checks as its own, which makes them gates.
const RECIPE: &str = "health";

/// That recipe, and then the files with a site's checks.
pub fn recipes(library: &Library, files: &[PathBuf]) -> Result<Vec<Loaded>> {
    let mut loaded = vec![Loaded::builtin(RECIPE)?];
    loaded.extend(files_of_checks(library, files)?);
    Ok(loaded)
}

/// The files of `--checks`.
pub fn files_of_checks(library: &Library, files: &[PathBuf]) -> Result<Vec<Loaded>> {
    let mut loaded = Vec::new();
    for file in files {
        let one = library.one(file)?;
        if !one.recipe.steps.is_empty() || !one.recipe.members.is_empty() {
            let error = Error::usage(format!("{} has more than checks and a spec", file.display()));
            return Err(error.help("move its checks to a file of their own, and include that"));
        }
        loaded.push(one);
    }
    Ok(loaded)
}

/// A run of nothing but checks is about the host, whichever GPUs the caller's job was given.
pub(super) fn sight(loaded: &[Loaded]) -> Sight {
    if loaded.iter().all(|one| one.recipe.steps.is_empty()) { Sight::All } else { Sight::Visible }
}

/// A place for a record that nobody has asked for. The nodes of a Slurm job must see it too.
pub fn temporary_folder(is_for_slurm: bool) -> Result<tempfile::TempDir> {
    let parent = if is_for_slurm { PathBuf::from(".") } else { std::env::temp_dir() };
    let folder = tempfile::Builder::new().prefix(".pipe-health-").tempdir_in(&parent);
    folder.cannot("make a folder in", &parent)
}

/// The checks of a run and its first readings, unless there is nothing to check.
pub(super) fn before(
    planned: &Planned,
    options: &Options,
    facts: &Facts,
) -> Result<Option<Health>> {
    let own = own_checks(planned, &options.assert)?;
    let spec = spec(planned);
    if !own.is_empty() || !spec.is_empty() {
        // A gate gives the vendor's tool as long as a recipe that needs it would.
        let _ = facts.get("gpu.count");
    } else if options.no_telemetry || !has_parts(facts.gpus_if_quick()) {
        return Ok(None);
    }
    let before = facts.readings(&spec);
    let has_gpus = !before.gpus.is_empty() || before.driver.error.is_some();

    let built_in = if options.no_telemetry { Vec::new() } else { health::built_in_checks() };
    let mut checks: IndexMap<String, Vec<Check>> =
        built_in.into_iter().map(|check| (check.name.clone(), vec![check])).collect();
    checks.extend(own);
    let mut checks = Vec::from_iter(checks.into_values().flatten());
    checks.retain(|check| match check.each {
        Subject::Host => true,
        Subject::Gpu | Subject::Xid => has_gpus,
        Subject::Nic => !before.nics.is_empty(),
    });
    let is_uniform = ranks(planned).iter().flatten().any(|context| context.recipe.uniform);
    Ok(Some(Health { checks, spec, is_uniform, before, ..Health::default() }))
}

/// The recipes, their suites, and the files of checks. What each says wins over those before it.
fn ranks(planned: &Planned) -> [Vec<&Context>; 3] {
    let own = planned.plans.iter().map(|(_, plan)| &plan.context);
    let suites = own.clone().flat_map(|context| context.suites()).collect();
    let (of_checks, recipes) = own.partition(|context| context.recipe.steps.is_empty());
    [recipes, suites, of_checks]
}

/// The lines of one rank all hold.
fn spec(planned: &Planned) -> Vec<Requirement> {
    let mut spec: Vec<Requirement> = Vec::new();
    for rank in ranks(planned) {
        let lines = Vec::from_iter(rank.iter().flat_map(|context| &context.recipe.spec));
        spec.retain(|old| lines.iter().all(|line| line.field != old.field));
        for line in lines {
            if !spec.contains(line) {
                spec.push(line.clone());
            }
        }
    }
    spec
}

/// By name. Recipes that run side by side each keep theirs. Otherwise the later of two wins.
fn own_checks(planned: &Planned, assertions: &[String]) -> Result<IndexMap<String, Vec<Check>>> {
    let of = |context: &Context| health::own_checks(&context.recipe, &|it| context.look_up(it));
    let [recipes, suites, files] = ranks(planned);
    let mut checks: IndexMap<String, Vec<Check>> = IndexMap::new();
    for context in recipes {
        for check in of(context)? {
            let same_name = checks.entry(check.name.clone()).or_default();
            if !same_name.contains(&check) {
                same_name.push(check);
            }
        }
    }
    let mut later = Vec::new();
    for context in suites.into_iter().chain(files) {
        later.extend(of(context)?);
    }
    for expression in assertions {
        later.push(health::assertion(expression)?);
    }
    checks.extend(later.into_iter().map(|check| (check.name.clone(), vec![check])));
    Ok(checks)
}

/// Adds the last readings to a record that has the first.
pub(super) fn after(recorder: &Recorder, facts: &Facts) {
    let spec = recorder.with_run(|run| {
        let has_work = run.recipes.iter().any(|recipe| !recipe.only_checks);
        run.health.as_ref().filter(|_| has_work).map(|health| health.spec.clone())
    });
    let Some(spec) = spec else { return };
    let readings = facts.readings(&spec);
    // A signal ends the vendor's tool, which is then not at fault.
    if stop::requested().is_none() {
        // The recorder keeps a failure to write, for the run's end.
        let _ = recorder.emit(Event::Health(readings));
    }
}

/// This machine's facts and readings, as a run that has nothing else.
pub fn look() -> Result<Run> {
    let facts = Facts::default().seeing(Sight::All);
    facts.get("gpu.count")?;
    let health = Health { before: facts.readings(&[]), ..Health::default() };
    Ok(Run { facts: facts.all(), health: Some(health), ..Run::default() })
}
