//! Opens the runs of a report.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::error::{Error, Result};
use crate::record::Record;

/// Each record once, the earliest first, or all that is wrong with them.
pub fn open_all(names: &[PathBuf]) -> Result<Vec<Record>> {
    let names =
        names.iter().map(|name| Some(name.as_path())).chain(names.is_empty().then_some(None));
    let (records, errors): (Vec<Record>, Vec<Error>) = names.map(Record::find).partition_result();
    Error::gather(errors)?;
    let distinct = records.into_iter().unique_by(|record| record.folder.clone());
    Ok(distinct.sorted_by_key(|record| record.run.started).collect())
}

/// For each record, the shortest end of its path that no other has.
pub fn labels(records: &[Record]) -> Vec<String> {
    let ends = |record: &Record| {
        let parts = Vec::from_iter(record.folder.iter());
        Vec::from_iter((0..parts.len()).rev().map(|start| PathBuf::from_iter(&parts[start..])))
    };
    let owners = records.iter().flat_map(ends).counts();
    let label = |record| ends(record).into_iter().find(|end| owners[end] == 1).unwrap_or_default();
    records.iter().map(|record| label(record).display().to_string()).collect()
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
