//! Finds the rows and metrics that belong together, and brings them to one unit.

use indexmap::{IndexMap, IndexSet};
use minijinja::Value;

use super::{Compared, Figure};
use crate::error::{Error, Result};
use crate::model::{KeyRole, tidy};
use crate::table::{Cell, Heading, Metric, Row, Table, units};

/// Pairs tables by name, or by step alone where each side has one recipe. Refuses units that do not
/// convert.
pub fn between(old: &[Table], new: &[Table]) -> Result<Vec<Compared>> {
    let is_one_recipe =
        |tables: &[Table]| tables.iter().all(|t| t.heading.recipe == tables[0].heading.recipe);
    let by_step = is_one_recipe(old) && is_one_recipe(new);
    let is_same = |a: &Table, b: &Table| {
        a.heading.step == b.heading.step && (by_step || a.heading.recipe == b.heading.recipe)
    };
    let mut all = Vec::new();
    for table in old {
        match new.iter().find(|other| is_same(table, other)) {
            Some(other) if key_names(table).is_subset(&key_names(other)) => {
                all.push(pair(table, other, &other.heading)?);
            }
            Some(other) if key_names(other).is_subset(&key_names(table)) => {
                all.push(pair(table, other, &table.heading)?);
            }
            Some(other) => {
                let [was, is] = [table, other].map(|one| Vec::from_iter(key_names(one)).join(", "));
                let note = format!("its rows do not pair: the keys were {was} and are {is}");
                all.push(Compared { notes: vec![note], ..alone(table, true) });
                all.push(alone(other, false));
            }
            None => all.push(alone(table, true)),
        }
    }
    let added = new.iter().filter(|table| old.iter().all(|other| !is_same(other, table)));
    all.extend(added.map(|table| alone(table, false)));
    Ok(all)
}

/// The keys by which rows pair. A GPU's bus ID differs between machines, and `device` says as much.
fn key_names(table: &Table) -> IndexSet<&str> {
    let paired = table.keys_without(&[KeyRole::BusId]).into_iter();
    paired.map(|key| table.heading.keys[key].name.as_str()).collect()
}

/// A table that the other side lacks.
fn alone(table: &Table, is_old: bool) -> Compared {
    let of_row = |row: &Row| -> Vec<Figure> {
        let figure = |(metric, values): (usize, &Vec<f64>)| match is_old {
            true => Figure::new(row.keys.clone(), metric, values, &[]),
            false => Figure::new(row.keys.clone(), metric, &[], values),
        };
        row.values.iter().enumerate().filter_map(figure).collect()
    };
    let figures = table.measured().flat_map(of_row).collect();
    Compared { heading: table.heading.clone(), baseline: None, figures, notes: Vec::new() }
}

/// What turns an old value into the new unit.
fn factor(table: &Heading, name: &str, old: &Option<String>, new: &Option<String>) -> Result<f64> {
    let found = match (old, new) {
        (Some(old), Some(new)) => units::factor(old, new),
        _ => (old == new).then_some(1.0),
    };
    found.ok_or_else(|| {
        let [old, new] = [old, new].map(|unit| unit.as_deref().unwrap_or("no unit"));
        Error::usage(format!(
            "cannot compare `{name}` of {}: it was in {old} and is in {new}, which do not convert",
            table.name()
        ))
        .help("--table and --metric choose what is compared")
    })
}

/// One side of a pair of tables, seen through the keys and metrics of both.
struct Aligned<'a> {
    /// The rows by the keys that pair them, each with its cells for all keys.
    rows: IndexMap<Vec<Cell>, Vec<(Vec<Cell>, &'a Row)>>,
    /// For each metric that it has, its own position and the factor to the common unit.
    metrics: Vec<Option<(usize, f64)>>,
}

impl<'a> Aligned<'a> {
    fn new(table: &'a Table, common: &Heading, pairing: &IndexSet<&str>) -> Result<Aligned<'a>> {
        let own = &table.heading;
        let keys = common.keys.iter().map(|key| {
            let at = own.keys.iter().position(|other| other.name == key.name)?;
            // A key's unit is often only a label that one side lacks.
            let unit =
                own.keys[at].unit.clone().filter(|_| key.unit.is_some()).or(key.unit.clone());
            Some(factor(common, &key.name, &unit, &key.unit).map(|factor| (at, factor)))
        });
        let keys = keys.map(Option::transpose).collect::<Result<Vec<_>>>()?;
        let metrics = common.metrics.iter().map(|metric| {
            let at = own.metrics.iter().position(|other| other.name == metric.name)?;
            let factor = factor(common, &metric.name, &own.metrics[at].unit, &metric.unit);
            Some(factor.map(|factor| (at, factor)))
        });
        let metrics = metrics.map(Option::transpose).collect::<Result<_>>()?;
        let mut rows: IndexMap<_, Vec<_>> = IndexMap::new();
        for row in table.measured() {
            let cell = |(at, factor): (usize, f64)| match row.keys[at].number() {
                Some(number) if factor != 1.0 => Cell::from(&Value::from(tidy(number * factor))),
                _ => row.keys[at].clone(),
            };
            let cells: Vec<Cell> = keys.iter().map(|key| key.map_or(Cell::Missing, cell)).collect();
            let named = common.keys.iter().zip(&cells);
            let shared = named.filter(|(key, _)| pairing.contains(key.name.as_str()));
            let shared = shared.map(|(_, cell)| cell.clone()).collect();
            rows.entry(shared).or_default().push((cells, row));
        }
        Ok(Aligned { rows, metrics })
    }

    fn values(&self, row: Option<&Row>, metric: usize) -> Vec<f64> {
        let Some((row, (at, factor))) = row.zip(self.metrics[metric]) else { return Vec::new() };
        row.values[at].iter().map(|value| value * factor).collect()
    }
}

/// Pairs two tables, of which `wider` has all the keys of both. If the other lacks some, its row
/// stands against every row that agrees with it in the rest.
fn pair(old: &Table, new: &Table, wider: &Heading) -> Result<Compared> {
    let (mut heading, mut notes) = (new.heading.clone(), Vec::new());
    heading.keys.clone_from(&wider.keys);
    for metric in &old.heading.metrics {
        match heading.metrics.iter_mut().find(|other| other.name == metric.name) {
            None => heading.metrics.push(metric.clone()),
            Some(Metric { name, unit, better, .. }) => {
                if better.zip(metric.better).is_some_and(|(new, old)| new != old) {
                    return Err(Error::usage(format!(
                        "cannot compare `{name}` of {}: the runs differ on whether higher is better",
                        new.heading.name()
                    ))
                    .help("--table and --metric choose what is compared"));
                }
                *better = better.or(metric.better);
                if let Some((from, to)) = metric.unit.as_ref().zip(unit.as_ref())
                    && from != to
                {
                    notes.push(format!("the old `{name}` is converted from {from} to {to}"));
                }
            }
        }
    }
    let (old_keys, new_keys) = (key_names(old), key_names(new));
    for key in old_keys.symmetric_difference(&new_keys) {
        let (has, lacks) = if old_keys.contains(key) { ("old", "new") } else { ("new", "old") };
        notes.push(format!(
            "only the {has} table has the key `{key}`, so each of its values meets the same {lacks} row"
        ));
    }
    let pairing = &old_keys & &new_keys;
    // Against one known-good machine, each host must have every row.
    let host_key = new.key_with(KeyRole::Host).filter(|_| old.key_with(KeyRole::Host).is_none());
    let hosts: IndexSet<&Cell> =
        new.rows.iter().filter_map(|row| Some(&row.keys[host_key?])).collect();
    let (old, new) =
        (Aligned::new(old, &heading, &pairing)?, Aligned::new(new, &heading, &pairing)?);

    let mut figures = Vec::new();
    for shared in old.rows.keys().chain(new.rows.keys()).collect::<IndexSet<_>>() {
        let [before, after] = [&old, &new].map(|side| match side.rows.get(shared) {
            Some(rows) => rows.iter().map(Some).collect(),
            None => vec![None],
        });
        for (before, after) in before.iter().flat_map(|a| after.iter().map(move |b| (*a, *b))) {
            let cell = |at: usize| {
                let mut cells = after.iter().chain(&before).map(|(cells, _)| &cells[at]);
                cells.find(|cell| **cell != Cell::Missing).cloned().unwrap_or(Cell::Missing)
            };
            let keys: Vec<Cell> = (0..heading.keys.len()).map(cell).collect();
            figures.extend((0..heading.metrics.len()).filter_map(|metric| {
                let before = old.values(before.map(|(_, row)| *row), metric);
                let after = new.values(after.map(|(_, row)| *row), metric);
                Figure::new(keys.clone(), metric, &before, &after)
            }));
        }
        let Some((key, present)) = host_key.zip(new.rows.get(shared)) else { continue };
        let present: IndexSet<&Cell> = present.iter().map(|(cells, _)| &cells[key]).collect();
        for host in hosts.difference(&present) {
            for (cells, row) in before.iter().flatten() {
                let mut keys = cells.clone();
                keys[key] = (*host).clone();
                for metric in 0..heading.metrics.len() {
                    figures.extend(Figure::new(
                        keys.clone(),
                        metric,
                        &old.values(Some(row), metric),
                        &[],
                    ));
                }
            }
        }
    }
    Ok(Compared { heading, baseline: None, figures, notes })
}

/// In each table that has `key`, sets the rows of each of its values against those of `baseline`, or
/// else of its first value. Keys that are zipped with it move with it.
pub fn by_key(tables: &[Table], key: &str, baseline: Option<&str>) -> Result<Vec<Compared>> {
    let having = tables.iter().filter(|table| !table.heading.moving_with(key).is_empty());
    let all = having.map(|table| along(table, key, baseline)).collect::<Result<Vec<_>>>()?;
    let known = tables.iter().flat_map(|table| &table.heading.keys).map(|key| &key.name);
    match all.is_empty() {
        true => Err(Error::unknown("key", key, known.collect::<IndexSet<_>>())),
        false => Ok(all),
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
    let mut compared = Compared { figures: Vec::new(), ..alone(table, true) };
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
                Figure::new(keys.clone(), metric, old, new)
            }));
        }
    }
    Ok(compared)
}
