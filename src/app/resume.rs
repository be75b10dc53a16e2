//! `pipe run --resume`: goes on with a record, if the recipe and the machine are still the same.

use std::path::Path;

use serde_json::json;

use super::library::Loaded;
use super::masked;
use super::planning::Planned;
use super::request::RunRequest;
use crate::error::{Error, Exit, Result};
use crate::exec::{Engine, changes};
use crate::plan::Plan;
use crate::recipe::{Recipe, builtin};
use crate::record::{self, Record, snapshot};
use crate::store::local::Listing;
use crate::{files, model, secrets};

/// `given` is what the command line asks for beside the record.
pub fn request(run: &Path, mut given: RunRequest) -> Result<RunRequest> {
    let folder = record::find(Some(run))?;
    // A damaged or newer summary is refused, though the run goes on from its events.
    Record::open(&folder)?;
    let record = Record::open_events(&folder)?;
    if record.is_live {
        return Err(Error::usage(format!("{} is still running", record.name())));
    }
    if record.is_of_fleet() {
        return Err(Error::usage(format!(
            "cannot resume {}: it ran on many machines",
            record.name()
        ))
        .help("run again with the hosts that did not finish"));
    }
    let load = |recipe: &model::Recipe| {
        let loaded = load(recipe, &record.folder)?;
        if snapshot::is_copy(&loaded.recipe.dir) && snapshot::hash(&loaded.recipe) != recipe.hash {
            masked::check_recipe(&loaded.recipe, recipe, &[]).map_err(|error| {
                error.help("put the recipe back, or name it after --resume RUN")
            })?;
        }
        Ok(loaded)
    };
    if given.loaded.is_empty() {
        given.loaded = record.run.recipes.iter().map(load).collect::<Result<_>>()?;
    }
    given.loaded.retain(|one| !record.run.left_out.contains_key(&one.recipe.name));
    given.take_earlier(&record.run.options);
    let options = &mut given.options;
    options.rebuild = record.run.options.rebuild;
    options.wrap = masked::same_wrapper(&record.run.options.wrap, &options.wrap)?;
    options.set = explicit_params(&record, &given.loaded, options.set.clone())?;
    let replay = masked::replay(&record, &given.loaded, options.no_wait)?;
    Ok(RunRequest { replay, resumed: Some(record), ..given })
}

fn load(old: &model::Recipe, record: &Path) -> Result<Loaded> {
    let mut recipe = load_file(&old.name, old.path.as_deref(), &record.join(&old.copy))?;
    let mut suites = Vec::new();
    for suite in &old.suites {
        suites.push(load_file(&suite.name, suite.path.as_deref(), &record.join(&suite.copy))?);
    }
    recipe.put_in(suites);
    let path = Some(recipe.path.clone()).filter(|path| !builtin::holds(path));
    Ok(Loaded { path, ..Loaded::new(recipe) })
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

/// A run's `--set` values, then those given now. A secret is not in the record, and must be given again.
pub fn explicit_params(
    record: &Record,
    loaded: &[Loaded],
    given: Vec<(String, String)>,
) -> Result<Vec<(String, String)>> {
    let mut earlier = Vec::new();
    let mut errors = Vec::new();
    for recipe in &record.run.recipes {
        for (qualified, value) in model::qualified_set(&recipe.name, &recipe.set, &recipe.suites) {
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
    // Programs, inputs and files are hashed. The GPUs are asked first, as a driver can be slow to answer.
    let _ = engine.resolver.facts.gpus_if_quick();
    let _hold = engine.share_machine(&record.name())?;
    let refuse = |what: &str, changes: Vec<String>, exit| {
        if changes.is_empty() {
            return Ok(());
        }
        let (name, changes) = (record.name(), changes.join("; "));
        let message = format!("cannot resume {name}, because the {what} has changed: {changes}");
        let help = "start a new run. What this one measured stays in its record";
        Err(Error::new(exit, message).help(help))
    };
    let run = &record.run;
    refuse("machine", changes::machine_changes(&engine.resolver, run), Exit::Lacking)?;

    let names = planned.plans.iter().map(|(_, plan)| &plan.recipe().name);
    if !names.eq(run.recipes.iter().map(|recipe| &recipe.name)) {
        return refuse("recipe", vec!["these are other recipes".to_owned()], Exit::Usage);
    }
    let mut changes = Vec::new();
    for ((loaded, plan), old) in planned.plans.iter().zip(&run.recipes) {
        changes.extend(recipe_changes(run, old, loaded, plan));
        changes.extend(changed_files(run, plan, engine)?);
    }
    refuse("recipe", changes, Exit::Usage)
}

/// The changes of the first kind that there are, since each kind can cause the later ones.
fn recipe_changes(
    run: &model::Run,
    old: &model::Recipe,
    loaded: &Loaded,
    plan: &Plan,
) -> Vec<String> {
    let new = secrets::mask_data(super::describe::recipe(loaded, plan));
    if new.hash != old.hash {
        let file = plan.recipe().files[0].path.display();
        let others = plan.recipe().with_suites().flat_map(|recipe| &recipe.files).count() > 1;
        let others = if others { " or a file that goes with it" } else { "" };
        return vec![format!("{file}{others} was edited")];
    }
    let mut changes = Vec::new();
    for (name, value) in &old.params {
        if json!(new.params.get(name)) != json!(value) {
            changes.push(format!("the param `{name}` differs"));
        }
    }
    if changes.is_empty() && json!(new.tables) != json!(old.tables) {
        changes.push("its sweeps have other points".to_owned());
    }
    if changes.is_empty() {
        changes = changes::changed_commands(run, old, plan);
    }
    changes
}

fn changed_files(run: &model::Run, plan: &Plan, engine: &Engine) -> Result<Vec<String>> {
    let mut changes = Vec::new();
    let own = run.sources.iter().filter(|source| source.id.recipe == plan.recipe().name);
    for source in own.filter(|source| source.copy.is_some()) {
        let path = plan.recipe().locate(Path::new(&source.location));
        if !path.exists() {
            continue;
        }
        let listing = Listing::read(&path, snapshot::is_copy(&path), &engine.resolver.store)?;
        if Some(listing.digest()) != source.content {
            changes.push(format!("the files in {} differ", files::shown(&path)));
        }
    }
    Ok(changes)
}
