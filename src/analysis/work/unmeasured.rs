//! What should be there and is not: a recipe or a GPU that was not measured. None of it counts as healthy.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;
use itertools::Itertools;

use crate::analysis::Criteria;
use crate::analysis::finding::{Finding, Kind, Severity};
use crate::analysis::groups::grouped;
use crate::analysis::machine::Machine;
use crate::error::Exit;
use crate::model::{KeyRole, Recipe, RowStatus, Run, RunState};
use crate::record::Record;
use crate::table::Table;

/// Whether any step of a recipe has been tried.
pub fn has_started(run: &Run, recipe: &str) -> bool {
    let made = run.sources.iter().map(|it| &it.id).chain(run.builds.iter().map(|it| &it.id));
    let ran = run.executions.iter().map(|it| &it.id).chain(run.faults.iter().map(|it| &it.id));
    made.chain(ran).any(|id| id.recipe == recipe)
        || run.recipes.iter().any(|it| it.name == recipe && it.only_checks)
}

/// The recipes that were asked of a machine and not measured on it, unless one of `known` explains that.
pub fn recipes(
    machines: &[Machine],
    tables: &[Table],
    known: &[Finding],
    criteria: Criteria,
) -> Vec<Finding> {
    let runs = || machines.iter().filter_map(|machine| machine.run);
    let planned: HashSet<&str> =
        runs().flat_map(|run| &run.recipes).map(|it| it.name.as_str()).collect();
    // Only the first host of a step across nodes has its executions.
    let executions = runs().flat_map(|run| &run.executions);
    let across: HashSet<&str> =
        executions.filter(|it| it.id.hosts().is_some()).map(|it| &*it.id.recipe).collect();
    let failed = known.iter().filter(|finding| finding.exit() == Exit::Failed);
    let failed: HashSet<_> = failed.map(|it| (it.host.as_deref(), it.recipe.as_deref())).collect();
    let unfinished = unfinished_recipes(machines, tables, !failed.is_empty());

    let mut findings = Vec::new();
    for machine in machines.iter().filter(|machine| machine.failure.is_none()) {
        let mut add = |finding: Finding| findings.push(finding.on_host(machine.name));
        let Some(run) = machine.run.filter(|_| machine.state.has_ended()) else {
            let why = if machine.state == RunState::Running {
                "it is still running"
            } else {
                "its run is incomplete"
            };
            add(Finding::suspect(Kind::NotMeasured, why));
            continue;
        };
        for recipe in &run.recipes {
            let name = recipe.name.as_str();
            for note in &recipe.not_checked {
                add(Finding::note(Kind::NotChecked, note).in_recipe(name));
            }
            if failed.contains(&(Some(machine.name), Some(name))) {
                continue;
            }
            if let Some(status) = unfinished.get(&(machine.name.to_owned(), name)) {
                add(not_measured(name, &why_unfinished(status, machine)));
            } else if machine.state == RunState::Failed
                && !has_started(run, name)
                && !across.contains(name)
            {
                add(not_measured(name, "the run stopped after a failure"));
            }
        }
        for (name, reason) in &run.left_out {
            let is_asked = criteria.strict
                || planned.contains(name.as_str())
                || run.members.contains_key(name);
            if is_asked && !run.membership(name).optional {
                add(not_measured(name, reason));
            } else if planned.contains(name.as_str()) {
                let evidence = format!("{name} ran only on other hosts, as {reason}");
                add(Finding::note(Kind::Warning, evidence).in_recipe(name));
            }
        }
        unmeasured_gpus(run, machine).into_iter().for_each(add);
    }
    findings
}

/// A note of each recipe that the head has sent to no host.
pub fn left_out_of_fleet(record: &Record) -> impl Iterator<Item = Finding> {
    record.run.left_out.iter().filter(|_| record.is_of_fleet()).map(|(name, why)| {
        let note = Finding::note(Kind::NotChecked, format!("{name} is left out, as {why}"));
        Finding { unchecked: vec![name.clone()], ..note }
    })
}

fn not_measured(recipe: &str, why: &str) -> Finding {
    Finding::suspect(Kind::NotMeasured, format!("{recipe} was not measured: {why}"))
        .in_recipe(recipe)
}

/// By host and recipe, the status of a row that lacks executions. A failure of any host explains such
/// rows of steps across nodes.
fn unfinished_recipes<'a>(
    machines: &[Machine],
    tables: &'a [Table],
    has_failure: bool,
) -> HashMap<(String, &'a str), &'a RowStatus> {
    let mut unfinished = HashMap::new();
    for table in tables.iter().filter(|it| !has_failure || it.key_with(KeyRole::Hosts).is_none()) {
        for row in
            table.rows.iter().filter(|row| matches!(row.status, RowStatus::Unfinished { .. }))
        {
            let hosts = match table.host_key() {
                Some(key) => crate::model::HostGroup::from_cell(&row.keys[key]).0,
                None => vec![machines[0].name.to_owned()],
            };
            for host in hosts {
                unfinished.entry((host, table.heading.recipe.as_str())).or_insert(&row.status);
            }
        }
    }
    unfinished
}

fn why_unfinished(status: &RowStatus, machine: &Machine) -> String {
    match status {
        RowStatus::Unfinished { reason: None, .. } if machine.state == RunState::Failed => {
            "the run stopped after a failure".to_owned()
        }
        RowStatus::Unfinished { reason: None, .. } => {
            "the record lacks executions that were planned".to_owned()
        }
        explained => explained.to_string(),
    }
}

/// A finding if every recipe for GPUs was left out, and a note if the recipes measured only some GPUs.
fn unmeasured_gpus(run: &Run, machine: &Machine) -> Option<Finding> {
    let note = |evidence: String| Some(Finding::note(Kind::GpuNotMeasured, evidence));
    let ran: Vec<&Recipe> =
        run.recipes.iter().filter(|it| run.gpu_recipes.contains(&it.name)).collect();
    if ran.is_empty() {
        let left_out = run.left_out.iter().filter(|(name, _)| run.gpu_recipes.contains(name));
        let by_reason = grouped(left_out.map(|(name, reason)| (reason, name.as_str())));
        let (reason, names) = by_reason.first()?;
        if machine.gpus.is_empty() {
            return note("no GPU was measured: this machine shows none".to_owned());
        }
        let others = if by_reason.len() > 1 { ", and the others for other reasons" } else { "" };
        let evidence =
            format!("no GPU was measured: {} left out, as {reason}{others}", names.join(", "));
        // What a suite has left out is judged by the suite's own rules.
        let is_of_suite = names.iter().all(|name| run.members.contains_key(*name));
        let severity = if is_of_suite { Severity::Note } else { Severity::Suspect };
        return Some(Finding::new(Kind::GpuNotMeasured, severity, evidence));
    }

    let mut measured: IndexSet<usize> = IndexSet::new();
    for recipe in ran {
        let uses: Vec<_> = recipe.tables.iter().filter_map(|spec| spec.gpus.as_ref()).collect();
        // A recipe that does not say which GPUs it uses may use all.
        if uses.is_empty() {
            return None;
        }
        measured.extend(uses.iter().flat_map(|gpus| &gpus.measured));
    }
    let devices = machine.gpus.iter().filter_map(|gpu| gpu.identity.device);
    let idle = devices.filter(|it| !measured.contains(it)).join(", ");
    if idle.is_empty() {
        return None;
    }
    let flag = run.specs().find_map(|spec| spec.gpus.as_ref()?.for_all.as_ref());
    let finding = note(format!("no recipe measured GPU {idle}"))?;
    Some(Finding { action: flag.map(|flag| format!("{flag} measures all")), ..finding })
}
