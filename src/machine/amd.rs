//! AMD GPUs, through the kernel's files, which need no ROCm.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::gpu::{self, Client, Device, Gpus, Reading, Vendor};
use super::{read_trimmed, sysfs};
use crate::error::{Context, Exit, Result};

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn number_in_name<T: std::str::FromStr>(path: &Path) -> Option<T> {
    path.file_name()?.to_str()?.parse().ok()
}

pub fn probe() -> Result<Option<Gpus>> {
    let mut nodes: Vec<_> = entries(&sysfs("class/kfd/kfd/topology/nodes")).collect();
    nodes.sort_by_key(|node| number_in_name::<u32>(node));
    let mut devices = Vec::new();
    for node in nodes {
        let path = node.join("properties");
        let properties = match std::fs::read_to_string(&path) {
            // The device cgroup keeps this GPU from us.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => continue,
            text => text.cannot("read", &path).map_err(|error| error.with_exit(Exit::Lacking))?,
        };
        devices.extend(device(&node, &properties, devices.len()));
    }
    if devices.is_empty() {
        return Ok(None);
    }
    let has_hip_list = std::env::var_os("HIP_VISIBLE_DEVICES").is_some();
    let second = if has_hip_list { "HIP_VISIBLE_DEVICES" } else { "CUDA_VISIBLE_DEVICES" };
    let devices = gpu::visible(gpu::visible(devices, "ROCR_VISIBLE_DEVICES"), second);
    let in_tree = || Some(format!("kernel {}", read_trimmed("/proc/sys/kernel/osrelease")?));
    let driver = read_trimmed(sysfs("module/amdgpu/version")).or_else(in_tree);
    Ok(Some(Gpus { vendor: Vendor::Amd, driver, devices }))
}

/// The GPU that a topology node describes, unless it is a CPU.
fn device(node: &Path, properties: &str, index: usize) -> Option<Device> {
    let get = |key: &str| {
        let value = properties.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
        value?.trim().parse::<u64>().ok()
    };
    get("simd_count").filter(|count| *count > 0)?;
    let arch = get("gfx_target_version").map(|version| {
        format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100)
    });
    let (domain, at) = (get("domain").unwrap_or(0), get("location_id").unwrap_or(0));
    let bus_id = format!("{domain:04x}:{:02x}:{:02x}.{}", at >> 8, at >> 3 & 0x1f, at & 7);
    let folder =
        sysfs(&format!("class/drm/renderD{}/device", get("drm_render_minor").unwrap_or(0)));
    let by_arch = || format!("AMD {}", arch.as_deref().unwrap_or("GPU"));
    Some(Device {
        index,
        uuid: get("unique_id").filter(|id| *id != 0).map(|id| format!("GPU-{id:016x}")),
        numa_node: gpu::numa_node(&bus_id),
        bus_id,
        name: read_trimmed(folder.join("product_name")).unwrap_or_else(by_arch),
        memory_mib: scaled(&folder.join("mem_info_vram_total"), MIB).map(|mib| mib as u64),
        kernel_id: read_trimmed(node.join("gpu_id")),
        arch,
        folder,
    })
}

const MIB: f64 = 1_048_576.0;

fn scaled(path: &Path, divisor: f64) -> Option<f64> {
    Some(read_trimmed(path)?.parse::<f64>().ok()? / divisor)
}

/// These files tell no throttle reasons.
pub fn read(device: &Device) -> Reading {
    let monitor = entries(&device.folder.join("hwmon")).next().unwrap_or_default();
    let sensor = |name: &str, divisor| scaled(&monitor.join(name), divisor);
    let label = |n: &u32| read_trimmed(monitor.join(format!("temp{n}_label")));
    let hottest = (1..4).find(|n| label(n).as_deref() == Some("junction")).unwrap_or(1);
    let errors = |kind: &str| {
        let files = entries(&device.folder.join("ras"));
        let files = files.filter(|path| path.to_string_lossy().ends_with("_err_count"));
        let count =
            |text: String| text.lines().find_map(|l| l.strip_prefix(kind)?.trim().parse().ok());
        files.filter_map(read_trimmed).filter_map(count).reduce(|a: u64, b| a + b)
    };
    Reading {
        clock_mhz: sensor("freq1_input", 1e6),
        memory_clock_mhz: sensor("freq2_input", 1e6),
        power_w: sensor("power1_average", 1e6).or_else(|| sensor("power1_input", 1e6)),
        power_limit_w: sensor("power1_cap", 1e6),
        temperature_c: sensor(&format!("temp{hottest}_input"), 1e3),
        memory_used_mib: scaled(&device.folder.join("mem_info_vram_used"), MIB),
        throttle: Vec::new(),
        ecc_corrected: errors("ce:"),
        ecc_uncorrected: errors("ue:"),
    }
}

pub fn clients(devices: &[Device]) -> Vec<Client> {
    let client = |folder: PathBuf| {
        let mut ids = devices.iter().filter_map(|device| device.kernel_id.as_ref());
        ids.find(|id| scaled(&folder.join(format!("vram_{id}")), 1.0) > Some(0.0))?;
        let pid = number_in_name(&folder)?;
        let name = crate::process::proc::read(pid).map_or("unknown".to_owned(), |found| found.name);
        Some(Client { pid, name })
    };
    entries(&sysfs("class/kfd/kfd/proc")).filter_map(client).collect()
}
