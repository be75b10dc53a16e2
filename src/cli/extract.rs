//! `pipe extract`

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use super::flags::ValueFlags;
use super::output::OutputFlags;
use crate::app::extract::{self, ExtractRequest};
use crate::error::{Exit, Result};
use crate::model::Options;
use crate::render::tables::View;
use crate::{render, text};

/// Make a recipe's tables from logs made anywhere, or from a past run. Needs no GPU
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe extract nccl all_reduce.log --format csv
  ./bench | pipe extract bench.toml - --explain
  pipe extract corrected.toml results/20260101-120000-bench")]
pub struct Arguments {
    /// A recipe file or a built-in recipe's name
    recipe: PathBuf,
    /// Logs of one execution each (`-` is stdin), or one past run
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    values: ValueFlags,
    /// Show each line that matched, with its fields and its row
    #[arg(long)]
    explain: bool,
    /// Make published figures a gate: exit 3 if one is missed by more than this, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = text::parse_percent)]
    within: Option<f64>,
    /// Exit 3 in place of 5 for what is suspect
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    view: OutputFlags,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let Arguments { recipe, logs, values, explain, within, strict, view } = arguments;
    let view = View::try_from(view)?;
    logs.iter().for_each(|log| announce_stdin(log));
    let extracted = extract::run(&ExtractRequest {
        recipe,
        logs,
        options: values.added_to(Options { within, strict, ..Options::default() }),
        table: view.table.clone(),
        explain: explain.then_some(&|text: &str| render::say(text)),
    })?;
    extracted.errors.iter().for_each(render::show_error);
    view.check_pivot(&extracted.assessment.tables)?;
    render::run::print_extracted(&extracted.assessment, &view)?;
    Ok(extracted.assessment.exit)
}

/// Tells a user who would otherwise wait for nothing.
pub fn announce_stdin(log: &Path) {
    if log == Path::new("-") && std::io::stdin().is_terminal() {
        render::say("reading the log from the terminal; Ctrl-D ends it");
    }
}
