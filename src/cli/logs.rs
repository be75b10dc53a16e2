//! `pipe logs`

use console::style;

use crate::app::logs::{self, Log};
use crate::error::{Context, Exit, Result};
use crate::model::RunState;
use crate::render::grid::{self, Column, Role};
use crate::{files, render, text};

/// List the logs of a past run, or print those of one step
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pipe logs\n  pipe logs allreduce        that step's logs in the latest run\n  pipe logs nccl --failed"
)]
pub struct Arguments {
    /// A run as for `pipe show` [default: the latest], or a step of the latest run
    #[arg(value_name = "RUN")]
    first: Option<String>,
    /// Print the logs of this step, or of one point of it, such as 'gemm[m=1024]'
    step: Option<String>,
    /// Print the logs of all that failed
    #[arg(long)]
    failed: bool,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let (record, step) = logs::run_and_step(arguments.first, arguments.step)?;
    let mut logs = logs::find(&record, step.as_deref())?;
    logs.retain(|log| log.has_failed || !arguments.failed);
    if step.is_none() && !arguments.failed {
        list(&logs)?;
    } else {
        logs.iter().try_for_each(print)?;
    }
    if record.state() == RunState::Incomplete {
        render::say(format!("{} is incomplete, so logs may be missing or cut off", record.name()));
        return Ok(Exit::Failed);
    }
    Ok(Exit::Ok)
}

fn list(logs: &[Log]) -> Result<()> {
    let size = |log: &Log| text::rounded_bytes(log.path.metadata().map_or(0, |file| file.len()));
    let columns = [
        Column::text("step", Role::Optional, logs.iter().map(|log| log.step.to_string())),
        Column::figures("size", Role::Optional, logs.iter().map(size)),
        Column::text("log", Role::Key, logs.iter().map(|log| files::shown(&log.path))),
    ];
    grid::print(&columns, render::Format::Table)
}

fn print(Log { path, .. }: &Log) -> Result<()> {
    let mut file = std::fs::File::open(path).cannot("read", path)?;
    render::say(style(format!("==> {} <==", files::shown(path))).for_stderr().dim().to_string());
    render::to_stdout(|out| std::io::copy(&mut file, out).map(drop))
}
