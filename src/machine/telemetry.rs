//! Samples the GPUs and the CPU load while a measurement runs.

use std::collections::HashSet;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::cpu_load::{self, Others};
use super::gpu::{Client, Device, GpuSample, Gpus, Vendor};
use super::nvidia::readings::Feed;
use crate::error::{Exit, Result};
use crate::model::{GpuProblem, GpuTrace, ProblemKind, Sample, Telemetry, Throttle};
use crate::process::proc;

const FIRST_SAMPLE: Duration = Duration::from_millis(300);
const INTERVAL: Duration = Duration::from_secs(1);
/// The list of a GPU's processes needs a second tool, so it is read less often.
const CLIENT_INTERVAL: Duration = Duration::from_secs(3);
/// A longer series is thinned out to stay below this.
const MOST_SAMPLES: usize = 240;

/// What else of this run is at work, which must not be taken for a rival.
#[derive(Clone, Copy)]
pub struct OwnWork {
    pub has_container: bool,
    pub has_service: bool,
}

/// Runs `measure`, which gives the user time of the processes that it ran, and watches meanwhile.
pub fn watch(gpus: Result<Gpus>, own: OwnWork, measure: impl FnOnce() -> Duration) -> Telemetry {
    let error = gpus.as_ref().err().map(|error| error.headline());
    let telemetry = Telemetry { error, ..Telemetry::default() };
    let mut sampler =
        Sampler { gpus: gpus.unwrap_or_default(), own, telemetry, slowed: HashSet::new() };
    let before = sampler.before();
    let machine_before = cpu_load::machine_user_seconds();
    let started = Instant::now();
    let (finish, finished) = mpsc::channel::<()>();
    let unexplained_cores = std::thread::scope(|scope| {
        let sampler = &mut sampler;
        // At the limit on processes, the measurement only lacks its samples.
        let _ = crate::process::thread::start_in(scope, move || sampler.during(started, &finished));
        let own_time = measure();
        let wall = started.elapsed();
        drop(finish);
        if wall < Duration::from_millis(500) || own.has_container || own.has_service {
            return None;
        }
        let used = cpu_load::machine_user_seconds()? - machine_before?;
        Some((used - own_time.as_secs_f64()).max(0.0) / wall.as_secs_f64())
    });
    sampler.after(&before);
    let mut telemetry = sampler.telemetry;
    let cores = telemetry.other_cpu_cores.into_iter().chain(unexplained_cores).reduce(f64::max);
    telemetry.other_cpu_cores = cores.map(|cores| (cores * 100.0).round() / 100.0);
    telemetry
}

struct Sampler {
    gpus: Gpus,
    own: OwnWork,
    telemetry: Telemetry,
    /// The positions of the GPUs that have told of a hardware slowdown.
    slowed: HashSet<usize>,
}

impl Sampler {
    /// The answer, or nothing and a note of why.
    fn or_noted<T: Default>(&mut self, answer: Result<T>) -> T {
        answer.unwrap_or_else(|error| {
            if !matches!(error.exit, Exit::Signal(_)) {
                self.telemetry.error.get_or_insert(error.headline());
            }
            T::default()
        })
    }

    /// Reads the GPUs and lists their processes, while no step of the measurement runs.
    fn look(&mut self) -> Vec<GpuSample> {
        if self.gpus.devices.is_empty() {
            return Vec::new();
        }
        let readings = self.or_noted(self.gpus.read());
        if self.telemetry.gpus.is_empty() && !readings.is_empty() {
            self.telemetry.gpus = self.gpus.devices.iter().map(GpuTrace::new).collect();
        }
        if readings.iter().any(|reading| reading.problem.is_none()) {
            let clients = self.or_noted(self.gpus.clients());
            self.note_rivals(clients, !self.own.has_service);
        }
        readings
    }

    fn before(&mut self) -> Vec<GpuSample> {
        let readings = self.look();
        let traces = self.telemetry.gpus.iter_mut().zip(&self.gpus.devices);
        for ((trace, device), reading) in traces.zip(&readings) {
            trace.power_limit_w = reading.power_limit_w;
            trace.problem_before = reading.problem;
            // A partition's reading is that of the whole card.
            if !self.own.has_service && device.partition.is_none() {
                trace.memory_used_before_mib = reading.memory_used_mib;
            }
        }
        readings
    }

    fn during(&mut self, started: Instant, finished: &mpsc::Receiver<()>) {
        let is_running = |wait| finished.recv_timeout(wait) == Err(mpsc::RecvTimeoutError::Timeout);
        if !is_running(FIRST_SAMPLE) {
            return;
        }
        let others = Others::now();
        if !self.gpus.devices.is_empty() {
            if self.telemetry.gpus.is_empty() {
                self.telemetry.gpus = self.gpus.devices.iter().map(GpuTrace::new).collect();
            }
            let mut feeds = [Feed::for_readings(INTERVAL), Feed::for_clients(CLIENT_INTERVAL)];
            self.sample(started, &mut feeds);
            // Half an interval out of step with the tool, each look finds just one new reading.
            let mut wait = INTERVAL / 2;
            while is_running(wait) {
                self.sample(started, &mut feeds);
                wait = INTERVAL;
            }
            if self.gpus.vendor == Vendor::Nvidia {
                self.sample(started, &mut feeds);
            }
        }
        let _ = finished.recv();
        if let Some((cores, busiest)) = others.load_since(self.own.has_container) {
            self.telemetry.other_cpu_cores = Some(cores);
            self.telemetry.busiest_process = busiest;
        }
    }

    fn sample(&mut self, started: Instant, [for_readings, for_clients]: &mut [Feed; 2]) {
        let Gpus { devices, reading_limit, vendor, .. } = &self.gpus;
        let (readings, clients) = match vendor {
            Vendor::Nvidia => {
                (for_readings.readings(devices, *reading_limit), for_clients.clients(devices))
            }
            _ => {
                let numbered = self.gpus.read().map(|all| all.into_iter().enumerate().collect());
                (numbered, self.gpus.clients())
            }
        };
        let seconds = (started.elapsed().as_secs_f64() * 100.0).round() / 100.0;
        for (position, mut reading) in self.or_noted(readings) {
            // The driver also gives this reason for a moment while a clock changes.
            if reading.throttle.contains(&Throttle::HardwareSlowdown)
                && self.slowed.insert(position)
            {
                reading.throttle.retain(|reason| *reason != Throttle::HardwareSlowdown);
            }
            self.telemetry.gpus[position].add(reading, seconds);
        }
        let clients = self.or_noted(clients);
        self.note_rivals(clients, false);
    }

    fn after(&mut self, before: &[GpuSample]) {
        let readings = self.look();
        for ((trace, before), after) in self.telemetry.gpus.iter_mut().zip(before).zip(readings) {
            let gain = |old: Option<u64>, new: Option<u64>| Some(new?.saturating_sub(old?));
            trace.ecc_corrected = gain(before.ecc_corrected, after.ecc_corrected);
            trace.ecc_uncorrected = gain(before.ecc_uncorrected, after.ecc_uncorrected);
            trace.problem = after.problem.or(trace.problem);
        }
    }

    /// While nothing of ours runs, every client is a rival. Otherwise only one that is seen not to
    /// descend from us is: the driver may give ids of another PID namespace.
    fn note_rivals(&mut self, clients: Vec<Client>, nothing_of_ours_runs: bool) {
        let parent = |pid| proc::read(pid).map(|process| process.parent);
        for Client { device, pid, name } in clients {
            let is_foreign =
                !self.own.has_container && parent(pid).is_some() && !proc::is_ours(pid, parent);
            if !nothing_of_ours_runs && !is_foreign {
                continue;
            }
            let rival = format!("{name} (pid {pid})");
            if let Some(trace) = self.telemetry.gpus.iter_mut().find(|it| it.device == device) {
                add_new(&mut trace.rivals, rival.clone());
            }
            add_new(&mut self.telemetry.gpu_rivals, rival);
        }
    }
}

fn add_new<T: PartialEq>(all: &mut Vec<T>, item: T) {
    if !all.contains(&item) {
        all.push(item);
    }
}

impl GpuTrace {
    fn new(device: &Device) -> GpuTrace {
        GpuTrace { device: device.index, bus_id: device.bus_id.clone(), ..GpuTrace::default() }
    }

    fn add(&mut self, reading: GpuSample, seconds: f64) {
        let GpuSample { clock_mhz, memory_clock_mhz, power_w, temperature_c, .. } = reading;
        if reading.is_busy() {
            let best = self.under_load.get_or_insert_default();
            best.pcie_width = best.pcie_width.max(reading.pcie_width);
            best.pcie_generation = best.pcie_generation.max(reading.pcie_generation);
            best.clock_mhz = best.clock_mhz.into_iter().chain(clock_mhz).reduce(f64::max);
        }
        if self.samples.len() >= MOST_SAMPLES {
            self.samples = self.samples.iter().step_by(2).cloned().collect();
        }
        // Once thinned out, the series keeps the distance that its samples have.
        let is_due = match self.samples.as_slice() {
            [first, .., last] if self.samples.len() >= MOST_SAMPLES / 2 => {
                let distance = (last.seconds - first.seconds) / self.samples.len() as f64;
                seconds - last.seconds >= 0.9 * distance
            }
            _ => true,
        };
        if is_due {
            let sample = Sample { seconds, clock_mhz, memory_clock_mhz, power_w, temperature_c };
            self.samples.push(sample);
        }
        self.problem = reading.problem.or(self.problem);
        reading.throttle.into_iter().for_each(|reason| add_new(&mut self.throttle, reason));
    }

    /// What has befallen the GPU during the measurement, if that makes its results worthless.
    pub fn failure(&self) -> Option<String> {
        if let Some(errors @ 1..) = self.ecc_uncorrected {
            let errors = crate::text::count(errors as usize, "uncorrected ECC error");
            return Some(format!("GPU {} ({}) had {errors}", self.device, self.bus_id));
        }
        let kind = self.problem.filter(|kind| Some(*kind) != self.problem_before)?;
        matches!(kind, ProblemKind::Lost | ProblemKind::NeedsReset)
            .then(|| GpuProblem::on_gpu(kind, self.device, &self.bus_id).to_string())
    }
}
