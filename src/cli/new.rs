//! `pipe new`

use std::path::PathBuf;

use crate::app::new;
use crate::app::new::from_log::Proposed;
use crate::error::{Exit, Result};
use crate::render::tables::View;
use crate::template::shell;
use crate::{render, text};

const ROWS_SHOWN: usize = 12;

/// Write a new recipe: a short one to start from, one that reads a sample log, or a built-in's copy
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe new first
  pipe new cpu --from-log cpu.log --run 'sysbench cpu run'
  pipe new my-nccl --from nccl")]
pub struct Arguments {
    /// The recipe's name or path; it is written to NAME.toml, and never over a file
    name: PathBuf,
    /// Propose the extract step from this output of the program (`-` is stdin)
    #[arg(long, value_name = "FILE")]
    from_log: Option<PathBuf>,
    /// Take the rows from lines like this one of the log, not from the likeliest
    #[arg(long, value_name = "NUMBER", requires = "from_log")]
    line: Option<usize>,
    /// The command that printed the log
    #[arg(long, value_name = "COMMAND", requires = "from_log")]
    run: Option<String>,
    /// Copy this built-in or library recipe for editing, with its includes and files
    #[arg(long, value_name = "RECIPE", conflicts_with = "from_log")]
    from: Option<String>,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let path = new::file_for(&arguments.name)?;
    let say_written = |path: &PathBuf| render::say(format!("wrote {}", path.display()));
    if let Some(log) = &arguments.from_log {
        super::extract::announce_stdin(log);
        let proposed = new::from_log::write(&path, log, arguments.line, arguments.run.as_deref())?;
        say_written(&path);
        show(proposed)?;
    } else if let Some(name) = &arguments.from {
        new::copy(name, &path)?.iter().for_each(say_written);
    } else {
        new::starter(&path)?;
        say_written(&path);
    }
    render::say(format!("next: pipe run {}", shell::quote(&path.to_string_lossy())));
    Ok(Exit::Ok)
}

fn show(Proposed { mut table, first_line, takes_median, others }: Proposed) -> Result<()> {
    let rows = table.rows.len();
    let shown = if rows > ROWS_SHOWN { format!("; the first {ROWS_SHOWN}") } else { String::new() };
    render::say(format!("{} from line {first_line} on{shown}:", text::count(rows, "row")));
    table.rows.truncate(ROWS_SHOWN);
    View::default().print(&[&table], None)?;
    if takes_median {
        render::say(
            "\nNothing tells some lines apart, so a row is their median. If they measure different things, \
             have the program print a name in each, and add it to `keys` in place of `pool`.",
        );
    }
    if !others.is_empty() {
        render::say("\nother lines with figures:");
        for (line, sample) in others {
            render::say(format!("  --line {line:<4} {}", text::shorten(&sample, 64)));
        }
        render::say("");
    }
    Ok(())
}
