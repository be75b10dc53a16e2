//! Copies a recipe, with its includes and `files`, in a layout in which it runs as it is.

use std::fs::Metadata;
use std::io::Write;
use std::path::{Component, Path, PathBuf};

use walkdir::WalkDir;

use crate::error::{Context, Result};
use crate::files::{self, Readers, normalize};
use crate::model::Suite;
use crate::plan::{Action, Plan};
use crate::process::thread;
use crate::recipe::{Recipe, builtin};
use crate::secrets::Finder;
use crate::{secrets, text};

/// Lists the copies of `files` in a record that have a mask in place of a secret, one a line.
const MASKED_FILES: &str = "masked-files.txt";

/// Where one recipe's copy lies, from the folder that holds it.
pub struct Snapshot {
    root: PathBuf,
    /// The copy of the recipe's own folder: below the root by as much as its paths lead up.
    dir: PathBuf,
    /// The recipe's own folder.
    original: PathBuf,
    /// The paths of its `files` steps.
    sources: Vec<PathBuf>,
}

impl Snapshot {
    pub fn for_plan(plan: &Plan) -> Snapshot {
        Snapshot::new(plan.recipe(), plan.graph.node_weights().map(|node| &node.action))
    }

    /// For a recipe whose `files` steps are among these actions.
    pub fn new<'a>(recipe: &'a Recipe, actions: impl Iterator<Item = &'a Action>) -> Snapshot {
        let ups = |path: &PathBuf| {
            normalize(path).components().take_while(|part| *part == Component::ParentDir).count()
        };
        let mut sources = Vec::from_iter(actions.filter_map(|action| match action {
            Action::Files(path) => Some(path.clone()),
            _ => None,
        }));
        sources.dedup();
        let depth =
            recipe.files.iter().map(|file| &file.path).chain(&sources).map(ups).max().unwrap_or(0);
        let mut names: Vec<_> = recipe.dir.iter().skip(1).collect();
        names.splice(..0, std::iter::repeat_n("up".as_ref(), depth));
        let root = Path::new("recipes").join(super::file_part(&recipe.name));
        let dir = root.join(names[names.len() - depth..].iter().collect::<PathBuf>());
        Snapshot { root, dir, original: recipe.dir.clone(), sources }
    }

    /// For a suite that uses the recipe. Its own steps, if it has any, are copied as another recipe.
    pub fn for_suite(suite: &Recipe) -> Snapshot {
        Snapshot::new(suite, std::iter::empty())
    }

    /// Where the copy of `path`, as the recipe writes it, belongs.
    pub fn place(&self, path: &Path) -> PathBuf {
        match normalize(path).strip_prefix("/") {
            Ok(rest) => self.root.join(".absolute").join(rest),
            Err(_) => normalize(&self.dir.join(path)),
        }
    }

    /// The same for a `files` step. One that lies in another's folder gets a place apart, as it may have
    /// files that git ignores and the other has left out.
    fn place_of_files(&self, path: &Path) -> PathBuf {
        let place = self.place(path);
        let mut places = self.sources.iter().map(|other| self.place(other));
        let is_inner = places.any(|other| other != place && place.starts_with(other));
        match place.file_name().filter(|_| is_inner) {
            Some(name) => {
                let apart = text::digest(place.as_os_str().as_encoded_bytes());
                Path::new("recipes/.inner").join(&apart[..12]).join(name)
            }
            None => place,
        }
    }

    /// Writes the files of the recipe and its suites below `folder`, without their secrets.
    pub fn write(&self, recipe: &Recipe, folder: &Path) -> Result<()> {
        if let Some(suite) = &recipe.suite {
            Snapshot::for_suite(suite).write(suite, folder)?;
        }
        recipe.files.iter().for_each(|file| secrets::learn_from_recipe(&file.text));
        for file in &recipe.files {
            let path = folder.join(self.place(&file.path));
            files::create_folder(path.parent().unwrap_or(folder))?;
            let text = secrets::mask_recipe(&secrets::without_credentials(&file.text));
            // A whole copy is left alone, so that a kill of a resumed run cannot cut it short.
            if !std::fs::read_to_string(&path).is_ok_and(|there| there == text) {
                let mode = Readers::at(&recipe.locate(&file.path)).limit(0o666);
                files::write_with_mode(&path, &text, mode)?;
            }
        }
        Ok(())
    }

    /// Copies the tree of `files = path` below `folder`, and gives its place. What `finder` finds is
    /// masked.
    pub fn add_files(
        &self,
        path: &Path,
        is_folder: bool,
        tree: &Path,
        folder: &Path,
        finder: Option<&Finder>,
    ) -> Result<PathBuf> {
        let place = self.place_of_files(path);
        let target = folder.join(if is_folder { &place } else { place.parent().unwrap_or(&place) });
        files::create_folder(&target)?;
        add_missing(tree, &target, folder, finder)?;
        let inner = path.strip_prefix(&self.original).unwrap_or(path);
        Readers::along(&self.original, inner).restrict(&folder.join(&place))?;
        Ok(place)
    }
}

/// Copies what the folder `to` lacks of the folder `from`. The recipe itself may be among the files, and
/// its copy has no secrets.
fn add_missing(from: &Path, to: &Path, record: &Path, finder: Option<&Finder>) -> Result<()> {
    let add = |(name, metadata): &(PathBuf, Metadata)| {
        let (from, to) = (from.join(name), to.join(name));
        let fill = |draft: &Path| {
            match metadata.is_dir() {
                true => files::copy_tree(&from, draft)?,
                false => files::copy_entry(&from, draft, metadata)?,
            }
            finder.map_or(Ok(()), |finder| mask_draft(draft, &to, record, finder))
        };
        // A resumed run keeps what is there, so an entry gets its name only when it is whole.
        // The draft lies outside the copy, which a leftover one would alter.
        let is_there = || to.symlink_metadata().is_ok();
        if !is_there() {
            match files::make_whole(&to, record, fill) {
                // Another step has copied some of the same files meanwhile.
                Err(_) if is_there() => {}
                made => return made,
            }
        }
        if metadata.is_dir() { add_missing(&from, &to, record, finder) } else { Ok(()) }
    };
    thread::map_in_batches(&files::walk(from, |_| false)?, add).into_iter().collect()
}

/// Masks the file or folder that is to become `copy`.
fn mask_draft(draft: &Path, copy: &Path, record: &Path, finder: &Finder) -> Result<()> {
    for entry in WalkDir::new(draft).follow_root_links(false) {
        let entry = entry.cannot("list", copy)?;
        if entry.file_type().is_file() && finder.mask_in_file(entry.path())? {
            let inner = entry.path().strip_prefix(draft).unwrap_or(entry.path());
            note_masked(&PathBuf::from_iter(copy.iter().chain(inner)), record)?;
        }
    }
    Ok(())
}

/// Whether `path` lies in a record, where all that git ignores has already been left out.
pub fn is_copy(path: &Path) -> bool {
    path.ancestors().any(crate::store::own_folders::is_record)
}

fn note_masked(copy: &Path, record: &Path) -> Result<()> {
    let list = record.join(MASKED_FILES);
    let line = format!("{}\n", copy.strip_prefix(record).unwrap_or(copy).display());
    let file = std::fs::File::options().append(true).create(true).open(&list);
    file.and_then(|mut file| file.write_all(line.as_bytes())).cannot("write", &list)
}

/// The copies of `files` that had a secret, from the record's folder.
pub fn masked_files(record: &Path) -> Vec<PathBuf> {
    let list = std::fs::read_to_string(record.join(MASKED_FILES)).unwrap_or_default();
    list.lines().map(PathBuf::from).collect()
}

/// The suites of a recipe, with the places of their copies and without their secrets.
pub fn suites(context: &crate::plan::Context) -> Vec<Suite> {
    let describe = |context: &crate::plan::Context| {
        let suite = &context.recipe;
        let path = Some(suite.path.clone()).filter(|path| !builtin::holds(path));
        let masked =
            |(name, text): (&String, &String)| (name.clone(), secrets::mask_value(name, text));
        Suite {
            name: suite.name.clone(),
            path: path.map(|path| path.display().to_string()),
            copy: Snapshot::for_suite(suite).place(&suite.files[0].path).display().to_string(),
            set: context.set.iter().map(masked).collect(),
        }
    };
    context.suites().map(describe).collect()
}

/// Loads the copies of suites that lie below `folder`.
pub fn load_suites(suites: &[Suite], folder: &Path) -> Result<Vec<Recipe>> {
    let load = |suite: &Suite| {
        let copy = folder.join(files::inner_path(&suite.copy)?);
        Ok(Recipe { name: suite.name.clone(), ..Recipe::load(&copy, Path::new(&suite.copy))? })
    };
    suites.iter().map(load).collect()
}

/// A hash of a recipe's text, its includes' and its suites'.
pub fn hash(recipe: &Recipe) -> String {
    let all = recipe.with_suites().flat_map(|recipe| &recipe.files);
    let texts = all.map(|file| text::digest(&*secrets::without_credentials(&file.text)));
    text::digest(texts.collect::<String>())
}
