//! What to say under a table of the conditions in which it was measured.

use indexmap::IndexSet;

use super::{Execution, Run, Until, Verdict};
use crate::machine::gpu::{GpuProblem, Throttle};
use crate::machine::telemetry::{GpuTrace, Sample};
use crate::table::{Stat, Table, stats};
use crate::text::{count, percent};

/// A range of values, as a fraction of their median, from which a figure should not be trusted.
const WIDE_SPREAD: f64 = 0.10;
/// An idle GPU's driver holds up to a few hundred MiB.
const IDLE_GPU_MIB: f64 = 1024.0;

pub fn add(table: &mut Table, run: &Run, executions: &[&Execution]) {
    let mut warnings: IndexSet<String> = run.gpu_problems.iter().map(ToString::to_string).collect();
    for execution in executions {
        if let (Verdict::Retried, Some(cause)) = (execution.verdict, &execution.failure) {
            warnings.insert(format!(
                "{} was tried again after: {cause} (see {})",
                execution.id.label(),
                execution.stderr
            ));
        }
    }
    let measured: Vec<&Execution> =
        executions.iter().copied().filter(|each| each.execution > 0).collect();
    for execution in &measured {
        warnings.extend(execution.warnings.iter().cloned());
        let unread = execution.telemetry.error.iter();
        warnings.extend(unread.map(|cause| format!("the GPUs' state could not be read: {cause}")));
    }
    if measured.iter().any(|execution| execution.not_quiet) {
        warnings.insert(
            "not quiet: --no-wait let this be measured while another pipe may have been at work"
                .to_owned(),
        );
    }
    let rivals: IndexSet<&str> =
        measured.iter().flat_map(|each| &each.telemetry.gpu_rivals).map(String::as_str).collect();
    if !rivals.is_empty() {
        let rivals = Vec::from_iter(rivals).join(", ");
        warnings
            .insert(format!("another process was on the GPU: {rivals}. Stop it and measure again"));
    }
    let traces: Vec<&GpuTrace> = measured.iter().flat_map(|each| &each.telemetry.gpus).collect();
    for device in traces.iter().map(|trace| trace.device).collect::<IndexSet<_>>() {
        let own: Vec<&GpuTrace> =
            traces.iter().copied().filter(|trace| trace.device == device).collect();
        warnings.extend(gpu_warnings(
            &own,
            measured.iter().all(|each| each.telemetry.gpu_rivals.is_empty()),
        ));
    }
    warnings.extend(busy_cpu(run, &measured));
    table.notes.extend(gpu_state(&traces));
    table.warnings.extend(warnings);
    of_rows(table);
    table.warnings.extend(run.options.until.and_then(|until| unsettled(table, until)));
}

fn readings(traces: &[&GpuTrace], read: fn(&Sample) -> Option<f64>) -> Vec<f64> {
    traces.iter().flat_map(|trace| &trace.samples).filter_map(read).collect()
}

fn gpu_warnings(traces: &[&GpuTrace], no_rival_is_named: bool) -> Vec<String> {
    let gpu = format!("GPU {} ({})", traces[0].device, traces[0].bus_id);
    let reasons = traces.iter().flat_map(|trace| &trace.throttle);
    let hottest = Stat::Max.of(&readings(traces, |sample| sample.temperature_c));
    let heat = hottest.map(|degrees| format!(", at up to {degrees} °C")).unwrap_or_default();
    let mut warnings: Vec<String> = reasons
        .filter_map(|reason| match reason {
            Throttle::PowerCap => None,
            Throttle::Thermal => Some(format!("{gpu} had a thermal slowdown{heat}. Check its cooling and airflow")),
            Throttle::HardwareSlowdown => Some(format!("{gpu} had a hardware slowdown{heat}. Check its cooling and power supply")),
            Throttle::PowerBrake => Some(format!("{gpu} was slowed by the power brake. Check the machine's power supplies")),
            Throttle::Other(bit) => Some(format!("{gpu} held its clock down for the reason {bit}. `nvidia-smi -q -d PERFORMANCE` names it")),
        })
        .collect();
    for kind in
        traces.iter().flat_map(|trace| trace.problem_before.into_iter().chain(trace.problem))
    {
        warnings.push(GpuProblem::of(kind, traces[0].device, &traces[0].bus_id).to_string());
    }
    let total = |errors: fn(&GpuTrace) -> Option<u64>| {
        traces.iter().filter_map(|trace| errors(trace)).sum::<u64>() as usize
    };
    if let errors @ 1.. = total(|trace| trace.ecc_uncorrected) {
        warnings.push(format!(
            "{gpu} had {}. Its results cannot be trusted; have it checked",
            count(errors, "uncorrected ECC error")
        ));
    }
    if let errors @ 1.. = total(|trace| trace.ecc_corrected) {
        warnings.push(format!(
            "{gpu} had {}. A count that keeps rising means failing memory",
            count(errors, "corrected ECC error")
        ));
    }
    // Of all executions the least, as the driver takes a moment to free our own last one's memory.
    let in_use = traces.iter().filter_map(|trace| trace.memory_used_before_mib).reduce(f64::min);
    if let Some(mib) = in_use.filter(|mib| *mib > IDLE_GPU_MIB && no_rival_is_named) {
        warnings.push(format!("{gpu} had {mib:.0} MiB in use beforehand, so another process may be on it. Look for one on the host"));
    }
    warnings
}

/// One line on clocks, power and heat. A power cap under full load is normal, so it is only noted.
fn gpu_state(traces: &[&GpuTrace]) -> Option<String> {
    let clocks = readings(traces, |sample| sample.clock_mhz);
    let mut parts = Vec::new();
    if let (Some(low), Some(high)) = (Stat::Min.of(&clocks), Stat::Max.of(&clocks)) {
        parts.push(if low == high {
            format!("clock {low:.0} MHz")
        } else {
            format!("clock {low:.0} to {high:.0} MHz")
        });
    }
    let limit =
        traces.iter().find_map(|trace| trace.power_limit_w).map(|watts| format!(" of {watts:.0}"));
    let power = Stat::Max.of(&readings(traces, |sample| sample.power_w));
    parts.extend(power.map(|watts| format!("up to {watts:.0}{} W", limit.unwrap_or_default())));
    parts.extend(
        Stat::Max
            .of(&readings(traces, |sample| sample.temperature_c))
            .map(|degrees| format!("up to {degrees:.0} °C")),
    );
    if traces.iter().any(|trace| trace.throttle.contains(&Throttle::PowerCap)) {
        parts.push("at its power cap, as is normal under full load".to_owned());
    }
    (!parts.is_empty()).then(|| format!("GPU: {}", parts.join(", ")))
}

fn busy_cpu(run: &Run, executions: &[&Execution]) -> Option<String> {
    let cpus = run.facts.get("cpu.count").and_then(|count| count.as_usize()).unwrap_or(1);
    let loads = executions.iter().filter_map(|each| {
        Some((each.telemetry.other_cpu_cores?, &each.telemetry.busiest_process))
    });
    let (cores, busiest) = loads.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let busiest = busiest.as_ref().map(|name| format!(", {name} most of all")).unwrap_or_default();
    (cores > (cpus as f64 / 10.0).max(0.5)).then(|| {
        format!("other processes kept {cores:.1} of {cpus} CPUs busy{busiest}. That slows GPU launches too; measure again on an idle machine")
    })
}

fn unsettled(table: &Table, until: Until) -> Option<String> {
    let figures = table.rows.iter().filter(|row| row.is_ok()).flat_map(|row| &row.values);
    let wide: Vec<_> = figures.filter(|values| !stats::is_settled(values, until.within)).collect();
    let widest = wide.iter().filter_map(|values| stats::uncertainty(values)).reduce(f64::max);
    let widest =
        widest.map(|half| format!(" (the widest is ±{})", percent(half))).unwrap_or_default();
    (!wide.is_empty()).then(|| {
        let (figures, goal) = (count(wide.len(), "figure"), percent(until.within));
        format!(
            "{figures} did not get within ±{goal} in {} executions{widest}. Raise --max-repeat",
            until.most
        )
    })
}

/// Warnings that the rows alone give.
fn of_rows(table: &mut Table) {
    let spreads = table.rows.iter().flat_map(|row| {
        let each = row.values.iter().zip(&table.heading.metrics);
        each.filter_map(move |(values, metric)| Some((stats::spread(values)?, row, metric)))
    });
    let wide: Vec<_> = spreads.filter(|(spread, ..)| *spread > WIDE_SPREAD).collect();
    if let Some((spread, row, metric)) = wide.iter().max_by(|a, b| a.0.total_cmp(&b.0)) {
        let place = table.heading.describe(&row.keys, 0..row.keys.len());
        let place = if place.is_empty() { place } else { format!(" at {place}") };
        let others = if wide.len() > 1 {
            format!(
                ", and {} by over {}",
                count(wide.len() - 1, "other figure"),
                percent(WIDE_SPREAD)
            )
        } else {
            String::new()
        };
        let warning = format!(
            "wide spread: {}{place} varies by {}{others}. Raise --repeat, or add `warmup`",
            metric.name,
            percent(*spread)
        );
        table.warnings.push(warning);
    }
}
