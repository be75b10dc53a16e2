//! Measures again while figures are in doubt. Each round is a run of its own, whose executions are then
//! added to the record of the machine that made them.

use std::path::Path;

use indexmap::IndexMap;
use jiff::Timestamp;

use super::progress::notice::Notice;
use super::{Finished, Observer, conclude};
use crate::analysis::peers::doubt;
use crate::error::{Context, Error, Exit, Result};
use crate::files;
use crate::model::{Event, Execution, ExecutionStatus, Fault, FurtherRound, HostEnd, Run, StepId};
use crate::process::stop;
use crate::record::{self, Record, Recorder};
use crate::text::count;

/// The folder of a record that holds its rounds.
const AGAIN: &str = "again";

/// Carries out the rounds of a run.
pub trait Measure {
    /// Writes the round as a new record in `folder`. `first` is the run that it adds to.
    fn measure(&mut self, round: &FurtherRound, first: &Record, folder: &Path) -> Result<()>;

    /// Whether a machine still has its builds in the next round.
    fn keeps_builds(&self) -> bool {
        true
    }
}

/// Adds rounds to a run that has ended, until nothing is in doubt or more would not help.
pub fn settle(
    mut finished: Finished,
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
        observer.notice(Notice::Message(format!(
            "some figures differ from their peers', perhaps by noise: {more} of {steps}"
        )));
        let first = finished.record;
        // Readers must not take the verdict so far for the last one.
        let recorder = Recorder::resume(Record::open_alone(&first.folder)?)?;
        let folder = first.folder.join(unused_round(&first.folder));
        let refusal = measure.measure(&round, &first, &folder).err();
        let machines = doubt::ready_machines(&first);
        let addition = Addition { round: &round, machines, refusal };
        let added = stop::check().and_then(|()| addition.add(&folder, &recorder));
        let so_far = match &added {
            Err(_) => stop::requested().unwrap_or(Exit::Failed),
            Ok(_) => Exit::Ok,
        };
        finished = conclude(recorder, so_far, Timestamp::now());
        let executions =
            |record: &Record| record.runs().iter().map(|it| it.executions.len()).sum::<usize>();
        match added {
            Ok(true) if executions(&finished.record) > executions(&first) => {}
            Ok(_) => break,
            Err(_) if stop::requested().is_some() => break,
            Err(error) => {
                finished.unsaved = Some(error.during("cannot add the further executions"))
            }
        }
    }
    Ok(finished)
}

/// `again/N`, for the first N that the record in `folder` lacks.
fn unused_round(folder: &Path) -> String {
    let mut names = (1..).map(|number| format!("{AGAIN}/{number}"));
    names.find(|name| !folder.join(name).exists()).expect("some number is free")
}

/// Adds a round to the run that it was made for. What the round lacks is a fault of that run.
struct Addition<'a> {
    round: &'a FurtherRound,
    /// Those that take part. In a fleet each has its host's name.
    machines: Vec<(Option<&'a str>, &'a Record)>,
    /// Why the round has not started.
    refusal: Option<Error>,
}

impl Addition<'_> {
    /// `recorder` writes the first run. It gives whether another round can follow.
    fn add(&self, folder: &Path, recorder: &Recorder) -> Result<bool> {
        if let [(None, _)] = self.machines[..] {
            return self.add_to_machine(folder, recorder);
        }
        let ends = Record::open_alone(folder).map(|fleet| fleet.run.hosts).unwrap_or_default();
        let mut is_whole = true;
        for (host, own) in &self.machines {
            let host = host.expect("a fleet's machines have names");
            let (from, to) =
                (record::host_folder(folder, host), own.folder.join(unused_round(&own.folder)));
            if from.exists() {
                files::create_folder(&own.folder.join(AGAIN))?;
                std::fs::rename(&from, &to).cannot("move", &from)?;
            }
            let of_host = Recorder::resume(Record::open_alone(&own.folder)?)?;
            let added = self.add_to_machine(&to, &of_host);
            conclude(of_host, Exit::Ok, Timestamp::now()).exit()?;
            is_whole &= added?;
            let end = ends.iter().find(|end| end.name == host);
            if let Some((end, cause)) = end.and_then(|end| Some((end, end.failure.as_ref()?))) {
                let failure = Some(format!("in measuring again: {cause}"));
                recorder.emit(Event::Host(HostEnd { failure, ..end.clone() }))?;
            }
        }
        Ok(is_whole)
    }

    /// Adds the record in `folder` to the one around it, which `recorder` writes.
    fn add_to_machine(&self, folder: &Path, recorder: &Recorder) -> Result<bool> {
        let mut run = Record::open_alone(folder).map(|record| record.run).unwrap_or_default();
        let failure = run.failures().next().map(|(id, cause)| format!("{}: {cause}", id.label()));
        let cause = self.refusal.as_ref().map(Error::headline).or(failure);
        let readings = run.health.take().map(|it| Box::new([it.before.clone(), it.last().clone()]));
        recorder.emit(Event::Round { readings, gpu_problems: run.gpu_problems })?;
        if !run.followed.is_empty() {
            recorder.emit(Event::Followed { gpus: run.followed })?;
        }

        let mut points = recorder.with_run(|first| self.points(first));
        let inside = |path: String| recorder.relative(&folder.join(path));
        for execution in run.executions {
            let is_result =
                matches!(execution.verdict, ExecutionStatus::Ok | ExecutionStatus::Failed)
                    && execution.execution > 0
                    && !execution.not_measured;
            let name = (execution.id.recipe.clone(), execution.id.label());
            let Some(point) = points.get_mut(&name).filter(|_| is_result) else { continue };
            point.is_measured = true;
            recorder.emit(Event::Execution(Box::new(Execution {
                id: point.id.clone(),
                execution: point.executions + execution.execution,
                stdout: inside(execution.stdout),
                stderr: inside(execution.stderr),
                folder: execution.folder.map(inside),
                ..execution
            })))?;
        }
        let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
        for point in points.values().filter(|point| !point.is_measured) {
            let reason = format!("it could not be measured again{cause}");
            recorder.emit(Event::Fault(Fault { id: point.id.clone(), reason, blocked: true }))?;
        }
        Ok(points.values().all(|point| point.is_measured))
    }

    /// What one machine owes the round, by recipe and label. A point's number can differ in a round.
    fn points(&self, first: &Run) -> IndexMap<(String, String), Owed> {
        let takes_part =
            |name: &str| self.machines.iter().any(|(host, _)| host.is_none_or(|it| it == name));
        let mut points = IndexMap::new();
        for Execution { id, execution, .. } in &first.executions {
            if self.round.has(id) && id.hosts().is_none_or(|group| group.names().all(takes_part)) {
                let point = points.entry((id.recipe.clone(), id.label()));
                let point =
                    point.or_insert(Owed { id: id.clone(), executions: 0, is_measured: false });
                point.executions = point.executions.max(*execution);
            }
        }
        points
    }
}

/// A point that a round is to measure.
struct Owed {
    id: StepId,
    /// How many it had before.
    executions: u32,
    is_measured: bool,
}
