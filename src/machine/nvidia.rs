//! NVIDIA GPUs, through `nvidia-smi`. NVML would not load into a static binary, and a call to it
//! that hangs could not be abandoned.

use std::time::Duration;

use super::gpu::{self, Client, Device, Gpus, Reading, Throttle, Vendor};
use super::{read_trimmed, sysfs};
use crate::error::{Error, Result};
use crate::process::Tool;

const READING_LIMIT: Duration = Duration::from_secs(5);

/// A line for each GPU or process, with a cell for each field unless the tool has no value for it.
fn query(subject: &str, fields: &str, limit: Duration) -> Result<Vec<Vec<Option<String>>>> {
    let arguments = [format!("--query-{subject}={fields}"), "--format=csv,noheader,nounits".into()];
    let text = Tool::new("nvidia-smi", arguments).within(limit).read()?;
    let width = fields.split(',').count();
    let cell = |cell: &str| (!cell.starts_with('[') && cell != "N/A").then(|| cell.to_owned());
    let row = |line: &str| {
        let cells: Vec<_> = line.splitn(width, ',').map(str::trim).map(cell).collect();
        let is_whole = cells.len() == width;
        is_whole.then_some(cells).ok_or_else(|| Error::failed(format!("nvidia-smi said: {line}")))
    };
    text.lines().filter(|line| !line.trim().is_empty()).map(row).collect()
}

fn number<T: std::str::FromStr>(cell: &Option<String>) -> Option<T> {
    cell.as_ref()?.parse().ok()
}

pub fn probe(limit: Duration) -> Result<Option<Gpus>> {
    if which::which("nvidia-smi").is_err() {
        return match has_card() {
            true => {
                Err(Error::failed("this machine has an NVIDIA GPU, but no nvidia-smi on the PATH"))
            }
            false => Ok(None),
        };
    }
    let fields = "index,uuid,pci.bus_id,compute_cap,memory.total,driver_version,name";
    // Drivers before 510 have no `compute_cap`, and one unknown field fails the whole query.
    let rows = match query("gpu", fields, limit) {
        Err(error) if error.headline().contains("compute_cap") => {
            query("gpu", &fields.replace("compute_cap", "name"), limit)?
        }
        rows => rows?,
    };
    let device = |row: &Vec<Option<String>>| {
        let bus_id = row[2].as_deref().unwrap_or_default().to_lowercase();
        // The tool writes the domain with eight digits, and the kernel with four.
        let bus_id = bus_id.strip_prefix("0000").filter(|id| id.len() == 12).unwrap_or(&bus_id);
        let capability = row[3].as_ref().filter(|text| text.parse::<f64>().is_ok());
        Ok(Device {
            index: number(&row[0])
                .ok_or_else(|| Error::failed("nvidia-smi gave a GPU no index"))?,
            uuid: row[1].clone(),
            numa_node: gpu::numa_node(bus_id),
            bus_id: bus_id.to_owned(),
            arch: capability.map(|text| format!("sm_{}", text.replace('.', ""))),
            memory_mib: number(&row[4]),
            name: row[6].clone().unwrap_or_default(),
            ..Device::default()
        })
    };
    let devices =
        gpu::visible(rows.iter().map(device).collect::<Result<_>>()?, "CUDA_VISIBLE_DEVICES");
    let driver = rows.first().and_then(|row| row[5].clone());
    Ok(Some(Gpus { vendor: Vendor::Nvidia, driver, devices }))
}

fn has_card() -> bool {
    let mut devices = std::fs::read_dir(sysfs("bus/pci/devices")).into_iter().flatten().flatten();
    devices.any(|device| {
        let read = |name| read_trimmed(device.path().join(name)).unwrap_or_default();
        read("vendor") == "0x10de" && read("class").starts_with("0x03")
    })
}

pub fn read(devices: &[Device]) -> Result<Vec<Reading>> {
    // Newer drivers call the throttle reasons event reasons, but still answer to the old name.
    let fields = "index,clocks.sm,clocks.mem,power.draw,power.limit,temperature.gpu,memory.used,\
        clocks_throttle_reasons.active,ecc.errors.corrected.volatile.total,\
        ecc.errors.uncorrected.volatile.total";
    let rows = query("gpu", fields, READING_LIMIT)?;
    let reading = |device: &Device| {
        let row = rows.iter().find(|row| number(&row[0]) == Some(device.index));
        let row = row.ok_or_else(|| Error::failed(format!("GPU {} is gone", device.index)))?;
        let mask =
            row[7].as_ref().and_then(|hex| u64::from_str_radix(hex.strip_prefix("0x")?, 16).ok());
        Ok(Reading {
            clock_mhz: number(&row[1]),
            memory_clock_mhz: number(&row[2]),
            power_w: number(&row[3]),
            power_limit_w: number(&row[4]),
            temperature_c: number(&row[5]),
            memory_used_mib: number(&row[6]),
            throttle: throttle_reasons(mask.unwrap_or(0)),
            ecc_corrected: number(&row[8]),
            ecc_uncorrected: number(&row[9]),
        })
    };
    devices.iter().map(reading).collect()
}

fn throttle_reasons(mask: u64) -> Vec<Throttle> {
    let bits = (0..64).map(|shift| mask & 1 << shift);
    let reason = |bit| match bit {
        // Not set; idle; application clocks; sync boost; display.
        0 | 0x1 | 0x2 | 0x10 | 0x100 => None,
        0x4 => Some(Throttle::PowerCap),
        0x8 => Some(Throttle::HardwareSlowdown),
        0x20 | 0x40 => Some(Throttle::Thermal),
        0x80 => Some(Throttle::PowerBrake),
        other => Some(Throttle::Other(format!("{other:#x}"))),
    };
    bits.filter_map(reason).collect()
}

pub fn clients(devices: &[Device]) -> Result<Vec<Client>> {
    let mut rows = query("compute-apps", "gpu_uuid,pid,process_name", READING_LIMIT)?;
    rows.retain(|row| devices.iter().any(|device| device.uuid == row[0]));
    let client = |row: Vec<Option<String>>| {
        let name = row[2].as_deref().and_then(|path| path.rsplit('/').next()).unwrap_or("unknown");
        Some(Client { pid: number(&row[1])?, name: name.to_owned() })
    };
    Ok(rows.into_iter().filter_map(client).collect())
}
