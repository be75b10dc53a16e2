//! `pipe pin`, and the check behind `--locked`.

mod edit;
mod movable;

use std::path::PathBuf;
use std::sync::Arc;

use super::recipes::{Library, Loaded, Values};
use crate::container::Kind;
use crate::error::{Context as _, Error, Exit, Result};
use crate::exec::{self, Engine};
use crate::machine::facts::Facts;
use crate::machine::quiet::Quiet;
use crate::plan::{Context, Plan, Skip, step_label};
use crate::recipe::{Recipe, Verb};
use crate::render::progress::Progress;
use crate::render::{self, say};
use crate::store::Store;
use crate::{files, text};
use movable::{Movable, Movables, PinName};

/// Write the commit of each branch or tag, and the digest of each image, into a recipe
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe pin bench.toml
  pipe pin bench.toml --set rev=v2.1       also pin what these params lead to
  pipe pin bench.toml --update             move the pins to where the branches are now")]
pub struct Arguments {
    /// A recipe file, or a folder of them
    #[arg(value_name = "RECIPE", required = true)]
    recipes: Vec<PathBuf>,
    #[command(flatten)]
    values: Values,
    /// Look up again what is already pinned
    #[arg(long)]
    update: bool,
    /// Use no network: branches and tags are as last seen
    #[arg(long)]
    offline: bool,
    /// The container runtime [default: the first that works]
    #[arg(long, value_enum)]
    runtime: Option<Kind>,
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
    let loose = Movables::of(plan)?.by_name.into_iter().filter(|(_, one)| one.pin().is_none());
    Error::gather(loose.map(|((table, name), movable)| {
        let kind = if table == "image" { "the image " } else { "" };
        Error::usage(format!("{kind}`{name}` is not pinned, which --locked forbids"))
            .help("`pipe pin`, with the same --set, pins it")
            .at(&movable.place)
    }))
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let (library, facts) = (Library::default(), Arc::new(Facts::new(&arguments.values.fact)?));
    let loaded = library.all(&arguments.recipes)?;
    arguments.values.check(&loaded)?;
    let outcomes: Vec<_> = loaded.into_iter().map(|one| pin(one, &facts, &arguments)).collect();
    Error::gather(outcomes.into_iter().filter_map(Result::err)).map(|()| Exit::Ok)
}

/// Pins all of one recipe, or else leaves its file as it is.
fn pin(loaded: Loaded, facts: &Arc<Facts>, arguments: &Arguments) -> Result<()> {
    let mut recipe = Arc::into_inner(loaded.recipe).expect("the recipe has just been loaded");
    let shown = loaded.path.as_deref().map_or(recipe.name.clone(), files::shown);
    // A recipe can be pinned on a machine that cannot run it.
    recipe.requires.clear();
    let (recipe, set) = (Arc::new(recipe), &arguments.values.set);
    let (movables, skipped) =
        Movables::anywhere(&|| Context::new(recipe.clone(), facts.clone(), set))?;
    let all = &movables.by_name;
    let due: Vec<_> =
        all.iter().filter(|(_, one)| arguments.update || one.pin().is_none()).collect();
    if loaded.path.is_none() && !due.is_empty() {
        return Err(Error::usage(format!("{shown} is built in, so it has no file to hold pins"))
            .help("pin a copy of it"));
    }

    let logs = tempfile::tempdir().context(|| "cannot make a temporary folder".to_owned())?;
    let (offline, runtime) = (arguments.offline, arguments.runtime);
    let options = exec::Options { jobs: 1, offline, runtime, ..exec::Options::default() };
    let mut found: Vec<(&PinName, String)> = Progress::during(|progress| {
        let quiet = Quiet::new(&format!("pin {shown}"), false);
        let engine = Engine::new(Store::open()?, quiet, facts.clone(), options, progress);
        let look_up = |(index, (name, one)): (usize, &(_, &Movable))| {
            engine.store.prepare()?;
            let found = one.look_up(&engine, logs.path().join(index.to_string()));
            Ok((*name, found.map_err(|error| error.at(&one.place))?))
        };
        due.iter().enumerate().map(look_up).collect::<Result<_>>()
    })?;
    found.retain(|(name, pin)| all[*name].pin() != Some(pin));
    if let Some(path) = loaded.path.filter(|_| !found.is_empty()) {
        edit::save(&path, &found)?;
    }

    for (name, pin) in &found {
        let was = all[*name].pin().map(|old| format!(" (it was {old})")).unwrap_or_default();
        say(text::printable(&format!("pinned {} to {pin}{was}", name.1)));
        if name.0 == "image" && !pin.contains('@') {
            let caution = "comes from no registry, so another machine needs a copy of it";
            say(render::warning(&format!("the image {} {caution}", name.1)));
        }
    }
    say_what_is_left_out(&recipe, &skipped, &movables);
    say(match (all.len(), found.len()) {
        (0, _) => format!("{shown}: nothing to pin"),
        (all, 0) if arguments.update => format!("{shown}: {} up to date", text::count(all, "pin")),
        (all, 0) => format!("{shown}: {} kept; --update moves pins", text::count(all, "pin")),
        (all, new) => format!("{shown}: {} written, {} kept", text::count(new, "pin"), all - new),
    });
    Ok(())
}

/// Names what other params or facts could lead to.
fn say_what_is_left_out(recipe: &Recipe, skipped: &[Skip], all: &Movables) {
    let warn = |what| say(render::warning(&format!("{what}. To pin it, give --set or --fact")));
    let mut said = indexmap::IndexSet::new();
    for Skip { step, variables, reason } in skipped {
        if recipe.steps[step.as_str()].verb == Verb::Clone && said.insert(step) {
            warn(format!("{} is left out here, as {reason}", step_label(step, variables)));
        }
    }
    for name in recipe.containers.keys().filter(|name| !all.containers.contains(&name.text)) {
        warn(format!("no step uses the container `{name}` here"));
    }
}
