//! Keeps stored trees as they were published while steps use them.
//!
//! A step can write into `step.NAME.dir`. So each user of a tree holds a shared lock on it, and the
//! last one to leave removes what was added. Users that overlap can see one another's files. A tree
//! in which that has happened is marked, and builds then use it one at a time.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Store, Tree, lock_byte};
use crate::error::{Context, Result};
use crate::files;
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
    published: HashSet<String>,
    before: Survey,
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
    added: Vec<PathBuf>,
    /// A folder's time also tells of a file that came and went.
    folder_times: Vec<(PathBuf, i64)>,
}

impl Store {
    /// Starts to use these trees, in this order, without what earlier steps have added to them.
    pub fn start_using(
        &self,
        trees: &[&Tree],
        user: User,
        waiting: &mut dyn FnMut(),
    ) -> Result<Vec<Usage>> {
        loop {
            // All or none, so that no chain of waits can close.
            let attempts = trees.iter().map(|tree| self.try_using(tree, user));
            if let Some(usages) = attempts.collect::<Result<Option<_>>>()? {
                return Ok(usages);
            }
            waiting();
            stop::sleep(RETRY_PAUSE)?;
        }
    }

    pub(super) fn written_mark(&self, key: &str) -> PathBuf {
        self.marker_path(key).with_extension("written")
    }

    fn try_using(&self, tree: &Tree, user: User) -> Result<Option<Usage>> {
        let mark = self.written_mark(tree.key());
        let had_mark = mark.exists();
        let mode = if had_mark && user == User::Build { Mode::Alone } else { Mode::Shared };
        let lock = LockFile::open(&self.root.join("lock"))?;
        if !lock.try_lock(lock_byte(&tree.id), mode)? {
            return Ok(None);
        }
        let published = match self.marker_of(tree) {
            Some(marker) => marker.names(),
            // Another `pipe` has built the key anew, and this tree is known only by what it holds.
            None => super::marker::Marker::of("", &tree.dir, &[])?.names(),
        };
        let before = Survey::of(&tree.dir, &published)?;
        let mut usage = Usage { tree: tree.clone(), lock, mark, had_mark, published, before };
        if usage.before.added.is_empty() {
            return Ok(Some(usage));
        }
        if usage.try_removing(&usage.before.added)? {
            usage.before = Survey::of(&tree.dir, &usage.published)?;
            usage.lock.try_lock(lock_byte(&tree.id), mode)?;
        } else if user == User::Build && !usage.before.added.iter().all(|path| is_cache(path)) {
            files::write_whole(&usage.mark, "")?;
            return Ok(None);
        }
        Ok(Some(usage))
    }
}

impl Usage {
    /// Ends the use. What was added is removed, unless another step still uses the tree.
    pub fn finish(self) -> Result<Writes> {
        let after = Survey::of(&self.tree.dir, &self.published)?;
        let mut added = after.added.clone();
        added.retain(|path| !is_cache(path) && !self.before.added.contains(path));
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
            if path.is_dir() {
                files::remove_tree(&path)?;
            } else if path.symlink_metadata().is_ok() {
                fs::remove_file(&path).cannot("remove", &path)?;
            }
        }
        Ok(true)
    }
}

fn is_cache(path: &Path) -> bool {
    path.iter().any(|part| part == super::marker::PYTHON_CACHE)
}

impl Survey {
    /// Reads only the folders, and so is far quicker than a look at each file.
    fn of(root: &Path, published: &HashSet<String>) -> Result<Survey> {
        let mut survey = Survey::default();
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            let full = root.join(&folder);
            let time = files::modified_ns(&fs::metadata(&full).cannot("read", &full)?);
            let mut has_cache = is_cache(&folder);
            for entry in fs::read_dir(&full).cannot("list", &full)? {
                let entry = entry.cannot("list", &full)?;
                let path = folder.join(entry.file_name());
                has_cache |= is_cache(&path);
                if !published.contains(&*path.to_string_lossy()) {
                    survey.added.push(path);
                } else if entry.file_type().is_ok_and(|kind| kind.is_dir())
                    && !files::is_git_folder(&path)
                {
                    folders.push(path);
                }
            }
            if !has_cache {
                survey.folder_times.push((folder, time));
            }
        }
        survey.added.sort();
        survey.folder_times.sort();
        Ok(survey)
    }

    fn has_other_times_than(&self, earlier: &Survey) -> bool {
        self.folder_times.iter().any(|(folder, time)| {
            let found = earlier.folder_times.binary_search_by(|(other, _)| other.cmp(folder));
            found.is_ok_and(|index| earlier.folder_times[index].1 != *time)
        })
    }
}
