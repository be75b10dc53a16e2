//! Samples the GPUs and the CPU load while a measurement runs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::cpu_load::{self, Others};
use super::gpu::{Client, Gpus, Reading, Throttle};
use crate::error::{Exit, Result};
use crate::process::proc;

const FIRST_SAMPLE: Duration = Duration::from_millis(300);
const INTERVAL: Duration = Duration::from_secs(1);
/// The list of a GPU's processes is a second call to the tool, so it is read less often.
const SAMPLES_PER_CLIENT_LIST: usize = 3;
/// A longer series is thinned out to stay below this.
const MOST_SAMPLES: usize = 240;

/// Set once the vendor's tool has hung, so that no further call piles up behind it.
static HAS_HUNG: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Telemetry {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<GpuTrace>,
    /// Other processes that had one of the GPUs open.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpu_rivals: Vec<String>,
    /// The mean number of cores that other processes kept busy. Absent for a short execution.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_cpu_cores: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busiest_process: Option<String>,
    /// Why the GPUs' readings are missing or end early.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuTrace {
    pub device: usize,
    pub bus_id: String,
    pub power_limit_w: Option<f64>,
    /// Memory that was in use before the measurement began, where no service of the run explains it.
    pub memory_used_before_mib: Option<f64>,
    pub throttle: Vec<Throttle>,
    /// Errors that were counted during the measurement.
    pub ecc_corrected: Option<u64>,
    pub ecc_uncorrected: Option<u64>,
    pub samples: Vec<Sample>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    pub seconds: f64,
    pub clock_mhz: Option<f64>,
    pub memory_clock_mhz: Option<f64>,
    pub power_w: Option<f64>,
    pub temperature_c: Option<f64>,
}

/// What else of this run is at work, which must not be taken for a rival.
#[derive(Clone, Copy)]
pub struct Company {
    pub has_container: bool,
    pub has_service: bool,
}

/// Runs `measure`, which gives the user time of the processes that it ran, and watches meanwhile.
pub fn watch<T>(
    gpus: Result<&Gpus>,
    company: Company,
    measure: impl FnOnce() -> (T, Duration),
) -> (T, Telemetry) {
    let error = gpus.as_ref().err().map(|error| error.headline());
    let gpus = gpus.ok().filter(|gpus| !gpus.devices.is_empty());
    let mut sampler =
        Sampler { gpus, company, telemetry: Telemetry { error, ..Telemetry::default() } };
    let before = sampler.before();
    let (machine_before, started) = (cpu_load::machine_user_seconds(), Instant::now());
    let (finish, finished) = mpsc::channel::<()>();
    let (outcome, unexplained) = std::thread::scope(|scope| {
        let sampler = &mut sampler;
        scope.spawn(move || sampler.during(started, &finished));
        let (outcome, own) = measure();
        let wall = started.elapsed();
        let after =
            (wall >= Duration::from_millis(500)).then(cpu_load::machine_user_seconds).flatten();
        drop(finish);
        let used = after.zip(machine_before).map(|(after, before)| after - before);
        (outcome, used.map(|used| (used - own.as_secs_f64()).max(0.0) / wall.as_secs_f64()))
    });
    sampler.after(&before);
    let mut telemetry = sampler.telemetry;
    let unexplained = unexplained.filter(|_| !company.has_container && !company.has_service);
    let cores = telemetry.other_cpu_cores.into_iter().chain(unexplained).reduce(f64::max);
    telemetry.other_cpu_cores = cores.map(|cores| (cores * 100.0).round() / 100.0);
    (outcome, telemetry)
}

struct Sampler<'a> {
    gpus: Option<&'a Gpus>,
    company: Company,
    telemetry: Telemetry,
}

impl Sampler<'_> {
    fn ask<T: Default>(&mut self, question: fn(&Gpus) -> Result<T>) -> T {
        let Some(gpus) = self.gpus else { return T::default() };
        if HAS_HUNG.load(Ordering::Relaxed) {
            self.telemetry.error.get_or_insert("the vendor's tool hung earlier in this run".into());
            return T::default();
        }
        question(gpus).unwrap_or_else(|error| {
            HAS_HUNG.fetch_or(error.headline().contains("gave no answer"), Ordering::Relaxed);
            if !matches!(error.exit, Exit::Signal(_)) {
                self.telemetry.error = Some(error.headline());
            }
            T::default()
        })
    }

    fn before(&mut self) -> Vec<Reading> {
        let readings = self.ask(Gpus::read);
        let devices = self.gpus.into_iter().flat_map(|gpus| &gpus.devices);
        for (device, reading) in devices.zip(&readings) {
            self.telemetry.gpus.push(GpuTrace {
                device: device.index,
                bus_id: device.bus_id.clone(),
                power_limit_w: reading.power_limit_w,
                memory_used_before_mib: reading
                    .memory_used_mib
                    .filter(|_| !self.company.has_service),
                ..GpuTrace::default()
            });
        }
        self.note_rivals(!self.company.has_service);
        readings
    }

    fn during(&mut self, started: Instant, finished: &mpsc::Receiver<()>) {
        let is_running = |wait| finished.recv_timeout(wait) == Err(mpsc::RecvTimeoutError::Timeout);
        if !is_running(FIRST_SAMPLE) {
            return;
        }
        let others = Others::now();
        let (mut taken, mut stride) = (0, 1);
        while self.gpus.is_some() {
            let seconds = (started.elapsed().as_secs_f64() * 100.0).round() / 100.0;
            let readings = self.ask(Gpus::read);
            for (trace, reading) in self.telemetry.gpus.iter_mut().zip(readings) {
                trace.add(reading, (taken % stride == 0).then_some(seconds));
            }
            if self.telemetry.gpus.iter().any(|trace| trace.samples.len() >= MOST_SAMPLES) {
                stride *= 2;
                for trace in &mut self.telemetry.gpus {
                    trace.samples = trace.samples.iter().step_by(2).cloned().collect();
                }
            }
            if taken % SAMPLES_PER_CLIENT_LIST == 1 {
                self.note_rivals(false);
            }
            taken += 1;
            if !is_running(INTERVAL) {
                break;
            }
        }
        let _ = finished.recv();
        if let Some((cores, busiest)) = others.load_since(self.company.has_container) {
            (self.telemetry.other_cpu_cores, self.telemetry.busiest_process) =
                (Some(cores), busiest);
        }
    }

    fn after(&mut self, before: &[Reading]) {
        let readings = self.ask(Gpus::read);
        for ((trace, before), after) in self.telemetry.gpus.iter_mut().zip(before).zip(readings) {
            let gain = |old: Option<u64>, new: Option<u64>| Some(new?.saturating_sub(old?));
            trace.ecc_corrected = gain(before.ecc_corrected, after.ecc_corrected);
            trace.ecc_uncorrected = gain(before.ecc_uncorrected, after.ecc_uncorrected);
        }
        self.note_rivals(!self.company.has_service);
    }

    /// While nothing of ours runs, every client is a rival. Otherwise only one that is seen not to
    /// descend from us is: the driver may give ids of another PID namespace.
    fn note_rivals(&mut self, nothing_of_ours_runs: bool) {
        let parent = |pid| proc::read(pid).map(|process| process.parent);
        for Client { pid, name } in self.ask(Gpus::clients) {
            let is_foreign = || {
                !self.company.has_container && parent(pid).is_some() && !proc::is_ours(pid, parent)
            };
            let rival = format!("{name} (pid {pid})");
            if (nothing_of_ours_runs || is_foreign()) && !self.telemetry.gpu_rivals.contains(&rival)
            {
                self.telemetry.gpu_rivals.push(rival);
            }
        }
    }
}

impl GpuTrace {
    fn add(&mut self, reading: Reading, keep_at: Option<f64>) {
        let Reading { clock_mhz, memory_clock_mhz, power_w, temperature_c, throttle, .. } = reading;
        let sample =
            |seconds| Sample { seconds, clock_mhz, memory_clock_mhz, power_w, temperature_c };
        self.samples.extend(keep_at.map(sample));
        for reason in throttle {
            if !self.throttle.contains(&reason) {
                self.throttle.push(reason);
            }
        }
    }
}
