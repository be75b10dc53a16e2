//! How a run and a row have ended.

use std::fmt::{self, Display};
use std::sync::Arc;

use super::Run;
use crate::error::Exit;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunState {
    /// A job that Slurm has, and that nobody has collected.
    Queued,
    Running,
    /// It was stopped by a signal, or killed.
    Incomplete,
    Failed,
    FailedGate,
    Ok,
}

impl RunState {
    /// `is_live` says whether a `pipe` is writing the run's record now.
    pub fn of(run: &Run, is_live: bool) -> RunState {
        match run.exit.map(Exit::from_code) {
            None if is_live => RunState::Running,
            None if run.job.as_ref().is_some_and(|job| job.state.is_none()) => RunState::Queued,
            None | Some(Exit::Signal(_)) => RunState::Incomplete,
            Some(Exit::Ok) => RunState::Ok,
            Some(Exit::FailedGate) => RunState::FailedGate,
            Some(Exit::Failed | Exit::Usage | Exit::Lacking) => RunState::Failed,
        }
    }

    pub fn has_ended(self) -> bool {
        self == RunState::Failed || self.passed_its_steps()
    }

    pub fn passed_its_steps(self) -> bool {
        matches!(self, RunState::Ok | RunState::FailedGate)
    }

    /// The word that programs read in the column `state` of `pipe runs`.
    pub fn word(self) -> &'static str {
        match self {
            RunState::Queued => "submitted",
            RunState::Running => "running",
            RunState::Incomplete => "incomplete",
            RunState::Failed => "failed",
            RunState::FailedGate => "wanting",
            RunState::Ok => "ok",
        }
    }
}

/// Whether all the executions behind a row went well. As text it is the column `status`.
#[derive(Clone, Debug, PartialEq)]
pub enum RowStatus {
    Ok,
    /// With the cause of the first that failed.
    Failed {
        failed: u32,
        ran: u32,
        cause: Arc<str>,
    },
    WarmUpFailed {
        cause: Arc<str>,
    },
    /// Without a reason, the run ended before it got there.
    Unfinished {
        ran: u32,
        planned: u32,
        reason: Option<Arc<str>>,
    },
}

impl RowStatus {
    pub fn is_ok(&self) -> bool {
        *self == RowStatus::Ok
    }
}

impl Display for RowStatus {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            RowStatus::Ok => out.write_str("ok"),
            RowStatus::Failed { failed, ran, cause } if failed == ran => out.write_str(cause),
            RowStatus::Failed { failed, ran, cause } => {
                write!(out, "{failed} of {ran} failed: {cause}")
            }
            RowStatus::WarmUpFailed { cause } => write!(out, "warm-up failed: {cause}"),
            RowStatus::Unfinished { ran, planned, reason } => {
                if *ran > 0 {
                    write!(out, "{ran} of {planned} ran: ")?;
                }
                out.write_str(reason.as_deref().unwrap_or("incomplete"))
            }
        }
    }
}
