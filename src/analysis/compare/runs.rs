//! Compares two runs, or the values of one key in a run, with all that bears on the verdict.

use indexmap::{IndexMap, IndexSet};

use super::{Comparison, Values, Verdict, along, pair};
use crate::analysis::differences::{self, Difference};
use crate::analysis::{Assessment, Finding};
use crate::error::{Exit, Result};
use crate::model::{Cell, Run, RunState, Source};
use crate::record::Record;

#[derive(Clone, Copy)]
pub struct Terms {
    /// The largest change that counts as the same.
    pub within: f64,
    /// A figure that is inconclusive fails too.
    pub is_strict: bool,
}

/// One of the runs.
#[derive(Clone, Copy)]
pub struct Side<'a> {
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
    /// Why a run cannot pass, whatever its figures.
    pub failures: Vec<String>,
    pub warnings: Vec<String>,
    pub is_strict: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Ok,
    Inconclusive,
    /// A figure is worse or gone, or the runs have nothing in common.
    Worse,
    Failed,
}

impl RunComparison {
    /// `values` has the old run's tables, and then the new one's.
    pub fn between(
        old: Side,
        new: Side,
        values: [Vec<Values>; 2],
        terms: Terms,
    ) -> Result<RunComparison> {
        let tables = pair::between(&values[0], &values[1])?;
        drop(values);
        // Folders such as main/out and branch/out are only told apart by their paths.
        let is_one_name = old.record.name() == new.record.name();
        let [old_name, new_name] = [old, new].map(|Side { record, .. }| {
            if is_one_name { crate::files::shown(&record.folder) } else { record.name() }
        });

        let (mut failures, mut warnings) = (Vec::new(), Vec::new());
        // A fault of the old run that is mended since is no reason to fail.
        let of_old = if old.record.is_incomplete() { &mut failures } else { &mut warnings };
        of_old.extend(fault(old.assessment, &old_name));
        failures.extend(fault(new.assessment, &new_name));
        if old.record.folder == new.record.folder {
            warnings.push("both sides are one run".to_owned());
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

    /// Each value of `key` against `baseline`, or else against the first.
    pub fn by_key(
        run: Side,
        key: &str,
        baseline: Option<&str>,
        terms: Terms,
    ) -> Result<RunComparison> {
        let tables = along::by_key(&run.assessment.tables, key, baseline)?;
        let name = run.record.name();
        let mut warnings = one_commit_for_two_values(run.record, key);
        if !run.record.runs().iter().all(|run| sides_took_turns(run, key)) {
            warnings.push(format!(
        "the values of `{key}` did not take turns, as with a swept service, so drift of the machine may look like a difference"
    ));
        }
        warnings.extend(doubt(run.assessment, &name));
        Ok(RunComparison {
            comparison: Comparison::new(tables, terms.within),
            by: Some(key.to_owned()),
            differences: differences::along(run.record, key, baseline),
            failures: Vec::from_iter(fault(run.assessment, &name)),
            warnings,
            is_strict: terms.is_strict,
            old: name.clone(),
            new: name,
        })
    }

    pub fn outcome(&self) -> Outcome {
        if !self.failures.is_empty() {
            Outcome::Failed
        } else if self.comparison.has_loss() {
            Outcome::Worse
        } else if self.comparison.count(Verdict::Inconclusive) > 0 {
            Outcome::Inconclusive
        } else {
            Outcome::Ok
        }
    }

    pub fn exit(&self) -> Exit {
        match self.outcome() {
            Outcome::Failed => Exit::Failed,
            Outcome::Worse => Exit::Bad,
            Outcome::Inconclusive if self.is_strict => Exit::Bad,
            Outcome::Inconclusive | Outcome::Ok => Exit::Ok,
        }
    }
}

/// Why a run did not measure all that it planned.
fn fault(assessment: &Assessment, name: &str) -> Option<String> {
    let failure = assessment.findings.iter().find(|finding| finding.exit() == Exit::Failed);
    match assessment.state {
        _ if assessment.exit_when_shown() != Exit::Failed => None,
        RunState::Done => {
            Some(format!("{name} lacks executions that it planned; `pipe show` names them"))
        }
        RunState::Failed => Some(format!(
            "{name} has a failure: {}",
            failure.map_or("see `pipe show`".to_owned(), Finding::text)
        )),
        _ => Some(format!("{name} is {}, so figures may be missing", assessment.outcome.name())),
    }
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

fn one_commit_for_two_values(record: &Record, key: &str) -> Vec<String> {
    let mut by_value: IndexMap<&Cell, Vec<&Source>> = IndexMap::new();
    for source in record.runs()[0].sources.iter().filter(|source| source.commit.is_some()) {
        if let Some(value) = source.id.variables.get(key) {
            by_value.entry(value).or_default().push(source);
        }
    }
    // Sources are recorded in the order in which they are ready.
    by_value.sort_by_cached_key(|_, sources| sources.iter().map(|source| source.id.point).min());
    by_value
        .values_mut()
        .for_each(|sources| sources.sort_by_key(|it| (&it.id.recipe, &it.id.step, it.id.point)));
    let mut by_commits: IndexMap<Vec<_>, Vec<String>> = IndexMap::new();
    for (value, sources) in by_value {
        let commits = sources.into_iter().filter_map(state_of).collect();
        by_commits.entry(commits).or_default().push(format!("{key}={value}"));
    }
    let repeated = by_commits.iter().filter(|(_, values)| values.len() > 1);
    repeated.map(|(commits, values)| same_commit(values.join(" and "), commits[0].0)).collect()
}
