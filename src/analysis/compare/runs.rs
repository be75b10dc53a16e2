//! Compares two runs, or the values of one key in a run, with all that bears on the verdict.

use indexmap::IndexSet;
use itertools::Itertools;

use super::{Comparison, along, pair};
use crate::analysis::differences::{self, Difference};
use crate::analysis::figures::log_units;
use crate::analysis::groups::grouped;
use crate::analysis::moves::LARGE_LOSS;
use crate::analysis::verdict::Objection;
use crate::analysis::{Assessment, Finding, Judgement, Verdict};
use crate::error::{Exit, Result};
use crate::model::{Run, Source};
use crate::record::Record;
use crate::text;

#[derive(Clone, Copy)]
pub struct Terms {
    /// The largest change that counts as the same.
    pub within: f64,
    /// A loss that noise leaves open fails too.
    pub is_strict: bool,
}

/// One of the runs.
#[derive(Clone, Copy)]
pub struct Assessed<'a> {
    pub record: &'a Record,
    pub assessment: &'a Assessment,
}

pub struct RunComparison {
    pub comparison: Comparison,
    /// The runs' names. With `--by`, both are the one run's.
    pub old: String,
    pub new: String,
    pub by: Option<String>,
    pub differences: Vec<Difference>,
    /// What keeps it from passing, other than its figures.
    pub failures: Vec<Objection>,
    pub warnings: Vec<String>,
    pub is_strict: bool,
}

fn unknown(text: String) -> Objection {
    Objection::new(Verdict::Unknown, text)
}

impl RunComparison {
    pub fn between(old: Assessed, new: Assessed, terms: Terms) -> Result<RunComparison> {
        let [old_tables, new_tables] = [old, new].map(|it| Vec::from_iter(&it.assessment.tables));
        let tables = pair::between(&old_tables, &new_tables)?;
        // Folders such as main/out and branch/out are only told apart by their paths.
        let is_one_name = old.record.name() == new.record.name();
        let [old_name, new_name] = [old, new].map(|Assessed { record, .. }| {
            if is_one_name { crate::files::shown(&record.folder) } else { record.name() }
        });

        let (mut failures, mut warnings) = (Vec::new(), Vec::new());
        // A fault of the old run that is mended since is no reason to fail.
        if old.record.is_incomplete() {
            failures.extend(fault(old.assessment, &old_name));
        } else {
            warnings.extend(fault(old.assessment, &old_name).map(|fault| fault.text));
        }
        failures.extend(fault(new.assessment, &new_name));
        for table in &new_tables {
            let twin = old_tables.iter().find(|other| other.heading == table.heading);
            failures.extend(twin.and_then(|old| log_units::between(old, table)).map(unknown));
        }
        if old.record.folder == new.record.folder {
            failures.push(unknown("both sides are one run, so nothing was compared".to_owned()));
        }
        warnings.extend(one_commit_by_two_names(old.record, new.record));
        warnings.extend(doubt(old.assessment, &old_name));
        warnings.extend(doubt(new.assessment, &new_name));
        Ok(RunComparison {
            comparison: Comparison::new(tables, terms.within),
            old: old_name,
            new: new_name,
            by: None,
            differences: differences::between_records(old.record, new.record),
            failures,
            warnings,
            is_strict: terms.is_strict,
        })
    }

    /// `by` is `KEY`, for each of its values against the first, or `KEY=VALUE`.
    pub fn by_key(run: Assessed, by: &str, terms: Terms) -> Result<RunComparison> {
        let (key, baseline) = by.split_once('=').map_or((by, None), |(key, at)| (key, Some(at)));
        let tables = along::by_key(&run.assessment.tables, key, baseline)?;
        let name = run.record.name();
        let mut failures = Vec::from_iter(fault(run.assessment, &name));
        let (mut warnings, is_all_one) = one_commit_for_two_values(run.record, key);
        // Keys that are zipped with it can still make a difference.
        if is_all_one && tables.iter().all(|table| table.heading.moving_with(key).len() == 1) {
            failures.extend(warnings.drain(..).map(unknown));
        }
        if !run.record.runs().iter().all(|run| sides_took_turns(run, key)) {
            warnings.push(format!(
                "the values of `{key}` did not take turns, as with a swept service, so drift of the \
                 machine may look like a difference"
            ));
        }
        warnings.extend(doubt(run.assessment, &name));
        Ok(RunComparison {
            comparison: Comparison::new(tables, terms.within),
            by: Some(key.to_owned()),
            differences: differences::along(run.record, key, baseline),
            failures,
            warnings,
            is_strict: terms.is_strict,
            old: name.clone(),
            new: name,
        })
    }

    /// Makes the new run's own verdict a part of this one, with its gates and its peers.
    pub fn add_verdict_of(&mut self, new: &Assessment) {
        let judgement = Judgement::worst(new.findings.iter().map(Finding::judgement));
        let judgement = judgement.strict_if(new.exit == Exit::Bad);
        let is_told = self.failures.iter().any(|failure| failure.judgement == judgement);
        if let Some(first) = new.findings.first().filter(|_| judgement.exit != Exit::Ok && !is_told)
        {
            self.failures
                .push(Objection { judgement, text: format!("{}: {}", self.new, first.text()) });
        }
    }

    /// A figure that is far better than the original is no reproduction. It is judged as the loss that it
    /// would be if the runs changed places.
    pub fn refuse_large_gains(&mut self, old: &Assessment, new: &Assessment) -> Result<()> {
        let [old, new] = [old, new].map(|it| Vec::from_iter(&it.tables));
        let reversed =
            Comparison::new(pair::between(&new, &old)?, self.comparison.within.max(LARGE_LOSS));
        let mut gains = Vec::new();
        for (table, figure) in reversed.figures() {
            let (metric, verdict) =
                (&table.heading.metrics[figure.metric], reversed.weight(table, figure, false));
            if let (Some(now), Some(then), Some(_)) = (figure.old, figure.new, metric.better)
                && verdict != Verdict::Pass
            {
                let [then, now] = [then, now].map(|side| text::figure(side.mean));
                let table = table.heading.name();
                gains
                    .push((verdict, format!("{table}: {} went from {then} to {now}", metric.name)));
            }
        }
        if let Some((verdict, first)) = gains.iter().rev().max_by_key(|(verdict, _)| *verdict) {
            let figures = text::count(gains.len(), "figure");
            let are = if gains.len() == 1 { "is" } else { "are" };
            let text = format!(
                "{figures} {are} far better than the original, which is no reproduction: {first}"
            );
            self.failures.push(Objection::new(*verdict, text));
        }
        Ok(())
    }

    pub fn judgement(&self) -> Judgement {
        let mut all = Vec::from_iter(self.failures.iter().map(|failure| failure.judgement));
        all.push(match self.comparison.verdict(self.is_strict) {
            Verdict::Pass if self.comparison.has_nothing_in_common() => Verdict::Unknown.into(),
            verdict => verdict.into(),
        });
        Judgement::worst(all).strict_if(self.is_strict)
    }
}

/// Why a run's figures cannot be relied on: it did not measure all that it planned, or its machine was
/// unwell. How its figures stand against gates, peers and references is no matter for a comparison.
fn fault(assessment: &Assessment, name: &str) -> Option<Objection> {
    if !assessment.state.has_ended() {
        let state = assessment.outcome.name();
        return Some(unknown(format!("{name} is {state}, so figures may be missing")));
    }
    let bears_on_figures = |finding: &&Finding| {
        finding.exit() != Exit::Ok && (!finding.kind.is_of_figures() || finding.has_bad_reading)
    };
    let findings = Vec::from_iter(assessment.findings.iter().filter(bears_on_figures));
    let judgement = Judgement::worst(findings.iter().map(|finding| finding.judgement()));
    let first = findings.first()?;
    let host = first.host.as_ref().filter(|_| assessment.hosts.len() > 1);
    let host = host.map(|host| format!(" on {host}")).unwrap_or_default();
    Some(Objection { judgement, text: format!("{name}{host}: {}", first.text()) })
}

/// The first of a run's own warnings, any of which may explain a change.
fn doubt(assessment: &Assessment, name: &str) -> Option<String> {
    let all: IndexSet<&String> =
        assessment.tables.iter().flat_map(|table| &table.warnings).collect();
    let more = match all.len() {
        0 | 1 => String::new(),
        many => format!(" (`pipe show` has {} more)", many - 1),
    };
    Some(format!("{name}: {}{more}", all.first()?))
}

/// False if a step had its second execution with one value of `key` before its first with another.
fn sides_took_turns(run: &Run, key: &str) -> bool {
    let mut started = IndexSet::new();
    let mut repeating = IndexSet::new();
    for execution in run.executions.iter().filter(|execution| execution.execution > 0) {
        let Some(value) = execution.id.variables.get(key) else { continue };
        let step = (&execution.id.recipe, &execution.id.step);
        if started.insert((step, value)) && repeating.contains(&step) {
            return false;
        }
        if execution.execution > 1 {
            repeating.insert(step);
        }
    }
    true
}

/// What a source holds, if it is a clone.
fn state_of(source: &Source) -> Option<(&String, &Option<String>)> {
    Some((source.commit.as_ref()?, &source.content))
}

fn same_commit(what: String, commit: &str) -> String {
    let commit: String = commit.chars().take(12).collect();
    format!("{what} are the same commit, {commit}, so this compares a commit with itself")
}

fn one_commit_by_two_names(old: &Record, new: &Record) -> IndexSet<String> {
    let mut warnings = IndexSet::new();
    for after in &new.runs()[0].sources {
        for before in old.runs()[0].sources.iter().filter(|before| before.id.step == after.id.step)
        {
            if let (Some(was), Some(is), Some(commit)) =
                (&before.revision, &after.revision, &after.commit)
                && was != is
                && before.id.point == after.id.point
                && state_of(before) == state_of(after)
            {
                warnings.insert(same_commit(format!("`{was}` and `{is}`"), commit));
            }
        }
    }
    warnings
}

/// A line for each commit that several values of `key` name, and whether they all name one.
fn one_commit_for_two_values(record: &Record, key: &str) -> (Vec<String>, bool) {
    let clones = record.runs()[0].sources.iter().filter(|source| source.commit.is_some());
    let mut by_value = grouped(clones.filter_map(|it| Some((it.id.variables.get(key)?, it))));
    // Sources are recorded in the order in which they are ready.
    by_value.sort_by_cached_key(|_, sources| sources.iter().map(|source| source.id.point).min());
    by_value
        .values_mut()
        .for_each(|sources| sources.sort_by_key(|it| (&it.id.recipe, &it.id.step, it.id.point)));
    let chooses_revision = !by_value.values().flatten().map(|source| &source.revision).all_equal();
    let by_commits = grouped(by_value.into_iter().map(|(value, sources)| {
        (Vec::from_iter(sources.into_iter().filter_map(state_of)), format!("{key}={value}"))
    }));
    let repeated = by_commits.iter().filter(|(_, values)| values.len() > 1);
    let lines = repeated.map(|(commits, values)| same_commit(values.join(" and "), commits[0].0));
    (lines.collect(), chooses_revision && by_commits.len() == 1)
}
