//! Gives each task of an MPI program the variables of its own host, and then those of its step.
//!
//! A launcher passes on the leader's variables or none, and Open MPI 4 puts its own folders in front
//! of `PATH` and `LD_LIBRARY_PATH`. So each task reads its variables from files before it starts.

use std::path::Path;

use crate::error::Result;
use crate::exec::command::environment;
use crate::files::write_private;
use crate::plan::action::Job;
use crate::template::shell::quote;
use crate::{machine, secrets};

/// The starts of the names by which a launcher tells a task its place.
const OF_LAUNCHERS: [&str; 8] =
    ["SLURM", "SRUN_", "PMI_", "PMIX_", "OMPI_", "ORTE_", "PRTE_", "HYDRA_"];
/// A shell sets these itself, or refuses to change them.
const OF_SHELLS: [&str; 9] =
    ["_", "PWD", "OLDPWD", "SHLVL", "SHELLOPTS", "BASHOPTS", "UID", "EUID", "PPID"];

/// The variables of this host that a task of `job` would see in a step without `nodes`.
fn host_variables(job: &Job) -> Vec<(String, String)> {
    if job.container.is_some() {
        return environment::in_container(&[], None, true);
    }
    let mut variables = Vec::new();
    for (name, value) in environment::for_run(&[]) {
        if let (Ok(name), Ok(value)) = (name.into_string(), value.into_string()) {
            variables.push((name, value));
        }
    }
    variables.retain(|(name, _)| {
        environment::is_for_performance(name)
            || !OF_LAUNCHERS.iter().any(|start| name.starts_with(start))
    });
    variables
}

fn is_settable(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
        && !OF_SHELLS.contains(&name)
}

/// Secrets stay off the disk. Those of a step go through the launcher.
fn assignment(name: &str, value: Option<&str>) -> String {
    match value {
        _ if !is_settable(name) => String::new(),
        Some(value) if secrets::is_secret(name, value) => String::new(),
        Some(value) => format!("export {name}={}\n", quote(value)),
        None => format!("unset {name}\n"),
    }
}

pub fn save_for_host(job: &Job, folder: &Path) -> Result<()> {
    let variables = host_variables(job);
    let lines = variables.iter().map(|(name, value)| assignment(name, Some(value)));
    write_private(&folder.join(format!("{}.env", machine::host_name())), &String::from_iter(lines))
}

/// Writes the file that a task reads. `hosts_folder` is where each host has saved its own.
pub fn save_for_step(
    job: &Job,
    of_step: &[(String, Option<String>)],
    hosts_folder: &Path,
    path: &Path,
) -> Result<()> {
    let mut script = String::new();
    for (name, _) in host_variables(job) {
        if environment::is_for_performance(&name) {
            script += &assignment(&name, None);
        }
    }
    script += &format!(". {}/\"$(uname -n).env\"\n", quote(&hosts_folder.to_string_lossy()));
    for (name, value) in of_step {
        script += &assignment(name, value.as_deref());
    }
    write_private(path, &script)
}
