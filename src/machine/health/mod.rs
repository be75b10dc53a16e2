//! Reads what the GPUs, the network ports and the kernel log say about this host. It judges nothing.

mod amd;
mod kernel_log;
mod nvidia;
mod nvlink;
mod system;

pub mod rdma;

use itertools::Itertools;

use super::gpu::{Gpus, Vendor};
use super::pci::{self, Card};
use crate::error::Result;
use crate::model::{GpuHealth, GpuIdentity, GpuState, ProblemKind, Readings, Xid};

/// Whether the host has a GPU, in whatever state, or a port.
pub fn has_parts(probed: Result<&Gpus>) -> bool {
    let has_none = probed.is_ok_and(|gpus| gpus.devices.is_empty() && gpus.problems.is_empty());
    !has_none || !rdma::ports().is_empty()
}

/// Takes one look. `probed` is what the driver listed when the run began.
pub fn read(probed: Result<&Gpus>) -> Readings {
    let mut readings =
        Readings { at: super::steady_time(), nics: rdma::ports(), ..Readings::default() };
    let is_nvidia = match probed {
        Ok(gpus) => {
            read_gpus(gpus, &mut readings);
            gpus.vendor == Vendor::Nvidia || (gpus.devices.is_empty() && !gpus.problems.is_empty())
        }
        Err(error) => {
            readings.driver.error = Some(error.headline());
            readings.driver.gpus_on_bus = pci::nvidia_gpus().len();
            true
        }
    };
    let log = kernel_log::read();
    let cards = readings.gpus.iter().filter(|gpu| !gpu.state.is_lost);
    let cards = Vec::from_iter(cards.map(|gpu| Card::at(&gpu.device.bus_id)));
    readings.system = system::read(&cards, !readings.nics.is_empty(), log.as_ref().ok());
    match log {
        Ok(log) if is_nvidia => readings.xids = own_xids(log.xids, &readings),
        Ok(_) => {}
        Err(error) => {
            let what = if is_nvidia { "Xid errors and machine checks" } else { "machine checks" };
            readings.unread.push(format!("{what} ({})", error.headline()));
        }
    }
    readings
}

fn read_gpus(gpus: &Gpus, readings: &mut Readings) {
    let cards = Vec::from_iter(gpus.devices.iter().unique_by(|device| &device.bus_id));
    for device in &cards {
        let identity = GpuIdentity {
            index: Some(device.parent.unwrap_or(device.index)),
            bus_id: device.bus_id.clone(),
            name: device.name.clone(),
            uuid: device.parent_uuid.clone().or(device.uuid.clone()),
            numa_node: device.numa_node,
            ..GpuIdentity::default()
        };
        readings.gpus.push(GpuHealth { device: identity, ..GpuHealth::default() });
    }
    match gpus.vendor {
        Vendor::Nvidia => {
            let outcome = nvidia::read(gpus, readings);
            readings.driver.error = outcome.err().map(|error| error.headline());
        }
        Vendor::Amd => {
            for (health, device) in readings.gpus.iter_mut().zip(cards) {
                amd::read(device, health);
            }
        }
        Vendor::None => {}
    }

    for problem in &gpus.problems {
        readings.driver.has_corrupt_inforom |= problem.kind == ProblemKind::CorruptInforom;
        if problem.kind == ProblemKind::Lost {
            let bus_id = problem.bus_id.clone().unwrap_or_default();
            readings.gpus.push(GpuHealth {
                device: GpuIdentity { bus_id, ..GpuIdentity::default() },
                state: GpuState { is_lost: true, ..GpuState::default() },
                ..GpuHealth::default()
            });
        }
    }
    for lost in readings.gpus.iter_mut().filter(|gpu| gpu.state.is_lost) {
        lost.device.index = None;
    }
    readings.driver.gpus_on_bus = readings.gpus.len();
    readings.driver.gpus_answering = readings.gpus.iter().filter(|gpu| !gpu.state.is_lost).count();
}

/// The log is the whole machine's. A job or container that has some of its GPUs answers only for those.
fn own_xids(mut xids: Vec<Xid>, readings: &Readings) -> Vec<Xid> {
    let is_ours = |bus_id: &str| {
        readings.gpus.is_empty() || readings.gpus.iter().any(|gpu| gpu.device.bus_id == bus_id)
    };
    let is_gone = |bus_id: &str| !Card::at(bus_id).folder.exists();
    xids.retain(|xid| xid.is_of_switch || is_ours(&xid.bus_id) || is_gone(&xid.bus_id));
    xids
}
