//! The file that publishes a tree. Its first line says how to check the tree. Its second, which only
//! explanations read, says what the tree is. Its third has what a build has read.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::reads::Reads;
use crate::error::{Context, Result};
use crate::files::PYTHON_CACHE;
use crate::model::BuildOrigin;
use crate::process::thread;
use crate::{files, text};

/// A marker's time tells garbage collection when it was last used, to within this.
const USE_GRAIN: Duration = Duration::from_secs(3600);

/// Python's caches, and the files that git writes even for `git status`.
pub fn is_rewritten_freely(path: &Path) -> bool {
    let is_of_index = path.ends_with("index") || path.ends_with("index.lock");
    is_of_index && path.ancestors().any(files::is_git_folder)
        || path.iter().any(|part| part == PYTHON_CACHE)
}

#[derive(Serialize, Deserialize)]
pub struct Marker {
    pub attempt: String,
    files: Vec<Stamp>,
    /// What the tree has that is not checked: folders, what is rewritten freely, and names that are not UTF-8.
    others: Vec<String>,
}

/// Files up to this size are known by their content too.
const SMALL_BYTES: u64 = 1 << 20;

/// A file's path, size, time, mode, for a declared output its hash, and for a small file its content.
#[derive(Serialize, Deserialize)]
struct Stamp(String, u64, i64, u32, Option<String>, Option<Content>);

/// When a file's inode last changed, and its hash. `cp -p` and `mv` can put another file of the same
/// size and time in its place. But `chmod` and `ln` also change the inode, so the hash decides.
#[derive(Serialize, Deserialize)]
struct Content(i64, String);

impl Content {
    fn read(path: &Path, metadata: &fs::Metadata) -> Option<Content> {
        let is_small = metadata.is_file() && (1..=SMALL_BYTES).contains(&metadata.len());
        Some(Content(changed_ns(metadata), is_small.then(|| files::hash_file(path))?.ok()?))
    }

    fn is_replaced(&self, path: &Path, now: &fs::Metadata) -> bool {
        let Content(changed, hash) = self;
        changed_ns(now) != *changed && !files::hash_file(path).is_ok_and(|now| now == *hash)
    }
}

fn changed_ns(metadata: &fs::Metadata) -> i64 {
    metadata.ctime().saturating_mul(1_000_000_000).saturating_add(metadata.ctime_nsec())
}

#[derive(Serialize, Deserialize)]
pub struct About {
    pub label: String,
    pub parts: IndexMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<BuildOrigin>,
}

fn mode(metadata: &fs::Metadata) -> u32 {
    metadata.mode() & (libc::S_IFMT | 0o100)
}

impl Marker {
    pub fn describe(attempt: &str, dir: &Path, outputs: &[PathBuf]) -> Result<Marker> {
        let (mut files, mut others) = (Vec::new(), Vec::new());
        for (path, metadata) in files::walk(dir, |path| !files::is_git_objects(path))? {
            let is_output = outputs.contains(&path);

            let is_kept = !metadata.is_dir() && !is_rewritten_freely(&path);
            if let Some(name) = path.to_str().filter(|_| is_kept || is_output) {
                let hash =
                    (is_output && metadata.is_file()).then(|| files::hash_file(&dir.join(&path)));
                let time = files::modified_ns(&metadata);
                files.push(Stamp(
                    name.to_owned(),
                    metadata.len(),
                    time,
                    mode(&metadata),
                    hash.transpose()?,
                    Content::read(&dir.join(&path), &metadata),
                ));
            } else {
                others.push(path.to_string_lossy().into_owned());
            }
        }
        Ok(Marker { attempt: attempt.to_owned(), files, others })
    }

    /// The paths of all that the tree was published with.
    pub fn names(&self) -> foldhash::HashSet<&str> {
        let files = self.files.iter().map(|Stamp(name, ..)| name);
        files.chain(&self.others).map(String::as_str).collect()
    }

    pub fn links(&self) -> impl Iterator<Item = &String> {
        let links = self
            .files
            .iter()
            .filter(|Stamp(_, _, _, mode, ..)| mode & libc::S_IFMT == libc::S_IFLNK);
        links.map(|Stamp(name, ..)| name)
    }

    /// What has happened to the tree since it was published.
    pub fn fault(&self, dir: &Path, outputs: &[PathBuf]) -> Option<String> {
        let is_hashed = |path: &Path| {
            self.files.iter().any(|file| file.4.is_some() && path == Path::new(&file.0))
        };
        if let Some(absent) =
            outputs.iter().find(|path| !is_hashed(path) && !dir.join(path).exists())
        {
            return Some(format!("{} is missing", absent.display()));
        }
        if self.files.is_empty() && !dir.is_dir() {
            return Some("its folder is missing".to_owned());
        }
        let faults =
            thread::map_in_batches(&self.files, |Stamp(name, size, time, kind, hash, content)| {
                let path = dir.join(name);
                let Ok(now) = fs::symlink_metadata(&path) else {
                    return Some(format!("{name} is missing"));
                };
                let same_content = || hash.is_some() && files::hash_file(&path).ok() == *hash;
                let is_same = now.is_dir()
                    || now.len() == *size && (files::modified_ns(&now) == *time || same_content());
                let is_replaced = content.as_ref().is_some_and(|it| it.is_replaced(&path, &now));
                (!is_same || is_replaced || mode(&now) != *kind)
                    .then(|| format!("{name} was altered"))
            });
        faults.into_iter().flatten().next()
    }

    pub fn read(path: &Path, note_use: bool) -> io::Result<Option<Marker>> {
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let mut line = Vec::new();
        BufReader::new(&file).read_until(b'\n', &mut line)?;
        let marker: Marker = serde_json::from_slice(&line)?;
        if !marker.attempt.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        if note_use && file.metadata()?.modified()?.elapsed().is_ok_and(|age| age > USE_GRAIN) {
            // Only its owner may set a file's time, but anyone who shares the store can replace it.
            let replace = |_| files::write_whole(path, fs::read(path).cannot("read", path)?);
            let _ = file.set_modified(SystemTime::now()).or_else(replace);
        }
        Ok(Some(marker))
    }

    pub fn write(&self, path: &Path, about: &About, reads: &Reads) -> Result<()> {
        let lines = [text::json(self), text::json(about), text::json(&(&self.attempt, reads))];
        files::write_whole(path, lines.join("\n"))
    }
}

fn read_line<T: DeserializeOwned>(path: &Path, index: usize) -> Option<T> {
    serde_json::from_str(fs::read_to_string(path).ok()?.lines().nth(index)?).ok()
}

pub fn read_about(path: &Path) -> Option<About> {
    read_line(path, 1)
}

/// With the attempt that they belong to.
pub fn read_reads(path: &Path) -> Option<(String, Reads)> {
    read_line(path, 2)
}
