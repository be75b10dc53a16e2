//! Finds the recipes that a command line names.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::bundle;
use crate::error::{Context as _, Error, Result};
use crate::files::Scratch;
use crate::lock::Mode;
use crate::machine::facts::Facts;
use crate::machine::quiet::{Hold, Quiet};
use crate::plan::Context;
use crate::recipe::{Recipe, builtin, libraries};

#[derive(Clone)]
pub struct Loaded {
    pub recipe: Arc<Recipe>,
    /// Its own file, unless it is built in or came in a bundle.
    pub path: Option<PathBuf>,
    /// It came with a folder or a suite, and so is left out if it does not fit the machine.
    pub is_optional: bool,
    /// What came with it, if it is from a bundle.
    pub bundle: Option<Arc<bundle::Packed>>,
}

/// What came with those of the recipes that are from bundles.
pub fn bundles(loaded: &[Loaded]) -> crate::exec::Bundles {
    loaded.iter().filter_map(|one| Some((one.recipe.name.clone(), one.bundle.clone()?))).collect()
}

impl Loaded {
    /// A recipe that is named by itself, and has no file of its own.
    pub fn new(recipe: Recipe) -> Loaded {
        Loaded { recipe: Arc::new(recipe), path: None, is_optional: false, bundle: None }
    }

    pub fn builtin(name: &str) -> Result<Loaded> {
        builtin::load(name).map(Loaded::new)
    }

    /// What its templates see, with these `--set` values.
    pub fn context(&self, facts: &Arc<Facts>, given: &[(String, String)]) -> Result<Context> {
        let mut context = Context::new(self.recipe.clone(), facts.clone(), &self.set(given))?;
        context.packed_steps = self.bundle.iter().flat_map(|packed| packed.built_steps()).collect();
        Ok(context)
    }

    /// The `--set` values in rising order of rank: those that it was bundled with, those that are
    /// `given` for any recipe, and those given as `RECIPE.NAME`.
    pub fn set(&self, given: &[(String, String)]) -> Vec<(String, String)> {
        let mut given = given.to_vec();
        given.sort_by_key(|(name, _)| name.contains('.'));
        self.bundle.iter().flat_map(|packed| packed.set()).chain(given).collect()
    }

    pub fn is_in_suite(&self) -> bool {
        self.recipe.suites().next().is_some()
    }

    /// What runs when it is named: for a suite, the recipes that it uses.
    pub fn with_members(self) -> Result<Vec<Loaded>> {
        // A bundle holds a suite's members one by one.
        if self.recipe.members.is_empty() || self.bundle.is_some() {
            return Ok(vec![self]);
        }
        let loaded = |recipe: Arc<Recipe>| Loaded {
            path: Some(recipe.path.clone()).filter(|path| !builtin::holds(path)),
            is_optional: self.is_optional || recipe.suite.is_some(),
            bundle: None,
            recipe,
        };
        Ok(self.recipe.clone().with_members()?.into_iter().map(loaded).collect())
    }
}

/// The name of a run of these recipes: that of the only one, or of the suite that they all are in.
pub fn run_name<'a>(recipes: impl Iterator<Item = &'a Recipe>) -> String {
    let mut recipes = Vec::from_iter(recipes);
    // The files of `--checks` give a run no other name.
    let first = recipes.first().copied();
    recipes.retain(|recipe| !recipe.steps.is_empty());
    if recipes.is_empty() {
        recipes.extend(first);
    }
    let count = recipes.len();
    let outermost = recipes.into_iter().filter_map(|recipe| recipe.with_suites().last());
    let names: indexmap::IndexSet<&String> = outermost.map(|recipe| &recipe.name).collect();
    if names.len() == 1 { names[0].clone() } else { format!("{count}-recipes") }
}

/// Whether a recipe, or a suite of one, has `strict = true`.
pub fn any_is_strict(loaded: &[Loaded]) -> bool {
    loaded.iter().flat_map(|one| one.recipe.with_suites()).any(|recipe| recipe.strict)
}

/// What `LIBRARY/NAME` means, unless there is a file, a folder or a built-in recipe of that very name.
fn in_library(name: &Path) -> Result<Option<PathBuf>> {
    if name.exists() || is_builtin(name) { Ok(None) } else { libraries::find(name) }
}

fn is_builtin(name: &Path) -> bool {
    builtin::names().iter().any(|builtin| name.as_os_str() == *builtin)
}

/// Waits until no other `pipe` measures, and tells of that once.
pub fn share_machine(quiet: &Quiet, tell: &dyn Fn(String)) -> Result<Hold> {
    quiet.check()?;
    let told = std::sync::Once::new();
    quiet.hold(Mode::Shared, &|others| told.call_once(|| tell(format!("waiting for {others}"))))
}

/// Loads recipes. Those of bundles lie in temporary folders for as long as this lives.
#[derive(Default)]
pub struct Library {
    bundles: Mutex<Vec<Scratch>>,
    /// What it waits for before it reads a bundle, and what it tells of the wait.
    quiet: Option<(Quiet, fn(String))>,
}

impl Library {
    /// For a command that does work: it reads no bundle while another `pipe` measures.
    pub fn sharing_machine(no_wait: bool, tell: fn(String)) -> Library {
        let quiet = Quiet::new("opening a bundle", no_wait);
        Library { quiet: Some((quiet, tell)), ..Library::default() }
    }

    /// A bundle's recipes, each with what came with it.
    pub fn unpack(&self, path: &Path) -> Result<Vec<(Recipe, bundle::Packed)>> {
        let share = |(quiet, tell): &(Quiet, fn(String))| {
            share_machine(quiet, &|wait| tell(format!("{}: {wait}", path.display())))
        };
        let _hold = self.quiet.as_ref().map(share).transpose()?;
        let folder = Scratch::new().cannot("unpack", path)?;
        let recipes = bundle::open(path, folder.path())?;
        self.bundles.lock().unwrap().push(folder);
        Ok(recipes)
    }

    fn bundle(&self, path: &Path) -> Result<Vec<Loaded>> {
        let loaded = |(recipe, packed): (Recipe, bundle::Packed)| Loaded {
            is_optional: packed.is_optional(),
            bundle: Some(Arc::new(packed)),
            ..Loaded::new(recipe)
        };
        Ok(self.unpack(path)?.into_iter().map(loaded).collect())
    }

    /// One recipe: a file, `BUNDLE/NAME`, `LIBRARY/NAME`, else a built-in's name.
    pub fn one(&self, name: &Path) -> Result<Loaded> {
        let text = name.to_string_lossy();
        if is_builtin(name) && !name.is_file() {
            return Loaded::builtin(&text);
        }
        if let Some(file) = name.parent().filter(|file| bundle::is_bundle(file)) {
            let (all, wanted) = (self.bundle(file)?, name.file_name().unwrap_or_default());
            let names = all.iter().map(|it| &it.recipe.name);
            let unknown = || Error::unknown("recipe", &wanted.to_string_lossy(), names);
            let one = all.iter().find(|one| wanted == &*one.recipe.name).ok_or_else(unknown)?;
            return Ok(Loaded { is_optional: false, ..one.clone() });
        }
        if let Some(file) = in_library(name)?.filter(|path| path.is_file()) {
            let recipe = Recipe::load(&file, name)?;
            return Ok(Loaded { path: Some(recipe.path.clone()), ..Loaded::new(recipe) });
        }
        if !name.exists() {
            let with_ending = PathBuf::from(format!("{text}.toml"));
            return Err(match () {
                _ if with_ending.is_file() => Error::usage(format!("{text} does not exist"))
                    .help(format!("did you mean {text}.toml?")),
                _ if text.contains(['/', '.']) => Error::usage(format!("{text} does not exist")),
                _ => Error::unknown("recipe", &text, builtin::names()),
            });
        }
        if bundle::is_bundle(name) {
            return match self.bundle(name)?.as_slice() {
                [only] => Ok(only.clone()),
                many => Err(Error::usage(format!(
                    "{text} is a bundle of {} recipes, and this command takes one",
                    many.len()
                ))
                .help(format!("name one, as in {text}/{}", many[0].recipe.name))),
            };
        }
        let recipe = Recipe::load(name, name)?;
        Ok(Loaded { path: Some(recipe.dir.join(&recipe.files[0].path)), ..Loaded::new(recipe) })
    }

    /// The recipes of a file, a built-in's name, `all` for every built-in, a folder or a bundle.
    /// Each can fail by itself.
    pub fn each(&self, name: &Path) -> Vec<Result<Loaded>> {
        let optional =
            |loaded: Result<Loaded>| loaded.map(|loaded| Loaded { is_optional: true, ..loaded });
        if name == Path::new("all") && !name.exists() {
            return builtin::names()
                .into_iter()
                .map(|name| optional(Loaded::builtin(name)))
                .collect();
        }
        if bundle::is_bundle(name) {
            let each = |loaded: Vec<Loaded>| loaded.into_iter().map(Ok).collect();
            return self.bundle(name).map_or_else(|error| vec![Err(error)], each);
        }
        if let Some(members) = self.suite_in_bundle(name) {
            return members.into_iter().map(Ok).collect();
        }
        let folder = match in_library(name) {
            Ok(found) => found.filter(|path| path.is_dir()),
            Err(error) => return vec![Err(error)],
        };
        let name = folder.as_deref().unwrap_or(name);
        if is_builtin(name) || !name.is_dir() {
            return vec![self.one(name)];
        }
        let entries =
            std::fs::read_dir(name).into_iter().flatten().flatten().map(|entry| entry.path());
        let is_recipe = |path: &PathBuf| {
            path.extension().is_some_and(|ending| ending == "toml") && path.is_file()
        };
        let mut files: Vec<PathBuf> = entries.filter(is_recipe).collect();
        files.sort();
        if files.is_empty() {
            let message = format!("{} is a folder with no .toml recipe in it", name.display());
            return vec![Err(Error::usage(message))];
        }
        // A file that another of the folder includes is a part of that one.
        let included: Vec<PathBuf> =
            files.iter().flat_map(|file| crate::recipe::includes_of(file)).collect();
        files.retain(|file| file.canonicalize().is_ok_and(|file| !included.contains(&file)));
        files.iter().map(|file| optional(self.one(file))).collect()
    }

    /// For `BUNDLE/SUITE`, the recipes of that suite.
    fn suite_in_bundle(&self, name: &Path) -> Option<Vec<Loaded>> {
        let file = name.parent().filter(|file| bundle::is_bundle(file))?;
        let wanted = name.file_name()?;
        let mut all = self.bundle(file).ok()?;
        all.retain(|one| one.recipe.with_suites().any(|recipe| wanted == &*recipe.name));
        all.iter().any(|one| one.recipe.suites().any(|suite| wanted == &*suite.name)).then_some(all)
    }

    /// What runs for one name. A folder leaves out the recipes that are on request, and those that
    /// its suites run already.
    fn to_run(&self, name: &Path) -> Vec<Result<Loaded>> {
        let mut all = Vec::new();
        for outcome in self.each(name) {
            match outcome {
                Ok(one) if one.is_optional && one.recipe.on_request && one.bundle.is_none() => {}
                other => match other.and_then(Loaded::with_members) {
                    Ok(members) => all.extend(members.into_iter().map(Ok)),
                    Err(error) => all.push(Err(error)),
                },
            }
        }
        if all.is_empty() {
            let error = Error::usage(format!("each recipe in {} is on request", name.display()));
            return vec![Err(error.help("name the one to run"))];
        }
        let members = all.iter().flatten().filter(|one| one.recipe.suite.is_some());
        let in_suites: Vec<PathBuf> = members.map(|one| one.recipe.path.clone()).collect();
        all.retain(|outcome| match outcome {
            Ok(one) => one.recipe.suite.is_some() || !in_suites.contains(&one.recipe.path),
            Err(_) => true,
        });
        all
    }

    /// All the recipes that run for these names, or all of their mistakes.
    pub fn all(&self, names: &[PathBuf]) -> Result<Vec<Loaded>> {
        let (mut loaded, mut errors): (Vec<Loaded>, Vec<Error>) = Default::default();
        for outcome in names.iter().flat_map(|name| self.to_run(name)) {
            match outcome {
                Ok(one) if loaded.iter().any(|other| other.recipe.name == one.recipe.name) => {
                    errors.push(
                        Error::usage(format!("two recipes have the name `{}`", one.recipe.name))
                            .help("give one another `name`, or in a suite another [use.NAME]"),
                    );
                }
                Ok(one) => loaded.push(one),
                Err(error) => errors.push(error),
            }
        }
        Error::gather(errors).map(|()| loaded)
    }
}
