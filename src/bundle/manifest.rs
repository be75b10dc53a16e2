//! The names under which a manifest lists the things that a plan asks for.

use std::path::Path;

pub use crate::model::bundle::*;
use crate::plan::action::Container;
use crate::text;

pub fn is_image_for(image: &Image, container: &Container) -> bool {
    image.name == image_name(container) && image.setup == setup_hash(container)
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
