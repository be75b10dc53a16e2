//! Finds and ends the orphans that this process has adopted.

use std::collections::BTreeMap;
use std::sync::{Mutex, RwLock};
use std::time::{Duration, Instant};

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
    /// It only takes readings, so no orphan is its.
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
        let environment = || std::fs::read(format!("/proc/{}/environ", process.pid));
        process.group == group
            || process.is_zombie
            || KNOWN.lock().unwrap().values().all(|role| *role == Role::Monitor)
            || environment().is_ok_and(|all| all.split(|b| *b == 0).any(|v| v == entry.as_bytes()))
    });
}

/// Kills each process of this machine, ours or not, that has `NAME=VALUE` in its environment, and
/// its parent if that has one of the names `starters`.
pub fn end_those_with(entry: &str, starters: &[&str]) {
    let has_entry = |pid: &i32| {
        let environment = std::fs::read(format!("/proc/{pid}/environ"));
        environment.is_ok_and(|all| all.split(|b| *b == 0).any(|v| v == entry.as_bytes()))
    };
    let all = proc::all();
    for process in all.values().filter(|process| has_entry(&process.pid)) {
        let starter = all.get(&process.parent).filter(|parent| starters.contains(&&*parent.name));
        [process].into_iter().chain(starter).for_each(|each| signal(each.pid, libc::SIGKILL));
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
            signal(stray.pid, libc::SIGKILL);
            // SAFETY: waitpid accepts a null status.
            unsafe { libc::waitpid(stray.pid, std::ptr::null_mut(), libc::WNOHANG) };
        }
        drop(starting);
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The kernel gives orphans to the first thread, whose list is far quicker to read than all of
/// `/proc`, but not every kernel has it.
fn orphans() -> Vec<i32> {
    let me = std::process::id() as i32;
    let mut children: Vec<i32> =
        match std::fs::read_to_string(format!("/proc/self/task/{me}/children")) {
            Ok(list) => list.split_whitespace().filter_map(|pid| pid.parse().ok()).collect(),
            Err(_) => proc::all().into_values().filter(|p| p.parent == me).map(|p| p.pid).collect(),
        };
    let known = KNOWN.lock().unwrap();
    children.retain(|pid| !known.contains_key(pid));
    children
}
