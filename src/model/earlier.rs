//! What a run takes over from earlier ones: a baseline's figures, and the hosts that a retest keeps.

use indexmap::{IndexMap, IndexSet};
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
    /// All of that run's hosts, in its order. Those that run again are replaced.
    pub hosts: Vec<HostEnd>,
    /// Those that that run, or one before it, has found.
    pub defects: Vec<Defect>,
    /// For each host that did not pass, the tables that those runs asked of it, by GPU and method.
    pub asked: IndexMap<String, IndexSet<String>>,
}

/// A fault of a GPU that no later result clears, such as a wrong product.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Defect {
    /// The name of the run that found it.
    pub run: String,
    pub host: String,
    pub bus_id: Option<String>,
    pub uuid: Option<String>,
    /// If it is not known which GPU has it, the UUIDs of all that the host had.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub among: Vec<String>,
    pub evidence: String,
    pub action: Option<String>,
}
