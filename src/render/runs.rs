//! The list of past runs.

use std::path::Path;

use super::grid::{self, Column, Role};
use super::{Format, Tone};
use crate::analysis::{Criteria, assess};
use crate::error::Result;
use crate::record::Record;
use crate::text;

#[derive(Default)]
struct RunLine {
    name: String,
    outcome: &'static str,
    tone: Tone,
    took: String,
    machine: String,
    set: String,
}

fn line(record: &Record) -> RunLine {
    let (run, outcome) = (&record.run, assess(record, Criteria::default()).outcome);
    let hosts = (!run.hosts.is_empty()).then(|| text::count(run.hosts.len(), "host"));
    let machine = [hosts.as_deref(), run.text_fact("host.name"), run.text_fact("gpu.name")];
    RunLine {
        name: record.name(),
        outcome: outcome.name(),
        tone: outcome.into(),
        took: run.duration().map(text::duration).unwrap_or_default(),
        machine: Vec::from_iter(machine.into_iter().flatten()).join(", "),
        set: crate::model::label(run.recipes.iter().flat_map(|recipe| &recipe.set)),
    }
}

pub fn print<'a>(
    records: impl Iterator<Item = (&'a Path, Result<Record>)>,
    format: Format,
) -> Result<()> {
    let mut lines = Vec::new();
    for (folder, record) in records {
        lines.push(record.map(|record| line(&record)).unwrap_or_else(|error| RunLine {
            name: folder.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            outcome: "unreadable",
            tone: Tone::Bad,
            set: error.headline(),
            ..RunLine::default()
        }));
    }
    let outcome = Column::text("state", Role::Value, lines.iter().map(|line| line.outcome));
    let columns = vec![
        Column::text("run", Role::Key, lines.iter().map(|line| &line.name)),
        outcome.in_tones(lines.iter().map(|line| line.tone)),
        Column::figures("took", Role::Optional, lines.iter().map(|line| &line.took)),
        Column::text("machine", Role::Optional, lines.iter().map(|line| &line.machine)),
        Column::text("set", Role::Prose, lines.iter().map(|line| &line.set)),
    ];
    grid::print(&columns, format)
}
