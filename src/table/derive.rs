//! Makes a table from other tables. Each of their rounds of executions gives it a sample.

mod frame;

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::{Itertools, izip};

use super::{Row, Samples, Table, number};
use crate::error::{Error, Place, Result};
use crate::model::{Derivation, RowStatus, Rows, Spec, tidy};
use crate::template::{Expression, Ref};
use frame::{Frame, Round};

/// `sources` are the tables that the derivation names. A mistake in it shows as the rows' status.
pub fn derive(spec: &Spec, derivation: &Derivation, sources: Vec<Table>) -> Table {
    let mut table = Table::new(&Spec { points: Vec::new(), ..spec.clone() }, &[], &|_| None);
    if let Err(error) = fill(&mut table, spec, derivation, sources) {
        let status = RowStatus::NotDerived { cause: error.headline().into() };
        let keys = vec![crate::model::Cell::Missing; spec.heading.keys.len()];
        table.rows = vec![Row::new(&keys, spec.heading.metrics.len(), status)];
    }
    table.roles = spec.key_roles();
    table
}

fn parse(source: &str) -> Result<Expression> {
    Expression::parse(source, &Place::whole("the record", source))
}

fn fill(
    table: &mut Table,
    spec: &Spec,
    derivation: &Derivation,
    sources: Vec<Table>,
) -> Result<()> {
    let metrics = &spec.heading.metrics;
    if sources.len() != derivation.tables.len() || metrics.len() != derivation.formulas.len() {
        return Err(Error::failed("the record lacks a part of what this table is derived from"));
    }
    let filter = derivation.filter.as_deref().map(parse).transpose()?;
    let frame = Arc::new(Frame::new(spec, derivation.is_grouped, sources, filter.as_ref())?);
    let formulas: Vec<_> = derivation.formulas.iter().map(|it| parse(&it.value)).try_collect()?;

    let shown = Vec::from_iter(frame.shown_groups());
    let new_row = |group: &usize| Row::new(frame.keys(*group), metrics.len(), frame.status(*group));
    table.rows = shown.iter().map(new_row).collect();
    let mut samples: BTreeMap<u32, Rows> = BTreeMap::new();
    for number in frame.all_rounds() {
        let mut round = Round::new(frame.clone(), number);
        for (metric, expression, formula) in izip!(metrics, &formulas, &derivation.formulas) {
            let figure = |group| {
                let value = expression.eval(&|target| Ok(round.look_up(group, target)))?;
                let figure = number::of_value(&value, "it")?.filter(|figure| figure.is_finite());
                Ok(figure.map(|figure| tidy(figure * formula.factor)))
            };
            let column = (0..frame.group_count()).map(figure).collect::<Result<_>>();
            round.add_metric(column.map_err(|error| error.during(&metric.name))?);
        }
        for (row, &group) in table.rows.iter_mut().zip(&shown) {
            if frame.has_round(group, number) {
                (row.samples, row.executions) = (row.samples + 1, row.executions + 1);
                for (values, figure) in row.values.iter_mut().zip(round.figures(group)) {
                    values.extend(figure);
                }
                samples.entry(number).or_default().push(row.keys.clone(), round.figures(group));
            }
        }
    }
    for (execution, rows) in samples {
        let (leading, status) = (Vec::new(), RowStatus::Ok);
        table.samples.push(Samples { leading, rows: Arc::new(rows), execution, status });
    }
    for (row, &group) in table.rows.iter_mut().zip(&shown) {
        row.status = frame.status(group);
    }
    explain_what_is_missing(table, &frame, filter.as_ref(), &formulas)
}

/// A table with no figure at all is a mistake, unless a failure or its `where` explains that.
fn explain_what_is_missing(
    table: &mut Table,
    frame: &Frame,
    filter: Option<&Expression>,
    formulas: &[Expression],
) -> Result<()> {
    if let Some(filter) = filter {
        let emptied = frame.shown_groups().position(|group| frame.is_emptied(group));
        if emptied.is_some() || table.rows.is_empty() {
            let place = |row: usize| table.place_of(&table.rows[row], 0..table.heading.keys.len());
            let place = emptied.map(place).unwrap_or_default();
            table.warnings.push(format!("`{}` is true of no row{place}", filter.source));
            return Ok(());
        }
    }
    if !table.rows.iter().all(Row::is_ok) {
        return Ok(());
    }
    let looks_elsewhere =
        |formula: &Expression| formula.uses().iter().any(|used| matches!(used.target, Ref::At(..)));
    let is_empty = |metric: &usize| table.rows.iter().all(|row| row.values[*metric].is_empty());
    let empty = Vec::from_iter((0..formulas.len()).filter(is_empty));
    if let Some(sought) = frame.first_row_not_found() {
        let message = format!("`at` finds no row with {sought}");
        if empty.iter().any(|metric| looks_elsewhere(&formulas[*metric])) {
            return Err(Error::failed(message));
        }
        table.warnings.push(message);
    } else {
        // As after a division by zero. A later step's `max` or `best` would pass over that row.
        for metric in (0..formulas.len()).filter(|metric| !is_empty(metric)) {
            let Some(row) = table.rows.iter().find(|row| row.values[metric].is_empty()) else {
                continue;
            };
            let place = table.heading.describe(&row.keys, 0..row.keys.len());
            let name = &table.heading.metrics[metric].name;
            table.warnings.push(format!("{name} has no value at {place}"));
        }
    }
    if empty.len() == formulas.len() {
        return Err(Error::failed("no row has a value: all are missing"));
    }
    Ok(())
}
