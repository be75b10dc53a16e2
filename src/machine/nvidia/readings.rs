//! Clocks, power, errors and processes of NVIDIA GPUs: once, or all through a measurement.

use std::time::{Duration, Instant};

use super::smi::{self, Cells};
use crate::error::{Error, Result};
use crate::machine::gpu::{Client, Device, GpuSample};
use crate::machine::pci;
use crate::model::{ProblemKind, Throttle};
use crate::process::Monitor;

/// Newer drivers call the throttle reasons event reasons, but still answer to the old name.
const FIELDS: [&str; 14] = [
    "index",
    "clocks.sm",
    "clocks.mem",
    "power.draw",
    "power.limit",
    "temperature.gpu",
    "memory.used",
    "clocks_throttle_reasons.active",
    "ecc.errors.corrected.volatile.total",
    "ecc.errors.uncorrected.volatile.total",
    "pci.bus_id",
    "utilization.gpu",
    "pcie.link.width.current",
    "pcie.link.gen.current",
];
const CLIENT_FIELDS: [&str; 3] = ["gpu_uuid", "pid", "process_name"];
/// The exit status for a GPU that has fallen off the bus.
const OFF_THE_BUS: i32 = 15;

/// A reading for each device, in order.
pub fn read(devices: &[Device], limit: Duration) -> Result<Vec<GpuSample>> {
    let output = smi::call(smi::query("gpu", &FIELDS), limit)?;
    let is_told = |said: &str| said.contains("Unable to determine the device handle");
    let has_lost_one =
        output.code == Some(OFF_THE_BUS) || is_told(&output.complaint()) || is_told(&output.stdout);
    let text = if has_lost_one { &output.stdout } else { smi::answer(&output)? };
    let rows = rows(text);
    if rows.is_empty() && !has_lost_one {
        return Err(Error::failed(format!("nvidia-smi said: {}", output.complaint())));
    }
    let said = format!("{} {}", output.stdout, output.stderr).to_lowercase();
    let mut readings = Vec::new();
    for device in devices {
        readings.push(match rows.iter().find(|row| is_about(row, device)) {
            Some(row) => reading(row),
            // Some drivers stop at the GPU that they have lost, and print no row of the others.
            None if rows.is_empty() && !said.contains(&device.bus_id) => GpuSample::default(),
            None => GpuSample { problem: Some(ProblemKind::Lost), ..GpuSample::default() },
        });
    }
    if rows.is_empty() && readings.iter().all(|reading| reading.problem.is_none()) {
        smi::answer(&output)?;
    }
    Ok(readings)
}

fn rows(text: &str) -> Vec<Cells<'_>> {
    let mut rows = smi::rows(text, &FIELDS);
    rows.retain(|row| row.reaches("ecc.errors.uncorrected.volatile.total"));
    rows
}

/// By the bus ID where there is one, as the indices after a lost GPU shift.
fn is_about(row: &Cells, device: &Device) -> bool {
    match row.text("pci.bus_id") {
        Some(bus_id) => pci::bus_id(bus_id) == device.bus_id,
        None => row.number("index") == Some(device.parent.unwrap_or(device.index)),
    }
}

fn reading(row: &Cells) -> GpuSample {
    let signs = [
        ("[GPU is lost]", ProblemKind::Lost),
        ("[GPU requires reset]", ProblemKind::NeedsReset),
        ("[Unknown Error]", ProblemKind::SensorError),
    ];
    GpuSample {
        clock_mhz: row.number("clocks.sm"),
        memory_clock_mhz: row.number("clocks.mem"),
        power_w: row.number("power.draw"),
        power_limit_w: row.number("power.limit"),
        temperature_c: row.number("temperature.gpu"),
        memory_used_mib: row.number("memory.used"),
        throttle: throttle_reasons(row.text("clocks_throttle_reasons.active")),
        busy_percent: row.number("utilization.gpu"),
        pcie_width: row.number("pcie.link.width.current"),
        pcie_generation: row.number("pcie.link.gen.current"),
        ecc_corrected: row.number("ecc.errors.corrected.volatile.total"),
        ecc_uncorrected: row.number("ecc.errors.uncorrected.volatile.total"),
        problem: signs.into_iter().find(|(text, _)| row.has_cell(text)).map(|(_, kind)| kind),
    }
}

pub fn throttle_reasons(cell: Option<&str>) -> Vec<Throttle> {
    let mask = cell.and_then(|hex| u64::from_str_radix(hex.strip_prefix("0x")?, 16).ok());
    let mask = mask.unwrap_or(0);
    let bits = (0..64).map(|shift| mask & 1 << shift);
    let reason = |bit| match bit {
        // Not set; idle; application clocks; sync boost; display.
        0 | 0x1 | 0x2 | 0x10 | 0x100 => None,
        0x4 => Some(Throttle::PowerCap),
        0x8 => Some(Throttle::HardwareSlowdown),
        0x20 | 0x40 => Some(Throttle::Thermal),
        0x80 => Some(Throttle::PowerBrake),
        other => Some(Throttle::Other(format!("{other:#x}"))),
    };
    bits.filter_map(reason).collect()
}

pub fn clients(devices: &[Device], limit: Duration) -> Result<Vec<Client>> {
    let output = smi::call(smi::query("compute-apps", &CLIENT_FIELDS), limit)?;
    Ok(clients_in(smi::answer(&output)?, devices))
}

/// The driver lists a process of a MIG instance under the whole GPU.
fn clients_in(text: &str, devices: &[Device]) -> Vec<Client> {
    let mut clients = Vec::new();
    for row in smi::rows(text, &CLIENT_FIELDS) {
        let (Some(uuid), Some(pid)) = (row.text("gpu_uuid"), row.number("pid")) else { continue };
        let name =
            row.text("process_name").and_then(|path| path.rsplit('/').next()).unwrap_or("unknown");
        for device in devices {
            if [&device.uuid, &device.parent_uuid].iter().any(|own| own.as_deref() == Some(uuid)) {
                clients.push(Client { device: device.index, pid, name: name.to_owned() });
            }
        }
    }
    clients
}

/// One query that the tool answers at intervals.
pub struct Feed {
    arguments: Vec<String>,
    interval: Duration,
    monitor: Option<Monitor>,
    started: Option<Instant>,
    last_heard: Instant,
}

impl Feed {
    pub fn for_readings(interval: Duration) -> Feed {
        Feed::new(smi::query("gpu", &FIELDS), interval)
    }

    pub fn for_clients(interval: Duration) -> Feed {
        Feed::new(smi::query("compute-apps", &CLIENT_FIELDS), interval)
    }

    fn new(arguments: Vec<String>, interval: Duration) -> Feed {
        Feed { arguments, interval, monitor: None, started: None, last_heard: Instant::now() }
    }

    /// What has come since the last call. A tool that has ended is started again.
    fn new_lines(&mut self) -> Result<String> {
        let lines = self.monitor.as_mut().map(Monitor::new_lines).unwrap_or_default();
        self.monitor.take_if(|monitor| monitor.has_ended);
        if !lines.is_empty() {
            self.last_heard = Instant::now();
        }
        let is_due = self.started.is_none_or(|started| started.elapsed() >= self.interval);
        if self.monitor.is_none() && is_due {
            self.started = Some(Instant::now());
            self.last_heard = Instant::now();
            self.monitor = Some(smi::monitor(self.arguments.clone(), self.interval)?);
        }
        Ok(lines)
    }

    /// The new readings, each with its device's position. A tool that has been silent for `limit` is
    /// ended, and a later call starts another.
    pub fn readings(
        &mut self,
        devices: &[Device],
        limit: Duration,
    ) -> Result<Vec<(usize, GpuSample)>> {
        let lines = self.new_lines()?;
        let is_silent = self.last_heard.elapsed() > limit + self.interval;
        if let Some(monitor) = self.monitor.take_if(|_| is_silent) {
            smi::note_unanswered(monitor.pid());
            let limit = crate::text::duration(limit);
            return Err(Error::failed(format!("nvidia-smi gave no answer in {limit}")));
        }
        let mut readings = Vec::new();
        for row in rows(&lines) {
            let own = devices.iter().enumerate().filter(|(_, device)| is_about(&row, device));
            readings.extend(own.map(|(position, _)| (position, reading(&row))));
        }
        Ok(readings)
    }

    pub fn clients(&mut self, devices: &[Device]) -> Result<Vec<Client>> {
        Ok(clients_in(&self.new_lines()?, devices))
    }
}
