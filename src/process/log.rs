//! The file that a process's output goes to.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use memchr::memmem::Finder;

use crate::error::{Context, Result};
use crate::text;

/// A log, made when its first byte comes, with secrets blanked out.
pub struct Log {
    pub path: PathBuf,
    file: Option<File>,
    length: u64,
    secrets: Vec<Finder<'static>>,
    /// The last bytes written, in which a secret may have begun.
    recent: Vec<u8>,
}

impl Log {
    pub fn new(path: PathBuf) -> Log {
        Log { path, file: None, length: 0, secrets: Vec::new(), recent: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn append(&mut self, bytes: &mut [u8]) -> Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => {
                let secrets = crate::secrets::distinctive();
                self.secrets = secrets.iter().map(|s| Finder::new(s).into_owned()).collect();
                self.file.insert(File::create(&self.path).cannot("create", &self.path)?)
            }
        };
        if let Some(longest) = self.secrets.iter().map(|secret| secret.needle().len()).max() {
            let (old, new) = (self.recent.len(), longest.min(bytes.len()));
            self.recent.extend_from_slice(&bytes[..new]);
            if blank(&self.secrets, &mut self.recent) {
                let start = self.length - old as u64;
                file.write_all_at(&self.recent[..old], start).cannot("write", &self.path)?;
                bytes[..new].copy_from_slice(&self.recent[old..]);
            }
            blank(&self.secrets, bytes);
            self.recent.truncate(old);
            self.recent.extend_from_slice(&bytes[bytes.len() - new..]);
            self.recent.drain(..self.recent.len().saturating_sub(longest));
        }
        file.write_all_at(bytes, self.length).cannot("write", &self.path)?;
        self.length += bytes.len() as u64;
        Ok(())
    }
}

fn blank(secrets: &[Finder], bytes: &mut [u8]) -> bool {
    let mut found = false;
    for secret in secrets {
        let mut from = 0;
        while let Some(at) = secret.find(&bytes[from..]) {
            let start = from + at;
            from = start + secret.needle().len();
            bytes[start..from].fill(b'*');
            found = true;
        }
    }
    found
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
    lines_from_the_end(&bytes[bytes.len().saturating_sub(1024)..]).next()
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
            for piece in b"a s3cr3t-value b s3cr3t-value".to_vec().chunks_mut(size) {
                log.append(piece).unwrap();
            }
            assert_eq!(tail(&log.path, 1), ["a ************ b ************"]);
        }
    }
}
