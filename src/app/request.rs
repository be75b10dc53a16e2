//! A run that is ready to be planned.

use std::path::PathBuf;
use std::sync::Arc;

use super::earlier::Earlier;
use super::library::{self, Loaded};
use crate::error::{Context as _, Problem, Result};
use crate::exec::{Engine, Fetch, Notice, Observer, Replay};
use crate::machine::facts::Facts;
use crate::machine::quiet::Quiet;
use crate::model::{FurtherRound, Options};
use crate::plan::Selection;
use crate::plan::action::Checkout;
use crate::process::Log;
use crate::record::Record;
use crate::secrets;
use crate::store::Store;

#[derive(Default)]
pub struct RunRequest {
    pub loaded: Vec<Loaded>,
    pub options: Options,
    /// The record's folder.
    pub out: Option<PathBuf>,
    /// The table that will be printed, so that a wrong name is refused before anything runs.
    pub table: Option<String>,
    pub replay: Replay,
    /// The record to go on with, in place of a new one.
    pub resumed: Option<Record>,
    /// Present for a retest.
    pub earlier: Option<Earlier>,
    /// On a host of a fleet, all the hosts and its own name.
    pub hosts: Vec<String>,
    pub own_host: Option<String>,
}

impl RunRequest {
    pub fn new(loaded: Vec<Loaded>, options: Options) -> RunRequest {
        RunRequest { loaded, options, ..RunRequest::default() }
    }

    /// Makes it the same run with only the executions of a round.
    pub fn narrow_to(&mut self, round: &FurtherRound) {
        self.loaded.retain(|one| round.has_recipe(&one.recipe.name));
        let recipes = || self.loaded.iter().flat_map(|one| one.recipe.with_suites());
        let options = &mut self.options;
        options.set.retain(|(name, _)| recipes().any(|recipe| recipe.param_set_by(name).is_some()));
        options.only = round.steps.iter().map(|(_, step)| step.clone()).collect();
        // A step may rest on what those before it have done.
        for recipe in self.loaded.iter().map(|one| &one.recipe) {
            for (name, step) in recipe.steps.iter().rev() {
                if options.only.contains(&name.text) {
                    options.only.extend(step.after.iter().map(|earlier| earlier.text.clone()));
                }
            }
        }
        (options.repeat, options.until) = (Some(round.executions), None);
        (options.within, options.rebuild) = (None, false);
    }

    /// Takes the options of an earlier run, whose `--only` may also name steps of recipes that it left out.
    pub fn take_earlier(&mut self, earlier: &Options) {
        self.options.take_earlier(earlier);
        let has_step =
            |name: &str| self.loaded.iter().any(|one| one.recipe.steps.contains_key(name));
        self.options.only.retain(|name| has_step(name));
    }

    /// The options as a record may hold them.
    pub fn recorded_options(&self) -> Options {
        let mut options = self.options.clone();
        for name in
            options.recipes.iter_mut().filter(|it| it.is_file() || it.components().count() > 1)
        {
            *name = std::path::absolute(&name).unwrap_or(name.clone());
        }
        for (name, value) in &mut options.set {
            *value = secrets::mask_value(name, value);
        }
        let placement = &mut options.placement;
        for words in [&mut options.wrap, &mut placement.prelude, &mut placement.sbatch] {
            *words = secrets::mask_words(words);
        }
        options.strict |= library::any_is_strict(&self.loaded);
        options
    }
}

pub fn warn(observer: &dyn Observer, text: String) {
    observer.notice(Notice::Warning(Problem::warning(text)));
}

/// An engine for work on these recipes. `what` names that work to whoever waits for it.
pub fn engine<'a>(
    what: &str,
    loaded: &[Loaded],
    options: &Options,
    observer: &'a dyn Observer,
) -> Result<Engine<'a>> {
    let (facts, quiet) = (Arc::new(Facts::new(&options.fact)?), Quiet::new(what, options.no_wait));
    let mut engine = Engine::new(Store::open()?, quiet, facts, options.clone(), observer);
    engine.resolver.bundles = library::bundles(loaded);
    Ok(engine)
}

/// Fetches outside any run, with a log that is not kept.
pub fn fetching<T>(
    engine: &Engine,
    label: String,
    fetch: impl FnOnce(&mut Fetch) -> Result<T>,
) -> Result<T> {
    let logs = tempfile::tempdir().context(|| "cannot make a temporary folder".to_owned())?;
    engine.resolver.store.prepare()?;
    fetch(&mut Fetch::new(engine, label, Log::new(logs.path().join("log"))))
}

/// The folder in the store that has a library's repository at this revision.
pub fn fetch_library(
    name: &str,
    (url, revision): (&str, &str),
    options: &Options,
    observer: &dyn Observer,
) -> Result<PathBuf> {
    let engine = engine(&format!("the library {name}"), &[], options, observer)?;
    let (url, revision, pin_name) = (url.to_owned(), revision.to_owned(), String::new());
    let checkout = Checkout { url, revision, pinned: None, submodules: true, pin_name };
    let check_out = |fetch: &mut Fetch| fetch.check_out(&checkout, &mut Default::default());
    let folder = fetching(&engine, name.to_owned(), check_out)?.tree.dir;
    folder.canonicalize().cannot("find", &folder)
}

impl From<&Options> for Selection {
    fn from(options: &Options) -> Selection {
        Selection {
            only: options.only.clone(),
            repeat: options.repeat,
            duration: options.duration(),
            image: options.image.clone(),
            ..Selection::default()
        }
    }
}
