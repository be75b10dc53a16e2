//! Writes a bundle from trees that are in the store.

use std::collections::HashMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use itertools::Itertools;

use super::archive::{self, RECIPES};
use super::manifest::{self, FORMAT, ImageFormat, Manifest, files_name, image_name, setup_hash};
use super::needs::Needs;
use super::open::Packed;
use super::secrets::{leaks_in_recipe, without_logins};
use crate::error::{Context, Error, Result};
use crate::files::{Readers, Scratch};
use crate::plan::Action;
use crate::plan::action::Container;
use crate::recipe::Recipe;
use crate::record::snapshot::Snapshot;
use crate::store::Tree;
use crate::{files, model, secrets, text};

/// A source that is in the store.
pub struct Fetched {
    pub action: Action,
    pub tree: Tree,
    pub commit: Option<String>,
    pub tags: Option<String>,
    /// It is the tree of a `files` step that names a folder.
    pub is_of_folder: bool,
}

/// A portable build that is in the store.
pub struct Built {
    pub step: String,
    pub label: String,
    pub target: manifest::BuildTarget,
    pub origin: crate::model::BuildOrigin,
    pub tree: Tree,
}

/// Writes an image to a file. It gives what a run would record of the image, and the ID and format
/// of what it wrote.
pub type SaveImage<'a> = &'a dyn Fn(&Path) -> Result<(model::Image, String, ImageFormat)>;

/// A bundle in the making.
pub struct Packer {
    out: PathBuf,
    stage: Scratch,
    /// Only its owner may read a bundle with a secret, as a fleet's hosts can be sent.
    has_secrets: bool,
    recipes: Vec<manifest::Recipe>,
    /// The files in `stage` that go into the bundle.
    parts: Vec<String>,
    /// The part that holds each tree, by the tree's id.
    of_tree: HashMap<String, String>,
    /// By the name, pin and setup of a container.
    of_image: HashMap<(String, Option<String>, Option<String>), manifest::Image>,
    lines: Vec<String>,
}

impl Packer {
    pub fn new(out: &Path) -> Result<Packer> {
        let out = std::path::absolute(out).cannot("find", out)?;
        let beside = out.parent().unwrap_or(&out);
        Ok(Packer {
            stage: Scratch::inside(beside).cannot("write in", beside)?,
            has_secrets: false,
            out,
            recipes: Vec::new(),
            parts: vec![RECIPES.to_owned()],
            of_tree: HashMap::new(),
            of_image: HashMap::new(),
            lines: Vec::new(),
        })
    }

    /// Writes the bundle, and gives a line for each thing in it.
    pub fn finish(self, id: String) -> Result<Vec<String>> {
        let recipes = self.stage.path().join(RECIPES);
        archive::pack_folder(&self.copies(), &recipes)?;
        if self.has_secrets {
            Readers::OWNER.restrict(&recipes)?;
        }
        let pipe = env!("CARGO_PKG_VERSION").to_owned();
        let manifest = Manifest { format: FORMAT, pipe, id, recipes: self.recipes };
        archive::write(&manifest, self.stage.path(), &self.parts, &self.out)?;
        Ok(self.lines)
    }

    /// The folder that becomes the part with the recipes.
    fn copies(&self) -> PathBuf {
        self.stage.path().join("copies")
    }

    fn last_recipe(&mut self) -> &mut manifest::Recipe {
        self.recipes.last_mut().expect("a recipe is added before its parts")
    }

    fn add_part(&mut self, name: &str, what: String) {
        let size = fs::metadata(self.stage.path().join(name)).map_or(0, |file| file.len());
        self.lines.push(format!("{what} ({})", text::rounded_bytes(size)));
        self.parts.push(name.to_owned());
    }

    fn tree(&mut self, source: &Fetched, what: String) -> Result<String> {
        if !self.of_tree.contains_key(&source.tree.id) {
            let name = format!("source-{}.tar.gz", self.parts.len());
            archive::pack_folder(&source.tree.dir, &self.stage.path().join(&name))?;
            self.add_part(&name, what);
            self.of_tree.insert(source.tree.id.clone(), name);
        }
        Ok(self.of_tree[&source.tree.id].clone())
    }

    /// Adds a recipe with its sources. `origin` is the bundle that it came in, if any.
    pub fn add_recipe(
        &mut self,
        needs: &Needs,
        sources: &[Fetched],
        origin: Option<&Packed>,
    ) -> Result<()> {
        let recipe = &*needs.context.recipe;
        let leaks = leaks_in_recipe(recipe, sources)?;
        self.has_secrets |= !leaks.is_empty();
        let snapshot = Snapshot::new(recipe, sources.iter().map(|source| &source.action));
        let mut entry = manifest::Recipe {
            name: recipe.name.clone(),
            file: snapshot.place(&recipe.files[0].path).display().to_string(),
            optional: needs.is_optional,
            set: needs.kept_set(),
            suites: needs.kept_suites(),
            secrets: leaks.into_iter().flat_map(|leak| leak.secrets).collect(),
            ..manifest::Recipe::default()
        };
        self.lines.push(format!("recipe {}", recipe.name));
        self.add_texts(recipe, &snapshot, sources)?;
        for suite in recipe.suites() {
            self.add_texts(suite, &Snapshot::for_suite(suite), sources)?;
        }
        for source in sources {
            let action = &source.action;
            let packed = origin.and_then(|bundle| bundle.source(action));
            let url = |own| secrets::without_credentials(packed.map_or(own, |it| it.url)).into();
            match action {
                Action::Clone(checkout) => {
                    let (name, commit) = (checkout.pin_name.clone(), source.commit.clone());
                    let commit = commit.unwrap_or_default();
                    if entry.clones.iter().any(|old| old.name == name && old.commit != commit) {
                        let error = Error::usage(format!("`{name}` means two repositories"));
                        return Err(error.help("write the path of one of them in another way"));
                    }
                    let part = self.tree(source, format!("{name} at {}", &commit[..12]))?;
                    let (url, submodules) = (url(&checkout.url), checkout.submodules);
                    let tags = source.tags.clone().unwrap_or_default();
                    let clone = manifest::Checkout { name, url, commit, submodules, tags, part };
                    entry.clones.push(clone);
                }
                Action::Download(file) => {
                    let (url, sha256): (String, _) = (url(&file.url), file.sha256.clone());
                    // A query can hold a signature that grants access.
                    let query = url.find('?').filter(|_| url.contains("://"));
                    let url = url[..query.unwrap_or(url.len())].to_owned();
                    let part = self.tree(source, url.clone())?;
                    entry.downloads.push(manifest::Download { url, sha256, part });
                }
                Action::Files(path) => {
                    let place = self.files(recipe, &snapshot, path, source, origin)?;
                    entry.files.insert(files_name(path, &recipe.dir), place.display().to_string());
                }
                _ => {}
            }
        }
        self.recipes.push(entry);
        Ok(())
    }

    fn add_texts(&self, recipe: &Recipe, snapshot: &Snapshot, sources: &[Fetched]) -> Result<()> {
        for file in &recipe.files {
            let path = self.copies().join(snapshot.place(&file.path));
            files::create_folder(path.parent().unwrap_or(&path))?;
            let mode = Readers::at(&recipe.locate(&file.path)).limit(0o666);
            files::write_with_mode(&path, &without_logins(&file.text, sources), mode)?;
        }
        Ok(())
    }

    fn files(
        &self,
        recipe: &Recipe,
        snapshot: &Snapshot,
        path: &Path,
        source: &Fetched,
        origin: Option<&Packed>,
    ) -> Result<PathBuf> {
        let packed = origin.and_then(|bundle| bundle.files(path, recipe));
        let found = packed.unwrap_or(recipe.locate(path));
        let is_below = |rest: &&Path| rest.components().all(|part| part != Component::ParentDir);
        let path = path.strip_prefix(&recipe.dir).ok().filter(is_below).unwrap_or(path);
        let Fetched { tree, is_of_folder, .. } = source;
        let place = snapshot.add_files(path, *is_of_folder, &tree.dir, &self.copies(), None)?;
        // The bundle that this one replaces would otherwise be in it, and so on each time.
        if let (Ok(old), Ok(found)) = (self.out.canonicalize(), found.canonicalize())
            && let Ok(inner) = old.strip_prefix(found)
        {
            let _ = fs::remove_file(self.copies().join(&place).join(inner));
        }
        Ok(place)
    }

    /// Adds builds to the recipe that was added last, and then those for other targets that the bundle
    /// which it came in has.
    pub fn add_builds(&mut self, builds: &[Built], came_in: Option<&Packed>) -> Result<()> {
        for Built { step, label, target, origin, tree } in builds {
            let part = format!("build-{}.tar.gz", self.parts.len());
            archive::pack_folder(&tree.dir, &self.stage.path().join(&part))?;
            self.add_part(&part, describe_build(label, target));
            let (step, target, origin) = (step.clone(), target.clone(), origin.clone());
            self.last_recipe().builds.push(manifest::Build { step, target, origin, part });
        }
        for (old, content) in came_in.iter().flat_map(|packed| packed.builds()) {
            if builds.iter().all(|new| new.step != old.step || new.target != old.target) {
                let part = format!("build-{}.tar.gz", self.parts.len());
                content.copy_to(&self.stage.path().join(&part))?;
                self.add_part(&part, describe_build(&old.step, &old.target));
                self.last_recipe().builds.push(manifest::Build { part, ..old.clone() });
            }
        }
        Ok(())
    }

    /// Adds a container's image to the recipe that was added last.
    pub fn add_image(&mut self, container: &Container, save: SaveImage) -> Result<()> {
        let image = self.image(container, save)?;
        let images = &mut self.last_recipe().images;
        match images.iter().find(|other| manifest::is_image_for(other, container)) {
            None => images.push(image),
            Some(other) if other.part == image.part => {}
            Some(_) => {
                let error = Error::usage(format!("two images are called {}", image.name));
                return Err(error.help("rename one of the files"));
            }
        }
        Ok(())
    }

    fn image(&mut self, container: &Container, save: SaveImage) -> Result<manifest::Image> {
        let name = image_name(container).to_owned();
        let setup = setup_hash(container);
        let identity = (container.image.clone(), container.pinned.clone(), setup.clone());
        if let Some(image) = self.of_image.get(&identity) {
            return Ok(image.clone());
        }
        let part = format!("image-{}", self.parts.len());
        let saved = save(&self.stage.path().join(&part));
        let (model::Image { id, digest, .. }, saved_id, format) =
            saved.map_err(|error| error.during(&container.image))?;
        let state = if setup.is_some() { ", set up" } else { "" };
        self.add_part(&part, format!("image {name}{state}"));
        let image = manifest::Image { name, setup, id, digest, saved_id, format, part };
        self.of_image.insert(identity, image.clone());
        Ok(image)
    }
}

fn describe_build(label: &str, target: &manifest::BuildTarget) -> String {
    let archs = [&target.cpu_arch].into_iter().chain(&target.gpu_archs).join(" and ");
    format!("build {label}, for {archs}")
}
