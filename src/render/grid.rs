//! Lays out columns of text, for a terminal or as Markdown.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::iter::repeat_n;

use console::{Style, measure_text_width, truncate_str};

use super::Tone;
use crate::text;

const GAP: &str = "  ";
/// The least that a column of prose is cut to.
const NARROWEST: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Names the row, and so is repeated if the grid is split.
    Key,
    Value,
    /// The first to go on a narrow terminal.
    Optional,
    /// Is cut short on a narrow terminal.
    Prose,
}

pub struct Column {
    pub title: String,
    pub unit: String,
    pub cells: Vec<String>,
    pub role: Role,
    pub is_numeric: bool,
    /// For each cell. Empty if all are plain.
    pub tones: Vec<Tone>,
}

impl Column {
    pub fn text(
        title: &str,
        role: Role,
        cells: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Column {
        let cells = cells.into_iter().map(|cell| text::printable(cell.as_ref())).collect();
        Column {
            title: text::printable(title),
            unit: String::new(),
            cells,
            role,
            is_numeric: false,
            tones: Vec::new(),
        }
    }

    pub fn in_tones(self, tones: impl IntoIterator<Item = Tone>) -> Column {
        Column { tones: tones.into_iter().collect(), ..self }
    }

    pub fn tone(&self, row: usize) -> Tone {
        self.tones.get(row).copied().unwrap_or_default()
    }

    /// Text that is set flush right.
    pub fn figures(
        title: &str,
        role: Role,
        cells: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Column {
        Column { is_numeric: true, ..Column::text(title, role, cells) }
    }

    /// Numbers with their decimal points in line, and `-` where one is missing.
    pub fn numbers(title: &str, unit: Option<&str>, values: &[Option<f64>]) -> Column {
        let sizes = || values.iter().flatten().map(|value| value.abs()).filter(|size| *size > 0.0);
        let exact = |value: f64| {
            value.to_string().split_once('.').map_or(0, |(_, decimals)| decimals.len())
        };
        // Five digits of the largest and two of the smallest, but none that no value has.
        let of_largest =
            sizes().reduce(f64::max).map_or(0, |largest| text::decimals_for(largest / 10.0));
        let of_smallest =
            sizes().reduce(f64::min).map_or(0, |smallest| text::decimals_for(smallest * 100.0));
        let wanted = of_largest.max(of_smallest);
        let mut decimals = 0;
        for size in sizes() {
            decimals = decimals.max(exact(size).min(wanted));
            if decimals == wanted {
                break;
            }
        }
        let cell = |value: &Option<f64>| match value {
            None => "-".to_owned(),
            Some(value) if *value != 0.0 && !(1e-10..1e16).contains(&value.abs()) => {
                format!("{value:.3e}")
            }
            Some(value) => format!("{value:.decimals$}"),
        };
        Column {
            unit: text::printable(unit.unwrap_or_default()),
            ..Column::figures(title, Role::Value, values.iter().map(cell))
        }
    }

    fn width(&self) -> usize {
        self.cells
            .iter()
            .chain([&self.title, &self.unit])
            .map(|cell| measure_text_width(cell))
            .max()
            .unwrap_or(0)
    }
}

/// Writes the columns within `most` characters where it can: first without the optional ones, then
/// with prose cut short, then as several grids under one another. No figure is ever cut.
pub fn write(out: &mut dyn Write, columns: &[Column], most: Option<usize>) -> io::Result<()> {
    let most = most.unwrap_or(usize::MAX);
    let mut sized: Vec<(&Column, usize)> =
        columns.iter().map(|column| (column, column.width())).collect();
    let total = |sized: &[(&Column, usize)]| {
        sized.iter().map(|(_, width)| width + GAP.len()).sum::<usize>().saturating_sub(GAP.len())
    };
    while total(&sized) > most
        && let Some(last) = sized.iter().rposition(|(column, _)| column.role == Role::Optional)
    {
        sized.remove(last);
    }
    for index in (0..sized.len())
        .filter(|index| sized[*index].0.role == Role::Prose)
        .rev()
        .collect::<Vec<_>>()
    {
        let (excess, width) = (total(&sized).saturating_sub(most), sized[index].1);
        sized[index].1 = width.saturating_sub(excess).max(NARROWEST.min(width));
    }
    if total(&sized) <= most {
        return write_part(out, &sized);
    }
    let (keys, others): (Vec<_>, Vec<_>) =
        sized.into_iter().partition(|(column, _)| column.role == Role::Key);
    let mut part = keys.clone();
    for column in others {
        if part.len() > keys.len() && total(&part) + GAP.len() + column.1 > most {
            write_part(out, &std::mem::replace(&mut part, keys.clone()))?;
            writeln!(out)?;
        }
        part.push(column);
    }
    write_part(out, &part)
}

fn write_part(out: &mut dyn Write, columns: &[(&Column, usize)]) -> io::Result<()> {
    lines(columns, Style::for_stdout).try_for_each(|line| writeln!(out, "{line}"))
}

/// The columns at their full width, in colour if stderr takes it.
pub fn lines_for_stderr(columns: &[Column]) -> Vec<String> {
    let sized: Vec<(&Column, usize)> =
        columns.iter().map(|column| (column, column.width())).collect();
    lines(&sized, Style::for_stderr).collect()
}

#[derive(Clone, Copy)]
enum WrappedLine {
    Titles,
    Units,
    Row(usize),
}

fn lines(
    columns: &[(&Column, usize)],
    for_stream: fn(Style) -> Style,
) -> impl Iterator<Item = String> {
    let titles =
        columns.iter().any(|(column, _)| !column.title.is_empty()).then_some(WrappedLine::Titles);
    let units =
        columns.iter().any(|(column, _)| !column.unit.is_empty()).then_some(WrappedLine::Units);
    let rows = 0..columns.first().map_or(0, |(column, _)| column.cells.len());
    let length = columns.iter().map(|(_, width)| width + GAP.len()).sum();
    titles.into_iter().chain(units).chain(rows.map(WrappedLine::Row)).map(move |line| {
        let mut text = String::with_capacity(length);
        for (column, width) in columns {
            let (cell, style) = match line {
                WrappedLine::Titles => (&column.title, Style::new().bold()),
                WrappedLine::Units => (&column.unit, Style::new().dim()),
                WrappedLine::Row(row) => (&column.cells[row], column.tone(row).style()),
            };
            let (cell, spare) = match width.checked_sub(measure_text_width(cell)) {
                Some(spare) => (cell.into(), spare),
                None => (truncate_str(cell, *width, "…"), 0),
            };
            let (before, after) = if column.is_numeric { (spare, 0) } else { (0, spare) };
            text.extend(repeat_n(' ', before));
            let _ = write!(text, "{}", for_stream(style).apply_to(cell));
            text.extend(repeat_n(' ', after));
            text += GAP;
        }
        text.truncate(text.trim_end().len());
        text
    })
}

/// `text` as Markdown that shows just that text.
pub fn markdown_text(text: &str) -> String {
    let chars: Vec<char> = text::printable(text).chars().collect();
    let mut escaped = String::new();
    for (index, &c) in chars.iter().enumerate() {
        let is_in_word = index > 0
            && [index - 1, index + 1]
                .iter()
                .all(|at| chars.get(*at).is_some_and(|c| c.is_alphanumeric()));
        escaped.extend(("\\`*[]<>|&~$#@!".contains(c) || c == '_' && !is_in_word).then_some('\\'));
        escaped.push(c);
    }
    escaped
}

pub fn write_markdown(out: &mut dyn Write, columns: &[Column]) -> io::Result<()> {
    let mut line = |cell: &dyn Fn(&Column) -> String| {
        writeln!(out, "| {} |", columns.iter().map(cell).collect::<Vec<_>>().join(" | "))
    };
    line(&|column| match column.unit.as_str() {
        "" => markdown_text(&column.title),
        unit => markdown_text(&format!("{} ({unit})", column.title)),
    })?;
    line(&|column| if column.is_numeric { "---:" } else { "---" }.to_owned())?;
    let rows = columns.first().map_or(0, |column| column.cells.len());
    (0..rows).try_for_each(|row| line(&|column| markdown_text(&column.cells[row])))
}

/// Writes a listing in any format. As JSON it is a list of objects whose values are text.
pub fn write_as(out: &mut dyn Write, columns: &[Column], format: super::Format) -> io::Result<()> {
    let rows = 0..columns.first().map_or(0, |column| column.cells.len());
    match format {
        super::Format::Table => write(out, columns, super::stdout_width()),
        super::Format::Markdown => write_markdown(out, columns),
        super::Format::Json => {
            let object = |row: usize| {
                columns
                    .iter()
                    .map(|column| (column.title.clone(), column.cells[row].clone().into()))
                    .collect()
            };
            writeln!(
                out,
                "{:#}",
                serde_json::Value::from_iter(rows.map(object).map(serde_json::Value::Object))
            )
        }
        super::Format::Csv => {
            let mut csv = crate::table::csv::Writer::new(out);
            columns
                .iter()
                .try_for_each(|column| csv.text(&column.title))
                .and_then(|()| csv.end_row())?;
            for row in rows {
                columns
                    .iter()
                    .try_for_each(|column| csv.text(&column.cells[row]))
                    .and_then(|()| csv.end_row())?;
            }
            csv.finish()
        }
    }
}
