//! Which programs a command may ask for their version, if it only looks at a recipe.
//!
//! The user chooses them, never the recipe: they lie on the user's PATH, or in a folder that is named.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

/// With links resolved. Unset in a command that runs the recipe anyway.
static FOLDERS: OnceLock<Vec<PathBuf>> = OnceLock::new();
static REFUSED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// From here on, only the programs in the folders of the PATH, in `named`, or in their `bin` may run.
pub fn allow_only(named: impl IntoIterator<Item = PathBuf>) {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let named = named.into_iter().flat_map(|folder| [folder.join("bin"), folder]);
    // A relative one would mean whatever lies where the command is typed.
    let all = std::env::split_paths(&path).chain(named).filter(|folder| folder.is_absolute());
    let _ = FOLDERS.set(all.filter_map(|folder| folder.canonicalize().ok()).collect());
}

/// Whether the program at `path` may run. One that may not is noted.
pub fn may_run(path: &Path) -> bool {
    let Some(allowed) = FOLDERS.get() else { return true };
    let is_allowed = |path: &Path| path.canonicalize().is_ok_and(|real| allowed.contains(&real));
    let may_run = is_allowed(path) || path.parent().is_some_and(is_allowed);
    if !may_run {
        REFUSED.lock().unwrap().insert(path.to_owned());
    }
    may_run
}

/// The programs that a run would have asked.
pub fn refused() -> Vec<PathBuf> {
    REFUSED.lock().unwrap().iter().cloned().collect()
}
