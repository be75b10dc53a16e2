//! A comparison for people to read: in a terminal, or as Markdown for a pull request.

mod data;

use std::io::{self, Write};

use console::style;
use itertools::Itertools;

use super::grid::{self, Column, Role, markdown_text};
use super::tables::{View, key_columns};
use super::verdict::{headline, markdown_headline};
use super::{Format, Tone, direction, say, to_stdout, warning};
use crate::analysis::Outcome;
use crate::analysis::compare::{
    Compared, ComparedFigure, FigureVerdict, MOST_REPEATS, RunComparison, Side,
};
use crate::analysis::differences::Difference;
use crate::error::Result;
use crate::model::Metric;
use crate::text::{self, count, percent, printable};

/// How many figures a verdict spells out.
const MOST_LISTED: usize = 5;
/// In Markdown, a longer table in which nothing moved is folded away.
const MOST_UNFOLDED: usize = 10;

/// A terminal gets a longer comparison in brief.
const MOST_ON_A_SCREEN: usize = 40;
const MOST_DIFFERENCES: usize = 3;
const MOST_CAUTIONS: usize = 2;
/// Two lines of a narrow terminal.
const LONGEST_IN_BRIEF: usize = 150;

const SUSPECT: &str = "suspect";

/// A figure's verdict, but that an inconclusive one may be suspect.
pub fn word_for(figure: &ComparedFigure) -> &'static str {
    if figure.is_suspect { SUSPECT } else { figure.verdict.name() }
}

pub fn size(figure: &ComparedFigure) -> f64 {
    figure.change.unwrap_or_default().abs()
}

/// `2 worse` and `29 same`, each with its verdict.
pub fn counted(verdicts: impl Iterator<Item = FigureVerdict>) -> Vec<(FigureVerdict, String)> {
    let counts = verdicts.counts();
    let of = |verdict: FigureVerdict| {
        Some((verdict, format!("{} {}", counts.get(&verdict)?, verdict.name())))
    };
    FigureVerdict::ALL.into_iter().filter_map(of).collect()
}

/// `2 worse, 29 same (threshold 5%)`
fn tally(runs: &RunComparison) -> String {
    let counts = counted(runs.comparison.figures().map(|(_, figure)| figure.verdict));
    let mut parts: Vec<String> = counts.into_iter().map(|(_, words)| words).collect();
    if let suspects @ 1.. = runs.comparison.figures().filter(|(_, it)| it.is_suspect).count() {
        parts.push(format!("{suspects} of the inconclusive suspect"));
    }
    if runs.comparison.has_nothing_in_common() {
        parts.insert(0, "nothing in common".to_owned());
    }
    format!("{} (threshold {})", parts.join(", "), percent(runs.comparison.within))
}

fn subject(runs: &RunComparison) -> String {
    match &runs.by {
        Some(key) => format!("{} by {key}", runs.new),
        None => format!("{} against {}", runs.new, runs.old),
    }
}

/// All that a reader should know before trusting the verdicts.
fn cautions(runs: &RunComparison) -> Vec<String> {
    let mut all = runs.warnings.clone();
    let figures = || runs.comparison.figures().map(|(_, figure)| figure);
    if let unconfirmed @ 1.. = figures().filter(|figure| figure.is_unconfirmed()).count() {
        all.push(format!(
                "unconfirmed: with one execution on a side, only a large change shows in {}. Run both with --repeat 5",
                count(unconfirmed, "figure")
            ));
    }
    let suspects: Vec<_> = runs.comparison.open_losses().collect();
    if let Some((table, most)) = suspects.iter().max_by(|a, b| size(a.1).total_cmp(&size(b.1))) {
        let (figures, worst) =
            (count(suspects.len(), "inconclusive figure"), describe(table, most));
        let advice = match repeats(most) {
            none if none.is_empty() => String::new(),
            repeats => format!(". It would take {repeats} repeats on each side to tell"),
        };
        all.push(format!("{figures} may be worse, most of all {worst}{advice}"));
    }
    all
}

fn is_brief(runs: &RunComparison, view: &View) -> bool {
    let is_long = runs.comparison.figures().count() > MOST_ON_A_SCREEN;
    is_long && view.is_default() && console::user_attended()
}

/// `title` stands over the list of what differed.
pub fn print(runs: &RunComparison, title: &str, view: &View) -> Result<()> {
    let format = view.format;
    to_stdout(|out| match format {
        _ if is_brief(runs, view) => write_brief(runs, title, out),
        Format::Table => write_text(runs, title, out),
        Format::Markdown => write_markdown(runs, title, out),
        Format::Csv => data::write_csv(out, &runs.comparison),
        Format::Json => data::write_json(out, runs),
    })?;
    if format == Format::Csv {
        say_what_csv_lacks(runs);
    } else if format == Format::Table {
        say("");
    }
    Ok(())
}

fn say_what_csv_lacks(runs: &RunComparison) {
    for table in &runs.comparison.tables {
        let name = table.heading.name();
        notes(table).iter().for_each(|note| say(printable(&format!("note: {name}: {note}"))));
    }
    for difference in &runs.differences {
        let [old, new] = difference.sides("absent");
        say(printable(&format!("note: {} was {old} and is {new}", difference.what)));
    }
    if runs.comparison.tables.len() > 1 {
        say(warning(super::tables::SEVERAL_CSV_TABLES));
    }
}

/// The last lines, on stderr.
pub fn say_verdict(runs: &RunComparison, view: &View) {
    // In brief, the lines of the tables have named the worst figures.
    let is_brief = is_brief(runs, view);
    let fitted = |text: &str| {
        text::shorten(text, if is_brief { LONGEST_IN_BRIEF } else { usize::MAX }).into_owned()
    };
    let cautions = cautions(runs);
    let first = if is_brief { cautions.len().saturating_sub(MOST_CAUTIONS) } else { 0 };
    cautions[first..].iter().for_each(|text| say(warning(&fitted(text))));
    for label in ["worse", "gone", SUSPECT].into_iter().filter(|_| !is_brief) {
        let mut own: Vec<_> =
            runs.comparison.figures().filter(|(_, each)| word_for(each) == label).collect();
        own.sort_by(|a, b| size(b.1).total_cmp(&size(a.1)));
        let word = style(label).for_stderr().yellow().bold();
        for (table, figure) in own.iter().take(MOST_LISTED) {
            say(format!("  {word} {}", printable(&describe(table, figure))));
        }
        if own.len() > MOST_LISTED {
            say(format!("  and {} more", own.len() - MOST_LISTED));
        }
    }
    for failure in &runs.failures {
        let verdict = failure.judgement.verdict;
        let word = Tone::from(verdict).on_stderr(verdict.name());
        say(format!("  {word} {}", printable(&fitted(&failure.text))));
    }
    let outcome = Outcome::Ended(runs.judgement().verdict);
    say(headline(outcome, &format!("{}; {}", tally(runs), subject(runs))));
}

fn write_text(runs: &RunComparison, title: &str, out: &mut dyn Write) -> io::Result<()> {
    for table in &runs.comparison.tables {
        for (title, figures) in sections(table) {
            grid::write_title(out, &title)?;
            grid::write(out, &columns(table, &figures))?;
            writeln!(out)?;
        }
        for note in notes(table) {
            let text = printable(&format!("{}: {note}", table.heading.name()));
            writeln!(out, "{} {text}\n", style("note:").dim())?;
        }
    }
    write_differences(runs, title, out)
}

/// A line for each table, with the change that matters most.
fn write_brief(runs: &RunComparison, title: &str, out: &mut dyn Write) -> io::Result<()> {
    let weight = |it: &&ComparedFigure| {
        (it.verdict.is_loss(), it.is_suspect, it.verdict != FigureVerdict::Same)
    };
    let (mut rows, mut tones) = (Vec::new(), Vec::new());
    for table in &runs.comparison.tables {
        let figures = table.figures.iter();
        let most =
            figures.max_by(|a, b| weight(a).cmp(&weight(b)).then(size(a).total_cmp(&size(b))));
        let Some(most) = most else { continue };
        let alike = table.figures.iter().filter(|it| word_for(it) == word_for(most)).count();
        let place = table.heading.describe(&most.keys, 0..most.keys.len());
        tones.push(most.verdict.into());
        rows.push([
            word_for(most).to_owned(),
            table.heading.name(),
            format!("{alike} of {}", table.figures.len()),
            most.change.map(signed).unwrap_or_default(),
            format!("{} {place}", table.heading.metrics[most.metric].name),
        ]);
    }
    let titles = [
        ("", Role::Value),
        ("table", Role::Key),
        ("figures", Role::Value),
        ("most", Role::Value),
        ("in", Role::Prose),
    ];
    let mut columns = grid::from_rows(titles, &rows);
    columns[0].tones = tones;
    grid::write(out, &columns)?;
    let hint = "--table NAME prints all of a table, and --format markdown all there is";
    writeln!(out, "{}\n", style(hint).dim())?;
    if runs.differences.is_empty() {
        return write_differences(runs, title, out);
    }
    let more = runs.differences.len().checked_sub(MOST_DIFFERENCES).filter(|more| *more > 0);
    let more = more.map(|more| format!(", with {more} more")).unwrap_or_default();
    writeln!(out, "{}{more}", style(title).bold().cyan())?;
    for difference in runs.differences.iter().take(MOST_DIFFERENCES) {
        let [old, new] = difference.sides("absent").map(|side| text::shorten(side, 24));
        writeln!(out, "{}", printable(&format!("  {}: {old} → {new}", difference.what)))?;
    }
    Ok(())
}

fn write_differences(runs: &RunComparison, title: &str, out: &mut dyn Write) -> io::Result<()> {
    if runs.differences.is_empty() {
        return writeln!(out, "{}: {}", title, no_difference(runs));
    }
    grid::write_title(out, title)?;
    grid::write(out, &difference_columns(&runs.differences))
}

fn no_difference(runs: &RunComparison) -> String {
    match &runs.by {
        Some(key) => printable(&format!("of all that is recorded, only {key}")),
        None => {
            "nothing that is recorded, which leaves out data files and edits to imported modules"
                .to_owned()
        }
    }
}

fn write_markdown(runs: &RunComparison, title: &str, out: &mut dyn Write) -> io::Result<()> {
    let headline = markdown_headline(Outcome::Ended(runs.judgement().verdict), &tally(runs));
    writeln!(out, "{headline}\n\n{}\n", markdown_text(&subject(runs)))?;
    for caution in runs.failures.iter().map(|failure| &failure.text).chain(&cautions(runs)) {
        writeln!(out, "> {}\n", markdown_text(caution))?;
    }
    for table in &runs.comparison.tables {
        for (title, figures) in sections(table) {
            writeln!(out, "### {}\n", markdown_text(&title))?;
            let is_folded = figures.len() > MOST_UNFOLDED
                && figures.iter().all(|figure| figure.verdict == FigureVerdict::Same);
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
    writeln!(out, "### {}\n", title)?;
    if runs.differences.is_empty() {
        writeln!(out, "{}", markdown_text(&no_difference(runs)))
    } else {
        grid::write_markdown(out, &difference_columns(&runs.differences))
    }
}

fn difference_columns(all: &[Difference]) -> [Column; 3] {
    let cells = |side: usize| all.iter().map(move |each| text::shorten(each.sides("-")[side], 200));
    let what = Column::text("what", Role::Key, all.iter().map(|each| &each.what));
    [what, Column::text("old", Role::Prose, cells(0)), Column::text("new", Role::Prose, cells(1))]
}

/// The figures of each metric that has any, under a title.
fn sections(table: &Compared) -> impl Iterator<Item = (String, Vec<&ComparedFigure>)> {
    let section = |(position, metric): (usize, &Metric)| {
        let direction = direction(metric).map(|it| format!(", {it}")).unwrap_or_default();
        let against = table.baseline.as_ref().map(|baseline| format!(", against {baseline}"));
        let (name, against) = (table.heading.name(), against.unwrap_or_default());
        let figures = table.figures.iter().filter(|figure| figure.metric == position);
        (format!("{name}: {}{direction}{against}", metric.name), Vec::from_iter(figures))
    };
    table.heading.metrics.iter().enumerate().map(section).filter(|(_, all)| !all.is_empty())
}

fn notes(table: &Compared) -> Vec<String> {
    let moved = table.figures.iter().filter(|figure| figure.verdict == FigureVerdict::Worse);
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

fn interval(figure: &ComparedFigure) -> Option<String> {
    figure.interval.map(|[low, high]| format!("{} to {}", signed(low), signed(high)))
}

/// `about 12`
fn repeats(figure: &ComparedFigure) -> String {
    match figure.repeats {
        Some(MOST_REPEATS..) => format!("over {MOST_REPEATS}"),
        number => number.map(|number| format!("about {number}")).unwrap_or_default(),
    }
}

/// `nccl.bandwidth size=8 GiB: busbw 478.9 GB/s to 421.4 GB/s, -12.0%`
pub fn describe(table: &Compared, figure: &ComparedFigure) -> String {
    let (heading, metric) = (&table.heading, &table.heading.metrics[figure.metric]);
    let place =
        format!("{} {}", heading.name(), heading.describe(&figure.keys, 0..figure.keys.len()));
    let means =
        [figure.old, figure.new].iter().flatten().map(|side| metric.show(side.mean)).join(" to ");
    let change = figure.change.map(|change| format!(", {}", signed(change))).unwrap_or_default();
    format!("{}: {} {means}{change}", place.trim_end(), metric.name)
}

/// The columns for the figures of one metric.
fn columns(table: &Compared, figures: &[&ComparedFigure]) -> Vec<Column> {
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

    let cells =
        |cell: &dyn Fn(&ComparedFigure) -> String| Vec::from_iter(figures.iter().map(|f| cell(f)));
    let samples = |side: Option<Side>| side.map_or(0, |side| side.samples);
    let verdict = |figure: &ComparedFigure| {
        let caveat = if figure.is_unconfirmed() { " (unconfirmed)" } else { "" };
        format!("{}{caveat}", word_for(figure))
    };
    let changes = cells(&|figure| figure.change.map(signed).unwrap_or_default());
    let counts = cells(&|figure| format!("{}, {}", samples(figure.old), samples(figure.new)));
    let rest = [
        Column::figures("change", Role::Value, changes),
        Column::figures("95% interval", Role::Value, cells(&|f| interval(f).unwrap_or_default())),
        Column::figures("samples", Role::Optional, counts),
        Column::text("verdict", Role::Value, cells(&verdict))
            .in_tones(figures.iter().map(|it| it.verdict.into())),
        Column {
            unit: "needed".to_owned(),
            ..Column::text("repeats", Role::Value, cells(&repeats))
        },
    ];
    columns.extend(rest.into_iter().filter(Column::is_filled));
    columns
}
