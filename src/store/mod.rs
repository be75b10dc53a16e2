//! The store: git mirrors and finished trees, shared by all recipes and safe for many processes.
//!
//! A tree is made in `trees/KEY.ATTEMPT/`, where it stays, since builds embed their paths. It counts
//! only once the marker `trees/KEY.json` names it. `docs/internals/build-cache.md` has the reasons.

pub mod candidates;
pub mod collect;
pub mod download;
pub mod fingerprint;
pub mod git;
mod indexes;
pub mod key;
pub mod lfs;
pub mod local;
mod marker;
pub mod own_folders;
pub mod reads;
pub mod redirects;
pub mod runner;
pub mod usage;

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use crate::error::{Context, Error, Exit, Result};
use crate::lock::{LockFile, Mode};
use crate::model::BuildOrigin;
use crate::{files, text};
use fingerprint::Fingerprints;
use key::Key;
use marker::Marker;

/// The layout's version. A store is a cache, so another layout simply gets another folder.
const LAYOUT: &str = "v1";
const DAMAGED: &str = "its entry in the store is damaged";
const FOLDERS: [&str; 5] = ["trees", "git", "leases", "last", "hashes"];

pub struct Store {
    root: PathBuf,
    is_read_only: bool,
    /// Names what this process uses, so that garbage collection leaves it alone.
    lease: OnceLock<Result<Lease>>,
    pub fingerprints: Fingerprints,
    /// Where what it lacks is really fetched from.
    pub redirects: redirects::Redirects,
    /// The trees that a measurement of this run has used, by their ids.
    warm_trees: Mutex<HashSet<String>>,
    /// Those that have been read, by their trees' ids.
    markers: Mutex<HashMap<String, Arc<Marker>>>,
}

struct Lease {
    path: PathBuf,
    lock: LockFile,
    file: File,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// A finished source or build.
#[derive(Clone, Debug)]
pub struct Tree {
    pub dir: PathBuf,
    /// `KEY.ATTEMPT`, which names this very tree.
    pub id: String,
}

impl Tree {
    pub fn key(&self) -> &str {
        self.id.split_once('.').map_or(&self.id, |(key, _)| key)
    }
}

pub enum Found {
    Ready(Tree),
    Absent,
    /// With what is wrong with it.
    Spoilt(String),
}

impl Found {
    pub fn ready(self) -> Option<Tree> {
        match self {
            Found::Ready(tree) => Some(tree),
            _ => None,
        }
    }
}

/// A tree in the making, which is removed unless it is published.
pub struct Draft<'a> {
    store: &'a Store,
    key: &'a Key,
    pub tree: Tree,
    /// For a portable build.
    pub origin: Option<BuildOrigin>,
    /// For a build.
    pub reads: reads::Reads,
    is_published: bool,
}

impl Store {
    /// The user's store. Nothing is created until something is to be kept.
    pub fn open() -> Result<Store> {
        let variable =
            |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let base = variable("PIPE_CACHE")
            .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("pipe")))
            .or_else(|| Some(variable("HOME")?.join(".cache/pipe")))
            .ok_or_else(|| {
                Error::lacking("there is no folder for the store").help("set PIPE_CACHE or HOME")
            })?;
        Store::at(&base)
    }

    pub fn at(base: &Path) -> Result<Store> {
        let root = files::normalize(&std::path::absolute(base).cannot("find", base)?).join(LAYOUT);
        Ok(Store {
            fingerprints: Fingerprints::new(root.join("hashes")),
            root,
            is_read_only: false,
            lease: OnceLock::new(),
            redirects: Default::default(),
            warm_trees: Mutex::default(),
            markers: Mutex::default(),
        })
    }

    /// The store, for looking only.
    pub fn read_only() -> Result<Store> {
        let mut store = Store::open()?;
        store.is_read_only = true;
        Ok(store)
    }

    /// The folder that the user knows as the store.
    pub fn base(&self) -> &Path {
        self.root.parent().unwrap_or(&self.root)
    }

    /// What this user's fleets keep here. Each user has their own, and so executes no program that another has put there.
    fn fleet_folder(&self) -> PathBuf {
        self.base().join(format!("fleet-{}", crate::process::caller().0))
    }

    /// What is `pipe`'s own in the base, which can also hold the user's files.
    pub fn folders(&self) -> [PathBuf; 2] {
        [self.root.clone(), self.fleet_folder()]
    }

    pub fn holds(&self, path: &Path) -> bool {
        self.folders().iter().any(|folder| path.starts_with(folder))
    }

    /// The folder of all sources and builds.
    pub fn trees(&self) -> PathBuf {
        self.root.join("trees")
    }

    /// Creates the store if need be, and makes sure that it can be written and locked.
    pub fn prepare(&self) -> Result<()> {
        if self.is_read_only { Ok(()) } else { self.lease().map(drop) }
    }

    fn lease(&self) -> Result<&Lease> {
        let create = || {
            self.create_folders()?;
            let path = self.root.join("leases").join(text::unique());
            let file =
                File::options().append(true).create_new(true).open(&path).cannot("write", &path)?;
            // Whoever collects garbage must be able to read it, whatever our umask.
            let _ = file.set_permissions(fs::Permissions::from_mode(0o644));
            let lease = Lease { lock: LockFile::open(&path)?, path, file };
            lease.lock.try_lock(0, Mode::Alone)?;
            Ok(lease)
        };
        self.lease.get_or_init(create).as_ref().map_err(|error| {
            let mut error =
                error.clone().during("the store cannot be used").with_exit(Exit::Lacking);
            error.problems[0].help.get_or_insert("PIPE_CACHE moves the store".to_owned());
            error
        })
    }

    /// The folders get the mode of the store's own, so that a store shared by users stays so.
    fn create_folders(&self) -> Result<()> {
        // A store that is to be shared is made by hand, so a new one is its user's alone.
        self.base().parent().map_or(Ok(()), files::create_folder)?;
        let made = fs::DirBuilder::new().mode(0o700).create(self.base());
        if !self.base().is_dir() {
            made.cannot("create", self.base())?;
        }
        // Without the sticky bit, as each user must be able to replace another's spoilt marker.
        let mode =
            fs::metadata(self.base()).cannot("read", self.base())?.permissions().mode() & 0o2777;
        for folder in
            [self.root.clone()].into_iter().chain(FOLDERS.map(|name| self.root.join(name)))
        {
            if folder.is_dir() {
                continue;
            }
            let made = files::make_new(&folder, |draft| {
                fs::create_dir(draft).cannot("create", &folder)?;
                let _ = fs::set_permissions(draft, fs::Permissions::from_mode(mode));
                Ok(())
            });
            // Another process may have been quicker.
            if !folder.is_dir() {
                made?;
            }
        }
        LockFile::open(&self.root.join("lock")).map(drop)
    }

    /// Protects an entry from garbage collection until this process ends.
    fn reserve(&self, name: &str) -> Result<()> {
        if self.is_read_only {
            return Ok(());
        }
        let lease = self.lease()?;
        (&lease.file).write_all(format!("{name}\n").as_bytes()).cannot("write", &lease.path)
    }

    fn marker_path(&self, key: &str) -> PathBuf {
        self.root.join(format!("trees/{key}.json"))
    }

    fn written_mark(&self, key: &str) -> PathBuf {
        self.marker_path(key).with_extension("written")
    }

    fn tree(&self, key: &str, attempt: &str) -> Tree {
        let id = format!("{key}.{attempt}");
        Tree { dir: self.trees().join(&id), id }
    }

    /// Has a key's tree made again when it is next needed.
    pub fn forget(&self, key: &str) -> Result<()> {
        let marker = self.marker_path(key);
        match fs::remove_file(&marker) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
            other => other.cannot("remove", &marker),
        }
    }

    /// Looks for a key's tree, and checks that its files are as they were made.
    pub fn find(&self, key: &str) -> Result<Found> {
        self.find_with(key, &[])
    }

    /// The same, for a tree that must have these files.
    fn find_with(&self, key: &str, outputs: &[PathBuf]) -> Result<Found> {
        self.reserve(key)?;
        Ok(match Marker::read(&self.marker_path(key), !self.is_read_only) {
            Ok(Some(marker)) => {
                let tree = self.tree(key, &marker.attempt);
                let fault = marker.fault(&tree.dir, outputs);
                self.markers.lock().unwrap().insert(tree.id.clone(), marker.into());
                fault.map_or(Found::Ready(tree), Found::Spoilt)
            }
            Ok(None) => Found::Absent,
            Err(_) => Found::Spoilt(DAMAGED.to_owned()),
        })
    }

    /// What has happened to a tree that is in use.
    pub fn fault_of(&self, tree: &Tree) -> Option<String> {
        self.marker_of(tree)?.fault(&tree.dir, &[])
    }

    /// The files of a tree that were not fetched from Git LFS.
    pub fn unfetched(&self, tree: &Tree) -> Vec<String> {
        let Some(marker) = self.marker_of(tree) else { return Vec::new() };
        marker.links().filter(|name| lfs::is_placeholder(&tree.dir.join(name))).cloned().collect()
    }

    /// Where a portable build was made, as long as its tree is still its key's.
    pub fn origin_of(&self, tree: &Tree) -> Option<BuildOrigin> {
        let origin = marker::read_about(&self.marker_path(tree.key()))?.origin;
        self.present_marker(tree).and(origin)
    }

    /// None if another tree had taken its place before this process looked.
    fn marker_of(&self, tree: &Tree) -> Option<Arc<Marker>> {
        if let Some(known) = self.markers.lock().unwrap().get(&tree.id) {
            return Some(known.clone());
        }
        let marker = Arc::new(self.present_marker(tree)?);
        self.markers.lock().unwrap().insert(tree.id.clone(), marker.clone());
        Some(marker)
    }

    fn present_marker(&self, tree: &Tree) -> Option<Marker> {
        let (key, attempt) = tree.id.split_once('.')?;
        let marker = Marker::read(&self.marker_path(key), false).ok()??;
        (marker.attempt == attempt).then_some(marker)
    }

    /// The right to make or remove the entries of these names, if nobody else has it.
    pub fn try_claim(&self, names: &[&str]) -> Result<Option<LockFile>> {
        let lock = LockFile::open(&self.root.join("lock"))?;
        for name in names {
            if !lock.try_lock(lock_byte(name), Mode::Alone)? {
                return Ok(None);
            }
        }
        // NFS remembers that a marker was absent until its folder is opened again.
        let _ = fs::read_dir(self.trees());
        Ok(Some(lock))
    }

    /// Waits until each of these entries has been free for a moment.
    pub fn wait_for(&self, names: &[&str], waiting: &mut dyn FnMut()) -> Result<()> {
        let wait = |name: &&str| {
            LockFile::open(&self.root.join("lock"))?.lock(lock_byte(name), Mode::Alone, waiting)
        };
        names.iter().try_for_each(wait)
    }

    /// Starts a tree for a key that the caller has claimed.
    pub fn draft<'a>(&'a self, key: &'a Key) -> Result<Draft<'a>> {
        let tree = self.tree(&key.id, &text::unique()[..8]);
        fs::create_dir(&tree.dir).cannot("create", &tree.dir)?;
        Ok(Draft {
            store: self,
            key,
            tree,
            origin: None,
            reads: Default::default(),
            is_published: false,
        })
    }

    /// The key that each step of a recipe last had, by its label.
    pub fn last_keys(&self, recipe: &str) -> HashMap<String, String> {
        let text = fs::read_to_string(self.last_path(recipe)).unwrap_or_default();
        let pairs = text.lines().filter_map(|line| line.split_once(' '));
        pairs.map(|(key, label)| (label.to_owned(), key.to_owned())).collect()
    }

    /// These only serve to explain a later rebuild, so a failure to keep them is passed over.
    pub fn remember_keys<'a>(
        &self,
        recipe: &str,
        keys: impl Iterator<Item = (&'a String, &'a String)>,
    ) {
        let lines = keys.map(|(label, key)| format!("{key} {label}\n"));
        let _ = files::write_whole(&self.last_path(recipe), String::from_iter(lines));
    }

    fn last_path(&self, recipe: &str) -> PathBuf {
        let owner =
            format!("{recipe} {} {}", crate::machine::host_name(), crate::process::caller().0);
        self.root.join("last").join(text::digest(owner))
    }

    /// Why `key` is not the key `last`, which the same step had before.
    fn explain(&self, key: &Key, last: &str) -> String {
        let about = marker::read_about(&self.marker_path(last));
        match about.map(|about| key.changes_since(&about.parts)) {
            Some(changes) if !changes.is_empty() => format!("{} changed", changes.join(", ")),
            _ => "the last build is no longer in the store".to_owned(),
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if !self.is_read_only && self.fingerprints.has_news() && self.create_folders().is_ok() {
            self.fingerprints.save();
        }
    }
}

fn lock_byte(name: &str) -> u64 {
    // 31 bits, which every NFS server takes. Two names that share a byte only wait for each other.
    u64::from_str_radix(&text::digest(name)[..8], 16).unwrap_or(0) >> 1
}

impl Draft<'_> {
    /// Makes the tree the one for its key. `outputs` are later checked by content, other files by
    /// size and time.
    pub fn publish(mut self, label: &str, outputs: &[PathBuf]) -> Result<Tree> {
        let attempt = &self.tree.id[self.key.id.len() + 1..];
        indexes::save(&self.tree.dir)?;
        let marker = Marker::describe(attempt, &self.tree.dir, outputs)?;
        let (label, parts) = (crate::secrets::mask(label), self.key.parts());
        let about = marker::About { label, parts, origin: self.origin.take() };
        marker.write(&self.store.marker_path(&self.key.id), &about, &self.reads)?;
        self.is_published = true;
        Ok(self.tree.clone())
    }

    /// Leaves a failed build where it is, for the user to look into, until garbage is collected.
    pub fn keep(mut self) {
        self.is_published = true;
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if !self.is_published {
            let _ = files::remove_tree(&self.tree.dir);
        }
    }
}
