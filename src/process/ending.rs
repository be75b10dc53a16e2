//! How a process has ended, and what it used.

use std::time::Duration;

use signal_hook::consts::{SIGKILL, SIGPIPE};

use super::stop;
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Exited(i32),
    Killed(i32),
    TimedOut(Duration),
    Interrupted,
    Cancelled,
}

pub struct Ended {
    pub ending: Ending,
    pub wall: Duration,
    pub user: Duration,
    pub system: Duration,
    /// This is the process's own only if the launch `is_measured`.
    pub peak_memory_kib: u64,
    /// It, a service or `pipe` itself was stopped or held up meanwhile.
    pub was_paused: bool,
}

impl Ending {
    /// Success, or an error that says how the process ended.
    pub fn check(self) -> Result<()> {
        let name = |number| signal_hook::low_level::signal_name(number).unwrap_or("a signal");
        let error = match self {
            Ending::Exited(0) => return Ok(()),
            Ending::Interrupted => return stop::check(),
            Ending::Exited(code) => Error::failed(format!("exit {code}")),
            Ending::Killed(number) => Error::failed(format!("killed by {}", name(number))),
            Ending::TimedOut(limit) => {
                Error::failed(format!("timed out after {}", crate::text::duration(limit)))
            }
            Ending::Cancelled => Error::failed("cancelled"),
        };
        Err(match self {
            Ending::Exited(141) | Ending::Killed(SIGPIPE) => error.help(
                "141 is SIGPIPE: a command wrote to a pipe after its reader, such as `head` or \
                 `grep -q`, had quit. Under pipefail that fails the step",
            ),
            Ending::Exited(137) | Ending::Killed(SIGKILL) => {
                error.help("SIGKILL often means that the machine ran out of memory")
            }
            Ending::Exited(127) => error.help("127 means that a program or library was not found"),
            _ => error,
        })
    }
}
