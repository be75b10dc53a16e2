//! `--baseline`: the medians of one run's passing hosts as another run's references.

use std::borrow::Cow;
use std::collections::HashSet;

use indexmap::IndexMap;
use itertools::Itertools;

use super::machine::Machine;
use super::{Assessment, Finding, Kind, Severity, Verdict, lineup, peers};
use crate::error::{Error, Result};
use crate::model::{Baseline, BaselineTable, Cell, KeyRole, Reference, Run, Spec, Stat};
use crate::record::Record;
use crate::table::{Row, Table};
use crate::text::count;

pub fn from_run(record: &Record, assessment: &Assessment) -> Result<Baseline> {
    let passing = assessment.hosts.iter().filter(|host| host.verdict == Verdict::Pass);
    let passing: HashSet<&str> = passing.map(|host| host.name.as_str()).collect();
    let refusal = |why| Error::usage(format!("{} cannot be a baseline: {why}", record.name()));
    if passing.is_empty() {
        return Err(refusal("none of its hosts passed"));
    }
    let mut tables = Vec::new();
    for table in &assessment.tables {
        let is_good = |row: &&Row| {
            let hosts = lineup::hosts_of(table, row);
            // What a larger group reaches depends on its size.
            hosts.len() <= 2 && hosts.iter().all(|it| passing.contains(it.as_str()))
        };
        let good = table.with_rows(table.measured().filter(is_good).cloned().collect());
        let mut recipes = record.runs().into_iter().flat_map(|run| &run.recipes);
        let recipe = recipes.find(|recipe| recipe.name == table.heading.recipe);
        tables.extend(medians(&good, recipe.map_or(&IndexMap::new(), |recipe| &recipe.set)));
    }
    if tables.is_empty() {
        return Err(refusal("it has no rate and no time"));
    }
    Ok(Baseline { run: record.name(), tables })
}

/// A table for each GPU model.
fn medians(table: &Table, set: &IndexMap<String, String>) -> Vec<BaselineTable> {
    let (heading, keys) = (&table.heading, table.common_keys());
    let metrics =
        || heading.metrics.iter().enumerate().filter(|(_, metric)| metric.better.is_some());
    let mut by_model: IndexMap<Option<String>, BaselineTable> = IndexMap::new();
    for group in peers::groups(table, &keys).into_iter().filter(|_| metrics().next().is_some()) {
        let rows: Vec<&Row> = group.iter().map(|row| &table.rows[*row]).collect();
        let mut entry = IndexMap::new();
        for key in &keys {
            entry.insert(heading.keys[*key].name.clone(), rows[0].keys[*key].clone());
        }
        for (position, metric) in metrics() {
            let median = Stat::Median.over(rows.iter().filter_map(|row| row.median(position)));
            entry.extend(median.map(|median| (metric.name.clone(), Cell::real(median))));
        }
        let gpu_model =
            rows[0].gpu_model.as_deref().filter(|name| !name.is_empty()).map(String::from);
        let own = by_model.entry(gpu_model.clone()).or_insert_with(|| BaselineTable {
            table: heading.name(),
            gpu_model,
            set: set.clone(),
            units: metrics()
                .map(|(_, metric)| (metric.name.clone(), metric.unit.clone()))
                .collect(),
            ..BaselineTable::default()
        });
        let hosts = rows.iter().flat_map(|row| lineup::hosts_of(table, row));
        own.hosts = own.hosts.max(hosts.unique().count().max(1));
        own.entries.push(entry);
    }
    by_model.into_values().collect()
}

/// A finding for a machine that was to be judged by a baseline, and has no table in common with it.
pub(super) fn unjudged(machine: &Machine, within: Option<f64>) -> Option<Finding> {
    let (baseline, run) = (machine.baseline?, machine.run?);
    let is_used = |spec: &Spec| {
        let (spec, _) = apply(Some(baseline), spec, run, machine.gpu_model());
        spec.gates.references.iter().any(|it| it.is_baseline)
    };
    if run.specs().any(is_used) {
        return None;
    }
    let evidence = format!("the baseline {} has no figure to judge it by", baseline.run);
    let finding = Finding::suspect(Kind::NotMeasured, evidence).on_host(machine.name);
    Some(if within.is_some() { finding.failing_a_gate() } else { finding })
}

/// A table's spec with the baseline's figures as its references, and a finding if they may not suit it.
pub fn apply<'a>(
    baseline: Option<&Baseline>,
    spec: &'a Spec,
    run: &Run,
    gpu_model: Option<&str>,
) -> (Cow<'a, Spec>, Option<Finding>) {
    let Some(Baseline { run: name, tables }) =
        baseline.filter(|_| spec.heading.metrics.iter().any(|it| it.better.is_some()))
    else {
        return (Cow::Borrowed(spec), None);
    };
    let is_it = |table: &&BaselineTable| {
        table.table == spec.heading.name() && table.gpu_model.as_deref() == gpu_model
    };
    let unused = |kind, severity, why: String| {
        let evidence = format!("the baseline {name} is not used here: {why}");
        (Cow::Borrowed(spec), Some(Finding::new(kind, severity, evidence)))
    };
    let Some(table) = tables.iter().find(is_it) else {
        let model = gpu_model.map(|model| format!(" for the GPU model {model}"));
        let why = format!("none of its passing hosts has this table{}", model.unwrap_or_default());
        return unused(Kind::Warning, Severity::Note, why);
    };
    let entries = match entries_for(spec, table) {
        Ok(entries) => entries,
        Err(why) => return unused(Kind::NotMeasured, Severity::Suspect, why),
    };
    let source = Some(format!("the median of {} in {name}", count(table.hosts, "host")));
    let mut spec = spec.clone();
    spec.gates.references = vec![Reference { source, filter: None, entries, is_baseline: true }];

    let recipe = run.recipes.iter().find(|recipe| recipe.name == spec.heading.recipe);
    let warning = recipe
        .filter(|recipe| recipe.set != table.set)
        .map(|_| format!("the baseline {name} was measured with other --set values"));
    (Cow::Owned(spec), warning.map(|warning| Finding::note(Kind::Warning, warning)))
}

/// The baseline's rows in the units of `spec`, or why they do not fit it.
fn entries_for(spec: &Spec, table: &BaselineTable) -> Result<Vec<IndexMap<String, Cell>>, String> {
    let keys = spec.heading.keys.iter().zip(spec.key_roles());
    let keys = keys.filter(|(_, role)| ![KeyRole::Hosts, KeyRole::BusId].contains(role));
    let keys: HashSet<&String> = keys.map(|(key, _)| &key.name).collect();
    let names = table.entries.iter().take(1).flat_map(IndexMap::keys);
    if keys != names.filter(|it| !table.units.contains_key(*it)).collect() {
        return Err("its table has other keys".to_owned());
    }
    let mut entries = table.entries.clone();
    if let Some(method) = &spec.heading.method {
        entries.retain(|entry| {
            spec.points.iter().any(|point| spec.heading.method_in(&point.keys) == entry.get(method))
        });
        if entries.is_empty() {
            return Err(format!(
                "it has no figures with this run's value of `{method}`, and so none that are comparable"
            ));
        }
    }
    for (name, unit) in &table.units {
        let metric = spec.heading.metrics.iter().find(|metric| metric.name == *name);
        let metric = metric.ok_or_else(|| format!("this run lacks its metric `{name}`"))?;
        let factor = lineup::unit_factor(unit, &metric.unit)
            .ok_or_else(|| format!("its `{name}` has a unit that does not convert"))?;
        for cell in entries.iter_mut().filter_map(|entry| entry.get_mut(&metric.name)) {
            *cell = cell.number().map_or(Cell::Missing, |figure| Cell::real(figure * factor));
        }
    }
    Ok(entries)
}
