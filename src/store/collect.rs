//! Lists what the store holds, and collects its garbage while other processes use it.
//!
//! A user of an entry writes its name to a lease and then reads its marker. The collector hides the
//! marker and then reads the leases. So either the user finds no marker and waits for the entry's
//! lock, or the collector finds the lease and puts the marker back.

pub mod fleet;

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use indexmap::IndexMap;
use rustix::fs::Access;

use super::Store;
use super::marker::{self, Marker};
use crate::error::{Context, Result};
use crate::files::{self, list};

pub struct Entry {
    /// A key, or a mirror's name.
    pub name: String,
    pub label: String,
    /// None for what a failed or killed step has left.
    pub dir: Option<PathBuf>,
    /// Earlier and failed attempts.
    leftovers: Vec<PathBuf>,
    pub bytes: u64,
    pub last_used: SystemTime,
    pub is_in_use: bool,
    is_for_fleets: bool,
    pub parts: IndexMap<String, String>,
}

/// What a collection has done.
#[derive(Default)]
pub struct Collected {
    /// The entries that went whole.
    pub removed: Vec<Entry>,
    pub bytes_freed: u64,
    /// How many entries were due, and are another user's to remove.
    pub of_other_users: usize,
}

const LONGEST_RUN: Duration = Duration::from_secs(7 * 86_400);

fn disk_use(path: &Path) -> u64 {
    let file = path.symlink_metadata().ok().filter(|metadata| !metadata.is_dir());
    let below = files::walk(path, |_| true).unwrap_or_default();
    let all = below.into_iter().map(|(_, metadata)| metadata).chain(file);
    all.map(|metadata| metadata.blocks() * 512).sum()
}

/// Whether each folder of a tree is ours or open to us. Otherwise a removal would stop halfway.
fn can_remove(tree: &Path) -> bool {
    let rights = Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK;
    let is_open = |folder: &Path| rustix::fs::access(tree.join(folder), rights).is_ok();
    let is_closed = |folder: &Path, metadata: &fs::Metadata| {
        metadata.is_dir() && metadata.uid() != crate::process::caller().0 && !is_open(folder)
    };
    let below = files::walk(tree, is_open).unwrap_or_default();
    !tree.metadata().is_ok_and(|metadata| is_closed(Path::new(""), &metadata))
        && !below.iter().any(|(path, metadata)| is_closed(path, metadata))
}

fn modified(path: &Path) -> SystemTime {
    fs::metadata(path).and_then(|metadata| metadata.modified()).unwrap_or(SystemTime::UNIX_EPOCH)
}

impl Store {
    /// The tree that a key's marker names.
    fn published_dir(&self, key: &str) -> Option<PathBuf> {
        let marker = Marker::read(&self.marker_path(key), false).ok()??;
        Some(self.tree(key, &marker.attempt).dir)
    }

    /// The names that running processes have reserved.
    fn leased(&self) -> Result<HashSet<String>> {
        let mut names = HashSet::new();
        // A lease of another machine then seems free. One that is left is rare, as only a kill does it.
        let are_locks_local = crate::process::mounts::has_local_locks(&self.root);
        let is_recent = |path: &Path| !modified(path).elapsed().is_ok_and(|age| age > LONGEST_RUN);
        for path in list(&self.root.join("leases")) {
            let file = match File::open(&path) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
                file => file.cannot("read", &path)?,
            };
            if crate::lock::is_held(&file, 0) || are_locks_local && is_recent(&path) {
                let text = std::io::read_to_string(file).cannot("read", &path)?;
                names.extend(text.lines().map(String::from));
            } else if !self.is_read_only
                && modified(&path).elapsed().is_ok_and(|age| age.as_secs() > 600)
            {
                let _ = fs::remove_file(path);
            }
        }
        Ok(names)
    }

    /// All entries, the least recently used first.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        let leased = self.leased()?;
        let mut by_key: BTreeMap<String, Vec<PathBuf>> = BTreeMap::new();
        for path in list(&self.trees()).chain(list(&self.root.join("git"))) {
            let key = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            if !key.starts_with('.') {
                by_key.entry(key).or_default().extend(path.is_dir().then_some(path));
            }
        }
        let entry = |(key, mut folders): (String, Vec<PathBuf>)| {
            let (marker, mirror) =
                (self.marker_path(&key), self.root.join(format!("git/{key}.git")));
            let is_mirror = folders.iter().any(|folder| folder.parent() == mirror.parent());
            let dir = self.published_dir(&key).or(Some(mirror.clone())).filter(|dir| dir.exists());
            let (bytes, about) =
                (folders.iter().map(|folder| disk_use(folder)).sum(), marker::read_about(&marker));
            let url = fs::read_to_string(mirror.join("description"))
                .ok()
                .map(|url| format!("mirror of {url}"));
            let last_used = folders.iter().map(|it| modified(it)).fold(modified(&marker), Ord::max);
            folders.retain(|folder| Some(folder) != dir.as_ref());
            let (label, parts) = about.map(|about| (about.label, about.parts)).unzip();
            let name = if is_mirror { format!("{key}.git") } else { key };
            let label = label.or(url).unwrap_or_else(|| "unfinished".to_owned());
            Entry {
                is_in_use: leased.contains(&name),
                is_for_fleets: false,
                name,
                label,
                dir,
                leftovers: folders,
                bytes,
                last_used,
                parts: parts.unwrap_or_default(),
            }
        };
        let mut entries: Vec<Entry> = by_key.into_iter().map(entry).collect();
        entries.extend(fleet::entries(self));
        entries.sort_by_key(|entry| entry.last_used);
        Ok(entries)
    }

    /// Removes leftovers, what has not been used for `older_than`, and then the least recently used
    /// until `most_bytes` are left.
    pub fn collect(
        &self,
        older_than: Option<Duration>,
        most_bytes: Option<u64>,
    ) -> Result<Collected> {
        let entries = self.entries()?;
        let total: u64 = entries.iter().map(|entry| entry.bytes).sum();
        let mut collected = Collected::default();
        for mut entry in entries {
            let left = total.saturating_sub(collected.bytes_freed);
            let is_old = older_than
                .is_some_and(|limit| entry.last_used.elapsed().unwrap_or_default() >= limit);
            let is_due = entry.dir.is_none()
                || is_old
                || most_bytes.is_some_and(|most| left > most || most == 0);
            let goes_whole =
                is_due && entry.dir.iter().chain(&entry.leftovers).all(|tree| can_remove(tree));
            if !goes_whole {
                collected.of_other_users += usize::from(is_due);
                entry.leftovers.retain(|tree| can_remove(tree));
            }
            let bytes = if goes_whole {
                entry.bytes
            } else {
                entry.leftovers.iter().map(|folder| disk_use(folder)).sum()
            };
            if (goes_whole || !entry.leftovers.is_empty()) && self.remove(&entry, goes_whole)? {
                collected.bytes_freed += bytes;
                collected.removed.extend(goes_whole.then_some(entry));
            }
        }
        Ok(collected)
    }

    /// False if the entry is in use, or has been removed or made anew since it was listed.
    fn remove(&self, entry: &Entry, whole: bool) -> Result<bool> {
        if entry.is_for_fleets {
            return fleet::remove(self, entry);
        }
        let Some(_claim) = self.try_claim(&[&entry.name])? else { return Ok(false) };
        let path = self.marker_path(&entry.name);
        let current = self.published_dir(&entry.name);
        if current.is_some_and(|dir| dir.exists() && Some(&dir) != entry.dir.as_ref()) {
            return Ok(false);
        }
        let hidden = path.with_extension("gone");
        let is_hidden = whole && fs::rename(&path, &hidden).is_ok();
        let is_leased = self.leased().map(|names| names.contains(&entry.name));
        if !matches!(is_leased, Ok(false)) {
            if is_hidden {
                fs::rename(&hidden, &path).cannot("restore", &path)?;
            }
            return is_leased.map(|_| false);
        }
        let _ = fs::remove_file(&hidden);
        if whole {
            let _ = fs::remove_file(self.written_mark(&entry.name));
        }
        let mut has_removed = is_hidden;
        for folder in entry.leftovers.iter().chain(entry.dir.iter().filter(|_| whole)) {
            // Half a mirror under its own name would pass for a whole one.
            let doomed = folder.with_extension(crate::text::unique());
            match fs::rename(folder, &doomed) {
                // Another collector has been here since the entry was listed.
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
                renamed => renamed.cannot("remove", folder)?,
            }
            files::remove_tree(&doomed)?;
            has_removed = true;
        }
        Ok(has_removed)
    }
}
