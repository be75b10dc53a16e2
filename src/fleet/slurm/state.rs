//! Asks Slurm how a job stands, and says what that means.

use super::job::JobId;
use crate::error::{Error, Exit, Result};
use crate::{hostlist, text};

#[derive(Default)]
pub struct JobState {
    /// `PENDING`, `TIMEOUT` ...
    pub name: String,
    pub reason: String,
    /// Those that it has now, where Slurm has told them.
    pub nodes: Vec<String>,
    /// Slurm then tells the reason of only one of them.
    pub has_several_partitions: bool,
}

pub enum Phase {
    Pending,
    Active,
    Ended,
    /// A state of a later or a patched Slurm.
    Unknown,
}

#[rustfmt::skip]
const PENDING: [&str; 6] = ["PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"];
#[rustfmt::skip]
const ACTIVE: [&str; 9] = [
    "RUNNING", "CONFIGURING", "COMPLETING", "SUSPENDED", "STOPPED", "SIGNALING", "STAGE_OUT", "RESIZING", "POWER_UP_NODE",
];
/// With what each means for a run.
const ENDED: [(&str, &str); 10] = [
    ("COMPLETED", "ended"),
    ("FAILED", "failed"),
    ("CANCELLED", "was cancelled"),
    ("TIMEOUT", "reached its time limit"),
    ("DEADLINE", "reached its deadline"),
    ("OUT_OF_MEMORY", "ran out of memory"),
    ("NODE_FAIL", "lost a node"),
    ("BOOT_FAIL", "had a node that did not boot"),
    ("PREEMPTED", "was preempted"),
    ("REVOKED", "was revoked"),
];

impl JobState {
    /// None once Slurm has forgotten the job. Most sites have no accounting, or only sometimes.
    pub fn ask(job: &JobId) -> Result<Option<JobState>> {
        let flags = ["--noheader", "--all", "--states=all", "--format=%T|%r|%N|%P", "--jobs"];
        let queue = job.ask("squeue", &flags).read();
        if let Some(state) = queue.as_deref().ok().and_then(JobState::from_columns) {
            return Ok(Some(state));
        }
        let from_accounts = || {
            let flags =
                ["--noheader", "--parsable2", "--allocations", "--format=State,Reason", "--jobs"];
            JobState::from_columns(&job.ask("sacct", &flags).read().ok()?)
        };
        let error = match job.ask("scontrol", &["show", "job"]).run() {
            Ok(output) if output.is_ok() || output.complaint().contains("Invalid job id") => {
                return Ok(JobState::from_fields(&output.stdout).or_else(from_accounts));
            }
            Ok(output) => Error::failed(format!("scontrol failed: {}", output.complaint())),
            Err(error) => error,
        };
        from_accounts().map(Some).ok_or(queue.err().unwrap_or(error))
    }

    /// Reads `STATE|REASON|NODES|PARTITIONS`, of which the last two may be absent.
    fn from_columns(output: &str) -> Option<JobState> {
        let mut columns = output.lines().find(|line| line.contains('|'))?.split('|');
        JobState::new(std::array::from_fn(|_| columns.next().unwrap_or_default()))
    }

    /// Reads what `scontrol show job` prints.
    fn from_fields(output: &str) -> Option<JobState> {
        let field = |name| output.split_whitespace().find_map(|word| word.strip_prefix(name));
        let names = ["JobState=", "Reason=", "NodeList=", "Partition="];
        JobState::new(names.map(|name| field(name).unwrap_or_default()))
    }

    fn new([name, reason, nodes, partitions]: [&str; 4]) -> Option<JobState> {
        Some(JobState {
            // sacct says `CANCELLED by 1000`.
            name: text::printable(name.split_whitespace().next()?),
            reason: text::printable(reason.trim()),
            nodes: hostlist::parse(nodes).unwrap_or_default(),
            has_several_partitions: partitions.contains(','),
        })
    }

    /// The state, but for a job that has lost the node on which its `head` ran. Slurm lets that one
    /// run on, with nothing in it, so it is cancelled here and counts as failed.
    pub fn ask_with_head(job: &JobId, head: Option<&String>) -> Result<Option<JobState>> {
        let is_headless = |state: &JobState| {
            let is_lost = |head| !state.nodes.is_empty() && !state.nodes.contains(head);
            state.name == "RUNNING" && head.is_some_and(is_lost)
        };
        let state = JobState::ask(job)?;
        if !state.as_ref().is_some_and(is_headless) {
            return Ok(state);
        }
        job.cancel();
        Ok(Some(JobState { name: "NODE_FAIL".to_owned(), ..JobState::default() }))
    }

    pub fn phase(&self) -> Phase {
        match self.name.as_str() {
            name if PENDING.contains(&name) => Phase::Pending,
            name if ACTIVE.contains(&name) => Phase::Active,
            name if ENDED.iter().any(|(ended, _)| *ended == name) => Phase::Ended,
            _ => Phase::Unknown,
        }
    }

    /// Whether the job is pending for a reason that no waiting mends.
    pub fn can_never_start(&self) -> bool {
        #[rustfmt::skip]
        const LASTING: [&str; 10] = [
            "PartitionNodeLimit", "PartitionTimeLimit", "PartitionConfig", "BadConstraints", "InvalidAccount",
            "InvalidQOS", "AccountNotAllowed", "QOSNotAllowed", "DependencyNeverSatisfied", "MaxMemPerLimit",
        ];
        let reason = self.reason.as_str();
        let is_limit_on_one_job = ["PerJob", "PerJobLimit", "PerNode", "PerNodeLimit"]
            .iter()
            .any(|end| reason.ends_with(end));
        matches!(self.phase(), Phase::Pending)
            && (!self.has_several_partitions || reason == "DependencyNeverSatisfied")
            && (LASTING.contains(&reason) || reason.starts_with("QOSMin") || is_limit_on_one_job)
    }

    /// Why the job is pending, in Slurm's word and for the common ones in ours.
    pub fn why_pending(&self) -> String {
        let meaning = match self.reason.as_str() {
            "None" | "" => return "pending".to_owned(),
            "Resources" => "the nodes are busy",
            "Priority" => "other jobs come first",
            "PartitionNodeLimit" => "the partition cannot give so many nodes",
            "PartitionTimeLimit" => "the partition allows less time",
            "PartitionConfig" => "the partition lacks what the job asks for",
            "BadConstraints" => "no nodes meet its constraints",
            reason if reason.starts_with("ReqNodeNotAvail") => {
                "a node is drained, down or reserved"
            }
            reason => return format!("pending ({reason})"),
        };
        format!("pending, as {meaning} ({})", self.reason)
    }

    /// What is wrong with how the job has ended, given the exit status in its record, if it has one.
    pub fn fault(&self, job: &str, exit: Option<Exit>) -> Option<String> {
        let JobState { name, reason, .. } = self;
        // The job's script is the head, so Slurm's state follows from the head's exit status.
        let expected = match exit {
            Some(Exit::Ok) => Some("COMPLETED"),
            Some(Exit::Signal(_)) | None => None,
            Some(_) => Some("FAILED"),
        };
        if expected == Some(name) {
            return None;
        } else if self.can_never_start() {
            return Some(format!("job {job} can never start: it is {}", self.why_pending()));
        }
        let Some((_, words)) = ENDED.iter().find(|(ended, _)| ended == name) else {
            return Some(format!("job {job} is in the state {name}, which pipe does not know"));
        };
        let has_ended_by_itself = name == "COMPLETED" || name == "FAILED";
        Some(match reason.as_str() {
            _ if exit.is_some() || !has_ended_by_itself => format!("job {job} {words} ({name})"),
            "None" | "" => format!("job {job} {words} without a result ({name})"),
            _ => format!("job {job} {words} without a result ({name}, {reason})"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_sound_only_if_its_state_and_its_record_agree() {
        for name in ENDED.map(|(name, _)| name).into_iter().chain(["NOVEL"]) {
            for exit in [None, Some(0), Some(1), Some(3), Some(143)] {
                let state = JobState {
                    name: name.to_owned(),
                    reason: "None".to_owned(),
                    ..JobState::default()
                };
                let is_sound = [("COMPLETED", Some(0)), ("FAILED", Some(1)), ("FAILED", Some(3))];
                assert_eq!(
                    state.fault("7", exit.map(Exit::from_code)).is_none(),
                    is_sound.contains(&(name, exit))
                );
            }
        }
    }

    #[test]
    fn a_limit_on_all_of_a_users_jobs_can_pass_and_one_on_a_single_job_cannot() {
        let is_lasting = |reason: &str| {
            JobState { name: "PENDING".into(), reason: reason.into(), ..JobState::default() }
                .can_never_start()
        };
        assert!(
            ["QOSMaxWallDurationPerJobLimit", "AssocMaxGRESPerJob", "QOSMinGRES"]
                .into_iter()
                .all(is_lasting)
        );
        assert!(
            !["QOSMaxJobsPerUserLimit", "AssocGrpGRES", "Resources", "BeginTime"]
                .into_iter()
                .any(is_lasting)
        );
    }
}
