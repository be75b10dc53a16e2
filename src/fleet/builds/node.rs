//! A node's side: it puts the engine's questions to the head, and hands back the answers.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use super::archive_path;
use crate::error::{Context, Result};
use crate::exec::{BuildAnswer, BuildExchange};
use crate::fleet::messages::{BuildReply, BuildRequest, FromNode, ReplyKind, RequestKind};
use crate::fleet::wire::{self, Outbox};
use crate::model::BuildOrigin;
use crate::process::stop;

/// How often a build that waits looks whether a signal has come.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub struct Exchange {
    outbox: Outbox,
    next_number: AtomicU64,
    /// Where the answer to each open request goes.
    open: Mutex<HashMap<u64, mpsc::Sender<BuildAnswer>>>,
}

impl Exchange {
    pub fn new(outbox: Outbox) -> Exchange {
        Exchange { outbox, next_number: AtomicU64::new(0), open: Mutex::default() }
    }

    /// Takes a reply, and the archive that follows it in `input` if one does.
    pub fn hear(&self, reply: BuildReply, input: &mut impl BufRead) {
        let answer = match reply.kind {
            ReplyKind::Keep => BuildAnswer::Keep,
            ReplyKind::Build => BuildAnswer::Build,
            ReplyKind::Send => BuildAnswer::Send,
            ReplyKind::AskAgain => BuildAnswer::AskAgain,
            ReplyKind::Take(origin, length) => {
                let mut bytes = input.take(length);
                let saved = save(&mut bytes, length);
                let _ = io::copy(&mut bytes, &mut io::sink());
                BuildAnswer::Take(origin, saved)
            }
        };
        if let Some(asker) = self.open.lock().unwrap().remove(&reply.number) {
            let _ = asker.send(answer);
        }
    }

    /// Has `send` send the request, and waits for its answer. If the head is lost, a stop comes.
    fn request(
        &self,
        key: &str,
        kind: RequestKind,
        send: impl FnOnce(&FromNode),
    ) -> Result<BuildAnswer> {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let (sender, answers) = mpsc::channel();
        self.open.lock().unwrap().insert(number, sender);
        send(&FromNode::Build(Box::new(BuildRequest { number, key: key.to_owned(), kind })));
        loop {
            if let Ok(answer) = answers.recv_timeout(CHECK_INTERVAL) {
                return Ok(answer);
            }
            stop::check()?;
        }
    }
}

/// The file is removed once it is unpacked, or else collected.
fn save(bytes: impl Read, length: u64) -> Result<PathBuf> {
    let path = archive_path(&crate::text::unique())?;
    crate::files::create_folder(path.parent().unwrap_or(&path))?;
    crate::files::make_new(&path, |draft| {
        let copied = File::create(draft).and_then(|mut file| wire::copy(bytes, length, &mut file));
        copied.cannot("write", &path)
    })?;
    Ok(path)
}

impl BuildExchange for Exchange {
    fn ask(&self, key: &str, have: Option<&BuildOrigin>) -> Result<BuildAnswer> {
        self.request(key, RequestKind::Ask(have.cloned()), |message| self.outbox.send(message))
    }

    fn send(&self, key: &str, origin: &BuildOrigin, archive: &Path) -> Result<BuildAnswer> {
        let length = archive.metadata().cannot("read", archive)?.len();
        self.request(key, RequestKind::Archive(origin.clone(), length), |message| {
            self.outbox.send_with(message, archive.to_owned(), 0..length)
        })
    }

    fn give_up(&self, key: &str) {
        let request = BuildRequest { number: 0, key: key.to_owned(), kind: RequestKind::GiveUp };
        self.outbox.send(&FromNode::Build(Box::new(request)));
    }
}
