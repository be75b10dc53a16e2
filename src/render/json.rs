//! Tables as one JSON document, at full precision.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use crate::table::Table;

pub fn write(out: &mut dyn Write, tables: &[&Table], samples: bool) -> io::Result<()> {
    let tables: Vec<Value> = tables.iter().map(|table| document(table, samples)).collect();
    serde_json::to_writer_pretty(&mut *out, &json!({ "tables": tables }))?;
    writeln!(out)
}

fn document(table: &Table, samples: bool) -> Value {
    let (heading, names) = (&table.heading, table.heading.column_names(samples));
    let object = |cells: Vec<Value>| Value::Object(names.iter().cloned().zip(cells).collect());
    let rows: Vec<Value> = if samples {
        let each = table
            .samples
            .iter()
            .flat_map(|samples| (0..samples.rows.len()).map(move |row| (samples, row)));
        let row = |(samples, row): (&crate::table::Samples, usize)| {
            let keys = samples.leading.iter().chain(samples.rows.keys(row)).map(|cell| json!(cell));
            let values = samples.rows.values(row).map(|value| json!(value));
            object(
                keys.chain(values)
                    .chain([json!(samples.execution), json!(samples.status)])
                    .collect(),
            )
        };
        each.map(row).collect()
    } else {
        let row = |row: &crate::table::Row| {
            let cells = row
                .keys
                .iter()
                .map(|cell| json!(cell))
                .chain(row.figures(heading).map(|value| json!(value)));
            object(cells.chain([json!(row.samples), json!(row.status)]).collect())
        };
        table.rows.iter().map(row).collect()
    };
    let references = table.rows.iter().flat_map(|row| {
        let keys: Map<_, _> = heading
            .keys
            .iter()
            .zip(&row.keys)
            .map(|(key, cell)| (key.name.clone(), json!(cell)))
            .collect();
        let figures = heading.metrics.iter().zip(&row.references);
        figures.filter_map(move |(metric, figure)| {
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
        "references": references.collect::<Vec<_>>(),
        "gates": table.findings,
        "notes": table.notes,
        "warnings": table.warnings,
    })
}
