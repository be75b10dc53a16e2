//! Asks Slurm how a job stands, and says what that means.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::process::Tool;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    /// `PENDING`, `TIMEOUT` ...
    pub name: String,
    pub reason: String,
    /// Those that it has now, where Slurm has told them.
    pub nodes: Vec<String>,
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

pub(super) fn tool(program: &str, arguments: &[&str]) -> Tool {
    Tool::new(program, arguments).within(Duration::from_secs(60)).despite_signals()
}

impl State {
    /// None once Slurm has forgotten the job. Most sites have no accounting, or only sometimes.
    pub fn of(job: &str) -> Result<Option<State>> {
        let parse = |text: &str| {
            let (name, rest) = text.lines().find_map(|line| line.split_once('|'))?;
            let (reason, nodes) = rest.split_once('|').unwrap_or((rest, ""));
            let nodes = crate::hostlist::parse(nodes).unwrap_or_default();
            // sacct says `CANCELLED by 1000`.
            let name = crate::text::printable(name.split_whitespace().next()?);
            Some(State { name, reason: crate::text::printable(reason.trim()), nodes })
        };
        let queue = tool(
            "squeue",
            &["--noheader", "--all", "--states=all", "--format=%T|%r|%N", "--jobs", job],
        )
        .read();
        let is_forgotten = |error: &Error| error.headline().contains("Invalid job id");
        let control = || {
            let text = tool("scontrol", &["show", "job", job]).read()?;
            let field = |name| text.split_whitespace().find_map(|word| word.strip_prefix(name));
            Ok::<_, Error>(format!(
                "{}|{}|{}",
                field("JobState=").unwrap_or(""),
                field("Reason=").unwrap_or(""),
                field("NodeList=").unwrap_or("")
            ))
        };
        let accounts = || {
            let flags = [
                "--noheader",
                "--parsable2",
                "--allocations",
                "--format=State,Reason",
                "--jobs",
                job,
            ];
            parse(&tool("sacct", &flags).read().ok()?)
        };
        if let Some(state) = queue.as_deref().ok().and_then(parse) {
            return Ok(Some(state));
        }
        match control() {
            Ok(text) => Ok(parse(&text).or_else(accounts)),
            Err(error) if is_forgotten(&error) => Ok(accounts()),
            Err(error) => accounts().map(Some).ok_or(queue.err().unwrap_or(error)),
        }
    }

    /// The state, but for a job that has lost the node on which its `head` ran. Slurm lets that one
    /// run on, with nothing in it, so it is cancelled here and counts as failed.
    pub fn of_job_led_from(job: &str, head: Option<&String>) -> Result<Option<State>> {
        let is_headless = |state: &State| {
            let is_lost = |head| !state.nodes.is_empty() && !state.nodes.contains(head);
            state.name == "RUNNING" && head.is_some_and(is_lost)
        };
        let state = State::of(job)?;
        if !state.as_ref().is_some_and(is_headless) {
            return Ok(state);
        }
        super::cancel(job);
        Ok(Some(State { name: "NODE_FAIL".to_owned(), ..State::default() }))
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
            reason => return format!("pending ({reason})"),
        };
        format!("pending, as {meaning} ({})", self.reason)
    }

    /// What is wrong with how the job has ended, given the exit status in its record, if it has one.
    pub fn fault(&self, job: &str, exit: Option<u8>) -> Option<String> {
        let State { name, reason, .. } = self;
        let words = ENDED.iter().find(|(ended, _)| ended == name).map(|(_, words)| words);
        let detail = if ["None", ""].contains(&reason.as_str()) {
            name.clone()
        } else {
            format!("{name}, {reason}")
        };
        Some(match (name.as_str(), exit, words) {
            ("COMPLETED", Some(0), _) | ("FAILED", Some(1..=4), _) => return None,
            _ if self.can_never_start() => {
                format!("job {job} can never start: it is {}", self.why_pending())
            }
            (.., None) => format!("job {job} is in the state {name}, which pipe does not know"),
            ("COMPLETED" | "FAILED", None, Some(words)) => {
                format!("job {job} {words} without a result ({detail})")
            }
            (.., Some(words)) => format!("job {job} {words} ({name})"),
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
                let state =
                    State { name: name.to_owned(), reason: "None".to_owned(), nodes: vec![] };
                let is_sound = [("COMPLETED", Some(0)), ("FAILED", Some(1)), ("FAILED", Some(3))];
                assert_eq!(state.fault("7", exit).is_none(), is_sound.contains(&(name, exit)));
            }
        }
    }

    #[test]
    fn a_limit_on_all_of_a_users_jobs_can_pass_and_one_on_a_single_job_cannot() {
        let is_lasting = |reason: &str| {
            State { name: "PENDING".into(), reason: reason.into(), nodes: vec![] }.can_never_start()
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
