//! Names the hosts and parts that are not set up as their peers are. Peers have the same GPU model.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::checks::part_of;
use crate::analysis::finding::{Finding, Kind, Severity};
use crate::analysis::machine::Machine;
use crate::analysis::part::Part;
use crate::model::{Health, NicHealth, Readings, Run};
use crate::text::count;

struct Host<'a> {
    name: &'a str,
    run: &'a Run,
    health: &'a Health,
    driver: Option<&'a str>,
    readings: &'a Readings,
}

/// One host's or part's value of something of which more is better.
struct Amount<'a> {
    host: &'a str,
    part: Option<Part>,
    value: f64,
}

/// `known` are the findings of the checks. A part that they have named is not named again.
pub fn compare_with_peers(machines: &[Machine], known: &[Finding]) -> Vec<Finding> {
    let mut by_model: IndexMap<Option<&str>, Vec<Host>> = IndexMap::new();
    for machine in machines {
        let Some((run, health)) = machine.health() else { continue };
        if health.before.driver.error.is_none() {
            let host = Host {
                name: machine.name,
                run,
                health,
                driver: run.text_fact("gpu.driver"),
                readings: &health.before,
            };
            by_model.entry(machine.gpu_model()).or_default().push(host);
        }
    }
    let mut findings = without_gpus(&by_model);
    for hosts in by_model.values() {
        findings.extend(drivers(hosts));
        findings.extend(compare_gpus(hosts));
        findings.extend(compare_ports(hosts));
    }
    let is_telling =
        |it: &&Finding| it.kind == Kind::Health && it.can_slow && it.severity > Severity::Note;
    let named: HashSet<_> =
        known.iter().filter(is_telling).map(|it| (&it.host, &it.part)).collect();
    findings.retain(|it| it.part.is_none() || !named.contains(&(&it.host, &it.part)));
    findings
}

/// A host with no GPU has no model to give it peers, so it is held against the hosts with its CPU. That is
/// for a run of checks alone: a recipe that needs a GPU names such a host itself, and another does not mind.
fn without_gpus(by_model: &IndexMap<Option<&str>, Vec<Host>>) -> Vec<Finding> {
    let mut by_cpu: IndexMap<Option<&str>, Vec<Amount>> = IndexMap::new();
    for host in by_model.values().flatten() {
        if host.run.recipes.iter().all(|recipe| recipe.only_checks) {
            let value = host.readings.driver.gpus_on_bus.min(1) as f64;
            let amounts = by_cpu.entry(host.run.text_fact("cpu.model")).or_default();
            amounts.push(Amount { host: host.name, part: None, value });
        }
    }
    let evidence = |_, _| "no GPU, where hosts with the same CPU have some".to_owned();
    let (cause, action) = ("Its GPUs are missing from the PCI bus", "Power the host off and on");
    let all = by_cpu.into_values().flat_map(|amounts| unlike(amounts, evidence, cause, action));
    all.filter(|finding| finding.severity > Severity::Note).collect()
}

/// The highest value that at least two peers and a quarter of all reach. Of two peers, the higher.
fn usual(amounts: &[Amount]) -> Option<f64> {
    let mut values: Vec<f64> = amounts.iter().map(|amount| amount.value).collect();
    values.sort_by(|a, b| b.total_cmp(a));
    let enough = if values.len() == 2 { 1 } else { values.len().div_ceil(4).max(2) };
    values.get(enough - 1).copied()
}

/// A finding for each amount that is not the usual one. `evidence` is given the own and the usual.
fn unlike(
    amounts: Vec<Amount>,
    evidence: fn(f64, f64) -> String,
    cause: &str,
    action: &str,
) -> Vec<Finding> {
    let Some(usual) = usual(&amounts) else { return Vec::new() };
    let mut findings = Vec::new();
    for Amount { host, part, value } in amounts {
        let finding = if value < usual {
            let finding = Finding::suspect(Kind::UnlikePeers, evidence(value, usual));
            Finding { can_slow: part.is_some(), ..finding.because(cause).action(action) }
        } else if value > usual {
            Finding::note(Kind::UnlikePeers, evidence(value, usual))
        } else {
            continue;
        };
        findings.push(Finding { part, ..finding.on_host(host) });
    }
    findings
}

/// The usual driver is the most common one, and among equally common ones the newest.
fn drivers(hosts: &[Host]) -> Vec<Finding> {
    let mut holders: IndexMap<&str, usize> = IndexMap::new();
    for driver in hosts.iter().filter_map(|host| host.driver) {
        *holders.entry(driver).or_default() += 1;
    }
    let numbers = |version: &str| -> Vec<u64> {
        version
            .split(|sign: char| !sign.is_ascii_digit())
            .filter_map(|part| part.parse().ok())
            .collect()
    };
    let usual = holders.iter().max_by_key(|(version, holders)| (**holders, numbers(version)));
    let Some((usual, holders)) = usual else { return Vec::new() };
    let mut findings = Vec::new();
    for host in hosts {
        if let Some(own) = host.driver.filter(|own| own != usual) {
            let evidence = format!("driver {own}, against {usual} on {}", count(*holders, "peer"));
            let age = if numbers(own) < numbers(usual) { "An older" } else { "A newer" };
            let finding =
                Finding::suspect(Kind::UnlikePeers, evidence).because(format!("{age} driver"));
            findings.push(finding.action(format!("Install driver {usual}")).on_host(host.name));
        }
    }
    findings
}

fn compare_gpus(hosts: &[Host]) -> Vec<Finding> {
    let (mut counts, mut limits, mut links) = (Vec::new(), Vec::new(), Vec::new());
    for host in hosts {
        // A GPU that is on the bus and lost has a check of its own.
        counts.push(Amount {
            host: host.name,
            part: None,
            value: host.readings.driver.gpus_on_bus as f64,
        });
        let model = host.readings.gpus.first().map(|gpu| &gpu.device.name);
        // A GPU in MIG mode, or in a host with no NVLink at all, shows no link though nothing is wrong.
        let is_partitioned = host.run.facts.get("gpu.partition").is_some_and(|it| it.is_true());
        let has_links = host.readings.gpus.iter().any(|gpu| gpu.nvlink.active > Some(0));
        let can_be_linked = has_links && !is_partitioned;
        for gpu in host.readings.gpus.iter().filter(|gpu| Some(&gpu.device.name) == model) {
            let amount = |value| Amount { host: host.name, part: Some(part_of(gpu)), value };
            if !host.health.has_turned_off("power_limit") {
                limits.extend(gpu.power.limit_w.map(amount));
            }
            let was_read =
                !gpu.state.is_lost && !gpu.state.has_sensor_error && gpu.state.recovery.is_none();
            match gpu.nvlink.active {
                _ if host.health.has_turned_off("nvlink") => {}
                // It lists its links, and has no bridge on them.
                Some(0) => {}
                Some(active) => links.push(amount(f64::from(active))),
                None => links.extend((can_be_linked && was_read).then(|| amount(0.0))),
            }
        }
    }
    let count_of = |own, usual| format!("{own} GPUs, where its peers have {usual}");
    let limit_of = |own, usual| format!("power limit {own} W, where its peers have {usual} W");
    let links_of = |own, usual| format!("{own} NVLinks are up, where its peers have {usual}");
    let mut findings = unlike(
        counts,
        count_of,
        "A GPU is missing from the PCI bus",
        "Power the host off and on; reseat the GPU if it stays missing",
    );
    findings.extend(unlike(
        limits,
        limit_of,
        "A lower power limit",
        "Give it the limit of its peers",
    ));
    findings.extend(unlike(
        links,
        links_of,
        "NVLink down",
        "Reboot. If it stays down, have the GPU or its baseboard serviced",
    ));
    findings
}

fn compare_ports(hosts: &[Host]) -> Vec<Finding> {
    let active =
        |host: &Host| host.readings.nics.iter().filter(|it| it.port.is_active).count() as f64;
    let counts: Vec<Amount> = hosts
        .iter()
        .filter(|host| !host.health.has_turned_off("port_down"))
        .map(|host| Amount { host: host.name, part: None, value: active(host) })
        .collect();
    let mut rates: IndexMap<_, Vec<Amount>> = IndexMap::new();
    for host in hosts.iter().filter(|host| !host.health.has_turned_off("port_rate")) {
        for nic in host.readings.nics.iter().filter(|it| it.port.is_active) {
            let amount =
                |value| Amount { host: host.name, part: Some(Part::Nic(nic.nic.label())), value };
            let place = (nic.nic.label(), &nic.nic.model, &nic.port.link_layer);
            rates.entry(place).or_default().extend(nic.port.rate_gbps.map(amount));
        }
    }

    let usual_count = usual(&counts);
    let good = hosts.iter().find(|host| Some(active(host)) == usual_count);
    let count_of = |own, usual| format!("{own} active ports, where its peers have {usual}");
    let action = "Check its cable, its transceivers and the switch's port";
    let mut findings = Vec::new();
    for finding in unlike(counts, count_of, "Link down", action) {
        let host = hosts.iter().find(|host| Some(host.name) == finding.host.as_deref());
        let down = host.zip(good).map(|(host, good)| down_only_on(host, good)).unwrap_or_default();
        if down.is_empty() || finding.severity == Severity::Note {
            findings.push(finding);
        } else {
            findings
                .extend(down.into_iter().map(|nic| finding.clone().on(Part::Nic(nic)).slowing()));
        }
    }
    let rate_of = |own, usual| format!("port at {own} Gb/s, where its peers have {usual} Gb/s");
    for amounts in rates.into_values() {
        findings.extend(unlike(
            amounts,
            rate_of,
            "The link has trained below its rate",
            "Reseat or replace its cable",
        ));
    }
    findings
}

/// The ports that are active on the `good` host, and not on this one.
fn down_only_on(host: &Host, good: &Host) -> Vec<String> {
    let labels = |nics: &[NicHealth]| -> Vec<String> {
        nics.iter().filter(|it| it.port.is_active).map(|it| it.nic.label()).collect()
    };
    let own = labels(&host.readings.nics);
    labels(&good.readings.nics).into_iter().filter(|label| !own.contains(label)).collect()
}
