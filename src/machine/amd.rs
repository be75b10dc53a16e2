//! AMD GPUs, through the kernel's files, which need no ROCm.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::gpu::{self, Client, Device, GpuSample, Gpus, Vendor};
use super::pci::{self, Card};
use super::{can_open, devfs, entries, number_in_name, read_number, read_trimmed, sysfs};
use crate::error::{Context, Exit, Result};
use crate::model::{GpuProblem, ProblemKind};

/// A GPU in the kernel's topology: a whole card, or one partition of a card.
struct TopologyNode {
    folder: PathBuf,
    properties: String,
}

/// The number on the line of a topology file that starts with `key`.
fn property(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '))?.trim().parse().ok()
}

impl TopologyNode {
    fn get(&self, key: &str) -> Option<u64> {
        property(&self.properties, key)
    }

    fn render_node(&self) -> String {
        format!("renderD{}", self.get("drm_render_minor").unwrap_or(0))
    }

    fn render_folder(&self) -> PathBuf {
        sysfs("class/drm").join(self.render_node()).join("device")
    }

    /// The bus ID without its function, where the kernel writes a partition's number.
    fn slot(&self) -> String {
        let location = self.get("location_id").unwrap_or(0);
        let domain = self.get("domain").unwrap_or(0);
        format!("{domain:04x}:{:02x}:{:02x}", location >> 8, location >> 3 & 0x1f)
    }

    fn function(&self) -> u64 {
        self.get("location_id").unwrap_or(0) & 7
    }
}

pub fn probe(sight: gpu::Sight) -> Result<Option<Gpus>> {
    let nodes = nodes()?;
    // A container's `/sys` shows all of the host's GPUs, and its `/dev` only those that it was given.
    let is_given = |node: &&TopologyNode| can_open(&devfs("dri").join(node.render_node()));
    let mut usable: Vec<&TopologyNode> = nodes.iter().filter(is_given).collect();
    if usable.is_empty() {
        usable = nodes.iter().collect();
    }
    let lost = |card: Card| GpuProblem::on_gpu(ProblemKind::Lost, 0, &card.bus_id);
    let problems: Vec<GpuProblem> = pci::amd_gpus_without_driver().into_iter().map(lost).collect();
    if usable.is_empty() && problems.is_empty() {
        return Ok(None);
    }
    let mut devices: Vec<Device> =
        usable.iter().enumerate().map(|(index, node)| device(node, &nodes, index)).collect();
    let of_hip = sight.variable("HIP_VISIBLE_DEVICES").filter(|list| !list.is_empty());
    let of_hip = of_hip.or(sight.variable("CUDA_VISIBLE_DEVICES"));
    for list in sight.variable("ROCR_VISIBLE_DEVICES").into_iter().chain(of_hip) {
        let named = list.split(',').map_while(|entry| gpu::named(entry.trim(), &devices));
        devices = named.cloned().collect();
    }
    let in_tree = || Some(format!("kernel {}", read_trimmed("/proc/sys/kernel/osrelease")?));
    let driver = read_trimmed(sysfs("module/amdgpu/version")).or_else(in_tree);
    Ok(Some(Gpus { vendor: Vendor::Amd, driver, devices, problems, ..Gpus::default() }))
}

fn nodes() -> Result<Vec<TopologyNode>> {
    let mut folders = entries(&sysfs("class/kfd/kfd/topology/nodes"));
    folders.sort_by_key(|folder| number_in_name::<u32>(folder, ""));
    let mut nodes = Vec::new();
    for folder in folders {
        let path = folder.join("properties");
        let properties = match std::fs::read_to_string(&path) {
            // The device cgroup keeps this GPU from us.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => continue,
            text => text.cannot("read", &path).map_err(|error| error.with_exit(Exit::Lacking))?,
        };
        if property(&properties, "simd_count") > Some(0) {
            nodes.push(TopologyNode { folder, properties });
        }
    }
    Ok(nodes)
}

fn device(node: &TopologyNode, all: &[TopologyNode], index: usize) -> Device {
    let arch = node.get("gfx_target_version").map(|version| {
        format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100)
    });
    // Only the first partition of a card has the card's files. A virtual function has its own.
    let is_later_partition =
        node.function() > 0 && !node.render_folder().join("mem_info_vram_total").exists();
    let siblings: Vec<&TopologyNode> =
        all.iter().filter(|other| other.slot() == node.slot()).collect();
    let bus_id =
        format!("{}.{}", node.slot(), if is_later_partition { 0 } else { node.function() });
    let card = Card::at(&bus_id);
    let folder = match siblings.iter().find(|sibling| sibling.function() == 0) {
        _ if !is_later_partition => node.render_folder(),
        Some(first) => first.render_folder(),
        None => card.folder.clone(),
    };
    let partition = read_trimmed(folder.join("current_compute_partition"))
        .or_else(|| card.attribute("current_compute_partition"))
        .filter(|mode| mode != "SPX");

    let by_arch = || format!("AMD {}", arch.as_deref().unwrap_or("GPU"));
    let mut name = read_trimmed(folder.join("product_name")).unwrap_or_else(by_arch);
    let mut memory_mib = scaled(&folder.join("mem_info_vram_total"), MIB).map(|mib| mib as u64);
    if let Some(mode) = &partition {
        name = format!("{name} {mode}");
        let bank = read_trimmed(node.folder.join("mem_banks/0/properties")).unwrap_or_default();
        let share = memory_mib.map(|whole| whole / siblings.len() as u64);
        memory_mib = property(&bank, "size_in_bytes").map(|bytes| bytes >> 20).or(share);
    }
    Device {
        index,
        uuid: node.get("unique_id").filter(|id| *id != 0).map(|id| format!("GPU-{id:016x}")),
        numa_node: card.numa_node(),
        bus_id,
        name,
        memory_mib,
        partition,
        kernel_id: read_trimmed(node.folder.join("gpu_id")),
        arch,
        folder,
        ..Device::default()
    }
}

const MIB: f64 = 1_048_576.0;

fn scaled(path: &Path, divisor: f64) -> Option<f64> {
    Some(read_number::<f64>(path)? / divisor)
}

fn monitor_folder(device: &Device) -> PathBuf {
    let above = device.folder.join("hwmon");
    entries(&above).into_iter().next().unwrap_or(above)
}

pub fn sensor(device: &Device, name: &str, divisor: f64) -> Option<f64> {
    scaled(&monitor_folder(device).join(name), divisor)
}

/// These files tell no throttle reasons.
pub fn read(device: &Device) -> GpuSample {
    let monitor = monitor_folder(device);
    let sensor = |name: &str, divisor| scaled(&monitor.join(name), divisor);
    let label = |n: &u32| read_trimmed(monitor.join(format!("temp{n}_label")));
    let link = link_to_host(device).link();
    let hottest = (1..4).find(|n| label(n).as_deref() == Some("junction")).unwrap_or(1);
    GpuSample {
        clock_mhz: sensor("freq1_input", 1e6),
        memory_clock_mhz: sensor("freq2_input", 1e6),
        power_w: sensor("power1_average", 1e6).or_else(|| sensor("power1_input", 1e6)),
        power_limit_w: sensor("power1_cap", 1e6),
        temperature_c: sensor(&format!("temp{hottest}_input"), 1e3),
        memory_used_mib: scaled(&device.folder.join("mem_info_vram_used"), MIB),
        throttle: Vec::new(),
        ecc_corrected: errors(device, &["ce"]),
        // Memory that is poisoned, but has not been read yet, has a deferred error.
        ecc_uncorrected: errors(device, &["ue", "de"]),
        problem: (!device.folder.exists()).then_some(ProblemKind::Lost),
        busy_percent: read_number(device.folder.join("gpu_busy_percent")),
        pcie_width: link.width,
        pcie_generation: link.generation,
    }
}

/// The sum of these kinds of errors over all blocks. Newer drivers have `aca_umc` for `umc_err_count`.
fn errors(device: &Device, kinds: &[&str]) -> Option<u64> {
    let files = entries(&device.folder.join("ras"));
    let total = |is_count: fn(&str) -> bool| {
        let counts = files.iter().filter(|path| is_count(&super::file_name(path)));
        let texts = Vec::from_iter(counts.filter_map(read_trimmed));
        let lines = texts.iter().flat_map(|text| text.lines()).filter_map(|it| it.split_once(':'));
        let wanted = lines.filter(|(kind, _)| kinds.contains(kind));
        wanted.filter_map(|(_, count)| count.trim().parse().ok()).reduce(u64::saturating_add)
    };
    total(|name| name.ends_with("_err_count")).max(total(|name| name.starts_with("aca_")))
}

/// The GPU lies behind bridges on its own card, of which the outermost has the link to the host.
pub fn link_to_host(device: &Device) -> Card {
    let mut card = Card::at(&device.bus_id);
    while let Some(bridge) = card.upstream_port().filter(Card::is_on_amd_card) {
        card = bridge;
    }
    card
}

pub fn clients(devices: &[Device]) -> Vec<Client> {
    let mut clients = Vec::new();
    for folder in entries(&sysfs("class/kfd/kfd/proc")) {
        let Some(pid) = number_in_name(&folder, "") else { continue };
        for device in devices {
            let Some(id) = &device.kernel_id else { continue };
            if read_number::<f64>(folder.join(format!("vram_{id}"))) > Some(0.0) {
                let process = crate::process::proc::read(pid);
                let name = process.map_or("unknown".to_owned(), |found| found.name);
                clients.push(Client { device: device.index, pid, name });
            }
        }
    }
    clients
}
