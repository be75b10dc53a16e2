//! Tells `pipe`'s own folders, which are the store and the records of runs, from the user's.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::Store;
use crate::files;

/// Whether a folder is the record of a run, and not just one with a file of the same name.
pub fn is_record(folder: &Path) -> bool {
    let start = files::read_start(&folder.join(crate::model::EVENTS), 40).unwrap_or_default();
    start.starts_with(r#"{"event":"start","format":"#) && start.contains(r#","pipe":""#)
}

pub(super) struct OwnFolders {
    of_store: Vec<PathBuf>,
    known: HashMap<PathBuf, bool>,
}

impl OwnFolders {
    pub fn new(store: &Store) -> OwnFolders {
        let of_store = store.folders().iter().flat_map(|it| it.canonicalize()).collect();
        OwnFolders { of_store, known: HashMap::new() }
    }

    /// Whether `path`, from `root`, is one of them or lies in one.
    pub fn hold(&mut self, root: &Path, path: &Path) -> bool {
        let below_root = path.ancestors().filter(|folder| folder.file_name().is_some());
        below_root.map(|folder| root.join(folder)).any(|folder| {
            *self.known.entry(folder).or_insert_with_key(|folder| {
                let is_of_store =
                    || folder.canonicalize().is_ok_and(|it| self.of_store.contains(&it));
                folder.is_dir() && (is_record(folder) || is_of_store())
            })
        })
    }
}
