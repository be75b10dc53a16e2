//! Recipes: from TOML files to a checked description of steps, with no look at the machine.

pub mod builtin;
mod check;
mod check_derived;
mod check_table;
mod checker;
pub mod columns;
pub mod health;
pub mod keys;
pub mod libraries;
mod lint;
mod merge;
mod one_file;
mod order;
mod parse;
mod read;
mod read_step;
mod reading;
mod schema;
pub mod setting;
mod spec;
mod step;
mod suite;
mod sweep;
pub mod syntax;
mod table;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;

use crate::error::{Error, Problem, Result};
use crate::limits;
use crate::model::inventory::Requirement;
use crate::template::Use;
pub use parse::read_text;
pub use schema::schema;
use setting::{Condition, Dynamic, Name, OrTable, Using};
pub use step::{Builder, Step, Verb, zipped};
pub use sweep::sweep_rows;
pub use table::TableStep;

/// A recipe with its base and its includes merged in.
#[derive(Default)]
pub struct Recipe {
    pub name: String,
    pub description: String,
    /// The recipe's own file, from the root.
    pub path: PathBuf,
    /// The folder of that file. For a record's copy, it may be the folder of the original.
    pub dir: PathBuf,
    /// Where the built-in recipes and the libraries that it draws on lie, by the folder in which they
    /// are taken to lie beside it. See [`Recipe::locate`].
    pub borrowed: IndexMap<PathBuf, PathBuf>,
    pub on_request: bool,
    pub strict: bool,
    pub uniform: bool,
    /// The recipes that it uses, if it is a suite.
    pub members: IndexMap<Name, Using<syntax::Member>>,
    /// The suite in which it is the member of its name.
    pub suite: Option<Arc<Recipe>>,
    /// The recipe's own file first, then those that it extends and includes.
    pub files: Vec<RecipeFile>,
    pub requires: Vec<Condition>,
    pub build_requires: Vec<Condition>,
    /// With the named values of `[let]`.
    pub params: IndexMap<Name, Param>,
    pub env: Using<syntax::Variables>,
    pub pins: syntax::Pins,
    pub containers: IndexMap<Name, Using<syntax::Container>>,
    /// In an order in which each step follows those that it depends on.
    pub steps: IndexMap<Name, Step>,
    pub checks: health::CheckTables,
    pub spec: Vec<Requirement>,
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
    pub secret: Option<bool>,
    /// It is from `[let]`, and nothing sets it.
    pub is_fixed: bool,
}

impl Param {
    fn read(written: OrTable<syntax::ParamTable>) -> Result<Param> {
        let (table, place) = match written {
            OrTable::Table(table, place) => (*table, place),
            OrTable::Plain(default) => return Ok(Param::plain(default)),
        };
        let default = match (table.default, &table.cases) {
            (Some(default), None) => default,
            (None, Some(cases)) => setting::read_cases(cases)?,
            _ => return Err(Error::usage("a param needs either `default` or `cases`").at(&place)),
        };
        let help = table.help.unwrap_or_default();
        Ok(Param { help, choices: table.choices, secret: table.secret, ..Param::plain(default) })
    }

    fn plain(default: Dynamic) -> Param {
        Param { default, help: String::new(), choices: None, secret: None, is_fixed: false }
    }

    /// What messages call it.
    pub fn kind(&self) -> &'static str {
        if self.is_fixed { "named value" } else { "param" }
    }
}

impl Recipe {
    /// Reads and checks the recipe at `path`, which messages call `shown`.
    pub fn load(path: &Path, shown: &Path) -> Result<Recipe> {
        let absolute = std::fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let dir = absolute.parent().unwrap_or(Path::new("/")).to_owned();
        let mut recipe = Recipe { name: stem, path: absolute.clone(), dir, ..Recipe::default() };

        let name = Path::new(absolute.file_name().unwrap_or_default());
        let parse::Mistakes { errors: mut mistakes, damaged } =
            reading::one_recipe(|| recipe.read_files(name, read_text(path)?, shown))?;
        mistakes.extend(check::check(&mut recipe, &damaged));
        let is_whole = |name: &str| !damaged.contains(&format!("check.{name}"));
        mistakes.extend(health::mistakes(&recipe, is_whole));
        let is_empty =
            recipe.steps.is_empty() && recipe.members.is_empty() && !recipe.judges_hosts();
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

    /// Takes over what the file `name`, which has this text, and the files that it names say.
    fn read_files(&mut self, name: &Path, text: String, shown: &Path) -> Result<parse::Mistakes> {
        let texts = read::Texts::new();
        let mut mistakes = parse::Mistakes::default();
        let mut table = read::merged(self, &texts, name, text, shown, &mut mistakes.errors)?;
        let Some(file) = mistakes.read::<syntax::File>(&mut table, &[]) else {
            Error::gather(mistakes.errors)?;
            return Err(Error::usage(format!("{} is not a recipe", shown.display())));
        };
        if let Some(name) = file.name {
            self.name = name.text;
        }
        self.description = file.description.unwrap_or_default();
        self.on_request = file.on_request;
        self.strict = file.strict;
        self.uniform = file.uniform;
        let (spec, errors): (_, Vec<_>) = spec::read(&file.spec).partition_result();
        self.spec = spec;
        mistakes.errors.extend(errors);
        self.requires = file.requires;
        self.build_requires = file.build_requires;
        self.env = file.env;
        self.pins = file.pins;
        self.checks = file.check;
        self.containers = file.container;
        self.read_params(file.params, file.named, &mut mistakes);
        self.members = file.members;
        for (name, member) in &mut self.members {
            member.inner.folder = reading::folder_of(&member.recipe.as_ref().unwrap_or(name).place);
        }
        for name in file.step.into_keys() {
            let keys = table["step"].get_ref().get(&*name).and_then(|it| it.get_ref().as_table());
            let keys = keys.cloned().unwrap_or_default();
            if let Some(step) = read_step::read_step(&name, &keys, &mut mistakes) {
                self.steps.insert(name, step);
            }
        }
        self.borrow_files()?;
        Ok(mistakes)
    }

    fn read_params(
        &mut self,
        params: IndexMap<Name, OrTable<syntax::ParamTable>>,
        named: IndexMap<Name, Dynamic>,
        mistakes: &mut parse::Mistakes,
    ) {
        for (name, written) in params {
            match Param::read(written) {
                Ok(param) => {
                    if param.secret == Some(true) {
                        crate::secrets::declare_secret(&name);
                    }
                    self.params.insert(name, param);
                }
                Err(error) => {
                    // The key that it lacks may have been taken out for another mistake.
                    let path = format!("params.{name}");
                    mistakes.errors.extend((!mistakes.damaged.contains(&path)).then_some(error));
                    mistakes.damaged.push(path);
                }
            }
        }
        for (name, value) in named {
            let file_of = |name: &Name| reading::file_of(&name.place);
            // As with any key, the file that draws on another has the last word.
            match self.params.get_key_value(&name).map(|(param, _)| param) {
                Some(param) if file_of(param) < file_of(&name) => {}
                Some(param) if file_of(param) == file_of(&name) => {
                    let at = param.place.location();
                    let message = format!("the name `{name}` is taken by the param at {at}");
                    mistakes.errors.push(Error::usage(message).at(&name.place));
                }
                _ => {
                    drop(self.params.insert(name, Param { is_fixed: true, ..Param::plain(value) }))
                }
            }
        }
    }

    /// Whether it has checks or a spec of its own.
    pub fn judges_hosts(&self) -> bool {
        !self.checks.is_empty() || !self.spec.is_empty() || self.uniform
    }

    /// The params that `--set` and suites can change.
    pub fn settable(&self) -> impl Iterator<Item = (&Name, &Param)> {
        self.params.iter().filter(|(_, param)| !param.is_fixed)
    }

    pub fn can_set(&self, name: &str) -> bool {
        self.params.get(name).is_some_and(|param| !param.is_fixed)
    }

    /// Where a path from the recipe's folder is on this machine.
    pub fn locate(&self, path: &Path) -> PathBuf {
        let mut borrowed = self.borrowed.iter();
        let found =
            borrowed.find_map(|(beside, real)| Some(real.join(path.strip_prefix(beside).ok()?)));
        found.unwrap_or_else(|| self.dir.join(path))
    }

    /// All that a step's templates use, with those of `[env]` and its container.
    pub fn uses_of<'a>(&'a self, step: &'a Step) -> impl Iterator<Item = &'a Use> {
        let containers = self.containers.iter().filter(|(name, _)| {
            step.container().is_some_and(|setting| match setting.fixed() {
                Some(chosen) => chosen.as_deref() == Some(name),
                None => true,
            })
        });
        let shared = self.env.uses.iter().filter(|_| step.job().is_some());
        step.uses.iter().chain(shared).chain(containers.flat_map(|(_, container)| &container.uses))
    }

    /// Whether a name is a param, or a variable of the step. Those hide any name that is built in.
    pub fn defines(&self, step: &Step, name: &str) -> bool {
        self.params.contains_key(name) || step.has_variable(name)
    }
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

/// The name under which a step with `mpi = false` sees its task.
pub const TASK: &str = "task";
