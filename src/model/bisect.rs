//! What the record of a bisection holds. Each commit's executions are in a record of its own.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Cell, Metric};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Bisect {
    pub question: Question,
    /// Those that were measured or named.
    pub commits: Vec<Commit>,
    /// The figures that both ends gave.
    pub figures: Vec<Figure>,
    /// The position of the figure that is worse at the bad end, and that the search goes by.
    pub followed: Option<usize>,
    pub rounds: Vec<Round>,
    /// Absent until the search has come to an end.
    pub conclusion: Option<Conclusion>,
}

/// All that must be the same for a stopped bisection to go on.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Question {
    pub recipe: String,
    pub recipe_hash: String,
    pub set: IndexMap<String, String>,
    pub fact: Vec<(String, String)>,
    pub wrap: Vec<String>,
    /// The `clone` step.
    pub source: String,
    pub good: String,
    pub bad: String,
    pub table: Option<String>,
    pub metrics: Vec<String>,
    pub within: f64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Commit {
    pub hash: String,
    pub subject: String,
    /// Its place in the range, where parents come first. It is 0 for the good end and its ancestors.
    pub position: usize,
    /// Why it cannot be measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

/// One metric of one row.
#[derive(Clone, Serialize, Deserialize)]
pub struct Figure {
    /// The extract step.
    pub table: String,
    pub keys: Vec<Cell>,
    /// The keys for people to read.
    pub row: String,
    pub metric: Metric,
}

/// Two or three commits that were measured one right after another.
#[derive(Clone, Serialize, Deserialize)]
pub struct Round {
    /// The good and the bad end of the line of history that was being searched.
    pub ends: [String; 2],
    pub purpose: Purpose,
    /// The oldest commit first, whatever the order of their turns.
    pub samples: Vec<Sample>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    Ends,
    Candidate,
    Parent,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Sample {
    pub commit: String,
    /// Its number in the commit's own record.
    pub execution: u32,
    /// One for each figure.
    pub values: Vec<Option<f64>>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Conclusion {
    Found {
        commit: String,
        parent: String,
        change: Change,
    },
    /// The first worse commit is one of these. All but the last cannot be measured.
    Candidates {
        commits: Vec<String>,
    },
    /// No figure is worse at the bad end by more than the limit.
    EndsAlike,
    /// The noise hides whether one is.
    EndsUnclear,
    /// The ends differ, but no single commit from `first` to `last` could be shown to be the cause.
    Undecided {
        first: String,
        last: String,
    },
    /// This merge is the first worse commit, and the search of its branch gave no answer.
    InMerge {
        merge: String,
    },
}

/// From one commit to another, as a fraction of the first.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Change {
    pub size: f64,
    /// The 95% interval.
    pub interval: [f64; 2],
    pub rounds: usize,
}

/// What an event adds to a bisection.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Update {
    Commit(Commit),
    Figures(Vec<Figure>),
    Follow(usize),
    Round(Round),
    Conclusion(Conclusion),
}

impl Bisect {
    pub fn apply(&mut self, update: Update) {
        match update {
            Update::Commit(commit) => {
                self.commits.retain(|other| other.hash != commit.hash);
                self.commits.push(commit);
            }
            Update::Figures(figures) => self.figures = figures,
            Update::Follow(figure) => self.followed = Some(figure),
            Update::Round(round) => self.rounds.push(round),
            Update::Conclusion(conclusion) => self.conclusion = Some(conclusion),
        }
    }

    pub fn commit(&self, hash: &str) -> Option<&Commit> {
        self.commits.iter().find(|commit| commit.hash == hash)
    }

    pub fn is_broken(&self, hash: &str) -> bool {
        self.commit(hash).is_some_and(|commit| commit.failure.is_some())
    }

    pub fn samples(&self) -> impl Iterator<Item = &Sample> {
        self.rounds.iter().flat_map(|round| &round.samples)
    }

    /// `3f2a9c41d07e (Make the loop tighter)`
    pub fn describe(&self, hash: &str) -> String {
        match self.commit(hash) {
            Some(commit) => format!("{} ({})", short(hash), commit.subject),
            None => short(hash).to_owned(),
        }
    }
}

impl Sample {
    pub fn value(&self, figure: usize) -> Option<f64> {
        *self.values.get(figure)?
    }
}

impl Figure {
    /// `bandwidth.busbw at size=8 GiB`
    pub fn name(&self) -> String {
        let name = format!("{}.{}", self.table, self.metric.name);
        if self.row.is_empty() { name } else { format!("{name} at {}", self.row) }
    }
}

/// As much of a commit's hash as people are shown.
pub fn short(hash: &str) -> &str {
    hash.get(..12).unwrap_or(hash)
}
