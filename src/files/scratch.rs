//! Temporary folders that outlive no command.

use std::io;
use std::path::Path;

use crate::process::guard::IfKilled;

/// A folder that only its owner can enter. It is removed when this is dropped, or the worker is killed.
pub struct Scratch {
    folder: tempfile::TempDir,
    _removal: IfKilled,
}

impl Scratch {
    pub fn new() -> io::Result<Scratch> {
        Scratch::inside(&std::env::temp_dir())
    }

    pub fn inside(parent: &Path) -> io::Result<Scratch> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder =
            tempfile::Builder::new().prefix(".pipe-").permissions(private).tempdir_in(parent)?;
        let command = ["rm", "-rf", "--", &folder.path().to_string_lossy()].map(String::from);
        Ok(Scratch { folder, _removal: IfKilled::run(&command) })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}
