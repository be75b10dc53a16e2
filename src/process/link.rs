//! A process that `pipe` talks to through its input and output, such as `ssh`.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use super::{signal, strays};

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
            signal(-self.known.pid, libc::SIGTERM);
        }
    }

    /// Lets this process have as many files open as it may: each link takes two.
    pub fn allow_many() {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the pointer is to a live value.
        unsafe {
            if libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) == 0 {
                limit.rlim_cur = limit.rlim_cur.max(limit.rlim_max.min(65_536));
                libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit);
            }
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if self.status().is_none() {
            signal(-self.known.pid, libc::SIGKILL);
        }
    }
}
