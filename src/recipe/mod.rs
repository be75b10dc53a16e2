//! Recipes: from TOML files to a checked description of steps, with no look at the machine.

pub mod builtin;
mod check;
mod check_table;
pub mod health;
mod lint;
mod merge;
mod order;
mod parse;
mod read;
mod schema;
pub mod setting;
mod suite;
mod sweep;
pub mod syntax;
mod verbs;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;

use crate::error::{Error, Place, Problem, Result};
use crate::limits;
use crate::template::Use;
pub use parse::read_text;
pub use schema::schema;
use setting::{Condition, Dynamic, Name, OrTable, Using};
pub use sweep::sweep_rows;

/// A recipe with its base and its includes merged in.
#[derive(Default)]
pub struct Recipe {
    pub name: String,
    pub description: String,
    /// The absolute folder of the recipe's own file.
    pub dir: PathBuf,
    /// Where the built-in recipes lie, if it extends one. See [`Recipe::locate`].
    pub builtin_dir: Option<PathBuf>,
    pub on_request: bool,
    pub strict: bool,
    /// The recipes that it uses, if it is a suite.
    pub members: IndexMap<Name, Member>,
    /// The suite in which it is the member of its name.
    pub suite: Option<Arc<Recipe>>,
    /// The recipe's own file first, then those that it extends and includes.
    pub files: Vec<RecipeFile>,
    pub requires: Vec<Condition>,
    pub build_requires: Vec<Condition>,
    pub params: IndexMap<Name, Param>,
    pub env: Using<syntax::Variables>,
    pub pins: syntax::Pins,
    pub containers: IndexMap<Name, Using<syntax::Container>>,
    /// In an order in which each step follows those that it depends on.
    pub steps: IndexMap<Name, Step>,
    pub checks: health::CheckTables,
    pub warnings: Vec<Problem>,
}

pub struct RecipeFile {
    /// From [`Recipe::dir`].
    pub path: PathBuf,
    pub text: String,
}

/// A `[use.NAME]` table.
pub struct Member {
    syntax: Using<syntax::Member>,
    /// The folder of the file that names its recipe, from [`Recipe::dir`].
    pub folder: PathBuf,
}

impl std::ops::Deref for Member {
    type Target = Using<syntax::Member>;
    fn deref(&self) -> &Self::Target {
        &self.syntax
    }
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
    /// The folder of the file that has the step's paths, from [`Recipe::dir`].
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
        let mut recipe = Recipe { name: stem, dir, ..Recipe::default() };

        let texts = read::Texts::new();
        let name = Path::new(absolute.file_name().unwrap_or_default());
        let merged = read::Reader::new(&mut recipe, &texts, shown).read(name, read_text(path)?)?;
        let parse::Parsed { file, mut mistakes, step_keys, mut damaged } =
            parse::parse(merged.table, merged.mistakes)?;
        for (name, error) in recipe.fill(file, step_keys, &texts) {
            // A step that has lost its verb to another mistake needs no second report.
            let path = format!("step.{name}");
            if !damaged.contains(&path) {
                damaged.push(path);
                mistakes.push(error);
            }
        }
        mistakes.extend(check::check(&mut recipe, &damaged));
        let is_whole = |name: &str| !damaged.contains(&format!("check.{name}"));
        mistakes.extend(health::mistakes(&recipe, is_whole));
        let is_empty =
            recipe.steps.is_empty() && recipe.members.is_empty() && recipe.checks.is_empty();
        if is_empty && mistakes.is_empty() {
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

    /// Takes over what the files say. Gives the steps that do not have exactly one verb.
    fn fill(
        &mut self,
        file: syntax::File,
        step_keys: Vec<Vec<Name>>,
        texts: &read::Texts,
    ) -> Vec<(Name, Error)> {
        if let Some(name) = file.name {
            self.name = name.text;
        }
        self.description = file.description.unwrap_or_default();
        self.on_request = file.on_request;
        self.strict = file.strict;
        self.requires = file.requires;
        self.build_requires = file.build_requires;
        self.env = file.env;
        self.pins = file.pins;
        self.checks = file.check;
        self.containers = file.container;
        for (name, param) in file.params {
            let (default, help, choices) = match param {
                OrTable::Plain(default) => (default, None, None),
                OrTable::Table(table, _) => (table.default, table.help, table.choices),
            };
            self.params.insert(name, Param { default, help: help.unwrap_or_default(), choices });
        }

        let folder_of = |place: &Place| {
            let file = &self.files[texts.position(&place.source)];
            file.path.parent().unwrap_or(Path::new("")).to_owned()
        };
        for (name, syntax) in file.members {
            let folder = folder_of(&syntax.recipe.as_ref().unwrap_or(&name).place);
            self.members.insert(name, Member { syntax, folder });
        }
        let mut faulty = Vec::new();
        for ((name, syntax), written) in file.step.into_iter().zip(step_keys) {
            match verbs::verb_of(&name, &written) {
                Ok(verb) => {
                    let with_path = written.iter().find(|key| KEYS_WITH_PATHS.contains(&&***key));
                    let folder = folder_of(&with_path.unwrap_or(&name).place);
                    let (needs, variables) = (Vec::new(), Vec::new());
                    self.steps
                        .insert(name, Step { verb, syntax, written, folder, needs, variables });
                }
                Err(error) => faulty.push((name, error)),
            }
        }
        faulty
    }

    /// Where a path from the recipe's folder is on this machine.
    pub fn locate(&self, path: &Path) -> PathBuf {
        match (&self.builtin_dir, path.strip_prefix(builtin::BESIDE_RECIPE)) {
            (Some(folder), Ok(rest)) => folder.join(rest),
            _ => self.dir.join(path),
        }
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

/// A step has at most one of these, whose paths are relative to the file that has it.
const KEYS_WITH_PATHS: [&str; 4] = ["clone", "files", "download", "inputs"];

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

/// The name under which a step with `mpi = false` sees its task.
pub const TASK: &str = "task";

impl Recipe {
    /// Whether a name is a param, or a variable of the step. Those hide any name that is built in.
    pub fn defines(&self, step: &Step, name: &str) -> bool {
        self.params.contains_key(name) || step.variables.iter().flatten().any(|own| own == name)
    }

    pub fn has_task_in_scope(&self, step: &Step) -> bool {
        step.mpi == Some(false)
    }
}
