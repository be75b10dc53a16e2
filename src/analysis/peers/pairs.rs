//! From what went wrong between hosts to the host, or the link, that is at fault.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use crate::analysis::finding::Finding;
use crate::analysis::groups::{grouped, grouped_by};
use crate::analysis::merge;
use crate::analysis::part::Part;
use crate::hostlist::brief;
use crate::model::{Better, HostGroup, Metric, Stat};
use crate::table::Row;

/// The pairs of which both hosts are in the better half. The median of all pairs is no measure, as a
/// few bad hosts are in most of them: two of four are in five of six. Where neither way is better, the
/// hosts that are most like the others count.
pub fn among_better_hosts<'a>(
    rows: Vec<&'a Row>,
    key: usize,
    position: usize,
    metric: &Metric,
) -> Vec<&'a Row> {
    let mut by_host: IndexMap<String, Vec<f64>> = IndexMap::new();
    for row in &rows {
        for host in HostGroup::from_cell(&row.keys[key]).0 {
            by_host.entry(host).or_default().extend(row.median(position));
        }
    }
    let mut ranked = IndexMap::new();
    for (host, values) in by_host {
        ranked.extend(Stat::Mean.of(&values).map(|mean| (host, mean)));
    }
    let middle = Stat::Median.over(ranked.values().copied()).unwrap_or_default();
    for mean in ranked.values_mut() {
        *mean = match metric.better {
            Some(Better::Higher) => -*mean,
            Some(Better::Lower) => *mean,
            None => (*mean - middle).abs(),
        };
    }
    ranked.sort_by(|_, a, _, b| a.total_cmp(b));
    ranked.truncate(ranked.len().div_ceil(2).max(2));

    let is_among =
        |row: &&Row| HostGroup::from_cell(&row.keys[key]).names().all(|it| ranked.contains_key(it));
    let better: Vec<&Row> = rows.iter().copied().filter(is_among).collect();
    if better.iter().all(|row| row.values[position].is_empty()) { rows } else { better }
}

/// Gives each finding of a group of hosts to a host. A host that bad pairs have in common takes them
/// all; any other pair is a finding of the link, on both of its hosts. `tried` has the good groups too.
pub fn assign(findings: Vec<Finding>, tried: &IndexSet<HostGroup>) -> Vec<Finding> {
    let (of_groups, mut assigned): (Vec<_>, Vec<_>) =
        findings.into_iter().partition(|it| it.group.is_some());
    // A rail is judged by itself, so that it is the NIC that is named.
    for (part, own) in grouped_by(of_groups, |finding| finding.part.clone()) {
        let bad = grouped(own.into_iter().filter_map(|mut it| Some((it.group.take()?, it))));
        let groups: Vec<&HostGroup> = bad.keys().collect();
        let mut explained = HashSet::new();
        // If all are bad, no host is to blame more than another.
        let common =
            if bad.len() < tried.len() { common_hosts(&groups, tried) } else { Vec::new() };
        for Suspect { host, bad_pairs, all_pairs } in common {
            let mut own = Vec::new();
            for pair in &bad_pairs {
                let others = brief(groups[*pair].names().filter(|name| *name != host));
                let evidence = |it: &Finding| format!("with {others}: {}", it.evidence);
                own.extend(
                    bad[*pair].iter().map(|it| Finding { evidence: evidence(it), ..it.clone() }),
                );
            }
            if let Some(mut lead) = merge::merged(own, None) {
                let bad = bad_pairs.len();
                lead.evidence = format!("bad in {bad} of its {all_pairs} pairs; {}", lead.evidence);
                assigned.push(Finding { others: 0, ..lead.on_host(host) });
            }
            explained.extend(bad_pairs);
        }
        for (_, (group, own)) in
            bad.into_iter().enumerate().filter(|(at, _)| !explained.contains(at))
        {
            let Some(mut lead) = merge::merged(own, None) else { continue };
            if let Some(part) = &part {
                lead.evidence = format!("{part}: {}", lead.evidence);
            }
            lead.part = Some(Part::Link(group.clone()));
            assigned.extend(group.names().map(|host| lead.clone().on_host(host)));
        }
    }
    assigned
}

struct Suspect<'a> {
    host: &'a str,
    /// Their positions among the bad pairs.
    bad_pairs: Vec<usize>,
    all_pairs: usize,
}

/// The hosts that explain `bad`. A host does if it is in at least two of them, and they are most of its pairs.
fn common_hosts<'a>(bad: &[&'a HostGroup], tried: &IndexSet<HostGroup>) -> Vec<Suspect<'a>> {
    let totals = tried.iter().flat_map(HostGroup::names).counts();
    let hosts = bad.iter().enumerate().flat_map(|(at, pair)| pair.names().map(move |it| (it, at)));
    let mut by_host = grouped(hosts);
    by_host.sort_by_cached_key(|_, pairs| std::cmp::Reverse(pairs.len()));

    let mut suspects = Vec::new();
    let mut is_explained = vec![false; bad.len()];
    for (host, bad_pairs) in by_host {
        let all_pairs = totals.get(host).copied().unwrap_or(0).max(bad_pairs.len());
        // Its pairs with a host that is already blamed say nothing of it.
        let open = bad_pairs.iter().filter(|pair| !is_explained[**pair]).count();
        if open >= 2 && 2 * open > all_pairs - (bad_pairs.len() - open) {
            bad_pairs.iter().for_each(|pair| is_explained[*pair] = true);
            suspects.push(Suspect { host, bad_pairs, all_pairs });
        }
    }
    suspects
}
