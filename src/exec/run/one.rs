//! One execution of one point, from its preparation to its verdict.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::across::{Inquiry, Participants, Tasks};
use super::evidence::Evidence;
use super::folder::WorkFolder;
use super::libraries;
use super::output::StepOutput;
use super::turn::Turn;
use crate::error::{Error, Exit, Result};
use crate::exec::command::{self, environment};
use crate::exec::launch::{self, Ready};
use crate::exec::originals::Originals;
use crate::exec::progress::task::Task;
use crate::exec::used_trees;
use crate::exec::work::Work;
use crate::files::opens::Opens;
use crate::model::{
    Cell, Diagnosis, Disturbance, Execution, ExecutionStatus, GpuTrace, Rows, Telemetry,
};
use crate::plan::action::Run;
use crate::plan::{Action, NodeId};
use crate::process::census::Census;
use crate::process::{self, EndOn, Ended, Ending, Log, stop};
use crate::{files, machine, secrets, text};

pub struct PointRun<'a> {
    work: &'a Work<'a>,
    evidence: &'a Evidence<'a>,
    node: NodeId,
    pub task: Task<'a>,
    folder: WorkFolder,
    logs: [Log; 2],
    pub record: Execution,
    /// With the real folders of the steps that it uses.
    run: Option<Box<Run>>,
    ready: Option<Ready>,
    /// For an execution across nodes.
    tasks: Option<(Tasks<'a>, &'a Participants<'a>)>,
    census: Census,
    originals: Originals,
    /// Tells what is opened in the folders of the `originals`.
    opens: Option<Opens>,
    pub outcome: Result<()>,
}

impl<'a> PointRun<'a> {
    pub fn new(work: &'a Work, evidence: &'a Evidence, node: NodeId, turn: Turn) -> PointRun<'a> {
        let id = work.id(node);
        let execution = match turn {
            Turn::WarmUp(_) => 0,
            Turn::Repeat(number) => number,
        };
        let stem = format!("{}.{}", id.file_stem(), turn.in_file_name());
        let folder = WorkFolder::new(work, node, &stem);
        let logs = ["stdout", "stderr"]
            .map(|stream| Log::new(work.log_path(&format!("{}.{stream}", folder.stem))));
        let task =
            Task::start(work.engine, &id.label(), activity(work.plan.run(node), turn).as_str());
        let record = Execution {
            id,
            execution,
            stdout: work.recorder.relative(&logs[0].path),
            stderr: work.recorder.relative(&logs[1].path),
            started: machine::steady_time(),
            not_measured: true,
            ..Execution::default()
        };
        PointRun {
            work,
            evidence,
            node,
            task,
            folder,
            logs,
            record,
            run: None,
            ready: None,
            tasks: None,
            census: Census::new(),
            originals: Originals::default(),
            opens: None,
            outcome: Ok(()),
        }
    }

    pub fn prepare(&mut self, participants: Option<&'a Participants>) -> Result<()> {
        let work = self.work;
        for log in &mut self.logs {
            log.append(&[])?;
        }
        let Action::Run(run) = work.action(self.node, work.jobs())? else {
            unreachable!("the node is a run step")
        };
        let run = self.run.insert(run);
        let command = command::wrapped(&run.job.commands[0], &work.options().wrap);
        self.record.command = secrets::mask(&command.to_string());
        for (name, value) in &run.job.env {
            let masked = value.as_ref().map(|value| secrets::mask_value(name, value));
            self.record.env.insert(name.clone(), masked);
        }
        self.record.image = run.job.container.as_ref().map(|container| container.image.clone());

        self.folder.fill(work, &run.job)?;
        self.evidence.note_job(self.node, &run.job, &self.folder.path)?;
        if !run.libraries.is_empty() {
            run.job.env.extend(libraries::tracing_variables(&self.folder.path));
        }
        let mut ready = match participants {
            Some(participants) => {
                let (ready, tasks) =
                    participants.prepare(work, self.node, run, &self.folder.path)?;
                self.record.command = tasks.command(&self.record.command);
                self.tasks = Some((tasks, participants));
                ready
            }
            None => launch::ready(work, self.node, &run.job, &command, &self.folder.path)?,
        };
        ready.launch.is_measured = run.has_own_processes();
        self.ready = Some(ready);
        self.originals = Originals::of(work, self.node, &self.folder.path);
        self.opens = Opens::watch(&self.originals.folders());
        if run.job.prepare.is_some() {
            self.task.set_status("preparing");
            launch::prepare(work, self.node, &run.job, &self.folder.path, &self.folder.stem)?;
            self.folder.remove_results(work, &run.job)?;
            self.task.set_status("");
        }
        Ok(())
    }

    pub fn execute(&mut self, end_on: EndOn) {
        if self.ready.is_none() || self.outcome.is_err() {
            return;
        }
        match self.tasks.take() {
            Some((tasks, participants)) => {
                self.outcome = self.run_tasks(&tasks, participants);
                self.tasks = Some((tasks, participants));
            }
            None => self.outcome = self.run_command(end_on),
        }
    }

    fn run_tasks(&mut self, tasks: &Tasks, participants: &Participants) -> Result<()> {
        let log = self.work.log_path(&format!("{}.ras.log", self.folder.stem));
        let inquiry = Inquiry::new(self.run.as_ref().expect("it has been prepared"), log);
        let must_stop = tasks.start();
        let own = self.run_command(EndOn::Examined(must_stop, &|| inquiry.ask(must_stop)));
        let outcome = tasks.finish(own, &mut self.logs, &inquiry);

        let hosts = self.record.id.hosts().unwrap_or_default();
        self.record.diagnosis.stalled = inquiry.stalled(&hosts.0, &participants.peers);
        let stalled = self.record.diagnosis.stalled.iter();
        let named = Vec::from_iter(stalled.map(|it| format!("on {}, {}", it.host, it.describe())));
        if named.is_empty() {
            return outcome;
        }
        Err(Error::failed(format!("it timed out, and NCCL's RAS says: {}", named.join("; "))))
    }

    fn run_command(&mut self, end_on: EndOn) -> Result<()> {
        let ready = self.ready.as_ref().expect("it has been prepared");
        stop::check()?;
        // The copies of points that run together have been made since.
        self.opens.as_ref().map(Opens::take);
        let ran;
        (ran, self.census) = self.evidence.count_processes(
            self.node,
            &self.work.plan.run(self.node).job,
            |on_start| {
                self.record.started = machine::steady_time();
                ready.run(&mut self.logs, end_on, on_start, &mut |output| self.task.show(output))
            },
        );
        let (ended, outcome) = ran?;
        self.note_ending(&ended, ready.launch.is_measured);
        outcome
    }

    fn note_ending(&mut self, ended: &Ended, has_usage: bool) {
        let record = &mut self.record;
        record.not_measured = false;
        record.seconds = ended.wall.as_secs_f64();
        if let Ending::Exited(code) = ended.ending {
            record.exit_code = Some(code);
        }
        if has_usage {
            record.user_seconds = Some(ended.user.as_secs_f64());
            record.system_seconds = Some(ended.system.as_secs_f64());
            record.peak_memory_kib = Some(ended.peak_memory_kib);
        }
        if ended.was_paused {
            record.disturbances.push(Disturbance::Paused);
        }
    }

    /// `failure_beside` is that of a service or another host, and overrides its own outcome.
    pub fn finish(mut self, telemetry: &Telemetry, failure_beside: Option<&str>) -> Execution {
        let was_prepared = self.ready.take().is_some();
        if let Some(failure) = failure_beside {
            self.outcome = Err(Error::failed(failure));
        }
        if was_prepared {
            self.evidence.note_census(
                self.node,
                std::mem::take(&mut self.census),
                &self.folder.path,
            );
            self.check_aftermath();
            self.note_telemetry(telemetry);
        }
        self.record.ran_well = self.outcome.is_ok();

        // A signal to a whole job, as Slurm sends, can reach the step before it reaches us.
        let mut is_interrupted = self.outcome.is_err() && stop::requested().is_some();
        if was_prepared && !is_interrupted {
            let read = self.read_output();
            self.also(read);
        }
        if was_prepared && let Err(error) = self.clean_up() {
            self.record.ran_well = false;
            if self.outcome.is_ok() {
                is_interrupted |= stop::requested().is_some();
                self.outcome = Err(error);
            } else {
                self.record.warnings.push(error.headline());
            }
        }
        if let Some(run) = &self.run {
            let masked = launch::mask_written_files(&run.job, &self.folder.path);
            self.also(masked);
        }
        if self.folder.tidy(self.work) {
            self.record.folder = Some(self.work.recorder.relative(&self.folder.path));
        }
        self.conclude(is_interrupted)
    }

    /// The first failure is the one that is reported.
    fn also(&mut self, outcome: Result<()>) {
        if self.outcome.is_ok() {
            self.outcome = outcome;
        }
    }

    fn check_aftermath(&mut self) {
        if let Some(opens) = self.opens.take() {
            self.also(self.originals.check(opens.take()));
        }
        if files::is_nearly_full(&self.folder.path) {
            self.record.not_measured = true;
            self.also(Err(Error::failed(
                "the disk is full, so what the step wrote may be cut short",
            )));
        }
        if self.outcome.is_ok() {
            self.outcome = used_trees::check_unchanged(self.work, self.node);
        }
        if let Some(run) = self.run.as_mut().filter(|run| !run.libraries.is_empty()) {
            run.job.env.retain(|(name, _)| !libraries::TRACING.contains(&name.as_str()));
            let checked = libraries::check(run, &self.folder.path, &mut self.record.libraries);
            if run.job.container.is_none() {
                self.evidence.note_libraries(self.record.libraries.values().map(Path::new));
            }
            self.also(checked);
        }
    }

    fn note_telemetry(&mut self, of_group: &Telemetry) {
        let mut own = of_group.clone();
        if let Some(device) = self.work.plan.run(self.node).device {
            own.gpus.retain(|trace| trace.device == device);
        }
        // The tasks need not descend from us, and would be taken for other people's.
        if self.tasks.is_some() {
            own.gpus.iter_mut().for_each(|trace| trace.rivals.clear());
            own = Telemetry { gpus: own.gpus, error: own.error, ..Telemetry::default() };
        }
        // This is also the likelier cause of whatever else went wrong.
        if let Some(failure) = own.gpus.iter().find_map(GpuTrace::failure) {
            self.outcome = Err(Error::failed(failure));
        }
        self.record.telemetry = own;
    }

    /// Applies the step's checks and tables to the output as it was printed, secrets and all.
    fn read_output(&mut self) -> Result<()> {
        let (work, node) = (self.work, self.node);
        let unmasked = [self.logs[0].unmasked()?, self.logs[1].unmasked()?];
        let path = |stream: usize| {
            unmasked[stream].as_ref().map_or(self.logs[stream].path.clone(), process::path_of)
        };
        let output = StepOutput::for_execution(
            &self.record,
            &[path(0), path(1)],
            Some(&self.folder.path),
            environment::under_lock(&[], &work.engine.quiet),
        );
        let is_warm_up = self.record.execution == 0;
        let tables = work.plan.tables_of(node).filter(|_| !is_warm_up).collect();
        let read = work.with_bindings(work.jobs(), |bindings| {
            let (keys, scope) = (&work.plan.run(node).keys, work.plan.scope(node, bindings));
            output.read(keys, tables, &scope, &self.record.id.variables)
        });

        let for_record = |text: &String| secrets::mask(text);
        self.record.warnings = read.warnings.iter().map(for_record).collect();
        self.record.gaps = read.gaps.iter().map(for_record).collect();
        self.record.rows = read.rows;
        self.record.recorded = read.recorded;
        if unmasked.iter().any(Option::<File>::is_some) {
            self.record.rows.values_mut().for_each(|rows| mask_keys(Arc::make_mut(rows)));
        }
        // A program that has found a defect may well exit with an error, which says less.
        if self.outcome.is_ok() || read.diagnosis.is_lasting {
            let Diagnosis { action, gpu, is_lasting, stalled } = read.diagnosis;
            let [action, gpu] = [action, gpu].map(|text| text.as_deref().map(secrets::mask));
            self.record.diagnosis = Diagnosis { action, gpu, is_lasting, stalled };
            self.outcome = read.outcome;
        } else if let (Err(error), Some(line)) = (&mut self.outcome, &read.complaint)
            && self.record.exit_code.is_some_and(|code| code != 0)
        {
            let message = &mut error.problems[0].message;
            let end = message.find('\n').unwrap_or(message.len());
            message.insert_str(end, &format!(", after `{}`", for_record(line)));
        }
        Ok(())
    }

    fn clean_up(&self) -> Result<()> {
        let Some(run) = self.run.as_ref().filter(|run| run.job.cleanup.is_some()) else {
            return Ok(());
        };
        self.task.set_status("cleaning up");
        launch::clean_up(self.work, self.node, &run.job, &self.folder.path, &self.folder.stem)
    }

    fn conclude(self, is_interrupted: bool) -> Execution {
        let PointRun { work, node, task, logs, mut record, outcome, .. } = self;
        match outcome {
            Ok(()) => {
                record.verdict = ExecutionStatus::Ok;
                let rows = text::count(record.rows.values().map(|rows| rows.len()).sum(), "row");
                task.succeed(if record.rows.is_empty() { "done" } else { &rows });
            }
            Err(error) if is_interrupted || matches!(error.exit, Exit::Signal(_)) => {}
            Err(error) => {
                drop(task);
                let logs: [PathBuf; 2] = logs.map(|log| log.path);
                record.verdict = ExecutionStatus::Failed;
                record.failure = Some(work.report(node, &error, Some(&record.command), &logs));
            }
        }
        record
    }
}

fn activity(run: &Run, turn: Turn) -> String {
    match (turn, run.duration) {
        (Turn::WarmUp(_), _) if run.warmup == 0 => "setting up again".to_owned(),
        (Turn::WarmUp(number), _) => format!("warm-up {number}/{}", run.warmup),
        (Turn::Repeat(number), Some(duration)) => {
            format!("running {number}, repeating for {}", text::duration(duration))
        }
        (Turn::Repeat(1), None) if run.repeat == 1 => "running".to_owned(),
        (Turn::Repeat(number), None) => format!("running {number}/{}", run.repeat.max(number)),
    }
}

/// The record keeps no secret. Keys that differ only in one get numbers, so that their rows stay apart.
fn mask_keys(rows: &mut Rows) {
    let mut by_mask: HashMap<String, BTreeSet<String>> = HashMap::new();
    for key in &rows.keys {
        if let Cell::Text(text) = key {
            by_mask.entry(secrets::mask_file(text)).or_default().insert(text.to_string());
        }
    }
    for key in &mut rows.keys {
        let Cell::Text(text) = key else { continue };
        let masked = secrets::mask_file(text);
        let alike = &by_mask[&masked];
        if alike.len() > 1 {
            let number = alike.iter().take_while(|other| **other != **text).count() + 1;
            *text = format!("{masked} {number}").into();
        }
    }
}
