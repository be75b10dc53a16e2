//! A metric over a key that is a quantity, such as bandwidth over size.

use std::collections::HashSet;

use indexmap::IndexMap;
use maud::Markup;

use super::axis::{Axis, extent};
use super::chart::{COLOURS, Chart, Plot, Size, colour, run_colour};
use super::markup;
use super::series::{Plotted, Trace};
use crate::analysis::lineup::Level;
use crate::model::{Better, Cell};

/// A key with fewer values reads better as bars.
const FEWEST_POINTS: usize = 4;
/// Keys whose numbers are only names.
const IDENTIFIERS: [&str; 8] = ["device", "gpu", "rank", "src", "dst", "node", "index", "id"];
const MOST_CURVES: usize = 64;

/// The position of the key to plot along x, if there is one that suits.
fn along(series: &Plotted) -> Option<usize> {
    let (rows, varying, heading) = (series.keys(), series.varying(), series.heading);
    let points = |at: usize| {
        let key = &heading.keys[at];
        let known = || rows.iter().filter(|keys| keys[at] != Cell::Missing);
        // Shapes such as m, n and k lie on one axis only if they are all alike.
        let is_alone = heading
            .moving_with(&key.name)
            .iter()
            .all(|other| !varying.contains(other) || known().all(|keys| keys[*other] == keys[at]));
        let is_quantity = known().all(|keys| keys[at].number().is_some())
            && !IDENTIFIERS.contains(&key.name.as_str());
        let count = HashSet::<_>::from_iter(known().map(|keys| &keys[at])).len();
        (is_alone && is_quantity && count >= FEWEST_POINTS).then_some((key.is_bytes(), count))
    };
    let suited = varying.iter().rev().filter_map(|at| Some((points(*at)?, *at)));
    suited.max_by_key(|(rank, _)| *rank).map(|(_, at)| at)
}

/// Nothing if the table has no key that suits, or too many curves.
pub fn plot(series: &Plotted) -> Option<Markup> {
    let at = along(series)?;
    let moving = series.heading.moving_with(&series.heading.keys[at].name);
    let others: Vec<usize> =
        series.varying().into_iter().filter(|it| !moving.contains(it)).collect();
    let mut curves: IndexMap<Vec<&Cell>, Vec<(f64, &Vec<Cell>)>> = IndexMap::new();
    for keys in series.keys() {
        if let Some(x) = keys[at].number() {
            curves.entry(others.iter().map(|it| &keys[*it]).collect()).or_default().push((x, keys));
        }
    }
    if curves.len() > MOST_CURVES || curves.values().all(|rows| rows.len() < 3) {
        return None;
    }
    let curves = curves.into_values().map(|mut rows| {
        rows.sort_by(|a, b| a.0.total_cmp(&b.0));
        Curve { name: series.name(rows[0].1, &others), rows }
    });
    let (curves, traces): (Vec<Curve>, _) = (curves.collect(), series.overlaid());
    let plot = Curves { series, at, curves: &curves };

    // Colour tells either the runs apart, with a figure for each curve, or the curves.
    if traces.len() > 1 && curves.len() <= COLOURS {
        let figure = |curve: &Curve| {
            let lines = traces.iter().enumerate().map(|(index, trace)| {
                (run_colour(index, traces.len()), trace.run.label.as_str(), *trace, curve)
            });
            plot.draw(&curve.name, &Vec::from_iter(lines))
        };
        return Some(markup::join(curves.iter().map(figure)));
    }
    let of_latest = if traces.len() > 1 { series.latest().run.label.as_str() } else { "" };
    let figure = |curves: &[Curve]| {
        let lines = curves.iter().enumerate();
        let lines =
            lines.map(|(at, curve)| (colour(at), curve.name.as_str(), series.latest(), curve));
        plot.draw(of_latest, &Vec::from_iter(lines))
    };
    let in_each = curves.len().div_ceil(curves.len().div_ceil(COLOURS));
    Some(markup::join(curves.chunks(in_each).map(figure)))
}

struct Curve<'a> {
    name: String,
    /// In order of x.
    rows: Vec<(f64, &'a Vec<Cell>)>,
}

struct Curves<'a> {
    series: &'a Plotted<'a>,
    /// The position of the key along x.
    at: usize,
    curves: &'a [Curve<'a>],
}

impl Curves<'_> {
    fn x_axis(&self) -> Axis {
        let all = || self.curves.iter().flat_map(|curve| &curve.rows).map(|(x, _)| *x);
        let (low, high) = extent(all().filter(|x| *x > 0.0));
        let middle = crate::model::Stat::Median.over(all()).unwrap_or_default();
        // Values that grow by a factor crowd at the low end of an even scale.
        let is_log = all().all(|x| x >= 0.0) && high >= 8.0 * low && middle < 0.4 * high;
        let is_bytes = self.series.heading.keys[self.at].is_bytes();
        let doubles = all().filter(|x| x.log2().fract() == 0.0).count() * 2 > all().count();
        match is_log {
            true if low >= 1.0 && high < 1e18 && (is_bytes || doubles && high < 2e7) => {
                Axis::doubling((low, high), is_bytes)
            }
            true => Axis::log((low, high)),
            false => Axis::linear(extent(all())),
        }
    }

    /// One figure, from each line's class, name, run and rows.
    fn draw(&self, part: &str, lines: &[(&'static str, &str, &Trace, &Curve)]) -> Markup {
        let (series, key, x) = (self.series, &self.series.heading.keys[self.at], self.x_axis());
        // Times span many powers of ten. A rate is read by how near it comes to its peak.
        let (low, high) = series.extent();
        let is_log = series.metric.better != Some(Better::Higher) && low > 0.0 && high > 50.0 * low;
        let y = if is_log { Axis::log((low, high)) } else { Axis::from_zero((low, high)) };
        let title =
            [series.metric.name.as_str(), part].join(if part.is_empty() { "" } else { ": " });
        let parts = [series.detail(), if is_log { "log scale" } else { "" }.to_owned()];
        let detail = Vec::from_iter(parts.into_iter().filter(|it| !it.is_empty())).join(", ");
        let mut figure = Plot::new(Size::Half, &title, &detail);
        if lines.iter().any(|(_, name, ..)| !name.is_empty()) {
            figure.legend.extend(lines.iter().map(|(class, name, ..)| (*class, name.to_string())));
        }
        let lacks_zero = x.is_log;
        let unit = key.unit.as_ref().filter(|_| !(key.is_bytes() && x.is_log));
        let x_title = unit.map_or(key.name.clone(), |unit| format!("{} ({unit})", key.name));
        let mut chart = Chart::new(figure, x, y, &x_title);

        let mut references = IndexMap::new();
        for (class, name, trace, curve) in lines {
            let rows = curve.rows.iter().filter(|(x, _)| !lacks_zero || *x > 0.0);
            let rows: Vec<(f64, &Vec<Cell>, Option<Level>)> =
                rows.filter_map(|(x, keys)| Some((*x, *keys, *trace.rows.get(*keys)?))).collect();
            if curve.rows[0].0 == 0.0 && lacks_zero {
                chart.figure.caption = Some(format!("{} 0 has no place on a log scale.", key.name));
            }
            // A row without a value leaves a gap.
            for stretch in rows.split(|row| row.2.is_none()).filter(|rows| !rows.is_empty()) {
                let points =
                    stretch.iter().filter_map(|(x, _, value)| Some((*x, (*value)?.median)));
                chart.line(class, &Vec::from_iter(points), name);
            }
            for (x, keys, value) in rows.iter().filter_map(|it| Some((it.0, it.1, it.2?))) {
                if rows.len() <= 80 {
                    chart.whisker(class, x, value.range);
                    chart.dot(class, (x, value.median), 2.6, &series.tip(trace, keys, &value));
                }
                references.extend(value.reference.map(|figure| (keys, (x, figure))));
            }
        }
        for point in references.values() {
            chart.reference(*point, &format!("published: {}", series.metric.show(point.1)));
        }
        let published =
            (!references.is_empty()).then(|| ("diamond", "published figure".to_owned()));
        chart.figure.legend.extend(published);
        chart.finish()
    }
}
