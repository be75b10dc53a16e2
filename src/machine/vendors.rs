//! Puts each question about the GPUs to the vendor that made them.

use std::time::{Duration, Instant};

use super::gpu::{Client, GpuSample, Gpus, Sight, Vendor};
use super::{amd, nvidia, pci};
use crate::error::{Exit, Result};
use crate::model::GpuProblem;
use crate::text::parse_duration;

/// How long a reading may take, unless the probe has shown that the vendor's tool is slow here.
const READING_LIMIT: Duration = Duration::from_secs(5);

impl Gpus {
    /// Asks NVIDIA's driver and then AMD's, or with `only_amd` just that one.
    pub fn probe(limit: Duration, only_amd: bool, sight: Sight) -> Result<Gpus> {
        // How long the user lets the vendor's tool take.
        let chosen =
            std::env::var("PIPE_PROBE_TIMEOUT").ok().and_then(|it| parse_duration(&it).ok());
        let (limit, started) = (chosen.unwrap_or(limit), Instant::now());
        let of_nvidia = if only_amd { Ok(None) } else { nvidia::probe(limit, sight) };
        let found = match of_nvidia {
            Ok(Some(gpus)) => Some(gpus),
            Ok(None) => amd::probe(sight)?,
            // The graphics in an AMD CPU must not hide a broken driver of an NVIDIA card.
            Err(_)
                if pci::nvidia_gpus().is_empty()
                    && let Some(gpus) = amd::probe(sight)? =>
            {
                Some(gpus)
            }
            Err(error) => {
                let exit = if error.exit == Exit::Failed { Exit::Lacking } else { error.exit };
                return Err(error.during("cannot learn about the GPUs").with_exit(exit));
            }
        };
        let mut gpus = found.unwrap_or_default();
        if gpus.devices.is_empty() {
            gpus = Gpus { problems: gpus.problems, ..Gpus::default() };
        }
        gpus.reading_limit = chosen.unwrap_or(READING_LIMIT.max(3 * started.elapsed()));
        Ok(gpus)
    }

    /// Those with these indices.
    pub fn only(&self, indices: &[usize]) -> Gpus {
        let mut gpus = self.clone();
        gpus.devices.retain(|device| indices.contains(&device.index));
        gpus
    }

    /// A reading for each device, in order.
    pub fn read(&self) -> Result<Vec<GpuSample>> {
        match self.vendor {
            Vendor::Nvidia => nvidia::readings::read(&self.devices, self.reading_limit),
            _ => Ok(self.devices.iter().map(amd::read).collect()),
        }
    }

    /// The rate of the NVLinks between the two GPUs that have the fewest. None if some two have none.
    pub fn peer_gb_s(&self, limit: Duration) -> Result<Option<u64>> {
        let are_whole = self.devices.iter().all(|device| device.partition.is_none());
        if self.vendor != Vendor::Nvidia || self.devices.len() < 2 || !are_whole {
            return Ok(None);
        }
        nvidia::topology::peer_gb_s(&self.devices, limit)
    }

    pub fn clients(&self) -> Result<Vec<Client>> {
        match self.vendor {
            Vendor::Nvidia => nvidia::readings::clients(&self.devices, self.reading_limit),
            _ => Ok(amd::clients(&self.devices)),
        }
    }

    /// The problems that the probe found, and those that a reading shows now.
    pub fn problems_now(&self) -> Vec<GpuProblem> {
        let mut problems = self.problems.clone();
        for (device, reading) in self.devices.iter().zip(self.read().unwrap_or_default()) {
            let of_device = |kind| GpuProblem::on_gpu(kind, device.index, &device.bus_id);
            problems.extend(reading.problem.map(of_device));
        }
        problems
    }
}
