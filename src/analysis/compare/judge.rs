//! Gives each figure its verdict, allowing for how many there are. `docs/internals/statistics.md`
//! gives the reasons for the rules.

use foldhash::HashMap;

use super::estimate::{self, Estimate, FALSE_DISCOVERIES};
use super::{Compared, ComparedFigure, Comparison, FigureVerdict, MOST_REPEATS, is_beyond};
use crate::analysis::moves::{self, LARGE_LOSS, Moves};
use crate::analysis::noise::{LARGE_SCORE, exceeds};
use crate::model::Stat;
use crate::model::student::TAIL;

/// A large loss is suspect if the old side's own noise would give it no more often than this.
const SUSPECT_CHANCE: f64 = 0.005;
/// A loss that all rows share is suspect if it is so many times a typical row's standard error, as the
/// rows may share their noise too.
const SHARED_SCORE: f64 = 3.0;
/// The kernel counts CPU time in ticks of up to 10 ms, so a change of less than two is none.
const CPU_TIME_STEP: f64 = 0.02;
const CPU_TIMES: [&str; 2] = ["user_s", "system_s"];

pub struct Judge<'a> {
    comparison: &'a Comparison,
    /// How many figures have an interval.
    tests: usize,
    /// The largest chance that is a discovery, for `Worse` and for `Better`. Each has its own, so
    /// that true gains make no false loss easier to find.
    limits: HashMap<FigureVerdict, f64>,
    /// For each table, each of its metrics.
    columns: Vec<Vec<MetricNoise>>,
}

/// What all the rows of one metric show together.
struct MetricNoise {
    /// The largest and the median of their relative errors.
    errors: Option<(f64, f64)>,
    /// How many rows have such an error.
    rows: usize,
    moves: Option<Moves>,
}

pub struct Ruling {
    pub verdict: FigureVerdict,
    /// The repeats that would settle an inconclusive figure.
    pub repeats: Option<u32>,
    pub is_suspect: bool,
}

impl From<FigureVerdict> for Ruling {
    fn from(verdict: FigureVerdict) -> Ruling {
        Ruling { verdict, repeats: None, is_suspect: false }
    }
}

/// The tails of the noise in which a figure would seem to lean as it does.
fn tails(table: &Compared, figure: &ComparedFigure) -> f64 {
    if table.heading.metrics[figure.metric].better.is_some() { 1.0 } else { 2.0 }
}

fn move_size(table: &Compared, figure: &ComparedFigure) -> Option<f64> {
    moves::size(&table.heading.metrics[figure.metric], figure.old?.mean, figure.new?.mean)
}

/// Whether the change is too small for the figure's digits, or its clock, to show.
fn is_below_resolution(table: &Compared, figure: &ComparedFigure) -> bool {
    let is_cpu_time = CPU_TIMES.contains(&&*table.heading.metrics[figure.metric].name);
    let step = figure.old.zip(figure.new).map(|(old, new)| (new.mean - old.mean).abs());
    figure.is_rounding || is_cpu_time && step.is_some_and(|step| step < CPU_TIME_STEP)
}

impl MetricNoise {
    /// It is one of so many `columns`.
    fn new(table: &Compared, metric: usize, columns: usize) -> MetricNoise {
        let figures = || table.figures.iter().filter(|figure| figure.metric == metric);
        let errors =
            Vec::from_iter(figures().filter_map(|it| it.estimate.as_ref()?.relative_error()));
        let moves = Vec::from_iter(figures().filter_map(|figure| move_size(table, figure)));
        MetricNoise {
            errors: Stat::Max.of(&errors).zip(Stat::Median.of(&errors)),
            rows: errors.len(),
            moves: Moves::new(&moves, columns),
        }
    }

    /// The chance that noise alone makes a figure lean as it does.
    fn chance(&self, table: &Compared, figure: &ComparedFigure) -> Option<f64> {
        let estimate = figure.estimate.as_ref()?;
        let among = self.errors.and_then(|(_, typical)| estimate.chance_among(typical, self.rows));
        Some(figure.chance?.min(among.unwrap_or(1.0)) * tails(table, figure))
    }

    /// Whether a figure has moved with all the rows, and they by more than `within`.
    fn has_carried(&self, size: Option<f64>, within: f64) -> bool {
        let shared = self.moves.as_ref().and_then(|moves| moves.shared(within));
        shared.zip(size).is_some_and(|(shared, size)| {
            shared * size > 0.0
                && self.errors.is_none_or(|(_, usual)| shared.abs() > SHARED_SCORE * usual)
        })
    }

    /// Whether the other rows fail to explain a move as noise. Too few explain none.
    fn cannot_explain(&self, size: Option<f64>) -> bool {
        self.moves.as_ref().zip(size).is_none_or(|(moves, size)| moves.stands_out(size))
    }
}

impl<'a> Judge<'a> {
    pub fn new(comparison: &'a Comparison) -> Judge<'a> {
        let tests = comparison.figures().filter(|(_, figure)| figure.interval.is_some()).count();
        let count = comparison.tables.iter().map(|table| table.heading.metrics.len()).sum();
        let columns_of = |table: &Compared| {
            Vec::from_iter(
                (0..table.heading.metrics.len()).map(|at| MetricNoise::new(table, at, count)),
            )
        };
        let columns = Vec::from_iter(comparison.tables.iter().map(columns_of));
        let mut limits = HashMap::default();
        for verdict in [FigureVerdict::Worse, FigureVerdict::Better] {
            let mut chances = Vec::new();
            for (table, columns) in comparison.tables.iter().zip(&columns) {
                let own =
                    table.figures.iter().filter(|it| it.leaning(&table.heading) == Some(verdict));
                chances
                    .extend(own.filter_map(|figure| columns[figure.metric].chance(table, figure)));
            }
            let limit = estimate::discovery_limit(chances, tests, FALSE_DISCOVERIES);
            limits.extend(limit.map(|limit| (verdict, limit)));
        }
        Judge { comparison, tests, limits, columns }
    }

    /// One for each figure in turn.
    pub fn rulings(&self) -> Vec<Ruling> {
        let mut rulings = Vec::new();
        for (table, columns) in self.comparison.tables.iter().zip(&self.columns) {
            rulings
                .extend(table.figures.iter().map(|it| self.rule(table, &columns[it.metric], it)));
        }
        rulings
    }

    fn rule(&self, table: &Compared, column: &MetricNoise, figure: &ComparedFigure) -> Ruling {
        let within = self.comparison.within;
        let (Some(estimate), Some(leaning)) = (&figure.estimate, figure.leaning(&table.heading))
        else {
            return figure.verdict.into();
        };
        if is_below_resolution(table, figure) {
            return FigureVerdict::Same.into();
        } else if !is_beyond(estimate.change(), within) {
            if !figure.may_be_worse(&table.heading, within) {
                return FigureVerdict::Same.into();
            }
            let better = table.heading.metrics[figure.metric].better;
            let repeats = Some(estimate.repeats_to_bound(within, better, MOST_REPEATS));
            return Ruling { repeats, ..FigureVerdict::Inconclusive.into() };
        }

        let size = move_size(table, figure);
        let is_large = !exceeds(LARGE_LOSS, estimate.change().abs());
        let is_carried = column.has_carried(size, within);
        let is_beyond_own_noise =
            estimate.chance_by_old_side().is_none_or(|it| it <= SUSPECT_CHANCE)
                || size
                    .zip(column.errors)
                    .is_some_and(|(size, (worst, _))| size.abs() > LARGE_SCORE * worst);
        let stands_out =
            is_large && figure.is_large_twice && is_beyond_own_noise && column.cannot_explain(size);
        let is_sure = match column.chance(table, figure) {
            Some(chance) => self.is_discovery(table, column, figure, estimate, chance),
            None => stands_out || is_large && is_carried,
        };
        if is_sure {
            return leaning.into();
        }
        let level = self.limit_for(leaning).max(FALSE_DISCOVERIES / self.tests as f64);
        let repeats = estimate
            .has_interval()
            .then(|| estimate.repeats_to_confirm(level / tails(table, figure), MOST_REPEATS));
        let is_suspect = leaning == FigureVerdict::Worse && (stands_out || is_carried);
        Ruling { verdict: FigureVerdict::Inconclusive, repeats, is_suspect }
    }

    fn limit_for(&self, leaning: FigureVerdict) -> f64 {
        self.limits.get(&leaning).copied().unwrap_or(f64::NEG_INFINITY)
    }

    /// Two executions say so little of their own noise that even a halving can fail the test for many
    /// figures. So a change also counts if it would be sure with the noise of the metric's noisiest row.
    fn is_discovery(
        &self,
        table: &Compared,
        column: &MetricNoise,
        figure: &ComparedFigure,
        estimate: &Estimate,
        chance: f64,
    ) -> bool {
        let is_sure_at_worst = || {
            let columns: usize = self.columns.iter().map(Vec::len).sum();
            let within = self.comparison.within;
            let chance = column.errors.and_then(|(worst, _)| estimate.chance_beyond(within, worst));
            chance.is_some_and(|it| {
                it * tails(table, figure) * columns as f64 <= 2.0 * FALSE_DISCOVERIES
            })
        };
        let is_listed =
            figure.leaning(&table.heading).is_some_and(|it| chance <= self.limit_for(it));
        is_listed || chance <= TAIL && is_sure_at_worst()
    }
}
