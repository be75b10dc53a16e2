//! `pipe pin`, and the check behind `--locked`.

mod edit;
mod movable;

use std::sync::Arc;

use super::library::{Library, Loaded};
use super::planning;
use super::request::warn;
use crate::error::{Context as _, Error, Result};
use crate::exec::{Engine, Notice, Observer};
use crate::machine::facts::Facts;
use crate::machine::quiet::Quiet;
use crate::model::{Options, Skip, step_label};
use crate::plan::{Context, Plan};
use crate::recipe::{Recipe, Verb, libraries};
use crate::store::Store;
use crate::{files, text};
use movable::{Movables, PinName};

/// Refuses a plan with a branch, tag or image that has no pin.
pub fn check_locked(plan: &Plan) -> Result<()> {
    for node in plan.graph.node_weights() {
        if let crate::plan::Action::Clone(checkout) = &node.action
            && checkout.revision == crate::store::git::WORKTREE
        {
            let name = &checkout.pin_name;
            return Err(Error::usage(format!("`{name}` cannot be pinned, which --locked needs")));
        }
    }
    let loose = Movables::in_plan(plan)?.by_name.into_iter().filter(|(_, one)| one.pin.is_none());
    Error::gather(loose.map(|((table, name), movable)| {
        let kind = if table == "image" { "the image " } else { "" };
        Error::usage(format!("{kind}`{name}` is not pinned, which --locked forbids"))
            .help("`pipe pin`, with the same --set, pins it")
            .at(&movable.place)
    }))
}

/// With `update`, what is already pinned is looked up again.
pub fn run(options: &Options, update: bool, observer: &dyn Observer) -> Result<()> {
    let (library, facts) = (Library::default(), Arc::new(Facts::new(&options.fact)?));
    let loaded = library.all(&options.recipes)?;
    planning::check_set(&options.set, &loaded)?;
    let outcomes = loaded.into_iter().map(|one| pin(one, &facts, options, update, observer));
    Error::gather(outcomes.filter_map(Result::err))
}

/// Pins all of one recipe, or else leaves its file as it is.
fn pin(
    loaded: Loaded,
    facts: &Arc<Facts>,
    options: &Options,
    update: bool,
    observer: &dyn Observer,
) -> Result<()> {
    let mut recipe = Arc::into_inner(loaded.recipe).expect("the recipe has just been loaded");
    let shown = loaded.path.as_deref().map_or(recipe.name.clone(), files::shown);
    // A recipe can be pinned on a machine that cannot run it.
    recipe.requires.clear();
    let (recipe, set) = (Arc::new(recipe), &options.set);
    let (movables, skipped) =
        Movables::anywhere(&|| Context::new(recipe.clone(), facts.clone(), set))?;
    let all = &movables.by_name;
    let due: Vec<_> = all.iter().filter(|(_, one)| update || one.pin.is_none()).collect();
    if loaded.path.is_none() && !due.is_empty() {
        return Err(Error::usage(format!("{shown} is built in, so it has no file to hold pins"))
            .help("pin a copy of it"));
    }

    if libraries::is_fetched(&recipe.path) && !due.is_empty() {
        let error = Error::usage(format!("{} is from a library that was fetched", recipe.name));
        return Err(
            error.help("pin it in the library's repository, or pin a recipe that extends it")
        );
    }

    let logs = tempfile::tempdir().context(|| "cannot make a temporary folder".to_owned())?;
    let quiet = Quiet::new(&format!("pin {shown}"), false);
    let engine = Engine::new(Store::open()?, quiet, facts.clone(), options.clone(), observer);
    let mut found: Vec<(&PinName, String)> = Vec::new();
    for (index, (name, one)) in due.into_iter().enumerate() {
        engine.resolver.store.prepare()?;
        let pin = one.look_up(&engine, logs.path().join(index.to_string()));
        found.push((name, pin.map_err(|error| error.at(&one.place))?));
    }
    let say = |line: String| observer.notice(Notice::Message(line));
    found.retain(|(name, pin)| all[*name].pin.as_ref() != Some(pin));
    if let Some(path) = loaded.path.filter(|_| !found.is_empty()) {
        edit::save(&path, &found)?;
    }

    for (name, pin) in &found {
        let was = all[*name].pin.as_ref().map(|old| format!(" (it was {old})")).unwrap_or_default();
        say(text::printable(&format!("pinned {} to {pin}{was}", name.1)));
        if name.0 == "image" && !pin.contains('@') {
            let caution = "comes from no registry, so another machine needs a copy of it";
            warn(observer, format!("the image {} {caution}", name.1));
        }
    }
    say_what_is_left_out(&recipe, &skipped, &movables, observer);
    say(match (all.len(), found.len()) {
        (0, _) => format!("{shown}: nothing to pin"),
        (all, 0) if update => format!("{shown}: {} up to date", text::count(all, "pin")),
        (all, 0) => format!("{shown}: {} kept; --update moves pins", text::count(all, "pin")),
        (all, new) => format!("{shown}: {} written, {} kept", text::count(new, "pin"), all - new),
    });
    Ok(())
}

/// Names what other params or facts could lead to.
fn say_what_is_left_out(
    recipe: &Recipe,
    skipped: &[Skip],
    all: &Movables,
    observer: &dyn Observer,
) {
    let warn = |what| warn(observer, format!("{what}. To pin it, give --set or --fact"));
    let mut said = indexmap::IndexSet::new();
    for Skip { step, variables, reason } in skipped {
        if matches!(recipe.steps[step.as_str()].verb, Verb::Clone(_)) && said.insert(step) {
            warn(format!("{} is left out here, as {reason}", step_label(step, variables)));
        }
    }
    for name in recipe.containers.keys().filter(|name| !all.containers.contains(&name.text)) {
        warn(format!("no step uses the container `{name}` here"));
    }
}
