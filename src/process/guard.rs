//! Splits `pipe` into two processes, each of which cleans up if the other is killed.
//!
//! The front is the process that the user started. It passes signals on and waits. The worker does
//! all the work, in a session of its own, so that no signal to the front's group reaches it and no
//! step can wait for input from the terminal. Both adopt orphans, so no descendant gets away.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use rustix::process::{self, Pid, Signal, WaitOptions};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};

use super::{Tool, signal, stop, strays};
use crate::error::{Context, Exit, Result};

/// Commands for the front to run if the worker dies, as lines of `[id, words]`. A later line with
/// no words withdraws a command.
static CLEANUPS: OnceLock<Mutex<File>> = OnceLock::new();

/// Returns in the worker alone. The process must have no other thread yet.
pub fn enter() -> Result<()> {
    split(|| {})
}

/// The same on a node, where the children that the front was born with are the prelude's, and end too.
pub fn enter_on_node() -> Result<()> {
    split(strays::end_all)
}

/// The front calls `after_worker` once the worker has ended.
fn split(after_worker: fn()) -> Result<()> {
    let split = || {
        let stop_signals = stop_signals();
        let others = [SIGCHLD, SIGTSTP, stop::PARENT_DIED];
        let blocked = Blocked::new(&[&stop_signals[..], &others].concat());
        let cleanups = super::memory_file()?;
        let front = process::getpid();
        process::set_child_subreaper(Some(front))?;
        // SAFETY: this process has no other thread.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                let _ = CLEANUPS.set(Mutex::new(cleanups));
                become_worker(front, &stop_signals)
            }
            worker => {
                let code = wait_for(worker, &blocked, cleanups);
                after_worker();
                std::process::exit(code)
            }
        }
    };
    split()
        .context(|| "cannot start".to_owned())
        .map_err(|error| error.with_exit(Exit::Lacking).help("look at the limits in `ulimit -a`"))
}

/// The signals that stop a run. Under nohup, a hang-up stays ignored.
fn stop_signals() -> Vec<i32> {
    let mut signals = vec![SIGINT, SIGTERM, SIGQUIT];
    // SAFETY: these calls install no handler.
    unsafe {
        if libc::signal(SIGHUP, libc::SIG_IGN) != libc::SIG_IGN {
            signals.push(SIGHUP);
        }
        // If the caller ignores it, children vanish without an exit status.
        libc::signal(SIGCHLD, libc::SIG_DFL);
    }
    signals
}

fn become_worker(front: Pid, stop_signals: &[i32]) -> io::Result<()> {
    process::setsid()?;
    process::set_child_subreaper(Some(process::getpid()))?;
    // Another name, so that `pkill -9 pipe` leaves it to clean up.
    rustix::thread::set_name(c"bench-worker")?;
    process::set_parent_process_death_signal(Signal::from_named_raw(stop::PARENT_DIED))?;
    stop::listen(stop_signals)?;
    if process::getppid() != Some(front) {
        stop::request(stop::PARENT_DIED);
    }
    Ok(())
}

/// Signals that are held back until this is dropped.
struct Blocked(libc::sigset_t);

impl Blocked {
    fn new(signals: &[i32]) -> Blocked {
        // SAFETY: the pointers are to a live set, which the first call makes valid.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::sigemptyset(&raw mut set);
            for &number in signals {
                libc::sigaddset(&raw mut set, number);
            }
            libc::sigprocmask(libc::SIG_BLOCK, &raw const set, std::ptr::null_mut());
            Blocked(set)
        }
    }

    /// Waits for one of them.
    fn next(&self) -> Option<Signal> {
        // SAFETY: the set is live, and the call accepts a null for the details.
        Signal::from_named_raw(unsafe { libc::sigwaitinfo(&self.0, std::ptr::null_mut()) })
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        // SAFETY: the set is live.
        unsafe { libc::sigprocmask(libc::SIG_UNBLOCK, &self.0, std::ptr::null_mut()) };
    }
}

/// Ends what is left of the worker's descendants, before it exits.
pub fn leave() {
    super::starter::end();
    if CLEANUPS.get().is_some() {
        strays::end_all();
    }
}

/// Passes signals on until the worker has ended, and gives the front's exit status.
fn wait_for(worker: i32, blocked: &Blocked, cleanups: File) -> i32 {
    let status = loop {
        if let Ok(Some((_, status))) = process::waitpid(Pid::from_raw(worker), WaitOptions::NOHANG)
        {
            break status;
        }
        // Ctrl-Z is not passed on: a measurement that was paused would be wrong.
        if let Some(wanted @ (Signal::INT | Signal::TERM | Signal::QUIT | Signal::HUP)) =
            blocked.next()
        {
            signal(worker, wanted);
        }
    };
    if let Some(code) = status.exit_status() {
        return code;
    }
    strays::end_all();
    run_cleanups(cleanups);
    let number = status.terminating_signal().unwrap_or_default();
    let _ = writeln!(io::stderr(), "pipe: the worker process was killed by signal {number}");
    128 + number
}

fn run_cleanups(mut cleanups: File) {
    let mut text = String::new();
    let _ = cleanups.rewind().and_then(|()| cleanups.read_to_string(&mut text));
    let entries = text.lines().filter_map(|line| serde_json::from_str(line).ok());
    let commands: BTreeMap<u64, Vec<String>> = entries.collect();
    for words in commands.values().filter(|words| !words.is_empty()) {
        let _ = Tool::new(&words[0], &words[1..]).within(Duration::from_secs(60)).run();
    }
}

/// A command that undoes something outside the process tree, such as a container or a queued job.
/// The front runs it if the worker is killed before this value is dropped.
pub struct IfKilled(u64);

impl IfKilled {
    pub fn run(words: &[String]) -> IfKilled {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let entry = IfKilled(NEXT.fetch_add(1, Ordering::Relaxed));
        entry.write(words);
        entry
    }

    fn write(&self, words: &[String]) {
        if let Some(cleanups) = CLEANUPS.get() {
            let line = format!("{}\n", serde_json::json!([self.0, words]));
            let _ = cleanups.lock().unwrap().write_all(line.as_bytes());
        }
    }
}

impl Drop for IfKilled {
    fn drop(&mut self) {
        self.write(&[]);
    }
}
