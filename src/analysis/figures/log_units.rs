//! Finds figures that stand in one column in different units. One process refuses them as it reads
//! the logs, but the hosts of a fleet, and the parts of a resumed run, are read apart.

use indexmap::IndexMap;

use crate::analysis::finding::{Finding, Kind};
use crate::model::KeyRole;
use crate::table::{Samples, Table, units};

pub fn find_mixed(table: &Table) -> Vec<Finding> {
    let mut by_field: IndexMap<&str, IndexMap<&str, Vec<&Samples>>> = IndexMap::new();
    for samples in table.samples.iter().filter(|samples| samples.status.is_ok()) {
        for (field, unit) in &samples.rows.units {
            by_field.entry(field).or_default().entry(unit).or_default().push(samples);
        }
    }
    let mut findings = IndexMap::new();
    for (field, mut by_unit) in by_field {
        by_unit.sort_by(|_, one, _, other| other.len().cmp(&one.len()));
        let Some((usual, _)) = by_unit.first() else { continue };
        for (unit, all) in by_unit.iter().filter(|(unit, _)| units::is_rescaled(unit, usual)) {
            for samples in all {
                let host =
                    samples.leading.first().filter(|_| table.key_with(KeyRole::Host).is_some());
                let evidence = format!("{field} is in {unit}, but in {usual} in other executions");
                let finding = Finding::suspect(Kind::NotMeasured, evidence)
                    .action(format!("Capture the unit as {field}_unit, and give the metric a unit"))
                    .in_table(table);
                findings
                    .entry(host)
                    .or_insert(Finding { host: host.map(ToString::to_string), ..finding });
            }
        }
    }
    findings.into_values().collect()
}

/// What keeps two runs' versions of a table from being compared, if their logs differ in a unit.
pub fn between(old: &Table, new: &Table) -> Option<String> {
    let [was, is] = [old, new].map(|table| table.samples.iter().find(|it| it.status.is_ok()));
    let (was, is) = (&was?.rows.units, &is?.rows.units);
    // A metric with a unit has been held to that one.
    let has_no_unit = |field: &String| {
        let mut metrics = old.heading.metrics.iter().chain(&new.heading.metrics);
        !metrics.any(|metric| metric.name == *field && metric.unit.is_some())
    };
    was.iter().filter(|(field, _)| has_no_unit(field)).find_map(|(field, was)| {
        let is = is.get(field).filter(|is| units::is_rescaled(was, is))?;
        let table = new.heading.name();
        Some(format!(
            "{field} of {table} was in {was} and is in {is}; capture the unit as {field}_unit"
        ))
    })
}
