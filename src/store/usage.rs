//! Keeps stored trees as they were published while steps use them.
//!
//! A step can write into `step.NAME.dir`. So each user of a tree holds a shared lock on it, and the
//! last one to leave removes what was added. Users that overlap can see one another's files. A tree
//! in which that has happened is marked, and builds then use it one at a time. Python's bytecode stays
//! from one measurement of a run to the next, so that a warm-up warms it.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use walkdir::WalkDir;

use super::marker::{Marker, is_rewritten_freely};
use super::{Store, Tree, indexes, lock_byte};
use crate::error::{Context, Result};
use crate::files::{self, PYTHON_CACHE};
use crate::lock::{LockFile, Mode};
use crate::process::stop;

const RETRY_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
pub enum User {
    /// Its result is kept, so it must not see what another step adds.
    Build,
    /// A measurement or a service, which may be meant to run beside others.
    Run,
}

/// One step's use of one tree.
pub struct Usage {
    tree: Tree,
    lock: LockFile,
    /// The file whose existence says that steps have written in this tree at the same time.
    mark: PathBuf,
    had_mark: bool,
    published: Arc<Marker>,
    before: Survey,
    user: User,
}

/// What happened in a tree while a step used it. Python's caches do not count.
pub struct Writes {
    /// The new files and folders, by path from the tree.
    pub added: Vec<PathBuf>,
    /// Something was written, and another step was using the tree too.
    pub was_shared: bool,
}

#[derive(Default)]
struct Survey {
    /// An altered git index is among these.
    added: Vec<PathBuf>,
    /// A folder's time also tells of a file that came and went.
    folder_times: HashMap<PathBuf, i64>,
}

/// Starts to use these trees, in this order, without what earlier steps have added to them.
pub fn start_using(
    store: &Store,
    trees: &[&Tree],
    user: User,
    waiting: &mut dyn FnMut(),
) -> Result<Vec<Usage>> {
    loop {
        // All or none, so that no chain of waits can close.
        let attempts = trees.iter().map(|tree| try_using(store, tree, user));
        if let Some(usages) = attempts.collect::<Result<Option<_>>>()? {
            return Ok(usages);
        }
        waiting();
        stop::sleep(RETRY_PAUSE)?;
    }
}

fn try_using(store: &Store, tree: &Tree, user: User) -> Result<Option<Usage>> {
    let mark = store.written_mark(tree.key());
    let had_mark = mark.exists();
    let mode = if had_mark && user == User::Build { Mode::Alone } else { Mode::Shared };
    let lock = LockFile::open(&store.root.join("lock"))?;
    if !lock.try_lock(lock_byte(&tree.id), mode)? {
        return Ok(None);
    }
    let published = match store.marker_of(tree) {
        Some(marker) => marker,
        // Another `pipe` has built the key anew, and this tree is known only by what it holds.
        None => Marker::describe("", &tree.dir, &[])?.into(),
    };
    let mut before = Survey::take(&tree.dir, &published)?;
    if user == User::Run && !store.warm_trees.lock().unwrap().insert(tree.id.clone()) {
        before.added.retain(|path| !is_bytecode(path));
    }
    let mut usage = Usage { tree: tree.clone(), lock, mark, had_mark, published, before, user };
    if usage.before.added.is_empty() {
        return Ok(Some(usage));
    }
    if usage.try_removing(&usage.before.added)? {
        usage.before = Survey::take(&tree.dir, &usage.published)?;
        usage.lock.try_lock(lock_byte(&tree.id), mode)?;
    } else if user == User::Build
        && !usage.before.added.iter().all(|path| is_rewritten_freely(path))
    {
        files::write_whole(&usage.mark, "")?;
        return Ok(None);
    }
    Ok(Some(usage))
}

impl Usage {
    /// Ends the use. What was added is removed, unless another step still uses the tree.
    pub fn finish(self) -> Result<Writes> {
        let mut after = Survey::take(&self.tree.dir, &self.published)?;
        after.added.retain(|path| self.user == User::Build || !is_bytecode(path));
        let mut added = after.added.clone();
        added.retain(|path| !is_rewritten_freely(path) && !self.before.added.contains(path));
        let was_written = !added.is_empty() || after.has_other_times_than(&self.before);
        if !was_written && after.added.is_empty() {
            return Ok(Writes { added, was_shared: false });
        }
        let is_last = self.try_removing(&after.added)?;
        if was_written && !is_last {
            files::write_whole(&self.mark, "")?;
        }
        // One that has left before us has made the mark.
        let has_overlapped = !is_last || !self.had_mark && self.mark.exists();
        Ok(Writes { added, was_shared: was_written && has_overlapped })
    }

    /// False if another step is using the tree.
    fn try_removing(&self, added: &[PathBuf]) -> Result<bool> {
        if !self.lock.try_lock(lock_byte(&self.tree.id), Mode::Alone)? {
            return Ok(false);
        }
        for path in added {
            let path = self.tree.dir.join(path);
            if indexes::is_altered(&path) {
                indexes::restore(&path)?;
            } else if path.is_dir() {
                files::remove_tree(&path)?;
            } else if path.symlink_metadata().is_ok() {
                fs::remove_file(&path).cannot("remove", &path)?;
            }
        }
        Ok(true)
    }
}

fn is_bytecode(path: &Path) -> bool {
    path.iter().any(|part| part == PYTHON_CACHE)
}

impl Survey {
    /// Needs no file to stay, since another step may be removing what it has added.
    fn take(root: &Path, published: &Marker) -> Result<Survey> {
        let published = published.names();
        let is_unlisted_repository = |path: &Path| {
            files::is_git_folder(path) && !published.contains(&*path.join("HEAD").to_string_lossy())
        };
        let mut survey = Survey::default();
        let mut entries = WalkDir::new(root).into_iter();
        while let Some(entry) = entries.next() {
            let entry = entry.cannot("list", root)?;
            let path = entry.path().strip_prefix(root).unwrap_or(entry.path());
            let is_added = entry.depth() > 0 && !published.contains(&*path.to_string_lossy());
            if is_added || indexes::is_altered(entry.path()) {
                survey.added.push(path.to_owned());
            }
            if !entry.file_type().is_dir() {
                continue;
            } else if is_added || files::is_git_objects(path) || is_unlisted_repository(path) {
                entries.skip_current_dir();
            } else if !is_bytecode(path)
                && !path.ancestors().any(files::is_git_folder)
                && !entry.path().join(PYTHON_CACHE).exists()
            {
                let metadata = entry.metadata().cannot("read", entry.path())?;
                survey.folder_times.insert(path.to_owned(), files::modified_ns(&metadata));
            }
        }
        survey.added.sort();
        Ok(survey)
    }

    fn has_other_times_than(&self, earlier: &Survey) -> bool {
        let mut times = self.folder_times.iter();
        times.any(|(folder, time)| earlier.folder_times.get(folder).is_some_and(|old| old != time))
    }
}
