//! Names the hosts and parts whose inventory is not that of their peers.

use std::cmp::Ordering;

use indexmap::IndexMap;
use itertools::Itertools;

use super::host::{Host, about, one_if_of_all};
use crate::analysis::finding::{Finding, Kind, Severity};
use crate::analysis::part::Part;
use crate::model::inventory::{Entry, Field, Measure, Owner, Peers, Value, Weight};

/// So many hosts of one model show that a single host of another is not meant to be among them.
const LEAST_ALIKE: usize = 3;

struct Held<'a> {
    host: &'a Host<'a>,
    entry: Entry<'a>,
}

pub(super) fn find<'a>(field: &'static Field, hosts: &'a [Host<'a>]) -> Vec<Finding> {
    let mut groups: IndexMap<Vec<String>, Vec<Held>> = IndexMap::new();
    let mut parts = IndexMap::new();
    for host in hosts.iter().filter(|host| is_compared(field, host)) {
        let entries = field.entries(host.run);
        parts.insert(host.name, entries.len());
        for entry in entries {
            groups.entry(group(field, host, entry.owner)).or_default().push(Held { host, entry });
        }
    }
    let mut by_host: IndexMap<&str, Vec<Finding>> = IndexMap::new();
    for peers in groups.values() {
        let Some(usual) = usual(field, peers) else { continue };
        for held in peers.iter().filter(|it| field.compare(&it.entry.value, usual).is_ne()) {
            by_host.entry(held.host.name).or_default().extend(findings(field, held, usual, peers));
        }
    }
    by_host.into_iter().flat_map(|(host, own)| one_if_of_all(own, parts[host])).collect()
}

/// A spec that lists several values of a field, or names a harmless one, has said which differences are wanted.
fn is_compared(field: &Field, host: &Host) -> bool {
    let mut lines = host.health.spec.iter().filter(|line| line.field == field.name);
    let is_left_to_spec = lines.any(|line| {
        field.weight == Weight::Harmless || line.values.len() > 1 && !field.is_number()
    });
    let is_off = field.check.is_some_and(|check| host.health.has_turned_off(check));
    field.peers != Peers::None && !is_off && !is_left_to_spec
}

/// What peers have in common.
fn group(field: &Field, host: &Host, owner: Owner) -> Vec<String> {
    let fact = |name| host.run.text_fact(name).unwrap_or_default().to_owned();
    let (gpu, place) = match owner {
        Owner::Host => (fact("gpu.name"), Vec::new()),
        Owner::Gpu(gpu) => (gpu.device.name.clone(), vec![gpu.device.bus_id.clone()]),
        Owner::Nic(nic) => {
            // Only adapters of one model have the same firmware and rates.
            let model = nic.nic.model.clone().filter(|_| field.name != "nic.model");
            let kind = [model, nic.port.link_layer.clone()].map(Option::unwrap_or_default);
            (fact("gpu.name"), [&kind[..], &[nic.nic.label()]].concat())
        }
    };
    match field.peers {
        Peers::All | Peers::None => Vec::new(),
        Peers::SameGpu => vec![gpu],
        Peers::SameGpuAndCpu => vec![gpu, fact("cpu.model")],
        Peers::SamePlace => [vec![gpu, fact("cpu.model")], place].concat(),
        Peers::Siblings => vec![host.name.to_owned()],
    }
}

/// Of an amount, the highest that at least two peers and a quarter of all reach, so that a loss is found
/// even if half of them have it. Of anything else the most common, and among equals the highest.
fn usual<'a>(field: &Field, peers: &'a [Held]) -> Option<&'a Value> {
    let mut values = Vec::from_iter(peers.iter().map(|held| &held.entry.value));
    values.sort_by(|a, b| a.order(b));
    if field.measure == Measure::Amount {
        let enough = if values.len() == 2 { 1 } else { values.len().div_ceil(4).max(2) };
        return values.into_iter().nth_back(enough - 1);
    }
    let alike = values.chunk_by(|a, b| field.compare(a, b).is_eq());
    alike.max_by_key(|same| same.len()).map(|same| same[same.len() / 2])
}

fn findings(field: &Field, held: &Held, usual: &Value, peers: &[Held]) -> Vec<Finding> {
    let (host, value) = (held.host, &held.entry.value);
    let evidence = format!("{}, where its peers have {}", field.describe(value), field.show(usual));
    let has_more = field.is_number() && value.order(usual) == Ordering::Greater;
    let severity = match field.weight {
        _ if has_more && !host.health.is_uniform => Severity::Note,
        _ if has_more => Severity::Suspect,
        Weight::Fault => Severity::Fault,
        Weight::Suspect => Severity::Suspect,
        Weight::Harmless if host.health.is_uniform || is_stranger(field, held, usual, peers) => {
            Severity::Suspect
        }
        Weight::Harmless => Severity::Note,
    };
    let finding =
        about(Finding::new(Kind::UnlikePeers, severity, evidence), host, field, &held.entry);
    if has_more {
        let action = Some("Check it against what was ordered".to_owned());
        return vec![Finding { cause: None, action, can_slow: false, ..finding }];
    }
    if field.name == "nic.count"
        && let Some(good) = peers.iter().find(|peer| peer.entry.value == *usual)
        && let ports = down_only_on(host, good.host)
        && !ports.is_empty()
    {
        return ports.into_iter().map(|nic| finding.clone().on(Part::Nic(nic)).slowing()).collect();
    }
    vec![finding]
}

/// Whether it is the only host with its GPU model, so that nothing else of it has peers.
fn is_stranger(field: &Field, held: &Held, usual: &Value, peers: &[Held]) -> bool {
    let hosts_with = |value: &Value| {
        let same = peers.iter().filter(|peer| peer.entry.value == *value);
        same.unique_by(|peer| peer.host.name).take(LEAST_ALIKE).count()
    };
    field.peers == Peers::All
        && hosts_with(&held.entry.value) == 1
        && hosts_with(usual) >= LEAST_ALIKE
}

/// The ports that are active on the `good` host, and not on this one.
fn down_only_on(host: &Host, good: &Host) -> Vec<String> {
    let labels = |host: &Host| -> Vec<String> {
        let active = host.health.before.nics.iter().filter(|it| it.port.is_active);
        active.map(|it| it.nic.label()).collect()
    };
    let own = labels(host);
    labels(good).into_iter().filter(|label| !own.contains(label)).collect()
}

/// A host with no GPU has no model to give it peers, so it is held against the hosts with its CPU. That is
/// for a run of checks alone: a recipe that needs a GPU names such a host itself, and another does not mind.
pub(super) fn without_gpus(hosts: &[Host]) -> Vec<Finding> {
    let mut by_cpu: IndexMap<Option<&str>, Vec<Held>> = IndexMap::new();
    for host in hosts.iter().filter(|it| it.run.recipes.iter().all(|recipe| recipe.only_checks)) {
        let value = Value::Number(host.health.before.driver.gpus_on_bus.min(1) as f64);
        let held = Held { host, entry: Entry { owner: Owner::Host, value } };
        by_cpu.entry(host.run.text_fact("cpu.model")).or_default().push(held);
    }
    let count = Field::named("gpu.count").expect("it is a field");
    let mut findings = Vec::new();
    for peers in by_cpu.values() {
        let Some(usual) = usual(count, peers) else { continue };
        for held in peers.iter().filter(|it| it.entry.value.order(usual).is_lt()) {
            let evidence = "no GPU, where hosts with the same CPU have some";
            let finding = Finding::suspect(Kind::UnlikePeers, evidence).on_host(held.host.name);
            let finding = finding.because("Its GPUs are missing from the PCI bus");
            findings.push(finding.action("Power the host off and on"));
        }
    }
    findings
}
