//! Lays out columns of text, for a terminal or as Markdown.

use std::io::{self, Write};
use std::ops::Range;

use console::{Alignment, Style, Term, measure_text_width, pad_str, truncate_str};
use itertools::Itertools;
use serde_json::Value;

use super::{Format, Tone};
use crate::table::csv;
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
        let decimals = sizes().map(exact).max().unwrap_or(0).min(wanted);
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

    pub fn is_filled(&self) -> bool {
        self.cells.iter().any(|cell| !cell.is_empty())
    }

    fn with_width(&self) -> (&Column, usize) {
        let texts = self.cells.iter().chain([&self.title, &self.unit]);
        (self, texts.map(|text| measure_text_width(text)).max().unwrap_or(0))
    }
}

/// The positions of the rows.
pub fn rows(columns: &[Column]) -> Range<usize> {
    0..columns.first().map_or(0, |column| column.cells.len())
}

/// Writes what stands over a grid or a list.
pub fn write_title(out: &mut dyn Write, title: &str) -> io::Result<()> {
    writeln!(out, "{}", console::style(text::printable(title)).bold().cyan())
}

/// Writes the columns within the terminal's width where it can: first without the optional ones, then
/// with prose cut short, then as several grids under one another. No figure is ever cut.
pub fn write(out: &mut dyn Write, columns: &[Column]) -> io::Result<()> {
    let most = Term::stdout().size_checked().map_or(usize::MAX, |(_, columns)| columns.into());
    let mut sized = Vec::from_iter(columns.iter().map(Column::with_width));
    let total = |sized: &[(&Column, usize)]| {
        sized.iter().map(|(_, width)| width + GAP.len()).sum::<usize>().saturating_sub(GAP.len())
    };
    while total(&sized) > most
        && let Some(last) = sized.iter().rposition(|(column, _)| column.role == Role::Optional)
    {
        sized.remove(last);
    }
    for index in (0..sized.len()).rev() {
        let (excess, width) = (total(&sized).saturating_sub(most), sized[index].1);
        if sized[index].0.role == Role::Prose {
            sized[index].1 = width.saturating_sub(excess).max(NARROWEST.min(width));
        }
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
    lines(columns, Style::for_stdout).iter().try_for_each(|line| writeln!(out, "{line}"))
}

/// The columns at their full width, in colour if stderr takes it.
pub fn lines_for_stderr(columns: &[Column]) -> Vec<String> {
    lines(&Vec::from_iter(columns.iter().map(Column::with_width)), Style::for_stderr)
}

fn lines(columns: &[(&Column, usize)], for_stream: fn(Style) -> Style) -> Vec<String> {
    let line = |cell: &dyn Fn(&Column) -> (&String, Style)| {
        let mut cells = columns.iter().map(|(column, width)| {
            let (text, style) = cell(column);
            let text = for_stream(style).apply_to(truncate_str(text, *width, "…")).to_string();
            let side = if column.is_numeric { Alignment::Right } else { Alignment::Left };
            pad_str(&text, *width, side, None).into_owned()
        });
        cells.join(GAP).trim_end().to_owned()
    };
    let mut lines = Vec::new();
    if columns.iter().any(|(column, _)| !column.title.is_empty()) {
        lines.push(line(&|column| (&column.title, Style::new().bold())));
    }
    if columns.iter().any(|(column, _)| !column.unit.is_empty()) {
        lines.push(line(&|column| (&column.unit, Style::new().dim())));
    }
    let rows = 0..columns.first().map_or(0, |(column, _)| column.cells.len());
    lines.extend(rows.map(|row| line(&|column| (&column.cells[row], column.tone(row).style()))));
    lines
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
        writeln!(out, "| {} |", columns.iter().map(cell).join(" | "))
    };
    line(&|column| match column.unit.as_str() {
        "" => markdown_text(&column.title),
        unit => markdown_text(&format!("{} ({unit})", column.title)),
    })?;
    line(&|column| if column.is_numeric { "---:" } else { "---" }.to_owned())?;
    rows(columns).try_for_each(|row| line(&|column| markdown_text(&column.cells[row])))
}

pub fn write_csv(
    out: &mut dyn Write,
    titles: Vec<String>,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> io::Result<()> {
    let mut csv = csv::Writer::new(out);
    for row in [titles].into_iter().chain(rows) {
        row.iter().try_for_each(|cell| csv.text(cell))?;
        csv.end_row()?;
    }
    csv.finish()
}

/// Columns of text with these titles, from rows.
pub fn from_rows<const N: usize>(titles: [(&str, Role); N], rows: &[[String; N]]) -> [Column; N] {
    std::array::from_fn(|at| {
        Column::text(titles[at].0, titles[at].1, rows.iter().map(|it| &it[at]))
    })
}

/// Prints a listing in any format. As JSON it is a list of objects whose values are text.
pub fn print(columns: &[Column], format: Format) -> crate::error::Result<()> {
    let titles = Vec::from_iter(columns.iter().map(|column| column.title.clone()));
    let rows =
        rows(columns).map(|row| Vec::from_iter(columns.iter().map(|it| it.cells[row].clone())));
    super::to_stdout(|out| match format {
        Format::Table => write(out, columns),
        Format::Markdown => write_markdown(out, columns),
        Format::Csv => write_csv(out, titles, rows),
        Format::Json => {
            let objects = rows.map(|cells| Value::from_iter(titles.iter().zip(cells)));
            writeln!(out, "{:#}", Value::from_iter(objects))
        }
    })
}
