//! A comparison for programs to read: CSV and JSON, at full precision.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::Account;
use crate::table::compare::{Compared, Comparison, Figure, Verdict};
use crate::table::csv;

#[rustfmt::skip]
const FIELDS: [&str; 12] = [
    "metric", "unit", "old", "new", "change", "change_low", "change_high", "old_samples",
    "new_samples", "verdict", "unconfirmed", "repeats",
];

/// The values of [`FIELDS`]. What is infinite is missing.
fn values(table: &Compared, figure: &Figure) -> [Value; 12] {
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

pub fn write_json(out: &mut dyn Write, account: &Account) -> io::Result<()> {
    let comparison = &account.comparison;
    let counts = Verdict::ALL.map(|each| (each.name().to_owned(), json!(comparison.count(each))));
    let document = json!({
        "old": account.old,
        "new": account.new,
        "by": account.by,
        "within": comparison.within,
        "outcome": account.outcome(),
        "counts": Map::from_iter(counts),
        "tables": Vec::from_iter(comparison.tables.iter().map(table_document)),
        "differences": account.differences,
        "failures": account.failures,
        "warnings": account.cautions(),
    });
    serde_json::to_writer_pretty(&mut *out, &document)?;
    writeln!(out)
}

fn table_document(table: &Compared) -> Value {
    let row = |figure: &Figure| {
        let keys = table.heading.keys.iter().zip(&figure.keys);
        let keys = Map::from_iter(keys.map(|(key, cell)| (key.name.clone(), json!(cell))));
        let fields = FIELDS.map(String::from).into_iter().zip(values(table, figure));
        Map::from_iter([("keys".to_owned(), keys.into())].into_iter().chain(fields))
    };
    json!({
        "name": table.heading.name(),
        "baseline": table.baseline,
        "keys": table.heading.keys,
        "metrics": table.heading.metrics,
        "rows": Vec::from_iter(table.figures.iter().map(row)),
        "notes": super::notes(table),
    })
}
