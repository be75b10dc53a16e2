//! The fields of an inventory. `docs/health.md` lists them.

use super::{Field, Measure, Peers, Source, Value, Weight};
use crate::model::{GpuHealth, Iommu, NicHealth, Readings, Run};

const CHECK_ORDER: &str = "Check it against what was ordered";
const SAME_FIRMWARE: &str = "Flash the same firmware on all of them";
const SAME_BIOS: &str = "Compare its BIOS settings with those of a good host";
const RESEAT_SWITCH: &str = "Reseat the switch's board and its cables";
const SERVICE_BOARD: &str = "Reboot. If it stays so, have the GPU or its baseboard serviced";

const PLAIN: Field = Field {
    name: "",
    phrase: "",
    unit: "",
    measure: Measure::Label,
    peers: Peers::SameGpu,
    weight: Weight::Suspect,
    check: None,
    cause: "",
    action: "",
    source: Source::Fact,
};

pub static FIELDS: &[Field] = &[
    Field {
        name: "gpu.count",
        phrase: "{} GPUs",
        measure: Measure::Amount,
        cause: "A GPU is missing from the PCI bus",
        action: "Power the host off and on; reseat the GPU if it stays missing",
        source: Source::Host(gpu_count),
        ..PLAIN
    },
    Field {
        name: "gpu.name",
        phrase: "model {}",
        peers: Peers::All,
        weight: Weight::Harmless,
        cause: "Another GPU model, whose figures are not held against the others'",
        action: CHECK_ORDER,
        source: Source::Gpu(|_, gpu| text(Some(&gpu.device.name))),
        ..PLAIN
    },
    Field {
        name: "gpu.memory_mib",
        phrase: "{} of GPU memory",
        unit: "MiB",
        measure: Measure::Size,
        cause: "Memory that is switched off, or another variant of the card",
        action: "Check the ECC mode, and have the GPU replaced if it is no setting",
        source: Source::Gpu(|_, gpu| number(gpu.device.memory_mib.map(|mib| mib as f64))),
        ..PLAIN
    },
    Field {
        name: "gpu.driver",
        phrase: "driver {}",
        measure: Measure::Version,
        cause: "Another driver",
        action: "Install the same driver on all hosts",
        ..PLAIN
    },
    Field {
        name: "gpu.vbios",
        phrase: "VBIOS {}",
        measure: Measure::Version,
        weight: Weight::Harmless,
        cause: "Other firmware, as after a repair",
        action: SAME_FIRMWARE,
        source: Source::Gpu(|_, gpu| text(gpu.device.vbios.as_ref())),
        ..PLAIN
    },
    Field {
        name: "gpu.power_limit_w",
        phrase: "power limit {}",
        unit: "W",
        measure: Measure::Amount,
        check: Some("power_limit"),
        cause: "A lower power limit",
        action: "Raise its power limit",
        source: Source::Gpu(|_, gpu| number(gpu.power.limit_w)),
        ..PLAIN
    },
    Field {
        name: "gpu.pcie_lanes",
        phrase: "{} PCIe lanes",
        measure: Measure::Amount,
        weight: Weight::Fault,
        check: Some("pcie_width"),
        cause: "A narrow PCIe link",
        action: "Reseat the GPU and its riser, and check how the BIOS splits the slot",
        source: Source::Gpu(pcie_lanes),
        ..PLAIN
    },
    Field {
        name: "gpu.pcie_uplink_gbps",
        phrase: "its PCIe switch reaches the CPU at {}",
        unit: "Gb/s",
        measure: Measure::Amount,
        peers: Peers::SamePlace,
        check: Some("pcie_uplink"),
        cause: "A slow link above the PCIe switch",
        action: RESEAT_SWITCH,
        source: Source::Gpu(|_, gpu| number(gpu.uplink.gbps)),
        ..PLAIN
    },
    Field {
        name: "gpu.numa_node",
        phrase: "NUMA node {}",
        peers: Peers::SamePlace,
        weight: Weight::Harmless,
        cause: "Another slot, or another NUMA setting",
        action: SAME_BIOS,
        source: Source::Gpu(|_, gpu| label(gpu.device.numa_node)),
        ..PLAIN
    },
    Field {
        name: "gpu.nvlinks",
        phrase: "{} NVLinks are up",
        measure: Measure::Amount,
        check: Some("nvlink"),
        cause: "NVLink down",
        action: SERVICE_BOARD,
        source: Source::Gpu(nvlinks),
        ..PLAIN
    },
    Field {
        name: "gpu.nvlink_gb_s",
        phrase: "an NVLink at {}",
        unit: "GB/s",
        measure: Measure::Size,
        check: Some("nvlink_rate"),
        cause: "An NVLink has trained below its rate",
        action: SERVICE_BOARD,
        source: Source::Gpu(|_, gpu| number(gpu.nvlink.slowest_gb_s)),
        ..PLAIN
    },
    Field {
        name: "gpu.clique",
        phrase: "NVLink clique {}",
        peers: Peers::Siblings,
        check: Some("fabric_manager"),
        cause: "The fabric manager has put it in another partition",
        action: "Check the partitions of the NVLink fabric, and reset the GPU",
        source: Source::Gpu(|_, gpu| text(gpu.fabric.clique.as_ref())),
        ..PLAIN
    },
    Field {
        name: "cpu.model",
        phrase: "CPU {}",
        weight: Weight::Harmless,
        cause: "Another kind of server",
        action: CHECK_ORDER,
        ..PLAIN
    },
    Field {
        name: "cpu.count",
        phrase: "{} CPUs",
        measure: Measure::Amount,
        peers: Peers::SameGpuAndCpu,
        cause: "CPUs are offline or withheld, or hyperthreading is off",
        action: "Compare its BIOS settings and its limits with those of a good host",
        ..PLAIN
    },
    Field {
        name: "host.memory_mib",
        phrase: "{} of host memory",
        unit: "MiB",
        measure: Measure::Size,
        peers: Peers::SameGpuAndCpu,
        cause: "DIMMs are missing, or the BIOS has switched them off",
        action: "Read the baseboard controller's log, and reseat or replace the DIMMs",
        ..PLAIN
    },
    Field {
        name: "host.numa_count",
        phrase: "{} NUMA nodes",
        peers: Peers::SameGpuAndCpu,
        cause: "Another NUMA setting",
        action: SAME_BIOS,
        source: Source::Host(|run| label(run.facts.get("host.numa_nodes")?.len())),
        ..PLAIN
    },
    Field {
        name: "host.kernel",
        phrase: "kernel {}",
        measure: Measure::Version,
        weight: Weight::Harmless,
        cause: "Another kernel",
        action: "Boot the same kernel on all hosts",
        ..PLAIN
    },
    Field {
        name: "host.iommu",
        phrase: "IOMMU {}",
        peers: Peers::SameGpuAndCpu,
        cause: "Another IOMMU setting, which changes the way between GPUs and adapters",
        action: "Compare its BIOS settings and the kernel's command line with those of a good host",
        source: Source::Host(|run| label(readings(run)?.system.iommu.map(Iommu::name))),
        ..PLAIN
    },
    Field {
        name: "host.acs",
        phrase: "ACS {}",
        peers: Peers::SameGpuAndCpu,
        check: Some("acs"),
        cause: "With ACS on, traffic between GPUs and adapters goes through the CPU",
        action: SAME_BIOS,
        source: Source::Host(|run| switch(readings(run)?.system.has_acs)),
        ..PLAIN
    },
    Field {
        name: "host.gpudirect",
        phrase: "GPUDirect RDMA {}",
        cause: "The module nvidia_peermem is loaded on only some hosts",
        action: "Load it on all hosts",
        source: Source::Host(|run| switch(readings(run)?.system.has_gpudirect)),
        ..PLAIN
    },
    Field {
        name: "nic.count",
        phrase: "{} active ports",
        measure: Measure::Amount,
        check: Some("port_down"),
        cause: "Link down",
        action: "Check its cable, its transceivers and the switch's port",
        source: Source::Host(|run| number(Some(active_ports(run)?.count() as f64))),
        ..PLAIN
    },
    Field {
        name: "nic.total_gbps",
        phrase: "{} over all active ports",
        unit: "Gb/s",
        measure: Measure::Amount,
        peers: Peers::None,
        cause: "A link is down, or has trained below its rate",
        action: "See which one with pipe health, and reseat or replace its cable",
        source: Source::Host(|run| {
            number(active_ports(run)?.filter_map(|nic| nic.port.rate_gbps).reduce(|a, b| a + b))
        }),
        ..PLAIN
    },
    Field {
        name: "nic.model",
        phrase: "model {}",
        peers: Peers::SamePlace,
        weight: Weight::Harmless,
        cause: "Another adapter, as after a repair",
        action: CHECK_ORDER,
        source: Source::Nic(|nic| text(nic.nic.model.as_ref())),
        ..PLAIN
    },
    Field {
        name: "nic.firmware",
        phrase: "firmware {}",
        measure: Measure::Version,
        peers: Peers::SamePlace,
        weight: Weight::Harmless,
        cause: "Other firmware, as after a repair",
        action: SAME_FIRMWARE,
        source: Source::Nic(|nic| text(nic.nic.firmware.as_ref())),
        ..PLAIN
    },
    Field {
        name: "nic.rate_gbps",
        phrase: "port at {}",
        unit: "Gb/s",
        measure: Measure::Amount,
        peers: Peers::SamePlace,
        check: Some("port_rate"),
        cause: "The link has trained below its rate",
        action: "Reseat or replace its cable",
        source: Source::Nic(|nic| number(nic.port.rate_gbps)),
        ..PLAIN
    },
    Field {
        name: "nic.pcie_gbps",
        phrase: "it reaches the CPU at {}",
        unit: "Gb/s",
        measure: Measure::Amount,
        peers: Peers::SamePlace,
        check: Some("nic_pcie"),
        cause: "A slow PCIe link on its way",
        action: "Reseat the adapter, and check that it is in the right slot",
        source: Source::Nic(|nic| {
            number(nic.pcie.gbps().into_iter().chain(nic.uplink.gbps).reduce(f64::min))
        }),
        ..PLAIN
    },
    Field {
        name: "nic.numa_node",
        phrase: "NUMA node {}",
        peers: Peers::SamePlace,
        weight: Weight::Harmless,
        cause: "Another slot, or another NUMA setting",
        action: SAME_BIOS,
        source: Source::Nic(|nic| label(nic.nic.numa_node)),
        ..PLAIN
    },
];

fn number(number: Option<impl Into<f64>>) -> Option<Value> {
    Some(Value::Number(number?.into()))
}

fn text(text: Option<&String>) -> Option<Value> {
    label(text.filter(|text| !text.is_empty()))
}

fn label(label: Option<impl ToString>) -> Option<Value> {
    Some(Value::Text(label?.to_string()))
}

fn switch(is_on: Option<bool>) -> Option<Value> {
    label(is_on.map(|is_on| if is_on { "on" } else { "off" }))
}

fn readings(run: &Run) -> Option<&Readings> {
    Some(&run.health.as_ref()?.before)
}

fn active_ports(run: &Run) -> Option<impl Iterator<Item = &NicHealth>> {
    Some(readings(run)?.nics.iter().filter(|nic| nic.port.is_active))
}

/// Whole cards. One that is on the bus and lost counts, as it has a check of its own.
fn gpu_count(run: &Run) -> Option<Value> {
    number(Some(readings(run)?.driver.gpus_on_bus as f64).filter(|count| *count > 0.0))
}

/// An idle GPU may narrow its link to save power, but then it also lowers the generation.
fn pcie_lanes(run: &Run, gpu: &GpuHealth) -> Option<Value> {
    let own = run.gpu_traces().filter(|trace| trace.bus_id == gpu.device.bus_id);
    let under_load = own.filter_map(|trace| trace.under_load?.pcie_width).min();
    let is_awake = gpu.state.is_busy || gpu.pcie.generation == gpu.pcie.max_generation;
    let is_full = gpu.pcie.width == gpu.pcie.max_width;
    number(under_load.or(gpu.pcie.width.filter(|_| is_awake || is_full)))
}

fn nvlinks(run: &Run, gpu: &GpuHealth) -> Option<Value> {
    match gpu.nvlink.active {
        // Such a card may only lack its bridge. The check `nvlink` knows which boards need none.
        Some(0) => None,
        Some(active) => number(Some(active)),
        None => {
            let is_partitioned = run.facts.get("gpu.partition").is_some_and(|it| it.is_true());
            let was_read = !gpu.state.has_sensor_error && gpu.state.recovery.is_none();
            let is_linked_twin = |other: &GpuHealth| {
                other.device.name == gpu.device.name && other.nvlink.active > Some(0)
            };
            let should_have_some = readings(run)?.gpus.iter().any(is_linked_twin);
            number((should_have_some && was_read && !is_partitioned).then_some(0))
        }
    }
}
