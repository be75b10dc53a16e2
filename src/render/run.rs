//! Prints a run: its tables, and its verdict.

use super::tables::View;
use super::{Format, grid, overview, pivot, say, to_stdout, verdict};
use crate::analysis::Assessment;
use crate::error::Result;
use crate::record::Record;
use crate::table::Table;
use crate::text::printable;

/// The verdict is said even if the tables cannot be written.
pub fn print(record: &Record, assessment: &Assessment, view: &View) -> Result<()> {
    if view.is_default() && console::user_attended() && overview::is_wanted(assessment) {
        let printed = to_stdout(|out| grid::write(out, &overview::columns(record, assessment)));
        say(format!("\n{}", verdict::after_overview(record, assessment)));
        return printed;
    }
    let printed = print_tables(Some(record), assessment, view);
    say_verdict(record, assessment);
    printed
}

/// The same for the tables of logs, which have no record.
pub fn print_extracted(assessment: &Assessment, view: &View) -> Result<()> {
    let printed = print_tables(None, assessment, view);
    say(format!("\n{}", verdict::without_record(assessment)));
    printed
}

pub fn say_verdict(record: &Record, assessment: &Assessment) {
    say(format!("\n{}", verdict::for_terminal(record, assessment)));
}

fn print_tables(record: Option<&Record>, assessment: &Assessment, view: &View) -> Result<()> {
    let chosen = view.chosen(&assessment.tables);
    if let Some(export) = view.export {
        export.print(&chosen, record.map(|record| (record, assessment)))?;
        chosen.iter().for_each(|table| view.say_remarks(table, chosen.len()));
        return Ok(());
    }
    // A slip in the key must not cost a run its tables.
    if let Err(error) = view.check_pivot(&assessment.tables) {
        say(super::warning(&format!("--pivot is passed over: {}", error.headline())));
    }
    let is_for_people = matches!(view.format, Format::Table | Format::Markdown);
    let reshape = |table: &&Table| pivot::apply(table, view.pivot.as_ref()?, is_for_people);
    let reshaped: Vec<Option<Table>> = chosen.iter().map(reshape).collect();
    let tables = reshaped.iter().zip(chosen).map(|(new, table)| new.as_ref().unwrap_or(table));
    if view.format == Format::Markdown {
        to_stdout(|out| verdict::write_markdown(out, assessment))?;
    }
    view.print(&Vec::from_iter(tables), Some(assessment))
}

/// The hosts that did not pass, one a line.
pub fn print_bad_hosts(assessment: &Assessment) -> Result<()> {
    to_stdout(|out| {
        assessment.bad_hosts().try_for_each(|host| writeln!(out, "{}", printable(&host.name)))
    })
}
