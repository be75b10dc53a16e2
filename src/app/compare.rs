//! Chooses the runs, tables and metrics that are compared.

use std::iter::zip;

use indexmap::{IndexMap, IndexSet};

use super::planning;
use crate::analysis::compare::{Assessed, RunComparison, Terms};
use crate::error::{Error, Exit, Result};
use crate::exec::Finished;
use crate::model::{Cell, Heading, KeyRole, Rows, Stat};
use crate::record::{self, Record};
use crate::table::{Row, Table};

/// What is compared, and how strictly.
pub struct Choice {
    pub table: Option<String>,
    /// Empty for all.
    pub metrics: Vec<String>,
    pub terms: Terms,
}

fn assessed(run: &Finished) -> Assessed<'_> {
    Assessed { record: &run.record, assessment: &run.assessment }
}

impl Choice {
    /// Each run keeps only the tables and metrics that are compared.
    pub fn between(&self, old: &mut Finished, new: &mut Finished) -> Result<RunComparison> {
        let tables = old.assessment.tables.iter().chain(&new.assessment.tables);
        self.check(tables.map(|table| &table.heading))?;
        self.narrow(&mut old.assessment.tables);
        self.narrow(&mut new.assessment.tables);
        RunComparison::between(assessed(old), assessed(new), self.terms)
    }

    /// `by` is `KEY` or `KEY=VALUE`.
    pub fn by_key(&self, run: &mut Finished, by: &str) -> Result<RunComparison> {
        self.check(run.assessment.tables.iter().map(|table| &table.heading))?;
        self.narrow(&mut run.assessment.tables);
        RunComparison::by_key(assessed(run), by, self.terms)
    }

    fn includes(&self, heading: &Heading) -> bool {
        self.table.as_ref().is_none_or(|name| heading.is_called(name))
    }

    /// Refuses a `--table` or `--metric` that none of these tables has.
    pub fn check<'a>(&self, headings: impl Iterator<Item = &'a Heading> + Clone) -> Result<()> {
        planning::check_table(self.table.as_deref(), headings.clone())?;
        let chosen = headings.filter(|heading| self.includes(heading));
        planning::check_metrics(&self.metrics, chosen.flat_map(|heading| &heading.metrics))
    }

    fn narrow(&self, tables: &mut Vec<Table>) {
        tables.retain(|table| self.includes(&table.heading));
        if !self.metrics.is_empty() {
            tables.iter_mut().for_each(|table| keep_metrics(table, &self.metrics));
            tables.retain(|table| !table.heading.metrics.is_empty());
        }
    }
}

/// The last run of the same recipes before `latest` that passed its steps.
pub fn baseline_for(latest: &Record) -> Result<Record> {
    let names = |record: &Record| -> IndexSet<String> {
        let run = &record.run;
        run.recipes.iter().map(|recipe| &recipe.name).chain(run.left_out.keys()).cloned().collect()
    };
    let is_fit = |old: &Record| {
        let (then, now) = (names(old), names(latest));
        matches!(old.run.exit.map(Exit::from_code), Some(Exit::Ok | Exit::Suspect | Exit::Bad))
            && (then == now || old.run.name == latest.run.name && !then.is_disjoint(&now))
    };
    let earlier = record::all_folders().into_iter().rev().skip(1);
    earlier.filter_map(|folder| Record::open(&folder).ok()).find(is_fit).ok_or_else(|| {
        let (name, latest) = (&latest.run.name, latest.name());
        Error::usage(format!("there is no run of {name} before {latest} that passed its steps"))
            .help("name two runs, or compare within one with --by KEY")
    })
}

fn keep_metrics(table: &mut Table, names: &[String]) {
    fn sift<T>(items: impl IntoIterator<Item = T>, is_kept: &[bool]) -> Vec<T> {
        zip(items, is_kept).filter_map(|(item, is_kept)| is_kept.then_some(item)).collect()
    }
    let metrics = &mut table.heading.metrics;
    let is_kept: Vec<bool> = metrics.iter().map(|metric| names.contains(&metric.name)).collect();
    *metrics = sift(metrics.drain(..), &is_kept);
    for row in &mut table.rows {
        row.values = sift(row.values.drain(..), &is_kept);
        row.partly_pooled.retain(|metric| is_kept[*metric]);
        row.partly_pooled.iter_mut().for_each(|at| *at = sift(0..*at, &is_kept).len());
        row.references = sift(row.references.drain(..), &is_kept);
    }
    for samples in &mut table.samples {
        let (all, mut kept) = (&samples.rows, Rows::default());
        (0..all.len())
            .for_each(|at| kept.push(all.keys(at).to_vec(), sift(all.values(at), &is_kept)));
        samples.rows = kept.into();
    }
}

/// For a fleet that is reproduced on other hosts: each of its rows is then that of its median host.
pub fn keep_typical_hosts(old: &mut Finished, new: &Finished) {
    let [then, now] = [&*old, new]
        .map(|it| IndexSet::<_>::from_iter(it.record.hosts.iter().map(|host| host.name.clone())));
    // A step across nodes is other work with another number of them.
    let roles = [Some(KeyRole::Host), (then.len() == now.len()).then_some(KeyRole::Hosts)];
    for table in old.assessment.tables.iter_mut().filter(|_| then != now) {
        for role in roles.into_iter().flatten() {
            if let Some(key) = table.key_with(role) {
                keep_median_over(table, key);
            }
        }
    }
}

fn keep_median_over(table: &mut Table, key: usize) {
    table.heading.keys.remove(key);
    table.roles.remove(key);
    let bus_id = table.key_with(KeyRole::BusId);
    let mut groups: IndexMap<Vec<Cell>, Vec<Row>> = IndexMap::new();
    for mut row in table.rows.drain(..).filter(|row| row.samples > 0) {
        row.keys.remove(key);
        let mut shared = row.keys.clone();
        bus_id.map(|position| shared.remove(position));
        groups.entry(shared).or_default().push(row);
    }
    for mut rows in groups.into_values() {
        let figure = |row: &Row| {
            row.values.first().and_then(|values| Stat::Median.of(values)).unwrap_or_default()
        };
        rows.sort_by(|a, b| figure(a).total_cmp(&figure(b)));
        table.rows.push(rows.swap_remove(rows.len() / 2));
    }
    for samples in &mut table.samples {
        let Some(position) = key.checked_sub(samples.leading.len()) else {
            samples.leading.remove(key);
            continue;
        };
        let (all, mut kept) = (&samples.rows, Rows::default());
        for at in 0..all.len() {
            let mut keys = all.keys(at).to_vec();
            keys.remove(position);
            kept.push(keys, Vec::from_iter(all.values(at)));
        }
        samples.rows = kept.into();
    }
}

/// Both runs' tables with the further key `side`, as one where their columns agree.
pub fn side_by_side(old: Vec<Table>, mut new: Vec<Table>) -> Vec<Table> {
    let part = |side: &str, table| (Cell::Text(side.into()), table);
    let mut stacks = Vec::new();
    for table in old {
        let twin = new.iter().position(|other| other.heading == table.heading);
        let twin = twin.map(|position| part("new", new.remove(position)));
        stacks.push([part("old", table)].into_iter().chain(twin).collect());
    }
    stacks.extend(new.into_iter().map(|table| vec![part("new", table)]));
    stacks.into_iter().filter_map(|parts| Table::stack("side", KeyRole::Plain, parts)).collect()
}
