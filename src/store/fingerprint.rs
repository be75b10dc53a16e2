//! The content hashes and versions of programs and other outside files, remembered by `stat`.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::{Context, Result};
use crate::process::Tool;
use crate::{files, model, text};

/// A file that changed this recently could change again within the same tick of its clock.
const SETTLING: Duration = Duration::from_secs(2);
const MOST_ENTRIES: usize = 2000;

/// Programs that stand in for others, so that their own content says nothing of the version.
const WRAPPERS: [&str; 8] =
    ["ccache", "sccache", "distcc", "icecc", "rustup", "rustc", "cargo", "go"];

#[derive(Clone, Default, Serialize, Deserialize)]
struct Fingerprint {
    stat: String,
    sha256: String,
    version: Option<String>,
}

pub struct Fingerprints {
    folder: PathBuf,
    known: OnceLock<Mutex<HashMap<PathBuf, Fingerprint>>>,
    has_news: AtomicBool,
}

pub fn sha256(path: &Path) -> Result<String> {
    File::open(path).cannot("read", path).and_then(|file| hash_stream(file, path))
}

/// The SHA-256 of all that `stream` gives. An error calls it `name`.
pub fn hash_stream(mut stream: impl Read, name: &Path) -> Result<String> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 64 << 10]);
    while let length @ 1.. = stream.read(&mut buffer).cannot("read", name)? {
        hasher.update(&buffer[..length]);
        crate::process::stop::check()?;
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Changes whenever the file does.
pub fn stamp(file: &Metadata) -> String {
    let (inode, length, modified) = (file.ino(), file.len(), files::modified_ns(file));
    format!("{inode} {length} {modified} {}.{}", file.ctime(), file.ctime_nsec())
}

/// The stamp of a file that has not just changed, and so cannot change again unseen.
pub fn settled_stamp(file: &Metadata) -> Option<String> {
    let changed = UNIX_EPOCH + Duration::from_secs(file.ctime().max(0) as u64);
    (changed + SETTLING < SystemTime::now()).then(|| stamp(file))
}

pub fn is_script(path: &Path) -> bool {
    !files::read_start(path, 4).is_ok_and(|start| start == "\x7fELF")
}

impl Fingerprints {
    pub(super) fn new(folder: PathBuf) -> Fingerprints {
        Fingerprints { folder, known: OnceLock::new(), has_news: AtomicBool::new(false) }
    }

    /// One file for each machine, as the same path is another file elsewhere.
    fn path(&self) -> PathBuf {
        let owner = format!("{} {}", crate::machine::host_name(), crate::process::caller().0);
        self.folder.join(text::digest(owner))
    }

    fn known(&self) -> MutexGuard<'_, HashMap<PathBuf, Fingerprint>> {
        let load = || serde_json::from_slice(&fs::read(self.path()).ok()?).ok();
        self.known.get_or_init(|| Mutex::new(load().unwrap_or_default())).lock().unwrap()
    }

    fn entry(&self, path: &Path, version: Option<&dyn Fn() -> String>) -> Result<Fingerprint> {
        let metadata = fs::metadata(path).cannot("read", path)?;
        let stat = stamp(&metadata);
        let known = self.known().get(path).filter(|entry| entry.stat == stat).cloned();
        let mut entry = match known {
            Some(entry) if entry.version.is_some() || version.is_none() => return Ok(entry),
            Some(entry) => entry,
            None => Fingerprint { stat, sha256: sha256(path)?, version: None },
        };
        entry.version = version.map(|ask| ask());
        if settled_stamp(&metadata).is_some()
            && path.to_str().is_some()
            && crate::process::stop::check().is_ok()
        {
            self.known().insert(path.to_owned(), entry.clone());
            self.has_news.store(true, Ordering::Relaxed);
        }
        Ok(entry)
    }

    /// The SHA-256 of a file.
    pub fn hash(&self, path: &Path) -> Result<String> {
        match fs::metadata(path).cannot("read", path)?.len() {
            ..16_384 => sha256(path),
            _ => Ok(self.entry(path, None)?.sha256),
        }
    }

    /// What a record keeps of a program, and all that it says to `--version`.
    pub fn describe_tool(&self, name: &str, path: &Path) -> Result<(model::Tool, String)> {
        let (sha256, said) = self.hash_and_version(path)?;
        let has_number = |line: &&str| {
            line.as_bytes().windows(3).any(|part| matches!(part, [b'0'..=b'9', b'.', b'0'..=b'9']))
        };
        let line = said.lines().find(has_number).or(said.lines().next()).unwrap_or_default();
        let (name, version) = (name.to_owned(), line.trim().to_owned());
        Ok((model::Tool { name, path: path.display().to_string(), sha256, version }, said))
    }

    fn hash_and_version(&self, path: &Path) -> Result<(String, String)> {
        let ask = || {
            let call = Tool::new(path, ["--version"]).with(|call| call.env("LC_ALL", "C").dir("/"));
            let output =
                call.within(Duration::from_secs(10)).run().ok().filter(|output| output.is_ok());
            let said = output.map(|output| output.stdout + &output.stderr).unwrap_or_default();
            said.lines().take(8).map(|line| text::shorten(line, 200)).collect::<Vec<_>>().join("\n")
        };
        let real = fs::canonicalize(path).cannot("read", path)?;
        if WRAPPERS.iter().any(|name| real.ends_with(name)) || is_script(&real) {
            return Ok((self.hash(path)?, ask()));
        }
        let entry = self.entry(path, Some(&ask))?;
        Ok((entry.sha256, entry.version.unwrap_or_default()))
    }

    pub(super) fn has_news(&self) -> bool {
        self.has_news.load(Ordering::Relaxed)
    }

    /// This only saves time, so a failure is passed over.
    pub(super) fn save(&self) {
        let mut known = self.known();
        if known.len() > MOST_ENTRIES {
            known.retain(|path, entry| {
                fs::metadata(path).is_ok_and(|now| stamp(&now) == entry.stat)
            });
        }
        let _ = files::write_whole(&self.path(), text::json(&*known));
    }
}
