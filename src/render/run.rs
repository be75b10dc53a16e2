//! Prints a run: its tables, and its verdict.

use super::tables::View;
use super::{Format, brief, json, say, to_stdout, verdict};
use crate::analysis::Assessment;
use crate::error::Result;
use crate::record::Record;
use crate::table::Table;
use crate::text::printable;

/// The verdict is said even if the tables cannot be written.
pub fn print(record: &Record, assessment: &Assessment, view: &View) -> Result<()> {
    let printed = match view.export {
        Some(export) => {
            view.print_export(export, &view.chosen(&assessment.tables), Some((record, assessment)))
        }
        None => print_tables(assessment, view),
    };
    say_verdict(record, assessment);
    printed
}

/// The same for the tables of logs, which have no record.
pub fn print_extracted(assessment: &Assessment, view: &View) -> Result<()> {
    let printed = match view.export {
        Some(export) => view.print_export(export, &view.chosen(&assessment.tables), None),
        None => print_tables(assessment, view),
    };
    say(format!("\n{}", verdict::without_record(assessment)));
    printed
}

pub fn say_verdict(record: &Record, assessment: &Assessment) {
    say(format!("\n{}", verdict::for_terminal(record, assessment)));
}

fn print_tables(assessment: &Assessment, view: &View) -> Result<()> {
    // A slip in the key must not cost a run its tables.
    if let Err(error) = view.check_pivot(&assessment.tables) {
        say(super::warning(&format!("--pivot is passed over: {}", error.headline())));
    }
    let pivoted = view.pivoted(&assessment.tables);
    let mut tables: Vec<&Table> =
        pivoted.as_ref().map_or(view.chosen(&assessment.tables), Vec::from_iter);
    let is_for_reading =
        !view.samples && view.table.is_none() && pivoted.is_none() && console::user_attended();
    let in_brief: Vec<Option<Table>>;
    match view.format {
        Format::Json => {
            to_stdout(|out| json::write(out, Some(assessment), &tables, view.samples))?;
            tables.iter().for_each(|table| view.say_remarks(table, tables.len()));
            return Ok(());
        }
        Format::Markdown => to_stdout(|out| verdict::write_markdown(out, assessment))?,
        Format::Table if is_for_reading => {
            in_brief = tables.iter().map(|table| brief::shorten(table, assessment)).collect();
            for (table, short) in tables.iter_mut().zip(&in_brief) {
                *table = short.as_ref().unwrap_or(table);
            }
        }
        _ => {}
    }
    view.print_chosen(&tables)
}

/// The hosts that did not pass, one a line.
pub fn print_bad_hosts(assessment: &Assessment) -> Result<()> {
    to_stdout(|out| {
        assessment.bad_hosts().try_for_each(|host| writeln!(out, "{}", printable(&host.name)))
    })
}
