//! What differs between SSH, Slurm and Kubernetes: how hosts are had, reached and given back.

use std::process::Command;

use indexmap::IndexMap;

use crate::error::{Error, Result};
use crate::hostlist;
use crate::record::Recorder;

/// How many nodes a scheduler is asked for.
#[derive(Clone, Copy, PartialEq)]
pub enum NodeCount {
    Exactly(usize),
    /// All that it can give now.
    All,
}

impl NodeCount {
    pub fn number(self) -> Option<usize> {
        match self {
            NodeCount::Exactly(count) => Some(count),
            NodeCount::All => None,
        }
    }
}

/// By host, why it cannot be had.
pub type Reasons = IndexMap<String, String>;

/// Adds the reasons to an error's message.
pub fn with_reasons(mut error: Error, reasons: &Reasons) -> Error {
    let mut hosts_by_reason: IndexMap<&str, Vec<&str>> = IndexMap::new();
    for (host, reason) in reasons {
        hosts_by_reason.entry(reason).or_default().push(host);
    }
    for (reason, hosts) in hosts_by_reason.into_iter().take(10) {
        error.problems[0].message += &format!("\n{}: {reason}", hostlist::brief(hosts));
    }
    error
}

/// Whether a shell can be started on a host now.
pub enum Readiness {
    Ready,
    /// With what it waits for.
    Waiting(String),
    /// With why it never will be.
    Failed(String),
}

/// How to start `pipe` on one host.
pub struct Shell {
    /// Its input and output are those of a shell on the host.
    pub command: Command,
    /// Whether the prelude runs in a login shell. Otherwise it keeps the variables that it is given.
    pub logs_in: bool,
    /// Shell commands that run after the prelude.
    pub setup: String,
}

/// The head names each host as tables do.
pub trait Transport {
    /// The program that carries the links.
    fn program(&self) -> &'static str;

    /// Gets the hosts of a run, and gives their names.
    fn acquire(&mut self, recorder: &Recorder) -> Result<Vec<String>>;

    /// Asked again and again, from the host's turn until it no longer waits.
    fn readiness(&mut self, _host: &str) -> Readiness {
        Readiness::Ready
    }

    /// A prelude needs bash, which a host may otherwise lack.
    fn shell(&self, host: &str, has_prelude: bool) -> Shell;

    /// The most links that may be opening at once.
    fn most_connecting(&self) -> usize {
        usize::MAX
    }

    /// Whether a link that ended with these words, before its shell started, should be tried again.
    fn should_retry(&self, _last_words: &str) -> bool {
        false
    }

    /// What to try for a host whose shell never started, and that gave no reason.
    fn advice_on_silence(&self) -> Option<String> {
        None
    }

    /// What the scheduler knows of a host whose link has broken.
    fn why_lost(&mut self, _host: &str) -> Option<String> {
        None
    }

    /// The switches that a host is under, from the top down, if the scheduler tells them here.
    fn switches(&self, _host: &str) -> Vec<String> {
        Vec::new()
    }

    /// Whether a host that is given back and had again still has its builds.
    fn keeps_builds(&self) -> bool {
        true
    }

    /// The images that its hosts have run, if they are containers.
    fn images(&self) -> Vec<crate::model::Image> {
        Vec::new()
    }

    /// Gives back a host that has ended.
    fn release(&mut self, _host: &str) {}

    /// Gives back all the rest. Dropping the transport does so too, but cannot tell of a failure.
    fn release_all(&mut self) -> Result<()> {
        Ok(())
    }
}
