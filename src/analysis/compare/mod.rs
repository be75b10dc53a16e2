//! Compares tables figure by figure: two runs' tables, or one table's rows by a key.

mod along;
mod estimate;
mod judge;
mod pair;
mod runs;
#[cfg(test)]
mod simulation;

use serde::Serialize;

use super::moves::LARGE_LOSS;
use super::{Verdict, noise};
use crate::model::{Better, Heading, Metric, Stat};
use crate::table::Keys;
use estimate::Estimate;
pub use pair::between;
pub use runs::{Assessed, RunComparison, Terms};

/// The change that still counts as `same`, unless the user chooses another.
pub const DEFAULT_WITHIN: f64 = 0.05;
/// An estimate of the repeats goes no higher.
pub const MOST_REPEATS: u32 = 1000;

pub struct Comparison {
    pub within: f64,
    pub tables: Vec<Compared>,
}

/// The figures of one table.
pub struct Compared {
    /// The keys and metrics of both sides, in the new side's units.
    pub heading: Heading,
    /// With `--by`, the values that are the old side, such as `rev=v1`.
    pub baseline: Option<String>,
    /// Row by row.
    pub figures: Vec<ComparedFigure>,
    pub notes: Vec<String>,
}

impl Compared {
    fn empty(heading: Heading) -> Compared {
        Compared { heading, baseline: None, figures: Vec::new(), notes: Vec::new() }
    }
}

/// One metric of one row.
pub struct ComparedFigure {
    pub keys: Keys,
    /// Its position in the heading.
    pub metric: usize,
    pub old: Option<Side>,
    pub new: Option<Side>,
    /// As a fraction of the old mean. Infinite if that alone is 0.
    pub change: Option<f64>,
    /// The 95% interval of the change. Absent with one execution on a side.
    pub interval: Option<[f64; 2]>,
    pub verdict: FigureVerdict,
    /// If it is inconclusive, about how many executions on each side would settle it.
    pub repeats: Option<u32>,
    /// It is inconclusive, and too large a loss to let through.
    pub is_suspect: bool,
    /// Its two sides differ by no more than their last digit.
    is_rounding: bool,
    /// Two of the new executions are far from the old median, or the only one is.
    is_large_twice: bool,
    estimate: Option<Estimate>,
    /// Its one-sided p-value.
    chance: Option<f64>,
}

#[derive(Clone, Copy)]
pub struct Side {
    /// Geometric, if the values of both sides are positive.
    pub mean: f64,
    pub samples: usize,
}

/// From the gravest to the most harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FigureVerdict {
    Worse,
    /// Only the old side has it.
    Gone,
    Inconclusive,
    Better,
    Same,
    /// Only the new side has it.
    New,
}

impl FigureVerdict {
    pub const ALL: [FigureVerdict; 6] = {
        use FigureVerdict::*;
        [Worse, Gone, Inconclusive, Better, Same, New]
    };

    pub fn name(self) -> &'static str {
        match self {
            FigureVerdict::Worse => "worse",
            FigureVerdict::Gone => "gone",
            FigureVerdict::Inconclusive => "inconclusive",
            FigureVerdict::Better => "better",
            FigureVerdict::Same => "same",
            FigureVerdict::New => "new",
        }
    }

    pub fn is_loss(self) -> bool {
        matches!(self, FigureVerdict::Worse | FigureVerdict::Gone)
    }
}

fn is_beyond(change: f64, within: f64) -> bool {
    noise::exceeds(change.abs(), within)
}

impl ComparedFigure {
    /// A figure that is yet to be judged. None if neither side has a value.
    fn new(keys: Keys, metric: usize, old: &[f64], new: &[f64]) -> Option<ComparedFigure> {
        let estimate = Estimate::new(old, new);
        let alone = |values| Some(Estimate::new(values, values)?.means()[0]);
        let [old_mean, new_mean] = match &estimate {
            Some(estimate) => estimate.means().map(Some),
            None => [old, new].map(alone),
        };
        let verdict = match (old_mean, new_mean) {
            (None, None) => return None,
            (Some(_), None) => FigureVerdict::Gone,
            (None, Some(_)) => FigureVerdict::New,
            (Some(_), Some(_)) => FigureVerdict::Inconclusive,
        };
        let medians = Stat::Median.of(old).zip(Stat::Median.of(new));
        let is_far = |value: &&f64| {
            medians.is_some_and(|(old, _)| {
                !noise::exceeds(LARGE_LOSS * old.abs(), (*value - old).abs())
            })
        };
        let far_executions = new.iter().filter(is_far).count();
        Some(ComparedFigure {
            keys,
            metric,
            old: old_mean.map(|mean| Side { mean, samples: old.len() }),
            new: new_mean.map(|mean| Side { mean, samples: new.len() }),
            change: estimate.as_ref().map(Estimate::change),
            interval: estimate.as_ref().and_then(Estimate::interval),
            verdict,
            repeats: None,
            is_suspect: false,
            is_rounding: medians
                .is_some_and(|(old, new)| old != new && noise::is_rounding(old, new)),
            is_large_twice: far_executions >= new.len().min(2),
            chance: estimate.as_ref().and_then(Estimate::chance),
            estimate,
        })
    }

    /// Whether its verdict rests on a single execution.
    pub fn is_unconfirmed(&self) -> bool {
        self.change.is_some() && self.interval.is_none()
    }

    /// Whether its interval, or else its change, reaches beyond `within` for the worse.
    fn may_be_worse(&self, metric: &Metric, within: f64) -> bool {
        let ends = self.interval.or(self.change.map(|change| [change; 2]));
        ends.into_iter()
            .flatten()
            .any(|end| noise::exceeds(metric.shortfall(1.0 + end, 1.0), within))
    }

    /// `Better` or `Worse`, whatever the size and the noise. Where neither way is better, any change
    /// is worse.
    fn leaning(&self, metric: &Metric) -> Option<FigureVerdict> {
        Some(match (metric.better, self.change? > 0.0) {
            (Some(Better::Higher), true) | (Some(Better::Lower), false) => FigureVerdict::Better,
            _ => FigureVerdict::Worse,
        })
    }
}

impl Comparison {
    /// Judges all figures together, as each is another chance for noise to look like a change.
    pub fn new(mut tables: Vec<Compared>, within: f64) -> Comparison {
        judge::judge(&mut tables, within);
        Comparison { within, tables }
    }

    pub fn figures(&self) -> impl Iterator<Item = (&Compared, &ComparedFigure)> {
        self.tables.iter().flat_map(|table| table.figures.iter().map(move |each| (table, each)))
    }

    pub fn count(&self, verdict: FigureVerdict) -> usize {
        self.figures().filter(|(_, figure)| figure.verdict == verdict).count()
    }

    pub fn has_nothing_in_common(&self) -> bool {
        self.figures().all(|(_, figure)| figure.change.is_none())
    }

    /// What one figure means for the whole. With `is_strict`, noise may not leave a loss open.
    pub fn weight(&self, table: &Compared, figure: &ComparedFigure, is_strict: bool) -> Verdict {
        let is_open = figure.verdict == FigureVerdict::Inconclusive
            && figure.may_be_worse(&table.heading.metrics[figure.metric], self.within);
        match figure.verdict {
            FigureVerdict::Worse | FigureVerdict::Gone => Verdict::Fail,
            _ if is_strict && (is_open || figure.is_suspect) => Verdict::Fail,
            _ if figure.is_suspect => Verdict::Suspect,
            _ => Verdict::Pass,
        }
    }

    /// The verdict on all figures.
    pub fn verdict(&self, is_strict: bool) -> Verdict {
        let weights = self.figures().map(|(table, figure)| self.weight(table, figure, is_strict));
        weights.max().unwrap_or(Verdict::Pass)
    }

    /// The inconclusive figures that would be worse if their change were sure.
    pub fn open_losses(&self) -> impl Iterator<Item = (&Compared, &ComparedFigure)> {
        self.figures().filter(|(table, figure)| {
            figure.verdict == FigureVerdict::Inconclusive
                && figure.leaning(&table.heading.metrics[figure.metric])
                    == Some(FigureVerdict::Worse)
                && figure.change.is_some_and(|change| is_beyond(change, self.within))
        })
    }
}
