//! The last lines of a run: what held, what did not, and where the record is.

use console::style;
use indexmap::IndexMap;

use crate::error::Exit;
use crate::record::Record;
use crate::table::Table;
use crate::text::{self, count};

/// How many failures or misses of one kind are spelt out.
const MOST_LISTED: usize = 8;

fn list(lines: &mut Vec<String>, items: impl ExactSizeIterator<Item = String>, most: usize) {
    let total = items.len();
    lines.extend(items.take(most).map(|item| format!("    {}", text::printable(&item))));
    lines.extend((total > most).then(|| format!("    and {} more", total - most)));
}

/// A line for each gate that was missed, with the rows that missed it.
pub fn misses<'a>(tables: impl IntoIterator<Item = &'a Table>, most: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for table in tables {
        for finding in table.findings.iter().filter(|finding| !finding.misses.is_empty()) {
            lines.push(format!(
                "  {} {}: {}",
                style("missed").for_stderr().yellow().bold(),
                table.heading.name(),
                text::printable(&finding.gate)
            ));
            list(&mut lines, finding.misses.iter().cloned(), most);
        }
    }
    lines
}

/// One line for each recipe, the details of what went wrong, and the outcome.
pub fn of_run(record: &Record, tables: &[Table], exit: Exit) -> String {
    let (run, mut lines) = (&record.run, Vec::new());
    let is_many = run.recipes.len() + run.left_out.len() > 1;
    let width = run
        .recipes
        .iter()
        .map(|recipe| recipe.name.len())
        .chain(run.left_out.keys().map(String::len))
        .max()
        .unwrap_or(0);
    let most = if is_many { 3 } else { MOST_LISTED };
    for recipe in &run.recipes {
        let own: Vec<&Table> =
            tables.iter().filter(|table| table.heading.recipe == recipe.name).collect();
        let mut failures: IndexMap<String, usize> = IndexMap::new();
        for (id, cause) in run.failures().filter(|(id, _)| id.recipe == recipe.name) {
            *failures.entry(format!("{}: {cause}", id.label())).or_default() += 1;
        }
        // A fleet's failures have been told host by host.
        let has_failed_host = record
            .hosts
            .iter()
            .filter_map(|host| host.run())
            .any(|run| run.failures().any(|(id, _)| id.recipe == recipe.name));
        let missed = misses(own.iter().copied(), most);
        if is_many {
            let word = match () {
                _ if !failures.is_empty() || has_failed_host => style("failed    ").red(),
                _ if own.iter().flat_map(|table| &table.rows).any(|row| !row.is_ok()) => {
                    style("incomplete").red()
                }
                _ if record.is_of_fleet()
                    && !record.hosts.iter().any(|host| host.has_run(&recipe.name)) =>
                {
                    style("not run   ").dim()
                }
                _ if !missed.is_empty() => style("wanting   ").yellow(),
                _ => style("ok        ").green(),
            };
            lines.push(format!(
                "{} {:width$}  {}",
                word.for_stderr().bold(),
                text::printable(&recipe.name),
                summary(&own)
            ));
        }
        let times = |(failure, times): (String, usize)| {
            if times > 1 { format!("{failure} ({times} times)") } else { failure }
        };
        if !failures.is_empty() {
            lines.push(format!("  {}", style("failed").for_stderr().red().bold()));
            list(&mut lines, failures.into_iter().map(times), most);
        }
        lines.extend(missed);
    }
    for (name, reason) in &run.left_out {
        lines.push(format!(
            "{} {name:width$}  {}",
            style("left out  ").for_stderr().dim(),
            text::printable(reason)
        ));
    }

    let of_job = run.job.as_ref().and_then(|job| job.failure.as_deref());
    lines.extend(of_job.map(|cause| {
        format!("  {} {}", style("failed").for_stderr().red().bold(), text::printable(cause))
    }));

    let word = match exit {
        _ if record.is_incomplete() => style(record.state()).red(),
        Exit::Ok => style("ok").green(),
        Exit::Wanting => style("wanting").yellow(),
        _ => style("failed").red(),
    };
    let time = run.ended.and_then(|ended| ended.duration_since(run.started).try_into().ok());
    let time = time.map(|time| format!(" in {}", text::duration(time))).unwrap_or_default();
    let hosts = (!record.hosts.is_empty()).then(|| super::hosts::summary(record, tables));
    let hosts = hosts.map(|hosts| format!(", {hosts}")).unwrap_or_default();
    let folder = crate::files::shown(&record.folder);
    lines.push(format!(
        "{}: {}{hosts}{time}; the record is {folder}",
        word.for_stderr().bold(),
        summary(&Vec::from_iter(tables))
    ));
    if record.is_incomplete() && !record.is_live && !record.is_of_fleet() {
        lines.push(format!(
            "`pipe run --resume {}` does what is missing",
            crate::template::shell::quote(&folder)
        ));
    }
    lines.join("\n")
}

/// `31 rows, 97% to 103% of the references, 2 gates held, 1 warning`
fn summary(tables: &[&Table]) -> String {
    let rows = || tables.iter().flat_map(|table| &table.rows);
    let mut parts = vec![match (rows().filter(|row| row.is_ok()).count(), rows().count()) {
        (_, 0) => "no table".to_owned(),
        (good, all) if good == all => count(all, "row"),
        (good, all) => format!("{good} of {} whole", count(all, "row")),
    }];
    let shares: Vec<f64> = rows()
        .flat_map(|row| {
            (0..row.values.len())
                .filter_map(|index| Some(row.median(index)? / row.references[index]?))
        })
        .collect();
    if let (Some(low), Some(high)) =
        (shares.iter().copied().reduce(f64::min), shares.iter().copied().reduce(f64::max))
    {
        let [low, high] = [low, high].map(|share| format!("{:.0}%", share * 100.0));
        parts.push(if low == high {
            format!("{low} of the reference")
        } else {
            format!("{low} to {high} of the references")
        });
    }
    let gates = || tables.iter().flat_map(|table| &table.findings);
    parts.extend(match (gates().filter(|gate| gate.misses.is_empty()).count(), gates().count()) {
        (0, _) => None,
        (held, all) if held == all => Some(format!("{} held", count(all, "gate"))),
        (held, all) => Some(format!("{held} of {} held", count(all, "gate"))),
    });
    let warnings: usize = tables.iter().map(|table| table.warnings.len()).sum();
    parts.extend((warnings > 0).then(|| count(warnings, "warning")));
    parts.join(", ")
}
