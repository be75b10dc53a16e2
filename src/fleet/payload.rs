//! The files that the head sends to its nodes.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::files;

/// A file for the nodes, which each keeps under its id and is sent only if it lacks it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Payload {
    pub id: String,
    pub path: PathBuf,
    pub length: u64,
}

impl Payload {
    /// With the hash of its content as its id.
    pub fn hashed(path: &Path) -> Result<Payload> {
        Payload::named(files::hash_file(path)?, path)
    }

    pub fn named(id: String, path: &Path) -> Result<Payload> {
        let length = path.metadata().cannot("read", path)?.len();
        Ok(Payload { id, path: path.to_owned(), length })
    }

    /// The program that is running, even if its file has since been replaced.
    pub fn this_program() -> Result<Payload> {
        Payload::hashed(Path::new("/proc/self/exe"))
    }

    /// The same file at `path`, where a reader sees either none of it or all.
    pub fn copy_to(&self, path: PathBuf) -> Result<Payload> {
        let folder = path.parent().unwrap_or(&path);
        files::create_folder(folder)?;
        files::make_whole(&path, folder, |draft| {
            fs::copy(&self.path, draft).map(drop).cannot("write", &path)
        })?;
        Ok(Payload { path, ..self.clone() })
    }
}
