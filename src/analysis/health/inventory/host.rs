//! A host whose inventory is judged, and the findings about its parts.

use crate::analysis::finding::Finding;
use crate::analysis::groups::grouped_by;
use crate::analysis::part::Part;
use crate::model::inventory::{Entry, Field, Owner, Weight};
use crate::model::{Health, Run};

pub(super) struct Host<'a> {
    pub name: &'a str,
    pub run: &'a Run,
    pub health: &'a Health,
}

/// Gives a finding its host and its part, and what to do about that field.
pub(super) fn about(finding: Finding, host: &Host, field: &Field, entry: &Entry) -> Finding {
    let part = match entry.owner {
        Owner::Host => None,
        Owner::Gpu(gpu) => Some(Part::Gpu(gpu.into())),
        Owner::Nic(nic) => Some(Part::Nic(nic.nic.label())),
    };
    let check = host.health.checks.iter().find(|check| Some(&*check.name) == field.check);
    Finding {
        can_slow: part.is_some() && field.weight != Weight::Harmless,
        cannot_slow: check.map(|check| check.cannot_slow.clone()).unwrap_or_default(),
        part,
        ..finding.on_host(host.name).because(field.cause).action(field.action)
    }
}

/// What holds for all of a host's several parts is one finding, of the host.
pub(super) fn one_if_of_all(findings: Vec<Finding>, parts: usize) -> Vec<Finding> {
    let mut kept = Vec::new();
    for (evidence, mut same) in grouped_by(findings, |finding| finding.evidence.clone()) {
        if parts > 1 && same.len() == parts {
            let noun = if same[0].gpu().is_some() { "GPUs" } else { "ports" };
            let evidence = format!("all {parts} {noun}: {evidence}");
            same = vec![Finding { part: None, evidence, ..same.swap_remove(0) }];
        }
        kept.extend(same);
    }
    kept
}
