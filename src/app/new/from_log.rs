//! `pipe new --from-log`: the likeliest proposal that really gives rows from the log.

use std::path::Path;
use std::sync::Arc;

use crate::app::extract::saved_log;
use crate::error::{Context as _, Error, Result};
use crate::plan::{Context, PlannedTable};
use crate::recipe::{Recipe, syntax};
use crate::table::extract::{LogFile, Setting};
use crate::table::propose::{self, Proposal};
use crate::table::{Outcome, Table};
use crate::template::{Ref, shell};
use crate::text;

const OTHERS_SHOWN: usize = 4;

pub struct Proposed {
    /// What the recipe makes of the log.
    pub table: Table,
    pub first_line: usize,
    /// Lines that nothing tells apart give one row.
    pub takes_median: bool,
    /// The number and the text of other lines that have figures.
    pub others: Vec<(usize, String)>,
}

pub fn write(
    path: &Path,
    log: &Path,
    line: Option<usize>,
    command: Option<&str>,
) -> Result<Proposed> {
    let (log, copy) = saved_log(log)?;
    let run = run_step(command, copy.is_none().then_some(&log.path));
    let all = propose::proposals(&log, syntax::is_reserved)?;
    let mut wanted =
        all.iter().filter(|each| line.map_or(!each.is_progress, |line| each.lines.contains(&line)));
    let works = |proposal| {
        let text = recipe_text(&run, proposal);
        Some((proposal, table_of(&text, path, &log).ok()?, text))
    };
    let Some((chosen, table, text)) = wanted.find_map(works) else {
        let place = line.map_or(log.name.clone(), |line| format!("line {line} of {}", log.name));
        return Err(Error::failed(format!("found no figures to make a table of in {place}"))
            .help("`pipe new NAME` writes a recipe whose pattern you can change"));
    };
    super::create(path, text.as_bytes())?;

    let (first_line, others) = (chosen.lines[0], other_lines(chosen, &all));
    Ok(Proposed { table, first_line, takes_median: chosen.takes_median(), others })
}

/// The `run` key. Without a command it prints the log, if that is a file.
fn run_step(command: Option<&str>, log: Option<&std::path::PathBuf>) -> String {
    let log = log.and_then(|path| path.canonicalize().ok());
    let (advice, command) = match (command, log) {
        (Some(command), _) => ("", command.to_owned()),
        (_, Some(log)) => (
            "# This only prints the sample log. Put the command that made it here.\n",
            shell::join(["cat", &log.to_string_lossy()]),
        ),
        _ => ("", "echo 'put the command that made the log here' >&2; false".to_owned()),
    };
    // What was typed is a command, not a template.
    let has_braces = command.contains("{{") || command.contains("{%");
    let command = if has_braces { format!("{{% raw %}}{command}{{% endraw %}}") } else { command };
    format!("{advice}run = {}", toml::Value::from(command))
}

fn recipe_text(run: &str, proposal: &Proposal) -> String {
    let sample = plain(&proposal.sample);
    let sample = text::shorten(&sample, 160);
    let sample =
        if sample.len() > 2 { format!("# From lines like: {sample}\n") } else { String::new() };
    format!(
        "[step.bench]\n{run}\n\n\
         # Check the names, units and keys. `pipe extract RECIPE LOG --explain` shows each match.\n\
         [step.table]\nfrom = \"bench\"\n{sample}{proposal}"
    )
}

/// The table that this recipe, with the name of `path`, makes of the log.
fn table_of(text: &str, path: &Path, log: &LogFile) -> Result<Table> {
    let folder = tempfile::tempdir().context(|| "cannot make a temporary folder".to_owned())?;
    let draft = folder.path().join("draft.toml");
    std::fs::write(&draft, text).cannot("write", &draft)?;
    let mut recipe = Recipe::load(&draft, path)?;
    recipe.name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let context = Context::new(Arc::new(recipe), Arc::default(), &[])?;
    let scope = |target: &Ref| context.look_up(target);
    let written = context.recipe.tables().next().expect("a draft has a table");
    let mut planned = PlannedTable::new(&context, written, &|_| false)?;
    planned.add_point(&context, 0, 1, &scope);
    let setting = Setting {
        scope: &scope,
        asked: &[],
        expected_rows: None,
        planned_rows: None,
        gpu_joules: None,
        explain: None,
    };
    let found = planned.extractor.extract(std::slice::from_ref(log), &setting);
    found.outcome?;
    let outcome = Outcome { point: 0, execution: 1, rows: found.rows.into(), failure: None };
    Ok(Table::new(&planned.spec, &[outcome], &|_| None))
}

fn plain(line: &str) -> String {
    text::printable(line).split_whitespace().collect::<Vec<_>>().join(" ")
}

fn other_lines(chosen: &Proposal, all: &[Proposal]) -> Vec<(usize, String)> {
    let (mut seen, mut offers) = (chosen.lines.clone(), Vec::new());
    for other in all.iter().filter(|other| other.is_likely()) {
        if offers.len() < OTHERS_SHOWN && !seen.contains(&other.lines[0]) {
            offers.push((other.lines[0], plain(&other.sample)));
            seen.extend(&other.lines);
        }
    }
    offers
}
