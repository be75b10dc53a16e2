//! How large the noise of a figure is, and how likely it is to make a gap by itself.

use crate::model::{Stat, student};

/// Without a limit from the user, how much worse than it should be a figure is when it is named.
pub const USUAL_LIMIT: f64 = 0.05;
/// A gap of this size is named if nothing is known of the noise.
pub const LARGE_GAP: f64 = 0.10;
/// An execution or a run has collapsed if it is so many times worse than the median.
pub const COLLAPSE: f64 = 2.0;
/// How often noise alone may name something in one table.
pub const FALSE_ALARMS: f64 = 0.001;
/// Fewer rows than this say too little of their table's noise.
pub const FEWEST_ROWS: usize = 5;
/// A large gap of so many standard deviations counts, however little is known of the noise.
pub const LARGE_SCORE: f64 = 5.0;
/// From the median absolute deviation to the standard deviation, for normal noise.
const MAD_TO_DEVIATION: f64 = 1.4826;
/// The share of its degrees of freedom that an estimate keeps if it is made of medians.
const MEDIAN_EFFICIENCY: f64 = 0.4;
/// The heaviest tails that are allowed for are those of Student's t with these degrees of freedom.
pub const HEAVY_TAIL: f64 = 3.0;

/// An estimate of a standard deviation, as a fraction of the figure.
#[derive(Clone, Copy, Debug)]
pub struct Noise {
    pub deviation: f64,
    pub freedom: f64,
}

impl Noise {
    /// From the distances of values to their middle. A minority of outliers does not move it.
    pub fn from_distances(distances: impl IntoIterator<Item = f64>) -> Option<Noise> {
        let sizes = Vec::from_iter(distances.into_iter().map(f64::abs).filter(|it| it.is_finite()));
        let deviation = MAD_TO_DEVIATION * Stat::Median.of(&sizes)?;
        Some(Noise { deviation, freedom: MEDIAN_EFFICIENCY * sizes.len() as f64 })
    }

    /// The noise of one execution, as a typical one of these figures shows it in its repeats.
    pub fn from_repeats<'a>(figures: impl IntoIterator<Item = &'a [f64]>) -> Option<Noise> {
        let (mut deviations, mut freedom) = (Vec::new(), 0.0);
        for values in figures.into_iter().filter(|values| values.len() > 1) {
            let deviation = Stat::Stddev.of(values)? / Stat::Median.of(values)?.abs();
            if deviation.is_finite() {
                deviations.push(deviation);
                freedom += MEDIAN_EFFICIENCY * (values.len() - 1) as f64;
            }
        }
        deviations.sort_by(f64::total_cmp);
        // Of two in the middle the lower, so that a bad part's own noise is no excuse for it.
        let deviation = *deviations.get(deviations.len().checked_sub(1)? / 2)?;
        Some(Noise { deviation, freedom })
    }

    /// The more cautious of several estimates of one noise.
    pub fn largest(all: impl IntoIterator<Item = Option<Noise>>) -> Option<Noise> {
        all.into_iter().flatten().reduce(|a, b| Noise {
            deviation: a.deviation.max(b.deviation),
            freedom: a.freedom.max(b.freedom),
        })
    }

    pub fn times(self, factor: f64) -> Noise {
        Noise { deviation: self.deviation * factor, ..self }
    }

    /// The noise of the median of `count` values that each have this noise.
    pub fn in_median(self, count: usize) -> Noise {
        let penalty = if count > 2 { 1.25 } else { 1.0 };
        self.times(penalty / (count as f64).sqrt())
    }

    /// The same with the tails that the median of `count` heavy-tailed values has.
    pub fn with_heavy_tails(self, count: usize) -> Noise {
        Noise { freedom: self.freedom.min(HEAVY_TAIL * count.div_ceil(2) as f64), ..self }
    }

    /// How many standard deviations a gap is.
    pub fn score(self, gap: f64) -> f64 {
        if gap == 0.0 { 0.0 } else { gap / self.deviation }
    }

    /// The chance that this noise makes a gap of this size or more, in one direction.
    pub fn chance(self, gap: f64) -> f64 {
        student::chance_of(self.score(gap), self.freedom)
    }

    /// Whether a gap is too large for this noise, which has had a go at so many figures.
    pub fn rules_out(self, gap: f64, figures: usize) -> bool {
        self.chance(gap) * figures as f64 <= FALSE_ALARMS
    }
}

/// The standard deviation of values in order of time. Neighbours differ by noise alone, whatever the
/// trend, and for normal noise their median distance is 0.954 of it.
pub fn between_neighbours(values: &[f64]) -> Option<f64> {
    let distances = values.windows(2).map(|pair| (pair[1] - pair[0]).abs());
    Some(Stat::Median.over(distances)? / 0.954)
}

/// So that a figure exactly at the limit passes, whatever the rounding.
pub fn exceeds(change: f64, limit: f64) -> bool {
    change > limit + 1e-11
}

/// Whether two figures that were printed with two decimals differ by no more than the last digit, as
/// the bandwidths of tiny messages do.
pub fn is_rounding(a: f64, b: f64) -> bool {
    // The median of an even number of them can end in a half.
    let has_two_decimals = |value: f64| (value * 200.0 - (value * 200.0).round()).abs() < 1e-9;
    has_two_decimals(a) && has_two_decimals(b) && (a - b).abs() < 0.0101
}
