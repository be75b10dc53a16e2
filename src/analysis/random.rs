//! Seeded noise, and a metric to have it, for the simulations that check how often a judgement errs.

use crate::model::{Better, Metric};

/// A metric `v` for which higher is better.
pub fn rate() -> Metric {
    let better = Some(Better::Higher);
    Metric { name: "v".into(), title: None, unit: None, better, stats: Vec::new() }
}

/// SplitMix64, so that no change in a dependency can change the cases.
pub struct Random(pub u64);

impl Random {
    pub fn uniform(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut bits = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (((bits ^ (bits >> 31)) >> 11) as f64 + 0.5) / (1u64 << 53) as f64
    }

    pub fn below(&mut self, count: usize) -> usize {
        (self.uniform() * count as f64) as usize
    }

    pub fn normal(&mut self) -> f64 {
        (-2.0 * self.uniform().ln()).sqrt() * (std::f64::consts::TAU * self.uniform()).cos()
    }

    /// Student's t with three degrees of freedom, whose standard deviation is 1.73.
    pub fn heavy(&mut self) -> f64 {
        self.normal() / ((0..3).map(|_| self.normal().powi(2)).sum::<f64>() / 3.0).sqrt()
    }
}
