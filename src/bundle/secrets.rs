//! What a bundle would give away. It cannot hold a mask, as it must run.

use std::path::{Path, PathBuf};

use super::Fetched;
use crate::error::Result;
use crate::plan::Action;
use crate::recipe::Recipe;
use crate::secrets::{self, Finder};
use crate::store::git::WORKTREE;
use crate::{files, text};

/// A recipe's text without what grants access in its sources' URLs, of which a bundle has no need.
pub(super) fn without_logins(text: &str, sources: &[Fetched]) -> String {
    let mut text = text.to_owned();
    for source in sources {
        let url = match &source.action {
            Action::Clone(checkout) => &checkout.url,
            Action::Download(file) => {
                for (name, value) in secrets::in_queries(&file.url) {
                    text = text.replace(&format!("{name}={value}"), &format!("{name}="));
                }
                &file.url
            }
            _ => continue,
        };
        if let Some(at) = url.rfind('@') {
            text = text.replace(&url[..=at], &secrets::without_credentials(&url[..=at]));
        }
    }
    text
}

/// Each line of a recipe that has a secret, and each file of this machine that goes with it and has one.
pub fn places_with_secrets(recipe: &Recipe, sources: &[Fetched]) -> Result<Vec<String>> {
    let mut places = Vec::new();
    let texts = || recipe.with_suites().flat_map(|recipe| &recipe.files);
    texts().for_each(|file| secrets::learn_from_recipe(&file.text));
    for file in texts() {
        let packed = without_logins(&file.text, sources);
        let masked = secrets::mask_recipe(&packed);
        let line = packed.lines().zip(masked.lines()).position(|(packed, masked)| packed != masked);
        places.extend(line.map(|index| format!("{}:{}", file.path.display(), index + 1)));
    }
    for Fetched { action, tree, .. } in sources {
        let origin = match action {
            Action::Files(path) => path,
            Action::Clone(checkout) if checkout.revision == WORKTREE => Path::new(&checkout.url),
            _ => continue,
        };
        for name in files_with_secrets(&tree.dir)? {
            let is_lone_file = origin.ends_with(&name);
            let path = if is_lone_file { origin.to_owned() } else { origin.join(name) };
            // The bundle has the recipe's own text in place of this.
            if !texts().any(|file| file.path == files::normalize(&path)) {
                places.push(text::printable(&files::shown(&path)));
            }
        }
    }
    Ok(places)
}

/// By their paths from `tree`.
pub fn files_with_secrets(tree: &Path) -> Result<Vec<PathBuf>> {
    let Some(finder) = Finder::for_data() else { return Ok(Vec::new()) };
    let mut found = Vec::new();
    for (name, metadata) in files::walk(tree, |path| !files::is_git_folder(path))? {
        if metadata.is_file() && !finder.find_in_file(&tree.join(&name))?.is_empty() {
            found.push(name);
        }
    }
    Ok(found)
}
