//! File trees: listing, hashing, copying and removing them.

mod masking;
pub mod opens;
mod readers;
pub mod relocate;
mod scratch;

use std::fs::{self, File, Metadata};
use std::io::{Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use walkdir::WalkDir;

use crate::error::{Context, Error, Result};
pub use masking::{learn_from_env_file, mask_files_in};
pub use readers::{Readers, is_private_to_another};
pub use scratch::Scratch;

/// Python rewrites the files in these folders whenever it likes.
pub const PYTHON_CACHE: &str = "__pycache__";

/// `a/m.py` for `a/__pycache__/m.cpython-312.pyc`.
pub fn source_of_bytecode(path: &Path) -> Option<PathBuf> {
    let cache = path.parent().filter(|folder| folder.ends_with(PYTHON_CACHE))?;
    Some(cache.with_file_name(path.file_prefix()?).with_extension("py"))
}

/// `text` as a path that stays inside the folder that it is joined to.
pub fn inner_path(text: &str) -> Result<PathBuf> {
    let path = normalize(Path::new(text));
    if path.is_absolute() || path.starts_with("..") || text.contains('\0') {
        return Err(Error::usage(format!("`{text}` leads outside the step's folder"))
            .help("use a relative path without `..`"));
    }
    Ok(path)
}

/// `path` with `.` and `..` worked out by name alone.
pub fn normalize(path: &Path) -> PathBuf {
    let mut parts = PathBuf::new();
    for part in path.components() {
        match (part, parts.components().next_back()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts
}

/// `path` from the working folder if it lies below it, for messages.
pub fn shown(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let below = path.strip_prefix(here).ok().filter(|rest| !rest.as_os_str().is_empty());
    below.unwrap_or(path).display().to_string()
}

/// All that is below `root`, by path from there and in order, folders before their content. Links are
/// not followed, nor folders entered that `enter` refuses.
pub fn walk(root: &Path, enter: impl Fn(&Path) -> bool) -> Result<Vec<(PathBuf, Metadata)>> {
    let mut found = Vec::new();
    let mut entries = WalkDir::new(root).min_depth(1).sort_by_file_name().into_iter();
    while let Some(entry) = entries.next() {
        let entry = entry.cannot("list", root)?;
        let path = entry.path().strip_prefix(root).unwrap_or(entry.path());
        if entry.file_type().is_dir() && !enter(path) {
            entries.skip_current_dir();
        }
        found.push((path.to_owned(), entry.metadata().cannot("read", entry.path())?));
    }
    Ok(found)
}

/// What a folder holds. Nothing if it cannot be listed.
pub fn list(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Whether one of the folders between `root` and its `path` is a link.
pub fn is_behind_link(root: &Path, path: &Path) -> bool {
    let mut folders = path.ancestors().skip(1).filter(|folder| folder.file_name().is_some());
    folders.any(|folder| root.join(folder).is_symlink())
}

pub fn modified_ns(metadata: &Metadata) -> i64 {
    metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec())
}

/// 128 bits of the BLAKE3 hash of a file's content, in hex.
pub fn hash_file(path: &Path) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    File::open(path).and_then(|file| hasher.update_reader(file).map(drop)).cannot("read", path)?;
    Ok(hasher.finalize().to_hex()[..32].to_owned())
}

/// The first bytes of a plain file, as text.
pub fn read_start(path: &Path, most_bytes: u64) -> std::io::Result<String> {
    if !path.is_file() {
        return Err(std::io::ErrorKind::InvalidInput.into());
    }
    let mut start = Vec::new();
    File::open(path)?.take(most_bytes).read_to_end(&mut start)?;
    Ok(String::from_utf8_lossy(&start).into_owned())
}

/// Whether `pipe` may write `path`: nothing is there, an empty file, or a file of its own, which has
/// `mark` near its start.
pub fn is_replaceable(path: &Path, mark: &str) -> bool {
    let is_own = |start: String| start.is_empty() || start.contains(mark);
    !path.exists() || read_start(path, 16 << 10).is_ok_and(is_own)
}

/// Copies a file, a link or an empty folder, and keeps a file's mode and time, and who may enter a folder.
pub fn copy_entry(from: &Path, to: &Path, metadata: &Metadata) -> Result<()> {
    let copied = if metadata.is_dir() {
        fs::create_dir_all(to)
    } else if metadata.is_symlink() {
        fs::read_link(from).and_then(|target| std::os::unix::fs::symlink(target, to))
    } else if metadata.is_file() {
        fs::copy(from, to).and_then(|_| File::open(to)?.set_modified(metadata.modified()?))
    } else {
        Ok(())
    };
    copied.context(|| format!("cannot copy {} to {}", from.display(), to.display()))?;
    if metadata.is_dir() { Readers::from_metadata(metadata).restrict(to) } else { Ok(()) }
}

/// Makes a private copy of the content of `from` in `to`, with its modes. Only git's objects, which
/// never change, are shared.
pub fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    copy_tree_and(from, to, || Ok(()))
}

/// The same, and `amend` can change the copy before any of its folders is made read-only.
pub fn copy_tree_and(from: &Path, to: &Path, amend: impl FnOnce() -> Result<()>) -> Result<()> {
    create_folder(to)?;
    let all = walk(from, |_| true)?;
    let copy = |(path, metadata): &&(PathBuf, Metadata)| {
        crate::process::stop::check()?;
        let (source, target) = (from.join(path), to.join(path));
        let is_object = metadata.is_file() && path.ancestors().any(is_git_objects);
        if is_object && fs::hard_link(&source, &target).is_ok() {
            return Ok(());
        }
        copy_entry(&source, &target, metadata)
    };
    let (folders, others): (Vec<_>, Vec<_>) = all.iter().partition(|(_, it)| it.is_dir());
    folders.iter().try_for_each(copy)?;
    crate::process::thread::map_in_batches(&others, copy).into_iter().collect::<Result<()>>()?;
    amend()?;
    let root = (PathBuf::new(), fs::metadata(from).cannot("read", from)?);
    for (path, metadata) in all.iter().rev().chain([&root]).filter(|(_, it)| it.is_dir()) {
        let readers = Readers::from_metadata(metadata);
        let mode = metadata.mode() & 0o7000 | readers.limit(metadata.mode());
        // `pipe` itself must be able to write in the step's folder.
        let mode = if *path == root.0 { mode | 0o700 } else { mode };
        fs::set_permissions(to.join(path), fs::Permissions::from_mode(mode))
            .cannot("copy", &from.join(path))?;
    }
    Ok(())
}

/// Gives all files of a source tree one time, so that make remakes none of them from another. Only
/// compiled files get an earlier one: left over from an older source, they must be remade.
pub fn level_times(root: &Path) -> Result<()> {
    const COMPILED: [&str; 7] = ["ptx", "fatbin", "bc", "spv", "gch", "pch", "class"];
    let (now, minute) = (SystemTime::now(), std::time::Duration::from_secs(60));
    let level = |path: &Path| {
        let (file, mut start) = (File::open(path)?, [0; 7]);
        let is_binary = file.read_exact_at(&mut start, 0).is_ok()
            && (start.starts_with(b"\x7fELF") || &start == b"!<arch>");
        let is_compiled =
            is_binary || path.extension().is_some_and(|own| COMPILED.iter().any(|it| own == *it));
        file.set_modified(now - minute * if is_compiled { 2 } else { 1 })
    };
    for (path, _) in walk(root, |path| !is_git_folder(path))?.iter().filter(|(_, m)| m.is_file()) {
        let path = root.join(path);
        level(&path).cannot("set the time of", &path)?;
    }
    Ok(())
}

pub fn is_git_folder(path: &Path) -> bool {
    path.ends_with(".git")
}

/// The folder of a repository's objects, which never change, or of those of its submodules or Git LFS.
pub fn is_git_objects(path: &Path) -> bool {
    path.ends_with("objects") && path.ancestors().any(is_git_folder)
}

/// Writes a file that only its owner can read.
pub fn write_private(path: &Path, content: &str) -> Result<()> {
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(content.as_bytes())).cannot("write", path)
}

pub fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).cannot("create", path)
}

/// Removes a tree if it exists, read-only folders included.
pub fn remove_tree(root: &Path) -> Result<()> {
    match fs::remove_dir_all(root) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            open_folders(root);
            fs::remove_dir_all(root).cannot("remove", root)
        }
        other => other.cannot("remove", root),
    }
}

/// Each folder is opened before it is read, which is too early for `walkdir`.
fn open_folders(folder: &Path) {
    let _ = fs::set_permissions(folder, fs::Permissions::from_mode(0o700));
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            open_folders(&entry.path());
        }
    }
}

/// Writes a file so that a reader sees all of the old content or all of the new.
pub fn write_whole(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    make_whole(path, folder, |draft| fs::write(draft, content).cannot("write", path))
}

/// Puts a new file at `path`, with this mode less the umask. A link there is replaced, not followed.
pub fn write_with_mode(path: &Path, content: &str, mode: u32) -> Result<()> {
    let _ = fs::remove_file(path);
    let file = File::options().write(true).create_new(true).mode(mode).open(path);
    file.and_then(|mut file| file.write_all(content.as_bytes())).cannot("write", path)
}

/// Has `fill` make a file or folder as a draft in `folder`, which then gets the name `path`.
pub fn make_whole(
    path: &Path,
    folder: &Path,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    through_draft(path, folder, fill, |from, to| fs::rename(from, to))
}

/// As [`make_whole`], but it fails if `path` exists, even as an empty folder.
pub fn make_new<T>(path: &Path, fill: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    through_draft(path, path.parent().unwrap_or(path), fill, rename_new)
}

fn through_draft<T>(
    path: &Path,
    folder: &Path,
    fill: impl FnOnce(&Path) -> Result<T>,
    rename: fn(&Path, &Path) -> std::io::Result<()>,
) -> Result<T> {
    let draft = folder.join(format!(".{}.draft", crate::text::unique()));
    let made =
        fill(&draft).and_then(|made| rename(&draft, path).cannot("write", path).map(|()| made));
    if made.is_err() && fs::remove_file(&draft).is_err() {
        let _ = remove_tree(&draft);
    }
    made
}

/// Makes the file `path` inside `root`, and follows no link on the way out of it.
pub fn write_inside(root: &Path, path: &Path, content: &str) -> Result<()> {
    if is_behind_link(root, path) {
        return Err(Error::failed(format!("cannot write {}: it is behind a link", path.display())));
    }
    let path = root.join(path);
    create_folder(path.parent().unwrap_or(root))?;
    let mode = if content.starts_with("#!") { 0o777 } else { 0o666 };
    write_with_mode(&path, content, Readers::at(&path).limit(mode))
}

fn rename_new(from: &Path, to: &Path) -> std::io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        Ok(()) => Ok(()),
        // NFS has no such flag.
        _ if !to.exists() => fs::rename(from, to),
        _ => Err(std::io::ErrorKind::AlreadyExists.into()),
    }
}

/// Whether the file system of `path` has under a mebibyte left.
pub fn is_nearly_full(path: &Path) -> bool {
    let Ok(status) = rustix::fs::statvfs(path) else { return false };
    let free = if rustix::process::geteuid().is_root() { status.f_bfree } else { status.f_bavail };
    status.f_blocks > 0 && free.saturating_mul(status.f_frsize) < 1 << 20
}
