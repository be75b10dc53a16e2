//! A run or its tables as one JSON document, at full precision. Rows are written as they are made, as
//! there can be millions.

use std::io::{self, Write};

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Value, json};

use crate::analysis::{Assessment, Finding};
use crate::model::Heading;
use crate::table::{Row, Samples, Table};

/// A list whose items a function gives one by one.
pub struct Streamed<F>(pub F);

impl<F, I> Serialize for Streamed<F>
where
    F: Fn() -> I,
    I: IntoIterator<Item: Serialize>,
{
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq((self.0)())
    }
}

/// An object with these names and values.
struct Object<'a>(&'a [String], Vec<Value>);

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().zip(&self.1))
    }
}

/// Without an assessment, the tables are those of logs and not of a run.
pub fn write(
    out: &mut dyn Write,
    assessment: Option<&Assessment>,
    tables: &[&Table],
    samples: bool,
) -> io::Result<()> {
    let mut serializer = serde_json::Serializer::pretty(&mut *out);
    let mut document = serializer.serialize_map(None)?;
    if let Some(assessment) = assessment {
        document.serialize_entry("outcome", assessment.outcome.name())?;
        document.serialize_entry("summary", &assessment.summary)?;
        document.serialize_entry("hosts", &assessment.hosts)?;
        document
            .serialize_entry("findings", &Streamed(|| assessment.findings.iter().map(finding)))?;
    }
    let tables = Streamed(|| tables.iter().map(|table| TableDocument { table, samples }));
    document.serialize_entry("tables", &tables)?;
    document.end()?;
    writeln!(out)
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

struct TableDocument<'a> {
    table: &'a Table,
    samples: bool,
}

impl Serialize for TableDocument<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (table, heading) = (self.table, &self.table.heading);
        let names = &heading.column_names(self.samples);
        let mut document = serializer.serialize_map(None)?;
        document.serialize_entry("name", &heading.name())?;
        document.serialize_entry("recipe", &heading.recipe)?;
        document.serialize_entry("step", &heading.step)?;
        document.serialize_entry("keys", &heading.keys)?;
        document.serialize_entry("metrics", &heading.metrics)?;
        if self.samples {
            let rows =
                || table.samples.iter().flat_map(sample_rows).map(|cells| Object(names, cells));
            document.serialize_entry("rows", &Streamed(rows))?;
        } else {
            let rows = || table.rows.iter().map(|row| Object(names, summary_row(heading, row)));
            document.serialize_entry("rows", &Streamed(rows))?;
        }
        let references = || table.rows.iter().flat_map(|row| references(heading, row));
        document.serialize_entry("references", &Streamed(references))?;
        document.serialize_entry("gates", &table.gates)?;
        document.serialize_entry("notes", &table.notes)?;
        document.serialize_entry("warnings", &table.warnings)?;
        document.end()
    }
}

fn summary_row(heading: &Heading, row: &Row) -> Vec<Value> {
    let mut cells: Vec<Value> = row.keys.iter().map(|cell| json!(cell)).collect();
    cells.extend(row.figures(heading).map(Value::from));
    cells.extend([row.samples.into(), row.status.to_string().into()]);
    cells
}

fn sample_rows(samples: &Samples) -> impl Iterator<Item = Vec<Value>> {
    (0..samples.rows.len()).map(|row| {
        let keys = samples.leading.iter().chain(samples.rows.keys(row));
        let mut cells: Vec<Value> = keys.map(|cell| json!(cell)).collect();
        cells.extend(samples.rows.values(row).map(Value::from));
        cells.extend([samples.execution.into(), samples.status.to_string().into()]);
        cells
    })
}

fn references(heading: &Heading, row: &Row) -> impl Iterator<Item = Value> {
    heading.metrics.iter().zip(&row.references).filter_map(move |(metric, figure)| {
        let keys = heading.keys.iter().zip(&row.keys).map(|(key, cell)| (&key.name, json!(cell)));
        Some(json!({ "keys": Value::from_iter(keys), "metric": metric.name, "figure": (*figure)? }))
    })
}
