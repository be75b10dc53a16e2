//! How much CPU time other processes take during a measurement.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::process::proc::{self, Process};

/// `/proc` counts in hundredths of a second on every architecture that has GPUs.
const TICKS_PER_SECOND: f64 = 100.0;

/// The user time of the whole machine. Unlike the list of processes, it covers those that a
/// container or `hidepid` hides.
pub fn machine_user_seconds() -> Option<f64> {
    let stat = std::fs::read_to_string("/proc/stat").ok()?;
    let ticks = stat.split_whitespace().skip(1).take(2).map(|n| n.parse::<f64>().ok());
    Some(ticks.sum::<Option<f64>>()? / TICKS_PER_SECOND)
}

/// The processes that are neither ours nor the kernel's, at one moment.
pub struct Others {
    processes: HashMap<i32, Process>,
    at: Instant,
}

impl Others {
    pub fn now() -> Others {
        let mut processes = proc::all();
        let parents: HashMap<i32, i32> = processes.values().map(|p| (p.pid, p.parent)).collect();
        processes.retain(|pid, each| {
            !each.is_kernel && !proc::is_ours(*pid, |p| parents.get(&p).copied())
        });
        Others { processes, at: Instant::now() }
    }

    /// The cores that others have kept busy since, and the busiest one's name. A container's
    /// processes are not our descendants, so with one only the processes that still live count.
    pub fn load_since(&self, in_container: bool) -> Option<(f64, Option<String>)> {
        if self.at.elapsed() < Duration::from_millis(200) {
            return None;
        }
        let now = Others::now();
        let gain = |each: &Process| {
            each.ticks.saturating_sub(self.processes.get(&each.pid).map_or(0, |old| old.ticks))
        };
        let total =
            |at: &Others| at.processes.values().map(|p| p.ticks + p.children_ticks).sum::<u64>();
        let ticks = if in_container {
            now.processes.values().map(gain).sum()
        } else {
            total(&now).saturating_sub(total(self))
        };
        let busiest =
            now.processes.values().max_by_key(|each| gain(each)).filter(|p| gain(p) > ticks / 10);
        let cores = ticks as f64 / TICKS_PER_SECOND / (now.at - self.at).as_secs_f64();
        Some((cores, busiest.map(|each| format!("{} (pid {})", each.name, each.pid))))
    }
}
