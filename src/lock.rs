//! Locks on single bytes of a file, which hold between threads, processes and NFS clients, and end
//! with their holder.

use std::fs::{File, OpenOptions, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use crate::error::{Context, Error, Result};
use crate::process::{stop, thread};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Shared,
    Alone,
}

/// One opening of a lock file. Dropping it gives up its locks.
pub struct LockFile {
    pub file: File,
    path: PathBuf,
}

impl LockFile {
    /// Opens the file, or creates it for all users to share.
    pub fn open(path: &Path) -> Result<LockFile> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).custom_flags(libc::O_NOFOLLOW);
        // Linux refuses O_CREAT on another user's file in /tmp, so that comes second.
        let file = options.open(path).or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                return Err(error);
            }
            let folder = path.parent().unwrap_or(Path::new("."));
            let draft = tempfile::NamedTempFile::new_in(folder)?;
            let _ = draft.as_file().set_permissions(Permissions::from_mode(0o666));
            match draft.persist_noclobber(path) {
                Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error),
                _ => options.open(path),
            }
        });
        Ok(LockFile { file: file.cannot("open the lock", path)?, path: path.to_owned() })
    }

    /// Takes the lock if that needs no wait.
    pub fn try_lock(&self, byte: u64, mode: Mode) -> Result<bool> {
        match control(&self.file, libc::F_OFD_SETLK, byte, kind(mode)) {
            Ok(_) => Ok(true),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(false)
            }
            Err(error) => Err(self.cannot_lock(error)),
        }
    }

    /// Takes the lock, and calls `waiting` now and then until it has. A signal ends the wait.
    pub fn lock(&self, byte: u64, mode: Mode, waiting: &mut dyn FnMut()) -> Result<()> {
        if self.try_lock(byte, mode)? {
            return Ok(());
        }
        // The kernel's queue is fair where polling would not be, but a thread in it sees no signal.
        let (file, (send, done)) =
            (self.file.try_clone().cannot("lock", &self.path)?, mpsc::channel());
        thread::start(move || {
            let outcome = control(&file, libc::F_OFD_SETLKW, byte, kind(mode));
            drop(file);
            send.send(outcome)
        })?;
        loop {
            if let Ok(outcome) = done.recv_timeout(Duration::from_millis(100)) {
                return outcome.map(drop).map_err(|error| self.cannot_lock(error));
            }
            stop::check()?;
            waiting();
        }
    }

    pub fn unlock(&self, byte: u64) {
        let _ = control(&self.file, libc::F_OFD_SETLK, byte, libc::F_UNLCK);
    }

    /// Whether another opening holds a lock on the byte.
    pub fn is_held(&self, byte: u64) -> bool {
        is_held(&self.file, byte)
    }

    fn cannot_lock(&self, cause: io::Error) -> Error {
        Error::lacking(format!("cannot lock {}: {cause}", self.path.display())).help(
            "this file system may have no locks; point PIPE_CACHE and PIPE_LOCK at one that has",
        )
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        // Closing is not enough while another thread's child, between fork and exec, has a copy.
        let _ = control(&self.file, libc::F_OFD_SETLK, EVERY_BYTE, libc::F_UNLCK);
    }
}

pub fn is_held(file: &File, byte: u64) -> bool {
    control(file, libc::F_OFD_GETLK, byte, libc::F_WRLCK).is_ok_and(|found| found != libc::F_UNLCK)
}

const EVERY_BYTE: u64 = u64::MAX;

fn kind(mode: Mode) -> i32 {
    if mode == Mode::Shared { libc::F_RDLCK } else { libc::F_WRLCK }
}

fn control(file: &File, command: i32, byte: u64, kind: i32) -> io::Result<i32> {
    // SAFETY: zero is a valid value for each field of this plain C struct.
    let mut request: libc::flock = unsafe { std::mem::zeroed() };
    request.l_type = kind as i16;
    if byte != EVERY_BYTE {
        (request.l_start, request.l_len) = (byte as i64, 1);
    }
    // SAFETY: the descriptor is open, and `request` outlives the call.
    while unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut request) } != 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(request.l_type.into())
}
