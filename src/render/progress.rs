//! Shows a run as it goes: live lines in a terminal, and plain ones otherwise.

mod failure;
mod live;

use std::collections::HashSet;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use console::{StyledObject, style};
use indexmap::IndexMap;

use super::{Tone, say};
use crate::exec::{Activity, Failure, Notice, Observer, TaskId};
use crate::text;
use live::{Live, Spinner};

/// How often a log that is no terminal hears of a step that is still going.
const HEARTBEAT: Duration = Duration::from_secs(60);
/// Beyond so many, cached and blocked steps are only counted.
const MOST_LISTED: usize = 20;
const MOST_IN_BRIEF: usize = 5;

pub struct Progress {
    /// Absent when stderr is no terminal.
    live: Option<Live>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tasks: IndexMap<TaskId, Active>,
    /// Only what goes wrong gets a line that stays.
    is_brief: bool,
    cached: usize,
    blocked: usize,
    /// Counted only while it is brief.
    failed_steps: usize,
    /// Each step and cause whose failure has been shown in full.
    failures: HashSet<(String, String)>,
    messages: HashSet<String>,
}

struct Active {
    label: String,
    activity: Activity,
    started: Instant,
    /// Its latest line of output, or what it waits for.
    latest: String,
    waited_for: HashSet<String>,
    /// Absent while the terminal has no room for it.
    spinner: Option<Spinner>,
}

impl Active {
    fn set_latest(&mut self, line: String) {
        if let Some(spinner) = &self.spinner {
            spinner.set_latest(&line);
        }
        self.latest = line;
    }
}

impl Progress {
    /// Shows the progress that `work` reports, until it returns.
    pub fn during<T>(work: impl FnOnce(&Progress) -> T) -> T {
        let progress = &Progress { live: Live::open(), state: Mutex::default() };
        std::thread::scope(|threads| {
            let (_at_work, ended) = mpsc::channel::<()>();
            if progress.live.is_none() {
                // If no thread can be started, the run only lacks these lines.
                let _ = std::thread::Builder::new().spawn_scoped(threads, move || {
                    while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                        progress.tell_of_long_tasks();
                    }
                });
            }
            let result = work(progress);
            progress.tell_of_unlisted();
            result
        })
    }

    /// A line that stays.
    fn line(&self, text: String) {
        match &self.live {
            Some(live) => live.print(&text),
            None => say(text),
        }
    }

    fn marked_line(&self, mark: StyledObject<&str>, text: String) {
        match self.live {
            Some(_) => self.line(format!("{} {text}", mark.for_stderr())),
            None => self.line(text),
        }
    }

    /// After a panic in one thread, the others still report how they end.
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn tell_of_long_tasks(&self) {
        for Active { label, activity, started, latest, .. } in self.state().tasks.values() {
            if started.elapsed() >= HEARTBEAT / 2 {
                let time = text::duration(started.elapsed());
                say(format!("{label}: still {} after {time}  {latest}", activity.doing).trim_end());
            }
        }
    }

    fn tell_of_unlisted(&self) {
        let state = self.state();
        if let failed @ 2.. = state.failed_steps {
            self.line(format!("{failed} steps have failed; `pipe logs` has their output"));
        }
        for (count, what) in [(state.cached, "cached"), (state.blocked, "not run")] {
            if count > MOST_LISTED {
                self.line(format!("{} more steps: {what}", count - MOST_LISTED));
            }
        }
    }

    /// Gives a live line to the oldest tasks, as far as the terminal has room.
    fn show_spinners(&self, state: &mut State) {
        let Some(live) = &self.live else { return };
        let room = live.room();
        for task in state.tasks.values_mut().take(room).filter(|task| task.spinner.is_none()) {
            let title = format!("{}: {}", task.label, task.activity);
            task.spinner = Some(live.add(&title, task.started.elapsed(), &task.latest));
        }
        live.set_hidden(state.tasks.len().saturating_sub(room));
    }

    fn start(&self, state: &mut State, task: TaskId, label: String, activity: Activity) {
        // Why something is done again must outlast the live line.
        if self.live.is_none() || activity.reason.is_some() {
            self.marked_line(style("↻").yellow(), format!("{label}: {activity}"));
        }
        let active = Active {
            label,
            activity,
            started: Instant::now(),
            latest: String::new(),
            waited_for: HashSet::new(),
            spinner: None,
        };
        state.tasks.insert(task, active);
        self.show_spinners(state);
    }

    fn fail(&self, state: &mut State, failure: &Failure) {
        // Before an overview, one failure is told in full and a few more in a line each.
        if state.is_brief && !failure.logs.is_empty() {
            state.failed_steps += 1;
            if state.failed_steps > MOST_IN_BRIEF {
                return;
            } else if state.failed_steps > 1 {
                return self.marked_line(style("✗").red(), failure::in_one_line(failure));
            }
        }
        let is_new = state.failures.insert((failure.label.name.clone(), failure.error.headline()));
        self.marked_line(style("✗").red(), failure::describe(failure, is_new));
    }
}

impl Observer for Progress {
    fn notice(&self, notice: Notice) {
        let state = &mut *self.state();
        match notice {
            Notice::Started { task, label, activity } => self.start(state, task, label, activity),
            Notice::Output { task, line } => {
                if let Some(task) = state.tasks.get_mut(&task) {
                    task.set_latest(line);
                }
            }
            Notice::Printed(lines) => self.line(lines),
            Notice::Waiting { task, reason } => {
                let Some(task) = state.tasks.get_mut(&task) else { return };
                if self.live.is_none() && task.waited_for.insert(reason.clone()) {
                    self.line(format!("{}: {reason}", task.label));
                }
                task.set_latest(reason);
            }
            Notice::Ended { task, outcome } => {
                let Some(Active { label, .. }) = state.tasks.shift_remove(&task) else { return };
                self.show_spinners(state);
                if let Some((outcome, time)) = outcome.filter(|_| !state.is_brief) {
                    let line = format!("{label}: {outcome} in {}", text::duration(time));
                    self.marked_line(style("✓").green(), line);
                }
            }
            Notice::EndsWithOverview => state.is_brief = self.live.is_some(),
            Notice::Cached { .. } | Notice::Recipe(_) | Notice::Detail(_) if state.is_brief => {}
            Notice::Cached { label } => {
                state.cached += 1;
                if state.cached <= MOST_LISTED {
                    self.marked_line(style("✓").dim(), format!("{label}: cached"));
                }
            }
            Notice::Blocked { label, reason } => {
                state.blocked += 1;
                if state.blocked <= MOST_LISTED {
                    self.marked_line(style("-").dim(), format!("{label}: {reason}"));
                }
            }
            Notice::Failed(failure) => self.fail(state, &failure),
            Notice::Warning(problem) if problem.place.is_some() => {
                self.line(super::diagnostic(&problem))
            }
            Notice::Warning(problem) => self.line(super::warning(&problem.message)),
            Notice::Recipe(name) => {
                self.line(Tone::Plain.on_stderr(format!("== {}", text::printable(&name))))
            }
            Notice::Message(text) | Notice::Detail(text) => {
                if state.messages.insert(text.clone()) {
                    self.line(text);
                }
            }
        }
    }
}
