//! The conditions in which a table was measured: the GPUs' state, other work, and the spread.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use crate::analysis::finding::{Finding, Kind, Severity, and_more};
use crate::analysis::groups::grouped_by;
use crate::analysis::machine::Machine;
use crate::analysis::part::Part;
use crate::analysis::remarks;
use crate::model::{
    Disturbance, Execution, ExecutionStatus, GpuProblem, GpuTrace, ProblemKind, Run, Sample, Spec,
    Stat, Throttle, Until,
};
use crate::table::{Table, stats};
use crate::text::{count, percent};

/// A standard deviation, as a fraction of the median, from which a figure should not be trusted. Unlike
/// the range, it does not grow with the number of repeats.
const WIDE_DEVIATION: f64 = 0.05;
/// A smaller range is no cause for concern, however few the values.
const WIDE_RANGE: f64 = 0.10;
/// An idle GPU's driver holds up to a few hundred MiB.
const IDLE_GPU_MIB: f64 = 1024.0;

/// What is wrong with a machine's GPUs, whether or not a table was measured on them.
pub fn judge_machine(machine: &Machine) -> Vec<Finding> {
    let Some(run) = machine.run else { return Vec::new() };
    let mut findings: Vec<Finding> = run.gpu_problems.iter().map(describe_problem).collect();
    let has_table = |execution: &&Execution| run.specs().any(|spec| spec.reads(&execution.id));
    let others = run.executions.iter().filter(|it| it.execution > 0 && !has_table(it));
    let others: Vec<&Execution> = others.collect();
    findings.extend(others.iter().flat_map(|execution| &execution.disturbances).map(disturbed));
    findings.extend(judge_gpus(&others));
    for traces in grouped_by(&run.followed, |trace| trace.device).values() {
        findings.extend(judge_gpu(traces, false));
    }
    findings.into_iter().map(|finding| finding.on_host(machine.name)).collect()
}

/// Each finding is also a warning under the table.
pub fn judge_table(table: &mut Table, run: &Run, spec: &Spec) -> Vec<Finding> {
    let mut findings = Vec::new();
    for execution in run.executions_of(spec) {
        let pause = execution.disturbances.contains(&Disturbance::Paused);
        let cause = execution.failure.as_deref().or(pause.then_some("it was stopped or held up"));
        if let (ExecutionStatus::Retried, Some(cause)) = (execution.verdict, cause) {
            let label = execution.id.label();
            let evidence =
                format!("{label} was tried again after: {cause} (see {})", execution.stderr);
            findings.push(Finding::note(Kind::Retried, evidence));
        }
    }
    let measured: Vec<&Execution> = run.executions_of(spec).filter(|it| it.execution > 0).collect();
    findings.extend(output_warnings(&measured));
    if measured.iter().any(|execution| execution.not_quiet) {
        let evidence =
            "not quiet: --no-wait let this be measured while another pipe may have been at work";
        findings.push(Finding::note(Kind::Disturbed, evidence));
    }
    for execution in
        measured.iter().filter(|execution| execution.verdict != ExecutionStatus::Retried)
    {
        for disturbance in &execution.disturbances {
            let mut finding = disturbed(disturbance);
            if *disturbance == Disturbance::Paused && execution.verdict == ExecutionStatus::Ok {
                finding.severity = Severity::Suspect;
            }
            findings.push(finding);
        }
    }
    findings.extend(judge_gpus(&measured));
    findings.extend(busy_cpu(run, &measured));
    findings.extend(wide_spread(table, run.executions_of(spec).any(|it| it.execution == 0)));
    findings.extend(run.options.until.and_then(|until| unsettled(table, until)));

    // These two are findings of the machine, and bear on each of its tables.
    table.warnings.extend(run.gpu_problems.iter().map(ToString::to_string));
    table.warnings.extend(spec.gpus.as_ref().and_then(|gpus| gpus.shortfall()));
    // Across nodes, the same words can be of several hosts.
    let identity = |it: &Finding| (it.host.clone(), it.group.clone(), it.text());
    let findings = Vec::from_iter(findings.into_iter().unique_by(identity));
    remarks::warn_of_each(table, &findings);
    let traces: Vec<&GpuTrace> = measured.iter().flat_map(|it| &it.telemetry.gpus).collect();
    table.notes.extend(gpu_state(&traces));
    findings.into_iter().map(|finding| finding.in_table(table)).collect()
}

fn disturbed(disturbance: &Disturbance) -> Finding {
    let note = |evidence| Finding::note(Kind::Disturbed, evidence);
    match disturbance {
        Disturbance::Paused => {
            note("disturbed: pipe or the step was stopped or held up during a measurement")
                .action("Measure again")
        }
        Disturbance::PrivateLock => {
            note("not quiet: /tmp is private here, so the quiet lock cannot keep another pipe away")
                .action("Set PIPE_LOCK to a file that all of the machine's jobs see")
        }
        Disturbance::Unknown => note("disturbed, in a way that a newer pipe can name"),
    }
}

/// What reading the executions' output has warned of.
fn output_warnings(executions: &[&Execution]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for execution in executions {
        for warning in &execution.warnings {
            let is_gap =
                execution.gaps.contains(warning) && execution.verdict == ExecutionStatus::Ok;
            if is_gap {
                let finding = Finding::suspect(Kind::Unreadable, warning);
                findings.push(Finding { group: execution.id.hosts(), ..finding });
            } else {
                findings.push(Finding::note(Kind::Warning, warning));
            }
        }
        if let Some(cause) = &execution.telemetry.error {
            let evidence = format!("the GPUs' state could not be read: {cause}");
            findings.push(Finding::note(Kind::Unreadable, evidence));
        }
    }
    findings
}

fn describe_problem(problem: &GpuProblem) -> Finding {
    let (severity, evidence, action) = match problem.kind {
        ProblemKind::Lost => (
            Severity::Fault,
            "it is lost: the driver gets no answer from it",
            "Reboot; replace the GPU if it happens again",
        ),
        ProblemKind::NeedsReset => {
            (Severity::Fault, "it requires a reset", "Reset the GPU, or reboot")
        }
        ProblemKind::SensorError => (
            Severity::Suspect,
            "it answers with an unknown error",
            "Reboot, and look in the kernel's log for Xid lines",
        ),
        ProblemKind::CorruptInforom => {
            (Severity::Suspect, "it has a corrupt infoROM", "Have the GPU checked")
        }
    };
    let part = Part::gpu(problem.device, problem.bus_id.as_deref());
    Finding::new(Kind::GpuProblem, severity, evidence).on(part).action(action)
}

pub fn readings(traces: &[&GpuTrace], read: fn(&Sample) -> Option<f64>) -> Vec<f64> {
    traces.iter().flat_map(|trace| &trace.samples).filter_map(read).collect()
}

fn judge_gpus(executions: &[&Execution]) -> Vec<Finding> {
    // The readings of a step across nodes are those of its first host.
    let mut by_gpu: IndexMap<(Option<String>, usize), Vec<&GpuTrace>> = IndexMap::new();
    let mut unplaced = IndexSet::new();
    for execution in executions {
        let (telemetry, leader) =
            (&execution.telemetry, execution.id.hosts().and_then(|it| it.0.into_iter().next()));
        for trace in &telemetry.gpus {
            by_gpu.entry((leader.clone(), trace.device)).or_default().push(trace);
        }
        if telemetry.gpus.iter().all(|trace| trace.rivals.is_empty()) {
            unplaced.extend(telemetry.gpu_rivals.iter().map(String::as_str));
        }
    }
    let is_rival_named = executions.iter().any(|it| !it.telemetry.gpu_rivals.is_empty());
    let mut findings = Vec::from_iter(rivals(unplaced));
    for ((host, _), traces) in by_gpu {
        for finding in judge_gpu(&traces, is_rival_named) {
            findings.push(Finding { host: host.clone(), ..finding });
        }
    }
    findings
}

fn rivals(names: IndexSet<&str>) -> Option<Finding> {
    let names = Some(names.iter().join(", ")).filter(|names| !names.is_empty())?;
    let finding = Finding::suspect(Kind::Rival, format!("another process was on the GPU: {names}"));
    Some(finding.action("Stop it and measure again").slowing())
}

fn judge_gpu(traces: &[&GpuTrace], is_rival_named: bool) -> Vec<Finding> {
    let names = traces.iter().flat_map(|trace| &trace.rivals).map(String::as_str);
    let mut findings = Vec::from_iter(rivals(names.collect()));
    let hottest = Stat::Max.of(&readings(traces, |sample| sample.temperature_c));
    let heat = hottest.map(|degrees| format!(", at up to {degrees} °C")).unwrap_or_default();
    for reason in traces.iter().flat_map(|trace| &trace.throttle) {
        findings.extend(throttling(reason, &heat));
    }
    let GpuTrace { device, bus_id, .. } = traces[0];
    for kind in traces.iter().flat_map(|it| [it.problem_before, it.problem]).flatten() {
        findings.push(describe_problem(&GpuProblem::on_gpu(kind, *device, bus_id)));
    }

    let uncorrected: u64 = traces.iter().filter_map(|trace| trace.ecc_uncorrected).sum();
    if uncorrected > 0 {
        let evidence = count(uncorrected as usize, "uncorrected ECC error");
        let finding = Finding::fault(Kind::MemoryErrors, evidence);
        findings.push(finding.action("Its results cannot be trusted; have it checked"));
    }
    let corrected: u64 = traces.iter().filter_map(|trace| trace.ecc_corrected).sum();
    if corrected > 0 {
        let finding =
            Finding::note(Kind::MemoryErrors, count(corrected as usize, "corrected ECC error"));
        findings.push(finding.action("A count that keeps rising means failing memory"));
    }

    // Of all executions the least, as the driver takes a moment to free our own last one's memory.
    let in_use = traces.iter().filter_map(|trace| trace.memory_used_before_mib).reduce(f64::min);
    if let Some(mib) = in_use.filter(|mib| *mib > IDLE_GPU_MIB && !is_rival_named) {
        let evidence = format!("{mib:.0} MiB in use beforehand, so another process may be on it");
        findings.push(
            Finding::note(Kind::Rival, evidence).action("Look for one on the host").slowing(),
        );
    }
    for finding in &mut findings {
        finding.part.get_or_insert(Part::gpu(Some(*device), Some(bus_id)));
    }
    findings
}

/// A power cap under full load is normal.
fn throttling(reason: &Throttle, heat: &str) -> Option<Finding> {
    let suspect =
        |evidence: String, action| Finding::suspect(Kind::Throttling, evidence).action(action);
    let finding = match reason {
        Throttle::PowerCap => return None,
        Throttle::Thermal => {
            suspect(format!("thermal slowdown{heat}"), "Check its cooling and airflow")
        }
        Throttle::HardwareSlowdown => {
            suspect(format!("hardware slowdown{heat}"), "Check its cooling and power supply")
        }
        Throttle::PowerBrake => {
            suspect("slowed by the power brake".to_owned(), "Check the machine's power supplies")
        }
        Throttle::Other(bit) => {
            Finding::note(Kind::Throttling, format!("held its clock down for the reason {bit}"))
                .action("`nvidia-smi -q -d PERFORMANCE` names it")
        }
    };
    Some(finding.slowing())
}

/// One line on clocks, power and heat.
fn gpu_state(traces: &[&GpuTrace]) -> Option<String> {
    let mut parts = Vec::new();
    let clocks = readings(traces, |sample| sample.clock_mhz);
    match (Stat::Min.of(&clocks), Stat::Max.of(&clocks)) {
        (Some(low), Some(high)) if low < high => {
            parts.push(format!("clock {low:.0} to {high:.0} MHz"))
        }
        (Some(clock), _) => parts.push(format!("clock {clock:.0} MHz")),
        _ => {}
    }
    if let Some(watts) = Stat::Max.of(&readings(traces, |sample| sample.power_w)) {
        let limit = traces.iter().find_map(|trace| trace.power_limit_w);
        let limit = limit.map(|limit| format!(" of {limit:.0}")).unwrap_or_default();
        parts.push(format!("up to {watts:.0}{limit} W"));
    }
    if let Some(degrees) = Stat::Max.of(&readings(traces, |sample| sample.temperature_c)) {
        parts.push(format!("up to {degrees:.0} °C"));
    }
    if traces.iter().any(|trace| trace.throttle.contains(&Throttle::PowerCap)) {
        parts.push("at its power cap, as is normal under full load".to_owned());
    }
    (!parts.is_empty()).then(|| format!("GPU: {}", parts.join(", ")))
}

fn busy_cpu(run: &Run, executions: &[&Execution]) -> Option<Finding> {
    let cpus = run.facts.get("cpu.count").and_then(|count| count.as_usize()).unwrap_or(1);
    let loads = executions
        .iter()
        .filter_map(|it| Some((it.telemetry.other_cpu_cores?, &it.telemetry.busiest_process)));
    let (cores, busiest) = loads.max_by(|a, b| a.0.total_cmp(&b.0))?;
    if cores <= (cpus as f64 / 10.0).max(0.5) {
        return None;
    }
    let busiest = busiest.as_ref().map(|name| format!(", {name} most of all")).unwrap_or_default();
    let evidence = format!("other processes kept {cores:.1} of {cpus} CPUs busy{busiest}");
    let action = "Measure again on an idle machine";
    Some(Finding::note(Kind::BusyCpu, evidence).action(action))
}

fn unsettled(table: &Table, until: Until) -> Option<Finding> {
    let figures = table.rows.iter().filter(|row| row.is_ok()).flat_map(|row| &row.values);
    let wide: Vec<_> = figures.filter(|values| !stats::is_settled(values, until.within)).collect();
    if wide.is_empty() {
        return None;
    }
    let widest = wide.iter().filter_map(|values| stats::uncertainty(values)).reduce(f64::max);
    let widest =
        widest.map(|half| format!(" (the widest is ±{})", percent(half))).unwrap_or_default();
    let (figures, goal) = (count(wide.len(), "figure"), percent(until.within));
    let evidence =
        format!("{figures} did not get within ±{goal} in {} executions{widest}", until.most);
    Some(Finding::note(Kind::Spread, evidence).action("Raise --max-repeat"))
}

/// A note of the figure whose executions differ most, with advice that fits how they differ.
fn wide_spread(table: &Table, has_warmup: bool) -> Option<Finding> {
    let mut wide = Vec::new();
    for row in &table.rows {
        for (metric, values) in table.heading.metrics.iter().zip(&row.values) {
            wide.extend(wide_range(values).map(|range| (range, row, metric, values)));
        }
    }
    let &(range, row, metric, values) = wide.iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    let place = table.place_of(row, 0..row.keys.len());
    let others = and_more(wide.len() - 1, "figure");
    let evidence =
        format!("wide spread: {}{place} varies by {}{others}", metric.name, percent(range));

    let is_only_the_first =
        values.len() > 2 && stats::spread(&values[1..]).is_some_and(|rest| rest < range / 3.0);
    let action = if is_only_the_first && has_warmup {
        "The first execution stands apart; a higher `warmup` leaves it out"
    } else if is_only_the_first {
        "The first execution stands apart; `warmup = 1` leaves it out"
    } else {
        "Let each execution run longer, or look for other work on the machine; `--until 2%` repeats until the mean is sure"
    };
    Some(Finding::note(Kind::Spread, evidence).action(action))
}

/// The range of the values as a fraction of their median, if they are too far apart.
fn wide_range(values: &[f64]) -> Option<f64> {
    let range = stats::spread(values).filter(|range| *range > WIDE_RANGE)?;
    let deviation = Stat::Stddev.of(values)? / Stat::Median.of(values)?.abs();
    (deviation > WIDE_DEVIATION).then_some(range)
}
