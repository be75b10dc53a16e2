//! How many followers the tracer may have, so that they leave the build its processes and memory.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

use crate::process::thread::cpu_count;

/// Most followers wait, as their shells and compiler drivers do.
const PER_CPU: u64 = 4;
/// A follower takes two tasks, and the followers get a sixteenth of a limit.
const TASKS_FOR_EACH: u64 = 2 * 16;
/// glibc reserves up to 128 MiB of addresses for each, and the followers get a quarter of a limit.
const BYTES_FOR_EACH: u64 = 512 << 20;

pub fn most_followers() -> usize {
    let limit = |resource| getrlimit(resource).current;
    let tasks = limit(Resource::Nproc).into_iter().chain(task_limits_of_cgroups());
    let bytes = [Resource::As, Resource::Data].into_iter().flat_map(limit);
    let by_tasks = tasks.map(|tasks| tasks / TASKS_FOR_EACH);
    let by_bytes = bytes.map(|bytes| bytes / BYTES_FOR_EACH);
    by_tasks.chain(by_bytes).fold(PER_CPU * cpu_count() as u64, u64::min) as usize
}

/// Those of our cgroup and of the ones above it, as a container or a systemd unit has them.
fn task_limits_of_cgroups() -> Vec<u64> {
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = memberships.lines().filter_map(|line| {
        // Version 2 names no controller.
        let (controller, path) = line.split_once(':')?.1.split_once(':')?;
        matches!(controller, "" | "pids").then(|| format!("/sys/fs/cgroup/{controller}{path}"))
    });
    let limit_of = |cgroup: &Path| -> Option<u64> {
        fs::read_to_string(cgroup.join("pids.max")).ok()?.trim().parse().ok()
    };
    own.flat_map(|own| Vec::from_iter(Path::new(&own).ancestors().filter_map(limit_of))).collect()
}
