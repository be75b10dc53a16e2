//! The difference between two commits that were measured in turn, from each round's difference.

use crate::model::student;

/// No figure is taken to be steadier than this, so that equal values divide nothing by zero.
const LEAST_NOISE: f64 = 1e-6;
/// The values at each end that are set aside are one in so many.
const TRIMMED_ONE_IN: usize = 7;

/// A trimmed mean with Yuen's standard error, so that a wild execution or two change little.
#[derive(Clone, Copy, Debug)]
pub struct TrimmedMean {
    pub mean: f64,
    /// The standard deviation of one round's difference.
    pub noise: f64,
    pub rounds: usize,
    freedom: f64,
}

impl TrimmedMean {
    /// None for fewer than two rounds.
    pub fn new(differences: &[f64]) -> Option<TrimmedMean> {
        let rounds = differences.len();
        if rounds < 2 {
            return None;
        }
        let mut sorted = differences.to_vec();
        sorted.sort_by(f64::total_cmp);
        let cut = rounds / TRIMMED_ONE_IN;
        let kept = &sorted[cut..rounds - cut];
        let count = kept.len() as f64;
        let winsorized: Vec<f64> =
            sorted.iter().map(|value| value.clamp(kept[0], kept[kept.len() - 1])).collect();
        let centre = winsorized.iter().sum::<f64>() / rounds as f64;
        let squares: f64 = winsorized.iter().map(|value| (value - centre).powi(2)).sum();
        let noise = (squares * rounds as f64 / (count * (count - 1.0))).sqrt().max(LEAST_NOISE);
        Some(TrimmedMean {
            mean: kept.iter().sum::<f64>() / count,
            noise,
            rounds,
            freedom: count - 1.0,
        })
    }

    pub fn error(self) -> f64 {
        self.noise / (self.rounds as f64).sqrt()
    }

    /// The chance of a mean this high if the true difference were `size`.
    pub fn chance_above(self, size: f64) -> f64 {
        student::chance_of((self.mean - size) / self.error(), self.freedom)
    }

    /// The chance of a mean this low if the true difference were `size`.
    pub fn chance_below(self, size: f64) -> f64 {
        student::chance_of((size - self.mean) / self.error(), self.freedom)
    }

    /// The 95% interval.
    pub fn interval(self) -> [f64; 2] {
        let half = student::half_width(self.freedom) * self.error();
        [self.mean - half, self.mean + half]
    }
}
