//! Sets the rows of one table against one another, by the values of a key.

use indexmap::{IndexMap, IndexSet};

use super::{Compared, ComparedFigure};
use crate::error::{Error, Result};
use crate::model::Cell;
use crate::table::{Row, Table};

/// In each table that has `key`, sets the rows of each of its values against those of `baseline`, or
/// else of its first value. Keys that are zipped with it move with it.
pub fn by_key(tables: &[Table], key: &str, baseline: Option<&str>) -> Result<Vec<Compared>> {
    let having = tables.iter().filter(|table| !table.heading.moving_with(key).is_empty());
    let all = having.map(|table| along(table, key, baseline)).collect::<Result<Vec<_>>>()?;
    let known = tables.iter().flat_map(|table| &table.heading.keys).map(|key| &key.name);
    if all.is_empty() {
        Err(Error::unknown("key", key, known.collect::<IndexSet<_>>()))
    } else {
        Ok(all)
    }
}

fn along(table: &Table, key: &str, baseline: Option<&str>) -> Result<Compared> {
    let (heading, moving) = (&table.heading, table.heading.moving_with(key));
    let at = heading.keys.iter().position(|each| each.name == key).expect("the table has the key");
    // For each value, its rows by their other keys. A value whose point failed is there, with none.
    let mut values: IndexMap<Vec<&Cell>, IndexMap<Vec<&Cell>, &Row>> = IndexMap::new();
    let mut first = None;
    for row in table.rows.iter().filter(|row| row.samples > 0 || row.keys[at] != Cell::Missing) {
        let others = (0..row.keys.len()).filter(|index| !moving.contains(index));
        let value = values.entry(moving.iter().map(|index| &row.keys[*index]).collect());
        let is_named = |name: &str| {
            row.keys[at].agrees_with(&Cell::Text(name.into()))
                || heading.keys[at].show(&row.keys[at]) == name
        };
        first = first.or(baseline.is_none_or(is_named).then(|| (value.index(), row)));
        let rows = value.or_default();
        rows.extend((row.samples > 0).then(|| (others.map(|at| &row.keys[at]).collect(), row)));
    }
    let mut compared = Compared::empty(heading.clone());
    let Some((first, example)) = first else {
        let known = table.rows.iter().map(|row| row.keys[at].to_string()).collect::<IndexSet<_>>();
        let unknown = |name| Error::unknown(&format!("value of {key}"), name, known);
        return baseline.map_or(Ok(compared), |name| Err(unknown(name).during(heading.name())));
    };
    compared.baseline = Some(heading.describe(&example.keys, moving.iter().copied()));
    let (_, old) = values.shift_remove_index(first).expect("the baseline is among the values");
    if values.is_empty() {
        compared.notes.push(format!("`{key}` has only one value"));
    }
    for (value, new) in &values {
        for others in old.keys().chain(new.keys()).collect::<IndexSet<_>>() {
            let mut keys: Vec<Cell> = others.iter().copied().cloned().collect();
            moving.iter().zip(value).for_each(|(at, cell)| keys.insert(*at, (*cell).clone()));
            compared.figures.extend((0..heading.metrics.len()).filter_map(|metric| {
                let [old, new] = [&old, new]
                    .map(|rows| rows.get(others).map_or(&[][..], |row| &row.values[metric]));
                ComparedFigure::new(keys.as_slice().into(), metric, old, new)
            }));
        }
    }
    Ok(compared)
}
