//! Gives each figure its verdict, allowing for how many there are. `docs/internals/statistics.md`
//! gives the reasons for the rules.

use super::estimate::{self, Estimate, FALSE_DISCOVERIES};
use super::{Compared, ComparedFigure, FigureVerdict, MOST_REPEATS, is_beyond};
use crate::analysis::moves::{self, LARGE_LOSS, Moves};
use crate::analysis::noise::{LARGE_SCORE, exceeds};
use crate::model::student::TAIL;
use crate::model::{Metric, Stat};

/// A large loss is suspect if the old side's own noise would give it no more often than this.
const SUSPECT_CHANCE: f64 = 0.005;
/// A loss that all rows share is suspect if it is so many times a typical row's standard error, as the
/// rows may share their noise too.
const SHARED_SCORE: f64 = 3.0;
/// The kernel counts CPU time in ticks of up to 10 ms, so a change of less than two is none.
const CPU_TIME_STEP: f64 = 0.02;
const CPU_TIMES: [&str; 2] = ["user_s", "system_s"];

pub fn judge(tables: &mut [Compared], within: f64) {
    let count = tables.iter().map(|table| table.heading.metrics.len()).sum();
    let columns_of = |table: &Compared| {
        Vec::from_iter((0..table.heading.metrics.len()).map(|at| Column::new(table, at, count)))
    };
    let columns = Vec::from_iter(tables.iter().map(columns_of));
    let mut figures = Vec::new();
    for (table, columns) in tables.iter_mut().zip(&columns) {
        figures.extend(table.figures.iter_mut().map(|figure| (&columns[figure.metric], figure)));
    }
    let tests = figures.iter().filter(|(_, figure)| figure.interval.is_some()).count();
    let limits = [FigureVerdict::Worse, FigureVerdict::Better].map(|leaning| {
        let own = figures.iter().filter(|(column, it)| it.leaning(&column.metric) == Some(leaning));
        let chances = own.filter_map(|(column, figure)| column.chance(figure)).collect();
        estimate::discovery_limit(chances, tests, FALSE_DISCOVERIES).unwrap_or(f64::NEG_INFINITY)
    });
    let judge = Judge { within, tests, limits, columns: count };
    figures.into_iter().for_each(|(column, figure)| judge.rule(column, figure));
}

struct Judge {
    within: f64,
    /// How many figures have an interval.
    tests: usize,
    /// The largest chance that is a discovery, for `Worse` and for `Better`. Each has its own, so
    /// that true gains make no false loss easier to find.
    limits: [f64; 2],
    /// How many metrics all the tables have.
    columns: usize,
}

/// What all the rows of one metric show together.
struct Column {
    metric: Metric,
    /// The largest and the median of their relative errors.
    errors: Option<(f64, f64)>,
    /// How many rows have such an error.
    rows: usize,
    moves: Option<Moves>,
}

fn move_size(metric: &Metric, figure: &ComparedFigure) -> Option<f64> {
    moves::size(metric, figure.old?.mean, figure.new?.mean)
}

impl Column {
    /// It is one of so many `columns`.
    fn new(table: &Compared, position: usize, columns: usize) -> Column {
        let metric = table.heading.metrics[position].clone();
        let figures = || table.figures.iter().filter(|figure| figure.metric == position);
        let errors =
            Vec::from_iter(figures().filter_map(|it| it.estimate.as_ref()?.relative_error()));
        let moves = Vec::from_iter(figures().filter_map(|figure| move_size(&metric, figure)));
        Column {
            metric,
            errors: Stat::Max.of(&errors).zip(Stat::Median.of(&errors)),
            rows: errors.len(),
            moves: Moves::new(&moves, columns),
        }
    }

    /// The tails of the noise in which a figure would seem to lean as it does.
    fn tails(&self) -> f64 {
        if self.metric.better.is_some() { 1.0 } else { 2.0 }
    }

    /// Whether the change is too small for the figure's digits, or its clock, to show.
    fn is_below_resolution(&self, figure: &ComparedFigure) -> bool {
        let is_cpu_time = CPU_TIMES.contains(&&*self.metric.name);
        let step = figure.old.zip(figure.new).map(|(old, new)| (new.mean - old.mean).abs());
        figure.is_rounding || is_cpu_time && step.is_some_and(|step| step < CPU_TIME_STEP)
    }

    /// The chance that noise alone makes a figure lean as it does.
    fn chance(&self, figure: &ComparedFigure) -> Option<f64> {
        let estimate = figure.estimate.as_ref()?;
        let among = self.errors.and_then(|(_, typical)| estimate.chance_among(typical, self.rows));
        Some(figure.chance?.min(among.unwrap_or(1.0)) * self.tails())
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

impl Judge {
    /// A figure that both sides have is inconclusive, unless this finds otherwise.
    fn rule(&self, column: &Column, figure: &mut ComparedFigure) {
        let (metric, within) = (&column.metric, self.within);
        let (Some(estimate), Some(leaning)) = (&figure.estimate, figure.leaning(metric)) else {
            return;
        };
        let is_small = !is_beyond(estimate.change(), within);
        if column.is_below_resolution(figure) || is_small && !figure.may_be_worse(metric, within) {
            figure.verdict = FigureVerdict::Same;
            return;
        } else if is_small {
            figure.repeats = Some(estimate.repeats_to_bound(within, metric.better, MOST_REPEATS));
            return;
        }

        let size = move_size(metric, figure);
        let is_large = !exceeds(LARGE_LOSS, estimate.change().abs());
        let is_carried = column.has_carried(size, within);
        let is_beyond_own_noise =
            estimate.chance_by_old_side().is_none_or(|it| it <= SUSPECT_CHANCE)
                || size
                    .zip(column.errors)
                    .is_some_and(|(size, (worst, _))| size.abs() > LARGE_SCORE * worst);
        let stands_out =
            is_large && figure.is_large_twice && is_beyond_own_noise && column.cannot_explain(size);
        let limit = self.limits[usize::from(leaning == FigureVerdict::Better)];
        let is_sure = match column.chance(figure) {
            Some(chance) => {
                chance <= limit || chance <= TAIL && self.is_sure_at_worst(column, estimate)
            }
            None => stands_out || is_large && is_carried,
        };
        if is_sure {
            figure.verdict = leaning;
            return;
        }
        let level = limit.max(FALSE_DISCOVERIES / self.tests as f64) / column.tails();
        figure.repeats =
            estimate.has_interval().then(|| estimate.repeats_to_confirm(level, MOST_REPEATS));
        figure.is_suspect = leaning == FigureVerdict::Worse && (stands_out || is_carried);
    }

    /// Two executions say so little of their own noise that even a halving can fail the test for many
    /// figures. So a change also counts if it would be sure with the noise of the metric's noisiest row.
    fn is_sure_at_worst(&self, column: &Column, estimate: &Estimate) -> bool {
        let chance =
            column.errors.and_then(|(worst, _)| estimate.chance_beyond(self.within, worst));
        chance
            .is_some_and(|it| it * column.tails() * self.columns as f64 <= 2.0 * FALSE_DISCOVERIES)
    }
}
