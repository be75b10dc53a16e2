//! What a table will hold, as planned before anything runs.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cell, Gates, Stat, StepId, label};

/// The sweep variables, and so the keys, that `per_gpu` adds.
pub const GPU_VARIABLES: [&str; 2] = ["device", "bus_id"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Spec {
    #[serde(flatten)]
    pub heading: Heading,
    /// The run step that it reads. Empty for a derived table.
    pub from: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub derivation: Option<Derivation>,
    /// The commands of its run step rest on the figures of another table.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub follows_figures: bool,
    pub points: Vec<Point>,
    #[serde(default)]
    pub gates: Gates,
    #[serde(default)]
    pub note: String,
    /// Absent unless the recipe says which GPUs its run step uses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpus: Option<GpuUse>,
    /// The seconds for which its run step repeats, if it has a `duration`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration_s: Option<f64>,
    /// Each execution gives samples over time.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub has_elapsed: bool,
}

impl Spec {
    /// Whether its figures are followed over time.
    pub fn is_over_time(&self) -> bool {
        self.has_elapsed || self.duration_s.is_some()
    }

    /// Whether this is a point of the run step that the table reads.
    pub fn reads(&self, id: &StepId) -> bool {
        id.recipe == self.heading.recipe && id.step == self.from
    }

    /// The tables among `all` that it is derived from.
    pub fn sources<'a>(&self, all: &[&'a Spec]) -> Vec<&'a Spec> {
        // Only a table before it counts, so that no damaged record leads in a circle.
        let own = all.iter().copied().filter(|other| other.heading.recipe == self.heading.recipe);
        let earlier = own.take_while(|other| other.heading.step != self.heading.step);
        let names = self.derivation.iter().flat_map(|derivation| &derivation.tables);
        names.filter_map(|name| earlier.clone().find(|it| it.heading.step == *name)).collect()
    }

    /// The tables that read a run step and give this one its figures: itself, unless it is derived.
    pub fn roots<'a>(&'a self, all: &[&'a Spec]) -> Vec<&'a Spec> {
        let mut found = vec![self];
        let mut next = 0;
        while let Some(spec) = found.get(next) {
            let mut sources = spec.sources(all);
            sources.retain(|new| found.iter().all(|old| old.heading.step != new.heading.step));
            found.extend(sources);
            next += 1;
        }
        found.retain(|spec| spec.derivation.is_none());
        found
    }
}

/// How a table is made from others. The names in its expressions that are no columns are among the
/// constants of its gates.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Derivation {
    /// The tables of its recipe that it joins.
    pub tables: Vec<String>,
    /// It has a row for each group of their rows.
    pub is_grouped: bool,
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// For each metric.
    pub formulas: Vec<Formula>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Formula {
    pub value: String,
    /// What turns that value into the metric's unit.
    pub factor: f64,
}

/// Which of a machine's GPUs a table measures.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuUse {
    pub measured: Vec<usize>,
    /// How many the machine has.
    pub visible: usize,
    /// The flag that would measure them all.
    pub for_all: Option<String>,
}

impl GpuUse {
    /// Says which were measured, unless all were.
    pub fn shortfall(&self) -> Option<String> {
        let (count, visible) = (self.measured.len(), self.visible);
        if count >= visible {
            return None;
        }
        let were = if count == 1 { "was" } else { "were" };
        let indices = self.measured.iter().join(", ");
        let advice = self.for_all.iter().map(|flag| format!(". {flag} measures all")).join("");
        Some(format!("only {count} of {visible} GPUs {were} measured (GPU {indices}){advice}"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heading {
    pub recipe: String,
    pub step: String,
    pub keys: Vec<Key>,
    /// Groups of keys that a sweep zips, and that so move together.
    #[serde(default)]
    pub zipped: Vec<Vec<String>>,
    /// The key that tells how a figure was obtained. Hosts that differ in it are no peers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    pub metrics: Vec<Metric>,
}

impl Heading {
    /// `RECIPE.STEP`
    pub fn name(&self) -> String {
        format!("{}.{}", self.recipe, self.step)
    }

    /// The columns of the summary, or of the samples.
    pub fn column_names(&self, samples: bool) -> Vec<String> {
        let of_metric = |metric: &Metric| {
            if samples {
                vec![metric.name.clone()]
            } else {
                metric.columns().into_iter().map(|(name, _)| name).collect()
            }
        };
        let last = [if samples { "execution" } else { "samples" }, "status"].map(String::from);
        let keys = self.keys.iter().map(|key| key.name.clone());
        keys.chain(self.metrics.iter().flat_map(of_metric)).chain(last).collect()
    }

    /// Whether `--table NAME` means this table.
    pub fn is_called(&self, name: &str) -> bool {
        name == self.step || name == self.recipe || name == self.name()
    }

    /// Which method a row with these keys has, if the table tells.
    pub fn method_in<'a>(&self, keys: &'a [Cell]) -> Option<&'a Cell> {
        keys.get(self.keys.iter().position(|key| Some(&key.name) == self.method.as_ref())?)
    }

    /// The positions of a key and of those that are zipped with it. Empty if there is no such key.
    pub fn moving_with(&self, key: &str) -> Vec<usize> {
        let group = self.zipped.iter().find(|group| group.iter().any(|name| name == key));
        let moves = |name: &String| name == key || group.is_some_and(|group| group.contains(name));
        (0..self.keys.len()).filter(|index| moves(&self.keys[*index].name)).collect()
    }

    /// `size=8 GiB op=sum`, for the keys at `positions` of a row.
    pub fn describe(&self, keys: &[Cell], positions: impl IntoIterator<Item = usize>) -> String {
        let known = positions.into_iter().filter(|index| keys[*index] != Cell::Missing);
        label(known.map(|index| (&self.keys[index].name, self.keys[index].show(&keys[index]))))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
}

impl Key {
    pub fn is_bytes(&self) -> bool {
        matches!(self.unit.as_deref(), Some("B" | "bytes"))
    }

    /// A value of this key for people to read.
    pub fn show(&self, cell: &Cell) -> String {
        match cell {
            Cell::Whole(bytes @ 0..) if self.is_bytes() => crate::text::exact_bytes(*bytes as u64),
            _ => cell.to_string(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    pub name: String,
    /// What findings call it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    pub unit: Option<String>,
    pub better: Option<Better>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stats: Vec<Stat>,
}

impl Metric {
    /// The metric's columns in a summary.
    pub fn columns(&self) -> Vec<(String, Stat)> {
        match self.stats.as_slice() {
            [] => vec![(self.name.clone(), Stat::Median)],
            stats => {
                stats.iter().map(|stat| (format!("{}_{}", self.name, stat.name()), *stat)).collect()
            }
        }
    }

    /// By what fraction of `baseline` the value is worse; negative if it is better. Where neither
    /// way is better, any difference is worse.
    pub fn shortfall(&self, value: f64, baseline: f64) -> f64 {
        let change = if value == baseline { 0.0 } else { (value - baseline) / baseline.abs() };
        match self.better {
            Some(Better::Higher) => -change,
            Some(Better::Lower) => change,
            None => change.abs(),
        }
    }

    /// `478.9 GB/s`
    pub fn show(&self, value: f64) -> String {
        let unit = self.unit.as_deref().unwrap_or_default();
        format!("{} {unit}", crate::text::figure(value)).trim_end().to_owned()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Better {
    Higher,
    Lower,
}

/// One point of the run step's sweep.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Point {
    /// Its number among that step's points.
    pub point: usize,
    /// The keys that are known without a log; the others are missing.
    pub keys: Vec<Cell>,
    /// How many executions are to give rows.
    pub repeat: u32,
}
