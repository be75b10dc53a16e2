//! What a record keeps of a search across a fabric: where the hosts are, and what each round has shown.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Better, HostGroup, is_default};

/// Where a host is in the fabric.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    /// From the top down to its leaf.
    #[serde(skip_serializing_if = "is_default")]
    pub switches: Vec<String>,
    /// The hosts of one clique reach one another by NVLink.
    #[serde(skip_serializing_if = "is_default")]
    pub clique: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub gpu_model: Option<String>,
}

/// By host. Nothing is known of one that is absent.
pub type Topology = IndexMap<String, Position>;

/// How the head chooses the hosts of a step while the run goes on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grouping {
    /// Rounds of pairs.
    Search,
    /// One group, of the hosts against which the recipe's searches have found nothing.
    Good,
}

/// The rounds of one step.
#[derive(Clone, Serialize, Deserialize)]
pub struct Search {
    pub recipe: String,
    pub step: String,
    pub grouping: Grouping,
    /// How far behind a pair may be, if the recipe or its suite says so.
    #[serde(default, skip_serializing_if = "is_default")]
    pub within: Option<f64>,
    /// Those that have come to their end.
    pub rounds: Vec<SearchRound>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SearchRound {
    /// Why its groups were chosen.
    pub purpose: String,
    /// The hosts that were under suspicion when it began.
    pub suspects: Vec<String>,
    pub trials: Vec<Trial>,
}

/// What one group of hosts has shown.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Trial {
    pub hosts: HostGroup,
    #[serde(skip_serializing_if = "is_default")]
    pub has_failed: bool,
    /// The hosts that the failure itself has named.
    #[serde(skip_serializing_if = "is_default")]
    pub blamed: Vec<String>,
    /// The NIC of each row that has missed a gate. A row need not have one.
    #[serde(skip_serializing_if = "is_default")]
    pub misses: Vec<Option<String>>,
    pub figures: Vec<TrialFigure>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TrialFigure {
    /// Its table, its metric and its keys but `hosts`.
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub nic: Option<String>,
    pub value: f64,
    pub better: Better,
}

impl Search {
    pub fn trials(&self) -> impl Iterator<Item = &Trial> {
        self.rounds.iter().flat_map(|round| &round.trials)
    }
}
