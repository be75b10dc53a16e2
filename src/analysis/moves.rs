//! Tells a loss from noise by the other rows of its table, where a figure's own executions cannot:
//! against a baseline, in a short history, or with one execution a side.

use super::noise::{FEWEST_ROWS, HEAVY_TAIL, Noise, exceeds};
use crate::model::{Better, Metric, Stat};

/// How often noise alone may pass for a loss in one of the two ways, over all tables.
const FALSE_ALARMS: f64 = 0.004;
/// A figure that is worse by so much is not let through, even if it cannot be proved.
pub const LARGE_LOSS: f64 = 0.2;

/// By how much one metric has moved in each row of a table. Each move is the logarithm of a ratio, and
/// is positive if it is for the worse.
pub struct Moves {
    rows: usize,
    typical: f64,
    /// How the rows scatter around the typical move.
    noise: Noise,
    /// The furthest that a row is from the typical move for the better.
    best: f64,
    /// How many such tables noise has had a go at.
    tables: usize,
}

/// A figure's move, if both values are positive.
pub fn size(metric: &Metric, old: f64, new: f64) -> Option<f64> {
    let sign = if metric.better == Some(Better::Higher) { -1.0 } else { 1.0 };
    (old > 0.0 && new > 0.0).then(|| sign * (new / old).ln())
}

impl Moves {
    /// None for too few rows to show their noise.
    pub fn new(moves: &[f64], tables: usize) -> Option<Moves> {
        let typical = Stat::Median.of(moves).filter(|_| moves.len() >= FEWEST_ROWS)?;
        // The row in the middle is at no distance from itself, which says nothing of the noise.
        let mut distances = Vec::from_iter(moves.iter().map(|size| (size - typical).abs()));
        distances.sort_by(f64::total_cmp);
        let noise = Noise::from_distances(distances.drain(1..))?;
        let best = typical - Stat::Min.of(moves)?;
        Some(Moves { rows: moves.len(), typical, noise, best, tables })
    }

    /// The move that the rows share, if it is beyond `within` and their scatter does not explain it.
    pub fn shared(&self, within: f64) -> Option<f64> {
        let noise =
            Noise { freedom: (self.rows - 1) as f64 / 2.0, ..self.noise }.in_median(self.rows);
        let is_sure = noise.chance(self.typical.abs()) * self.tables as f64 <= FALSE_ALARMS;
        (is_sure && exceeds(self.typical.abs(), within.ln_1p())).then_some(self.typical)
    }

    /// Whether one row has moved further than heavy-tailed noise would take any of them.
    pub fn stands_out(&self, size: f64) -> bool {
        let distance = (size - self.typical).abs().min(size.abs());
        // The difference of two such noises has half the tail that its scatter suggests.
        let by_scatter = self.noise.with_heavy_tails(1).chance(distance) * self.rows as f64 / 2.0;
        // Noise reaches as far for the better as for the worse, which shows how heavy its tails are.
        let reach = self.best.max(2.5 * self.noise.deviation);
        let shows_heavy_tails = self.best > 4.0 * self.noise.deviation;
        let by_reach =
            (reach / distance).powf(HEAVY_TAIL) / if shows_heavy_tails { 1.0 } else { 2.0 };
        let has_reach = self.rows >= 2 * FEWEST_ROWS && size > 0.0;
        let chance = if has_reach { by_scatter.min(by_reach) } else { by_scatter };
        chance * self.tables as f64 <= FALSE_ALARMS
    }
}
