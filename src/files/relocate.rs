//! Has the copy of a tree name itself wherever the tree names itself.
//!
//! `configure`, cmake and venv write their folder's path into the files that they make. With those
//! unchanged, `make` in the copy would compile the original.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use memchr::memmem;

use super::{PYTHON_CACHE, hash_file, is_git_objects, modified_ns, source_of_bytecode, walk};
use crate::error::{Context, Result};

/// A file of a tree that has the tree's own path in it.
pub struct SelfReference {
    pub path: PathBuf,
    place: Place,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Text,
    /// A program, a script or a pickle can be given only a path of the same length.
    Fixed,
    /// gcc names a profile after the whole path of its object file.
    Name,
}

/// Larger files are data, or programs that no path is worth reading them for.
const MOST_BYTES: u64 = 1 << 30;
const MOST_HASHED_BYTES: u64 = 1 << 20;

/// The links, text files, ELF files and Python pickles of a tree that name it. Other formats may have checksums.
pub fn self_references(tree: &Path) -> Result<Vec<SelfReference>> {
    let name = memmem::Finder::new(tree.file_name().unwrap_or_default().as_bytes());
    let mut found = Vec::new();
    for (path, metadata) in walk(tree, |path| !is_git_objects(path))? {
        crate::process::stop::check()?;
        let full = tree.join(&path);
        if let Some((place, content)) = rewritable(&full, &metadata).cannot("read", &full)?
            && name.find(&content).is_some()
        {
            found.push(SelfReference { path: path.clone(), place });
        }
        let own_name = path.file_name().unwrap_or_default().as_bytes();
        if metadata.is_file() && name.find(own_name).is_some() {
            found.push(SelfReference { path, place: Place::Name });
        }
    }
    Ok(found)
}

/// The content of a link or file, if it is of a kind in which a path can be changed.
fn rewritable(path: &Path, metadata: &fs::Metadata) -> io::Result<Option<(Place, Vec<u8>)>> {
    if metadata.is_symlink() {
        return Ok(Some((Place::Text, fs::read_link(path)?.into_os_string().into_vec())));
    } else if !metadata.is_file() || metadata.len() >= MOST_BYTES {
        return Ok(None);
    }
    let mut start = Vec::new();
    File::open(path)?.take(4096).read_to_end(&mut start)?;
    let place = match start[..] {
        [0x7f, b'E', b'L', b'F', ..] | [b'#', b'!', ..] | [0x80, 2..=5, ..] => Place::Fixed,
        _ if start.contains(&0) => return Ok(None),
        _ => Place::Text,
    };
    Ok(Some((place, fs::read(path)?)))
}

/// Each spelling of a tree's path, with the same for its copy.
struct Moves(Vec<(Vec<u8>, Vec<u8>)>);

impl Moves {
    fn new(tree: &Path, copy: &Path) -> Result<Moves> {
        let spellings = |path: &Path| -> Result<[Vec<u8>; 3]> {
            let real = path.canonicalize().cannot("find", path)?.into_os_string().into_vec();
            let as_profile = replaced(&real, b"/", b"#");
            Ok([real, path.as_os_str().as_bytes().to_vec(), as_profile])
        };
        Ok(Moves(spellings(tree)?.into_iter().zip(spellings(copy)?).collect()))
    }

    fn apply(&self, content: Vec<u8>) -> Vec<u8> {
        self.0.iter().fold(content, |it, (old, new)| replaced(&it, old, new))
    }

    fn apply_to_name(&self, name: impl Into<OsString>) -> OsString {
        OsString::from_vec(self.apply(name.into().into_vec()))
    }
}

/// Rewrites those files in `copy`. They keep their times, so that make takes none for newer.
pub fn relocate(tree: &Path, copy: &Path, references: &[SelfReference]) -> Result<()> {
    let moves = Moves::new(tree, copy)?;
    let is_same_length = moves.0.iter().all(|(old, new)| old.len() == new.len());
    for reference in references.iter().filter(|it| is_same_length || it.place != Place::Fixed) {
        let path = copy.join(&reference.path);
        if reference.place == Place::Name {
            let name = moves.apply_to_name(path.file_name().unwrap_or_default());
            // A name that is too long is one that gcc could not use either.
            let _ = fs::rename(&path, path.with_file_name(name));
        } else {
            rewrite(&path, &moves).cannot("write", &path)?;
        }
    }
    Ok(())
}

fn rewrite(path: &Path, moves: &Moves) -> io::Result<()> {
    let old = path.symlink_metadata()?;
    if old.is_symlink() {
        let target = moves.apply_to_name(fs::read_link(path)?);
        fs::remove_file(path)?;
        return std::os::unix::fs::symlink(target, path);
    }
    let content = moves.apply(fs::read(path)?);
    fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
    let mut file = File::create(path)?;
    file.write_all(&content)?;
    file.set_permissions(old.permissions())?;
    file.set_modified(old.modified()?)?;
    // Python knows a source by its size and time, which are both as they were.
    bytecode_of(path).into_iter().try_for_each(fs::remove_file)
}

/// What Python has compiled from `source`.
pub fn bytecode_of(source: &Path) -> Vec<PathBuf> {
    let cache = source.with_file_name(PYTHON_CACHE);
    if source.extension().is_none_or(|ending| ending != "py") || cache.is_symlink() {
        return Vec::new();
    }
    super::list(&cache).filter(|path| source_of_bytecode(path).as_deref() == Some(source)).collect()
}

/// Whether the file `name` of a tree differs in the copy by more than the path of its folder.
pub fn is_changed(tree: &Path, copy: &Path, name: &Path) -> bool {
    let (old_path, new_path) = (tree.join(name), copy.join(name));
    let Some(old) = old_path.metadata().ok().filter(fs::Metadata::is_file) else { return false };
    let Some(new) = new_path.metadata().ok().filter(fs::Metadata::is_file) else { return true };
    // The files of a source all have one time, so that is trusted only where a hash takes long.
    let is_untouched = old.len() > MOST_HASHED_BYTES && modified_ns(&old) == modified_ns(&new);
    let has_same_hash = || hash_file(&old_path).ok() == hash_file(&new_path).ok();
    if old.len() == new.len() && (is_untouched || has_same_hash()) {
        return false;
    }
    let as_copied = || {
        let (_, content) = rewritable(&old_path, &old).ok()??;
        Some(Moves::new(tree, copy).ok()?.apply(content))
    };
    as_copied().is_none_or(|content| fs::read(&new_path).ok() != Some(content))
}

fn replaced(content: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut done = 0;
    let mut result = Vec::with_capacity(content.len());
    for start in memmem::find_iter(content, old) {
        result.extend_from_slice(&content[done..start]);
        result.extend_from_slice(new);
        done = start + old.len();
    }
    result.extend_from_slice(&content[done..]);
    result
}
