//! The flags of `pipe run` that choose many machines.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::app::fleet::FleetOptions;
use crate::exec::Launcher;
use crate::fleet::slurm;
use crate::text;

/// Where a run takes place, if not here.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Many machines")]
#[command(group(clap::ArgGroup::new("fleet").args(["hosts", "slurm"]).multiple(true).conflicts_with("resume")))]
pub struct FleetFlags {
    /// Run on each of these through ssh: a,b or node[01-64] or @FILE. With --slurm, the job's nodes
    #[arg(long, value_name = "LIST")]
    hosts: Option<String>,
    /// Run on each node of a Slurm job: a new one, or the one that this is in
    #[arg(long)]
    slurm: bool,
    /// Bash that prepares each node's environment, such as 'module load cuda'
    #[arg(long, value_name = "COMMAND", requires = "fleet")]
    prelude: Vec<String>,
    /// The pipe to run on the nodes, such as a static one [default: this one]
    #[arg(long, value_name = "FILE", requires = "fleet")]
    program: Option<PathBuf>,
    /// The most hosts at work at once [default: 64; all with Slurm, or for steps across nodes]
    #[arg(long, value_name = "N", requires = "fleet", value_parser = clap::value_parser!(u16).range(1..))]
    parallel: Option<u16>,
    /// Give up on a host that has not answered for this long [default: 60s]
    #[arg(long, value_name = "DURATION", requires = "fleet", value_parser = parse_patience)]
    host_timeout: Option<Duration>,
    /// What starts steps across nodes [default: srun with --slurm, else mpirun]
    #[arg(long, requires = "fleet", value_parser = launcher_parser())]
    launcher: Option<Launcher>,
    /// The config file for ssh [default: your own]
    #[arg(long, value_name = "FILE", requires = "hosts", conflicts_with = "slurm")]
    ssh_config: Option<PathBuf>,
    #[command(flatten)]
    job: Job,
}

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Slurm")]
#[group(requires = "slurm")]
struct Job {
    /// How many nodes [default: 1, or all of the job that this is in]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    nodes: Option<u16>,
    /// The job's partition
    #[arg(long, value_name = "NAME")]
    partition: Option<String>,
    /// The job's account
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// The job's time limit, as sbatch takes it: 30 is minutes, 2:00:00 two hours
    #[arg(long, value_name = "TIME")]
    time: Option<String>,
    /// The GPUs of each node: 8, or h100:8
    #[arg(long, value_name = "N")]
    gpus_per_node: Option<String>,
    /// Any other option for sbatch, such as --sbatch=--qos=high
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true, value_parser = parse_option)]
    sbatch: Vec<String>,
    /// Return once the job is queued; `pipe show` collects it later
    #[arg(long, conflicts_with = "junit")]
    detach: bool,
}

fn parse_patience(text: &str) -> Result<Duration, String> {
    let time = text::parse_duration(text)?;
    (time >= Duration::from_secs(1)).then_some(time).ok_or("it must be at least 1s".to_owned())
}

fn parse_option(text: &str) -> Result<String, String> {
    slurm::check_sbatch_option(text)?;
    Ok(text.to_owned())
}

fn launcher_parser() -> impl TypedValueParser<Value = Launcher> {
    PossibleValuesParser::new(["srun", "mpirun"]).map(|name| match name.as_str() {
        "srun" => Launcher::Srun,
        _ => Launcher::Mpirun,
    })
}

impl Job {
    /// The options for sbatch, but for the nodes.
    fn options(&self) -> Vec<String> {
        let named = [
            ("partition", &self.partition),
            ("account", &self.account),
            ("time", &self.time),
            ("gpus-per-node", &self.gpus_per_node),
        ];
        let named =
            named.iter().filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)));
        named.chain(self.sbatch.clone()).collect()
    }
}

impl FleetFlags {
    /// None for a run on this machine.
    pub fn options(self) -> Option<FleetOptions> {
        if !self.slurm && self.hosts.is_none() {
            return None;
        }
        Some(FleetOptions {
            sbatch: self.job.options(),
            nodes: self.job.nodes.map(usize::from),
            detach: self.job.detach,
            hosts: self.hosts,
            slurm: self.slurm,
            prelude: self.prelude,
            program: self.program,
            parallel: self.parallel.map(usize::from),
            host_timeout: self.host_timeout,
            launcher: self.launcher,
            ssh_config: self.ssh_config,
        })
    }
}
