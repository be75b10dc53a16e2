//! What a bundle would give away. It cannot hold a mask, as it must run.

use std::collections::BTreeSet;
use std::path::Path;

use super::Fetched;
use crate::error::Result;
use crate::files;
use crate::plan::Action;
use crate::recipe::Recipe;
use crate::secrets::{self, Finder};
use crate::store::git::WORKTREE;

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

/// A line or a file that has secrets.
pub struct Leak {
    pub place: String,
    /// As they are written there.
    pub secrets: BTreeSet<String>,
}

/// Those in a recipe's text, and in the files of this machine that go with it.
pub fn leaks_in_recipe(recipe: &Recipe, sources: &[Fetched]) -> Result<Vec<Leak>> {
    let mut leaks = Vec::new();
    let texts = || recipe.with_suites().flat_map(|recipe| &recipe.files);
    texts().for_each(|file| secrets::learn_from_recipe(&file.text));
    for file in texts() {
        let packed = without_logins(&file.text, sources);
        let masked = secrets::mask_recipe(&packed);
        let line = packed.lines().zip(masked.lines()).position(|(packed, masked)| packed != masked);
        if let Some(index) = line {
            let found = Finder::for_data().map(|it| Vec::from_iter(it.find(packed.as_bytes())));
            let secrets = found.into_iter().flatten().map(|range| packed[range].to_owned());
            let place = format!("{}:{}", file.path.display(), index + 1);
            leaks.push(Leak { place, secrets: secrets.collect() });
        }
    }
    for Fetched { action, tree, .. } in sources {
        let origin = match action {
            Action::Files(path) => path,
            Action::Clone(checkout) if checkout.revision == WORKTREE => Path::new(&checkout.url),
            _ => continue,
        };
        let place = |name: &Path| {
            let is_lone_file = origin.ends_with(name);
            let path = if is_lone_file { origin.to_owned() } else { origin.join(name) };
            // The bundle has the recipe's own text in place of this.
            let is_recipe = texts().any(|file| file.path == files::normalize(&path));
            (!is_recipe).then(|| files::shown(&path))
        };
        leaks.extend(leaks_in_tree(&tree.dir, &place)?);
    }
    Ok(leaks)
}

/// `place` names a file by its path from `tree`, unless it is not packed.
pub fn leaks_in_tree(tree: &Path, place: &dyn Fn(&Path) -> Option<String>) -> Result<Vec<Leak>> {
    let Some(finder) = Finder::for_data() else { return Ok(Vec::new()) };
    let mut leaks = Vec::new();
    let all = files::walk(tree, |path| !files::is_git_folder(path))?;
    for (name, _) in all.iter().filter(|(_, metadata)| metadata.is_file()) {
        let found = finder.find_in_file(&tree.join(name))?;
        let secrets = BTreeSet::from_iter(found.into_iter().map(|found| found.text));
        if !secrets.is_empty() {
            leaks.extend(place(name).map(|place| Leak { place, secrets }));
        }
    }
    Ok(leaks)
}
