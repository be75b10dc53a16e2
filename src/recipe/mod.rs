//! Recipes: from TOML files to a checked description of steps, with no look at the machine.

pub mod builtin;
mod check;
mod check_table;
mod lint;
mod parse;
mod schema;
pub mod setting;
mod sweep;
pub mod syntax;

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use crate::error::{Error, Problem, Result};
use crate::limits;
use crate::template::Use;
pub use parse::read_text;
pub use schema::schema;
use setting::{Condition, Dynamic, Name, OrTable, Using};
pub use sweep::sweep_rows;

/// A recipe with its includes merged in.
#[derive(Default)]
pub struct Recipe {
    pub name: String,
    pub description: String,
    /// The absolute folder of the recipe's own file.
    pub dir: PathBuf,
    /// The recipe's own file first, then its includes.
    pub files: Vec<RecipeFile>,
    pub requires: Vec<Condition>,
    pub build_requires: Vec<Condition>,
    pub params: IndexMap<Name, Param>,
    pub env: Using<syntax::Variables>,
    pub pins: syntax::Pins,
    pub containers: IndexMap<Name, Using<syntax::Container>>,
    /// In an order in which each step follows those that it depends on.
    pub steps: IndexMap<Name, Step>,
    pub warnings: Vec<Problem>,
}

pub struct RecipeFile {
    /// From [`Recipe::dir`].
    pub path: PathBuf,
    pub text: String,
}

pub struct Param {
    pub default: Dynamic,
    pub help: String,
    pub choices: Option<Vec<Dynamic>>,
}

pub struct Step {
    pub verb: Verb,
    syntax: Box<Using<syntax::Step>>,
    /// The keys that are written, with their places.
    written: Vec<Name>,
    /// The folder of the file that defines the step, from [`Recipe::dir`].
    pub folder: PathBuf,
    /// The steps that it cannot do without: `from`, and those that its templates use.
    pub needs: Vec<String>,
    /// Its sweep variables, inherited ones first, in groups that are zipped together.
    pub variables: Vec<Vec<String>>,
}

impl Step {
    /// Leaves only what decides the step's points on one machine, and their containers.
    pub fn drop_commands(&mut self) {
        let syntax::Step { from, after, when, sweep, per_gpu, nodes, container, .. } =
            std::mem::take(&mut self.syntax.inner);
        self.syntax.inner =
            syntax::Step { from, after, when, sweep, per_gpu, container, ..Default::default() };
        self.variables.retain(|group| nodes.is_none() || *group != ["hosts"]);
    }

    /// Makes the step unconditional.
    pub fn drop_when(&mut self) {
        let Some(when) = self.syntax.inner.when.take() else { return };
        let is_its = |used: &Use| when.uses().iter().any(|own| own.place.range == used.place.range);
        self.syntax.uses.retain(|used| !is_its(used));
    }
}

impl std::ops::Deref for Step {
    type Target = Using<syntax::Step>;

    fn deref(&self) -> &Self::Target {
        &self.syntax
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Clone,
    Files,
    Download,
    Cmake,
    Make,
    Build,
    Run,
    Serve,
    Extract,
}

impl Verb {
    pub fn is_source(self) -> bool {
        matches!(self, Verb::Clone | Verb::Files | Verb::Download)
    }

    pub fn is_build(self) -> bool {
        matches!(self, Verb::Cmake | Verb::Make | Verb::Build)
    }

    /// Whether the step leaves a tree in the store.
    pub fn has_tree(self) -> bool {
        self.is_source() || self.is_build()
    }
}

/// The names in a sweep's key, such as `"m,n,k"`.
pub fn zipped(key: &str) -> impl Iterator<Item = &str> {
    key.split(',').map(str::trim)
}

impl Recipe {
    /// Reads and checks the recipe at `path`, which messages call `shown`.
    pub fn load(path: &Path, shown: &Path) -> Result<Recipe> {
        let absolute = std::fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let dir = absolute.parent().unwrap_or(Path::new("/")).to_owned();
        let mut loader = Loader {
            recipe: Recipe { name: stem, dir, ..Recipe::default() },
            shown: shown.to_owned(),
            open: Vec::new(),
            seen: Vec::new(),
            mistakes: Vec::new(),
            damaged: Vec::new(),
        };
        loader.add(Path::new(absolute.file_name().unwrap_or_default()), read_text(path)?)?;
        let Loader { mut recipe, mut mistakes, damaged, .. } = loader;
        mistakes.extend(check::check(&mut recipe, &damaged));
        if recipe.steps.is_empty() && mistakes.is_empty() {
            let error = Error::usage(format!("{} has no steps", shown.display()));
            return Err(error.help("add one, such as [step.bench] with run = \"...\""));
        }
        Error::gather(mistakes).map_err(|mut error| {
            let start = |problem: &Problem| {
                problem.place.as_ref().map(|at| (at.source.name().to_owned(), at.range.start))
            };
            error.problems.sort_by_key(start);
            error.problems.dedup_by(|a, b| start(a) == start(b) && a.message == b.message);
            error.problems.truncate(limits::MISTAKES);
            error
        })?;
        recipe.warnings = lint::warnings(&recipe);
        Ok(recipe)
    }

    /// All that a step's templates use, with those of `[env]` and its container.
    pub fn uses_of<'a>(&'a self, step: &'a Step) -> impl Iterator<Item = &'a Use> {
        let has_command = !step.verb.is_source() && step.verb != Verb::Extract;
        let containers = self.containers.iter().filter(|(name, _)| {
            step.container.as_ref().is_some_and(|setting| match setting.fixed() {
                Some(chosen) => chosen.as_deref() == Some(name),
                None => true,
            })
        });
        let shared = self.env.uses.iter().filter(move |_| has_command);
        step.uses.iter().chain(shared).chain(containers.flat_map(|(_, container)| &container.uses))
    }
}

struct Loader {
    recipe: Recipe,
    shown: PathBuf,
    /// The chain of files that are including one another.
    open: Vec<PathBuf>,
    seen: Vec<PathBuf>,
    mistakes: Vec<Error>,
    damaged: Vec<String>,
}

impl Loader {
    /// Adds the file at `path` from the recipe's folder, after its includes so that it wins.
    fn add(&mut self, path: &Path, text: String) -> Result<()> {
        let is_top = self.open.is_empty();
        let shown = if is_top { self.shown.clone() } else { self.shown.with_file_name(path) };
        let parsed = parse::parse(&shown.to_string_lossy(), text.clone())?;
        let (file, folder) = (parsed.file, path.parent().unwrap_or(Path::new("")));
        self.recipe.files.push(RecipeFile { path: path.to_owned(), text });
        self.mistakes.extend(parsed.mistakes);
        self.damaged.extend(parsed.damaged);

        self.open.push(self.identity(path));
        for include in &file.include {
            self.include(&folder.join(&**include)).map_err(|error| error.at(&include.place))?;
        }
        self.seen.extend(self.open.pop());

        let recipe = &mut self.recipe;
        if is_top {
            recipe.description = file.description.unwrap_or_default();
            recipe.name = file.name.map_or(recipe.name.clone(), |name| name.text);
        }
        // The includer's come first, as they decide whether the others are of any interest.
        recipe.requires.splice(..0, file.requires);
        recipe.build_requires.extend(file.build_requires);
        recipe.env.inner.extend(file.env.inner);
        recipe.env.uses.extend(file.env.uses);
        recipe.pins.git.extend(file.pins.git);
        recipe.pins.image.extend(file.pins.image);
        for (name, param) in file.params {
            let (default, help, choices) = match param {
                OrTable::Plain(default) => (default, None, None),
                OrTable::Table(table, _) => (table.default, table.help, table.choices),
            };
            let (old_help, old_choices) =
                recipe.params.shift_remove(&name).map(|old| (old.help, old.choices)).unzip();
            let help = help.or(old_help).unwrap_or_default();
            let choices = choices.or(old_choices.flatten());
            recipe.params.insert(name, Param { default, help, choices });
        }
        for (name, container) in file.container {
            self.mistakes.extend(insert_once(&mut recipe.containers, name, container).err());
        }
        for ((name, syntax), written) in file.step.into_iter().zip(parsed.step_keys) {
            match check::verb_of(&name, &written) {
                Ok(verb) => {
                    let (folder, needs, variables) = (folder.to_owned(), Vec::new(), Vec::new());
                    let step = Step { verb, syntax, written, folder, needs, variables };
                    self.mistakes.extend(insert_once(&mut recipe.steps, name, step).err());
                }
                Err(_) if self.damaged.contains(&format!("step.{name}")) => {}
                Err(error) => {
                    self.damaged.push(format!("step.{name}"));
                    self.mistakes.push(error);
                }
            }
        }
        Ok(())
    }

    fn include(&mut self, path: &Path) -> Result<()> {
        let identity = self.identity(path);
        if path.is_absolute() {
            Err(Error::usage("an include is a path relative to this file"))
        } else if self.open.contains(&identity) {
            Err(Error::usage(format!("{} includes itself", path.display())))
        } else if self.seen.contains(&identity) {
            Ok(())
        } else if self.open.len() > limits::INCLUDE_DEPTH {
            Err(Error::usage(format!("includes go deeper than {} files", limits::INCLUDE_DEPTH)))
        } else if self.seen.len() > limits::INCLUDED_FILES {
            Err(Error::usage(format!("more than {} files are included", limits::INCLUDED_FILES)))
        } else {
            self.add(path, read_text(&self.recipe.dir.join(path))?)
        }
    }

    fn identity(&self, path: &Path) -> PathBuf {
        let path = self.recipe.dir.join(path);
        std::fs::canonicalize(&path).unwrap_or(path)
    }
}

fn insert_once<T>(map: &mut IndexMap<Name, T>, name: Name, value: T) -> Result<()> {
    if let Some((first, _)) = map.get_key_value(&name) {
        let message = format!("`{name}` is already defined at {}", first.place.location());
        return Err(Error::usage(message).at(&name.place));
    }
    map.insert(name, value);
    Ok(())
}

/// The files that a recipe file includes itself, as far as it can be read.
pub fn includes_of(path: &Path) -> Vec<PathBuf> {
    #[derive(serde::Deserialize)]
    struct Includes {
        include: Vec<PathBuf>,
    }
    let found = read_text(path).ok().and_then(|text| toml::from_str::<Includes>(&text).ok());
    let paths = found.into_iter().flat_map(|found| found.include);
    let paths = paths.filter_map(|include| path.with_file_name(include).canonicalize().ok());
    paths.filter(|include| Some(include) != path.canonicalize().ok().as_ref()).collect()
}
