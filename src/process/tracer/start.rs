//! Starts a command under ptrace, and waits for its end.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::ExitStatus;

use rustix::process::{Pid, WaitOptions, waitpid};
use serde::{Deserialize, Serialize};

use super::notebook::Notebook;
use super::pool::Pool;
use super::{Gap, Request, Trace, calls, follow};
use crate::process::strays;

/// What went wrong in the child, before it became the command.
#[derive(Serialize, Deserialize)]
enum Mishap {
    NoFilter(String),
    NoStart(i32),
}

/// Runs the command of a request. This process must have no other thread.
pub fn command(request: &Request) -> io::Result<(ExitStatus, Trace)> {
    let ((gate, mut opener), (mishaps, reporter)) = (io::pipe()?, io::pipe()?);
    // SAFETY: this process has no other thread.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        0 => {
            drop(opener);
            become_command(request, gate, reporter)
        }
        child => child,
    };
    drop(reporter);
    // The command's group gets these, and the command can act on them only while we live.
    for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT] {
        // SAFETY: this installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    let refusal = |what: &str, error: &dyn std::fmt::Display| {
        Gap::Unseen(format!("the kernel refuses {what}: {error}"))
    };
    let pool = Pool::following(child, Notebook::new(request), follow::processes)?;
    opener.write_all(&[u8::from(pool.is_ok())])?;
    let (status, mut trace) = match pool {
        Ok(pool) => pool.finish(),
        Err(error) => {
            let gap = Some(refusal("ptrace", &error));
            (wait_for(child)?, Trace { gap, ..Trace::default() })
        }
    };
    if !matches!(trace.gap, Some(Gap::Aborted(_))) {
        for mishap in serde_json::Deserializer::from_reader(mishaps).into_iter() {
            match mishap? {
                Mishap::NoFilter(error) => trace.gap = Some(refusal("a seccomp filter", &error)),
                Mishap::NoStart(number) => trace.start_error = Some(number),
            }
        }
    }
    Ok((status, trace))
}

fn wait_for(child: i32) -> io::Result<ExitStatus> {
    let (_, status) =
        waitpid(Pid::from_raw(child), WaitOptions::empty())?.ok_or(io::ErrorKind::NotFound)?;
    Ok(ExitStatus::from_raw(status.as_raw()))
}

fn become_command(request: &Request, mut gate: PipeReader, reporter: PipeWriter) -> ! {
    let mut execute = || {
        let mut is_traced = [0];
        gate.read_exact(&mut is_traced)?;
        let mut command =
            request.launch.command(&std::env::var(strays::MARK).unwrap_or_default())?;
        command.process_group(rustix::process::getpgrp().as_raw_nonzero().get());
        let reporter = reporter.try_clone()?;
        let filter = move || {
            // With no tracer, each call that the filter stops would fail.
            match (is_traced == [1]).then(calls::install_filter) {
                Some(Err(error)) => {
                    Ok(serde_json::to_writer(&reporter, &Mishap::NoFilter(error.to_string()))?)
                }
                _ => Ok(()),
            }
        };
        // SAFETY: `exec` runs the hook in this process, which has no other thread.
        Err::<(), _>(unsafe { command.pre_exec(filter) }.exec())
    };
    let number = execute().err().and_then(|error| error.raw_os_error()).unwrap_or(libc::EINVAL);
    let _ = serde_json::to_writer(&reporter, &Mishap::NoStart(number));
    std::process::exit(127)
}
