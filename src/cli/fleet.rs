//! The flags that say where a run takes place.

use std::path::PathBuf;
use std::time::Duration;

use clap::ArgGroup;

use super::flags::one_of;
use crate::app::fleet::FleetOptions;
use crate::app::retest::check_unmasked;
use crate::error::{Error, Result};
use crate::fleet::{NodeCount, prelude, slurm};
use crate::model::{Launcher, Options, Placement, fill};
use crate::process::guard;
use crate::text;

#[derive(clap::Args)]
#[command(next_help_heading = "Where it runs")]
#[command(group(ArgGroup::new("fleet").args(["hosts", "slurm", "kubernetes"]).multiple(true)))]
pub struct FleetFlags {
    /// Run on each of these through ssh: a,b or node[01-64] or @FILE. With --slurm or --kubernetes, the nodes to use
    #[arg(long, value_name = "LIST")]
    hosts: Option<String>,
    /// Run on each node of a Slurm job: a new one, or the one that this is in
    #[arg(long)]
    slurm: bool,
    /// Run in one pod on each of a cluster's nodes, through your kubectl
    #[arg(long, conflicts_with_all = ["slurm", "launcher"])]
    kubernetes: bool,
    /// How many nodes of Slurm or Kubernetes, or `all` that can be had now [default: 1, or all of the job that this is in]
    #[arg(long, value_name = "N|all", value_parser = parse_node_count)]
    nodes: Option<NodeCount>,
    /// The GPUs of each node: 8, or for Slurm also h100:8 [default: all]
    #[arg(long, value_name = "N")]
    gpus_per_node: Option<String>,
    /// Run the steps that name no container in this image, with the GPUs. With --kubernetes, the pods' image
    #[arg(long, value_name = "IMAGE", value_parser = parse_image)]
    pub image: Option<String>,
    /// Bash that prepares each machine's environment, such as 'module load cuda'
    #[arg(long, value_name = "COMMAND")]
    prelude: Vec<String>,
    /// The pipe to run on the nodes, such as one for an older C library [default: this one]
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    /// The most hosts at work at once [default: 64; all with Slurm, or for steps across nodes]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    parallel: Option<u16>,
    /// Give up on a host that has not answered for this long [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = parse_patience)]
    host_timeout: Option<Duration>,
    /// What starts MPI programs across nodes [default: srun with --slurm, else mpirun]
    #[arg(long, value_parser = one_of(&[("srun", Launcher::Srun), ("mpirun", Launcher::Mpirun)]))]
    launcher: Option<Launcher>,
    /// Which switch each host is under, in the form of Slurm's topology.conf [default: ask the scheduler]
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// The config file for ssh [default: your own]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["slurm", "kubernetes"])]
    ssh_config: Option<PathBuf>,
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    pods: PodFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Slurm")]
struct JobFlags {
    /// The job's partition
    #[arg(long, value_name = "NAME")]
    partition: Option<String>,
    /// The job's account
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// The job's time limit, as sbatch takes it: 30 is minutes, 2:00:00 two hours
    #[arg(long, value_name = "TIME")]
    time: Option<String>,
    /// Any other option for sbatch, such as --sbatch=--qos=high
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true, value_parser = parse_option)]
    sbatch: Vec<String>,
    /// Return once the job is queued; `pipe show` collects it later
    #[arg(long, conflicts_with = "junit")]
    detach: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Kubernetes")]
struct PodFlags {
    /// Use the nodes with these labels, such as pool=h100
    #[arg(long, value_name = "LABELS", conflicts_with = "hosts")]
    selector: Option<String>,
    /// The pods' namespace [default: that of your context]
    #[arg(long, value_name = "NAME")]
    namespace: Option<String>,
    /// A Pod in YAML or JSON that the pods start from, for tolerations, volumes or RDMA devices
    #[arg(long, value_name = "FILE")]
    pod_template: Option<PathBuf>,
}

fn parse_node_count(text: &str) -> Result<NodeCount, &'static str> {
    match text.parse::<u16>() {
        Ok(count @ 1..) => Ok(NodeCount::Exactly(count.into())),
        _ if text == "all" => Ok(NodeCount::All),
        _ => Err("give `all`, or a number from 1 to 65535"),
    }
}

fn parse_image(text: &str) -> Result<String, String> {
    if text.is_empty() || text.starts_with('-') || text.contains(char::is_control) {
        return Err("this is not the name of an image".to_owned());
    } else if !crate::plan::action::is_image_path(text) {
        return Ok(text.to_owned());
    }
    let path = std::path::absolute(text).map_err(|error| error.to_string())?;
    Ok(path.display().to_string())
}

fn parse_patience(text: &str) -> Result<Duration, String> {
    let time = text::parse_duration(text)?;
    (time >= Duration::from_secs(1)).then_some(time).ok_or("it must be at least 1s".to_owned())
}

fn parse_option(text: &str) -> Result<String, String> {
    slurm::check_sbatch_option(text)?;
    Ok(text.to_owned())
}

impl FleetFlags {
    fn is_for_fleet(&self) -> bool {
        self.slurm || self.kubernetes || self.hosts.is_some()
    }

    /// Runs the prelude of a run on this machine, and splits the process as every run does.
    pub fn enter(&self) -> Result<()> {
        if self.is_for_fleet() { guard::enter() } else { prelude::enter(&self.prelude) }
    }

    /// What a record keeps of them.
    pub fn placement(&self) -> Placement {
        self.placement_with(|path| std::path::absolute(path.as_ref()?).ok())
    }

    /// `write` gives the form that each path takes.
    fn placement_with(&self, write: fn(&Option<PathBuf>) -> Option<PathBuf>) -> Placement {
        Placement {
            hosts: self.hosts.clone(),
            slurm: self.slurm,
            kubernetes: self.kubernetes,
            gpus_per_node: self.gpus_per_node.clone(),
            prelude: self.prelude.clone(),
            program: write(&self.program),
            parallel: self.parallel,
            host_timeout_s: self.host_timeout.map(|time| time.as_secs_f64()),
            launcher: self.launcher,
            topology: write(&self.topology),
            ssh_config: write(&self.ssh_config),
            partition: self.job.partition.clone(),
            account: self.job.account.clone(),
            time: self.job.time.clone(),
            sbatch: self.job.sbatch.clone(),
            namespace: self.pods.namespace.clone(),
            pod_template: write(&self.pods.pod_template),
        }
    }

    /// Takes each flag that is not given from a run that is tested again. It gives that run's placement
    /// with the flags that are given, but for `--hosts`, which only chooses among its hosts.
    pub fn take_earlier(&mut self, earlier: &Options) -> Result<Placement> {
        let then = &earlier.placement;
        fill(&mut self.hosts, &then.hosts);
        fill(&mut self.slurm, &then.slurm);
        fill(&mut self.kubernetes, &then.kubernetes);
        fill(&mut self.gpus_per_node, &then.gpus_per_node);
        fill(&mut self.image, &earlier.image);
        fill(&mut self.prelude, &then.prelude);
        fill(&mut self.program, &then.program);
        fill(&mut self.parallel, &then.parallel);
        let timeout = then.host_timeout_s.and_then(|it| Duration::try_from_secs_f64(it).ok());
        fill(&mut self.host_timeout, &timeout);
        fill(&mut self.launcher, &then.launcher);
        fill(&mut self.topology, &then.topology);
        fill(&mut self.ssh_config, &then.ssh_config);
        fill(&mut self.job.partition, &then.partition);
        fill(&mut self.job.account, &then.account);
        fill(&mut self.job.time, &then.time);
        fill(&mut self.job.sbatch, &then.sbatch);
        fill(&mut self.pods.namespace, &then.namespace);
        fill(&mut self.pods.pod_template, &then.pod_template);
        check_unmasked("--prelude", &self.prelude)?;
        check_unmasked("--sbatch", &self.job.sbatch)?;
        Ok(Placement { hosts: then.hosts.clone(), ..self.placement() })
    }

    fn check_they_belong_together(&self) -> Result<()> {
        let (job, pods) = (&self.job, &self.pods);
        let has_job_flag = job.detach
            || !job.sbatch.is_empty()
            || [&job.partition, &job.account, &job.time].iter().any(|flag| flag.is_some());
        let has_pod_flag =
            pods.selector.is_some() || pods.namespace.is_some() || pods.pod_template.is_some();
        let has_fleet_flag = self.program.is_some()
            || self.parallel.is_some()
            || self.host_timeout.is_some()
            || self.launcher.is_some();
        let has_gpu_model = self.gpus_per_node.iter().any(|gpus| gpus.parse::<u64>().is_err());
        let has_scheduler = self.slurm || self.kubernetes;
        let mistake = if self.slurm && self.kubernetes {
            "a run goes on under the scheduler that it had, and not under both --slurm and --kubernetes"
        } else if has_job_flag && !self.slurm {
            "the flags for a Slurm job need --slurm"
        } else if has_pod_flag && !self.kubernetes {
            "--selector, --namespace and --pod-template need --kubernetes"
        } else if (self.nodes.is_some() || self.gpus_per_node.is_some()) && !has_scheduler {
            "--nodes and --gpus-per-node need --slurm or --kubernetes"
        } else if has_fleet_flag && !self.is_for_fleet() {
            "--program, --parallel, --host-timeout and --launcher need --hosts, --slurm or --kubernetes"
        } else if self.topology.is_some() && !self.is_for_fleet() {
            "--topology needs --hosts, --slurm or --kubernetes"
        } else if self.ssh_config.is_some() && self.hosts.is_none() {
            "--ssh-config needs --hosts"
        } else if self.launcher == Some(Launcher::Srun) && !self.slurm {
            "--launcher srun needs --slurm"
        } else if self.kubernetes && self.image.is_none() && pods.pod_template.is_none() {
            "--kubernetes needs --image, for the pods"
        } else if self.kubernetes && has_gpu_model {
            "with --kubernetes, --gpus-per-node is a number"
        } else {
            return Ok(());
        };
        Err(Error::usage(mistake))
    }

    /// None for a run on this machine.
    pub fn options(self) -> Result<Option<FleetOptions>> {
        self.check_they_belong_together()?;
        Ok(self.is_for_fleet().then(|| FleetOptions {
            placement: self.placement_with(Option::clone),
            image: self.image,
            nodes: self.nodes,
            selector: self.pods.selector,
            detach: self.job.detach,
        }))
    }
}
