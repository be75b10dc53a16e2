//! Opens the runs of a report.

use std::io::Read;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::record::Record;

/// Each record once, the earliest first, or all that is wrong with them.
pub fn open_all(names: &[PathBuf]) -> Result<Vec<Record>> {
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
pub fn label(record: &Record, all: &[Record]) -> String {
    let parts: Vec<_> = record.folder.iter().collect();
    let mut ends = (0..parts.len()).rev().map(|start| PathBuf::from_iter(&parts[start..]));
    let is_own = |end: &PathBuf| all.iter().filter(|it| it.folder.ends_with(end)).count() == 1;
    ends.find(is_own).unwrap_or_default().display().to_string()
}

/// Refuses to write over what is not a page, as after a slip in `-o`.
pub fn check_target(out: &Path) -> Result<()> {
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
