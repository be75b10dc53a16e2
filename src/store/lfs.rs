//! Files of Git LFS that were never fetched. In their place a repository has a pointer, a few lines
//! that a benchmark would read without complaint. A stored tree has a link that leads nowhere instead.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};
use crate::files;

const POINTER_START: &[u8] = b"version https://git-lfs.github.com/spec/v1";
/// From the length of the shortest pointer to the limit that its specification sets.
const POINTER_LENGTHS: std::ops::Range<u64> = 100..1024;
pub(super) const PLACEHOLDER: &str = "not-fetched-from-git-lfs";

pub(super) fn is_pointer(path: &Path, metadata: &Metadata) -> bool {
    metadata.is_file()
        && POINTER_LENGTHS.contains(&metadata.len())
        && fs::read(path).is_ok_and(|content| content.starts_with(POINTER_START))
}

pub(super) fn is_placeholder(path: &Path) -> bool {
    fs::read_link(path).is_ok_and(|target| target == Path::new(PLACEHOLDER))
}

pub(super) fn make_placeholder(path: &Path) -> Result<()> {
    std::os::unix::fs::symlink(PLACEHOLDER, path).cannot("write", path)
}

pub(super) fn pointers(tree: &Path) -> Result<Vec<PathBuf>> {
    let all = files::walk(tree, |path| !files::is_git_folder(path))?;
    let paths = all.into_iter().map(|(name, metadata)| (tree.join(name), metadata));
    Ok(paths.filter_map(|(path, metadata)| is_pointer(&path, &metadata).then_some(path)).collect())
}

/// Makes every pointer of a new tree impossible to read.
pub fn replace_pointers(tree: &Path) -> Result<()> {
    for path in pointers(tree)? {
        fs::remove_file(&path).cannot("remove", &path)?;
        make_placeholder(&path)?;
    }
    Ok(())
}
