//! One execution of the recipe at one commit. Each commit has an ordinary record, which every turn
//! resumes with one more repeat.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use indexmap::IndexMap;

use super::BisectRequest;
use super::start::Start;
use crate::analysis::lineup;
use crate::app::request::RunRequest;
use crate::app::run;
use crate::error::{Error, Exit, Result};
use crate::exec::{Failure, Finished, Notice, Observer, Replay};
use crate::model::bisect::{Figure, short};
use crate::model::{Cell, ExecutionStatus, Options, Source};
use crate::process::{self, stop};
use crate::record::Record;
use crate::{files, text};

pub struct Bench<'a> {
    request: &'a BisectRequest,
    start: &'a Start,
    /// Where the commits' records are.
    folder: PathBuf,
    /// The record whose other sources and images every commit uses.
    first: Option<PathBuf>,
}

pub struct Turn {
    pub execution: u32,
    /// By table, row and metric.
    values: IndexMap<(String, Vec<Cell>, String), (Figure, f64)>,
    /// The first step that went wrong.
    pub failure: Option<String>,
}

impl<'a> Bench<'a> {
    pub fn new(request: &'a BisectRequest, start: &'a Start) -> Bench<'a> {
        Bench { request, start, folder: start.recorder.folder.join("commits"), first: None }
    }

    pub fn take_turn(&mut self, commit: &str, observer: &dyn Observer) -> Result<Turn> {
        let folder = self.folder.join(short(commit));
        let mut request = self.run_request(&folder);
        let mut execution = 1;
        if let Ok(mut record) = Record::open(&folder) {
            let executions = record.run.executions.iter();
            let ended = executions.filter(|it| it.verdict != ExecutionStatus::Interrupted);
            execution += ended.map(|it| it.execution).max().unwrap_or(0);
            record.run.options.repeat = Some(execution);
            for spec in record.run.recipes.iter_mut().flat_map(|recipe| &mut recipe.tables) {
                spec.points.iter_mut().for_each(|point| point.repeat = execution);
            }
            request.options.rebuild = false;
            request.resumed = Some(record);
        } else {
            // What a kill has left before the record's first line.
            files::remove_tree(&folder)?;
        }
        request.options.repeat = Some(execution);
        request.replay = self.replay(commit)?;
        let is_resumed = request.resumed.is_some();
        let watch = MachineWatch { observer, fault: OnceLock::new() };
        let finished = run::run(request, &watch).map_err(|error| match error.exit {
            Exit::Usage | Exit::Lacking if is_resumed => error.help("a new --out starts afresh"),
            _ => error,
        })?;
        stop::check()?;
        watch.fault.into_inner().map_or_else(|| check_machine(&finished), Err)?;
        self.first.get_or_insert(folder);
        Ok(Turn::from_run(&finished, execution, self.request))
    }

    fn run_request(&self, folder: &Path) -> RunRequest {
        let recipe = &self.request.loaded.recipe;
        let has_duration =
            recipe.steps.values().filter_map(|step| step.run()).any(|run| run.duration.is_some());
        let options = Options {
            only: self.start.tables.clone(),
            duration_s: has_duration.then_some(0.0),
            ..self.request.options.clone()
        };
        let loaded = vec![self.request.loaded.clone()];
        RunRequest { out: Some(folder.to_owned()), ..RunRequest::new(loaded, options) }
    }

    /// Holds the `clone` step to `commit`, and all else to what the first commit had. A branch of
    /// another repository that moved meanwhile would pass for a change.
    fn replay(&mut self, commit: &str) -> Result<Replay> {
        if self.first.is_none() {
            let folders = std::fs::read_dir(&self.folder).into_iter().flatten().flatten();
            let mut records = folders.filter_map(|entry| Record::open(&entry.path()).ok());
            self.first = records.find(|it| !it.run.executions.is_empty()).map(|it| it.folder);
        }
        let mut replay = match &self.first {
            Some(folder) => Replay::from_record(&Record::open(folder)?),
            None => Replay::default(),
        };
        replay.sources.retain(|source| source.id.step != self.start.sources[0].id.step);
        for source in &self.start.sources {
            replay.sources.push(Source { commit: Some(commit.to_owned()), ..source.clone() });
        }
        Ok(replay)
    }
}

/// Passes all notices on, and keeps the first failure of a step that is the machine's.
struct MachineWatch<'a> {
    observer: &'a dyn Observer,
    fault: OnceLock<Error>,
}

impl Observer for MachineWatch<'_> {
    fn notice(&self, notice: Notice) {
        if let Notice::Failed(failure) = &notice
            && let Some(fault) = fault_of_machine(failure)
        {
            let help = "mend that, and give the same command again to go on";
            let _ = self.fault.set(Error::failed(fault).during(&failure.label).help(help));
        }
        self.observer.notice(notice);
    }
}

fn fault_of_machine(failure: &Failure) -> Option<String> {
    /// The C library's words. A compiler removes what it could not finish, so the disk may have room again.
    const NO_ROOM: [&str; 2] = ["No space left on device", "Disk quota exceeded"];
    if failure.error.exit == Exit::Lacking {
        return Some(failure.error.headline());
    }
    let mut lines = failure.logs.iter().flat_map(|log| process::tail(log, 50));
    lines.find(|line| NO_ROOM.iter().any(|words| line.contains(words)))
}

/// Stops the bisection at a failure that is not the commit's, so that no commit is passed over for it.
fn check_machine(finished: &Finished) -> Result<()> {
    let run = &finished.record.run;
    if let Some(error) = &finished.unsaved {
        Err(error.clone())
    } else if let Some(source) = run.sources.iter().find(|source| source.failure.is_some()) {
        Err(Error::failed(source.failure.as_deref().unwrap_or_default()).during(source.id.label()))
    } else if finished.assessment.exit == Exit::Lacking {
        Err(Error::lacking("this machine lacks an image that the recipe needs"))
    } else if files::is_nearly_full(&finished.record.folder) {
        Err(Error::failed("the disk is full"))
    } else {
        Ok(())
    }
}

impl Turn {
    fn from_run(finished: &Finished, execution: u32, request: &BisectRequest) -> Turn {
        let failure =
            finished.record.run.failures().last().map(|(id, cause)| {
                format!("`{}` failed: {}", id.label(), text::shorten(cause, 200))
            });
        let mut turn = Turn { execution, values: IndexMap::new(), failure };
        for table in &finished.assessment.tables {
            let heading = &table.heading;
            let own =
                table.samples.iter().filter(|it| it.execution == execution && it.status.is_ok());
            for rows in own.map(|samples| samples.rows.without_time()) {
                for row in 0..rows.len() {
                    let keys = rows.keys(row);
                    for (metric, value) in heading.metrics.iter().zip(rows.values(row)) {
                        let Some(value) =
                            value.filter(|it| it.is_finite() && request.wants(&metric.name))
                        else {
                            continue;
                        };
                        let figure = Figure {
                            table: heading.step.clone(),
                            keys: keys.to_vec(),
                            row: heading.describe(keys, 0..keys.len()),
                            metric: metric.clone(),
                        };
                        turn.values.insert(identity(&figure), (figure, value));
                    }
                }
            }
        }
        turn
    }

    pub fn figures(&self) -> Vec<Figure> {
        self.values.values().map(|(figure, _)| figure.clone()).collect()
    }

    /// In the figure's own unit.
    pub fn value(&self, figure: &Figure) -> Option<f64> {
        let (own, value) = self.values.get(&identity(figure))?;
        Some(value * lineup::unit_factor(&own.metric.unit, &figure.metric.unit)?)
    }
}

fn identity(figure: &Figure) -> (String, Vec<Cell>, String) {
    (figure.table.clone(), figure.keys.clone(), figure.metric.name.clone())
}
