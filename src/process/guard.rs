//! Splits `pipe` into two processes, each of which cleans up if the other is killed.
//!
//! The front is the process that the user started. It passes signals on and waits. The worker does
//! all the work, in a session of its own, so that no signal to the front's group reaches it and no
//! step can wait for input from the terminal. Both adopt orphans, so no descendant gets away.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use super::{Tool, signal, stop, strays};
use crate::error::{Context, Result};

/// Commands for the front to run if the worker dies: lines of `[id, words]`, where no words revoke.
static WILL: OnceLock<Mutex<File>> = OnceLock::new();

/// Returns in the worker alone. The process must have no other thread yet.
pub fn enter() -> Result<()> {
    split(false)
}

/// The same on a node, where the children that the front was born with are the prelude's, and end too.
pub fn enter_on_node() -> Result<()> {
    split(true)
}

fn split(ends_all: bool) -> Result<()> {
    let mut signals = vec![libc::SIGINT, libc::SIGTERM, libc::SIGQUIT];
    // SAFETY: with no other thread, fork is sound, and the other calls take plain numbers or
    // pointers to local values.
    unsafe {
        // Under nohup, a hang-up stays ignored.
        if libc::signal(libc::SIGHUP, libc::SIG_IGN) != libc::SIG_IGN {
            signals.push(libc::SIGHUP);
        }
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        let mut blocked = std::mem::zeroed();
        libc::sigemptyset(&raw mut blocked);
        for &number in signals.iter().chain(&[libc::SIGCHLD, libc::SIGTSTP, stop::PARENT_DIED]) {
            libc::sigaddset(&raw mut blocked, number);
        }
        libc::sigprocmask(libc::SIG_BLOCK, &raw const blocked, std::ptr::null_mut());
        let will = super::memory_file().context(|| "cannot start".to_owned())?;
        let front = libc::getpid();
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
        match libc::fork() {
            -1 => Err(std::io::Error::last_os_error()).context(|| "cannot start".to_owned()),
            0 => {
                libc::setsid();
                libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
                // Another name, so that `pkill -9 pipe` leaves it to clean up.
                libc::prctl(libc::PR_SET_NAME, c"bench-worker".as_ptr());
                libc::prctl(libc::PR_SET_PDEATHSIG, stop::PARENT_DIED);
                stop::listen(&signals);
                if libc::getppid() != front {
                    stop::request(stop::PARENT_DIED);
                }
                libc::sigprocmask(libc::SIG_UNBLOCK, &raw const blocked, std::ptr::null_mut());
                let _ = WILL.set(Mutex::new(will));
                Ok(())
            }
            worker => {
                let code = wait_for(worker, &blocked, will);
                ends_all.then(strays::end_all);
                std::process::exit(code)
            }
        }
    }
}

/// Ends what is left of the worker's descendants, before it exits.
pub fn leave() {
    if WILL.get().is_some() {
        strays::end_all();
    }
}

fn wait_for(worker: i32, blocked: &libc::sigset_t, will: File) -> i32 {
    let mut status = 0;
    // SAFETY: the pointers are to live values.
    while unsafe { libc::waitpid(worker, &raw mut status, libc::WNOHANG) } == 0 {
        match unsafe { libc::sigwaitinfo(blocked, std::ptr::null_mut()) } {
            // Ctrl-Z does nothing: a measurement that was paused would be wrong.
            -1 | libc::SIGCHLD | libc::SIGTSTP | stop::PARENT_DIED => {}
            number => signal(worker, number),
        }
    }
    if libc::WIFEXITED(status) {
        return libc::WEXITSTATUS(status);
    }
    strays::end_all();
    carry_out(will);
    let number = libc::WTERMSIG(status);
    let _ = writeln!(std::io::stderr(), "pipe: the worker process was killed by signal {number}");
    128 + number
}

fn carry_out(mut will: File) {
    let mut text = String::new();
    let _ = will.rewind().and_then(|()| will.read_to_string(&mut text));
    let entries = text.lines().filter_map(|line| serde_json::from_str(line).ok());
    let commands: std::collections::BTreeMap<u64, Vec<String>> = entries.collect();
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
        if let Some(will) = WILL.get() {
            let line = format!("{}\n", serde_json::json!([self.0, words]));
            let _ = will.lock().unwrap().write_all(line.as_bytes());
        }
    }
}

impl Drop for IfKilled {
    fn drop(&mut self) {
        self.write(&[]);
    }
}
