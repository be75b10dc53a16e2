//! Rows under a header, and the cells of a matrix.

use std::borrow::Cow;

use super::cells::{is_rule, split};
use super::columns::Columns;
use super::lines::LogLine;
use super::matrix::Matrix;
use super::rows::Builder;
use super::sink::Sink;
use super::{Header, Layout, MATRIX_FIELDS, field_name};
use crate::error::{Error, Result};

/// How many lines a quoted cell can have.
const LINES_OF_A_CELL: usize = 100;

/// Follows a header or a matrix through the log.
#[derive(Default)]
pub(super) struct Grid {
    /// Those of the current header or matrix. There are none outside a table.
    columns: Columns,
    /// Whether the header stood behind a prefix, and so its rows do.
    has_prefix: bool,
    /// The last header, the cells that its rows need, and the line after it, for a message.
    header: Option<(String, usize)>,
    after_header: Option<String>,
    /// Which cells of the latest row are numbers.
    shape: Vec<bool>,
    /// A line before the first row that is wide enough to be two rows, with its shape.
    wide_line: Option<(String, Vec<bool>)>,
    /// The last column takes the rest of the line.
    has_rest: bool,
    unfinished: Option<Unfinished>,
    matrix: Matrix,
}

/// A row so far, if it ends inside a quoted cell.
struct Unfinished {
    text: String,
    quote: String,
    /// It or a line inside it is like a row, so that to drop it would be a loss.
    is_like_a_row: bool,
}

fn number_places<'a>(cells: &'a [Cow<str>]) -> impl Iterator<Item = bool> + 'a {
    cells.iter().map(|cell| cell.trim_start_matches('-').starts_with(|c: char| c.is_ascii_digit()))
}

/// Whether two lines have numbers in the same places, as far as both go.
fn are_alike(one: &[bool], other: &[bool]) -> bool {
    let shared = one.len().min(other.len());
    one[..shared] == other[..shared] && one[..shared].contains(&true)
}

impl Grid {
    pub fn leave_table(&mut self, sink: &mut Sink) {
        self.drop_unfinished(sink);
        self.columns = Columns::default();
        self.matrix = Matrix::default();
    }

    fn width(&self) -> usize {
        self.columns.slots.len()
    }

    pub fn has_header(&self) -> bool {
        self.width() > 0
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

    pub fn line(&mut self, line: &LogLine, sink: &mut Sink) -> Result<()> {
        match &sink.builder.extractor.layout {
            Layout::Header(header) => self.under_header(line, header, sink),
            Layout::Matrix { pattern, separator } => {
                let Some(cells) = self.matrix.row(line, pattern, separator.as_deref())? else {
                    return Ok(());
                };
                if !self.has_header() {
                    let names = MATRIX_FIELDS.map(String::from);
                    self.columns = Columns::new(&names, &[], "", sink.builder);
                }
                for (column, value) in self.matrix.columns.iter().zip(&cells[1..]) {
                    let fields = [&*cells[0], column, value];
                    sink.row(line, |row| self.columns.fill(row, &fields))?;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn under_header(&mut self, line: &LogLine, header: &Header, sink: &mut Sink) -> Result<()> {
        if line.matches(&header.pattern) {
            self.drop_unfinished(sink);
            self.start(line, header, sink.builder);
            return Ok(());
        }
        let text = line.body.filter(|_| self.has_prefix).unwrap_or(line.text);
        if !self.has_header() || self.finishes_row(line, text, header, sink)? {
            return Ok(());
        }
        let row_start = &sink.builder.extractor.row_start;
        if row_start.as_ref().is_some_and(|start| !line.matches(start)) {
            return Ok(());
        }
        let mut cells = split(text, header.separator.as_deref());
        if cells.is_unfinished {
            let is_like_a_row = header.separator.as_ref().is_some_and(|it| text.contains(it));
            self.unfinished =
                Some(Unfinished { text: text.to_owned(), quote: line.quoted(), is_like_a_row });
            return Ok(());
        }
        if self.has_rest && cells.all.len() > self.width() {
            cells.all.truncate(self.width() - 1);
            let mut rest = text;
            for cell in &cells.all {
                rest = rest.split_once(&**cell).map_or(rest, |(_, after)| after);
            }
            let separator = header.separator.as_deref().unwrap_or(" ");
            cells.all.push(rest.trim().trim_start_matches(separator).trim().into());
        }
        let cells = cells.all;
        if is_rule(&cells) && cells.iter().all(|cell| cell != "-") {
            return Ok(());
        } else if cells.len() == self.width() {
            return self.row(line, &cells, sink);
        }
        let shape: Vec<bool> = number_places(&cells).collect();
        // A separator in a name that is not quoted moves the numbers to the right.
        let is_shifted = header.separator.is_some()
            && shape.len() == self.width() + 1
            && are_alike(&shape[1..], &self.shape);
        if are_alike(&shape, &self.shape) || is_shifted || row_start.is_some() {
            sink.unread.push(line.quoted());
        } else if self.shape.is_empty() && cells.len() + 1 >= 2 * self.width() {
            self.wide_line.get_or_insert((line.quoted(), shape));
        }
        self.after_header.get_or_insert_with(|| line.quoted());
        Ok(())
    }

    fn row(&mut self, line: &LogLine, cells: &[Cow<str>], sink: &mut Sink) -> Result<()> {
        sink.row(line, |row| self.columns.fill(row, cells))?;
        self.shape.clear();
        self.shape.extend(number_places(cells));
        if let Some((quote, shape)) = self.wide_line.take()
            && are_alike(&shape, &self.shape)
        {
            sink.unread.push(quote);
        }
        Ok(())
    }

    /// Whether the line belongs to a quoted cell that an earlier line has opened. A line that is a
    /// whole row shows that the quotation mark was a stray one.
    fn finishes_row(
        &mut self,
        line: &LogLine,
        text: &str,
        header: &Header,
        sink: &mut Sink,
    ) -> Result<bool> {
        let width = self.width();
        let Some(unfinished) = &mut self.unfinished else { return Ok(false) };
        let separator = header.separator.as_deref();
        let record = format!("{}\n{text}", unfinished.text);
        let (joined, alone) = (split(&record, separator), split(text, separator));
        if !joined.is_unfinished && joined.all.len() == width {
            self.unfinished = None;
            return self.row(line, &joined.all, sink).map(|()| true);
        }
        let is_row = !alone.is_unfinished && alone.all.len() == width;
        if is_row || !joined.is_unfinished || record.lines().count() > LINES_OF_A_CELL {
            self.drop_unfinished(sink);
            return Ok(false);
        }
        unfinished.is_like_a_row |=
            are_alike(&number_places(&alone.all).collect::<Vec<_>>(), &self.shape);
        unfinished.text = record;
        Ok(true)
    }

    fn drop_unfinished(&mut self, sink: &mut Sink) {
        if let Some(unfinished) = self.unfinished.take().filter(|it| it.is_like_a_row) {
            sink.unread.push(unfinished.quote);
        }
    }

    fn start(&mut self, line: &LogLine, header: &Header, builder: &mut Builder) {
        let text = line.content().trim_start().trim_start_matches('#');
        let titles =
            |separator| Vec::from_iter(split(text, separator).all.into_iter().map(String::from));
        let own = titles(header.separator.as_deref());
        let names = header.columns.as_ref().unwrap_or(&own);
        // Wider gaps set off titles of several words.
        let lined_up = if own.len() == names.len() { &own } else { &titles(Some("  ")) };
        self.columns = Columns::new(names, lined_up, text, builder);
        self.has_rest = names.last().map(|last| field_name(last)) == header.rest;
        self.has_prefix = line.body.is_some();
        self.header = Some((line.quoted(), names.len()));
        self.after_header = None;
    }
}
