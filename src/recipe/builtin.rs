//! The recipes that are compiled into the program.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use include_dir::{Dir, include_dir};

use super::Recipe;
use crate::error::{Context, Result};
use crate::files::Scratch;

static RECIPES: Dir = include_dir!("$CARGO_MANIFEST_DIR/recipes");
static UNPACKED: Mutex<Option<Scratch>> = Mutex::new(None);

/// Where the built-in recipes are taken to lie, from the folder of a recipe that extends one. In
/// a record or a bundle they do lie there, so that a later `pipe` runs the same text.
pub const BESIDE_RECIPE: &str = ".pipe-builtin";

pub fn names() -> Vec<&'static str> {
    let files = RECIPES.files().filter_map(|file| file.path().to_str());
    let mut names: Vec<_> = files.filter_map(|file| file.strip_suffix(".toml")).collect();
    names.sort_unstable();
    names
}

/// A temporary folder that has them all, with their includes and sources.
pub fn folder() -> Result<PathBuf> {
    let mut unpacked = UNPACKED.lock().unwrap();
    if let Some(folder) = &*unpacked {
        return Ok(folder.path().to_owned());
    }
    let cannot = || "cannot unpack the built-in recipes".to_owned();
    let folder = Scratch::new().context(cannot)?;
    RECIPES.extract(folder.path()).context(cannot)?;
    Ok(unpacked.insert(folder).path().to_owned())
}

pub fn load(name: &str) -> Result<Recipe> {
    let file = PathBuf::from(format!("{name}.toml"));
    Recipe::load(&folder()?.join(&file), &file)
}

/// Whether the file with this real path is a built-in one.
pub fn holds(path: &Path) -> bool {
    let unpacked = UNPACKED.lock().unwrap();
    let real = unpacked.as_ref().and_then(|folder| folder.path().canonicalize().ok());
    real.is_some_and(|folder| path.starts_with(folder))
}

/// The name and text of each file of built-in health checks.
pub fn health_files() -> impl Iterator<Item = (&'static str, &'static str)> {
    let files = RECIPES.get_dir("health").into_iter().flat_map(Dir::files);
    files.filter_map(|file| Some((file.path().to_str()?, file.contents_utf8()?)))
}

/// For the end of the program.
pub fn remove_folder() {
    UNPACKED.lock().unwrap().take();
}
