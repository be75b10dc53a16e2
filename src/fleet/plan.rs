//! What the head of a fleet is to do.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Payload;
use crate::model::{self, Launcher};

/// What the head does with the hosts that a transport gives it.
#[derive(Clone, Serialize, Deserialize)]
pub struct FleetPlan {
    pub prelude: Vec<String>,
    pub program: Payload,
    pub bundle: Payload,
    /// The recipes' names, in the order in which they run.
    pub recipes: Vec<String>,
    /// The options of the run that apply on a node.
    pub options: serde_json::Value,
    /// Whether a node goes on beside another `pipe`'s measurement.
    pub no_wait: bool,
    /// Present if the hosts only add executions to those that they have.
    pub round: Option<model::FurtherRound>,
    /// Absent where none reaches the other hosts.
    pub launcher: Option<Launcher>,
    /// From `--topology`.
    pub switches: super::topology::Switches,
    pub most_at_once: usize,
    pub patience: Duration,
}
