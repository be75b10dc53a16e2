//! An axis: its range, and round places for its ticks.

use jiff::Timestamp;

use crate::text;

/// An axis of changes spans at least this much to each side, so that noise looks like noise.
pub const LEAST_SPAN: f64 = 0.05;

pub struct Axis {
    low: f64,
    high: f64,
    pub is_log: bool,
    pub ticks: Vec<(f64, String)>,
}

/// The least and the greatest of the finite values, or zeros if there is none.
pub fn extent(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    let each = values.into_iter().filter(|value| value.is_finite()).map(|value| (value, value));
    each.reduce(|all, one| (all.0.min(one.0), all.1.max(one.1))).unwrap_or_default()
}

/// A tick's number, with the digits that tell it from one that is `step` away.
fn number(value: f64, step: f64) -> String {
    let decimals = |step: f64| (-(step.log10() + 1e-9).floor()).clamp(0.0, 15.0) as usize;
    let large = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    match large.into_iter().find(|(size, _)| step >= size / 2.0 && step >= 5e3) {
        _ if value == 0.0 => "0".to_owned(),
        _ if !(1e-5..1e15).contains(&step) => {
            format!("{value:.*e}", decimals(step / 10f64.powf(value.abs().log10().floor())))
        }
        Some((size, letter)) => format!("{:.*}{letter}", decimals(step / size), value / size),
        None => format!("{value:.*}", decimals(step)),
    }
}

impl Axis {
    /// From a round number at or below `low` to one at or above `high`.
    pub fn linear((low, high): (f64, f64)) -> Axis {
        let [low, high] = [low, high].map(|end| end.clamp(-1e300, 1e300));
        let (low, high) = match high - low > (high.abs() * 1e-9).max(1e-300) {
            true => (low, high),
            false if high.abs() < 1e-290 => (0.0, 1.0),
            false => (low - low.abs() / 10.0, high + high.abs() / 10.0),
        };
        let rough = (high - low) / 5.0;
        let power = 10f64.powf(rough.log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|factor| factor * power);
        let step = steps.into_iter().find(|step| *step >= rough * 0.8).unwrap_or(10.0 * power);
        let (first, last) = ((low / step + 1e-9).floor(), (high / step - 1e-9).ceil());
        let values = (0..=(last - first) as usize).map(|index| (first + index as f64) * step);
        let ticks = values.map(|value| (value, number(value, step))).collect();
        Axis { low: first * step, high: last * step, is_log: false, ticks }
    }

    /// The same with [`LEAST_SPAN`] to each side of the middle.
    pub fn around((low, high): (f64, f64)) -> Axis {
        let middle = (low + high) / 2.0;
        let margin = LEAST_SPAN * middle.abs();
        Axis::linear((low.min(middle - margin), high.max(middle + margin)))
    }

    /// The same with 0 on it, so that lengths can be compared.
    pub fn from_zero((low, high): (f64, f64)) -> Axis {
        Axis::linear((low.min(0.0), high.max(0.0)))
    }

    /// For fractions, which it labels in percent.
    pub fn percent(range: (f64, f64), is_signed: bool) -> Axis {
        let Axis { low, high, mut ticks, .. } = Axis::linear((range.0 * 100.0, range.1 * 100.0));
        // A positive figure cannot lose more than all of itself.
        let low = if range.0 >= -1.0 { low.max(-100.0) } else { low };
        ticks.retain(|(value, _)| *value >= low);
        for (value, label) in &mut ticks {
            *label = format!("{}{label}%", if is_signed && *value > 0.0 { "+" } else { "" });
            *value /= 100.0;
        }
        Axis { low: low / 100.0, high: high / 100.0, is_log: false, ticks }
    }

    /// Over whole powers of `base`, of which at most seven are labelled. The range is positive.
    fn powers(range: (f64, f64), base: f64, label: fn(f64) -> String) -> Axis {
        let [low, high] = [range.0, range.1].map(|end| end.clamp(1e-300, 1e300).log(base));
        let first = (low + 1e-9).floor() as i32;
        let last = ((high - 1e-9).ceil() as i32).max(first + 1);
        let stride = (last - first) / 7 + 1;
        // So that with many powers of two, the ticks fall on KiB, MiB and GiB.
        let stride = if base == 2.0 && stride == 4 { 5 } else { stride };
        let values = (first..=last).filter(|power| power % stride == 0).map(|it| base.powi(it));
        let ticks = values.map(|value| (value, label(value))).collect();
        Axis { low: base.powi(first), high: base.powi(last), is_log: true, ticks }
    }

    pub fn log(range: (f64, f64)) -> Axis {
        Axis::powers(range, 10.0, |value| number(value, value))
    }

    /// A log axis for sizes and counts that double.
    pub fn doubling(range: (f64, f64), is_bytes: bool) -> Axis {
        let label: fn(f64) -> String = if is_bytes {
            |value| text::exact_bytes(value as u64)
        } else {
            |value| value.to_string()
        };
        Axis::powers(range, 2.0, label)
    }

    /// For seconds since 1970, labelled in UTC.
    pub fn time((low, high): (f64, f64)) -> Axis {
        const DAY: f64 = 86_400.0;
        let (margin, steps) = (((high - low) * 0.04).max(1.0), [1.0, 5.0, 15.0, 30.0]);
        let (low, high) = (low - margin, high + margin);
        let hours = [1.0, 2.0, 6.0, 12.0].map(|hours| hours * 3600.0);
        let days = [1.0, 2.0, 7.0, 14.0, 30.0, 91.0, 182.0, 365.0].map(|days| days * DAY);
        let mut all = [steps, steps.map(|it| it * 60.0), hours].into_iter().flatten().chain(days);
        let step = all.find(|step| (high - low) / step <= 6.0).unwrap_or((high - low) / 5.0);
        let tick = |index: i64| {
            let seconds = index as f64 * step;
            let format = match step {
                ..60.0 => "%H:%M:%S",
                ..DAY if seconds % DAY != 0.0 => "%H:%M",
                _ if step > 30.0 * DAY => "%b %Y",
                _ => "%-d %b",
            };
            let time = Timestamp::from_second(seconds as i64).ok()?;
            Some((seconds, time.strftime(format).to_string()))
        };
        let ticks = ((low / step).ceil() as i64..=(high / step) as i64).filter_map(tick).collect();
        Axis { low, high, is_log: false, ticks }
    }

    /// For things in a row, at 0, 1, 2 and so on, of which at most `most` are labelled.
    pub fn names(names: &[String], most: usize) -> Axis {
        let labelled = names.iter().enumerate().step_by(names.len().div_ceil(most).max(1));
        let ticks = labelled.map(|(at, name)| (at as f64, clip(name, 14))).collect();
        let margin = (names.len() as f64 * 0.01).max(0.5);
        Axis { low: -margin, high: names.len() as f64 - 1.0 + margin, is_log: false, ticks }
    }

    /// Where a value lies, from 0 to 1.
    pub fn fraction(&self, value: f64) -> f64 {
        let [value, low, high] =
            [value, self.low, self.high].map(|it| if self.is_log { it.ln() } else { it });
        let fraction = (value - low) / (high - low);
        if fraction.is_nan() { 0.0 } else { fraction.clamp(0.0, 1.0) }
    }
}

/// A label of at most `most` characters. It loses its middle, as names often differ only at the end.
pub fn clip(label: &str, most: usize) -> String {
    let all: Vec<char> = label.chars().collect();
    if all.len() > most {
        all[..(most - 1) / 2].iter().chain(&['…']).chain(&all[all.len() - most / 2..]).collect()
    } else {
        label.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn labels(axis: Axis) -> String {
        Vec::from_iter(axis.ticks.into_iter().map(|(_, label)| label)).join(", ")
    }

    #[test]
    fn ticks_are_round() {
        assert_eq!(labels(Axis::from_zero((2.9, 3.18))), "0, 1, 2, 3, 4");
        assert_eq!(labels(Axis::linear((0.31, 0.69))), "0.3, 0.4, 0.5, 0.6, 0.7");
        assert_eq!(labels(Axis::from_zero((0.0, 1.9e6))), "0, 0.5M, 1.0M, 1.5M, 2.0M");
        assert_eq!(labels(Axis::percent((-0.1, 0.1), true)), "-10%, -5%, 0%, +5%, +10%");
        assert_eq!(labels(Axis::log((5.8, 715.0))), "1, 10, 100, 1000");
        let sizes = "32 B, 1 KiB, 32 KiB, 1 MiB, 32 MiB, 1 GiB";
        assert_eq!(labels(Axis::doubling((8.0, 8.0 * 1024f64.powi(3)), true)), sizes);
        assert_eq!(labels(Axis::time((0.0, 3.0 * 86_400.0))), "1 Jan, 2 Jan, 3 Jan, 4 Jan");
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn any_range_lies_on_its_axis_with_a_few_distinct_ticks(
            a in -1e6..1e6f64, b in -1e6..1e6f64, is_one in any::<bool>(), power in -280..280
        ) {
            let (low, high) = extent([a, if is_one { a } else { b }].map(|it| it * 10f64.powi(power)));
            let axis = Axis::linear((low, high));
            let slack = (axis.high - axis.low) * 1e-6;
            prop_assert!(axis.low - slack <= low && high <= axis.high + slack);
            prop_assert!((2..=9).contains(&axis.ticks.len()));
            prop_assert!(axis.ticks.windows(2).all(|pair| pair[0].1 != pair[1].1), "{:?}", axis.ticks);
        }
    }
}
