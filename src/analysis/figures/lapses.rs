//! Executions that have gone badly wrong, which no peer is needed to see and which a median can hide.

use statrs::distribution::{Binomial, DiscreteCDF};

use crate::analysis::finding::{self, Finding, Kind};
use crate::analysis::noise::{COLLAPSE, FALSE_ALARMS, HEAVY_TAIL, Noise, is_rounding};
use crate::model::{Better, Stat};
use crate::table::{Row, Table};

/// One alone is taken for a hiccup, unless its rate is 0.
const FEWEST_COLLAPSES: usize = 2;

/// A finding if a machine's table has rates, and they are all 0.
pub fn all_rates_zero(table: &Table) -> Option<Finding> {
    let metrics = &table.heading.metrics;
    let rates: Vec<usize> =
        (0..metrics.len()).filter(|it| metrics[*it].better == Some(Better::Higher)).collect();
    let mut values = table.rows.iter().flat_map(|row| rates.iter().flat_map(|it| &row.values[*it]));
    if values.any(|value| *value != 0.0) {
        return None;
    }
    let metric = *rates.first()?;
    let row = table.rows.iter().find(|row| !row.values[metric].is_empty())?;
    let evidence = format!("{} is {}", metrics[metric].name, metrics[metric].show(0.0));
    let finding = Finding::suspect(Kind::Outlier, evidence).at_figure(table, row, metric, None);
    Some(Finding { part: None, ..finding })
}

/// A finding for each figure that is 0 or far worse in some of its executions. A time often doubles on
/// a busy machine, so times count only in a table that `has_gates`. `hosts` have such a table.
pub fn in_some_executions(table: &Table, has_gates: bool, hosts: usize) -> Vec<Finding> {
    let figures = hosts * table.rows.len() * table.heading.metrics.len();
    let mut findings = Vec::new();
    for (position, metric) in table.heading.metrics.iter().enumerate() {
        let Some(better) = metric.better.filter(|it| has_gates || *it == Better::Higher) else {
            continue;
        };
        let noise = std::cell::LazyCell::new(|| noise_of_good_executions(table, position, better));
        for row in &table.rows {
            let values = &row.values[position];
            let zeros = values.iter().filter(|value| **value == 0.0).count();
            let is_alive = values.iter().any(|value| !is_rounding(*value, 0.0));
            let collapses = collapses(row, position, better);
            let lapse = if better == Better::Higher && zeros > 0 && is_alive {
                format!("is 0 in {zeros}")
            } else if is_beyond_noise(&collapses, values.len(), &noise, figures) {
                let how = if better == Better::Higher { "under half" } else { "over twice" };
                format!("is {how} its median in {}", collapses.len())
            } else {
                continue;
            };
            let (name, place) = (&metric.name, finding::place(table, row));
            let evidence = format!("{name}{place} {lapse} of {} executions", values.len());
            let finding =
                Finding::suspect(Kind::Outlier, evidence).at_figure(table, row, position, None);
            findings.push(finding.action("Look at those executions' logs"));
        }
    }
    findings
}

fn has_collapsed(value: f64, median: f64, better: Better) -> bool {
    let is_far = match better {
        Better::Higher => value * COLLAPSE < median,
        Better::Lower => value > median * COLLAPSE,
    };
    is_far && median > 0.0 && !is_rounding(value, median)
}

/// How far each execution that has collapsed is from the median, as a fraction of it.
fn collapses(row: &Row, metric: usize, better: Better) -> Vec<f64> {
    let Some(median) = row.median(metric) else { return Vec::new() };
    let collapsed = row.values[metric].iter().filter(|it| has_collapsed(**it, median, better));
    collapsed.map(|value| (value / median - 1.0).abs()).collect()
}

fn noise_of_good_executions(table: &Table, metric: usize, better: Better) -> Option<Noise> {
    let mut good = Vec::new();
    for row in &table.rows {
        let Some(median) = row.median(metric) else { continue };
        let values = row.values[metric].iter().filter(|it| !has_collapsed(**it, median, better));
        good.push(Vec::from_iter(values.copied()));
    }
    Noise::from_repeats(good.iter().map(Vec::as_slice))
}

/// Whether even heavy-tailed noise would hardly give so many collapses in one of all the `figures`.
fn is_beyond_noise(
    collapses: &[f64],
    executions: usize,
    noise: &impl std::ops::Deref<Target = Option<Noise>>,
    figures: usize,
) -> bool {
    let Some(least) = Stat::Min.of(collapses).filter(|_| collapses.len() >= FEWEST_COLLAPSES)
    else {
        return false;
    };
    let of_one = noise.map_or(0.0, |noise| Noise { freedom: HEAVY_TAIL, ..noise }.chance(least));
    let of_so_many =
        Binomial::new(of_one, executions as u64).map(|it| it.sf(collapses.len() as u64 - 1));
    of_so_many.is_ok_and(|chance| chance * figures as f64 <= FALSE_ALARMS)
}
