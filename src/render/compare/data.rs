//! A comparison for programs to read: CSV and JSON, at full precision.

use std::io::{self, Write};

use serde_json::{Value, json};

use crate::analysis::compare::{
    Compared, ComparedFigure, Comparison, FigureVerdict, RunComparison,
};
use crate::render::{grid, json};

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
        let keys = table.heading.keys.iter().map(|key| {
            let prefix = if FIELDS.contains(&key.name.as_str()) { "key_" } else { "" };
            format!("{prefix}{}", key.name)
        });
        let rows = table.figures.iter().map(|figure| {
            let values = values(table, figure).map(|value| match value {
                Value::String(text) => text,
                Value::Bool(flag) => flag.to_string(),
                other => other.as_f64().map(|number| number.to_string()).unwrap_or_default(),
            });
            figure.keys.iter().map(ToString::to_string).chain(values).collect()
        });
        grid::write_csv(out, keys.chain(FIELDS.map(String::from)).collect(), rows)?;
    }
    Ok(())
}

pub fn write_json(out: &mut dyn Write, runs: &RunComparison) -> io::Result<()> {
    let comparison = &runs.comparison;
    let counts = FigureVerdict::ALL.map(|each| (each.name(), comparison.count(each)));
    let document = json!({
        "old": runs.old,
        "new": runs.new,
        "by": runs.by,
        "within": comparison.within,
        "outcome": runs.judgement().verdict,
        "counts": Value::from_iter(counts),
        "tables": Value::from_iter(comparison.tables.iter().map(table)),
        "differences": runs.differences,
        "failures": Vec::from_iter(runs.failures.iter().map(|it| &it.text)),
        "warnings": super::cautions(runs),
    });
    writeln!(out, "{document:#}")
}

fn table(table: &Compared) -> Value {
    let row = |figure: &ComparedFigure| {
        let keys = ("keys", json::keys(table.heading.keys.iter().zip(&figure.keys)));
        Value::from_iter([keys].into_iter().chain(FIELDS.into_iter().zip(values(table, figure))))
    };
    json!({
        "name": table.heading.name(),
        "baseline": table.baseline,
        "keys": table.heading.keys,
        "metrics": table.heading.metrics,
        "rows": Value::from_iter(table.figures.iter().map(row)),
        "notes": super::notes(table),
    })
}
