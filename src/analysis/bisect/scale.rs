//! Turns a figure's values into costs, of which the higher is the worse, and differences back.

use super::estimate::TrimmedMean;
use crate::model::Better;
use crate::model::bisect::{Bisect, Change, Purpose, Round};

pub struct Scale {
    figure: usize,
    /// 1 if a higher value is worse, and else -1.
    sign: f64,
    /// What values are divided by. None if the ends' are all positive, and logarithms are taken.
    size: Option<f64>,
    /// The largest difference that counts as none.
    pub limit: f64,
    /// 2 if a change either way is worse.
    pub tails: usize,
}

impl Scale {
    /// It goes by the first rounds of the ends, and so stays the same throughout a search.
    pub fn new(bisect: &Bisect, figure: usize) -> Scale {
        let (mut good, mut bad) = (Vec::new(), Vec::new());
        let is_first =
            |round: &&Round| round.purpose == Purpose::Ends && round.ends == bisect.rounds[0].ends;
        for round in bisect.rounds.iter().filter(is_first) {
            if let [old, new] = round.samples.as_slice()
                && let (Some(old), Some(new)) = (old.value(figure), new.value(figure))
            {
                good.push(old);
                bad.push(new);
            }
        }
        let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len().max(1) as f64;
        let better = bisect.figures.get(figure).and_then(|figure| figure.metric.better);
        let sign = match better {
            Some(Better::Higher) => -1.0,
            None if mean(&bad) < mean(&good) => -1.0,
            Some(Better::Lower) | None => 1.0,
        };
        let within = bisect.question.within;
        let (size, limit) = if good.iter().chain(&bad).all(|value| *value > 0.0) {
            (None, sign * (sign * within).ln_1p())
        } else {
            let sizes = [mean(&good).abs(), mean(&bad).abs(), 1.0];
            (sizes.into_iter().find(|size| *size > 0.0), within)
        };
        Scale { figure, sign, size, limit, tails: if better.is_some() { 1 } else { 2 } }
    }

    /// None unless each commit of the round gave the figure.
    pub fn costs(&self, round: &Round) -> Option<Vec<f64>> {
        let cost = |value: f64| match self.size {
            Some(size) => self.sign * value / size,
            None => self.sign * value.max(f64::MIN_POSITIVE).ln(),
        };
        round.samples.iter().map(|sample| sample.value(self.figure).map(cost)).collect()
    }

    pub fn change(&self, estimate: TrimmedMean) -> Change {
        let fraction = |difference: f64| match self.size {
            Some(_) => self.sign * difference,
            None => (self.sign * difference).exp_m1().min(f64::MAX),
        };
        let [a, b] = estimate.interval().map(fraction);
        Change {
            size: fraction(estimate.mean),
            interval: [a.min(b), a.max(b)],
            rounds: estimate.rounds,
        }
    }
}
