//! Which GPUs a container is given.
//!
//! A container of Docker or Podman is outside the caller's cgroup, so "all" would be more GPUs than
//! the caller's job has. It gets just those that the caller can reach. They then have the same
//! numbers inside and outside, and `CUDA_VISIBLE_DEVICES` and its like keep their meaning.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::machine::{devfs, entries, file_name};
use crate::process::Tool;

const JOB_VARIABLES: [&str; 3] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"];

/// The UUIDs of the NVIDIA GPUs and MIG instances of the job that this is in. None outside a job.
pub fn nvidia_of_job() -> Result<Option<Vec<String>>> {
    static LISTING: OnceLock<Result<String>> = OnceLock::new();
    if !JOB_VARIABLES.iter().any(|name| std::env::var_os(name).is_some_and(|id| !id.is_empty())) {
        return Ok(None);
    }
    let list = || Tool::new("nvidia-smi", ["-L"]).within(Duration::from_secs(60)).read();
    let uuids = uuids_in(&LISTING.get_or_init(list).clone()?);
    if uuids.is_empty() {
        return Err(Error::lacking("the container asks for GPUs, and this job has none"));
    }
    Ok(Some(uuids))
}

/// Reads `nvidia-smi -L`. A GPU that is divided gives way to its instances, which follow it.
fn uuids_in(listing: &str) -> Vec<String> {
    let mut uuids: Vec<String> = Vec::new();
    for line in listing.lines() {
        let Some((_, uuid)) = line.rsplit_once("(UUID: ") else { continue };
        if uuid.starts_with("MIG-") {
            uuids.pop_if(|last| last.starts_with("GPU-"));
        }
        uuids.push(uuid.trim_end_matches([')', ' ']).to_owned());
    }
    uuids
}

pub fn render_nodes() -> Vec<PathBuf> {
    let mut nodes = entries(&devfs("dri"));
    nodes.retain(|path| file_name(path).starts_with("renderD"));
    nodes
}

/// The devices of the AMD GPUs that the caller can reach, by their usual paths.
pub fn amd_devices() -> Vec<String> {
    // A missing group gives EACCES, which the container's own groups mend. A cgroup gives EPERM.
    let is_withheld = |node: &PathBuf| {
        std::fs::File::open(node).is_err_and(|error| {
            error.raw_os_error() != Some(libc::EACCES) && error.kind() != ErrorKind::NotFound
        })
    };
    let (withheld, own): (Vec<_>, Vec<_>) = render_nodes().into_iter().partition(is_withheld);
    let mut devices = vec!["/dev/kfd".to_owned()];
    if withheld.is_empty() {
        devices.push("/dev/dri".to_owned());
    } else {
        devices.extend(own.iter().map(|node| format!("/dev/dri/{}", file_name(node))));
    }
    devices
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_divided_gpu_is_passed_as_its_instances() {
        let listing = "GPU 0: NVIDIA L4 (UUID: GPU-a)\nGPU 1: NVIDIA H100 (UUID: GPU-b)
  MIG 3g.40gb     Device  0: (UUID: MIG-c)\n  MIG 3g.40gb     Device  1: (UUID: MIG-d)";
        assert_eq!(super::uuids_in(listing), ["GPU-a", "MIG-c", "MIG-d"]);
    }
}
