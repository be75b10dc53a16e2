//! Finds the recipes that a command line names, and plans them.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use indexmap::IndexMap;

use crate::bundle;
use crate::error::{Context as _, Error, Exit, Result};
use crate::machine::facts::Facts;
use crate::plan::{Context, Plan, Selection};
use crate::recipe::{Recipe, builtin};

/// The values that a recipe is given.
#[derive(Clone, Default, clap::Args)]
pub struct Values {
    /// Give a param a value, read as its default's type
    #[arg(long, value_name = "NAME=VALUE", value_parser = super::assignment)]
    pub set: Vec<(String, String)>,
    /// Use this value in place of a fact of the machine, such as gpu.count=8
    #[arg(long, value_name = "NAME=VALUE", value_parser = super::assignment)]
    pub fact: Vec<(String, String)>,
}

/// Which part of a recipe runs, and how often.
#[derive(Clone, Default, clap::Args)]
pub struct Part {
    /// Only this step, what it needs, and its tables
    #[arg(long, value_name = "STEP", value_delimiter = ',')]
    pub only: Vec<String>,
    /// Execute every run step this many times, whatever its `repeat`
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub repeat: Option<u32>,
}

#[derive(Clone)]
pub struct Loaded {
    pub recipe: Arc<Recipe>,
    /// Its own file, unless it is built in or came in a bundle.
    pub path: Option<PathBuf>,
    /// It came with a folder, and so is left out if it does not fit the machine.
    pub is_optional: bool,
    /// What came with it, if it is from a bundle.
    pub bundle: Option<Arc<bundle::Packed>>,
}

/// What came with those of the recipes that are from bundles.
pub fn bundles(loaded: &[Loaded]) -> crate::exec::Bundles {
    loaded.iter().filter_map(|one| Some((one.recipe.name.clone(), one.bundle.clone()?))).collect()
}

impl Loaded {
    /// The `--set` values that it was bundled with, then those that are `given`, which win.
    pub fn set(&self, given: &[(String, String)]) -> Vec<(String, String)> {
        let bundled = self.bundle.iter().flat_map(|packed| packed.set());
        bundled.chain(given.iter().cloned()).collect()
    }
}

/// Loads recipes. The built-in ones and those of bundles lie in temporary folders for as long as this lives.
#[derive(Default)]
pub struct Library {
    unpacked: OnceLock<Result<tempfile::TempDir>>,
    bundles: Mutex<Vec<tempfile::TempDir>>,
}

impl Library {
    pub fn builtin_folder(&self) -> Result<&Path> {
        let unpack = || {
            let folder =
                tempfile::tempdir().context(|| "cannot unpack the built-in recipes".to_owned())?;
            builtin::unpack(folder.path()).map(|()| folder)
        };
        self.unpacked.get_or_init(unpack).as_ref().map(|folder| folder.path()).map_err(Error::clone)
    }

    pub fn builtin(&self, name: &str) -> Result<Loaded> {
        let file = PathBuf::from(format!("{name}.toml"));
        let recipe = Recipe::load(&self.builtin_folder()?.join(&file), &file)?;
        Ok(Loaded { recipe: Arc::new(recipe), path: None, is_optional: false, bundle: None })
    }

    fn bundle(&self, path: &Path) -> Result<Vec<Loaded>> {
        let folder = tempfile::tempdir().cannot("unpack", path)?;
        let recipes = bundle::open(path, folder.path())?;
        self.bundles.lock().unwrap().push(folder);
        let loaded = |(recipe, packed): (Recipe, bundle::Packed)| Loaded {
            recipe: Arc::new(recipe),
            path: None,
            is_optional: packed.is_optional(),
            bundle: Some(Arc::new(packed)),
        };
        Ok(recipes.into_iter().map(loaded).collect())
    }

    /// One recipe: a file, `BUNDLE/NAME`, else a built-in's name.
    pub fn one(&self, name: &Path) -> Result<Loaded> {
        let text = name.to_string_lossy();
        if builtin::names().contains(&&*text) && !name.is_file() {
            return self.builtin(&text);
        }
        if let Some(file) = name.parent().filter(|file| bundle::is_bundle(file)) {
            let (all, wanted) = (self.bundle(file)?, name.file_name().unwrap_or_default());
            let unknown = || {
                Error::unknown(
                    "recipe",
                    &wanted.to_string_lossy(),
                    all.iter().map(|it| &it.recipe.name),
                )
            };
            let one = all.iter().find(|one| wanted == &*one.recipe.name).ok_or_else(unknown)?;
            return Ok(Loaded { is_optional: false, ..one.clone() });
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
        let recipe = Arc::new(Recipe::load(name, name)?);
        Ok(Loaded {
            path: Some(recipe.dir.join(&recipe.files[0].path)),
            recipe,
            is_optional: false,
            bundle: None,
        })
    }

    /// The recipes of a file, a built-in's name, `all` for every built-in, a folder or a bundle.
    /// Each can fail by itself.
    pub fn each(&self, name: &Path) -> Vec<Result<Loaded>> {
        let optional =
            |loaded: Result<Loaded>| loaded.map(|loaded| Loaded { is_optional: true, ..loaded });
        if name == Path::new("all") && !name.exists() {
            return builtin::names().into_iter().map(|name| optional(self.builtin(name))).collect();
        }
        if bundle::is_bundle(name) {
            let each = |loaded: Vec<Loaded>| loaded.into_iter().map(Ok).collect();
            return self.bundle(name).map_or_else(|error| vec![Err(error)], each);
        }
        let is_builtin = builtin::names().iter().any(|builtin| name.as_os_str() == *builtin);
        let entries =
            std::fs::read_dir(name).into_iter().flatten().flatten().map(|entry| entry.path());
        let is_recipe = |path: &PathBuf| {
            path.extension().is_some_and(|ending| ending == "toml") && path.is_file()
        };
        let mut files: Vec<PathBuf> = entries.filter(is_recipe).collect();
        files.sort();
        if files.is_empty() && name.is_dir() && !is_builtin {
            return vec![Err(Error::usage(format!(
                "{} is a folder with no .toml recipe in it",
                name.display()
            )))];
        } else if files.is_empty() || is_builtin {
            return vec![self.one(name)];
        }
        // A file that another of the folder includes is a part of that one.
        let included: Vec<PathBuf> =
            files.iter().flat_map(|file| crate::recipe::includes_of(file)).collect();
        files.retain(|file| file.canonicalize().is_ok_and(|file| !included.contains(&file)));
        files.iter().map(|file| optional(self.one(file))).collect()
    }

    /// All the recipes that are named, or all of their mistakes.
    pub fn all(&self, names: &[PathBuf]) -> Result<Vec<Loaded>> {
        let (mut loaded, mut errors): (Vec<Loaded>, Vec<Error>) = Default::default();
        for outcome in names.iter().flat_map(|name| self.each(name)) {
            match outcome {
                Ok(one) if loaded.iter().any(|other| other.recipe.name == one.recipe.name) => {
                    errors.push(
                        Error::usage(format!("two recipes have the name `{}`", one.recipe.name))
                            .help("give one another `name`"),
                    );
                }
                Ok(one) => loaded.push(one),
                Err(error) => errors.push(error),
            }
        }
        Error::gather(errors).map(|()| loaded)
    }
}

impl Values {
    /// Refuses a `--set` that names a param of none of the recipes.
    pub fn check(&self, loaded: &[Loaded]) -> Result<()> {
        let params = || loaded.iter().flat_map(|one| one.recipe.params.keys());
        let unknown = self.set.iter().filter(|(name, _)| params().all(|param| param.text != *name));
        Error::gather(unknown.map(|(name, _)| {
            match crate::machine::facts::is_known(name) {
                true => Error::usage(format!("`{name}` is a fact, not a param"))
                    .help("--fact overrides a fact"),
                false => Error::unknown("param", name, params()),
            }
        }))
    }
}

/// The plans of the recipes that fit this machine, and why the others do not.
pub struct Planned {
    pub plans: Vec<(Loaded, Plan)>,
    pub left_out: IndexMap<String, String>,
}

/// `check` is a further test of whether a plan can run here.
pub fn plan(
    mut loaded: Vec<Loaded>,
    facts: &Arc<Facts>,
    values: &Values,
    selection: &Selection,
    check: &dyn Fn(&Plan) -> Result<()>,
) -> Result<Planned> {
    values.check(&loaded)?;
    let steps = || loaded.iter().flat_map(|one| one.recipe.steps.keys());
    let unknown = selection.only.iter().filter(|name| steps().all(|step| step.text != **name));
    Error::gather(unknown.map(|name| Error::unknown("step", name, steps())))?;
    loaded.retain(|one| {
        selection.only.is_empty()
            || selection.only.iter().any(|name| one.recipe.steps.contains_key(name.as_str()))
    });

    let (mut planned, mut errors) =
        (Planned { plans: Vec::new(), left_out: IndexMap::new() }, Vec::new());
    for one in loaded {
        let plan = Context::new(one.recipe.clone(), facts.clone(), &one.set(&values.set))
            .and_then(|context| Plan::new(context, selection));
        let check = |plan: &Plan| {
            one.bundle.iter().try_for_each(|packed| packed.check_covers(plan))?;
            check(plan)
        };
        match plan.and_then(|plan| check(&plan).map(|()| plan)) {
            Ok(plan) => planned.plans.push((one, plan)),
            // GPUs that cannot be asked are a fault of the machine, not a reason to test it less.
            Err(error)
                if error.exit == Exit::Lacking
                    && one.is_optional
                    && !facts.is_probe_failure(&error) =>
            {
                let reasons: Vec<&str> =
                    error.problems.iter().map(|problem| problem.message.as_str()).collect();
                planned.left_out.insert(one.recipe.name.clone(), reasons.join("; "));
            }
            Err(error) if error.exit == Exit::Lacking => {
                errors.push(error.during(format!("{} cannot run here", one.recipe.name)))
            }
            Err(error) => errors.push(error),
        }
    }
    if planned.plans.is_empty() && errors.is_empty() {
        errors.extend(
            planned
                .left_out
                .iter()
                .map(|(name, why)| Error::lacking(format!("{name} cannot run here: {why}"))),
        );
    }
    Error::gather(errors).map(|()| planned)
}
