//! The lock that keeps all other work of every `pipe` on this machine away from a measurement.
//!
//! Everyone passes through a turnstile first, and a measurement stands in it while it waits, so that
//! builds that overlap one another cannot starve it.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::error::{Exit, Result};
use crate::lock::{LockFile, Mode};

/// Tells a `pipe` that a step starts which lock its parent holds.
pub const HELD_BY_PARENT: &str = "PIPE_PARENT_LOCK";

const TURNSTILE: u64 = 0;
const QUIET: u64 = 1;
const UNUSED: u64 = 2;
/// Each process owns a seat, in whose part of the file it describes itself.
const SEATS: u64 = 64;
const SEAT_BYTES: usize = 200;
const SEAT_OWNED: u64 = 100;
const SEAT_WORKING: u64 = 200;

pub struct Quiet {
    pub path: PathBuf,
    description: String,
    no_wait: bool,
    is_nested: bool,
    /// The lock lies in a `/tmp` that other jobs on this machine do not see.
    pub is_private: bool,
    seat: OnceLock<Option<(u64, LockFile)>>,
}

/// The right to work, until dropped.
pub struct Hold {
    _lock: Option<LockFile>,
    /// Another `pipe` was at work, and `--no-wait` went ahead.
    pub is_contested: bool,
}

/// The lock's file. The host's name keeps machines apart that share the folder.
pub fn lock_path() -> PathBuf {
    let chosen = std::env::var("PIPE_LOCK").ok().filter(|path| !path.is_empty());
    let path = chosen.as_deref().unwrap_or("/tmp/pipe-%h.lock").replace("%h", &super::host_name());
    std::path::absolute(&path).unwrap_or(path.into())
}

impl Quiet {
    /// `activity` is what those who wait for this process are told.
    pub fn new(activity: &str, no_wait: bool) -> Quiet {
        let path = lock_path();
        let user = std::env::var("USER").unwrap_or_else(|_| crate::process::caller().0.to_string());
        let (pid, activity) =
            (std::os::unix::process::parent_id(), crate::text::shorten(activity, 60));
        Quiet {
            is_nested: std::env::var_os(HELD_BY_PARENT).is_some_and(|held| held == path),
            is_private: std::env::var_os("PIPE_LOCK").is_none_or(|chosen| chosen.is_empty())
                && crate::process::mounts::is_private("/tmp".as_ref()),
            path,
            description: format!("pipe {pid} of user {user} ({activity})"),
            no_wait,
            seat: OnceLock::new(),
        }
    }

    /// Makes sure that the lock can be used, so that a run does not fail on it midway.
    pub fn check(&self) -> Result<()> {
        if self.is_nested || self.no_wait {
            return Ok(());
        }
        let tried = LockFile::open(&self.path).and_then(|lock| lock.try_lock(UNUSED, Mode::Shared));
        let help = "PIPE_LOCK moves the lock, and --no-wait does without it";
        tried.map(drop).map_err(|error| error.with_exit(Exit::Lacking).help(help))
    }

    /// Takes the lock, and tells `waiting` for whom if that takes a while.
    pub fn hold(&self, mode: Mode, waiting: &dyn Fn(&str)) -> Result<Hold> {
        if self.is_nested {
            return Ok(Hold { _lock: None, is_contested: false });
        }
        let lock = match self.take(mode, waiting) {
            Err(error) if self.no_wait && !matches!(error.exit, Exit::Signal(_)) => None,
            taken => taken?,
        };
        Ok(Hold { is_contested: lock.is_none(), _lock: lock })
    }

    fn take(&self, mode: Mode, waiting: &dyn Fn(&str)) -> Result<Option<LockFile>> {
        let lock = LockFile::open(&self.path)?;
        let seat = self.seat.get_or_init(|| self.take_seat()).as_ref().map(|(seat, _)| *seat);
        if self.no_wait {
            if !lock.try_lock(QUIET, mode)? {
                return Ok(None);
            }
        } else {
            let mut report = || self.others(&lock, seat).iter().for_each(|others| waiting(others));
            lock.lock(TURNSTILE, Mode::Alone, &mut report)?;
            lock.lock(QUIET, mode, &mut report)?;
            lock.unlock(TURNSTILE);
        }
        if let Some(seat) = seat {
            lock.try_lock(SEAT_WORKING + seat, Mode::Shared)?;
        }
        Ok(Some(lock))
    }

    fn take_seat(&self) -> Option<(u64, LockFile)> {
        let lock = LockFile::open(&self.path).ok()?;
        let is_free = |seat: &u64| lock.try_lock(SEAT_OWNED + seat, Mode::Alone).unwrap_or(false);
        let seat = (0..SEATS).find(is_free)?;
        let mut text = self.description.clone().into_bytes();
        text.resize(SEAT_BYTES, b' ');
        lock.file.write_all_at(&text, seat * SEAT_BYTES as u64).ok()?;
        Some((seat, lock))
    }

    fn others(&self, lock: &LockFile, own: Option<u64>) -> Option<String> {
        let working =
            (0..SEATS).filter(|seat| Some(*seat) != own && lock.is_held(SEAT_WORKING + seat));
        let describe = |seat| {
            let mut text = [b' '; SEAT_BYTES];
            let _ = lock.file.read_at(&mut text, seat * SEAT_BYTES as u64);
            crate::text::printable(String::from_utf8_lossy(&text).trim())
        };
        working.map(describe).reduce(|all, next| format!("{all}, {next}"))
    }
}
