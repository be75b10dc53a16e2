//! NVIDIA GPUs, through `nvidia-smi`.

pub mod libraries;
mod mig;
pub mod readings;
pub mod smi;
pub mod topology;

use std::time::Duration;

use super::gpu::{self, Device, Gpus, Sight, Vendor};
use super::pci::{self, Card};
use super::{can_open, devfs, entries, number_in_name};
use crate::error::{Error, Result};
use crate::model::{GpuProblem, ProblemKind};
use smi::Cells;

/// Drivers before 510 have no `compute_cap`.
const FIELDS: [&str; 7] =
    ["index", "uuid", "pci.bus_id", "compute_cap", "memory.total", "driver_version", "name"];

pub fn probe(limit: Duration, sight: Sight) -> Result<Option<Gpus>> {
    if smi::program().is_none() {
        if pci::nvidia_gpus().is_empty() {
            return Ok(None);
        }
        return Err(Error::failed("this machine has an NVIDIA GPU, but no nvidia-smi on the PATH"));
    }
    let (output, fields) = smi::ask("gpu", &FIELDS, limit)?;
    let mut whole_gpus = Vec::new();
    let mut driver = None;
    for row in smi::rows(smi::answer(&output)?, &fields) {
        let unread = || Error::failed(format!("nvidia-smi said: {}", row.line));
        whole_gpus.push(device(&row).filter(|_| row.reaches("name")).ok_or_else(unread)?);
        driver = driver.or(row.text("driver_version").map(String::from));
    }
    let mut problems = missing(&whole_gpus);
    if output.code == Some(smi::CORRUPT_INFOROM) {
        problems.push(GpuProblem::on_host(ProblemKind::CorruptInforom));
    }
    let instances = mig::instances(&whole_gpus, limit)?;
    let devices = as_cuda_sees(whole_gpus, instances, sight);
    Ok(Some(Gpus { vendor: Vendor::Nvidia, driver, devices, problems, ..Gpus::default() }))
}

fn device(row: &Cells) -> Option<Device> {
    let bus_id = pci::bus_id(row.text("pci.bus_id").unwrap_or_default());
    let capability = row.text("compute_cap");
    Some(Device {
        index: row.number("index")?,
        uuid: row.text("uuid").map(String::from),
        numa_node: Card::at(&bus_id).numa_node(),
        bus_id,
        arch: capability.map(|text| format!("sm_{}", text.replace('.', ""))),
        memory_mib: row.number("memory.total"),
        name: row.text("name").unwrap_or_default().to_owned(),
        ..Device::default()
    })
}

/// The devices that a step can use, the one that CUDA takes for its first in front.
fn as_cuda_sees(mut whole_gpus: Vec<Device>, instances: Vec<Device>, sight: Sight) -> Vec<Device> {
    // Steps get the bus order unless the caller has chosen CUDA's own, whose rule is not published.
    if std::env::var("CUDA_DEVICE_ORDER").as_deref() == Ok("FASTEST_FIRST") {
        whole_gpus.sort_by_key(|gpu| std::cmp::Reverse((gpu.sm(), gpu.memory_mib)));
    }
    let Some(list) = sight.variable("CUDA_VISIBLE_DEVICES") else {
        whole_gpus.retain(|gpu| instances.iter().all(|one| one.parent != Some(gpu.index)));
        return [instances, whole_gpus].concat();
    };
    let find = |entry: &str| {
        if entry.starts_with("MIG-") {
            return mig::named(entry, &whole_gpus, &instances);
        }
        let gpu = gpu::named(entry, &whole_gpus)?;
        Some(instances.iter().find(|one| one.parent == Some(gpu.index)).unwrap_or(gpu))
    };
    list.split(',').map(str::trim).map_while(find).cloned().collect()
}

/// The GPUs that the machine has and the driver does not list.
fn missing(listed: &[Device]) -> Vec<GpuProblem> {
    let mut unlisted = pci::nvidia_gpus();
    unlisted.retain(|card| listed.iter().all(|device| device.bus_id != card.bus_id));
    if is_confined_to(listed.len()) {
        unlisted.retain(|card| card.driver().as_deref() != Some("nvidia"));
    }
    let lost = GpuProblem::on_host(ProblemKind::Lost);
    if !unlisted.is_empty() {
        let of_card = |card: Card| GpuProblem { bus_id: Some(card.bus_id), ..lost.clone() };
        return unlisted.into_iter().map(of_card).collect();
    }
    let (Some(first), Some(last)) = (listed.first(), listed.last()) else { return Vec::new() };
    let gaps = (first.index..last.index).filter(|gap| listed.iter().all(|it| it.index != *gap));
    gaps.map(|index| GpuProblem { device: Some(index), ..lost.clone() }).collect()
}

/// Whether a container or a job's cgroup gives this process just so many of the machine's GPUs. A GPU
/// that has failed keeps its device file.
fn is_confined_to(count: usize) -> bool {
    let mut files = entries(&devfs(""));
    files.retain(|path| number_in_name::<u32>(path, "nvidia").is_some() && can_open(path));
    count > 0 && files.len() == count
}
