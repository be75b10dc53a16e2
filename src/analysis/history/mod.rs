//! Each figure over many runs: its steps and drifts, and what else changed at each.

mod detect;
mod rows;
mod series;
#[cfg(test)]
mod simulation;
mod squares;
mod verdict;

use std::collections::HashMap;

use indexmap::IndexMap;

use super::differences::Difference;
use crate::text::count;
pub use detect::{FEWEST_RUNS, Shape, Shift};
pub use series::{Collector, Series, SeriesRun, TableHistory, TrackedFigure};
pub use verdict::Objection;

/// A smaller change is none. It is below that of a comparison, as many runs show more than two.
pub const DEFAULT_WITHIN: f64 = 0.03;

pub struct History {
    pub series: Vec<Series>,
    /// Why it does not pass.
    pub objections: Vec<Objection>,
    /// What is suspect fails.
    pub is_strict: bool,
    within: f64,
    /// By series, and the runs before and after a change.
    differences: HashMap<(usize, usize, usize), Vec<Difference>>,
}

/// One step or drift of one figure.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub series: &'a Series,
    pub table: &'a TableHistory,
    pub figure: &'a TrackedFigure,
    pub shift: Shift,
    /// What else differs between the runs before and after it.
    pub differences: &'a [Difference],
    /// It is for the worse, and the latest runs have not come back from it.
    pub is_regression: bool,
}

impl Change<'_> {
    /// The first at the new level.
    pub fn run(&self) -> &SeriesRun {
        &self.series.runs[self.shift.run]
    }

    /// `worse`, `better`, or `changed` for a metric that has no direction.
    pub fn verdict(&self) -> &'static str {
        let metric = &self.figure.metric;
        if metric.better.is_none() {
            "changed"
        } else if metric.shortfall(self.shift.after, self.shift.before) > 0.0 {
            "worse"
        } else {
            "better"
        }
    }
}

impl TrackedFigure {
    /// The last run before the change that has the figure, and the first run at the level it ends at.
    fn runs_around(&self, shift: &Shift) -> (usize, usize) {
        let before = self.values[..shift.run].iter().rposition(Option::is_some).unwrap_or(0);
        let last = self.values.iter().rposition(Option::is_some).unwrap_or(0);
        (before, if shift.shape == Shape::Drift { last } else { shift.run })
    }

    fn is_regression(&self, position: usize, within: f64) -> bool {
        let (shifts, metric) = (&self.detected.shifts, &self.metric);
        let (shift, latest) = (&shifts[position], shifts[shifts.len() - 1].after);
        // Where neither way is better, only the first level is the right one.
        let earlier = if metric.better.is_some() { shift.before } else { shifts[0].before };
        let is_last = position + 1 == shifts.len();
        let limit =
            if is_last && earlier == shift.before { 0.0 } else { within.max(self.detected.doubt) };
        metric.shortfall(shift.after, earlier) > 0.0 && metric.shortfall(latest, earlier) > limit
    }
}

impl History {
    /// Judges the series. `between` says what differs between two runs of one.
    pub fn new(
        mut series: Vec<Series>,
        within: f64,
        between: &dyn Fn(&Series, &SeriesRun, &SeriesRun) -> Vec<Difference>,
    ) -> History {
        let mut differences = HashMap::new();
        for (index, series) in series.iter_mut().enumerate() {
            detect_in(series, within);
            for figure in series.figures() {
                for shift in &figure.detected.shifts {
                    let (before, after) = figure.runs_around(shift);
                    let entry = differences.entry((index, before, after));
                    entry.or_insert_with(|| {
                        between(series, &series.runs[before], &series.runs[after])
                    });
                }
            }
        }
        for index in 0..series.len() {
            series[index].has_ended =
                series.iter().any(|other| verdict::is_outlived(&series[index], other));
        }
        let mut history =
            History { series, objections: Vec::new(), is_strict: false, within, differences };
        history.objections = history.objections_of_figures();
        history
    }

    /// By series, and then the earliest first.
    pub fn changes(&self) -> Vec<Change<'_>> {
        let mut changes = Vec::new();
        for (index, series) in self.series.iter().enumerate() {
            let first = changes.len();
            for table in &series.tables {
                for figure in &table.figures {
                    for (position, shift) in figure.detected.shifts.iter().enumerate() {
                        let (before, after) = figure.runs_around(shift);
                        changes.push(Change {
                            series,
                            table,
                            figure,
                            shift: *shift,
                            differences: &self.differences[&(index, before, after)],
                            is_regression: figure.is_regression(position, self.within),
                        });
                    }
                }
            }
            changes[first..].sort_by_key(|change| change.shift.run);
        }
        changes
    }
}

impl Series {
    /// What the verdict does not cover.
    pub fn warnings(&self) -> Vec<String> {
        let (mut warnings, all) = (Vec::new(), self.figures().count());
        let Some(latest) = self.runs.last() else { return warnings };
        let is_wild = |figure: &&TrackedFigure| {
            figure.detected.is_latest_wild && figure.values.last().is_some_and(Option::is_some)
        };
        if self.has_ended {
            return vec![format!("it has not been run since {}, so it is not judged", latest.name)];
        }
        let wild = self.figures().filter(is_wild).count();
        if wild > 0 {
            warnings.push(format!(
                "in the latest run, {}, {wild} of {} stood out; one run is no change, so run it again",
                latest.name,
                count(all, "figure")
            ));
        }
        warnings
    }
}

fn detect_in(series: &mut Series, within: f64) {
    // The positions of the figures of each table and metric.
    let mut groups: IndexMap<(usize, String), Vec<usize>> = IndexMap::new();
    for (index, table) in series.tables.iter().enumerate() {
        for (position, figure) in table.figures.iter().enumerate() {
            groups.entry((index, figure.metric.name.clone())).or_default().push(position);
        }
    }
    let tests = rows::Tests { figures: series.figures().count(), metrics: groups.len() };
    for ((table, _), positions) in groups {
        let figures = &mut series.tables[table].figures;
        let rows: Vec<&[Option<f64>]> =
            positions.iter().map(|at| &figures[*at].values[..]).collect();
        for (position, detected) in positions.iter().zip(rows::judge(&rows, tests, within)) {
            figures[*position].detected = detected;
        }
    }
}

/// The changes that happened together: in one series, at one run, and of one shape.
pub fn by_run<'a>(changes: &[Change<'a>]) -> Vec<Vec<Change<'a>>> {
    let mut groups: IndexMap<_, Vec<Change>> = IndexMap::new();
    for change in changes {
        // Rows that drift together seem to start at different runs.
        let run = (change.shift.shape == Shape::Step).then_some(change.shift.run);
        groups.entry((&change.series.identity, run)).or_default().push(*change);
    }
    groups.into_values().collect()
}
