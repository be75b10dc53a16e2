//! Packs recipes and what they need into a bundle.

use std::path::Path;

use super::library::Loaded;
use super::report::check_target;
use super::{planning, request};
use crate::error::Result;
use crate::exec::pack::Contents;
use crate::exec::{Engine, Observer};
use crate::model::Options;
use crate::{bundle, secrets};

pub struct PackRequest<'a> {
    pub loaded: &'a [Loaded],
    pub with_images: bool,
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
    let PackRequest { loaded, with_images, with_builds, options, out } = request;
    check_target(out, bundle::is_replaceable(out), "a bundle")?;
    let engine = request::engine("bundle", loaded, &options, observer)?;
    let mut contents = gather(&engine, loaded, &options, with_images)?;
    let mut warnings = if with_builds { contents.add_builds()? } else { Vec::new() };
    contents.check_for_secrets()?;
    let contents = contents.write(out)?;
    for recipe in loaded.iter().map(|one| &one.recipe) {
        if !with_images && recipe.steps.values().any(|step| step.container().is_some()) {
            warnings.push(format!("{} can use an image, which only --images packs", recipe.name));
        }
    }
    for (name, value) in &options.set {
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
    options: &Options,
    with_images: bool,
) -> Result<Contents<'a>> {
    planning::check_set(&options.set, loaded)?;
    let mut all_needs = Vec::new();
    for one in loaded {
        let (recipe, set) = (&one.recipe, one.set(&options.set));
        let facts = &engine.resolver.facts;
        let needs = bundle::needs(recipe, facts, &options.fact, &set, one.is_optional, with_images)
            .map_err(|error| error.during(format!("cannot bundle {}", recipe.name)))?;
        for warning in &needs.warnings {
            request::warn(engine.observer, format!("{}: {warning}", recipe.name));
        }
        if options.locked {
            needs.sources.iter().chain(&needs.contained).try_for_each(super::pin::check_locked)?;
        }
        all_needs.push(needs);
    }
    Contents::gather(engine, all_needs)
}
