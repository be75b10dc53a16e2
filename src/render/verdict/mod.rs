//! A run's verdict for people to read: last in a terminal, and first in Markdown.

pub mod lines;
mod screen;

use std::io::{self, Write};

use super::grid::{self, markdown_text};
use super::{Tone, overview, warning};
use crate::analysis::{Assessment, Finding, Kind, Outcome, RecipeState, Severity, Verdict};
use crate::error::Exit;
use crate::model::RunState;
use crate::record::Record;
use crate::table::Table;
use crate::template::shell;
use crate::text::{self, count, printable};
use screen::Screen;

/// How many misses of one gate are spelt out: in a run of one recipe on one machine, and in a larger one.
const MOST_MISSES: usize = 8;
const MOST_MISSES_OF_MANY: usize = 3;

const NO_BREAK: char = '\u{a0}';

/// `text` with a space that allows no line break after each number.
pub fn tie_numbers(text: &str) -> String {
    let mut tied = String::new();
    for character in text.chars() {
        let follows_a_number =
            character == ' ' && tied.ends_with(|last: char| last.is_ascii_digit());
        tied.push(if follows_a_number { NO_BREAK } else { character });
    }
    tied
}

/// A line for each gate that was missed, with the rows that missed it.
fn misses<'a>(tables: impl IntoIterator<Item = &'a Table>, most: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for table in tables {
        for gate in table.gates.iter().filter(|gate| !gate.misses.is_empty()) {
            let name = printable(&format!("{}: {}", table.heading.name(), gate.gate));
            lines.push(format!("  {} {name}", Tone::Warn.on_stderr("missed")));
            lines.extend(
                gate.misses.iter().take(most).map(|miss| format!("    {}", printable(miss))),
            );
            if gate.misses.len() > most {
                lines.push(format!("    and {} more", gate.misses.len() - most));
            }
        }
    }
    lines
}

fn recipe_state(state: &RecipeState) -> (&'static str, Tone) {
    match state {
        RecipeState::Passed => ("pass", Tone::Good),
        RecipeState::Suspect => ("suspect", Tone::Warn),
        RecipeState::FailedGate => ("failed a gate", Tone::Bad),
        RecipeState::Failed => ("failed", Tone::Bad),
        RecipeState::Incomplete => ("incomplete", Tone::Bad),
        RecipeState::NotRun => ("not run", Tone::Warn),
        RecipeState::LeftOut(_) => ("left out", Tone::Dim),
    }
}

/// A line for each of several recipes, and the gates that were missed.
fn by_recipe(assessment: &Assessment) -> Vec<String> {
    let is_many = assessment.recipes.len() > 1;
    let most =
        if is_many || assessment.hosts.len() > 1 { MOST_MISSES_OF_MANY } else { MOST_MISSES };
    let name_width = assessment.recipes.iter().map(|recipe| recipe.name.len()).max().unwrap_or(0);
    let state_width =
        assessment.recipes.iter().map(|it| recipe_state(&it.state).0.len()).max().unwrap_or(0);
    let mut lines = Vec::new();
    for recipe in &assessment.recipes {
        let own: Vec<&Table> =
            assessment.tables.iter().filter(|it| it.heading.recipe == recipe.name).collect();
        if is_many {
            let (word, tone) = recipe_state(&recipe.state);
            let detail = match &recipe.state {
                RecipeState::LeftOut(reason) => printable(reason),
                _ => tally(&own),
            };
            let word = tone.on_stderr(format!("{word:state_width$}"));
            lines.push(format!("{word}  {:name_width$}  {detail}", printable(&recipe.name)));
        }
        lines.extend(misses(own, most));
    }
    lines.extend(notes_of_no_table(assessment).iter().map(|note| warning(note)));
    lines
}

/// The notes that no table has under it, each with its hosts.
pub fn notes_of_no_table(assessment: &Assessment) -> Vec<String> {
    let mut by_text: indexmap::IndexMap<String, Vec<&str>> = indexmap::IndexMap::new();
    for finding in &assessment.findings {
        let is_said_already = finding.kind == Kind::GpuNotMeasured
            && finding.action.is_some()
            && assessment.recipes.len() == 1;
        if finding.severity == Severity::Note && finding.table.is_none() && !is_said_already {
            by_text.entry(finding.text()).or_default().extend(finding.host.as_deref());
        }
    }
    let with_hosts = |(text, hosts): (String, Vec<&str>)| match assessment.hosts.len() {
        2.. if !hosts.is_empty() => format!("{}: {text}", crate::hostlist::brief(hosts)),
        _ => text,
    };
    let mut notes: Vec<String> = by_text.into_iter().map(with_hosts).collect();
    if notes.len() > MOST_MISSES + 1 {
        let more = notes.split_off(MOST_MISSES).len();
        notes.push(format!("`--format json` has {}", count(more, "more note")));
    }
    notes
}

/// `FAIL  node3 has a fault`
pub fn headline(outcome: Outcome, summary: &str) -> String {
    let word = Tone::from(outcome).on_stderr(outcome.name().to_uppercase());
    format!("{word}  {}", printable(summary))
}

pub fn markdown_headline(outcome: Outcome, summary: &str) -> String {
    format!("**{}**: {}", outcome.name().to_uppercase(), markdown_text(summary))
}

/// The end of what a terminal shows of tables that were made from logs.
pub fn without_record(assessment: &Assessment) -> String {
    let mut text = misses(&assessment.tables, MOST_MISSES);
    text.push(headline(assessment.outcome, &assessment.summary));
    let others = assessment.findings.iter().skip(1).filter(|it| it.is_serious());
    text.extend(others.take(MOST_MISSES).map(|it| format!("  {}", printable(&it.text()))));
    text.join("\n")
}

/// The end of what a terminal shows of a run, after its tables.
pub fn for_terminal(record: &Record, assessment: &Assessment) -> String {
    ending(by_recipe(assessment), Screen::for_stderr(), record, assessment)
}

/// The same after an overview, with which it shares one screen.
pub fn after_overview(record: &Record, assessment: &Assessment) -> String {
    let screen = Screen::for_stderr();
    let mut by_reason: indexmap::IndexMap<String, Vec<&str>> = indexmap::IndexMap::new();
    for recipe in &assessment.recipes {
        let reason = match &recipe.state {
            RecipeState::LeftOut(reason) => format!("left out, as {reason}"),
            _ if assessment.tables.iter().any(|it| it.heading.recipe == recipe.name) => continue,
            RecipeState::Passed => continue,
            state => recipe_state(state).0.to_owned(),
        };
        by_reason.entry(reason).or_default().push(&recipe.name);
    }
    let mut text = Vec::new();
    for (reason, names) in by_reason {
        text.push(Tone::Dim.on_stderr(printable(&format!("{}: {reason}", names.join(", ")))));
    }

    // Beside a fault, what changes no verdict can wait.
    let width = screen.map_or(usize::MAX, |screen| screen.columns);
    if assessment.exit == Exit::Ok {
        let notes = one_note_of_each_kind(assessment).into_iter().take(MOST_MISSES_OF_MANY);
        text.extend(
            notes.flat_map(|note| screen::wrap(&printable(&format!("note: {note}")), width)),
        );
    }
    let example =
        assessment.tables.iter().find(|it| overview::verdict(it, assessment) != Verdict::Pass);
    let example = example.or(assessment.tables.first()).map(|table| table.heading.name());
    let (folder, example) = (crate::files::shown(&record.folder), example.unwrap_or_default());
    let command = shell::join(["pipe", "show", &folder, "--table", &example]);
    text.push(Tone::Dim.on_stderr(printable(&format!("for all of a table: {command}"))));

    let lines = text.iter().map(|line| console::measure_text_width(line).div_ceil(width.max(1)));
    let taken = assessment.tables.len() + lines.sum::<usize>() + 4;
    let rest = screen.map(|screen| Screen { rows: screen.rows.saturating_sub(taken), ..screen });
    ending(text, rest, record, assessment)
}

/// What a recipe itself warns of comes first.
fn one_note_of_each_kind(assessment: &Assessment) -> Vec<String> {
    let mut by_kind = indexmap::IndexMap::new();
    for finding in assessment.findings.iter().filter(|it| it.severity == Severity::Note) {
        by_kind.entry(finding.kind).or_insert(finding);
    }
    by_kind.sort_by_key(|kind, _| !matches!(kind, Kind::Health | Kind::Warning));
    let text = |first: &Finding| {
        let text = first.text();
        let alike =
            assessment.findings.iter().filter(|it| it.kind == first.kind && it.text() == text);
        let hosts = indexmap::IndexSet::<_>::from_iter(alike.filter_map(|it| it.host.as_deref()));
        if hosts.is_empty() || assessment.hosts.len() == 1 {
            return text;
        }
        format!("{}: {text}", text::shorten(&crate::hostlist::brief(hosts), 60))
    };
    by_kind.into_values().map(text).collect()
}

fn ending(
    mut text: Vec<String>,
    screen: Option<Screen>,
    record: &Record,
    assessment: &Assessment,
) -> String {
    if !text.is_empty() {
        text.push(String::new());
    }
    text.push(headline(assessment.outcome, &assessment.summary));
    let lines = lines::summarize(assessment);
    if !lines.is_empty() {
        text.push(String::new());
        text.extend(screen::table(&lines, screen));
        text.push(String::new());
    }

    let tables = Vec::from_iter(&assessment.tables);
    let mut last = if tables.is_empty() { "no table".to_owned() } else { tally(&tables) };
    if let Some(time) = record.run.duration() {
        last += &format!(" in {}", text::duration(time));
    }
    let folder = crate::files::shown(&record.folder);
    if !record.folder.as_os_str().is_empty() {
        last += &format!("; the record is {}", printable(&folder));
        text.extend(screen::wrap(&last, screen.map_or(usize::MAX, |screen| screen.columns)));
    }
    if assessment.state == RunState::Incomplete
        && record.run.bisect.is_none()
        && (!record.is_of_fleet() || !record.run.searches.is_empty())
    {
        text.push(format!("`pipe run --resume {}` does what is missing", shell::quote(&folder)));
    }
    text.join("\n")
}

pub fn write_markdown(out: &mut dyn Write, assessment: &Assessment) -> io::Result<()> {
    writeln!(out, "{}\n", markdown_headline(assessment.outcome, &assessment.summary))?;
    let lines = lines::summarize(assessment);
    if !lines.is_empty() {
        grid::write_markdown(out, &lines::columns(&lines))?;
        writeln!(out)?;
    }
    for note in notes_of_no_table(assessment) {
        writeln!(out, "> {}\n", markdown_text(&note))?;
    }
    Ok(())
}

/// `97% to 103%` of their references, if any of the tables' figures has one.
pub fn share_of_references(tables: &[&Table]) -> Option<String> {
    let mut shares = Vec::new();
    for row in tables.iter().flat_map(|table| &table.rows) {
        for metric in 0..row.references.len() {
            let figure = row.reference(metric).filter(|figure| *figure != 0.0);
            shares.extend(row.median(metric).zip(figure).map(|(value, figure)| value / figure));
        }
    }
    let ends = [shares.iter().copied().reduce(f64::min)?, shares.iter().copied().reduce(f64::max)?];
    let [low, high] = ends.map(|share| format!("{:.0}%", share * 100.0));
    Some(if low == high { low } else { format!("{low} to {high}") })
}

/// `31 rows, 97% to 103% of the reference, 2 gates held, 1 warning`
fn tally(tables: &[&Table]) -> String {
    let rows = || tables.iter().flat_map(|table| &table.rows);
    let mut parts = vec![match (rows().filter(|row| row.is_ok()).count(), rows().count()) {
        (_, 0) => "no table".to_owned(),
        (good, all) if good == all => count(all, "row"),
        (good, all) => format!("{good} of {} complete", count(all, "row")),
    }];
    parts.extend(share_of_references(tables).map(|share| format!("{share} of the reference")));
    let gates = || tables.iter().flat_map(|table| &table.gates);
    match (gates().filter(|gate| gate.misses.is_empty()).count(), gates().count()) {
        (0, _) => {}
        (held, all) if held == all => parts.push(format!("{} held", count(all, "gate"))),
        // One bad host of a thousand can miss most of them.
        _ if tables.iter().any(|table| table.host_key().is_some()) => {}
        (held, all) => parts.push(format!("{held} of {} held", count(all, "gate"))),
    }
    let warnings: usize = tables.iter().map(|table| table.warnings.len()).sum();
    if warnings > 0 {
        parts.push(count(warnings, "warning"));
    }
    parts.join(", ")
}
