//! Finds the names in a recipe that can come to mean something else: branches, tags and images.

use std::path::PathBuf;

use indexmap::{IndexMap, IndexSet};

use crate::error::{Place, Result};
use crate::exec::{Engine, Fetch};
use crate::model::Skip;
use crate::plan::action::{Checkout, Container};
use crate::plan::{Action, Bindings, Context, Plan, Selection};
use crate::process::Log;
use crate::recipe::keys::CloneKeys;
use crate::recipe::{Recipe, Step, Verb};
use crate::template::{Ref, Scope};

/// A pin's table in `[pins]`, and its key there.
pub type PinName = (&'static str, String);

pub struct Movable {
    target: Target,
    pub place: Place,
    pub pin: Option<String>,
}

/// Without its pin.
enum Target {
    Git(Checkout),
    Image(String),
}

impl Movable {
    /// What a run without the pin would use now.
    pub fn look_up(&self, engine: &Engine, log: PathBuf) -> Result<String> {
        match &self.target {
            Target::Git(checkout) => {
                let label = crate::secrets::mask(&checkout.url);
                Fetch::new(engine, label, Log::new(log)).commit(checkout)
            }
            Target::Image(image) => {
                let container = Container { image: image.clone(), ..Container::default() };
                let image = engine.pull(&container, &mut Log::new(log))?;
                Ok(image.digest.unwrap_or(image.id))
            }
        }
    }
}

#[derive(Default)]
pub struct Movables {
    pub by_name: IndexMap<PinName, Movable>,
    /// The containers that are in use.
    pub containers: IndexSet<String>,
}

impl Movables {
    pub fn in_plan(plan: &Plan) -> Result<Movables> {
        let mut all = Movables::default();
        for node in plan.graph.node_indices() {
            let (action, step) = (&plan.graph[node].action, plan.step(node).1);
            if let (Action::Clone(checkout), Verb::Clone(keys)) = (action, &step.verb) {
                all.add_checkout(keys, checkout);
            } else if let Some(container) = action.job().and_then(|job| job.container.as_ref()) {
                let scope = plan.scope(node, &Bindings::UNKNOWN);
                all.add_image(plan.recipe(), step, &scope, Some(&container.image))?;
            }
        }
        Ok(all)
    }

    /// Those of the recipe's plan, with the steps that it leaves out. Where there can be no plan, as
    /// a build wants a GPU's architecture, the sources and images may still be known.
    pub fn anywhere(context: &dyn Fn() -> Result<Context>) -> Result<(Movables, Vec<Skip>)> {
        match Plan::new(context()?, &Selection::default()) {
            Ok(plan) => Ok((Movables::in_plan(&plan)?, plan.skipped)),
            Err(error) => Movables::without_commands(context()?).map_err(|_| {
                error.help("to pin for another machine, give its facts, such as --fact gpu.count=8")
            }),
        }
    }

    fn without_commands(context: Context) -> Result<(Movables, Vec<Skip>)> {
        let (recipe, mut all) = (context.recipe.clone(), Movables::default());
        let scope = |target: &Ref| context.look_up(target);
        for step in recipe.steps.values().filter(|step| step.container().is_some()) {
            // A sweep variable has no value here, and that must not pass for an empty one.
            let strict = |target: &Ref| {
                if step.variables.concat().contains(&target.to_string()) {
                    Err(crate::error::Error::usage("it depends on a sweep"))
                } else {
                    scope(target)
                }
            };
            if step.when.as_ref().is_none_or(|when| when.holds(&strict).unwrap_or(true)) {
                all.add_image(&recipe, step, &strict, None)?;
            }
        }
        let clones = recipe.steps.iter().filter(|(_, step)| matches!(step.verb, Verb::Clone(_)));
        let only: Vec<String> = clones.map(|(name, _)| name.text.clone()).collect();
        if only.is_empty() {
            return Ok((all, Vec::new()));
        }
        let plan = Plan::new(context, &Selection { only, ..Selection::default() })?;
        all.by_name.extend(Movables::in_plan(&plan)?.by_name);
        Ok((all, plan.skipped))
    }

    fn add_checkout(&mut self, keys: &CloneKeys, checkout: &Checkout) {
        let unpinned = Checkout { pinned: None, ..checkout.clone() };
        // No other machine could fetch the commit of a working tree.
        if checkout.revision == crate::store::git::WORKTREE {
            return;
        }
        if unpinned.commit().is_none() {
            let setting = keys.checkout.as_ref().unwrap_or(&keys.clone);
            let (place, pin) = (setting.place().clone(), checkout.pinned.clone());
            let movable = Movable { target: Target::Git(unpinned), place, pin };
            self.by_name.insert(("git", checkout.pin_name.clone()), movable);
        }
    }

    /// A pin's key is the name as written. `planned` is what the runtime is given: for a file, its
    /// absolute path.
    fn add_image(
        &mut self,
        recipe: &Recipe,
        step: &Step,
        scope: Scope,
        planned: Option<&String>,
    ) -> Result<()> {
        let chosen = step.container().map(|name| name.get(scope)).transpose()?.flatten();
        let Some((container, syntax)) =
            chosen.and_then(|name| recipe.containers.get_key_value(name.as_str()))
        else {
            return Ok(());
        };
        self.containers.insert(container.text.clone());
        let name = syntax.image.get(scope)?;
        if !name.contains("@sha256:") && !name.starts_with("sha256:") {
            let file = Some(recipe.dir.join(&name)).filter(|path| path.is_file());
            let image = planned.cloned().or(file.map(|path| path.display().to_string()));
            let movable = Movable {
                target: Target::Image(image.unwrap_or(name.clone())),
                place: syntax.image.place().clone(),
                pin: recipe.pins.image.get(&name).cloned(),
            };
            self.by_name.insert(("image", name), movable);
        }
        Ok(())
    }
}
