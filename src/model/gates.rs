//! The gates of a table, as a record keeps them.

use indexmap::IndexMap;
use minijinja::Value;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Cell, Metric, is_default};

/// A table's gates, with all that is needed to judge it again from a record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Gates {
    #[serde(
        rename = "assert",
        deserialize_with = "asserts",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub asserts: Vec<Assert>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peers: Option<Peers>,
    /// Those that apply to this machine and these params.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<Reference>,
    /// The params and facts that the expressions use.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub constants: IndexMap<String, Value>,
}

impl Gates {
    pub fn is_empty(&self) -> bool {
        self.asserts.is_empty() && self.peers.is_none() && self.references.is_empty()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Assert {
    pub test: String,
    #[serde(skip_serializing_if = "is_default")]
    pub severity: AssertSeverity,
    /// A template for what the gate is called, which sees no row.
    #[serde(skip_serializing_if = "is_default")]
    pub title: Option<String>,
    /// These two are templates, which see what the test sees.
    #[serde(skip_serializing_if = "is_default")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub action: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AssertSeverity {
    #[default]
    Fault,
    Suspect,
}

/// The records of 0.1.0 have only each test.
fn asserts<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Assert>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Stored {
        Test(String),
        Whole(Assert),
    }
    let whole = |stored| match stored {
        Stored::Test(test) => Assert { test, ..Assert::default() },
        Stored::Whole(assert) => assert,
    };
    Ok(Vec::deserialize(input)?.into_iter().map(whole).collect())
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peers {
    pub over: String,
    pub within: f64,
    /// Empty for all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub metrics: Vec<String>,
}

impl Peers {
    pub fn judges(&self, metric: &Metric) -> bool {
        self.metrics.is_empty() || self.metrics.contains(&metric.name)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reference {
    pub source: Option<String>,
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// Each has figures by metric, and may have keys that their row must have.
    pub entries: Vec<IndexMap<String, Cell>>,
    /// It comes from `--baseline`, whose hosts had every one of these rows.
    #[serde(skip)]
    pub is_baseline: bool,
}
