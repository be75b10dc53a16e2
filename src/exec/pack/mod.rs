//! Gets all that goes into a bundle: fetches the sources, and saves the images.

mod builds;

use std::collections::HashMap;
use std::path::Path;

use itertools::Itertools;

use super::image::bundled;
use super::{Engine, Fetch, Made, step_id};
use crate::bundle::{self, Built, Fetched, Needs, Packer};
use crate::error::{Context, Error, Exit, Result};
use crate::files::Scratch;
use crate::plan::{Action, Bindings, NodeId, Plan};
use crate::process::Log;
use crate::{model, text};

/// Recipes whose sources are all in the store, ready to be packed.
pub struct Contents<'a> {
    engine: &'a Engine<'a>,
    recipes: Vec<Gathered>,
    logs: Scratch,
}

struct Gathered {
    needs: Needs,
    sources: Vec<Fetched>,
    builds: Vec<Built>,
}

impl<'a> Contents<'a> {
    pub fn gather(engine: &'a Engine<'a>, all_needs: Vec<Needs>) -> Result<Contents<'a>> {
        let logs = Scratch::new().context(|| "cannot make a temporary folder".to_owned())?;
        let mut contents = Contents { engine, recipes: Vec::new(), logs };
        for needs in all_needs {
            if needs.contained.is_some() {
                engine.resolver.store.prepare()?;
            }
            let sources = match &needs.sources {
                Some(plan) => fetch_all(engine, plan, &|| contents.log())?,
                None => Vec::new(),
            };
            contents.recipes.push(Gathered { needs, sources, builds: Vec::new() });
        }
        Ok(contents)
    }

    /// Refuses to pack a secret into a file that is to be passed on.
    pub fn check_for_secrets(&self) -> Result<()> {
        let _hold = self.engine.share_machine("the bundle")?;
        let mut leaks = Vec::new();
        for Gathered { needs, sources, builds } in &self.recipes {
            leaks.extend(bundle::leaks_in_recipe(&needs.context.recipe, sources)?);
            for Built { label, tree, .. } in builds {
                let place = |name: &Path| Some(format!("{} of `{label}`", name.display()));
                leaks.extend(bundle::leaks_in_tree(&tree.dir, &place)?);
            }
        }
        Error::gather(leaks.iter().map(|leak| &leak.place).unique().map(|place| {
            Error::usage(format!("{place} has a secret, which a bundle would give away")).help(
                "take it out, and have the step read a variable that is set where the bundle runs",
            )
        }))
    }

    /// Makes the recipes' portable builds, to be packed too. Gives a warning for each recipe that will
    /// still need a compiler.
    pub fn add_builds(&mut self) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for Gathered { needs, builds, .. } in &mut self.recipes {
            let recipe = &needs.context.recipe;
            match builds::make(self.engine, needs, &self.logs.path().join(text::unique())) {
                Ok(made) => *builds = made,
                // A folder can hold recipes for other kinds of machine.
                Err(error)
                    if needs.is_optional && matches!(error.exit, Exit::Lacking | Exit::Usage) =>
                {
                    let cause = error.headline();
                    warnings.push(format!("{}: no build is packed: {cause}", recipe.name));
                    continue;
                }
                Err(error) => return Err(error.during(format!("cannot build {}", recipe.name))),
            }
            for (name, step) in recipe.steps.iter().filter(|(_, step)| step.verb.is_build()) {
                if builds.iter().all(|build| build.step != name.text) {
                    let reason = if step.portable().is_some() {
                        "is left out here"
                    } else {
                        "is not `portable`"
                    };
                    warnings.push(format!(
                        "{}: `{name}` {reason}, so its build is not packed",
                        recipe.name
                    ));
                }
            }
        }
        Ok(warnings)
    }

    fn log(&self) -> Log {
        Log::new(self.logs.path().join(text::unique()))
    }

    /// A hash that is the same whenever the recipes, their `--set` values, sources and builds are.
    pub fn id(&self) -> String {
        let mut all = Vec::new();
        for Gathered { needs, sources, builds } in &self.recipes {
            let recipe = &needs.context.recipe;
            let files = recipe.with_suites().flat_map(|recipe| &recipe.files);
            let texts = Vec::from_iter(files.map(|file| &file.text));
            let keys = Vec::from_iter(sources.iter().map(|source| source.tree.key()));
            all.push(serde_json::json!([
                recipe.name,
                needs.is_optional,
                needs.kept_set(),
                needs.kept_suites(),
                texts,
                keys
            ]));
            let came_in =
                self.engine.resolver.bundle(recipe).into_iter().flat_map(|packed| packed.builds());
            let origins =
                builds.iter().map(|it| &it.origin).chain(came_in.map(|(it, _)| &it.origin));
            all.extend(origins.map(|origin| origin.id.as_str().into()));
        }
        text::digest(serde_json::Value::from(all).to_string())
    }

    /// Writes the bundle, and gives a line for each thing in it.
    pub fn write(&self, out: &Path) -> Result<Vec<String>> {
        let mut packer = Packer::new(out)?;
        for Gathered { needs, sources, builds } in &self.recipes {
            let hold = self.engine.share_machine("the bundle")?;
            let recipe = &needs.context.recipe;
            packer.add_recipe(needs, sources, self.engine.resolver.bundle(recipe))?;
            packer.add_builds(builds, self.engine.resolver.bundle(recipe))?;
            drop(hold);
            let nodes = needs.contained.iter().flat_map(|plan| plan.graph.node_weights());
            for container in nodes.filter_map(|node| node.action.job()?.container.as_deref()) {
                packer.add_image(container, &|file| {
                    bundled::save(self.engine, recipe, container, file, &mut self.log())
                })?;
            }
        }
        let _hold = self.engine.share_machine("the bundle")?;
        packer.finish(self.id())
    }
}

/// What each source of the plan turned out to be, and its tree.
fn fetch_all(engine: &Engine, plan: &Plan, log: &dyn Fn() -> Log) -> Result<Vec<Fetched>> {
    let (mut all, mut made) = (Vec::new(), HashMap::<NodeId, Made>::new());
    for node in plan.graph.node_indices().filter(|node| plan.graph[*node].action.job().is_none()) {
        let label = plan.label(node);
        if let Some(build) = plan.used_by(node).find(|used| !made.contains_key(used)) {
            return Err(Error::usage(format!(
                "`{label}` cannot be bundled, as it is known only once `{}` has run",
                plan.label(build)
            )));
        }
        let dir = |used| Some(made.get(&used)?.tree.dir.display().to_string());
        let commit = |used| made.get(&used)?.commit.clone();
        let action =
            plan.action(node, &Bindings { dir: &dir, commit: &commit, ..Bindings::UNKNOWN })?;
        let mut fetch = Fetch::new(engine, label.clone(), log());
        let mut noted = model::Source { id: step_id(plan, node), ..model::Source::default() };
        let own = fetch.source(plan, &action, &mut noted).map_err(|error| error.during(&label))?;
        let Made { tree, commit } = own.clone();
        made.insert(node, own);
        // Files of another source's tree come with that one.
        if !matches!(action, Action::Files(_)) || plan.used_by(node).next().is_none() {
            let is_of_folder = matches!(&action, Action::Files(path) if engine.resolver.files_path(plan, path, &noted.id).0.is_dir());
            all.push(Fetched { action, tree, commit, tags: noted.tags, is_of_folder });
        }
    }
    Ok(all)
}
