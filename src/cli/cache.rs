//! `pipe cache`

use std::io::{self, Write};
use std::time::Duration;

use crate::app::library;
use crate::error::{Error, Exit, Result};
use crate::machine::quiet::Quiet;
use crate::render::grid::{self, Column, Role};
use crate::render::{self, Format};
use crate::store::Store;
use crate::store::collect::Entry;
use crate::text;

const SHORT_KEY: usize = 12;

/// List, explain or collect what the store holds. Safe during a run
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pipe cache\n  pipe cache explain 3f2a9c\n  pipe cache collect --older-than 30d --max-size 20GiB"
)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the sources, builds, git mirrors and fleets' files, the least recently used first (the default)
    #[command(after_help = "Example:\n  pipe cache list --format csv")]
    List {
        /// How to print the list
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
    /// Show an entry's folder, all that its key covers, and the files that it has read
    #[command(after_help = "Example:\n  pipe cache explain 3f2a9c")]
    Explain {
        /// The start of a key, or a step's name
        entry: String,
    },
    /// Remove what failed or was replaced, and on request what is old or over a size
    #[command(
        visible_alias = "gc",
        after_help = "Example:\n  pipe cache collect --max-size 0      all that no run is using"
    )]
    Collect {
        /// Also remove what has not been used for this long, such as 30d
        #[arg(long, value_name = "AGE", value_parser = text::parse_duration)]
        older_than: Option<Duration>,
        /// Also remove the least recently used until this much is left, such as 20GiB
        #[arg(long, value_name = "SIZE", value_parser = size)]
        max_size: Option<u64>,
        /// Do not wait for another pipe's measurement to end
        #[arg(long)]
        no_wait: bool,
    },
}

fn size(text: &str) -> Result<u64, String> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = format!("{}B", unit.trim().trim_end_matches('B'));
    let bytes = number.parse::<f64>().ok().zip(crate::table::units::factor(&unit, "B"));
    bytes
        .map(|(number, factor)| (number * factor) as u64)
        .ok_or_else(|| "expected a size such as 500MB or 20GiB".to_owned())
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    match arguments.command.unwrap_or(Command::List { format: Format::Table }) {
        Command::List { format } => list(&Store::read_only()?, format)?,
        Command::Explain { entry } => explain(&Store::read_only()?, &entry)?,
        Command::Collect { older_than, max_size, no_wait } => {
            collect(older_than, max_size, no_wait)?
        }
    }
    Ok(Exit::Ok)
}

fn collect(older_than: Option<Duration>, max_size: Option<u64>, no_wait: bool) -> Result<()> {
    let quiet = Quiet::new("collecting garbage", no_wait);
    let _hold = library::share_machine(&quiet, &render::say)?;
    let store = Store::open()?;
    let collected = store.collect(older_than, max_size)?;
    for entry in &collected.removed {
        render::say(format!("removed {}", text::printable(&entry.label)));
    }
    let in_use = store.entries()?.iter().filter(|entry| entry.is_in_use).count();
    let mut line = format!("freed {}", text::rounded_bytes(collected.bytes_freed));
    for (count, why) in [(in_use, "in use by a run"), (collected.of_other_users, "of other users")]
    {
        if count > 0 {
            line += &format!("; {count} {why} stayed");
        }
    }
    render::say(line);
    Ok(())
}

fn last_used(entry: &Entry) -> String {
    match entry.last_used.elapsed().unwrap_or_default().as_secs() / 3600 {
        _ if entry.is_in_use => "in use".to_owned(),
        0 => "this hour".to_owned(),
        hours @ 1..48 => format!("{} ago", text::count(hours as usize, "hour")),
        hours => format!("{} days ago", hours / 24),
    }
}

fn list(store: &Store, format: Format) -> Result<()> {
    let entries = store.entries()?;
    let keys = entries.iter().map(|entry| String::from_iter(entry.name.chars().take(SHORT_KEY)));
    let sizes = entries.iter().map(|entry| text::rounded_bytes(entry.bytes));
    let columns = [
        Column::text("key", Role::Key, keys),
        Column::figures("size", Role::Value, sizes),
        Column::text("used", Role::Optional, entries.iter().map(last_used)),
        Column::text("what", Role::Prose, entries.iter().map(|entry| &entry.label)),
    ];
    grid::print(&columns, format)?;
    let total = text::rounded_bytes(entries.iter().map(|entry| entry.bytes).sum());
    render::say(format!("{total} in {}", store.base().display()));
    Ok(())
}

fn explain(store: &Store, wanted: &str) -> Result<()> {
    let mut found = store.entries()?;
    found.retain(|entry| {
        let step = entry.label.rsplit(": ").next().and_then(|label| label.split('[').next());
        entry.name.starts_with(wanted) || step == Some(wanted)
    });
    if found.is_empty() {
        return Err(Error::usage(format!("the store has no entry `{wanted}`"))
            .help("`pipe cache` lists them"));
    }
    render::to_stdout(|out| found.iter().try_for_each(|entry| describe(out, store, entry)))
}

fn describe(out: &mut dyn Write, store: &Store, entry: &Entry) -> io::Result<()> {
    writeln!(out, "{}\n  key     {}", text::printable(&entry.label), entry.name)?;
    writeln!(out, "  folder  {}", entry.dir.as_deref().unwrap_or("none".as_ref()).display())?;
    writeln!(out, "  size    {}", text::rounded_bytes(entry.bytes))?;
    writeln!(out, "  used    {}", last_used(entry))?;
    let reads = store.reads_of(&entry.name).unwrap_or_default();
    let files = Vec::from_iter(reads.files());
    if !files.is_empty() {
        match reads.why_stale(&store.fingerprints) {
            Some(why) => writeln!(out, "  state   stale, as {why}")?,
            None => writeln!(out, "  state   all that it read is as it was")?,
        }
    }
    if let Some(reason) = &reads.unwatched {
        writeln!(out, "  note    it ran unwatched, as {}", text::printable(reason))?;
    }
    for (name, hash) in &entry.parts {
        writeln!(out, "  {hash}  {}", text::printable(name))?;
    }
    if !files.is_empty() {
        let absent = text::count(reads.absent_count(), "path");
        let read = text::count(files.len(), "file");
        writeln!(out, "  It looked for {absent} in vain, and read {read}:")?;
    }
    for (path, hash) in files {
        writeln!(out, "  {hash}  {}", text::printable(&path))?;
    }
    Ok(())
}
