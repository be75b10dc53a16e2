//! Prints a history: for people, a sparkline for each figure and then the changes.

mod data;
pub(super) mod parts;

use std::io::{self, Write};

use console::style;
use itertools::Itertools;

use super::grid::{self, Column, Role, markdown_text};
use super::verdict::{headline, markdown_headline};
use super::{Format, Tone, say, to_stdout, warning};
use crate::analysis::Outcome;
use crate::analysis::differences::Difference;
use crate::analysis::history::{
    self, Change, History, Scope, Series, Shape, TableHistory, TrackedFigure,
};
use crate::error::Result;
use crate::model::{Cell, Stat};
use crate::template::shell;
use crate::text::{self, count, printable};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const GAP: char = '·';
const LONGEST_SPARKLINE: usize = 40;
/// A sparkline spans at least this fraction, so that little noise looks little.
const LEAST_SPAN: f64 = 0.2;
/// How many figures, and how many differences, are listed for one change.
const MOST_LISTED: usize = 6;

pub fn print(history: &History, format: Format) -> Result<()> {
    let changes = history.changes();
    to_stdout(|out| match format {
        Format::Csv => data::write_csv(out, history),
        Format::Json => data::write_json(out, history, &changes),
        Format::Markdown => write_markdown(out, history, &changes),
        Format::Table => write_tables(out, history, &changes),
    })?;
    for series in &history.series {
        let name = (history.series.len() > 1).then(|| format!("{}: ", series.identity.work()));
        let name = name.unwrap_or_default();
        series.warnings().iter().for_each(|text| say(warning(&format!("{name}{text}"))));
    }
    say_verdict(history, &changes);
    Ok(())
}

fn say_verdict(history: &History, changes: &[Change]) {
    let regressions = changes.iter().filter(|it| it.is_regression && !it.series.has_ended);
    let latest = regressions.max_by_key(|change| change.run().time);
    let outcome = Outcome::Ended(history.judgement().verdict);
    say(format!("\n{}", headline(outcome, &history.summary())));
    if let Some(change) = latest.filter(|change| change.shift.shape == Shape::Step) {
        let run = printable(&shell::quote(&change.run().name));
        say(format!("To accept this, add --since {run}"));
    }
}

/// `nccl algo=Ring on 8 × NVIDIA H100: 40 runs, 2026-01-01 to 2026-02-09`
fn title(series: &Series, scope: &Scope) -> String {
    let ends = [series.runs.first(), series.runs.last()].into_iter().flatten();
    let days = ends.map(|run| run.time.strftime("%Y-%m-%d").to_string()).dedup().join(" to ");
    let (work, machine, runs) =
        (series.identity.work(), series.identity.machine(), count(series.runs.len(), "run"));
    let machine = match scope {
        Scope::All => machine,
        Scope::Host(name) | Scope::Serial(name) => format!("{name} ({machine})"),
    };
    printable(&format!("{work} on {machine}: {runs}, {days}"))
}

/// What is told besides the tables, as the tone, the heading and the lines of each list.
fn lists(history: &History, changes: &[Change]) -> Vec<(Tone, String, Vec<String>)> {
    let stories = history::by_run(changes).into_iter().map(|group| {
        let Story { title, tone, figures, differences } = Story::new(&group, history);
        (tone, title, [figures, differences].concat())
    });
    let of_parts = parts::lists(history).into_iter();
    stories.chain(of_parts.map(|(title, lines)| (Tone::Plain, title.to_owned(), lines))).collect()
}

fn write_tables(out: &mut dyn Write, history: &History, changes: &[Change]) -> io::Result<()> {
    for (index, series) in history.series.iter().enumerate() {
        out.write_all(if index > 0 { b"\n" } else { b"" })?;
        writeln!(out, "{}", style(title(series, &history.scope)).bold())?;
        for table in &series.tables {
            writeln!(out)?;
            grid::write_title(out, &series.name_of(table))?;
            grid::write(out, &columns(table, changes))?;
        }
    }
    for (tone, heading, lines) in lists(history, changes) {
        writeln!(out, "\n{}", tone.style().bold().apply_to(printable(&heading)))?;
        lines.iter().try_for_each(|line| writeln!(out, "  {}", printable(line)))?;
    }
    Ok(())
}

fn write_markdown(out: &mut dyn Write, history: &History, changes: &[Change]) -> io::Result<()> {
    let outcome = Outcome::Ended(history.judgement().verdict);
    writeln!(out, "{}", markdown_headline(outcome, &history.summary()))?;
    for (_, heading, lines) in lists(history, changes) {
        writeln!(out, "\n**{}**\n", markdown_text(&heading))?;
        lines.iter().try_for_each(|line| writeln!(out, "- {}", markdown_text(line)))?;
    }
    for series in &history.series {
        writeln!(out, "\n### {}", markdown_text(&title(series, &history.scope)))?;
        for table in &series.tables {
            writeln!(out, "\n#### {}\n", markdown_text(&series.name_of(table)))?;
            grid::write_markdown(out, &columns(table, changes))?;
        }
    }
    Ok(())
}

fn columns(table: &TableHistory, changes: &[Change]) -> Vec<Column> {
    let mut figures: Vec<&TrackedFigure> = table.figures.iter().collect();
    let metrics: indexmap::IndexSet<&str> =
        figures.iter().map(|figure| &*figure.metric.name).collect();
    figures.sort_by_key(|figure| metrics.get_index_of(&*figure.metric.name));
    let mut columns = Vec::new();
    for (index, (key, _)) in figures[0].keys.iter().enumerate() {
        let cells = || figures.iter().map(|figure| &figure.keys[index].1);
        let is_numeric = cells().all(|cell| cell.number().is_some());
        let shown = cells()
            .map(|cell| if *cell == Cell::Missing { "-".to_owned() } else { key.show(cell) });
        columns.push(Column { is_numeric, ..Column::text(&key.name, Role::Key, shown) });
    }
    let latest = figures.iter().map(|figure| match figure.values.last() {
        Some(Some(value)) => figure.metric.show(*value),
        _ => "-".to_owned(),
    });
    let noise = figures.iter().map(|it| {
        it.detected.noise.map(|noise| format!("{:.1}%", noise * 100.0)).unwrap_or_default()
    });
    let mut own = changes.iter().into_group_map_by(|change| std::ptr::from_ref(change.figure));
    let (mut told, mut tones) = (Vec::new(), Vec::new());
    for figure in &figures {
        let own = own.remove(&std::ptr::from_ref(*figure)).unwrap_or_default();
        let mut each = own.iter().map(|change| match change.shift.shape {
            Shape::Step => signed(change.shift.size()),
            Shape::Drift => format!("drift {}", signed(change.shift.size())),
        });
        let is_worse = own.iter().any(|change| change.is_regression);
        told.push(format!("{}{}", if is_worse { "worse: " } else { "" }, each.join(", ")));
        tones.push(if is_worse { Tone::Bad } else { Tone::Plain });
    }
    columns.extend([
        Column::text("metric", Role::Key, figures.iter().map(|figure| &figure.metric.name)),
        Column::text("history", Role::Value, figures.iter().map(|it| sparkline(&it.values)))
            .in_tones(tones.clone()),
        Column::figures("latest", Role::Value, latest),
        Column::figures("noise", Role::Optional, noise),
        Column::text("changes", Role::Prose, told).in_tones(tones),
    ]);
    columns
}

/// A bar for each run, or in a long history for the median of several.
fn sparkline(values: &[Option<f64>]) -> String {
    let chunks = values.rchunks(values.len().div_ceil(LONGEST_SPARKLINE)).rev();
    let medians: Vec<Option<f64>> =
        chunks.map(|runs| Stat::Median.over(runs.iter().flatten().copied())).collect();
    let present: Vec<f64> = medians.iter().flatten().copied().collect();
    let [low, high] = [Stat::Min, Stat::Max].map(|stat| stat.of(&present).unwrap_or(0.0));
    let middle = (low + high) / 2.0;
    let span = (high - low).max(LEAST_SPAN * middle.abs()).max(f64::MIN_POSITIVE);
    let bar = |value: f64| BARS[((((value - middle) / span + 0.5) * 8.0) as usize).min(7)];
    medians.into_iter().map(|median| median.map_or(GAP, bar)).collect()
}

fn signed(change: f64) -> String {
    if change.is_finite() { format!("{:+.1}%", change * 100.0) } else { "from 0".to_owned() }
}

/// What is said of changes that happened together.
pub(super) struct Story {
    pub title: String,
    pub tone: Tone,
    pub figures: Vec<String>,
    pub differences: Vec<String>,
}

impl Story {
    pub(super) fn new(group: &[Change], history: &History) -> Story {
        let mut by_size = group.to_vec();
        by_size.sort_by(|a, b| b.shift.size().abs().total_cmp(&a.shift.size().abs()));
        by_size.sort_by_key(|change| !change.is_regression);
        // The earliest, whose differences cover those of the others.
        let first = &group[0];
        let (run, day) = (&first.run().name, first.run().time.strftime("%Y-%m-%d"));
        let on = first.series.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
        let mut title = match first.shift.shape {
            Shape::Step => format!("Step{on} at {run} ({day})"),
            Shape::Drift => format!("Drift{on} since about {run} ({day})"),
        };
        if history.series.len() > 1 {
            let identity = &first.series.identity;
            title += &format!(" in {} on {}", identity.work(), identity.machine());
        }
        let tone = if by_size[0].is_regression {
            Tone::Bad
        } else if group.iter().all(|change| change.verdict() == "better") {
            Tone::Good
        } else {
            Tone::Plain
        };
        let mut differences =
            listed(first.differences.iter().map(difference).collect(), "more difference");
        let hosts = &first.run().hosts;
        let own = history.gains().filter(|(it, _)| hosts.len() == 1 && hosts[0] == it.place().host);
        let rising = own.filter(|(_, gain)| gain.keeps_rising);
        let rising = rising.map(|(part, gain)| format!("{}: {gain}", part.place().part));
        differences.extend(listed(rising.collect(), "more count"));
        if differences.is_empty() {
            differences.push("nothing else that the records hold has changed".to_owned());
        }
        let figures = listed(by_size.iter().map(figure_line).collect(), "more figure");
        Story { title, tone, figures, differences }
    }
}

fn listed(mut lines: Vec<String>, noun: &str) -> Vec<String> {
    if lines.len() > MOST_LISTED + 1 {
        let more = lines.split_off(MOST_LISTED).len();
        lines.push(format!("and {}", count(more, noun)));
    }
    lines
}

/// `worse: nccl.bandwidth busbw at size=8 GiB, 478.9 GB/s to 440.6 GB/s (-8.0%)`
fn figure_line(change: &Change) -> String {
    let (metric, row, shift) = (&change.figure.metric, change.figure.row(), change.shift);
    let place = if row.is_empty() { row } else { format!(" at {row}") };
    let is_over = change.verdict() == "worse" && !change.is_regression;
    format!(
        "{}: {} {}{place}, {} to {} ({}){}",
        change.verdict(),
        change.series.name_of(change.table),
        metric.name,
        metric.show(shift.before),
        metric.show(shift.after),
        signed(shift.size()),
        if is_over { ", since recovered" } else { "" },
    )
}

fn difference(difference: &Difference) -> String {
    let [old, new] = difference.sides("none").map(|side| text::shorten(side, 60));
    format!("{} went from {old} to {new}", difference.what)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sparkline_shows_gaps_and_keeps_small_noise_small() {
        assert_eq!(sparkline(&[Some(100.0), None, Some(50.0), Some(76.0)]), "█·▁▅");
        assert_eq!(sparkline(&[Some(100.0), Some(101.0)]), "▄▅");
        assert_eq!(sparkline(&[Some(0.0); 1000]).chars().count(), LONGEST_SPARKLINE);
    }
}
