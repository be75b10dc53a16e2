//! A comparison for programs to read: CSV and JSON, at full precision.

use std::io::{self, Write};

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Map, Value, json};

use crate::analysis::compare::{
    Compared, ComparedFigure, Comparison, FigureVerdict, RunComparison,
};
use crate::render::json::Streamed;
use crate::table::csv;

#[rustfmt::skip]
const FIELDS: [&str; 13] = [
    "metric", "unit", "old", "new", "change", "change_low", "change_high", "old_samples",
    "new_samples", "verdict", "unconfirmed", "repeats", "suspect",
];

/// The values of [`FIELDS`]. What is infinite is missing.
fn values(table: &Compared, figure: &ComparedFigure) -> [Value; 13] {
    let metric = &table.heading.metrics[figure.metric];
    let [old, new] = [figure.old, figure.new].map(|side| json!(side.map(|side| side.mean)));
    let [old_samples, new_samples] =
        [figure.old, figure.new].map(|side| json!(side.map_or(0, |side| side.samples)));
    let [low, high] = [0, 1].map(|end| json!(figure.interval.map(|ends| ends[end])));
    [
        json!(metric.name),
        json!(metric.unit),
        old,
        new,
        json!(figure.change),
        low,
        high,
        old_samples,
        new_samples,
        json!(figure.verdict),
        json!(figure.is_unconfirmed()),
        json!(figure.repeats),
        json!(figure.is_suspect),
    ]
}

pub fn write_csv(out: &mut dyn Write, comparison: &Comparison) -> io::Result<()> {
    for (index, table) in comparison.tables.iter().enumerate() {
        out.write_all(if index > 0 { b"\n" } else { b"" })?;
        let mut csv = csv::Writer::new(out);
        for key in &table.heading.keys {
            let prefix = if FIELDS.contains(&key.name.as_str()) { "key_" } else { "" };
            csv.text(&format!("{prefix}{}", key.name))?;
        }
        FIELDS.iter().try_for_each(|name| csv.text(name))?;
        csv.end_row()?;
        for figure in &table.figures {
            figure.keys.iter().try_for_each(|cell| csv.cell(cell))?;
            for value in values(table, figure) {
                match value {
                    Value::String(text) => csv.text(&text),
                    Value::Bool(flag) => csv.number(Some(flag)),
                    other => csv.number(other.as_f64()),
                }?;
            }
            csv.end_row()?;
        }
        csv.finish()?;
    }
    Ok(())
}

pub fn write_json(out: &mut dyn Write, runs: &RunComparison) -> io::Result<()> {
    let comparison = &runs.comparison;
    let counts =
        FigureVerdict::ALL.map(|each| (each.name().to_owned(), json!(comparison.count(each))));
    let mut serializer = serde_json::Serializer::pretty(&mut *out);
    let mut document = serializer.serialize_map(None)?;
    document.serialize_entry("old", &runs.old)?;
    document.serialize_entry("new", &runs.new)?;
    document.serialize_entry("by", &runs.by)?;
    document.serialize_entry("within", &comparison.within)?;
    document.serialize_entry("outcome", &runs.judgement().verdict)?;
    document.serialize_entry("counts", &Map::from_iter(counts))?;
    document
        .serialize_entry("tables", &Streamed(|| comparison.tables.iter().map(TableDocument)))?;
    document.serialize_entry("differences", &runs.differences)?;
    document
        .serialize_entry("failures", &Vec::from_iter(runs.failures.iter().map(|it| &it.text)))?;
    document.serialize_entry("warnings", &super::cautions(runs))?;
    document.end()?;
    writeln!(out)
}

struct TableDocument<'a>(&'a Compared);

impl Serialize for TableDocument<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let table = self.0;
        let rows = || table.figures.iter().map(|figure| FigureDocument(table, figure));
        let mut document = serializer.serialize_map(None)?;
        document.serialize_entry("name", &table.heading.name())?;
        document.serialize_entry("baseline", &table.baseline)?;
        document.serialize_entry("keys", &table.heading.keys)?;
        document.serialize_entry("metrics", &table.heading.metrics)?;
        document.serialize_entry("rows", &Streamed(rows))?;
        document.serialize_entry("notes", &super::notes(table))?;
        document.end()
    }
}

struct FigureDocument<'a>(&'a Compared, &'a ComparedFigure);

impl Serialize for FigureDocument<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let FigureDocument(table, figure) = self;
        let keys = table.heading.keys.iter().zip(&figure.keys);
        let keys = Value::from_iter(keys.map(|(key, cell)| (&key.name, json!(cell))));
        serializer.collect_map(
            [("keys", keys)].into_iter().chain(FIELDS.into_iter().zip(values(table, figure))),
        )
    }
}
