//! Tables as CSV, at full precision.

use std::io::{self, Write};

use super::Table;
use crate::model::Cell;

/// Writes CSV in which no text can become a spreadsheet's formula.
pub struct Writer<'a> {
    inner: csv::Writer<&'a mut dyn Write>,
}

/// Keeps the kind of error, by which a closed pipe is known.
fn plain(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut dyn Write) -> Writer<'a> {
        Writer { inner: csv::Writer::from_writer(out) }
    }

    pub fn text(&mut self, text: &str) -> io::Result<()> {
        let is_formula =
            text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n']);
        if is_formula && !text.parse::<f64>().is_ok_and(f64::is_finite) {
            return self.inner.write_field(format!("'{text}")).map_err(plain);
        }
        self.inner.write_field(text).map_err(plain)
    }

    fn number(&mut self, number: Option<impl std::fmt::Display>) -> io::Result<()> {
        let text = number.map(|number| number.to_string());
        self.inner.write_field(text.unwrap_or_default()).map_err(plain)
    }

    fn cells(&mut self, cells: &[Cell]) -> io::Result<()> {
        cells.iter().try_for_each(|cell| match cell {
            Cell::Text(text) => self.text(text),
            other => self.number(Some(other)),
        })
    }

    pub fn end_row(&mut self) -> io::Result<()> {
        self.inner.write_record(None::<&[u8]>).map_err(plain)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

pub fn write(out: &mut dyn Write, table: &Table, samples: bool) -> io::Result<()> {
    let mut csv = Writer::new(out);
    table.heading.column_names(samples).iter().try_for_each(|name| csv.text(name))?;
    csv.end_row()?;
    if samples {
        for samples in &table.samples {
            let status = samples.status.to_string();
            for row in 0..samples.rows.len() {
                csv.cells(&samples.leading)?;
                csv.cells(samples.rows.keys(row))?;
                samples.rows.values(row).try_for_each(|value| csv.number(value))?;
                csv.number(Some(samples.execution))?;
                csv.text(&status)?;
                csv.end_row()?;
            }
        }
    } else {
        for row in &table.rows {
            csv.cells(&row.keys)?;
            row.figures(&table.heading).try_for_each(|value| csv.number(value))?;
            csv.number(Some(row.samples))?;
            csv.text(&row.status.to_string())?;
            csv.end_row()?;
        }
    }
    csv.finish()
}
