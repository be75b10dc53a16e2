//! Finds the mistakes in a derived table.

use super::checker::Checker;
use super::health::dotted_names;
use super::keys::DeriveKeys;
use super::setting::Name;
use super::{Step, check_table, columns};
use crate::error::Error;
use crate::model::{HOSTS, Heading};
use crate::template::{Expression, Ref};

pub fn check(checker: &mut Checker, name: &Name, step: &Step, table: &DeriveKeys) {
    let Some(sources) = sources(checker, table) else { return };
    if checker.is_damaged("step", name) {
        return;
    }
    let heading = match columns::derived(name, table, &sources) {
        Ok((heading, _)) => heading,
        Err(error) => return checker.report(error, &step.verb_place),
    };
    let all_keys = Vec::from_iter(columns::joined_keys(&sources).into_iter().map(|key| &*key.name));
    for key in table.keys.iter().flatten().filter(|key| !all_keys.contains(&&***key)) {
        checker.report(Error::unknown("key", key, &all_keys), &key.place);
    }

    let keys = Vec::from_iter(heading.keys.iter().map(|key| key.name.as_str()));
    let mut row = Row { sources: &sources, keys: &keys, all_keys: &all_keys, earlier: Vec::new() };
    if let Some(filter) = &table.filter {
        row.check(checker, filter);
        if let Some(used) = filter.uses().iter().find(|used| matches!(used.target, Ref::At(..))) {
            checker.refuse("`where` cannot use `at`", &used.place);
        }
    }
    for metric in heading.metrics.iter().map(|metric| metric.name.as_str()) {
        let declared = table.columns.metric.get_key_value(metric);
        let place = declared.map_or(&step.verb_place, |(name, _)| &name.place);
        match declared.and_then(|(_, declared)| declared.value.as_ref()) {
            Some(value) => row.check(checker, value),
            None if row.tables_with(metric).is_empty() => {
                checker.report(Error::unknown("metric", metric, row.metrics()), place)
            }
            None if table.keys.is_some() => {
                let error = Error::usage(format!("with these `keys`, {metric} is a list"));
                let help = format!("write metric.{metric} = {{ value = \"{metric} | mean\" }}");
                checker.report(error.help(help), place);
            }
            None => row.ambiguity(metric).into_iter().for_each(|it| checker.report(it, place)),
        }
        row.earlier.push(metric);
    }
    if !table.columns.metric.is_empty() || row.earlier.iter().all(|it| row.ambiguity(it).is_none())
    {
        check_table::check_columns(checker, step, &table.columns, &keys, &row.earlier);
    }
}

/// The headings of the tables that it joins, unless something is wrong with them.
fn sources<'a>(checker: &mut Checker<'a>, table: &DeriveKeys) -> Option<Vec<&'a Heading>> {
    let mut sources: Vec<&Heading> = Vec::new();
    for name in &table.derive.0 {
        if !checker.step_named(name, &name.place)?.is_table() {
            let error = Error::usage(format!("`{name}` is not a table"));
            checker.report(error.help("`derive` names an extract or derive step"), &name.place);
        }
        let heading = checker.heading(name)?;
        let is_across = |heading: &Heading| heading.keys.iter().any(|key| key.name == HOSTS);
        let fault = if sources.iter().any(|other| other.step == heading.step) {
            format!("`{name}` is named twice")
        } else if sources.iter().any(|other| is_across(other) != is_across(heading)) {
            "a table of a step across nodes can be joined only with others like it".to_owned()
        } else {
            sources.push(heading);
            continue;
        };
        checker.refuse(fault, &name.place);
        return None;
    }
    Some(sources)
}

/// What the expressions of a derived table see.
struct Row<'a> {
    sources: &'a [&'a Heading],
    /// Its own, and those of its sources.
    keys: &'a [&'a str],
    all_keys: &'a [&'a str],
    /// Its metrics so far.
    earlier: Vec<&'a str>,
}

impl Row<'_> {
    fn metrics(&self) -> impl Iterator<Item = &str> {
        self.sources.iter().flat_map(|source| &source.metrics).map(|metric| metric.name.as_str())
    }

    fn tables_with(&self, metric: &str) -> Vec<&str> {
        let has_it = |source: &&&Heading| source.metrics.iter().any(|it| it.name == metric);
        self.sources.iter().filter(has_it).map(|source| source.step.as_str()).collect()
    }

    fn ambiguity(&self, name: &str) -> Option<Error> {
        let [first, second, ..] = self.tables_with(name)[..] else { return None };
        let error = Error::usage(format!("both `{first}` and `{second}` have a metric `{name}`"));
        Some(error.help(format!("in a metric's `value`, write {first}.{name} or {second}.{name}")))
    }

    fn check(&self, checker: &mut Checker, expression: &Expression) {
        let columns = self.all_keys.iter().chain(&self.earlier).copied().chain(self.metrics());
        let tables = self.sources.iter().map(|source| source.step.as_str());
        let names = Vec::from_iter(columns.chain(tables));
        for used in expression.uses() {
            let error = match &used.target {
                Ref::At(keys, _)
                    if let Some(key) = keys.iter().find(|it| !self.keys.contains(&&***it)) =>
                {
                    Some(Error::unknown("key", key, self.keys))
                }
                Ref::At(_, Some(column)) if !names.contains(&column.as_str()) => {
                    Some(Error::unknown("column", column, &names))
                }
                Ref::At(_, column) => column.as_ref().and_then(|column| self.ambiguity(column)),
                Ref::Name(name) if names.contains(&name.as_str()) => self.ambiguity(name),
                _ => {
                    checker.before_steps([used], &names, "a table");
                    None
                }
            };
            error.into_iter().for_each(|error| checker.report(error, &used.place));
        }
        for (table, metric) in dotted_names(&expression.source).filter_map(|it| it.split_once('.'))
        {
            if let Some(source) = self.sources.iter().find(|source| source.step == table)
                && !self.tables_with(metric).contains(&table)
            {
                let known = source.metrics.iter().map(|metric| &metric.name);
                checker.report(Error::unknown("metric", metric, known), &expression.place);
            }
        }
    }
}
