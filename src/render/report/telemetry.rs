//! The GPUs' clock, power and temperature while a step measured.

use indexmap::IndexSet;
use maud::Markup;

use super::axis::{Axis, extent};
use super::chart::{COLOURS, Chart, Plot, Size, colour};
use super::markup;
use crate::model::{Execution, Sample};

type Gauge = fn(&Sample) -> Option<f64>;

const POWER: &str = "GPU power";
const READINGS: [(&str, &str, Gauge); 3] = [
    ("GPU clock", "MHz", |sample| sample.clock_mhz),
    (POWER, "W", |sample| sample.power_w),
    ("GPU temperature", "°C", |sample| sample.temperature_c),
];

/// The executions of one step on one time line. `host` names the machine, if there are several.
pub fn plot(executions: &[&Execution], host: Option<&str>) -> Markup {
    let Some(origin) = executions.iter().map(|execution| execution.started).min() else {
        return Markup::default();
    };
    let start = |execution: &Execution| execution.started.duration_since(origin).as_secs_f64();
    let traces = || executions.iter().flat_map(|execution| &execution.telemetry.gpus);
    let devices: IndexSet<usize> = traces().map(|trace| trace.device).collect();
    let length = extent(executions.iter().map(|each| start(each) + each.seconds)).1;
    let (scale, x_title) = if length > 600.0 { (60.0, "minutes") } else { (1.0, "seconds") };
    let x_title = format!("{x_title}, {}", crate::text::count(executions.len(), "execution"));

    let figure = |(title, unit, read): (&str, &str, Gauge)| {
        let values: Vec<f64> = traces().flat_map(|trace| &trace.samples).filter_map(read).collect();
        if values.is_empty() || traces().all(|trace| trace.samples.len() < 2) {
            return None;
        }
        let limit = traces().find_map(|trace| trace.power_limit_w).filter(|_| title == POWER);
        let detail = host.map_or(unit.to_owned(), |host| format!("{unit}, on {host}"));
        let mut chart = Chart::new(
            Plot::new(Size::Third, title, &detail),
            Axis::from_zero((0.0, length / scale)),
            Axis::from_zero(extent(values.into_iter().chain(limit))),
            &x_title,
        );
        for (index, device) in devices.iter().enumerate() {
            let of_execution = |execution: &&Execution| {
                let own = execution.telemetry.gpus.iter().filter(|it| it.device == *device);
                let point =
                    |it: &Sample| Some(((start(execution) + it.seconds) / scale, read(it)?));
                Vec::from_iter(own.flat_map(|trace| &trace.samples).filter_map(point))
            };
            let (stretches, name) = (executions.iter().map(of_execution), format!("GPU {device}"));
            if executions.len() > 60 {
                let mut points: Vec<(f64, f64)> = stretches.flatten().collect();
                points.sort_by(|a, b| a.0.total_cmp(&b.0));
                chart.line(&format!("thin {}", colour(index)), &points, &name);
            } else {
                for (points, execution) in stretches.zip(executions).filter(|it| !it.0.is_empty()) {
                    let lone = if points.len() == 1 { " lone" } else { "" };
                    let class = format!("{}{lone}", colour(index));
                    chart.line(&class, &points, &format!("{name}, {}", execution.id.label()));
                }
            }
            let is_named = (2..=COLOURS).contains(&devices.len());
            chart.figure.legend.extend(is_named.then_some((colour(index), name)));
        }
        if let Some(limit) = limit {
            chart.level(limit);
            chart.figure.detail += &format!(", dashed: the limit of {limit:.0}");
        }
        Some(chart.finish())
    };
    markup::figures(READINGS.into_iter().filter_map(figure).collect())
}
