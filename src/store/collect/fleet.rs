//! The files that runs across a fleet keep beside a machine's store.
//!
//! Each head and each node shares one lock for as long as it runs, and files are removed only by one
//! who has that lock alone.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::{Entry, LONGEST_RUN, disk_use, modified};
use crate::error::{Context, Result};
use crate::lock::{LockFile, Mode};
use crate::store::Store;
use crate::{files, process};

const MONTH: Duration = Duration::from_secs(30 * 86_400);
/// Each edit of a source makes a whole new bundle, and on most hosts nobody collects.
const BUNDLES_KEPT: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Cache {
    Programs,
    Bundles,
    /// The archives of portable builds.
    Builds,
    /// A node's records, until the head has them.
    Runs,
}

impl Cache {
    const ALL: [Cache; 4] = [Cache::Programs, Cache::Bundles, Cache::Builds, Cache::Runs];

    /// The name of its folder, and what one of its files is.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Cache::Programs => ("programs", "pipe for a fleet"),
            Cache::Bundles => ("bundles", "recipes and sources for a fleet"),
            Cache::Builds => ("builds", "portable build for a fleet"),
            Cache::Runs => ("runs", "this host's record of a fleet's run"),
        }
    }

    pub fn folder(self, store: &Store) -> PathBuf {
        store.fleet_folder().join(self.names().0)
    }

    /// Whether a file is there as [`Cache::keep`] has left it. It then counts as used.
    pub fn has(path: &Path) -> bool {
        let Ok(kept) = fs::read_to_string(hash_path(path)) else { return false };
        let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        files::hash_file(path).is_ok_and(|hash| hash == kept)
    }

    /// Has `fill` write a draft, which becomes the file at `path`.
    pub fn keep(path: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let folder = path.parent().unwrap_or(path);
        files::create_folder(folder)?;
        let drafts = tempfile::tempdir_in(folder).cannot("write in", folder)?;
        let draft = drafts.path().join("draft");
        let filled = fill(&draft);
        // Another node of the same store may be reading its own copy, which NFS would take away.
        if Cache::has(path) {
            return Ok(());
        }
        filled?;
        files::write_whole(&hash_path(path), files::hash_file(&draft)?)?;
        fs::rename(&draft, path).cannot("write", path)
    }

    /// Its files, the most recently used first.
    fn entries(self, store: &Store, is_held: bool) -> Vec<Entry> {
        let paths = files::list(&self.folder(store));
        // The lock of another machine then seems free.
        let are_locks_local = process::mounts::has_local_locks(store.base());
        let entry = |path: PathBuf| {
            let last_used = modified(&path);
            let is_recent = last_used.elapsed().unwrap_or_default() < LONGEST_RUN;
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let is_draft = name.starts_with('.') || name.starts_with("draft.");
            Entry {
                label: if is_draft { "unfinished" } else { self.names().1 }.to_owned(),
                bytes: disk_use(&path),
                is_in_use: is_held || are_locks_local && is_recent,
                is_for_fleets: true,
                dir: (!is_draft).then(|| path.clone()),
                leftovers: Vec::from_iter(is_draft.then_some(path)),
                parts: Default::default(),
                name,
                last_used,
            }
        };
        let mut entries = Vec::from_iter(paths.filter(|path| *path != hash_path(path)).map(entry));
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.last_used));
        entries
    }
}

fn lock_path(store: &Store) -> PathBuf {
    store.fleet_folder().join("lock")
}

/// The file beside `path` that has its hash.
fn hash_path(path: &Path) -> PathBuf {
    path.with_extension("hash")
}

/// Keeps all the files from being collected. The last user to leave removes the old ones.
pub struct CacheUse {
    store: Store,
    lock: LockFile,
}

impl CacheUse {
    pub fn begin() -> Result<CacheUse> {
        let store = Store::read_only()?;
        let folder = store.fleet_folder();
        // The bundles hold sources, which may be private.
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).cannot("create", &folder)?;
        let lock = LockFile::open(&lock_path(&store))?;
        lock.lock(0, Mode::Shared, &mut || {})?;
        Ok(CacheUse { store, lock })
    }
}

impl Drop for CacheUse {
    fn drop(&mut self) {
        if !self.lock.try_lock(0, Mode::Alone).unwrap_or(false) {
            return;
        }
        for cache in Cache::ALL {
            for (rank, entry) in cache.entries(&self.store, false).iter().enumerate() {
                let is_old = entry.last_used.elapsed().is_ok_and(|age| age > MONTH);
                let is_surplus = cache == Cache::Bundles && rank >= BUNDLES_KEPT;
                if !entry.is_in_use && (is_old || is_surplus) {
                    // What cannot be removed only takes room.
                    let _ = remove_files(entry);
                }
            }
        }
    }
}

pub(super) fn entries(store: &Store) -> Vec<Entry> {
    let is_held = File::open(lock_path(store)).is_ok_and(|file| crate::lock::is_held(&file, 0));
    Cache::ALL.iter().flat_map(|cache| cache.entries(store, is_held)).collect()
}

/// False if the entry is in use.
pub(super) fn remove(store: &Store, entry: &Entry) -> Result<bool> {
    let lock = LockFile::open(&lock_path(store))?;
    if entry.is_in_use || !lock.try_lock(0, Mode::Alone)? {
        return Ok(false);
    }
    remove_files(entry).map(|()| true)
}

fn remove_files(entry: &Entry) -> Result<()> {
    for path in entry.dir.iter().chain(&entry.leftovers) {
        let _ = fs::remove_file(hash_path(path));
        fs::remove_file(path).or_else(|_| files::remove_tree(path))?;
    }
    Ok(())
}
