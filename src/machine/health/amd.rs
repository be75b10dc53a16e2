//! What the kernel's files say about an AMD GPU's health.

use crate::machine::gpu::Device;
use crate::machine::{amd, read_number, read_trimmed};
use crate::model::{GpuHealth, ProblemKind, Remap};

/// An MI300 retires so many pages for one error.
const PAGES_OF_A_ROW: u64 = 16;

pub fn read(device: &Device, health: &mut GpuHealth) {
    let file = |name| read_trimmed(device.folder.join(name));
    let number = |name| read_number::<u64>(device.folder.join(name));
    let reading = amd::read(device);
    health.device.serial = file("serial_number");
    health.device.vbios = file("vbios_version");
    health.device.memory_mib = number("mem_info_vram_total").map(|bytes| bytes >> 20);
    health.state.is_lost = reading.problem == Some(ProblemKind::Lost);
    health.state.is_busy = reading.is_busy();
    health.state.clock_mhz = reading.clock_mhz;
    health.state.temperature_c = reading.temperature_c;
    health.ecc.corrected = reading.ecc_corrected;
    health.ecc.uncorrected = reading.ecc_uncorrected;
    health.power.limit_w = reading.power_limit_w;
    health.power.default_limit_w = amd::sensor(device, "power1_cap_default", 1e6);
    let card = amd::link_to_host(device);
    (health.pcie, health.uplink) = (card.link_with_errors(), card.uplink());
    health.pcie.replays = number("pcie_replay_count");
    if let Ok(pages) = std::fs::read_to_string(device.folder.join("ras/gpu_vram_bad_pages")) {
        // A line ends in R if its page is set aside, in P if that is pending, and in F if it failed.
        let has = |flag| pages.lines().any(|line| line.trim_end().ends_with(flag));
        health.remap = Remap {
            uncorrectable: Some((pages.lines().count() as u64).div_ceil(PAGES_OF_A_ROW)),
            pending: Some(has(": P")),
            failed: Some(has(": F")),
        };
    }
}
