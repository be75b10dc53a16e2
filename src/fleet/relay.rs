//! Carries progress from the process that makes it to the one that shows it.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::wire;
use crate::error::{Context, Error, Result};
use crate::exec::{Activity, Failure, Label, Notice, Observer, TaskId};
use crate::secrets;

/// A [`Failure`] that can travel.
#[derive(Serialize, Deserialize)]
pub struct Failed {
    pub label: Label,
    cause: String,
    command: Option<String>,
    /// From the record's folder.
    pub logs: Vec<String>,
}

impl Failed {
    pub fn of(failure: &Failure, folder: &Path) -> Failed {
        let inside = failure.logs.iter().filter_map(|log| log.strip_prefix(folder).ok());
        Failed {
            label: failure.label.clone(),
            cause: secrets::mask(&failure.error.to_string()),
            command: failure.command.map(String::from),
            logs: inside.map(|log| log.display().to_string()).collect(),
        }
    }

    pub fn tell(&self, observer: &dyn Observer, folder: &Path) {
        let inside = self.logs.iter().filter_map(|log| crate::files::inner_path(log).ok());
        observer.notice(Notice::Failed(Failure {
            label: &self.label,
            error: &Error::failed(&self.cause),
            command: self.command.as_deref(),
            logs: &inside.map(|log| folder.join(log)).collect::<Vec<_>>(),
        }));
    }
}

#[derive(Serialize, Deserialize)]
enum Note {
    Started(TaskId, String, Activity),
    Output(TaskId, String),
    Waiting(TaskId, String),
    Ended(TaskId, Option<(String, Duration)>),
    Failed(Failed),
    Message(String),
    Printed(String),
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
        let note = match notice {
            Notice::Started { task, label, activity } => {
                Note::Started(task, label.into(), activity.clone())
            }
            Notice::Output { task, line } => Note::Output(task, line),
            Notice::Waiting { task, reason } => Note::Waiting(task, reason),
            Notice::Ended { task, outcome } => {
                Note::Ended(task, outcome.map(|(outcome, time)| (outcome.into(), time)))
            }
            Notice::Failed(failure) => Note::Failed(Failed::of(&failure, &self.record)),
            Notice::Message(text) => Note::Message(text.into()),
            Notice::Printed(lines) => Note::Printed(lines.into()),
            Notice::Warning(problem) => Note::Message(format!("warning: {problem}")),
            Notice::Cached { .. } | Notice::Blocked { .. } | Notice::Recipe(_) => return,
        };
        // The record has all that matters, so progress that cannot be written is passed over.
        let _ = (&self.file).write_all(&wire::line_of(&note));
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
        match serde_json::from_slice(line) {
            Ok(Note::Started(task, label, activity)) => {
                observer.notice(Notice::Started { task, label: &label, activity: &activity })
            }
            Ok(Note::Output(task, line)) => observer.notice(Notice::Output { task, line }),
            Ok(Note::Waiting(task, reason)) => observer.notice(Notice::Waiting { task, reason }),
            Ok(Note::Ended(task, outcome)) => {
                let outcome = outcome.as_ref().map(|(outcome, time)| (outcome.as_str(), *time));
                observer.notice(Notice::Ended { task, outcome })
            }
            Ok(Note::Failed(failed)) => failed.tell(observer, record),
            Ok(Note::Message(text)) => observer.notice(Notice::Message(&text)),
            Ok(Note::Printed(lines)) => observer.notice(Notice::Printed(&lines)),
            Err(_) => {}
        }
    }
}
