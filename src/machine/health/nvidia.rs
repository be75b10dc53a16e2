//! What `nvidia-smi` says about the health of its GPUs.

use std::collections::HashMap;
use std::time::Duration;

use super::nvlink;
use crate::error::{Error, Result};
use crate::machine::gpu::{BUSY_PERCENT, Gpus};
use crate::machine::nvidia::{readings, smi};
use crate::machine::pci::{self, Card};
use crate::model::{Ecc, Fabric, GpuHealth, Power, Readings, Remap};

const FIELDS: [&str; 26] = [
    "pci.bus_id",
    "serial",
    "gpu_recovery_action",
    "utilization.gpu",
    "clocks.sm",
    "clocks.max.sm",
    "temperature.gpu",
    "clocks_throttle_reasons.active",
    "power.limit",
    "power.default_limit",
    "ecc.mode.current",
    "ecc.mode.pending",
    "ecc.errors.corrected.volatile.total",
    "ecc.errors.uncorrected.volatile.total",
    "ecc.errors.corrected.aggregate.total",
    "ecc.errors.uncorrected.aggregate.total",
    "ecc.errors.corrected.aggregate.sram",
    "ecc.errors.uncorrected.aggregate.sram",
    "ecc.errors.uncorrected.aggregate.sram.thresholdExceeded",
    "retired_pages.pending",
    "pcie.link.width.current",
    "pcie.link.width.max",
    "pcie.link.gen.current",
    "pcie.link.gen.max",
    "fabric.state",
    // Last, as its text can have commas.
    "fabric.status",
];
/// Drivers before 570 have the second in place of the first.
const RECOVERY: [&str; 2] = ["gpu_recovery_action", "reset_status.reset_required"];
const REMAP_FIELDS: [&str; 4] =
    ["gpu_bus_id", "remapped_rows.uncorrectable", "remapped_rows.pending", "remapped_rows.failure"];

/// Fills in the GPUs of `readings`. An error means that the tool hangs, or that the driver is broken.
pub fn read(gpus: &Gpus, readings: &mut Readings) -> Result<()> {
    // These queries ask far more than a sample does.
    let limit = 2 * gpus.reading_limit;
    let answers = ask("gpu", FIELDS.to_vec(), limit)?;
    if answers.by_bus_id.is_empty() {
        // Some drivers stop at a GPU that they have lost, and give no row for the others.
        let said = answers.complaint.to_lowercase();
        for gpu in &mut readings.gpus {
            gpu.state.is_lost = said.contains(&gpu.device.bus_id);
        }
        if answers.has_failed && readings.gpus.iter().all(|gpu| !gpu.state.is_lost) {
            return Err(Error::failed(format!("nvidia-smi failed: {}", answers.complaint)));
        }
        readings.unread.push(format!("the GPUs' health (nvidia-smi said: {})", answers.complaint));
        return Ok(());
    }
    for gpu in &mut readings.gpus {
        match answers.by_bus_id.get(&gpu.device.bus_id) {
            Some(answer) => fill(gpu, answer),
            None => gpu.state.is_lost = true,
        }
    }

    let remaps = ask("remapped-rows", REMAP_FIELDS.to_vec(), limit)?;
    let replays = smi::call(&["pci", "-gErrCnt"].map(String::from), limit)?;
    for gpu in &mut readings.gpus {
        if let Some(answer) = remaps.by_bus_id.get(&gpu.device.bus_id) {
            gpu.remap = Remap {
                uncorrectable: answer.number("remapped_rows.uncorrectable"),
                pending: answer.flag("remapped_rows.pending").or(gpu.remap.pending),
                failed: answer.flag("remapped_rows.failure"),
            };
        }
        let mut lines = smi::lines_about(&replays.stdout, gpu.device.uuid.as_deref());
        gpu.pcie.replays =
            lines.find_map(|line| line.strip_prefix("REPLAY_COUNTER:")?.trim().parse().ok());
    }
    nvlink::read(&mut readings.gpus, limit)
}

fn fill(gpu: &mut GpuHealth, answer: &Answer) {
    gpu.device.serial = answer.text("serial").map(String::from);
    gpu.state.is_lost = answer.has("[GPU is lost]");
    gpu.state.has_sensor_error = answer.has("[Unknown Error]");
    gpu.state.recovery = answer.text(RECOVERY[0]).filter(|it| *it != "None").map(String::from);
    if answer.has("[GPU requires reset]") || answer.flag(RECOVERY[1]) == Some(true) {
        gpu.state.recovery.get_or_insert("Reset".to_owned());
    }
    gpu.state.is_busy = answer.number::<f64>("utilization.gpu") >= Some(BUSY_PERCENT);
    gpu.state.clock_mhz = answer.number("clocks.sm");
    gpu.state.max_clock_mhz = answer.number("clocks.max.sm");
    gpu.state.temperature_c = answer.number("temperature.gpu");
    gpu.throttle.add(&readings::throttle_reasons(answer.text("clocks_throttle_reasons.active")));
    gpu.power = Power {
        limit_w: answer.number("power.limit"),
        default_limit_w: answer.number("power.default_limit"),
    };
    gpu.ecc = Ecc {
        enabled: answer.flag("ecc.mode.current"),
        enabled_after_reset: answer.flag("ecc.mode.pending"),
        corrected: answer.number("ecc.errors.corrected.volatile.total"),
        uncorrected: answer.number("ecc.errors.uncorrected.volatile.total"),
        lifetime_corrected: answer.number("ecc.errors.corrected.aggregate.total"),
        lifetime_uncorrected: answer.number("ecc.errors.uncorrected.aggregate.total"),
        lifetime_sram_corrected: answer.number("ecc.errors.corrected.aggregate.sram"),
        lifetime_sram_uncorrected: answer.number("ecc.errors.uncorrected.aggregate.sram"),
        sram_threshold_exceeded: answer
            .flag("ecc.errors.uncorrected.aggregate.sram.thresholdExceeded"),
    };
    gpu.remap.pending = answer.flag("retired_pages.pending");
    gpu.fabric = Fabric {
        state: answer.text("fabric.state").map(String::from),
        status: answer.text("fabric.status").map(String::from),
    };
    // In a virtual machine only the driver knows the real link.
    gpu.pcie = Card::at(&gpu.device.bus_id).link_with_errors();
    gpu.pcie.width = answer.number("pcie.link.width.current");
    gpu.pcie.max_width = answer.number("pcie.link.width.max");
    gpu.pcie.generation = answer.number("pcie.link.gen.current");
    gpu.pcie.max_generation = answer.number("pcie.link.gen.max");
}

/// One GPU's cells, by field.
struct Answer(HashMap<&'static str, String>);

impl Answer {
    fn has(&self, cell: &str) -> bool {
        self.0.values().any(|own| own == cell)
    }

    fn text(&self, field: &str) -> Option<&str> {
        smi::value(self.0.get(field)?)
    }

    fn number<T: std::str::FromStr>(&self, field: &str) -> Option<T> {
        self.text(field)?.parse().ok()
    }

    fn flag(&self, field: &str) -> Option<bool> {
        match self.text(field)? {
            "Yes" | "Enabled" | "1" => Some(true),
            "No" | "Disabled" | "0" => Some(false),
            _ => None,
        }
    }
}

struct Answers {
    by_bus_id: HashMap<String, Answer>,
    has_failed: bool,
    complaint: String,
}

/// Asks for those of the fields that this driver knows. The first is the bus ID.
fn ask(subject: &str, mut fields: Vec<&'static str>, limit: Duration) -> Result<Answers> {
    let output = loop {
        let output = smi::call(&smi::query(subject, &fields.join(",")), limit)?;
        // One unknown field fails the whole query, and the tool names it.
        let complaint = output.complaint();
        let is_refused = |field: &&str| complaint.contains(&format!("Field \"{field}\" is not"));
        match fields.iter().position(is_refused) {
            Some(index) if fields[index] == RECOVERY[0] => fields[index] = RECOVERY[1],
            Some(index @ 1..) => drop(fields.remove(index)),
            _ => break output,
        }
    };
    let mut by_bus_id = HashMap::new();
    for line in smi::lines(&output.stdout) {
        let cells = smi::Row::of(line, fields.len()).0;
        if cells.len() == fields.len() && cells[0].contains(':') {
            let answer = fields.iter().copied().zip(cells.iter().map(ToString::to_string));
            by_bus_id.insert(pci::bus_id(cells[0]), Answer(answer.collect()));
        }
    }
    let has_failed = smi::answer(&output).is_err();
    Ok(Answers { by_bus_id, has_failed, complaint: output.complaint() })
}
