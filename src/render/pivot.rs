//! `--pivot KEY`: a table with that key's values as its columns.

use indexmap::{IndexMap, IndexSet};

use crate::error::{Error, Result};
use crate::model::{Cell, Heading, KeyRole, Metric};
use crate::table::{Row, Table};

/// Refuses a key that none of the tables has.
pub fn check(key: &str, tables: &[&Table]) -> Result<()> {
    let names = || tables.iter().flat_map(|table| &table.heading.keys).map(|key| &key.name);
    if tables.is_empty() || names().any(|name| name == key) {
        Ok(())
    } else {
        Err(Error::unknown("key", key, names()))
    }
}

/// Nothing if the table lacks the key. For people, a value is shown as in its own column: `8 GiB`.
pub fn apply(table: &Table, name: &str, is_for_people: bool) -> Option<Table> {
    let old = &table.heading;
    let key = old.keys.iter().position(|key| key.name == name)?;
    // A point that failed before it could tell the key's value has no column.
    let has_column = |row: &&Row| row.samples > 0 || row.keys[key] != Cell::Missing;
    let values: IndexSet<&Cell> =
        table.rows.iter().filter(has_column).map(|row| &row.keys[key]).collect();
    let kept: Vec<usize> =
        (0..old.keys.len()).filter(|other| !goes_with(table, key, *other)).collect();

    let mut metrics = Vec::new();
    for metric in &old.metrics {
        for value in &values {
            let value = match value {
                Cell::Missing => "none".to_owned(),
                _ if is_for_people => old.keys[key].show(value),
                _ => value.to_string(),
            };
            let name =
                if old.metrics.len() == 1 { value } else { format!("{} {value}", metric.name) };
            metrics.push(Metric { name, ..metric.clone() });
        }
    }
    // A value such as `status` cannot be the name of a second column.
    for metric in &mut metrics {
        let is_key = kept.iter().any(|key| old.keys[*key].name == metric.name);
        if is_key || ["samples", "status"].contains(&metric.name.as_str()) {
            metric.name = format!("{name}={}", metric.name);
        }
    }

    let mut rows: IndexMap<Vec<Cell>, Row> = IndexMap::new();
    for row in &table.rows {
        let keys: Vec<Cell> = kept.iter().map(|key| row.keys[*key].clone()).collect();
        let wide = rows.entry(keys).or_insert_with_key(|keys| Row {
            samples: row.samples,
            ..Row::new(keys, metrics.len(), row.status.clone())
        });
        wide.samples = wide.samples.min(row.samples);
        if wide.is_ok() {
            wide.status = row.status.clone();
        }
        let Some(column) = values.get_index_of(&row.keys[key]) else { continue };
        for (index, metric) in old.metrics.iter().enumerate() {
            // The median alone has no spread, whose columns would double the width.
            let shown = if metric.stats.is_empty() {
                row.median(index).into_iter().collect()
            } else {
                row.values[index].clone()
            };
            wide.values[index * values.len() + column] = shown;
        }
    }

    let mut pivoted = table.with_rows(rows.into_values().collect());
    let keys = kept.iter().map(|key| old.keys[*key].clone()).collect();
    pivoted.heading = Heading { keys, metrics, zipped: Vec::new(), ..old.clone() };
    pivoted.roles = kept.iter().map(|key| table.roles[*key]).collect();
    if let ([only], true) = (old.metrics.as_slice(), is_for_people) {
        pivoted.add_note(format!("the figures are {}, with a column for each {name}", only.name));
    }
    Some(pivoted)
}

/// Whether the key `other` says nothing more once the rows are spread by `key`.
fn goes_with(table: &Table, key: usize, other: usize) -> bool {
    let is_of_machine = matches!(table.roles[key], KeyRole::Gpu | KeyRole::Host);
    if other == key || is_of_machine && table.roles[other] == KeyRole::BusId {
        return true;
    }
    let is_zipped = table.heading.moving_with(&table.heading.keys[key].name).contains(&other);
    let mut partners = IndexMap::new();
    is_zipped
        && table.rows.iter().all(|row| {
            *partners.entry(&row.keys[key]).or_insert(&row.keys[other]) == &row.keys[other]
        })
}
