//! Runs a step's process in a group of its own, copies its output to logs, and ends all of it.

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use serde::{Deserialize, Serialize};

use super::starter::Gate;
use super::strays::{self, Known, Role};
use super::watch::Watch;
use super::{Ended, Ending, Log, memory_file, signal_group};
use crate::error::{Context, Result};

/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(3);
/// How long output may still come after the process has exited, as from `> >(tee file)`.
pub(super) const LINGER: Duration = Duration::from_millis(250);

#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    pub program: PathBuf,
    /// With the program's name first.
    pub words: Vec<String>,
    pub dir: PathBuf,
    /// The whole environment.
    pub env: Vec<(OsString, OsString)>,
    pub stdin: Input,
    pub timeout: Option<Duration>,
    /// Its peak memory is wanted, so it starts through [`super::starter`].
    pub is_measured: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Input {
    Empty,
    Text(String),
    File(PathBuf),
}

impl From<&Option<String>> for Input {
    fn from(text: &Option<String>) -> Input {
        text.clone().map_or(Input::Empty, Input::Text)
    }
}

/// What, besides its timeout, ends a process early.
#[derive(Clone, Copy)]
pub enum EndOn<'a> {
    Signal,
    /// A signal, or the flag being set.
    Cancelled(&'a AtomicBool),
    /// The same, and the function is called before a process that has timed out is ended.
    Examined(&'a AtomicBool, &'a (dyn Fn() + Sync)),
    /// Only a signal that comes after its start and is not the first: for cleaning up.
    NextSignal,
}

struct Child {
    known: Known,
    started: Instant,
    /// Present for a measured launch.
    gate: Option<Gate>,
}

/// Output goes through pipes, not straight to files: `> /dev/stderr` would empty a file, and a
/// program may not notice a full disk. With one log, both streams share one pipe.
fn open_pipes(logs: usize) -> io::Result<(Vec<PipeReader>, PipeWriter, PipeWriter)> {
    let (first, stdout) = io::pipe()?;
    if logs == 1 {
        return Ok((vec![first], stdout.try_clone()?, stdout));
    }
    let (second, stderr) = io::pipe()?;
    Ok((vec![first, second], stdout, stderr))
}

impl Launch {
    /// A program that runs with the caller's environment and folder.
    pub fn plain(words: Vec<String>) -> Launch {
        let program = PathBuf::from(&words[0]);
        Launch::new(program, words, ".".into(), std::env::vars_os().collect())
    }

    pub fn new(
        program: PathBuf,
        words: Vec<String>,
        dir: PathBuf,
        env: Vec<(OsString, OsString)>,
    ) -> Launch {
        Launch { program, words, dir, env, stdin: Input::Empty, timeout: None, is_measured: false }
    }

    /// Runs the process to its end. With one log, both streams go to it; with two, stdout and stderr
    /// each to its own. `on_output` sees each piece of output, with any secrets still in it.
    pub fn run(
        &self,
        logs: &mut [Log],
        end_on: EndOn,
        on_output: &mut dyn FnMut(&[u8]),
    ) -> Result<Ended> {
        self.run_telling(logs, end_on, &|_| {}, on_output)
    }

    /// As `run`, and `on_start` is told the process's id.
    pub fn run_telling(
        &self,
        logs: &mut [Log],
        end_on: EndOn,
        on_start: &dyn Fn(i32),
        on_output: &mut dyn FnMut(&[u8]),
    ) -> Result<Ended> {
        let cannot = || format!("cannot start {}", self.words[0]);
        let mark = crate::text::unique();
        let (readers, stdout, stderr) = open_pipes(logs.len()).context(cannot)?;
        let Child { known, started, gate } = self.spawn(&mark, stdout, stderr).context(cannot)?;
        let pid = known.pid;
        on_start(pid);

        let mut watch = Watch::new(pid, readers, logs, on_output);
        let early_ending = watch.until_exit(started, self.timeout, end_on);
        let wall = started.elapsed();
        let mut copied = Ok(());
        match early_ending {
            Ok(None) => copied = watch.drain(LINGER),
            Ok(Some(_)) => watch.terminate(GRACE),
            Err(_) => watch.terminate(Duration::ZERO),
        }

        // The leader is not reaped yet, so its id still names our group and no other.
        signal_group(pid, Signal::KILL);
        let (status, usage) = reap(pid);
        drop(known);
        strays::end_those_of(pid, &mark);

        let early_ending = early_ending?;
        copied.and(watch.drain(Duration::ZERO))?;
        if let Some(gate) = gate {
            gate.check_executed().context(cannot)?;
        }
        let own_ending = match status.code() {
            Some(code) => Ending::Exited(code),
            None => Ending::Killed(status.signal().unwrap_or_default()),
        };
        Ok(Ended {
            ending: early_ending.unwrap_or(own_ending),
            wall,
            user: duration_of(usage.ru_utime),
            system: duration_of(usage.ru_stime),
            peak_memory_kib: usage.ru_maxrss as u64,
            was_paused: watch.was_paused,
        })
    }

    /// Whether a process that was started here has ended, reaped or not.
    pub fn has_exited(pid: i32) -> bool {
        let Some(pid) = Pid::from_raw(pid) else { return true };
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(rustix::process::waitid(WaitId::Pid(pid), options), Ok(None))
    }

    fn spawn(&self, mark: &str, stdout: PipeWriter, stderr: PipeWriter) -> io::Result<Child> {
        if self.is_measured {
            let (mut gate, known) = Gate::prepare(self, mark, stdout, stderr)?;
            let started = Instant::now();
            gate.open()?;
            return Ok(Child { known, started, gate: Some(gate) });
        }
        let mut command = self.command(mark)?;
        command.stdout(stdout).stderr(stderr);
        let started = Instant::now();
        let (_, known) = strays::start(Role::Work, || command.spawn(), |child| child.id())?;
        Ok(Child { known, started, gate: None })
    }

    /// All but where its output goes.
    pub(super) fn command(&self, mark: &str) -> io::Result<Command> {
        let stdin = match &self.stdin {
            Input::Empty => Stdio::null(),
            Input::File(path) => std::fs::File::open(path)?.into(),
            Input::Text(text) => {
                let mut file = memory_file()?;
                file.write_all(text.as_bytes())?;
                file.rewind()?;
                file.into()
            }
        };
        let mut command = Command::new(&self.program);
        command.arg0(&self.words[0]).args(&self.words[1..]);
        command.current_dir(&self.dir).process_group(0).stdin(stdin);
        command.env_clear().envs(self.env.iter().map(|(name, value)| (name, value)));
        command.env(strays::MARK, mark);
        Ok(command)
    }
}

/// Collects a child that has ended. Only libc has the call that also says what the child used.
fn reap(pid: i32) -> (ExitStatus, libc::rusage) {
    let mut status = 0;
    // SAFETY: zero is valid for each field of this plain C struct, and the pointers are to live values.
    unsafe {
        let mut usage = std::mem::zeroed();
        libc::wait4(pid, &raw mut status, libc::WNOHANG, &raw mut usage);
        (ExitStatus::from_raw(status), usage)
    }
}

fn duration_of(time: libc::timeval) -> Duration {
    Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000)
}
