//! Whether a signal has asked this process to stop.

use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::error::{Error, Exit, Result};

/// How the worker learns that the process that the user started has been killed.
pub(super) const PARENT_DIED: i32 = libc::SIGUSR1;

static SIGNAL: AtomicI32 = AtomicI32::new(0);
static REQUESTS: AtomicU32 = AtomicU32::new(0);
static IS_ORPHAN: AtomicBool = AtomicBool::new(false);
/// An eventfd that is readable from the first request on.
static WAKE: AtomicI32 = AtomicI32::new(-1);

pub(super) fn listen(signals: &[i32]) {
    // SAFETY: eventfd takes plain numbers.
    WAKE.store(unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) }, SeqCst);
    for &number in signals.iter().chain(&[PARENT_DIED]) {
        // SAFETY: `request` only touches atomics and calls write, which a handler may do.
        let _ = unsafe { signal_hook::low_level::register(number, move || request(number)) };
    }
}

/// Acts as if the signal had come.
pub fn request(number: i32) {
    let is_kill = number == PARENT_DIED;
    let _ =
        SIGNAL.compare_exchange(0, if is_kill { libc::SIGKILL } else { number }, SeqCst, SeqCst);
    REQUESTS.fetch_add(1, SeqCst);
    IS_ORPHAN.fetch_or(is_kill, SeqCst);
    // SAFETY: the buffer is 8 bytes long, and a bad descriptor only fails the call.
    unsafe { libc::write(WAKE.load(SeqCst), 1u64.to_ne_bytes().as_ptr().cast(), 8) };
}

/// The exit status for the first signal that came.
pub fn requested() -> Option<Exit> {
    Some(SIGNAL.load(SeqCst) as u8).filter(|number| *number != 0).map(Exit::Signal)
}

/// How often a stop was asked for.
pub fn requests() -> u32 {
    REQUESTS.load(SeqCst)
}

/// After a second signal or a kill, no step gets time to end by itself.
pub fn is_urgent() -> bool {
    requests() > 1 || IS_ORPHAN.load(SeqCst)
}

pub(super) fn wake_descriptor() -> i32 {
    WAKE.load(SeqCst)
}

pub fn check() -> Result<()> {
    requested().map_or(Ok(()), |exit| Err(Error::new(exit, "interrupted")))
}

/// Sleeps, unless a signal comes first.
pub fn sleep(time: Duration) -> Result<()> {
    let end = Instant::now() + time;
    while requested().is_none() && Instant::now() < end {
        poll(
            &mut [readable(wake_descriptor())],
            Some(end.saturating_duration_since(Instant::now())),
        );
    }
    check()
}

/// A request to [`poll`]. It passes over a negative descriptor.
pub(super) fn readable(fd: i32) -> libc::pollfd {
    libc::pollfd { fd, events: libc::POLLIN, revents: 0 }
}

pub(super) fn poll(requests: &mut [libc::pollfd], longest: Option<Duration>) {
    let millis = longest.map_or(-1, |time| time.as_micros().div_ceil(1000).min(3_600_000) as i32);
    // SAFETY: the pointer and length describe the slice.
    unsafe { libc::poll(requests.as_mut_ptr(), requests.len() as _, millis) };
}
