//! The flags of a run. The same struct goes to a fleet's hosts and into the record, from which a resume,
//! a retest and a reproduction take it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Baseline, RuntimeKind, is_default};

/// A field with no comment is the flag of its name.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// As they were named, and those that are files by their full paths. Records of 0.1 lack them.
    pub recipes: Vec<PathBuf>,
    pub set: Vec<(String, String)>,
    pub fact: Vec<(String, String)>,

    pub only: Vec<String>,
    pub repeat: Option<u32>,
    pub duration_s: Option<f64>,
    pub until: Option<Until>,
    /// The program and arguments that go before each measurement.
    pub wrap: Vec<String>,
    pub image: Option<String>,
    pub runtime: Option<RuntimeKind>,
    pub no_telemetry: bool,

    pub assert: Vec<String>,
    pub within: Option<f64>,
    /// By `--strict`, or a recipe's `strict = true`.
    pub strict: bool,
    pub baseline: Option<Baseline>,

    pub locked: bool,
    pub offline: bool,
    pub rebuild: bool,
    /// By default, the number of CPUs of the machine that builds.
    pub jobs: Option<u16>,
    pub fail_fast: bool,
    pub no_wait: bool,
    pub verbose: bool,
    /// The site's `[mirror]` table. A record keeps the recipe's own addresses.
    #[serde(skip)]
    pub mirrors: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub placement: Placement,
}

impl Options {
    pub fn duration(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.duration_s?).ok()
    }

    /// Takes from an earlier run what it measured and how that was judged, where no flag is given now.
    /// `set` and `wrap` can hold secrets, which a record does not keep, so they are left to the caller.
    pub fn take_earlier(&mut self, earlier: &Options) {
        self.fact = [&earlier.fact[..], &self.fact].concat();
        fill(&mut self.only, &earlier.only);
        fill(&mut self.repeat, &earlier.repeat);
        fill(&mut self.duration_s, &earlier.duration_s);
        fill(&mut self.until, &earlier.until);
        fill(&mut self.image, &earlier.image);
        fill(&mut self.runtime, &earlier.runtime);
        fill(&mut self.within, &earlier.within);
        fill(&mut self.strict, &earlier.strict);
        self.baseline = self.baseline.take().or(earlier.baseline.clone());
    }
}

/// Gives a flag that is not given the value that it had `earlier`.
pub fn fill<T: Clone + Default + PartialEq>(flag: &mut T, earlier: &T) {
    if is_default(flag) {
        flag.clone_from(earlier);
    }
}

/// `--until`: repeat until each 95% interval is within this fraction, but no more often than `most`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Until {
    pub within: f64,
    pub most: u32,
}

/// Where a run takes place, and how its machines are reached. A retest chooses its nodes itself.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    pub hosts: Option<String>,
    pub slurm: bool,
    pub kubernetes: bool,
    pub gpus_per_node: Option<String>,
    pub prelude: Vec<String>,
    pub program: Option<PathBuf>,
    pub parallel: Option<u16>,
    pub host_timeout_s: Option<f64>,
    pub launcher: Option<Launcher>,
    #[serde(skip_serializing_if = "is_default")]
    pub topology: Option<PathBuf>,
    pub ssh_config: Option<PathBuf>,
    pub partition: Option<String>,
    pub account: Option<String>,
    pub time: Option<String>,
    pub sbatch: Vec<String>,
    pub namespace: Option<String>,
    pub pod_template: Option<PathBuf>,
}

/// What starts MPI programs across nodes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Launcher {
    Srun,
    Mpirun,
}
