//! How often the comparison errs, by seeded simulation. `docs/internals/statistics.md` has the figures.

use std::ops::Range;

use super::{Compared, ComparedFigure, Comparison, DEFAULT_WITHIN, FigureVerdict};
use crate::analysis::Verdict::Pass;
use crate::analysis::random::{Random, rate};
use crate::model::Heading;

const ROWS: usize = 31;

#[derive(Clone, Copy, Debug)]
enum Scatter {
    Normal,
    HeavyTailed,
    /// Normal, but the same for all rows of one execution, as when a clock drifts.
    Shared,
    /// Normal, but ten times as large in the last three rows, as for the smallest messages.
    Uneven,
}

#[derive(Clone)]
struct Case {
    noise: Scatter,
    /// The scale of the noise in a value's logarithm.
    scale: f64,
    rows: usize,
    executions: [usize; 2],
    /// These rows of the new side are multiplied by the factor.
    changed: (Range<usize>, f64),
}

impl Case {
    fn identical(noise: Scatter) -> Case {
        Case { noise, scale: 0.03, rows: ROWS, executions: [5, 5], changed: (0..0, 1.0) }
    }

    fn slowed(&self, rows: usize) -> Case {
        Case { changed: (0..rows, 0.88), ..self.clone() }
    }

    fn compare(&self, random: &mut Random) -> Comparison {
        let shared =
            self.executions.map(|count| Vec::from_iter((0..count).map(|_| random.normal())));
        let figures = (0..self.rows).filter_map(|row| {
            let factor = if self.changed.0.contains(&row) { self.changed.1 } else { 1.0 };
            let [old, new] = [(&shared[0], 1.0), (&shared[1], factor)].map(|(shared, factor)| {
                let noise = shared.iter().map(|shared| match self.noise {
                    Scatter::Normal => random.normal(),
                    Scatter::HeavyTailed => random.heavy(),
                    Scatter::Shared => *shared,
                    Scatter::Uneven => {
                        random.normal() * if row + 3 < self.rows { 1.0 } else { 10.0 }
                    }
                });
                Vec::from_iter(noise.map(|noise| 400.0 * factor * (self.scale * noise).exp()))
            });
            ComparedFigure::new(Default::default(), 0, &old, &new)
        });
        let heading = Heading { metrics: vec![rate()], ..Heading::default() };
        let table = Compared { figures: figures.collect(), ..Compared::empty(heading) };
        Comparison::new(vec![table], DEFAULT_WITHIN)
    }

    /// The share of the comparisons that would not exit 0.
    fn share_lost(&self, trials: u32) -> f64 {
        let mut random = Random(1);
        let lost = (0..trials).filter(|_| self.compare(&mut random).verdict(false) != Pass);
        lost.count() as f64 / f64::from(trials)
    }
}

#[test]
fn identical_machines_seldom_differ_and_a_slowdown_is_caught() {
    for noise in [Scatter::Normal, Scatter::HeavyTailed] {
        let case = Case::identical(noise);
        let (false_alarms, caught) = (case.share_lost(400), case.slowed(ROWS).share_lost(200));
        assert!(false_alarms <= 0.01 && caught >= 0.95, "{noise:?}: {false_alarms}, {caught}");
    }
}

#[test]
fn few_or_unequal_executions_raise_no_more_false_alarms() {
    for executions in [[2, 2], [2, 10]] {
        let false_alarms = Case { executions, ..Case::identical(Scatter::Normal) }.share_lost(200);
        assert!(false_alarms <= 0.01, "{executions:?}: {false_alarms}");
    }
}

#[test]
fn one_execution_a_side_shows_only_a_shared_or_a_large_loss() {
    let case = Case { executions: [1, 1], ..Case::identical(Scatter::Normal) };
    assert!(case.share_lost(400) <= 0.01);
    assert!(case.slowed(ROWS).share_lost(200) >= 0.95);
    assert!(Case { changed: (0..1, 0.4), ..case }.share_lost(200) >= 0.95);
}

#[test]
#[ignore = "needs a minute"]
fn a_program_passes_against_itself_at_any_size_and_noise() {
    let mut misses = Vec::new();
    for (rows, executions) in
        [(10, 1), (5, 2), (4, 3), (2, 5), (1, 10), (31, 1), (31, 2), (31, 5), (100, 10), (1000, 1)]
    {
        for scale in [0.01, 0.03, 0.05] {
            for noise in [Scatter::Normal, Scatter::HeavyTailed] {
                let case =
                    Case { rows, scale, executions: [executions; 2], ..Case::identical(noise) };
                let budget = if cfg!(debug_assertions) { 100_000 } else { 2_000_000 };
                let share = case.share_lost((budget / (rows * executions) as u32).clamp(500, 5000));
                println!("{rows} rows, {executions} executions, {scale} {noise:?}: {share}");
                misses.extend((share > 0.01).then_some((rows, executions, scale, noise)));
            }
        }
    }
    assert!(misses.is_empty(), "{misses:?}");
}

#[test]
fn two_executions_are_enough_for_one_row_that_has_halved() {
    let case =
        Case { executions: [2, 2], changed: (0..1, 0.5), ..Case::identical(Scatter::Normal) };
    assert!(case.share_lost(200) >= 0.95);
}

#[test]
fn gains_in_some_rows_do_not_make_others_worse() {
    let case = Case { changed: (0..15, 1.5), scale: 0.06, ..Case::identical(Scatter::Normal) };
    assert!(case.share_lost(200) <= 0.01);
}

#[test]
fn intervals_hold_the_true_change() {
    let (case, mut random) = (Case::identical(Scatter::Normal).slowed(ROWS), Random(2));
    let figures = (0..100).flat_map(|_| case.compare(&mut random).tables.remove(0).figures);
    let holds =
        |figure: &ComparedFigure| figure.interval.is_some_and(|[a, b]| (a..b).contains(&-0.12));
    let share = figures.filter(holds).count() as f64 / (100 * ROWS) as f64;
    assert!((0.94..0.975).contains(&share), "{share}");
}

#[test]
fn the_estimated_repeats_are_the_fewest_that_settle_a_figure() {
    let judge = |count: u32, mean: f64| {
        // Whatever their count, the logarithms have this mean and a standard deviation of 0.06.
        let values = |mean: f64| {
            let size = 0.06 * (f64::from(count - 1) / 2.0).sqrt();
            let offsets = [size, -size].into_iter().chain(std::iter::repeat(0.0));
            Vec::from_iter(offsets.take(count as usize).map(|offset| mean * offset.exp()))
        };
        let mut table = Case::identical(Scatter::Normal).compare(&mut Random(1)).tables.remove(0);
        table.figures = Vec::from_iter(ComparedFigure::new(
            Default::default(),
            0,
            &values(100.0),
            &values(mean),
        ));
        Comparison::new(vec![table], DEFAULT_WITHIN).tables.remove(0).figures.remove(0)
    };
    for (mean, verdict) in [(93.0, FigureVerdict::Worse), (101.0, FigureVerdict::Same)] {
        let repeats = judge(3, mean).repeats.unwrap();
        assert_eq!(judge(repeats - 1, mean).verdict, FigureVerdict::Inconclusive);
        assert_eq!(judge(repeats, mean).verdict, verdict);
    }
}

#[test]
#[ignore = "needs a minute: prints the table in docs/internals/statistics.md"]
fn the_documented_rates() {
    for (noise, executions) in [
        (Scatter::Normal, [5, 5]),
        (Scatter::HeavyTailed, [5, 5]),
        (Scatter::Shared, [5, 5]),
        (Scatter::Uneven, [5, 5]),
        (Scatter::Normal, [1, 1]),
        (Scatter::HeavyTailed, [1, 1]),
        (Scatter::Normal, [2, 2]),
        (Scatter::Uneven, [2, 2]),
        (Scatter::Normal, [3, 3]),
        (Scatter::Normal, [2, 10]),
        (Scatter::Normal, [10, 10]),
    ] {
        let case = Case { executions, ..Case::identical(noise) };
        let halved = Case { changed: (0..1, 0.5), ..case.clone() };
        let rates = [case.clone(), case.slowed(ROWS), case.slowed(1), halved]
            .map(|case| case.share_lost(1000));
        println!("{noise:?} {executions:?}: {:?}", rates.map(crate::text::percent));
        assert!(rates[0] <= 0.02);
    }
}
