//! Makes the request that runs a record again from its own folder.

use std::path::Path;

use super::library::Loaded;
use super::planning::Assignments;
use super::request::{RunRequest, warn};
use super::{masked, resume};
use crate::bundle::Packed;
use crate::error::{Error, Result};
use crate::exec::Observer;
use crate::model::{self, Options, Placement};
use crate::recipe::Recipe;
use crate::record::{Record, snapshot};
use crate::template::{Ref, shell};
use crate::{files, text};

/// `given` has what the command line changes, and `bundle` is a bundle with the run's sources.
pub fn request(
    whole: &Record,
    given: Options,
    mut bundle: Option<Vec<(Recipe, Packed)>>,
    observer: &dyn Observer,
) -> Result<RunRequest> {
    let old = part_to_repeat(whole)?;
    let set = given.set.clone();
    let mut loaded = Vec::new();
    for recipe in &old.run.recipes {
        let packed = bundle.as_mut().map(|bundle| take_packed(bundle, &recipe.name, &old.run));
        let packed = packed.transpose()?;
        // A host had its recipes from a bundle, so only the fleet's own record says where they were.
        let in_whole = whole.run.recipes.iter().find(|it| it.name == recipe.name);
        let path = in_whole.and_then(|it| it.path.clone());
        loaded.push(load(old, &model::Recipe { path, ..recipe.clone() }, &set, packed, observer)?);
    }
    let mut request = RunRequest::new(loaded, given);
    let mut recorded = whole.run.options.clone();
    recorded.runtime.take_if(|kind| which::which(kind.name()).is_err());
    request.take_earlier(&recorded);
    let options = &mut request.options;
    options.wrap = masked::wrapper(&recorded.wrap, &options.wrap)?;
    options.set = resume::explicit_params(old, &request.loaded, set)?;
    request.replay = masked::replay(old, &request.loaded, options.no_wait)?;
    if let Placement { hosts: None, slurm: false, kubernetes: false, .. } = options.placement {
        warn_of_surroundings(&old.run, observer);
    }
    Ok(request)
}

/// The record itself, or for a fleet that of the host that has run the most.
fn part_to_repeat(record: &Record) -> Result<&Record> {
    let refuse = |why: &str| Error::usage(format!("cannot reproduce {}: {why}", record.name()));
    if record.is_live {
        return Err(refuse("it is still running"));
    } else if record.is_of_fleet() {
        let hosts = record.hosts.iter().rev().filter_map(|host| host.record.as_ref());
        let complete = hosts.filter(|host| !host.is_incomplete());
        let fullest = complete
            .max_by_key(|host| (host.run.recipes.len(), host.run.failures().next().is_none()));
        return fullest.ok_or_else(|| refuse("none of its hosts has a complete record"));
    } else if record.is_incomplete() {
        let folder = shell::quote(&files::shown(&record.folder)).to_string();
        return Err(refuse("it is incomplete, so it may not name all that it would have used")
            .help(format!("`pipe run --resume {folder}` completes it")));
    }
    Ok(record)
}

fn take_packed(bundle: &mut Vec<(Recipe, Packed)>, name: &str, run: &model::Run) -> Result<Packed> {
    let Some(position) = bundle.iter().position(|(recipe, _)| recipe.name == name) else {
        return Err(Error::usage(format!("the bundle has no recipe `{name}`")));
    };
    let (_, mut packed) = bundle.remove(position);
    packed.narrow_to(run)?;
    Ok(packed)
}

/// The record's copy of a recipe.
fn load(
    record: &Record,
    old: &model::Recipe,
    set: &Assignments,
    packed: Option<Packed>,
    observer: &dyn Observer,
) -> Result<Loaded> {
    let copy = record.folder.join(&old.copy);
    let mut recipe = Recipe::load(&copy, Path::new(&files::shown(&copy)))
        .map_err(|error| error.during(format!("cannot reproduce {}", record.name())))?;
    recipe.name.clone_from(&old.name);
    recipe.put_in(snapshot::load_suites(&old.suites, &record.folder)?);
    let caution = |text: String| warn(observer, format!("{}: {text}", old.name));
    if snapshot::hash(&recipe) != old.hash {
        masked::check_recipe(&recipe, old, set)?;
        caution(
            "the record's copy is not the text that ran: it was edited, or held a secret".into(),
        );
    }
    // What a recipe reaches by a path, other than by `files`, is not in the record.
    let home =
        old.path.as_ref().and_then(|path| Path::new(path).parent()).filter(|dir| dir.is_dir());
    if reads_its_folder(&recipe) {
        let files = "the files that it reads from its own folder are not in the record";
        caution(match home {
            Some(home) => format!("{files}, so those now in {} are used", home.display()),
            None => format!("{files}. A `files` step would have kept them"),
        });
    }
    recipe.dir = home.map_or(recipe.dir, Path::to_owned);
    if let Some(packed) = &packed {
        packed.pin(&mut recipe);
    }
    // Of several, one that does not fit here is left out, and its rows count as gone.
    Ok(Loaded {
        is_optional: record.run.recipes.len() > 1,
        bundle: packed.map(Into::into),
        ..Loaded::new(recipe)
    })
}

fn reads_its_folder(recipe: &Recipe) -> bool {
    let of_steps = recipe.steps.values().flat_map(|step| recipe.uses_of(step).cloned());
    let of_params = recipe.params.values().flat_map(|param| param.default.uses()).cloned();
    of_steps.chain(of_params).any(|used| used.target == Ref::RecipeDir)
}

/// Says before a long run what the user can still put right.
fn warn_of_surroundings(old: &model::Run, observer: &dyn Observer) {
    let now = crate::exec::performance_variables();
    let names: indexmap::IndexSet<&String> = old.variables.keys().chain(now.keys()).collect();
    for name in names.into_iter().filter(|name| old.variables.get(*name) != now.get(*name)) {
        let [was, is] = [&old.variables, &now].map(|all| {
            all.get(name)
                .map_or("unset".to_owned(), |value| format!("`{}`", text::shorten(value, 60)))
        });
        warn(observer, format!("${name} was {was} in that run, and is {is} here"));
    }
    for (name, value) in &old.options.fact {
        warn(
            observer,
            format!(
                "that run had --fact {name}={value}, which holds here too unless you give another"
            ),
        );
    }
}
