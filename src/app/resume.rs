//! `pipe run --resume`: goes on with a record, if the recipe and the machine are still the same.

use std::path::Path;
use std::time::Duration;

use super::library::Loaded;
use super::planning::{Planned, Values};
use super::run::Request;
use crate::analysis::Criteria;
use crate::error::{Error, Exit, Result};
use crate::exec::{self, Engine, Replay};
use crate::plan::Selection;
use crate::recipe::{Recipe, builtin};
use crate::record::{self, Record, snapshot};
use crate::store::local::Listing;
use crate::{files, secrets};

/// `given` is what the command line asks for beside the record.
pub fn request(run: &Path, mut given: Request) -> Result<Request> {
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
    let load = |recipe: &record::Recipe| load(recipe, &record.folder);
    let mut loaded = given.loaded;
    if loaded.is_empty() {
        loaded = record.run.recipes.iter().map(load).collect::<Result<_>>()?;
    }
    loaded.retain(|one| !record.run.left_out.contains_key(&one.recipe.name));
    let options = &record.run.options;
    given.options.wrap = Some(options.wrap.clone());
    given.options.image.clone_from(&options.image);
    given.options.build.runtime = given.options.build.runtime.or(options.runtime);
    Ok(Request {
        selection: selection(options, &loaded),
        values: Values {
            set: explicit_params(&record, &loaded, given.values.set)?,
            fact: options.fact.clone(),
        },
        loaded,
        criteria: Criteria { within: given.criteria.within.or(options.within), ..given.criteria },
        until: options.until,
        table: given.table,
        options: given.options,
        replay: Replay::of(&record),
        resumed: Some(record),
        ..Request::default()
    })
}

fn load(old: &record::Recipe, record: &Path) -> Result<Loaded> {
    let mut recipe = load_file(&old.name, old.path.as_deref(), &record.join(&old.copy))?;
    let mut suites = Vec::new();
    for suite in &old.suites {
        suites.push(load_file(&suite.name, suite.path.as_deref(), &record.join(&suite.copy))?);
    }
    recipe.put_in(suites);
    let path = Some(recipe.path()).filter(|path| !builtin::holds(path));
    Ok(Loaded { recipe: recipe.into(), path, is_optional: false, bundle: None })
}

/// The recipe itself where it is still there, so that a change to it is noticed, and else its copy.
fn load_file(name: &str, path: Option<&str>, copy: &Path) -> Result<Recipe> {
    let stem = copy.file_stem().unwrap_or_default().to_string_lossy();
    let recipe = match path.map(Path::new) {
        Some(path) if path.is_file() => Recipe::load(path, path)?,
        None if builtin::names().contains(&&*stem) => builtin::load(&stem)?,
        _ => Recipe::load(copy, copy)?,
    };
    Ok(Recipe { name: name.to_owned(), ..recipe })
}

/// The part that a run chose. Its `--only` may also have named steps of recipes that it left out.
pub fn selection(options: &record::Options, loaded: &[Loaded]) -> Selection {
    let is_known =
        |name: &&String| loaded.iter().any(|one| one.recipe.steps.contains_key(name.as_str()));
    let only = options.only.iter().filter(is_known).cloned().collect();
    let duration = options.duration_s.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    Selection { only, repeat: options.repeat, duration, ..Selection::default() }
}

/// A run's `--set` values, then those given now. A secret is not in the record, and must be given again.
pub fn explicit_params(
    record: &Record,
    loaded: &[Loaded],
    given: Vec<(String, String)>,
) -> Result<Vec<(String, String)>> {
    let mut earlier = Vec::new();
    let mut errors = Vec::new();
    for recipe in &record.run.recipes {
        for (qualified, value) in record::qualified_set(&recipe.name, &recipe.set, &recipe.suites) {
            let (owner, plain) = qualified.rsplit_once('.').expect("the name is qualified");
            let mut recipes = loaded.iter().flat_map(|one| one.recipe.with_suites());
            let takes_plain =
                recipes.any(|one| one.name == owner && one.param_set_by(plain).is_some());
            if given.iter().any(|(name, _)| *name == qualified || name == plain && takes_plain) {
                continue;
            }
            if value.contains(secrets::MASK) {
                let name =
                    if record.run.recipes.len() == 1 && takes_plain { plain } else { &qualified };
                let error =
                    Error::usage(format!("the record does not keep the secret in `{name}`"));
                errors.push(error.help(format!("give it again with --set {name}=...")));
            }
            earlier.push((qualified, value));
        }
    }
    errors.dedup_by_key(|error| error.headline());
    Error::gather(errors)?;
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
        let new = secrets::mask_data(super::describe::recipe(loaded, plan));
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
            let path = plan.recipe().locate(Path::new(&source.location));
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
