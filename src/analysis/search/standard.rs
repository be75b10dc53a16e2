//! Which trials are bad: those that failed, missed a gate, or are slower than the pairs of their class.

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use super::evidence::Edge;
use super::layout::{Class, Host, Layout};
use crate::analysis::groups::grouped;
use crate::analysis::noise::{FEWEST_ROWS, LARGE_GAP, Noise, exceeds, is_rounding};
use crate::model::{Better, Stat, Trial, TrialFigure};

/// Figures that are no further than this behind the best count towards the standard.
const NEAR_THE_BEST: f64 = 0.15;
/// How often noise alone may make a pair slow in one search. It is low, as the noise is only estimated.
const NEEDLESS_ROUNDS: f64 = 1e-5;
/// A loss of this size is bad, however noisy the figures are.
const PLAIN_LOSS: f64 = 1.0 / 3.0;

/// The NIC that some rows are of. The rows without one are a rail of their own.
pub type Rail = Option<String>;

#[derive(Default)]
pub struct Judged {
    pub rails: IndexMap<Rail, Vec<Edge>>,
    pub slow: Vec<Slow>,
    /// Each trial that lacks a figure that half of the hosts have, with an example of that figure.
    pub lacking: Vec<(usize, TrialFigure)>,
    /// By a figure's name, what is usual in each class.
    pub standards: IndexMap<String, Vec<(Class, f64)>>,
}

pub struct Slow {
    pub trial: usize,
    /// Its position among the trial's figures.
    pub figure: usize,
    pub standard: f64,
}

/// A trial that counts, by its position, and its hosts.
pub type Counted = (usize, [Host; 2]);

/// `within` is the user's limit, which holds however noisy the figures are.
pub fn judge(
    layout: &Layout,
    trials: &[Trial],
    counted: &[Counted],
    within: Option<f64>,
) -> Judged {
    let mut judged = Judged::default();
    let mut peers = IndexMap::<_, Vec<(usize, usize)>, RandomState>::default();
    let measured = counted.iter().filter(|(trial, _)| !trials[*trial].has_failed);
    for &(trial, pair) in measured.clone() {
        let class = layout.class(pair);
        for (position, figure) in trials[trial].figures.iter().enumerate() {
            peers.entry((figure.name.as_str(), class)).or_default().push((trial, position));
        }
    }
    let count = peers.values().map(Vec::len).sum();
    // By the GPU models and the name: an example of the figure, and the trials that have it.
    let mut known = IndexMap::<_, (&TrialFigure, Vec<usize>)>::new();
    for ((name, class), members) in &peers {
        let figures =
            Vec::from_iter(members.iter().map(|(trial, at)| &trials[*trial].figures[*at]));
        let (standard, limit) = standard_and_limit(&figures, count);
        for (&(trial, figure), own) in members.iter().zip(&figures) {
            let is_behind = exceeds(loss(own, standard), within.unwrap_or(limit));
            if is_behind && !is_rounding(own.value, standard) {
                judged.slow.push(Slow { trial, figure, standard });
            }
        }
        judged.standards.entry(name.to_string()).or_default().push((*class, standard));
        let (_, having) =
            known.entry((class.gpu_models, *name)).or_insert((figures[0], Vec::new()));
        having.extend(members.iter().map(|(trial, _)| *trial));
    }

    let measured = grouped(measured.map(|&(trial, pair)| (layout.class(pair).gpu_models, trial)));
    // Hosts are counted and not pairs, as a third of the hosts are in over half of the pairs.
    let hosts_in = |some: &[usize]| {
        let names = some.iter().flat_map(|trial| trials[*trial].hosts.names());
        IndexSet::<_, RandomState>::from_iter(names).len()
    };
    let measured =
        IndexMap::<_, _>::from_iter(measured.iter().map(|(of, all)| (*of, hosts_in(all))));
    known.retain(|(models, _), (_, having)| {
        let is_usual = 2 * hosts_in(having) >= measured[models];
        is_usual && (having.len() > 1 || measured[models] <= 3)
    });
    let mut slow_rails = vec![Vec::new(); trials.len()];
    for slow in &judged.slow {
        slow_rails[slow.trial].push(&trials[slow.trial].figures[slow.figure].nic);
    }
    for &(trial, ends) in counted {
        let (own, models) = (&trials[trial], layout.class(ends).gpu_models);
        let mut bad = std::mem::take(&mut slow_rails[trial]);
        bad.extend(&own.misses);
        let mut rails = Vec::from_iter(own.figures.iter().map(|figure| &figure.nic));
        for (_, (usual, _)) in known.iter().filter(|((of, _), _)| *of == models) {
            if own.has_failed {
                rails.push(&usual.nic);
            } else if own.figures.iter().all(|figure| figure.name != usual.name) {
                judged.lacking.push((trial, (*usual).clone()));
                bad.push(&usual.nic);
            }
        }
        rails.extend(&bad);
        rails.extend(rails.is_empty().then_some(&None));
        for rail in rails {
            let edges = judged.rails.entry(rail.clone()).or_default();
            if edges.last().is_none_or(|last| last.trial != trial) {
                edges.push(Edge { trial, ends, is_bad: own.has_failed || bad.contains(&rail) });
            }
        }
    }
    judged
}

/// By what fraction a figure is worse than `standard`.
fn loss(figure: &TrialFigure, standard: f64) -> f64 {
    let gain =
        if figure.value == standard { 0.0 } else { (figure.value - standard) / standard.abs() };
    if figure.better == Better::Higher { -gain } else { gain }
}

/// What a good pair gives, and the loss that noise cannot explain in any of `count` figures. Most pairs
/// can be bad, as when one of three switches is, so the standard comes from those near the best.
fn standard_and_limit(figures: &[&TrialFigure], count: usize) -> (f64, f64) {
    let mut values = Vec::from_iter(figures.iter().map(|figure| figure.value));
    values.sort_by(f64::total_cmp);
    if figures[0].better == Better::Higher {
        values.reverse();
    }
    let best = values[values.len() / 8];
    let middle_and_noise = |width: f64| {
        let near = figures.iter().filter(|figure| loss(figure, best) <= width);
        let near = Vec::from_iter(near.map(|figure| figure.value));
        let middle = Stat::Median.of(&near).unwrap_or(best);
        let noise = Noise::from_distances(near.iter().map(|value| value / middle - 1.0));
        (middle, noise.filter(|_| near.len() >= FEWEST_ROWS).map_or(0.0, |it| it.deviation))
    };
    // The second look takes in what the first has cut off of noisy figures.
    let (_, noise) = middle_and_noise(NEAR_THE_BEST);
    let (standard, noise) = middle_and_noise(NEAR_THE_BEST.max(4.0 * noise));
    let deviations = (2.0 * (count as f64 / NEEDLESS_ROUNDS).ln()).sqrt();
    (standard, (deviations * noise).clamp(LARGE_GAP, PLAIN_LOSS))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::random::Random;

    #[test]
    fn the_limit_rises_with_the_noise_and_the_standard_holds_if_most_pairs_are_slow() {
        let with_noise = |noise: f64| {
            let mut random = Random(1);
            let figure = |at| {
                let value =
                    if at % 3 == 0 { 100.0 } else { 30.0 } * (1.0 + noise * random.normal());
                TrialFigure { name: String::new(), nic: None, value, better: Better::Higher }
            };
            let figures = Vec::from_iter((0..600).map(figure));
            standard_and_limit(&Vec::from_iter(&figures), figures.len())
        };
        let [(standard, quiet), (_, noisy), (_, wild)] = [0.01, 0.04, 0.15].map(with_noise);
        assert!((standard - 100.0).abs() < 1.0, "{standard}");
        assert!(quiet == LARGE_GAP && (0.2..0.3).contains(&noisy) && wild == PLAIN_LOSS, "{noisy}");
    }
}
