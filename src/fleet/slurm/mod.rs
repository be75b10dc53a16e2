//! The nodes of a Slurm job, each reached by a step of its own.
//!
//! Inside a job, [`Slurm`] is the transport. Outside one, [`BatchJob`] queues a job whose first
//! process is the head, with that same transport.

mod batch;
mod job;
mod nodes;
mod state;
mod watch;

use std::process::Command;

use super::transport::{Shell, Transport};
use crate::error::{Error, Result};
use crate::machine::slurm;
use crate::model::{self, Event};
use crate::record::Recorder;
use crate::template::shell::quote;
use crate::{hostlist, text};
pub use batch::{BatchJob, check_sbatch_option, lead};
pub use watch::{Watch, collect};

pub struct Slurm {
    pub job: String,
    pub nodes: Vec<String>,
}

impl Slurm {
    /// The job that this process is in, with all its nodes.
    pub fn current() -> Result<Option<Slurm>> {
        let Some(job) = std::env::var("SLURM_JOB_ID").ok().filter(|id| !id.is_empty()) else {
            return Ok(None);
        };
        let nodes = hostlist::parse(&std::env::var("SLURM_JOB_NODELIST").unwrap_or_default());
        Ok(Some(Slurm { job, nodes: nodes.map_err(|error| error.during("$SLURM_JOB_NODELIST"))? }))
    }

    /// Keeps only the `named` nodes, and of those the first `count`.
    pub fn select(&mut self, named: Option<Vec<String>>, count: Option<usize>) -> Result<()> {
        let job = &self.job;
        if let Some(named) = named {
            if let Some(stranger) = named.iter().find(|host| !self.nodes.contains(host)) {
                return Err(Error::usage(format!("{stranger} is not a node of job {job}")));
            }
            self.nodes = named;
        }
        if count.is_some_and(|count| count > self.nodes.len()) {
            let nodes = text::count(self.nodes.len(), "node");
            return Err(Error::lacking(format!("job {job} has only {nodes}")));
        }
        self.nodes.truncate(count.unwrap_or(usize::MAX));
        Ok(())
    }
}

impl Transport for Slurm {
    fn program(&self) -> &'static str {
        "srun"
    }

    fn acquire(&mut self, recorder: &Recorder) -> Result<Vec<String>> {
        // A job that we did not submit goes on after the run, so its state now is its last.
        if recorder.with_run(|run| run.job.is_none()) {
            let state = Some("RUNNING".to_owned());
            recorder.emit(Event::Job(model::Job { id: self.job.clone(), state, failure: None }))?;
        }
        Ok(self.nodes.clone())
    }

    fn shell(&self, host: &str, has_prelude: bool) -> Shell {
        let mut command = Command::new(self.program());
        for (name, _) in std::env::vars_os().filter(|(name, _)| slurm::is_of_step(name)) {
            command.env_remove(name);
        }
        command.args(slurm::gpu_options(&[host]));
        // A step for each node, so that one node's failure ends no other's.
        command.args(["--nodes=1", "--ntasks=1", "--ntasks-per-node=1", "--overlap"]);
        command.args(["--whole", "--cpu-bind=none", "--mpi=none", "--export=ALL"]);
        command.args(["--quiet", "--job-name=pipe", &format!("--nodelist={host}")]);
        command.arg(shell_program(has_prelude));
        Shell { command, logs_in: false, setup: describe_only(host) + OWN_SRUN }
    }

    fn advice_on_silence(&self) -> Option<String> {
        let advice = "Slurm has not started its step; if the job has --gpus, try --gpus-per-node";
        Some(advice.to_owned())
    }
}

/// Left to itself, `srun` in a step picks any node of the job, and no variable can tell it which. So a
/// script that names the step's node stands just before it on the PATH. A later `--nodelist` wins.
const OWN_SRUN: &str = r#"
bin=${PIPE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/pipe}/fleet-$(id -u)/bin
if real=$(command -v srun) && [ "$real" != "$bin/srun" ]; then
  script='#!/bin/sh
exec "$PIPE_REAL_SRUN" --nodelist="$SLURMD_NODENAME" "$@"'
  if [ ! -x "$bin/srun" ] || [ "$(cat "$bin/srun")" != "$script" ]; then
    (umask 077; mkdir -p "$bin") && draft=$(mktemp "$bin/draft.XXXXXX") || exit
    printf '%s\n' "$script" >"$draft"
    chmod 755 "$draft" && mv "$draft" "$bin/srun" || exit
  fi
  folders=:$PATH: folder=:${real%/srun}:
  folders=${folders%%"$folder"*}:$bin$folder${folders#*"$folder"}
  folders=${folders#:}
  export PATH="${folders%:}" PIPE_REAL_SRUN="$real"
fi"#;

/// Sites export `module` as a function of bash, which other shells drop.
fn shell_program(has_prelude: bool) -> &'static str {
    if has_prelude { "/bin/bash" } else { "/bin/sh" }
}

/// Shell commands after which Slurm's variables describe a job of this one node, and no step.
/// `mpirun` takes its hosts from them, and an MPI program that sees a step takes itself for its task.
fn describe_only(node: &str) -> String {
    let node = quote(node);
    format!(
        r#"
export SLURM_NODELIST={node} SLURM_JOB_NODELIST={node} SLURM_NNODES=1 SLURM_JOB_NUM_NODES=1
export SLURM_TASKS_PER_NODE="${{SLURM_CPUS_ON_NODE:-1}}" SLURM_JOB_CPUS_PER_NODE="${{SLURM_CPUS_ON_NODE:-1}}"
unset SLURM_STEP_ID SLURM_STEPID SLURM_NTASKS SLURM_NPROCS SLURM_NTASKS_PER_NODE SLURM_CPUS_PER_TASK"#
    )
}
