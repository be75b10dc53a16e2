//! Finds the rows and metrics of two runs that belong together, and brings them to one unit.

use indexmap::IndexSet;
use itertools::Itertools;

use super::{Compared, ComparedFigure};
use crate::analysis::groups::{Groups, grouped_by};
use crate::analysis::lineup;
use crate::error::{Error, Result};
use crate::model::{Cell, Heading, HostGroup, Key, KeyRole, Metric, tidy};
use crate::table::{Keys, Row, Table};
use crate::text;

/// Pairs tables by name, or by step alone where each side has one recipe. Refuses units that do not
/// convert.
pub fn between(old: &[&Table], new: &[&Table]) -> Result<Vec<Compared>> {
    let is_one_recipe =
        |tables: &[&Table]| tables.iter().all(|it| it.heading.recipe == tables[0].heading.recipe);
    let by_step = is_one_recipe(old) && is_one_recipe(new);
    let is_same = |a: &Table, b: &Table| {
        a.heading.step == b.heading.step && (by_step || a.heading.recipe == b.heading.recipe)
    };
    let mut all = Vec::new();
    for table in old {
        let Some(other) = new.iter().find(|other| is_same(table, other)) else {
            all.push(only_old(table));
            continue;
        };
        let (old_keys, new_keys) = (key_names(table), key_names(other));
        if old_keys.is_subset(&new_keys) {
            all.push(pair(table, other, &other.heading)?);
        } else if new_keys.is_subset(&old_keys) {
            all.push(pair(table, other, &table.heading)?);
        } else {
            let [was, is] = [old_keys, new_keys].map(|keys| keys.iter().join(", "));
            let note = format!("its rows do not pair: the keys were {was} and are {is}");
            all.push(Compared { notes: vec![note], ..only_old(table) });
            all.push(only_new(other));
        }
    }
    let added = new.iter().filter(|table| old.iter().all(|other| !is_same(other, table)));
    all.extend(added.copied().map(only_new));
    Ok(all)
}

/// The keys by which rows pair. A GPU's bus ID differs between machines, and `device` says as much.
fn key_names(table: &Table) -> IndexSet<&str> {
    let keys = table.heading.keys.iter().zip(&table.roles);
    keys.filter(|(_, role)| **role != KeyRole::BusId).map(|(key, _)| key.name.as_str()).collect()
}

fn only_old(table: &Table) -> Compared {
    alone(table, |keys, metric, values| ComparedFigure::new(keys, metric, values, &[]))
}

fn only_new(table: &Table) -> Compared {
    alone(table, |keys, metric, values| ComparedFigure::new(keys, metric, &[], values))
}

fn alone(table: &Table, figure: fn(Keys, usize, &[f64]) -> Option<ComparedFigure>) -> Compared {
    let mut compared = Compared::empty(table.heading.clone());
    for row in table.measured() {
        let values = row.values.iter().enumerate();
        compared
            .figures
            .extend(values.filter_map(|(metric, it)| figure(row.keys.clone(), metric, it)));
    }
    compared
}

/// What turns an old value into the new unit.
fn factor(table: &Heading, name: &str, old: &Option<String>, new: &Option<String>) -> Result<f64> {
    lineup::unit_factor(old, new).ok_or_else(|| {
        let [old, new] = [old, new].map(|unit| unit.as_deref().unwrap_or("no unit"));
        Error::usage(format!(
            "cannot compare `{name}` of {}: it was in {old} and is in {new}, which do not convert",
            table.name()
        ))
        .help("--table and --metric choose what is compared")
    })
}

/// Where one side has a key or a metric of both, and what turns it into their unit.
#[derive(Clone, Copy)]
struct Origin {
    position: usize,
    factor: f64,
}

/// One side of a pair of tables, seen through the keys and metrics of both.
struct Aligned<'a> {
    table: &'a Table,
    keys: Vec<Option<Origin>>,
    metrics: Vec<Option<Origin>>,
}

impl<'a> Aligned<'a> {
    fn new(table: &'a Table, common: &Heading) -> Result<Aligned<'a>> {
        let own = &table.heading;
        let of_key = |Key { name, unit }: &Key| {
            let position = own.keys.iter().position(|other| other.name == *name)?;
            // A key's unit is often only a label that one side lacks.
            let from = own.keys[position].unit.clone().filter(|_| unit.is_some()).or(unit.clone());
            Some(factor(common, name, &from, unit).map(|factor| Origin { position, factor }))
        };
        let of_metric = |Metric { name, unit, .. }: &Metric| {
            let position = own.metrics.iter().position(|other| other.name == *name)?;
            let from = &own.metrics[position].unit;
            Some(factor(common, name, from, unit).map(|factor| Origin { position, factor }))
        };
        let keys = common.keys.iter().map(|key| of_key(key).transpose()).try_collect()?;
        let metrics = common.metrics.iter().map(|it| of_metric(it).transpose()).try_collect()?;
        Ok(Aligned { table, keys, metrics })
    }

    fn cell(&self, row: Option<&Row>, key: usize) -> Cell {
        let Some((row, Origin { position, factor })) = row.zip(self.keys[key]) else {
            return Cell::Missing;
        };
        match row.keys[position].number() {
            Some(number) if factor != 1.0 => Cell::real(tidy(number * factor)),
            _ => row.keys[position].clone(),
        }
    }

    /// Its measured rows, by their cells for these keys.
    fn rows_by(&self, keys: &[usize]) -> Groups<Vec<Cell>, &'a Row> {
        grouped_by(self.table.measured(), |row| {
            keys.iter().map(|key| self.cell(Some(row), *key)).collect()
        })
    }

    fn has_gap(&self, row: Option<&Row>, metric: usize) -> bool {
        row.zip(self.metrics[metric])
            .is_some_and(|(row, origin)| row.gap(origin.position).is_some())
    }

    fn values(&self, row: Option<&Row>, metric: usize) -> Vec<f64> {
        let Some((row, Origin { position, factor })) = row.zip(self.metrics[metric]) else {
            return Vec::new();
        };
        row.values[position].iter().map(|value| value * factor).collect()
    }
}

/// The heading of both tables, of which `wider` has all the keys, with notes on how they differ.
fn common_heading(old: &Table, new: &Table, wider: &Heading) -> Result<Compared> {
    let mut compared = Compared::empty(Heading { keys: wider.keys.clone(), ..new.heading.clone() });
    let Compared { heading, notes, .. } = &mut compared;
    for metric in &old.heading.metrics {
        let Some(Metric { name, unit, better, .. }) =
            heading.metrics.iter_mut().find(|it| it.name == metric.name)
        else {
            heading.metrics.push(metric.clone());
            continue;
        };
        if better.zip(metric.better).is_some_and(|(new, old)| new != old) {
            let table = new.heading.name();
            let message = format!(
                "cannot compare `{name}` of {table}: the runs differ on whether higher is better"
            );
            return Err(Error::usage(message).help("--table and --metric choose what is compared"));
        }
        *better = better.or(metric.better);
        if let Some((from, to)) =
            metric.unit.as_ref().zip(unit.as_ref()).filter(|(from, to)| from != to)
        {
            notes.push(format!("the old `{name}` is converted from {from} to {to}"));
        }
    }
    let (old_keys, new_keys) = (key_names(old), key_names(new));
    for key in old_keys.symmetric_difference(&new_keys) {
        let (has, lacks) = if old_keys.contains(key) { ("old", "new") } else { ("new", "old") };
        notes.push(format!("only the {has} table has the key `{key}`, so each of its values meets the same {lacks} row"));
    }
    Ok(compared)
}

/// The groups of `old` that the search of `new` had no need of. A group with a host that `new` lacks is
/// not among them, as its rows are gone.
fn groups_passed_over<'a>(old: &'a Table, new: &Table) -> IndexSet<&'a Cell> {
    if !new.has_chosen_groups {
        return IndexSet::new();
    }
    let tried = new.groups();
    let hosts = IndexSet::<_>::from_iter(tried.iter().flat_map(|it| HostGroup::from_cell(it).0));
    let mut groups = old.groups();
    groups.retain(|group| {
        !tried.contains(group) && HostGroup::from_cell(group).names().all(|it| hosts.contains(it))
    });
    groups
}

/// If one table lacks some keys, its row stands against every row that agrees with it in the rest.
fn pair(old: &Table, new: &Table, wider: &Heading) -> Result<Compared> {
    let mut compared = common_heading(old, new, wider)?;
    let Compared { heading, figures, notes, .. } = &mut compared;
    let passed_over = groups_passed_over(old, new);
    if !passed_over.is_empty() {
        let groups = text::count(passed_over.len(), "group");
        notes.push(format!("left out: {groups} of hosts that only the old search has chosen"));
    }
    let group_key = old.key_with(KeyRole::Hosts);
    let is_passed_over =
        |row: &Row| group_key.is_some_and(|key| passed_over.contains(&row.keys[key]));
    let pairing = &key_names(old) & &key_names(new);
    let shared: Vec<usize> =
        (0..heading.keys.len()).filter(|key| pairing.contains(&*heading.keys[*key].name)).collect();
    // Against one known-good machine, each host must have every row.
    let host_key = new.key_with(KeyRole::Host).filter(|_| old.key_with(KeyRole::Host).is_none());
    let hosts: IndexSet<&Cell> =
        new.rows.iter().filter_map(|row| Some(&row.keys[host_key?])).collect();
    let (old, new) = (Aligned::new(old, heading)?, Aligned::new(new, heading)?);

    let (old_rows, new_rows) = (old.rows_by(&shared), new.rows_by(&shared));
    let mut pairs = Vec::new();
    for cells in IndexSet::<_>::from_iter(old_rows.keys().chain(new_rows.keys())) {
        let [before, after] = [&old_rows, &new_rows].map(|rows| match rows.get(cells) {
            Some(rows) => rows.iter().copied().map(Some).collect(),
            None => vec![None],
        });
        for (&old_row, &new_row) in before.iter().cartesian_product(&after) {
            pairs.push(RowPair { old_row, new_row, absent_on: None });
        }
        if let Some(key) = host_key.filter(|_| before[0].is_some() && after[0].is_some()) {
            let present: IndexSet<Cell> = after.iter().map(|row| new.cell(*row, key)).collect();
            let absent = hosts.iter().filter(|host| !present.contains(**host));
            for (&host, &old_row) in absent.cartesian_product(&before) {
                pairs.push(RowPair { old_row, new_row: None, absent_on: Some((key, host)) });
            }
        }
    }
    pairs.retain(|pair| !pair.old_row.is_some_and(is_passed_over));
    figures.extend(pairs.iter().flat_map(|pair| pair.figures(&old, &new)));
    Ok(compared)
}

/// Two rows that are compared. Either can be absent.
struct RowPair<'a> {
    old_row: Option<&'a Row>,
    new_row: Option<&'a Row>,
    /// The position of the key `host`, and the host that lacks the new row.
    absent_on: Option<(usize, &'a Cell)>,
}

impl RowPair<'_> {
    fn figures(&self, old: &Aligned, new: &Aligned) -> impl Iterator<Item = ComparedFigure> {
        let RowPair { old_row, new_row, absent_on } = *self;
        (0..new.metrics.len()).filter_map(move |metric| {
            let keys = (0..new.keys.len()).map(|key| match (new.cell(new_row, key), absent_on) {
                (Cell::Missing, Some((host_key, host))) if host_key == key => host.clone(),
                (Cell::Missing, _) => old.cell(old_row, key),
                (cell, _) => cell,
            });
            // A figure that every execution had, and that now some lack, has gone.
            let has_new_gap =
                old_row.is_some() && new.has_gap(new_row, metric) && !old.has_gap(old_row, metric);
            let new_values = new.values(new_row.filter(|_| !has_new_gap), metric);
            ComparedFigure::new(keys.collect(), metric, &old.values(old_row, metric), &new_values)
        })
    }
}
