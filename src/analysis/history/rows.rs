//! Judges one metric of all rows of a table. What moves every row is plainer in their median than in
//! any one of them.

use super::detect::{Detected, Thresholds, detect, noise_from_differences};
use crate::model::Stat;

/// How often a steady series may raise an alarm: by one of its figures, and by one of its tables.
const CHANCE_BY_FIGURES: f64 = 0.03;
const CHANCE_BY_TABLES: f64 = 0.01;
const FEWEST_ROWS: usize = 4;

/// How many things are judged in a series, which share its chance of a false alarm.
#[derive(Clone, Copy)]
pub struct Tests {
    pub figures: usize,
    /// Each metric of each table.
    pub metrics: usize,
}

/// `rows` has each row's value in each run.
pub fn judge(rows: &[&[Option<f64>]], tests: Tests, within: f64) -> Vec<Detected> {
    let (typical, mut shared) = (typical(rows), Vec::new());
    let inflation = inflation(rows, independent_values(rows, &typical));
    if rows.len() >= FEWEST_ROWS {
        let chance = CHANCE_BY_TABLES / tests.metrics as f64;
        shared = detect(&typical, Thresholds { chance, within, shared: &[], inflation }).shifts;
    }
    let limits = Thresholds {
        chance: CHANCE_BY_FIGURES / tests.figures as f64,
        within,
        shared: &shared,
        inflation,
    };
    rows.iter().map(|row| detect(row, limits)).collect()
}

/// Noise that lasts makes values two runs apart differ more than neighbours do: the mean squares of
/// those differences are as 1 + r to 1, if r is the correlation of neighbours. Only as much of r counts
/// as so many independent values can show for sure.
pub fn inflation(rows: &[&[Option<f64>]], independent_values: f64) -> f64 {
    let (mut squares, mut counts) = ([0.0; 2], [0.0; 2]);
    for row in rows {
        let values = logarithms(row);
        let noise = noise_from_differences(&values);
        // A slope through the whole history is a drift, and no noise.
        let [first, .., last] = values[..] else { continue };
        let slope = (last - first) / (values.len() - 1) as f64;
        for lag in 0..2 {
            for (earlier, later) in values.iter().zip(values.iter().skip(lag + 1)) {
                // A larger difference is a step or a wild run.
                let distance = (later - earlier - slope * (lag + 1) as f64).abs() / noise;
                if distance < 4.5 {
                    squares[lag] += distance * distance;
                    counts[lag] += 1.0;
                }
            }
        }
    }
    let doubt = 2.0 / independent_values.sqrt();
    let correlation = (squares[1] / counts[1]) / (squares[0] / counts[0]) - 1.0 - doubt;
    if correlation > 0.0 {
        let correlation = (correlation + doubt / 2.0).min(0.8);
        return ((1.0 + correlation) / (1.0 - correlation)).sqrt();
    }
    1.0
}

fn logarithms(row: &[Option<f64>]) -> Vec<f64> {
    row.iter().flatten().filter(|it| **it > 0.0).map(|it| it.ln()).collect()
}

/// Rows that share their noise tell no more than one.
fn independent_values(rows: &[&[Option<f64>]], typical: &[Option<f64>]) -> f64 {
    let noises = Vec::from_iter(rows.iter().map(|row| noise_from_differences(&logarithms(row))));
    let typical: Vec<f64> = typical.iter().flatten().copied().collect();
    let steadier = Stat::Median.of(&noises).unwrap_or(0.0) / noise_from_differences(&typical);
    typical.len() as f64 * (steadier * steadier).clamp(1.0, rows.len() as f64)
}

/// For each run, the median of the rows, each as a share of its own median.
fn typical(rows: &[&[Option<f64>]]) -> Vec<Option<f64>> {
    let mut shares = vec![Vec::new(); rows[0].len()];
    for row in rows {
        let usual = Stat::Median.over(row.iter().flatten().copied());
        let Some(usual) = usual.filter(|usual| *usual > 0.0) else { continue };
        for (shares, value) in shares.iter_mut().zip(*row) {
            shares.extend(value.map(|value| value / usual));
        }
    }
    shares.iter().map(|shares| Stat::Median.of(shares)).collect()
}
