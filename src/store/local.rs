//! Lists and hashes a file or folder outside the store: a `files` source, or an input of a build.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::key::Key;
use super::own_folders::{OwnFolders, is_record};
use super::{Store, git, lfs};
use crate::error::{Context, Error, Result};
use crate::files::Readers;
use crate::process::{stop, thread};
use crate::{files, text};

pub struct Listing {
    root: PathBuf,
    files: Vec<ListedFile>,
}

struct ListedFile {
    /// From the root.
    path: PathBuf,
    /// What its copies get. Their owner can always change them.
    mode: u32,
    /// None for a file of Git LFS that was not fetched.
    sha256: Option<String>,
}

/// Which files of a folder are listed. Links are followed, and `.git` is left out, in either case.
#[derive(Clone, Copy, PartialEq)]
enum Choice {
    /// Those that git would keep, less the store and the records of runs.
    Kept,
    All,
}

impl Listing {
    /// The files of a source. Of a copy in a record or a bundle, all are taken.
    pub fn read(path: &Path, is_copy: bool, store: &Store) -> Result<Listing> {
        let listing = Listing::new(path, if is_copy { Choice::All } else { Choice::Kept }, store)?;
        if listing.files.is_empty() {
            let message = format!("{} has no files that git does not ignore", path.display());
            return Err(Error::failed(message));
        }
        Ok(listing)
    }

    fn new(path: &Path, choice: Choice, store: &Store) -> Result<Listing> {
        let is_folder = fs::metadata(path).cannot("read", path)?.is_dir();
        let (root, start) = match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) if !is_folder => (folder, Path::new(name)),
            _ => (path, Path::new("")),
        };
        let mut lister = Lister {
            root,
            choice,
            store,
            own_folders: OwnFolders::new(store),
            open_folders: Vec::new(),
            root_readers: if is_folder { Readers::at(root) } else { Readers::ALL },
            files: Vec::new(),
        };
        lister.add(&[start.to_owned()])?;
        let mut files = lister.files;
        files.sort_by(|a, b| a.path.cmp(&b.path));
        // A file with a merge conflict is in git's index several times.
        files.dedup_by(|a, b| a.path == b.path);
        Ok(Listing { root: root.to_owned(), files })
    }

    /// A hash of the files' names, modes and content.
    pub fn digest(&self) -> String {
        let is_executable = |file: &ListedFile| file.mode & 0o100 != 0;
        self.digest_with(|file| format!("{} {}", is_executable(file), file.content()))
    }

    /// The key of its tree in the store. A tree whose files all can read never stands in for private ones.
    pub fn tree_key(&self) -> Key {
        let content = self.digest();
        if self.files.iter().all(|file| matches!(file.mode, 0o644 | 0o755)) {
            return Key::from_parts(&[("files", &content)]);
        }
        let modes = self.digest_with(|file| file.mode.to_string());
        Key::from_parts(&[("files", &content), ("modes", &modes)])
    }

    /// Records hold these hashes and compare them, so the text that is hashed must not change.
    fn digest_with(&self, describe: impl Fn(&ListedFile) -> String) -> String {
        let mut lines = String::new();
        for file in &self.files {
            let name = match file.path.to_str() {
                Some(name) => serde_json::json!(name).to_string(),
                None => file.path.as_os_str().as_encoded_bytes().escape_ascii().to_string(),
            };
            lines += &format!("{name} {}\n", describe(file));
        }
        text::digest(lines)
    }

    /// Copies the files into `folder`, and makes sure that they are the ones that were listed.
    pub fn copy_to(&self, folder: &Path) -> Result<()> {
        for file in &self.files {
            let (from, to) = (self.root.join(&file.path), folder.join(&file.path));
            files::create_folder(to.parent().unwrap_or(folder))?;
            let Some(sha256) = &file.sha256 else {
                lfs::make_placeholder(&to)?;
                continue;
            };
            fs::copy(&from, &to)
                .and_then(|_| fs::set_permissions(&to, fs::Permissions::from_mode(file.mode)))
                .cannot("copy", &from)?;
            if super::fingerprint::sha256(&to)? != *sha256 {
                let message = format!("{} changed while it was being copied", from.display());
                return Err(Error::failed(message));
            }
        }
        Ok(())
    }
}

impl ListedFile {
    fn content(&self) -> &str {
        self.sha256.as_deref().unwrap_or(lfs::PLACEHOLDER)
    }
}

/// The SHA-256 of a file, or a hash of the names and content of all files below a folder.
pub fn hash_input(store: &Store, path: &Path) -> Result<String> {
    if !path.is_dir() {
        return store.fingerprints.hash(path);
    }
    Ok(Listing::new(path, Choice::All, store)?.digest_with(|file| file.content().to_owned()))
}

enum Entry {
    File(ListedFile),
    Folder,
    Nothing,
}

struct Lister<'a> {
    root: &'a Path,
    choice: Choice,
    store: &'a Store,
    own_folders: OwnFolders,
    /// The real paths of the folders that are being listed, so that a link to one is not followed.
    open_folders: Vec<PathBuf>,
    /// Those who can enter the root, if it is the folder that was asked for.
    root_readers: Readers,
    files: Vec<ListedFile>,
}

impl Lister<'_> {
    /// Adds the files at `paths` from the root, and what is in the folders there.
    fn add(&mut self, paths: &[PathBuf]) -> Result<()> {
        let mut above = foldhash::HashMap::default();
        for folder in paths.iter().map(|path| path.parent().unwrap_or(path)) {
            let readers = || Readers::along(self.root, folder).and(self.root_readers);
            above.entry(folder.as_os_str()).or_insert_with(readers);
        }
        let look =
            |path: &PathBuf| self.look_at(path, above[path.parent().unwrap_or(path).as_os_str()]);
        for (path, entry) in paths.iter().zip(thread::map_in_batches(paths, look)) {
            match entry? {
                Entry::File(file) => self.files.push(file),
                Entry::Folder => self.add_folder(path)?,
                Entry::Nothing => {}
            }
        }
        Ok(())
    }

    /// `above` are those who can enter the folders that lead to it.
    fn look_at(&self, path: &Path, above: Readers) -> Result<Entry> {
        stop::check()?;
        let full = self.root.join(path);
        let unfetched =
            || Entry::File(ListedFile { path: path.to_owned(), mode: 0o644, sha256: None });
        Ok(match fs::metadata(&full) {
            Ok(metadata) if metadata.is_dir() => Entry::Folder,
            Ok(metadata) if lfs::is_pointer(&full, &metadata) => unfetched(),
            Ok(metadata) if metadata.is_file() => {
                files::learn_from_env_file(&full);
                let readers = Readers::from_metadata(&metadata).and(above);
                Entry::File(ListedFile {
                    path: path.to_owned(),
                    mode: readers.limit(metadata.permissions().mode() & 0o755) | 0o600,
                    sha256: Some(self.store.fingerprints.hash(&full)?),
                })
            }
            Err(error) if !leads_nowhere(&error) => return Err(error).cannot("read", &full),
            Err(_) if lfs::is_placeholder(&full) => unfetched(),
            // A device, a link that leads nowhere, or a tracked file that was deleted.
            _ => Entry::Nothing,
        })
    }

    fn add_folder(&mut self, path: &Path) -> Result<()> {
        let full = self.root.join(path);
        let real = full.canonicalize().cannot("read", &full)?;
        let is_own = self.choice == Choice::Kept && self.own_folders.hold(self.root, path);
        if is_own || self.open_folders.contains(&real) {
            return Ok(());
        }
        self.open_folders.push(real);
        let mut names = self.entries(&full)?;
        if self.choice == Choice::Kept {
            names.retain(|name| !self.own_folders.hold(&full, name.parent().unwrap_or(name)));
        }
        self.add(&Vec::from_iter(names.iter().map(|name| path.join(name))))?;
        self.open_folders.pop();
        Ok(())
    }

    /// The files and links below a folder, and the repositories in it, which have rules of their own.
    fn entries(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let uses_rules = self.choice == Choice::Kept;
        let is_in_repository = uses_rules && git::is_in_work_tree(folder);
        // git says nothing of a folder that it ignores as a whole, but the recipe has asked for it.
        if is_in_repository
            && let Ok(kept) = git::kept_files(folder)
            && !kept.is_empty()
        {
            return Ok(kept);
        }
        let is_repository = move |path: &Path| uses_rules && path.join(".git").exists();
        let of_store = self.store.folders();
        let mut walk = ignore::WalkBuilder::new(folder);
        walk.standard_filters(uses_rules).hidden(false).ignore(false).require_git(is_in_repository);
        walk.filter_entry(move |entry| {
            let path = entry.path();
            let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
            let is_own = uses_rules
                && is_folder
                && (of_store.iter().any(|it| it == path) || is_record(path));
            let is_nested = entry.depth() > 1 && path.parent().is_some_and(is_repository);
            !(files::is_git_folder(path) || is_own || is_nested)
        });
        let mut names = Vec::new();
        for entry in walk.build().skip(1) {
            let entry = entry.cannot("list", folder)?;
            if !entry.file_type().is_some_and(|kind| kind.is_dir()) || is_repository(entry.path()) {
                names.extend(entry.path().strip_prefix(folder).map(Path::to_owned));
            }
        }
        Ok(names)
    }
}

fn leads_nowhere(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || error.raw_os_error() == Some(libc::ELOOP)
}
