//! Follows a batch job from outside, and adds how it ended to its record.

use std::path::Path;
use std::time::{Duration, Instant};

use super::job::{self, JobId};
use super::state::{JobState, Phase};
use crate::error::{Error, Exit, Result};
use crate::exec::{Notice, Observer, TaskId};
use crate::fleet::relay;
use crate::model::{self, Event, Job};
use crate::process::guard::IfKilled;
use crate::process::{self, stop};
use crate::record::{Record, Recorder};
use crate::template::shell::quote;
use crate::{files, limits};

/// Apart from the hosts' tasks, which count from 0.
const TASK: TaskId = TaskId::MAX;

/// With these, `scancel` stops only the head, which lets each node clean up and send what it has
/// measured. Without them, Slurm's own SIGTERM would end the cleanups too.
const STOP_HEAD: [&str; 2] = ["--batch", "--signal=TERM"];

const TICK: Duration = Duration::from_millis(200);
/// The controller serves a whole site, so questions to it grow rare.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// A job that has lost a node can be COMPLETING for many minutes. One whose outcome is known gets this.
const LONGEST_COMPLETION: Duration = Duration::from_secs(10);
/// How long Slurm gets to tell the state of a job whose record is finished.
const LAST_ANSWER: Duration = Duration::from_secs(3);

pub struct Watch<'a> {
    job: &'a JobId,
    folder: &'a Path,
    observer: &'a dyn Observer,
    /// How long to go on while Slurm says nothing that can be understood.
    patience: Duration,
    /// How much of the head's progress has been shown. It is 0 until the head runs.
    progress_read: u64,
    /// The node on which the head runs.
    head: Option<String>,
    /// Ends the job if the worker is killed.
    if_killed: Option<IfKilled>,
    has_finished_record: bool,
    /// When the head was told to stop.
    stopped: Option<Instant>,
    is_cancelled: bool,
    last_asked: Instant,
    pause: Duration,
    last_understood: Instant,
    completing_since: Option<Instant>,
    last_news: String,
}

/// What one question to Slurm has shown.
enum Poll {
    Again,
    /// Without a state if Slurm does not tell it.
    Ended(Option<JobState>),
}

impl<'a> Watch<'a> {
    pub fn new(
        job: &'a JobId,
        folder: &'a Path,
        observer: &'a dyn Observer,
        patience: Duration,
    ) -> Watch<'a> {
        Watch {
            job,
            folder,
            observer,
            patience,
            progress_read: 0,
            head: None,
            if_killed: None,
            has_finished_record: false,
            stopped: None,
            is_cancelled: false,
            last_asked: Instant::now(),
            pause: Duration::ZERO,
            last_understood: Instant::now(),
            completing_since: None,
            last_news: String::new(),
        }
    }

    /// Waits only until Slurm has looked at the job, and fails if it can never start.
    pub fn until_accepted(&self) -> Result<()> {
        for _ in 0..8 {
            match JobState::ask(self.job) {
                Ok(Some(state)) if state.can_never_start() => return self.withdraw(&state),
                Ok(Some(state)) if state.name == "PENDING" && state.reason == "None" => {
                    std::thread::sleep(TICK)
                }
                _ => break,
            }
        }
        Ok(())
    }

    fn withdraw(&self, state: &JobState) -> Result<()> {
        self.job.cancel();
        settle(self.folder, Some(state), Exit::Lacking)?;
        let fault = state.fault(&self.job.number, None).unwrap_or_default();
        Err(Error::lacking(fault).help("it has been cancelled"))
    }

    /// Waits for the job's end and completes its record. A signal cancels the job.
    pub fn until_ended(mut self) -> Result<()> {
        self.cancel_if_killed(&[]);
        let label = format!("job {}", self.job);
        self.observer.notice(Notice::Started { task: TASK, label, activity: "under way".into() });
        let ending = self.follow();
        self.show_progress();
        self.observer.notice(Notice::Ended { task: TASK, outcome: None });
        match ending? {
            Some(state) if state.can_never_start() => self.withdraw(&state),
            state => settle(self.folder, state.as_ref(), stop::requested().unwrap_or(Exit::Ok)),
        }
    }

    fn cancel_if_killed(&mut self, flags: &[&str]) {
        let words = [vec!["scancel".to_owned()], self.job.arguments(flags)].concat();
        self.if_killed = Some(IfKilled::run(&words));
    }

    fn follow(&mut self) -> Result<Option<JobState>> {
        loop {
            if !self.has_finished_record && self.folder.join(model::SUMMARY).exists() {
                self.has_finished_record = true;
                self.pause = Duration::ZERO;
            }
            self.show_progress();
            if stop::requested().is_some() && !self.is_cancelled {
                self.stop_job();
            }
            if self.last_asked.elapsed() < self.pause {
                std::thread::sleep(TICK);
            } else if let Poll::Ended(state) = self.poll()? {
                return Ok(state);
            }
        }
    }

    fn show_progress(&mut self) {
        let path = self.folder.join(job::PROGRESS);
        let had_head = self.progress_read > 0;
        relay::read_on(&path, &mut self.progress_read, self.folder, self.observer);
        if !had_head && self.progress_read > 0 {
            self.cancel_if_killed(&STOP_HEAD);
        }
    }

    fn stop_job(&mut self) {
        let has_head = self.progress_read > 0;
        if self.stopped.is_none() && has_head {
            let _ = self.job.ask("scancel", &STOP_HEAD).run();
            self.pause = Duration::ZERO;
        }
        let is_late =
            self.stopped.get_or_insert_with(Instant::now).elapsed() > limits::STOPPING_A_HOST;
        if !has_head || stop::is_repeated() || is_late {
            self.job.cancel();
            self.is_cancelled = true;
            self.pause = Duration::ZERO;
        }
    }

    fn poll(&mut self) -> Result<Poll> {
        self.last_asked = Instant::now();
        self.pause = (self.pause.mul_f32(1.3) + TICK).min(LONGEST_PAUSE);
        if self.head.is_none() && self.progress_read > 0 {
            self.head = Record::open_alone(self.folder).ok().and_then(|record| head_of(&record));
        }
        let state = match JobState::ask_with_head(self.job, self.head.as_ref()) {
            Ok(Some(state)) if !state.can_never_start() => state,
            Ok(state) => return Ok(Poll::Ended(state)),
            Err(error) => return self.without_answer(error.headline(), None),
        };
        match state.phase() {
            Phase::Pending => self.tell(state.why_pending()),
            Phase::Active => self.tell(state.name.to_lowercase()),
            Phase::Ended => return Ok(Poll::Ended(Some(state))),
            Phase::Unknown => {
                let news = format!("in the unknown state {}", state.name);
                return self.without_answer(news, Some(state));
            }
        }
        self.last_understood = Instant::now();
        if state.name == "COMPLETING"
            && self.completing_since.get_or_insert_with(Instant::now).elapsed() > LONGEST_COMPLETION
            && (self.stopped.is_some() || self.has_failed())
        {
            let line = format!("job {} is still completing, and is left to Slurm", self.job);
            self.observer.notice(Notice::Message(line));
            return Ok(Poll::Ended(None));
        }
        if self.is_cancelled && stop::is_urgent() {
            return Err(self.give_up());
        }
        Ok(Poll::Again)
    }

    /// Slurm has not answered, or with a `state` that we do not know.
    fn without_answer(&mut self, news: String, state: Option<JobState>) -> Result<Poll> {
        self.tell(news);
        if Record::is_being_written(self.folder) {
            self.last_understood = Instant::now();
        }
        let waited = self.last_understood.elapsed();
        if self.has_finished_record && waited > LAST_ANSWER {
            if state.is_none() {
                let job = self.job;
                let line =
                    format!("job {job}'s own state is unknown, so its hosts' results alone count");
                self.observer.notice(Notice::Message(line));
            }
            return Ok(Poll::Ended(state));
        }
        if self.is_cancelled || waited > self.patience {
            return Err(self.give_up());
        }
        Ok(Poll::Again)
    }

    fn tell(&mut self, news: String) {
        if self.last_news != news {
            self.last_news = news.clone();
            self.observer.notice(Notice::Waiting { task: TASK, reason: news });
        }
    }

    fn give_up(&self) -> Error {
        let folder = files::shown(self.folder);
        Error::failed(format!("gave up waiting for job {}: {}", self.job, self.last_news))
            .help(format!("`pipe show {}` collects it later", quote(&folder)))
    }

    fn has_failed(&self) -> bool {
        Record::open_alone(self.folder)
            .is_ok_and(|record| record.run.exit == Some(Exit::Failed.code()))
    }
}

/// Slurm runs a job's script on its first node.
fn head_of(record: &Record) -> Option<String> {
    let mut in_job = record.run.hosts.iter().filter(|host| host.earlier_run.is_none());
    in_job.next().map(|host| host.name.clone())
}

/// Completes the record of a job that has ended since anybody last looked. While the job has not,
/// gives a line on how it stands.
pub fn collect(record: &Record) -> Result<Option<String>> {
    let Some(job) = record.run.job.as_ref().filter(|job| job.state.is_none()) else {
        return Ok(None);
    };
    let id = JobId::from_record(&job.id, &record.folder);
    let state = JobState::ask_with_head(&id, head_of(record).as_ref())?;
    let has_result = record.run.exit.is_some();
    let news = state.as_ref().and_then(|state| match state.phase() {
        Phase::Pending if state.can_never_start() => state.fault(&job.id, None),
        Phase::Pending => Some(format!("job {id} is {}", state.why_pending())),
        Phase::Active => Some(format!("job {id} is {}", state.name.to_lowercase())),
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
fn settle(folder: &Path, state: Option<&JobState>, so_far: Exit) -> Result<()> {
    let record = Record::open(folder)?;
    let Some(Job { id, state: None, .. }) = record.run.job.clone() else { return Ok(()) };
    let (exit, ended) = (record.run.exit, record.run.ended);
    let mut failure = match state {
        _ if matches!(so_far, Exit::Signal(_)) => None,
        Some(state) => state.fault(&id, exit.map(Exit::from_code)),
        None if !record.is_incomplete() => None,
        None => Some(format!("job {id} ended before its run had, and Slurm no longer knows why")),
    };
    let has_crashed = exit.is_none() && state.is_some_and(|state| state.name == "FAILED");
    if let Some(failure) = failure.as_mut().filter(|_| has_crashed) {
        *failure += &match process::tail(&folder.join(job::LOG), 1).pop() {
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
    let _ = files::remove_tree(&folder.join(job::FILES));
    let ended = ended.unwrap_or_else(jiff::Timestamp::now);
    crate::exec::conclude(recorder, so_far, ended).exit().map(drop)
}
