//! The folder in the record where an execution or a service works.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};
use crate::exec::launch;
use crate::exec::work::Work;
use crate::files;
use crate::plan::action::Job;
use crate::plan::{Bindings, NodeId};

pub struct WorkFolder {
    /// The folder's name, with which the names of its logs start too.
    pub stem: String,
    pub path: PathBuf,
    node: NodeId,
}

impl WorkFolder {
    /// A retry, a restart or a resumed run gets a new name, so that nothing is written over.
    pub fn new(work: &Work, node: NodeId, wanted_stem: &str) -> WorkFolder {
        let mut stem = wanted_stem.to_owned();
        let mut attempt = 1;
        loop {
            let path = work.recorder.folder.join("work").join(&stem);
            let has_log = |ending: &str| work.log_path(&format!("{stem}.{ending}")).exists();
            if !path.exists() && !has_log("stdout") && !has_log("log") {
                return WorkFolder { stem, path, node };
            }
            attempt += 1;
            stem = format!("{wanted_stem}.try{attempt}");
        }
    }

    pub fn fill(&self, work: &Work, job: &Job) -> Result<()> {
        files::create_folder(&self.path)?;
        launch::fill_folder(work, self.node, job, &self.path)?;
        // A result that came with the tree would pass for this execution's.
        for name in self.result_files(work) {
            let path = self.path.join(&name);
            let is_written = job.write.iter().any(|(written, _)| *written == name);
            let is_file = path.symlink_metadata().is_ok() && !path.is_dir();
            if is_file && !is_written && !self.is_behind_link(&name) {
                fs::remove_file(&path).cannot("remove", &path)?;
            }
        }
        Ok(())
    }

    /// Leaves only what the step wrote, without secrets, and says whether there is any.
    pub fn tidy(&self, work: &Work) -> bool {
        if let Some(origin) = work.origin(self.node) {
            self.remove_copy_of(&origin.dir, &self.result_files(work));
        }
        let has_files = fs::remove_dir(&self.path).is_err() && self.path.exists();
        if has_files {
            files::mask_files_in(&self.path);
        }
        has_files
    }

    fn remove_copy_of(&self, tree: &Path, results: &[PathBuf]) {
        let copied = files::walk(tree, |path| !files::is_git_folder(path)).unwrap_or_default();
        for (name, old) in copied.into_iter().rev().filter(|(name, _)| !self.is_behind_link(name)) {
            let path = self.path.join(&name);
            let Ok(now) = path.symlink_metadata() else { continue };
            let is_unchanged = now.len() == old.len()
                && (now.is_symlink() || files::modified_ns(&now) == files::modified_ns(&old));
            // What cannot be removed only makes the record larger.
            if now.is_dir() && files::is_git_folder(&name) {
                let _ = fs::remove_dir_all(&path);
            } else if now.is_dir() {
                let _ = fs::remove_dir(&path);
            } else if is_unchanged && !results.contains(&name) {
                let _ = fs::remove_file(&path);
            }
        }
    }

    fn is_behind_link(&self, path: &Path) -> bool {
        path.ancestors().skip(1).any(|parent| self.path.join(parent).is_symlink())
    }

    /// The files that tables read from this folder.
    fn result_files(&self, work: &Work) -> Vec<PathBuf> {
        let scope = work.plan.scope(self.node, &Bindings::UNKNOWN);
        let tables = work.plan.tables_of(self.node);
        tables.filter_map(|table| table.reading(&scope).ok()?.file).collect()
    }
}
