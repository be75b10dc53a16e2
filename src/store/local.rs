//! The source of a `files` step: a file or folder, identified by its content.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::Store;
use crate::error::{Context, Error, Result};
use crate::{files, text};

pub struct Listing {
    root: PathBuf,
    /// Each file's path from the root, whether it is executable, and its SHA-256.
    files: Vec<(PathBuf, bool, String)>,
}

impl Listing {
    /// Lists `path`, through links. Unless it is a copy that was already sifted, what git ignores is
    /// left out, and so are the store and the records of runs.
    pub fn of(path: &Path, is_sifted: bool, store: &Store) -> Result<Listing> {
        let is_folder = fs::metadata(path).cannot("read", path)?.is_dir();
        let root = if is_folder { path } else { path.parent().unwrap_or(path) };
        let store_folder = store.base().to_owned();
        let is_foreign = move |path: &Path| {
            files::is_git_folder(path)
                || path == store_folder
                || path.join(crate::model::EVENTS).exists()
        };
        let mut walk = ignore::WalkBuilder::new(path);
        walk.standard_filters(!is_sifted)
            .hidden(false)
            .ignore(false)
            .require_git(false)
            .follow_links(true);
        walk.filter_entry(move |entry| !is_foreign(entry.path())).sort_by_file_name(Ord::cmp);
        let mut files = Vec::new();
        for entry in walk.build() {
            let entry = match entry {
                // A link that leads nowhere.
                Err(error)
                    if error
                        .io_error()
                        .is_some_and(|e| e.kind() == std::io::ErrorKind::NotFound) =>
                {
                    continue;
                }
                entry => entry.cannot("list", path)?,
            };
            let metadata = fs::metadata(entry.path()).cannot("read", entry.path())?;
            if let (true, Ok(name)) = (metadata.is_file(), entry.path().strip_prefix(root)) {
                let is_executable = metadata.permissions().mode() & 0o100 != 0;
                files.push((
                    name.to_owned(),
                    is_executable,
                    store.fingerprints.of_file(entry.path())?,
                ));
            }
        }
        if files.is_empty() {
            return Err(Error::failed(format!(
                "{} has no files that git does not ignore",
                path.display()
            )));
        }
        Ok(Listing { root: root.to_owned(), files })
    }

    pub fn digest(&self) -> String {
        let line = |(name, is_executable, hash): &(PathBuf, bool, String)| {
            format!("{name:?} {is_executable} {hash}\n")
        };
        text::digest(self.files.iter().map(line).collect::<String>())
    }

    /// Copies the files into `folder`, and makes sure that they are the ones that were listed.
    pub fn copy_to(&self, folder: &Path) -> Result<()> {
        for (name, is_executable, hash) in &self.files {
            let (from, to) = (self.root.join(name), folder.join(name));
            files::create_folder(to.parent().unwrap_or(folder))?;
            let mode = fs::Permissions::from_mode(if *is_executable { 0o755 } else { 0o644 });
            fs::copy(&from, &to)
                .and_then(|_| fs::set_permissions(&to, mode))
                .cannot("copy", &from)?;
            if super::fingerprint::sha256(&to)? != *hash {
                return Err(Error::failed(format!(
                    "{} changed while it was being copied",
                    from.display()
                )));
            }
        }
        Ok(())
    }
}
