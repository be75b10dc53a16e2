//! Saves images for a bundle, and loads them from one. No name is given to an image or taken from one.

use std::path::Path;
use std::sync::Arc;

use super::{Prepared, essence};
use crate::bundle::{self, ImageFormat, Part};
use crate::container::{self, Image, Kind};
use crate::error::{Context, Error, Exit, Result};
use crate::exec::Engine;
use crate::exec::task::Task;
use crate::plan::Plan;
use crate::plan::action::Container;
use crate::process::{Launch, Log, Tool, stop};
use crate::recipe::Recipe;
use crate::record::{self, Event, Recorder};

impl Engine<'_> {
    /// If the recipe's bundle has the container's image, makes that the one that this run uses.
    pub(super) fn adopt_bundled(
        &self,
        plan: &Plan,
        container: &Container,
        recorder: &Recorder,
    ) -> Result<()> {
        let bundle = plan.recipe().bundle.as_ref();
        let Some((entry, part)) = bundle.and_then(|it| it.image(container)) else { return Ok(()) };
        let load = || {
            let image = self.load_image(entry, part).map_err(|error| {
                let error = error.during(format!("cannot load {} from the bundle", entry.name));
                error.with_exit(stop::requested().unwrap_or(Exit::Lacking))
            })?;
            let noted = record::Image {
                name: container.image.clone(),
                runtime: self.runtime()?.kind().name().to_owned(),
                id: entry.id.clone(),
                digest: entry.digest.clone(),
                setup_id: entry.setup.as_ref().map(|_| image.id.clone()),
            };
            self.emit(recorder, Event::Image(noted));
            Ok(Arc::new(Prepared::new(image, &container.image)))
        };
        self.images.get(essence(container), load).map(drop)
    }

    fn load_image(&self, entry: &bundle::Image, part: &Part) -> Result<Image> {
        let (runtime, name) = (self.runtime()?, format!("bundled:{}", part.sha256));
        let (kind, key) = (runtime.kind(), container::pulled_key(&name));
        let find = || match (kind, entry.format) {
            (Kind::Apptainer, _) => runtime.find(&name, &self.store),
            (_, ImageFormat::DockerArchive) => runtime.find(&entry.saved_id, &self.store),
            (_, ImageFormat::Sif) => Err(Error::lacking(format!(
                "Apptainer saved it, and {} cannot read that",
                kind.name()
            ))
            .help("run with --runtime apptainer")),
        };
        if let Some(image) = find()? {
            return Ok(image);
        }
        let task = Task::start(self, &entry.name, "loading");
        let _claim = task.claim(&[&key.id])?;
        if let Some(image) = find()? {
            return Ok(image);
        }
        // In the store, as an image can be larger than /tmp.
        let draft = self.store.draft(&key)?;
        let [archive, sif] = ["image.tar", "image.sif"].map(|name| draft.tree.dir.join(name));
        part.copy_to(if entry.format == ImageFormat::Sif { &sif } else { &archive })?;
        let loaded = if kind == Kind::Apptainer {
            if entry.format == ImageFormat::DockerArchive {
                let source = format!("docker-archive:{}", archive.display());
                Tool::new("apptainer", ["build", &sif.to_string_lossy(), &source]).read()?;
                std::fs::remove_file(&archive).cannot("remove", &archive)?;
            }
            draft.publish(&format!("image {}", entry.name), &[])?;
            name
        } else {
            // Runtimes differ in what they take for an image's ID, so ask this one.
            let said =
                Tool::new(kind.name(), ["load", "--input", &archive.to_string_lossy()]).read()?;
            said.split_whitespace().last().unwrap_or_default().to_owned()
        };
        let image = runtime.find(&loaded, &self.store)?;
        let image = image.ok_or_else(|| Error::lacking("it is absent after it was loaded"))?;
        task.succeed("loaded from the bundle");
        Ok(image)
    }

    /// Gets a container's image ready and writes it to `file`. Gives what a run would record of it,
    /// and the ID and format of what was written.
    pub fn save_image(
        &self,
        recipe: &Recipe,
        container: &Container,
        file: &Path,
        log: &mut Log,
    ) -> Result<(record::Image, String, ImageFormat)> {
        if let Some((entry, part)) = recipe.bundle.as_ref().and_then(|it| it.image(container)) {
            let (id, digest) = (entry.id.clone(), entry.digest.clone());
            let noted = record::Image { id, digest, ..record::Image::default() };
            return part.copy_to(file).map(|()| (noted, entry.saved_id.clone(), entry.format));
        }
        let (Prepared { image, .. }, noted) = self.prepare(&essence(container), log)?;
        let task = Task::start(self, &container.image, "saving");
        let _hold = task.hold_quiet(crate::lock::Mode::Shared)?;
        let (kind, out) = (self.runtime()?.kind(), file.to_string_lossy());
        let mut run = |words: &[&str]| {
            task.run(&Launch::plain(words.iter().map(|word| word.to_string()).collect()), log)
        };
        let format = if kind != Kind::Apptainer {
            run(&[kind.name(), "save", "--output", &out, &image.reference])?;
            ImageFormat::DockerArchive
        } else if Path::new(&image.reference).is_dir() {
            run(&["apptainer", "build", &out, &image.reference])?;
            ImageFormat::Sif
        } else {
            std::fs::copy(&image.reference, file).cannot("write", file)?;
            ImageFormat::Sif
        };
        task.succeed("saved");
        Ok((noted, image.id, format))
    }
}
