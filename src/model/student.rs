//! Student's t distribution, for noise that is itself only estimated.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// Each tail outside a 95% interval.
pub const TAIL: f64 = 0.025;

/// The chance of a score this high or higher. It is 1 if the score or the freedom is no number.
pub fn chance_of(score: f64, freedom: f64) -> f64 {
    match StudentsT::new(0.0, 1.0, freedom) {
        Ok(distribution) if !score.is_nan() => distribution.sf(score),
        _ => 1.0,
    }
}

/// Half the width of a 95% interval, in standard errors.
pub fn half_width(freedom: f64) -> f64 {
    StudentsT::new(0.0, 1.0, freedom).map_or(f64::INFINITY, |t| t.inverse_cdf(1.0 - TAIL))
}
