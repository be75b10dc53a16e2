//! What a run takes over from earlier ones: a baseline's figures, and the hosts that a retest keeps.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Cell, HostEnd};

/// The medians of a run's passing hosts, which another run has as its references.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Baseline {
    /// The name of the run that they come from.
    pub run: String,
    pub tables: Vec<BaselineTable>,
}

/// The figures of one table on one GPU model.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BaselineTable {
    /// `RECIPE.STEP`
    pub table: String,
    pub gpu_model: Option<String>,
    /// How many hosts they are the medians of.
    pub hosts: usize,
    /// The recipe's `--set` values.
    pub set: IndexMap<String, String>,
    /// The unit of each metric.
    pub units: IndexMap<String, Option<String>>,
    /// Each row's keys and figures, by name.
    pub entries: Vec<IndexMap<String, Cell>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Retest {
    /// The name of the run that this one tests again.
    pub of: String,
    /// The command lines of that run and of those before it, the first one first.
    pub commands: Vec<Vec<String>>,
    /// All of that run's hosts, in its order. Those that run again are replaced.
    pub hosts: Vec<HostEnd>,
}
