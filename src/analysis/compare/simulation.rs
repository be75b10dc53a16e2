//! How often the comparison errs, by seeded simulation. `docs/comparing.md` has the figures.

use std::ops::Range;

use super::{Compared, Comparison, DEFAULT_WITHIN, Figure, Verdict};
use crate::analysis::random::Random;
use crate::model::{Better, Heading, Metric};

const ROWS: usize = 31;

#[derive(Clone, Copy, Debug)]
enum Noise {
    Normal,
    HeavyTailed,
    /// Normal, but the same for all rows of one execution, as when a clock drifts.
    Shared,
    /// Normal, but ten times as large in the last three rows, as for the smallest messages.
    Uneven,
}

#[derive(Clone)]
struct Case {
    noise: Noise,
    /// The noise's scale, as a fraction of the value.
    scale: f64,
    executions: [usize; 2],
    /// These rows of the new side are multiplied by the factor.
    changed: (Range<usize>, f64),
}

impl Case {
    fn identical(noise: Noise) -> Case {
        Case { noise, scale: 0.03, executions: [5, 5], changed: (0..0, 1.0) }
    }

    fn slowed(&self, rows: usize) -> Case {
        Case { changed: (0..rows, 0.88), ..self.clone() }
    }

    fn compare(&self, random: &mut Random) -> Comparison {
        let shared =
            self.executions.map(|count| Vec::from_iter((0..count).map(|_| random.normal())));
        let figures = (0..ROWS).filter_map(|row| {
            let factor = if self.changed.0.contains(&row) { self.changed.1 } else { 1.0 };
            let [old, new] = [(&shared[0], 1.0), (&shared[1], factor)].map(|(shared, factor)| {
                let noise = shared.iter().map(|shared| match self.noise {
                    Noise::Normal => random.normal(),
                    Noise::HeavyTailed => random.heavy(),
                    Noise::Shared => *shared,
                    Noise::Uneven => random.normal() * if row < ROWS - 3 { 1.0 } else { 10.0 },
                });
                Vec::from_iter(noise.map(|noise| 400.0 * factor * (1.0 + self.scale * noise)))
            });
            Figure::new(Default::default(), 0, &old, &new)
        });
        let (name, better) = (String::new, Some(Better::Higher));
        let metrics = vec![Metric { name: name(), unit: None, better, stats: Vec::new() }];
        let heading =
            Heading { recipe: name(), step: name(), keys: Vec::new(), zipped: Vec::new(), metrics };
        let table = Compared { heading, baseline: None, figures: figures.collect(), notes: vec![] };
        Comparison::new(vec![table], DEFAULT_WITHIN)
    }

    /// The share of the comparisons that would exit 3.
    fn share_lost(&self, trials: u32) -> f64 {
        let mut random = Random(1);
        let lost = (0..trials).filter(|_| self.compare(&mut random).has_loss());
        lost.count() as f64 / f64::from(trials)
    }
}

#[test]
fn identical_machines_seldom_differ_and_a_slowdown_is_caught() {
    for noise in [Noise::Normal, Noise::HeavyTailed] {
        let case = Case::identical(noise);
        let (false_alarms, caught) = (case.share_lost(400), case.slowed(ROWS).share_lost(200));
        assert!(false_alarms <= 0.05 && caught >= 0.95, "{noise:?}: {false_alarms}, {caught}");
    }
}

#[test]
fn few_or_unequal_executions_raise_no_more_false_alarms() {
    for executions in [[2, 2], [2, 10]] {
        let false_alarms = Case { executions, ..Case::identical(Noise::Normal) }.share_lost(200);
        assert!(false_alarms <= 0.05, "{executions:?}: {false_alarms}");
    }
}

#[test]
fn two_executions_are_enough_for_one_row_that_has_halved() {
    let case = Case { executions: [2, 2], changed: (0..1, 0.5), ..Case::identical(Noise::Normal) };
    assert!(case.share_lost(200) >= 0.95);
}

#[test]
fn gains_in_some_rows_do_not_make_others_worse() {
    let case = Case { changed: (0..15, 1.5), scale: 0.06, ..Case::identical(Noise::Normal) };
    assert!(case.share_lost(200) <= 0.05);
}

#[test]
fn intervals_hold_the_true_change() {
    let (case, mut random) = (Case::identical(Noise::Normal).slowed(ROWS), Random(2));
    let figures = (0..100).flat_map(|_| case.compare(&mut random).tables.remove(0).figures);
    let holds = |figure: &Figure| figure.interval.is_some_and(|[a, b]| (a..b).contains(&-0.12));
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
        let mut table = Case::identical(Noise::Normal).compare(&mut Random(1)).tables.remove(0);
        table.figures =
            Vec::from_iter(Figure::new(Default::default(), 0, &values(100.0), &values(mean)));
        Comparison::new(vec![table], DEFAULT_WITHIN).tables.remove(0).figures.remove(0)
    };
    for (mean, verdict) in [(93.0, Verdict::Worse), (101.0, Verdict::Same)] {
        let repeats = judge(3, mean).repeats.unwrap();
        assert_eq!(judge(repeats - 1, mean).verdict, Verdict::Inconclusive);
        assert_eq!(judge(repeats, mean).verdict, verdict);
    }
}

#[test]
#[ignore = "needs a minute: prints the table in docs/comparing.md"]
fn the_documented_rates() {
    for (noise, executions) in [
        (Noise::Normal, [5, 5]),
        (Noise::HeavyTailed, [5, 5]),
        (Noise::Shared, [5, 5]),
        (Noise::Uneven, [5, 5]),
        (Noise::Normal, [2, 2]),
        (Noise::Uneven, [2, 2]),
        (Noise::Normal, [3, 3]),
        (Noise::Normal, [2, 10]),
        (Noise::Normal, [10, 10]),
    ] {
        let case = Case { executions, ..Case::identical(noise) };
        let halved = Case { changed: (0..1, 0.5), ..case.clone() };
        let rates = [case.clone(), case.slowed(ROWS), case.slowed(1), halved]
            .map(|case| case.share_lost(1000));
        println!("{noise:?} {executions:?}: {:?}", rates.map(crate::text::percent));
        assert!(rates[0] <= 0.05);
    }
}
