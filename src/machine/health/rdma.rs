//! InfiniBand and RoCE ports, from the kernel's files.

use std::path::Path;

use crate::machine::pci::Card;
use crate::machine::{entries, file_name, read_number, read_trimmed, sysfs};
use crate::model::{NicHealth, NicIdentity, Port, PortCounters};

/// The adapters through which an HGX B200 or B300 manages its NVSwitches.
const SWITCH_MANAGERS: [&str; 2] = ["MT_0000001121", "NVD0000000079"];
/// An adapter has no more connectors. One that lists more ports stands for its virtual functions with the others.
const MOST_CONNECTORS: usize = 4;

/// The ports that can carry a program's traffic.
pub fn ports() -> Vec<NicHealth> {
    let mut ports = Vec::new();
    for folder in entries(&sysfs("class/infiniband")) {
        let card = Card::behind(&folder.join("device"));
        if manages_switches(&folder, card.as_ref()) || is_plane(&folder) {
            continue;
        }
        let listed = entries(&folder.join("ports"));
        for port in &listed {
            let Ok(number) = file_name(port).parse() else { continue };
            let mut state = state(port);
            // Nothing has taken such a function yet.
            let is_idle = !state.is_active && card.as_ref().is_some_and(Card::is_virtual_function);
            if is_idle || number > 1 && listed.len() > MOST_CONNECTORS {
                continue;
            }
            let is_ethernet = state.link_layer.as_deref() == Some("Ethernet");
            state.has_lost_link = is_ethernet && !state.is_active && has_had_link(&folder, number);
            ports.push(NicHealth {
                nic: NicIdentity {
                    name: file_name(&folder),
                    port: number,
                    bus_id: card.as_ref().map(|card| card.bus_id.clone()),
                    model: read_trimmed(folder.join("board_id")),
                    firmware: read_trimmed(folder.join("fw_ver")),
                    numa_node: card.as_ref().and_then(Card::numa_node),
                },
                port: state,
                counters: counters(port),
                uplink: card.as_ref().map(Card::uplink).unwrap_or_default(),
                pcie: card.as_ref().map(Card::link_with_errors).unwrap_or_default(),
            });
        }
    }
    ports
}

fn manages_switches(device: &Path, card: Option<&Card>) -> bool {
    let is_known =
        read_trimmed(device.join("board_id")).is_some_and(|id| SWITCH_MANAGERS.contains(&&*id));
    // The product data is slow to read, and only root may. These adapters have two lanes.
    let narrow = card.filter(|card| card.link().width.is_some_and(|lanes| lanes <= 2));
    let data = narrow.and_then(|card| std::fs::read(card.folder.join("vpd")).ok());
    is_known || data.is_some_and(|data| String::from_utf8_lossy(&data).contains("SMDL=SW_MNG"))
}

/// The planes of an XDR port are a second device of its card, which programs cannot open.
fn is_plane(device: &Path) -> bool {
    let for_programs = entries(&device.join("device/infiniband_verbs"));
    let names = Vec::from_iter(for_programs.iter().filter_map(|it| read_trimmed(it.join("ibdev"))));
    !names.is_empty() && !names.contains(&file_name(device))
}

/// Whether a port's Ethernet interface is switched on and has had a carrier. The port itself says
/// `Disabled` whatever has brought it down.
fn has_had_link(device: &Path, port: u32) -> bool {
    const SWITCHED_ON: u32 = 1;
    entries(&device.join("device/net")).iter().any(|interface| {
        let number = |file| read_number::<u32>(interface.join(file));
        let flags = read_trimmed(interface.join("flags")).unwrap_or_default();
        let flags = u32::from_str_radix(flags.trim_start_matches("0x"), 16).unwrap_or(0);
        number("dev_port").unwrap_or(0) + 1 == port
            && flags & SWITCHED_ON != 0
            && number("carrier_up_count") > Some(0)
    })
}

/// The active InfiniBand ports, or where there is none the active RoCE ports. Beside InfiniBand, an
/// Ethernet port is usually that of the management network.
pub fn usable_ports() -> Vec<String> {
    let all = ports();
    let active = |layer: &str| -> Vec<String> {
        let of_layer = all.iter().filter(|it| it.port.link_layer.as_deref() == Some(layer));
        of_layer.filter(|it| it.port.is_active).map(|it| it.nic.label()).collect()
    };
    let infiniband = active("InfiniBand");
    if infiniband.is_empty() { active("Ethernet") } else { infiniband }
}

fn state(port: &Path) -> Port {
    // Like `4: ACTIVE`.
    let word = |file| Some(read_trimmed(port.join(file))?.rsplit(": ").next()?.to_owned());
    // Like `400 Gb/sec (4X NDR)`.
    let rate = read_trimmed(port.join("rate")).unwrap_or_default();
    let lanes = rate.split_once('(').and_then(|(_, rest)| rest.split_once('X'));
    let state = word("state");
    Port {
        is_active: state.as_deref() == Some("ACTIVE"),
        state,
        physical_state: word("phys_state"),
        link_layer: word("link_layer"),
        rate_gbps: rate.split(' ').next().and_then(|number| number.parse().ok()),
        lanes: lanes.and_then(|(number, _)| number.parse().ok()),
        has_lost_link: false,
    }
}

fn counters(port: &Path) -> PortCounters {
    let count = |file| read_number(port.join(file));
    PortCounters {
        link_downed: count("counters/link_downed"),
        link_error_recovery: count("counters/link_error_recovery"),
        symbol_error: count("counters/symbol_error"),
        port_rcv_errors: count("counters/port_rcv_errors"),
        port_xmit_discards: count("counters/port_xmit_discards"),
        local_link_integrity_errors: count("counters/local_link_integrity_errors"),
        excessive_buffer_overrun_errors: count("counters/excessive_buffer_overrun_errors"),
        rnr_nak_retry_err: count("hw_counters/rnr_nak_retry_err"),
        req_rnr_retries_exceeded: count("hw_counters/req_rnr_retries_exceeded"),
    }
}
