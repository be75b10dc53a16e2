//! The parts of a host that a finding can name.

use std::fmt::{self, Display};

use crate::model::{Cell, GpuHealth, HostGroup, KeyRole};
use crate::table::{Row, Table};

/// The part of a host that a finding is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Gpu(Gpu),
    Nic(String),
    /// The way between hosts that ran a step together.
    Link(HostGroup),
    /// A switch, a rail or a set of hosts, in words.
    Fabric(String),
}

/// What is known of a GPU's identity. A lost GPU has no number, as those after it shift.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Gpu {
    pub device: Option<usize>,
    pub bus_id: Option<String>,
    pub uuid: Option<String>,
    pub serial: Option<String>,
}

impl From<&GpuHealth> for Gpu {
    fn from(GpuHealth { device, .. }: &GpuHealth) -> Gpu {
        Gpu {
            device: device.index,
            bus_id: Some(device.bus_id.clone()).filter(|bus_id| !bus_id.is_empty()),
            uuid: device.uuid.clone(),
            serial: device.serial.clone(),
        }
    }
}

impl Part {
    pub fn gpu(device: Option<usize>, bus_id: Option<&str>) -> Part {
        Part::Gpu(Gpu { device, bus_id: bus_id.map(String::from), ..Gpu::default() })
    }

    /// The GPU or the NIC that a row's keys name.
    pub fn in_row(table: &Table, row: &Row) -> Option<Part> {
        let cell = |role| Some(&row.keys[table.key_with(role)?]);
        if let Some(Cell::Whole(device @ 0..)) = cell(KeyRole::Gpu) {
            let bus_id = cell(KeyRole::BusId).map(Cell::to_string);
            return Some(Part::gpu(Some(*device as usize), bus_id.as_deref()));
        }
        let nic = cell(KeyRole::Nic).filter(|name| **name != Cell::Missing)?;
        Some(Part::Nic(nic.to_string()))
    }
}

impl Display for Part {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Part::Gpu(gpu) => match (gpu.device, &gpu.bus_id) {
                (Some(device), Some(bus_id)) => write!(out, "GPU {device}, {bus_id}"),
                (None, Some(bus_id)) => write!(out, "GPU {bus_id}"),
                (Some(device), None) => write!(out, "device {device}"),
                (None, None) => out.write_str("a GPU"),
            },
            Part::Nic(name) => write!(out, "NIC {name}"),
            Part::Fabric(words) => out.write_str(words),
            Part::Link(hosts) => write!(out, "link {}", crate::hostlist::brief(hosts.names())),
        }
    }
}
