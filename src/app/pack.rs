//! Packs recipes and what they need into a bundle.

use std::path::Path;
use std::sync::Arc;

use super::library::{self, Loaded};
use super::planning::Values;
use crate::error::{Error, Problem, Result};
use crate::exec::pack::Contents;
use crate::exec::{Engine, Notice, Observer};
use crate::machine::facts::Facts;
use crate::machine::quiet::Quiet;
use crate::model::Options;
use crate::store::Store;
use crate::{bundle, secrets};

/// How to bundle.
#[derive(Clone, Copy, Default)]
pub struct Packing {
    pub with_images: bool,
    pub is_locked: bool,
}

pub struct PackRequest<'a> {
    pub loaded: &'a [Loaded],
    pub packing: Packing,
    /// Portable builds are made and packed too.
    pub with_builds: bool,
    pub options: Options,
    pub out: &'a Path,
}

pub struct Written {
    /// A line for each thing in the bundle.
    pub contents: Vec<String>,
    /// What it lacks that a run may need.
    pub warnings: Vec<String>,
}

pub fn write(request: PackRequest, observer: &dyn Observer) -> Result<Written> {
    let PackRequest { loaded, packing, with_builds, options, out } = request;
    let values = Values::from(&options);
    check_target(out)?;
    let facts = Arc::new(Facts::new(&values.fact)?);
    let quiet = Quiet::new("bundle", false);
    let mut engine = Engine::new(Store::open()?, quiet, facts, (&options).into(), observer);
    engine.resolver.bundles = library::bundles(loaded);
    let mut contents = gather(&engine, loaded, &values, packing)?;
    let mut warnings = if with_builds { contents.add_builds()? } else { Vec::new() };
    contents.check_for_secrets()?;
    let contents = contents.write(out)?;
    for recipe in loaded.iter().map(|one| &one.recipe) {
        if !packing.with_images && recipe.steps.values().any(|step| step.container().is_some()) {
            warnings.push(format!("{} can use an image, which only --images packs", recipe.name));
        }
    }
    for (name, value) in &values.set {
        if secrets::mask_value(name, value) != *value {
            warnings.push(format!(
                "the bundle does not keep the secret in `{name}`; if a step needs it, give it to `pipe run`"
            ));
        }
    }
    Ok(Written { contents, warnings })
}

/// Fetches all that the recipes need on any machine that they fit.
pub fn gather<'a>(
    engine: &'a Engine<'a>,
    loaded: &[Loaded],
    values: &Values,
    packing: Packing,
) -> Result<Contents<'a>> {
    values.check(loaded)?;
    let mut all_needs = Vec::new();
    for one in loaded {
        let (recipe, set) = (&one.recipe, one.set(&values.set));
        let (facts, with_images) = (&engine.resolver.facts, packing.with_images);
        let needs = bundle::needs(recipe, facts, &values.fact, &set, one.is_optional, with_images)
            .map_err(|error| error.during(format!("cannot bundle {}", recipe.name)))?;
        for warning in &needs.warnings {
            let warning = Problem::warning(format!("{}: {warning}", recipe.name));
            engine.observer.notice(Notice::Warning(warning));
        }
        if packing.is_locked {
            needs.sources.iter().chain(&needs.contained).try_for_each(super::pin::check_locked)?;
        }
        all_needs.push(needs);
    }
    Contents::gather(engine, all_needs)
}

/// Refuses, before any work is done, to write over what is not a bundle.
fn check_target(out: &Path) -> Result<()> {
    let folder = out.parent().filter(|folder| !folder.as_os_str().is_empty());
    match folder {
        Some(folder) if !folder.is_dir() => {
            Err(Error::usage(format!("there is no folder {}", folder.display())))
        }
        _ if !bundle::is_replaceable(out) => {
            Err(Error::usage(format!("{} exists and is not a bundle", out.display()))
                .help("give -o the name of a new file"))
        }
        _ => Ok(()),
    }
}
