//! Runs a command under ptrace, to learn which files it reads, runs and looks for.
//!
//! The worker starts `pipe` again as the tracer, which starts the command and ends as that does. A
//! seccomp filter stops the command only at the system calls that take a path.

mod apart;
mod attach;
mod calls;
mod follow;
mod notebook;
mod pool;
mod registers;
mod room;
mod start;
mod stopped;

use std::fs;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{EndOn, Ended, Launch, Log, memory_file, path_of, starter};
use crate::error::{Context, Error, Result};
use crate::text::AnyPath;

/// The name under which `pipe` acts as the tracer.
const NAME: &str = "pipe-tracer";

#[derive(Serialize, Deserialize)]
struct Request {
    launch: Launch,
    /// The folder whose files are the command's own.
    own: AnyPath,
    /// Folders directly in that one, whose files are to be reported all the same.
    reported: Vec<AnyPath>,
}

/// What a command and its descendants have used.
#[derive(Default, Serialize, Deserialize)]
pub struct Trace {
    /// Outside its own folder and in the order of first use, and then the files that it has only written.
    pub accesses: Vec<Access>,
    /// The files of its own folder that were read by a process that listed a folder outside.
    pub read_by_listers: Vec<AnyPath>,
    /// What it has opened or run in the folders that were to be reported.
    pub reported: Vec<AnyPath>,
    pub gap: Option<Gap>,
    /// Why the command could not be started.
    start_error: Option<i32>,
}

#[derive(Serialize, Deserialize)]
pub struct Access {
    /// As the command spelt it, from the root.
    pub path: AnyPath,
    /// With no links in it.
    pub real: AnyPath,
    pub usage: Use,
    /// What was there at its first use.
    pub found: Option<Version>,
    /// Present for a file that the command has also written. `found` is then what it has left.
    pub written: Option<Written>,
    /// For a folder, the entries that others have added since the command first listed it.
    pub gained: Vec<AnyPath>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Written {
    Created,
    Changed,
}

/// Each tells more than the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Use {
    LookedAt,
    /// A folder that was listed by a program which does so to look for a name.
    Searched,
    /// To open a folder is to list it.
    Opened,
    Run,
}

/// Tells one state of a path from the next.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Version {
    File {
        inode: u64,
        bytes: u64,
        modified: (i64, i64),
    },
    Folder {
        inode: u64,
    },
    /// A device, a socket or a pipe.
    Special,
}

/// Why a trace is not whole.
#[derive(Clone, Serialize, Deserialize)]
pub enum Gap {
    /// The command ran to its end, and this kept some or all of it from being seen.
    Unseen(String),
    /// The command was ended, as this cannot work under a tracer.
    Aborted(String),
}

impl Version {
    pub fn at(path: &Path) -> Option<Version> {
        let found = fs::metadata(path).ok()?;
        let (inode, modified) = (found.ino(), (found.mtime(), found.mtime_nsec()));
        Some(match found.file_type() {
            kind if kind.is_file() => Version::File { inode, bytes: found.len(), modified },
            kind if kind.is_dir() => Version::Folder { inode },
            _ => Version::Special,
        })
    }
}

impl Access {
    /// For a path that is known to matter, though no trace has shown it.
    pub fn assumed(path: PathBuf, usage: Use) -> Access {
        let (real, found) = (notebook::real_path(&path).into(), Version::at(&path));
        Access { path: path.into(), real, usage, found, written: None, gained: Vec::new() }
    }
}

impl Launch {
    /// As [`Launch::run`], and tells what it has used outside the folder `own`, and in the
    /// folders `reported` that lie in it.
    pub fn run_traced(
        &self,
        own: &Path,
        reported: &[&Path],
        logs: &mut [Log],
        on_output: &mut dyn FnMut(&[u8]),
    ) -> Result<(Ended, Trace)> {
        let cannot = || format!("cannot start {}", self.words[0]);
        // It carries the request there, and the trace back.
        let exchange = memory_file().context(cannot)?;
        let reported = reported.iter().map(|folder| folder.to_path_buf().into()).collect();
        let request = Request { launch: self.clone(), own: own.to_owned().into(), reported };
        fs::write(path_of(&exchange), serde_json::to_vec(&request).context(cannot)?)
            .context(cannot)?;
        let place = format!("/proc/{}/fd/{}", std::process::id(), exchange.as_raw_fd());
        let words = vec![NAME.to_owned(), place];
        let tracer = Launch {
            timeout: self.timeout,
            ..Launch::new("/proc/self/exe".into(), words, "/".into(), starter::own_variables())
        };
        let ended = tracer.run(logs, EndOn::Signal, on_output)?;
        let answer = fs::read(path_of(&exchange)).context(cannot)?;
        let trace = match serde_json::from_slice(&answer) {
            Ok(trace) => trace,
            Err(_) if ended.ending.check().is_err() => Trace::default(),
            Err(error) => return Err(Error::failed(format!("its trace is lost: {error}"))),
        };
        match trace.start_error {
            Some(number) => Err(io::Error::from_raw_os_error(number)).context(cannot),
            None => Ok((ended, trace)),
        }
    }
}

/// Returns unless this process is the tracer. It must have no other thread.
pub fn run_if_asked() {
    let mut words = std::env::args_os();
    let (Some(name), Some(exchange)) = (words.next(), words.next()) else { return };
    if name != NAME {
        return;
    }
    let serve = || {
        let request = serde_json::from_slice(&fs::read(&exchange)?)?;
        let (status, trace) = start::command(&request)?;
        fs::write(&exchange, serde_json::to_vec(&trace)?).map(|()| status)
    };
    let status = serve().unwrap_or_else(|error: io::Error| {
        let _ = writeln!(io::stderr(), "pipe: cannot watch the build: {error}");
        std::process::exit(1)
    });
    if let Some(signal) = status.signal() {
        // The command may have left a core, and ours would say nothing.
        let _ =
            rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    std::process::exit(status.code().unwrap_or(1))
}
