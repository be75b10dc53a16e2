//! Faults that stay with a GPU from a run to its retests, and when it is resumed, until the GPU is replaced.

use crate::analysis::machine::Machine;
use crate::analysis::{Assessment, Finding, Gpu, HostVerdict, Kind, Part};
use crate::model::Defect;
use crate::record::Record;

/// Those that a run has found, and those that it has taken over.
pub fn known_after(record: &Record, assessment: &Assessment) -> Vec<Defect> {
    let mut defects = Vec::from_iter(taken_over(record).cloned());
    for finding in assessment.findings.iter().filter(|finding| finding.is_lasting) {
        let Some(host) = assessment.hosts.iter().find(|it| Some(&it.name) == finding.host.as_ref())
        else {
            continue;
        };
        let gpu = finding.gpu();
        let is_involved = |other: &&HostVerdict| match &finding.part {
            Some(Part::Link(group)) => group.0.contains(&other.name),
            _ => other.name == host.name,
        };
        let involved = assessment.hosts.iter().filter(is_involved).flat_map(|host| &host.gpus);
        let all = involved.filter_map(|state| state.gpu.uuid.clone());
        let among = Vec::from_iter(all.filter(|_| gpu.is_none()));
        let is_known = |defect: &Defect| match gpu {
            Some(gpu) => is_of(defect, &host.name, gpu),
            None => defect.among == among,
        };
        if (gpu.is_some() || !among.is_empty()) && !defects.iter().any(is_known) {
            defects.push(Defect {
                run: record.name(),
                host: host.name.clone(),
                bus_id: gpu.and_then(|gpu| gpu.bus_id.clone()),
                uuid: gpu.and_then(|gpu| gpu.uuid.clone()),
                among,
                evidence: finding.evidence.clone(),
                action: finding.action.clone(),
            });
        }
    }
    defects
}

fn taken_over(record: &Record) -> impl Iterator<Item = &Defect> {
    let of_retest = record.run.retest.iter().flat_map(|retest| &retest.defects);
    of_retest.chain(&record.run.defects_before_resume)
}

/// A GPU is followed to another host by its UUID. One without a UUID is known by its place.
fn is_of(defect: &Defect, host: &str, gpu: &Gpu) -> bool {
    match &defect.uuid {
        Some(uuid) => gpu.uuid.as_ref() == Some(uuid),
        None => defect.among.is_empty() && defect.host == host && defect.bus_id == gpu.bus_id,
    }
}

fn has(machine: &Machine, uuid: &str) -> bool {
    machine.gpus.iter().any(|gpu| gpu.identity.uuid.as_deref() == Some(uuid))
}

/// A finding for each GPU with a defect that is still in use, unless one of `known` shows it again.
pub(in crate::analysis) fn still_present(
    record: &Record,
    machines: &[Machine],
    known: &[Finding],
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for defect in taken_over(record) {
        let shows_again = |finding: &Finding| {
            let place = finding.host.as_deref().zip(finding.gpu());
            finding.is_lasting && place.is_some_and(|(host, gpu)| is_of(defect, host, gpu))
        };
        let finding = |what: &str, machine: &Machine| {
            let evidence = format!("{what} since {}: {}", defect.run, defect.evidence);
            let finding = Finding::fault(Kind::EarlierFault, evidence);
            Finding { action: defect.action.clone(), ..finding.on_host(machine.name) }
        };
        let are_all_in_use =
            defect.among.iter().all(|uuid| machines.iter().any(|machine| has(machine, uuid)));
        for machine in machines.iter().filter(|_| !known.iter().any(shows_again)) {
            for gpu in machine.gpus.iter().filter(|it| is_of(defect, machine.name, &it.identity)) {
                let part = Part::Gpu(gpu.identity.clone());
                findings.push(finding("it has not been replaced", machine).on(part));
            }
            if are_all_in_use && defect.among.iter().any(|uuid| has(machine, uuid)) {
                findings.push(finding("no GPU has been replaced", machine));
            }
        }
    }
    findings
}
