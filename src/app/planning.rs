//! Plans the recipes that a command line names, and refuses the names that none of them has.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::library::Loaded;
use crate::error::{Error, Exit, Result};
use crate::limits;
use crate::machine::facts::Facts;
use crate::model::{Heading, Metric};
use crate::plan::{Plan, Selection};
use crate::recipe::Recipe;
use crate::template::Ref;

/// The values of `--set`, or of `--fact`.
pub type Assignments = [(String, String)];

/// The facts for a command that only looks at recipes.
pub fn facts_for_looking(set: &Assignments, fact: &Assignments) -> Result<Arc<Facts>> {
    let named = set.iter().chain(fact).map(|(_, value)| value.as_str());
    Ok(Arc::new(Facts::new(fact)?.only_looking(named)))
}

/// Refuses a `--set` that names a param of none of the recipes.
pub fn check_set(set: &Assignments, loaded: &[Loaded]) -> Result<()> {
    let recipes: Vec<&Recipe> = loaded.iter().flat_map(|one| one.recipe.with_suites()).collect();
    let is_unknown =
        |name: &&String| recipes.iter().all(|recipe| recipe.param_set_by(name).is_none());
    let unknown = set.iter().map(|(name, _)| name).filter(is_unknown);
    Error::gather(unknown.map(|name| unknown_param(name, &recipes)))
}

fn unknown_param(written: &str, recipes: &[&Recipe]) -> Error {
    if crate::machine::facts::is_known(written) {
        return Error::usage(format!("`{written}` is a fact, not a param"))
            .help("--fact overrides a fact");
    }
    let (owner, name) = match written.rsplit_once('.') {
        Some((owner, name)) => (Some(owner), name),
        None => (None, written),
    };
    let meant = || recipes.iter().filter(|recipe| owner.is_none_or(|owner| recipe.name == owner));
    let error = match owner {
        Some(owner) if meant().next().is_none() => {
            Error::unknown("recipe", owner, recipes.iter().map(|recipe| &recipe.name))
        }
        _ if meant().any(|recipe| recipe.params.contains_key(name)) => {
            Error::usage(format!("`{name}` is a named value, which no --set changes"))
        }
        _ => Error::unknown("param", name, meant().flat_map(|it| it.settable()).map(|(it, _)| it)),
    };
    if owner.is_none() {
        return error;
    }
    error.during(format!("--set {written}"))
}

/// The plans of the recipes that fit this machine, and why the others do not.
#[derive(Default)]
pub struct Planned {
    pub plans: Vec<(Loaded, Plan)>,
    pub left_out: IndexMap<String, String>,
    /// Those of both kinds that use a GPU.
    pub gpu_recipes: Vec<String>,
    pub members: IndexMap<String, crate::model::Membership>,
}

/// Holds several plans together to the limit that each has alone.
#[derive(Default)]
pub struct PointCount(usize);

impl PointCount {
    pub fn add(&mut self, plan: &Plan) -> Result<()> {
        self.0 += plan.graph.node_count() + plan.skipped.len();
        if self.0 > limits::POINTS {
            let (name, most) = (&plan.recipe().name, limits::POINTS);
            let message = format!("with {name}, the recipes have over {most} points in all");
            return Err(Error::usage(message));
        }
        Ok(())
    }
}

/// `check` is a further test of whether a plan can run here.
pub fn plan(
    mut loaded: Vec<Loaded>,
    facts: &Arc<Facts>,
    set: &Assignments,
    selection: &Selection,
    check: &dyn Fn(&Plan) -> Result<()>,
) -> Result<Planned> {
    check_set(set, &loaded)?;
    keep_selected(&mut loaded, &selection.only)?;
    let gpu_recipes = loaded.iter().filter(|one| uses_a_gpu(&one.recipe));
    let gpu_recipes = gpu_recipes.map(|one| one.recipe.name.clone()).collect();
    let mut planned = Planned { gpu_recipes, ..Planned::default() };
    let (mut errors, mut points) = (Vec::new(), PointCount::default());
    for one in loaded {
        let context = one.context(facts, set);
        let plan = context.and_then(|mut context| {
            context.count_hosts(&selection.hosts);
            if let Some(membership) = context.membership()? {
                planned.members.insert(one.recipe.name.clone(), membership);
            }
            context.check_suites()?;
            Plan::new(context, selection)
        });
        plan.iter().try_for_each(|plan| points.add(plan))?;
        let check = |plan: &Plan| {
            one.bundle.iter().try_for_each(|packed| packed.check_covers(plan))?;
            check(plan)
        };
        match plan.and_then(|plan| check(&plan).map(|()| plan)) {
            Ok(plan) => planned.plans.push((one, plan)),
            // GPUs that cannot be asked are a fault of the machine, not a reason to test it less.
            // A suite cannot pass without them, and goes on so that its checks say why.
            Err(error)
                if error.exit == Exit::Lacking
                    && one.is_optional
                    && (!error.is_gpu_probe_failure || one.is_in_suite()) =>
            {
                let reasons = error.problems.iter().map(|problem| &problem.message).join("; ");
                planned.left_out.insert(one.recipe.name.clone(), reasons);
            }
            Err(error) if error.exit == Exit::Lacking => {
                errors.push(error.during(format!("{} cannot run here", one.recipe.name)))
            }
            Err(error) => errors.push(error),
        }
    }
    if planned.plans.is_empty() && errors.is_empty() {
        for (name, why) in &planned.left_out {
            errors.push(Error::lacking(format!("{name} cannot run here: {why}")));
        }
    }
    Error::gather(errors).map(|()| planned)
}

/// Refuses a misspelt `--only`, and drops the recipes that it leaves out. Files of checks have no steps, and stay.
pub fn keep_selected(loaded: &mut Vec<Loaded>, only: &[String]) -> Result<()> {
    let steps = || loaded.iter().flat_map(|one| one.recipe.steps.keys());
    let unknown = only.iter().filter(|name| steps().all(|step| step.text != **name));
    Error::gather(unknown.map(|name| Error::unknown("step", name, steps())))?;
    if !only.is_empty() {
        // A step that every suite has left out runs if it is named.
        let is_offered = |name: &String| loaded.iter().any(|one| one.recipe.offers(name));
        let (offered, others): (Vec<&String>, Vec<&String>) =
            only.iter().partition(|it| is_offered(it));
        loaded.retain(|one| {
            one.recipe.steps.is_empty()
                || offered.iter().any(|name| one.recipe.offers(name))
                || others.iter().any(|name| one.recipe.steps.contains_key(name.as_str()))
        });
    }
    Ok(())
}

/// Whether a step says which GPUs it uses, or the recipe asks for a GPU or its toolkit.
fn uses_a_gpu(recipe: &Recipe) -> bool {
    let is_of_gpus = |target: &Ref| match target {
        Ref::Fact(name) => ["gpu.", "cuda.", "rocm."].iter().any(|group| name.starts_with(group)),
        _ => false,
    };
    let mut required = recipe.requires.iter().flat_map(|condition| condition.uses());
    let mut runs = recipe.steps.values().filter_map(|step| step.run());
    runs.any(|run| run.per_gpu.is_some() || run.gpus.is_some())
        || required.any(|used| is_of_gpus(&used.target))
}

/// Refuses a `--table` that names none of these.
pub fn check_table<'a>(
    name: Option<&str>,
    headings: impl IntoIterator<Item = &'a Heading>,
) -> Result<()> {
    let headings: Vec<&Heading> = headings.into_iter().collect();
    match name {
        Some(name) if !headings.iter().any(|heading| heading.is_called(name)) => {
            Err(Error::unknown("table", name, headings.iter().map(|heading| &heading.step)))
        }
        _ => Ok(()),
    }
}

/// The steps of the recipes' tables that a `--table` leaves. It is refused if it leaves none.
pub fn tables_called<'a>(
    name: Option<&str>,
    recipes: impl Iterator<Item = &'a Recipe> + Clone,
) -> Result<Vec<&'a str>> {
    let mut steps = Vec::new();
    for recipe in recipes.clone() {
        let own = recipe.table_names().map(|step| &**step);
        steps.extend(own.filter(|step| name.is_none_or(|it| names_table(it, &recipe.name, step))));
    }
    match name {
        Some(name) if steps.is_empty() => {
            Err(Error::unknown("table", name, recipes.flat_map(Recipe::table_names)))
        }
        _ => Ok(steps),
    }
}

/// Whether `name` is `STEP`, `RECIPE` or `RECIPE.STEP`.
pub fn names_table(name: &str, recipe: &str, step: &str) -> bool {
    [step, recipe, &format!("{recipe}.{step}")].contains(&name)
}

/// Refuses a `--metric` that none of these has.
pub fn check_metrics<'a>(names: &[String], known: impl Iterator<Item = &'a Metric>) -> Result<()> {
    let known: IndexSet<&String> = known.map(|metric| &metric.name).collect();
    let unknown = names.iter().filter(|name| !known.contains(name));
    Error::gather(unknown.map(|name| Error::unknown("metric", name, &known)))
}

pub fn check_within(within: Option<f64>, has_table: bool) -> Result<()> {
    if within.is_some() && !has_table {
        return Err(Error::usage("--within has nothing to judge: there is no table"));
    }
    Ok(())
}
