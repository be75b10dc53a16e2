//! The table of a step across nodes, put together from the records of the hosts that led its points.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;
use itertools::Itertools;

use super::joined::{Joined, spec_like};
use super::single;
use crate::analysis::figures::references::Limits;
use crate::analysis::figures::sinking;
use crate::analysis::health::telemetry;
use crate::analysis::machine::Machine;
use crate::analysis::{baseline, remarks};
use crate::model::{Cell, Execution, Fault, HostGroup, Point, Run, Spec, StepId};

/// One point of a step across nodes.
struct SharedPoint<'a> {
    /// The positions of its hosts among the machines.
    members: Vec<usize>,
    /// The first of them whose record has the table, and so the point's executions.
    leader: usize,
    point: &'a Point,
}

/// The points of a table that reads a step across nodes, numbered anew, and all their executions.
fn gather(fleet: &Run, machines: &[Machine], usual: &Spec) -> (Spec, Run) {
    let own_spec =
        |machine| spec_like(machine, usual).filter(|(_, spec)| spec.heading == usual.heading);
    let specs: Vec<Option<(&Run, &Spec)>> = machines.iter().map(own_spec).collect();
    let (positions, key) = (positions(machines), usual.hosts_key());
    let mut points = Vec::new();
    for (leader, own) in specs.iter().enumerate() {
        for point in own.iter().flat_map(|(_, spec)| &spec.points) {
            let members =
                key.map(|key| members_of(&point.keys[key], &positions)).unwrap_or_default();
            if members.iter().find(|member| specs[**member].is_some()) == Some(&leader) {
                points.push(SharedPoint { members, leader, point });
            }
        }
    }
    points.sort_by(|a, b| a.members.cmp(&b.members));

    let numbered =
        points.iter().enumerate().map(|(point, shared)| Point { point, ..shared.point.clone() });
    let spec = Spec { points: numbered.collect(), ..usual.clone() };
    let run = joined_run(fleet, machines, &spec, &points);
    (spec, run)
}

fn positions<'a>(machines: &[Machine<'a>]) -> HashMap<&'a str, usize> {
    machines.iter().map(|machine| machine.name).zip(0..).collect()
}

fn members_of(hosts: &Cell, positions: &HashMap<&str, usize>) -> Vec<usize> {
    HostGroup::from_cell(hosts).names().filter_map(|name| positions.get(name).copied()).collect()
}

/// `all` has the fleet's tables, among them `usual`, whose key `hosts` has the position `key`.
pub fn table(
    fleet: &Run,
    machines: &[Machine],
    (usual, all): (&Spec, &[&Spec]),
    key: usize,
    limits: Limits,
) -> Joined {
    let (spec, run) = gather(fleet, machines, usual);
    let mut table = single::summarize_with(&spec, all, &|source| {
        if usual.derivation.is_none() {
            return single::summarize(&run, source);
        }
        let (source, run) = gather(fleet, machines, source);
        single::summarize(&run, &source)
    });
    let positions = positions(machines);
    let members_of = |hosts: &Cell| members_of(hosts, &positions);
    // A baseline has figures for pairs of hosts that have one GPU model.
    let models: IndexSet<_> =
        machines.iter().filter(|it| it.run.is_some()).map(Machine::gpu_model).collect();
    let is_of_pairs = models.len() == 1
        && spec.points.iter().all(|point| members_of(&point.keys[key]).len() == 2);
    let pairs_baseline = fleet.options.baseline.as_ref().filter(|_| is_of_pairs);
    let (with_baseline, misfit) =
        baseline::apply(pairs_baseline, &spec, fleet, models.first().copied().flatten());
    let mut findings =
        single::judge(&with_baseline, &mut table, Limits { hosts: 1, ..limits }, None);
    remarks::warn_of_each(&mut table, &misfit);
    findings.extend(misfit.map(|finding| finding.in_table(&table)));
    findings.extend(sinking::find(&table, &run, &spec));
    for row in &mut table.rows {
        let models =
            members_of(&row.keys[key]).into_iter().filter_map(|it| machines[it].gpu_model());
        row.gpu_model = Some(models.sorted().dedup().join(" and ").into());
    }
    findings.extend(telemetry::judge_table(&mut table, &run, &spec));
    if let Some(name) = unlike_variable(machines) {
        let warning = format!("${name} differs between the hosts, and so between the tasks");
        findings.push(remarks::warn(&mut table, warning));
    }
    Joined { table, findings, lacking: Vec::new() }
}

/// The executions and faults of all the leaders as one run, with the numbers that `spec` gives their points.
fn joined_run(fleet: &Run, machines: &[Machine], spec: &Spec, points: &[SharedPoint]) -> Run {
    let mut run = Run { options: fleet.options.clone(), ..Run::default() };
    let mut numbers = HashMap::new();
    let mut explained = HashSet::new();
    for (point, shared) in points.iter().enumerate() {
        numbers.insert((shared.leader, shared.point.point), point);
        let mut members = shared.members.iter().map(|member| &machines[*member]);
        if let Some(reason) = members.find_map(|it| Some(format!("{}: {}", it.name, it.failure?))) {
            let (recipe, step) = (spec.heading.recipe.clone(), spec.from.clone());
            let id = StepId { recipe, step, point, ..StepId::default() };
            run.faults.push(Fault { id, reason, blocked: true });
            explained.insert(point);
        }
    }
    for (leader, own) in machines.iter().enumerate().filter_map(|(at, it)| Some((at, it.run?))) {
        let renumbered = |id: &StepId| {
            let point = *numbers.get(&(leader, id.point)).filter(|_| spec.reads(id))?;
            Some(StepId { point, ..id.clone() })
        };
        for execution in &own.executions {
            run.executions
                .extend(renumbered(&execution.id).map(|id| Execution { id, ..execution.clone() }));
        }
        for fault in &own.faults {
            let id = renumbered(&fault.id).filter(|id| !explained.contains(&id.point));
            run.faults.extend(id.map(|id| Fault { id, ..fault.clone() }));
        }
    }
    run
}

/// A variable that bears on performance and is not the same on all hosts.
fn unlike_variable<'a>(machines: &[Machine<'a>]) -> Option<&'a String> {
    let all: Vec<_> = machines.iter().filter_map(|machine| Some(&machine.run?.variables)).collect();
    let names = all.iter().flat_map(|variables| variables.keys()).unique();
    let differs = |name: &&String| !all.iter().map(|own| own.get(*name)).all_equal();
    names.filter(|name| !name.ends_with("_VISIBLE_DEVICES")).find(differs)
}
