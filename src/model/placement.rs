//! Where a run takes place, and how its machines are reached.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The flags of those names, as a retest needs them. It chooses its nodes itself.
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
