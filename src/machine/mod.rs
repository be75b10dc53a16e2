//! This machine: its facts, its state during a measurement, and the lock that keeps it quiet.

mod amd;
mod cpu_load;
pub mod facts;
pub mod gpu;
pub mod health;
mod nvidia;
pub mod pci;
pub mod quiet;
pub mod slurm;
pub mod telemetry;
mod vendors;

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Instant;

/// A path below `/sys`, or below `$PIPE_SYSFS` where that stands in for it.
fn sysfs(path: &str) -> PathBuf {
    std::env::var_os("PIPE_SYSFS").map_or("/sys".into(), PathBuf::from).join(path)
}

/// A path below `/dev`, or below `$PIPE_DEVFS` where that stands in for it.
pub fn devfs(path: &str) -> PathBuf {
    std::env::var_os("PIPE_DEVFS").map_or("/dev".into(), PathBuf::from).join(path)
}

/// Whether this process may open a device. A device cgroup refuses as file permissions do.
fn can_open(device: &Path) -> bool {
    rustix::fs::access(device, rustix::fs::Access::READ_OK).is_ok()
}

/// What a folder holds, in the order of the names. Nothing if it cannot be listed.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let listing = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = listing.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The number of a file whose name is `start` and a number, such as `cpu3`.
fn number_in_name<T: FromStr>(path: &Path, start: &str) -> Option<T> {
    file_name(path).strip_prefix(start)?.parse().ok()
}

/// The trimmed text of a small file, unless it is absent or empty.
fn read_trimmed(path: impl AsRef<Path>) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn read_number<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    read_trimmed(path)?.parse().ok()
}

pub fn host_name() -> String {
    read_trimmed("/proc/sys/kernel/hostname").unwrap_or_else(|| "localhost".to_owned())
}

/// The time of day by a clock that nobody can set, so that the times which one process takes stay in order.
pub fn steady_time() -> jiff::Timestamp {
    static START: LazyLock<(jiff::Timestamp, Instant)> =
        LazyLock::new(|| (jiff::Timestamp::now(), Instant::now()));
    START.0 + START.1.elapsed()
}
