//! Shows a run as it goes: live lines in a terminal, and plain ones otherwise.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use console::{Term, style};
use indexmap::IndexMap;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::say;
use crate::exec::{Failure, Notice, Observer, TaskId};
use crate::{files, process, secrets, text};

/// Redrawing is work beside a measurement, so it is rare: the clock ticks in whole seconds.
const TICK: Duration = Duration::from_secs(1);
const SHORTEST_FRAME: Duration = Duration::from_millis(100);
/// How often a log that is no terminal hears of a step that is still going.
const HEARTBEAT: Duration = Duration::from_secs(60);
/// Beyond so many, cached and blocked steps are only counted.
const MOST_LISTED: usize = 20;
const TAIL_LINES: usize = 12;

pub struct Progress {
    /// Absent when stderr is no terminal.
    bar: Option<ProgressBar>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    tasks: IndexMap<TaskId, Active>,
    /// Finished lines that the next frame prints above the live ones.
    pending: Vec<String>,
    is_stale: bool,
    is_over: bool,
    cached: usize,
    blocked: usize,
    /// The steps and causes whose failure has been shown in full.
    shown: HashSet<String>,
}

struct Active {
    label: String,
    doing: String,
    started: Instant,
    latest: String,
    waited_for: HashSet<String>,
}

impl Progress {
    /// Shows the progress that `work` reports, until it returns.
    pub fn during<T>(work: impl FnOnce(&Progress) -> T) -> T {
        let is_live = std::io::stderr().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let bar = is_live.then(|| {
            let target = ProgressDrawTarget::term_like(Box::new(Term::buffered_stderr()));
            ProgressBar::with_draw_target(None, target)
                .with_style(ProgressStyle::with_template("{msg}").expect("the template is valid"))
        });
        let progress = Progress { bar, state: Mutex::default(), changed: Condvar::new() };
        std::thread::scope(|threads| {
            threads.spawn(|| progress.draw_until_over());
            let _ending = Ending(&progress);
            work(&progress)
        })
    }

    /// A line that stays.
    pub fn line(&self, text: String) {
        self.print(&mut self.state.lock().unwrap(), text);
    }

    fn print(&self, state: &mut State, text: String) {
        match self.bar {
            Some(_) => {
                state.pending.push(secrets::mask(&text));
                self.redraw(state);
            }
            None => say(text),
        }
    }

    fn redraw(&self, state: &mut State) {
        if self.bar.is_some() && !std::mem::replace(&mut state.is_stale, true) {
            self.changed.notify_one();
        }
    }

    fn draw_until_over(&self) {
        let mut state = self.state.lock().unwrap();
        loop {
            let wait = if self.bar.is_some() { TICK } else { HEARTBEAT };
            state = self
                .changed
                .wait_timeout_while(state, wait, |state| !state.is_stale && !state.is_over)
                .unwrap()
                .0;
            let Some(bar) = &self.bar else {
                if state.is_over {
                    return;
                }
                let long =
                    state.tasks.values().filter(|task| task.started.elapsed() >= HEARTBEAT / 2);
                long.for_each(|task| {
                    say(format!(
                        "{}: still {} after {}  {}",
                        task.label,
                        task.doing,
                        task.elapsed(),
                        task.latest
                    )
                    .trim_end())
                });
                continue;
            };
            let (pending, was_stale) =
                (std::mem::take(&mut state.pending), std::mem::take(&mut state.is_stale));
            let (lines, is_over) = (state.live_lines(), state.is_over);
            drop(state);
            let ends_live = !lines.is_empty();
            bar.set_message(lines);
            if !pending.is_empty() {
                bar.println(pending.join("\n"));
            }
            if is_over {
                return bar.finish_and_clear();
            }
            if ends_live {
                // indicatif leaves the cursor at the right edge. There the echo of a key, such as
                // `^C`, would start a new line, and the next frame would leave an old one standing.
                let _ = Term::stderr().write_str("\r");
            }
            state = self.state.lock().unwrap();
            if was_stale {
                state = self
                    .changed
                    .wait_timeout_while(state, SHORTEST_FRAME, |state| !state.is_over)
                    .unwrap()
                    .0;
            }
        }
    }
}

/// Ends the display, also when the work panics.
struct Ending<'a>(&'a Progress);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        for (count, what) in [(state.cached, "cached"), (state.blocked, "not run")] {
            if count > MOST_LISTED {
                self.0.print(&mut state, format!("{} more steps: {what}", count - MOST_LISTED));
            }
        }
        state.is_over = true;
        self.0.changed.notify_one();
    }
}

impl Active {
    fn elapsed(&self) -> String {
        match self.started.elapsed() {
            time if time.as_secs() < 10 => format!("{}s", time.as_secs()),
            time => text::duration(time),
        }
    }
}

impl State {
    fn live_lines(&self) -> String {
        let (rows, columns) = Term::stderr().size();
        let most = usize::from(rows / 2).max(1);
        let line = |task: &Active| {
            let spinner = ['◐', '◓', '◑', '◒'][task.started.elapsed().as_secs() as usize % 4];
            let start = format!(
                "{} {}: {} ({})",
                style(spinner).for_stderr().cyan(),
                task.label,
                task.doing,
                task.elapsed()
            );
            let line = secrets::mask(&format!(
                "{start}  {}",
                style(task.latest.trim()).for_stderr().dim()
            ));
            console::truncate_str(&line, usize::from(columns).saturating_sub(1), "…").into_owned()
        };
        let more =
            self.tasks.len().checked_sub(most + 1).map(|more| format!("  and {} more", more + 1));
        self.tasks.values().take(most).map(line).chain(more).collect::<Vec<_>>().join("\n")
    }
}

impl Observer for Progress {
    fn notice(&self, notice: Notice) {
        let state = &mut *self.state.lock().unwrap();
        let is_live = self.bar.is_some();
        let mark = |sign: console::StyledObject<&str>| {
            if is_live { format!("{} ", sign.for_stderr()) } else { String::new() }
        };
        let line = match notice {
            Notice::Started { task, label, doing } => {
                let (latest, waited_for) = Default::default();
                state.tasks.insert(
                    task,
                    Active {
                        label: label.into(),
                        doing: doing.into(),
                        started: Instant::now(),
                        latest,
                        waited_for,
                    },
                );
                self.redraw(state);
                // Why something is done again must outlast the live line.
                (!is_live || doing.contains(", "))
                    .then(|| format!("{}{label}: {doing}", mark(style("↻").yellow())))
            }
            Notice::Output { task, line } => {
                return state.tasks.get_mut(&task).map_or((), |task| task.latest = line);
            }
            Notice::Waiting { task, reason } => state.tasks.get_mut(&task).and_then(|task| {
                task.latest.clone_from(&reason);
                (!is_live && task.waited_for.insert(reason.clone()))
                    .then(|| format!("{}: {reason}", task.label))
            }),
            Notice::Ended { task, outcome } => {
                self.redraw(state);
                let ended = state.tasks.shift_remove(&task).zip(outcome);
                ended.map(|(task, (outcome, time))| {
                    format!(
                        "{}{}: {outcome} in {}",
                        mark(style("✓").green()),
                        task.label,
                        text::duration(time)
                    )
                })
            }
            Notice::Cached { label } => {
                state.cached += 1;
                (state.cached <= MOST_LISTED)
                    .then(|| format!("{}{label}: cached", mark(style("✓").dim())))
            }
            Notice::Blocked { label, reason } => {
                state.blocked += 1;
                (state.blocked <= MOST_LISTED)
                    .then(|| format!("{}{label}: {reason}", mark(style("-").dim())))
            }
            Notice::Failed(failure) => {
                let step = failure.label.split('[').next().unwrap_or_default();
                let is_new = state.shown.insert(format!("{step} {}", failure.error.headline()));
                Some(format!("{}{}", mark(style("✗").red()), describe(&failure, is_new)))
            }
            Notice::Message(text) => state.shown.insert(text.to_owned()).then(|| text.to_owned()),
        };
        line.into_iter().for_each(|line| self.print(state, line));
    }
}

/// The cause, the command, and the end and path of each log. A repeated failure gets less.
fn describe(failure: &Failure, in_full: bool) -> String {
    let cause = failure.error.to_string();
    let mut cause = cause.lines().map(text::printable);
    let mut lines = vec![format!(
        "{}: {} {}",
        failure.label,
        style("failed:").for_stderr().red().bold(),
        cause.next().unwrap_or_default()
    )];
    if in_full {
        lines.extend(cause.map(|line| format!("  {line}")));
        let command = text::shorten(failure.command.unwrap_or_default(), 2000);
        lines.extend(command.lines().enumerate().map(|(index, line)| {
            format!(
                "  {} {}",
                if index == 0 { "command:" } else { "        " },
                text::printable(line)
            )
        }));
    }
    let tails: Vec<_> =
        failure.logs.iter().map(|path| (path, process::tail(path, TAIL_LINES))).collect();
    for (path, tail) in tails.iter().filter(|(_, tail)| !tail.is_empty()) {
        lines.push(format!("  log: {}", files::shown(path)));
        lines.extend(
            tail.iter()
                .filter(|_| in_full)
                .map(|line| format!("  {} {line}", style("│").for_stderr().dim())),
        );
    }
    if let Some((path, _)) = tails.first().filter(|_| tails.iter().all(|(_, tail)| tail.is_empty()))
    {
        lines.push(format!("  log: {} (empty)", files::shown(path)));
    }
    lines.join("\n")
}
