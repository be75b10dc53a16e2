//! Who may read a file, so that no copy of it lets more users do so.

use std::fs::{self, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use crate::error::{Context, Result};

/// Those beside the owner who may read something, as the bits of a mode that they may keep.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Readers(u32);

impl Readers {
    pub const ALL: Readers = Readers(0o077);
    pub const OWNER: Readers = Readers(0);

    pub fn from_mode(mode: u32) -> Readers {
        let bits_if = |read: u32, all: u32| if mode & read == 0 { 0 } else { all };
        Readers(bits_if(0o040, 0o070) | bits_if(0o004, 0o007))
    }

    /// Those who may read a file, or enter a folder.
    pub fn from_metadata(metadata: &Metadata) -> Readers {
        let mode = if metadata.is_dir() { metadata.mode() << 2 } else { metadata.mode() };
        match Readers::from_mode(mode) {
            // A copy belongs to the caller's group, which has other members.
            Readers(0o070) if metadata.gid() != crate::process::caller().1 => Readers::OWNER,
            readers => readers,
        }
    }

    /// What does not exist keeps nobody out.
    pub fn at(path: &Path) -> Readers {
        fs::metadata(path).map_or(Readers::ALL, |metadata| Readers::from_metadata(&metadata))
    }

    /// Those who may read `path` in `root`, and enter each folder between the two.
    pub fn along(root: &Path, path: &Path) -> Readers {
        let parts = path.ancestors().filter(|part| part.file_name().is_some());
        parts.map(|part| Readers::at(&root.join(part))).fold(Readers::ALL, Readers::and)
    }

    pub fn and(self, other: Readers) -> Readers {
        Readers(self.0 & other.0)
    }

    /// `mode` without the rights of anyone else.
    pub fn limit(self, mode: u32) -> u32 {
        mode & (0o700 | self.0)
    }

    /// Takes the rights of anyone else from what is at `path`. A link has none of its own.
    pub fn restrict(self, path: &Path) -> Result<()> {
        if self == Readers::ALL || path.is_symlink() {
            return Ok(());
        }
        let mode = self.limit(fs::metadata(path).cannot("read", path)?.mode());
        fs::set_permissions(path, Permissions::from_mode(mode)).cannot("protect", path)
    }

    /// The same for each file below `root`.
    pub fn restrict_files_in(self, root: &Path) -> Result<()> {
        if self == Readers::ALL {
            return Ok(());
        }
        let all = super::walk(root, |_| true)?;
        let mut plain_files = all.iter().filter(|(_, metadata)| metadata.is_file());
        plain_files.try_for_each(|(path, _)| self.restrict(&root.join(path)))
    }
}

/// Whether another user has made the tree, with files that the caller may not read.
pub fn is_private_to_another(root: &Path) -> bool {
    if fs::metadata(root).is_ok_and(|folder| folder.uid() == crate::process::caller().0) {
        return false;
    }
    let is_closed = |(path, metadata): &(std::path::PathBuf, Metadata)| {
        metadata.is_file()
            && metadata.mode() & 0o004 == 0
            && fs::File::open(root.join(path)).is_err()
    };
    super::walk(root, |_| true).map_or(true, |all| all.iter().any(is_closed))
}
