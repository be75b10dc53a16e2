//! Finds and ends the orphans that this process has adopted.

use std::collections::BTreeMap;
use std::sync::{Mutex, RwLock};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, waitpid};

use super::{proc, signal};

/// The variable that tells which step a process comes from, even after it has left the step's group.
pub const MARK: &str = "PIPE_STEP";

/// Container runtimes' own helpers, which their runtime ends, and which may serve other containers.
const SPARED: [&str; 5] = ["conmon", "catatonit", "podman pause", "fuse-overlayfs", "slirp4netns"];

/// Children that somebody is waiting for.
static KNOWN: Mutex<BTreeMap<i32, Role>> = Mutex::new(BTreeMap::new());
/// Shared from a child's start until it is in `KNOWN`, so that it is not taken for an orphan.
static STARTING: RwLock<()> = RwLock::new(());

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It may have descendants of its own.
    Work,
    /// It only takes readings or starts other processes, so no orphan is its.
    Monitor,
}

/// A child that is no orphan while this lives.
pub struct Known {
    pub pid: i32,
}

impl Drop for Known {
    fn drop(&mut self) {
        KNOWN.lock().unwrap().remove(&self.pid);
    }
}

pub fn start<T>(
    role: Role,
    spawn: impl FnOnce() -> std::io::Result<T>,
    id_of: impl FnOnce(&T) -> u32,
) -> std::io::Result<(T, Known)> {
    let _starting = STARTING.read().unwrap();
    let child = spawn()?;
    let pid = id_of(&child) as i32;
    KNOWN.lock().unwrap().insert(pid, role);
    Ok((child, Known { pid }))
}

/// Ends what a step left behind. Once no other child lives, that is every orphan.
pub fn end_those_of(group: i32, mark: &str) {
    let entry = format!("{MARK}={mark}");
    end(|process| {
        process.group == group
            || process.is_zombie
            || KNOWN.lock().unwrap().values().all(|role| *role == Role::Monitor)
            || has_variable(process.pid, &entry)
    });
}

/// Whether a process was started with `entry`, which is `NAME=VALUE`, in its environment.
fn has_variable(pid: i32, entry: &str) -> bool {
    let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    environment.split(|byte| *byte == 0).any(|variable| variable == entry.as_bytes())
}

/// Kills each process of this machine, ours or not, that has `NAME=VALUE` in its environment, and
/// its parent if that has one of the names `starters`.
pub fn end_those_with(entry: &str, starters: &[&str]) {
    // One may start another between our look and its end, and none shows its variables during `exec`.
    for _ in 0..3 {
        let all = proc::all();
        for process in all.values().filter(|process| has_variable(process.pid, entry)) {
            signal(process.pid, Signal::KILL);
            if all
                .get(&process.parent)
                .is_some_and(|parent| starters.contains(&parent.name.as_str()))
            {
                signal(process.parent, Signal::KILL);
            }
        }
    }
}

pub fn end_all() {
    end(|_| true);
}

/// Each one that dies hands its own children to us, hence the loop.
fn end(is_stray: impl Fn(&proc::Process) -> bool) {
    // A process stuck in a driver cannot be killed, and must not hang the run.
    let deadline = Instant::now() + Duration::from_secs(5);
    while !orphans().is_empty() && Instant::now() < deadline {
        let starting = STARTING.write().unwrap();
        let mut strays: Vec<_> = orphans().into_iter().filter_map(proc::read).collect();
        strays.retain(|each| (each.is_zombie || !SPARED.contains(&&*each.name)) && is_stray(each));
        if strays.is_empty() {
            return;
        }
        for stray in strays {
            signal(stray.pid, Signal::KILL);
            let _ = waitpid(Pid::from_raw(stray.pid), WaitOptions::NOHANG);
        }
        drop(starting);
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The kernel gives orphans to the first thread, whose list is far quicker to read than all of
/// `/proc`, but not every kernel has it.
fn orphans() -> Vec<i32> {
    let me = std::process::id() as i32;
    let mut children = proc::children(format!("/proc/self/task/{me}")).unwrap_or_else(|| {
        proc::all().into_values().filter(|p| p.parent == me).map(|p| p.pid).collect()
    });
    let known = KNOWN.lock().unwrap();
    children.retain(|pid| !known.contains_key(pid));
    children
}
