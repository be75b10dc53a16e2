//! `pipe pin`, and the check behind `--locked`.

mod edit;
mod movable;

use std::path::PathBuf;
use std::sync::Arc;

use super::library::{Library, Loaded};
use super::planning::Values;
use crate::error::{Context as _, Error, Problem, Result};
use crate::exec::{self, Engine, Notice, Observer};
use crate::machine::facts::Facts;
use crate::machine::quiet::Quiet;
use crate::model::{RuntimeKind, Skip, step_label};
use crate::plan::{Context, Plan};
use crate::recipe::{Recipe, Verb};
use crate::store::Store;
use crate::store::redirects::Redirects;
use crate::{files, text};
use movable::{Movables, PinName};

pub struct Request {
    pub recipes: Vec<PathBuf>,
    pub values: Values,
    /// Look up again what is already pinned.
    pub update: bool,
    pub offline: bool,
    pub runtime: Option<RuntimeKind>,
    pub mirrors: Redirects,
}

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
    let loose = Movables::in_plan(plan)?.by_name.into_iter().filter(|(_, one)| one.pin().is_none());
    Error::gather(loose.map(|((table, name), movable)| {
        let kind = if table == "image" { "the image " } else { "" };
        Error::usage(format!("{kind}`{name}` is not pinned, which --locked forbids"))
            .help("`pipe pin`, with the same --set, pins it")
            .at(&movable.place)
    }))
}

pub fn run(request: &Request, observer: &dyn Observer) -> Result<()> {
    let (library, facts) = (Library::default(), Arc::new(Facts::new(&request.values.fact)?));
    let loaded = library.all(&request.recipes)?;
    request.values.check(&loaded)?;
    let outcomes: Vec<_> =
        loaded.into_iter().map(|one| pin(one, &facts, request, observer)).collect();
    Error::gather(outcomes.into_iter().filter_map(Result::err))
}

/// Pins all of one recipe, or else leaves its file as it is.
fn pin(
    loaded: Loaded,
    facts: &Arc<Facts>,
    request: &Request,
    observer: &dyn Observer,
) -> Result<()> {
    let mut recipe = Arc::into_inner(loaded.recipe).expect("the recipe has just been loaded");
    let shown = loaded.path.as_deref().map_or(recipe.name.clone(), files::shown);
    // A recipe can be pinned on a machine that cannot run it.
    recipe.requires.clear();
    let (recipe, set) = (Arc::new(recipe), &request.values.set);
    let (movables, skipped) =
        Movables::anywhere(&|| Context::new(recipe.clone(), facts.clone(), set))?;
    let all = &movables.by_name;
    let due: Vec<_> = all.iter().filter(|(_, one)| request.update || one.pin().is_none()).collect();
    if loaded.path.is_none() && !due.is_empty() {
        return Err(Error::usage(format!("{shown} is built in, so it has no file to hold pins"))
            .help("pin a copy of it"));
    }

    let logs = tempfile::tempdir().context(|| "cannot make a temporary folder".to_owned())?;
    let (offline, runtime) = (request.offline, request.runtime);
    let mirrors = request.mirrors.clone();
    let options = exec::EngineOptions {
        jobs: 1,
        offline,
        runtime,
        mirrors,
        ..exec::EngineOptions::default()
    };
    let quiet = Quiet::new(&format!("pin {shown}"), false);
    let engine = Engine::new(Store::open()?, quiet, facts.clone(), options, observer);
    let mut found: Vec<(&PinName, String)> = Vec::new();
    for (index, (name, one)) in due.into_iter().enumerate() {
        engine.resolver.store.prepare()?;
        let pin = one.look_up(&engine, logs.path().join(index.to_string()));
        found.push((name, pin.map_err(|error| error.at(&one.place))?));
    }
    let say = |line: String| observer.notice(Notice::Message(line));
    found.retain(|(name, pin)| all[*name].pin() != Some(pin));
    if let Some(path) = loaded.path.filter(|_| !found.is_empty()) {
        edit::save(&path, &found)?;
    }

    for (name, pin) in &found {
        let was = all[*name].pin().map(|old| format!(" (it was {old})")).unwrap_or_default();
        say(text::printable(&format!("pinned {} to {pin}{was}", name.1)));
        if name.0 == "image" && !pin.contains('@') {
            let caution = "comes from no registry, so another machine needs a copy of it";
            observer.notice(Notice::Warning(Problem::warning(format!(
                "the image {} {caution}",
                name.1
            ))));
        }
    }
    say_what_is_left_out(&recipe, &skipped, &movables, observer);
    say(match (all.len(), found.len()) {
        (0, _) => format!("{shown}: nothing to pin"),
        (all, 0) if request.update => format!("{shown}: {} up to date", text::count(all, "pin")),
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
    let warn = |what| {
        observer.notice(Notice::Warning(Problem::warning(format!(
            "{what}. To pin it, give --set or --fact"
        ))))
    };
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
