//! One number from several.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::{Stat, student};

/// The range of the values as a fraction of their median. None for fewer than two.
pub fn spread(values: &[f64]) -> Option<f64> {
    let range = Stat::Max.of(values)? - Stat::Min.of(values)?;
    let fraction = if range == 0.0 { 0.0 } else { range / Stat::Median.of(values)?.abs() };
    Some(fraction).filter(|fraction| values.len() > 1 && fraction.is_finite())
}

/// Half the width of the 95% Student interval of the values' mean, as a fraction of that mean. None
/// for fewer than three, of which two can agree by luck.
pub fn uncertainty(values: &[f64]) -> Option<f64> {
    let count = Some(values.len() as f64).filter(|count| *count >= 3.0)?;
    let half = student::half_width(count - 1.0) * Stat::Stddev.of(values)? / count.sqrt();
    Some(if half == 0.0 { 0.0 } else { half / Stat::Mean.of(values)?.abs() })
}

/// Whether `--until` is content with these values. A figure that is always missing needs no more.
pub fn is_settled(values: &[f64], until: f64) -> bool {
    values.is_empty() || uncertainty(values).is_some_and(|half| half <= until)
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Pool {
    Median,
    Mean,
    Min,
    Max,
    Last,
    /// The rows must also have equal values, as when a program prints its result twice.
    Same,
}

impl Pool {
    pub fn apply(self, values: &[f64]) -> Option<f64> {
        match self {
            Pool::Median => Stat::Median.of(values),
            Pool::Mean => Stat::Mean.of(values),
            Pool::Min => Stat::Min.of(values),
            Pool::Max => Stat::Max.of(values),
            Pool::Last | Pool::Same => values.last().copied(),
        }
    }
}
