//! A process that `pipe` talks to through its input and output, such as `ssh`.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use rustix::process::{Resource, Signal, getrlimit, setrlimit};

use super::{signal_group, strays};

/// Dropping it kills the process.
pub struct Link {
    child: Child,
    known: strays::Known,
}

impl Link {
    pub fn open(mut command: Command, stderr: File) -> io::Result<(Link, ChildStdin, ChildStdout)> {
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr);
        let (mut child, known) = strays::start(strays::Role::Work, || command.spawn(), Child::id)?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are pipes");
        Ok((Link { child, known }, input, output))
    }

    /// How the process has ended, if it has.
    pub fn status(&mut self) -> Option<std::process::ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Asks the process to end.
    pub fn hang_up(&mut self) {
        if self.status().is_none() {
            signal_group(self.known.pid, Signal::TERM);
        }
    }

    /// Lets this process have as many files open as it may: each link takes two.
    pub fn allow_many() {
        const ENOUGH: u64 = 65_536;
        let mut limit = getrlimit(Resource::Nofile);
        let allowed = limit.maximum.unwrap_or(ENOUGH).min(ENOUGH);
        limit.current = limit.current.map(|current| current.max(allowed));
        let _ = setrlimit(Resource::Nofile, limit);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if self.status().is_none() {
            signal_group(self.known.pid, Signal::KILL);
        }
    }
}
