//! One table's part of the page: its plots, its rows, and what is said of them.

use std::collections::HashMap;

use indexmap::IndexSet;
use maud::{Markup, html};

use super::series::Plotted;
use super::{Report, Topic, bars, curves, duration, fabric, fleet, history, markup, telemetry};
use crate::analysis::Verdict;
use crate::analysis::compare::{Compared, ComparedFigure, FigureVerdict};
use crate::model::{Cell, KeyRole};
use crate::render::compare::word_for;
use crate::render::grid::{Column, Role};
use crate::render::tables::summary_columns;
use crate::render::{Tone, overview};
use crate::table::{GateResult, Row, Table};
use crate::template::shell;
use crate::text::count;

/// Of a longer table, the rows that went wrong and then the first are shown.
const MOST_ROWS: usize = 300;
/// The style sheet has this number too.
const MOST_PRINTED_ROWS: usize = 60;
const MOST_NOTES: usize = 20;

/// The table's state in a word.
pub fn state(report: &Report, topic: &Topic) -> (&'static str, Tone) {
    let verdict = overview::verdict(topic.table(), &topic.run().assessment);
    if topic.is_gone {
        ("gone", Tone::Bad)
    } else if topic.run().record.run.bisect.is_some() {
        let outcome = topic.run().assessment.outcome;
        (outcome.name(), outcome.into())
    } else if verdict != Verdict::Pass {
        (verdict.name(), verdict.into())
    } else if figures(report, topic).any(|(_, figure)| figure.verdict.is_loss()) {
        ("worse", Tone::Bad)
    } else if figures(report, topic).any(|(_, figure)| figure.is_suspect) {
        ("suspect", Tone::Warn)
    } else {
        ("pass", Tone::Good)
    }
}

/// The table's figures against those of its first run.
pub fn figures<'a>(
    report: &'a Report,
    topic: &'a Topic,
) -> impl Iterator<Item = (&'a Compared, &'a ComparedFigure)> {
    report.compared(topic).flat_map(|table| table.figures.iter().map(move |figure| (table, figure)))
}

/// `95% interval -13.0% to -11.2%`, `unconfirmed` or `gone`
pub fn certainty(figure: &ComparedFigure) -> String {
    match figure.interval {
        Some([low, high]) => format!("95% interval {} to {}", signed(low), signed(high)),
        None if figure.is_unconfirmed() => "unconfirmed".to_owned(),
        None => figure.verdict.name().to_owned(),
    }
}

fn signed(change: f64) -> String {
    format!("{:+.1}%", (change * 1000.0).round() / 10.0 + 0.0)
}

pub fn write(report: &Report, topic: &Topic) -> Markup {
    let (table, (word, tone)) = (topic.table(), state(report, topic));
    let named = &topic.named;
    let (mut over_time, mut notes) = (Vec::new(), IndexSet::new());
    let mut fabrics = topic.run().assessment.fabrics.iter();
    let mut plots = match fabrics.find(|map| map.tables.contains(&table.heading.name())) {
        // A search has too few of the pairs for a heat map.
        Some(map) => vec![fabric::plot(map, &topic.run().assessment)],
        None => [fleet::hosts(table, named), fleet::pairs(table, named)].concat(),
    };
    let is_by_host = !plots.is_empty();
    let bisect = topic.run().record.run.bisect.as_ref();
    plots.extend(bisect.and_then(super::bisect::plot));
    let mut changes = report.history.changes();
    changes.retain(|change| change.series.name_of(change.table) == table.heading.name());
    for metric in (0..table.heading.metrics.len()).filter(|_| bisect.is_none()) {
        let series = Plotted::new(topic, metric);
        let name = &series.metric.name;
        if !series.left_out.is_empty() {
            let runs = series.left_out.join(", ");
            notes.insert(format!(
                "the plots of {name} leave out {runs}, with other keys, units or metrics"
            ));
        }
        let is_one_bar = series.keys().len() == 1 && series.traces.len() == 1;
        if series.extent() != (0.0, 0.0) && !(is_by_host && is_one_bar) {
            plots.push(curves::plot(&series).unwrap_or_else(|| bars::plot(&series)));
            over_time.extend(history::plot(&series, &changes, &report.history));
        }
    }
    plots.extend(over_time);
    plots.push(history::stories(&changes, &report.history));
    notes.extend(report.compared(topic).flat_map(|it| it.notes.clone()));

    let warning =
        |text: &String| html! { b class="warn" { "warning" } " " (markup::message(text)) };
    html! {
        section id=(topic.anchor) {
            h2 {
                (table.heading.name()) " " span class={ "pill " (tone.class()) } { (word) } " "
                @if report.runs.len() > 1 { small { "rows from " (topic.run().label) } }
            }
            div class="figures" { (markup::join(plots)) (rows(report, topic)) }
            (markup::list("remarks", table.gates.iter().map(gate), MOST_NOTES))
            (markup::list("remarks", table.warnings.iter().map(warning), MOST_NOTES))
            (gpu_state(report, topic))
            (markup::list("remarks dim", table.notes.iter().chain(&notes).map(|it| markup::message(it)), MOST_NOTES))
        }
    }
}

fn gate(result: &GateResult) -> Markup {
    html! {
        @if result.misses.is_empty() {
            b class="good" { "held" } " " (result.gate) ", on " (count(result.judged, "figure"))
        } @else {
            b class="warn" { "missed" } " " (result.gate) (markup::list("", &result.misses, MOST_NOTES))
        }
    }
}

fn rows(report: &Report, topic: &Topic) -> Markup {
    let (table, named) = (topic.table(), &topic.named);
    let is_named = |row: &Row| {
        named.has_row(table, row)
            || table.key_with(KeyRole::Gpu).is_none() && named.has_host_of(table, row)
    };
    let mut chosen: Vec<&Row> = table.rows.iter().collect();
    if chosen.len() > MOST_ROWS {
        chosen.sort_by_cached_key(|row| (row.is_ok(), !is_named(row)));
        chosen.truncate(MOST_ROWS);
    }
    let shown = table.with_rows(chosen.into_iter().cloned().collect());

    let mut columns = summary_columns(&shown);
    add_changes(&mut columns, &shown, figures(report, topic).filter(|_| !topic.is_gone));
    let class_of = |index: usize| match &shown.rows[index] {
        row if !row.is_ok() => "failed",
        row if is_named(row) => "named",
        _ => "",
    };
    let [run, name] = [topic.run().record.name(), table.heading.name()];
    let command = shell::join(["pipe", "show", &run, "--table", &name, "--format", "csv"]);
    html! {
        (markup::table(&columns, &class_of))
        @if shown.rows.len() > MOST_PRINTED_ROWS {
            p class="whole dim printed" { "In print, a table this long has only the rows that went wrong." }
        }
        @if shown.rows.len() < table.rows.len() {
            p class="whole dim" {
                (shown.rows.len()) " of " (table.rows.len()) " rows, with any that went wrong first. "
                code { (command) } " prints them all."
            }
        }
    }
}

fn change_cell(figure: &ComparedFigure) -> String {
    let change = figure.change.map(signed).unwrap_or_default();
    let doubt = if figure.is_unconfirmed() { "?" } else { "" };
    match figure.verdict {
        FigureVerdict::Same if doubt.is_empty() => change,
        FigureVerdict::Inconclusive => format!("{} {change}", word_for(figure)),
        verdict => format!("{}{doubt} {change}", verdict.name()),
    }
}

/// After each metric's columns, its change since the first run.
fn add_changes<'a>(
    columns: &mut Vec<Column>,
    table: &Table,
    figures: impl Iterator<Item = (&'a Compared, &'a ComparedFigure)>,
) {
    let own = figures.filter(|(compared, _)| compared.heading.keys == table.heading.keys);
    let by_place: HashMap<(&str, &[Cell]), &ComparedFigure> = own
        .map(|(compared, it)| ((&*compared.heading.metrics[it.metric].name, &*it.keys), it))
        .collect();
    for metric in &table.heading.metrics {
        let figures = table.rows.iter().map(|row| by_place.get(&(&*metric.name, &*row.keys)));
        let last = metric.columns().pop().map(|(name, _)| name);
        let mut values = columns.iter().skip(table.heading.keys.len());
        let at = values.position(|column| Some(&column.title) == last.as_ref());
        if let Some(at) = at.filter(|_| figures.clone().any(|figure| figure.is_some())) {
            let cells = figures.clone().map(|it| it.map(|it| change_cell(it)).unwrap_or_default());
            let tones = figures.map(|it| it.map_or(Tone::Plain, |it| it.verdict.into()));
            let column = Column::figures("change", Role::Value, cells).in_tones(tones);
            columns.insert(table.heading.keys.len() + at + 1, column);
        }
    }
}

/// The figures over the step's `duration`, and the GPUs' clocks and power unless an earlier table of that
/// step shows them. Of a fleet, on the first hosts that are named and on one that is not.
fn gpu_state(report: &Report, topic: &Topic) -> Markup {
    let (machines, named) = (topic.run().machines(), &topic.named);
    let Some(spec) = topic.spec else { return Markup::default() };
    let earlier = report.topics.iter().take_while(|it| it.anchor != topic.anchor);
    let of_recipe = earlier.filter(|it| it.table().heading.recipe == spec.heading.recipe);
    let is_first_of_its_step = of_recipe.filter_map(|it| it.spec).all(|it| it.from != spec.from);
    let (suspects, others): (Vec<_>, Vec<_>) =
        machines.iter().partition(|(host, _)| host.is_some_and(|host| named.has_host(host)));
    let plot = |(host, run): &(Option<&str>, &crate::model::Run)| {
        let own = run.specs().find(|own| own.heading == spec.heading);
        html! {
            @if let Some(own) = own { (duration::plot(run, own, *host)) }
            @if is_first_of_its_step {
                (telemetry::plot(&Vec::from_iter(run.executions_of(spec)), *host))
            }
        }
    };
    let usual = others.into_iter().map(plot).find(|plots| !plots.0.is_empty());
    markup::join(suspects.into_iter().take(2).map(plot).chain(usual))
}
