//! The factor of a 95% interval, from Student's t.

use std::f64::consts::PI;
use std::sync::LazyLock;

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::estimate::TAIL;

const NODES: usize = 32;

fn exact(freedom: f64) -> f64 {
    StudentsT::new(0.0, 1.0, freedom).map_or(f64::INFINITY, |t| t.inverse_cdf(1.0 - TAIL))
}

/// A Chebyshev node between 0 and 1, which stands for one over the degrees of freedom.
struct Node {
    place: f64,
    weight: f64,
    value: f64,
}

/// The quantile for one or more degrees of freedom. Inverting the distribution for each figure would be
/// most of the time of a large comparison, so this interpolates between exact values.
pub fn of_student(freedom: f64) -> f64 {
    static TABLE: LazyLock<[Node; NODES]> = LazyLock::new(|| {
        std::array::from_fn(|index| {
            let angle = PI * (index as f64 + 0.5) / NODES as f64;
            let place = (1.0 + angle.cos()) / 2.0;
            let sign = if index % 2 == 0 { 1.0 } else { -1.0 };
            Node { place, weight: sign * angle.sin(), value: exact(1.0 / place) }
        })
    });
    let (mut sum, mut weights) = (0.0, 0.0);
    for node in &*TABLE {
        let weight = node.weight / (1.0 / freedom - node.place);
        sum += weight * node.value;
        weights += weight;
    }
    // On a node itself the formula divides by 0.
    Some(sum / weights).filter(|value| value.is_finite()).unwrap_or_else(|| exact(freedom))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_exact_quantile() {
        for step in 0..500 {
            let freedom = 1.015f64.powi(step);
            assert!((of_student(freedom) / exact(freedom) - 1.0).abs() < 1e-10, "{freedom}");
        }
    }
}
