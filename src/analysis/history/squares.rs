//! Least squares for levels and slopes, and the test of either.

use std::ops::Range;

use crate::model::student;

/// Values with their running sums, which give any stretch's mean and errors at once.
pub struct Points {
    pub values: Vec<f64>,
    pub sums: Vec<f64>,
    squares: Vec<f64>,
}

impl Points {
    pub fn new(values: Vec<f64>) -> Points {
        let (mut sums, mut squares) = (vec![0.0], vec![0.0]);
        for (at, value) in values.iter().enumerate() {
            sums.push(sums[at] + value);
            squares.push(squares[at] + value * value);
        }
        Points { values, sums, squares }
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn mean(&self, range: &Range<usize>) -> f64 {
        (self.sums[range.end] - self.sums[range.start]) / range.len() as f64
    }

    /// The sum of the squared distances from the mean.
    pub fn error(&self, range: &Range<usize>) -> f64 {
        let sum = self.sums[range.end] - self.sums[range.start];
        (self.squares[range.end] - self.squares[range.start] - sum * sum / range.len() as f64)
            .max(0.0)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub count: f64,
    pub x: f64,
    pub y: f64,
    pub xx: f64,
    pub xy: f64,
}

#[derive(Clone, Copy)]
pub struct FittedLine {
    pub level: f64,
    pub slope: f64,
    pub error: f64,
}

impl Sums {
    fn add(&mut self, x: f64, y: f64, weight: f64) {
        self.count += weight;
        self.x += weight * x;
        self.y += weight * y;
        self.xx += weight * x * x;
        self.xy += weight * x * y;
    }

    fn spread_of_x(&self) -> f64 {
        self.xx - self.x * self.x / self.count
    }

    fn slope(&self) -> f64 {
        (self.xy - self.x * self.y / self.count) / self.spread_of_x()
    }

    /// The least-squares line, for points that have this error about their mean.
    pub fn line(&self, error: f64) -> FittedLine {
        let slope = self.slope();
        let error = (error - slope * slope * self.spread_of_x()).max(0.0);
        FittedLine { level: (self.y - slope * self.x) / self.count, slope, error }
    }
}

/// How likely noise alone is to follow `shape` as closely as `values` do, once the run that helps most
/// is left out.
pub fn chance(shape: &[f64], values: &[f64], noise: f64, degrees_of_freedom: f64) -> f64 {
    let mut all = Sums::default();
    for (x, y) in shape.iter().zip(values) {
        all.add(*x, *y, 1.0);
    }
    let mut weakest = f64::INFINITY;
    for (x, y) in shape.iter().zip(values) {
        let mut others = all;
        others.add(*x, *y, -1.0);
        let t = others.slope() * others.spread_of_x().sqrt() / noise;
        weakest = weakest.min(t * all.slope().signum());
    }
    let is_sloped = weakest.is_finite() && weakest > 0.0;
    if is_sloped { (2.0 * student::chance_of(weakest, degrees_of_freedom)).min(1.0) } else { 1.0 }
}
