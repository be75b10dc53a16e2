//! A step's figures over the time for which it has repeated.

use maud::Markup;

use super::axis::{Axis, extent};
use super::chart::{COLOURS, Chart, Plot, Size, colour};
use super::markup;
use crate::analysis::figures::sinking;
use crate::model::{Run, Spec};

/// Of a longer table, only the first rows are drawn.
const MOST_LINES: usize = 64;

/// Nothing unless the step has a `duration`, or the table `elapsed`. `host` names the machine, if there are several.
pub fn plot(run: &Run, spec: &Spec, host: Option<&str>) -> Markup {
    let mut figures = Vec::new();
    let metrics = spec.heading.metrics.iter().filter(|_| spec.is_over_time());
    for (position, metric) in metrics.enumerate() {
        let mut series = sinking::over_time(run, spec, position);
        series.retain(|_, values| values.len() > 1);
        series.truncate(MOST_LINES);
        let values = extent(series.values().flatten().map(|timed| timed.value));
        if values == (0.0, 0.0) {
            continue;
        }
        let length = extent(series.values().flatten().map(|timed| timed.end)).1;
        let (scale, x_title) = if length > 600.0 { (60.0, "minutes") } else { (1.0, "seconds") };
        let detail = metric.unit.clone().into_iter().chain(host.map(|host| format!("on {host}")));
        let title = format!("{} during the run", metric.name);
        let figure = Plot::new(Size::Half, &title, &Vec::from_iter(detail).join(", "));
        let x = Axis::from_zero((0.0, length / scale));
        let mut chart = Chart::new(figure, x, Axis::from_zero(values), x_title);
        for (index, (keys, values)) in series.iter().enumerate() {
            let name = spec.heading.describe(keys, 0..keys.len());
            let points: Vec<(f64, f64)> =
                values.iter().map(|timed| (timed.end / scale, timed.value)).collect();
            chart.line(colour(index), &points, &name);
            if (2..=COLOURS).contains(&series.len()) {
                chart.figure.legend.push((colour(index), name));
            }
        }
        figures.push(chart.finish());
    }
    markup::figures(figures)
}
