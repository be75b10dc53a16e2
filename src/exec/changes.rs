//! What has changed since a run began. A resumed run must not mix two things in one row.

use std::collections::HashSet;
use std::path::Path;

use indexmap::IndexMap;
use serde_json::json;

use super::command::{environment, words};
use super::resolver::Resolver;
use super::run::evidence::{library_stamp, measured_points};
use crate::analysis::differences::{self, Difference, Kind};
use crate::machine::facts::PASSING;
use crate::model::{Readings, Recipe, Run};
use crate::plan::action::Job;
use crate::plan::{Action, Plan};
use crate::store::local;
use crate::{secrets, text};

/// For each step, a hash of its commands at all points, with their variables, input and files.
/// `earlier_home` is the folder that the recipe had in a run that is resumed.
pub fn command_hashes(plan: &Plan, earlier_home: Option<&Path>) -> IndexMap<String, String> {
    let recipe = plan.recipe();
    // A built-in or bundled recipe lies in another folder each time.
    let homes =
        recipe.borrowed.values().chain([&recipe.dir]).map(|home| &**home).chain(earlier_home);
    let homes: Vec<_> = homes.map(Path::to_string_lossy).collect();
    let mut hashers: IndexMap<&str, blake3::Hasher> = IndexMap::new();
    for node in plan.graph.node_indices() {
        let mut description = match &plan.graph[node].action {
            Action::Clone(checkout) => checkout.pin_name.clone(),
            Action::Files(path) => path.display().to_string(),
            Action::Download(file) => file.sha256.clone(),
            Action::Build(build) => describe_job(&build.job),
            Action::Run(run) => describe_with_variables(&run.job),
            Action::Serve(job) => describe_with_variables(job),
        };
        if let Ok(program) = crate::process::program::own() {
            description = description.replace(&*program.to_string_lossy(), "@pipe.program@");
        }
        for home in &homes {
            description = description.replace(&**home, "@recipe.dir@");
        }
        let hasher = hashers.entry(plan.step(node).0).or_default();
        hasher.update(secrets::mask(&description).as_bytes());
    }
    let hash = |hasher: blake3::Hasher| hasher.finalize().to_hex()[..16].to_owned();
    hashers.into_iter().map(|(step, hasher)| (step.to_owned(), hash(hasher))).collect()
}

/// With the value of each of the caller's variables that its scripts name, as in `$SIZE`.
fn describe_with_variables(job: &Job) -> String {
    // These differ from one login or job to the next. Programs on the PATH are checked one by one.
    const VOLATILE: [&str; 7] = ["PATH", "PWD", "OLDPWD", "SHLVL", "TMPDIR", "TERM", "_"];
    const VOLATILE_GROUPS: [&str; 6] = ["SLURM_", "PBS_", "LSB_", "SSH_", "XDG_", "PIPE_"];
    let description = describe_job(job);
    let mut values = String::new();
    for name in words::variables(&description) {
        let is_volatile =
            VOLATILE.contains(&name) || VOLATILE_GROUPS.iter().any(|start| name.starts_with(start));
        if !is_volatile && !environment::is_set_by(job, name) {
            values += &format!("\n{name}={}", environment::recorded_value(name));
        }
    }
    description + &values
}

fn describe_job(job: &Job) -> String {
    let mut env = job.env.clone();
    let mut container = job.container.clone();
    if let Some(container) = &mut container {
        // The record has the image itself.
        container.pinned = None;
        env.append(&mut container.env);
    }
    env.retain(|(name, value)| {
        !value.as_ref().is_some_and(|value| secrets::is_secret(name, value))
    });
    let files: Vec<_> =
        job.write.iter().map(|(path, text)| (path.to_string_lossy(), text)).collect();
    let commands = Vec::from_iter(job.prepare.iter().chain(&job.commands));
    text::json(&(commands, env, &job.stdin, files, job.workdir.to_string_lossy(), container))
}

/// The steps that now have other commands, of those that have been measured and what they use. Any
/// other, such as a build that failed, may be put right.
pub fn changed_commands(run: &Run, old: &Recipe, plan: &Plan) -> Vec<String> {
    let measured = HashSet::<_>::from_iter(measured_points(run, &old.name).map(|id| &*id.step));
    let mut steps = HashSet::new();
    for node in plan.graph.node_indices().filter(|node| measured.contains(plan.step(*node).0)) {
        steps.insert(plan.step(node).0);
        steps.extend(plan.all_used_by(node).into_iter().map(|used| plan.step(used).0));
    }
    let home = old.path.as_deref().and_then(|path| Path::new(path).parent());
    let mut changes = Vec::new();
    for (step, hash) in command_hashes(plan, home) {
        if steps.contains(step.as_str()) && old.commands.get(&step).is_some_and(|old| *old != hash)
        {
            changes.push(format!("step `{step}` now has a different command, variable or input"));
        }
    }
    changes
}

/// How this machine differs from what it was in `run`.
pub fn machine_changes(resolver: &Resolver, run: &Run) -> Vec<String> {
    let now = as_it_is_now(resolver, run);
    let mut changes = Vec::new();
    for Difference { kind, what, old, new, .. } in differences::between(run, &now) {
        let [old, new] = [old, new].map(|value| value.unwrap_or("absent".to_owned()));
        changes.push(match kind {
            Kind::Fact => text::shorten(&format!("{what} was {old} and is {new}"), 200).into(),
            Kind::Variable => format!("{} differs", what.split(" of ").next().unwrap_or_default()),
            _ => format!("{what} has changed"),
        });
    }
    // A comparison of runs looks no further than the GPUs' UUIDs.
    if changes.is_empty() && json!(run.facts) != json!(now.facts) {
        changes.push("gpu.devices differs".to_owned());
    }
    for (path, stamp) in &run.libraries {
        if library_stamp(Path::new(path)).as_ref() != Some(stamp) {
            changes.push(format!("the library {path} has changed"));
        }
    }
    changes
}

/// What `run` would record of this machine now. A file that is gone is left to fail by itself.
fn as_it_is_now(resolver: &Resolver, run: &Run) -> Run {
    let Resolver { store, facts, .. } = resolver;
    let mut now = run.clone();
    if let Some(health) = &mut now.health {
        // A port may come up. One that goes down or loses speed has a check of its own.
        let nics = std::mem::take(&mut health.before.nics);
        health.before = Readings { nics, ..facts.readings(&health.spec) };
    }
    let facts = facts.all();
    for (name, value) in now.facts.iter_mut().filter(|(name, _)| !PASSING.contains(&name.as_str()))
    {
        *value = facts.get(name).cloned().unwrap_or(().into());
    }
    now.variables = environment::performance_variables();
    let tools = now.tools.iter_mut().map(|tool| (&tool.path, &mut tool.sha256));
    let programs = now.programs.iter_mut().map(|program| (&program.path, &mut program.sha256));
    for (path, hash) in tools.chain(programs.filter(|(path, _)| path.starts_with('/'))) {
        *hash = store.fingerprints.hash(Path::new(path)).unwrap_or(hash.clone());
    }
    // Until something is measured, a build that failed may be put right by a variable.
    if run.executions.is_empty() {
        return now;
    }
    for build in now.builds.iter_mut().filter(|build| build.failure.is_none()) {
        if !run.tools.is_empty() || !run.build_variables.is_empty() {
            now.build_variables = environment::build_variables();
        }
        for (name, value) in &mut build.variables_passed {
            *value = environment::recorded_value(name);
        }
        for (path, hash) in &mut build.inputs {
            *hash = local::hash_input(store, Path::new(path)).unwrap_or(hash.clone());
        }
    }
    now
}
