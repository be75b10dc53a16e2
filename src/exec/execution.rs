//! One execution of a run step: its folder, its process, its telemetry and its verdict.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Work;
use super::job::Ready;
use super::launcher::{Participants, Tasks};
use super::libraries;
use super::output::Output;
use super::service::Services;
use super::task::Task;
use crate::error::{Context, Error, Exit, Result};
use crate::lock::Mode;
use crate::machine::telemetry::{self, GpuTrace, OwnWork, Telemetry};
use crate::plan::action::{Job, Run};
use crate::plan::{Action, NodeId};
use crate::process::{EndOn, Ending, Log, stop};
use crate::record::{Execution, Verdict};
use crate::store::usage::User;
use crate::{files, secrets, text};

#[derive(Clone, Copy, Debug)]
pub enum Turn {
    WarmUp(u32),
    Repeat(u32),
}

/// The folder in the record where an execution or service works, and the stem of its logs' names.
pub struct Place {
    pub stem: String,
    pub folder: PathBuf,
}

impl Place {
    /// A retry, a restart or a resumed run gets a new name, so that nothing is written over.
    pub(super) fn new(work: &Work, stem: &str) -> Place {
        let place = |attempt| {
            let stem = if attempt > 1 { format!("{stem}.try{attempt}") } else { stem.to_owned() };
            Place { folder: work.recorder.folder.join("work").join(&stem), stem }
        };
        let is_free = |place: &Place| {
            !place.folder.exists()
                && ["stdout", "log"]
                    .iter()
                    .all(|end| !work.log_path(&format!("{}.{end}", place.stem)).exists())
        };
        (1..).map(place).find(is_free).expect("some name is free")
    }

    pub(super) fn fill(&self, work: &Work, node: NodeId, job: &Job) -> Result<()> {
        files::create_folder(&self.folder)?;
        work.fill_folder(node, job, &self.folder)?;
        // A result that came with the tree would pass for this execution's.
        for name in work.result_files(node).iter().filter(|name| !self.is_behind_link(name)) {
            let path = self.folder.join(name);
            if !path.is_dir()
                && path.symlink_metadata().is_ok()
                && job.write.iter().all(|(written, _)| written != name)
            {
                std::fs::remove_file(&path).cannot("remove", &path)?;
            }
        }
        Ok(())
    }

    fn is_behind_link(&self, path: &Path) -> bool {
        path.ancestors().skip(1).any(|parent| self.folder.join(parent).is_symlink())
    }

    /// Leaves only what the step wrote, and says whether there is any.
    pub(super) fn tidy(&self, work: &Work, node: NodeId) -> bool {
        let origin = work.plan.origin(node).and_then(|origin| work.made(origin));
        let copied = origin.and_then(|origin| {
            files::walk(&origin.tree.dir, |path| !files::is_git_folder(path)).ok()
        });
        let results = work.result_files(node);
        for (name, old) in
            copied.into_iter().flatten().rev().filter(|(name, _)| !self.is_behind_link(name))
        {
            let path = self.folder.join(&name);
            let Ok(now) = path.symlink_metadata() else { continue };
            let is_unchanged = now.len() == old.len()
                && (now.is_symlink() || files::modified_ns(&now) == files::modified_ns(&old));
            // What cannot be removed only makes the record larger.
            let _ = match now.is_dir() {
                true if files::is_git_folder(&name) => std::fs::remove_dir_all(&path),
                true => std::fs::remove_dir(&path),
                false if is_unchanged && !results.contains(&name) => std::fs::remove_file(&path),
                false => Ok(()),
            };
        }
        std::fs::remove_dir(&self.folder).is_err() && self.folder.exists()
    }
}

impl Work<'_> {
    /// The files that tables read from an execution's folder.
    fn result_files(&self, node: NodeId) -> Vec<PathBuf> {
        let scope = self.plan.scope(node, &crate::plan::Bindings::UNKNOWN);
        let readings = self
            .plan
            .tables_of(node)
            .filter_map(|table| table.reading(&self.plan.context, &scope).ok());
        readings.filter_map(|reading| reading.file).collect()
    }
}

/// An execution from its preparation to its verdict.
struct Member<'a> {
    node: NodeId,
    task: Task<'a>,
    place: Place,
    logs: [Log; 2],
    record: Execution,
    run: Option<Box<Run>>,
    ready: Option<Ready>,
    /// For an execution across nodes.
    tasks: Option<Tasks>,
    outcome: Result<()>,
}

/// Runs one execution of each point, all at once. The `participants` hold their quiet locks already.
pub(super) fn run_group(
    work: &Work,
    group: &[NodeId],
    turn: Turn,
    services: Option<(&Services, &[NodeId])>,
    participants: Option<&Participants>,
) -> Vec<Execution> {
    let mut members: Vec<Member> =
        group.iter().map(|node| Member::new(work, *node, turn)).collect();
    let is_exclusive =
        matches!(&work.plan.graph[group[0]].action, Action::Run(run) if run.is_exclusive);
    let own_hold = (services.is_none() && participants.is_none())
        .then(|| members[0].task.hold_quiet(if is_exclusive { Mode::Alone } else { Mode::Shared }));
    let own_hold = own_hold.transpose();
    let trees = work.use_trees(group, User::Run, &members[0].task);
    for member in &mut members {
        let hold = own_hold
            .as_ref()
            .map(|own| own.as_ref().or(services.and_then(|(all, _)| all.hold.as_ref())));
        member.record.not_quiet =
            hold.as_ref().is_ok_and(|hold| hold.is_some_and(|hold| hold.is_contested))
                || participants.is_some_and(|participants| participants.is_contested);
        member.outcome = hold
            .and(trees.as_ref())
            .map_err(Error::clone)
            .and_then(|_| member.prepare(work, participants));
    }

    let cancel = participants
        .map(|participants| &participants.fleet_host.is_cancelled)
        .or(services.map(|(all, _)| &*all.has_died));
    let end_on = cancel.map_or(EndOn::Signal, EndOn::Cancelled);
    let mut gpus = work.engine.facts.gpus_if_quick().cloned();
    let measured = members.iter().map(|member| member.run.as_ref()?.gpus.clone());
    if let Some(measured) = measured.collect::<Option<Vec<_>>>() {
        gpus = gpus.map(|all| all.only(&measured.concat()));
    }
    let own_work = OwnWork {
        has_container: members
            .iter()
            .filter_map(|member| member.run.as_ref())
            .any(|run| run.job.container.is_some()),
        has_service: services.is_some() || !is_exclusive,
    };
    let mut run_all = || {
        std::thread::scope(|threads| {
            let (first, others) = members.split_first_mut().expect("a group has a point");
            others
                .iter_mut()
                .for_each(|member| drop(threads.spawn(move || member.execute(end_on))));
            first.execute(end_on);
        });
        Duration::from_secs_f64(
            members.iter().filter_map(|member| member.record.user_seconds).sum(),
        )
    };
    let telemetry = if work.engine.options.no_telemetry || matches!(turn, Turn::WarmUp(_)) {
        run_all();
        Telemetry::default()
    } else {
        telemetry::watch(gpus, own_work, run_all)
    };
    let service_fault = services.and_then(|(all, wanted)| all.failure(wanted));
    let service_fault = service_fault.or_else(|| participants?.fleet_host.why_cancelled());
    let finish = |member: Member| member.finish(work, &telemetry, service_fault.as_deref());
    let mut executions: Vec<Execution> = members.into_iter().map(finish).collect();
    if let Ok(trees) = trees {
        // The next step that uses a tree fails if this cannot be removed by then.
        executions[0]
            .warnings
            .extend(trees.give_back().unwrap_or_else(|error| vec![error.headline()]));
    }
    executions
}

impl<'a> Member<'a> {
    fn new(work: &'a Work, node: NodeId, turn: Turn) -> Member<'a> {
        let Action::Run(planned) = &work.plan.graph[node].action else {
            unreachable!("the node is a run step")
        };
        let id = work.id(node);
        let (execution, name, doing) = match turn {
            Turn::WarmUp(number) => {
                (0, format!("warmup{number}"), format!("warm-up {number}/{}", planned.warmup))
            }
            Turn::Repeat(number) if planned.repeat == 1 && number == 1 => {
                (1, "1".to_owned(), "running".to_owned())
            }
            Turn::Repeat(number) => (
                number,
                number.to_string(),
                format!("running {number}/{}", planned.repeat.max(number)),
            ),
        };
        let place = Place::new(work, &format!("{}.{name}", id.file_stem()));
        let logs = ["stdout", "stderr"]
            .map(|stream| Log::new(work.log_path(&format!("{}.{stream}", place.stem))));
        let [stdout, stderr] = logs.each_ref().map(|log| work.recorder.relative(&log.path));
        let task = Task::start(work.engine, &id.label(), doing.as_str());
        let record = Execution {
            id,
            execution,
            stdout,
            stderr,
            started: jiff::Timestamp::now(),
            ..Execution::default()
        };
        Member {
            node,
            task,
            place,
            logs,
            record,
            run: None,
            ready: None,
            tasks: None,
            outcome: Ok(()),
        }
    }

    fn prepare(&mut self, work: &Work, participants: Option<&Participants>) -> Result<()> {
        self.logs.iter_mut().try_for_each(|log| log.append(&mut []))?;
        let Action::Run(run) = work.action(self.node, work.engine.options.jobs)? else {
            unreachable!("the node is a run step")
        };
        let run = self.run.insert(run);
        let job = &run.job;
        self.record.command = secrets::mask(&job.commands[0].to_string());
        let masked = |(name, value): &(String, Option<String>)| {
            (name.clone(), value.as_ref().map(|value| secrets::mask_value(name, value)))
        };
        self.record.env = job.env.iter().map(masked).collect();
        self.record.image = job.container.as_ref().map(|container| container.image.clone());
        self.place.fill(work, self.node, job)?;
        work.note_programs(self.node, job, &self.place.folder);
        if !run.libraries.is_empty() {
            run.job.env.extend(libraries::tracing_variables(&self.place.folder));
        }
        let job = &run.job;
        let mut ready = work.ready(self.node, job, &job.commands[0], &self.place.folder)?;
        if let Some(participants) = participants {
            let (launcher, tasks) =
                participants.spread(&mut ready.launch, run, &work.recorder.folder)?;
            self.record.command = format!("{launcher} {}", self.record.command);
            self.tasks = Some(tasks);
        }
        self.ready = Some(ready);
        Ok(())
    }

    fn execute(&mut self, end_on: EndOn) {
        let Some(ready) = &self.ready else { return };
        let record = &mut self.record;
        record.started = jiff::Timestamp::now();
        let ran = stop::check()
            .and_then(|()| ready.run(&mut self.logs, end_on, &mut |output| self.task.show(output)));
        self.outcome = ran.and_then(|(ended, outcome)| {
            record.seconds = ended.wall.as_secs_f64();
            record.exit_code =
                if let Ending::Exited(code) = ended.ending { Some(code) } else { None };
            if record.image.is_none() && self.tasks.is_none() {
                (record.user_seconds, record.system_seconds) =
                    (Some(ended.user.as_secs_f64()), Some(ended.system.as_secs_f64()));
                record.peak_memory_kib = Some(ended.peak_memory_kib);
            }
            outcome.and_then(|()| self.tasks.as_ref().map_or(Ok(()), Tasks::check_started))
        });
    }

    fn finish(
        mut self,
        work: &Work,
        telemetry: &Telemetry,
        service_fault: Option<&str>,
    ) -> Execution {
        let has_started = self.ready.take().is_some();
        let (record, logs) = (&mut self.record, self.logs.each_ref().map(|log| log.path.clone()));
        let mut outcome = service_fault.map_or(self.outcome, |fault| Err(Error::failed(fault)));
        if outcome.is_ok() && files::is_nearly_full(&self.place.folder) {
            outcome =
                Err(Error::failed("the disk is full, so what the step wrote may be cut short"));
        }
        if outcome.is_ok() {
            outcome = work.check_trees_used(self.node);
        }
        if let Some(run) = self.run.as_mut().filter(|_| has_started) {
            record.telemetry = telemetry.clone();
            record.telemetry.gpus.retain(|trace| run.device.is_none_or(|own| own == trace.device));
            // The tasks need not descend from us, and would be taken for other people's.
            if self.tasks.is_some() {
                let Telemetry { mut gpus, error, .. } = std::mem::take(&mut record.telemetry);
                gpus.iter_mut().for_each(|trace| trace.rivals.clear());
                record.telemetry = Telemetry { gpus, error, ..Telemetry::default() };
            }
            // This is also the likelier cause of whatever else went wrong.
            if let Some(failure) = record.telemetry.gpus.iter().find_map(GpuTrace::failure) {
                outcome = Err(Error::failed(failure));
            }
            if !run.libraries.is_empty() {
                run.job.env.retain(|(name, _)| !libraries::TRACING.contains(&name.as_str()));
                let checked = libraries::check(run, &self.place.folder, &mut record.libraries);
                outcome = outcome.and(checked);
            }
        }
        record.ran_well = outcome.is_ok();
        // A signal to a whole job, as Slurm sends, can reach the step before it reaches us.
        let mut is_cut_short = !record.ran_well && stop::requested().is_some();
        if has_started && !is_cut_short {
            let read = work.with_bindings(work.engine.options.jobs, |bindings| {
                let scope = work.plan.scope(self.node, bindings);
                let tables = work.plan.tables_of(self.node).filter(|_| record.execution > 0);
                let output = Output::of_execution(
                    &logs,
                    Some(&self.place.folder),
                    work.engine.environment(&[]),
                );
                output.read(
                    &work.plan.context,
                    work.plan.step(self.node).1,
                    tables.collect(),
                    &scope,
                    &record.id.variables,
                )
            });
            let streams_only = |text: &String| {
                secrets::mask(&text.replace("stdout:", &format!("{}:", record.stdout)))
            };
            record.warnings = read.warnings.iter().map(streams_only).collect();
            record.gaps = read.gaps.iter().map(streams_only).collect();
            (record.rows, record.recorded) = (read.rows, read.recorded);
            outcome = outcome.and(read.outcome);
        }
        if let Some(run) = self.run.as_ref().filter(|_| has_started) {
            if run.job.cleanup.is_some() {
                self.task.show(b"cleaning up\n");
            }
            let cleaned = work.clean_up(self.node, &run.job, &self.place.folder, &self.place.stem);
            is_cut_short |= outcome.is_ok() && cleaned.is_err() && stop::requested().is_some();
            record.ran_well &= cleaned.is_ok();
            record
                .warnings
                .extend(cleaned.as_ref().err().filter(|_| outcome.is_err()).map(Error::headline));
            outcome = outcome.and(cleaned);
        }
        record.folder =
            self.place.tidy(work, self.node).then(|| work.recorder.relative(&self.place.folder));

        match outcome {
            Ok(()) => {
                record.verdict = Verdict::Ok;
                let rows: usize = record.rows.values().map(|rows| rows.len()).sum();
                self.task.succeed(if record.rows.is_empty() {
                    "done".to_owned()
                } else {
                    text::count(rows, "row")
                });
            }
            Err(error) if is_cut_short || matches!(error.exit, Exit::Signal(_)) => {}
            Err(error) => {
                drop(self.task);
                record.verdict = Verdict::Failed;
                record.failure = Some(work.report(self.node, &error, Some(&record.command), &logs));
            }
        }
        self.record
    }
}
