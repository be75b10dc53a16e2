//! Figures that need more executions before they can be named or cleared, and the round that gives them.

use indexmap::{IndexMap, IndexSet};

use super::{MOST_EXECUTIONS, Standing};
use crate::analysis::finding::{self, Finding, Kind, and_more};
use crate::analysis::{Assessment, lineup, remarks};
use crate::model::{ExecutionStatus, FurtherRound, Run, RunState};
use crate::record::Record;
use crate::table::Table;

/// A round that is likely to take more seconds than this is not made.
const LONGEST_ROUND: f64 = 600.0;

/// How many executions a round adds to a figure that has these.
pub fn further_executions(so_far: usize) -> usize {
    (2 * so_far).min(MOST_EXECUTIONS.saturating_sub(so_far))
}

/// A note for each host with figures in doubt. The table gets one warning of them all.
pub fn notes(table: &mut Table, standings: &[Standing]) -> Vec<Finding> {
    let doubtful = Vec::from_iter(standings.iter().filter(|standing| standing.is_in_doubt));
    let mut by_host = IndexMap::new();
    for standing in &doubtful {
        let row = &table.rows[standing.row];
        let host = lineup::hosts_of(table, row).pop();
        by_host.entry(host.clone()).or_insert_with(|| {
            let (metric, place) =
                (&table.heading.metrics[standing.metric], finding::place(table, row));
            let evidence =
                format!("{}{place} differs from its peers', perhaps by noise", metric.name);
            let action = format!("`--repeat {}` would tell more", 3 * row.samples);
            let note = Finding::note(Kind::Doubt, evidence).action(action).in_row(table, row);
            Finding { host, group: None, ..note }
        });
    }
    if let Some((host, first)) = by_host.first() {
        let host = host.as_ref().map(|host| format!("{host}: ")).unwrap_or_default();
        let warning = format!("{host}{}{}", first.text(), and_more(doubtful.len() - 1, "figure"));
        remarks::warn(table, warning);
    }
    by_host.into_values().collect()
}

/// The machines of a record that have just done all their work, and so can measure again. In a fleet
/// each has its host's name.
pub fn ready_machines(record: &Record) -> Vec<(Option<&str>, &Record)> {
    let ran_now = record.hosts.iter().filter(|it| it.earlier_run.is_none() && it.failure.is_none());
    let mut machines =
        Vec::from_iter(ran_now.filter_map(|host| Some((Some(&*host.name), host.record.as_ref()?))));
    if !record.is_of_fleet() {
        machines.push((None, record));
    }
    machines.retain(|(_, own)| own.state() == RunState::Done && own.run.faults.is_empty());
    machines
}

/// What to measure again, if anything. All peers take part, so that they stay alike. Machines that do
/// not `keep_builds` have to make them again.
pub fn next_round(
    record: &Record,
    assessment: &Assessment,
    keep_builds: bool,
) -> Option<FurtherRound> {
    let machines = ready_machines(record);
    let can_answer = |finding: &&Finding| {
        machines.iter().any(|(host, _)| host.is_none() || *host == finding.host.as_deref())
    };
    let doubts = assessment.findings.iter().filter(|finding| finding.kind == Kind::Doubt);
    let tables =
        IndexSet::<_>::from_iter(doubts.filter(can_answer).filter_map(|it| it.table.as_ref()));
    let runs = Vec::from_iter(machines.iter().map(|(_, own)| &own.run));

    let mut round = FurtherRound { steps: Vec::new(), executions: u32::MAX };
    let mut in_doubt = Vec::new();
    for run in &runs {
        let all = Vec::from_iter(run.specs());
        let named = all.iter().filter(|spec| tables.contains(&spec.heading.name()));
        in_doubt.extend(named.flat_map(|spec| spec.roots(&all)));
    }
    // In a round, a step that follows figures could be given others.
    for spec in in_doubt.into_iter().filter(|spec| !spec.follows_figures) {
        let step = (spec.heading.recipe.clone(), spec.from.clone());
        // A step with a duration has had all the time that it was given.
        let is_timed = spec.has_elapsed || spec.duration_s.is_some_and(|seconds| seconds > 0.0);
        let is_new = !round.steps.contains(&step);
        if is_timed || !is_new || runs.iter().any(|run| has_set_up(run, &spec.heading.recipe)) {
            continue;
        }
        let executions = runs.iter().flat_map(|run| run.executions_of(spec));
        let so_far = executions.map(|execution| execution.execution).max().unwrap_or(0);
        if let more @ 1.. = further_executions(so_far as usize) {
            round.steps.push(step);
            round.executions = round.executions.min(more as u32);
        }
    }
    let is_short = runs.iter().all(|run| likely_seconds(run, &round, keep_builds) <= LONGEST_ROUND);
    (is_short && !round.steps.is_empty()).then_some(round)
}

/// Whether a recipe has a run step without a table. What that sets up may be gone by now, and what it
/// tidies away may be needed.
fn has_set_up(run: &Run, recipe: &str) -> bool {
    let mut own = run.executions.iter().filter(|execution| execution.id.recipe == recipe);
    own.any(|execution| !run.specs().any(|spec| spec.reads(&execution.id)))
}

fn likely_seconds(run: &Run, round: &FurtherRound, keeps_builds: bool) -> f64 {
    let mut seconds = 0.0;
    for execution in run.executions.iter().filter(|it| it.verdict == ExecutionStatus::Ok) {
        seconds += match execution.execution {
            1 if round.has(&execution.id) => execution.seconds * f64::from(round.executions),
            0 if round.has(&execution.id) => execution.seconds,
            _ => 0.0,
        };
    }
    let builds = run.builds.iter().filter(|_| !keeps_builds);
    seconds + builds.map(|build| build.seconds).sum::<f64>()
}
