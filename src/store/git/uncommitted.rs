//! Keeps the commits that `WORKTREE` makes apart from a mirror's other objects. Each checkout gets all
//! of those, and would carry a user's private files into bundles and to other users.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{Mirror, ask, read_paths};
use crate::error::Result;
use crate::files::{self, Readers};

const OBJECTS: &str = "uncommitted";
/// Git keeps no such modes, so a commit's message says who may read its changes.
const MODE_LABEL: &str = "Mode: ";

/// A commit of a working tree's changes.
pub(super) struct Uncommitted<'a> {
    mirror: &'a Mirror,
    commit: &'a str,
    pub parent: String,
    readers: Readers,
}

pub(super) fn commit_message(readers: Readers) -> String {
    match readers {
        Readers::ALL => "Uncommitted changes".to_owned(),
        _ => format!("Uncommitted changes\n\n{MODE_LABEL}{:o}", readers.limit(0o644)),
    }
}

impl Mirror {
    /// The folder for such objects, which is made if need be. Through it git sees the others too.
    pub(super) fn uncommitted_objects(&self) -> Result<PathBuf> {
        let folder = self.dir.join(OBJECTS);
        if !folder.exists() {
            files::make_new(&folder, |draft| {
                files::create_folder(&draft.join("info"))?;
                files::write_whole(&draft.join("info/alternates"), "../objects\n")?;
                Readers::OWNER.restrict(draft)
            })?;
        }
        Ok(folder)
    }

    /// The variables with which git sees those objects, if there are any.
    pub(super) fn with_uncommitted_objects(&self) -> Vec<(OsString, OsString)> {
        let folder = self.dir.join(OBJECTS);
        Vec::from_iter(folder.exists().then(|| ("GIT_OBJECT_DIRECTORY".into(), folder.into())))
    }

    /// None for a commit that the repository itself has.
    pub(super) fn uncommitted<'a>(&'a self, commit: &'a str) -> Result<Option<Uncommitted<'a>>> {
        if self.with_uncommitted_objects().is_empty()
            || ask(&self.dir, &["--git-dir=.", "cat-file", "-e", commit]).is_ok()
        {
            return Ok(None);
        }
        let text = self.ask(&["cat-file", "commit", commit])?;
        let field = |label: &str| text.lines().find_map(|line| line.strip_prefix(label));
        let mode = field(MODE_LABEL).and_then(|mode| u32::from_str_radix(mode, 8).ok());
        Ok(Some(Uncommitted {
            mirror: self,
            commit,
            parent: field("parent ").unwrap_or_default().to_owned(),
            readers: mode.map_or(Readers::ALL, Readers::from_mode),
        }))
    }

    pub(super) fn changed_paths(&self, from: &str, to: &str) -> Result<Vec<PathBuf>> {
        read_paths(self.call(&["diff-tree", "-r", "-z", "--name-only", from, to]))
    }
}

impl Uncommitted<'_> {
    /// Gives the repository in `tree`, which has the parent, what this commit adds.
    pub fn copy_objects_to(&self, tree: &Path) -> Result<()> {
        let start = tree.join(".git/objects/pack/pack");
        let start = start.to_string_lossy();
        let pack = self.mirror.call(&["pack-objects", "--quiet", "--revs", &start]);
        let name = pack.input(format!("{}\n^{}\n", self.commit, self.parent)).read()?;
        self.readers.restrict(Path::new(&format!("{start}-{name}.pack")))
    }

    /// Lets nobody read the changed files of the checkout who could not read the originals.
    pub fn restrict_files_in(&self, tree: &Path) -> Result<()> {
        let changed = self.mirror.changed_paths(&self.parent, self.commit)?;
        // A file that was deleted can now lie behind a link.
        let own = changed.iter().filter(|path| !files::is_behind_link(tree, path));
        let paths = own.map(|path| tree.join(path));
        paths.filter(|path| path.is_file()).try_for_each(|path| self.readers.restrict(&path))
    }
}
