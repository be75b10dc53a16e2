//! The GPUs that this process can see, whoever made them.

use std::time::Duration;

use serde::Serialize;

use crate::model::{GpuProblem, ProblemKind, Throttle};

/// A GPU is under load if it has work for this share of the time.
pub(super) const BUSY_PERCENT: f64 = 80.0;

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
    pub problems: Vec<GpuProblem>,
    pub reading_limit: Duration,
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
    /// For a part of a card: the MIG profile, or AMD's partition mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    /// For a MIG instance, the index and UUID of its GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<usize>,
    #[serde(skip)]
    pub parent_uuid: Option<String>,
    /// Where the kernel keeps an AMD GPU's readings.
    #[serde(skip)]
    pub folder: std::path::PathBuf,
    /// How the kernel names an AMD GPU in its list of processes.
    #[serde(skip)]
    pub kernel_id: Option<String>,
}

/// One look at one GPU. What the GPU does not report is absent.
#[derive(Clone, Debug, Default)]
pub struct GpuSample {
    pub clock_mhz: Option<f64>,
    pub memory_clock_mhz: Option<f64>,
    pub power_w: Option<f64>,
    pub power_limit_w: Option<f64>,
    pub temperature_c: Option<f64>,
    pub memory_used_mib: Option<f64>,
    pub throttle: Vec<Throttle>,
    pub ecc_corrected: Option<u64>,
    pub ecc_uncorrected: Option<u64>,
    pub problem: Option<ProblemKind>,
    pub busy_percent: Option<f64>,
    pub pcie_width: Option<u32>,
    pub pcie_generation: Option<u32>,
}

impl GpuSample {
    /// A GPU in MIG mode does not tell how busy it is, so there its power decides.
    pub fn is_busy(&self) -> bool {
        match (self.busy_percent, self.power_w, self.power_limit_w) {
            (Some(percent), ..) => percent >= BUSY_PERCENT,
            (None, Some(power), Some(limit)) => power > limit / 3.0,
            _ => false,
        }
    }
}

/// A process that has a GPU open.
pub struct Client {
    pub device: usize,
    pub pid: i32,
    pub name: String,
}

/// Which of the GPUs that the driver lists count.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Sight {
    /// Those that `CUDA_VISIBLE_DEVICES` and its like leave to a step.
    #[default]
    Visible,
    All,
}

impl Sight {
    /// A variable that hides GPUs, unless all count.
    pub(super) fn variable(self, name: &str) -> Option<String> {
        std::env::var(name).ok().filter(|_| self == Sight::Visible)
    }
}

impl Device {
    pub fn sm(&self) -> Option<u32> {
        sm_of(self.arch.as_deref()?)
    }
}

/// 90 for `sm_90` and `sm_90a`.
pub(super) fn sm_of(arch: &str) -> Option<u32> {
    arch.strip_prefix("sm_")?.trim_end_matches(char::is_alphabetic).parse().ok()
}

/// The device that an entry of a variable such as `CUDA_VISIBLE_DEVICES` means: by its position, or
/// by the start of its UUID.
pub(super) fn named<'a>(entry: &str, all: &'a [Device]) -> Option<&'a Device> {
    if let Ok(position) = entry.parse::<usize>() {
        return all.get(position);
    }
    let is_it = |uuid: &String| entry.len() > "GPU-".len() && uuid.starts_with(entry);
    all.iter().find(|device| device.uuid.as_ref().is_some_and(is_it))
}
