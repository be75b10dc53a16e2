//! A path that JSON can hold even if it is not UTF-8.

use std::ffi::OsString;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum AnyPath {
    Text(PathBuf),
    Bytes(OsString),
}

impl From<PathBuf> for AnyPath {
    fn from(path: PathBuf) -> AnyPath {
        if path.to_str().is_some() { AnyPath::Text(path) } else { AnyPath::Bytes(path.into()) }
    }
}

impl Deref for AnyPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        match self {
            AnyPath::Text(path) => path,
            AnyPath::Bytes(bytes) => Path::new(bytes),
        }
    }
}
