//! Prints tables in the format that was asked for.

use std::io::{self, Write};

use console::{Style, style};

use super::grid::{self, Column, Role};
use super::{Format, json, say, to_stdout, warning};
use crate::error::{Error, Result};
use crate::table::csv;
use crate::table::{Cell, Heading, Table, stats};
use crate::text;

pub const SEVERAL_CSV_TABLES: &str =
    "these are several CSV tables with blank lines between them; --table NAME prints one";

/// How tables are printed.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Tables")]
pub struct View {
    /// How to print tables
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Print only this table: STEP, RECIPE or RECIPE.STEP
    #[arg(long, value_name = "NAME")]
    pub table: Option<String>,
    /// Print each extracted row, in log order, in place of the summary
    #[arg(long)]
    pub samples: bool,
}

impl View {
    pub fn includes(&self, heading: &Heading) -> bool {
        self.table.as_ref().is_none_or(|name| heading.is_called(name))
    }

    /// Refuses a `--table` that names none of these.
    pub fn check<'a>(&self, headings: impl IntoIterator<Item = &'a Heading>) -> Result<()> {
        let headings: Vec<&Heading> = headings.into_iter().collect();
        match &self.table {
            Some(name) if !headings.iter().any(|heading| heading.is_called(name)) => {
                Err(Error::unknown("table", name, headings.iter().map(|heading| &heading.step)))
            }
            _ => Ok(()),
        }
    }

    /// Prints the tables on stdout, each with its notes and warnings under it on stderr.
    pub fn print(&self, tables: &[Table]) -> Result<()> {
        let chosen: Vec<&Table> =
            tables.iter().filter(|table| self.includes(&table.heading)).collect();
        if self.format == Format::Json {
            to_stdout(|out| json::write(out, &chosen, self.samples))?;
        }
        for (index, table) in chosen.iter().enumerate() {
            if self.format != Format::Json {
                to_stdout(|out| {
                    out.write_all(if index > 0 { b"\n" } else { b"" })
                        .and_then(|()| self.write(out, table))
                })?;
            }
            let is_under_it =
                matches!(self.format, Format::Table | Format::Markdown) || chosen.len() == 1;
            let name =
                if is_under_it { String::new() } else { format!("{}: ", table.heading.name()) };
            table.notes.iter().for_each(|note| {
                say(format!(
                    "{} {name}{}",
                    style("note:").for_stderr().dim(),
                    text::printable(note)
                ))
            });
            table.warnings.iter().for_each(|text| say(warning(&format!("{name}{text}"))));
        }
        if self.format == Format::Csv && chosen.len() > 1 {
            say(warning(SEVERAL_CSV_TABLES));
        }
        Ok(())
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
                writeln!(out, "{}", style(text::printable(&table.heading.name())).bold().cyan())?;
                grid::write(out, &columns(), super::stdout_width())
            }
        }
    }
}

/// A column for each key, from each row's keys.
pub fn key_columns(heading: &Heading, rows: &[&[Cell]]) -> Vec<Column> {
    let column = |(index, key): (usize, &crate::table::Key)| {
        let cells = rows.iter().map(|keys| &keys[index]);
        let is_numeric =
            cells.clone().all(|cell| cell.number().is_some() || *cell == Cell::Missing);
        let shown =
            cells.map(|cell| if *cell == Cell::Missing { "-".to_owned() } else { key.show(cell) });
        let unit = key.unit.clone().filter(|_| !key.is_bytes()).unwrap_or_default();
        Column { is_numeric, unit, ..Column::text(&key.name, Role::Key, shown) }
    };
    heading.keys.iter().enumerate().map(column).collect()
}

fn status_column<'a>(statuses: impl Iterator<Item = &'a String> + Clone) -> Column {
    let role =
        if statuses.clone().all(|status| status == "ok") { Role::Optional } else { Role::Prose };
    let style =
        |status: &str| if status == "ok" { Style::new().green() } else { Style::new().red() };
    Column { style, ..Column::text("status", role, statuses) }
}

pub fn summary_columns(table: &Table) -> Vec<Column> {
    let rows = &table.rows;
    let mut columns = key_columns(
        &table.heading,
        &rows.iter().map(|row| row.keys.as_slice()).collect::<Vec<_>>(),
    );
    for (index, metric) in table.heading.metrics.iter().enumerate() {
        for (name, stat) in metric.columns() {
            let values: Vec<_> = rows.iter().map(|row| stat.of(&row.values[index])).collect();
            columns.push(Column::numbers(&name, metric.unit.as_deref(), &values));
        }
        let spreads = rows.iter().map(|row| stats::spread(&row.values[index]));
        let shares = rows.iter().map(|row| Some(row.median(index)? / row.references[index]?));
        for (title, role, fractions) in [
            ("spread", Role::Optional, Vec::from_iter(spreads)),
            ("of ref", Role::Value, shares.collect()),
        ] {
            let shown = fractions.iter().map(|fraction| {
                fraction.map_or(String::new(), |part| format!("{:.1}%", part * 100.0))
            });
            columns.extend(
                fractions.iter().any(Option::is_some).then(|| Column::figures(title, role, shown)),
            );
        }
    }
    columns.push(Column::figures(
        "samples",
        Role::Optional,
        rows.iter().map(|row| row.samples.to_string()),
    ));
    columns.push(status_column(rows.iter().map(|row| &row.status)));
    columns
}

fn sample_columns(table: &Table) -> Vec<Column> {
    let rows = || {
        table
            .samples
            .iter()
            .flat_map(|samples| (0..samples.rows.len()).map(move |row| (samples, row)))
    };
    let keys: Vec<Vec<Cell>> =
        rows().map(|(samples, row)| [&samples.leading, samples.rows.keys(row)].concat()).collect();
    let mut columns =
        key_columns(&table.heading, &keys.iter().map(Vec::as_slice).collect::<Vec<_>>());
    for (index, metric) in table.heading.metrics.iter().enumerate() {
        let values: Vec<_> =
            rows().map(|(samples, row)| samples.rows.values(row).nth(index).flatten()).collect();
        columns.push(Column::numbers(&metric.name, metric.unit.as_deref(), &values));
    }
    columns.push(Column::figures(
        "execution",
        Role::Value,
        rows().map(|(samples, _)| samples.execution.to_string()),
    ));
    columns.push(status_column(rows().map(|(samples, _)| &samples.status)));
    columns
}
