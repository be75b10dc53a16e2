//! The state and the error counts of NVLinks. For a card without any, the tool prints nothing.

use std::time::Duration;

use crate::error::Result;
use crate::machine::nvidia::smi;
use crate::model::{GpuHealth, Stat};

/// The first two are the names up to Hopper, and the others those of Blackwell.
const ERRORS: [&str; 9] = [
    "Replay Errors",
    "Recovery Errors",
    "Malformed packet Errors",
    "Buffer overrun Errors",
    "Rx Errors",
    "Local link integrity Errors",
    "Link recovery failed events",
    "Effective Errors",
    "Symbol Errors",
];

pub fn read(gpus: &mut [GpuHealth], limit: Duration) -> Result<()> {
    let states = smi::call(["nvlink", "-s"], limit)?.stdout;
    for gpu in gpus.iter_mut() {
        let uuid = gpu.device.uuid.as_deref();
        let links = Vec::from_iter(link_lines(&states, uuid));
        if !links.is_empty() {
            let rates = links.iter().filter_map(|state| state.strip_suffix(" GB/s")?.parse().ok());
            let rates: Vec<f64> = rates.collect();
            gpu.nvlink.slowest_gb_s = Stat::Min.of(&rates);
            gpu.nvlink.fastest_gb_s = Stat::Max.of(&rates);
            gpu.nvlink.active = Some(rates.len() as u32);
            gpu.nvlink.inactive = Some((links.len() - rates.len()) as u32);
        } else if smi::lines_about(&states, uuid).any(|line| line.contains("links are inActive")) {
            gpu.nvlink.active = Some(0);
        }
    }
    if gpus.iter().all(|gpu| gpu.nvlink.active.unwrap_or(0) == 0) {
        return Ok(());
    }

    let counters = smi::call(["nvlink", "-e"], limit)?.stdout;
    for gpu in gpus {
        let total = |names: &[&str]| {
            let lines = link_lines(&counters, gpu.device.uuid.as_deref());
            let named = lines.filter_map(|line| line.split_once(": "));
            let wanted = named.filter(|(name, _)| names.contains(name));
            wanted.filter_map(|(_, count)| count.parse().ok()).reduce(u64::saturating_add)
        };
        gpu.nvlink.crc_errors = total(&["CRC Errors"]);
        gpu.nvlink.errors = total(&ERRORS);
    }
    Ok(())
}

/// What follows each `Link 3: ` under one GPU's heading.
fn link_lines<'a>(text: &'a str, uuid: Option<&'a str>) -> impl Iterator<Item = &'a str> {
    let lines = smi::lines_about(text, uuid);
    lines.filter_map(|line| Some(line.strip_prefix("Link ")?.split_once(": ")?.1))
}
