//! Each figure over many runs: its steps and drifts, and what else changed at each.

mod collector;
mod counters;
mod detect;
mod hosts;
mod rows;
mod scope;
mod series;
#[cfg(test)]
mod simulation;
mod squares;
mod verdict;

use std::collections::HashMap;

use super::differences::Difference;
use super::groups::grouped_by;
pub use super::verdict::Objection;
use crate::text::count;
pub use collector::{Collection, Collector};
pub use counters::{Gain, PartHistory, Parts, Stay};
pub use detect::{FEWEST_RUNS, Shape, Shift};
pub use scope::Scope;
pub use series::{Series, SeriesRun, TableHistory, TrackedFigure};

/// A smaller change is none. It is below that of a comparison, as many runs show more than two.
pub const DEFAULT_WITHIN: f64 = 0.03;

pub struct History {
    pub scope: Scope,
    pub series: Vec<Series>,
    /// The series of each host of a fleet, with the changes that it has had by itself.
    of_hosts: Vec<Series>,
    pub parts: Parts,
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
        Collection { scope, series, parts }: Collection,
        within: f64,
        between: &dyn Fn(&Series, &SeriesRun, &SeriesRun) -> Vec<Difference>,
    ) -> History {
        let (mut of_hosts, mut series): (Vec<_>, Vec<_>) =
            series.into_iter().partition(|series| series.host.is_some());
        series.iter_mut().for_each(|series| detect_in(series, within));
        hosts::detect_in(&mut of_hosts, within);
        if scope != Scope::All {
            for host in of_hosts.drain(..) {
                series.iter_mut().for_each(|series| series.take_changes_from(&host));
            }
        }
        let times = Vec::from_iter(series.iter().map(Series::times));
        let mut differences = HashMap::new();
        for (index, series) in series.iter_mut().chain(&mut of_hosts).enumerate() {
            let own = series.times();
            series.has_ended = times.iter().any(|other| scope::is_outlived(&own, other));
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
        let mut history = History {
            scope,
            series,
            of_hosts,
            parts,
            objections: Vec::new(),
            is_strict: false,
            within,
            differences,
        };
        history.objections = history.objections_of_figures();
        history.objections.extend(history.objections_of_parts());
        history
    }

    /// Each count that has risen, with its part.
    pub fn gains(&self) -> impl Iterator<Item = (&PartHistory, &Gain)> {
        self.parts.all.iter().flat_map(|part| part.gains.iter().map(move |gain| (part, gain)))
    }

    /// By series, and then the earliest first.
    pub fn changes(&self) -> Vec<Change<'_>> {
        let mut changes = Vec::new();
        for (index, series) in self.series.iter().chain(&self.of_hosts).enumerate() {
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
    /// Beside its peers a host shows smaller changes than alone. So the series of a followed host
    /// takes those that it has not found itself.
    fn take_changes_from(&mut self, in_fleet: &Series) {
        let position = |run: &SeriesRun| {
            self.runs.iter().position(|own| own.folder == run.folder && own.hosts == run.hosts)
        };
        for table in self.tables.iter_mut().filter(|_| self.identity == in_fleet.identity) {
            let same = in_fleet.tables.iter().filter(|other| other.step == table.step);
            for found in same.flat_map(|other| &other.figures) {
                let moved =
                    |it: &Shift| Some(Shift { run: position(&in_fleet.runs[it.run])?, ..*it });
                let shifts = Vec::from_iter(found.detected.shifts.iter().filter_map(moved));
                let is_same =
                    |own: &&mut TrackedFigure| own.keys == found.keys && own.metric == found.metric;
                let mut own = table.figures.iter_mut().filter(|it| it.detected.shifts.is_empty());
                if let Some(own) = (!shifts.is_empty()).then(|| own.find(is_same)).flatten() {
                    own.detected.shifts = shifts;
                }
            }
        }
    }

    /// What the verdict does not cover.
    pub fn warnings(&self) -> Vec<String> {
        let Some(latest) = self.runs.last() else { return Vec::new() };
        if self.has_ended {
            return vec![format!("it has not been run since {}, so it is not judged", latest.name)];
        }
        let is_wild = |figure: &&TrackedFigure| {
            figure.detected.is_latest_wild && figure.values.last().is_some_and(Option::is_some)
        };
        let wild @ 1.. = self.figures().filter(is_wild).count() else { return Vec::new() };
        let (run, all) = (&latest.name, count(self.figures().count(), "figure"));
        vec![format!(
            "in the latest run, {run}, {wild} of {all} stood out; one run is no change, so run it again"
        )]
    }
}

fn detect_in(series: &mut Series, within: f64) {
    let figures = series.figures().count();
    let mut groups = Vec::new();
    for table in &mut series.tables {
        groups.extend(grouped_by(&mut table.figures, |it| it.metric.name.clone()).into_values());
    }
    let tests = rows::Tests { figures, metrics: groups.len() };
    for figures in groups {
        let rows = Vec::from_iter(figures.iter().map(|figure| &figure.values[..]));
        let found = rows::judge(&rows, tests, within);
        figures.into_iter().zip(found).for_each(|(figure, found)| figure.detected = found);
    }
}

/// The changes that happened together: in one series, at one run, and of one shape.
pub fn by_run<'a>(changes: &[Change<'a>]) -> Vec<Vec<Change<'a>>> {
    let groups = grouped_by(changes.iter().copied(), |&Change { series, shift, .. }| {
        // Rows that drift together seem to start at different runs.
        (&series.identity, &series.host, (shift.shape == Shape::Step).then_some(shift.run))
    });
    groups.into_values().collect()
}
