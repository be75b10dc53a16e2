//! Opens the runs of a report.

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

/// Refuses, before any work is done, to write over what is not `what` of ours, as after a slip in `-o`.
pub fn check_target(out: &Path, is_replaceable: bool, what: &str) -> Result<()> {
    match out.parent().filter(|folder| !folder.as_os_str().is_empty()) {
        Some(folder) if !folder.is_dir() => {
            Err(Error::usage(format!("there is no folder {}", folder.display())))
        }
        _ if is_replaceable => Ok(()),
        _ => Err(Error::usage(format!("{} exists and is not {what}", out.display()))
            .help("give -o the name of a new file")),
    }
}
