//! What a record says of a run before it starts.

use minijinja::Value;

use super::library::Loaded;
use super::planning::{Assignments, Planned};
use crate::machine::facts::{self, Facts};
use crate::model::{self, Run};
use crate::plan::{Action, Plan};
use crate::record::snapshot::{self, Snapshot};
use crate::{exec, secrets};

fn start<'a>(recipes: impl ExactSizeIterator<Item = &'a Loaded>, options: model::Options) -> Run {
    let name = super::library::run_name(recipes.map(|one| &*one.recipe));
    let words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    Run {
        format: model::FORMAT,
        pipe: env!("CARGO_PKG_VERSION").to_owned(),
        name,
        command: secrets::mask_words(&Vec::from_iter(words)),
        started: jiff::Timestamp::now(),
        options,
        ..Run::default()
    }
}

/// A fleet's own record. All that depends on a machine is in its host's.
pub fn fleet(loaded: &[Loaded], given: &Assignments, options: model::Options) -> Run {
    let mut run = start(loaded.iter(), options);
    for one in loaded {
        let mut set = indexmap::IndexMap::new();
        for (name, value) in one.set(given) {
            if let Some(name) = one.recipe.param_set_by(&name) {
                set.insert(name.to_owned(), secrets::mask_value(name, &value));
            }
        }
        run.recipes.push(model::Recipe {
            name: one.recipe.name.clone(),
            description: one.recipe.description.clone(),
            path: one.path.as_ref().map(|path| path.display().to_string()),
            hash: snapshot::hash(&one.recipe),
            set,
            ..model::Recipe::default()
        });
    }
    run
}

/// All that is known of a run before it starts.
pub fn run(planned: &Planned, options: model::Options, facts: &Facts) -> Run {
    let gpu_problems = facts.gpus_if_quick().map(|gpus| gpus.problems.clone()).unwrap_or_default();
    let facts = facts.all();
    let mut nodes = planned.plans.iter().flat_map(|(_, plan)| plan.graph.node_weights());
    let builds_on_host = nodes
        .any(|node| matches!(&node.action, Action::Build(build) if build.job.container.is_none()));
    Run {
        facts,
        variables: exec::performance_variables(),
        build_variables: builds_on_host.then(exec::build_variables).unwrap_or_default(),
        recipes: planned.plans.iter().map(|(loaded, plan)| recipe(loaded, plan)).collect(),
        left_out: planned.left_out.clone(),
        members: planned.members.clone(),
        cpu_affinity: facts::cpu_affinity(),
        gpu_recipes: planned.gpu_recipes.clone(),
        gpu_problems,
        ..start(planned.plans.iter().map(|(loaded, _)| loaded), options)
    }
}

pub fn recipe(loaded: &Loaded, plan: &Plan) -> model::Recipe {
    fn masked(name: &str, value: &Value) -> Value {
        match (value.as_str(), crate::template::items(value)) {
            (Some(text), _) => secrets::mask_value(name, text).into(),
            (_, Some(items)) => items.iter().map(|item| masked(name, item)).collect(),
            _ => value.clone(),
        }
    }
    let (recipe, context) = (plan.recipe(), &plan.context);
    let (params, set) = (context.params(), context.set.iter());
    let settable = recipe.settable().map(|(name, _)| name.text.clone());
    model::Recipe {
        name: recipe.name.clone(),
        description: recipe.description.clone(),
        path: loaded.path.as_ref().map(|path| path.display().to_string()),
        copy: Snapshot::for_plan(plan).place(&recipe.files[0].path).display().to_string(),
        hash: snapshot::hash(recipe),
        params: params.iter().map(|(name, value)| (name.clone(), masked(name, value))).collect(),
        set: set.map(|(name, text)| (name.clone(), secrets::mask_value(name, text))).collect(),
        derived: settable.filter(|name| context.follows_facts(name)).collect(),
        suites: snapshot::suites(context),
        commands: exec::changes::command_hashes(plan, None),
        only_checks: recipe.steps.is_empty(),
        skipped: plan.skipped.clone(),
        not_checked: context.not_checked(),
        tables: plan.first_specs(),
    }
}
