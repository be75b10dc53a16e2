//! The gate `assert`: an expression that each row must meet.

use itertools::Itertools;
use minijinja::Value;

use crate::analysis::finding::{self, Finding, Kind};
use crate::analysis::remarks::{self, Gate};
use crate::error::{Place, Result};
use crate::model::{Assert, AssertSeverity, Cell, Spec, Stat};
use crate::table::{Row, Table};
use crate::template::{Expression, Ref, Scope, Template};

pub fn parse(source: &str) -> Result<Expression> {
    Expression::parse(source, &Place::whole("the record", source))
}

/// The metric and the statistic that a name in an expression means.
fn column(table: &Table, name: &str) -> Option<(usize, Stat)> {
    table.heading.metrics.iter().enumerate().find_map(|(position, metric)| {
        let mut columns = metric.columns().into_iter().chain([(metric.name.clone(), Stat::Median)]);
        columns.find(|(column, _)| column == name).map(|(_, stat)| (position, stat))
    })
}

/// What a name means in an expression about a row. A figure with a gap is missing.
pub fn value(spec: &Spec, table: &Table, row: &Row, target: &Ref) -> Value {
    let name = target.to_string();
    if let Some(key) = table.heading.keys.iter().position(|key| key.name == name) {
        // A log's `1.50` is shown as it was printed, but only the recipe's own text is no number.
        let cell = &row.keys[key];
        let number = cell.with_number_restored();
        let is_swept = || spec.points.iter().any(|point| point.keys.contains(cell));
        (if number == *cell || is_swept() { cell } else { &number }).into()
    } else if let Some((metric, stat)) = column(table, &name) {
        stat.of(&row.values[metric]).filter(|_| row.gap(metric).is_none()).into()
    } else if name == "samples" {
        row.samples.into()
    } else {
        spec.gates.constants.get(&name).cloned().unwrap_or(().into())
    }
}

/// An `assert` that can only make a host suspect is no gate, and its misses are warnings of the table.
pub fn judge(spec: &Spec, table: &mut Table, assert: &Assert) -> Vec<Finding> {
    let expression = parse(&assert.test);
    let misses = table.measured().filter_map(|row| miss(spec, table, row, assert, &expression));
    if assert.severity == AssertSeverity::Suspect {
        let findings = misses.map(|(_, finding)| finding).collect();
        return remarks::warn_of_first(table, findings);
    }
    let constant =
        |name: &Ref| Ok(spec.gates.constants.get(&name.to_string()).cloned().unwrap_or_default());
    let mut gate =
        Gate::new(fill(&assert.title, &constant).unwrap_or(format!("assert {}", assert.test)));
    gate.count(table.measured().count());
    misses.for_each(|(line, finding)| gate.miss(line, finding));
    gate.close(table, "no row was measured")
}

/// None also if the template uses a value that is missing, which is then why the test is not true.
pub fn fill(template: &Option<String>, scope: Scope) -> Option<String> {
    let source = template.as_deref()?;
    Template::parse(source, &Place::whole("the record", source)).ok()?.text(scope).ok()
}

/// The line and the finding for a row that fails an `assert`.
fn miss(
    spec: &Spec,
    table: &Table,
    row: &Row,
    assert: &Assert,
    expression: &Result<Expression>,
) -> Option<(String, Finding)> {
    let scope = |target: &Ref| Ok(value(spec, table, row, target));
    let detail = match expression {
        Ok(test) => match test.holds(&scope) {
            Ok(true) => return None,
            Ok(false) => used_values(spec, table, row, test),
            Err(error) => error.headline(),
        },
        Err(error) => error.headline(),
    };
    let place = finding::place(table, row);
    let evidence = match fill(&assert.message, &scope) {
        Some(message) if place.is_empty() => message,
        Some(message) => format!("{message},{place}"),
        None => format!("{detail}{place}, which fails `{}`", assert.test),
    };
    let finding =
        Finding { action: fill(&assert.action, &scope), ..Finding::suspect(Kind::Gate, evidence) };
    let mut used = expression.iter().flat_map(|test| test.uses());
    let finding = match used.find_map(|used| column(table, &used.target.to_string())) {
        Some((metric, _)) => finding.at_figure(table, row, metric, None),
        None => finding.in_row(table, row),
    };
    Some((format!("{}: {detail}", table.name_of(row)), finding))
}

/// `rate is 85, floor is 90`
fn used_values(spec: &Spec, table: &Table, row: &Row, test: &Expression) -> String {
    let mut parts = indexmap::IndexSet::new();
    for used in test.uses() {
        let name = used.target.to_string();
        if table.heading.keys.iter().any(|key| key.name == name) {
            continue;
        }
        let gap = column(table, &name).and_then(|(metric, _)| row.gap(metric));
        parts.insert(match Cell::from(&value(spec, table, row, &used.target)) {
            Cell::Missing => format!("{name} is {}", gap.as_deref().unwrap_or("missing")),
            value => format!("{name} is {value}"),
        });
    }
    if parts.is_empty() { "false".to_owned() } else { parts.iter().join(", ") }
}
