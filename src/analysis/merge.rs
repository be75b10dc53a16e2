//! Makes one finding of the many figures that one fault touches.

use std::cmp::Reverse;
use std::hash::Hash;

use super::finding::{Finding, Kind};
use super::groups::{grouped, grouped_by};
use crate::table::Table;

/// One finding for several of one fault. The most serious leads; among equals, one in the metric at
/// the position `main`, and then the largest.
pub fn merged(all: Vec<Finding>, main: Option<usize>) -> Option<Finding> {
    // Two gates can judge the same figure.
    let mut figures = std::collections::HashSet::new();
    let mut touched = 0;
    for finding in &all {
        let figure = finding.figure.as_ref();
        let is_new =
            figure.is_none_or(|it| figures.insert((it.position, Vec::from_iter(it.keys.values()))));
        touched += usize::from(is_new) + finding.others;
    }
    let rank = |finding: &Finding| {
        let is_main = finding.figure.as_ref().is_some_and(|figure| Some(figure.position) == main);
        // A figure that has sunk is also behind its peers, but that it sank says more.
        (finding.verdict(), is_main, finding.kind == Kind::Sinking)
    };
    let by_rank = |a: &Finding, b: &Finding| {
        rank(a).cmp(&rank(b)).then(a.shortfall().total_cmp(&b.shortfall()))
    };
    let lead = all.into_iter().rev().max_by(by_rank)?;
    Some(Finding { others: touched - 1, ..lead })
}

/// The findings by the host, pair or part that they are about.
pub fn by_part(all: Vec<Finding>) -> impl Iterator<Item = Vec<Finding>> {
    grouped_by(all, |it| (it.host.clone(), it.group.clone(), it.part.clone())).into_values()
}

/// Of the findings that have one key, and so tell of one fault, the first that is most serious.
pub fn one_for_each_key<K: Hash + Eq>(all: impl IntoIterator<Item = (K, Finding)>) -> Vec<Finding> {
    let most_serious = |same: Vec<Finding>| same.into_iter().min_by_key(|it| Reverse(it.severity));
    grouped(all).into_values().filter_map(most_serious).collect()
}

/// One finding for each host and part, from all that are about the figures of `table`.
pub fn merged_by_part(all: Vec<Finding>, table: &Table) -> Vec<Finding> {
    let (of_figures, others): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|it| it.kind.is_of_figures() && it.is_serious());
    let main = if of_figures.is_empty() { None } else { table.main_metric() };
    by_part(of_figures).filter_map(|all| merged(all, main)).chain(others).collect()
}
