//! Starting processes, and making sure that none outlives its step or the run.

mod child;
pub mod guard;
mod link;
mod log;
mod monitor;
pub mod proc;
pub mod stop;
mod strays;
pub mod thread;
mod tool;

pub use child::{EndOn, Ended, Ending, Input, Launch};
pub use link::Link;
pub use log::{Log, latest_line, tail};
pub use monitor::Monitor;
pub use strays::end_those_with;
pub use tool::{Answer, Output, Tool};

use std::fs::File;
use std::os::fd::FromRawFd;

/// Sends a signal to a process, or to a group given as the negative of its id.
fn signal(target: i32, number: i32) {
    // SAFETY: kill takes plain numbers.
    unsafe { libc::kill(target, number) };
}

/// A file that has no name and lives in memory.
fn memory_file() -> std::io::Result<File> {
    // SAFETY: the name is a C string, and a descriptor that the call returns is new and ours.
    match unsafe { libc::memfd_create(c"pipe".as_ptr(), libc::MFD_CLOEXEC) } {
        -1 => tempfile::tempfile(),
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
    }
}

/// The caller's user and group ids.
pub fn caller() -> (u32, u32) {
    // SAFETY: these calls take nothing and cannot fail.
    unsafe { (libc::geteuid(), libc::getegid()) }
}
