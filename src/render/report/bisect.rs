//! A bisection: every execution of each commit that was measured, in the order of history.

use maud::Markup;

use super::axis::{Axis, extent};
use super::chart::{Chart, Plot, Size, colour};
use crate::analysis::bisect::{measured_commits, shown_figure};
use crate::model::Stat;
use crate::model::bisect::{Bisect, Conclusion};

const MOST_LABELS: usize = 16;

pub fn plot(bisect: &Bisect) -> Option<Markup> {
    let position = shown_figure(bisect)?;
    let metric = &bisect.figures[position].metric;
    let commits = measured_commits(bisect, position);
    if commits.is_empty() {
        return None;
    }
    let y = Axis::around(extent(commits.iter().flat_map(|(_, values)| values).copied()));
    let names = Vec::from_iter(commits.iter().map(|(it, _)| it.hash.chars().take(7).collect()));

    let title = format!("{} by commit", bisect.figures[position].name());
    let mut figure = Plot::new(Size::Whole, &title, metric.unit.as_deref().unwrap_or_default());
    figure.legend = vec![(colour(0), "each execution".to_owned()), ("past", "median".to_owned())];
    let culprit = match &bisect.conclusion {
        Some(Conclusion::Found { commit, .. }) => Some(commit),
        _ => None,
    };
    figure.legend.extend(culprit.map(|_| ("bad", "the first worse commit".to_owned())));
    let x = Axis::names(&names, MOST_LABELS);
    let mut chart = Chart::new(figure, x, y, "the commits that were measured, the oldest first");

    let mut medians = Vec::new();
    for (at, (_, values)) in commits.iter().enumerate() {
        medians.extend(Stat::Median.of(values).map(|median| (at as f64, median)));
    }
    chart.line("past", &medians, "median");
    for (at, (commit, values)) in commits.iter().enumerate() {
        let class = if culprit == Some(&commit.hash) { "bad" } else { colour(0) };
        for (index, value) in values.iter().enumerate() {
            // From left to right in the order of time, which also shows a drift.
            let offset = 0.4 * ((index as f64 + 0.5) / values.len() as f64 - 0.5);
            let tip = format!("{}: {}", bisect.describe(&commit.hash), metric.show(*value));
            chart.dot(class, (at as f64 + offset, *value), 2.6, &tip);
        }
    }
    Some(chart.finish())
}
