//! The tables of one machine, made from its record and judged.

use std::collections::HashMap;

use super::finding::{Finding, Kind};
use super::machine::Machine;
use super::merge;
use super::{Criteria, absence, baseline, conditions, gates, outliers, references, sinking};
use crate::error::Exit;
use crate::model::{HOST, Run, Spec, Verdict};
use crate::table::{Outcome, Table};

/// The summary of what a run has of a table.
pub fn summarize(run: &Run, spec: &Spec) -> Table {
    let positions: HashMap<usize, usize> =
        spec.points.iter().enumerate().map(|(at, point)| (point.point, at)).collect();
    let mut outcomes = Vec::new();
    for execution in run.executions_of(spec) {
        let failure = match execution.verdict {
            Verdict::Ok => None,
            Verdict::Failed => Some(execution.failure.clone().unwrap_or("failed".into())),
            Verdict::Retried | Verdict::Interrupted => continue,
        };
        if let Some(&point) = positions.get(&execution.id.point) {
            let rows = execution.rows.get(&spec.heading.step).cloned().unwrap_or_default();
            outcomes.push(Outcome { point, execution: execution.execution, rows, failure });
        }
    }
    let faults = run.faults.iter().filter(|fault| spec.reads(&fault.id));
    let reasons: HashMap<usize, &String> =
        faults.map(|fault| (fault.id.point, &fault.reason)).collect();
    Table::new(spec, &outcomes, &|position| {
        reasons.get(&spec.points[position].point).map(|it| it.to_string())
    })
}

/// Judges a table's figures by all that needs no other host.
pub fn judge(
    spec: &Spec,
    table: &mut Table,
    within: Option<f64>,
    gpu_model: Option<&str>,
) -> Vec<Finding> {
    let mut findings = gates::judge(&spec.gates, table);
    findings.extend(references::judge(spec, table, within, gpu_model));
    findings.extend(absence::of_table(table));
    findings.extend(outliers::all_rates_zero(table));
    findings.extend(outliers::zero_at_times(table));
    findings
}

/// One of a machine's tables with its findings. With `has_peers`, other hosts have GPUs of its model.
pub fn of_machine(
    machine: &Machine,
    run: &Run,
    spec: &Spec,
    within: Option<f64>,
    has_peers: bool,
) -> (Table, Vec<Finding>) {
    let within = run.membership(&spec.heading.recipe).within.or(within);
    let mut table = summarize(run, spec);
    machine.set_gpu_models(&mut table);
    let (with_baseline, warning) =
        baseline::apply(machine.baseline, spec, run, machine.gpu_model());
    let mut findings = judge(&with_baseline, &mut table, within, machine.gpu_model());
    findings.extend(warning.map(|warning| conditions::warn(&mut table, warning)));
    findings.extend(sinking::of_table(&table, run, spec));
    // Another host's GPU in the same slot is the better peer, as slots can differ by design.
    if !has_peers && spec.gates.peers.as_ref().is_none_or(|peers| peers.over == HOST) {
        findings.extend(outliers::of_gpus(&table));
    }
    findings.extend(conditions::of_table(&mut table, run, spec));
    (table, findings.into_iter().map(|finding| finding.on_host(machine.name)).collect())
}

/// The tables of a run on one machine. Those of steps across nodes are a fleet's, not one host's.
pub fn of_one_machine(
    machine: &Machine,
    criteria: Criteria,
    findings: &mut Vec<Finding>,
) -> Vec<Table> {
    let Some(run) = machine.run else { return Vec::new() };
    let mut tables = Vec::new();
    for spec in run.specs().filter(|spec| spec.hosts_key().is_none()) {
        let (mut table, mut own) = of_machine(machine, run, spec, criteria.within, false);
        if spec.gates.peers.as_ref().is_some_and(|peers| peers.over == HOST) {
            let note = "its gate between hosts is not judged, as this is one machine";
            own.push(Finding::note(Kind::Warning, note).of_table(&table).on_host(machine.name));
            table.add_note(note.to_owned());
        }
        findings.extend(merge::merged_by_part(own, &table));
        tables.push(table);
    }
    let has_reference = run.specs().any(|spec| !spec.gates.references.is_empty())
        || tables.iter().any(Table::has_reference);
    if let (Some(last), Some(within), false) = (tables.last_mut(), criteria.within, has_reference) {
        let misses = references::none_applies(last, within, false);
        findings.extend(misses.into_iter().map(|miss| miss.on_host(machine.name)));
    }
    tables
}

/// Judges tables that `pipe extract` has made without a run, and gives the exit status.
pub fn assess_extracted(tables: &mut [(Spec, Table)], within: Option<f64>) -> Exit {
    let mut findings = Vec::new();
    for (spec, table) in tables.iter_mut() {
        findings.extend(judge(spec, table, within, None));
    }
    let has_reference = tables.iter().any(|(spec, _)| !spec.gates.references.is_empty());
    if let (Some((_, last)), Some(within), false) = (tables.last_mut(), within, has_reference) {
        findings.extend(references::none_applies(last, within, false));
    }
    super::verdict::exit_for(&findings, tables.iter().map(|(_, table)| table))
}
