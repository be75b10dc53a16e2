//! Rows under a header, and the cells of a matrix.

use super::by_line::Sink;
use super::lines::Line;
use super::matrix::Matrix;
use super::rows::Builder;
use super::{Field, Header, Layout, MATRIX_FIELDS, field_name};
use crate::error::{Error, Result};

/// Follows a header or a matrix through the log.
#[derive(Default)]
pub(super) struct Grid {
    /// The current header's cells, or none outside a table.
    columns: Vec<String>,
    slots: Vec<Option<usize>>,
    /// Whether the header stood behind a prefix, and so its rows do.
    has_prefix: bool,
    /// The last header, the cells that its rows need, and the line after it, for a message.
    header: Option<(String, usize)>,
    after_header: Option<String>,
    /// Which cells of the latest row are numbers.
    shape: Vec<bool>,
    /// The last column takes the rest of the line.
    has_rest: bool,
    matrix: Matrix,
}

fn is_numeric(cell: &&str) -> bool {
    cell.trim_start_matches('-').starts_with(|c: char| c.is_ascii_digit())
}

impl Grid {
    pub fn leave_table(&mut self) {
        self.columns.clear();
        self.matrix = Matrix::default();
    }

    pub fn has_header(&self) -> bool {
        !self.columns.is_empty()
    }

    pub fn finish(self, builder: &mut Builder) -> Result<()> {
        let Some((header, width)) =
            self.header.filter(|_| builder.rows.is_empty() && builder.filtered == 0)
        else {
            return Ok(());
        };
        let next = self.after_header.map(|line| format!("\n  {line}")).unwrap_or_default();
        let message =
            format!("no rows: no line under the header has {width} cells\n  {header}{next}");
        Err(Error::failed(message).help("check `separator`, or name the cells with `columns`"))
    }

    pub fn line(&mut self, line: &Line, sink: &mut Sink) -> Result<()> {
        let extractor = sink.builder.extractor;
        let header = match &extractor.layout {
            Layout::Header(header) => header,
            Layout::Matrix { pattern, separator } => {
                let Some(cells) = self.matrix.row(line, pattern, separator.as_deref())? else {
                    return Ok(());
                };
                let slots = MATRIX_FIELDS.map(|name| sink.builder.slot(name));
                return self.matrix.columns.iter().zip(&cells[1..]).try_for_each(
                    |(column, value)| sink.row(line, fields(&slots, &[cells[0], column, value])),
                );
            }
            _ => return Ok(()),
        };
        if line.matches(&header.pattern) {
            self.start(line, header, sink.builder);
            return Ok(());
        }
        if self.columns.is_empty() || extractor.row_start.iter().any(|it| !line.matches(it)) {
            return Ok(());
        }
        let text = line.body.filter(|_| self.has_prefix).unwrap_or(line.text);
        let mut cells = split(text, header.separator.as_deref());
        if self.has_rest && cells.len() > self.columns.len() {
            cells.truncate(self.columns.len() - 1);
            let mut rest = text;
            for cell in &cells {
                rest = rest.split_once(cell).map_or(rest, |(_, after)| after);
            }
            let separator = header.separator.as_deref().unwrap_or(" ");
            cells.push(rest.trim().trim_start_matches(separator).trim());
        }
        if cells.iter().all(|cell| cell.chars().all(|c| "-=+|:_─━┼".contains(c)) && *cell != "-")
        {
            // A blank line or a rule.
        } else if cells.len() == self.columns.len() {
            sink.row(line, fields(&self.slots, &cells))?;
            self.shape.clear();
            self.shape.extend(cells.iter().map(is_numeric));
        } else {
            let mut shared = cells.iter().map(is_numeric).zip(&self.shape);
            let is_like_the_last =
                shared.clone().all(|(own, last)| own == *last) && shared.any(|(own, _)| own);
            if is_like_the_last || extractor.row_start.is_some() {
                sink.pass_over(line);
            }
            self.after_header.get_or_insert_with(|| line.quoted());
        }
        Ok(())
    }

    fn start(&mut self, line: &Line, header: &Header, builder: &mut Builder) {
        let text = line.body.unwrap_or(line.text).trim_start().trim_start_matches('#');
        let own_names = || split(text, header.separator.as_deref()).into_iter().map(String::from);
        self.columns = header.columns.clone().unwrap_or_else(|| own_names().collect());
        self.has_rest = self.columns.last().map(|last| field_name(last)) == header.rest;
        self.has_prefix = line.body.is_some();
        self.header = Some((line.quoted(), self.columns.len()));
        self.after_header = None;
        self.slots = builder.slots_for(&self.columns);
    }
}

impl Builder<'_> {
    /// The slot that each column fills. Of columns with one name, the second is `NAME_2`.
    pub(super) fn slots_for(&mut self, columns: &[String]) -> Vec<Option<usize>> {
        let names: Vec<String> = columns.iter().map(|column| field_name(column)).collect();
        let numbered = |(index, name): (usize, &String)| match names[..index]
            .iter()
            .filter(|n| *n == name)
            .count()
        {
            0 => name.clone(),
            earlier => format!("{name}_{}", earlier + 1),
        };
        self.available = names.iter().take(2000).enumerate().map(numbered).collect();
        let slot = |((name, plain), column): ((&String, &String), &String)| {
            // Each sign as its own `_`, and the name just as it is written, serve too.
            let signs = column.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let others = [column, &signs].into_iter().filter(|_| name == plain);
            [name].into_iter().chain(others).find_map(|name| self.slot(name))
        };
        self.available.iter().zip(&names).zip(columns).map(slot).collect()
    }
}

pub(super) fn fields<'t>(
    slots: &[Option<usize>],
    cells: &[&'t str],
) -> impl Iterator<Item = (usize, Field<'t>)> {
    slots.iter().zip(cells).filter_map(|(slot, cell)| Some(((*slot)?, Field::Text((*cell).into()))))
}

/// A line's cells. A separator between double quotes belongs to its cell, and one of several spaces
/// stands for at least that many.
pub fn split<'t>(text: &'t str, separator: Option<&str>) -> Vec<&'t str> {
    let Some(separator) = separator else { return text.split_whitespace().collect() };
    if separator.len() > 1 && separator.bytes().all(|byte| byte == b' ') {
        return text.split(separator).map(str::trim).filter(|cell| !cell.is_empty()).collect();
    }
    let (mut cells, mut start) = (Vec::new(), 0);
    for end in text.match_indices(separator).map(|(at, _)| at).chain([text.len()]) {
        let cell = text[start..end].trim();
        if !cell.starts_with('"')
            || cell.matches('"').count().is_multiple_of(2)
            || end == text.len()
        {
            cells.push(
                cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell),
            );
            start = end + separator.len();
        }
    }
    cells
}
