//! Follows a matrix through a log: a line of column labels, then rows that each start with a label.

use std::borrow::Cow;

use super::cells::{is_rule, split};
use super::figure;
use super::lines::LogLine;
use super::numeral::form;
use crate::error::{Error, Result};
use crate::table::number::{self, Number};
use crate::table::{Pattern, units};
use crate::text::count;

#[derive(Default)]
pub(super) struct Matrix {
    /// The header's cells, or none outside a matrix.
    pub columns: Vec<String>,
    /// Whether the header stood behind a prefix, and so its rows do.
    has_prefix: bool,
    /// The latest row's label.
    row_label: Option<String>,
    /// Some other line has come since the header or the latest row.
    is_interrupted: bool,
    /// The columns have labels such as `16 bytes`, and so a row's label can have spaces too.
    has_spaced_labels: bool,
}

impl Matrix {
    /// If the line is a row: its label, then a cell for each of `columns`.
    pub fn row<'t>(
        &mut self,
        line: &LogLine<'t>,
        header: &Pattern,
        separator: Option<&str>,
    ) -> Result<Option<Vec<Cow<'t, str>>>> {
        let is_header = line.matches(header);
        if !is_header && self.columns.is_empty() {
            return Ok(None);
        }
        let mut cells =
            inner_cells(line.body.filter(|_| self.has_prefix).unwrap_or(line.text), separator);
        // A row of whole numbers can look like the header.
        if is_header && (self.columns.is_empty() || cells.len() != self.columns.len() + 1) {
            let text = line.content().trim_start().trim_start_matches('#');
            let columns = inner_cells(text, separator).into_iter().map(String::from).collect();
            *self = Matrix { columns, has_prefix: line.body.is_some(), ..Matrix::default() };
            if separator.is_none() {
                self.join_units();
            }
            return Ok(None);
        }
        if is_rule(&cells) {
            if self.row_label.is_some() && cells.iter().all(|cell| cell.is_empty()) {
                self.columns.clear();
            }
            return Ok(None);
        }

        let label_words = cells.len().saturating_sub(self.columns.len());
        if self.has_spaced_labels
            && label_words > 1
            && !cells[..label_words].iter().any(|word| is_figure(word))
        {
            let label = cells.drain(..label_words).collect::<Vec<_>>().join(" ");
            cells.insert(0, label.into());
        }
        let has_figures = cells.len() > 1 && cells[1..].iter().all(|cell| is_figure(cell));
        if self.row_label.is_none() && cells.len() == self.columns.len() && self.has_corner() {
            self.columns.remove(0);
        }
        let is_like_the_others =
            self.row_label.as_ref().is_none_or(|like| are_alike(like, &cells[0]));
        let is_whole = cells.len() == self.columns.len() + 1;
        let follows_on = !self.is_interrupted && (has_figures || !self.has_spaced_labels);
        if is_whole && (follows_on || is_like_the_others && has_figures) {
            (self.row_label, self.is_interrupted) = (Some(cells[0].to_string()), false);
            return Ok(Some(cells));
        } else if is_like_the_others && has_figures {
            let (found, wanted) = (count(cells.len() - 1, "cell"), self.columns.len());
            let message = format!("a row has {found} under {}", count(wanted, "column label"));
            return Err(Error::failed(format!("{message}\n  {}", line.quoted())));
        }
        self.is_interrupted = true;
        Ok(None)
    }

    /// Makes one label of a number and its unit, as in `type  16 bytes  64 bytes`.
    fn join_units(&mut self) {
        let (_corner, labels) = self.columns.split_at(self.columns.len() % 2);
        let is_label = |pair: &[String]| is_figure(&pair[0]) && units::is_known(&pair[1]);
        if !labels.is_empty() && labels.chunks(2).all(is_label) {
            self.columns = labels.chunks(2).map(|pair| pair.join(" ")).collect();
            self.has_spaced_labels = true;
        }
    }

    /// Whether the header's first cell can be the title of the rows' labels, as in `SRC\DST 0 1`.
    fn has_corner(&self) -> bool {
        matches!(self.columns.as_slice(), [first, second, ..] if !are_alike(first, second))
    }
}

fn is_figure(cell: &str) -> bool {
    number::read(cell, None) != Number::Text || figure::read(cell, None, "").is_ok()
}

fn are_alike(label: &str, other: &str) -> bool {
    form(label.as_bytes()).eq(form(other.as_bytes()))
}

/// A line's cells, without the bars that may stand at both of its ends.
fn inner_cells<'t>(text: &'t str, separator: Option<&str>) -> Vec<Cow<'t, str>> {
    let bar = separator.filter(|bar| ["|", "│"].contains(bar));
    let inner = bar.and_then(|bar| text.trim().strip_prefix(bar)?.strip_suffix(bar));
    split(inner.unwrap_or(text), separator).all
}
