//! Measures again while figures are in doubt. Each round is a run of its own, whose executions are then
//! added to the record of the machine that made them.

use std::collections::HashMap;
use std::path::Path;

use jiff::Timestamp;

use super::progress::notice::Notice;
use super::{Finished, Observer, conclude};
use crate::analysis::{Criteria, doubt};
use crate::error::{Context, Exit, Problem, Result};
use crate::files;
use crate::model::{Event, Execution, Round, Verdict};
use crate::process::stop;
use crate::record::{self, Record, Recorder};
use crate::text::count;

/// The folder of a record that holds its rounds.
const AGAIN: &str = "again";

/// Carries out the rounds of a run.
pub trait Measure {
    /// Writes the round as a new record in `folder`. `first` is the run that it adds to.
    fn measure(&mut self, round: &Round, first: &Record, folder: &Path) -> Result<()>;

    /// Whether a machine still has its builds in the next round.
    fn keeps_builds(&self) -> bool {
        true
    }
}

/// Adds rounds to a run that has ended, until nothing is in doubt or more would not help.
pub fn settle(
    mut finished: Finished,
    criteria: Criteria,
    measure: &mut dyn Measure,
    observer: &dyn Observer,
) -> Result<Finished> {
    while finished.unsaved.is_none()
        && finished.record.state() == crate::model::RunState::Done
        && let Some(round) =
            doubt::next_round(&finished.record, &finished.assessment, measure.keeps_builds())
    {
        let steps = Vec::from_iter(round.steps.iter().map(|(_, step)| step.as_str())).join(", ");
        let more = count(round.executions as usize, "more execution");
        observer.notice(Notice::Message(&format!(
            "some figures differ from their peers', perhaps by noise: {more} of {steps}"
        )));
        let first = finished.record;
        // Readers must not take the verdict so far for the last one.
        let recorder = Recorder::resume(Record::open_alone(&first.folder)?)?;
        let folder = first.folder.join(unused_round(&first.folder));
        let added = measure
            .measure(&round, &first, &folder)
            .and_then(|()| add_round(&round, &first, &folder, &recorder));
        let so_far = stop::requested().unwrap_or(Exit::Ok);
        finished = conclude(recorder, criteria, so_far, Timestamp::now());
        if let Err(error) = &added {
            let warning = Problem::warning(format!("cannot measure again: {}", error.headline()));
            observer.notice(Notice::Warning(&warning));
        }
        if !matches!(added, Ok(1..)) {
            break;
        }
    }
    Ok(finished)
}

/// `again/N`, for the first N that the record in `folder` lacks.
fn unused_round(folder: &Path) -> String {
    let mut names = (1..).map(|number| format!("{AGAIN}/{number}"));
    names.find(|name| !folder.join(name).exists()).expect("some number is free")
}

/// Gives the number of executions that it has added. `recorder` writes `first`.
fn add_round(round: &Round, first: &Record, folder: &Path, recorder: &Recorder) -> Result<usize> {
    stop::check()?;
    let mut added = 0;
    for (host, own) in doubt::ready_machines(first) {
        let Some(host) = host else { return add_executions(round, folder, recorder) };
        let (from, to) =
            (record::host_folder(folder, host), own.folder.join(unused_round(&own.folder)));
        // A host that was not reached this time keeps the figures that it has.
        if Record::open_alone(&from).is_err() {
            continue;
        }
        files::create_folder(&own.folder.join(AGAIN))?;
        std::fs::rename(&from, &to).cannot("move", &from)?;
        let of_host = Recorder::resume(Record::open_alone(&own.folder)?)?;
        let count = add_executions(round, &to, &of_host);
        conclude(of_host, Criteria::default(), Exit::Ok, Timestamp::now()).exit()?;
        added += count?;
    }
    Ok(added)
}

/// Adds the executions of the record in `folder` to the one around it, which `recorder` writes.
fn add_executions(round: &Round, folder: &Path, recorder: &Recorder) -> Result<usize> {
    // By its step and values, each point and its last execution. Its number can differ in a round.
    let mut points = HashMap::new();
    recorder.with_run(|run| {
        for execution in run.executions.iter().filter(|it| round.has(&it.id)) {
            let name = (execution.id.recipe.clone(), execution.id.label());
            let (_, last) = points.entry(name).or_insert((execution.id.clone(), 0));
            *last = execution.execution.max(*last);
        }
    });
    let inside = |path: String| recorder.relative(&folder.join(path));
    let mut added = 0;
    for execution in Record::open_alone(folder)?.run.executions {
        let is_result = matches!(execution.verdict, Verdict::Ok | Verdict::Failed)
            && execution.execution > 0
            && !execution.not_measured;
        let name = (execution.id.recipe.clone(), execution.id.label());
        let Some((id, last)) = points.get(&name).filter(|_| is_result) else { continue };
        recorder.emit(Event::Execution(Box::new(Execution {
            id: id.clone(),
            execution: last + execution.execution,
            stdout: inside(execution.stdout),
            stderr: inside(execution.stderr),
            folder: execution.folder.map(inside),
            ..execution
        })))?;
        added += 1;
    }
    Ok(added)
}
