//! The GPUs that this process can see, whoever made them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{amd, nvidia, read_trimmed, sysfs};
use crate::error::{Exit, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    Nvidia,
    Amd,
    #[default]
    None,
}

#[derive(Clone, Default)]
pub struct Gpus {
    pub vendor: Vendor,
    pub driver: Option<String>,
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Device {
    /// As the vendor's tool counts, over all the machine's GPUs.
    pub index: usize,
    pub uuid: Option<String>,
    pub bus_id: String,
    pub numa_node: Option<u32>,
    pub name: String,
    pub arch: Option<String>,
    pub memory_mib: Option<u64>,
    /// Where the kernel keeps an AMD GPU's readings.
    #[serde(skip)]
    pub folder: std::path::PathBuf,
    /// How the kernel names an AMD GPU in its list of processes.
    #[serde(skip)]
    pub kernel_id: Option<String>,
}

/// One look at one GPU. What the GPU does not report is absent.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub clock_mhz: Option<f64>,
    pub memory_clock_mhz: Option<f64>,
    pub power_w: Option<f64>,
    pub power_limit_w: Option<f64>,
    pub temperature_c: Option<f64>,
    pub memory_used_mib: Option<f64>,
    pub throttle: Vec<Throttle>,
    pub ecc_corrected: Option<u64>,
    pub ecc_uncorrected: Option<u64>,
}

/// Why a GPU holds its clock down. Reasons that are harmless or chosen are left out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Throttle {
    PowerCap,
    Thermal,
    HardwareSlowdown,
    PowerBrake,
    #[serde(untagged)]
    Other(String),
}

/// A process that has a GPU open.
pub struct Client {
    pub pid: i32,
    pub name: String,
}

impl Gpus {
    pub fn probe(limit: Duration) -> Result<Gpus> {
        let found = match (nvidia::probe(limit), amd::probe) {
            (Ok(None), amd) => amd()?,
            (Err(error), amd) => Some(amd()?.ok_or_else(|| {
                let error = error.during("cannot learn about the GPUs");
                if error.exit == Exit::Failed { error.with_exit(Exit::Lacking) } else { error }
            })?),
            (Ok(nvidia), _) => nvidia,
        };
        Ok(found.filter(|gpus| !gpus.devices.is_empty()).unwrap_or_default())
    }

    /// A reading for each device, in order.
    pub fn read(&self) -> Result<Vec<Reading>> {
        match self.vendor {
            Vendor::Nvidia => nvidia::read(&self.devices),
            _ => Ok(self.devices.iter().map(amd::read).collect()),
        }
    }

    pub fn clients(&self) -> Result<Vec<Client>> {
        match self.vendor {
            Vendor::Nvidia => nvidia::clients(&self.devices),
            _ => Ok(amd::clients(&self.devices)),
        }
    }
}

pub(super) fn numa_node(bus_id: &str) -> Option<u32> {
    read_trimmed(sysfs("bus/pci/devices").join(bus_id).join("numa_node"))?.parse().ok()
}

/// Applies a variable such as `CUDA_VISIBLE_DEVICES`: positions or UUIDs, up to the first bad one.
pub(super) fn visible(all: Vec<Device>, variable: &str) -> Vec<Device> {
    let Ok(list) = std::env::var(variable) else { return all };
    let find = |entry: &str| match entry.parse::<usize>() {
        Ok(position) => all.get(position).cloned(),
        // A MIG instance has a UUID of its own, which the GPUs' list does not show.
        Err(_) if entry.starts_with("MIG-") => {
            Some(Device { uuid: Some(entry.to_owned()), ..all.first()?.clone() })
        }
        Err(_) => {
            let is_it = |uuid: &String| entry.len() > "GPU-".len() && uuid.starts_with(entry);
            all.iter().find(|device| device.uuid.as_ref().is_some_and(is_it)).cloned()
        }
    };
    list.split(',').map(str::trim).map_while(find).collect()
}
