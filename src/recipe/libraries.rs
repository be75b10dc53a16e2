//! The site's libraries: folders of recipes that `LIBRARY/NAME` names as a built-in's name does.
//!
//! Like the built-in recipes, they are the same for all that one `pipe` loads.

use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use super::{Recipe, Verb, builtin};
use crate::error::{Error, Result};

/// Where the libraries are taken to lie, from the folder of a recipe that draws on one. In a record or
/// a bundle its files do lie there.
const BESIDE_RECIPE: &str = ".pipe-library";

pub struct SiteLibrary {
    name: String,
    /// It is a checkout in the store, and not the user's to change.
    is_fetched: bool,
    find: Box<dyn Fn() -> Result<PathBuf> + Send + Sync>,
    folder: OnceLock<Result<PathBuf>>,
}

static LIBRARIES: OnceLock<Vec<SiteLibrary>> = OnceLock::new();

impl SiteLibrary {
    pub fn in_folder(name: &str, folder: PathBuf) -> SiteLibrary {
        let find = move || {
            let absent =
                |_| Error::usage(format!("its folder {} does not exist", folder.display()));
            folder.canonicalize().map_err(absent)
        };
        SiteLibrary { is_fetched: false, ..SiteLibrary::fetched(name, find) }
    }

    /// `fetch` is called when a recipe of it is first asked for.
    pub fn fetched(
        name: &str,
        fetch: impl Fn() -> Result<PathBuf> + Send + Sync + 'static,
    ) -> SiteLibrary {
        let (name, find) = (name.to_owned(), Box::new(fetch));
        SiteLibrary { name, is_fetched: true, find, folder: OnceLock::new() }
    }

    fn folder(&self) -> Result<PathBuf> {
        let folder = self.folder.get_or_init(&self.find).clone();
        folder.map_err(|error| error.during(format!("the library `{}`", self.name)))
    }
}

/// For the start of the program.
pub fn declare(libraries: Vec<SiteLibrary>) {
    LIBRARIES.get_or_init(|| libraries);
}

fn all() -> impl Iterator<Item = &'static SiteLibrary> {
    LIBRARIES.get().into_iter().flatten()
}

/// `site` and `gpu/nccl` of `site/gpu/nccl`.
fn split(name: &Path) -> Option<(&str, &Path)> {
    let mut parts = name.components();
    let Component::Normal(first) = parts.next()? else { return None };
    Some((first.to_str()?, parts.as_path()))
}

/// The recipe's file, whose `.toml` may be left out, or the folder of this name.
fn entry_in(library: &str, folder: &Path, name: &Path) -> Result<PathBuf> {
    let paths = [PathBuf::from(format!("{}.toml", name.display())), name.to_owned()];
    if let Some(entry) = paths.into_iter().find(|path| folder.join(path).exists()) {
        return Ok(entry);
    }
    let parent = name.parent().unwrap_or(Path::new(""));
    let entries = std::fs::read_dir(folder.join(parent)).into_iter().flatten().flatten();
    let files = entries.map(|entry| Path::new(library).join(parent).join(entry.file_name()));
    let known = files.filter_map(|file| Some(file.to_str()?.strip_suffix(".toml")?.to_owned()));
    let known = std::collections::BTreeSet::from_iter(known);
    Err(Error::unknown("recipe", &format!("{library}/{}", name.display()), known))
}

/// The file or folder that `LIBRARY/NAME` means. None if the site has no such library.
pub fn find(name: &Path) -> Result<Option<PathBuf>> {
    let Some((first, rest)) = split(name) else { return Ok(None) };
    let Some(library) = all().find(|library| library.name == first) else { return Ok(None) };
    let folder = library.folder()?;
    Ok(Some(folder.join(entry_in(first, &folder, rest)?)))
}

/// Whether a file lies in a library that has been fetched.
pub fn is_fetched(path: &Path) -> bool {
    let fetched = all().filter(|library| library.is_fetched);
    fetched.filter_map(|it| it.folder.get()?.as_ref().ok()).any(|folder| path.starts_with(folder))
}

/// What messages call a file that a recipe has borrowed.
pub(super) fn shown(path: &Path) -> Option<&Path> {
    path.strip_prefix(builtin::BESIDE_RECIPE).or(path.strip_prefix(BESIDE_RECIPE)).ok()
}

impl Recipe {
    /// The path from the recipe's folder that `LIBRARY/NAME` means. None if there is no such library.
    pub(super) fn borrow_from_library(&mut self, name: &Path) -> Result<Option<PathBuf>> {
        let Some((library, rest)) = split(name) else { return Ok(None) };
        let beside = Path::new(BESIDE_RECIPE).join(library);
        if !self.borrow(&beside)? {
            return Ok(None);
        }
        Ok(Some(beside.join(entry_in(library, &self.locate(&beside), rest)?)))
    }

    /// Notes where the built-in recipes, or the library, with this folder beside the recipe really lie,
    /// and says whether there is such a place. The copies in a record or a bundle come first.
    pub(super) fn borrow(&mut self, beside: &Path) -> Result<bool> {
        let is_it = |library: &&SiteLibrary| Path::new(BESIDE_RECIPE).join(&library.name) == beside;
        let real = if self.dir.join(beside).is_dir() {
            self.dir.join(beside)
        } else if beside == Path::new(builtin::BESIDE_RECIPE) {
            builtin::folder()?
        } else if let Some(library) = all().find(is_it) {
            library.folder()?
        } else {
            return Ok(false);
        };
        self.borrowed.insert(beside.to_owned(), real);
        Ok(true)
    }

    /// Finds what `files` steps take from those folders, as they do in a recipe that is one file.
    pub(super) fn borrow_files(&mut self) -> Result<()> {
        let paths = self.steps.values().filter_map(|step| match &step.verb {
            Verb::Files(keys) => keys.files.fixed().map(PathBuf::from),
            _ => None,
        });
        for path in Vec::from_iter(paths).into_iter().filter(|path| shown(path).is_some()) {
            let depth = if path.starts_with(BESIDE_RECIPE) { 2 } else { 1 };
            self.borrow(&PathBuf::from_iter(path.iter().take(depth)))?;
        }
        Ok(())
    }
}
