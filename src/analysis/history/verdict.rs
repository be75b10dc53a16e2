//! The verdict on a history: what its latest runs lack, and what is worse in them.

use indexmap::IndexSet;
use itertools::Itertools;

use super::{FEWEST_RUNS, History, Scope, Series, TableHistory, TrackedFigure};
use crate::analysis::finding::and_more;
use crate::analysis::moves::{self, LARGE_LOSS, Moves};
use crate::analysis::noise::{COLLAPSE, is_rounding};
use crate::analysis::verdict::Objection;
use crate::analysis::{Judgement, Verdict};
use crate::hostlist;
use crate::model::Stat;
use crate::text::count;

impl History {
    pub fn judgement(&self) -> Judgement {
        Judgement::worst(self.objections.iter().map(|it| it.judgement)).strict_if(self.is_strict)
    }

    /// The verdict as one sentence.
    pub fn summary(&self) -> String {
        let mut objections = Vec::from_iter(&self.objections);
        objections.sort_by_key(|objection| std::cmp::Reverse(objection.judgement.verdict));
        match (objections.as_slice(), self.judged_figures()) {
            ([], _) if self.series.is_empty() => "no error count keeps rising".to_owned(),
            ([], 0) => format!(
                "no large loss shows; it takes {FEWEST_RUNS} runs of a series to see a small one"
            ),
            ([], all) => {
                let is_judged = |it: &TrackedFigure| it.detected.noise.is_some();
                let hosts = match self.hosts_with(is_judged).len() {
                    0 => String::new(),
                    hosts => format!(", in the fleet or on any of {}", count(hosts, "host")),
                };
                let all = count(all, "figure");
                format!("none of {all} shows a lasting loss{hosts}")
            }
            (objections, _) => objections.iter().map(|it| &it.text).join("; "),
        }
    }

    fn figures_still_run(&self) -> impl Iterator<Item = &TrackedFigure> {
        self.series.iter().filter(|series| !series.has_ended).flat_map(Series::figures)
    }

    fn judged_figures(&self) -> usize {
        self.figures_still_run().filter(|figure| figure.detected.noise.is_some()).count()
    }

    /// The hosts that are still run, and have such a figure.
    fn hosts_with(&self, is_such: impl Fn(&TrackedFigure) -> bool) -> IndexSet<&str> {
        let series = self.of_hosts.iter().filter(|it| !it.has_ended && it.figures().any(&is_such));
        series.filter_map(|series| series.host.as_deref()).collect()
    }

    /// What the readings of GPUs and ports have against a pass.
    pub(super) fn objections_of_parts(&self) -> Vec<Objection> {
        let mut objections = Vec::new();
        let mut rising = self.gains().filter(|(_, gain)| gain.keeps_rising);
        if let Some((part, gain)) = rising.next() {
            let more = and_more(rising.count(), "count");
            let text = format!("{} {}: {gain}{more}", part.place().host, part.place().part);
            objections.push(Objection::new(Verdict::Suspect, text));
        }
        if let (Scope::Serial(number), Some(run), Some((_, host))) =
            (&self.scope, &self.parts.missed_by, &self.parts.latest)
        {
            let text = format!("{run} did not find {number} on {host}, where it was last seen");
            objections.push(Objection::new(Verdict::Unknown, text));
        }
        objections
    }

    /// What the figures themselves have against a pass.
    pub(super) fn objections_of_figures(&self) -> Vec<Objection> {
        let is_worse = |figure: &&TrackedFigure| {
            (0..figure.detected.shifts.len()).any(|shift| figure.is_regression(shift, self.within))
        };
        let in_words = |number: usize| match number {
            1 => "is worse in the latest runs than it was",
            _ => "are worse in the latest runs than they were",
        };
        let mut objections = Vec::new();
        if let worse @ 1.. = self.figures_still_run().filter(is_worse).count() {
            let all = count(self.judged_figures(), "figure");
            let text = format!("{worse} of {all} {}", in_words(worse));
            objections.push(Objection::new(Verdict::Fail, text));
        }
        let hosts = self.hosts_with(|figure| is_worse(&figure));
        if !hosts.is_empty() {
            let are_worse = in_words(hosts.len());
            let text = format!("{} {are_worse}, unlike the other hosts", hostlist::brief(hosts));
            objections.push(Objection::new(Verdict::Fail, text));
        }
        for series in self.series.iter().filter(|series| !series.has_ended) {
            for table in &series.tables {
                objections.extend(absent_figures(series, table));
                objections.extend(latest_loss(series, table, self.within));
            }
        }
        objections
    }
}

/// The figures that the latest run of a table lacks. If it has not failed, they are gone.
fn absent_figures(series: &Series, table: &TableHistory) -> Option<Objection> {
    let was_asked =
        |run: &super::SeriesRun| run.only_tables.as_ref().is_none_or(|it| it.contains(&table.step));
    let latest = series.runs.iter().rposition(was_asked)?;
    let absent = Vec::from_iter(table.figures.iter().filter(|it| it.values[latest].is_none()));
    let (first, run, name) = (absent.first()?, &series.runs[latest], series.name_of(table));
    let figures = count(absent.len(), "figure");
    if run.failed_tables.contains(&table.step) {
        let text = format!("the latest run, {}, failed to measure {figures} of {name}", run.name);
        return Some(Objection::new(Verdict::Unknown, text));
    }
    let since = &series.runs[first.values.iter().rposition(Option::is_some)? + 1..].first()?.name;
    let example = format!("{} {}", first.metric.name, first.row());
    let text = format!(
        "{name} has lost {figures}, such as {}, which `--since {since}` accepts",
        example.trim_end()
    );
    Some(Objection::new(Verdict::Fail, text))
}

/// A large loss in the latest run of figures that have too few runs to show their noise, or a collapse
/// in the latest run alone.
fn latest_loss(series: &Series, table: &TableHistory, within: f64) -> Option<Objection> {
    let is_open =
        |figure: &TrackedFigure| figure.detected.noise.is_none() || figure.detected.is_latest_wild;
    let mut moved = Vec::new();
    for figure in table.figures.iter().filter(|it| is_open(it) && it.metric.better.is_some()) {
        let Some((Some(new), earlier)) = figure.values.split_last() else { continue };
        let usual = Stat::Median.over(earlier.iter().flatten().copied());
        let old = figure.detected.shifts.last().map(|shift| shift.after).or(usual);
        moved.extend(old.map(|old| (figure, old, *new)));
    }
    let all_moves = moved.iter().filter_map(|(it, old, new)| moves::size(&it.metric, *old, *new));
    let moves = Moves::new(&Vec::from_iter(all_moves), series.tables.len());
    let is_shared = moves.as_ref().and_then(|it| it.shared(within)).is_some_and(|size| size > 0.0);
    let (figure, old, new) = moved.into_iter().find(|(figure, old, new)| {
        let size = moves::size(&figure.metric, *old, *new);
        let stands_out = if figure.detected.is_latest_wild {
            size.is_none_or(|size| size >= COLLAPSE.ln())
        } else {
            is_shared || moves.as_ref().zip(size).is_none_or(|(it, size)| it.stands_out(size))
        };
        figure.metric.shortfall(*new, *old) >= LARGE_LOSS.max(within)
            && !is_rounding(*old, *new)
            && stands_out
    })?;
    let place = format!("{} {} {}", series.name_of(table), figure.metric.name, figure.row());
    let [old, new] = [old, new].map(|value| figure.metric.show(value));
    let text = format!("{} went from {old} to {new} in the latest run", place.trim_end());
    Some(Objection::new(Verdict::Suspect, text))
}
