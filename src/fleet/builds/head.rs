//! Decides which host builds, and who gets whose copy.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};

use super::archive_path;
use crate::fleet::messages::{BuildReply, BuildRequest, ReplyKind, RequestKind, ToNode};
use crate::fleet::wire::{self, Outbox};
use crate::model::BuildOrigin;
use crate::store::collect::fleet::Cache;

/// One failure may be the host's. After a second the recipe is the likelier cause, and hosts that took
/// turns would only fail one after another.
const MOST_FAILURES: u32 = 2;

/// Hosts are known by their position.
#[derive(Default)]
pub struct SharedBuilds {
    by_key: HashMap<String, SharedBuild>,
}

#[derive(Default)]
struct SharedBuild {
    /// The copy for all, and the length of its archive, which the head has.
    chosen: Option<(BuildOrigin, u64)>,
    builder: Option<usize>,
    sender: Option<usize>,
    failures: u32,
    /// Each host that waits, with the number of its request.
    waiting: Vec<(usize, u64)>,
}

type Replies = Vec<(usize, BuildReply)>;

impl SharedBuilds {
    pub fn hear(&mut self, host: usize, request: BuildRequest) -> Replies {
        let state = self.by_key.entry(request.key).or_default();
        let (have, is_sent) = match request.kind {
            RequestKind::Ask(have) => (have, false),
            RequestKind::Archive(origin, _) => (Some(origin), true),
            RequestKind::GiveUp => {
                state.failures += 1;
                return state.release(host);
            }
        };
        let mut replies = Vec::new();
        if let Some(origin) = &have
            && state.chosen.is_none()
        {
            state.chosen = archive_length(origin).map(|length| (origin.clone(), length));
            if is_sent && state.chosen.is_none() {
                // The head has no room for it, and would have none for the next.
                state.failures = MOST_FAILURES;
            }
            if is_sent || state.chosen.is_some() {
                replies = state.wake();
            }
        }
        match state.answer(host, have.as_ref()) {
            Some(kind) => replies.push((host, BuildReply { number: request.number, kind })),
            None => state.waiting.push((host, request.number)),
        }
        replies
    }

    /// Another host takes over what one that has ended was building or sending.
    pub fn leave(&mut self, host: usize) -> Replies {
        self.by_key.values_mut().flat_map(|state| state.release(host)).collect()
    }
}

impl SharedBuild {
    /// None if the host is to wait.
    fn answer(&mut self, host: usize, have: Option<&BuildOrigin>) -> Option<ReplyKind> {
        match (&self.chosen, have) {
            (Some((chosen, _)), Some(own)) if chosen.id == own.id => Some(ReplyKind::Keep),
            (Some((chosen, length)), _) => Some(ReplyKind::Take(Box::new(chosen.clone()), *length)),
            (None, Some(_)) if self.failures >= MOST_FAILURES => Some(ReplyKind::Keep),
            (None, None) if self.failures >= MOST_FAILURES => Some(ReplyKind::Build),
            _ if self.sender.is_some() => None,
            (None, Some(_)) => {
                self.sender = Some(host);
                Some(ReplyKind::Send)
            }
            // Two points of one host can have the same key. Its store builds that once.
            (None, None) if self.builder.is_some_and(|builder| builder != host) => None,
            (None, None) => {
                self.builder = Some(host);
                Some(ReplyKind::Build)
            }
        }
    }

    fn release(&mut self, host: usize) -> Replies {
        let was_builder = self.builder.take_if(|builder| *builder == host).is_some();
        let was_sender = self.sender.take_if(|sender| *sender == host).is_some();
        if was_builder || was_sender { self.wake() } else { Vec::new() }
    }

    fn wake(&mut self) -> Replies {
        let ask_again = |(host, number)| (host, BuildReply { number, kind: ReplyKind::AskAgain });
        self.waiting.drain(..).map(ask_again).collect()
    }
}

/// The length of the head's archive of a build, which may be left from an earlier run.
fn archive_length(origin: &BuildOrigin) -> Option<u64> {
    let path = archive_path(&origin.id).ok().filter(|path| Cache::has(path))?;
    Some(path.metadata().ok()?.len())
}

/// Saves the archive that follows a request, if one does. A failure shows in its absence.
pub fn receive(request: &BuildRequest, input: &mut impl BufRead) -> io::Result<()> {
    let RequestKind::Archive(origin, length) = &request.kind else { return Ok(()) };
    let mut bytes = input.take(*length);
    let _ = archive_path(&origin.id).and_then(|path| wire::save_file(&mut bytes, *length, &path));
    io::copy(&mut bytes, &mut io::sink())?;
    if bytes.limit() > 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
}

pub fn send(reply: BuildReply, outbox: &Outbox) {
    if let ReplyKind::Take(origin, length) = &reply.kind
        && let Ok(path) = archive_path(&origin.id)
    {
        let part = 0..*length;
        return outbox.send_with(&ToNode::Build(reply), path, part);
    }
    outbox.send(&ToNode::Build(reply));
}
