//! Finds the recipes that a command line names, and plans them.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use indexmap::IndexMap;

use crate::bundle;
use crate::error::{Context as _, Error, Exit, Result};
use crate::machine::facts::Facts;
use crate::plan::{Context, Plan, Selection};
use crate::recipe::{Recipe, builtin};

/// The values that a recipe is given.
#[derive(Clone, Default, clap::Args)]
pub struct Values {
    /// Give a param a value, read as its default's type. RECIPE.NAME is the param of one recipe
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
    /// Repeat every run step for this long, such as 10m, whatever its `duration`
    #[arg(long, value_name = "DURATION", value_parser = crate::text::parse_duration)]
    pub duration: Option<Duration>,
}

impl Part {
    pub fn selection(self) -> Selection {
        let Part { only, repeat, duration } = self;
        Selection { only, repeat, duration, ..Selection::default() }
    }
}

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
    /// The `--set` values in rising order of rank: those that it was bundled with, those that are
    /// `given` for any recipe, and those given as `RECIPE.NAME`.
    pub fn set(&self, given: &[(String, String)]) -> Vec<(String, String)> {
        let mut given = given.to_vec();
        given.sort_by_key(|(name, _)| name.contains('.'));
        self.bundle.iter().flat_map(|packed| packed.set()).chain(given).collect()
    }

    /// What runs when it is named: for a suite, the recipes that it uses.
    pub fn with_members(self) -> Result<Vec<Loaded>> {
        // A bundle holds a suite's members one by one.
        if self.recipe.members.is_empty() || self.bundle.is_some() {
            return Ok(vec![self]);
        }
        let loaded = |recipe: Arc<Recipe>| Loaded {
            path: Some(recipe.path()).filter(|path| !builtin::holds(path)),
            is_optional: self.is_optional || recipe.suite.is_some(),
            bundle: None,
            recipe,
        };
        Ok(self.recipe.clone().with_members()?.into_iter().map(loaded).collect())
    }
}

/// The name of a run of these recipes: that of the only one, or of the suite that they all are in.
pub fn run_name<'a>(recipes: impl ExactSizeIterator<Item = &'a Recipe>) -> String {
    let count = recipes.len();
    let outermost = recipes.filter_map(|recipe| recipe.with_suites().last());
    let names: indexmap::IndexSet<&String> = outermost.map(|recipe| &recipe.name).collect();
    if names.len() == 1 { names[0].clone() } else { format!("{count}-recipes") }
}

/// Whether a recipe, or a suite of one, has `strict = true`.
pub fn any_is_strict(loaded: &[Loaded]) -> bool {
    loaded.iter().flat_map(|one| one.recipe.with_suites()).any(|recipe| recipe.strict)
}

/// Loads recipes. Those of bundles lie in temporary folders for as long as this lives.
#[derive(Default)]
pub struct Library {
    bundles: Mutex<Vec<tempfile::TempDir>>,
}

impl Library {
    pub fn builtin(&self, name: &str) -> Result<Loaded> {
        let recipe = builtin::load(name)?;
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
        if let Some(members) = self.suite_in_bundle(name) {
            return members.into_iter().map(Ok).collect();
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
        let in_suites: Vec<PathBuf> = members.map(|one| one.recipe.path()).collect();
        all.retain(|outcome| match outcome {
            Ok(one) => one.recipe.suite.is_some() || !in_suites.contains(&one.recipe.path()),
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

impl Values {
    /// Refuses a `--set` that names a param of none of the recipes.
    pub fn check(&self, loaded: &[Loaded]) -> Result<()> {
        let recipes: Vec<&Recipe> =
            loaded.iter().flat_map(|one| one.recipe.with_suites()).collect();
        let is_unknown =
            |name: &&String| recipes.iter().all(|recipe| recipe.param_set_by(name).is_none());
        let unknown = self.set.iter().map(|(name, _)| name).filter(is_unknown);
        Error::gather(unknown.map(|name| unknown_param(name, &recipes)))
    }
}

fn unknown_param(written: &str, recipes: &[&Recipe]) -> Error {
    if crate::machine::facts::is_known(written) {
        return Error::usage(format!("`{written}` is a fact, not a param"))
            .help("--fact overrides a fact");
    }
    let Some((owner, name)) = written.rsplit_once('.') else {
        return Error::unknown(
            "param",
            written,
            recipes.iter().flat_map(|recipe| recipe.params.keys()),
        );
    };
    let error = match recipes.iter().find(|recipe| recipe.name == owner) {
        Some(recipe) => Error::unknown("param", name, recipe.params.keys()),
        None => Error::unknown("recipe", owner, recipes.iter().map(|recipe| &recipe.name)),
    };
    error.during(format!("--set {written}"))
}

/// The plans of the recipes that fit this machine, and why the others do not.
pub struct Planned {
    pub plans: Vec<(Loaded, Plan)>,
    pub left_out: IndexMap<String, String>,
    pub members: IndexMap<String, crate::model::Membership>,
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

    let mut planned =
        Planned { plans: Vec::new(), left_out: IndexMap::new(), members: IndexMap::new() };
    let mut errors = Vec::new();
    for one in loaded {
        let context = Context::new(one.recipe.clone(), facts.clone(), &one.set(&values.set));
        let plan = context.and_then(|context| {
            if let Some(membership) = context.membership()? {
                planned.members.insert(one.recipe.name.clone(), membership);
            }
            context.check_suites()?;
            Plan::new(context, selection)
        });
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
