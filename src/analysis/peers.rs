//! Which figures are worse than their peers'. The `peers` gate, a fleet's outliers and the report's
//! plots all ask here. `docs/verdict.md` gives the reasons for the rules.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::pairs;
use crate::model::{Better, Cell, KeyRole, Metric, Stat};
use crate::table::{Row, Table, units};

/// Without a limit from the user, how much worse than it should be a figure is when it is named.
pub const USUAL_LIMIT: f64 = 0.05;
/// And by at least how many standard deviations of its peers, so that a noisy figure names nobody.
const DEVIATIONS: f64 = 5.0;
/// Fewer peers than this say too little of their scatter.
const ENOUGH_FOR_SCATTER: usize = 6;
/// From the median absolute deviation to the standard deviation, for normal noise.
const MAD_TO_DEVIATION: f64 = 1.4826;
/// By how many of their own standard deviations two groups lie apart when they are clearly separate.
/// The halves of one normal distribution lie 2.7 apart, and those of a uniform one 3.5.
const SEPARATION: f64 = 4.0;
/// How much better than the median a figure is that casts doubt on all the others, however they scatter.
const FAR_AHEAD: f64 = 0.25;
/// A time of 0 is no rounding if a peer takes so many of its units.
const LONG_TIME: f64 = 5.0;

#[derive(Clone, Copy)]
pub struct Rule {
    /// The user's limit, which holds however noisy the figure is.
    pub within: Option<f64>,
    pub of_two: TwoPeers,
}

/// What each of only two peers is judged against.
#[derive(Clone, Copy, PartialEq)]
pub enum TwoPeers {
    Better,
    Midpoint,
}

/// One metric of one row, beside its peers.
pub struct Standing {
    pub row: usize,
    pub metric: usize,
    /// A figure that one of the good peers has, from the middle of them.
    pub usual: f64,
    pub rank: Rank,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rank {
    /// Worse by more than the limit, or absent.
    Behind,
    Level,
    /// One of a few that are clearly better than all the others.
    Ahead,
}

/// So that a figure exactly at the limit passes, whatever the rounding.
pub fn exceeds(shortfall: f64, within: f64) -> bool {
    shortfall > within + 1e-12
}

/// The positions of the rows that are peers: those of one GPU model that agree in the `shared` keys.
pub fn groups(table: &Table, shared: &[usize]) -> Vec<Vec<usize>> {
    let mut groups: IndexMap<_, Vec<usize>, RandomState> = IndexMap::default();
    for (index, row) in table.rows.iter().enumerate().filter(|(_, row)| row.samples > 0) {
        let keys: Vec<&Cell> = shared.iter().map(|key| &row.keys[*key]).collect();
        groups.entry((&row.gpu_model, keys)).or_default().push(index);
    }
    groups.into_values().collect()
}

/// Where each figure stands that has a peer.
pub fn standings(table: &Table, shared: &[usize], rule: Rule) -> Vec<Standing> {
    let hosts_key = table.key_with(KeyRole::Hosts).filter(|key| !shared.contains(key));
    // Among very many figures, noise alone reaches further.
    let figures = (table.rows.len() * table.heading.metrics.len()) as f64;
    let deviations = DEVIATIONS.max((2.0 * figures.ln()).sqrt() + 1.0);

    let mut standings = Vec::new();
    for group in groups(table, shared).iter().filter(|group| group.len() > 1) {
        let rows: Vec<&Row> = group.iter().map(|row| &table.rows[*row]).collect();
        let dead = dead_rows(&rows, &table.heading.metrics);
        for (position, metric) in table.heading.metrics.iter().enumerate() {
            let living = rows.iter().zip(&dead).filter(|(_, dead)| dead.is_empty());
            let mut peers: Vec<&Row> = living.map(|(row, _)| *row).collect();
            if peers.iter().all(|row| row.values[position].is_empty()) {
                peers.clone_from(&rows);
            }
            if let Some(key) = hosts_key.filter(|_| metric.better.is_some() && rows.len() > 2) {
                peers = pairs::among_better_hosts(peers, key, position, metric);
            }
            let judge = Judge { metric, rule, deviations, noise: noise(&peers, position) };
            let values: Vec<f64> = peers.iter().filter_map(|row| row.median(position)).collect();
            let Some(standard) = judge.standard(values, rows.len()) else { continue };
            for (index, row) in rows.iter().enumerate() {
                let rank = match row.median(position) {
                    Some(value) if !dead[index].contains(&position) => judge.rank(value, &standard),
                    _ => Rank::Behind,
                };
                let usual = standard.usual;
                standings.push(Standing { row: group[index], metric: position, usual, rank });
            }
        }
    }
    standings
}

/// For each row, the rates and times that are 0 in it and not in all of its peers. However many such rows
/// there are, they are no measure for the others.
fn dead_rows(rows: &[&Row], metrics: &[Metric]) -> Vec<Vec<usize>> {
    let mut dead = vec![Vec::new(); rows.len()];
    for (position, metric) in metrics.iter().enumerate() {
        let is_time = metric.unit.as_deref().and_then(units::direction) == Some(Better::Lower);
        let is_alive = |value: &f64| match metric.better {
            Some(Better::Higher) => *value > 0.0 && !is_rounding(*value, 0.0),
            Some(Better::Lower) => is_time && *value >= LONG_TIME,
            None => false,
        };
        let figures: Vec<Option<f64>> = rows.iter().map(|row| row.median(position)).collect();
        if figures.iter().flatten().any(is_alive) {
            for index in (0..rows.len()).filter(|index| figures[*index] == Some(0.0)) {
                dead[index].push(position);
            }
        }
    }
    dead
}

/// Whether two figures that were printed with two decimals differ by no more than the last digit, as
/// the bandwidths of tiny messages do.
pub fn is_rounding(a: f64, b: f64) -> bool {
    // The median of an even number of them can end in a half.
    let has_two_decimals = |value: f64| (value * 200.0 - (value * 200.0).round()).abs() < 1e-9;
    has_two_decimals(a) && has_two_decimals(b) && (a - b).abs() < 0.0101
}

/// The standard error that repeats show in a typical row, as a fraction of its figure.
fn noise(rows: &[&Row], metric: usize) -> f64 {
    let error = |row: &&Row| {
        let values = &row.values[metric];
        let error = Stat::Stddev.of(values)? / (values.len() as f64).sqrt();
        Some(error / row.median(metric)?.abs()).filter(|fraction| fraction.is_finite())
    };
    let mut errors: Vec<f64> = rows.iter().filter_map(error).collect();
    errors.sort_by(f64::total_cmp);
    // Of two in the middle the lower, so that a bad peer's own noise is no excuse for it.
    errors.get(errors.len().saturating_sub(1) / 2).copied().unwrap_or(0.0)
}

/// What the figures of some peers are judged against.
struct Standard {
    median: f64,
    usual: f64,
    /// The shortfall beyond which a figure is behind.
    limit: f64,
    /// The worst figure of a small group that is clearly better than the rest.
    ahead_from: Option<f64>,
}

struct Judge<'a> {
    metric: &'a Metric,
    rule: Rule,
    deviations: f64,
    noise: f64,
}

impl Judge<'_> {
    /// `peers` counts those without a value too.
    fn standard(&self, mut values: Vec<f64>, peers: usize) -> Option<Standard> {
        values.sort_by(f64::total_cmp);
        if self.metric.better == Some(Better::Higher) {
            values.reverse();
        }
        let (mut good, mut gap, mut ahead_from) = (values.as_slice(), None, None);
        while let Some(better) = self.clear_split(good, values.len()) {
            if is_large_enough(better, values.len()) {
                gap = Some(f64::midpoint(good[better - 1], good[better]));
                good = &good[..better];
            } else {
                ahead_from = Some(good[better - 1]);
                good = &good[better..];
            }
        }
        let usual = *good.get(good.len().checked_sub(1)? / 2)?;
        let is_against_better =
            peers == 2 && self.rule.of_two == TwoPeers::Better && self.metric.better.is_some();
        let median = if is_against_better { usual } else { Stat::Median.of(good)? };
        let limit = self.rule.within.unwrap_or_else(|| {
            let by_scatter = self.least_difference().max(self.deviations * scatter(good, median));
            // Whatever lies in the worse group is named.
            gap.map_or(by_scatter, |gap| by_scatter.min(self.metric.shortfall(gap, median)))
        });
        Some(Standard { median, usual, limit, ahead_from })
    }

    fn rank(&self, value: f64, standard: &Standard) -> Rank {
        let is_last_digit = self.rule.within.is_none() && is_rounding(value, standard.usual);
        let shortfall = self.metric.shortfall(value, standard.median);
        let is_far_ahead =
            -shortfall > FAR_AHEAD.max(standard.limit) && !is_rounding(value, standard.usual);
        if exceeds(shortfall, standard.limit) && !is_last_digit {
            Rank::Behind
        } else if is_far_ahead
            || standard.ahead_from.is_some_and(|from| self.metric.shortfall(value, from) <= 0.0)
        {
            Rank::Ahead
        } else {
            Rank::Level
        }
    }

    /// The smallest difference that is worth naming.
    fn least_difference(&self) -> f64 {
        self.rule.within.unwrap_or(USUAL_LIMIT.max(self.deviations * self.noise))
    }

    /// How many of `values`, which have the best first, form a group that is clearly better than the rest.
    fn clear_split(&self, values: &[f64], all: usize) -> Option<usize> {
        if self.metric.better.is_none() || values.len() < 3 {
            return None;
        }
        let least = self.least_difference();
        let is_apart = |worse: f64, better: f64, by: f64| {
            exceeds(self.metric.shortfall(worse, better), by) && !is_rounding(worse, better)
        };
        let (size, deviation) = tightest_split(values);
        let (better, worse) =
            (Stat::Median.of(&values[..size])?, Stat::Median.of(&values[size..])?);
        if is_apart(worse, better, least) && (better - worse).abs() >= SEPARATION * deviation {
            return Some(size);
        }
        // Faulty peers need not agree with one another, as long as the good ones do.
        let tight = values.iter().take_while(|value| !is_apart(**value, values[0], least)).count();
        let has_wide_gap =
            values.get(tight).is_some_and(|next| is_apart(*next, values[tight - 1], 3.0 * least));
        (has_wide_gap && is_large_enough(tight, all)).then_some(tight)
    }
}

/// Whether a better group of this size is the measure for all.
fn is_large_enough(size: usize, all: usize) -> bool {
    size >= 2 && 4 * size >= all
}

/// Where to cut three or more sorted values so that each part is as tight as it can be, and the standard
/// deviation within the parts.
fn tightest_split(values: &[f64]) -> (usize, f64) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let total: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    let (mut best, mut most_explained, mut sum) = (1, 0.0, 0.0);
    for size in 1..values.len() {
        sum += values[size - 1] - mean;
        let explained = sum * sum * count / (size as f64 * (count - size as f64));
        if explained > most_explained {
            (best, most_explained) = (size, explained);
        }
    }
    (best, ((total - most_explained).max(0.0) / (count - 2.0)).sqrt())
}

/// The values' standard deviation as a fraction of their median, unmoved by the outliers themselves.
fn scatter(values: &[f64], median: f64) -> f64 {
    let distances: Vec<f64> = values.iter().map(|value| (value - median).abs()).collect();
    let typical = Stat::Median.of(&distances).filter(|_| values.len() >= ENOUGH_FOR_SCATTER);
    let fraction = typical.map(|distance| MAD_TO_DEVIATION * distance / median.abs());
    fraction.filter(|fraction| fraction.is_finite()).unwrap_or(0.0)
}
