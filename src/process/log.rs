//! The file that a process's output goes to.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};
use crate::secrets::{self, Finder};
use crate::text;

/// A log, made when its first byte comes, with a `*` for each byte of a secret.
pub struct Log {
    pub path: PathBuf,
    file: Option<File>,
    length: u64,
    finder: Option<Finder>,
    /// The last bytes of output, in which a secret may have begun.
    recent: Vec<u8>,
    /// Each secret that was masked, by its offset.
    masked: Vec<(u64, Vec<u8>)>,
}

impl Log {
    pub fn new(path: PathBuf) -> Log {
        Log { path, file: None, length: 0, finder: None, recent: Vec::new(), masked: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Adds a line break, unless the log is at the start of a line.
    pub fn end_line(&mut self) -> Result<()> {
        let mut last = [b'\n'];
        if let Some(position) = self.length.checked_sub(1) {
            let read = File::open(&self.path).and_then(|it| it.read_exact_at(&mut last, position));
            read.cannot("read", &self.path)?;
        }
        if last == [b'\n'] { Ok(()) } else { self.append(b"\n") }
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.write(bytes)?;
        self.length += bytes.len() as u64;
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => {
                self.finder = Finder::for_logs();
                self.file.insert(File::create(&self.path).cannot("create", &self.path)?)
            }
        };
        let Some(finder) = &self.finder else {
            return file.write_all_at(bytes, self.length).cannot("write", &self.path);
        };

        let old = self.recent.len();
        let start = self.length - old as u64;
        self.recent.extend_from_slice(bytes);
        let mut new = bytes.to_vec();
        for found in finder.find(&self.recent).filter(|found| found.end > old) {
            let offset = start + found.start as u64;
            if found.start < old {
                let stars = vec![b'*'; old - found.start];
                file.write_all_at(&stars, offset).cannot("write", &self.path)?;
            }
            new[found.start.saturating_sub(old)..found.end - old].fill(b'*');
            self.masked.push((offset, self.recent[found].to_vec()));
        }
        self.recent.drain(..self.recent.len().saturating_sub(finder.longest));
        file.write_all_at(&new, self.length).cannot("write", &self.path)
    }

    /// The output as it was printed, in memory, if the log differs from it. Checks and tables must
    /// not depend on what is a secret.
    pub fn unmasked(&self) -> Result<Option<File>> {
        if self.masked.is_empty() {
            return Ok(None);
        }
        let restore = || {
            let mut copy = super::memory_file()?;
            std::io::copy(&mut File::open(&self.path)?, &mut copy)?;
            for (offset, secret) in &self.masked {
                copy.write_all_at(secret, *offset)?;
            }
            Ok::<_, std::io::Error>(Some(copy))
        };
        restore().cannot("read", &self.path)
    }
}

fn lines_from_the_end(bytes: &[u8]) -> impl Iterator<Item = String> {
    let lines = bytes.rsplit(|byte| matches!(byte, b'\n' | b'\r'));
    let lines = lines.map(|line| text::printable(&String::from_utf8_lossy(line)));
    lines
        .filter(|line| !line.trim().is_empty())
        .map(|line| text::shorten(line.trim_end(), 300).into())
}

/// The last line in a piece of output that is not blank.
pub fn latest_line(bytes: &[u8]) -> Option<String> {
    let end = String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(4096)..]);
    lines_from_the_end(secrets::mask(&end).as_bytes()).next()
}

/// The last `count` lines of a log that are not blank.
pub fn tail(path: &Path, count: usize) -> Vec<String> {
    let read = || {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        let mut bytes = vec![0; length.min(16 << 10) as usize];
        let start = length - bytes.len() as u64;
        file.read_exact_at(&mut bytes, start).map(|()| bytes)
    };
    let mut lines: Vec<_> = lines_from_the_end(&read().unwrap_or_default()).take(count).collect();
    lines.reverse();
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_blanked_however_the_output_is_cut() {
        crate::secrets::learn("TOKEN", "s3cr3t-value");
        let folder = tempfile::tempdir().unwrap();
        for size in 1..20 {
            let mut log = Log::new(folder.path().join("log"));
            let output = "a s3cr3t-value b s3cr3t%2Dvalue";
            for piece in output.as_bytes().chunks(size) {
                log.append(piece).unwrap();
            }
            assert_eq!(tail(&log.path, 1), ["a ************ b **************"]);
            let unmasked = log.unmasked().unwrap().unwrap();
            assert_eq!(
                std::fs::read_to_string(crate::process::path_of(&unmasked)).unwrap(),
                output
            );
        }
    }
}
