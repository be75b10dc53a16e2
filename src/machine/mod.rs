//! This machine: its facts, its state during a measurement, and the lock that keeps it quiet.

mod amd;
mod cpu_load;
pub mod facts;
pub mod gpu;
mod nvidia;
pub mod python;
pub mod quiet;
pub mod slurm;
pub mod telemetry;

use std::path::{Path, PathBuf};

/// A path below `/sys`, or below `$PIPE_SYSFS` where that stands in for it.
fn sysfs(path: &str) -> PathBuf {
    std::env::var_os("PIPE_SYSFS").map_or("/sys".into(), PathBuf::from).join(path)
}

/// The trimmed text of a small file, unless it is absent or empty.
fn read_trimmed(path: impl AsRef<Path>) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

pub fn host_name() -> String {
    read_trimmed("/proc/sys/kernel/hostname").unwrap_or_else(|| "localhost".to_owned())
}

/// The machine's time zone. Asking jiff for it would first list the whole zone database.
pub fn time_zone() -> jiff::tz::TimeZone {
    let local = std::fs::read("/etc/localtime").ok().filter(|_| std::env::var_os("TZ").is_none());
    let zone = local.and_then(|data| jiff::tz::TimeZone::tzif("local", &data).ok());
    zone.unwrap_or_else(jiff::tz::TimeZone::system)
}
