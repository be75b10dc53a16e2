//! A figure that sinks while a step repeats for its `duration` or gives rows over time, and stays down.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::analysis::finding::{self, Finding, Kind};
use crate::analysis::noise::{USUAL_LIMIT, between_neighbours, exceeds};
use crate::model::{Cell, ExecutionStatus, Metric, Run, Spec, Stat};
use crate::table::Table;
use crate::text::{duration, percent};

/// The share of the time at the start in which a GPU may settle.
const SETTLING: f64 = 0.1;
/// In seconds.
const LONGEST_SETTLING: f64 = 60.0;
/// By how many standard errors a figure must fall.
const ERRORS: f64 = 4.0;

/// One sample of a figure.
#[derive(Clone, Copy)]
pub struct Timed {
    /// The seconds from the start of its point's first execution to the sample's start, and to its end.
    pub start: f64,
    pub end: f64,
    pub value: f64,
}

/// The values of one metric in order of time, by the keys of their row.
pub fn over_time<'a>(
    run: &'a Run,
    spec: &'a Spec,
    metric: usize,
) -> indexmap::IndexMap<&'a [Cell], Vec<Timed>> {
    let mut origins: HashMap<usize, Timestamp> = HashMap::new();
    let mut series = indexmap::IndexMap::<_, Vec<Timed>>::new();
    for execution in
        run.executions_of(spec).filter(|it| it.execution > 0 && it.verdict == ExecutionStatus::Ok)
    {
        let origin = *origins.entry(execution.id.point).or_insert(execution.started);
        let start = execution.started.duration_since(origin).as_secs_f64();
        let Some(rows) = execution.rows.get(&spec.heading.step) else { continue };
        for row in 0..rows.len() {
            let Some(value) = rows.values(row).nth(metric).flatten() else { continue };
            let own = series.entry(rows.keys(row)).or_default();
            own.push(match rows.elapsed.get(row) {
                Some(elapsed) => {
                    let since = own.last().map_or(start, |last| last.end.max(start));
                    Timed { start: since, end: start + elapsed, value }
                }
                None => Timed { start, end: start + execution.seconds, value },
            });
        }
    }
    series
}

pub fn find(table: &Table, run: &Run, spec: &Spec) -> Vec<Finding> {
    let mut findings = Vec::new();
    let metrics = spec.heading.metrics.iter().enumerate();
    for (position, metric) in metrics.filter(|(_, it)| it.better.is_some() && spec.is_over_time()) {
        let series = over_time(run, spec, position);
        for row in &table.rows {
            let Some(all) = series.get(row.keys.as_slice()) else { continue };
            let length = all.last().map_or(0.0, |last| last.end);
            let settled =
                all.iter().filter(|timed| timed.start >= LONGEST_SETTLING.min(SETTLING * length));
            let Some(fall) = fall(&Vec::from_iter(settled.map(|timed| timed.value)), metric) else {
                continue;
            };

            let shortfall = metric.shortfall(fall.to, fall.from);
            let evidence = format!(
                "{}{} {} {} in {}, from {} to {}",
                metric.name,
                finding::place(table, row),
                if fall.to < fall.from { "fell" } else { "rose" },
                if shortfall.is_finite() { percent(shortfall) } else { "far".to_owned() },
                duration(Duration::try_from_secs_f64(length).unwrap_or_default()),
                metric.show(fall.from),
                metric.show(fall.to),
            );
            let finding = Finding::suspect(Kind::Sinking, evidence)
                .action("Check its cooling and its power supply");
            let mut finding = finding.at_figure(table, row, position, Some(fall.from));
            if let Some(figure) = &mut finding.figure {
                (figure.value, figure.shortfall) = (Some(fall.to), shortfall);
            }
            findings.push(finding);
        }
    }
    findings
}

struct Fall {
    from: f64,
    to: f64,
}

/// Sets the last of the values against the best level that earlier ones have held.
fn fall(values: &[f64], metric: &Metric) -> Option<Fall> {
    let tail = (values.len() / 10).max(if values.len() > 5 { 3 } else { 2 });
    let (earlier, last) = values.split_at(values.len().checked_sub(tail)?);
    let to = Stat::Median.of(last)?;

    let noise = between_neighbours(values)?;

    // A level is that of the first few values, however few, or of any fifth of them all.
    let starts = (0..).map(|power| (2 << power) - 1).take_while(|length| *length <= earlier.len());
    let starts =
        starts.filter(|length| *length >= 3 || values.len() < 20).map(|length| &earlier[..length]);
    let levels = starts.chain(earlier.chunks_exact((values.len() / 5).max(3)));

    let mut best: Option<f64> = None;
    for level in levels {
        let from = Stat::Median.of(level)?;
        // The standard error of a median is 1.25 times that of a mean.
        let error = 1.25 * noise * (1.0 / level.len() as f64 + 1.0 / last.len() as f64).sqrt();
        let middle = f64::midpoint(from, to);
        let down = last.iter().filter(|value| metric.shortfall(**value, middle) > 0.0).count();
        let stays_down = 5 * down >= 4 * last.len();
        let is_clear =
            exceeds(metric.shortfall(to, from), USUAL_LIMIT) && (from - to).abs() > ERRORS * error;
        if is_clear && stays_down && best.is_none_or(|best| metric.shortfall(best, from) > 0.0) {
            best = Some(from);
        }
    }
    Some(Fall { from: best?, to })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::random::{Random, rate};

    /// In how many of 200 trials a rate with this shape and noise is found to sink. The shape takes the
    /// share of the time that has passed.
    fn found(executions: usize, noise: f64, shape: fn(f64) -> f64) -> usize {
        let random = &mut Random(1);
        let is_found = |_: &u32| {
            let value =
                |at: usize| shape(at as f64 / executions as f64) * (1.0 + noise * random.normal());
            fall(&Vec::from_iter((0..executions).map(value)), &rate()).is_some()
        };
        (0..200).filter(is_found).count()
    }

    #[test]
    fn a_step_or_a_drift_down_is_found() {
        for executions in [8, 30, 600] {
            assert!(found(executions, 0.005, |at| if at < 0.5 { 100.0 } else { 91.0 }) >= 195);
            assert!(found(executions, 0.005, |at| if at < 0.1 { 100.0 } else { 72.0 }) >= 195);
            assert!(found(executions, 0.005, |at| 100.0 - 28.0 * at) >= 190, "{executions}");
        }
    }

    #[test]
    fn noise_a_rise_and_a_dip_that_recovers_are_not() {
        for executions in [8, 30, 600] {
            assert!(found(executions, 0.01, |_| 100.0) <= 2);
            assert!(found(executions, 0.04, |_| 100.0) <= 10, "{executions}");
            assert!(found(executions, 0.01, |at| 80.0 + 20.0 * at) <= 2);
            assert!(
                found(executions, 0.01, |at| if (0.3..0.5).contains(&at) { 70.0 } else { 100.0 })
                    <= 2
            );
        }
    }
}
