//! The steps, hosts and jobs that have failed.

use indexmap::{IndexMap, IndexSet};

use crate::analysis::finding::{Finding, Kind};
use crate::analysis::groups::grouped;
use crate::analysis::machine::Machine;
use crate::analysis::part::{Gpu, Part};
use crate::analysis::search;
use crate::error::Exit;
use crate::model::{
    Cell, Diagnosis, Execution, GPU_VARIABLES, HostGroup, Run, RunState, Stalled, StepId,
};
use crate::record::Record;

fn failed_step(id: &StepId, cause: &str, is_one_of_many: bool) -> Finding {
    let mut shown = id.clone();
    let mut part = None;
    let [device, bus_id] = GPU_VARIABLES.map(|name| id.variables.get(name));
    if let (Some(Cell::Whole(device)), Some(Cell::Text(bus_id))) = (device, bus_id) {
        part = Some(Part::gpu(usize::try_from(*device).ok(), Some(bus_id)));
        shown.variables.retain(|name, _| !GPU_VARIABLES.contains(&name.as_str()));
    }
    shown.variables.shift_remove(crate::model::HOSTS);
    let recipe = if is_one_of_many { format!("{}.", id.recipe) } else { String::new() };
    let finding = Finding::fault(Kind::StepFailed, format!("{recipe}{}: {cause}", shown.label()));
    Finding { part, group: id.hosts(), ..finding.in_recipe(&id.recipe) }
}

/// The executions whose failure has a diagnosis, by their recipe, step, point and cause.
fn diagnoses(run: &Run) -> IndexMap<(&str, &str, usize, &str), &Execution> {
    let mut all = IndexMap::new();
    for execution in run.executions.iter().filter(|it| it.diagnosis != Diagnosis::default()) {
        let (id, cause) = (&execution.id, execution.failure.as_deref().unwrap_or_default());
        all.insert((&*id.recipe, &*id.step, id.point, cause), execution);
    }
    all
}

/// Adds what the recipe has said of an execution's failure.
fn diagnosed(finding: Finding, run: &Run, execution: &Execution, machines: &[Machine]) -> Finding {
    let Diagnosis { action, is_lasting, gpu, .. } = execution.diagnosis.clone();
    let mut finding = Finding { action, is_lasting, ..finding };
    // PyTorch writes a UUID without the driver's `GPU-` or `MIG-`.
    let is_named = |listed: &Gpu| {
        listed.uuid.as_ref().zip(gpu.as_ref()).is_some_and(|(own, named)| own.ends_with(named))
    };
    for machine in machines {
        if let Some(listed) = machine.gpus.iter().find(|listed| is_named(&listed.identity)) {
            finding.group = None;
            return finding.on(Part::Gpu(listed.identity.clone())).on_host(machine.name);
        }
    }
    let used = run.specs().filter(|spec| spec.reads(&execution.id)).find_map(|it| it.gpus.as_ref());
    if let Some([only]) = used.filter(|_| is_lasting).map(|gpus| gpus.measured.as_slice()) {
        finding.part.get_or_insert(Part::gpu(Some(*only), None));
    }
    finding
}

/// The finding of a host whose ranks have held up a collective.
fn held_up(id: &StepId, stalled: &Stalled, machines: &[Machine]) -> Finding {
    let own = machines.iter().filter(|machine| machine.name == stalled.host);
    let mut gpus = own.flat_map(|machine| &machine.gpus).map(|listed| &listed.identity);
    let gpu = gpus.find(|gpu| gpu.device.is_some_and(|device| stalled.devices == [device]));
    let evidence = format!("{}: it timed out, as {}", id.step, stalled.describe());
    let finding =
        Finding::fault(Kind::StepFailed, evidence).in_recipe(&id.recipe).on_host(&stalled.host);
    let finding = Finding { part: gpu.cloned().map(Part::Gpu), ..finding };
    finding.action("Check its kernel log and its links. The logs `*.ras.log` have NCCL's account")
}

/// Two names can lead to one machine, as with a stale DNS entry. One of the two is then not tested.
fn find_aliases(machines: &[Machine]) -> Vec<Finding> {
    let names = grouped(machines.iter().filter_map(|machine| {
        let uuid = machine.gpus.first()?.identity.uuid.as_deref()?;
        Some(((machine.run?.text_fact("host.name")?, uuid), machine.name))
    }));
    let mut findings = Vec::new();
    for ((own_name, _), names) in names {
        let real = *names.iter().find(|name| **name == own_name).unwrap_or(&names[0]);
        for alias in names.into_iter().filter(|name| *name != real) {
            let evidence = format!("it is the same machine as {real}, with the same GPUs");
            let finding = Finding::suspect(Kind::NotMeasured, evidence).on_host(alias);
            findings.push(finding.action("Check its address"));
        }
    }
    findings
}

/// What has failed on groups of hosts, by recipe and step.
type ByStep<'a> = IndexMap<(&'a str, &'a str), Vec<Finding>>;

/// The failures of the searches of `fleet` come apart, as it takes their tables to explain them.
pub fn on_machines<'a>(machines: &[Machine<'a>], fleet: &Run) -> (Vec<Finding>, ByStep<'a>) {
    let mut findings = find_aliases(machines);
    let mut across = ByStep::new();
    for machine in machines {
        if let Some(cause) = machine.failure {
            let mut finding = Finding::suspect(Kind::Unreachable, cause);
            if machine.run.is_some() && !machine.state.has_ended() {
                let action = "Retest. If it is lost again, check its power, cooling and kernel log";
                finding = finding.action(action);
            }
            findings.push(finding.on_host(machine.name));
        }
        let Some(run) = machine.run else { continue };
        // A step that fails in one way at many points has one fault.
        let mut own: IndexMap<_, Finding> = IndexMap::new();
        let diagnoses = diagnoses(run);
        for (id, cause) in run.failures() {
            let mut finding = failed_step(id, cause, run.recipes.len() > 1);
            if let Some(execution) = diagnoses.get(&(&*id.recipe, &*id.step, id.point, cause)) {
                if let stalled @ [_, ..] = &execution.diagnosis.stalled[..] {
                    findings.extend(stalled.iter().map(|it| held_up(id, it, machines)));
                    continue;
                }
                finding = diagnosed(finding, run, execution, machines);
            }
            if finding.group.is_some() {
                across.entry((&id.recipe, &id.step)).or_default().push(finding);
            } else {
                let entry = own.entry((&id.recipe, &id.step, cause, finding.part.clone()));
                finding.host.get_or_insert(machine.name.to_owned());
                entry.and_modify(|first| first.others += 1).or_insert(finding);
            }
        }
        findings.extend(own.into_values());
    }
    let in_searches = ByStep::from_iter(
        across.extract_if(.., |(recipe, step), _| fleet.is_searched(recipe, step)),
    );
    for ((recipe, step), failures) in across {
        let executions =
            machines.iter().filter_map(|machine| machine.run).flat_map(|run| &run.executions);
        let own = executions.filter(|it| it.id.recipe == recipe && it.id.step == step);
        let mut tried: IndexSet<HostGroup> = own.filter_map(|it| it.id.hosts()).collect();
        tried.extend(failures.iter().filter_map(|finding| finding.group.clone()));
        findings.extend(search::assign(failures, &tried, &fleet.topology));
    }
    findings.extend(unexplained(machines, !findings.is_empty() || !in_searches.is_empty()));
    (findings, in_searches)
}

/// The machines that did not do all their work, though no step of theirs has failed. A step across
/// nodes that did not run is named only if no other failure explains it.
fn unexplained(machines: &[Machine], has_failure: bool) -> Vec<Finding> {
    let mut findings = Vec::new();
    for machine in machines.iter().filter(|machine| machine.failure.is_none()) {
        let Some(run) = machine.run.filter(|run| run.failures().next().is_none()) else { continue };
        let is_own = |id: &StepId| id.hosts().is_none() || !has_failure && machines.len() > 1;
        let blocked = run.faults.iter().find(|fault| is_own(&fault.id));
        if let Some(fault) = blocked {
            let evidence = format!("{}: {}", fault.id.label(), fault.reason);
            let finding = Finding::suspect(Kind::NotMeasured, evidence);
            findings.push(finding.in_recipe(&fault.id.recipe).on_host(machine.name));
        } else if machine.state == RunState::Failed && run.faults.is_empty() && !has_failure {
            findings.push(outside_steps(run.exit).on_host(machine.name));
        }
    }
    findings
}

fn outside_steps(exit: Option<u8>) -> Finding {
    let evidence =
        format!("the run failed outside any step, with exit {}", exit.unwrap_or_default());
    Finding::fault(Kind::RunFailed, evidence).action("`pipe logs` lists its logs")
}

/// What is wrong with the run as a whole, beyond the `known` findings.
pub fn outside_machines(record: &Record, known: &[Finding]) -> Option<Finding> {
    let job = record.run.job.as_ref();
    let unmeasured = |why: String| Some(Finding::suspect(Kind::NotMeasured, why));
    if let Some(cause) = job.and_then(|job| job.failure.clone()) {
        Some(Finding::fault(Kind::RunFailed, cause))
    } else if let Some(job) = job.filter(|_| record.state() == RunState::Queued) {
        unmeasured(format!("job {} has not ended", job.id))
    } else if known.iter().any(|finding| finding.exit() == Exit::Failed) {
        None
    } else if record.is_of_fleet() && record.hosts.is_empty() {
        unmeasured("no host has started".to_owned())
    } else {
        (record.state() == RunState::Failed).then(|| outside_steps(record.run.exit))
    }
}
