//! InfiniBand and RoCE ports, from the kernel's files.

use std::path::Path;

use crate::machine::pci::Card;
use crate::machine::{entries, file_name, read_trimmed, sysfs};
use crate::model::{NicHealth, NicIdentity, Port, PortCounters};

pub fn ports() -> Vec<NicHealth> {
    let mut ports = Vec::new();
    for folder in entries(&sysfs("class/infiniband")) {
        let card = Card::behind(&folder.join("device"));
        for port in entries(&folder.join("ports")) {
            let Ok(number) = file_name(&port).parse() else { continue };
            ports.push(NicHealth {
                nic: NicIdentity {
                    name: file_name(&folder),
                    port: number,
                    bus_id: card.as_ref().map(|card| card.bus_id.clone()),
                    model: read_trimmed(folder.join("board_id")),
                    numa_node: card.as_ref().and_then(Card::numa_node),
                },
                port: state(&port),
                counters: counters(&port),
                pcie: card.as_ref().map(Card::link_with_errors).unwrap_or_default(),
            });
        }
    }
    ports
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
    }
}

fn counters(port: &Path) -> PortCounters {
    let count = |file| read_trimmed(port.join(file))?.parse().ok();
    PortCounters {
        link_downed: count("counters/link_downed"),
        link_error_recovery: count("counters/link_error_recovery"),
        symbol_error: count("counters/symbol_error"),
        port_rcv_errors: count("counters/port_rcv_errors"),
        port_xmit_discards: count("counters/port_xmit_discards"),
        local_link_integrity_errors: count("counters/local_link_integrity_errors"),
        excessive_buffer_overrun_errors: count("counters/excessive_buffer_overrun_errors"),
        rnr_nak_retry_err: count("hw_counters/rnr_nak_retry_err"),
    }
}
