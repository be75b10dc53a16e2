//! Portable builds that come from elsewhere: from the recipe's bundle, or from another host of a fleet.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::Attempt;
use super::slots::Ticket;
use crate::bundle::{self, BundlePart};
use crate::error::{Context, Result};
use crate::exec::progress::notice::Notice;
use crate::exec::progress::task::Task;
use crate::lock::Mode;
use crate::model::BuildOrigin;
use crate::process::stop;
use crate::store::Tree;
use crate::store::key::Key;

/// How a host agrees with the others of its fleet on one copy of each portable build. A build is
/// known by a `key` that is the same in every store.
pub trait BuildExchange: Send + Sync {
    /// Says which copy this host has, if any, and waits until it is told what to do.
    fn ask(&self, key: &str, have: Option<&BuildOrigin>) -> Result<BuildAnswer>;
    /// Hands over this host's copy, as [`BuildAnswer::Send`] asks, and waits for the next answer.
    fn send(&self, key: &str, origin: &BuildOrigin, archive: &Path) -> Result<BuildAnswer>;
    /// This host has failed to build or send it.
    fn give_up(&self, key: &str);
}

pub enum BuildAnswer {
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

pub fn packed_key(part: &BundlePart) -> Key {
    Key::from_parts(&[("the bundle's build", &part.sha256)])
}

pub(super) fn unpack_from_bundle(
    attempt: &mut Attempt,
    origin: &BuildOrigin,
    part: &BundlePart,
) -> Result<Tree> {
    let key = packed_key(part);
    attempt.record.key.clone_from(&key.id);
    let outcome = format!("unpacked from the bundle, as built on {}", origin.host);
    adopt(attempt, &key, origin, &outcome, &|folder| part.unpack(folder))
}

/// The copy of this build that all hosts with the same key use.
pub(super) fn agree_with_fleet(
    attempt: &mut Attempt,
    exchange: &dyn BuildExchange,
    shared_key: &str,
    key: &Key,
    ticket: Ticket,
) -> Result<Tree> {
    let engine = attempt.work.engine;
    let mut built: Option<Tree> = None;
    let mut ticket = Some(ticket);
    loop {
        let stored = attempt.find(key)?.ready().filter(|_| attempt.trusts_store(key));
        let own = built.clone().or(stored);
        let origin = own.as_ref().and_then(|tree| engine.resolver.store.origin_of(tree));
        let task = Task::start(engine, &attempt.label, "waiting for the host that builds it");
        let mut answer = exchange.ask(shared_key, origin.as_ref())?;
        drop(task);
        if let (BuildAnswer::Send, Some(tree), Some(origin)) = (&answer, &own, &origin) {
            answer = send(attempt, exchange, shared_key, tree, origin).or_else(|error| {
                exchange.give_up(shared_key);
                attempt
                    .tell(&format!("it cannot be sent to the other hosts: {}", error.headline()));
                stop::check().map(|()| BuildAnswer::Keep)
            })?;
        }
        match answer {
            BuildAnswer::AskAgain => continue,
            BuildAnswer::Take(origin, archive) => match receive(attempt, key, &origin, archive) {
                Ok(tree) => return Ok(tree),
                Err(error) => {
                    stop::check()?;
                    attempt.tell(&format!(
                        "the build of {} is unusable here: {}",
                        origin.host,
                        error.headline()
                    ));
                }
            },
            BuildAnswer::Build if let Some(ticket) = ticket.take() => {
                let tree = attempt.find_or_build(key, ticket);
                built = Some(tree.inspect_err(|_| exchange.give_up(shared_key))?);
                continue;
            }
            // Another `pipe` has replaced what we built, so we have nothing to offer.
            BuildAnswer::Build => exchange.give_up(shared_key),
            BuildAnswer::Keep | BuildAnswer::Send => {}
        }
        return match (built, ticket) {
            (Some(tree), _) => Ok(tree),
            (None, ticket) => attempt.find_or_build(key, ticket.expect("only a build takes it")),
        };
    }
}

fn send(
    attempt: &Attempt,
    exchange: &dyn BuildExchange,
    shared_key: &str,
    tree: &Tree,
    origin: &BuildOrigin,
) -> Result<BuildAnswer> {
    let engine = attempt.work.engine;
    let task = Task::start(engine, &attempt.label, "sending it to the other hosts");
    let _hold = task.hold_quiet(Mode::Shared)?;
    let folder = engine.resolver.store.base();
    let archive = tempfile::NamedTempFile::new_in(folder).cannot("write in", folder)?;
    bundle::pack_folder(&tree.dir, archive.path())?;
    exchange.send(shared_key, origin, archive.path())
}

fn receive(
    attempt: &mut Attempt,
    key: &Key,
    origin: &BuildOrigin,
    archive: Result<PathBuf>,
) -> Result<Tree> {
    let archive = tempfile::TempPath::try_from_path(archive?).context(|| "it is lost".into())?;
    adopt(attempt, key, origin, &format!("received, as built on {}", origin.host), &|folder| {
        bundle::unpack_folder(File::open(&archive).cannot("read", &archive)?, folder)
    })
}

/// Makes the build from `origin` the tree of `key`. `fill` unpacks it, unless it is that already.
fn adopt(
    attempt: &mut Attempt,
    key: &Key,
    origin: &BuildOrigin,
    outcome: &str,
    fill: &dyn Fn(&Path) -> Result<()>,
) -> Result<Tree> {
    let engine = attempt.work.engine;
    let store = &engine.resolver.store;
    let is_it = |tree: &Tree| store.origin_of(tree).is_some_and(|it| it.id == origin.id);
    let find = || Ok(attempt.find(key)?.ready().filter(is_it));
    let stored = find()?;
    let is_cached = stored.is_some();
    let unpack = |_: &Task| {
        let mut draft = store.draft(key)?;
        fill(&draft.tree.dir)?;
        draft.origin = Some(origin.clone());
        draft.publish(&attempt.store_label(), &attempt.planned.outputs)
    };
    let tree = if let Some(tree) = stored {
        engine.observer.notice(Notice::Cached { label: attempt.label.clone() });
        tree
    } else {
        let task = Task::start(engine, &attempt.label, "unpacking");
        task.make_once(&[&key.id], outcome, find, unpack)?
    };
    attempt.record.cached = is_cached;
    attempt.record.commands.clone_from(&origin.commands);
    attempt.record.origin = Some(Box::new(origin.clone()));
    Ok(tree)
}
