//! Copies a node's record to the head as it grows, so that a host that drops loses nothing finished.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::wire::{self, FromNode, Outbox};
use crate::error::{Context, Result};
use crate::files;
use crate::model::{EVENTS, SUMMARY};

pub struct Mirror {
    folder: PathBuf,
    outbox: Outbox,
    /// How much of each file the head has.
    sent: HashMap<String, u64>,
}

/// An event's kind, and the logs that it names.
#[derive(Default, Deserialize)]
struct Logs {
    stdout: Option<String>,
    stderr: Option<String>,
    log: Option<String>,
    event: String,
}

impl Mirror {
    pub fn new(folder: PathBuf, outbox: Outbox) -> Mirror {
        Mirror { folder, outbox, sent: HashMap::new() }
    }

    /// Sends the new events, after their logs. Says whether there were any.
    pub fn catch_up(&mut self) -> bool {
        let start = self.sent.get(EVENTS).copied().unwrap_or(0);
        let open = || {
            let mut file = File::open(self.folder.join(EVENTS))?;
            file.seek(SeekFrom::Start(start)).map(|_| BufReader::new(file))
        };
        let Ok(mut lines) = open() else { return false };
        let (mut end, mut line) = (start, Vec::new());
        while lines.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            let Logs { stdout, stderr, log, event } =
                serde_json::from_slice(&line).unwrap_or_default();
            [stdout, stderr, log].iter().flatten().for_each(|log| self.send(log));
            // A folder that cannot be listed is tried again at the end.
            if ["start", "source"].contains(&event.as_str()) {
                let _ = self.send_all_in("recipes");
            }
            end += line.len() as u64;
            line.clear();
        }
        if end > start {
            self.send_up_to(EVENTS, end, false);
        }
        end > start
    }

    /// Sends what the head lacks of a file. One that cannot be read stays behind.
    pub fn send(&mut self, path: &str) {
        if let Ok(metadata) = File::open(self.folder.join(path)).and_then(|file| file.metadata()) {
            self.send_up_to(path, metadata.len(), metadata.permissions().mode() & 0o100 != 0);
        }
    }

    fn send_up_to(&mut self, path: &str, end: u64, is_executable: bool) {
        let start = self.sent.insert(path.to_owned(), end);
        if start.is_none_or(|start| start < end) {
            let part = start.unwrap_or(0)..end;
            let message =
                FromNode::File { path: path.to_owned(), part: part.clone(), is_executable };
            self.outbox.send_with(&message, self.folder.join(path), part);
        }
    }

    /// Sends all the rest. The summary goes last, as it says that the record is whole.
    pub fn finish(&mut self) -> Result<()> {
        self.catch_up();
        if self.folder.exists() {
            self.send_all_in("")?;
            self.send(SUMMARY);
        }
        Ok(())
    }

    fn send_all_in(&mut self, folder: &str) -> Result<()> {
        for (path, metadata) in files::walk(&self.folder.join(folder), |_| true)? {
            let path = Path::new(folder).join(path);
            if let Some(path) = path.to_str().filter(|path| metadata.is_file() && *path != SUMMARY)
            {
                self.send(path);
            }
        }
        Ok(())
    }
}

/// Takes a part of a file from a node. Only plain files are made, so none can land outside `folder`.
pub fn receive(
    folder: &Path,
    path: &str,
    part: Range<u64>,
    is_executable: bool,
    input: &mut impl BufRead,
) -> io::Result<()> {
    let outside =
        |_| io::Error::other(format!("`{}` is outside its record", crate::text::printable(path)));
    let target = folder.join(files::inner_path(path).map_err(outside)?);
    fs::create_dir_all(target.parent().unwrap_or(folder))?;
    let length = part.end.saturating_sub(part.start);
    if part.start > 0 {
        return wire::copy(input, length, &mut File::options().append(true).open(target)?);
    }
    let mode = if is_executable { 0o777 } else { 0o666 };
    let mut error_kind = io::ErrorKind::Other;
    let made = files::make_whole(&target, folder, |draft| {
        let file = File::options().write(true).create_new(true).mode(mode).open(draft);
        let copied = file.and_then(|mut file| wire::copy(input, length, &mut file));
        copied.inspect_err(|error| error_kind = error.kind()).cannot("write", &target)
    });
    made.map_err(|error| io::Error::new(error_kind, error.headline()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_from_a_node_is_whole_and_inside_or_absent() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("host");
        let take = |path: &str, part, bytes: &str| {
            receive(&folder, path, part, false, &mut bytes.as_bytes())
        };
        take("logs/a", 0..2, "ab").unwrap();
        take("logs/a", 2..3, "c").unwrap();
        assert_eq!(fs::read_to_string(folder.join("logs/a")).unwrap(), "abc");
        assert!(take(SUMMARY, 0..9, "cut").is_err());
        assert!(take("../b", 0..1, "b").is_err());
        assert!(take(&root.path().join("c").to_string_lossy(), 0..1, "c").is_err());
        let found = files::walk(root.path(), |_| true).unwrap();
        assert_eq!(found.iter().filter(|(_, metadata)| metadata.is_file()).count(), 1);
    }
}
