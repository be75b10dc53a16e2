//! A run or its tables as one JSON document, at full precision.

use std::io::{self, Write};

use serde_json::{Value, json};

use crate::analysis::{Assessment, Finding};
use crate::model::{Cell, Heading, Key};
use crate::table::{Row, Samples, Table};

/// Without an assessment, the tables are those of logs and not of a run.
pub fn write(
    out: &mut dyn Write,
    assessment: Option<&Assessment>,
    tables: &[&Table],
    samples: bool,
) -> io::Result<()> {
    let mut document = assessment.map_or(json!({}), |assessment| {
        json!({
            "outcome": assessment.outcome.name(),
            "summary": assessment.summary,
            "hosts": assessment.hosts,
            "findings": Value::from_iter(assessment.findings.iter().map(finding)),
        })
    });
    document["tables"] = tables.iter().map(|it| table(it, samples)).collect();
    writeln!(out, "{document:#}")
}

/// A row's keys as an object.
pub fn keys<'a>(pairs: impl Iterator<Item = (&'a Key, &'a Cell)>) -> Value {
    pairs.map(|(key, cell)| (&key.name, json!(cell))).collect()
}

fn finding(finding: &Finding) -> Value {
    let (gpu, figure) = (finding.gpu(), finding.figure.as_deref());
    json!({
        "kind": finding.kind,
        "severity": finding.severity,
        "text": finding.text(),
        "host": finding.host,
        "part": finding.part.as_ref().map(ToString::to_string),
        "device": gpu.and_then(|gpu| gpu.device),
        "bus_id": gpu.and_then(|gpu| gpu.bus_id.as_ref()),
        "uuid": gpu.and_then(|gpu| gpu.uuid.as_ref()),
        "serial": gpu.and_then(|gpu| gpu.serial.as_ref()),
        "table": finding.table,
        "keys": figure.map(|figure| &figure.keys),
        "metric": figure.map(|figure| &figure.metric),
        "value": figure.and_then(|figure| figure.value),
        "expected": figure.and_then(|figure| figure.expected),
        "unit": figure.and_then(|figure| figure.unit.as_ref()),
        "cause": finding.cause,
        "action": finding.action,
        "lasting": finding.is_lasting,
    })
}

fn table(table: &Table, samples: bool) -> Value {
    let heading = &table.heading;
    let names = heading.column_names(samples);
    let object = |cells: Vec<Value>| Value::from_iter(names.iter().zip(cells));
    let rows: Value = if samples {
        table.samples.iter().flat_map(sample_rows).map(object).collect()
    } else {
        table.rows.iter().map(|row| object(summary_row(heading, row))).collect()
    };
    let references = table.rows.iter().flat_map(|row| {
        heading.metrics.iter().zip(&row.references).filter_map(|(metric, figure)| {
            let keys = keys(heading.keys.iter().zip(&row.keys));
            Some(json!({ "keys": keys, "metric": metric.name, "figure": (*figure)? }))
        })
    });
    json!({
        "name": heading.name(),
        "recipe": heading.recipe,
        "step": heading.step,
        "keys": heading.keys,
        "metrics": heading.metrics,
        "rows": rows,
        "references": Value::from_iter(references),
        "gates": table.gates,
        "notes": table.notes,
        "warnings": table.warnings,
    })
}

fn summary_row(heading: &Heading, row: &Row) -> Vec<Value> {
    let keys = row.keys.iter().map(|cell| json!(cell));
    let last = [row.samples.into(), row.status.to_string().into()];
    keys.chain(row.figures(heading).map(Value::from)).chain(last).collect()
}

fn sample_rows(samples: &Samples) -> impl Iterator<Item = Vec<Value>> {
    (0..samples.rows.len()).map(|row| {
        let keys = samples.leading.iter().chain(samples.rows.keys(row)).map(|cell| json!(cell));
        let last = [samples.execution.into(), samples.status.to_string().into()];
        keys.chain(samples.rows.values(row).map(Value::from)).chain(last).collect()
    })
}
