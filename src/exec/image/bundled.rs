//! Saves images for a bundle, and loads them from one.

use std::path::Path;
use std::sync::Arc;

use super::{Prepared, essence};
use crate::bundle::{self, BundlePart, ImageFormat};
use crate::container::{Archive, LocalImage};
use crate::error::{Error, Exit, Result};
use crate::exec::Engine;
use crate::exec::progress::task::Task;
use crate::model::{self, Event};
use crate::plan::Plan;
use crate::plan::action::Container;
use crate::process::{Log, stop};
use crate::recipe::Recipe;
use crate::record::Recorder;

/// If the recipe's bundle has the container's image, makes that the one that this run uses.
pub fn adopt(
    engine: &Engine,
    plan: &Plan,
    container: &Container,
    recorder: &Recorder,
) -> Result<()> {
    let bundle = engine.resolver.bundle(plan.recipe());
    let Some((entry, part)) = bundle.and_then(|it| it.image(container)) else { return Ok(()) };
    let load = || {
        let image = load_image(engine, entry, part).map_err(|error| {
            let error = error.during(format!("cannot load {} from the bundle", entry.name));
            error.with_exit(stop::requested().unwrap_or(Exit::Lacking))
        })?;
        let noted = model::Image {
            name: container.image.clone(),
            runtime: engine.resolver.runtime()?.kind().name().to_owned(),
            id: entry.id.clone(),
            digest: entry.digest.clone(),
            setup_id: entry.setup.as_ref().map(|_| image.id.clone()),
        };
        engine.emit(recorder, Event::Image(noted));
        Ok(Arc::new(Prepared::new(image, &container.image)))
    };
    engine.images.get(essence(container), load).map(drop)
}

fn load_image(engine: &Engine, entry: &bundle::Image, part: &BundlePart) -> Result<LocalImage> {
    let runtime = engine.resolver.runtime()?;
    let archive = Archive {
        name: &entry.name,
        id: &entry.saved_id,
        sha256: &part.sha256,
        format: entry.format,
        copy_to: &|path| part.copy_to(path),
    };
    let store = &engine.resolver.store;
    let find = || runtime.find_loaded(&archive, store);
    if let Some(image) = find()? {
        return Ok(image);
    }
    let task = Task::start(engine, &entry.name, "loading");
    task.make_once(&[&archive.key().id], "loaded from the bundle", find, |_| {
        let image = runtime.load(&archive, store)?;
        image.ok_or_else(|| Error::lacking("it was loaded, but the runtime cannot find it"))
    })
}

/// Gets a container's image ready and writes it to `file`. Gives what a run would record of it,
/// and the ID and format of what was written.
pub fn save(
    engine: &Engine,
    recipe: &Recipe,
    container: &Container,
    file: &Path,
    log: &mut Log,
) -> Result<(model::Image, String, ImageFormat)> {
    if let Some((entry, part)) = engine.resolver.bundle(recipe).and_then(|it| it.image(container)) {
        let (id, digest) = (entry.id.clone(), entry.digest.clone());
        let noted = model::Image { id, digest, ..model::Image::default() };
        return part.copy_to(file).map(|()| (noted, entry.saved_id.clone(), entry.format));
    }
    let (Prepared { image, .. }, noted) = super::pull_and_set_up(engine, &essence(container), log)?;
    let task = Task::start(engine, &container.image, "saving");
    let _hold = task.hold_quiet(crate::lock::Mode::Shared)?;
    let format =
        engine.resolver.runtime()?.save(&image, file, &mut |launch| task.run(&launch, log))?;
    task.succeed("saved");
    Ok((noted, image.id, format))
}
