//! The recipes that are compiled into the program.

use std::path::Path;

use include_dir::{Dir, include_dir};

use crate::error::{Context, Result};

static RECIPES: Dir = include_dir!("$CARGO_MANIFEST_DIR/recipes");

pub fn names() -> Vec<&'static str> {
    let files = RECIPES.files().filter_map(|file| file.path().to_str());
    let mut names: Vec<_> = files.filter_map(|file| file.strip_suffix(".toml")).collect();
    names.sort_unstable();
    names
}

/// Writes them all, with their includes and sources, into `folder`.
pub fn unpack(folder: &Path) -> Result<()> {
    RECIPES.extract(folder).cannot("unpack the built-in recipes into", folder)
}
