//! What `nvidia-smi` says about the health of its GPUs.

use std::collections::HashMap;

use super::nvlink;
use crate::error::Result;
use crate::machine::gpu::{BUSY_PERCENT, Gpus};
use crate::machine::nvidia::readings;
use crate::machine::nvidia::smi::{self, Cells, RECOVERY};
use crate::machine::pci::{self, Card};
use crate::model::{Ecc, Fabric, GpuHealth, Power, Readings, Remap};
use crate::process::ToolOutput;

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
const REMAP_FIELDS: [&str; 4] =
    ["gpu_bus_id", "remapped_rows.uncorrectable", "remapped_rows.pending", "remapped_rows.failure"];

/// Fills in the GPUs of `readings`. An error means that the tool hangs, or that the driver is broken.
pub fn read(gpus: &Gpus, readings: &mut Readings) -> Result<()> {
    // These queries ask far more than a sample does.
    let limit = 2 * gpus.reading_limit;
    let (output, fields) = smi::ask("gpu", &FIELDS, limit)?;
    let answers = by_bus_id(&output, &fields);
    if answers.is_empty() {
        // Some drivers stop at a GPU that they have lost, and give no row for the others.
        let said = output.complaint().to_lowercase();
        for gpu in &mut readings.gpus {
            gpu.state.is_lost = said.contains(&gpu.device.bus_id);
        }
        if readings.gpus.iter().all(|gpu| !gpu.state.is_lost) {
            smi::answer(&output)?;
        }
        readings.unread.push(format!("the GPUs' health (nvidia-smi said: {})", output.complaint()));
        return Ok(());
    }
    for gpu in &mut readings.gpus {
        match answers.get(&gpu.device.bus_id) {
            Some(answer) => fill(gpu, answer),
            None => gpu.state.is_lost = true,
        }
    }

    let (output, fields) = smi::ask("remapped-rows", &REMAP_FIELDS, limit)?;
    let remaps = by_bus_id(&output, &fields);
    let replays = smi::call(&["pci", "-gErrCnt"].map(String::from), limit)?;
    for gpu in &mut readings.gpus {
        if let Some(answer) = remaps.get(&gpu.device.bus_id) {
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

fn fill(gpu: &mut GpuHealth, answer: &Cells) {
    gpu.device.serial = answer.text("serial").map(String::from);
    gpu.state.is_lost = answer.has_cell("[GPU is lost]");
    gpu.state.has_sensor_error = answer.has_cell("[Unknown Error]");
    gpu.state.recovery = answer.text(RECOVERY[0]).filter(|it| *it != "None").map(String::from);
    if answer.has_cell("[GPU requires reset]") || answer.flag(RECOVERY[1]) == Some(true) {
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

/// The whole rows of an answer, by their first field.
fn by_bus_id<'a>(output: &'a ToolOutput, fields: &[&'static str]) -> HashMap<String, Cells<'a>> {
    let with_bus_id = |row: Cells<'a>| {
        let bus_id = row.text(fields[0]).filter(|text| text.contains(':'))?;
        row.reaches(fields.last()?).then(|| (pci::bus_id(bus_id), row))
    };
    smi::rows(&output.stdout, fields).into_iter().filter_map(with_bus_id).collect()
}
