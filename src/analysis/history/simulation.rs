//! How often a history is judged rightly, on seeded noise. `--nocapture` prints the rates.

use super::DEFAULT_WITHIN;
use super::detect::{Detected, Shape};
use super::rows::{Tests, judge};
use crate::analysis::random::Random;

const RUNS: usize = 40;
const ROWS: usize = 31;
const NOISE: f64 = 0.02;
const TRIALS: usize = 100;

/// How much of the variance between runs is the same in all rows, as on a busy machine.
const SHARES: [f64; 2] = [0.0, 0.9];

/// `effect` gives the true factor for a row in a run.
fn simulate(
    random: &mut Random,
    runs: usize,
    share: f64,
    effect: impl Fn(usize, usize) -> f64,
) -> Vec<Detected> {
    let mut rows = vec![Vec::new(); ROWS];
    for run in 0..runs {
        let common = random.normal() * share.sqrt();
        for (row, values) in rows.iter_mut().enumerate() {
            let noise = NOISE * (common + random.normal() * (1.0 - share).sqrt());
            values.push(Some((row + 1) as f64 * effect(row, run) * (1.0 + noise)));
        }
    }
    let rows: Vec<&[Option<f64>]> = rows.iter().map(Vec::as_slice).collect();
    judge(&rows, Tests { figures: ROWS, metrics: 1 }, DEFAULT_WITHIN)
}

fn rate(name: &str, mut trial: impl FnMut(&mut Random) -> bool) -> f64 {
    let mut random = Random(16);
    let rate = (0..TRIALS).filter(|_| trial(&mut random)).count() as f64 / TRIALS as f64;
    println!("{name}: {:.1}%", rate * 100.0);
    rate
}

fn between(random: &mut Random, first: usize, last: usize) -> usize {
    first + random.below(last + 1 - first)
}

#[test]
fn a_step_of_8_percent_is_placed_within_one_run() {
    for share in SHARES {
        for moved in [1, ROWS] {
            let placed = rate(&format!("step in {moved} rows, share {share}"), |random| {
                let at = between(random, 5, RUNS - 5);
                let found = simulate(random, RUNS, share, |row, run| {
                    if row < moved && run >= at { 0.92 } else { 1.0 }
                });
                matches!(found[0].shifts[..], [only] if only.run.abs_diff(at) <= 1)
            });
            assert!(placed >= 0.95);
        }
    }
}

#[test]
fn a_drift_of_1_percent_a_run_is_reported_by_its_tenth_run() {
    for share in SHARES {
        for moved in [1, ROWS] {
            let (mut as_drift, name) = (0, format!("drift in {moved} rows, share {share}"));
            let reported =
                rate(&name, |random| {
                    let steady = between(random, 10, RUNS - 10);
                    let fall = |run: usize| 0.99f64.powi((run + 1).saturating_sub(steady) as i32);
                    let found = simulate(random, steady + 10, share, |row, run| {
                        if row < moved { fall(run) } else { 1.0 }
                    });
                    as_drift += usize::from(
                        found[0].shifts.iter().any(|shift| shift.shape == Shape::Drift),
                    );
                    found[0].shifts.iter().any(|shift| shift.size() < 0.0)
                });
            println!("  as a drift and not a step: {as_drift} of {TRIALS}");
            assert!(reported >= 0.95 && as_drift > TRIALS / 2);
        }
    }
    let from_the_start = rate("drift in all rows from the first of ten runs", |random| {
        let found = simulate(random, 10, 0.0, |_, run| 0.99f64.powi(run as i32));
        found.iter().any(|row| !row.shifts.is_empty())
    });
    assert!(from_the_start >= 0.95);
}

#[test]
fn uneven_bad_nights_are_a_change_and_hide_no_other() {
    let histories: [&[(f64, usize)]; 6] = [
        &[(100.0, 6), (50.0, 1), (45.0, 1)],
        &[(100.0, 18), (60.0, 1), (80.0, 1)],
        &[(100.0, 6), (80.0, 1), (60.0, 1), (30.0, 1)],
        &[(100.0, 12), (90.0, 6), (60.0, 1), (40.0, 1)],
        &[(100.0, 12), (90.0, 6), (60.0, 1), (40.0, 1), (50.0, 1), (90.0, 6)],
        &[(100.0, 6), (70.0, 1), (50.0, 1), (60.0, 1), (100.0, 6), (90.0, 6)],
    ];
    for stretches in histories {
        let found = rate(&format!("{stretches:?}"), |random| {
            let levels = stretches.iter().flat_map(|(level, runs)| vec![*level; *runs]);
            let values: Vec<_> =
                levels.map(|it| Some(it * (1.0 + 0.005 * random.normal()))).collect();
            let found = judge(&[&values], Tests { figures: 1, metrics: 1 }, DEFAULT_WITHIN);
            found[0].shifts.last().is_some_and(|latest| latest.after < 93.0)
        });
        assert!(found >= 0.95);
    }
}

#[test]
fn a_steady_history_seldom_raises_an_alarm_even_with_a_wild_run() {
    for share in SHARES {
        for (wild, is_last) in [(1.0, false), (0.7, false), (0.92, true)] {
            let alarms =
                rate(&format!("steady, share {share}, wild {wild}, last {is_last}"), |random| {
                    let at = if is_last { RUNS - 1 } else { between(random, 0, RUNS - 1) };
                    let found =
                        simulate(random, RUNS, share, |_, run| if run == at { wild } else { 1.0 });
                    found.iter().any(|row| !row.shifts.is_empty())
                });
            assert!(alarms <= 0.05);
        }
    }
}

const FLEET_RUNS: usize = 20;

/// How a steady host's value differs from its level, given its number and how it differed last time.
type Scatter = fn(&mut Random, usize, f64) -> f64;

const NORMAL: Scatter = |random, _, _| NOISE * random.normal();
const NOISES: [(&str, Scatter); 6] = [
    ("normal", NORMAL),
    ("heavy tails", |random, _, _| NOISE * random.heavy()),
    ("some hosts are noisier", |random, host, _| {
        NOISE * (1 + host % 5 / 4 * 2) as f64 * random.normal()
    }),
    ("it lasts", |random, _, last| 0.5 * last + NOISE * random.normal()),
    ("bad nights", |random, _, _| {
        0.005 * random.normal() - 0.3 * f64::from(random.uniform() < 0.03)
    }),
    ("rounded", |random, _, _| 0.2 * f64::from(random.uniform() < 0.1)),
];

/// One figure on each of so many hosts, which have levels of their own and share some noise. It is
/// judged as one of `figures`.
fn simulate_fleet(
    random: &mut Random,
    (hosts, figures): (usize, usize),
    noise: Scatter,
    effect: impl Fn(usize, usize) -> f64,
) -> Vec<Detected> {
    let shared = Vec::from_iter((0..FLEET_RUNS).map(|_| NOISE * random.normal()));
    let mut tracks = Vec::new();
    for host in 0..hosts {
        let (level, mut own) = (100.0 + 5.0 * random.normal(), 0.0);
        tracks.push(Vec::from_iter((0..FLEET_RUNS).map(|run| {
            own = noise(random, host, own);
            (run, level * effect(host, run) * (shared[run] + own).exp())
        })));
    }
    super::hosts::judge(&tracks, hosts * figures, DEFAULT_WITHIN)
}

fn has_changed(host: &Detected) -> bool {
    !host.shifts.is_empty()
}

#[test]
fn a_steady_fleet_raises_no_more_alarms_for_having_more_hosts() {
    let mut random = Random(24);
    let (mut alarms, mut all) = (0, 0);
    for (name, noise) in NOISES {
        for (hosts, trials) in [(2, 100), (8, 50), (64, 10), (1024, 1)] {
            let mut trial = || simulate_fleet(&mut random, (hosts, 1), noise, |_, _| 1.0);
            let own = (0..trials).filter(|_| trial().iter().any(has_changed)).count();
            println!("{hosts} hosts, {name}: {own} of {trials}");
            assert!(own <= trials / 50, "{hosts} hosts, {name}");
            (alarms, all) = (alarms + own, all + trials);
        }
    }
    assert!(alarms <= all / 200);
}

#[test]
fn one_host_that_decays_is_found_and_no_other() {
    let step = |run: usize| if run >= FLEET_RUNS - 6 { 0.85 } else { 1.0 };
    let drift = |run: usize| 0.98f64.powi(run.saturating_sub(9) as i32);
    for (name, decay) in [("step", step as fn(usize) -> f64), ("drift", drift)] {
        for hosts in [4, 16] {
            let found = rate(&format!("{name} on one of {hosts} hosts"), |random| {
                let effect = |host, run| if host == 0 { decay(run) } else { 1.0 };
                let found = simulate_fleet(random, (hosts, 300), NORMAL, effect);
                found[0].shifts.last().is_some_and(|shift| shift.size() < 0.0)
                    && !found[1..].iter().any(has_changed)
            });
            assert!(found >= 0.9);
        }
    }
}

#[test]
fn what_the_other_hosts_do_is_no_change_of_one() {
    let all = |_: usize, run: usize| if run >= 10 { 0.8 } else { 1.0 };
    let all_but_the_first = |host: usize, run: usize| if host > 0 && run >= 10 { 1.3 } else { 1.0 };
    for effect in [all as fn(usize, usize) -> f64, all_but_the_first] {
        for hosts in [2, 8] {
            let blamed = rate(&format!("a change in the rest of {hosts} hosts"), |random| {
                has_changed(&simulate_fleet(random, (hosts, 1), NORMAL, effect)[0])
            });
            assert!(blamed <= 0.01);
        }
    }
}
