//! Which nodes Slurm can give now, as `sinfo` tells it.

use itertools::Itertools;

use super::job::tool;
use crate::error::{Error, Exit, Result};
use crate::fleet::transport::{Reasons, with_reasons};
use crate::{hostlist, text};

struct SlurmNode {
    name: String,
    /// Such as `idle`, `idle~` for one that is powered down, or `down*`.
    state: String,
    reason: String,
    /// The default partition's name ends with `*`.
    partition: String,
}

impl SlurmNode {
    fn is_free(&self) -> bool {
        matches!(self.state.as_str(), "idle" | "idle~" | "idle#")
    }

    /// It runs no job until an administrator has resumed it. `inval` is a node that has less than
    /// its config says, as after it has lost a GPU.
    fn is_out_of_service(&self) -> bool {
        let starts = ["drain", "down", "fail", "inval", "future"];
        starts.iter().any(|start| self.state.starts_with(start))
    }

    fn why_unavailable(&self) -> String {
        let state = format!("Slurm has it as {}", self.state);
        match self.reason.as_str() {
            "none" | "" => state,
            reason => format!("{state} ({})", text::printable(reason)),
        }
    }
}

/// `options` are those of the job, of which the partition and the cluster count.
fn list(options: &[String]) -> Result<Vec<SlurmNode>> {
    let mut arguments = vec!["--noheader", "--Node", "--format=%N|%T|%P|%E"];
    let starts = ["--partition=", "--clusters=", "--cluster=", "-p", "-M"];
    let passed = options.iter().filter(|it| starts.iter().any(|start| it.starts_with(start)));
    arguments.extend(passed.map(String::as_str));
    let mut sinfo = tool("sinfo", &arguments);
    for (of_sbatch, of_sinfo) in
        [("SBATCH_PARTITION", "SINFO_PARTITION"), ("SBATCH_CLUSTERS", "SLURM_CLUSTERS")]
    {
        if let Some(value) = std::env::var_os(of_sbatch) {
            sinfo = sinfo.with(|call| call.env(of_sinfo, value));
        }
    }
    let parse = |line: &str| {
        let [name, state, partition, reason] =
            line.splitn(4, '|').map(String::from).next_array()?;
        Some(SlurmNode { name, state, reason, partition })
    };
    Ok(sinfo.read()?.lines().filter_map(parse).collect())
}

/// The nodes of a partition that can be had now, and why each other cannot. With `named`, only those
/// nodes count.
pub fn find_free(options: &[String], named: Option<&[String]>) -> Result<(Vec<String>, Reasons)> {
    let mut nodes = list(options).map_err(|error| error.with_exit(Exit::Lacking))?;
    let has_partition = std::env::var_os("SBATCH_PARTITION").is_some()
        || options.iter().any(|it| it.starts_with("--partition=") || it.starts_with("-p"));
    nodes.retain(|node| has_partition || node.partition.ends_with('*'));
    let mut others = Reasons::new();
    if let Some(named) = named {
        nodes.retain(|node| named.contains(&node.name));
        for name in named.iter().filter(|name| nodes.iter().all(|node| node.name != **name)) {
            others.insert(name.clone(), "it is not in the partition".to_owned());
        }
    }
    let (free, busy): (Vec<_>, Vec<_>) = nodes.into_iter().partition(SlurmNode::is_free);
    others.extend(busy.iter().map(|node| (node.name.clone(), node.why_unavailable())));
    if free.is_empty() {
        return Err(with_reasons(Error::lacking("the partition has no idle node"), &others));
    }
    Ok((free.into_iter().map(|node| node.name).unique().collect(), others))
}

/// Refuses to wait for nodes that Slurm will not give, and says how to test them.
pub fn check_in_service(options: &[String], named: &[String]) -> Result<()> {
    // If sinfo fails, sbatch or the job's state will tell what is wrong.
    let mut nodes = list(options).unwrap_or_default();
    nodes.retain(|node| named.contains(&node.name) && node.is_out_of_service());
    let reasons =
        Reasons::from_iter(nodes.iter().map(|it| (it.name.clone(), it.why_unavailable())));
    if reasons.is_empty() {
        return Ok(());
    }
    let nodes = hostlist::brief(reasons.keys().map(String::as_str));
    let error = Error::lacking("Slurm starts no job on a node that is out of service");
    Err(with_reasons(error, &reasons).help(format!(
        "leave out --slurm to test through ssh. Or keep other jobs off and resume it:\n  \
         scontrol create res=retest nodes={nodes} user=$USER start=now dur=60\n  \
         scontrol update nodename={nodes} state=resume\n\
         and add --sbatch=--reservation=retest"
    )))
}
