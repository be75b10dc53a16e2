//! The faults that the tests plant on a simulated node of four H100s with two InfiniBand ports.

pub struct Fault {
    /// A script that runs in the node's folder. What it writes to `during` runs in the measurement.
    pub plant: &'static str,
    pub severity: &'static str,
    /// The start of the finding's text, and something further in it.
    pub part: &'static str,
    pub cause: &'static str,
}

/// Shell functions for the scripts.
pub const FUNCTIONS: &str = r#"
    gpu() { echo "$3" >"gpus/$1/$2"; }
    port() { echo "$3" >"sys/class/infiniband/mlx5_$1/ports/1/$2"; }
    pci() { echo "$3" >"sys/bus/pci/devices/0000:$1:00.0/$2"; }
    log() { echo "4,900,99000000,-;$*" >>kmsg; }
    xid() { log "NVRM: Xid (PCI:0000:1$1:00): $2, pid=1234, name=python3, $3"; }
    later() { printf '%q ' "$@" >>during; echo >>during; }
"#;

const GPU: &str = "GPU 2, 0000:12:00.0";
const NIC: &str = "NIC mlx5_1";

const fn fault(plant: &'static str, part: &'static str, cause: &'static str) -> Fault {
    Fault { plant, severity: "fault", part, cause }
}

const fn suspect(plant: &'static str, part: &'static str, cause: &'static str) -> Fault {
    Fault { plant, severity: "suspect", part, cause }
}

/// Those that one look at an idle node shows.
#[rustfmt::skip]
pub const AT_REST: &[Fault] = &[
    fault("gpu 2 lost ''", "GPU 0000:12:00.0: 3 of 4 GPUs answer", "The GPU is lost"),
    fault("gpu 2 lost ''; xid 2 79 'GPU has fallen off the bus.'", "GPU 0000:12:00.0: 3 of 4 GPUs answer", "Xid 79: off the bus"),
    fault("gpu 2 lost ''; log 'NVRM: GPU 0000:12:00.0: GPU has fallen off the bus.'", "GPU 0000:12:00.0", "Xid 79"),
    fault("gpu 2 gpu_recovery_action Reset", GPU, "requires a reset"),
    fault("gpu all gpu_recovery_action unknown; gpu all reset_status.reset_required No; gpu 2 reset_status.reset_required Yes", GPU, "requires a reset"),
    suspect("gpu 2 temperature.gpu '[Unknown Error]'", GPU, "unknown error"),
    suspect("gpu 2 ecc.mode.current Disabled", GPU, "ECC is off"),
    suspect("gpu 2 ecc.mode.pending Disabled", GPU, "after the next reset"),
    fault("gpu 2 ecc.errors.uncorrected.volatile.total 2", GPU, "since the driver was loaded: 2"),
    suspect("gpu 2 ecc.errors.uncorrected.aggregate.sram 1", GPU, "Failing SRAM"),
    fault("gpu 2 ecc.errors.uncorrected.aggregate.sram.thresholdExceeded Yes", GPU, "Replace the GPU"),
    suspect("gpu 2 ecc.errors.corrected.aggregate.sram 20000", GPU, "corrected ECC errors"),
    fault("gpu 2 remapped_rows.pending Yes", GPU, "remapping is pending"),
    fault("gpu 2 remapped_rows.failure Yes", GPU, "remapping has failed"),
    fault("xid 2 48 'An uncorrectable double bit error'", GPU, "Xid 48: uncorrected memory error. Drain"),
    fault("xid 2 64 'Row remapper failed'", GPU, "Xid 64"),
    fault("xid 2 74 'NVLink: fatal error'", GPU, "Xid 74"),
    fault("xid 2 119 'Timeout waiting for RPC'", GPU, "Xid 119"),
    fault("xid 2 54 'Auxiliary power'", GPU, "power cables"),
    fault("xid 2 149 'NETIR_LINK_EVT Fatal XC0 i0 Link 02'", GPU, "Xid 149"),
    suspect("xid 2 145 'RLW_SRC_TRACK Nonfatal XC0 i0 Link 02'", GPU, "not fatal"),
    fault("xid 2 154 'GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)'", GPU, "reboot it"),
    suspect("xid 2 999 'new'", GPU, "Xid 999"),
    fault("log 'nvidia-nvswitch0: SXid (PCI:0000:c3:00.0): 20034, Fatal, Link 30 LTSSM Fault Up'", "1 line on 0000:c3:00.0", "SXid 20034: fatal"),
    fault("gpu 2 pcie.link.width.current 8", GPU, "PCIe link x8 of x16. Reseat"),
    fault("pci 12 ../aer_dev_fatal 'TOTAL_ERR_FATAL 1'", GPU, "fatal PCIe errors"),
    fault("gpu 2 nvlinks_down 2", GPU, "16 of its 18 NVLinks"),
    fault("gpu 2 nvlinks_down 18", GPU, "none of its NVLinks"),
    suspect("gpu 2 nvlinks 16", GPU, "16 NVLinks are up, where its peers have 18"),
    suspect("gpu 2 nvlinks 0", GPU, "0 NVLinks are up, where its peers have 18"),
    fault("xid 2 149 'Fatal XC0 Link 02'; xid 2 149 'Nonfatal XC0 Link 03'", GPU, "Link 02"),
    fault("gpu 2 fabric.state 'In Progress'", GPU, "fabric manager"),
    suspect("gpu 2 power.limit 500.00", GPU, "Power limit 500 W of 700 W"),
    suspect("port 1 state '1: DOWN'; port 1 phys_state '2: Polling'; port 1 counters/link_downed 1", NIC, "Link down"),
    suspect("port 1 counters/symbol_error 65535", NIC, "Clear the counters"),
    suspect("port 1 counters/link_downed 255", NIC, "Clear the counters"),
    fault("port 1 state '2: INIT'", NIC, "subnet manager"),
    fault("port 1 rate '100 Gb/sec (1X NDR)'", NIC, "Port at 100 Gb/s, 1X"),
    fault("pci 31 current_link_width 8", NIC, "PCIe link x8 of x16"),
];

/// Those that show only under load, or as a rise.
#[rustfmt::skip]
pub const IN_A_RUN: &[Fault] = &[
    fault("gpu 2 load/pcie.link.width.current 8", GPU, "PCIe link x8 of x16"),
    fault("gpu 2 pcie.link.gen.current 3", GPU, "generation 3 of 5"),
    suspect("gpu 2 load/clocks_throttle_reasons.active 0x48; gpu 2 load/temperature.gpu 91", GPU, "Thermal slowdown, 91 °C"),
    suspect("gpu 2 load/clocks_throttle_reasons.active 0x88", GPU, "Power brake"),
    suspect("gpu 2 load/clocks_throttle_reasons.active 0x8", GPU, "Hardware slowdown"),
    suspect("gpu 2 load/clocks_throttle_reasons.active 0x0; gpu 2 load/clocks.sm 1005", GPU, "Clock held at 1005 of 1980 MHz"),
    suspect("later gpu 2 pcie_replays 5000", GPU, "5000 PCIe replays"),
    suspect("later pci 12 aer_dev_correctable 'TOTAL_ERR_COR 9000'", GPU, "9000 corrected errors"),
    suspect("later gpu 2 nvlink_errors 3", GPU, "3 NVLink errors"),
    suspect("later gpu 2 ecc.errors.corrected.volatile.total 50000", GPU, "50000 of them in this run"),
    fault("later xid 2 95 Uncontained", GPU, "Xid 95"),
    fault("later port 1 state '1: DOWN'; later port 1 phys_state '2: Polling'", NIC, "went DOWN"),
    fault("later port 1 counters/link_downed 2", NIC, "flapping"),
    fault("later port 1 counters/symbol_error 500", NIC, "symbol_error rose by 500"),
    fault("later port 1 counters/local_link_integrity_errors 1", NIC, "A faulty link"),
    suspect("later port 1 counters/port_rcv_errors 90000", NIC, "port_rcv_errors by 90000"),
];

/// Those that show only against other nodes.
#[rustfmt::skip]
pub const AGAINST_PEERS: &[Fault] = &[
    suspect("gpu 3 lost ''; rm sys/bus/pci/devices/0000:13:00.0", "3 GPUs, where its peers have 4", "missing from the PCI bus"),
    suspect("gpu all driver_version 535.104.05", "driver 535.104.05, against 560.35.03", "An older driver"),
    suspect("gpu 2 power.limit 600.00; gpu 2 power.default_limit 600.00", GPU, "power limit 600 W, where its peers have 700 W"),
    suspect("port 1 state '1: DOWN'; port 1 phys_state '2: Polling'", NIC, "1 active ports, where its peers have 2"),
    suspect("port 1 rate '200 Gb/sec (4X HDR)'", NIC, "port at 200 Gb/s, where its peers have 400"),
];

/// None of these is a fault.
pub const HEALTHY: &[&str] = &[
    "true",
    // Cards without NVLink, and PCIe cards without bridges.
    "gpu all nvlinks 0",
    "gpu all name 'NVIDIA H100 PCIe'; gpu all nvlinks 12; gpu all nvlinks_down 12",
    // An idle link that saves power.
    "gpu all pcie.link.gen.current 1; gpu all pcie.link.width.current 8
     gpu all load/pcie.link.gen.current 5; gpu all load/pcie.link.width.current 16",
    // A virtual machine.
    "rm sys/devices/*/*/{.,0*}/aer_*; for file in current max; do pci 31 ${file}_link_width 0; pci 31 ${file}_link_speed Unknown; done",
    // An old driver, and a card without ECC.
    "for field in gpu_recovery_action fabric.state fabric.status ecc.errors.uncorrected.aggregate.sram.thresholdExceeded; do gpu all $field unknown; done",
    "for field in mode.{current,pending} errors.{,un}corrected.{volatile.total,aggregate.{total,sram}}; do gpu all ecc.$field '[N/A]'; done",
    "gpu all fabric.state Completed; gpu all fabric.status Success",
    // Old counts that do not rise.
    "gpu 2 pcie_replays 9000; gpu 2 nvlink_errors 4; port 1 counters/symbol_error 900; port 1 counters/link_downed 3
     gpu 2 ecc.errors.corrected.volatile.total 12; gpu 2 ecc.errors.uncorrected.aggregate.total 1; gpu 2 remapped_rows.uncorrectable 1",
    // Programs' own faults, a demand that was lifted, and an error before the driver was last loaded.
    "xid 2 13 'Graphics Exception'; xid 2 31 'MMU Fault'; xid 2 43 'Ch 00000008'",
    "xid 2 154 'GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)'",
    "xid 2 48 old; log 'NVRM: loading NVIDIA UNIX x86_64 Kernel Module  560.35.03'",
    "log 'nvidia-nvswitch0: SXid (PCI:0000:c3:00.0): 12028, Non-fatal, Link 32 egress non-posted PRIV error'",
    "rm kmsg",
];
