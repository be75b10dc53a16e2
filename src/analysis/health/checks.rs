//! Applies a host's health checks to its readings.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexSet;
use itertools::Itertools;
use minijinja::value::{Object, Serde, ValueKind};

use crate::analysis::figures::asserts::{fill, parse};
use crate::analysis::finding::{Finding, Kind, Severity};
use crate::analysis::machine::Machine;
use crate::analysis::merge;
use crate::analysis::part::{Gpu, Part};
use crate::error::{Place, Result};
use crate::model::{
    Check, CheckSeverity, DRIVER, GpuHealth, GpuTrace, MINUTES, ProblemKind, RISE, Readings, Run,
    Subject, UnderLoad, Xid,
};
use crate::recipe::health::dotted_names;
use crate::template::{Expression, Ref, Scope, Value};
use crate::text::count;

/// Adds the findings of every host's checks. They take the place of what telemetry alone has said of
/// the same conditions, so that a recipe can change how those are judged.
pub fn apply(machines: &[Machine], findings: &mut Vec<Finding>) {
    let mut compiled = HashMap::new();
    let mut own = Vec::new();
    let mut checked = IndexSet::new();
    let is_cap_shared = share_a_power_limit(machines);
    for machine in machines {
        let Some((run, health)) = machine.health() else { continue };
        let of_rounds = health.rounds.iter().map(|[before, last]| (before, last));
        for (before, last) in [(&health.before, health.last())].into_iter().chain(of_rounds) {
            let (checks, compiled, unchecked) = (&health.checks, &mut compiled, IndexSet::new());
            let judge = Checker { run, checks, before, last, is_cap_shared, compiled, unchecked };
            own.extend(judge.findings().into_iter().map(|it| it.on_host(machine.name)));
        }
        if health.checks.iter().any(|check| check.each == Subject::Gpu) {
            checked.insert(machine.name);
        }
    }
    findings.retain(|finding| {
        let is_condition =
            matches!(finding.kind, Kind::GpuProblem | Kind::Throttling | Kind::MemoryErrors);
        let is_checked = finding.host.as_deref().is_some_and(|host| checked.contains(host));
        !(is_condition && is_checked && finding.is_serious())
    });
    findings.extend(own);
}

/// Whether there are several hosts, and all their GPUs have one power limit. That is a site's choice.
fn share_a_power_limit(machines: &[Machine]) -> bool {
    let hosts = || machines.iter().filter_map(Machine::health).map(|(_, health)| health);
    let gpus = hosts().flat_map(|health| health.before.gpus.iter().chain(&health.last().gpus));
    hosts().filter(|health| !health.before.gpus.is_empty()).count() > 1
        && gpus.filter_map(|gpu| gpu.power.limit_w).all_equal()
}

/// The readings of one part at one time.
struct Moment {
    now: Value,
    /// The same at the start of the run.
    first: Value,
    driver: Value,
    minutes: f64,
    is_busy: bool,
    /// It comes from the samples, and is judged only by the checks that need a load.
    is_sampled: bool,
}

/// See [`Expression::parse_question`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Form {
    Plain,
    Question,
}

struct Checker<'a, 'c> {
    run: &'a Run,
    checks: &'a [Check],
    before: &'a Readings,
    last: &'a Readings,
    is_cap_shared: bool,
    compiled: &'c mut HashMap<(&'a str, Form), Result<Expression>>,
    unchecked: IndexSet<&'a str>,
}

impl<'a> Checker<'a, '_> {
    fn findings(mut self) -> Vec<Finding> {
        let (before, last) = (self.before, self.last);
        let host = |readings: &Readings| {
            let (infiniband, system) = (Serde(readings.infiniband()), Serde(&readings.system));
            minijinja::context!(driver => Serde(&readings.driver), infiniband => infiniband, system => system)
        };
        let mut findings = self.judge(Subject::Host, &self.moments(host(before), host(last)));

        let mut of_xids = Vec::new();
        // The kernel may have dropped early lines by the end.
        let is_gone =
            |old: &&Xid| !last.xids.iter().any(|it| it.code == old.code && it.bus_id == old.bus_id);
        for xid in last.xids.iter().chain(before.xids.iter().filter(is_gone)) {
            of_xids.extend(self.judge_xid(xid));
        }
        for (position, gpu) in last.gpus.iter().enumerate() {
            // The driver may have answered only after the run.
            let first = before.gpus.get(position).unwrap_or(gpu);
            findings.extend(self.judge_gpu(first, gpu, &mut of_xids));
        }
        findings.extend(of_xids);

        for first in &before.nics {
            let nic = last.nics.iter().find(|it| it.nic == first.nic).cloned();
            let nic = nic.unwrap_or_else(|| first.vanished());
            let moments = self.moments(Serde(first).into(), Serde(&nic).into());
            let own = self.judge(Subject::Nic, &moments);
            findings.extend(own.into_iter().map(|it| it.on(Part::Nic(first.nic.label()))));
        }

        let unread = if last.unread.is_empty() { &before.unread } else { &last.unread };
        self.unchecked.extend(unread.iter().map(String::as_str));
        if !self.unchecked.is_empty() {
            let all = Vec::from_iter(self.unchecked);
            let note = Finding::note(Kind::NotChecked, format!("not checked: {}", all.join(", ")));
            let without_reason = |it: &&str| it.split(" (").next().unwrap_or(it).to_owned();
            findings.push(Finding { unchecked: all.iter().map(without_reason).collect(), ..note });
        }
        findings
    }

    fn moments(&self, first: Value, last: Value) -> Vec<Moment> {
        let (before, after) = (self.before, self.last);
        let moment = |now, readings: &Readings| Moment {
            now,
            first: first.clone(),
            driver: Serde(&readings.driver).into(),
            minutes: (readings.at.duration_since(before.at).as_secs_f64() / 60.0).max(1.0),
            is_busy: false,
            is_sampled: false,
        };
        vec![moment(first.clone(), before), moment(last, after)]
    }

    fn judge_xid(&mut self, xid: &Xid) -> Vec<Finding> {
        let value = minijinja::context!(xid => Serde(xid));
        let mut findings = self.judge(Subject::Xid, &self.moments(value.clone(), value)[1..]);
        let gpu = self.last.gpus.iter().find(|gpu| gpu.device.bus_id == xid.bus_id);
        let part = gpu.map_or(Part::gpu(None, Some(&xid.bus_id)), |gpu| Part::Gpu(gpu.into()));
        for finding in findings.iter_mut().filter(|_| !xid.is_of_switch) {
            finding.part = Some(part.clone());
        }
        findings
    }

    fn judge_gpu(
        &mut self,
        first: &GpuHealth,
        last: &GpuHealth,
        of_xids: &mut Vec<Finding>,
    ) -> Vec<Finding> {
        let all = self.run.gpu_traces();
        let traces: Vec<&GpuTrace> = all.filter(|it| it.bus_id == first.device.bus_id).collect();
        let mut last = with_events(last, &traces);
        last.device.serial = last.device.serial.or(first.device.serial.clone());

        let mut moments = self.moments(Serde(first).into(), Serde(&last).into());
        moments[0].is_busy = first.state.is_busy;
        // The last look can come so soon after a step that the GPU still calls itself busy.
        moments[1].is_busy = last.state.is_busy && first.state.is_busy;
        if let Some(loaded) = under_load(&last, &traces).filter(|_| !last.state.is_lost) {
            let mut sampled = self.moments(Serde(first).into(), Serde(loaded).into()).remove(1);
            (sampled.is_busy, sampled.is_sampled) = (true, true);
            moments.push(sampled);
        }

        let part = Part::Gpu(Gpu::from(&last));
        let mut findings = self.judge(Subject::Gpu, &moments);
        findings.iter_mut().for_each(|finding| finding.part = Some(part.clone()));
        // The kernel log tells why a GPU is lost.
        let explains =
            |it: &Finding| it.severity == Severity::Fault && it.part.as_ref() == Some(&part);
        if let Some(lost) = findings.first_mut().filter(|_| last.state.is_lost)
            && let Some(index) = of_xids.iter().position(explains)
        {
            let xid = of_xids.remove(index);
            (lost.cause, lost.action) = (xid.cause, xid.action);
        }
        findings
    }

    /// A finding for each check that misses, from the last moment at which it does.
    fn judge(&mut self, subject: Subject, moments: &[Moment]) -> Vec<Finding> {
        let mut findings = Vec::new();
        for check in self.checks.iter().filter(|check| check.each == subject) {
            let severity = match check.severity {
                CheckSeverity::Fault => Severity::Fault,
                CheckSeverity::Suspect if self.is_cap_shared && check.name == "power_limit" => {
                    Severity::Note
                }
                CheckSeverity::Suspect => Severity::Suspect,
                CheckSeverity::Note => Severity::Note,
                CheckSeverity::Off => continue,
            };
            let is_for_it =
                |it: &&Moment| if check.under_load { it.is_busy } else { !it.is_sampled };
            let mut latest_first = moments.iter().rev().filter(is_for_it);
            findings.extend(latest_first.find_map(|it| self.miss(check, severity, it)));
        }
        // Two checks can find one fault, as an idle and a busy GPU show the same link.
        merge::one_for_each_key(findings.into_iter().map(|finding| (finding.text(), finding)))
    }

    fn miss(&mut self, check: &'a Check, severity: Severity, moment: &Moment) -> Option<Finding> {
        let run = self.run;
        let scope = |target: &Ref| Ok(moment.value(target, check, run));
        let applies = check.when.as_ref().map(|when| self.eval(when, Form::Plain, &scope));
        let holds = match (applies, &check.fail_if) {
            (Some(Ok(applies)), _) if !applies.is_true() => return None,
            (Some(Err(error)), _) => Err(error),
            (_, Some(failure)) => self
                .eval(failure, Form::Question, &scope)
                .map(|fails| if fails.is_none() { fails } else { (!fails.is_true()).into() }),
            (_, None) => self.eval(&check.assert, Form::Plain, &scope),
        };
        let needs_facts = check.is_gate && check.each == Subject::Host && check.fail_if.is_none();
        match holds {
            Ok(holds) if holds.is_true() => return None,
            // A fact that is missing misses a gate. A reading that is missing was not checked.
            Ok(holds) if is_missing(&holds) && !needs_facts => {
                self.unchecked.insert(&check.name);
                return None;
            }
            Ok(_) => {}
            Err(error) => {
                let evidence =
                    format!("the check {} cannot be worked out: {}", check.name, error.headline());
                return Some(Finding::new(Kind::Health, severity, evidence));
            }
        }
        let text = |source| fill(source, &scope);
        let evidence = text(&check.evidence).unwrap_or_else(|| moment.evidence(check, run));
        Some(Finding {
            cause: text(&check.cause),
            action: text(&check.action),
            can_slow: check.can_slow,
            cannot_slow: check.cannot_slow.clone(),
            ..Finding::new(Kind::Health, severity, evidence)
        })
    }

    fn eval(&mut self, source: &'a str, form: Form, scope: Scope) -> Result<Value> {
        let expression = self.compiled.entry((source, form)).or_insert_with(|| match form {
            Form::Plain => parse(source),
            Form::Question => {
                Expression::parse_question(source, &Place::whole("the record", source))
            }
        });
        expression.as_ref().map_err(Clone::clone)?.eval(scope)
    }
}

fn is_missing(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::None | ValueKind::Plain)
}

impl Moment {
    fn value(&self, target: &Ref, check: &Check, run: &Run) -> Value {
        if !check.constants.is_empty()
            && let Some(constant) = check.constants.get(&target.to_string())
        {
            return constant.clone();
        }
        match target {
            Ref::Fact(name) => run.facts.get(name).cloned().unwrap_or(().into()),
            Ref::Name(name) if name == MINUTES => self.minutes.into(),
            Ref::Name(name) if name == RISE => {
                Value::from_object(Rise { first: self.first.clone(), now: self.now.clone() })
            }
            Ref::Name(name) if name == DRIVER => self.driver.clone(),
            Ref::Name(name) => self.now.get_attr(name).unwrap_or_default(),
            _ => Value::UNDEFINED,
        }
    }

    /// What a check without an `evidence` of its own has seen.
    fn evidence(&self, check: &Check, run: &Run) -> String {
        let scope = |target: &Ref| Ok(self.value(target, check, run));
        let shown = |name: &str| {
            let value = parse(name).ok()?.eval(&scope).ok()?;
            Some(if value.is_none() { "missing".to_owned() } else { value.to_string() })
        };
        if let (Some(bus_id), Some(text)) = (shown("xid.bus_id"), shown("xid.text")) {
            let lines = shown("xid.count").and_then(|lines| lines.parse().ok()).unwrap_or(1);
            return format!("{} on {bus_id} in the kernel log: {text}", count(lines, "line"));
        }
        let (expression, outcome) = match &check.fail_if {
            Some(failure) => (failure, "is true"),
            None => (&check.assert, "is not true"),
        };
        let names = dotted_names(expression).unique();
        match names.filter_map(|name| Some(format!("{name} is {}", shown(name)?))).join(", ") {
            none if none.is_empty() => format!("`{expression}` {outcome}"),
            values => format!("`{expression}` {outcome}: {values}"),
        }
    }
}

/// What each number of a group of readings has gained. A flag counts as 0 or 1.
#[derive(Debug)]
struct Rise {
    first: Value,
    now: Value,
}

impl Object for Rise {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let (first, now) = (self.first.get_item(key).ok()?, self.now.get_item(key).ok()?);
        Some(match (first.kind(), now.kind()) {
            (ValueKind::Map, _) => Value::from_object(Rise { first, now }),
            (ValueKind::Bool, ValueKind::Bool) => {
                (i64::from(now.is_true()) - i64::from(first.is_true())).into()
            }
            _ if first.is_integer() && now.is_integer() => {
                (i128::try_from(now).ok()? - i128::try_from(first).ok()?).into()
            }
            (ValueKind::Number, ValueKind::Number) => {
                (f64::try_from(now).ok()? - f64::try_from(first).ok()?).into()
            }
            _ => ().into(),
        })
    }
}

/// A GPU's readings after the run, with what the samples saw during it.
fn with_events(last: &GpuHealth, traces: &[&GpuTrace]) -> GpuHealth {
    let mut gpu = last.clone();
    for trace in traces {
        gpu.throttle.add(&trace.throttle);
        let temperatures = trace.samples.iter().filter_map(|sample| sample.temperature_c);
        gpu.state.temperature_c = temperatures.chain(gpu.state.temperature_c).reduce(f64::max);
        gpu.ecc.uncorrected = gpu.ecc.uncorrected.max(trace.ecc_uncorrected);
        match trace.problem.or(trace.problem_before) {
            Some(ProblemKind::Lost) => (gpu.state.is_lost, gpu.device.index) = (true, None),
            Some(ProblemKind::NeedsReset) => {
                gpu.state.recovery.get_or_insert("Reset".to_owned());
            }
            Some(ProblemKind::SensorError) => gpu.state.has_sensor_error = true,
            Some(ProblemKind::CorruptInforom) | None => {}
        }
    }
    gpu
}

/// A GPU's readings with the link of its worst execution, and the highest clock of any.
fn under_load(last: &GpuHealth, traces: &[&GpuTrace]) -> Option<GpuHealth> {
    let loads: Vec<UnderLoad> = traces.iter().filter_map(|trace| trace.under_load).collect();
    if loads.is_empty() {
        return None;
    }
    let mut gpu = last.clone();
    gpu.state.is_busy = true;
    gpu.state.clock_mhz = loads.iter().filter_map(|load| load.clock_mhz).reduce(f64::max);
    gpu.pcie.width = loads.iter().filter_map(|load| load.pcie_width).min();
    gpu.pcie.generation = loads.iter().filter_map(|load| load.pcie_generation).min();
    Some(gpu)
}
