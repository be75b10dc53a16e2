//! The errors of the host's own memory and CPUs, and the settings that can spoil a fabric.

use super::kernel_log::Log;
use crate::machine::pci::Card;
use crate::machine::{entries, read_number, sysfs};
use crate::model::System;

/// The module's name now, and the one that it had as a package of its own.
const GPUDIRECT_MODULES: [&str; 2] = ["nvidia_peermem", "nv_peer_mem"];

/// `gpus` are the cards whose links lead to the host. `log` is absent if this user may not read it.
pub fn read(gpus: &[Card], has_ports: bool, log: Option<&Log>) -> System {
    // Anyone may read these counts, and they outlast the log.
    let controllers = entries(&sysfs("devices/system/edac/mc"));
    let counted = |file| {
        controllers.iter().filter_map(|it| read_number(it.join(file))).reduce(u64::saturating_add)
    };
    let is_loaded = |module: &str| sysfs("module").join(module).exists();
    System {
        corrected_memory_errors: counted("ce_count").max(log.map(|it| it.corrected_memory_errors)),
        uncorrected_memory_errors: counted("ue_count")
            .max(log.map(|it| it.uncorrected_memory_errors)),
        machine_checks: log.map(|log| log.machine_checks),
        last_error: log.and_then(|log| log.last_error.clone()),
        iommu: gpus.iter().find_map(Card::iommu),
        has_acs: gpus.iter().filter_map(Card::is_behind_acs).reduce(|a, b| a || b),
        has_gpudirect: (has_ports && is_loaded("nvidia"))
            .then(|| GPUDIRECT_MODULES.into_iter().any(is_loaded)),
    }
}
