//! Faults that stay with a GPU from a run to its retests, until the GPU is replaced.

use super::machine::Machine;
use super::{Assessment, Finding, Gpu, Kind, Part, Severity};
use crate::model::Defect;
use crate::record::Record;

/// Those that a run has found, and those that it has taken over.
pub fn known_after(record: &Record, assessment: &Assessment) -> Vec<Defect> {
    let mut defects = Vec::from_iter(taken_over(record).cloned());
    for finding in assessment.findings.iter().filter(|finding| finding.is_lasting) {
        let (Some(gpu), Some(host)) = (finding.gpu(), &finding.host) else { continue };
        if !defects.iter().any(|defect| is_of(defect, host, gpu)) {
            defects.push(Defect {
                run: record.name(),
                host: host.clone(),
                bus_id: gpu.bus_id.clone(),
                uuid: gpu.uuid.clone(),
                evidence: finding.evidence.clone(),
                action: finding.action.clone(),
            });
        }
    }
    defects
}

fn taken_over(record: &Record) -> impl Iterator<Item = &Defect> {
    record.run.retest.iter().flat_map(|retest| &retest.defects)
}

/// A GPU is followed to another host by its UUID. One without a UUID is known by its place.
fn is_of(defect: &Defect, host: &str, gpu: &Gpu) -> bool {
    match &defect.uuid {
        Some(uuid) => gpu.uuid.as_ref() == Some(uuid),
        None => defect.host == host && defect.bus_id == gpu.bus_id,
    }
}

/// A finding for each GPU with a defect that is still in use, unless one of `known` shows it again.
pub(super) fn still_present(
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
        for machine in machines.iter().filter(|_| !known.iter().any(shows_again)) {
            for gpu in machine.gpus.iter().filter(|it| is_of(defect, machine.name, &it.identity)) {
                let evidence =
                    format!("it has not been replaced since {}: {}", defect.run, defect.evidence);
                let finding = Finding::new(Kind::EarlierFault, Severity::Fault, evidence);
                let finding = finding.on(Part::Gpu(gpu.identity.clone())).on_host(machine.name);
                findings.push(Finding { action: defect.action.clone(), ..finding });
            }
        }
    }
    findings
}
