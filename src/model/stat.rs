//! The statistics that a summary can show.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stat {
    Min,
    Max,
    Mean,
    Median,
    Stddev,
}

impl Stat {
    pub fn name(self) -> &'static str {
        match self {
            Stat::Min => "min",
            Stat::Max => "max",
            Stat::Mean => "mean",
            Stat::Median => "median",
            Stat::Stddev => "stddev",
        }
    }

    /// As [`Stat::of`], for values that are in no list yet.
    pub fn over(self, values: impl IntoIterator<Item = f64>) -> Option<f64> {
        self.of(&Vec::from_iter(values))
    }

    /// None if there are too few values.
    pub fn of(self, values: &[f64]) -> Option<f64> {
        let count = values.len();
        match (self, values) {
            (_, []) | (Stat::Stddev, [_]) => None,
            (_, [only]) => Some(*only),
            (Stat::Min, _) => values.iter().copied().reduce(f64::min),
            (Stat::Max, _) => values.iter().copied().reduce(f64::max),
            (Stat::Mean, _) => Some(tidy(match values.iter().sum::<f64>() {
                sum if sum.is_finite() => sum / count as f64,
                _ => values.iter().map(|value| value / count as f64).sum(),
            })),
            (Stat::Median, _) => {
                let mut sorted = SmallVec::<[f64; 8]>::from_slice(values);
                sorted.sort_by(f64::total_cmp);
                Stat::Mean.of(&sorted[(count - 1) / 2..=count / 2])
            }
            (Stat::Stddev, _) => {
                let mean = Stat::Mean.of(values)?;
                let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
                Some((squares / (count - 1) as f64).sqrt())
            }
        }
    }
}

/// `value` without the noise that binary arithmetic leaves in its last digits.
pub fn tidy(value: f64) -> f64 {
    if value.fract() == 0.0 { value } else { format!("{value:.14e}").parse().unwrap_or(value) }
}
