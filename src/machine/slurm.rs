//! The Slurm job that this process is in, as far as a new step of it must know.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::sync::OnceLock;
use std::time::Duration;

use crate::process::Tool;

/// Whether a variable describes one Slurm step, or would shape a new step after it.
pub fn is_of_step(name: &OsStr) -> bool {
    #[rustfmt::skip]
    const STARTS: [&str; 15] = [
        "CPU_BIND", "MEM_BIND", "STEP", "NTASKS", "NPROCS", "NNODES", "TASKS_PER_NODE", "DISTRIBUTION",
        "LABELIO", "UNBUFFEREDIO", "STDINMODE", "STDOUTMODE", "STDERRMODE", "EXCLUSIVE", "EXACT",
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
    let is_no_default = |line: &str| {
        matches!(
            line.split_whitespace().collect::<Vec<_>>()[..],
            ["MpiDefault", "=", "none" | "(null)"]
        )
    };
    *ANSWER.get_or_init(|| {
        ask("scontrol", &["show", "config"]).lines().any(is_no_default)
            && ask("srun", &["--mpi=list"]).contains("pmix")
    })
}

/// The variable that gives a step on `hosts` their GPUs. In a job that asked for a total, by
/// `--gpus`, the step would otherwise ask these hosts for all of it, and be refused.
pub fn gpus_for_step(hosts: &[impl AsRef<str>]) -> Option<(&'static str, String)> {
    static COUNTS: OnceLock<HashMap<String, u32>> = OnceLock::new();
    let job = std::env::var("SLURM_JOB_ID").ok()?;
    let counts =
        COUNTS.get_or_init(|| gpus_by_node(&ask("scontrol", &["-d", "show", "job", &job])));
    let fewest = hosts.iter().filter_map(|host| counts.get(host.as_ref())).min()?;
    // Slurm 22.05 refuses a count for each node on one node, and spreads a total unevenly on several.
    Some((if hosts.len() == 1 { "SLURM_GPUS" } else { "SLURM_GPUS_PER_NODE" }, fewest.to_string()))
}

/// Reads lines such as `Nodes=n[1-2] CPU_IDs=0 GRES=gpu:h100:2(IDX:0-1)`, of a job that has a total.
fn gpus_by_node(job: &str) -> HashMap<String, u32> {
    fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
        text.split_whitespace().find_map(|word| word.strip_prefix(name))
    }
    let count = |resource: &str| {
        resource.strip_prefix("gpu:")?.split('(').next()?.rsplit(':').next()?.parse::<u32>().ok()
    };
    let of_line = |line| {
        let gpus: u32 = field(line, "GRES=")?.split(',').filter_map(count).sum();
        let nodes = crate::hostlist::parse(field(line, "Nodes=")?).ok()?;
        Some(nodes.into_iter().map(move |node| (node, gpus)))
    };
    match field(job, "TresPerJob=") {
        Some(total) if total.contains("gpu") => job.lines().filter_map(of_line).flatten().collect(),
        _ => HashMap::new(),
    }
}
