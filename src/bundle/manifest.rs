//! What a bundle says that it holds. A new field needs a default; any other change needs a new
//! [`FORMAT`], and the old one must still open.

use std::path::Path;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use crate::container::ImageFormat;
use crate::plan::action::Container;
use crate::text;

pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    /// The version of `pipe` that made it.
    pub pipe: String,
    /// A hash of the recipes and their sources.
    pub id: String,
    pub recipes: Vec<Recipe>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Recipe {
    pub name: String,
    /// Its own file, in the part with the recipes.
    pub file: String,
    /// It is left out on a machine that it does not fit.
    pub optional: bool,
    /// The `--set` values that it was bundled with.
    pub set: IndexMap<String, String>,
    /// The place of each `files` in the part with the recipes, by [`files_name`].
    pub files: IndexMap<String, String>,
    pub clones: Vec<Checkout>,
    pub downloads: Vec<Download>,
    pub images: Vec<Image>,
}

#[derive(Serialize, Deserialize)]
pub struct Checkout {
    /// `URL REVISION` as the recipe writes it, as in `[pins.git]`.
    pub name: String,
    pub url: String,
    pub commit: String,
    pub submodules: bool,
    pub part: String,
}

#[derive(Serialize, Deserialize)]
pub struct Download {
    pub url: String,
    pub sha256: String,
    pub part: String,
}

/// An image as containers start from it, which is after any `setup`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Image {
    /// By [`image_name`].
    pub name: String,
    /// By [`setup_hash`].
    pub setup: Option<String>,
    /// These two are of the image before its `setup`.
    pub id: String,
    pub digest: Option<String>,
    /// The ID of what the part holds.
    pub saved_id: String,
    pub format: ImageFormat,
    pub part: String,
}

impl Image {
    pub fn is_for(&self, container: &Container) -> bool {
        self.name == image_name(container) && self.setup == setup_hash(container)
    }
}

/// The path of `files`, in a form that stays the same when the recipe's folder moves.
pub fn files_name(path: &Path, recipe_dir: &Path) -> String {
    path.strip_prefix(recipe_dir).unwrap_or(path).display().to_string()
}

/// The image's name, or for a file, whose folder moves with the recipe, the last part of its path.
pub fn image_name(container: &Container) -> &str {
    let file = container.image.strip_prefix('/').and_then(|path| path.rsplit('/').next());
    file.unwrap_or(&container.image)
}

/// A hash of the `setup` and the variables that it sees, but for secrets, which are empty on a
/// machine that lacks them.
pub fn setup_hash(container: &Container) -> Option<String> {
    let setup = container.setup.as_ref()?.to_string();
    let env = container.env.iter().filter(|(name, value)| {
        value.as_ref().is_some_and(|it| !it.is_empty() && !crate::secrets::is_secret(name, it))
    });
    Some(text::digest(serde_json::json!([setup, Vec::from_iter(env)]).to_string()))
}
