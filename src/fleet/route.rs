//! The two ways to a shell on a host.

use std::path::PathBuf;
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::machine::slurm;

#[derive(Clone, Serialize, Deserialize)]
pub enum Route {
    /// With a file to read in place of the user's own config.
    Ssh(Option<PathBuf>),
    /// A step of the Slurm job that this process is in.
    Srun,
}

impl Route {
    pub fn program(&self) -> &'static str {
        match self {
            Route::Ssh(_) => "ssh",
            Route::Srun => "srun",
        }
    }

    /// A command whose input and output are those of `sh` on the host.
    pub(super) fn to(&self, host: &str) -> Command {
        let mut command = Command::new(self.program());
        match self {
            Route::Ssh(config) => {
                command.args(config.iter().flat_map(|file| ["-F".as_ref(), file.as_os_str()]));
                // Nobody could answer the prompts of many hosts. An unknown key then fails the host.
                command.args(["-T", "-o", "BatchMode=yes", "-o", "RemoteCommand=none"]);
                command.args(["--", host, "exec /bin/sh"]);
            }
            Route::Srun => {
                for (name, _) in std::env::vars_os().filter(|(name, _)| slurm::is_of_step(name)) {
                    command.env_remove(name);
                }
                command.envs(slurm::gpus_for_step(&[host]));
                // A step for each node, so that one node's failure ends no other's.
                command.args(["--nodes=1", "--ntasks=1", "--ntasks-per-node=1", "--overlap"]);
                command.args(["--whole", "--cpu-bind=none", "--mpi=none", "--export=ALL"]);
                command.args([
                    "--quiet",
                    "--job-name=pipe",
                    &format!("--nodelist={host}"),
                    "/bin/sh",
                ]);
            }
        }
        command
    }
}
