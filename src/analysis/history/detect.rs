//! Finds the steps and the drift in one figure's values over runs.
//!
//! The noise is that between the runs themselves. Lone wild runs are set aside, the rest is cut into
//! levels by least squares, and then each cut that chance could explain is taken back. A change must
//! also hold without the run that speaks most for it, so that no single run raises an alarm.

use std::ops::Range;

use itertools::Itertools;
use serde::Serialize;

use super::squares::{FittedLine, Points, Sums, chance};
use crate::analysis::noise::between_neighbours;
use crate::model::Stat;

/// With fewer runs, nothing can be told from noise.
pub const FEWEST_RUNS: usize = 5;
const SHORTEST_LEVEL: usize = 2;
const SHORTEST_DRIFT: usize = 5;
/// No figure is taken to be steadier than this fraction.
pub const LEAST_NOISE: f64 = 0.001;
/// How many deviations from its neighbours on both sides make a run wild.
const WILD: f64 = 3.5;
/// A run that is further from its level, in deviations between neighbours, adds no more to the noise.
const MOST_DISTANCE: f64 = 5.0;
/// What a cut must save in squared errors to be considered, in variances.
const COST_OF_A_CUT: f64 = 8.0;
/// The limit for a change that the table as a whole has already shown.
const CHANCE_IF_SHARED: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    Step,
    /// It goes on until the latest run.
    Drift,
}

#[derive(Clone, Copy, Debug)]
pub struct Shift {
    pub shape: Shape,
    /// The position of the first run at the new level, or of the drift.
    pub run: usize,
    pub before: f64,
    /// For a drift, where it has come to.
    pub after: f64,
}

impl Shift {
    /// As a fraction of the earlier level.
    pub fn size(&self) -> f64 {
        (self.after - self.before) / self.before.abs()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Detected {
    pub shifts: Vec<Shift>,
    /// The standard deviation between runs, as a fraction.
    pub noise: Option<f64>,
    /// How far the level of the latest runs may be off, as a fraction.
    pub doubt: f64,
    /// The latest run is far from those before it, and only the next can tell if it is a step.
    pub is_latest_wild: bool,
}

/// What counts as a change.
#[derive(Clone, Copy)]
pub struct Thresholds<'a> {
    /// How often a steady figure may be said to have changed.
    pub chance: f64,
    /// A change of this fraction or less is none.
    pub within: f64,
    /// The changes of the whole table, for which a single row needs less evidence.
    pub shared: &'a [Shift],
    /// How much less the mean of many runs tells than it would if noise never lasted from run to run.
    pub inflation: f64,
}

/// `values` has one for each run, which is absent where the run is a gap.
pub fn detect(values: &[Option<f64>], limits: Thresholds) -> Detected {
    let runs: Vec<usize> = values.iter().positions(Option::is_some).collect();
    let values: Vec<f64> = values.iter().flatten().copied().collect();
    if values.len() < FEWEST_RUNS {
        return Detected::default();
    }
    let scale = Transform::for_values(&values);
    let scaled: Vec<f64> = values.iter().map(|value| scale.apply(*value)).collect();
    let rough_noise = noise_from_differences(&scaled);
    let tamed: Vec<Option<f64>> =
        (0..scaled.len()).map(|at| tamed(&scaled, at, rough_noise)).collect();
    let is_latest_wild = tamed.last() == Some(&None);
    let runs: Vec<usize> =
        runs.iter().zip(&tamed).filter_map(|(run, kept)| kept.and(Some(*run))).collect();
    let points = Points::new(tamed.into_iter().flatten().collect());
    if runs.len() < FEWEST_RUNS {
        return Detected { is_latest_wild, ..Detected::default() };
    }

    let shared_steps = limits.shared.iter().filter(|shift| shift.shape == Shape::Step);
    let shared = shared_steps.map(|shift| runs.partition_point(|run| *run < shift.run)).collect();
    let mut fit = Fit { points: &points, scale, limits, rough_noise, shared, cuts: Vec::new() };
    fit.cut();
    fit.prune();
    let drift = fit.drift();
    fit.cuts.retain(|cut| drift.is_none_or(|drift| *cut <= drift.from));

    let mut shifts = Vec::new();
    let mut levels = fit.levels();
    if let (Some(drift), Some(last)) = (drift, levels.last_mut()) {
        last.end = drift.start.max(last.start + 1);
    }
    for pair in levels.windows(2) {
        let [before, after] = [&pair[0], &pair[1]].map(|level| scale.undo(points.mean(level)));
        shifts.push(Shift { shape: Shape::Step, run: runs[pair[1].start], before, after });
    }
    let mut noise = fit.noise();
    let mut support = levels[levels.len() - 1].len();
    if let Some(drift) = drift {
        let (before, after) = (scale.undo(drift.level), scale.undo(drift.level + drift.rise));
        shifts.push(Shift { shape: Shape::Drift, run: runs[drift.start], before, after });
        (noise, support) = (drift.noise, points.len() - drift.from);
    }
    Detected {
        shifts,
        noise: Some(noise),
        doubt: 2.0 * noise / (support as f64).sqrt(),
        is_latest_wild,
    }
}

/// Makes equal fractions equal distances.
#[derive(Clone, Copy)]
pub enum Transform {
    Logarithm,
    /// For values that are not all above 0.
    DividedBy(f64),
}

impl Transform {
    pub fn for_values(values: &[f64]) -> Transform {
        if values.iter().all(|value| *value > 0.0) {
            return Transform::Logarithm;
        }
        let sizes = values.iter().map(|value| value.abs()).filter(|size| *size > 0.0);
        Transform::DividedBy(Stat::Median.over(sizes).unwrap_or(1.0))
    }

    pub fn apply(self, value: f64) -> f64 {
        match self {
            Transform::Logarithm => value.ln(),
            Transform::DividedBy(size) => value / size,
        }
    }

    pub fn undo(self, scaled: f64) -> f64 {
        match self {
            Transform::Logarithm => scaled.exp(),
            Transform::DividedBy(size) => scaled * size,
        }
    }

    fn fraction(self, before: f64, after: f64) -> f64 {
        (self.undo(after) / self.undo(before) - 1.0).abs()
    }
}

/// An estimate that neither a step nor a wild run moves much.
pub fn noise_from_differences(values: &[f64]) -> f64 {
    between_neighbours(values).unwrap_or(0.0).max(LEAST_NOISE)
}

/// The value that a run counts with. A wild run has none, unless the run beside it is far out on the
/// same side. Two bad nights are seldom equally bad, so both then count as the milder one.
fn tamed(values: &[f64], at: usize, noise: f64) -> Option<f64> {
    if !is_wild(values, at, noise) {
        return Some(values[at]);
    }
    for neighbour in [at.checked_sub(1), Some(at + 1)].into_iter().flatten() {
        let first = at.min(neighbour);
        let level = Stat::Median.of(&values[first.saturating_sub(3)..first]);
        let (Some(level), Some(&other)) = (level, values.get(neighbour)) else { continue };
        let share = (other - level) / (values[at] - level);
        if (other - level).abs() > MOST_DISTANCE * noise && (0.0..=1.0).contains(&share) {
            return Some(other);
        }
    }
    None
}

fn is_wild(values: &[f64], at: usize, noise: f64) -> bool {
    let (before, after) =
        (&values[at.saturating_sub(3)..at], &values[at + 1..values.len().min(at + 4)]);
    // At either end, the next run stands in for the side that is missing.
    let sides = match (before, after) {
        ([], _) => [&after[..1], after],
        (_, []) => [before, &before[before.len() - 1..]],
        _ => [before, after],
    };
    let [left, right] =
        sides.map(|side| (values[at] - Stat::Median.of(side).unwrap_or(0.0)) / noise);
    left.min(right) > WILD || left.max(right) < -WILD
}

/// A level from `from` that starts to slope at `start`, and has risen by `rise` at the last run.
#[derive(Clone, Copy)]
struct Drift {
    from: usize,
    start: usize,
    level: f64,
    rise: f64,
    noise: f64,
}

/// The points as levels.
struct Fit<'a> {
    points: &'a Points,
    scale: Transform,
    limits: Thresholds<'a>,
    /// The noise as the differences between neighbours show it.
    rough_noise: f64,
    /// Where the whole table has a step.
    shared: Vec<usize>,
    /// Where each level but the first starts.
    cuts: Vec<usize>,
}

impl Fit<'_> {
    fn levels(&self) -> Vec<Range<usize>> {
        let edges = [0].into_iter().chain(self.cuts.iter().copied()).chain([self.points.len()]);
        edges.tuple_windows().map(|(start, end)| start..end).collect()
    }

    fn error(&self, levels: &[Range<usize>]) -> f64 {
        levels.iter().map(|level| self.points.error(level)).sum()
    }

    fn degrees_of_freedom(&self) -> f64 {
        (self.points.len() - self.cuts.len() - 1) as f64
    }

    /// A few uneven bad nights must not pass for the noise of all, and so hide every other change.
    fn noise(&self) -> f64 {
        let mut squares = 0.0;
        for level in self.levels() {
            let mean = self.points.mean(&level);
            for value in &self.points.values[level] {
                squares += (value - mean).abs().min(MOST_DISTANCE * self.rough_noise).powi(2);
            }
        }
        (squares / self.degrees_of_freedom()).sqrt().max(LEAST_NOISE)
    }

    /// Finds the cuts with the least error and cost, by dynamic programming. One where the whole table
    /// has a step is free.
    fn cut(&mut self) {
        let count = self.points.len();
        let mut costs = vec![COST_OF_A_CUT * self.rough_noise.powi(2); count + 1];
        for cut in &self.shared {
            costs[*cut] = 0.0;
        }
        // For each length: the least cost of that many points, and where their last level starts.
        let mut best = vec![(f64::INFINITY, 0); count + 1];
        best[0].0 = 0.0;
        for end in SHORTEST_LEVEL..=count {
            for start in 0..=end - SHORTEST_LEVEL {
                let cost = best[start].0 + costs[start] + self.points.error(&(start..end));
                if cost < best[end].0 {
                    best[end] = (cost, start);
                }
            }
        }
        let mut start = best[count].1;
        while start > 0 {
            self.cuts.insert(0, start);
            start = best[start].1;
        }
    }

    /// Takes back the weakest cut until all that are left are changes.
    fn prune(&mut self) {
        loop {
            let (levels, noise) = (self.levels(), self.noise());
            let doubts =
                levels.windows(2).map(|pair| self.doubt_of_step(&pair[0], &pair[1], noise));
            match doubts.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)) {
                Some((weakest, doubt)) if doubt > 1.0 => self.cuts.remove(weakest),
                _ => return,
            };
        }
    }

    /// Above 1 if the step is too small, or too likely to be chance.
    fn doubt_of_step(&self, before: &Range<usize>, after: &Range<usize>, noise: f64) -> f64 {
        let values = &self.points.values[before.start..after.end];
        let shape: Vec<f64> =
            (before.start..after.end).map(|at| f64::from(at >= after.start)).collect();
        let size = self.scale.fraction(self.points.mean(before), self.points.mean(after));
        let limit =
            if self.shared.contains(&after.start) { CHANCE_IF_SHARED } else { self.limit() };
        let doubt =
            chance(&shape, values, noise * self.limits.inflation, self.degrees_of_freedom())
                / limit;
        if size > self.limits.within {
            doubt
        } else {
            doubt.max(2.0 - size / self.limits.within) + f64::EPSILON
        }
    }

    /// A longer history has more places where chance can look like a change.
    fn limit(&self) -> f64 {
        self.limits.chance / (self.points.len() as f64 / 4.0).max(8.0)
    }

    /// A drift that explains the latest runs better than the levels there do.
    fn drift(&self) -> Option<Drift> {
        let (levels, count) = (self.levels(), self.points.len());
        let is_shared = self.limits.shared.iter().any(|shift| shift.shape == Shape::Drift);

        let noise_of_levels = self.noise();
        let mut best: Option<(f64, Drift)> = None;
        for (kept, first) in levels.iter().enumerate() {
            let Some((start, line)) = self.best_slope(first.start) else { continue };
            // It has to beat one step clearly, and is a simpler story than several.
            let replaced = (levels.len() - kept - 1) as f64;
            let allowance = COST_OF_A_CUT * (replaced - 1.25);

            let freedom = (count - kept - 2) as f64;
            let noise =
                ((self.error(&levels[..kept]) + line.error) / freedom).sqrt().max(LEAST_NOISE);
            let saved = self.error(&levels[kept..]) - line.error;
            let gain = saved / noise.min(noise_of_levels).powi(2) + allowance;
            let rise = line.slope * (count - start) as f64;
            let shape: Vec<f64> =
                (first.start..count).map(|at| (at + 1).saturating_sub(start) as f64).collect();
            let limit = if is_shared { CHANCE_IF_SHARED } else { self.limit() };
            let values = &self.points.values[first.start..];
            if gain > best.map_or(0.0, |(gain, _)| gain)
                && self.scale.fraction(line.level, line.level + rise) > self.limits.within
                && chance(&shape, values, noise * self.limits.inflation, freedom) < limit
            {
                let drift = Drift { from: first.start, start, level: line.level, rise, noise };
                best = Some((gain, drift));
            }
        }
        best.map(|(_, drift)| drift)
    }

    /// The first run of the slope that fits the points from `from` on best, after a level.
    fn best_slope(&self, from: usize) -> Option<(usize, FittedLine)> {
        let (all, count) = (from..self.points.len(), self.points.len());
        let mut sums = Sums {
            count: all.len() as f64,
            y: self.points.sums[count] - self.points.sums[from],
            ..Sums::default()
        };
        let mut best: Option<(usize, FittedLine)> = None;
        // Each earlier start adds 1 to the x of every later point.
        for start in (from + 1..count).rev() {
            let length = (count - start) as f64;
            sums.x += length;
            sums.xx += length * length;
            sums.xy += self.points.sums[count] - self.points.sums[start];
            let line = sums.line(self.points.error(&all));
            if count - start >= SHORTEST_DRIFT
                && best.is_none_or(|(_, best)| line.error < best.error)
            {
                best = Some((start, line));
            }
        }
        best
    }
}
