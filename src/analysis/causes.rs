//! Joins a slow figure with what explains it, so that one fault is one finding.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::differences::{self, Subject};
use super::finding::{Finding, Kind, Severity};
use super::groups::grouped_by;
use super::health::telemetry::readings;
use super::machine::Machine;
use super::merge;
use super::part::Part;
use crate::model::{HOSTS, Run, Sample, Stat};
use crate::text::shorten;

/// How many of a host's differences from a good one are given as the likely cause.
const MOST_DIFFERENCES: usize = 2;

pub fn one_for_each_fault(findings: Vec<Finding>, machines: &[Machine]) -> Vec<Finding> {
    let by_name: HashMap<&str, &Machine> =
        machines.iter().map(|machine| (machine.name, machine)).collect();
    let by_host = grouped_by(findings, |finding| finding.host.clone());
    let is_good = |machine: &&Machine| {
        let own = by_host.get(&Some(machine.name.to_owned()));
        own.into_iter().flatten().all(|finding| finding.severity == Severity::Note)
    };
    let mut typical = typical_hosts(machines.iter());
    typical.extend(typical_hosts(machines.iter().filter(is_good)));

    let mut all = Vec::new();
    for (host, mut own) in by_host {
        if let Some(machine) = host.and_then(|name| by_name.get(name.as_str())) {
            for finding in &mut own {
                if let Some(Part::Gpu(gpu)) = &mut finding.part {
                    machine.identify(gpu);
                }
            }
            own = join_readings(without_rows_of_lost_gpus(without_repeats(own)), machine);
            let mut others = typical.get(&machine.gpu_model()).into_iter().chain(typical.values());
            let usual = others.find(|other| other.name != machine.name);
            explain_by_differences(&mut own, machine, usual.copied());
        }
        all.extend(own);
    }
    all
}

/// A condition of a part is told once, though it shows in every table that was measured under it.
fn without_repeats(findings: Vec<Finding>) -> Vec<Finding> {
    let with_key = |(position, finding): (usize, Finding)| {
        let is_always_told = finding.kind.is_of_figures() || finding.kind == Kind::Spread;
        // The readings in the evidence differ from table to table.
        let what = match finding.kind {
            Kind::Throttling | Kind::BusyCpu => finding.action.clone().unwrap_or_default(),
            _ => finding.evidence.clone(),
        };
        ((is_always_told.then_some(position), finding.kind, finding.part.clone(), what), finding)
    };
    merge::one_for_each_key(findings.into_iter().enumerate().map(with_key))
}

/// A GPU that is lost gives no rows, which is no second fault.
fn without_rows_of_lost_gpus(mut findings: Vec<Finding>) -> Vec<Finding> {
    let is_lost = |finding: &Finding| {
        let has_no_number = finding.gpu().is_some_and(|gpu| gpu.device.is_none());
        finding.kind == Kind::Health && finding.severity == Severity::Fault && has_no_number
    };
    if !findings.iter().any(is_lost) {
        return findings;
    }
    findings.retain(|it| !(it.kind.is_of_figures() && it.figure.is_none() && it.part.is_none()));
    findings
}

fn is_slow_figure(finding: &Finding) -> bool {
    let has_value = finding.figure.as_ref().is_some_and(|figure| figure.value.is_some());
    finding.kind.is_of_figures()
        && finding.kind != Kind::Missing
        && finding.is_serious()
        && has_value
}

fn is_of_no_part(figure: &Finding) -> bool {
    matches!(figure.part, None | Some(Part::Link(_) | Part::Fabric(_)))
}

/// Whether a bad reading is of something that the measurement of a slow figure can have used.
fn can_explain(reading: &Finding, figure: &Finding, run: Option<&Run>) -> bool {
    let table = figure.table.as_deref().unwrap_or_default();
    if reading.cannot_slow.iter().any(|word| table.contains(word)) {
        return false;
    }
    let of_gpus = run.map_or(&[][..], |run| &run.gpu_recipes);
    // Where no recipe says that it needs a GPU, any may use one.
    let may_use_gpus =
        of_gpus.is_empty() || figure.recipe.as_ref().is_none_or(|name| of_gpus.contains(name));
    let is_across_nodes = figure.part.is_some()
        || figure.figure.as_ref().is_none_or(|figure| figure.keys.contains_key(HOSTS));
    match (&reading.part, &figure.part) {
        (None, Some(Part::Nic(_))) => reading.kind != Kind::Rival,
        (None, _) => reading.kind != Kind::Rival || may_use_gpus || figure.gpu().is_some(),
        (Some(Part::Gpu(_)), _) if is_of_no_part(figure) => may_use_gpus,
        (Some(Part::Nic(_)), _) if is_of_no_part(figure) => is_across_nodes,
        (own, measured) => own == measured,
    }
}

/// Makes a bad reading the cause of the slow figures that it can explain. One of the same part comes first.
fn join_readings(findings: Vec<Finding>, machine: &Machine) -> Vec<Finding> {
    let (mut readings, mut others): (Vec<Finding>, Vec<Finding>) =
        findings.into_iter().partition(|it| it.can_slow);
    readings.sort_by_key(|reading| std::cmp::Reverse(reading.severity));
    let mut joined = HashSet::new();
    for figure in others.iter_mut().filter(|finding| is_slow_figure(finding)) {
        let possible =
            (0..readings.len()).filter(|at| can_explain(&readings[*at], figure, machine.run));
        let Some(index) = possible.min_by_key(|at| readings[*at].part != figure.part) else {
            continue;
        };

        let reading = &readings[index];
        figure.cause = Some(reading.cause.clone().unwrap_or(reading.evidence.clone()));
        figure.action = reading.action.clone().or(figure.action.take());
        figure.severity = figure.severity.max(reading.severity);
        figure.has_bad_reading = reading.is_serious();
        if is_of_no_part(figure) && reading.part.is_some() {
            figure.part.clone_from(&reading.part);
        }
        joined.insert(index);
    }
    let rest = readings.into_iter().enumerate().filter(|(index, _)| !joined.contains(index));
    others.extend(rest.map(|(_, reading)| reading));
    others
}

/// For each GPU model, a host of the most common kind among these, to set the others against.
fn typical_hosts<'a>(
    good: impl Iterator<Item = &'a Machine<'a>>,
) -> IndexMap<Option<&'a str>, &'a Machine<'a>> {
    let mut kinds: IndexMap<Vec<String>, (usize, &Machine)> = IndexMap::new();
    for (machine, run) in good.filter_map(|machine| Some((machine, machine.run?))) {
        let facts = ["gpu.name", "gpu.count", "gpu.driver", "cpu.model", "host.kernel"];
        let kind =
            facts.map(|name| run.facts.get(name).map(ToString::to_string).unwrap_or_default());
        kinds.entry(kind.into()).or_insert((0, machine)).0 += 1;
    }
    kinds.sort_by_cached_key(|_, (hosts, _)| std::cmp::Reverse(*hosts));
    let mut typical = IndexMap::new();
    for (_, machine) in kinds.into_values() {
        typical.entry(machine.gpu_model()).or_insert(machine);
    }
    typical
}

/// Where no reading explains a slow figure or a failed step, says how the host differs from a good one.
fn explain_by_differences(findings: &mut [Finding], machine: &Machine, usual: Option<&Machine>) {
    let (Some(run), Some(usual)) = (machine.run, usual) else { return };
    let Some(usual_run) = usual.run else { return };
    let line = |what: &str, own: &str, other: &str| {
        format!("{what} is {}, and on {} {}", shorten(own, 60), usual.name, shorten(other, 60))
    };
    let mut of_setup = None;
    for finding in findings {
        let is_open = is_slow_figure(finding) || finding.kind == Kind::StepFailed;
        // A host with other GPUs shows why a step may fail, but not why a figure is low.
        let is_comparable =
            finding.kind == Kind::StepFailed || usual.gpu_model() == machine.gpu_model();
        if !is_open || !is_comparable || finding.is_lasting || finding.cause.is_some() {
            continue;
        }
        let mut lines = Vec::new();
        for sensor in &SENSORS {
            let device = finding.gpu().and_then(|gpu| gpu.device);
            if let (Some(own), Some(other)) =
                (sensor.worst(run, device), sensor.worst(usual_run, device))
                && (own - other) * sensor.worse_by.signum() >= sensor.worse_by.abs()
                && finding.kind != Kind::StepFailed
            {
                let [own, other] = [own, other].map(|value| format!("{value:.0} {}", sensor.unit));
                lines.push(line(sensor.name, &own, &other));
            }
        }
        let of_setup = of_setup.get_or_insert_with(|| telling_differences(run, usual_run));
        for [what, own, other] in of_setup.iter() {
            // Where a toolkit lies, or how many GPUs there are, makes no single GPU slow.
            let is_place = own.starts_with('/') && other.starts_with('/');
            let is_count = what == "gpu.count" && finding.part.is_some();
            if finding.kind == Kind::StepFailed || !(is_place || is_count) {
                lines.push(line(what, own, other));
            }
        }
        lines.truncate(MOST_DIFFERENCES);
        finding.cause = Some(lines.join("; ")).filter(|cause| !cause.is_empty());
    }
}

/// What differs, with its value in `run` and in `usual`.
fn telling_differences(run: &Run, usual: &Run) -> Vec<[String; 3]> {
    let mut all: Vec<[String; 3]> = Vec::new();
    for difference in differences::between(usual, run) {
        // A build's bytes differ with its place, and a host that failed early has looked at less.
        let is_telling = match difference.subject {
            Subject::Identity => false,
            Subject::Machine => true,
            Subject::Work => difference.old.is_some() && difference.new.is_some(),
        };
        let [other, own] = difference.sides("absent").map(String::from);
        // Several recipes can have the same path in a param.
        if is_telling
            && !all.iter().any(|[_, a, b]| (a, b) == (&own, &other) && own.starts_with('/'))
        {
            all.push([difference.what, own, other]);
        }
    }
    all
}

/// Something that telemetry samples.
struct Sensor {
    name: &'static str,
    unit: &'static str,
    read: fn(&Sample) -> Option<f64>,
    /// The least difference that is worth a word. It is negative where lower is worse.
    worse_by: f64,
}

const SENSORS: [Sensor; 3] = [
    Sensor { name: "the GPU's clock", unit: "MHz", read: |it| it.clock_mhz, worse_by: -50.0 },
    Sensor {
        name: "the memory clock",
        unit: "MHz",
        read: |it| it.memory_clock_mhz,
        worse_by: -50.0,
    },
    Sensor {
        name: "the GPU's temperature",
        unit: "°C",
        read: |it| it.temperature_c,
        worse_by: 10.0,
    },
];

impl Sensor {
    /// The median of one GPU's samples, or else that of the GPU on which it is worst.
    fn worst(&self, run: &Run, device: Option<usize>) -> Option<f64> {
        let traces =
            run.gpu_traces().filter(|trace| device.is_none_or(|device| device == trace.device));
        let by_device = grouped_by(traces, |trace| trace.device).into_values();
        let medians = by_device.filter_map(|own| Stat::Median.of(&readings(&own, self.read)));
        if self.worse_by < 0.0 { Stat::Min.over(medians) } else { Stat::Max.over(medians) }
    }
}
