//! The tables of one machine, made from its record and judged.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::analysis::figures::references::Limits;
use crate::analysis::figures::{asserts, gaps, lapses, references, sinking};
use crate::analysis::finding::{Finding, Kind};
use crate::analysis::health::telemetry;
use crate::analysis::machine::Machine;
use crate::analysis::peers::{gate, outliers};
use crate::analysis::{Assessment, Criteria, baseline, merge, remarks, verdict};
use crate::error::{Error, Exit};
use crate::model::{ExecutionStatus, HOST, RowStatus, Run, RunState, Spec};
use crate::table::{self, Outcome, Table};

/// The summary of what a run has of a table.
pub fn summarize(run: &Run, spec: &Spec) -> Table {
    summarize_with(spec, &Vec::from_iter(run.specs()), &|spec| from_executions(run, spec))
}

/// A table of either kind. `extracted` gives each of `all` that reads a run step.
pub fn summarize_with(spec: &Spec, all: &[&Spec], extracted: &dyn Fn(&Spec) -> Table) -> Table {
    let Some(derivation) = &spec.derivation else { return extracted(spec) };
    let sources = spec.sources(all).into_iter().map(|it| summarize_with(it, all, extracted));
    table::derive(spec, derivation, sources.collect())
}

fn from_executions(run: &Run, spec: &Spec) -> Table {
    let positions: HashMap<usize, usize> =
        spec.points.iter().enumerate().map(|(at, point)| (point.point, at)).collect();
    let mut outcomes = Vec::new();
    for execution in run.executions_of(spec) {
        let failure = match execution.verdict {
            ExecutionStatus::Ok => None,
            ExecutionStatus::Failed => Some(execution.failure.clone().unwrap_or("failed".into())),
            ExecutionStatus::Retried | ExecutionStatus::Interrupted => continue,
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
    limits: Limits,
    gpu_model: Option<&str>,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(RowStatus::NotDerived { cause }) = table.rows.first().map(|row| &row.status) {
        let evidence = format!("{}: {cause}", spec.heading.step);
        return vec![Finding::fault(Kind::StepFailed, evidence).in_table(table)];
    }
    for assert in &spec.gates.asserts {
        findings.extend(asserts::judge(spec, table, assert));
    }
    if let Some(peers) = spec.gates.peers.as_ref().filter(|peers| peers.over != HOST) {
        findings.extend(gate::judge(peers, table));
    }
    findings.extend(references::judge(spec, table, limits, gpu_model));
    let gaps = gaps::in_table(table);
    findings.extend(remarks::warn_of_first(table, gaps));
    findings.extend(lapses::all_rates_zero(table));
    findings.extend(lapses::in_some_executions(table, !spec.gates.is_empty(), limits.hosts));
    findings
}

/// One of a machine's tables with its findings. With `has_peers`, other hosts have GPUs of its model.
pub fn judge_on_machine(
    machine: &Machine,
    run: &Run,
    spec: &Spec,
    limits: Limits,
    has_peers: bool,
) -> (Table, Vec<Finding>) {
    let limits = Limits { of_suite: run.membership(&spec.heading.recipe).within, ..limits };
    let mut table = summarize(run, spec);
    machine.set_gpu_models(&mut table);
    let (with_baseline, misfit) = baseline::apply(machine.baseline, spec, run, machine.gpu_model());
    let mut findings = judge(&with_baseline, &mut table, limits, machine.gpu_model());
    remarks::warn_of_each(&mut table, &misfit);
    findings.extend(misfit.map(|finding| finding.in_table(&table)));
    findings.extend(sinking::find(&table, run, spec));
    // Another host's GPU in the same slot is the better peer, as slots can differ by design.
    if !has_peers {
        findings.extend(gpu_outliers(spec, &mut table));
    }
    findings.extend(telemetry::judge_table(&mut table, run, spec));
    (table, findings.into_iter().map(|finding| finding.on_host(machine.name)).collect())
}

/// The GPUs that are behind the machine's others, unless a gate judges that.
fn gpu_outliers(spec: &Spec, table: &mut Table) -> Vec<Finding> {
    let has_gate = spec.gates.peers.as_ref().is_some_and(|peers| peers.over != HOST);
    if has_gate { Vec::new() } else { outliers::among_gpus(table) }
}

/// The tables of a run on one machine. Those of steps across nodes are a fleet's, not one host's.
pub fn judge_all(machine: &Machine, criteria: Criteria, findings: &mut Vec<Finding>) -> Vec<Table> {
    let Some(run) = machine.run else { return Vec::new() };
    let limits = Limits::for_one_host(criteria.within);
    let mut tables = Vec::new();
    for spec in run.specs().filter(|spec| spec.hosts_key().is_none()) {
        let (mut table, mut own) = judge_on_machine(machine, run, spec, limits, false);
        if spec.gates.peers.as_ref().is_some_and(|peers| peers.over == HOST) {
            let note = "its gate between hosts is not judged, as this is one machine";
            own.push(Finding::note(Kind::Warning, note).in_table(&table).on_host(machine.name));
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

/// Judges tables that `pipe extract` has made without a run. `errors` say what was wrong with the logs.
pub fn assess_extracted(
    extracted: Vec<(Spec, Table)>,
    errors: &[Error],
    criteria: Criteria,
) -> Assessment {
    let unread = |error: &Error| Finding::fault(Kind::StepFailed, error.headline());
    let mut findings = Vec::from_iter(errors.iter().map(unread));
    let has_reference = extracted.iter().any(|(spec, _)| !spec.gates.references.is_empty());
    let mut tables = Vec::new();
    for (spec, mut table) in extracted {
        let mut own = judge(&spec, &mut table, Limits::for_one_host(criteria.within), None);
        own.extend(gpu_outliers(&spec, &mut table));
        findings.extend(merge::merged_by_part(own, &table));
        tables.push(table);
    }
    if let (Some(last), Some(within), false) = (tables.last_mut(), criteria.within, has_reference) {
        findings.extend(references::none_applies(last, within, false));
    }
    findings.sort_by_key(|finding| Reverse(finding.verdict()));
    let judgement = verdict::judge(&findings, &tables).strict_if(criteria.strict);
    let summary = match findings.first().filter(|it| it.is_serious()) {
        Some(finding) => finding.text(),
        None if judgement.exit == Exit::Ok => "nothing is wrong with these figures".to_owned(),
        None => "some rows are not whole".to_owned(),
    };
    Assessment {
        state: RunState::Done,
        outcome: verdict::Outcome::Ended(judgement.verdict),
        summary,
        exit: judgement.exit,
        hosts: Vec::new(),
        recipes: Vec::new(),
        findings,
        tables,
        fabrics: Vec::new(),
    }
}
