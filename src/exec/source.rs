//! Makes the tree of a `clone`, `files` or `download` step.

use std::path::{Path, PathBuf};

use super::task::{Activity, Notice, Task};
use super::{Engine, Made, Resolver, Settled, Work};
use crate::error::{Error, Result};
use crate::lock::Mode;
use crate::machine::quiet::Hold;
use crate::plan::action::{Checkout, Download};
use crate::plan::{Action, NodeId, Plan};
use crate::process::{Log, stop};
use crate::record::{self, Event, StepId};
use crate::store::git::{self, Mirror};
use crate::store::key::Key;
use crate::store::local::Listing;
use crate::store::runner::Runner;
use crate::store::{Found, Tree, download};
use crate::{bundle, files, secrets};

pub(super) fn make(work: &Work, node: NodeId) -> Settled {
    let (engine, id) = (work.engine, work.id(node));
    let log = Log::new(work.log_path(&format!("{}.log", id.file_stem())));
    let mut fetch = Fetch { engine, label: id.label(), log };
    let mut source = record::Source { id, ..record::Source::default() };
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
            let copy =
                work.snapshot.add_files(&path, found.is_dir(), &tree.dir, &work.recorder.folder)?;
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
    pub(super) fn share_machine(&self, label: &str) -> Result<Hold> {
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
    pub(super) fn checkout(&self, checkout: &Checkout, id: &StepId) -> Checkout {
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
    pub(super) fn packed(
        &self,
        plan: &Plan,
        action: &Action,
        id: &StepId,
    ) -> Option<bundle::Source<'_>> {
        let packed = self.bundle(plan.recipe())?.source(action)?;
        self.replay.source(id).is_none_or(|old| old.commit == packed.commit).then_some(packed)
    }

    /// Where the files of a `files` step are, and whether they are a record's or a bundle's copy.
    pub(super) fn files_path(&self, plan: &Plan, path: &Path, id: &StepId) -> (PathBuf, bool) {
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
            None => (plan.recipe().dir.join(path), record::snapshot::is_copy(&plan.recipe().dir)),
        }
    }
}

pub(super) fn files_key(content: &str) -> Key {
    Key::of(&[("files", content)])
}

/// Gets sources into the store, with git's and curl's output in `log`.
pub struct Fetch<'a> {
    pub engine: &'a Engine<'a>,
    pub label: String,
    pub log: Log,
}

impl Fetch<'_> {
    /// The tree of `key`, which `fill` makes in an empty folder unless the store has it. `also` is a
    /// further entry of the store that `fill` works on.
    fn tree(
        &mut self,
        key: &Key,
        also: Option<&str>,
        doing: [&str; 2],
        fill: &dyn Fn(&Path, Runner) -> Result<()>,
    ) -> Result<Tree> {
        let store = &self.engine.store;
        let reason = match store.find(&key.id)? {
            Found::Ready(tree) => {
                self.engine.observer.notice(Notice::Cached { label: &self.label });
                return Ok(tree);
            }
            Found::Spoilt(fault) => Some(fault),
            Found::Absent => None,
        };
        let activity = match reason {
            Some(reason) => Activity::again(format!("{} again", doing[0]), reason),
            None => doing[0].into(),
        };
        let task = Task::start(self.engine, &self.label, activity);
        let _claim = task.claim(&Vec::from_iter([key.id.as_str()].into_iter().chain(also)))?;
        let tree = match store.find(&key.id)? {
            Found::Ready(tree) => tree,
            _ => {
                let draft = store.draft(key)?;
                fill(&draft.tree.dir, &mut |launch| task.run(&launch, &mut self.log))?;
                files::level_times(&draft.tree.dir)?;
                draft.publish(&self.label, &[])?
            }
        };
        task.succeed(doing[1]);
        Ok(tree)
    }

    fn unpack(&mut self, packed: bundle::Source) -> Result<Made> {
        let doing = ["unpacking", "unpacked from the bundle"];
        let tree = self.tree(&packed.key, None, doing, &|folder, _| packed.part.unpack(folder))?;
        Ok(Made { tree, commit: packed.commit })
    }

    /// The tree of a plan's source, outside of any run.
    pub fn source(&mut self, plan: &Plan, node: NodeId, action: &Action) -> Result<Made> {
        let id = super::step_id(plan, node);
        let tree = match action {
            _ if let Some(packed) = self.engine.packed(plan, action, &id) => {
                return self.unpack(packed);
            }
            Action::Clone(checkout) => return self.clone(checkout),
            Action::Download(file) => self.download(file)?,
            Action::Files(path) => {
                let (found, is_sifted) = self.engine.files_path(plan, path, &id);
                self.files(&found, is_sifted)?.0
            }
            _ => unreachable!("the node is a source"),
        };
        Ok(Made { tree, commit: None })
    }

    fn files(&mut self, path: &Path, is_sifted: bool) -> Result<(Tree, String)> {
        let listing = {
            let _hold = self.engine.share_machine(&self.label)?;
            Listing::of(path, is_sifted, &self.engine.store)?
        };
        let content = listing.digest();
        let tree = self.tree(&files_key(&content), None, ["copying", "copied"], &|folder, _| {
            listing.copy_to(folder)
        })?;
        Ok((tree, content))
    }

    pub fn download(&mut self, file: &Download) -> Result<Tree> {
        let is_barred = self.engine.options.offline && download::needs_network(&file.url);
        self.tree(
            &download::tree_key(&file.url, &file.sha256),
            None,
            ["downloading", "downloaded"],
            &|folder, run| {
                if is_barred {
                    return Err(not_offline(&file.url));
                }
                download::fetch(&file.url, &file.sha256, folder, run)
            },
        )
    }

    pub fn clone(&mut self, checkout: &Checkout) -> Result<Made> {
        let (commit, mirror) = (self.commit(checkout)?, self.engine.store.mirror(&checkout.url)?);
        let key = git::tree_key(&checkout.url, &commit, checkout.submodules);
        let is_offline = self.engine.options.offline;
        let short = &commit[..12];
        let doing = [format!("checking out {short}"), format!("checked out {short}")];
        let tree =
            self.tree(&key, Some(&mirror.name), [&doing[0], &doing[1]], &|folder, run| {
                obtain(&mirror, checkout, &commit, is_offline, run)?;
                if let Err(error) = mirror.check_out(&commit, folder, run) {
                    if is_offline
                        || stop::requested().is_some()
                        || error.to_string().contains("No space")
                    {
                        return Err(error);
                    }
                    // The mirror may be damaged, and it is only a cache.
                    mirror.discard()?;
                    files::remove_tree(folder).and_then(|()| files::create_folder(folder))?;
                    obtain(&mirror, checkout, &commit, is_offline, run)?;
                    mirror.check_out(&commit, folder, run)?;
                }
                match checkout.submodules && folder.join(".gitmodules").exists() {
                    true if is_offline => {
                        Err(not_offline(&format!("a submodule of {}", checkout.url)))
                    }
                    true => mirror.add_submodules(folder, run),
                    false => Ok(()),
                }
            })?;
        Ok(Made { tree, commit: Some(commit) })
    }

    /// The commit that a checkout means: for a branch or tag, as the repository has it now.
    pub fn commit(&mut self, checkout: &Checkout) -> Result<String> {
        if let Some(commit) = checkout.commit() {
            return Ok(commit);
        }
        let Checkout { url, revision, .. } = checkout;
        self.engine.commits.get((url.clone(), revision.clone()), || {
            let (mirror, is_offline) =
                (self.engine.store.mirror(url)?, self.engine.options.offline);
            let task = Task::start(self.engine, &self.label, format!("looking up {revision}").as_str());
            let _claim = task.claim(&[&mirror.name])?;
            if !is_offline {
                mirror.update(revision, &mut |launch| task.run(&launch, &mut self.log))?;
            }
            if revision == "HEAD" && git::has_edits(url) {
                let note = format!("{}: the edits in {url} are left out, as no commit has them; `files` would take them", self.label);
                self.engine.observer.notice(Notice::Message(&note));
            }
            let commit = mirror.commit_of(revision)?.ok_or_else(|| match is_offline {
                true => not_offline(&format!("`{revision}` of {url}")),
                false => Error::failed(format!(
                    "{} has no branch, tag or commit `{revision}`",
                    secrets::mask(url)
                )),
            })?;
            task.succeed(format!("{revision} is {}", &commit[..12]));
            Ok(commit)
        })
    }
}

/// Makes sure that the mirror has a commit.
fn obtain(
    mirror: &Mirror,
    checkout: &Checkout,
    commit: &str,
    is_offline: bool,
    run: Runner,
) -> Result<()> {
    let is_there = || Ok::<_, Error>(mirror.commit_of(commit)?.as_deref() == Some(commit));
    if is_there()? {
        return Ok(());
    } else if is_offline {
        return Err(not_offline(&format!("the commit {commit} of {}", checkout.url)));
    }
    mirror.update(commit, run)?;
    if !is_there()? {
        mirror.fetch_commit(commit, run)?;
    }
    is_there()?.then_some(()).ok_or_else(|| {
        Error::failed(format!("{} has no commit {commit}", secrets::mask(&checkout.url)))
    })
}

fn not_offline(what: &str) -> Error {
    Error::failed(format!(
        "{} is not in the store, and --offline forbids fetching it",
        secrets::mask(what)
    ))
}
