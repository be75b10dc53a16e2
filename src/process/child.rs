//! Runs a step's process in a group of its own, copies its output to logs, and ends all of it.

use std::cell::RefCell;
use std::ffi::OsString;
use std::io::{self, PipeReader, Read, Seek, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::{Log, memory_file, signal, stop, strays};
use crate::error::{Context, Error, Result};

/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(3);
/// How long a process may take to die of SIGKILL before it is given up on.
const DYING: Duration = Duration::from_secs(10);
/// How long output may still come after the process has exited, as from `> >(tee file)`.
const LINGER: Duration = Duration::from_millis(250);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);
const BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Launch {
    pub program: PathBuf,
    /// With the program's name first.
    pub words: Vec<String>,
    pub dir: PathBuf,
    /// The whole environment.
    pub env: Vec<(OsString, OsString)>,
    pub stdin: Input,
    pub timeout: Option<Duration>,
}

#[derive(Clone)]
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
    /// Only a signal that comes after its start and is not the first: for cleaning up.
    NextSignal,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Exited(i32),
    Killed(i32),
    TimedOut(Duration),
    Interrupted,
    Cancelled,
}

pub struct Ended {
    pub ending: Ending,
    pub wall: Duration,
    pub user: Duration,
    pub system: Duration,
    pub peak_memory_kib: u64,
}

impl Ending {
    /// Success, or an error that says how the process ended.
    pub fn check(self) -> Result<()> {
        let name = |number| signal_hook::low_level::signal_name(number).unwrap_or("a signal");
        let error = match self {
            Ending::Exited(0) => return Ok(()),
            Ending::Interrupted => return stop::check(),
            Ending::Exited(code) => Error::failed(format!("exit {code}")),
            Ending::Killed(number) => Error::failed(format!("killed by {}", name(number))),
            Ending::TimedOut(limit) => {
                Error::failed(format!("timed out after {}", crate::text::duration(limit)))
            }
            Ending::Cancelled => Error::failed("cancelled"),
        };
        Err(match self {
            Ending::Exited(141) | Ending::Killed(libc::SIGPIPE) => error.help(
                "141 is SIGPIPE: a command wrote to a pipe whose reader, such as `head` or `grep -q`, \
                 had quit, and under pipefail that fails the step",
            ),
            Ending::Exited(137) | Ending::Killed(libc::SIGKILL) => {
                error.help("SIGKILL often means that the machine ran out of memory")
            }
            Ending::Exited(127) => error.help("127 means that a program or library was not found"),
            _ => error,
        })
    }
}

impl Launch {
    /// A program that runs with the caller's environment and folder.
    pub fn plain(words: Vec<String>) -> Launch {
        let (program, env) = (PathBuf::from(&words[0]), std::env::vars_os().collect());
        Launch { program, words, dir: ".".into(), env, stdin: Input::Empty, timeout: None }
    }

    /// Runs the process to its end. With one log, both streams go to it; with two, stdout and stderr
    /// each to its own. `on_output` sees each piece of output.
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
        let started = Instant::now();
        let spawn = || self.spawn(logs.len(), &mark);
        let ((pipes, _), known) =
            strays::start(strays::Role::Work, spawn, |(_, pid)| *pid).context(cannot)?;
        let pid = known.pid;
        on_start(pid);
        let mut streams = Streams { pipes: pipes.map(|pipe| pipe.map(|pipe| (pipe, false))), logs };
        let mut watch = Watch { pid, exit: exit_descriptor(pid), streams: &mut streams, on_output };

        let early = watch.until_exit(self.timeout.map(|limit| (started + limit, limit)), end_on);
        let wall = started.elapsed();
        let mut outcome = early.clone().map(drop);
        if matches!(early, Ok(None)) {
            outcome = watch.drain(LINGER);
        } else {
            watch.terminate(if early.is_ok() { GRACE } else { Duration::ZERO });
        }
        // The leader is not reaped yet, so its id still names our group and no other.
        signal(-pid, libc::SIGKILL);
        let (mut status, mut usage) = (0, no_usage());
        // SAFETY: the pointers are to live values.
        unsafe { libc::wait4(pid, &raw mut status, libc::WNOHANG, &raw mut usage) };
        drop(known);
        strays::end_those_of(pid, &mark);
        outcome.and(watch.drain(Duration::ZERO))?;

        let ending = early?.unwrap_or(match libc::WIFEXITED(status) {
            true => Ending::Exited(libc::WEXITSTATUS(status)),
            false => Ending::Killed(libc::WTERMSIG(status)),
        });
        let time =
            |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        let (user, system) = (time(usage.ru_utime), time(usage.ru_stime));
        Ok(Ended { ending, wall, user, system, peak_memory_kib: usage.ru_maxrss as u64 })
    }

    /// Whether a process that was started here has ended, reaped or not.
    pub fn has_exited(pid: i32) -> bool {
        // SAFETY: zero is valid for this plain C struct, which waitid fills in.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
            libc::waitid(libc::P_PID, pid as u32, &raw mut info, flags) != 0 || info.si_pid() != 0
        }
    }

    /// Output goes through pipes, not straight to files: `> /dev/stderr` would empty a file, and a
    /// program may not notice a full disk.
    fn spawn(&self, streams: usize, mark: &str) -> io::Result<([Option<PipeReader>; 2], u32)> {
        let (out, out_end) = io::pipe()?;
        let (err, err_end) = match streams {
            1 => (None, out_end.try_clone()?),
            _ => io::pipe().map(|(reader, writer)| (Some(reader), writer))?,
        };
        let stdin = match &self.stdin {
            Input::Empty => Stdio::null(),
            Input::File(path) => std::fs::File::open(path)?.into(),
            Input::Text(text) => {
                let mut file = memory_file()?;
                file.write_all(text.as_bytes()).and_then(|()| file.rewind())?;
                file.into()
            }
        };
        let mut command = Command::new(&self.program);
        command.arg0(&self.words[0]).args(&self.words[1..]).current_dir(&self.dir).process_group(0);
        command.env_clear().envs(self.env.iter().map(|(name, value)| (name, value)));
        let child =
            command.env(strays::MARK, mark).stdin(stdin).stdout(out_end).stderr(err_end).spawn()?;
        Ok(([Some(out), err], child.id()))
    }
}

fn no_usage() -> libc::rusage {
    // SAFETY: zero is a valid value for each field of this plain C struct.
    unsafe { std::mem::zeroed() }
}

/// A descriptor that becomes readable when the process exits, on kernels that have them.
fn exit_descriptor(pid: i32) -> Option<OwnedFd> {
    // SAFETY: the call takes plain numbers, and a descriptor that it returns is new and ours.
    let descriptor = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) } as i32;
    (descriptor >= 0).then(|| unsafe { OwnedFd::from_raw_fd(descriptor) })
}

fn raw(descriptor: &Option<OwnedFd>) -> i32 {
    descriptor.as_ref().map_or(-1, AsRawFd::as_raw_fd)
}

struct Streams<'a> {
    /// Each pipe that is still open, and whether it has been enlarged.
    pipes: [Option<(PipeReader, bool)>; 2],
    logs: &'a mut [Log],
}

struct Watch<'a, 'b> {
    pid: i32,
    exit: Option<OwnedFd>,
    streams: &'a mut Streams<'b>,
    on_output: &'a mut dyn FnMut(&[u8]),
}

impl Watch<'_, '_> {
    /// Copies output until the process exits, or gives the reason to end it early.
    fn until_exit(
        &mut self,
        deadline: Option<(Instant, Duration)>,
        end_on: EndOn,
    ) -> Result<Option<Ending>> {
        let allowed = if matches!(end_on, EndOn::NextSignal) { stop::requests().max(1) } else { 0 };
        let must_poll = self.exit.is_none() || !matches!(end_on, EndOn::Signal);
        let wake = if allowed == 0 { stop::wake_descriptor() } else { -1 };
        loop {
            let left = deadline.map(|(end, _)| end.saturating_duration_since(Instant::now()));
            let longest = left.into_iter().chain(must_poll.then_some(CHECK_INTERVAL)).min();
            self.copy([raw(&self.exit), wake], longest)?;
            if self.has_exited() {
                return Ok(None);
            } else if stop::requests() > allowed {
                return Ok(Some(Ending::Interrupted));
            } else if matches!(end_on, EndOn::Cancelled(flag) if flag.load(Ordering::SeqCst)) {
                return Ok(Some(Ending::Cancelled));
            } else if let Some((_, limit)) = deadline.filter(|(end, _)| Instant::now() >= *end) {
                return Ok(Some(Ending::TimedOut(limit)));
            }
        }
    }

    fn terminate(&mut self, grace: Duration) {
        signal(-self.pid, libc::SIGTERM);
        signal(-self.pid, libc::SIGCONT);
        let started = Instant::now();
        while !self.has_exited() && started.elapsed() < grace + DYING {
            if started.elapsed() >= grace || stop::is_urgent() {
                signal(-self.pid, libc::SIGKILL);
                signal(self.pid, libc::SIGKILL);
            }
            // The ending is settled, and a log that cannot be written changes nothing about it.
            let _ = self.copy([raw(&self.exit), -1], Some(CHECK_INTERVAL));
        }
    }

    /// Copies what is in the pipes, and what comes within `linger` while they stay open.
    fn drain(&mut self, linger: Duration) -> Result<()> {
        let end = Instant::now() + linger;
        // Each pipe holds at most four buffers, but something may still be writing to it.
        let mut late_reads = 0..8;
        while self.streams.pipes.iter().any(Option::is_some) {
            let left = end.saturating_duration_since(Instant::now());
            let copied = self.copy([-1, -1], Some(left))?;
            if left.is_zero() && (!copied || late_reads.next().is_none()) {
                break;
            }
        }
        Ok(())
    }

    /// Waits for output or for one of `others`, and says whether a pipe was ready.
    fn copy(&mut self, others: [i32; 2], longest: Option<Duration>) -> Result<bool> {
        thread_local!(static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; BUFFER_BYTES]));
        let Streams { pipes, logs } = self.streams;
        let [out, err] =
            pipes.each_ref().map(|open| open.as_ref().map_or(-1, |(p, _)| p.as_raw_fd()));
        let mut requests = [out, err, others[0], others[1]].map(stop::readable);
        stop::poll(&mut requests, longest);
        for ((open, log), request) in pipes.iter_mut().zip(logs.iter_mut()).zip(requests) {
            let Some((pipe, is_large)) = open.as_mut().filter(|_| request.revents != 0) else {
                continue;
            };
            let length = BUFFER.with_borrow_mut(|buffer| {
                let length =
                    pipe.read(buffer).context(|| "cannot read a step's output".to_owned())?;
                if length > 0 {
                    log.append(&mut buffer[..length])?;
                    (self.on_output)(&buffer[..length]);
                }
                Ok::<_, Error>(length)
            })?;
            if length == 0 {
                *open = None;
            } else if length >= 16 << 10 && !std::mem::replace(is_large, true) {
                // SAFETY: the descriptor is open. A pipe that stays small is only slower.
                unsafe { libc::fcntl(request.fd, libc::F_SETPIPE_SZ, 4 * BUFFER_BYTES as i32) };
            }
        }
        Ok(requests[..2].iter().any(|request| request.revents != 0))
    }

    fn has_exited(&self) -> bool {
        Launch::has_exited(self.pid)
    }
}
