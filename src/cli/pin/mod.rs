//! `pipe pin`, and the check behind `--locked`.

mod edit;

use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;

use super::recipes::{Library, Loaded, Values};
use crate::container::Kind;
use crate::error::{Context as _, Error, Exit, Place, Result};
use crate::exec::{self, Engine, Fetch};
use crate::machine::facts::Facts;
use crate::machine::quiet::Quiet;
use crate::plan::action::{Checkout, Container};
use crate::plan::{Action, Bindings, Context, Plan, Selection};
use crate::process::Log;
use crate::recipe::setting::Optional;
use crate::recipe::{Recipe, Verb};
use crate::render::progress::Progress;
use crate::render::{self, say};
use crate::store::Store;
use crate::{files, text};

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

/// A name in a plan that can come to mean something else.
struct Movable<'a> {
    target: Target<'a>,
    place: &'a Place,
}

enum Target<'a> {
    Git(&'a Checkout),
    Image(&'a Container),
}

/// A pin's table in `[pins]`, and its key there.
type PinName = (&'static str, String);

impl Movable<'_> {
    fn pin(&self) -> Option<&String> {
        match self.target {
            Target::Git(checkout) => checkout.pinned.as_ref(),
            Target::Image(container) => container.pinned.as_ref(),
        }
    }

    /// What a run without the pin would use now.
    fn look_up(&self, engine: &Engine, log: PathBuf) -> Result<String> {
        match self.target {
            Target::Git(checkout) => {
                let label = crate::secrets::mask(&checkout.url);
                let unpinned = Checkout { pinned: None, ..checkout.clone() };
                Fetch { engine, label, log: Log::new(log) }.commit(&unpinned)
            }
            Target::Image(container) => {
                let unpinned = Container { pinned: None, ..container.clone() };
                let image = engine.pull(&unpinned, &mut Log::new(log))?;
                Ok(image.digest.unwrap_or(image.id))
            }
        }
    }
}

fn movables(plan: &Plan) -> Result<IndexMap<PinName, Movable<'_>>> {
    let mut all = IndexMap::new();
    for node in plan.graph.node_indices() {
        let (action, step) = (&plan.graph[node].action, plan.step(node).1);
        if let Action::Clone(checkout) = action
            && let Some(setting) = step.checkout.as_ref().or(step.clone.as_ref())
            && (Checkout { pinned: None, ..(**checkout).clone() }).commit().is_none()
        {
            let movable = Movable { target: Target::Git(checkout), place: setting.place() };
            all.insert(("git", checkout.pin_name.clone()), movable);
        }
        let Some(container) = action.job().and_then(|job| job.container.as_deref()) else {
            continue;
        };
        // The pin's key is the name as written, where the plan has an absolute path.
        let scope = plan.scope(node, &Bindings::UNKNOWN);
        let chosen = step.container.get(&scope)?.flatten().unwrap_or_default();
        let setting = &plan.recipe().containers[chosen.as_str()].image;
        let name = setting.get(&scope)?;
        if !name.contains("@sha256:") && !name.starts_with("sha256:") {
            let movable = Movable { target: Target::Image(container), place: setting.place() };
            all.insert(("image", name), movable);
        }
    }
    Ok(all)
}

/// Refuses a plan with a branch, tag or image that has no pin.
pub fn check_locked(plan: &Plan) -> Result<()> {
    let loose = movables(plan)?.into_iter().filter(|(_, movable)| movable.pin().is_none());
    Error::gather(loose.map(|((_, name), movable)| {
        let what = match movable.target {
            Target::Git(_) => format!("`{name}`"),
            Target::Image(_) => format!("the image `{name}`"),
        };
        Error::usage(format!("{what} is not pinned, which --locked forbids"))
            .help("`pipe pin`, with the same --set, pins it")
            .at(movable.place)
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
    if !may_move(&recipe) {
        say(format!("{shown}: nothing to pin"));
        return Ok(());
    }
    // A recipe can be pinned on a machine that cannot run it.
    recipe.requires.clear();
    let plan = Plan::new(
        Context::new(recipe.into(), facts.clone(), &arguments.values.set)?,
        &Selection::default(),
    );
    let plan = plan.map_err(|error| {
        error.help("to pin for another machine, give its facts, such as --fact gpu.vendor=amd")
    })?;
    let all = movables(&plan)?;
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
            Ok((*name, found.map_err(|error| error.at(one.place))?))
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
    say_what_is_left_out(&plan);
    say(match (all.len(), found.len()) {
        (0, _) => format!("{shown}: nothing to pin"),
        (all, 0) if arguments.update => format!("{shown}: {} up to date", text::count(all, "pin")),
        (all, 0) => format!("{shown}: {} kept; --update moves pins", text::count(all, "pin")),
        (all, new) => format!("{shown}: {} written, {} kept", text::count(new, "pin"), all - new),
    });
    Ok(())
}

/// Whether any params or facts could give the recipe something to pin.
fn may_move(recipe: &Recipe) -> bool {
    !recipe.containers.is_empty() || recipe.steps.values().any(|step| step.verb == Verb::Clone)
}

fn say_what_is_left_out(plan: &Plan) {
    let mut said = indexmap::IndexSet::new();
    for skip in &plan.skipped {
        let step = &plan.recipe().steps[skip.step.as_str()];
        if (step.verb == Verb::Clone || step.container.is_some()) && said.insert(&skip.step) {
            say(render::warning(&format!(
                "{} is left out here, as {}. To pin what it uses, give --set or --fact",
                crate::plan::step_label(&skip.step, &skip.variables),
                skip.reason
            )));
        }
    }
}
