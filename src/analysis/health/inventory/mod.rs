//! Holds each host's inventory against its `[spec]` and against its peers.

mod host;
mod peers;

use std::collections::HashSet;

use itertools::Itertools;

use crate::analysis::finding::{Finding, Kind};
use crate::analysis::machine::Machine;
use crate::model::inventory::{FIELDS, Field};
use host::{Host, about, one_if_of_all};

/// `known` are the findings of the checks. A part that they have named is not named again.
pub fn judge(machines: &[Machine], known: &[Finding]) -> Vec<Finding> {
    let mut hosts = Vec::new();
    for machine in machines {
        // A broken driver tells nothing of the GPUs, and has a check of its own.
        let answered = machine.health().filter(|(_, health)| health.before.driver.error.is_none());
        hosts.extend(answered.map(|(run, health)| Host { name: machine.name, run, health }));
    }
    let is_telling = |it: &&Finding| it.kind == Kind::Health && it.can_slow && it.is_serious();
    let named: HashSet<_> =
        known.iter().filter(is_telling).map(|it| (&it.host, &it.part)).collect();

    let mut findings = Vec::from_iter(hosts.iter().filter_map(unread_by_spec));
    findings.extend(peers::without_gpus(&hosts));
    for field in FIELDS {
        let missed = Vec::from_iter(hosts.iter().flat_map(|host| unlike_spec(host, field)));
        let mut unlike = peers::find(field, &hosts);
        unlike.retain(|it| missed.iter().all(|miss| miss.host != it.host));
        if field.check.is_some() {
            unlike.retain(|it| it.part.is_none() || !named.contains(&(&it.host, &it.part)));
        }
        findings.extend(missed.into_iter().chain(unlike));
    }
    findings
}

fn unlike_spec(host: &Host, field: &'static Field) -> Vec<Finding> {
    let lines = Vec::from_iter(host.health.spec.iter().filter(|it| it.field == field.name));
    if lines.is_empty() {
        return Vec::new();
    }
    let entries = field.entries(host.run);
    let misses = entries.iter().filter_map(|entry| {
        let wanted = lines.iter().find(|line| !line.is_met_by(field, &entry.value))?.wanted(field);
        let evidence = format!("{}, where the spec has {wanted}", field.describe(&entry.value));
        Some(about(Finding::fault(Kind::UnlikeSpec, evidence), host, field, entry))
    });
    let misses = misses.map(|miss| Finding { cause: Some("Not as ordered".to_owned()), ..miss });
    one_if_of_all(misses.collect(), entries.len())
}

/// What cannot be read is not known to be as ordered.
fn unread_by_spec(host: &Host) -> Option<Finding> {
    let names = host.health.spec.iter().map(|wanted| wanted.field.as_str());
    let is_unread = |name: &&str| Field::named(name).is_none_or(|it| !it.is_told_in_full(host.run));
    let unread = Vec::from_iter(names.filter(is_unread).unique());
    let names = unread.join(", ");
    let evidence =
        format!("the spec has {names}, which this host or one of its parts does not tell");
    let finding = Finding::suspect(Kind::NotMeasured, evidence).on_host(host.name);
    let action = "Check that it has these parts, and that this user may read them";
    (!unread.is_empty()).then(|| finding.action(action))
}
