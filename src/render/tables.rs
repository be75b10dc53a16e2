//! Prints tables in the format that was asked for.

use std::io::{self, Write};

use console::style;

use super::export::Export;
use super::grid::{self, Column, Role};
use super::{Format, Tone, json, say, to_stdout, warning};
use crate::analysis::Assessment;
use crate::error::Result;
use crate::model::{Cell, Heading, RowStatus};
use crate::table::{Samples, Table, csv, stats};
use crate::text;

pub const SEVERAL_CSV_TABLES: &str =
    "these are several CSV tables with blank lines between them; --table NAME prints one";

/// How tables are printed.
#[derive(Clone, Default)]
pub struct View {
    pub format: Format,
    /// Only this table: `STEP`, `RECIPE` or `RECIPE.STEP`.
    pub table: Option<String>,
    /// Each extracted row, in place of the summary.
    pub samples: bool,
    /// The key whose values are to be the columns.
    pub pivot: Option<String>,
    /// In place of `format`.
    pub export: Option<Export>,
}

impl View {
    /// Whether no flag has asked for tables in any particular form.
    pub fn is_default(&self) -> bool {
        let has_choice = self.table.is_some() || self.samples || self.pivot.is_some();
        self.format == Format::Table && !has_choice
    }

    pub fn chosen<'a>(&self, tables: &'a [Table]) -> Vec<&'a Table> {
        let is_chosen =
            |table: &&Table| self.table.as_ref().is_none_or(|name| table.heading.is_called(name));
        tables.iter().filter(is_chosen).collect()
    }

    pub fn check_pivot(&self, tables: &[Table]) -> Result<()> {
        self.pivot.as_ref().map_or(Ok(()), |key| super::pivot::check(key, &self.chosen(tables)))
    }

    /// Prints the tables on stdout, each with its notes and warnings under it on stderr. As JSON, the
    /// `assessment` goes before them.
    pub fn print(&self, tables: &[&Table], assessment: Option<&Assessment>) -> Result<()> {
        if self.format == Format::Json {
            to_stdout(|out| json::write(out, assessment, tables, self.samples))?;
        }
        for (index, table) in tables.iter().enumerate() {
            if self.format != Format::Json {
                to_stdout(|out| {
                    out.write_all(if index > 0 { b"\n" } else { b"" })?;
                    self.write(out, table)
                })?;
            }
            self.say_remarks(table, tables.len());
        }
        if self.format == Format::Csv && tables.len() > 1 {
            say(warning(SEVERAL_CSV_TABLES));
        }
        Ok(())
    }

    /// Says the notes and warnings of one of so many tables.
    pub(super) fn say_remarks(&self, table: &Table, tables: usize) {
        let is_under_it = matches!(self.format, Format::Table | Format::Markdown) || tables == 1;
        let name = if is_under_it { String::new() } else { format!("{}: ", table.heading.name()) };
        for note in &table.notes {
            let note = text::printable(&format!("{name}{note}"));
            say(format!("{} {note}", style("note:").for_stderr().dim()));
        }
        for text in &table.warnings {
            say(warning(&format!("{name}{text}")));
        }
    }

    fn write(&self, out: &mut dyn Write, table: &Table) -> io::Result<()> {
        let columns = || if self.samples { sample_columns(table) } else { summary_columns(table) };
        match self.format {
            Format::Csv | Format::Json => csv::write(out, table, self.samples),
            Format::Markdown => {
                writeln!(out, "### {}\n", grid::markdown_text(&table.heading.name()))?;
                grid::write_markdown(out, &columns())
            }
            Format::Table => {
                grid::write_title(out, &table.heading.name())?;
                grid::write(out, &columns())
            }
        }
    }
}

/// A column for each key, from each row's keys.
pub fn key_columns(heading: &Heading, rows: &[impl AsRef<[Cell]>]) -> Vec<Column> {
    let column = |(index, key): (usize, &crate::model::Key)| {
        let cells = rows.iter().map(|keys| &keys.as_ref()[index]);
        let is_numeric =
            cells.clone().all(|cell| cell.number().is_some() || *cell == Cell::Missing);
        let shown =
            cells.map(|cell| if *cell == Cell::Missing { "-".to_owned() } else { key.show(cell) });
        let unit = key.unit.as_deref().filter(|_| !key.is_bytes());
        let unit = text::printable(unit.unwrap_or_default());
        Column { is_numeric, unit, ..Column::text(&key.name, Role::Key, shown) }
    };
    heading.keys.iter().enumerate().map(column).collect()
}

fn status_column<'a>(statuses: impl Iterator<Item = &'a RowStatus> + Clone) -> Column {
    let role = if statuses.clone().all(RowStatus::is_ok) { Role::Optional } else { Role::Prose };
    let tones = statuses.clone().map(|status| if status.is_ok() { Tone::Good } else { Tone::Bad });
    Column::text("status", role, statuses.map(RowStatus::to_string)).in_tones(tones)
}

pub fn summary_columns(table: &Table) -> Vec<Column> {
    let rows = &table.rows;
    let mut columns =
        key_columns(&table.heading, &Vec::from_iter(rows.iter().map(|row| &row.keys)));
    for (index, metric) in table.heading.metrics.iter().enumerate() {
        for (name, stat) in metric.columns() {
            let values: Vec<_> = rows.iter().map(|row| stat.of(&row.values[index])).collect();
            columns.push(Column::numbers(&name, metric.unit.as_deref(), &values));
        }
        let spreads = rows.iter().map(|row| stats::spread(&row.values[index]));
        let shares = rows.iter().map(|row| Some(row.median(index)? / row.reference(index)?));
        for (title, role, fractions) in [
            ("spread", Role::Optional, Vec::from_iter(spreads)),
            ("of ref", Role::Value, shares.collect()),
        ] {
            let shown = fractions.iter().map(|fraction| {
                fraction.map_or(String::new(), |part| format!("{:.1}%", part * 100.0))
            });
            columns.extend(Some(Column::figures(title, role, shown)).filter(Column::is_filled));
        }
    }
    let samples = rows.iter().map(|row| row.samples.to_string());
    columns.push(Column::figures("samples", Role::Optional, samples));
    columns.push(status_column(rows.iter().map(|row| &row.status)));
    columns
}

/// Each extracted row, as its execution's samples and its position there.
fn each_sample(table: &Table) -> impl Iterator<Item = (&Samples, usize)> + Clone {
    table.samples.iter().flat_map(|samples| (0..samples.rows.len()).map(move |row| (samples, row)))
}

fn sample_columns(table: &Table) -> Vec<Column> {
    let rows = || each_sample(table);
    let keys: Vec<Vec<Cell>> =
        rows().map(|(samples, row)| [&samples.leading, samples.rows.keys(row)].concat()).collect();
    let mut columns = key_columns(&table.heading, &keys);
    for (index, metric) in table.heading.metrics.iter().enumerate() {
        let values: Vec<_> =
            rows().map(|(samples, row)| samples.rows.values(row).nth(index).flatten()).collect();
        columns.push(Column::numbers(&metric.name, metric.unit.as_deref(), &values));
    }
    let executions = rows().map(|(samples, _)| samples.execution.to_string());
    columns.push(Column::figures("execution", Role::Value, executions));
    columns.push(status_column(rows().map(|(samples, _)| &samples.status)));
    columns
}
