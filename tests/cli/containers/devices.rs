//! Which GPUs and other devices a container is given. `pipe plan` shows the runtime's flags.

use crate::sandbox::Sandbox;

fn sandbox(options: &str) -> Sandbox {
    let recipe =
        format!("[container.c]\nimage = 'i'\n{options}\n[step.r]\ncontainer = 'c'\nrun = 'true'");
    let mut sandbox = Sandbox::with_recipe(&recipe);
    sandbox.set_env("PIPE_DEVFS", &format!("{}/dev", sandbox.root()));
    sandbox.set_env("SLURM_JOB_ID", "");
    sandbox
}

#[test]
fn in_a_job_a_container_gets_only_the_jobs_nvidia_gpus() {
    let mut sandbox = sandbox("gpus = true");
    let listing = "GPU 0: NVIDIA H100 (UUID: GPU-five)\nGPU 1: NVIDIA H100 (UUID: GPU-six)";
    sandbox.script("bin/nvidia-smi", &format!("[[ $1 == -L ]] && echo '{listing}'"));
    let plan = |sandbox: &Sandbox, runtime: &str| {
        sandbox.pipe(&format!("plan r.toml --fact gpu.vendor=nvidia --runtime {runtime}")).exits(0)
    };
    plan(&sandbox, "docker").shows("--gpus=all");
    sandbox.set_env("SLURM_JOB_ID", "7");
    plan(&sandbox, "docker").shows(r#"--gpus="device=GPU-five,GPU-six""#);
    plan(&sandbox, "podman").shows("nvidia.com/gpu=GPU-six").never_says("gpu=all");
}

#[test]
fn a_container_gets_only_the_amd_gpus_that_the_caller_can_open() {
    let sandbox = sandbox("gpus = true");
    sandbox.sh("mkdir -p dev/dri; touch dev/kfd dev/dri/renderD128; chmod 666 dev/kfd dev/dri/*");
    let plan = || sandbox.pipe("plan r.toml --fact gpu.vendor=amd --runtime docker").exits(0);
    // Devices that are open to all need no group.
    plan().shows("/dev/dri:/dev/dri").never_says("--group-add");
    // Like a device outside the caller's cgroup, a socket is there and cannot be opened.
    std::os::unix::net::UnixListener::bind(sandbox.path("dev/dri/renderD129")).unwrap();
    plan().shows(":/dev/dri/renderD128").never_says("renderD129").never_says("/dev/dri:/dev/dri");
}

#[test]
fn a_container_with_gpus_gets_what_nccl_needs_and_another_does_not() {
    let plan = |options: &str| {
        let sandbox = sandbox(options);
        sandbox.write("dev/infiniband/uverbs0", "");
        sandbox.pipe("plan r.toml --fact gpu.vendor=nvidia --runtime docker").exits(0)
    };
    plan("gpus = true").shows(":/dev/infiniband").shows("--shm-size").shows("--cap-add=IPC_LOCK");
    plan("gpus = true\nipc = 'host'").never_says("--shm-size");
    plan("").never_says("infiniband").never_says("--shm-size").never_says("IPC_LOCK");
}
