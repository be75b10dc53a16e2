//! The files that runs across a fleet keep beside a machine's store.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::files;
use crate::store::Store;

const MONTH: Duration = Duration::from_secs(30 * 86_400);

#[derive(Clone, Copy)]
pub enum Cache {
    Programs,
    Bundles,
    /// The archives of portable builds.
    Builds,
    /// A node's records, until the head has them.
    Runs,
}

impl Cache {
    pub fn folder(self, store: &Store) -> PathBuf {
        // Each user has their own, and so executes no program that another has put there.
        store.base().join(format!("fleet-{}", crate::process::caller().0)).join(match self {
            Cache::Programs => "programs",
            Cache::Bundles => "bundles",
            Cache::Builds => "builds",
            Cache::Runs => "runs",
        })
    }

    /// Whether a file is there, which then counts as used.
    pub fn has(path: &Path) -> bool {
        let Ok(file) = File::open(path) else { return false };
        let _ = file.set_modified(SystemTime::now());
        true
    }

    /// Removes what has not been used for a month. What cannot be removed only takes room.
    pub fn clear_old(store: &Store) {
        for cache in [Cache::Programs, Cache::Bundles, Cache::Builds, Cache::Runs] {
            let Ok(entries) = fs::read_dir(cache.folder(store)) else { continue };
            for entry in entries.flatten() {
                let modified = entry.metadata().and_then(|metadata| metadata.modified());
                if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MONTH)) {
                    let path = entry.path();
                    let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
                }
            }
        }
    }
}

/// A file for the nodes, which each keeps under its id and is sent only if it lacks it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Payload {
    pub id: String,
    pub path: PathBuf,
    pub length: u64,
}

impl Payload {
    pub fn of(path: &Path) -> Result<Payload> {
        Payload::named(files::hash_file(path)?, path)
    }

    pub fn named(id: String, path: &Path) -> Result<Payload> {
        let length = path.metadata().cannot("read", path)?.len();
        Ok(Payload { id, path: path.to_owned(), length })
    }

    /// The program that is running, even if its file has since been replaced.
    pub fn of_this_program() -> Result<Payload> {
        Payload::of(Path::new("/proc/self/exe"))
    }

    /// The same file at `path`, where a reader sees either none of it or all.
    pub fn copy_to(&self, path: PathBuf) -> Result<Payload> {
        if !Cache::has(&path) {
            let folder = path.parent().unwrap_or(&path);
            files::create_folder(folder)?;
            files::make_whole(&path, folder, |draft| {
                fs::copy(&self.path, draft).map(drop).cannot("write", &path)
            })?;
        }
        Ok(Payload { path, ..self.clone() })
    }
}
