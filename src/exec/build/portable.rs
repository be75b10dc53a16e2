//! Portable builds that come from elsewhere: from the recipe's bundle, or from another host of a fleet.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::Attempt;
use super::slots::Ticket;
use crate::bundle::{self, Offer, Part};
use crate::error::{Context, Result};
use crate::exec::progress::task::{Notice, Task};
use crate::exec::{Resolver, Work};
use crate::lock::Mode;
use crate::model::BuildOrigin;
use crate::plan::{NodeId, Plan};
use crate::process::stop;
use crate::store::key::Key;
use crate::store::{Found, Tree};

/// How a host agrees with the others of its fleet on one copy of each portable build. A build is
/// known by a `key` that is the same in every store.
pub trait BuildExchange: Send + Sync {
    /// Says which copy this host has, if any, and waits until it is told what to do.
    fn ask(&self, key: &str, have: Option<&BuildOrigin>) -> Result<Answer>;
    /// Hands over this host's copy, as [`Answer::Send`] asks, and waits for the next answer.
    fn send(&self, key: &str, origin: &BuildOrigin, archive: &Path) -> Result<Answer>;
    /// This host has failed to build or send it.
    fn give_up(&self, key: &str);
}

pub enum Answer {
    /// Use the copy that you have.
    Keep,
    Build,
    /// Your copy is the one for all.
    Send,
    /// Something has changed, and your store may have it now.
    AskAgain,
    /// The copy for all, in a file that is now yours.
    Take(Box<BuildOrigin>, Result<PathBuf>),
}

impl Resolver {
    /// What the recipe's bundle has for a build.
    pub fn packed_build(&self, plan: &Plan, node: NodeId) -> Offer<'_> {
        match self.bundle(plan.recipe()) {
            Some(bundle) if !self.options.rebuild => bundle.offer(plan, node),
            _ => Offer::Nothing,
        }
    }
}

pub fn packed_key(part: &Part) -> Key {
    Key::of(&[("the bundle's build", &part.sha256)])
}

impl Work<'_> {
    /// Notes and gives the name by which the hosts of a fleet know a build.
    pub fn share_key(&self, node: NodeId, key: &Key) -> String {
        let mut known = self.shared_keys.lock().unwrap();
        let shared = key.shared_id(|step| {
            let used = self.plan.used_by(node).find(|used| self.plan.step(*used).0 == step);
            let of_source = || Some(self.made(used?)?.tree.key().to_owned());
            used.and_then(|used| known.get(&used).cloned()).or_else(of_source).unwrap_or_default()
        });
        known.insert(node, shared.clone());
        shared
    }
}

impl Attempt<'_> {
    pub fn unpack_from_bundle(&mut self, origin: &BuildOrigin, part: &Part) -> Result<Tree> {
        let key = packed_key(part);
        self.record.key.clone_from(&key.id);
        let outcome = format!("unpacked from the bundle, as built on {}", origin.host);
        self.adopt(&key, origin, &outcome, &|folder| part.unpack(folder))
    }

    /// The copy of this build that all hosts with the same key use.
    pub fn agree_with_fleet(
        &mut self,
        exchange: &dyn BuildExchange,
        shared_key: &str,
        key: &Key,
        ticket: Ticket,
    ) -> Result<Tree> {
        let engine = self.work.engine;
        let mut built: Option<Tree> = None;
        let mut ticket = Some(ticket);
        loop {
            let own = match (&built, self.find(key)?) {
                (Some(tree), _) => Some(tree.clone()),
                (None, Found::Ready(tree)) if self.trusts_store(key) => Some(tree),
                _ => None,
            };
            let origin = own.as_ref().and_then(|tree| engine.store.origin_of(tree));
            let task = Task::start(engine, &self.label, "waiting for the host that builds it");
            let mut answer = exchange.ask(shared_key, origin.as_ref())?;
            drop(task);
            if let (Answer::Send, Some(tree), Some(origin)) = (&answer, &own, &origin) {
                answer = self.send(exchange, shared_key, tree, origin).or_else(|error| {
                    exchange.give_up(shared_key);
                    self.tell(&format!(
                        "it cannot be sent to the other hosts: {}",
                        error.headline()
                    ));
                    stop::check().map(|()| Answer::Keep)
                })?;
            }
            match answer {
                Answer::AskAgain => continue,
                Answer::Take(origin, archive) => match self.receive(key, &origin, archive) {
                    Ok(tree) => return Ok(tree),
                    Err(error) => {
                        stop::check()?;
                        self.tell(&format!(
                            "the build of {} is unusable here: {}",
                            origin.host,
                            error.headline()
                        ));
                    }
                },
                Answer::Build if let Some(ticket) = ticket.take() => {
                    let tree = self.find_or_build(key, ticket);
                    built = Some(tree.inspect_err(|_| exchange.give_up(shared_key))?);
                    continue;
                }
                // Another `pipe` has replaced what we built, so we have nothing to offer.
                Answer::Build => exchange.give_up(shared_key),
                Answer::Keep | Answer::Send => {}
            }
            return match (built, ticket) {
                (Some(tree), _) => Ok(tree),
                (None, ticket) => self.find_or_build(key, ticket.expect("only a build takes it")),
            };
        }
    }

    fn send(
        &self,
        exchange: &dyn BuildExchange,
        shared_key: &str,
        tree: &Tree,
        origin: &BuildOrigin,
    ) -> Result<Answer> {
        let engine = self.work.engine;
        let task = Task::start(engine, &self.label, "sending it to the other hosts");
        let _hold = task.hold_quiet(Mode::Shared)?;
        let folder = engine.store.base();
        let archive = tempfile::NamedTempFile::new_in(folder).cannot("write in", folder)?;
        bundle::pack_folder(&tree.dir, archive.path())?;
        exchange.send(shared_key, origin, archive.path())
    }

    fn receive(
        &mut self,
        key: &Key,
        origin: &BuildOrigin,
        archive: Result<PathBuf>,
    ) -> Result<Tree> {
        let archive =
            tempfile::TempPath::try_from_path(archive?).context(|| "it is lost".into())?;
        self.adopt(key, origin, &format!("received, as built on {}", origin.host), &|folder| {
            bundle::unpack_folder(File::open(&archive).cannot("read", &archive)?, folder)
        })
    }

    /// Makes the build from `origin` the tree of `key`. `fill` unpacks it, unless it is that already.
    fn adopt(
        &mut self,
        key: &Key,
        origin: &BuildOrigin,
        outcome: &str,
        fill: &dyn Fn(&Path) -> Result<()>,
    ) -> Result<Tree> {
        let engine = self.work.engine;
        let stored = || match self.find(key) {
            Ok(Found::Ready(tree)) => {
                engine.store.origin_of(&tree).is_some_and(|it| it.id == origin.id).then_some(tree)
            }
            _ => None,
        };
        let (tree, is_cached) = if let Some(tree) = stored() {
            engine.observer.notice(Notice::Cached { label: &self.label });
            (tree, true)
        } else {
            let task = Task::start(engine, &self.label, "unpacking");
            let _claim = task.claim(&[&key.id])?;
            let tree = match stored() {
                Some(tree) => tree,
                None => {
                    let mut draft = engine.store.draft(key)?;
                    fill(&draft.tree.dir)?;
                    draft.origin = Some(origin.clone());
                    draft.publish(&self.store_label(), &self.planned.outputs)?
                }
            };
            task.succeed(outcome);
            (tree, false)
        };
        self.record.cached = is_cached;
        self.record.commands.clone_from(&origin.commands);
        self.record.origin = Some(Box::new(origin.clone()));
        Ok(tree)
    }

    pub fn tell(&self, message: &str) {
        self.work.engine.observer.notice(Notice::Message(&format!("{}: {message}", self.label)));
    }
}
