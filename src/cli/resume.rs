//! `pipe run --resume`: goes on with a record, if the recipe and the machine are still the same.

use std::path::Path;

use super::recipes::{Library, Loaded, Planned, Values};
use super::run::{Arguments, Request};
use crate::error::{Error, Exit, Result};
use crate::exec::{self, Engine, Replay};
use crate::plan::Selection;
use crate::record::{self, Record, snapshot};
use crate::store::local::Listing;
use crate::{files, secrets};

pub fn request(run: &Path, arguments: Arguments, library: &Library) -> Result<Request> {
    let record = Record::find(Some(run))?;
    if record.is_live {
        return Err(Error::usage(format!("{} is still running", record.name())));
    }
    if !record.hosts.is_empty() {
        return Err(Error::usage(format!(
            "cannot resume {}: it ran on many machines",
            record.name()
        ))
        .help("run again with the hosts that did not finish"));
    }
    // The recipe itself where it is still there, so that a change to it is noticed.
    let load = |recipe: &record::Recipe| match &recipe.path {
        Some(path) if Path::new(path).is_file() => library.one(Path::new(path)),
        None if crate::recipe::builtin::names().contains(&recipe.name.as_str()) => {
            library.builtin(&recipe.name)
        }
        _ => library.one(&record.folder.join(&recipe.copy)),
    };
    let mut loaded: Vec<Loaded> = match arguments.recipes.is_empty() {
        true => record.run.recipes.iter().map(load).collect::<Result<_>>()?,
        false => library.all(&arguments.recipes)?,
    };
    loaded.retain(|one| !record.run.left_out.contains_key(&one.recipe.name));
    let options = &record.run.options;
    let mut manner = arguments.manner;
    manner.building.runtime = manner.building.runtime.or(options.runtime);
    Ok(Request {
        selection: selection(options, &loaded),
        loaded,
        values: Values {
            set: explicit_params(&record, arguments.values.set)?,
            fact: options.fact.clone(),
        },
        within: arguments.within.or(options.within),
        until: options.until,
        manner,
        replay: Replay::of(&record),
        resumed: Some(record),
    })
}

/// The part that a run chose. Its `--only` may also have named steps of recipes that it left out.
pub fn selection(options: &record::Options, loaded: &[Loaded]) -> Selection {
    let is_known =
        |name: &&String| loaded.iter().any(|one| one.recipe.steps.contains_key(name.as_str()));
    let only = options.only.iter().filter(is_known).cloned().collect();
    Selection { only, repeat: options.repeat, ..Selection::default() }
}

/// A run's `--set` values, then those given now. A secret is not in the record, and must be given again.
pub fn explicit_params(
    record: &Record,
    given: Vec<(String, String)>,
) -> Result<Vec<(String, String)>> {
    let earlier = record.run.recipes.iter().flat_map(|recipe| recipe.set.clone());
    let earlier: Vec<_> =
        earlier.filter(|(name, _)| given.iter().all(|(other, _)| other != name)).collect();
    let masked = earlier.iter().filter(|(_, value)| value.contains(secrets::MASK));
    Error::gather(masked.map(|(name, _)| {
        Error::usage(format!("the record does not keep the secret in `{name}`"))
            .help(format!("give it again with --set {name}=..."))
    }))?;
    Ok([earlier, given].concat())
}

/// Refuses to mix measurements of different things in one record.
pub fn check_unchanged(record: &Record, planned: &Planned, engine: &Engine) -> Result<()> {
    let refuse = |changes: Vec<String>, what: &str, exit| match changes.is_empty() {
        true => Ok(()),
        false => Err(Error::new(
            exit,
            format!(
                "cannot resume {}, as the {what} has changed: {}",
                record.name(),
                changes.join("; ")
            ),
        )
        .help("start a new run; what this one measured stays in its record")),
    };
    refuse(machine_changes(&record.run, engine), "machine", Exit::Lacking)?;
    refuse(recipe_changes(&record.run, planned, engine)?, "recipe", Exit::Usage)
}

fn machine_changes(run: &record::Run, engine: &Engine) -> Vec<String> {
    let (facts, mut variables) = (engine.facts.all(), exec::performance_variables());
    let mut earlier = run.variables.clone();
    // Until something is measured, a build that failed may be put right by a variable.
    let is_built = !run.executions.is_empty() && !run.builds.is_empty();
    if is_built && !(run.tools.is_empty() && run.build_variables.is_empty()) {
        earlier.extend(run.build_variables.clone());
        variables.extend(exec::build_variables());
    }
    let builds = || run.builds.iter().filter(|build| is_built && build.failure.is_none());
    for (name, value) in builds().flat_map(|build| &build.variables_passed) {
        earlier.insert(name.clone(), value.clone());
        variables.insert(name.clone(), exec::recorded_value(name));
    }
    let text = |value: Option<&minijinja::Value>| serde_json::json!(value);
    // The memory that the kernel leaves over differs a little from boot to boot.
    let names = run.facts.keys().filter(|name| *name != "host.memory_mib");
    let mut changes: Vec<String> = names
        .filter(|name| text(run.facts.get(*name)) != text(facts.get(*name)))
        .map(|name| {
            crate::text::shorten(
                &format!(
                    "{name} was {} and is {}",
                    text(run.facts.get(name)),
                    text(facts.get(name))
                ),
                200,
            )
            .into_owned()
        })
        .collect();
    let names: indexmap::IndexSet<_> = earlier.keys().chain(variables.keys()).collect();
    changes.extend(
        names
            .into_iter()
            .filter(|name| earlier.get(*name) != variables.get(*name))
            .map(|name| format!("${name} differs")),
    );
    let tools = run.tools.iter().map(|tool| (&tool.path, &tool.sha256));
    let programs = run
        .programs
        .iter()
        .filter(|program| program.path.starts_with('/'))
        .map(|program| (&program.path, &program.sha256));
    let files: indexmap::IndexSet<_> = tools.chain(programs).collect();
    let is_other = |(path, hash): &(&String, &String)| {
        engine.store.fingerprints.of_file(Path::new(path)).is_ok_and(|now| now != **hash)
    };
    changes.extend(
        files.into_iter().filter(is_other).map(|(path, _)| format!("{path} is another program")),
    );
    let inputs: indexmap::IndexSet<_> = builds().flat_map(|build| &build.inputs).collect();
    let has_changed = |(path, hash): &(&String, &String)| {
        engine.store.hash_input(Path::new(path)).is_ok_and(|now| now != **hash)
    };
    changes
        .extend(inputs.into_iter().filter(has_changed).map(|(path, _)| format!("{path} differs")));
    changes
}

fn recipe_changes(run: &record::Run, planned: &Planned, engine: &Engine) -> Result<Vec<String>> {
    let names = planned.plans.iter().map(|(_, plan)| &plan.recipe().name);
    if !names.eq(run.recipes.iter().map(|recipe| &recipe.name)) {
        return Ok(vec!["these are other recipes".to_owned()]);
    }
    let mut changes = Vec::new();
    for ((loaded, plan), old) in planned.plans.iter().zip(&run.recipes) {
        let new = super::run::describe_recipe(loaded, plan);
        if snapshot::hash(plan.recipe()) != old.hash {
            changes.push(format!("{} was edited", plan.recipe().files[0].path.display()));
            continue;
        }
        let differs = |name: &&String| {
            serde_json::json!(new.params.get(*name)) != serde_json::json!(old.params.get(*name))
        };
        changes.extend(
            old.params.keys().filter(differs).map(|name| format!("the param `{name}` differs")),
        );
        if changes.is_empty() && serde_json::json!(new.tables) != serde_json::json!(old.tables) {
            changes.push("its sweeps have other points".to_owned());
        }
        for source in run
            .sources
            .iter()
            .filter(|source| source.id.recipe == old.name && source.copy.is_some())
        {
            let path = plan.recipe().dir.join(&source.location);
            if path.exists()
                && Some(Listing::of(&path, snapshot::is_copy(&path), &engine.store)?.digest())
                    != source.content
            {
                changes.push(format!("the files in {} differ", files::shown(&path)));
            }
        }
    }
    Ok(changes)
}
