//! Prometheus's text format. All figures are one family with the metric and its unit as labels, since
//! a recipe's own names and units need not keep Prometheus's rules.

use std::collections::HashMap;
use std::io::{self, Write};

use indexmap::IndexSet;

use super::family::{Family, written};
use crate::analysis::{Assessment, Verdict};
use crate::model::{Cell, KeyRole};
use crate::record::Record;
use crate::table::Table;

/// Our own labels, and those that Prometheus gives a meaning.
const TAKEN: [&str; 9] =
    ["recipe", "table", "metric", "unit", "nth", "job", "instance", "le", "quantile"];

pub fn write(
    out: &mut dyn Write,
    tables: &[&Table],
    run: Option<(&Record, &Assessment)>,
) -> io::Result<()> {
    let mut results = Family::new("pipe_result", "The median of a metric in a row.");
    let mut references = Family::new("pipe_reference", "The published figure for a result.");
    let mut rows = Family::new("pipe_row_ok", "1 if every execution behind a row went well.");
    let only_host = match run.map(|(_, assessment)| &assessment.hosts[..]) {
        Some([only]) => only.name.as_str(),
        _ => "",
    };
    for table in tables {
        let (heading, names) = (&table.heading, label_names(table));
        let mut times_seen: HashMap<String, usize> = HashMap::new();
        for row in &table.rows {
            let mut labels =
                vec![("recipe", heading.recipe.clone()), ("table", heading.step.clone())];
            if table.key_with(KeyRole::Host).is_none() {
                labels.push(("host", only_host.to_owned()));
            }
            labels
                .extend(names.iter().map(String::as_str).zip(row.keys.iter().map(Cell::to_string)));
            // Keys that differ can still be written alike, and each row must stay a series.
            let nth = times_seen.entry(written(&labels)).and_modify(|n| *n += 1).or_insert(1);
            if *nth > 1 {
                labels.push(("nth", nth.to_string()));
            }
            rows.add(&labels, row.is_ok().into());
            for (index, value) in super::figures(row) {
                let metric = &heading.metrics[index];
                let own = [
                    ("metric", metric.name.clone()),
                    ("unit", metric.unit.clone().unwrap_or_default()),
                ];
                let labels = [&labels[..], &own].concat();
                results.add(&labels, value);
                if let Some(reference) = row.reference(index) {
                    references.add(&labels, reference);
                }
            }
        }
    }
    let mut families = vec![results, references, rows];
    if let Some((record, assessment)) = run {
        families.extend(run_families(record, assessment));
        families.extend(super::health::families(record, assessment));
    }
    families.iter().try_for_each(|family| family.write(out))
}

fn run_families(record: &Record, assessment: &Assessment) -> [Family; 3] {
    let mut hosts = Family::new(
        "pipe_host_verdict",
        "1 for the verdict that a host has, and 0 for the others.",
    );
    let mut exit = Family::new(
        "pipe_run_exit_status",
        "0 if the run passed, 1 if it failed, 3 if it missed a gate.",
    );
    let mut start =
        Family::new("pipe_run_start_time_seconds", "When the run started, as Unix time.");
    let run = ("name", record.run.name.clone());
    for host in &assessment.hosts {
        for verdict in [Verdict::Pass, Verdict::Suspect, Verdict::Unknown, Verdict::Fail] {
            let labels =
                [run.clone(), ("host", host.name.clone()), ("verdict", verdict.name().to_owned())];
            hosts.add(&labels, (host.verdict == verdict).into());
        }
    }
    exit.add(std::slice::from_ref(&run), assessment.exit_when_shown().code().into());
    start.add(&[run], record.run.started.as_second() as f64);
    [hosts, exit, start]
}

/// A label's name for each key: in lower-case ASCII, and unlike any other.
fn label_names(table: &Table) -> IndexSet<String> {
    let mut names = IndexSet::new();
    for (key, role) in table.heading.keys.iter().zip(&table.roles) {
        let mut name = key.name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        while !name.starts_with(|c: char| c.is_ascii_alphabetic())
            || TAKEN.contains(&name.as_str())
            || name == "host" && *role != KeyRole::Host
            || names.contains(&name)
        {
            name = format!("key_{name}");
        }
        names.insert(name);
    }
    names
}
