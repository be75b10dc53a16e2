//! A submitted job, as Slurm's commands address it.

use std::path::Path;
use std::time::Duration;

use crate::error::Result;
use crate::files;
use crate::process::Tool;

/// In the record, what the job needs until it has ended.
pub const FILES: &str = "job";
pub const PROGRESS: &str = "job/progress.jsonl";
pub const LOG: &str = "logs/slurm.out";
const CLUSTER: &str = "job/cluster";

pub fn tool(program: &str, arguments: &[impl AsRef<str>]) -> Tool {
    let arguments = arguments.iter().map(AsRef::as_ref);
    Tool::new(program, arguments).within(Duration::from_secs(60)).despite_signals()
}

#[derive(Clone, Debug, PartialEq)]
pub struct JobId {
    pub number: String,
    /// Absent for the local one. On any other cluster, the number is another job's.
    pub cluster: Option<String>,
}

impl JobId {
    /// The job with this number that writes the record in `folder`.
    pub fn from_record(number: &str, folder: &Path) -> JobId {
        let cluster = std::fs::read_to_string(folder.join(CLUSTER)).ok();
        JobId { number: number.to_owned(), cluster }
    }

    /// Keeps what [`JobId::from_record`] needs.
    pub fn save_cluster(&self, folder: &Path) -> Result<()> {
        match &self.cluster {
            Some(cluster) => files::write_whole(&folder.join(CLUSTER), cluster),
            None => Ok(()),
        }
    }

    /// The arguments for one of Slurm's commands, with the job's cluster first and its number last.
    pub fn arguments(&self, between: &[&str]) -> Vec<String> {
        let mut words = Vec::from_iter(self.cluster.iter().map(|it| format!("--clusters={it}")));
        words.extend(between.iter().map(|word| word.to_string()));
        words.push(self.number.clone());
        words
    }

    pub fn ask(&self, program: &str, arguments: &[&str]) -> Tool {
        tool(program, &self.arguments(arguments))
    }

    pub fn cancel(&self) {
        // The job may have ended meanwhile, and its state is what counts.
        let _ = self.ask("scancel", &[]).run();
    }
}

impl std::fmt::Display for JobId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.cluster {
            Some(cluster) => write!(f, "{} on {cluster}", self.number),
            None => f.write_str(&self.number),
        }
    }
}
