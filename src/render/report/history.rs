//! A metric over time, across many runs.

use maud::{Markup, html};

use super::axis::{Axis, LEAST_SPAN, extent};
use super::chart::{COLOURS, Chart, Plot, Size, colour};
use super::series::{Plotted, Trace};
use super::{Reported, markup};
use crate::analysis::differences;
use crate::analysis::history::{
    self, Change, Collector, FEWEST_RUNS as FEWEST_JUDGED, History, SeriesRun,
};
use crate::analysis::lineup::Level;
use crate::model::{Cell, Stat};
use crate::render::history::Story;

const FEWEST_RUNS: usize = 3;
/// Of more rows, only those that changed most are drawn.
const MOST_LINES: usize = 60;

struct RowCurve<'a> {
    keys: &'a [Cell],
    points: Vec<(&'a Trace<'a>, Level)>,
    /// The first value.
    start: f64,
}

fn time(trace: &Trace) -> f64 {
    trace.run.record.run.started.as_millisecond() as f64 / 1000.0
}

/// The steps and drifts over the report's runs.
pub fn judge(runs: &[Reported], within: f64) -> History {
    let mut collector = Collector::default();
    for run in runs.iter().filter(|_| runs.len() >= FEWEST_JUDGED) {
        collector.add(&run.record, &|_, _| true);
    }
    let record = |entry: &SeriesRun| {
        let whole = runs.iter().map(|run| &run.record).find(|it| it.folder == entry.folder)?;
        let Some(name) = entry.host_in_fleet() else { return Some(whole) };
        whole.hosts.iter().find(|host| host.name == name)?.record.as_ref()
    };
    History::new(collector.finish(), within, &|series, old, new| match (record(old), record(new)) {
        (Some(old), Some(new)) => differences::in_recipe(old, new, &series.identity.recipe),
        _ => Vec::new(),
    })
}

/// Each of a table's changes in words, under the number that marks it in the plots.
pub fn stories(changes: &[Change], history: &History) -> Markup {
    html! {
        @for (index, group) in history::by_run(changes).iter().enumerate() {
            @let story = Story::new(group, history);
            div class="change" {
                b class=(story.tone.class()) { (index + 1) ". " (story.title) }
                (markup::list("remarks", &story.figures, usize::MAX))
                (markup::list("remarks dim", &story.differences, usize::MAX))
            }
        }
    }
}

/// `changes` are those of the whole table.
pub fn plot(series: &Plotted, changes: &[Change], history: &History) -> Option<Markup> {
    let traces = Some(&series.traces).filter(|traces| traces.len() >= FEWEST_RUNS)?;
    let line = |keys| {
        let points = traces.iter().filter_map(|trace| Some((trace, (*trace.rows.get(keys)?)?)));
        let points: Vec<(&Trace, Level)> = points.collect();
        Some(RowCurve { keys: Vec::as_slice(keys), start: points.first()?.1.median, points })
    };
    let mut lines: Vec<RowCurve> = series.keys().into_iter().filter_map(line).collect();
    // Rows of unlike size share an axis only as changes.
    let (low, high) = extent(lines.iter().map(|line| line.start.abs()));
    let is_relative = low > 0.0 && (lines.len() > COLOURS || high > 1.5 * low);
    let y = |line: &RowCurve, value: f64| {
        if is_relative { (value - line.start) / line.start.abs() } else { value }
    };
    let ends = lines.iter().flat_map(|line| {
        line.points.iter().flat_map(move |(_, it)| [y(line, it.range.0), y(line, it.range.1)])
    });
    let (low, high) = extent(ends);
    let (axis, detail) = if is_relative {
        let range = (low.min(-LEAST_SPAN), high.max(LEAST_SPAN));
        (Axis::percent(range, true), "change since the first run".to_owned())
    } else {
        (Axis::around((low, high)), series.detail())
    };
    let figure = Plot::new(Size::Half, &format!("{} over time", series.metric.name), &detail);
    let (first, last) = (&traces[0], series.latest());
    let day = |trace: &Trace| trace.run.record.run.started.strftime("%Y-%m-%d").to_string();
    let days = if day(first) == day(last) { day(first) } else { day(first) + " to " + &day(last) };
    let x = Axis::time(extent(traces.iter().map(time)));
    let mut chart = Chart::new(figure, x, axis, &format!("{days}, UTC"));

    for (index, group) in history::by_run(changes).iter().enumerate() {
        if let Some(change) =
            group.iter().find(|change| change.figure.metric.name == series.metric.name)
        {
            let story = Story::new(group, history);
            let tip = format!("{}: {}", story.title, story.differences.join("; "));
            chart.mark(change.run().time.as_millisecond() as f64 / 1000.0, index + 1, &tip);
        }
    }
    let median_at = |trace: &Trace| {
        let of_line = |line: &RowCurve| Some(y(line, (*trace.rows.get(line.keys)?)?.median));
        Some((time(trace), Stat::Median.over(lines.iter().filter_map(of_line))?))
    };
    let medians: Vec<(f64, f64)> = traces.iter().filter_map(median_at).collect();
    let (is_crowd, total, varying) = (lines.len() > COLOURS, lines.len(), series.varying());
    if total > MOST_LINES {
        let moved =
            |line: &RowCurve| extent(line.points.iter().map(|it| y(line, it.1.median).abs())).1;
        lines.sort_by(|a, b| moved(b).total_cmp(&moved(a)));
        lines.truncate(MOST_LINES);
    }
    for (index, line) in lines.iter().enumerate() {
        let (class, name) = (colour(index), series.name(line.keys, &varying));
        let points = line.points.iter().map(|(trace, value)| (time(trace), y(line, value.median)));
        let points: Vec<(f64, f64)> = points.collect();
        chart.line(if is_crowd { "thin faint" } else { class }, &points, &name);
        for ((trace, value), point) in line.points.iter().zip(points).filter(|_| !is_crowd) {
            chart.whisker(class, point.0, (y(line, value.range.0), y(line, value.range.1)));
            let radius = if traces.len() > 60 { 1.2 } else { 2.6 };
            chart.dot(class, point, radius, &series.tip(trace, line.keys, value));
        }
        chart.figure.legend.extend((!is_crowd && total > 1).then_some((class, name)));
    }
    if is_crowd {
        chart.line(colour(0), &medians, "the median of the rows");
        let each = match lines.len() {
            shown if shown < total => format!("the {shown} that changed most"),
            _ => "each row".to_owned(),
        };
        chart.figure.legend = vec![(colour(0), format!("median of {total} rows")), ("faint", each)];
    }
    Some(chart.finish())
}
