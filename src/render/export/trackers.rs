//! The JSON that Bencher and github-action-benchmark read.

use std::io::{self, Write};

use indexmap::IndexSet;
use serde_json::{Map, Value, json};

use crate::model::{Better, Cell, KeyRole, Stat};
use crate::render::{say, warning};
use crate::table::{Row, Table};
use crate::text;

/// Bencher's limits, in bytes.
const LONGEST_NAME: usize = 1024;
const LONGEST_MEASURE: usize = 64;

/// `hbm.bandwidth/operation=Triad`. A GPU's bus ID is left out, as it differs between like machines.
fn name(table: &Table, row: &Row) -> String {
    let mut name = table.heading.name();
    for key in table.keys_without(&[KeyRole::BusId]) {
        if row.keys[key] != Cell::Missing {
            name += &format!("/{}={}", table.heading.keys[key].name, row.keys[key]);
        }
    }
    name
}

/// A name that is too long ends in a hash, so that it stays unlike the others.
fn within_length(name: String, most: usize) -> String {
    if name.len() <= most {
        return name;
    }
    format!("{}-{}", &name[..name.floor_char_boundary(most - 9)], &text::digest(&name)[..8])
}

pub fn write_bencher(out: &mut dyn Write, tables: &[&Table]) -> io::Result<()> {
    let mut benchmarks = Map::new();
    for table in tables {
        for row in &table.rows {
            let mut measures = Map::new();
            for (metric, value) in super::figures(row) {
                let (mut measure, values) = (json!({ "value": value }), &row.values[metric]);
                if values.len() > 1 {
                    measure["lower_value"] = Stat::Min.of(values).into();
                    measure["upper_value"] = Stat::Max.of(values).into();
                }
                let name = table.heading.metrics[metric].name.clone();
                measures.insert(within_length(name, LONGEST_MEASURE), measure);
            }
            if !measures.is_empty() {
                benchmarks.insert(within_length(name(table, row), LONGEST_NAME), measures.into());
            }
        }
    }
    writeln!(out, "{:#}", Value::Object(benchmarks))
}

/// The action takes one direction for a whole file, so a metric of the other would alert when it
/// improves. One that has no direction goes into either file.
pub fn write_github_benchmark(
    out: &mut dyn Write,
    tables: &[&Table],
    asked: Option<Better>,
) -> io::Result<()> {
    let main = tables.iter().find_map(|table| table.heading.metrics[table.main_metric()?].better);
    let any =
        tables.iter().flat_map(|table| &table.heading.metrics).find_map(|metric| metric.better);
    let better = asked.or(main).or(any);
    let (mut entries, mut left_out) = (Vec::new(), IndexSet::new());
    for table in tables {
        for row in &table.rows {
            for (index, value) in super::figures(row) {
                let (metric, values) = (&table.heading.metrics[index], &row.values[index]);
                if metric.better.is_some() && metric.better != better {
                    left_out.insert(metric.name.as_str());
                    continue;
                }
                let mut entry = json!({
                    "name": format!("{}/{}", name(table, row), metric.name),
                    "unit": metric.unit.as_deref().unwrap_or(&metric.name),
                    "value": value,
                });
                if let Some(deviation) = Stat::Stddev.of(values) {
                    entry["range"] = format!("± {}", text::figure(deviation)).into();
                    entry["extra"] = format!("median of {} executions", values.len()).into();
                }
                entries.push(entry);
            }
        }
    }
    if asked.is_none() && !left_out.is_empty() {
        let (tool, other) = match better {
            Some(Better::Lower) => ("customSmallerIsBetter", "higher"),
            _ => ("customBiggerIsBetter", "lower"),
        };
        let names = Vec::from_iter(left_out).join(", ");
        say(warning(&format!(
            "this file is for {tool}, so it leaves out {names}; --better {other} writes the other file"
        )));
    }
    writeln!(out, "{:#}", Value::Array(entries))
}
