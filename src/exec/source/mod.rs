//! Makes the tree of a `clone`, `files` or `download` step.

pub mod fetch;

use std::path::{Path, PathBuf};

use super::progress::task::Notice;
use super::{Engine, Fetch, Made, Resolver, Settled, Work};
use crate::error::Result;
use crate::lock::Mode;
use crate::machine::quiet::Hold;
use crate::model::{self, Event, StepId};
use crate::plan::action::Checkout;
use crate::plan::{Action, NodeId, Plan};
use crate::process::{Log, stop};
use crate::secrets::{self, Finder};
use crate::{bundle, record};

pub fn make(work: &Work, node: NodeId) -> Settled {
    let (engine, id) = (work.engine, work.id(node));
    let log = Log::new(work.log_path(&format!("{}.log", id.file_stem())));
    let mut fetch = Fetch { engine, label: id.label(), log };
    let mut source = model::Source { id, ..model::Source::default() };
    let made = work.action(node, 1).and_then(|action| match action {
        _ if let Some(packed) = engine.packed(work.plan, &action, &source.id) => {
            (source.location, source.commit) = (packed.url.to_owned(), packed.commit.clone());
            match &action {
                Action::Clone(checkout) => source.revision = Some(checkout.revision.clone()),
                Action::Download(file) => source.content = Some(file.sha256.clone()),
                _ => {}
            }
            fetch.unpack(packed)
        }
        Action::Clone(checkout) => {
            source.location = secrets::mask(&checkout.url);
            source.revision = Some(checkout.revision.clone());
            let made = fetch.clone(&engine.checkout(&checkout, &source.id))?;
            source.commit.clone_from(&made.commit);
            Ok(made)
        }
        Action::Download(file) => {
            (source.location, source.content) =
                (secrets::mask(&file.url), Some(file.sha256.clone()));
            Ok(Made { tree: fetch.download(&file)?, commit: None })
        }
        Action::Files(path) => {
            source.location = path.display().to_string();
            let (found, is_sifted) = engine.files_path(work.plan, &path, &source.id);
            let (tree, content) = fetch.files(&found, is_sifted)?;
            let (record, finder) = (&work.recorder.folder, Finder::for_logs());
            let _hold = engine.share_machine(&fetch.label)?;
            let copy = work.snapshot.add_files(
                &path,
                found.is_dir(),
                &tree.dir,
                record,
                finder.as_ref(),
            )?;
            (source.content, source.copy) = (Some(content), Some(copy.display().to_string()));
            Ok(Made { tree, commit: None })
        }
        _ => unreachable!("the node is a source"),
    });
    let logs = Vec::from_iter((!fetch.log.is_empty()).then_some(fetch.log.path));
    source.log = logs.first().map(|path| work.recorder.relative(path));
    source.failure = made.as_ref().err().map(|error| work.report(node, error, None, &logs));
    let is_known = work
        .recorder
        .with_run(|run| made.is_ok() && run.sources.iter().any(|old| old.id == source.id));
    if !is_known && (made.is_ok() || stop::requested().is_none()) {
        work.emit(Event::Source(source));
    }
    made.map_or_else(|_| work.failed(node), Settled::Made)
}

impl Engine<'_> {
    /// Waits until nothing is being measured, before work such as hashing that has no task of its own.
    pub fn share_machine(&self, label: &str) -> Result<Hold> {
        let has_told = std::cell::Cell::new(false);
        self.quiet.hold(Mode::Shared, &|others| {
            if !has_told.replace(true) {
                self.observer.notice(Notice::Message(&format!("{label}: waiting for {others}")));
            }
        })
    }
}

impl Resolver {
    /// A checkout, held to the commit of the run that is replayed.
    pub fn checkout(&self, checkout: &Checkout, id: &StepId) -> Checkout {
        let earlier = self
            .replay
            .source(id)
            .filter(|earlier| earlier.revision.as_ref() == Some(&checkout.revision));
        let Some(earlier) = earlier else { return checkout.clone() };
        // A path is relative to the recipe, whose copy lies elsewhere.
        let has_moved = checkout.url.starts_with('/') && !Path::new(&checkout.url).exists();
        let url = if has_moved { &earlier.location } else { &checkout.url }.clone();
        Checkout { url, pinned: earlier.commit.clone(), ..checkout.clone() }
    }

    /// A source's tree in the recipe's bundle, unless the run that is replayed had another commit.
    pub fn packed(&self, plan: &Plan, action: &Action, id: &StepId) -> Option<bundle::Source<'_>> {
        let packed = self.bundle(plan.recipe())?.source(action)?;
        self.replay.source(id).is_none_or(|old| old.commit == packed.commit).then_some(packed)
    }

    /// Where the files of a `files` step are, and whether they are a record's or a bundle's copy.
    pub fn files_path(&self, plan: &Plan, path: &Path, id: &StepId) -> (PathBuf, bool) {
        let packed = || self.bundle(plan.recipe())?.files(path, plan.recipe());
        // `{{ recipe.dir }}/NAME` is the same path, though the recipe's copy lies elsewhere.
        let is_same = |old: &Path| {
            old == path || path.strip_prefix(&plan.recipe().dir).is_ok_and(|it| old.ends_with(it))
        };
        let earlier =
            self.replay.source(id).filter(|earlier| is_same(Path::new(&earlier.location)));
        match earlier.and_then(|earlier| earlier.copy.as_ref()) {
            Some(copy) => (self.replay.folder.join(copy), true),
            None if let Some(copy) = packed() => (copy, true),
            None => (plan.recipe().locate(path), record::snapshot::is_copy(&plan.recipe().dir)),
        }
    }
}
