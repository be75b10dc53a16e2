//! A comparison for people to read: in a terminal, or as Markdown for a pull request.

mod data;

use std::io::{self, Write};

use console::{Style, style};

use super::grid::{self, Column, Role, markdown_text};
use super::tables::key_columns;
use super::{Format, say, stdout_width, to_stdout, warning};
use crate::error::{Exit, Result};
use crate::record::differences::Difference;
use crate::table::compare::{Compared, Comparison, Figure, MOST_REPEATS, Side, Verdict};
use crate::table::{Better, Metric};
use crate::text::{self, count, percent, printable};

/// How many figures a verdict spells out.
const MOST_LISTED: usize = 5;
/// In Markdown, a longer table in which nothing moved is folded away.
const MOST_UNFOLDED: usize = 10;

/// A comparison with all that is said around it.
pub struct Account {
    pub comparison: Comparison,
    /// The runs' names. With `--by`, both are the one run's.
    pub old: String,
    pub new: String,
    pub by: Option<String>,
    pub differences: Vec<Difference>,
    pub differences_title: &'static str,
    /// Why a run cannot pass, whatever its figures.
    pub failures: Vec<String>,
    pub warnings: Vec<String>,
}

impl Account {
    pub fn exit(&self) -> Exit {
        match () {
            _ if !self.failures.is_empty() => Exit::Failed,
            _ if self.comparison.is_wanting() => Exit::Wanting,
            _ => Exit::Ok,
        }
    }

    /// `failed`, `wanting`, `inconclusive` or `ok`
    fn outcome(&self) -> &'static str {
        match self.exit() {
            Exit::Ok if self.comparison.count(Verdict::Inconclusive) > 0 => "inconclusive",
            Exit::Ok => "ok",
            Exit::Wanting => "wanting",
            _ => "failed",
        }
    }

    /// `2 worse, 29 same (threshold 5%)`
    fn tally(&self) -> String {
        let counts = Verdict::ALL.map(|verdict| (self.comparison.count(verdict), verdict.name()));
        let counts = counts.iter().filter(|(number, _)| *number > 0);
        let mut parts: Vec<String> = counts.map(|(n, name)| format!("{n} {name}")).collect();
        if self.comparison.has_nothing_in_common() {
            parts.insert(0, "nothing in common".to_owned());
        }
        format!("{} (threshold {})", parts.join(", "), percent(self.comparison.within))
    }

    fn subject(&self) -> String {
        match &self.by {
            Some(key) => format!("{} by {key}", self.new),
            None => format!("{} against {}", self.new, self.old),
        }
    }

    /// All that a reader should know before trusting the verdicts.
    fn cautions(&self) -> Vec<String> {
        let mut all = self.warnings.clone();
        let figures = || self.comparison.figures().map(|(_, figure)| figure);
        if let unconfirmed @ 1.. = figures().filter(|figure| figure.is_unconfirmed()).count() {
            all.push(format!(
                "unconfirmed: with one execution on a side, noise is unknown for {}. Run both with --repeat 5",
                count(unconfirmed, "figure")
            ));
        }
        let suspects: Vec<_> = self.comparison.suspects().collect();
        let size = |figure: &Figure| figure.change.unwrap_or_default().abs();
        if let Some((table, most)) = suspects.iter().max_by(|a, b| size(a.1).total_cmp(&size(b.1)))
        {
            all.push(format!(
                "{} may be worse, most of all {}. It would take {} repeats on each side to tell",
                count(suspects.len(), "inconclusive figure"),
                describe(table, most),
                repeats(most)
            ));
        }
        all
    }

    pub fn print(&self, format: Format) -> Result<()> {
        to_stdout(|out| match format {
            Format::Table => self.write_text(out),
            Format::Markdown => self.write_markdown(out),
            Format::Csv => data::write_csv(out, &self.comparison),
            Format::Json => data::write_json(out, self),
        })?;
        if format == Format::Csv {
            self.say_what_csv_lacks();
        }
        if format == Format::Table {
            say("");
        }
        Ok(())
    }

    fn say_what_csv_lacks(&self) {
        for table in &self.comparison.tables {
            let name = table.heading.name();
            notes(table).iter().for_each(|note| say(printable(&format!("note: {name}: {note}"))));
        }
        for Difference { what, old, new, .. } in &self.differences {
            let [old, new] = [old, new].map(|value| value.as_deref().unwrap_or("absent"));
            say(printable(&format!("note: {what} was {old} and is {new}")));
        }
        if self.comparison.tables.len() > 1 {
            say(warning(super::tables::SEVERAL_CSV_TABLES));
        }
    }

    /// The last lines, on stderr.
    pub fn say_verdict(&self) {
        self.cautions().iter().for_each(|text| say(warning(text)));
        for verdict in [Verdict::Worse, Verdict::Gone] {
            let mut own: Vec<_> =
                self.comparison.figures().filter(|(_, each)| each.verdict == verdict).collect();
            let size = |figure: &Figure| figure.change.unwrap_or_default().abs();
            own.sort_by(|a, b| size(b.1).total_cmp(&size(a.1)));
            let word = style(verdict.name()).for_stderr().yellow().bold();
            for (table, figure) in own.iter().take(MOST_LISTED) {
                say(format!("  {word} {}", printable(&describe(table, figure))));
            }
            if own.len() > MOST_LISTED {
                say(format!("  and {} more", own.len() - MOST_LISTED));
            }
        }
        for failure in &self.failures {
            say(format!("  {} {}", style("failed").for_stderr().red().bold(), printable(failure)));
        }
        let word = match self.outcome() {
            "ok" => style("ok").green(),
            "failed" => style("failed").red(),
            other => style(other).yellow(),
        };
        let subject = printable(&self.subject());
        say(format!("{}: {}; {subject}", word.for_stderr().bold(), self.tally()));
    }

    fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        for table in &self.comparison.tables {
            for (title, figures) in sections(table) {
                writeln!(out, "{}", style(printable(&title)).bold().cyan())?;
                grid::write(out, &columns(table, &figures), stdout_width())?;
                writeln!(out)?;
            }
            for note in notes(table) {
                let text = printable(&format!("{}: {note}", table.heading.name()));
                writeln!(out, "{} {text}\n", style("note:").dim())?;
            }
        }
        match self.differences.is_empty() {
            true => writeln!(out, "{}: {}", self.differences_title, self.no_difference()),
            false => {
                writeln!(out, "{}", style(self.differences_title).bold().cyan())?;
                grid::write(out, &self.difference_columns(), stdout_width())
            }
        }
    }

    fn no_difference(&self) -> String {
        match &self.by {
            Some(key) => printable(&format!("of all that is recorded, only {key}")),
            None => "nothing that is recorded".to_owned(),
        }
    }

    fn write_markdown(&self, out: &mut dyn Write) -> io::Result<()> {
        let [tally, subject] = [self.tally(), self.subject()].map(|text| markdown_text(&text));
        writeln!(out, "**{}**: {tally}\n\n{subject}\n", self.outcome())?;
        for caution in self.failures.iter().chain(&self.cautions()) {
            writeln!(out, "> {}\n", markdown_text(caution))?;
        }
        for table in &self.comparison.tables {
            for (title, figures) in sections(table) {
                writeln!(out, "### {}\n", markdown_text(&title))?;
                let is_folded = figures.len() > MOST_UNFOLDED
                    && figures.iter().all(|figure| figure.verdict == Verdict::Same);
                if is_folded {
                    let rows = count(figures.len(), "row");
                    writeln!(out, "<details><summary>{rows}, all the same</summary>\n")?;
                }
                grid::write_markdown(out, &columns(table, &figures))?;
                writeln!(out, "{}", if is_folded { "\n</details>\n" } else { "" })?;
            }
            for note in notes(table) {
                writeln!(out, "{}\n", markdown_text(&format!("{}: {note}", table.heading.name())))?;
            }
        }
        writeln!(out, "### {}\n", self.differences_title)?;
        match self.differences.is_empty() {
            true => writeln!(out, "{}", markdown_text(&self.no_difference())),
            false => grid::write_markdown(out, &self.difference_columns()),
        }
    }

    fn difference_columns(&self) -> [Column; 3] {
        let all = &self.differences;
        let side = |title, value: fn(&Difference) -> &Option<String>| {
            let cells = all.iter().map(|each| value(each).as_deref().unwrap_or("-"));
            Column::text(title, Role::Prose, cells.map(|cell| text::shorten(cell, 200)))
        };
        let what = Column::text("what", Role::Key, all.iter().map(|each| &each.what));
        [what, side("old", |each| &each.old), side("new", |each| &each.new)]
    }
}

/// The figures of each metric that has any, under a title.
fn sections(table: &Compared) -> impl Iterator<Item = (String, Vec<&Figure>)> {
    let section = |(position, metric): (usize, &Metric)| {
        let direction = match metric.better {
            Some(Better::Higher) => ", higher is better",
            Some(Better::Lower) => ", lower is better",
            None => "",
        };
        let against = table.baseline.as_ref().map(|baseline| format!(", against {baseline}"));
        let (name, against) = (table.heading.name(), against.unwrap_or_default());
        let figures = table.figures.iter().filter(|figure| figure.metric == position);
        (format!("{name}: {}{direction}{against}", metric.name), Vec::from_iter(figures))
    };
    table.heading.metrics.iter().enumerate().map(section).filter(|(_, all)| !all.is_empty())
}

fn notes(table: &Compared) -> Vec<String> {
    let moved = table.figures.iter().filter(|figure| figure.verdict == Verdict::Worse);
    let metrics: indexmap::IndexSet<usize> = moved.map(|figure| figure.metric).collect();
    let metrics = metrics.into_iter().map(|position| &table.heading.metrics[position]);
    let aimless = metrics.filter(|metric| metric.better.is_none()).map(|metric| {
        format!("`{}` has no `better`, so a change either way counts as worse", metric.name)
    });
    table.notes.iter().cloned().chain(aimless).collect()
}

/// `+3.2%`
fn signed(fraction: f64) -> String {
    match fraction * 100.0 {
        size if size.abs() < 0.05 => "0.0%".to_owned(),
        size if size.abs() < 1e6 => format!("{size:+.1}%"),
        size => format!("{}inf", if size > 0.0 { '+' } else { '-' }),
    }
}

fn interval(figure: &Figure) -> Option<String> {
    figure.interval.map(|[low, high]| format!("{} to {}", signed(low), signed(high)))
}

/// `about 12`
fn repeats(figure: &Figure) -> String {
    match figure.repeats {
        Some(MOST_REPEATS..) => format!("over {MOST_REPEATS}"),
        number => number.map(|number| format!("about {number}")).unwrap_or_default(),
    }
}

/// `nccl.bandwidth size=8 GiB: busbw 478.9 GB/s to 421.4 GB/s, -12.0%`
pub fn describe(table: &Compared, figure: &Figure) -> String {
    let (heading, metric) = (&table.heading, &table.heading.metrics[figure.metric]);
    let place =
        format!("{} {}", heading.name(), heading.describe(&figure.keys, 0..figure.keys.len()));
    let means = [figure.old, figure.new].into_iter().flatten().map(|side| metric.show(side.mean));
    let change = figure.change.map(|change| format!(", {}", signed(change))).unwrap_or_default();
    format!("{}: {} {}{change}", place.trim_end(), metric.name, Vec::from_iter(means).join(" to "))
}

fn verdict_style(text: &str) -> Style {
    match text.split(' ').next() {
        Some("worse" | "gone") => Style::new().red().bold(),
        Some("better") => Style::new().green(),
        Some("inconclusive") => Style::new().yellow(),
        _ => Style::new(),
    }
}

/// The columns for the figures of one metric.
fn columns(table: &Compared, figures: &[&Figure]) -> Vec<Column> {
    let keys: Vec<_> = figures.iter().map(|figure| figure.keys.as_slice()).collect();
    let mut columns = key_columns(&table.heading, &keys);
    // Laid out as one column, so that both sides have the same decimals.
    let sides = figures.iter().map(|each| each.old).chain(figures.iter().map(|each| each.new));
    let means: Vec<_> = sides.map(|side| Some(side?.mean)).collect();
    let mut old =
        Column::numbers("old", table.heading.metrics[figures[0].metric].unit.as_deref(), &means);
    let new = Column::figures("new", Role::Value, old.cells.split_off(figures.len()));
    let new = Column { unit: old.unit.clone(), ..new };
    columns.extend([old, new]);

    let cells = |cell: &dyn Fn(&Figure) -> String| Vec::from_iter(figures.iter().map(|f| cell(f)));
    let samples = |side: Option<Side>| side.map_or(0, |side| side.samples);
    let verdict = |figure: &Figure| {
        let caveat = if figure.is_unconfirmed() { " (unconfirmed)" } else { "" };
        format!("{}{caveat}", figure.verdict.name())
    };
    let changes = cells(&|figure| figure.change.map(signed).unwrap_or_default());
    let counts = cells(&|figure| format!("{}, {}", samples(figure.old), samples(figure.new)));
    let rest = [
        Column::figures("change", Role::Value, changes),
        Column::figures("95% interval", Role::Value, cells(&|f| interval(f).unwrap_or_default())),
        Column::figures("samples", Role::Optional, counts),
        Column { style: verdict_style, ..Column::text("verdict", Role::Value, cells(&verdict)) },
        Column {
            unit: "needed".to_owned(),
            ..Column::text("repeats", Role::Value, cells(&repeats))
        },
    ];
    columns.extend(rest.into_iter().filter(|column| column.cells.iter().any(|c| !c.is_empty())));
    columns
}
