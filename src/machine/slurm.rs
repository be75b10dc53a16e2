//! The Slurm job that this process is in, as far as a new step of it must know.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::sync::OnceLock;
use std::time::Duration;

use regex::regex;

use crate::process::Tool;

/// Whether a variable describes one Slurm step, or would shape a new step after it.
pub fn is_of_step(name: &OsStr) -> bool {
    #[rustfmt::skip]
    const STARTS: [&str; 20] = [
        "CPU_BIND", "MEM_BIND", "STEP", "NTASKS", "NPROCS", "NNODES", "TASKS_PER_NODE", "DISTRIBUTION",
        "LABELIO", "UNBUFFEREDIO", "STDINMODE", "STDOUTMODE", "STDERRMODE", "EXCLUSIVE", "EXACT",
        "GPUS_PER_", "GPU_BIND", "TRES_BIND", "GRES", "CPUS_PER_GPU",
    ];
    let name = name.to_str().unwrap_or_default();
    name.strip_prefix("SLURM_").or(name.strip_prefix("SRUN_")).is_some_and(|rest| {
        rest == "GPUS" || rest.ends_with("_PER_TASK") || STARTS.iter().any(|s| rest.starts_with(s))
    })
}

fn ask(program: &str, arguments: &[&str]) -> String {
    let output = Tool::new(program, arguments).within(Duration::from_secs(30)).run();
    output.map(|output| output.stdout + &output.stderr).unwrap_or_default()
}

/// Where the site sets no default, the ranks of an MPI program would not find one another.
pub fn should_ask_for_pmix() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    let no_default = regex!(r"^\s*MpiDefault\s+=\s+(none|\(null\))\s*$");
    *ANSWER.get_or_init(|| {
        ask("scontrol", &["show", "config"]).lines().any(|line| no_default.is_match(line))
            && ask("srun", &["--mpi=list"]).contains("pmix")
    })
}

/// The options of `srun` by which every task of a step on `hosts` sees all the job's GPUs there.
///
/// Left to itself, a step repeats the job's request. It then gets one task's share of the GPUs, or
/// asks a few nodes for the job's total, or gets none of those that came with an exclusive job.
pub fn gpu_options(hosts: &[impl AsRef<str>]) -> Vec<String> {
    let Some(count) = gpus_on_each(hosts) else { return Vec::new() };
    // Slurm 22.05 refuses a count for each node on one node, and all spread a total unevenly.
    let option = if hosts.len() == 1 { "--gpus" } else { "--gpus-per-node" };
    vec![format!("{option}={count}"), "--gpu-bind=none".to_owned()]
}

/// The fewest GPUs that the job has on any of `hosts`, unless that is none.
pub fn gpus_on_each(hosts: &[impl AsRef<str>]) -> Option<u32> {
    static COUNTS: OnceLock<HashMap<String, u32>> = OnceLock::new();
    let job = std::env::var("SLURM_JOB_ID").ok()?;
    let counts =
        COUNTS.get_or_init(|| gpus_by_node(&ask("scontrol", &["-d", "show", "job", &job])));
    let fewest = hosts.iter().filter_map(|host| counts.get(host.as_ref())).min()?;
    (*fewest > 0).then_some(*fewest)
}

/// Reads lines such as `Nodes=n[1-2] CPU_IDs=0 GRES=gpu:h100:2(IDX:0-1)`.
fn gpus_by_node(job: &str) -> HashMap<String, u32> {
    let count = |resource: &str| {
        resource.strip_prefix("gpu:")?.split('(').next()?.rsplit(':').next()?.parse::<u32>().ok()
    };
    let mut counts = HashMap::new();
    for line in job.lines() {
        let field = |name| line.split_whitespace().find_map(|word| word.strip_prefix(name));
        if let (Some(nodes), Some(resources)) = (field("Nodes="), field("GRES=")) {
            let gpus: u32 = resources.split(',').filter_map(count).sum();
            let nodes = crate::hostlist::parse(nodes).unwrap_or_default();
            counts.extend(nodes.into_iter().map(|node| (node, gpus)));
        }
    }
    counts
}
