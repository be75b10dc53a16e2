//! Finds the changes that one host of a fleet has had by itself.
//!
//! What the other hosts share is taken out of a host's values. Their steps and drifts are then weighed
//! against the noise of the whole fleet. Among thousands of figures some will have two bad nights in a
//! row, so that noise is taken to have heavy tails, and a larger fleet needs more evidence.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::detect::{
    Detected, LEAST_NOISE, Shape, Shift, Thresholds, Transform, detect, noise_from_differences,
};
use super::rows::inflation;
use super::series::{Series, TableHistory};
use crate::model::Stat;

/// How often a steady fleet may raise an alarm by any figure of any host.
const CHANCE_BY_HOSTS: f64 = 0.002;
/// What chance explains more often than this is not even weighed.
const CHANCE_OF_A_CANDIDATE: f64 = 0.1;
/// So many runs on each side of a change show a host's level there.
const NEAR: usize = 3;

/// One figure of one host: each value, after a number that stands for its run.
pub type Track = Vec<(usize, f64)>;

/// `hosts` has a series for each host of each fleet.
pub fn detect_in(hosts: &mut [Series], within: f64) {
    let tests = hosts.iter().flat_map(Series::figures).count();
    let mut folders = IndexSet::new();
    let mut alike: IndexMap<_, (Vec<Track>, Vec<_>)> = IndexMap::new();
    for Series { identity, runs, tables, .. } in hosts {
        let numbers = Vec::from_iter(runs.iter().map(|run| folders.insert_full(&run.folder).0));
        for TableHistory { step, figures } in tables {
            for figure in figures {
                let row = Vec::from_iter(figure.keys.iter().map(|(_, cell)| cell.clone()));
                let name = (&*identity, &*step, row, figure.metric.name.clone());
                let (tracks, figures) = alike.entry(name).or_default();
                let values = numbers.iter().zip(&figure.values);
                tracks.push(values.filter_map(|(run, value)| Some((*run, (*value)?))).collect());
                figures.push(figure);
            }
        }
    }
    for (tracks, figures) in alike.into_values().filter(|(tracks, _)| tracks.len() > 1) {
        for (figure, mut detected) in figures.into_iter().zip(judge(&tracks, tests, within)) {
            let runs = Vec::from_iter(figure.values.iter().positions(Option::is_some));
            detected.shifts.iter_mut().for_each(|shift| shift.run = runs[shift.run]);
            figure.detected = detected;
        }
    }
}

/// Judges one figure on each host. A shift's `run` is a position in its host's track. `tests` counts
/// the figures of all hosts, which share the chance of a false alarm.
pub fn judge(tracks: &[Track], tests: usize, within: f64) -> Vec<Detected> {
    let apart = without_what_is_shared(tracks);
    let rows = Vec::from_iter(apart.iter().map(|it| Vec::from_iter(it.iter().copied().map(Some))));
    let limits = Thresholds { chance: CHANCE_OF_A_CANDIDATE, within, shared: &[], inflation: 1.0 };
    let mut found = Vec::from_iter(rows.iter().map(|row| detect(row, limits)));
    if found.iter().all(|it| it.shifts.is_empty()) {
        return found;
    }
    let usual_noise = median(&Vec::from_iter(found.iter().filter_map(|it| it.noise)));
    let count = apart.iter().map(Vec::len).sum::<usize>() as f64;
    let inflation = inflation(&Vec::from_iter(rows.iter().map(Vec::as_slice)), count);
    let scale = Transform::for_values(&apart.concat());
    let scaled = |values: &[f64]| Vec::from_iter(values.iter().map(|value| scale.apply(*value)));
    let mut spikes = Vec::from_iter(apart.iter().flat_map(|values| spikes(&scaled(values))));
    spikes.sort_by(f64::total_cmp);

    for ((detected, track), apart) in found.iter_mut().zip(tracks).zip(&apart) {
        let own = Vec::from_iter(track.iter().map(|(_, value)| *value));
        let host = HostFigure {
            own: scaled(&own),
            apart: scaled(apart),
            scale,
            noise: detected.noise.unwrap_or(0.0).max(usual_noise) * inflation,
            spikes: &spikes,
            within,
        };
        let needed = (tests as f64 * own.len() as f64 / CHANCE_BY_HOSTS).ln();
        host.prune(&mut detected.shifts, needed);
        // The levels are told as they would be with the rest of the fleet as it is now.
        let Some(last) = detected.shifts.last() else { continue };
        let ratios = own.iter().zip(apart).skip(last.run).map(|(own, apart)| own / apart);
        let factor = Stat::Median.over(ratios.filter(|ratio| ratio.is_finite())).unwrap_or(1.0);
        for shift in &mut detected.shifts {
            (shift.before, shift.after) = (shift.before * factor, shift.after * factor);
        }
    }
    found
}

fn median(values: &[f64]) -> f64 {
    Stat::Median.of(values).unwrap_or(0.0)
}

/// The median of the `sorted` values but one, which is `own`.
pub fn median_of_others(sorted: &[f64], own: f64) -> Option<f64> {
    let skipped = sorted.partition_point(|value| *value < own);
    let other = |at: usize| sorted[at + usize::from(at >= skipped)];
    let last = sorted.len().checked_sub(2)?;
    Some((other(last / 2) + other(last.div_ceil(2))) / 2.0)
}

/// Each value, divided by how far the other hosts were from their usual levels in that run.
fn without_what_is_shared(tracks: &[Track]) -> Vec<Vec<f64>> {
    let usual = |track: &Track| median(&Vec::from_iter(track.iter().map(|(_, value)| *value)));
    let levels = Vec::from_iter(tracks.iter().map(usual));
    let mut shares: HashMap<usize, Vec<f64>> = HashMap::new();
    for (track, level) in tracks.iter().zip(&levels).filter(|(_, level)| **level > 0.0) {
        for (run, value) in track {
            shares.entry(*run).or_default().push(value / level);
        }
    }
    shares.values_mut().for_each(|shares| shares.sort_by(f64::total_cmp));
    let apart = |(track, level): (&Track, &f64)| {
        // For a run of this host alone, the others are as they were last seen.
        let mut shared = 1.0;
        Vec::from_iter(track.iter().map(|(run, value)| {
            let of_run = shares.get(run).filter(|_| *level > 0.0);
            let of_others = of_run.and_then(|all| median_of_others(all, value / level));
            shared = of_others.filter(|share| *share > 0.0).unwrap_or(shared);
            value / shared
        }))
    };
    tracks.iter().zip(&levels).map(apart).collect()
}

/// How far each run is beyond both of its neighbours. A step has no such run.
fn spikes(values: &[f64]) -> Vec<f64> {
    let spike = |runs: &[f64]| {
        let (left, right) = (runs[1] - runs[0], runs[1] - runs[2]);
        if left * right > 0.0 { left.abs().min(right.abs()) } else { 0.0 }
    };
    values.windows(3).map(spike).collect()
}

/// One figure of one host, on a scale where equal fractions are equal distances.
struct HostFigure<'a> {
    own: Vec<f64>,
    /// Without what the other hosts share.
    apart: Vec<f64>,
    scale: Transform,
    noise: f64,
    /// Those of all hosts, the smallest first.
    spikes: &'a [f64],
    within: f64,
}

impl HostFigure<'_> {
    /// Takes back the weakest shift until all that are left have the `needed` evidence.
    fn prune(&self, shifts: &mut Vec<Shift>, needed: f64) {
        loop {
            let starts = shifts.iter().map(|shift| shift.run);
            let edges = Vec::from_iter([0].into_iter().chain(starts).chain([self.own.len()]));
            let mut weights = Vec::new();
            for (shift, edges) in shifts.iter_mut().zip(edges.windows(3)) {
                let level = |from, to| self.scale.undo(median(&self.apart[from..to]));
                shift.before = level(edges[0], edges[1]);
                if shift.shape == Shape::Step {
                    shift.after = level(edges[1], edges[2]);
                }
                weights.push(self.evidence(shift, edges[0], edges[2]));
            }
            match weights.into_iter().enumerate().min_by(|a, b| a.1.total_cmp(&b.1)) {
                Some((weakest, weight)) if weight < needed => shifts.remove(weakest),
                _ => return,
            };
        }
    }

    /// The logarithm of how much likelier these runs are with the shift than at any one level.
    fn evidence(&self, shift: &Shift, from: usize, to: usize) -> f64 {
        if shift.size().abs() <= self.within || !self.has_moved_itself(shift, from, to) {
            return 0.0;
        }
        let [before, after] = [shift.before, shift.after].map(|level| self.scale.apply(level));
        let smaller = self.spikes.partition_point(|size| *size < (after - before).abs() / 2.0);
        // A run tells little if lone runs often go as far, as those of a rounded figure do.
        // A figure that shows no noise may be such a one, also if a small fleet has seen none yet.
        let unseen = if noise_from_differences(&self.apart) > LEAST_NOISE { 0.0 } else { 0.5 };
        let often = ((self.spikes.len() - smaller) as f64 + unseen) / self.spikes.len() as f64;
        let misfit = |level: &dyn Fn(usize) -> f64| -> f64 {
            let distances = (from..to).map(|at| (self.apart[at] - level(at)) / self.noise);
            // Student's t with three degrees of freedom.
            distances.map(|it| -((1.0 + it * it / 3.0).powi(-2) + often).ln()).sum()
        };
        let progress = |at: usize| match shift.shape {
            Shape::Step => f64::from(at >= shift.run),
            Shape::Drift => (at + 1).saturating_sub(shift.run) as f64 / (to - shift.run) as f64,
        };
        let levels = [before, after, median(&self.apart[from..to])];
        let steady = levels.map(|level| misfit(&|_| level)).into_iter().fold(f64::MAX, f64::min);
        steady - misfit(&|at| before + (after - before) * progress(at))
    }

    /// A host that has stayed where it was has not changed, whatever the others have done.
    fn has_moved_itself(&self, shift: &Shift, from: usize, to: usize) -> bool {
        let size = self.scale.apply(shift.after) - self.scale.apply(shift.before);
        let (before, after) = (&self.own[from..shift.run], &self.own[shift.run..to]);
        let near_before = &before[before.len().saturating_sub(NEAR)..];
        let near_after = match shift.shape {
            Shape::Step => &after[..after.len().min(NEAR)],
            Shape::Drift => &after[after.len().saturating_sub(NEAR)..],
        };
        let has_moved = |(old, new)| (median(new) - median(old)) / size > 0.5;
        [(before, after), (near_before, near_after)].into_iter().any(has_moved)
    }
}
