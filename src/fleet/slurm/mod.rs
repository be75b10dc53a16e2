//! A run as a batch job. Its head runs inside the job, and writes the record that the submitting
//! `pipe` has begun. Whoever next finds the job ended adds how it ended.

mod state;

use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use super::head::FleetPlan;
use super::relay::{self, ProgressFile};
use super::wire;
use crate::error::{Context, Error, Exit, Result};
use crate::exec::{Notice, Observer, TaskId};
use crate::process::guard::IfKilled;
use crate::process::{self, stop};
use crate::record::{self, Event, Job, Record, Recorder};
use crate::template::shell::quote;
use crate::{files, hostlist, text};
use state::{Phase, State, tool};

/// In the record, what the job needs until it has ended.
const JOB_FILES: &str = "job";
const PROGRESS: &str = "job/progress.jsonl";
const LOG: &str = "logs/slurm.out";
/// Apart from the hosts' tasks, which count from 0.
const TASK: TaskId = TaskId::MAX;

const TICK: Duration = Duration::from_millis(200);
/// The controller serves a whole site, so questions to it grow rare.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// How long the head gets to stop its nodes before the job is cancelled over it.
const GRACE: Duration = Duration::from_secs(30);
/// A job that has lost a node can be COMPLETING for many minutes. One whose outcome is known gets this.
const LONGEST_COMPLETION: Duration = Duration::from_secs(10);

/// The job that this process is in, and its nodes.
pub fn allocation() -> Result<Option<(String, Vec<String>)>> {
    let Some(job) = std::env::var("SLURM_JOB_ID").ok().filter(|id| !id.is_empty()) else {
        return Ok(None);
    };
    let nodes = hostlist::parse(&std::env::var("SLURM_JOB_NODELIST").unwrap_or_default());
    Ok(Some((job, nodes.map_err(|error| error.during("$SLURM_JOB_NODELIST"))?)))
}

/// Queues the plan, whose hosts are yet to be known, and hands the record over to the job.
pub fn submit(mut plan: FleetPlan, options: &[String], recorder: Recorder) -> Result<String> {
    let (folder, name) = (recorder.folder.clone(), recorder.with_run(|run| run.name.clone()));
    let mut queue = || {
        // The record's folder is the one place that the first node must see.
        plan.program = plan.program.copy_to(folder.join(JOB_FILES).join("pipe"))?;
        plan.bundle = plan.bundle.copy_to(folder.join(JOB_FILES).join("bundle"))?;
        let [program, record] =
            [&plan.program.path, &folder].map(|path| quote(&path.to_string_lossy()).into_owned());
        // The plan can hold secrets, so Slurm keeps it and the record does not.
        let plan = String::from_utf8_lossy(&wire::line_of(&plan)).into_owned();
        let script = format!("#!/bin/sh\nexec {program} node --head {record} <<'END'\n{plan}END\n");
        let file = tempfile::NamedTempFile::new()
            .context(|| "cannot write the job's script".to_owned())?;
        std::fs::write(&file, script).cannot("write", file.path())?;

        let log = folder.join(LOG).display().to_string().replace('%', "%%");
        let is_shared =
            options.iter().any(|option| option == "-s" || option.starts_with("--oversubscribe"));
        let defaults = [format!("--job-name=pipe-{}", text::slug(&name)), "--no-kill".to_owned()];
        let fixed = [
            format!("--output={log}"),
            format!("--error={log}"),
            "--no-requeue".into(),
            "--parsable".into(),
        ];
        let words =
            defaults.iter().map(String::as_str).chain((!is_shared).then_some("--exclusive"));
        let path = file.path().to_string_lossy();
        let words: Vec<&str> =
            words.chain(options.iter().chain(&fixed).map(String::as_str)).chain([&*path]).collect();
        let said = tool("sbatch", &words).read()?;
        let id = said.lines().last().and_then(|line| line.split(';').next());
        let id = id.filter(|id| id.parse::<u64>().is_ok()).map(String::from);
        id.ok_or_else(|| {
            Error::failed(format!("sbatch gave no job id, but `{}`", text::shorten(&said, 200)))
        })
    };
    match queue() {
        Ok(id) => {
            let noted = recorder.emit(Event::Job(Job { id: id.clone(), ..Job::default() }));
            noted.inspect_err(|_| cancel(&id)).map(|()| id)
        }
        // Nothing has run, so there is nothing to keep.
        Err(error) => files::remove_tree(&folder).and(Err(error.with_exit(Exit::Lacking))),
    }
}

/// Slurm runs a job's script on its first node.
fn head_of(record: &Record) -> Option<String> {
    record.run.hosts.first().map(|host| host.name.clone())
}

fn cancel(job: &str) {
    // The job may have ended meanwhile, and its state is what counts.
    let _ = tool("scancel", &[job]).run();
}

/// The job's first process: runs the plan on its input, and finishes the record in `folder`.
pub fn lead(folder: &Path) -> Result<Exit> {
    let mut text = Vec::new();
    std::io::stdin().read_to_end(&mut text).context(|| "cannot read the job".to_owned())?;
    let mut plan: FleetPlan =
        serde_json::from_slice(&text).context(|| "cannot read the job".to_owned())?;
    let (job, hosts) = allocation()?.ok_or_else(|| Error::usage("this is no Slurm job"))?;
    plan.hosts = hosts;
    // A job can start before the `pipe` that submitted it has let go of the record.
    let deadline = Instant::now() + Duration::from_secs(120);
    let record = loop {
        let record = Record::open(folder)?;
        match &record.run.job {
            Some(own) if own.id != job || !record.hosts.is_empty() => {
                return Err(Error::failed(format!("{} has had its job already", folder.display())));
            }
            Some(_) if !record.is_live => break record,
            _ if Instant::now() > deadline => {
                return Err(Error::failed("the record was never handed over"));
            }
            _ => stop::sleep(TICK)?,
        }
    };
    let recorder = Recorder::resume(record)?;
    super::head::run(
        &plan,
        &recorder,
        &ProgressFile::create(&folder.join(PROGRESS), &recorder.folder)?,
    );
    // Nobody may come to collect, and this is large.
    let _ = std::fs::remove_file(&plan.bundle.path);
    Ok(recorder.finish_fleet(stop::requested().unwrap_or(Exit::Ok), None)?.2)
}

/// Follows a job, and shows its progress.
pub struct Watch<'a> {
    pub job: &'a str,
    pub folder: &'a Path,
    pub observer: &'a dyn Observer,
    /// How long to go on while Slurm says nothing that can be understood.
    pub patience: Duration,
}

impl Watch<'_> {
    /// Waits only until Slurm has looked at the job, and fails if it can never start.
    pub fn until_accepted(&self) -> Result<()> {
        for _ in 0..8 {
            match State::of(self.job) {
                Ok(Some(state)) if state.can_never_start() => return self.withdraw(&state),
                Ok(Some(state)) if state.name == "PENDING" && state.reason == "None" => {
                    std::thread::sleep(TICK)
                }
                _ => break,
            }
        }
        Ok(())
    }

    fn withdraw(&self, state: &State) -> Result<()> {
        cancel(self.job);
        settle(self.folder, Some(state), Exit::Lacking)?;
        Err(Error::lacking(state.fault(self.job, None).unwrap_or_default())
            .help("it has been cancelled"))
    }

    /// Waits for the job's end and completes its record. A signal cancels the job.
    pub fn until_ended(&self) -> Result<()> {
        let _if_killed = IfKilled::run(&["scancel".to_owned(), self.job.to_owned()]);
        let label = format!("job {}", self.job);
        self.observer.notice(Notice::Started {
            task: TASK,
            label: &label,
            activity: &"under way".into(),
        });
        let ending = self.follow();
        self.observer.notice(Notice::Ended { task: TASK, outcome: None });
        match ending? {
            Some(state) if state.can_never_start() => self.withdraw(&state),
            state => settle(self.folder, state.as_ref(), stop::requested().unwrap_or(Exit::Ok)),
        }
    }

    fn follow(&self) -> Result<Option<State>> {
        let (mut offset, mut told, mut head) = (0, String::new(), None);
        let (mut asked, mut pause, mut understood) =
            (Instant::now(), Duration::ZERO, Instant::now());
        let (mut stopped, mut is_cancelled, mut finished) =
            (None::<Instant>, false, None::<Instant>);
        let mut completing = None;
        loop {
            if finished.is_none() && self.folder.join(record::SUMMARY).exists() {
                (finished, pause) = (Some(Instant::now()), Duration::ZERO);
            }
            relay::read_on(&self.folder.join(PROGRESS), &mut offset, self.folder, self.observer);
            if stop::requested().is_some() && !is_cancelled {
                // Told first, the head lets each node clean up and send what it has measured.
                let since = *stopped.get_or_insert_with(|| {
                    let _ = (offset > 0)
                        .then(|| tool("scancel", &["--batch", "--signal=TERM", self.job]).run());
                    Instant::now()
                });
                if offset == 0 || finished.is_some() || stop::is_urgent() || since.elapsed() > GRACE
                {
                    cancel(self.job);
                    (is_cancelled, pause) = (true, Duration::ZERO);
                }
            }
            if asked.elapsed() < pause {
                std::thread::sleep(TICK);
                continue;
            }
            (asked, pause) = (Instant::now(), (pause.mul_f32(1.3) + TICK).min(LONGEST_PAUSE));
            if head.is_none() && offset > 0 {
                head = Record::open_alone(self.folder).ok().and_then(|record| head_of(&record));
            }
            let answer = State::of_job_led_from(self.job, head.as_ref());
            let (news, is_understood) = match &answer {
                Ok(Some(state)) if !state.can_never_start() => match state.phase() {
                    Phase::Pending => (state.why_pending(), true),
                    Phase::Active => (state.name.to_lowercase(), true),
                    Phase::Unknown => (format!("in the unknown state {}", state.name), false),
                    Phase::Ended => break Ok(self.last_news(offset, answer?)),
                },
                Ok(_) => break Ok(self.last_news(offset, answer?)),
                Err(error) => (error.headline(), false),
            };
            if std::mem::replace(&mut told, news.clone()) != news {
                self.observer.notice(Notice::Waiting { task: TASK, reason: news.clone() });
            }
            if is_understood || Record::is_being_written(self.folder) {
                understood = Instant::now();
            }
            let is_over = finished.is_some() && understood.elapsed() > Duration::from_secs(3);
            let must_go = is_cancelled && (stop::is_urgent() || !is_understood);
            let is_completing = matches!(&answer, Ok(Some(state)) if state.name == "COMPLETING");
            let is_stuck = is_completing
                && completing.get_or_insert_with(Instant::now).elapsed() > LONGEST_COMPLETION;
            match answer {
                Ok(state) if is_over => break Ok(state),
                Ok(_) if is_stuck && (is_cancelled || self.has_failed()) => {
                    let line =
                        format!("job {} is still completing, and is left to Slurm", self.job);
                    self.observer.notice(Notice::Message(&line));
                    break Ok(None);
                }
                Err(_) if is_over => {
                    let line = format!(
                        "job {}'s own state is unknown, so its hosts' results alone count",
                        self.job
                    );
                    self.observer.notice(Notice::Message(&crate::render::warning(&line)));
                    break Ok(None);
                }
                _ if must_go || understood.elapsed() > self.patience => {
                    let folder = files::shown(self.folder);
                    let error =
                        Error::failed(format!("gave up waiting for job {}: {news}", self.job));
                    break Err(
                        error.help(format!("`pipe show {}` collects it later", quote(&folder)))
                    );
                }
                _ => {}
            }
        }
    }

    fn has_failed(&self) -> bool {
        Record::open_alone(self.folder).is_ok_and(|record| record.state() == "failed")
    }

    fn last_news(&self, mut offset: u64, state: Option<State>) -> Option<State> {
        relay::read_on(&self.folder.join(PROGRESS), &mut offset, self.folder, self.observer);
        state
    }
}

/// Completes the record of a job that has ended since anybody last looked. While the job has not,
/// gives a line on how it stands.
pub fn collect(record: &Record) -> Result<Option<String>> {
    let Some(job) = record.run.job.as_ref().filter(|job| job.state.is_none()) else {
        return Ok(None);
    };
    let state = State::of_job_led_from(&job.id, head_of(record).as_ref())?;
    let has_result = record.run.exit.is_some();
    let news = state.as_ref().and_then(|state| match state.phase() {
        Phase::Pending if state.can_never_start() => state.fault(&job.id, None),
        Phase::Pending => Some(format!("job {} is {}", job.id, state.why_pending())),
        Phase::Active => Some(format!("job {} is {}", job.id, state.name.to_lowercase())),
        Phase::Unknown if !has_result => state.fault(&job.id, None),
        Phase::Ended | Phase::Unknown => None,
    });
    if news.is_none() && !record.is_live {
        settle(&record.folder, state.as_ref(), Exit::Ok)?;
    }
    Ok(news)
}

/// Adds the job's last state to its record, and finishes that. There is no `state` if Slurm has
/// forgotten the job, and then the record alone counts.
fn settle(folder: &Path, state: Option<&State>, so_far: Exit) -> Result<()> {
    let record = Record::open(folder)?;
    let Some(Job { id, state: None, .. }) = record.run.job.clone() else { return Ok(()) };
    let (exit, ended) = (record.run.exit, record.run.ended);
    let mut failure = match state {
        _ if matches!(so_far, Exit::Signal(_)) => None,
        Some(state) => state.fault(&id, exit),
        None if exit.is_some_and(|exit| exit < 128) => None,
        None => Some(format!("job {id} ended before its run had, and Slurm no longer knows why")),
    };
    let has_crashed = exit.is_none() && state.is_some_and(|state| state.name == "FAILED");
    if let Some(failure) = failure.as_mut().filter(|_| has_crashed) {
        *failure += &match process::tail(&folder.join(LOG), 1).pop() {
            Some(line) => format!(": {}", line.trim_start_matches([' ', '×'])),
            None => {
                "; the record's folder must be on a file system that the nodes share".to_owned()
            }
        };
    }
    let state = Some(state.map_or("UNKNOWN", |state| &state.name).to_owned());
    let recorder = Recorder::resume(record)?;
    recorder.emit(Event::Job(Job { id, state, failure }))?;
    // NFS keeps a program's file for a moment after it has ended.
    let _ = files::remove_tree(&folder.join(JOB_FILES));
    recorder.finish_fleet(so_far, ended).map(drop)
}
