//! Gives each figure its verdict, allowing for how many there are. `docs/comparing.md` gives the
//! reasons for the rules.

use foldhash::HashMap;

use super::estimate::{self, Estimate, TAIL};
use super::{Compared, Comparison, FIGURES_FOR_A_THREAD, Figure, MOST_REPEATS, Verdict, is_beyond};
use crate::process::thread;

pub struct Judge<'a> {
    comparison: &'a Comparison,
    /// How many figures have an interval.
    tests: usize,
    /// The largest chance that is a discovery, for `Worse` and for `Better`. Each has its own, so
    /// that true gains make no false loss easier to find.
    limits: HashMap<Verdict, f64>,
    /// The largest relative error, by the positions of a table and a metric.
    noisiest: HashMap<(usize, usize), f64>,
}

/// The tails of the noise in which a figure would seem to lean as it does.
fn tails(table: &Compared, figure: &Figure) -> f64 {
    if table.heading.metrics[figure.metric].better.is_some() { 1.0 } else { 2.0 }
}

fn chance(table: &Compared, figure: &Figure) -> Option<f64> {
    Some(figure.chance? * tails(table, figure))
}

impl<'a> Judge<'a> {
    pub fn of(comparison: &'a Comparison) -> Judge<'a> {
        let tests = comparison.figures().filter(|(_, figure)| figure.interval.is_some()).count();
        let limits = [Verdict::Worse, Verdict::Better].into_iter().filter_map(|verdict| {
            let chances = comparison
                .figures()
                .filter(|(table, figure)| figure.leaning(&table.heading) == Some(verdict))
                .filter_map(|(table, figure)| chance(table, figure));
            Some((verdict, estimate::discovery_limit(chances.collect(), tests)?))
        });
        let mut noisiest = HashMap::default();
        for (position, table) in comparison.tables.iter().enumerate() {
            for figure in &table.figures {
                if let Some(error) = figure.estimate.as_ref().and_then(Estimate::relative_error) {
                    let most = noisiest.entry((position, figure.metric)).or_insert(error);
                    *most = error.max(*most);
                }
            }
        }
        Judge { comparison, tests, limits: limits.collect(), noisiest }
    }

    /// For each figure in turn, its verdict, and the repeats that would settle an inconclusive one.
    pub fn verdicts(&self) -> Vec<(Verdict, Option<u32>)> {
        let mut verdicts = Vec::new();
        for (position, table) in self.comparison.tables.iter().enumerate() {
            let chunks = thread::map_chunks(&table.figures, FIGURES_FOR_A_THREAD, |figures| {
                Vec::from_iter(figures.iter().map(|figure| self.verdict(position, figure)))
            });
            verdicts.extend(chunks.flatten());
        }
        verdicts
    }

    fn verdict(&self, position: usize, figure: &Figure) -> (Verdict, Option<u32>) {
        let (table, within) = (&self.comparison.tables[position], self.comparison.within);
        let (Some(estimate), Some(leaning)) = (&figure.estimate, figure.leaning(&table.heading))
        else {
            return (figure.verdict, None);
        };
        if !is_beyond(estimate.change(), within) {
            return if figure.interval.iter().flatten().any(|end| is_beyond(*end, within)) {
                (Verdict::Inconclusive, Some(estimate.repeats_to_bound(within, MOST_REPEATS)))
            } else {
                (Verdict::Same, None)
            };
        }
        let (limit, tails) = (self.limits.get(&leaning).copied(), tails(table, figure));
        // Two executions say so little of their own noise that even a halving may be no discovery.
        // But a change that the noisiest of its fellow rows could not explain is not one of many.
        let is_gross = || {
            let error = self.noisiest.get(&(position, figure.metric));
            let chance = error.and_then(|error| estimate.chance_beyond(within, *error));
            chance.is_some_and(|chance| chance * tails <= TAIL / self.noisiest.len() as f64)
        };
        if chance(table, figure).is_none_or(|own| Some(own) <= limit || own <= TAIL && is_gross()) {
            return (leaning, None);
        }
        let level = limit.unwrap_or(0.0).max(TAIL / self.tests as f64) / tails;
        (Verdict::Inconclusive, Some(estimate.repeats_to_confirm(level, MOST_REPEATS)))
    }
}
