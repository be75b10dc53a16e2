//! One thing that differs between two runs.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Fact,
    Source,
    Param,
    Recipe,
    Variable,
    Image,
    Program,
    Package,
    Library,
    /// What a step's `record` found.
    Recorded,
    Tool,
    /// What a build has read.
    File,
}

/// What a difference is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// What differs between any two like machines: names, UUIDs, and the bytes of their builds.
    Identity,
    /// The machine and its environment, which every run records.
    Machine,
    /// What the run's steps have used, as far as they got.
    Work,
}

/// From the likeliest cause of a change in the figures to the least likely.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Hardware,
    /// What was asked for: sources, params and variables.
    Request,
    /// The programs that did the work, with what they loaded.
    Software,
    /// Compilers, drivers, and the libraries that every program loads.
    Toolchain,
    /// What may have had no part in the work, such as a launcher or a file that a build has read.
    Surroundings,
    Identity,
}

#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    pub kind: Kind,
    #[serde(skip)]
    pub subject: Subject,
    #[serde(skip)]
    pub rank: Rank,
    /// `gpu.driver`, `commit of src`, `$NCCL_ALGO`
    pub what: String,
    /// Absent where that run has no such thing.
    pub old: Option<String>,
    pub new: Option<String>,
}

impl Difference {
    /// The old and the new value, with this word for one that is `absent`.
    pub fn sides<'a>(&'a self, absent: &'a str) -> [&'a str; 2] {
        [&self.old, &self.new].map(|side| side.as_deref().unwrap_or(absent))
    }
}
