//! The facts that templates can use, each probed when it is first needed.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use indexmap::IndexMap;
use minijinja::Value;
use minijinja::value::Serde;

use super::gpu::{self, Device, Gpus, Sight};
use super::nvidia::libraries;
use super::{entries, number_in_name, read_trimmed, sysfs};
use crate::error::{Error, Result};
use crate::model::Readings;
use crate::model::inventory::Requirement;
use crate::process::thread::cpu_count;
use crate::template::software::Software;
use crate::template::{check_choice, read_as};

const BETWEEN_GPUS: &str = "gpu.peer_gb_s";
const HIDDEN: &str = "gpu.hidden";
const CUBLASLT: &str = "cuda.cublaslt";
const NCCL: &str = "cuda.nccl";
/// These are slow to learn, so only a recipe that uses one asks.
const SLOW: [&str; 4] = [BETWEEN_GPUS, HIDDEN, CUBLASLT, NCCL];

#[rustfmt::skip]
const NAMES: [&str; 26] = [
    "gpu.vendor", "gpu.name", "gpu.count", "gpu.arch", "gpu.sm", "gpu.memory_mib", "gpu.driver",
    "gpu.partition", "gpu.devices", BETWEEN_GPUS, HIDDEN, "cuda.home", CUBLASLT, NCCL,
    "rocm.home", "cpu.model", "cpu.arch", "cpu.count",
    "cpu.cores", "cpu.cache_mib", "host.name", "host.memory_mib", "host.numa_nodes", "host.os", "host.kernel",
    "host.rdma_ports",
];
/// These can change with no change of the machine. The memory that the kernel leaves over differs a
/// little from boot to boot, and a port can come up.
pub const PASSING: [&str; 2] = ["host.memory_mib", "host.rdma_ports"];
const NUMBERS: [&str; 9] = [
    BETWEEN_GPUS,
    HIDDEN,
    "gpu.count",
    "gpu.sm",
    "gpu.memory_mib",
    "cpu.count",
    "cpu.cores",
    "cpu.cache_mib",
    "host.memory_mib",
];

/// How long the vendor's tool may take when a recipe needs its answer, and when only the record does.
const NEEDED_LIMIT: Duration = Duration::from_secs(30);
const WANTED_LIMIT: Duration = Duration::from_secs(8);

pub fn names() -> impl Iterator<Item = &'static str> {
    NAMES.into_iter()
}

pub fn is_known(name: &str) -> bool {
    NAMES.contains(&name)
}

#[derive(Default)]
pub struct Facts {
    overrides: IndexMap<String, Value>,
    /// The subject is some other machine, so only the overrides are known.
    is_elsewhere: bool,
    sight: Sight,
    pub software: Arc<Software>,
    probed: [OnceLock<Value>; NAMES.len()],
    gpus: OnceLock<Result<Gpus>>,
    all_gpus: OnceLock<Result<Gpus>>,
    between_gpus: OnceLock<Result<Option<u64>>>,
}

impl Facts {
    /// This machine's facts, with each `(NAME, VALUE)` in place of the real one.
    pub fn new(overrides: &[(String, String)]) -> Result<Facts> {
        let mut facts = Facts::default();
        for (name, text) in overrides {
            if !is_known(name) {
                return Err(Error::unknown("fact", name, NAMES));
            }
            let like = match name.as_str() {
                "gpu.devices" | "host.rdma_ports" => Value::from(Vec::<Value>::new()),
                "host.numa_nodes" => Value::from(vec![0]),
                name if NUMBERS.contains(&name) => Value::from(0),
                _ => Value::from(""),
            };
            let value =
                read_as(text, Some(&like)).map_err(|e| e.during(format!("--fact {name}")))?;
            facts.overrides.insert(name.clone(), value);
        }
        if let Some(vendor) = facts.overrides.get("gpu.vendor") {
            check_choice("gpu.vendor", vendor, &["nvidia", "amd", "none"].map(Value::from))?;
        }
        Ok(facts)
    }

    pub fn seeing(self, sight: Sight) -> Facts {
        Facts { sight, ..self }
    }

    /// For a command that only looks at recipes: it runs only the programs on the PATH, those of
    /// the machine's GPU toolkits, and those that the user has `named`.
    pub fn only_looking<'a>(self, named: impl IntoIterator<Item = &'a str>) -> Facts {
        let toolkits = ["cuda.home", "rocm.home"].map(|fact| self.real(fact));
        let toolkits = toolkits.iter().filter_map(Value::as_str).map(PathBuf::from);
        let folders = toolkits.chain(named.into_iter().map(PathBuf::from));
        Facts { software: Arc::new(Software::allowing_only(folders)), ..self }
    }

    /// The facts of a machine that is not this one: the known ones, and otherwise missing.
    pub fn elsewhere(self, known: IndexMap<String, Value>) -> Facts {
        let overrides = known.into_iter().chain(self.overrides).collect();
        Facts { overrides, is_elsewhere: true, software: self.software, ..Facts::default() }
    }

    pub fn get(&self, name: &str) -> Result<Value> {
        let given = |name: &str| self.overrides.get(name);
        Ok(match (name, given(name)) {
            (_, Some(value)) => value.clone(),
            ("gpu.sm", _) => self.get("gpu.arch")?.as_str().and_then(gpu::sm_of).into(),
            ("gpu.arch", _) if let Some(sm) = given("gpu.sm") => format!("sm_{sm}").into(),
            ("gpu.devices", _)
                if let Some(count) = given("gpu.count").and_then(Value::as_usize) =>
            {
                let real = self.gpus_if_quick().map_or(&[][..], |gpus| &gpus.devices);
                let device = |index| {
                    real.get(index).cloned().unwrap_or(Device { index, ..Device::default() })
                };
                Serde((0..count.min(4096)).map(device).collect::<Vec<_>>()).into()
            }
            _ if self.is_elsewhere => ().into(),
            (BETWEEN_GPUS, _) => {
                let gpus = self.gpus(NEEDED_LIMIT)?;
                self.between_gpus.get_or_init(|| gpus.peer_gb_s(NEEDED_LIMIT)).clone()?.into()
            }
            (HIDDEN, _) => {
                let all = self.probed_gpus(&self.all_gpus, NEEDED_LIMIT, Sight::All)?;
                all.devices.len().saturating_sub(self.gpus(NEEDED_LIMIT)?.devices.len()).into()
            }
            (CUBLASLT, _) => {
                let (driver, sm) = (self.get("gpu.driver")?, self.get("gpu.sm")?);
                libraries::cublaslt(&self.software, driver.as_str(), sm.as_usize()).into()
            }
            (NCCL, _) => {
                let driver = self.get("gpu.driver").unwrap_or_default();
                libraries::nccl(&self.software, driver.as_str()).into()
            }
            _ if name.starts_with("gpu.") => gpu_fact(self.gpus(NEEDED_LIMIT)?, name),
            _ => self.real(name),
        })
    }

    /// A fact other than the GPUs', whatever `--fact` says.
    pub fn real(&self, name: &str) -> Value {
        let Some(index) = names().position(|known| known == name) else { return ().into() };
        self.probed[index].get_or_init(|| probe(name, &self.software)).clone()
    }

    fn gpus(&self, limit: Duration) -> Result<&Gpus> {
        self.probed_gpus(&self.gpus, limit, self.sight)
    }

    /// A run's look at its host. A spec is about the whole host, whichever GPUs the run's steps can see.
    pub fn readings(&self, spec: &[Requirement]) -> Readings {
        if spec.is_empty() || self.sight == Sight::All {
            return super::health::read(self.gpus_if_quick());
        }
        super::health::read(self.probed_gpus(&self.all_gpus, NEEDED_LIMIT, Sight::All))
    }

    fn probed_gpus<'a>(
        &self,
        known: &'a OnceLock<Result<Gpus>>,
        limit: Duration,
        sight: Sight,
    ) -> Result<&'a Gpus> {
        let only_amd = self.overrides.get("gpu.vendor").and_then(Value::as_str) == Some("amd");
        known
            .get_or_init(|| Gpus::probe(limit, only_amd, sight))
            .as_ref()
            .map_err(|error| Error { is_gpu_probe_failure: true, ..error.clone() })
    }

    /// The real GPUs, for a use that can do without them.
    pub fn gpus_if_quick(&self) -> Result<&Gpus> {
        self.gpus(WANTED_LIMIT)
    }

    /// Every fact that can be had quickly.
    pub fn all(&self) -> IndexMap<String, Value> {
        let _ = self.gpus_if_quick();
        let quick = names().filter(|name| !SLOW.contains(name));
        quick.filter_map(|name| Some((name.to_owned(), self.get(name).ok()?))).collect()
    }
}

fn gpu_fact(gpus: &Gpus, name: &str) -> Value {
    let first = gpus.devices.first();
    match name {
        "gpu.vendor" => Serde(gpus.vendor).into(),
        "gpu.count" => gpus.devices.len().into(),
        "gpu.name" => first.map(|device| device.name.as_str()).into(),
        "gpu.arch" => first.and_then(|device| device.arch.as_deref()).into(),
        "gpu.memory_mib" => first.and_then(|device| device.memory_mib).into(),
        "gpu.partition" => first.and_then(|device| device.partition.as_deref()).into(),
        "gpu.driver" => gpus.driver.as_deref().into(),
        _ => Serde(&gpus.devices).into(),
    }
}

fn probe(name: &str, software: &Software) -> Value {
    match name {
        "cuda.home" => {
            toolkit(software, &["CUDA_HOME", "CUDA_PATH"], "nvcc", "/usr/local/cuda").into()
        }
        "rocm.home" => toolkit(software, &["ROCM_PATH", "ROCM_HOME"], "hipcc", "/opt/rocm").into(),
        "cpu.model" => cpu_model().into(),
        "cpu.arch" => std::env::consts::ARCH.into(),
        "cpu.count" => cpu_count().into(),
        "cpu.cores" => cpu_cores().into(),
        "cpu.cache_mib" => cache_mib().into(),
        "host.name" => super::host_name().into(),
        "host.memory_mib" => memory_mib().into(),
        "host.numa_nodes" => numa_nodes().into(),
        "host.rdma_ports" => super::health::rdma::usable_ports().into(),
        "host.os" => value_in("/etc/os-release", "PRETTY_NAME", '=').into(),
        "host.kernel" => read_trimmed("/proc/sys/kernel/osrelease").into(),
        _ => ().into(),
    }
}

/// The value on the first line of a file that has `key`, then `separator`.
fn value_in(path: &str, key: &str, separator: char) -> Option<String> {
    std::fs::read_to_string(path).ok()?.lines().find_map(|line| {
        let (found, value) = line.split_once(separator)?;
        (found.trim() == key).then(|| value.trim().trim_matches('"').to_owned())
    })
}

fn toolkit(software: &Software, variables: &[&str], compiler: &str, usual: &str) -> Option<String> {
    let chosen = variables.iter().filter_map(|name| software.variable(name));
    let on_path = software.find_program(compiler);
    let of_path = on_path.as_deref().and_then(|it| it.ancestors().nth(2)).map(Path::to_owned);
    let homes = chosen.map(PathBuf::from).chain(of_path).chain([usual.into()]);
    let compilers = Vec::from_iter(homes.map(|home| home.join("bin").join(compiler)));
    Some(software.first_existing(&compilers)?.parent()?.parent()?.display().to_string())
}

fn memory_mib() -> Option<u64> {
    let total = value_in("/proc/meminfo", "MemTotal", ':')?;
    Some(total.trim_end_matches(" kB").parse::<u64>().ok()? >> 10)
}

fn cpu_model() -> Option<String> {
    let get = |key| value_in("/proc/cpuinfo", key, ':');
    let arm = || Some(format!("implementer {} part {}", get("CPU implementer")?, get("CPU part")?));
    get("model name").or_else(arm).or_else(|| get("cpu"))
}

/// The CPUs that this process may use, as a list, such as `0-15,32-47`.
pub fn cpu_affinity() -> Option<String> {
    value_in("/proc/self/status", "Cpus_allowed_list", ':')
}

/// The physical cores behind the CPUs that this process may use.
fn cpu_cores() -> usize {
    let allowed = cpu_affinity().unwrap_or_default();
    let siblings = |cpu| {
        read_trimmed(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
    };
    match numbers_in(&allowed).filter_map(siblings).collect::<HashSet<_>>().len() {
        0 => cpu_count(),
        cores => cores.min(cpu_count()),
    }
}

/// The last-level caches of all CPUs together.
fn cache_mib() -> u64 {
    let (mut counted, mut kib) = (HashSet::new(), 0);
    for folder in entries(&sysfs("devices/system/cpu")) {
        if number_in_name(&folder, "cpu").is_none_or(|cpu: u32| counted.contains(&cpu)) {
            continue;
        }
        let level = |cache: &PathBuf| read_trimmed(cache.join("level"));
        let Some(last) = entries(&folder.join("cache")).into_iter().max_by_key(level) else {
            continue;
        };
        counted.extend(numbers_in(&read_trimmed(last.join("shared_cpu_list")).unwrap_or_default()));
        let size = read_trimmed(last.join("size")).unwrap_or_default();
        kib += size.trim_end_matches('K').parse::<u64>().unwrap_or(0);
    }
    kib >> 10
}

/// The NUMA nodes that have both CPUs and memory. A kernel without NUMA has just node 0.
fn numa_nodes() -> Vec<u32> {
    let nodes_that = |state: &str| {
        let list = read_trimmed(sysfs("devices/system/node").join(state));
        numbers_in(list.as_deref().unwrap_or("0")).collect::<Vec<_>>()
    };
    let with_memory = nodes_that("has_memory");
    nodes_that("has_cpu").into_iter().filter(|node| with_memory.contains(node)).collect()
}

/// The numbers of a kernel's list, such as `0-3,8`.
pub fn numbers_in(list: &str) -> impl Iterator<Item = u32> {
    let ranges = list.split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    ranges.flatten()
}

/// The machine's C library.
pub fn libc_path() -> Option<PathBuf> {
    let arch = std::env::consts::ARCH;
    let usual = [
        format!("/lib/{arch}-linux-gnu/libc.so.6"),
        "/lib64/libc.so.6".to_owned(),
        "/lib/libc.so.6".to_owned(),
        format!("/lib/ld-musl-{arch}.so.1"),
    ];
    usual.iter().find_map(|path| Path::new(path).canonicalize().ok())
}
