//! Makes the portable builds that go into a bundle.

use std::path::Path;

use crate::bundle::{Built, Needs};
use crate::error::{Error, Result};
use crate::exec::{Engine, step_id};
use crate::model::Run;
use crate::plan::{Action, Plan, Selection};
use crate::record::Recorder;

/// Builds a recipe's portable steps, with the record of that in the new folder `scratch`.
pub fn make(engine: &Engine, needs: &Needs, scratch: &Path) -> Result<Vec<Built>> {
    let Some(plan) = plan(needs)? else { return Ok(Vec::new()) };
    engine.preflight(&plan, None)?;
    let recorder = Recorder::create(Some(scratch), Run::default())?;
    engine.prepare_images(&plan, &recorder)?;
    engine.run(&[&plan], &recorder, &|_| {});
    crate::process::stop::check()?;
    let (failure, made) = recorder.with_run(|run| {
        let failure = run.failures().next().map(|(id, cause)| format!("{}: {cause}", id.label()));
        (failure, run.builds.clone())
    });
    if let Some(failure) = failure {
        return Err(Error::failed(failure));
    }

    let mut builds = Vec::new();
    for node in plan.graph.node_indices() {
        if !matches!(&plan.graph[node].action, Action::Build(build) if build.is_portable) {
            continue;
        }
        let (id, label) = (step_id(&plan, node), plan.label(node));
        let lost = || Error::failed(format!("`{label}` has gone from the store"));
        let key = &made.iter().find(|build| build.id == id).ok_or_else(lost)?.key;
        let tree = engine.resolver.store.find(key)?.ready().ok_or_else(lost)?;
        let origin = engine.resolver.store.origin_of(&tree).ok_or_else(lost)?;
        builds.push(Built { step: id.step, label, target: plan.build_target(node)?, origin, tree });
    }
    Ok(builds)
}

/// This machine need not be able to run the recipe, so `requires` is passed over.
fn plan(needs: &Needs) -> Result<Option<Plan>> {
    let steps = needs.context.recipe.steps.iter().filter(|(_, step)| {
        step.portable().is_some_and(|portable| portable.fixed() != Some(false))
    });
    let only: Vec<String> = steps.map(|(name, _)| name.text.clone()).collect();
    if only.is_empty() {
        return Ok(None);
    }
    let plan = Plan::unchecked(needs.context.clone(), &Selection { only, ..Selection::default() });
    plan.map(Some).map_err(|error| {
        error.help("--fact describes the machine that will run it, such as --fact gpu.arch=sm_90")
    })
}
