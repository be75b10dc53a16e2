//! Whether a signal has asked this process to stop.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd};
use rustix::process::{WaitId, WaitIdOptions, waitid};
use signal_hook::consts::{SIGCHLD, SIGCONT, SIGHUP, SIGKILL, SIGUSR1, SIGXFSZ};
use signal_hook::low_level::register;

use crate::error::{Error, Exit, Result};

/// How the worker learns that the process that the user started has been killed.
pub(super) const PARENT_DIED: i32 = SIGUSR1;

static SIGNAL: AtomicI32 = AtomicI32::new(0);
static REQUESTS: AtomicU32 = AtomicU32::new(0);
static PAUSES: AtomicU32 = AtomicU32::new(0);
static IS_ORPHAN: AtomicBool = AtomicBool::new(false);
/// An eventfd that is readable from the first request on.
static WAKE: OnceLock<OwnedFd> = OnceLock::new();

pub(super) fn listen(signals: &[i32]) -> io::Result<()> {
    let _ = WAKE.set(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    // SAFETY: the handlers only touch atomics and call write and waitid, which a handler may do.
    unsafe {
        for &number in signals.iter().chain(&[PARENT_DIED]) {
            register(number, move || request(number))?;
        }
        register(SIGCONT, || _ = PAUSES.fetch_add(1, SeqCst))?;
        register(SIGCHLD, note_paused_children)?;
        // A write past `ulimit -f` then gives an error, and does not kill us.
        register(SIGXFSZ, || {})?;
    }
    Ok(())
}

/// This collects no child that has exited.
fn note_paused_children() {
    let options = WaitIdOptions::STOPPED | WaitIdOptions::CONTINUED | WaitIdOptions::NOHANG;
    while let Ok(Some(_)) = waitid(WaitId::All, options) {
        PAUSES.fetch_add(1, SeqCst);
    }
}

/// Acts as if the signal had come.
pub fn request(number: i32) {
    let is_kill = number == PARENT_DIED;
    let reported = if is_kill { SIGKILL } else { number };
    let is_first = SIGNAL.compare_exchange(0, reported, SeqCst, SeqCst).is_ok();
    // That the caller has gone is no demand to cut the cleanups short.
    if is_first || !(is_kill || number == SIGHUP) {
        REQUESTS.fetch_add(1, SeqCst);
    }
    IS_ORPHAN.fetch_or(is_kill, SeqCst);
    if let Some(wake) = WAKE.get() {
        let _ = rustix::io::write(wake, &1u64.to_ne_bytes());
    }
}

/// The exit status for the first signal that came.
pub fn requested() -> Option<Exit> {
    match SIGNAL.load(SeqCst) {
        0 => None,
        number => Some(Exit::Signal(number as u8)),
    }
}

/// How often a stop was asked for.
pub fn requests() -> u32 {
    REQUESTS.load(SeqCst)
}

/// A count that rises when this process goes on after SIGSTOP, and when a child stops or goes on.
pub(super) fn pauses() -> u32 {
    PAUSES.load(SeqCst)
}

/// After a second signal, nothing waits for cleanups any more.
pub fn is_repeated() -> bool {
    requests() > 1
}

/// After a second signal or a kill, no step gets time to end by itself.
pub fn is_urgent() -> bool {
    is_repeated() || IS_ORPHAN.load(SeqCst)
}

pub(super) fn wake_descriptor() -> Option<BorrowedFd<'static>> {
    WAKE.get().map(AsFd::as_fd)
}

pub fn check() -> Result<()> {
    requested().map_or(Ok(()), |exit| Err(Error::new(exit, "interrupted")))
}

/// Sleeps, unless a signal comes first.
pub fn sleep(time: Duration) -> Result<()> {
    let started = Instant::now();
    let wake = wake_descriptor().map(|wake| PollFd::from_borrowed_fd(wake, PollFlags::IN));
    let mut requests = Vec::from_iter(wake);
    while requested().is_none() && started.elapsed() < time {
        poll(&mut requests, time.saturating_sub(started.elapsed()));
    }
    check()
}

/// A signal ends the wait early, so callers look again at what they wait for.
pub(super) fn poll(requests: &mut [PollFd], longest: Duration) {
    let _ = rustix::event::poll(requests, Timespec::try_from(longest).ok().as_ref());
}
