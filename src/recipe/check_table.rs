//! Finds the mistakes in an extract step.

use super::Step;
use super::checker::Checker;
use super::keys::{ColumnKeys, TableKeys};
use super::setting::{Name, PatternOr};
use super::syntax::Layout;
use crate::error::Error;
use crate::model::GPU_JOULES;
use crate::template::{Expression, Ref, Use};

pub fn check(
    checker: &mut Checker,
    name: &Name,
    step: &Step,
    table: &TableKeys,
    variables: &[&str],
) {
    let verb = &step.verb_place;
    if let PatternOr::Table(layout) = &table.extract {
        check_layout(checker, step, table, layout);
    }
    let from = step.from.as_deref().unwrap_or_default();
    if checker.is_damaged("step", name) || checker.is_damaged("step", from) {
        return;
    }
    let (fields, metrics) = (table.fields(), table.metric_names(step));
    let mut row: Vec<&str> = fields.iter().flatten().chain(variables).copied().collect();
    row.push(GPU_JOULES);
    let on_rows = |checker: &mut Checker, used: &Use, row: &[&str]| {
        if fields.is_some() || !matches!(used.target, Ref::Name(_)) {
            checker.before_steps([used], row, "a table");
        }
    };
    let use_of =
        |name: &Name| Use { target: Ref::Name(name.text.clone()), place: name.place.clone() };
    let of_checks = table.verify.iter().flat_map(|condition| condition.uses());
    let expressions = table.filter.iter().chain(table.field.values());
    for used in expressions.flat_map(Expression::uses).chain(of_checks) {
        on_rows(checker, used, &row);
    }

    let mut keys = variables.to_vec();
    for key in &table.keys {
        on_rows(checker, &use_of(key), &row);
        if ["host", "execution", "samples", "status"].contains(&&**key) {
            let message = format!("the name `{key}` is taken by a column of every table");
            checker.refuse(message, &key.place);
        }
        keys.push(key);
    }

    if let Some(method) = table.method.as_ref().filter(|name| !variables.contains(&&***name)) {
        checker.report(Error::unknown("sweep variable", method, variables), &method.place);
    }
    if let Some(field) = &table.elapsed {
        on_rows(checker, &use_of(field), &row);
        if table.pool.is_some() || keys.contains(&&**field) {
            let message =
                "with `elapsed` each row is a sample, so it takes no `pool` and is no key";
            checker.refuse(message, &field.place);
        }
    }

    if metrics.is_empty() {
        let error = Error::usage(format!("step `{name}` has no metric"));
        let help = "capture one, as in '(?<gbps>\\S+) GB/s', or declare `metric.NAME = {}`";
        checker.report(error.help(help), verb);
    }
    for (name, metric) in &table.columns.metric {
        match (&metric.value, &fields) {
            (Some(value), _) => value.uses().iter().for_each(|used| on_rows(checker, used, &row)),
            (None, Some(fields)) if !fields.contains(&&**name) && name.text != GPU_JOULES => {
                checker.report(Error::unknown("field", name, fields), &name.place);
            }
            (None, _) => {}
        }
        row.push(name);
    }

    let counts = table.rows.iter().chain(&table.planned_rows).map(|rows| &rows.0);
    let per_point = table.file.iter().map(|file| &file.0).chain(counts);
    checker.before_steps(per_point.flat_map(|setting| setting.uses()), variables, "a table");
    check_columns(checker, step, &table.columns, &keys, &metrics);
    check_units(checker, step, table, &keys);
}

/// Checks what tables of both kinds have.
pub fn check_columns(
    checker: &mut Checker,
    step: &Step,
    table: &ColumnKeys,
    keys: &[&str],
    metrics: &[&str],
) {
    for key in table.unit.keys().filter(|key| !keys.contains(&&***key)) {
        checker.report(Error::unknown("key", key, keys), &key.place);
    }
    let of_metrics = table.metric.iter().filter_map(|(name, it)| Some((name, it.unit.as_ref()?)));
    for (name, _) in of_metrics.chain(&table.unit).filter(|(_, unit)| unit.contains("{{")) {
        checker.refuse("a unit must be plain text, not a template", &name.place);
    }
    let mut columns: Vec<String> = keys.iter().map(|key| key.to_string()).collect();
    for &metric in metrics {
        let declared = table.metric.get_key_value(metric);
        let place = declared.map_or(&step.verb_place, |(name, _)| &name.place);
        checker.value_name(metric, place);
        checker.not_a_param(metric, place);
        let stats = declared.into_iter().flat_map(|(_, declared)| &declared.stats);
        for column in
            stats.map(|stat| format!("{metric}_{}", stat.name())).chain([metric.to_owned()])
        {
            if columns.contains(&column) {
                let message = format!("the table already has a column `{column}`");
                checker.refuse(message, place);
            }
            columns.push(column);
        }
    }

    let summary: Vec<&str> = columns.iter().map(String::as_str).chain(["samples"]).collect();
    let asserted = table.assert.iter().flat_map(|assertion| &assertion.uses);
    checker.before_steps(asserted, &summary, "`assert`");
    let variables = Vec::from_iter(step.variable_names());
    checker.before_steps(step.when.iter().flat_map(Expression::uses), &variables, "`when`");
    checker.before_steps(table.note.iter().flat_map(|note| note.0.uses()), &[], "`note`");
    if let Some(peers) = &table.peers {
        let uses = peers.when.iter().flat_map(Expression::uses).chain(peers.within.0.uses());
        checker.before_steps(uses, &[], "`peers`");
        if &*peers.over != "host" && !keys.contains(&&*peers.over) {
            checker.report(Error::unknown("key", &peers.over, keys), &peers.over.place);
        }
        for name in &peers.metrics {
            if &*peers.over == "host" {
                checker.refuse("hosts are compared in all metrics", &name.place);
            } else if !metrics.contains(&&**name) {
                checker.report(Error::unknown("metric", name, metrics), &name.place);
            }
        }
    }
    check_references(checker, table, keys, metrics);
}

/// A unit that is captured and then passed over would leave 500 MB/s above 5 GB/s.
fn check_units(checker: &mut Checker, step: &Step, table: &TableKeys, keys: &[&str]) {
    let declared = &table.columns.metric;
    let of_metrics = declared.iter().filter_map(|(name, it)| Some((name, it.unit.as_ref()?)));
    let values = declared.values().filter_map(|metric| metric.value.as_ref());
    let expressions = table.filter.iter().chain(table.field.values()).chain(values);
    let used: Vec<String> =
        expressions.flat_map(Expression::uses).map(|used| used.target.to_string()).collect();
    let is_used = |field: &str| keys.contains(&field) || used.iter().any(|name| name == field);
    let units = std::collections::BTreeSet::from_iter(of_metrics.clone().map(|(_, unit)| unit));
    let converts = |field: &str| {
        let mut with_unit = declared.values().filter(|metric| metric.unit.is_some());
        with_unit.any(|metric| metric.value.as_ref().is_some_and(|value| &*value.source == field))
    };
    let (with_unit, metrics) =
        (Vec::from_iter(of_metrics.map(|(name, _)| &**name)), table.metric_names(step));
    for field in table.fields().unwrap_or_default().into_iter().filter(|field| !is_used(field)) {
        let help = match field.strip_suffix("_unit") {
            Some(name)
                if !with_unit.contains(&name)
                    && !converts(name)
                    && (metrics.contains(&name) || is_used(name) && !keys.contains(&name)) =>
            {
                format!("give the metric a unit to convert to: metric.{name} = {{ unit = ... }}")
            }
            None if field == "unit" && units.len() != 1 => {
                "call it NAME_unit, and give the metric NAME a `unit` to convert to".to_owned()
            }
            _ => continue,
        };
        let error = Error::usage(format!("the unit in the field `{field}` would be ignored"));
        checker.report(error.help(help), &step.verb_place);
    }
}

fn check_layout(checker: &mut Checker, step: &Step, table: &TableKeys, layout: &Layout) {
    let by_line = layout.header.is_some() || layout.matrix.is_some();
    let kinds = [
        layout.header.is_some(),
        layout.matrix.is_some(),
        layout.json.is_some(),
        layout.command.is_some(),
        layout.usage,
    ];
    let fault = if kinds.iter().filter(|is_it| **is_it).count() != 1 {
        "`extract` needs exactly one of `header`, `matrix`, `json`, `command` and `usage`"
    } else if layout.usage && table.file.is_some() {
        "`file` cannot be used with `usage`, which reads no output"
    } else if layout.columns.is_some() && layout.header.is_none() {
        "`columns` needs `header`"
    } else if (layout.rest.is_some() || layout.without_header.is_some()) && layout.header.is_none()
    {
        "`rest` and `without_header` need `header`"
    } else if table.row.is_some() && layout.header.is_none() {
        "`row` works only with a pattern or `header`"
    } else if layout.separator.as_ref().is_some_and(|separator| !by_line || separator.is_empty()) {
        "`separator` needs `header` or `matrix`, and cannot be empty"
    } else if !(by_line || table.carry.is_empty() && table.carry_back.is_empty()) {
        "`carry` works on lines, so it cannot be used with `json`, `command` or `usage`"
    } else if layout.json.as_ref().is_some_and(|path| !path.is_empty() && !path.starts_with('/')) {
        "a JSON pointer must start with `/`, as in \"/jobs\""
    } else {
        let variables = Vec::from_iter(step.variable_names());
        let uses = layout.command.iter().flat_map(|command| command.0.uses());
        return uses.for_each(|used| match used.target.table() {
            Some(_) => checker.before_steps([used], &[], "a table"),
            None => checker.used(used, &variables),
        });
    };
    checker.refuse(fault, &step.verb_place);
}

fn check_references(checker: &mut Checker, table: &ColumnKeys, keys: &[&str], metrics: &[&str]) {
    for reference in &table.reference {
        checker.before_steps(reference.when.iter().flat_map(Expression::uses), &[], "`when`");
        checker.before_steps(reference.filter.iter().flat_map(Expression::uses), keys, "`where`");
        let has_figure =
            |entry: &indexmap::IndexMap<Name, _>| entry.keys().any(|name| !keys.contains(&&**name));
        if reference.entries.is_empty() || !reference.entries.iter().all(has_figure) {
            let error = Error::usage("this reference has no value for any metric");
            checker.report(error.help("add METRIC = NUMBER"), &reference.place);
        }
        for (name, value) in reference.entries.iter().flatten() {
            let number = value.fixed().filter(|value| value.is_number());
            if metrics.contains(&&**name) {
                if number.is_none_or(|number| number <= 0.into()) {
                    checker.refuse("a reference value must be a number above 0", value.place());
                }
            } else if !keys.contains(&&**name) {
                let known = metrics.iter().chain(keys).chain(&["when", "where", "source", "rows"]);
                checker.report(Error::unknown("metric or key", name, known), &name.place);
            } else {
                checker.before_steps(value.uses(), &[], "a reference");
            }
        }
    }
}
