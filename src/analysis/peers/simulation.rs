//! How often a run names the wrong peers, by seeded simulation. `docs/internals/statistics.md` has
//! the figures.

use std::collections::BTreeSet;

use super::doubt::further_executions;
use super::outliers::tests::table;
use super::{Rank, standings};
use crate::analysis::random::Random;
use crate::model::KeyRole;

#[derive(Clone, Copy, Debug)]
enum Shape {
    Normal,
    HeavyTailed,
    /// Normal, and the same for all rows of one execution, as when a clock drifts.
    Shared,
    /// Normal, and five times as large in the last row, as for the smallest messages.
    Uneven,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    /// One host loses 8% and four times the noise in every row.
    SlowHost,
    /// Every second host does.
    SlowHalf,
    /// One host loses 25% and eight times the noise in its first row.
    SlowRow,
}

#[derive(Clone, Copy, Debug)]
struct Fleet {
    hosts: usize,
    rows: usize,
    executions: usize,
    shape: Shape,
    noise: f64,
    fault: Fault,
}

impl Fleet {
    /// The hosts that a run names in the end, when it has measured again what was in doubt.
    fn run(&self, random: &mut Random) -> (BTreeSet<usize>, usize) {
        let cells = (0..self.hosts * self.rows).map(|at| (at / self.rows, at % self.rows));
        let mut table =
            table(KeyRole::Host, cells.map(|(host, row)| (format!("n{host}"), row as i64, 0.0)));
        table.rows.iter_mut().for_each(|row| row.values[0].clear());
        let (mut executions, mut more) = (0, self.executions);
        loop {
            for (host, rows) in table.rows.chunks_mut(self.rows).enumerate() {
                for _ in 0..more {
                    let shared = random.normal();
                    for (index, row) in rows.iter_mut().enumerate() {
                        let noise = match self.shape {
                            Shape::HeavyTailed => random.heavy(),
                            Shape::Shared => shared,
                            Shape::Uneven if index + 1 == self.rows => 5.0 * random.normal(),
                            Shape::Normal | Shape::Uneven => random.normal(),
                        };
                        row.values[0].push(self.level(host, index) * (1.0 + self.noise * noise));
                    }
                }
            }
            executions += more;
            let standings = standings(&table, &table.common_keys(), None);
            more = further_executions(executions);
            if more == 0 || standings.iter().all(|standing| !standing.is_in_doubt) {
                let behind = standings.iter().filter(|standing| standing.rank == Rank::Behind);
                return (behind.map(|standing| standing.row / self.rows).collect(), executions);
            }
        }
    }

    fn level(&self, host: usize, row: usize) -> f64 {
        let loss = match (self.fault, host, row) {
            (Fault::SlowHost, 1, _) => f64::max(0.08, 4.0 * self.noise),
            (Fault::SlowHalf, _, _) if host % 2 == 1 => f64::max(0.08, 4.0 * self.noise),
            (Fault::SlowRow, 1, 0) => f64::max(0.25, 8.0 * self.noise),
            _ => 0.0,
        };
        (100.0 + row as f64) * (1.0 - loss)
    }

    /// The share of the trials that name exactly the right hosts, and their mean number of executions.
    fn try_out(&self, trials: usize) -> (f64, f64) {
        let random = &mut Random(1);
        let wanted =
            BTreeSet::from_iter((0..self.hosts).filter(|host| self.level(*host, 0) < 100.0));
        let (mut right, mut executions) = (0, 0);
        for _ in 0..trials {
            let (named, took) = self.run(random);
            right += usize::from(named == wanted);
            executions += took;
        }
        (right as f64 / trials as f64, executions as f64 / trials as f64)
    }

    fn least_share(&self) -> f64 {
        if self.fault == Fault::None { 0.99 } else { 0.95 }
    }
}

/// Every fault and kind of noise in fleets of these hosts, rows and executions.
fn fleets(sizes: &[(usize, usize, usize)], noises: &[f64], shapes: &[Shape]) -> Vec<Fleet> {
    let mut fleets = Vec::new();
    for &(hosts, rows, executions) in sizes {
        for &noise in noises {
            for &shape in shapes {
                for fault in [Fault::None, Fault::SlowHost, Fault::SlowRow] {
                    fleets.push(Fleet { hosts, rows, executions, shape, noise, fault });
                }
            }
        }
    }
    fleets
}

#[test]
fn noise_names_nobody_and_a_fault_is_named() {
    let sizes = [(2, 10, 1), (3, 1, 10), (4, 5, 2), (6, 10, 1)];
    for fleet in fleets(&sizes, &[0.02, 0.05], &[Shape::Normal, Shape::HeavyTailed]) {
        let (share, _) = fleet.try_out(100);
        assert!(share >= fleet.least_share(), "{fleet:?}: {share}");
    }
}

#[test]
fn half_of_the_hosts_are_named_if_they_are_slow() {
    for (rows, noise) in [(1, 0.01), (10, 0.01), (10, 0.02)] {
        let (shape, fault) = (Shape::Normal, Fault::SlowHalf);
        let (share, _) = Fleet { hosts: 6, rows, executions: 1, shape, noise, fault }.try_out(100);
        assert!(share >= 0.9, "{rows} rows, {noise}: {share}");
    }
}

#[test]
fn noise_that_rows_share_or_that_one_row_has_names_nobody() {
    let mut fleets = fleets(&[(4, 10, 1), (12, 10, 1)], &[0.03], &[Shape::Shared, Shape::Uneven]);
    fleets.retain(|fleet| fleet.fault == Fault::None);
    for fleet in fleets {
        let (share, _) = fleet.try_out(100);
        assert!(share >= 0.98, "{fleet:?}: {share}");
    }
}

#[test]
#[ignore = "prints the rates in docs/internals/statistics.md; only an optimised build tries the large fleets"]
fn the_documented_rates() {
    let mut sizes = Vec::new();
    for hosts in [2, 3, 4, 6, 12, 64, 1000] {
        for (rows, executions) in [(10, 1), (1, 10), (5, 2), (31, 1), (31, 5), (1000, 1), (10, 100)]
        {
            sizes.push((hosts, rows, executions));
        }
    }
    let most_samples = if cfg!(debug_assertions) { 60 } else { usize::MAX };
    sizes.retain(|(hosts, rows, executions)| hosts * rows * executions <= most_samples);
    let mut misses = Vec::new();
    for fleet in fleets(&sizes, &[0.01, 0.02, 0.03, 0.05], &[Shape::Normal, Shape::HeavyTailed]) {
        let trials = (300_000 / (fleet.hosts * fleet.rows * fleet.executions)).clamp(1, 500);
        let (share, executions) = fleet.try_out(trials);
        println!("{fleet:?}: {share:.3} of {trials} trials, {executions:.1} executions");
        if share < fleet.least_share() {
            misses.push(fleet);
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}
