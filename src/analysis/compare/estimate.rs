//! How large a change between two sets of executions is, and how sure.
//! `docs/internals/statistics.md` gives the reasons for the method.

use crate::model::student::{self, TAIL};
use crate::model::{Better, tidy};

/// How often noise alone may make any figure of a comparison worse, or any better.
pub const FALSE_DISCOVERIES: f64 = 0.003;

/// One side's values, on the scale on which they are compared.
#[derive(Clone, Copy, Debug)]
struct Moments {
    count: f64,
    mean: f64,
    variance: f64,
}

impl Moments {
    fn new(values: &[f64], scale: fn(f64) -> f64) -> Moments {
        let (count, first) = (values.len() as f64, scale(values[0]));
        // Counted from the first, equal values have their own mean and no variance, exactly.
        let offsets = || values.iter().map(|value| scale(*value) - first);
        let offset = offsets().sum::<f64>() / count;
        let squares: f64 = offsets().map(|each| (each - offset).powi(2)).sum();
        Moments { count, mean: first + offset, variance: squares / (count - 1.0).max(1.0) }
    }
}

/// The standard error of a difference, and its degrees of freedom.
#[derive(Clone, Copy)]
struct StandardError {
    error: f64,
    freedom: f64,
}

impl StandardError {
    fn welch(a: Moments, b: Moments) -> StandardError {
        let (u, v) = (a.variance / a.count, b.variance / b.count);
        let share = if u + v == 0.0 { 0.5 } else { u / (u + v) };
        let freedom =
            1.0 / (share.powi(2) / (a.count - 1.0) + (1.0 - share).powi(2) / (b.count - 1.0));
        StandardError { error: (u + v).sqrt(), freedom }
    }

    fn pooled(a: Moments, b: Moments) -> StandardError {
        let freedom = a.count + b.count - 2.0;
        let variance = ((a.count - 1.0) * a.variance + (b.count - 1.0) * b.variance) / freedom;
        StandardError { error: (variance * (1.0 / a.count + 1.0 / b.count)).sqrt(), freedom }
    }

    /// The chance that noise alone adds `size` or more. The squares of huge values overflow.
    fn chance_of(self, size: f64) -> f64 {
        match self.error {
            0.0 => f64::from(size <= 0.0),
            error if error.is_finite() => student::chance_of(size / error, self.freedom),
            _ => 1.0,
        }
    }

    fn half_width(self) -> f64 {
        if self.error.is_finite() {
            student::half_width(self.freedom) * self.error
        } else {
            f64::INFINITY
        }
    }
}

/// Rounded to 13 digits, because the way through a logarithm spoils the last ones.
fn from_logarithm(logarithm: f64) -> f64 {
    let value = logarithm.exp();
    format!("{value:.12e}").parse().unwrap_or(value)
}

/// The change from one set of executions to another.
#[derive(Clone, Debug)]
pub struct Estimate {
    old: Moments,
    new: Moments,
    /// All values are positive, so their logarithms are compared, and the change is a ratio.
    is_ratio: bool,
}

impl Estimate {
    /// None if a side has no value.
    pub fn new(old: &[f64], new: &[f64]) -> Option<Estimate> {
        let is_ratio = old.iter().chain(new).all(|value| *value > 0.0);
        let scale = if is_ratio { f64::ln } else { std::convert::identity };
        (!old.is_empty() && !new.is_empty()).then(|| Estimate {
            old: Moments::new(old, scale),
            new: Moments::new(new, scale),
            is_ratio,
        })
    }

    /// The old and the new mean: geometric if all values are positive.
    pub fn means(&self) -> [f64; 2] {
        [self.old.mean, self.new.mean]
            .map(|mean| if self.is_ratio { from_logarithm(mean) } else { tidy(mean) })
    }

    fn difference(&self) -> f64 {
        self.new.mean - self.old.mean
    }

    fn as_fraction(&self, difference: f64) -> f64 {
        match self.is_ratio {
            _ if difference == 0.0 => 0.0,
            true => (difference.exp_m1() * 1e12).round() / 1e12,
            false => tidy(difference / self.old.mean.abs()),
        }
    }

    fn as_difference(&self, fraction: f64) -> f64 {
        if self.is_ratio { fraction.ln_1p() } else { fraction * self.old.mean.abs() }
    }

    /// As a fraction of the old mean, and so infinite if that alone is 0.
    pub fn change(&self) -> f64 {
        self.as_fraction(self.difference())
    }

    /// Whether both sides have the two executions that it takes to see their noise.
    pub fn has_interval(&self) -> bool {
        self.old.count > 1.0 && self.new.count > 1.0
    }

    /// The more cautious of Welch's and Student's answers. With equal counts that is Welch's; with
    /// unequal ones, his trusts too much in two or three values that agree by luck.
    fn cautious(&self, answer: impl Fn(StandardError) -> f64) -> Option<f64> {
        self.has_interval().then(|| {
            let welch = answer(StandardError::welch(self.old, self.new));
            if self.old.count == self.new.count {
                welch
            } else {
                welch.max(answer(StandardError::pooled(self.old, self.new)))
            }
        })
    }

    /// The 95% interval of the change.
    pub fn interval(&self) -> Option<[f64; 2]> {
        let half = self.cautious(StandardError::half_width)?;
        Some([-half, half].map(|half| self.as_fraction(self.difference() + half)))
    }

    /// The chance that noise alone moves the mean this far in this direction: a one-sided p-value.
    pub fn chance(&self) -> Option<f64> {
        self.cautious(|noise| noise.chance_of(self.difference().abs()))
    }

    /// The standard error of the logarithm of a ratio, which compares between figures.
    pub fn relative_error(&self) -> Option<f64> {
        self.cautious(|noise| noise.error).filter(|_| self.is_ratio)
    }

    /// The chance that the noise which the old side alone shows moves the mean this far.
    pub fn chance_by_old_side(&self) -> Option<f64> {
        let Estimate { old, new, .. } = self;
        let error = (old.variance * (1.0 / old.count + 1.0 / new.count)).sqrt();
        let noise = StandardError { error, freedom: old.count - 1.0 };
        (old.count > 1.0).then(|| noise.chance_of(self.difference().abs()))
    }

    /// The same as [`Estimate::chance`], for a row whose noise is like the `typical` relative error of
    /// so many `rows`. They make its own estimate surer. Two executions are too few to tell that it is.
    pub fn chance_among(&self, typical: f64, rows: usize) -> Option<f64> {
        let own = self.relative_error().filter(|own| *own <= 2.0 * typical)?;
        let freedom = StandardError::welch(self.old, self.new).freedom + (rows - 1).min(12) as f64;
        let noise = StandardError { error: own.max(typical), freedom };
        (self.old.count.min(self.new.count) > 2.0).then(|| noise.chance_of(self.difference().abs()))
    }

    /// The chance that noise with this relative error takes a change of `within` as far as this one.
    pub fn chance_beyond(&self, within: f64, error: f64) -> Option<f64> {
        self.relative_error()?;
        let limit = self.as_difference(within.copysign(self.difference()));
        let noise = StandardError { error, ..StandardError::pooled(self.old, self.new) };
        Some(noise.chance_of(self.difference().abs() - limit.abs()))
    }

    /// The fewest executions on each side, up to `most`, with which the same means and noise would
    /// have a chance under `level`.
    pub fn repeats_to_confirm(&self, level: f64, most: u32) -> u32 {
        self.repeats_for(self.difference().abs(), level, most)
    }

    /// The same for an interval that does not reach beyond `within` for the worse.
    pub fn repeats_to_bound(&self, within: f64, better: Option<Better>, most: u32) -> u32 {
        let above = self.as_difference(within) - self.difference();
        let below = self.difference() - self.as_difference(-within);
        let size = match better {
            Some(Better::Higher) => below,
            Some(Better::Lower) => above,
            None => above.min(below),
        };
        self.repeats_for(size, TAIL, most)
    }

    /// The fewest executions whose noise adds `size` with a chance of at most `level`.
    fn repeats_for(&self, size: f64, level: f64, most: u32) -> u32 {
        let is_enough = |count: u32| {
            let [old, new] = [self.old, self.new].map(|one| Moments { count: count.into(), ..one });
            StandardError::welch(old, new).chance_of(size) <= level
        };
        let (mut too_few, mut enough) = (self.old.count.min(self.new.count) as u32, most);
        while too_few + 1 < enough {
            let middle = too_few.midpoint(enough);
            if is_enough(middle) { enough = middle } else { too_few = middle }
        }
        enough
    }
}

/// The largest of `chances` that counts as a discovery among `tests` tests, by Benjamini and
/// Hochberg's rule. If there is nothing to discover, there is one at most `level` of the time.
pub fn discovery_limit(mut chances: Vec<f64>, tests: usize, level: f64) -> Option<f64> {
    chances.sort_by(f64::total_cmp);
    let passes =
        |(rank, chance): &(usize, f64)| *chance <= level * (rank + 1) as f64 / tests as f64;
    chances.into_iter().enumerate().rfind(passes).map(|(_, chance)| chance)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are SciPy 1.17.1's: `stats.ttest_ind(log(new), log(old), equal_var=...)`, with
    /// `expm1` of its `confidence_interval()` and half its `pvalue`.
    #[test]
    fn intervals_and_chances_are_scipys() {
        #[rustfmt::skip]
        let cases: [(&[f64], &[f64], [f64; 4]); 5] = [
            // Welch's.
            (&[100., 102., 98., 101., 99.], &[90., 93., 88., 91., 94.],
             [-0.0881594280, -0.1176052722, -0.0577309650, 1.7696629197e-4]),
            (&[10.0, 10.4], &[11.9, 12.6], [0.2007209373, 0.0137703585, 0.4221472912, 2.1929122019e-2]),
            // Student's, which is the wider.
            (&[478.2, 480.1, 477.5], &[470.3, 485.9, 462.0, 479.4, 474.8, 468.1, 481.2, 476.6, 471.9, 466.4],
             [-0.0104257410, -0.0303552532, 0.0099133907, 1.4049055019e-1]),
            (&[50.0, 50.1], &[47., 52., 49., 55., 46., 51., 48., 53.],
             [-0.0002088903, -0.1011438027, 0.1120602674, 4.9824951524e-1]),
            // Welch's without logarithms, over the size of the old mean.
            (&[-3., 0., 2., -5.], &[4., 6., 1., 7.], [4.0, 0.6494019121, 7.3505980879, 1.3376371886e-2]),
        ];
        for (old, new, expected) in cases {
            let estimate = Estimate::new(old, new).unwrap();
            let [low, high] = estimate.interval().unwrap();
            let found = [estimate.change(), low, high, estimate.chance().unwrap()];
            let is_near = |(a, b): (&f64, f64)| (a - b).abs() < 1e-9;
            assert!(found.iter().zip(expected).all(is_near), "{found:?} is not {expected:?}");
        }
    }

    /// SciPy's `false_discovery_control` adjusts these to 0.006, 0.036, 0.024, 0.024, 0.5 and 0.03.
    #[test]
    fn discoveries_are_scipys() {
        assert_eq!(
            discovery_limit(vec![0.001, 0.03, 0.012, 0.011, 0.5, 0.02], 6, TAIL),
            Some(0.012)
        );
        assert_eq!(discovery_limit(vec![0.001], 31, TAIL), None);
    }

    #[test]
    fn a_value_of_any_size_comes_back_from_its_logarithm() {
        for exponent in -30..30 {
            for digits in ["1", "3.06", "4.78912345", "9.999"] {
                let value: f64 = format!("{digits}e{exponent}").parse().unwrap();
                assert_eq!(from_logarithm(value.ln()), value);
            }
        }
    }

    #[test]
    fn equal_values_have_an_exact_mean_and_interval() {
        let estimate = Estimate::new(&[0.1; 3], &[0.095; 7]).unwrap();
        assert_eq!(estimate.means(), [0.1, 0.095]);
        assert_eq!((estimate.interval(), estimate.chance()), (Some([-0.05; 2]), Some(0.0)));
    }
}
