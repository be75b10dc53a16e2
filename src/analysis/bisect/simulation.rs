//! How often the search errs and how long it takes, by seeded simulation.
//! `docs/internals/statistics.md` has the figures.

use std::collections::BTreeSet;

use super::search::{Ends, Next, Probe, Round, Search, judge_ends, turns};
use crate::analysis::random::Random;

const COMMITS: usize = 60;
const NOISE: f64 = 0.03;
const WITHIN: f64 = 0.05;

#[derive(Clone, Copy, Debug)]
enum Scatter {
    None,
    Normal,
    /// Student's t with three degrees of freedom, scaled by 3%: its standard deviation is 5.2%.
    HeavyTailed,
    /// Normal, on a machine whose speed swings by 10% either way over about 100 executions.
    Drifting,
    /// Normal, and 10%.
    Busy,
}

const NOISES: [Scatter; 3] = [Scatter::Normal, Scatter::HeavyTailed, Scatter::Drifting];

struct Trial<'a> {
    random: &'a mut Random,
    noise: Scatter,
    /// Each commit's true time.
    time_of: &'a dyn Fn(usize) -> f64,
    unbuildable: BTreeSet<usize>,
    phase: f64,
    executions: usize,
    rounds: Vec<Round>,
}

impl<'a> Trial<'a> {
    fn new(random: &'a mut Random, noise: Scatter, time_of: &'a dyn Fn(usize) -> f64) -> Trial<'a> {
        let phase = random.uniform() * std::f64::consts::TAU;
        let (unbuildable, rounds) = (BTreeSet::new(), Vec::new());
        Trial { random, noise, time_of, unbuildable, phase, executions: 0, rounds }
    }

    fn execute(&mut self, commit: usize) -> f64 {
        self.executions += 1;
        let factor = match self.noise {
            Scatter::None => 1.0,
            Scatter::Busy => 1.0 + 0.1 * self.random.normal(),
            Scatter::Normal => 1.0 + NOISE * self.random.normal(),
            Scatter::HeavyTailed => (1.0 + NOISE * self.random.heavy()).max(0.01),
            Scatter::Drifting => {
                let drift = 0.1 * (self.phase + self.executions as f64 / 16.0).sin();
                (1.0 + drift) * (1.0 + NOISE * self.random.normal())
            }
        };
        ((self.time_of)(commit) * factor).ln()
    }

    fn measure(&mut self, probe: Probe) {
        let earlier = self.rounds.iter().filter(|round| round.probe == probe).count();
        let mut costs: Vec<(usize, f64)> =
            turns(probe, COMMITS, earlier).into_iter().map(|it| (it, self.execute(it))).collect();
        costs.sort_by_key(|(commit, _)| *commit);
        self.rounds.push(Round { probe, costs: costs.into_iter().map(|(_, cost)| cost).collect() });
    }

    fn search(&mut self) -> Next {
        let limit = WITHIN.ln_1p();
        loop {
            let differences =
                Vec::from_iter(self.rounds.iter().map(|it| it.costs[1] - it.costs[0]));
            match judge_ends(&differences, limit, 1) {
                Ends::Worse => break,
                Ends::Open => self.measure(Probe::Ends),
                Ends::Alike | Ends::Unclear => return Next::Undecided,
            }
        }
        let mut broken = BTreeSet::new();
        loop {
            let probe = match Search::new(COMMITS, &self.rounds, &broken, limit).next() {
                Next::Measure(probe) => probe,
                end => return end,
            };
            match probe.commits(COMMITS).into_iter().find(|it| self.unbuildable.contains(it)) {
                Some(commit) => drop(broken.insert(commit)),
                None => self.measure(probe),
            }
        }
    }

    fn builds(&self) -> usize {
        BTreeSet::from_iter(self.rounds.iter().flat_map(|it| it.probe.commits(COMMITS))).len()
    }
}

#[derive(Debug)]
struct Rates {
    right: f64,
    wrong: f64,
    median_executions: usize,
    median_builds: usize,
}

/// A step at a random commit, with five others that do not build, none of them its parent.
fn simulate(noise: Scatter, step: f64, trials: usize) -> Rates {
    let random = &mut Random(16);
    let (mut right, mut wrong) = (0, 0);
    let (mut executions, mut builds) = (Vec::new(), Vec::new());
    for _ in 0..trials {
        let culprit = 1 + random.below(COMMITS);
        let time_of = |commit| if commit >= culprit { 1.0 + step } else { 1.0 };
        let mut trial = Trial::new(random, noise, &time_of);
        while trial.unbuildable.len() < 5 {
            let commit = 1 + trial.random.below(COMMITS - 1);
            if commit != culprit && commit + 1 != culprit {
                trial.unbuildable.insert(commit);
            }
        }
        match trial.search() {
            Next::Found(found) if found == (culprit..=culprit) && step > 0.0 => right += 1,
            Next::Found(_) => wrong += 1,
            _ => {}
        }
        executions.push(trial.executions);
        builds.push(trial.builds());
    }
    executions.sort();
    builds.sort();
    Rates {
        right: f64::from(right) / trials as f64,
        wrong: f64::from(wrong) / trials as f64,
        median_executions: executions[trials / 2],
        median_builds: builds[trials / 2],
    }
}

#[test]
fn a_step_of_8_percent_is_found_in_noise_of_3() {
    for noise in NOISES {
        let rates = simulate(noise, 0.08, 500);
        assert!(rates.right >= 0.97 && rates.wrong <= 0.01, "{noise:?}: {rates:?}");
        assert!(
            rates.median_executions <= 150 && rates.median_builds <= 12,
            "{noise:?}: {rates:?}"
        );
    }
}

#[test]
fn more_noise_gets_more_rounds() {
    let rates = simulate(Scatter::Busy, 0.08, 20);
    assert!(rates.right >= 0.7 && rates.wrong == 0.0, "{rates:?}");
}

#[test]
fn with_no_step_no_commit_is_blamed() {
    for noise in NOISES {
        let rates = simulate(noise, 0.0, 500);
        assert!(rates.wrong <= 0.02, "{noise:?}: {rates:?}");
    }
}

#[test]
fn the_first_of_two_steps_is_found_though_it_is_the_smaller() {
    let random = &mut Random(2);
    let time_of = |commit| [1.0, 1.1, 1.6][usize::from(commit >= 17) + usize::from(commit >= 41)];
    let found = (0..100)
        .filter(|_| Trial::new(random, Scatter::Normal, &time_of).search() == Next::Found(17..=17));
    assert!(found.count() >= 97);
}

#[test]
fn a_slowdown_that_is_spread_over_all_commits_blames_none() {
    let random = &mut Random(3);
    let time_of = |commit| 1.0 + 0.003 * commit as f64;
    for noise in [Scatter::None, Scatter::Normal] {
        let blamed =
            (0..50).filter(|_| Trial::new(random, noise, &time_of).search() != Next::Undecided);
        assert!(blamed.count() <= 2, "{noise:?}");
    }
}

#[test]
fn commits_that_do_not_build_next_to_the_step_are_all_candidates() {
    let random = &mut Random(4);
    let time_of = |commit| if commit >= 30 { 1.2 } else { 1.0 };
    let mut trial = Trial::new(random, Scatter::Normal, &time_of);
    trial.unbuildable.extend([29, 30, 31]);
    assert_eq!(trial.search(), Next::Found(29..=32));
}

#[test]
#[ignore = "prints the table in docs/internals/statistics.md"]
fn rates() {
    for noise in [Scatter::Normal, Scatter::HeavyTailed, Scatter::Drifting, Scatter::Busy] {
        for step in [0.0, 0.08] {
            let rates = simulate(noise, step, 1000);
            assert!(rates.wrong <= 0.02, "{rates:?}");
            println!("{noise:?}, a step of {step}: {rates:?}");
        }
    }
}
