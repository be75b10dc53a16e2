//! `pipe runs`

use crate::error::{Exit, Result};
use crate::record::{self, Record};
use crate::render::{self, Format};

/// List the runs in the folder results, the latest last
#[derive(clap::Args)]
#[command(after_help = "Example:\n  pipe runs")]
pub struct Arguments {
    /// How to print the list
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(Arguments { format }: Arguments) -> Result<Exit> {
    let folders = record::all_folders();
    if folders.is_empty() && format == Format::Table {
        render::say(format!("there is no run in ./{}", record::RESULTS));
        return Ok(Exit::Ok);
    }
    let records = folders.iter().map(|folder| (folder.as_path(), Record::open(folder)));
    render::runs::print(records, format).map(|()| Exit::Ok)
}
