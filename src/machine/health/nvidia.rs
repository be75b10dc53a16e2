//! What `nvidia-smi` says about the health of its GPUs.

use std::collections::HashMap;
use std::time::Duration;

use super::nvlink;
use crate::error::Result;
use crate::machine::gpu::{BUSY_PERCENT, Gpus};
use crate::machine::nvidia::readings;
use crate::machine::nvidia::smi::{self, Cells, RECOVERY};
use crate::machine::pci::{self, Card};
use crate::model::{Ecc, Fabric, GpuHealth, Power, Readings, Remap, Throttle};
use crate::process::ToolOutput;

const THROTTLE: &str = "clocks_throttle_reasons.active";
const FIELDS: [&str; 35] = [
    "pci.bus_id",
    "serial",
    "memory.total",
    "vbios_version",
    "c2c.mode",
    "gpu_recovery_action",
    "utilization.gpu",
    "clocks.sm",
    "clocks.max.sm",
    "temperature.gpu",
    THROTTLE,
    "power.limit",
    "enforced.power.limit",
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
    "fabric.cliqueId",
    "fabric.clusterUuid",
    "fabric.health.summary",
    "fabric.health.bandwidth",
    "fabric.health.route_unhealthy",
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

    confirm_slowdowns(&mut readings.gpus, limit)?;

    let (output, fields) = smi::ask("remapped-rows", &REMAP_FIELDS, limit)?;
    let remaps = by_bus_id(&output, &fields);
    let replays = smi::call(["pci", "-gErrCnt"], limit)?;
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
    nvlink::read(&mut readings.gpus, limit)?;
    let links = readings.gpus.iter().filter_map(|gpu| gpu.nvlink.active);
    readings.driver.most_nvlinks = links.max().unwrap_or(0);
    Ok(())
}

/// The driver also tells of a hardware slowdown for a moment while a clock changes, so it is asked twice.
fn confirm_slowdowns(gpus: &mut [GpuHealth], limit: Duration) -> Result<()> {
    if gpus.iter().all(|gpu| !gpu.throttle.hardware) {
        return Ok(());
    }
    let (output, fields) = smi::ask("gpu", &["pci.bus_id", THROTTLE], limit)?;
    let answers = by_bus_id(&output, &fields);
    for gpu in gpus {
        if let Some(answer) = answers.get(&gpu.device.bus_id) {
            let reasons = readings::throttle_reasons(answer.text(THROTTLE));
            gpu.throttle.hardware &= reasons.contains(&Throttle::HardwareSlowdown);
        }
    }
    Ok(())
}

fn fill(gpu: &mut GpuHealth, answer: &Cells) {
    gpu.device.serial = answer.text("serial").map(String::from);
    gpu.device.memory_mib = answer.number("memory.total");
    gpu.device.vbios = answer.text("vbios_version").map(String::from);
    gpu.device.has_c2c = answer.flag("c2c.mode") == Some(true);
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
    gpu.throttle.add(&readings::throttle_reasons(answer.text(THROTTLE)));
    gpu.power = Power {
        limit_w: answer.number("enforced.power.limit").or(answer.number("power.limit")),
        requested_limit_w: answer.number("power.limit"),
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
    // A GPU that has not registered has a clique of zeros.
    let is_registered = answer.text("fabric.state") == Some("Completed");
    let clique = answer.text("fabric.clusterUuid").zip(answer.text("fabric.cliqueId"));
    gpu.fabric = Fabric {
        clique: clique.filter(|_| is_registered).map(|(cluster, id)| format!("{cluster}.{id}")),
        health: answer.text("fabric.health.summary").map(String::from),
        bandwidth: answer.text("fabric.health.bandwidth").map(String::from),
        has_bad_route: answer.flag("fabric.health.route_unhealthy"),
        state: answer.text("fabric.state").map(String::from),
        status: answer.text("fabric.status").map(String::from),
    };
    // In a virtual machine only the driver knows the real link.
    let card = Card::at(&gpu.device.bus_id);
    (gpu.pcie, gpu.uplink) = (card.link_with_errors(), card.uplink());
    gpu.pcie.width = answer.number("pcie.link.width.current");
    // The driver's greatest width is the card's own, whatever its slot has.
    let of_card: Option<u32> = answer.number("pcie.link.width.max");
    gpu.pcie.max_width = of_card.map(|lanes| lanes.min(gpu.pcie.slot_width.unwrap_or(lanes)));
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
