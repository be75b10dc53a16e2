//! The columns that each table of a recipe has, as far as its text tells.

use std::sync::LazyLock;

use indexmap::IndexMap;
use itertools::Itertools;
use regex::Regex;

use super::keys::{DeriveKeys, TableKeys};
use super::{Recipe, Step, syntax};
use crate::error::{Error, Result};
use crate::model::{Better, Formula, HOSTS, Heading, Key, Metric};
use crate::table::units;
use crate::template::SUMMARIES;

/// The heading of an extract step, in which the sweep variables that `is_key` accepts are keys.
pub fn extracted(
    recipe: &str,
    name: &str,
    step: &Step,
    table: &TableKeys,
    is_key: &dyn Fn(&str) -> bool,
) -> Heading {
    let mut zipped = step.variables.clone();
    zipped.iter_mut().for_each(|group| group.retain(|name| is_key(name)));
    let key = |name: &str| {
        let is_bytes = name == "bytes" || name.ends_with("_bytes");
        let unit = table.columns.unit.get(name).cloned().or(is_bytes.then(|| "B".to_owned()));
        Key { name: name.to_owned(), unit }
    };
    let swept = zipped.iter().flatten().map(String::as_str);
    let keys = swept.chain(table.keys.iter().map(|key| &**key)).unique().map(key).collect();
    zipped.retain(|group| group.len() > 1);
    let plain = syntax::Metric::default();
    let metric = |name: &str| {
        let of_usage = syntax::USAGE_METRICS.iter().find(|(each, _)| *each == name);
        let own_unit = of_usage.filter(|_| table.reads_usage()).map(|(_, unit)| *unit);
        let written = table.columns.metric.get(name).unwrap_or(&plain);
        metric(name, written, own_unit, own_unit.map(|_| Better::Lower))
    };
    let metrics = table.metric_names(step).into_iter().map(metric).collect();
    let method = table.method.as_ref().map(|key| key.text.clone());
    Heading { recipe: recipe.to_owned(), step: name.to_owned(), keys, zipped, method, metrics }
}

/// `unit` and `better` stand in for what is not written.
fn metric(
    name: &str,
    written: &syntax::Metric,
    unit: Option<&str>,
    better: Option<Better>,
) -> Metric {
    let unit = written.unit.as_deref().or(unit);
    let better = written.better.or(better).or_else(|| units::direction(unit?));
    let (name, unit) = (name.to_owned(), unit.map(String::from));
    Metric { name, title: written.title.clone(), unit, better, stats: written.stats.clone() }
}

/// The keys of all these tables, each once.
pub fn joined_keys<'a>(sources: &[&'a Heading]) -> Vec<&'a Key> {
    sources.iter().flat_map(|source| &source.keys).unique_by(|key| &key.name).collect()
}

/// The heading of a table that is derived from those with the headings `sources`, and its formulas.
pub fn derived(
    name: &str,
    table: &DeriveKeys,
    sources: &[&Heading],
) -> Result<(Heading, Vec<Formula>)> {
    let mut zipped = Vec::from_iter(sources.iter().flat_map(|it| &it.zipped).cloned());
    // Figures of different hosts are never made one.
    let is_named = |name: &str| {
        name == HOSTS
            || table.keys.as_ref().is_none_or(|keys| keys.iter().any(|key| **key == *name))
    };
    // The bus ID stays with the number of its GPU.
    let [device, bus_id] = crate::model::GPU_VARIABLES;
    let is_kept = |name: &str| is_named(name) || name == bus_id && is_named(device);
    let kept = joined_keys(sources).into_iter().filter(|key| is_kept(&key.name));
    let with_unit = |key: &Key| Key {
        unit: table.columns.unit.get(key.name.as_str()).or(key.unit.as_ref()).cloned(),
        name: key.name.clone(),
    };
    zipped.iter_mut().for_each(|group| group.retain(|name| is_kept(name)));
    zipped.retain(|group| group.len() > 1);
    zipped.dedup();
    let mut heading = Heading {
        method: None,
        recipe: sources[0].recipe.clone(),
        step: name.to_owned(),
        keys: kept.map(with_unit).collect(),
        zipped,
        metrics: Vec::new(),
    };

    let mut formulas = Vec::new();
    if table.columns.metric.is_empty() {
        heading.metrics.extend(sources.iter().flat_map(|source| &source.metrics).cloned());
        let as_it_is = |metric: &Metric| Formula { value: metric.name.clone(), factor: 1.0 };
        formulas.extend(heading.metrics.iter().map(as_it_is));
    }
    for (name, written) in &table.columns.metric {
        let value = written.value.as_ref().map_or(&**name, |value| &*value.source);
        let tables = Vec::from_iter(sources.iter().copied().chain([&heading]));
        let taken = metric_taken_by(value, &tables);
        let unit = taken.and_then(|taken| taken.unit.as_deref());
        let used = units_used_by(value, &tables);
        refuse_mixed_units(value, &used).map_err(|error| error.at(&name.place))?;
        // A sum, a difference or a choice among figures is in their unit too.
        let is_kept = |own: &&str| {
            let is_of_its_kind = written.unit.as_ref().and_then(|to| units::convert(1.0, own, to));
            used.len() == 1 && !value.contains(['*', '/']) && is_of_its_kind.is_some()
        };
        let from = unit.or(used.first().copied().filter(is_kept));
        let factor = match (from, written.unit.as_deref()) {
            (Some(from), Some(to)) if from != to => {
                let message = format!("`{value}` is in {from}, which cannot be converted to {to}");
                units::convert(1.0, from, to).ok_or(Error::usage(message).at(&name.place))?
            }
            _ => 1.0,
        };
        let own = metric(name, written, unit, taken.and_then(|taken| taken.better));
        heading.metrics.push(own);
        formulas.push(Formula { value: value.to_owned(), factor });
    }
    Ok((heading, formulas))
}

/// The metric whose figures an expression takes with no arithmetic, as `a.rate | mean` does. The
/// expression's value then has that metric's unit.
fn metric_taken_by<'a>(expression: &str, tables: &[&'a Heading]) -> Option<&'a Metric> {
    static PLAIN: LazyLock<Regex> = LazyLock::new(|| {
        let summaries = SUMMARIES.join("|");
        let column = r"(?:at\([^()]*\)\.)?(?:(?<table>\w+)\.)?(?<name>\w+)";
        Regex::new(&format!(r"^{column}(?:\s*\|\s*(?:{summaries})(?:\([^()]*\))?)?$"))
            .expect("the pattern is valid")
    });
    metric_named(&PLAIN.captures(expression)?, tables)
}

/// The units of the metrics that an expression names, each once.
fn units_used_by<'a>(expression: &str, tables: &[&'a Heading]) -> Vec<&'a str> {
    static COLUMN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:(?<table>\w+)\.)?(?<name>\w+)").expect("the pattern is valid")
    });
    let metrics = COLUMN.captures_iter(expression).filter_map(|found| metric_named(&found, tables));
    metrics.filter_map(|metric| metric.unit.as_deref()).unique().collect()
}

/// An expression with no factor of its own cannot be right for `ms` beside `us`.
fn refuse_mixed_units(expression: &str, used: &[&str]) -> Result<()> {
    static FACTOR: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[*/]\s*[0-9]|\b[0-9][0-9.e]*\s*[*/]").expect("the pattern is valid")
    });
    let mut pairs = used.iter().cartesian_product(used);
    match pairs.find(|(one, other)| units::convert(1.0, one, other).is_some_and(|it| it != 1.0)) {
        Some((one, other)) if !FACTOR.is_match(expression) => {
            let error =
                Error::usage(format!("`{expression}` mixes figures in {one} and in {other}"));
            Err(error.help("give both metrics one `unit`, or write the factor between them"))
        }
        _ => Ok(()),
    }
}

fn metric_named<'a>(found: &regex::Captures, tables: &[&'a Heading]) -> Option<&'a Metric> {
    let is_meant =
        |table: &&&Heading| found.name("table").is_none_or(|it| it.as_str() == table.step);
    let mut metrics = tables.iter().filter(is_meant).flat_map(|table| &table.metrics);
    metrics.find(|metric| metric.name == found["name"])
}

impl Recipe {
    /// The heading of each table with all its sweep variables as keys. One that rests on a mistake is absent.
    pub fn headings(&self) -> IndexMap<&str, Heading> {
        let mut headings: IndexMap<&str, Heading> = IndexMap::new();
        for (name, step) in &self.steps {
            if let Some(table) = step.table() {
                headings.insert(name, extracted(&self.name, name, step, table, &|_| true));
            } else if let Some(table) = step.derived() {
                let sources = table.derive.0.iter().map(|name| headings.get(&**name));
                if let Some(sources) = sources.collect::<Option<Vec<_>>>()
                    && let Ok((heading, _)) = derived(name, table, &sources)
                {
                    headings.insert(name, heading);
                }
            }
        }
        headings
    }
}
