//! Looks for a bad switch among the findings of a step that has measured every pair.

use indexmap::{IndexMap, IndexSet};

use super::evidence::{Cause, Edge};
use super::layout::Layout;
use super::standard::Rail;
use super::state::Blame;
use super::trials::rail_of;
use super::{explain, words};
use crate::analysis::finding::{Finding, Kind};
use crate::analysis::peers::pairs;
use crate::model::{HostGroup, Topology};

/// As [`pairs::assign`], which gets only the pairs that no switch explains.
pub fn assign(
    mut findings: Vec<Finding>,
    tried: &IndexSet<HostGroup>,
    topology: &Topology,
) -> Vec<Finding> {
    let trial_of = |finding: &Finding| {
        let is_of_pair = finding.kind.is_of_figures() || finding.kind == Kind::StepFailed;
        let trial = tried.get_index_of(finding.group.as_ref()?)?;
        (is_of_pair && finding.is_serious()).then_some(trial)
    };
    let mut bad_by_rail = IndexMap::<Rail, IndexSet<usize>>::new();
    for finding in &findings {
        if let Some(trial) = trial_of(finding) {
            bad_by_rail.entry(rail_of(&finding.part)).or_default().insert(trial);
        }
    }
    // If all are bad, no switch is to blame more than another.
    bad_by_rail.retain(|_, bad| bad.len() < tried.len());

    let layout = Layout::new(tried.iter().flat_map(HostGroup::names), topology);
    let mut by_cause = IndexMap::<Cause, (Vec<Rail>, Vec<Edge>, Vec<Finding>)>::new();
    for (rail, bad) in &bad_by_rail {
        let edge = |(trial, group)| {
            Some(Edge { trial, ends: layout.pair(group)?, is_bad: bad.contains(&trial) })
        };
        let edges = tried.iter().enumerate().filter_map(edge).collect();
        for culprit in explain::by_sets(&layout, edges).culprits {
            let own = IndexSet::<usize>::from_iter(culprit.edges.iter().map(|edge| edge.trial));
            let is_evidence = |it: &mut Finding| {
                rail_of(&it.part) == *rail && trial_of(it).is_some_and(|trial| own.contains(&trial))
            };
            let (rails, edges, evidence) = by_cause.entry(culprit.cause).or_default();
            rails.push(rail.clone());
            edges.extend(culprit.edges);
            evidence.extend(findings.extract_if(.., is_evidence));
        }
    }
    let (mut of_switches, mut rest) = (Vec::new(), tried.clone());
    for (cause, (mut rails, edges, evidence)) in by_cause {
        edges.iter().for_each(|edge| _ = rest.swap_remove(&tried[edge.trial]));
        let rail = if rails.len() == 1 { rails.remove(0) } else { None };
        of_switches.extend(words::findings(&layout, &Blame { cause, rail, edges }, evidence));
    }
    [of_switches, pairs::assign(findings, &rest)].concat()
}
