//! Carries progress from the process that makes it to the one that shows it.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};
use crate::exec::{Notice, Observer};
use crate::{files, secrets, text};

/// A notice as another process can take it: without secrets, and with its logs by path from `record`.
pub fn outgoing(notice: Notice, record: &Path) -> Notice {
    match notice {
        Notice::Failed(mut failure) => {
            let inside = failure.logs.iter().filter_map(|log| log.strip_prefix(record).ok());
            failure.logs = inside.map(Path::to_owned).collect();
            Notice::Failed(failure)
        }
        Notice::Message(text) => Notice::Message(secrets::mask(&text)),
        Notice::Printed(lines) => Notice::Printed(secrets::mask(&lines)),
        Notice::Warning(problem) => Notice::Message(secrets::mask(&format!("warning: {problem}"))),
        Notice::Detail(text) => Notice::Detail(secrets::mask(&text)),
        Notice::Recipe(name) => Notice::Detail(secrets::mask(&format!("== {name}"))),
        other => other,
    }
}

/// A notice from another process, whose record is here at `record`.
pub fn incoming(mut notice: Notice, record: &Path) -> Notice {
    if let Notice::Failed(failure) = &mut notice {
        let inside = failure.logs.iter().filter_map(|log| files::inner_path(log.to_str()?).ok());
        failure.logs = inside.map(|log| record.join(log)).collect();
    }
    notice
}

/// Writes the progress of a batch job's head to a file, for the `pipe` that waits for the job.
pub struct ProgressFile {
    file: File,
    record: PathBuf,
}

impl ProgressFile {
    pub fn create(path: &Path, record: &Path) -> Result<ProgressFile> {
        let file = File::options().append(true).create(true).open(path).cannot("create", path)?;
        Ok(ProgressFile { file, record: record.to_owned() })
    }
}

impl Observer for ProgressFile {
    fn notice(&self, notice: Notice) {
        let line = text::json(&outgoing(notice, &self.record)) + "\n";
        // The record has all that matters, so progress that cannot be written is passed over.
        let _ = (&self.file).write_all(line.as_bytes());
    }
}

/// Tells `observer` what the progress file at `path` has beyond `offset`, and moves that on.
pub(super) fn read_on(path: &Path, offset: &mut u64, record: &Path, observer: &dyn Observer) {
    let mut text = Vec::new();
    // Opened afresh, as NFS shows another machine's writes only then.
    let _ = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(*offset)).and_then(|_| file.read_to_end(&mut text))
    });
    for line in text.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n")) {
        *offset += line.len() as u64;
        if let Ok(notice) = serde_json::from_slice(line) {
            observer.notice(incoming(notice, record));
        }
    }
}
