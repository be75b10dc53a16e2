//! `pipe report`

use std::io::Read;
use std::path::{Path, PathBuf};

use crate::error::{Error, Exit, Result};
use crate::record::Record;
use crate::render::report::{self, Reported};
use crate::table::compare::DEFAULT_WITHIN;
use crate::{files, render, text};

/// Write one HTML page with the verdict, plots, tables and provenance of runs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe report -o report.html                  the latest run
  pipe report before after -o change.html     two runs over one another
  pipe report results/*-nccl -o trend.html    each metric over time")]
pub struct Arguments {
    /// A record's folder or name [default: the latest run]
    #[arg(value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// The page to write, or - for stdout
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    out: PathBuf,
    /// The page's heading [default: the recipe's name]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// Make published figures and a fleet's hosts a gate at this, and count a smaller change as none
    #[arg(long, value_name = "PERCENT", value_parser = text::parse_percent)]
    within: Option<f64>,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let Arguments { runs, out, title, within } = arguments;
    let is_to_stdout = out == Path::new("-");
    if !is_to_stdout {
        check_target(&out)?;
    }
    let records = open_all(&runs)?;
    let labels: Vec<String> = records.iter().map(|record| label(record, &records)).collect();
    let reported = records.into_iter().zip(labels).map(|(record, label)| Reported {
        label,
        tables: record.tables(within),

        record,
    });
    let reported: Vec<Reported> = reported.collect();
    let page = report::page(&reported, title.as_deref(), within.unwrap_or(DEFAULT_WITHIN));
    if is_to_stdout {
        render::to_stdout(|out| out.write_all(page.as_bytes()))?;
    } else {
        files::write_whole(&out.canonicalize().unwrap_or(out.clone()), &page)?;
        let (size, runs) =
            (text::rounded_bytes(page.len() as u64), text::count(reported.len(), "run"));
        render::say(format!("wrote {} ({size}) from {runs}", out.display()));
    }

    let unfinished = reported.iter().filter(|run| run.record.is_incomplete());
    let complaint = |run: &Reported| {
        let state = if run.record.is_live {
            "is still running"
        } else {
            "was stopped or its record is cut off"
        };
        Error::failed(format!("{} {state}, so the page shows only a part of it", run.label))
    };
    Error::gather(unfinished.map(complaint)).map(|()| Exit::Ok)
}

/// Each record once, the earliest first, or all that is wrong with them.
fn open_all(names: &[PathBuf]) -> Result<Vec<Record>> {
    let names =
        names.iter().map(|name| Some(name.as_path())).chain(names.is_empty().then_some(None));
    let (mut records, mut errors) = (Vec::<Record>::new(), Vec::new());
    for outcome in names.map(Record::find) {
        match outcome {
            Ok(record) if records.iter().any(|other| other.folder == record.folder) => {}
            Ok(record) => records.push(record),
            Err(error) => errors.push(error),
        }
    }
    records.sort_by_key(|record| record.run.started);
    Error::gather(errors).map(|()| records)
}

/// The shortest end of the record's path that no other of `all` has.
fn label(record: &Record, all: &[Record]) -> String {
    let parts: Vec<_> = record.folder.iter().collect();
    let mut ends = (0..parts.len()).rev().map(|start| PathBuf::from_iter(&parts[start..]));
    let is_own = |end: &PathBuf| all.iter().filter(|it| it.folder.ends_with(end)).count() == 1;
    ends.find(is_own).unwrap_or_default().display().to_string()
}

/// Refuses to write over what is not a page, as after a slip in `-o`.
fn check_target(out: &Path) -> Result<()> {
    let is_page = || {
        let mut start = Vec::new();
        let read = std::fs::File::open(out).and_then(|file| file.take(14).read_to_end(&mut start));
        read.is_ok() && (start.is_empty() || start.eq_ignore_ascii_case(b"<!doctype html"))
    };
    match out.parent().filter(|folder| !folder.as_os_str().is_empty()) {
        Some(folder) if !folder.is_dir() => {
            Err(Error::usage(format!("there is no folder {}", folder.display())))
        }
        _ if out.exists() && !(out.is_file() && is_page()) => {
            Err(Error::usage(format!("{} exists and is not an HTML page", out.display()))
                .help("give -o the name of a new file, or - for stdout"))
        }
        _ => Ok(()),
    }
}
