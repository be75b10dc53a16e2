//! Makes a bundle: gets each source into the store, and packs its tree.

use std::collections::HashMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use indexmap::IndexMap;

use super::archive::{self, RECIPES};
use super::manifest::{self, FORMAT, Manifest, files_name, image_name, setup_hash};
use super::reach::Reach;
use crate::error::{Context, Error, Result};
use crate::exec::{Engine, Fetch, Made, Notice};
use crate::lock::Mode;
use crate::plan::action::Container;
use crate::plan::{Action, Bindings, NodeId, Plan};
use crate::process::Log;
use crate::recipe::Recipe;
use crate::record::snapshot::Snapshot;
use crate::{files, secrets, text};

/// Recipes whose sources are all in the store, ready to be packed.
pub struct Cargo<'a> {
    engine: &'a Engine<'a>,
    recipes: Vec<(Reach, Vec<(Action, Made)>)>,
    logs: tempfile::TempDir,
}

impl<'a> Cargo<'a> {
    pub fn gather(engine: &'a Engine<'a>, reaches: Vec<Reach>) -> Result<Cargo<'a>> {
        let logs = tempfile::tempdir().context(|| "cannot make a temporary folder".to_owned())?;
        let mut cargo = Cargo { engine, recipes: Vec::new(), logs };
        for reach in reaches {
            reach.contained.iter().try_for_each(|_| engine.store.prepare())?;
            let sources =
                reach.sources.as_ref().map(|plan| fetch_all(engine, plan, &|| cargo.log()));
            let sources = sources.transpose()?.unwrap_or_default();
            cargo.recipes.push((reach, sources));
        }
        Ok(cargo)
    }

    fn log(&self) -> Log {
        Log::new(self.logs.path().join(text::unique()))
    }

    /// A hash that is the same whenever the recipes, their `--set` values and their sources are.
    pub fn id(&self) -> String {
        let of_recipe = |(reach, sources): &(Reach, Vec<(Action, Made)>)| {
            let recipe = &reach.context.recipe;
            let texts = Vec::from_iter(recipe.files.iter().map(|file| &file.text));
            let keys =
                Vec::from_iter(sources.iter().map(|(_, made)| made.tree.id.split('.').next()));
            serde_json::json!([recipe.name, reach.is_optional, kept_set(reach), texts, keys])
        };
        text::digest(serde_json::Value::from_iter(self.recipes.iter().map(of_recipe)).to_string())
    }

    /// Writes the bundle, and gives a line for each thing in it.
    pub fn write(&self, out: &Path) -> Result<Vec<String>> {
        let out = std::path::absolute(out).cannot("find", out)?;
        let beside = out.parent().unwrap_or(&out);
        let stage = tempfile::Builder::new().prefix(".pipe-bundle-").tempdir_in(beside);
        let stage = stage.cannot("write in", beside)?;
        let mut packer = Packer {
            engine: self.engine,
            stage: stage.path(),
            parts: vec![RECIPES.to_owned()],
            of_tree: HashMap::new(),
            of_image: HashMap::new(),
            lines: Vec::new(),
        };
        let mut recipes = Vec::new();
        for (reach, sources) in &self.recipes {
            let mut entry = packer.recipe(reach, sources, &out)?;
            let nodes = reach.contained.iter().flat_map(|plan| plan.graph.node_weights());
            for container in nodes.filter_map(|node| node.action.job()?.container.as_deref()) {
                let image = packer.image(&reach.context.recipe, container, &mut self.log())?;
                match entry.images.iter().find(|other| other.is_for(container)) {
                    None => entry.images.push(image),
                    Some(other) if other.part == image.part => {}
                    Some(_) => {
                        let error = Error::usage(format!("two images are called {}", image.name));
                        return Err(error.help("rename one of the files"));
                    }
                }
            }
            recipes.push(entry);
        }
        let _hold = packer.share_machine()?;
        archive::pack_folder(&packer.copies(), &packer.stage.join(RECIPES))?;
        let pipe = env!("CARGO_PKG_VERSION").to_owned();
        let manifest = Manifest { format: FORMAT, pipe, id: self.id(), recipes };
        archive::write(&manifest, packer.stage, &packer.parts, &out).map(|()| packer.lines)
    }
}

/// The `--set` values that hold no secret.
fn kept_set(reach: &Reach) -> IndexMap<String, String> {
    let is_plain = |(name, value): &(String, String)| secrets::mask_value(name, value) == *value;
    reach.context.set.clone().into_iter().filter(is_plain).collect()
}

/// What each source of the plan turned out to be, and its tree.
fn fetch_all(engine: &Engine, plan: &Plan, log: &dyn Fn() -> Log) -> Result<Vec<(Action, Made)>> {
    let (mut all, mut made) = (Vec::new(), HashMap::<NodeId, Made>::new());
    for node in plan.graph.node_indices().filter(|node| plan.step(*node).1.verb.is_source()) {
        let label = plan.label(node);
        if let Some(build) = plan.used_by(node).find(|used| !made.contains_key(used)) {
            return Err(Error::usage(format!(
                "`{label}` cannot be bundled, as it is known only once `{}` has run",
                plan.label(build)
            )));
        }
        let dir = |used| Some(made.get(&used)?.tree.dir.display().to_string());
        let commit = |used| made.get(&used)?.commit.clone();
        let action = plan.action(node, &Bindings { dir: &dir, commit: &commit, jobs: 1 })?;
        let mut fetch = Fetch { engine, label: label.clone(), log: log() };
        let tree = fetch.source(plan, node, &action).map_err(|error| error.during(&label))?;
        made.insert(node, tree.clone());
        // Files of another source's tree come with that one.
        if !matches!(action, Action::Files(_)) || plan.used_by(node).next().is_none() {
            all.push((action, tree));
        }
    }
    Ok(all)
}

struct Packer<'a> {
    engine: &'a Engine<'a>,
    stage: &'a Path,
    /// The files in `stage` that go into the bundle.
    parts: Vec<String>,
    /// The part that holds each tree, by the tree's id.
    of_tree: HashMap<String, String>,
    /// By name, pin and setup.
    of_image: HashMap<(String, Option<String>, Option<String>), manifest::Image>,
    lines: Vec<String>,
}

impl Packer<'_> {
    /// The folder that becomes the part with the recipes.
    fn copies(&self) -> PathBuf {
        self.stage.join("copies")
    }

    fn share_machine(&self) -> Result<crate::machine::quiet::Hold> {
        self.engine.quiet.hold(Mode::Shared, &|others| {
            self.engine.observer.notice(Notice::Message(&format!("waiting for {others}")));
        })
    }

    fn add_part(&mut self, name: &str, what: String) {
        let size = fs::metadata(self.stage.join(name)).map_or(0, |file| file.len());
        self.lines.push(format!("{what} ({})", text::rounded_bytes(size)));
        self.parts.push(name.to_owned());
    }

    fn tree(&mut self, made: &Made, what: String) -> Result<String> {
        if !self.of_tree.contains_key(&made.tree.id) {
            let name = format!("source-{}.tar.gz", self.parts.len());
            archive::pack_folder(&made.tree.dir, &self.stage.join(&name))?;
            self.add_part(&name, what);
            self.of_tree.insert(made.tree.id.clone(), name);
        }
        Ok(self.of_tree[&made.tree.id].clone())
    }

    fn recipe(
        &mut self,
        reach: &Reach,
        sources: &[(Action, Made)],
        out: &Path,
    ) -> Result<manifest::Recipe> {
        let (recipe, _hold) = (&*reach.context.recipe, self.share_machine()?);
        let paths = sources.iter().filter_map(|(action, _)| match action {
            Action::Files(path) => Some(path),
            _ => None,
        });
        let snapshot = Snapshot::new(recipe, paths);
        let mut entry = manifest::Recipe {
            name: recipe.name.clone(),
            file: snapshot.place(&recipe.files[0].path).display().to_string(),
            optional: reach.is_optional,
            set: kept_set(reach),
            ..manifest::Recipe::default()
        };
        self.lines.push(format!("recipe {}", recipe.name));
        for file in &recipe.files {
            let path = self.copies().join(snapshot.place(&file.path));
            files::create_folder(path.parent().unwrap_or(&path))?;
            fs::write(&path, without_logins(&file.text, sources)).cannot("write", &path)?;
        }
        for (action, made) in sources {
            let packed = recipe.bundle.as_ref().and_then(|bundle| bundle.source(action));
            let url = |own| secrets::without_credentials(packed.map_or(own, |it| it.url)).into();
            match action {
                Action::Clone(checkout) => {
                    let (name, commit) = (checkout.pin_name.clone(), made.commit.clone());
                    let commit = commit.unwrap_or_default();
                    if entry.clones.iter().any(|old| old.name == name && old.commit != commit) {
                        let error = Error::usage(format!("`{name}` means two repositories"));
                        return Err(error.help("write the path of one of them in another way"));
                    }
                    let part = self.tree(made, format!("{name} at {}", &commit[..12]))?;
                    let (url, submodules) = (url(&checkout.url), checkout.submodules);
                    entry.clones.push(manifest::Checkout { name, url, commit, submodules, part });
                }
                Action::Download(file) => {
                    let (url, sha256): (String, _) = (url(&file.url), file.sha256.clone());
                    // A query can hold a signature that grants access.
                    let query = url.find('?').filter(|_| url.contains("://"));
                    let url = url[..query.unwrap_or(url.len())].to_owned();
                    let part = self.tree(made, url.clone())?;
                    entry.downloads.push(manifest::Download { url, sha256, part });
                }
                Action::Files(path) => {
                    let place = self.files(recipe, &snapshot, path, made, out)?;
                    entry.files.insert(files_name(path, &recipe.dir), place.display().to_string());
                }
                _ => {}
            }
        }
        Ok(entry)
    }

    fn files(
        &self,
        recipe: &Recipe,
        snapshot: &Snapshot,
        path: &Path,
        made: &Made,
        out: &Path,
    ) -> Result<PathBuf> {
        let packed = recipe.bundle.as_ref().and_then(|bundle| bundle.files(path, recipe));
        let found = packed.unwrap_or(recipe.dir.join(path));
        let is_below = |rest: &&Path| rest.components().all(|part| part != Component::ParentDir);
        let path = path.strip_prefix(&recipe.dir).ok().filter(is_below).unwrap_or(path);
        let place = snapshot.add_files(path, found.is_dir(), &made.tree.dir, &self.copies())?;
        // The bundle that this one replaces would otherwise be in it, and so on each time.
        if let (Ok(old), Ok(found)) = (out.canonicalize(), found.canonicalize())
            && let Ok(inner) = old.strip_prefix(found)
        {
            let _ = fs::remove_file(self.copies().join(&place).join(inner));
        }
        Ok(place)
    }

    fn image(
        &mut self,
        recipe: &Recipe,
        container: &Container,
        log: &mut Log,
    ) -> Result<manifest::Image> {
        let (name, setup) = (image_name(container).to_owned(), setup_hash(container));
        let which = (container.image.clone(), container.pinned.clone(), setup.clone());
        if !self.of_image.contains_key(&which) {
            let part = format!("image-{}", self.parts.len());
            let saved = self.engine.save_image(recipe, container, &self.stage.join(&part), log);
            let (base, saved_id, format) = saved.map_err(|error| error.during(&container.image))?;
            let state = if setup.is_some() { ", set up" } else { "" };
            self.add_part(&part, format!("image {name}{state}"));
            let (id, digest) = (base.id, base.digest);
            let image = manifest::Image { name, setup, id, digest, saved_id, format, part };
            self.of_image.insert(which.clone(), image);
        }
        Ok(self.of_image[&which].clone())
    }
}

/// A recipe's text without the credentials in its sources' URLs, of which a bundle has no need.
fn without_logins(text: &str, sources: &[(Action, Made)]) -> String {
    let urls = sources.iter().filter_map(|(action, _)| match action {
        Action::Clone(checkout) => Some(&checkout.url),
        Action::Download(file) => Some(&file.url),
        _ => None,
    });
    urls.filter_map(|url| Some(&url[..=url.find('@')?])).fold(text.to_owned(), |text, start| {
        text.replace(start, &secrets::without_credentials(start))
    })
}
