//! From the findings to a verdict for each host, each recipe and the whole run.

use std::cmp::Reverse;
use std::collections::HashMap;

use indexmap::IndexSet;
use itertools::Itertools;
use serde::Serialize;

use super::finding::{Finding, Kind, Severity};
use super::machine::Machine;
use super::part::{Gpu, Part};
use super::work::unmeasured;
use super::{Assessment, Criteria};
use crate::error::Exit;
use crate::model::{Run, RunState};
use crate::record::Record;
use crate::table::Table;
use crate::text::count;

/// How many things that were not checked the verdict's own line names.
const MOST_UNCHECKED: usize = 3;

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    Suspect,
    Unknown,
    Fail,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Verdict::Pass => "pass",
            Verdict::Suspect => "suspect",
            Verdict::Unknown => "unknown",
            Verdict::Fail => "fail",
        }
    }
}

impl Finding {
    /// The best verdict that a host with this finding can have.
    pub fn verdict(&self) -> Verdict {
        match self.severity {
            Severity::Fault => Verdict::Fail,
            Severity::Suspect if self.leaves_unknown() => Verdict::Unknown,
            Severity::Suspect => Verdict::Suspect,
            Severity::Note => Verdict::Pass,
        }
    }

    /// What it means for the whole run.
    pub fn judgement(&self) -> Judgement {
        match self.kind {
            Kind::StepFailed | Kind::RunFailed => Judgement::FAILED,
            Kind::Unavailable => Verdict::Pass.into(),
            _ => self.verdict().into(),
        }
    }

    /// The exit status that it calls for without `--strict`.
    pub fn exit(&self) -> Exit {
        self.judgement().exit
    }
}

/// The word and the exit status with which any command ends. Only a pass exits 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Judgement {
    pub verdict: Verdict,
    pub exit: Exit,
}

impl From<Verdict> for Judgement {
    fn from(verdict: Verdict) -> Judgement {
        let exit = match verdict {
            Verdict::Pass => Exit::Ok,
            Verdict::Suspect => Exit::Suspect,
            Verdict::Unknown => Exit::Failed,
            Verdict::Fail => Exit::Bad,
        };
        Judgement { verdict, exit }
    }
}

impl Judgement {
    /// Work that has failed, and so has given no answer.
    pub const FAILED: Judgement = Judgement { verdict: Verdict::Fail, exit: Exit::Failed };

    /// The worst word and the worst status of all.
    pub fn worst(all: impl IntoIterator<Item = Judgement>) -> Judgement {
        all.into_iter().fold(Verdict::Pass.into(), |worst: Judgement, next| Judgement {
            verdict: worst.verdict.max(next.verdict),
            exit: worst.exit.worst(next.exit),
        })
    }

    /// With `--strict`, what is suspect fails.
    pub fn strict_if(self, is_strict: bool) -> Judgement {
        if is_strict && self.verdict == Verdict::Suspect { Verdict::Fail.into() } else { self }
    }
}

/// A reason why a comparison or a history does not pass.
#[derive(Clone)]
pub struct Objection {
    pub judgement: Judgement,
    pub text: String,
}

impl Objection {
    pub fn new(verdict: Verdict, text: String) -> Objection {
        Objection { judgement: verdict.into(), text }
    }
}

/// The run's state as one word.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Queued,
    Running,
    Incomplete,
    Ended(Verdict),
    /// A bisection has named the first worse commit.
    Found,
    /// A bisection has come to an end with no such commit.
    Unresolved,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Outcome::Queued => "queued",
            Outcome::Running => "running",
            Outcome::Incomplete => "incomplete",
            Outcome::Found => "found",
            Outcome::Unresolved => "unresolved",
            Outcome::Ended(verdict) => verdict.name(),
        }
    }
}

#[derive(Serialize)]
pub struct HostVerdict {
    pub name: String,
    pub verdict: Verdict,
    /// Its most serious finding, in one line.
    pub reason: String,
    /// The run that its results come from, if a retest has kept them.
    pub earlier_run: Option<String>,
    /// Whether it is a reason why the run does not exit 0.
    #[serde(skip)]
    pub fails_the_run: bool,
    #[serde(skip)]
    pub gpus: Vec<GpuState>,
}

pub struct GpuState {
    pub gpu: Gpu,
    /// The position of its most serious finding above a note.
    pub finding: Option<usize>,
    pub is_measured: bool,
}

pub struct RecipeVerdict {
    pub name: String,
    pub state: RecipeState,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RecipeState {
    Passed,
    Suspect,
    FailedGate,
    Failed,
    /// It has started, and lacks results on some machine.
    Incomplete,
    NotRun,
    /// It fits no machine of the run, for this reason.
    LeftOut(String),
}

/// What the findings and the rows call for.
pub fn judge(findings: &[Finding], tables: &[Table]) -> Judgement {
    let mut rows = tables.iter().flat_map(|table| &table.rows);
    let lacking = rows.any(|row| !row.is_ok()).then_some(Verdict::Unknown.into());
    Judgement::worst(findings.iter().map(Finding::judgement).chain(lacking))
}

pub fn conclude(
    record: &Record,
    machines: &[Machine],
    tables: Vec<Table>,
    mut findings: Vec<Finding>,
    criteria: Criteria,
) -> Assessment {
    let order: HashMap<&str, usize> =
        machines.iter().map(|machine| machine.name).zip(0..).collect();
    let position = |finding: &Finding| order.get(finding.host.as_deref()?).copied();
    findings.sort_by(|a, b| b.shortfall().total_cmp(&a.shortfall()));
    findings.sort_by_cached_key(|it| (Reverse(it.verdict()), position(it), it.is_symptom()));
    let mut by_host = vec![Vec::new(); machines.len()];
    for (index, finding) in findings.iter().enumerate() {
        if let Some(host) = position(finding) {
            by_host[host].push(index);
        }
    }
    let hosts = machines.iter().zip(by_host).map(|(it, own)| judge_host(it, &own, &findings));
    let hosts = Vec::from_iter(hosts);

    let state = record.state();
    let mut judgement = judge(&findings, &tables).strict_if(criteria.strict);
    let outright = outright_exit(record);
    if outright.worst(judgement.exit) != judgement.exit {
        judgement =
            Judgement::worst([judgement, Judgement { exit: outright, ..Judgement::FAILED }]);
    }
    let outcome = match state {
        RunState::Queued => Outcome::Queued,
        RunState::Running => Outcome::Running,
        RunState::Incomplete => Outcome::Incomplete,
        RunState::Failed | RunState::Done => Outcome::Ended(judgement.verdict),
    };
    Assessment {
        state,
        outcome,
        summary: summary(record, outcome, &hosts, &findings),
        exit: judgement.exit,
        hosts,
        recipes: judge_recipes(record, machines, &tables, &findings),
        findings,
        tables,
        fabrics: Vec::new(),
    }
}

/// The status of a run that was stopped, or that all of its hosts have refused for one reason.
fn outright_exit(record: &Record) -> Exit {
    let ends = &record.run.hosts;
    let is_job_failed = record.run.job.iter().any(|job| job.failure.is_some());
    let all_gave =
        |exit: &Exit| !ends.is_empty() && ends.iter().all(|end| end.exit == Some(exit.code()));
    let refusal =
        [Exit::Usage, Exit::Lacking].into_iter().find(all_gave).filter(|_| !is_job_failed);
    let own = record.run.exit_before_verdict().unwrap_or(Exit::Failed);
    own.worst(refusal.unwrap_or(Exit::Ok))
}

/// `own` has the positions of the machine's findings, the most serious first.
fn judge_host(machine: &Machine, own: &[usize], findings: &[Finding]) -> HostVerdict {
    let serious: Vec<usize> = own.iter().copied().filter(|it| findings[*it].is_serious()).collect();
    let first = serious.first().map(|first| &findings[*first]);
    let verdict = first.map_or(Verdict::Pass, Finding::verdict);

    let specs = || machine.run.into_iter().flat_map(|run| run.specs());
    let is_told = specs().any(|spec| spec.gpus.is_some());
    let measured: IndexSet<usize> =
        specs().flat_map(|spec| &spec.gpus).flat_map(|it| it.measured.clone()).collect();
    let has_no_gpu_recipe = own.iter().any(|it| findings[*it].kind == Kind::GpuNotMeasured);
    let mut gpus = Vec::new();
    for listed in &machine.gpus {
        let gpu = listed.identity.clone();
        let is_used = if is_told {
            gpu.device.is_some_and(|it| measured.contains(&it))
        } else {
            !has_no_gpu_recipe
        };
        let is_measured = is_used && verdict != Verdict::Unknown;
        gpus.push(GpuState { gpu, finding: None, is_measured });
    }
    for &index in &serious {
        let Some(gpu) = findings[index].gpu() else { continue };
        let is_it =
            |it: &Gpu| it.bus_id == gpu.bus_id && (gpu.device.is_none() || it.device == gpu.device);
        match gpus.iter_mut().find(|state| is_it(&state.gpu)) {
            Some(state) => state.finding = state.finding.or(Some(index)),
            None => {
                gpus.push(GpuState { gpu: gpu.clone(), finding: Some(index), is_measured: false })
            }
        }
    }

    HostVerdict {
        name: machine.name.to_owned(),
        verdict,
        reason: crate::text::printable(&first.map_or("nothing is wrong".to_owned(), Finding::text)),
        earlier_run: machine.earlier_run.map(String::from),
        fails_the_run: serious.iter().any(|it| findings[*it].exit() != Exit::Ok),
        gpus,
    }
}

fn judge_recipes(
    record: &Record,
    machines: &[Machine],
    tables: &[Table],
    findings: &[Finding],
) -> Vec<RecipeVerdict> {
    let runs = || machines.iter().filter_map(|machine| machine.run);
    let planned = record.run.recipes.iter().map(|recipe| &recipe.name);
    let mut names: IndexSet<&String> =
        planned.chain(runs().flat_map(|run| run.left_out.keys())).collect();
    // What a file of checks finds is told of the host.
    if record.run.recipes.iter().any(|recipe| !recipe.only_checks) {
        names.retain(|name| {
            record.run.recipes.iter().all(|it| it.name != **name || !it.only_checks)
        });
    }
    let is_cut_short = |name: &str| {
        machines.iter().any(|machine| match machine.run {
            Some(_) if machine.state.has_ended() => false,
            // Recipes run in turn, so one that a later one has followed is complete.
            Some(run) => {
                let mut later = run.recipes.iter().skip_while(|recipe| recipe.name != name).skip(1);
                run.has_recipe(name)
                    && !later.any(|recipe| unmeasured::has_started(run, &recipe.name))
            }
            None => !machine.state.has_ended(),
        })
    };

    let mut verdicts = Vec::new();
    for name in names {
        let own: Vec<&Finding> =
            findings.iter().filter(|it| it.recipe.as_ref() == Some(name)).collect();
        let mut own_tables = tables.iter().filter(|table| table.heading.recipe == *name);
        let left_out = runs().find_map(|run| run.left_out.get(name));
        let state =
            if let Some(reason) = left_out.filter(|_| runs().all(|run| !run.has_recipe(name))) {
                RecipeState::LeftOut(reason.clone())
            } else if !runs().any(|run| unmeasured::has_started(run, name)) {
                RecipeState::NotRun
            } else if own.iter().any(|finding| finding.kind == Kind::StepFailed) {
                RecipeState::Failed
            } else if is_cut_short(name)
                || own.iter().any(|finding| finding.verdict() == Verdict::Unknown)
                || own_tables.any(|table| table.rows.iter().any(|row| !row.is_ok()))
            {
                RecipeState::Incomplete
            } else if own.iter().any(|finding| finding.exit() == Exit::Bad) {
                RecipeState::FailedGate
            } else if own.iter().any(|finding| finding.is_serious()) {
                RecipeState::Suspect
            } else {
                RecipeState::Passed
            };
        verdicts.push(RecipeVerdict { name: name.clone(), state });
    }
    verdicts
}

fn summary(
    record: &Record,
    outcome: Outcome,
    hosts: &[HostVerdict],
    findings: &[Finding],
) -> String {
    let bad = hosts.iter().filter(|host| host.verdict != Verdict::Pass).count();
    let all = count(hosts.len(), "host");
    let is_of_fabric = |finding: &Finding| matches!(finding.part, Some(Part::Fabric(_)));
    let mut sentence = match (outcome, hosts) {
        (Outcome::Queued, _) => {
            "the job is in the queue or at work, so there is no verdict yet".to_owned()
        }
        (Outcome::Running, _) => "the run has not ended, so there is no verdict yet".to_owned(),
        (Outcome::Incomplete, _) => "the run stopped before its end".to_owned(),
        (Outcome::Ended(Verdict::Pass), _) if bad > 0 => {
            format!("{} passed, and {bad} could not be had", count(hosts.len() - bad, "host"))
        }
        (Outcome::Ended(Verdict::Pass), [only]) => format!("{} passed", only.name),
        (Outcome::Ended(Verdict::Pass), _) => format!("all {all} passed"),
        _ if bad == 0 && findings.first().is_some_and(is_of_fabric) => {
            "the fabric needs attention, and no host is to blame".to_owned()
        }
        _ if bad == 0 => format!("the run {}", findings.first().map_or("failed", what_happened)),
        (_, [only]) => {
            format!("{} {}", only.name, findings.first().map_or("failed", what_happened))
        }
        _ => format!("{bad} of {all} {} attention", if bad == 1 { "needs" } else { "need" }),
    };
    if let kept @ 1.. = hosts.iter().filter(|host| host.earlier_run.is_some()).count() {
        sentence += &format!(" ({} tested again, {kept} from earlier runs)", hosts.len() - kept);
    }
    let measures_gpu = |run: &Run| run.gpu_recipes.iter().any(|name| run.has_recipe(name));
    let is_gpu_missed = findings.iter().any(|it| it.kind == Kind::GpuNotMeasured);
    if is_gpu_missed && !record.runs().into_iter().any(measures_gpu) {
        let link = if outcome == Outcome::Ended(Verdict::Pass) { "but" } else { "and" };
        sentence += &format!(", {link} no GPU was measured");
    }
    let unchecked = IndexSet::<_>::from_iter(findings.iter().flat_map(|it| &it.unchecked));
    if outcome == Outcome::Ended(Verdict::Pass) && !unchecked.is_empty() {
        let mut named = unchecked.iter().take(MOST_UNCHECKED).join(", ");
        if unchecked.len() > MOST_UNCHECKED {
            named += &format!(", and {} more", unchecked.len() - MOST_UNCHECKED);
        }
        sentence += &format!(" (not checked: {named})");
    }
    sentence
}

fn what_happened(finding: &Finding) -> &'static str {
    match (finding.kind, finding.verdict()) {
        (Kind::StepFailed, _) => "failed a step",
        (Kind::Gate, Verdict::Fail) => "failed a gate",
        (Kind::UnlikeSpec, _) => "is not as ordered",
        (Kind::RunFailed, _) | (_, Verdict::Pass) => "failed",
        (_, Verdict::Fail) => "has a fault",
        (_, Verdict::Unknown) => "was not measured in full",
        (_, Verdict::Suspect) => "is suspect",
    }
}
