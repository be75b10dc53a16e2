//! Gets the trees of sources into the store.

use std::path::Path;

use crate::error::{Error, Result};
use crate::exec::progress::notice::{Activity, Notice};
use crate::exec::progress::task::Task;
use crate::exec::{Engine, Made, Resolver};
use crate::plan::action::{Checkout, Download};
use crate::plan::{Action, Plan};
use crate::process::{Log, stop};
use crate::store::git::{self, Mirror};
use crate::store::key::Key;
use crate::store::local::Listing;
use crate::store::runner::Runner;
use crate::store::{Found, Tree, download, lfs};
use crate::{files, model, secrets, text};

/// Gets sources into the store, with git's and curl's output in `log`.
pub struct Fetch<'a> {
    pub engine: &'a Engine<'a>,
    pub label: String,
    pub log: Log,
    /// Its plan's turn has not come yet.
    pub is_ahead: bool,
}

impl<'a> Fetch<'a> {
    pub fn new(engine: &'a Engine<'a>, label: String, log: Log) -> Fetch<'a> {
        Fetch { engine, label, log, is_ahead: false }
    }

    /// The tree of `key`, which `fill` makes in an empty folder unless the store has it. For a
    /// checkout, `also` is the name of the mirror that `fill` works on.
    fn tree(
        &mut self,
        key: &Key,
        also: Option<&str>,
        doing: [&str; 2],
        fill: &dyn Fn(&Path, Runner) -> Result<()>,
    ) -> Result<Tree> {
        let Resolver { store, options, .. } = &self.engine.resolver;
        let is_checkout_online = also.is_some() && !options.offline;
        // Other sources are known by their content.
        let is_asked_anew = is_checkout_online && options.rebuild;
        let find = || match store.find(&key.id)? {
            Found::Ready(tree)
                if is_checkout_online
                    && Mirror::can_add_lfs_files(&tree.dir)
                    && !store.unfetched(&tree).is_empty() =>
            {
                Result::<_>::Ok(Found::Spoilt("its files in Git LFS are missing".to_owned()))
            }
            Found::Ready(_)
                if is_asked_anew && !self.engine.made.lock().unwrap().contains(&key.id) =>
            {
                Ok(Found::Spoilt("as --rebuild asks".to_owned()))
            }
            Found::Ready(tree) if files::is_private_to_another(&tree.dir) => {
                Ok(Found::Spoilt("another user's copy has private files".to_owned()))
            }
            found => Ok(found),
        };
        let activity = match find()? {
            Found::Ready(tree) if self.is_ahead => return Ok(tree),
            Found::Ready(tree) => {
                self.engine.observer.notice(Notice::Cached { label: self.label.clone() });
                self.tell_of_unfetched(&tree);
                return Ok(tree);
            }
            Found::Spoilt(fault) => Activity::again(format!("{} again", doing[0]), fault),
            Found::Absent => doing[0].into(),
        };
        let task = Task::start(self.engine, &self.label, activity);
        let names = Vec::from_iter([key.id.as_str()].into_iter().chain(also));
        let find_again = || find().map(Found::ready);
        let tree = task.make_once(&names, doing[1], find_again, |task| {
            let draft = store.draft(key)?;
            fill(&draft.tree.dir, &mut |launch| task.run(&launch, &mut self.log))?;
            lfs::replace_pointers(&draft.tree.dir)?;
            files::level_times(&draft.tree.dir)?;
            // A repository in a download is left alone, as its settings could start a program.
            if git::is_tree_key(key) {
                git::refresh_index(&draft.tree.dir);
            }
            let tree = draft.publish(&self.label, &[])?;
            self.engine.made.lock().unwrap().insert(key.id.clone());
            Ok(tree)
        })?;
        self.tell_of_unfetched(&tree);
        Ok(tree)
    }

    fn tell_of_unfetched(&self, tree: &Tree) {
        let unfetched = self.engine.resolver.store.unfetched(tree);
        if let Some(first) = unfetched.first() {
            let (files, first) = (text::count(unfetched.len(), "file"), text::printable(first));
            let message =
                format!("no step can read {files} that Git LFS has not fetched, such as {first}");
            self.engine.tell(&self.label, &message);
        }
    }

    /// The tree of a plan's source. `noted` has its id, and is given what it turned out to be.
    pub fn source(
        &mut self,
        plan: &Plan,
        action: &Action,
        noted: &mut model::Source,
    ) -> Result<Made> {
        let resolver = &self.engine.resolver;
        match action {
            Action::Clone(checkout) => noted.revision = Some(checkout.revision.clone()),
            Action::Download(file) => {
                noted.location = secrets::mask(&file.url);
                noted.content = Some(file.sha256.clone());
            }
            _ => {}
        }
        let made = match action {
            _ if let Some(packed) = resolver.packed(plan, action, &noted.id) => {
                (noted.location, noted.commit) = (packed.url.to_owned(), packed.commit.clone());
                noted.tags.clone_from(&packed.tags);
                let doing = ["unpacking", "unpacked from the bundle"];
                let tree =
                    self.tree(&packed.key, None, doing, &|folder, _| packed.part.unpack(folder))?;
                Made { tree, commit: packed.commit }
            }
            Action::Clone(checkout) => {
                let checkout = resolver.checkout(checkout, &noted.id);
                noted.location = secrets::mask(&checkout.url);
                let is_replayed = resolver.replay.source(&noted.id).is_some();
                self.check_out(&checkout, noted).map_err(|mut error| {
                    let advice = "run this in a checkout that has the commit, or give `pipe reproduce` a --bundle";
                    if is_replayed && checkout.url.starts_with('/') {
                        error.problems[0].help.get_or_insert(advice.to_owned());
                    }
                    error
                })?
            }
            Action::Download(file) => Made { tree: self.download(file)?, commit: None },
            Action::Files(path) => {
                noted.location = path.display().to_string();
                let (found, is_sifted) = resolver.files_path(plan, path, &noted.id);
                let hold = self.engine.share_machine(&self.label)?;
                let listing = Listing::read(&found, is_sifted, &resolver.store)?;
                drop(hold);
                let copy = |folder: &Path, _: Runner| listing.copy_to(folder);
                let tree = self.tree(&listing.tree_key(), None, ["copying", "copied"], &copy)?;
                noted.content = Some(listing.digest());
                Made { tree, commit: None }
            }
            _ => unreachable!("the node is a source"),
        };
        noted.commit.clone_from(&made.commit);
        Ok(made)
    }

    pub fn download(&mut self, file: &Download) -> Result<Tree> {
        let store = &self.engine.resolver.store;
        let is_barred = self.engine.resolver.options.offline && download::needs_network(&file.url);
        let key = download::tree_key(&file.url, &file.sha256);
        self.tree(&key, None, ["downloading", "downloaded"], &|folder, run| {
            if is_barred {
                return Err(not_offline(&file.url));
            }
            download::fetch(store, &file.url, &file.sha256, folder, run)
        })
    }

    pub fn check_out(&mut self, checkout: &Checkout, noted: &mut model::Source) -> Result<Made> {
        let Resolver { store, options, .. } = &self.engine.resolver;
        let (commit, mirror) = (self.commit(checkout)?, Mirror::open(store, &checkout.url)?);
        let tags = noted.tags.insert(self.tags(&mirror, checkout, &commit)?);
        let key = git::tree_key(&checkout.url, &commit, checkout.submodules, tags);
        let is_offline = options.offline;
        let short = &commit[..12];
        let doing = [format!("checking out {short}"), format!("checked out {short}")];
        let tree =
            self.tree(&key, Some(&mirror.name), [&doing[0], &doing[1]], &|folder, run| {
                // The mirror must have the tags that the key has.
                if mirror.local.is_some() && checkout.commit().is_some() && !is_offline {
                    mirror.fetch_commit(&commit, run)?;
                }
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
                if checkout.submodules && folder.join(".gitmodules").exists() {
                    if is_offline {
                        return Err(not_offline(&format!("a submodule of {}", checkout.url)));
                    }
                    mirror.add_submodules(folder, run)?;
                }
                if is_offline { Ok(()) } else { mirror.add_lfs_files(folder, run) }
            })?;
        Ok(Made { tree, commit: Some(commit) })
    }

    /// A server is asked for the tags of a commit that the store has only with `--rebuild`.
    fn tags(&mut self, mirror: &Mirror, checkout: &Checkout, commit: &str) -> Result<String> {
        let Resolver { store, options, .. } = &self.engine.resolver;
        if options.rebuild
            && !options.offline
            && checkout.commit().is_some()
            && mirror.has(commit)?
        {
            let task = Task::start(self.engine, &self.label, "fetching its tags");
            let _claim = task.claim(&[&mirror.name])?;
            if let Err(error) =
                mirror.fetch_commit(commit, &mut |launch| task.run(&launch, &mut self.log))
            {
                stop::check()?;
                self.engine.tell(
                    &self.label,
                    &format!("its tags stay as they were: {}", error.headline()),
                );
            }
        }
        if let Some(tags) = mirror.tags(store, commit, options.offline) {
            return Ok(tags);
        }
        self.mirrored_commit(checkout)?;
        Ok(mirror.tags(store, commit, options.offline).unwrap_or_default())
    }

    /// As [`Fetch::commit`], and makes sure that the mirror has the commit.
    pub fn mirrored_commit(&mut self, checkout: &Checkout) -> Result<String> {
        let (commit, mirror) =
            (self.commit(checkout)?, Mirror::open(&self.engine.resolver.store, &checkout.url)?);
        if !mirror.has(&commit)? {
            let task = Task::start(self.engine, &self.label, "fetching");
            let _claim = task.claim(&[&mirror.name])?;
            let run: Runner = &mut |launch| task.run(&launch, &mut self.log);
            obtain(&mirror, checkout, &commit, self.engine.resolver.options.offline, run)?;
            task.succeed("fetched");
        }
        Ok(commit)
    }

    /// The commit that a checkout means: for a branch or tag, as the repository has it now.
    pub fn commit(&mut self, checkout: &Checkout) -> Result<String> {
        if let Some(commit) = checkout.commit() {
            return Ok(commit);
        }
        let Checkout { url, revision, .. } = checkout;
        self.engine.commits.get((url.clone(), revision.clone(), self.is_ahead), || {
            let mirror = Mirror::open(&self.engine.resolver.store, url)?;
            let doing = format!("looking up {revision}");
            let task = Task::start(self.engine, &self.label, doing.as_str());
            let _claim = task.claim(&[&mirror.name])?;
            let run: Runner = &mut |launch| task.run(&launch, &mut self.log);
            let is_a_ref = || mirror.last_seen(revision).is_ok_and(|commit| commit.is_some());
            let commit = if revision == git::WORKTREE && !is_a_ref() {
                mirror.commit_work_tree(&self.engine.resolver.store, run)?
            } else if self.engine.resolver.options.offline {
                let seen = mirror.last_seen(revision)?;
                seen.ok_or_else(|| not_offline(&format!("`{revision}` of {url}")))?
            } else {
                mirror.look_up(revision, run)?.ok_or_else(|| {
                    let url = secrets::mask(url);
                    Error::failed(format!("{url} has no branch, tag or commit `{revision}`"))
                })?
            };
            if revision == "HEAD" && mirror.local.as_ref().is_some_and(|local| local.has_edits()) {
                let message = format!(
                    "the edits in {url} are left out, as no commit has them; \
                     checkout = \"WORKTREE\" takes them"
                );
                self.engine.tell(&self.label, &message);
            }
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
    if mirror.has(commit)? {
        return Ok(());
    } else if is_offline {
        return Err(not_offline(&format!("the commit {commit} of {}", checkout.url)));
    }
    mirror.fetch_commit(commit, run)?;
    if !mirror.has(commit)? {
        let message = format!("{} has no commit {commit}", secrets::mask(&checkout.url));
        return Err(Error::failed(message));
    }
    Ok(())
}

fn not_offline(what: &str) -> Error {
    Error::failed(format!(
        "{} is not in the store, and --offline forbids fetching it",
        secrets::mask(what)
    ))
}
